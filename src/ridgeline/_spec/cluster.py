"""The flags of `ridgeline cluster`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ridgeline._base import limits, units
from ridgeline._base import option_table as takes
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.option_table import FILE, POWER, SHARE, SWITCH, WHOLE, OptionTable, ValueType, one_of, option
from ridgeline._spec import shared_options as shared

SCHEDULERS = ("fifo", "backfill", "fair-share")
POLICIES = (*SCHEDULERS, "caps", "no-caps", "quota", "preempt", "honest-limits", "one-pool")
_ALIASES = {"strict": "fifo", "fcfs": "fifo", "easy": "backfill", "fairshare": "fair-share"}
_MOST_GROWTH = 10


def _several(member: ValueType) -> ValueType:
    """A comma list, a repeated flag, or both."""

    def parse(value: object) -> object:
        entries = shared.as_list(value)
        parts = [part for entry in entries for part in (shared.comma_list(entry) if type(entry) is str else [entry])]
        if not parts:
            raise InputError("is empty. Give it a value.")
        return [member.read(part) for part in parts]

    return member._replace(metavar=f"{member.metavar},...", parse=parse, many=True)


def _node_change(value: object) -> int:
    change = units.parse_signed(value, lambda text: units.parse(text, units.COUNT, allow_zero=True))
    if change != round(change):
        raise InputError(f"{value!r} is not a whole number of nodes. The nearest is {round(change)}.")
    return round(change)


def _growth(value: object) -> float:
    growth = units.parse_signed(value, lambda text: units.parse(text, units.SHARE, allow_zero=True))
    if abs(growth) >= 1 and "%" not in str(value):
        raise InputError(f"{value!r} could be a factor or a percentage. Write what is added, such as 30% or 100%.")
    return growth


def _quotas(value: object) -> list[tuple[str, int]]:
    if isinstance(value, Mapping):
        value = [f"{name}={count}" for name, count in value.items()]
    quotas = []
    for entry in shared.as_list(value):
        for part in shared.comma_list(str(entry)):
            name, equals, count = part.rpartition("=")
            if not equals:
                raise InputError(f"{part!r} is not TEAM=ACCELERATORS, such as vision=64.")
            quotas.append((name.strip(), units.parse_whole(count, allow_zero=True)))
    return quotas


_FILES = ValueType("FILE...", shared.as_list, many=True)
_NODES = WHOLE.within(1, limits.CLUSTER_NODES)
_PER_NODE = WHOLE.within(1, limits.CLUSTER_NODE_ACCELERATORS)
_POLICIES = _several(one_of(POLICIES, "policy", **_ALIASES)._replace(metavar="POLICY"))
_SCHEDULER = one_of(SCHEDULERS, "scheduler", **_ALIASES)
_NODE_CHANGES = _several(ValueType("N", _node_change).within(-limits.CLUSTER_NODES, limits.CLUSTER_NODES))
_GROWTH = ValueType("SHARE", _growth, units.SHARE).within(-0.9, _MOST_GROWTH)
_QUOTAS = ValueType("TEAM=N", _quotas, many=True)
_DELAY = takes.TIME_OR_ZERO.within(0, units.YEAR_S)
_INFERRED = "inferred from the log"


class ClusterFlags(OptionTable):
    """Say whether to buy more accelerators or schedule better.

    Reads a shared cluster's job log: sacct's output, or a plain table. Output of sinfo or scontrol gives the nodes.
    With no file it prints the commands that write them, and answers for a synthetic log.

    \b
    Examples:
      ridgeline cluster
      ridgeline cluster jobs.psv nodes.txt --on h100 --report cluster.html
      ridgeline cluster jobs.csv --nodes 76 --per-node 3 --policy fifo,backfill
      ridgeline cluster jobs.psv --growth 30% --add-nodes 4,8 --power-limit 400kW
    """

    files: tuple[Path, ...] = option(_FILES, "Job logs, lists of nodes and GPU readings.", (), positional=True)
    nodes: int | None = option(_NODES, "The cluster's size, as one pool.", unset=f"as listed, or {_INFERRED}")
    per_node: int | None = option(_PER_NODE, "Accelerators in a node.", unset=f"as listed, or {_INFERRED}")
    scheduler: str | None = option(_SCHEDULER, "What the cluster runs now.", unset="those that fit the log")
    user_cap: int | None = option(shared.ACCELERATORS, "The most accelerators that a user holds.", unset=_INFERRED)
    user_jobs: int | None = option(WHOLE, "The most jobs that a user runs at once.", unset=_INFERRED)
    team_cap: int | None = option(shared.ACCELERATORS, "The most accelerators that a team holds.", unset=_INFERRED)
    policy: tuple[str, ...] = option(_POLICIES, "Replay under each of these.", ())
    add_nodes: tuple[int, ...] = option(_NODE_CHANGES, "Replay with this many more nodes, or fewer: 8,-4.", ())
    growth: float | None = option(_GROWTH, "Replay with this many more jobs: 30%.")
    rent_after: float | None = option(_DELAY, "Replay with accelerators rented for each job that waits this long.")
    service_nodes: int | None = option(_NODES, "Replay with a service of this many nodes that lends its idle ones.")
    service_load: tuple[float, ...] = option(
        _several(SHARE), "Its load in equal slices of a day, from midnight.", "40%,30%,70%,100%,100%,70%"
    )
    quota: tuple[tuple[str, int], ...] = option(_QUOTAS, "A team's accelerators.", (), unset="its share of past use")
    checkpoint: float = option(_DELAY, "What a preempted job loses, to save its state and start again.", "10min")
    on: str | Path | None = option(shared.HARDWARE, "The hardware, for prices and power.", unset="the log's GPU type")
    prices: str | Path | None = shared.PRICES
    power_limit: float | None = option(POWER, "Of the room, at the meter.")
    site: Path | None = option(FILE, "A workload file, whose [site] and [cost] tables price and house the nodes.")
    search_jobs: int = option(
        WHOLE.within(100, limits.CLUSTER_JOBS), "Fit models and try remedies on this many of the latest jobs.", "30000"
    )
    column: takes.ColumnChoices = shared.COLUMN
    seed: int = option(takes.WHOLE_OR_ZERO, "Changes what is random.", "0")
    anonymize: bool = option(SWITCH, "Hide the names of users, teams, partitions and logs.", False)
    report: Path | None = shared.REPORT
    full: bool = shared.FULL

    @property
    def asks_what_if(self) -> bool:
        return bool(self.policy or self.add_nodes or self.service_nodes) or self.rent_after is not None

    def problems(self) -> Iterator[Problem]:
        if self.given(["service_load"]) and not self.service_nodes:
            yield Problem("needs the service's size too, in --service-nodes.", "service_load")
        if len(self.service_load) > 96:
            yield Problem("has more than 96 slices. Give one for each quarter of an hour at most.", "service_load")
