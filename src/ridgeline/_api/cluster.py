"""`ridgeline.cluster`: buy more accelerators, or schedule better?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import AssumedValue, assumed_values, sentences
from ridgeline._api.result import Result, records
from ridgeline._base.files import JsonObject
from ridgeline._base.option_table import ColumnMap
from ridgeline._base.options import check
from ridgeline._base.outputs import check_writable
from ridgeline._base.progress import progress
from ridgeline._base.tables import TableReading
from ridgeline._cluster.accounts import UNUSED_BELOW_PCT
from ridgeline._cluster.causes import WaitCause
from ridgeline._cluster.example import example_files
from ridgeline._cluster.pools import NodePool
from ridgeline._cluster.pricing import AcceleratorCost, ClusterPrices, RoomLeft
from ridgeline._cluster.queue_study import InferredCap, ReplaySummary
from ridgeline._cluster.records import RecordCounts
from ridgeline._cluster.remedies import ClusterDecision, GrowthEffect, QueueRemedy, SizePoint
from ridgeline._cluster.runner import HONEST_MARGIN
from ridgeline._cluster.scenario import TRIAL_CAP_SHARE
from ridgeline._cluster.study import ClusterAccounts, UseTimeline, study_cluster
from ridgeline._cluster.trust import ReplayTrust
from ridgeline._cluster.waits import WaitSummary
from ridgeline._evidence.accounting.commands import SACCT_COMMAND, SINFO_COMMAND
from ridgeline._evidence.accounting.read import Accounting, file_text
from ridgeline._evidence.read import find_files
from ridgeline._report.cluster import cluster_document
from ridgeline._spec.cluster import ClusterFlags

_REPORT_KIND = "a cluster's report"


@dataclass(frozen=True, kw_only=True)
class StudyRules:
    """What the accounts and the remedies take for granted."""

    unused_below_share: float = UNUSED_BELOW_PCT / 100  # of a GPU's utilization
    cap_share: float = TRIAL_CAP_SHARE  # of a pool, for each user, where no caps are given
    honest_margin: float = HONEST_MARGIN  # a time limit over the real run
    checkpoint_s: float  # lost at each preemption


@dataclass(frozen=True, kw_only=True, repr=False)
class ClusterResult(Result):
    """`remedies` are ranked. `replays` are the plain ones, with the first asked for first."""

    verdict: str
    decision: ClusterDecision | None
    synthetic: bool
    jobs: int
    accelerator_jobs: int | None
    accelerator_hours: float | None
    wait_s: WaitSummary
    wait_causes_s: dict[WaitCause, float] | None
    period_s: tuple[float, float] | None
    utilization: float | None
    records: RecordCounts
    too_large_jobs: int
    accelerators: int | None
    pools: list[NodePool]
    inferred_caps: list[InferredCap]
    accounts: ClusterAccounts
    trust: ReplayTrust | None
    replays: list[ReplaySummary]
    remedies: list[QueueRemedy]
    resized_pool: str | None
    overload: float | None  # the work that comes to that pool over what it can do, if it cannot keep up
    size_curve: list[SizePoint]
    growth: GrowthEffect | None
    costs: list[AcceleratorCost]
    room: RoomLeft | None
    timeline: UseTimeline | None
    rules: StudyRules
    assumptions: list[str]
    assumed: list[AssumedValue]  # the same, with their figures and sources
    commands: list[str]  # that write a log and a list of nodes
    tables: list[TableReading]

    def to_records(self) -> list[JsonObject]:
        """The remedies; with none, the accounts."""
        if self.remedies:
            return records(self.remedies)
        tables = {
            name: getattr(self.accounts, f"by_{name}") for name in ("team", "user", "partition", "gpu_type", "size")
        }
        tables = {"outcome": self.accounts.outcomes} | tables
        return [{"by": name} | row for name, table in tables.items() for row in records(table)]


def _read(flags: ClusterFlags) -> Accounting:
    accounting = Accounting()
    if not flags.files:
        for name, text in example_files().items():
            accounting.read(text, name)
        return accounting
    paths, accounting.records.warnings = find_files(flags.files, "files", flags.report)
    with progress("Reading", len(paths)) as advance:
        for number, path in enumerate(paths, 1):
            source = f"file {number}" if flags.anonymize else str(path)
            accounting.read(file_text(path, source), source, flags.column)
            advance()
    return accounting


def cluster(
    files: str | Path | Sequence[str | Path] | None = None,
    *,
    nodes: int | str | None = None,
    per_node: int | str | None = None,
    scheduler: str | None = None,
    user_cap: int | str | None = None,
    user_jobs: int | str | None = None,
    team_cap: int | str | None = None,
    policy: str | Sequence[str] | None = None,
    add_nodes: int | str | Sequence[int | str] | None = None,
    growth: float | str | None = None,
    rent_after: str | None = None,
    service_nodes: int | str | None = None,
    service_load: str | Sequence[float | str] | None = None,
    quota: str | Sequence[str] | Mapping[str, int] | None = None,
    checkpoint: str | None = None,
    on: str | Path | None = None,
    prices: str | Path | None = None,
    power_limit: str | None = None,
    site: str | Path | None = None,
    search_jobs: int | str | None = None,
    column: ColumnMap = None,
    seed: int | str | None = None,
    anonymize: bool = False,
    report: str | Path | None = None,
    full: bool = False,
) -> ClusterResult:
    """Accounts for a shared cluster's hours, replays its queue, and ranks remedies by waiting saved for a dollar.

    `files` are job logs, lists of nodes and GPU readings. With none it answers for a synthetic log.
    """
    flags = check(ClusterFlags, {name: None if value in ((), []) else value for name, value in locals().items()})
    if flags.report:
        check_writable(flags.report, _REPORT_KIND, "report", [*flags.files, flags.site, flags.prices, flags.on])
    pricing = ClusterPrices.of(flags)
    accounting = _read(flags)
    study = study_cluster(accounting, pricing, flags)
    read, tables, queue = accounting.records.warnings, accounting.tables, study.queue
    document = cluster_document(study, flags, read, tables)
    if flags.report:
        from ridgeline._report.render.page import write_page

        write_page(
            flags.report, "Buy, or schedule?", cluster_document(study, flags, read, tables, page=True), _REPORT_KIND
        )
    return ClusterResult(
        verdict=document.verdict,
        decision=queue.decision,
        synthetic=not flags.files,
        jobs=study.jobs,
        accelerator_jobs=study.accelerator_jobs,
        accelerator_hours=study.accelerator_hours,
        wait_s=study.wait_s,
        wait_causes_s=queue.wait_causes_s,
        period_s=study.period_s,
        utilization=study.utilization,
        records=study.records,
        too_large_jobs=queue.too_large_jobs,
        accelerators=sum(pool.accelerators for pool in study.pools) or None,
        pools=study.pools,
        inferred_caps=queue.inferred_caps,
        accounts=study.accounts,
        trust=queue.trust,
        replays=queue.replays,
        remedies=queue.remedies,
        resized_pool=queue.resized_pool.name if queue.resized_pool else None,
        overload=queue.overload,
        size_curve=queue.size_curve,
        growth=queue.growth,
        costs=list(pricing.costs.values()),
        room=queue.room,
        timeline=study.timeline,
        rules=StudyRules(checkpoint_s=flags.checkpoint),
        assumptions=sentences(pricing.assumptions),
        assumed=assumed_values(pricing.assumptions),
        commands=[SACCT_COMMAND, SINFO_COMMAND],
        tables=tables,
        warnings=list(document.warnings),
        _describe=partial(replace, document),
    )
