"""What a launcher is given, and what it writes."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from ridgeline._base.shell import Flags, command, flag_of, own_flags, spelled
from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import Layout
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.recipe import settle_recipe
from ridgeline._training.setup import Setup
from ridgeline._training.stages import holdings, whole_model

# Neither bears on speed or memory, and a launch needs both.
LEARNING_RATE = 1e-4
TRIAL_STEPS = 100

Keys = dict[str, object]  # of a tool's config, or of a call in its recipe
JSONL_INPUT = "the full path of a JSONL file whose records have a text field"
TOKENIZER_INPUT = "the full path of a folder with the tokenizer.json"


@dataclass(frozen=True)
class LaunchFile:
    name: str
    usage: str  # what it is, or where it goes
    text: str
    fixed: bool = False  # the same for every job, so a report leaves out its text


@dataclass(frozen=True)
class Launch:
    launcher: str
    usage: str  # where the command runs, and what it leaves to the user
    command: str
    files: list[LaunchFile]
    notes: list[str]  # on each thing that the launcher cannot express
    release: str = ""  # of the stack, against which this was checked
    inputs: dict[str, str] = field(default_factory=dict)  # each shell variable that the user sets, and what it names


def applying(notes: Mapping[str, object]) -> list[str]:
    return [note for note, applies in notes.items() if applies]


def _as_flag(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return flag_of(f"no_{name}" if value is False else name)
    return own_flags({name: ",".join(value) if isinstance(value, tuple) else str(value)})


@dataclass(frozen=True)
class Hosts:
    """The machines that each run one launcher. A rack that is priced as one node has many."""

    count: int
    each: int  # accelerators
    last: int  # on the last host, which may not be full

    @property
    def processes(self) -> str:
        """On the host where a shell reads this."""
        if self.last == self.each:
            return str(self.each)
        return f'"$((NODE_RANK == {self.count - 1} ? {self.last} : {self.each}))"'


def hosts_of(cluster: Cluster) -> Hosts:
    each = min(cluster.node.host_accelerators or cluster.node.count, cluster.accelerators)
    return Hosts(-(-cluster.accelerators // each), each, cluster.accelerators % each or each)


@dataclass(frozen=True)
class LaunchedJob:
    """One layout, in whole numbers and names."""

    setup: Setup
    layout: Layout
    tp: int
    pp: int
    cp: int
    ep: int
    dp: int
    virtual_stages: int
    micro_batch: int
    sharding: str
    recompute: str
    sequence_parallel: bool
    steps: int | None = None  # None if the run's length was not given

    @property
    def seq_len(self) -> int:
        return int(self.setup.seq_len)

    @property
    def global_batch(self) -> int:
        return int(self.setup.global_batch)

    @property
    def micro_batches(self) -> int:
        return int(self.setup.micro_batches(self.layout))

    @property
    def expert_tp(self) -> int:
        return int(self.layout.expert_tp)

    @property
    def has_experts(self) -> bool:
        return self.setup.model.experts > 0

    @property
    def splits_kv_heads(self) -> bool:
        ulysses = self.cp if self.setup.recipe.context_exchange == "ulysses" else 1
        return self.setup.model.kv_heads % (self.tp * ulysses) != 0

    @property
    def half(self) -> str | None:
        """The 16-bit format to ask for, if any."""
        precision, rates = self.setup.precision, self.setup.cluster.accelerator.flops_per_s
        if precision.bits == 32:
            return None
        return "fp16" if precision.name == "fp16" or "bf16" not in rates else "bf16"

    @property
    def narrow(self) -> str | None:
        """The job's 8-bit or 4-bit arithmetic, if this hardware has it. Otherwise it was priced in 16 bits."""
        precision, accelerator = self.setup.precision, self.setup.cluster.accelerator
        runs = precision.arithmetic in ("fp8", "fp4") and precision.arithmetic in accelerator.flops_per_s
        # Scales for small blocks came with 4-bit arithmetic.
        return precision.name if runs and (precision.name != "mxfp8" or "fp4" in accelerator.flops_per_s) else None

    @property
    def choices(self) -> dict[str, object]:
        """By the name of each one's option."""
        setup = self.setup
        return vars(setup.recipe) | vars(self) | {"precision": setup.precision.name, "offload": setup.offload}

    def unexpressed(self, tool: str, expressed: Mapping[str, object]) -> list[str]:
        """A note on the choices that the launch lacks. One that is not in `expressed` counts once it is changed."""
        usual = vars(settle_recipe(TrainingJob(model=""), self.setup.stack))
        kept = {name: value == usual[name] for name, value in vars(self.setup.recipe).items()} | dict(expressed)
        lost = [_as_flag(name, self.choices[name]) for name, is_kept in kept.items() if not is_kept]
        cause = f"{tool} cannot express {' '.join(lost)} in this job, so the launch differs from what was priced."
        return [cause] if lost else []

    def beyond(self, tool: str, only: Mapping[str, Container[object] | None]) -> list[str]:
        """The same, for a tool that takes any value of a choice unless `only` lists some."""
        limited = {name: self.choices[name] in values for name, values in only.items() if values is not None}
        return self.unexpressed(tool, dict.fromkeys(vars(self.setup.recipe), True) | limited)

    @property
    def lora_modules(self) -> list[str]:
        """As Llama and its kin name them."""
        return [f"{name}_proj" for name in self.setup.recipe.lora_targets]

    @property
    def adapts_all(self) -> bool:
        return set(self.setup.recipe.lora_targets) == set(PROJECTIONS)

    @property
    def shard_ranks(self) -> int:
        """The data and context ranks that one copy of the sharded states is divided over."""
        return int(holdings(self.setup, self.layout, whole_model(self.setup.model))[0].shard_ranks)

    def torchrun(self, program: str, flags: Flags, paths: Mapping[str, str] = {}, via: str = "torchrun") -> str:
        """`paths` has the flags whose values the shell supplies.

        Ranks follow NODE_RANK, so that the ranks of a tensor group share a host, and those of a rack a domain.
        """
        hosts = hosts_of(self.setup.cluster)
        words = [f"{via} --nproc-per-node {hosts.processes}"]
        if hosts.count > 1:
            words += [f"--nnodes {hosts.count}", '--node-rank "$NODE_RANK"', '--master-addr "$MASTER_ADDR"']
        supplied = [f'{flag} "${name}"' for flag, name in paths.items()]
        return command([*words, program, *spelled(flags), *supplied], {})
