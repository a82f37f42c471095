"""Reruns of a search: on other numbers of accelerators, and with the smallest changes that make a job fit."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from ridgeline._base import limits
from ridgeline._base.rerun import Setting, Settings, reruns
from ridgeline._spec.catalog import accelerators, build_cluster, find_node, on_network
from ridgeline._spec.hardware import Cluster, Node
from ridgeline._spec.layout import Layout
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.pruning import pruned_search
from ridgeline._training.recipe import USUAL_LORA_RANK
from ridgeline._training.savers import saver_ladders
from ridgeline._training.search import Estimate, Search, search, settled_job
from ridgeline._training.setup import Setup, settle

PAYING_SPEEDUP = 1.5  # below this, a doubling wastes more than half of what it adds
_DOUBLINGS_BEYOND = 3
_SHORTEST_SEQ_LEN = 256
_UNPINNED = {name: None for name in Layout().columns() if name != "dp"}


def shorter_sequences(setup: Setup) -> list[dict[str, int]]:
    """Each half as long as the one before."""
    halved = (int(setup.seq_len) >> n for n in range(1, 12))
    return [{"seq_len": length} for length in halved if length >= _SHORTEST_SEQ_LEN]


@dataclass(frozen=True)
class JobChange:
    """Flags to change, where None means to leave the flag out, and the best layout after the change."""

    flags: Settings
    estimate: Estimate


@dataclass(frozen=True)
class HardwareRequest:
    """The hardware as the question gave it. A cluster has forgotten this: a small job shrinks an assumed host."""

    node: Node
    accelerators: int | None
    network_bytes_per_s: float | None
    host_memory_bytes: float | None = None
    network_kind: str | None = None


def changed_cluster(cluster: Cluster, asked: HardwareRequest, flags: Settings) -> Cluster:
    """As `on` and `accelerators` change it."""
    on, count = flags.get("on"), int(flags.get("accelerators") or cluster.accelerators)
    if not on and count == cluster.accelerators:
        return cluster
    fabric = cluster.routing, cluster.oversubscription, cluster.flows_per_connection
    node = on_network(find_node(str(on)), asked.network_kind) if on else asked.node
    built = build_cluster(node, count, asked.network_bytes_per_s, *fabric)
    if on or not asked.host_memory_bytes:
        return built
    return replace(built, node=replace(built.node, host_memory_bytes=asked.host_memory_bytes))


def _of_job(flags: Settings) -> dict[str, Setting]:
    return {name: value for name, value in flags.items() if name not in ("on", "accelerators")}


def _fitting(
    found: Search, job: TrainingJob, hardware: HardwareRequest, changes: Iterable[Settings]
) -> Iterator[JobChange]:
    """Those of the changes to `job` after which it fits."""

    def ask(flags: Settings) -> Search:
        cluster = changed_cluster(found.setup.cluster, hardware, flags)
        return pruned_search(job.model_copy(update=_of_job(flags)), found.setup.model, cluster, found.constants)

    return (JobChange(dict(flags), rerun.best) for flags, rerun in reruns(ask, changes) if rerun.fitting)


def pins_of(found: Search) -> list[str]:
    return [name for name in _UNPINNED if getattr(found.job, name) is not None]


def scaling(found: Search, hardware: HardwareRequest) -> list[Estimate]:
    """The same global batch on halvings and doublings of the cluster, each in its own best layout."""
    cluster = found.setup.cluster
    asked, fewest = cluster.accelerators, min(cluster.node.count, cluster.accelerators)
    halves = [asked >> n for n in range(asked.bit_length(), 0, -1) if asked % (1 << n) == 0 and asked >> n >= fewest]
    doubles = [asked << n for n in range(1, _DOUBLINGS_BEYOND + 1) if asked << n <= limits.ACCELERATORS]
    sizes = (_UNPINNED | {"accelerators": count} for count in (*halves, *doubles))
    points = [change.estimate for change in _fitting(found, settled_job(found.best), hardware, sizes)]
    if found.best.fits:
        points.append(found.best)
    return sorted(points, key=lambda point: point.setup.cluster.accelerators)


def efficiencies(points: list[Estimate]) -> list[float]:
    """Each point's use of its accelerators, as a share of the best."""
    return [point.mfu / max(each.mfu for each in points) for point in points]


