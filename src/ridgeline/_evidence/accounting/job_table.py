"""Turns a table of jobs into a log. The counting rules of docs/cluster.md are here."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from ridgeline._base import show
from ridgeline._base.arrays import Array
from ridgeline._base.tables import InputTable
from ridgeline._base.tables.cells import PLACEHOLDERS
from ridgeline._base.units import DAY_S, MINUTE_S, YEAR_S
from ridgeline._evidence.accounting import slurm_values as slurm
from ridgeline._evidence.accounting.log import JOB_STATES, AccountingLog, Labels, Mask

_STEP = re.compile(r"\d[\d_+]*\.")
_NAMED_STEP = re.compile(r"\d[\d_+]*\.(?:batch|extern)")
_SHORT_CLOCK = re.compile(r"\d+:\d\d")
_UTILIZATION = "gpu_utilization_pct"
_STALE_AFTER_S = DAY_S  # past its limit
_SINCE_1970_S = (6e8, 4.2e9)  # 1989 to 2103
_LONGEST_LOG_S = 10 * YEAR_S
_TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_INSTANTS = ("submit", "eligible", "start", "end")


@dataclass
class JobRecords:
    """What the tables of one or more logs held."""

    parts: list[AccountingLog] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)
    steps: int = 0
    step_peaks_pct: dict[str, float] = field(default_factory=dict)  # by job
    shares_gpus: bool = False  # some job holds a shard or an MPS share
    warnings: list[str] = field(default_factory=list)

    def add(self, table: InputTable) -> None:
        self.columns |= {each.name for each in table.reading.columns}
        table = self._without_steps(table)
        if len(table):
            self._note_short_clocks(table)
            self.parts.append(self._log(table))

    def _without_steps(self, table: InputTable) -> InputTable:
        ids = table.text("job_id")
        if not (_is_from_slurm(table) or any(map(_NAMED_STEP.match, ids))):
            return table
        steps = np.array(["." in each and bool(_STEP.match(each)) for each in ids], bool)
        for name in ("user", "partition"):  # sacct leaves these empty for a step, whose dot may be cut off
            if name in table and table.filled(name).any():
                steps |= ~table.filled(name) & np.array([each.endswith(slurm.CUT) for each in ids], bool)
        if not steps.any():
            return table
        self.steps += int(steps.sum())
        if "TRESUsageInMax" in table:
            usage = table.take(steps & table.filled("TRESUsageInMax"))
            for step, text in zip(usage.text("job_id"), usage.text("TRESUsageInMax"), strict=True):
                if (peak := slurm.peak_utilization_pct(text)) >= 0:
                    job = step.partition(".")[0]
                    self.step_peaks_pct[job] = max(peak, self.step_peaks_pct.get(job, 0.0))
        return table.take(~steps)

    def _log(self, table: InputTable) -> AccountingLog:
        submit_s, eligible_s, start_s, end_s = self._instants(table)
        has_starts = "start" in table or "wait_s" in table
        start_s = start_s if "start" in table else submit_s + _durations(table, "wait_s")
        run_s = _first_known(_durations(table, "ElapsedRaw"), _durations(table, "elapsed_s"), end_s - start_s)
        limit_s = _first_known(_durations(table, "TimelimitRaw", MINUTE_S), _durations(table, "time_limit_s"))
        limit_s[limit_s <= 0] = math.nan
        state = _labels(table, "state").renamed(slurm.job_state)
        started = ~np.isnan(start_s) if has_starts else (run_s > 0) & ~state.among("pending")
        held, asked = _labels(table, "AllocTRES"), _labels(table, "ReqTRES")
        if "AllocTRES" in table:  # a job that was cancelled in the queue may have that moment as its start
            started &= ~((run_s == 0) & held.among("") & state.among("cancelled"))
        left_queue_s = np.where(state.among("pending"), math.inf, end_s)
        left_queue_s[started | (np.isnan(eligible_s) & ("eligible" in table))] = math.nan
        self.shares_gpus |= any("gres/shard" in name or "gres/mps" in name for name in held.names)
        allocated = started | ~held.among("")
        names = held.names + asked.names
        tres = Labels(np.where(allocated, held.codes, len(held.names) + asked.codes), names)
        parsed = {name: slurm.parse_tres(name) for name in names}
        node_list = _labels(table, "node_list")
        nodes = _first_known(tres.each(lambda name: parsed[name].nodes), _counts(table, "nodes"))
        if np.isnan(nodes).any():
            nodes = _first_known(nodes, node_list.each(lambda name: len(slurm.expand_hosts(name)) or math.nan))
        if "AllocTRES" in table:
            accelerators = tres.each(lambda name: parsed[name].accelerators)
        elif "accelerators" in table:
            accelerators = self._accelerators(table, started)
        else:
            accelerators = table.numbers("gpus_per_node", minimum=0) * np.nan_to_num(nodes, nan=1.0)
        return AccountingLog(
            job=_ids(table, len(self.parts)),
            user=_labels(table, "user"),
            team=_labels(table, "team"),
            partition=_labels(table, "partition"),
            gpu_type=_labels(table, "gpu_type") if "gpu_type" in table else tres.renamed(lambda t: parsed[t].gpu_type),
            node_list=node_list,
            state=_states(table, state, started, run_s, limit_s),
            started=started,
            submit_s=submit_s,
            eligible_s=eligible_s,
            start_s=start_s,
            left_queue_s=left_queue_s,
            run_s=run_s,
            limit_s=limit_s,
            accelerators=accelerators,
            nodes=nodes,
            peak_utilization_pct=_first_known(
                self._utilization_pct(table),
                _labels(table, "TRESUsageInMax").each(slurm.peak_utilization_pct),
            ),
        )

    def _accelerators(self, table: InputTable, started: Mask) -> Array:
        """An export often leaves the cell of a job on CPUs empty, but the count may also have been lost."""
        counts = table.numbers("accelerators", minimum=0)
        if len(lines := table.lines[started & np.isnan(counts)]):
            self.warnings.append(
                f"{table.source}: {table.heading('accelerators')} has no number for {show.plural(len(lines), 'job')} "
                f"that started, from line {lines[0]}, read as holding no GPU. Write 0 where that is right."
            )
        return np.nan_to_num(counts)

    def _utilization_pct(self, table: InputTable) -> Array:
        """Read as percentages, shares of 1 would make every job look unused."""
        values = table.numbers(_UTILIZATION, unit="%", lenient=True)
        if not (values % 1 > 0).any() or np.nanmax(values) > 1:
            return values
        heading = table.heading(_UTILIZATION)
        if re.search("%|pct|percent", "".join([heading.lower(), *table.text(_UTILIZATION)])):
            return values
        self.warnings.append(f"{table.source}: {heading} never passes 1, so 1 is read as 100%.")
        return 100 * values

    def _note_short_clocks(self, table: InputTable) -> None:
        """Slurm's 48:00 is 48 minutes, and other schedulers' may be 48 hours."""
        for name in () if _is_from_slurm(table) else ("elapsed_s", "time_limit_s"):
            if cell := next(filter(_SHORT_CLOCK.fullmatch, table.text(name)), None):
                self.warnings.append(
                    f"{table.source}: {table.heading(name)} has {cell}, which is read as minutes and seconds. If it is "
                    f"hours and minutes, write {cell}:00."
                )

    def _instants(self, table: InputTable) -> list[Array]:
        columns = {name: _times(table, name) for name in _INSTANTS}
        bare = [name for name, values in columns.items() if _is_bare(table, name, values)]
        values = np.concatenate([[0.0], *(columns[name] for name in bare)])
        if len(values := values[values > 0]):
            unit, since_1970 = _time_unit(values)
            for name in bare:
                columns[name] *= _TIME_UNITS[unit]
                if since_1970:  # 0 stands for never
                    columns[name][columns[name] <= 0] = math.nan
            if unit != "s" and not since_1970:
                headings = show.listing(map(table.heading, bare))
                self.warnings.append(
                    f"{table.source}: {headings} names no unit, and is read in {unit}, the longest that keeps the log "
                    "under ten years. If that is wrong, put the unit in the heading."
                )
        return list(columns.values())


def _is_from_slurm(table: InputTable) -> bool:
    return table.heading("job_id").lower().startswith("jobid") or "AllocTRES" in table


def _is_bare(table: InputTable, name: str, values: Array) -> bool:
    """Whether it holds numbers whose unit nothing states."""
    return not (np.isnan(values).all() or table.holds_dates(name) or table.names_unit(name))


def _time_unit(values: Array) -> tuple[str, bool]:
    """The unit of bare numbers, and whether they count from 1970."""
    low, high = np.percentile(values, [1, 99])
    for unit, scale in _TIME_UNITS.items():
        if _SINCE_1970_S[0] < low * scale and high * scale < _SINCE_1970_S[1]:
            return unit, True
    return next((unit for unit, scale in _TIME_UNITS.items() if high * scale < _LONGEST_LOG_S), "ns"), False


def _times(table: InputTable, name: str) -> Array:
    """Dates are read far more quickly without sacct's Unknown and None among them."""
    values = np.full(len(table), math.nan)
    if name in table:
        known = np.array([cell.lower() not in PLACEHOLDERS for cell in table.text(name)], bool)
        if known.any():
            values[known] = (table if known.all() else table.take(known)).times(name)
    return values


