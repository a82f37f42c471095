"""What a recording shows to be wrong, and the most that fixing each would buy."""

import signal
from collections.abc import Sequence
from itertools import pairwise
from statistics import mean, median

from ridgeline._base import show
from ridgeline._base.categories import Category
from ridgeline._base.units import GIB, HOUR_S
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.job import speedup_bound
from ridgeline._diagnose.watched.code import HotSpot
from ridgeline._diagnose.watched.job import WatchedJob, code_of
from ridgeline._diagnose.watched.ranks import WatchedRank, mean_shares, place_of, rank_names, step_times_s
from ridgeline._diagnose.watched.stops import hang_finding

_NOTE_AND_ALARM = {"data": (0.05, 0.1), "host": (0.1, 0.2), "communication": (0.15, 0.2)}  # shares of the time
_PAUSE_SHARE, _CORE_WAIT_SHARE, _CORE_WAIT_ALARM_SHARE = 0.1, 0.2, 0.5
_SLOWDOWN, _TREND_SPANS = 1.25, 40
_GROWTH_BYTES = GIB / 4
_SPOTS_NAMED = 3
_HOST_ADVICE = {
    "python": "Make {} cheaper, call it less often, or move it to another process.",
    "blocked": "{} sleeps, or waits for a file, a socket or a lock. Call it less often, or move it to a thread.",
    "checkpoint": "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
    "compile": "torch.compile keeps compiling. TORCH_LOGS=recompiles says why; changing shapes are the usual cause.",
    "gc": "Call gc.freeze() after set-up, or gc.disable() and collect every few hundred steps on all ranks at once.",
}


def _named(spots: Sequence[HotSpot]) -> str:
    return "; ".join(f"{show.percent(spot.share)} in {spot.where.in_full}" for spot in spots[:_SPOTS_NAMED])


def _stall(code: str, category: Category, share: float, message: str, evidence: str, advice: str) -> Finding | None:
    note, alarm = _NOTE_AND_ALARM[category]
    if share < note:
        return None
    return Finding(
        code=code,
        message=message,
        evidence=evidence,
        advice=advice,
        max_speedup=speedup_bound(share),
        category=category,
        severity="warning" if share >= alarm else "note",
    )


def _loader(ranks: Sequence[WatchedRank], share: float, spots: Sequence[HotSpot]) -> Finding | None:
    workers = max(one.loader_workers or 0 for one in ranks)
    by = "by events on the GPU" if all(one.waits_timed_on_gpu for one in ranks) else "on the host"
    evidence = f"Timed {by}, with num_workers={workers}." + (f" Of the time, {_named(spots)}." if spots else "")
    advice = "Give the DataLoader workers: set num_workers to about the free CPU cores for each rank."
    if workers:
        advice = (
            "If CPU cores are free, raise num_workers, and set persistent_workers=True. If not, decode ahead of time. "
            "`ridgeline measure storage --data DIR` shows whether storage is the limit."
        )
    message = f"Work stops for the DataLoader {show.percent(share)} of the time."
    return _stall("loader-stall", "data", share, message, evidence, advice)


def _host(ranks: Sequence[WatchedRank], share: float, spots: Sequence[HotSpot]) -> Finding | None:
    message = f"Host code takes {show.percent(share)} of the time"
    evidence, advice = "The samples are spread over many functions.", "Do more work in each step, with a larger batch."
    if spots:
        top = spots[0].where
        message += f", {'most' if spots[0].share > share / 2 else 'the largest part'} of it in {top}"
        evidence, advice = f"By stack samples, {_named(spots)}.", _HOST_ADVICE[top.activity].format(top)
    if any(one.on_gpu for one in ranks):
        evidence += " The GPU may still have had work for part of that."
    return _stall("host-code", "host", share, f"{message}.", evidence, advice)


def _communication(_: Sequence[WatchedRank], share: float, spots: Sequence[HotSpot]) -> Finding | None:
    message = f"Ranks wait for communication {show.percent(share)} of the time."
    evidence = "No one rank is late." + (f" Of the time, {_named(spots)}." if spots else "")
    advice = (
        "Do more work for each exchange: a larger batch, or accumulation under no_sync. Test the links with "
        "`ridgeline measure network`."
    )
    return _stall("exposed-communication", "communication", share, message, evidence, advice)


