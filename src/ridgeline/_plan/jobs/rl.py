"""A run of reinforcement learning: the best placement and layouts on a cluster, and what they ask of the chain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.quantity import Quantity
from ridgeline._base.rerun import Settings, reruns
from ridgeline._base.tables import TableReading
from ridgeline._cost.kernels import native_format
from ridgeline._plan import sizing
from ridgeline._plan.advice.feed import feed_trials
from ridgeline._plan.advice.size import count_trials, network_trials
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.follow import follow_chain
from ridgeline._plan.chain.housing import step_network_stage, workload_cluster
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import AcceleratorPool, Run, SizedBy
from ridgeline._plan.roofline import Roofline, kernel_points, roofline_of
from ridgeline._plan.stage import Stage
from ridgeline._plan.stepped import Pace, RunFigures, SteppedJob
from ridgeline._plan.trial import Trial
from ridgeline._rl.overrides import Overrides, overrides
from ridgeline._rl.search import Planner, RlSearch
from ridgeline._rl.setup import settle_rl
from ridgeline._rl.step import Phase, RlStep
from ridgeline._spec.assumption import guess
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.rl_job import LAYOUT_PINS, RlJob
from ridgeline._spec.workload import Workload
from ridgeline._training.memory import host_room_bytes
from ridgeline._training.stages import adapter_parameters

_USUAL_STEPS = 500
_FROZEN_BYTES, _TRAINED_BYTES = 2, 12  # the least that a parameter can take
_WORTH_AN_EDIT = 1.05
_WORTH_FEWER = 1.2  # in accelerator-hours
_AMPLE_SHARE = 0.8  # of memory
_STALER = 4
_MOST_DOUBLINGS = 4
HARMS = "stale answers can harm learning, which Ridgeline does not judge"
_ONE_SOURCE = (
    "The measured RL runs are nearly all NeMo-RL's, with Megatron, vLLM and answers of up to 4,096 tokens, so the "
    "range reaches to twice the step."
)


@dataclass(frozen=True, kw_only=True)
class Arrangement:
    placement: str
    off_policy_steps: int
    generation_accelerators: int
    training_accelerators: int
    generation_layout: dict[str, int]  # of one replica, and how many there are
    training_layout: dict[str, object]
    step_s: float
    phases_s: Mapping[Phase, float]  # with stale answers, generation and scoring run beside the next four
    limiting_phase: Phase
    idle_share: float
    tail_s: float  # of generation, which answers of one length would not take
    gpu_memory_utilization: float | None
    kv_cache_bytes: float  # on one accelerator
    memory_is_tight: bool  # the trainer's may not fit after all
    overrides: Overrides


@dataclass(frozen=True, kw_only=True)
class RlFigures(RunFigures):
    answers: int  # in one step
    response_tokens: float  # mean
    longest_response_tokens: float  # expected in one step
    capped_share: float
    lengths_table: TableReading | None
    chosen: Arrangement | None  # None if nothing fits
    alternatives: list[Arrangement]  # the best of each placement and staleness
    better: Arrangement | None  # that the search finds, where the file or the config pins a slower one


def arrangement(step: RlStep) -> Arrangement:
    generation, learner = step.generation, step.learner
    replica = generation.generator.replica
    axes = {name: value for name, value in learner.layout.describe().items() if name != "micro_batch"}
    return Arrangement(
        placement="colocated" if step.colocated else "separate",
        off_policy_steps=step.off_policy_steps,
        generation_accelerators=generation.accelerators,
        training_accelerators=learner.setup.cluster.accelerators,
        generation_layout={"tp": replica.tp, "ep": replica.ep, "replicas": generation.replicas},
        training_layout=axes | {"micro_batch_tokens": int(learner.pack_tokens)},
        step_s=float(step.step_s),
        phases_s={name: float(seconds) for name, seconds in step.phases_s.items()},
        limiting_phase=step.limiting_phase,
        idle_share=step.idle_share,
        tail_s=step.tail_s,
        gpu_memory_utilization=replica.gpu_memory_utilization,
        kv_cache_bytes=generation.generator.room_bytes,
        memory_is_tight=bool(learner.is_tight),
        overrides=overrides(step),
    )


def _memory_stage(step: RlStep) -> Stage:
    learner, generator, cluster = step.learner, step.generation.generator, step.cluster
    has_bytes, measure = cluster.accelerator.memory_bytes, "device memory"
    peak_bytes = float(learner.memory_share) * has_bytes
    if step.fits:
        note = f"The trainer holds {show.gib(peak_bytes)} of {show.gib(has_bytes)} at its peak. "
        note += f"The engine generates with {show.gib(generator.room_bytes)} of cache."
    elif peak_bytes > has_bytes:
        note = f"The trainer needs {show.gib(peak_bytes)} at least, and each accelerator has {show.gib(has_bytes)}."
    elif not learner.fits(step.colocated):
        peak_bytes, has_bytes = float(learner.host_bytes(step.colocated)), host_room_bytes(cluster)
        note = f"Offloading needs {show.gib(peak_bytes)} of host memory, and a node has {show.gib(has_bytes)}."
        measure = "a host's memory"
    else:
        has_bytes *= generator.replica.gpu_memory_utilization or 1.0
        peak_bytes = has_bytes - generator.room_bytes + generator.longest_bytes
        needs, has = show.gib(peak_bytes), show.gib(has_bytes)
        note = f"The engine needs {needs} for its weights and the longest answer, and has {has}."
    return Stage(peak_bytes, has_bytes, measure, "bytes", exceeded=not step.fits, note=note)


def _compute_stage(step: RlStep) -> Stage:
    cluster, step_s = step.cluster, float(step.step_s)
    peak = cluster.accelerator.flops_per_s[native_format(cluster.accelerator, step.learner.setup.precision.arithmetic)]
    arithmetic, idle = show.percent(step.breakdown_s["compute"] / step_s), show.percent(step.idle_share)
    return Stage(
        step.model_flops / step_s,
        peak * cluster.accelerators,
        "arithmetic",
        "FLOP/s",
        note=f"Arithmetic limits {arithmetic} of a step, and accelerators stand idle for {idle}.",
    )


def _network_stage(step: RlStep) -> Stage:
    learner, update = step.learner, step.learner.update
    kernels_s = float(update.breakdown_s["compute"] + update.breakdown_s["memory"])
    stage = step_network_stage(update.ledger, update.traffic, float(learner.packs), float(learner.layout.pp), kernels_s)
    return replace(stage, note=f"{stage.note} These figures are for one update of the trainer.")


def _search(workload: Workload, basis: Basis, job: RlJob, cluster: Cluster) -> RlSearch:
    planner = basis.once(job, lambda: Planner(settle_rl(job, workload.model, basis.constants), basis.constants))
    return basis.once((job, cluster), partial(planner.search, cluster))


def _with_a_count_that_divides(error: InputError, workload: Workload, basis: Basis) -> InputError:
    given, problem = workload.tables.cluster.accelerators, error.problems[0]
    if not given or problem.option != "train_batch":
        return error
    node = workload.nodes[0]
    fewer = [count for count in sizing.candidate_counts(node.host_accelerators or node.count) if count < given]
    clusters = (workload_cluster(workload, count) for count in reversed(fewer))
    for cluster, _ in reruns(partial(_search, workload, basis, cast(RlJob, workload.job)), clusters):
        cure = f"Change it, or cluster.accelerators, whose nearest valid value is {cluster.accelerators}."
        return InputError(f"{problem.cause} {cure}", problem.option)
    return error


def _pools(step: RlStep) -> list[AcceleratorPool]:
    generation = step.generation
    if step.colocated:
        return [AcceleratorPool("generation and training", generation.accelerators, generation.replicas)]
    trainers = AcceleratorPool("training", step.learner.setup.cluster.accelerators)
    return [AcceleratorPool("generation", generation.accelerators, generation.replicas), trainers]


def _pace(step: RlStep, defaults: Defaults) -> Pace:
    learner, rl = step.learner, step.learner.rl
    if not rl.job.steps:
        defaults.note("Length of the run", Quantity(_USUAL_STEPS, "count", "step"), guess("a usual run"), "rl.steps")
        defaults.warnings.append(f"No length is given, so time and cost are for {_USUAL_STEPS} steps. Set rl.steps.")
    low_s, high_s = step.range_s
    trained = adapter_parameters(learner.setup) if rl.job.lora_rank else rl.model.parameters
    return Pace(
        cluster=step.cluster,
        step_s=float(step.step_s),
        step_range_s=(float(low_s), float(high_s)),
        breakdown_s=step.breakdown_s,
        accelerator_w=step.accelerator_power_w,
        steps=rl.job.steps or _USUAL_STEPS,
        samples=rl.prompts,
        sample_tokens=rl.prompt_tokens,
        loader_batch=1.0,
        units=rl.answers * rl.lengths.mean,
        unit="tokens",
        trained_parameters=learner.models * trained,
        host_bytes=float(learner.host_bytes(step.colocated)),
        stages={"memory": _memory_stage(step), "compute": _compute_stage(step), "network": _network_stage(step)},
    )


@dataclass(frozen=True, kw_only=True)
class Reinforcement(SteppedJob):
    search: RlSearch

    @staticmethod
    def size(workload: Workload, basis: Basis) -> Run:
        asked = cast(RlJob, workload.job)
        least_bytes = workload.model.parameters * (
            _FROZEN_BYTES if asked.lora_rank or asked.cpu_optimizer else _TRAINED_BYTES
        )
        if asked.generation_accelerators and not workload.tables.cluster.accelerators:
            raise InputError("needs the cluster's size too. Set cluster.accelerators.", "generation_accelerators")
        try:
            return sizing.size_run(
                workload, sizing.Sizable(partial(Reinforcement.follow, workload, basis), least_bytes)
            )
        except InputError as error:
            raise _with_a_count_that_divides(error, workload, basis) from None

    @staticmethod
    def follow(workload: Workload, basis: Basis, accelerators: int, step_scale: float = 1.0) -> Run:
        found = _search(workload, basis, cast(RlJob, workload.job), workload_cluster(workload, accelerators))
        best, defaults = found.best, Defaults(basis.constants)
        rl, chosen = best.learner.rl, arrangement(best)
        alerts = (*rl.warnings, *(workload.config.warnings if workload.config else ()))
        placed = {name: getattr(chosen, name) for name in ("placement", "off_policy_steps")}
        job = Reinforcement.paced(
            workload,
            basis,
            _pace(best, defaults),
            step_scale,
            defaults,
            pools=_pools(best),
            layout=placed | {"generation": chosen.generation_layout, "training": chosen.training_layout},
            memory_bytes={name: float(size) for name, size in best.learner.memory_bytes.items()},
            assumptions=rl.assumptions,
            warnings=(*alerts, _ONE_SOURCE),
            alerts=alerts,
            search=found,
        )
        return follow_chain(job)

    @property
    def _freed(self) -> Settings:
        return {f"rl.{name}": None for name in self.workload.job.given(LAYOUT_PINS)}

    @cached_property
    def better(self) -> RlStep | None:
        """No staler than the job allows already."""
        best, asked = self.search.best, cast(RlJob, self.workload.job)
        found = self._best_with(self._searching(self._most_lag), best.cluster) if asked.given(LAYOUT_PINS) else None
        return found if found and (not best.fits or best.step_s > _WORTH_AN_EDIT * found.step_s) else None

    def _best_with(self, settings: Settings, cluster: Cluster) -> RlStep | None:
        """None if nothing fits."""
        job = cast(RlJob, self.workload.changed(settings).job)
        searches = reruns(partial(_search, self.workload, self.basis, job), [cluster])
        return next((found.best for _, found in searches if found.best.fits), None)

    @property
    def _most_lag(self) -> int:
        asked = cast(RlJob, self.workload.job)
        if asked.off_policy_steps is not None or asked.placement == "colocated":
            return self.search.best.off_policy_steps
        return asked.max_off_policy_steps

    def _searching(self, most_lag: int) -> Settings:
        return {**self._freed, "rl.max_off_policy_steps": most_lag}

    def _more_for_the_engine(self) -> Iterator[Trial]:
        if (cast(RlJob, self.workload.job).gpu_memory_utilization or 0.0) < _AMPLE_SHARE:
            change = f"Give the engine {show.percent(_AMPLE_SHARE)} of memory"
            yield Trial(
                change, {"rl.gpu_memory_utilization": _AMPLE_SHARE}, "it may run out when it takes its memory back"
            )

    def _offload_turned(self) -> Trial:
        if cast(RlJob, self.workload.job).offload:
            return Trial("Keep the trainer's state on the accelerators", {"rl.offload": False})
        return Trial("Offload the trainer's state", {"rl.offload": True})

    def _fewer(self, run: Run) -> Iterator[Trial]:
        """More accelerators do not shorten the longest answer, and a round count divides the batch in more ways."""
        count = run.cluster.accelerators
        fewer = 1 << max((count - 1).bit_length() - 1, 0)
        if found := self._best_with({}, workload_cluster(self.workload, fewer)):
            slower = found.step_s / self.search.best.step_s
            if slower < 1 or (slower * fewer * _WORTH_FEWER < count and not run.money.already_owned):
                yield Trial("Use {accelerators} accelerators", {"cluster.accelerators": fewer}, shrinks=True)

    def trials(self, run: Run, sized_by: SizedBy) -> Iterator[Trial]:
        best, asked = self.search.best, cast(RlJob, self.workload.job)
        if self.better:
            yield Trial("Let the search choose the pools and layouts", self._searching(self._most_lag))
        pinned = sized_by != "deadline" or run.feasible  # the count that came nearest to a deadline is far too many
        for lag in (1, _STALER):
            settings = self._searching(lag)
            found = self._most_lag < lag and self._best_with(settings, best.cluster)
            if found and found.off_policy_steps > self._most_lag:
                yield Trial(f"Let answers lag by up to {show.plural(lag, 'step')}", settings, HARMS, pinned=pinned)
        if best.limiting_phase == "generation":
            if best.generation.generator.replica.precision.bits == 16 and "fp8" in run.cluster.accelerator.flops_per_s:
                yield Trial("Generate in fp8", {"rl.generation_precision": "fp8"}, "check that the policy still learns")
            if best.colocated and asked.offload:
                yield from self._more_for_the_engine()
        if best.colocated or best.learner.rl.critic:
            yield self._offload_turned()
        if not asked.generation_accelerators:
            yield from count_trials(run, sized_by)
            yield from self._fewer(run) if sized_by == "file" else ()
        if sized_by != "room":
            yield from network_trials(run)
        yield from feed_trials(run, self.feed, self.recovery)

    def trials_to_fit(self, run: Run) -> Iterator[Trial]:
        asked, count = cast(RlJob, self.workload.job), run.cluster.accelerators
        freed = self._searching(self._most_lag) if self._freed else {}
        if self.better:
            yield Trial("Let the search choose the pools and layouts", freed)
        yield self._offload_turned()
        if not self.search.best.generation.generator.holds_the_longest:
            yield from self._more_for_the_engine()
        elif asked.framework == "verl" and asked.loss != "fused":
            yield Trial("Fuse the loss", {"rl.loss": "fused"})
        if self.better:
            return
        for more in (count * 2**power for power in range(1, _MOST_DOUBLINGS + 1)):
            if more <= limits.ACCELERATORS and self._best_with(freed, workload_cluster(self.workload, more)):
                owned: Settings = {"cost.already_owned": False} if run.money.already_owned else {}
                yield Trial("Use {accelerators} accelerators", {**freed, **owned, "cluster.accelerators": more})
                break
        if not (asked.lora_rank or asked.cpu_optimizer):
            yield Trial("Run the optimizer on the host", {**freed, "rl.cpu_optimizer": True})
        if not asked.lora_rank:
            yield Trial("Train LoRA adapters of rank 32", {**freed, "rl.lora_rank": 32}, "changes what is trained")

    def roofline(self) -> Roofline:
        learner = self.search.best.learner
        points = kernel_points(learner.update.ledger)
        roof = roofline_of(self.demand.cluster.accelerator, learner.setup.precision.arithmetic, points)
        return replace(roof, subject="one update of the trainer")

    def figures(self, run: Run) -> dict[str, object]:
        best, rl = self.search.best, self.search.best.learner.rl
        found = RlFigures(
            **vars(self.run_figures()),
            answers=rl.answers,
            response_tokens=rl.lengths.mean,
            longest_response_tokens=rl.lengths.longest(rl.answers),
            capped_share=rl.lengths.capped_share,
            lengths_table=rl.reading,
            chosen=arrangement(best) if best.fits else None,
            alternatives=[arrangement(step) for step in self.search.alternatives],
            better=arrangement(self.better) if self.better else None,
        )
        return {"rl": found}


JOB = Reinforcement
