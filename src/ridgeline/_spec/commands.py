"""The flags of each command, which are also the arguments of its function. A table's docstring is its help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ridgeline._base import limits
from ridgeline._base import option_table as takes
from ridgeline._base.errors import Problem, choose
from ridgeline._base.option_table import FOLDER, NAME, SIZE, SWITCH, TIME, WHOLE, OptionTable, ValueType, option
from ridgeline._spec import shared_options as shared
from ridgeline._spec.choices import KINDS, OPERATIONS, find_operation
from ridgeline._spec.cluster import ClusterFlags
from ridgeline._spec.diagnose import DiagnoseFlags
from ridgeline._spec.diffusion_job import PipelineOptions
from ridgeline._spec.precision import find_precision
from ridgeline._spec.serve import ServeFlags
from ridgeline._spec.serving_job import ServingJob
from ridgeline._spec.shared_options import ACCELERATORS, CALIBRATION, HARDWARE, MODEL, PRECISION
from ridgeline._spec.training_job import TrainingJob
from ridgeline._spec.watch import WatchFlags

PROBES = ("storage", "loader", "compute", "network")
_DEVICES = ("cpu", "numpy", "mps", "cuda", *(f"cuda:{index}" for index in range(limits.PROBE_RANKS)))
_KV_PRECISIONS = ("fp32", "bf16", "fp16", "fp8", "int8", "fp4")
_EXAMPLES = (
    "llm-pretraining",
    "deadline",
    "room",
    "image-classifier",
    "lora-finetune",
    "chat-service",
    "edge-camera",
    "rl",
    "image-service",
)


def _kv_precision(name: object) -> str:
    return choose(find_precision(str(name), None).name, _KV_PRECISIONS, "cache precision")


_TOML = ValueType("FILE.toml")
_WORKLOADS = ValueType("FILE...", many=True)
_SETTINGS = ValueType("TABLE.KEY=VALUE", many=True)
_PROBES = ValueType("PROBE", choices=PROBES, many=True)
_DEVICE = ValueType("NAME", lambda name: choose(str(name), _DEVICES, "device"))
_OPERATION = ValueType("OPERATION", lambda name: find_operation(str(name), None), choices=OPERATIONS)
_KV_PRECISION = ValueType("FORMAT", _kv_precision, choices=_KV_PRECISIONS)
_CONTEXT = WHOLE.within(1, limits.CONTEXT_TOKENS)

_EXAMPLE = option(ValueType("NAME", choices=_EXAMPLES), "A bundled workload.", unset=shared.DEFAULT_EXAMPLE)
_MODELS = option(FOLDER, "A folder with MODEL.json for each model that a table names.")


class _OneCluster(OptionTable):
    on: str | Path = option(HARDWARE, "An accelerator or node from the catalog, or a hardware file.", required=True)
    accelerators: int | None = option(ACCELERATORS, "How many accelerators.", unset="one node")


class PlanFlags(OptionTable):
    """Follow a workload from storage to cooling, and price it.

    Searches the count, the vendor and the way to pay, for each listed accelerator. Names the stage that limits the
    best, and reruns it with each remedy. Several files are compared side by side.

    \b
    Examples:
      ridgeline plan --report proposal.html
      ridgeline plan --example deadline --set requirements.deadline=60days
      ridgeline plan workload.toml --on h100,b200,mi300x
      ridgeline plan --config run_grpo.sh --set rl.response_tokens=2000
    """

    file: object = option(_WORKLOADS, "A workload file, as `init` writes; or several.", positional=True)
    example: str | None = _EXAMPLE
    config: Path | None = option(takes.FILE, "A verl or NeMo-RL config or script, for the keys that are left out.")
    on: object = option(HARDWARE, "In place of the file's hardware; a comma list is ranked.")
    prices: str | Path | None = shared.PRICES
    column: takes.ColumnChoices = shared.COLUMN
    calibration: Path | None = CALIBRATION
    seed: int | None = option(takes.WHOLE_OR_ZERO, "Changes what is random.", unset="the file's")
    report: Path | None = shared.REPORT
    write: Path | None = option(FOLDER, "Write an [rl] workload's settings, as its framework's overrides.")
    assumptions: bool = option(SWITCH, "List every default, with its key and source.", False)
    set: object = option(_SETTINGS, "In place of a key of the file; no value takes it out. Repeat it for more.")
    full: bool = shared.FULL


class _Clusters(OptionTable):
    on: Any = option(HARDWARE, "Accelerators, nodes or hardware files; a comma list is ranked.", required=True)
    accelerators: int | None = option(ACCELERATORS, "How many accelerators.", unset="one node")


class TrainFlags(TrainingJob, shared.FabricOptions, _Clusters):
    """Find the fastest layout that fits a training job, and its cost.

    Each of --tp to --recompute is searched unless it is given.

    \b
    Examples:
      ridgeline train llama-3.1-70b --on h100 --accelerators 256 --tokens 2T
      ridgeline train llama-3.1-8b --on rtx-4090 --accelerators 1 --lora-rank 16
      ridgeline train --config axolotl.yml --on a100 --accelerators 4
      ridgeline train ./config.json --on b200 --precision fp8 --stack torchtitan
      ridgeline train qwen3-32b --on h100,h200,b200 --accelerators 64 --tokens 50B
    """

    model: str = option(MODEL, f"{TrainingJob.options['model'].help} A config may name it.", positional=True)
    offload: bool = option(SWITCH, TrainingJob.options["offload"].help, unset="off")
    compile: bool = option(SWITCH, TrainingJob.options["compile"].help, unset="off")
    config: list[Path] | None = option(
        shared.CONFIGS, "Your own tool's YAML, JSON or launch script. Flags override it."
    )
    prices: str | Path | None = shared.PRICES
    column: takes.ColumnChoices = shared.COLUMN
    calibration: Path | None = CALIBRATION
    write: Path | None = option(FOLDER, "Write the launch: its config, a script and an sbatch script.")
    full: bool = shared.FULL

    def problems(self) -> Iterator[Problem]:
        """With a config, the job is checked once that has been read."""
        if not self.config:
            if not self.model:
                yield Problem("is required, unless a config names it.", "model")
            yield from super().problems()


class MemoryFlags(PipelineOptions):
    """Say how much memory a model needs, and what holds it.

    \b
    Examples:
      ridgeline memory 7B --bits 16
      ridgeline memory llama-3.1-70b --precision fp8 --on h100,h200,mi300x
      ridgeline memory ./config.json --context 128Ki --sequences 8
      ridgeline memory wan2.1-14b --size 720p --frames 81 --on h100
    """

    model: object = option(
        MODEL, "A count such as 7B, a catalog name, a config or a Hugging Face id.", required=True, positional=True
    )
    precision: str | None = option(PRECISION, "Of the weights.", unset="the checkpoint's")
    bits: float | None = option(takes.NUMBER.within(1, 64), "In place of a precision: for each weight, with scales.")
    context: int | None = option(_CONTEXT, "Tokens in a sequence.", unset="4096, or the model's limit if less")
    sequences: int = option(_CONTEXT, "Sequences, or images, held at once.", "1")
    kv_precision: str = option(_KV_PRECISION, "Of the KV cache.", "bf16")
    on: object = option(HARDWARE, "Accelerators, nodes or hardware files, with commas.", unset="all")
    calibration: Path | None = CALIBRATION

    def problems(self) -> Iterator[Problem]:
        if self.bits and self.precision:
            yield Problem("the precision already sets the bits. Give one of the two.", "bits")


class NetworkFlags(shared.FabricOptions, _OneCluster):
    """Time one collective, and size the fabric that carries it.

    \b
    Examples:
      ridgeline network all_reduce 1GiB --on h100
      ridgeline network all_to_all 1GiB --on h100 --accelerators 64 --routing ecmp
      ridgeline network all_gather 256MB --on mi300x --accelerators 2
    """

    operation: str = option(_OPERATION, "The collective.", required=True, positional=True)
    size: float = option(SIZE, "The whole tensor, as nccl-tests counts it: 1GiB.", required=True, positional=True)
    accelerators: int | None = option(ACCELERATORS, "How many take part.", unset="one node, and at least 2")
    calibration: Path | None = CALIBRATION


class MeasureFlags(OptionTable):
    """Time this machine's storage, loader, compute and network.

    \b
    Examples:
      ridgeline measure --out machine.toml
      ridgeline measure storage loader --data /data/train
      ridgeline measure compute --sustain 5min --report gpu.html
      torchrun --nproc-per-node 8 -m ridgeline measure network
    """

    probes: object = option(_PROBES, "What to time.", (), unset="all; under torchrun, network", positional=True)
    data: Path | None = option(FOLDER, "Read your own files. Nothing is written there.")
    scratch: Path | None = option(FOLDER, "Where to write test files.", unset="the temporary folder")
    size: float | None = option(SIZE, "The most that one storage pass moves.", unset="512MiB; 16MiB with --quick")
    device: str | None = option(_DEVICE, "cuda, cuda:N, mps, cpu or numpy.", unset="a GPU if there is one")
    sustain: float | None = option(TIME, "Hold full load this long, and report throttling and jitter.")
    ranks: int | None = option(WHOLE, "Local processes for collectives.", unset="one a GPU, or 2")
    timeout: float = option(TIME, "Give up on a silent peer or mount.", "60s")
    quick: bool = option(SWITCH, "Tiny sizes, to see that the probes run.", False)
    out: Path | None = option(_TOML, "Write a hardware file for --on. Adds the compute probe.")
    report: Path | None = shared.REPORT


def _of(job: type[shared.JobTable], name: str, prefix: str = "") -> Any:
    """A job's own option, with no default: a log may say otherwise."""
    entry = job.options[name]
    return option(entry.takes, prefix + entry.help)