def stall_findings(ranks: Sequence[WatchedRank], *, with_communication: bool) -> list[Finding]:
    shares, code = mean_shares(ranks), code_of(ranks)
    rules = {"data": _loader, "host": _host} | ({"communication": _communication} if with_communication else {})
    found = (
        rule(ranks, shares[category], [spot for spot in code if spot.category == category])
        for category, rule in rules.items()
        if shares
    )
    return [finding for finding in found if finding]


def _straggler(job: WatchedJob) -> Finding | None:
    late = [one for one in job.late if not one.for_want_of_a_core]
    if not late:
        return None
    worst = late[0]
    others = mean_shares([one for one in job.ranks if all(one is not each.of for each in late)])
    category = max(("compute", "data", "host"), key=lambda name: worst.of.shares[name] - others.get(name, 0.0))
    spots = [spot for spot in code_of([worst.of]) if spot.category == category]
    evidence = (
        f"The last to arrive waits least: {worst.of.label}, on {worst.of.host}, spends "
        f"{show.percent(worst.wait_share)} of the time in communication, and the others "
        f"{show.percent(worst.peers_wait_share)}. It spends {show.percent(worst.of.shares[category])} on {category}, "
        f"and they {show.percent(others.get(category))}"
    )
    advice = "Compare its share of the work, CPU binding and clocks with its peers'. If the delay follows the machine "
    advice += "and not the rank, replace the machine."
    removable = worst.peers_wait_share  # the peers' own work remains
    if category != "compute":
        lead = worst.peers_wait_share - worst.wait_share
        removable = min(removable, max(lead, worst.of.shares["data"] + worst.of.shares["host"]))
        advice = f"Look at what it does in {spots[0].where if spots else 'its input'}, which its peers do less of."
    return Finding(
        code="straggler",
        message=f"The other ranks wait for {rank_names(one.of.label for one in late)}.",
        evidence=evidence + (f": {_named(spots)}." if spots else "."),
        advice=advice,
        max_speedup=speedup_bound(removable),
        category="communication",
    )


def _core_wait(job: WatchedJob) -> Finding | None:
    late = [one.of for one in job.late if one.for_want_of_a_core]
    starved = late or [one for one in job.ranks if (one.core_wait_share or 0.0) >= _CORE_WAIT_SHARE]
    if not starved:
        return None
    share = mean(one.core_wait_share or 0.0 for one in starved)
    names = rank_names(one.label for one in starved)
    who = (
        "The job" if len(starved) == len(job.ranks) else f"Each of {names}" if len(starved) > 1 else show.opening(names)
    )
    busy = max((node.cpu_busy_share or 0.0 for node in job.nodes), default=0.0)
    return Finding(
        code="cpu-contention",
        message=f"{who} waits for a free CPU core {show.percent(share)} of the time.",
        evidence="By the kernel's scheduler, for the thread that runs the steps."
        + (f" The busiest node's cores were {show.percent(busy)} in use." if busy else "")
        + (" That makes the other ranks wait." if late else ""),
        advice="Give the job more cores, or run fewer threads on them: other programs, workers, OMP_NUM_THREADS.",
        max_speedup=None if job.on_gpu else speedup_bound(share),
        severity="warning" if late or share >= _CORE_WAIT_ALARM_SHARE else "note",
    )


def _pauses(job: WatchedJob) -> Finding | None:
    pauses = job.pauses
    if pauses is None or pauses.share < _PAUSE_SHARE:
        return None
    where = f", mostly in {pauses.code[0].where}" if pauses.code and pauses.code[0].share >= 0.5 else ""
    count = show.plural(pauses.count, "pause")
    return Finding(
        code="pauses",
        message=f"{show.percent(pauses.share)} of the time goes to {count} between steps{where}.",
        evidence=f"The longest takes {show.duration(pauses.longest_s)}, and the usual step "
        f"{show.duration(job.median_step_s)}." + (f" Of their time, {_named(pauses.code)}." if pauses.code else ""),
        advice="If these are evaluations or checkpoints, make them rarer or shorter.",
        max_speedup=speedup_bound(pauses.share),
        severity="note",
    )