def _durations(table: InputTable, name: str, unit_s: float = 1.0) -> Array:
    if name not in table:
        return np.full(len(table), math.nan)
    cells = Labels.of(table.text(name))
    clocks = {cell: value for cell in cells.names if (value := slurm.clock_s(cell)) is not None}
    values = cells.each(lambda cell: clocks.get(cell, math.nan))
    numbers = ~cells.each(clocks.__contains__, bool)
    if numbers.any():
        values[numbers] = (table if numbers.all() else table.take(numbers)).numbers(name) * unit_s
    return values


def _counts(table: InputTable, name: str) -> Array:
    """sacct writes 2048 nodes as 2K, and a pending job's as a range. Neither is needed."""
    values = table.numbers(name, lenient=True)
    return np.where(values >= 1, values, math.nan)


def _first_known(first: Array, *others: Array) -> Array:
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first


def _labels(table: InputTable, name: str) -> Labels:
    return Labels.of(table.text(name)) if name in table else Labels(np.zeros(len(table), np.int64), [""])


def _ids(table: InputTable, part: int) -> Labels:
    """A row with no id, or with a cut one, is a job of its own."""
    ids = enumerate(table.text("job_id"))
    return Labels.of(each if each and not each.endswith(slurm.CUT) else f"{each} {part} {row}" for row, each in ids)


def _states(table: InputTable, stated: Labels, started: Mask, run_s: Array, limit_s: Array) -> Labels:
    codes = stated.each(JOB_STATES.index, np.int64)
    if "state" not in table and "exit_code" in table:
        exits = _labels(table, "exit_code")
        codes[~exits.among("")] = JOB_STATES.index("failed")
        codes[exits.among("0", "0:0", "0.0")] = JOB_STATES.index("completed")
        codes[run_s >= limit_s] = JOB_STATES.index("timed_out")
    codes[stated.among("running") & started & (run_s > limit_s + _STALE_AFTER_S)] = JOB_STATES.index("stale")
    return Labels(codes, list(JOB_STATES))
