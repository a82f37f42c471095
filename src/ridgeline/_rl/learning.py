"""The trainer's part of a step: log-probabilities, the reference pass and the updates, on packed answers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.options import check
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._cost.ledger import total
from ridgeline._rl.setup import RlSetup
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import NO_SHARDING, SELECTIVE, ZERO1, ZERO3, Layout
from ridgeline._spec.model import Attention, Model
from ridgeline._spec.rl_job import TRAINER_PINS, RlJob
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.confidence import memory_range_factor
from ridgeline._training.memory import Memory, host_room_bytes, peak_memory, resting_bytes
from ridgeline._training.setup import Setup, settle
from ridgeline._training.space import valid_layouts
from ridgeline._training.stages import holdings, whole_model
from ridgeline._training.states import weight_bytes
from ridgeline._training.step import Breakdown, Step, model_flops, predict_forward, predict_step

_ROUNDING_TOKENS = 256  # the longest sequence is padded, so that tensor and context ranks divide it
_USUAL_PACKS = (0, 4096, 8192, 16384)  # tokens for each context rank; the least is the longest sequence
TIGHT_HANDICAP = 1.05
_FSDP = ("fsdp", "fsdp2", "dtensor")


@dataclass(frozen=True, eq=False)
class Learner:
    """The trainer on its accelerators. Its layout's fields may be arrays, and a micro-batch is `pack_tokens`."""

    rl: RlSetup
    setup: Setup
    layout: Layout
    pack_tokens: Values
    constants: Constants

    def take(self, index: int) -> "Learner":
        return replace(self, layout=self.layout.take(index), pack_tokens=np.asarray(self.pack_tokens)[index])

    def _packed(self, answers: int) -> tuple[Setup, Layout]:
        """As sequences of the length at which attention costs the same. Some rank has the longest to itself."""
        rl, dp = self.rl, self.layout.dp
        tokens = np.maximum(answers * rl.mean_tokens / dp, rl.prompt_tokens + rl.lengths.longest(answers))
        packs = np.ceil(answers / dp / rl.job.micro_batch if rl.job.micro_batch else tokens / self.pack_tokens)
        setup = replace(self.setup, seq_len=rl.attended_tokens, global_batch=dp * tokens / rl.attended_tokens)
        return setup, replace(self.layout, micro_batch=tokens / packs / rl.attended_tokens)

    @cached_property
    def update(self) -> Step:
        return predict_step(*self._packed(self.rl.train_batch), self.constants)

    @property
    def packs(self) -> Values:
        """That each replica takes in one update."""
        setup, layout = self._packed(self.rl.train_batch)
        return setup.micro_batches(layout)

    @cached_property
    def forward_flops(self) -> float:
        """Of all a step's answers, once."""
        batch = self.rl.answers * self.rl.mean_tokens / self.rl.attended_tokens
        setup = replace(self.setup, seq_len=self.rl.attended_tokens, global_batch=batch, lora_rank=None)
        return float(model_flops(setup)) / 3

    @cached_property
    def forward_s(self) -> Breakdown:
        """All of a step's answers, once."""
        return predict_forward(*self._packed(self.rl.answers), self.constants)

    @property
    def models(self) -> int:
        """That are trained."""
        return 1 + self.rl.critic

    @property
    def forward_passes(self) -> int:
        return self.rl.job.rescore + self.rl.reference + self.rl.critic

    @cached_property
    def state_bytes(self) -> Values:
        """Of one trained model on one accelerator, between its updates."""
        return resting_bytes(self.setup, self.layout)

    @cached_property
    def reference_bytes(self) -> Values:
        """On one accelerator. With LoRA the reference is the model itself, without its adapters."""
        if not self.rl.reference or self.setup.lora_rank:
            return 0.0
        held = holdings(self.setup, self.layout, whole_model(self.setup.model))
        shards = (each.parameters / np.where(self.layout.sharding >= ZERO3, each.shard_ranks, 1) for each in held)
        return total(shards) / self.layout.pp * weight_bytes(self.setup)

    @cached_property
    def _peak(self) -> Memory:
        full = replace(self.layout, micro_batch=self.pack_tokens / self.setup.seq_len)
        setup = replace(self.setup, global_batch=self.packs * full.dp * full.micro_batch)
        return peak_memory(setup, full, self.constants)

    @cached_property
    def memory_bytes(self) -> dict[str, Values]:
        """At the peak of a full pack. The reference's weights wait on the host."""
        items = self._peak.items_bytes
        return items | ({"critic": self.state_bytes} if self.rl.critic and not self.rl.job.offload else {})

    @property
    def memory_share(self) -> Values:
        return total(self.memory_bytes.values()) / self.setup.cluster.accelerator.memory_bytes

    @property
    def is_tight(self) -> Values:
        """The high end of its memory's range does not fit."""
        return self.memory_share * memory_range_factor(self.setup, self.constants) > 1

    def _waiting_bytes(self, colocated: bool) -> Values:
        """Of one accelerator: the reference, and the state of each model that waits its turn on the host."""
        waiting = self.rl.job.offload * (self.models if colocated or self.rl.critic else 0)
        return self.reference_bytes + waiting * self.state_bytes

    def host_bytes(self, colocated: bool) -> Values:
        """In one node."""
        ranks = min(self.setup.cluster.node.count, self.setup.cluster.accelerators)
        return ranks * self._waiting_bytes(colocated) + self.models * self._peak.host_bytes

    def fits(self, colocated: bool) -> Values:
        return (self.memory_share <= 1) & (self.host_bytes(colocated) <= host_room_bytes(self.setup.cluster))

    def swapping_s(self, colocated: bool, bytes_per_s: Values) -> Values:
        """Whatever waits on the host comes over, and trained state goes back."""
        waiting_bytes, link = self._waiting_bytes(colocated), self.setup.cluster.accelerator.host_link_bytes_per_s
        return (2 * waiting_bytes - self.reference_bytes) / np.minimum(bytes_per_s, link) if link else 0.0

    @property
    def flops(self) -> float:
        """Of all its passes in a step. An update's gradients are two more forward passes; with LoRA, one."""
        job = self.rl.job
        return (self.forward_passes + self.models * job.epochs * (2 if job.lora_rank else 3)) * self.forward_flops

    def seconds_at_peak(self, accelerators: int) -> float:
        """No layout of that many accelerators is faster."""
        accelerator = self.setup.cluster.accelerator
        peak = accelerator.flops_per_s[native_format(accelerator, self.setup.precision.arithmetic)]
        return self.flops / (peak * accelerators)

    @cached_property
    def breakdown_s(self) -> dict[Category, Values]:
        """Of all its passes in a step."""
        updates = self.models * self.rl.updates
        update_s = self.update.breakdown_s
        return {name: updates * update_s[name] + self.forward_passes * self.forward_s[name] for name in CATEGORIES}

    @property
    def seconds(self) -> Values:
        return total(self.breakdown_s.values()) * self.rl.slowdown("trainer", self.constants)

    def best(self, colocated: bool) -> list["Learner"]:
        """The fastest that fits and, if its state stays beside the engine, the leanest too; or else the nearest."""
        fits, share = np.asarray(self.fits(colocated)), np.asarray(self.memory_share)
        if not fits.any():
            host_share = self.host_bytes(colocated) / host_room_bytes(self.setup.cluster)
            return [self.take(int(np.argmin(np.maximum(share, host_share))))]
        seconds = self.seconds + self.swapping_s(colocated, self.constants.get("rl.swap_bytes_per_s"))
        seconds = np.where(fits, seconds * np.where(self.is_tight, TIGHT_HANDICAP, 1), np.inf)
        chosen = [int(np.argmin(seconds))]
        if colocated and not self.rl.job.offload:
            chosen.append(int(np.lexsort((seconds, np.where(fits, self.state_bytes, np.inf)))[0]))
        return [self.take(index) for index in dict.fromkeys(chosen)]