class Stated(OptionTable):
    """What the user says of the logs. A log's own word comes first, except on the hardware."""

    on: str | Path | None = option(HARDWARE, "The hardware: a catalog name or a hardware file.")
    model: str | Path | None = option(MODEL, "The model that ran.")
    accelerators: int | None = option(ACCELERATORS, "How many accelerators.")
    network: float | None = shared.NETWORK
    precision: str | None = option(PRECISION, "Of the run.")
    tp: int | None = _of(TrainingJob, "tp")
    pp: int | None = _of(TrainingJob, "pp")
    seq_len: int | None = _of(TrainingJob, "seq_len", "Training: ")
    global_batch: int | None = _of(TrainingJob, "global_batch", "Training: ")
    micro_batch: int | None = _of(TrainingJob, "micro_batch", "Training: ")
    sharding: str | None = _of(TrainingJob, "sharding", "Training: ")
    recompute: str | None = _of(TrainingJob, "recompute", "Training: ")
    stack: str | None = option(NAME, "Training: The stack, if not the one that the log suggests.")
    engine: str | None = _of(ServingJob, "engine", "Serving: ")
    concurrency: int | None = option(WHOLE.within(1, limits.REQUESTS), "Serving: The client's requests in flight.")
    lengths: str | None = _of(ServingJob, "lengths", "Serving: ")
    operation: str | None = option(_OPERATION, "nccl-tests: The collective.")


