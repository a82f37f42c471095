"""The replays: how far they can be trusted, and what each change would do."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._cluster.queue_study import InferredCap, QueueStudy
from ridgeline._cluster.remedies import QueueRemedy
from ridgeline._cluster.runner import HONEST_MARGIN
from ridgeline._cluster.scenario import TRIAL_CAP_SHARE
from ridgeline._cluster.study import ClusterStudy
from ridgeline._report.cluster import words
from ridgeline._report.render.document import Block, Bullets, Paragraph, Section, Table
from ridgeline._spec.cluster import ClusterFlags

_SHORT_ROWS = 6
_ORIGINS = {
    "given": "as given",
    "listed": "as listed",
    "named-in-log": "inferred from the nodes that the log names",
    "usual-peak": "inferred from the usual daily peak",
}


def _cap(cap: InferredCap, pools: int) -> str:
    most = [show.plural(count, noun) for count, noun in ((cap.jobs, "job"), (cap.accelerators, "GPU")) if count]
    return f"{show.listing(most)} for a {cap.owner}" + (f" in {cap.pool}" if pools > 1 else "")


def _cluster_sentence(study: ClusterStudy) -> str:
    pools, caps = study.pools, study.queue.inferred_caps
    nodes, accelerators = sum(each.nodes for each in pools), sum(each.accelerators for each in pools)
    size = f"{show.plural(nodes, 'node')} with {show.plural(accelerators, 'GPU')}"
    text = f"{size}{f' in {len(pools)} pools' if len(pools) > 1 else ''}, {_ORIGINS[pools[0].origin]}"
    text += "." if study.utilization is None else f", {show.percent(study.utilization)} held."
    return text + (f" Caps inferred from the log: {'; '.join(_cap(cap, len(pools)) for cap in caps)}." if caps else "")


def trust_section(study: ClusterStudy, figures: Sequence[Block] = ()) -> Section:
    if not (trust := study.queue.trust):
        return Section("The cluster", [Paragraph(_cluster_sentence(study)), *figures] if study.pools else [], "if-room")
    jobs, best = f"{show.plural(trust.jobs, 'job')} over {show.duration(trust.span_s)}", words.model(trust.plausible[0])
    if trust.error is None:
        text = f"The log has no waits to check a replay against. It takes today's scheduler to be {best}, for {jobs}."
    else:
        seen, replayed = trust.observed_wait_s, trust.simulated_wait_s
        text = (
            f"Replayed as they ran, {jobs} wait {words.wait(replayed.mean)} on average against {words.wait(seen.mean)} "
            f"seen, and {words.wait(replayed.p90)} against {words.wait(seen.p90)} at p90. "
            f"{show.opening(trust.error_period)} by {trust.error_period} it misses by {show.percent(trust.error)}."
        )
        text += (
            f" The best of {len(trust.models)} models fitted to this log is {best}." if len(trust.models) > 1 else ""
        )
    return Section("How far to trust it", [Paragraph(f"{text} The cluster: {_cluster_sentence(study)}"), *figures])


def models_section(study: ClusterStudy) -> Section:
    blocks: list[Block] = []
    if trust := study.queue.trust:
        rows = [
            [
                words.model(fit.model),
                words.wait(fit.mean_wait_s),
                show.known(fit.error, show.percent) or "-",
                "yes" if fit.plausible else "no",
            ]
            for fit in trust.models
        ]
        blocks.append(Table(["Model", "Mean wait", "Miss", "In the ranges"], rows))
        pattern = "%Y-%m" if trust.period == "month" else "%Y-%m-%d"
        rows = [
            [
                words.day(each.start_s, pattern),
                f"{each.jobs:,}",
                words.wait(each.observed_s),
                words.wait(each.simulated_s),
                words.change(each.error),
            ]
            for each in trust.periods
        ]
        blocks += (
            [Table([trust.period.capitalize(), "Jobs", "Mean wait seen", "Replayed", "Error"], rows)] if rows else []
        )
    return Section("Models", blocks, "in-full")


def pools_section(study: ClusterStudy) -> Section:
    rows = [[pool.name, f"{pool.nodes:,}", f"{pool.accelerators:,}"] for pool in study.pools]
    return Section("Pools", [Table(["Pool", "Nodes", "GPUs"], rows)] if len(rows) > 1 else [], "if-room")


def _row(remedy: QueueRemedy) -> list[str | None]:
    marks = " (no room)" if remedy.fits_room is False else ""
    marks += " (asked)" if remedy.asked else ""
    return [
        show.opening(words.what_if(remedy.what_if)) + marks,
        words.change_range(remedy.wait_change_range),
        words.change(remedy.large_jobs_change),
        show.known(remedy.usd_per_year, show.money) or "-",
        show.known(remedy.saved_job_hours_per_usd, lambda hours: show.number(round(1000 * hours, 1))),
    ]


def _shown(queue: QueueStudy, whole: bool) -> list[QueueRemedy]:
    """A short answer keeps what was asked, and the best of each kind."""
    if whole:
        return queue.remedies
    kinds = {(each.is_free, each.what_if.added_nodes > 0): each for each in reversed(queue.remedies)}.values()
    wanted = sorted(queue.remedies, key=lambda each: (not each.asked, each not in kinds))
    kept = wanted[: max(_SHORT_ROWS, sum(each.asked for each in wanted))]
    return [each for each in queue.remedies if each in kept]


def remedies_section(study: ClusterStudy, whole: bool, figures: Sequence[Block] = ()) -> Section:
    queue = study.queue
    if not queue.remedies or (queue.decision == "no-queue" and not any(each.asked for each in queue.remedies)):
        return Section("Size", figures)
    rows = list(map(_row, _shown(queue, whole)))
    columns = ["Change", "Mean wait", "Large jobs", "A year", "Hours saved/$1,000"]
    blocks: list[Block] = [Table.sparse(columns, rows)]
    notes = []
    if queue.resized_pool and len(study.pools) > 1:
        notes.append(f"Nodes are added to {queue.resized_pool.name}, where jobs waited most.")
    if queue.room and queue.resized_pool:
        more = max(0, queue.room.accelerators // queue.resized_pool.per_node)
        notes.append(f"The room's {queue.room.limited_by} allows {show.plural(more, 'more node')}.")
    blocks += [Paragraph(" ".join(notes))] if notes else []
    if queue.decision == "unknown":
        return Section("What the replay would suggest, were it right", [*blocks, *figures], "in-full")
    return Section("Remedies, by waiting saved for a dollar", [*blocks, *figures])


def meanings_section(study: ClusterStudy, flags: ClusterFlags) -> Section:
    meanings = {
        "fifo": "no job passes an earlier one",
        "backfill": "a job may pass if, by its time limit, it does not delay the first in the queue",
        "fair-share": "backfill, with the team or user that has used least of late going first",
        "caps": f"no user holds more than {show.percent(TRIAL_CAP_SHARE)} of a pool, unless you give the caps",
        "no-caps": "today's scheduler with no cap on any user or team",
        "quota": "backfill, with teams within their quotas going first; others borrow what is idle",
        "preempt": "as quotas, and a team takes its quota back at once. Every job must be able to checkpoint, "
        f"and loses {show.duration(flags.checkpoint)} each time",
        "honest-limits": f"backfill, with each limit at {HONEST_MARGIN} times the real run. Users seldom know that, "
        "so this is the most to hope for",
        "one-pool": "partitions with the same GPUs share one queue",
    }
    tried = dict.fromkeys(each.what_if.policy for each in study.queue.remedies if each.what_if.policy)
    items = [f"{show.opening(words.POLICY_NAMES[name])} (--policy {name}): {meanings[name]}." for name in tried]
    if any(each.what_if.rent_after_s is not None for each in study.queue.remedies):
        items.append(
            "Renting (--rent-after): a job that has waited so long starts at once on rented GPUs of the same type, "
            "paid only while it runs. Moving its data, and finding the GPUs, are not priced."
        )
    items += [
        f"Who loses by {words.what_if(each.what_if)}: {words.worse_off(each.worse_off)}."
        for each in study.queue.remedies
        if each.worse_off
    ]
    if study.queue.remedies:
        items.append(
            "A range spans the plausible models and the two halves of the log. Large jobs are the largest tenth, and "
            "hours saved are jobs' hours in the queue. Users are taken to submit the same jobs however they wait. "
            "Changes that may save under a tenth of the wait come last."
        )
    return Section("What the remedies mean", [Bullets(items)] if items else [], "in-full")


def replays_section(study: ClusterStudy, asked: bool) -> Section:
    rows = [
        [
            show.opening(words.replayed(each)),
            f"{each.nodes:,}",
            *map(words.wait, (each.wait_s.mean, each.wait_s.p50, each.wait_s.p90)),
            show.known(each.utilization, show.percent) or "-",
        ]
        for each in study.queue.replays
    ]
    table = Table(["Policy", "Nodes", "Mean wait", "p50", "p90", "Held"], rows)
    note = Paragraph("These take the whole log, with no inferred caps or outages.")
    return Section("Plain replays", [table, note] if rows else [], "always" if asked else "in-full")