def _slowdown(job: WatchedJob) -> Finding | None:
    spans = [span for span in job.ranks[0].spans if span[0].phase == "steady"] if job.ranks else []
    if len(spans) < _TREND_SPANS:
        return None
    first, last = (step_times_s(part, [50]) for part in (spans[: len(spans) // 4], spans[-len(spans) // 4 :]))
    if not first or not last or not 0 < _SLOWDOWN * first[0] < last[0]:
        return None
    return Finding(
        code="slowing-down",
        message=f"Steps have slowed from {show.duration(first[0])} to {show.duration(last[0])}.",
        evidence="The medians of the recording's first and last quarters.",
        advice="Look for what grows: a list of tensors, longer sequences, heat, or another job on the machine.",
        max_speedup=last[0] / first[0],
        severity="note",
    )


def _memory_growth(job: WatchedJob) -> Finding | None:
    """Warm-up grows once. A leak grows in every quarter."""
    for rank in job.ranks:
        readings = [(one.at, one.resident_bytes) for one in rank.process.readings if one.resident_bytes and one.step]
        size = len(readings) // 4
        if size < 3:
            continue
        quarters = [readings[index * size : (index + 1) * size] for index in range(4)]
        levels = [median(resident for _, resident in quarter) for quarter in quarters]
        gains = [after - before for before, after in pairwise(levels)]
        elapsed_s = quarters[3][0][0] - quarters[0][0][0]
        if sum(gains) >= _GROWTH_BYTES and min(gains) >= sum(gains) / 6 and elapsed_s > 0:
            hourly = show.size(sum(gains) / elapsed_s * HOUR_S)
            return Finding(
                code="memory-growth",
                message=f"The host memory of {rank.label} grows by {hourly} an hour.",
                evidence=f"From {show.size(levels[0])} to {show.size(levels[3])} resident, rising in every quarter.",
                advice="Look for tensors kept with their graph, such as a list of losses without .item(), or a cache.",
                severity="note",
            )
    return None


def _allocator_retries(job: WatchedJob) -> Finding | None:
    for rank in job.ranks:
        seen = [one.device_memory for one in rank.process.readings if one.device_memory]
        if seen and (retries := seen[-1].allocation_retries - seen[0].allocation_retries) > 1:
            return Finding(
                code="memory-pressure",
                message=f"On {rank.label}, the GPU's allocator had to empty its cache and retry {retries:,} times.",
                evidence=f"At most {show.gib(seen[-1].peak_allocated_bytes)} in use and "
                f"{show.gib(seen[-1].peak_reserved_bytes)} reserved, of {show.gib(seen[-1].total_bytes)}.",
                advice="Each retry stops the GPU. Use a smaller micro-batch, or set "
                "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
            )
    return None


def ending_signal(status: int) -> str | None:
    return next((number.name for number in signal.Signals if number == -status), None)


def _failure(job: WatchedJob) -> Finding | None:
    first, status = job.first_exception, job.exit_status
    if job.interrupted or not (status or first):
        return None
    name, last = ending_signal(status) if status else None, max((one.last_step for one in job.ranks), default=0)
    failed = f"The job failed with exit status {status}" if status else "The job failed"
    message = f"The job was ended by {name}" if name else failed
    message += f" after step {last:,}" if last else ""
    evidence, advice = "No rank recorded an exception.", f"Read the end of its output, in {job.folder}/output-*.log."
    if first and first.end:
        end, header = first.end, first.header
        who = "" if header.rank is None else f" on rank {header.rank}"
        message += f", with {end.error}{who}" + (f" in {place_of(end.place)}" if end.place else "")
        evidence = f"The first exception to end a process, on {header.host}."
        if status == 0:
            evidence += " The command's exit status of 0 hides it, as a script or a pipe does."
    elif name == "SIGKILL":
        advice = "The usual senders are the kernel's OOM killer, which `dmesg` shows, and a scheduler at its limit."
    return Finding(code="job-failed", message=f"{message}.", evidence=evidence, advice=advice, severity="critical")


def job_findings(job: WatchedJob) -> list[Finding]:
    """Those that are not a share of the step."""
    rules = _failure, _straggler, _core_wait, _allocator_retries, _pauses, _slowdown, _memory_growth
    return [finding for finding in (hang_finding(job.stops), *(rule(job) for rule in rules)) if finding]
