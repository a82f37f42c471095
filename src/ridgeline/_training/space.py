"""Every layout that can be launched for a job, and why a pinned one cannot."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np

from ridgeline._base import show
from ridgeline._base.arrays import Values
from ridgeline._base.errors import InputError
from ridgeline._spec.layout import FULL, HYBRID, NO_SHARDING, RECOMPUTES, SHARDINGS, ZERO2, ZERO3, Layout
from ridgeline._spec.model import Attention, Convolution, Experts, FeedForward, Recurrent
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.setup import Setup
from ridgeline._training.stages import holdings, layer_count, whole_model

_SHORTEST_CONTEXT_SHARD = 1024
_MOST_TENSOR_RANKS = 16
_MOST_MICRO_BATCH_TOKENS = 2**18
_END_SLOTS = 2  # the embedding and the loss can each take a layer's place in the pipeline
_AXES = ("tp", "pp", "cp", "ep", "dp", "virtual_stages", "micro_batch")


@lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return tuple(sorted({*small, *(number // divisor for divisor in small)}))


def _nested(one: int, other: int) -> bool:
    return max(one, other) % min(one, other) == 0


class _Space:
    """Narrows the axes one after another. An axis is the pinned value, or the valid values worth searching."""

    def __init__(self, job: TrainingJob, setup: Setup) -> None:
        self.job, self.setup = job, setup
        self.accelerators, self.batch = setup.cluster.accelerators, int(setup.global_batch)
        self.seq_len, self.layers = int(setup.seq_len), layer_count(setup.model)
        sublayers = setup.model.sublayers
        self.heads = math.gcd(*(layer.heads for layer in sublayers if isinstance(layer, Attention | Recurrent))) or 1
        self.kv_heads = setup.model.kv_heads or self.heads
        self.experts = math.gcd(*(layer.experts for layer in sublayers if isinstance(layer, Experts))) or 1
        self.width = math.gcd(
            *(layer.width for layer in sublayers if isinstance(layer, FeedForward)),
            *(math.gcd(layer.expert.width, layer.shared_width) for layer in sublayers if isinstance(layer, Experts)),
        )
        self.convolves = any(isinstance(layer, Convolution) for layer in sublayers)
        self.two_way = setup.recipe.schedule == "dualpipe"
        self.refusals: dict[str, set[int]] = {}
        self.reached: set[str] = set()

    def axis(self, name: str, valid: Iterable[int], most: float = math.inf) -> list[int]:
        valid, pinned = list(valid), getattr(self.job, name)
        if pinned is None:
            return [value for value in valid if value <= (1 if name in self.setup.stack.lacks else most)]
        if pinned in valid:
            self.reached.add(name)
            return [pinned]
        self.refusals.setdefault(name, set()).update(valid)
        return []

    def _rules(self) -> dict[str, str]:
        model, total = self.setup.model, f"the {show.plural(self.accelerators, 'accelerator')}"
        rules = {
            "tp": f"tp must divide {total}, the model's {self.heads} attention heads and its feed-forward width, and "
            f"be a multiple or a divisor of its {show.plural(self.kv_heads, 'KV head')}",
            "pp": f"tp x pp must divide {total}, and each stage needs one of the {self.layers} layers, the embedding "
            "or the head",
            "cp": f"tp x pp x cp must divide {total}, and 2 x cp must divide the {self.seq_len:,} tokens of a sequence",
            "ep": f"ep must divide the model's {self.experts} experts and tp x cp x dp, and be a multiple or a divisor "
            "of tp",
            "micro_batch": f"it must divide each replica's share of the global batch of {self.batch:,}",
            "virtual_stages": f"it needs pp above 1 and micro-batches in multiples of pp, and pp x virtual stages must "
            f"divide the {self.layers} layers, or up to {_END_SLOTS} more",
        }
        if self.experts == 1:
            rules["ep"] = f"{model.name} has no experts"
        if model.kind == "vision":
            rules["cp"] = f"{model.name} reads images, and has no sequence to split"
        if self.two_way:
            rules["pp"] += ", and DualPipe needs an even number of stages"
            rules["virtual_stages"] = "DualPipe does not interleave"
        if self.convolves:
            rules |= dict.fromkeys(("tp", "pp", "virtual_stages"), "a convolutional network is split by data alone")
        return rules

    def splits(self) -> Iterator[tuple[int, int, int, int]]:
        total, model = self.accelerators, self.setup.model
        tensor = [tp for tp in divisors(math.gcd(total, self.heads, self.width)) if _nested(tp, self.kv_heads)]
        most_stages = 1 if self.convolves else self.layers + _END_SLOTS
        # Context parallelism is built on flash attention's running softmax.
        latents = model.body.fixed_tokens if model.kind == "diffusion" else None  # which are padded to divide
        most_context = max((latents or self.seq_len) // _SHORTEST_CONTEXT_SHARD, 1) if self.setup.flash else 1
        for tp in self.axis("tp", tensor, min(self.setup.cluster.domain, self.kv_heads, _MOST_TENSOR_RANKS)):
            stages = [
                pp for pp in divisors(total // tp) if pp <= most_stages and not (self.two_way and pp > 1 and pp % 2)
            ]
            for pp in self.axis("pp", stages, self.layers if model.kind == "decoder" else 1):
                context = [
                    cp for cp in divisors(total // tp // pp) if cp == 1 or latents or self.seq_len % (2 * cp) == 0
                ]
                for cp in self.axis("cp", context, most_context):
                    yield tp, pp, cp, total // (tp * pp * cp)

    def schedules(self, pp: int, dp: int) -> Iterator[tuple[int, int]]:
        most = max(_MOST_MICRO_BATCH_TOKENS // self.seq_len, 1)
        for micro_batch in self.axis("micro_batch", divisors(self.batch // dp), most):
            interleaves = pp > 1 and not self.two_way and (self.batch // dp // micro_batch) % pp == 0
            most_chunks = (self.layers + _END_SLOTS) // pp if interleaves else 1
            chunks = [v for v in range(1, most_chunks + 1) if v == 1 or -self.layers % (pp * v) <= _END_SLOTS]
            for virtual_stages in self.axis("virtual_stages", chunks):
                yield virtual_stages, micro_batch

    def _divisions(self) -> Iterator[tuple[tuple[int, ...], list[tuple[int, int]]]]:
        """Each split of the accelerators and the experts that has a schedule, with its schedules by micro-batch."""
        schedules: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for tp, pp, cp, dp in self.splits():
            if self.batch % dp == 0:
                groups = [ep for ep in divisors(math.gcd(self.experts, tp * cp * dp)) if _nested(ep, tp)]
                if (pp, dp) not in schedules:
                    schedules[pp, dp] = list(self.schedules(pp, dp))
                for ep in self.axis("ep", groups) if schedules[pp, dp] else ():
                    yield (tp, pp, cp, ep, dp), schedules[pp, dp]

    def shapes(self) -> np.ndarray:
        """A row for each of `_AXES`. The shapes of one split come together."""
        divisions = list(self._divisions())
        if not divisions:
            raise self.refusal()
        splits, schedules = zip(*divisions, strict=True)
        repeated = np.repeat(np.array(splits, dtype=np.float64).T, list(map(len, schedules)), axis=1)
        numbers = np.fromiter(chain.from_iterable(chain.from_iterable(schedules)), dtype=np.float64)
        return np.vstack([repeated, numbers.reshape(-1, 2).T])

    def _launches_with(self, name: str, value: int) -> bool:
        setup = replace(self.setup, global_batch=value) if name == "global_batch" else self.setup
        return any(_Space(self.job.model_copy(update={name: value}), setup)._divisions())

    def _nearest(self, name: str, ordered: list[int]) -> str:
        """Names the first value that launches beside the other pins."""
        for value in ordered:
            if self._launches_with(name, value):
                return f"The nearest valid value is {value}."
        return f"The nearest such value is {ordered[0]}, but the rest of the layout or the batch must change too."

    def refusal(self) -> InputError:
        """Why `shapes` found nothing."""
        for name, valid in self.refusals.items():
            if name not in self.reached:
                pinned = getattr(self.job, name)
                ordered = sorted(valid, key=lambda value: (abs(math.log(value / pinned)), value))
                cause = f"{pinned} cannot be launched: {self._rules()[name]}"
                return InputError(f"{cause}. {self._nearest(name, ordered)}", name)
        replicas = {}
        for _, pp, _, dp in sorted(self.splits(), key=lambda split: split[-1]):
            unit = dp * (self.job.micro_batch or 1) * (pp if (self.job.virtual_stages or 1) > 1 else 1)
            replicas[max(round(self.batch / unit), 1) * unit] = dp
        ordered = sorted(replicas, key=lambda batch: (abs(batch - self.batch), -replicas[batch]))
        cause = f"{self.batch:,} cannot be shared evenly by {replicas[ordered[0]]:,} data-parallel replicas"
        return InputError(f"{cause}. {self._nearest('global_batch', ordered)}", "global_batch")


def _named(names: tuple[str, ...], pinned: str | None, setup: Setup) -> list[int]:
    return [names.index(pinned)] if pinned else [i for i, name in enumerate(names) if name not in setup.stack.lacks]


def _distinct_sharding(layout: Layout, setup: Setup) -> Values:
    """False where a sharding is another one by a second name."""
    replicas = layout.cp * layout.dp
    distinct = (layout.sharding == NO_SHARDING) | (replicas > 1) | setup.offload
    return distinct & ((layout.sharding != HYBRID) | (replicas * layout.tp > setup.cluster.domain))


def _clashes(layout: Layout, setup: Setup) -> Iterator[Values]:
    """For each pair of choices that the stack cannot join, the layouts that have both."""
    model, piped, has_experts = setup.model, layout.pp > 1, setup.model.active_parameters < setup.model.parameters
    recipe = setup.recipe
    by_lack = {
        "sharded pipeline": piped & (layout.sharding >= ZERO3),
        "sharded tensor": (layout.tp > 1) & (layout.sharding >= ZERO3),
        "whole replicas": (layout.dp > 1) & (layout.sharding == NO_SHARDING),
        "sharded offload": setup.offload & (layout.sharding >= ZERO2),
        "tied pipeline": piped & bool(model.tied or model.prediction_layers),
        "split experts": has_experts & (layout.ep < layout.tp),
        "experts with whole norms": has_experts & (layout.tp > 1) & (layout.sequence_parallel == 0),
        "ulysses beyond kv heads": (recipe.context_exchange == "ulysses")
        & (layout.cp > 1)
        & (model.kv_heads % (layout.tp * layout.cp) != 0),
        "split biased experts": model.has_expert_biases & (layout.ep < layout.tp),
        "offloaded activations with stages or recompute": recipe.activation_offload & (piped | (layout.recompute != 0)),
        "offloaded activations without recompute": (recipe.activation_offload and not recipe.recompute_layers)
        & (layout.recompute != FULL),
        "graphed recompute": recipe.cuda_graphs & (layout.recompute == FULL),
        "short pipeline": setup.micro_batches(layout) < layout.pp,
        "unsharded offload": setup.offload & (layout.sharding < ZERO3),
        "replicated offload": setup.offload & (layout.sharding == NO_SHARDING),
        "sharded experts with context": (layout.ep > 1) & (layout.cp > 1) & (layout.sharding >= ZERO3),
        "idle expert overlap": (has_experts and recipe.expert_overlap)
        & ((layout.ep == 1) | (layout.recompute == FULL) | piped & (layout.virtual_stages == 1)),
    }
    if "splits across copies" in setup.stack.lacks:  # context and expert ranks come out of those that shard one copy
        shards = holdings(setup, layout, whole_model(model))[0].shard_ranks
        shards = np.where(layout.sharding == NO_SHARDING, 1, shards)
        yield shards % layout.cp != 0
        yield np.maximum(shards, layout.cp) * layout.tp % layout.ep != 0
    if not setup.stack.splits_experts(model):
        yield layout.ep > 1
    yield piped & (layout.sharding == ZERO2)
    yield from (clash for lack, clash in by_lack.items() if lack in setup.stack.lacks)


def _launchable(layout: Layout, job: TrainingJob, setup: Setup) -> np.ndarray:
    keep = np.full(np.broadcast(*layout.columns().values()).shape, True)
    if not job.sharding:
        keep &= _distinct_sharding(layout, setup)
    for clash in _clashes(layout, setup):
        if (rest := keep & np.logical_not(clash)).any():  # otherwise the user's pins need it, and they stand
            keep = rest
    return keep


def _sequence_parallel(job: TrainingJob, setup: Setup, tp: Values, cp: Values) -> Values:
    wanted = "sequence_parallel" not in setup.stack.lacks if job.sequence_parallel is None else job.sequence_parallel
    tokens = setup.model.body.fixed_tokens or setup.seq_len
    return ((tp > 1) & (tokens % (tp * cp) == 0)) * float(wanted)


def valid_layouts(job: TrainingJob, setup: Setup) -> Layout:
    """As arrays, the simplest first."""
    axes = dict(zip(_AXES, _Space(job, setup).shapes(), strict=True))
    axes["sequence_parallel"] = _sequence_parallel(job, setup, axes["tp"], axes["cp"])
    offered = RECOMPUTES[:FULL] if job.recompute_layers and not job.recompute else RECOMPUTES
    shardings = np.array(_named(SHARDINGS, job.sharding, setup), dtype=np.float64)
    recomputes = np.array(_named(offered, job.recompute, setup), dtype=np.float64)
    # The rules are tried on a grid that broadcasts, so that only the layouts which pass are written out.
    grid = Layout(**axes, sharding=shardings[:, None, None], recompute=recomputes[:, None])
    shape, sharding, recompute = np.nonzero(_launchable(grid, job, setup).transpose(2, 0, 1))
    return replace(Layout(**axes).take(shape), sharding=shardings[sharding], recompute=recomputes[recompute])