class _CalibrationFiles(OptionTable):
    paths: object = option(
        shared.PATHS, "Tables of runs, logs, calibrations, or folders.", required=True, positional=True
    )
    out: Path | None = option(_TOML, "Write the calibration, for other commands' --calibration.")
    models: Path | None = _MODELS
    column: takes.ColumnChoices = shared.COLUMN


class CalibrateFlags(Stated, _CalibrationFiles):
    """Correct predictions with your own runs.

    Reads tables in validate's shape, Megatron and torchtitan logs, vLLM and SGLang benchmark results, and nccl-tests
    output. The flags from --on onward supply what a log does not say.

    \b
    Examples:
      ridgeline calibrate runs.csv --out ours.toml
      ridgeline calibrate logs/ --on h100 --out ours.toml
      ridgeline calibrate ours.toml bench.json --on h100 --tp 4 --out ours.toml
    """


class ValidateFlags(OptionTable):
    """Score predictions against measured runs.

    \b
    Examples:
      ridgeline validate --report accuracy.html
      ridgeline validate our-runs.csv --models configs/
    """

    runs: Path | None = option(ValueType("RUNS.csv"), "Your runs.", unset="the bundled ones", positional=True)
    models: Path | None = _MODELS
    column: takes.ColumnChoices = shared.COLUMN
    report: Path | None = shared.REPORT
    calibration: Path | None = CALIBRATION


class CatalogFlags(OptionTable):
    """List hardware, models and prices, with their sources.

    \b
    Examples:
      ridgeline catalog
      ridgeline catalog accelerators --min-memory 100GB --precision fp8
      ridgeline catalog prices --match h100 --csv
      ridgeline catalog mi300x
    """

    what: str | Path | None = option(
        ValueType("WHAT"), "accelerators, nodes, models or prices; or one entry, to see it whole.", positional=True
    )
    match: str | None = option(takes.TEXT, "Keep entries with this in a name, family, software or provider.")
    vendor: str | None = option(NAME, "Keep one maker's hardware.")
    kind: str | None = option(takes.one_of(KINDS, "kind"), "Keep one kind of hardware.")
    min_memory: float | None = option(SIZE, "Keep hardware with at least this much usable memory.")
    precision: str | None = option(PRECISION, "Keep hardware that has the arithmetic for this format.")


class InitFlags(OptionTable):
    """Write a commented workload file for `plan`.

    \b
    Examples:
      ridgeline init
      ridgeline init room.toml --example room
    """

    file: str | Path = option(_TOML, "Where to write it.", "workload.toml", positional=True)
    example: str | None = _EXAMPLE


COMMANDS: dict[str, type[OptionTable]] = {
    "plan": PlanFlags,
    "train": TrainFlags,
    "serve": ServeFlags,
    "memory": MemoryFlags,
    "network": NetworkFlags,
    "watch": WatchFlags,
    "diagnose": DiagnoseFlags,
    "cluster": ClusterFlags,
    "measure": MeasureFlags,
    "calibrate": CalibrateFlags,
    "validate": ValidateFlags,
    "catalog": CatalogFlags,
    "init": InitFlags,
}
