"""Searches the placement, the split between the pools, both layouts and how stale answers are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._base.rerun import reruns
from ridgeline._cost.constants import Constants
from ridgeline._cost.software import runtime_reserve_bytes
from ridgeline._rl.generation import Generation, Generator
from ridgeline._rl.learning import TIGHT_HANDICAP, Learner, learners
from ridgeline._rl.setup import RlSetup
from ridgeline._rl.step import RlStep
from ridgeline._serving.engine.profiles import find_engine
from ridgeline._serving.engine.replica import Replica
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.model import Attention, Recurrent
from ridgeline._spec.precision import find_precision
from ridgeline._training.space import divisors

_COLOCATED_SHARE, _SEPARATE_SHARE = 0.6, 0.8  # of memory, as NeMo-RL's recipes give the engine
_SLICES = 16  # a large cluster is split at each sixteenth
_MOST_TENSOR_RANKS = 64
_MISSES = 2  # so many widths in a row that are no faster end the way up
_ROOMY = 2 / 3  # of the engine's memory, left for the cache
_STALE_HANDICAP = 1.05  # for each doubling, since staleness may harm learning
_SEPARATE_HANDICAP = 1.01


def _staleness_handicap(step: RlStep) -> float:
    return _STALE_HANDICAP ** math.log2(1 + step.off_policy_steps) * (1 if step.colocated else _SEPARATE_HANDICAP)


def _standing(step: RlStep) -> tuple[bool, float]:
    if step.fits:
        risk = TIGHT_HANDICAP if step.learner.is_tight else 1.0
        return False, float(step.step_s) * _staleness_handicap(step) * risk
    return True, max(float(step.learner.memory_share), 1.0) + (not step.generation.generator.holds_the_longest)


def _is_roomy(generator: Generator) -> bool:
    """Spreading it over more nodes would free little cache, and put the network into every layer."""
    replica = generator.replica
    given_bytes = replica.node.accelerator.memory_bytes * (replica.gpu_memory_utilization or 1.0)
    return generator.room_bytes > _ROOMY * given_bytes


@dataclass(frozen=True)
class RlSearch:
    ranked: list[RlStep]  # the best for each placement, split and staleness; those that fit first

    @property
    def best(self) -> RlStep:
        return self.ranked[0]

    @cached_property
    def alternatives(self) -> list[RlStep]:
        """The best that fits, for each placement and staleness."""
        kinds: dict[tuple[bool, int], RlStep] = {}
        for step in self.ranked:
            if step.fits:
                kinds.setdefault((step.colocated, step.off_policy_steps), step)
        return list(kinds.values())


class Planner:
    """One job on one kind of node. It keeps each engine's costs, which no count of accelerators changes."""

    def __init__(self, setup: RlSetup, constants: Constants) -> None:
        self.setup, self.job, self.constants = setup, setup.job, constants
        self._generators: dict[tuple[object, ...], Generator] = {}
        self._generation = cache(Generation)
        self._layouts: dict[Cluster, Learner] = {}
        layers = [layer for layer in setup.model.sublayers if isinstance(layer, Attention | Recurrent)]
        heads = math.gcd(*(layer.heads for layer in layers))
        kv_heads = setup.model.kv_heads or heads
        self.widths = [tp for tp in divisors(heads) if max(tp, kv_heads) % min(tp, kv_heads) == 0]

    def generator(self, cluster: Cluster, tp: int, ep: int, share: float) -> Generator:
        key = cluster.node, cluster.network_bytes_per_s if tp > cluster.domain else None, tp, ep, share
        if key not in self._generators:
            replica = Replica(
                model=self.setup.model,
                node=cluster.node,
                precision=find_precision(self.job.generation_precision or self._trained_as),
                engine=find_engine(self.job.engine, cluster.node),
                tp=tp,
                ep=ep,
                streams=False,
                gpu_memory_utilization=share,
                network_bytes_per_s=cluster.network_bytes_per_s,
            )
            self._generators[key] = Generator(self.setup, replica, self.constants)
        return self._generators[key]

    @property
    def _trained_as(self) -> str:
        return "bf16" if self.job.precision in ("fp32", "tf32") else self.job.precision

    def engine_share(self, beside: Learner | None) -> float:
        """Of an accelerator's memory: what the engine is given, or what a trainer beside it leaves."""
        if beside is None:
            return self.job.gpu_memory_utilization or _SEPARATE_SHARE
        cluster = beside.setup.cluster
        staying_bytes = (not self.job.offload) * beside.models * beside.state_bytes
        staying_bytes += runtime_reserve_bytes(cluster.accelerator, cluster.accelerators, self.constants)
        left = math.floor(100 * (1 - staying_bytes / cluster.accelerator.memory_bytes)) / 100
        return max(min(self.job.gpu_memory_utilization or _COLOCATED_SHARE, left), 0.01)

    def _tensor_ranks(self, accelerators: int) -> list[int]:
        valid, pinned = [tp for tp in self.widths if accelerators % tp == 0], self.job.generation_tp
        if pinned is None:
            return [tp for tp in valid if tp <= _MOST_TENSOR_RANKS]
        if pinned not in valid:
            nearest = min(valid, key=lambda tp: abs(math.log(tp / pinned)))
            rule = (
                f"it must divide the attention heads, and the {show.plural(accelerators, 'accelerator')} that generate"
            )
            raise InputError(
                f"{pinned} cannot be launched: {rule}. The nearest valid value is {nearest}.", "generation_tp"
            )
        return [pinned]

    def _expert_ranks(self, tp: int) -> list[int]:
        experts, pinned = self.setup.model.experts, self.job.generation_ep
        valid = sorted({1, tp}) if experts and experts % tp == 0 else [1]
        if pinned and pinned not in valid and self.job.generation_tp:
            cause = f"{pinned} cannot be launched: it is 1 or, for a model whose experts it divides, generation_tp."
            raise InputError(f"{cause} The nearest valid value is {valid[-1]}.", "generation_ep")
        return [ep for ep in valid if pinned in (None, ep)]

    def generation(self, cluster: Cluster, accelerators: int, share: float, batches: int) -> Generation:
        """The fastest on that many accelerators; or, if none holds the longest answer, the widest."""
        widths = (
            [self.generator(cluster, tp, ep, share) for ep in self._expert_ranks(tp)]
            for tp in self._tensor_ranks(accelerators)
        )
        best, widest, misses = None, None, 0
        for width in filter(None, widths):
            if best and width[0].replica.tp > cluster.domain and widest and _is_roomy(widest.generator):
                break
            found = [self._generation(each, accelerators // each.replica.accelerators, batches) for each in width]
            widest = found[-1]
            if able := [each for each in found if each.generator.holds_the_longest]:
                fastest = min(able, key=lambda each: each.seconds)
                best, misses = (best, misses + 1) if best and best.seconds <= fastest.seconds else (fastest, 0)
                if misses == _MISSES:
                    break
        if widest is None:
            raise InputError("no replica of the engine can have that many. Leave it out.", "generation_ep")
        return best or widest

    def _layouts_on(self, cluster: Cluster, accelerators: int) -> Learner:
        pool = replace(cluster, accelerators=accelerators, assumptions=())
        if pool not in self._layouts:
            self._layouts[pool] = learners(self.setup, pool, self.constants)
        return self._layouts[pool]

    def colocated(self, cluster: Cluster) -> list[RlStep]:
        count, steps = cluster.accelerators, []
        for learner in self._layouts_on(cluster, count).best(colocated=True):
            generation = self.generation(cluster, count, self.engine_share(learner), 1)
            steps.append(RlStep(cluster, generation, learner, True, 0, self.constants))
        return [min(steps, key=_standing)]

    def _lags(self) -> list[int]:
        if (pinned := self.job.off_policy_steps) is not None:
            return [pinned]
        most = self.job.max_off_policy_steps
        return sorted({most, *(2**power for power in range(most.bit_length()))})

    def separate(self, cluster: Cluster, generating: int) -> list[RlStep]:
        (learner,) = self._layouts_on(cluster, cluster.accelerators - generating).best(colocated=False)
        steps = []
        for lag in self._lags():
            generation = self.generation(cluster, generating, self.engine_share(None), max(lag, 1))
            steps.append(RlStep(cluster, generation, learner, False, lag, self.constants))
        return steps

    @staticmethod
    def _splits(cluster: Cluster) -> list[int]:
        """Accelerators that generate: in whole hosts, unless there is only one."""
        count, host = cluster.accelerators, cluster.node.host_accelerators or cluster.node.count
        unit = host if count >= 2 * host else 1
        units = count // unit
        if units <= 2 * _SLICES:
            return [unit * some for some in range(1, units)]
        round_pools = (odd * 2**power for odd in (1, 3) for power in range(units.bit_length()))
        learning = {units * part // _SLICES for part in range(1, _SLICES)}
        learning |= {size for size in round_pools if units / _SLICES <= size < units}
        return sorted(count - unit * size for size in learning)

    def _given_split(self, cluster: Cluster, generating: int) -> list[RlStep]:
        """A split that leaves a pool too small is a mistake, if another would do."""
        count, failure = cluster.accelerators, None
        if generating >= count:
            cause = f"leaves none of the {show.plural(count, 'accelerator')} to train"
        else:
            try:
                steps = self.separate(cluster, generating)
            except InputError as error:
                failure, cause = error, f"leaves pools of {generating:,} and {count - generating:,}, with no layout"
            else:
                if steps[0].fits:
                    return steps
                short = "generate" if steps[0].learner.fits(False) else "train"
                cause = f"leaves too few accelerators to {short}: the model does not fit them"
        nearby = sorted(self._splits(cluster), key=lambda other: abs(other - generating))
        fitting = (other for other, found in reruns(lambda n: self.separate(cluster, n), nearby) if found[0].fits)
        if nearest := next(fitting, None):
            raise InputError(
                f"{generating:,} {cause}. The nearest valid value is {nearest}.", "generation_accelerators"
            )
        if generating >= count:
            raise InputError(f"{generating:,} {cause}, and no other split fits either.", "generation_accelerators")
        if failure:
            raise failure
        return steps

    def _placements(self, cluster: Cluster) -> Iterator[int | None]:
        job = self.job
        if job.placement != "separate" and not job.off_policy_steps:
            yield None
        # Pools that take turns are no faster than the same accelerators shared, so they are tried only when asked for.
        if job.placement == "separate" or (job.placement is None and self._lags() != [0]):
            yield from self._splits(cluster)

    def _outrun(self, cluster: Cluster, generating: int, found: list[RlStep]) -> bool:
        """Its trainer alone is slower than separate pools that were found, so its generation need not be simulated."""
        rivals, learning = [step for step in found if step.fits], cluster.accelerators - generating
        fastest_s = dict.fromkeys(self._lags(), math.inf)
        for step in rivals:
            if not step.colocated:
                fastest_s[step.off_policy_steps] = min(fastest_s[step.off_policy_steps], float(step.step_s))
        to_beat_s = max(fastest_s.values())
        if rivals and rivals[0].learner.seconds_at_peak(learning) > to_beat_s:
            return True
        layouts = self._layouts_on(cluster, learning)
        fits = np.asarray(layouts.fits(False))
        return bool(np.asarray(layouts.seconds)[fits].min() > to_beat_s) if fits.any() else bool(rivals)

    def search(self, cluster: Cluster) -> RlSearch:
        if self.job.generation_accelerators:
            return RlSearch(sorted(self._given_split(cluster, self.job.generation_accelerators), key=_standing))

        steps: list[RlStep] = []

        def placed(generating: int | None) -> list[RlStep]:
            if generating is None:
                return self.colocated(cluster)
            return [] if self._outrun(cluster, generating, steps) else self.separate(cluster, generating)

        for _, found in reruns(placed, self._placements(cluster), at_least_one=True):
            steps += found
        if not steps:
            raise InputError(
                "separate pools need two accelerators at least. The nearest valid value is 2.", "accelerators"
            )
        return RlSearch(sorted(steps, key=_standing))