def on_fsdp(job: RlJob) -> bool:
    return job.stack.lower() in _FSDP if job.stack else bool(job.lora_rank)


def _training_job(rl: RlSetup) -> TrainingJob:
    job, longest = rl.job, -(-rl.longest_tokens // _ROUNDING_TOKENS) * _ROUNDING_TOKENS
    given = {name: getattr(job, name) for name in ("model", "precision", "lora_rank", "loss", *TRAINER_PINS)}
    fixed: dict[str, object] = {
        "seq_len": longest,
        "global_batch": rl.train_batch,
        "micro_batch": 1,
        "virtual_stages": 1,
        "offload": job.cpu_optimizer,
    }
    if not on_fsdp(job):
        return check(TrainingJob, given | fixed | {"stack": job.stack or "megatron"})
    fixed |= {"pp": job.pp or 1, "ep": job.ep or 1, "sharding": job.sharding or "zero3", "stack": "torchtitan"}
    if job.framework == "verl":  # its loss is FlashAttention's, which writes the gradient over the logits
        fixed["loss"] = job.loss or "inplace"
        return check(TrainingJob, given | fixed | {"tp": job.tp or 1, "context_exchange": "ulysses"})
    return check(TrainingJob, given | fixed | {"cp": job.cp or 1})  # NeMo-RL cannot pack across its context ranks


def _offered(layouts: Layout, job: TrainingJob, model: Model) -> Layout:
    """What the frameworks have settings for: Megatron's distributed optimizer, and full recompute or none."""
    heads = math.gcd(*(layer.heads for layer in model.sublayers if isinstance(layer, Attention)))
    rules = (
        job.sharding is not None or layouts.sharding == np.where(layouts.cp * layouts.dp > 1, ZERO1, NO_SHARDING),
        job.recompute is not None or layouts.recompute != SELECTIVE,
        job.context_exchange != "ulysses" or heads % layouts.cp == 0,
    )
    kept = np.full(np.shape(layouts.tp), True)
    for rule in rules:
        kept = rest if (rest := kept & rule).any() else kept
    pp, cp = (np.asarray(axis, dtype=int) for axis in (layouts.pp, layouts.cp))
    stages = job.pp is not None or (model.body.layers % pp == 0) | (pp & (pp - 1) == 0)
    kept &= stages & (job.cp is not None or cp & (cp - 1) == 0)
    if not kept.any():
        cause = f"{job.global_batch:,} answers cannot be shared evenly by any usual layout of these accelerators."
        raise InputError(cause, "global_batch")
    return layouts.take(kept)


def learners(rl: RlSetup, cluster: Cluster, constants: Constants) -> Learner:
    """Every layout that can be launched, with each size of pack."""
    job = _training_job(rl)
    try:
        setup = settle(job, rl.model, cluster)
        layouts = _offered(valid_layouts(job, setup), job, rl.model)
    except InputError as error:
        names = {"global_batch": "train_batch", "offload": "cpu_optimizer"}
        raise InputError(Problem(p.cause, names.get(p.option or "", p.option)) for p in error.problems) from None
    longest, given = float(setup.seq_len), rl.job.micro_batch_tokens or rl.heaviest_tokens
    if given and given < rl.longest_tokens:
        cause = f"cannot hold a prompt and its longest answer. The nearest valid value is {rl.longest_tokens}."
        raise InputError(cause, "micro_batch_tokens")
    count = np.size(layouts.tp)
    packs = np.full((1, count), float(given)) if given else np.maximum(np.outer(_USUAL_PACKS, layouts.cp), longest)
    rows, pack_tokens = np.unique(np.column_stack([np.tile(np.arange(count), len(packs)), packs.ravel()]), axis=0).T
    return Learner(rl, setup, layouts.take(rows.astype(int)), pack_tokens, constants)