def stops_paying_at(points: list[Estimate]) -> int | None:
    """The count beyond which no doubling pays, if the points reach it."""
    pairs = list(pairwise(points))
    paying = [larger for smaller, larger in pairs if smaller.step_s / larger.step_s >= PAYING_SPEEDUP]
    last = paying[-1] if paying else points[0]
    return None if last is points[-1] else last.setup.cluster.accelerators


def _more_accelerators(setup: Setup) -> Iterator[Settings]:
    for doublings in range(1, 13):
        if (count := setup.cluster.accelerators << doublings) <= limits.ACCELERATORS:
            yield {"accelerators": count}
            if count > setup.global_batch:
                yield {"accelerators": count, "global_batch": count}


def _ladders(found: Search) -> Iterator[Iterable[Settings]]:
    """Each kind of change, from its smallest step to its largest."""
    job, setup, part = found.job, found.setup, found.setup.cluster.accelerator
    if pins := pins_of(found):
        yield [*({name: None} for name in pins), dict.fromkeys(pins)]
    yield _more_accelerators(setup)
    kin = [a for a in accelerators().values() if (a.vendor, a.kind) == (part.vendor, part.kind)]
    roomier = [a for a in kin if a.memory_bytes > part.memory_bytes and a.host_link_bytes_per_s]
    yield ({"on": other.key} for other in sorted(roomier, key=lambda other: other.memory_bytes))
    if not setup.model.counts_samples:
        adapted = {} if job.lora_rank else {"lora_rank": USUAL_LORA_RANK}
        shorter = shorter_sequences(setup)
        yield shorter
        if adapted:
            yield (adapted | flags for flags in ({}, *shorter))
        if job.precision != "nf4":
            yield ({**adapted, "precision": "nf4", **flags} for flags in ({}, *shorter))


def _changed_from(found: Search) -> TrainingJob:
    """A stack that was only assumed follows the job: LoRA and offload each have their usual one."""
    return settled_job(found.best).model_copy(update={"stack": found.job.stack})


def _together(found: Search, job: TrainingJob, hardware: HardwareRequest, steps: list[Settings]) -> list[JobChange]:
    """The fewest of savers that are each too little, taken in order, less any that the others make needless."""

    def fitting(taken: list[Settings]) -> JobChange | None:
        return next(_fitting(found, job, hardware, [dict(ChainMap(*map(dict, taken)))]), None)

    if len(steps) < 2 or not (change := fitting(steps)):
        return []
    for step in reversed(steps):  # the dearest goes first
        if fewer := fitting(rest := [other for other in steps if other is not step]):
            change, steps = fewer, rest
    return [change]


def savers(found: Search, hardware: HardwareRequest) -> list[JobChange]:
    """Changes to how the same job runs after which it fits, the fastest first."""
    job, alone, too_little = _changed_from(found), [], []

    def ask(flags: Settings) -> Estimate:
        return search(job.model_copy(update=flags), found.setup.model, found.setup.cluster, found.constants).best

    for ladder in saver_ladders(job, found.setup):
        tried = [JobChange(flags, estimate) for flags, estimate in reruns(ask, ladder)]
        if change := next((each for each in tried if each.estimate.fits), None):
            alone.append(change)
        elif tried:
            too_little.append(tried[-1])
    steps = [change.flags for change in sorted(too_little, key=_step_s)]
    return sorted([*alone, *_together(found, job, hardware, steps)], key=_step_s)


def _step_s(change: JobChange) -> float:
    return change.estimate.step_s


def changes_that_fit(found: Search, hardware: HardwareRequest) -> list[JobChange]:
    """The savers, and then for each other kind of change the smallest step that fits."""
    smallest = (next(_fitting(found, _changed_from(found), hardware, ladder), None) for ladder in _ladders(found))
    return [*savers(found, hardware), *filter(None, smallest)]


def spelled_out(change: JobChange, found: Search, hardware: HardwareRequest) -> JobChange:
    """The change, with each default that it would move written out."""
    flags, priced = dict(change.flags), change.estimate.setup
    moved = "on" in flags and not hardware.accelerators
    if moved and find_node(str(flags["on"])).count != priced.cluster.accelerators:
        flags["accelerators"] = priced.cluster.accelerators
    for name in ("seq_len", "global_batch"):  # in this order, since the usual batch follows the length
        typed = settle(found.job.model_copy(update=_of_job(flags)), priced.model, priced.cluster)
        if getattr(typed, name) != getattr(priced, name):
            flags[name] = int(getattr(priced, name))
    return JobChange(flags, change.estimate)
