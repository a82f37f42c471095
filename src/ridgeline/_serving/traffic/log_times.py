"""The arrival times in a request log, and what spreadsheets and loggers do to them."""

import re

import numpy as np

from ridgeline._base import show
from ridgeline._base.arrays import Array
from ridgeline._base.errors import InputError
from ridgeline._base.tables import Column, InputTable, mapping_flag
from ridgeline._base.tables.measures import INSTANT, spelled
from ridgeline._base.units import DAY_S, HOUR_S, MINUTE_S, YEAR_S
from ridgeline._serving.traffic.prefixes import Counts

ARRIVAL, DATE = "arrival_time", "date"
TIME_COLUMNS = {
    ARRIVAL: Column(
        ("arrived at", "arrival", "arrival timestamp"),
        likely=(
            ("start time", "started at", "starting at", "start timestamp", "request start", "request start time",
             "request timestamp", "received at", "requested at", "sent at", "send time", "submit time", "submitted at"),
            ("timestamp", "timestamps", "datetime", "event time", "time generated", "epoch time", "unix time"),
            ("created at", "created", "create time", "logged at"),
        ),
        vague=("time", "ts", "t", "request time", "start", "elapsed", "elapsed time", "offset"),
        measure=INSTANT,
        defaulted=True,
        unless=(DATE,),
    ),
    DATE: Column(("day", "usage date", "usage date utc", "request date"), measure=INSTANT, label=True),
}  # fmt: skip

_EPOCHS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e8, 1.0))  # a count since 1970 shows its unit by its size
_YEARS_S = (30 * YEAR_S, 80 * YEAR_S)  # 2000 to 2050, since 1970
_CLOCK_DIGITS = re.compile(r"(?:[01]?\d|2[0-3])[0-5]\d[0-5]\d(?:\.\d+)?")  # 120509
_MINUTES = re.compile(r"\d\d?:\d\d")
_TICKS_S = (DAY_S, HOUR_S, 300.0, 100.0, MINUTE_S, 10.0, 1.0)
_ROUNDED_S = 1000  # a spreadsheet shows six figures of a count since 1970
_FEWEST_TO_JUDGE = 5  # rows, before their order says anything
_MANY = 20  # rows, before a gap or a pattern in them is more than chance


def _is_bare_clock(table: InputTable) -> bool:
    return table.holds_dates(ARRIVAL) and bool(re.match(r"\W?\d\d?:", table.cell(0, ARRIVAL)))


def _clock_digits_s(table: InputTable, times: Array) -> Array | None:
    """120509 is five past noon beside a date, or where no count of seconds would skip 60 to 99 so long."""
    if table.names_unit(ARRIVAL) or not _CLOCK_DIGITS.fullmatch(table.cell(0, ARRIVAL)):
        return None
    hours, minutes, seconds = times // 10_000, times // 100 % 100, times % 100
    if hours.max() > 23 or minutes.max() > 59 or seconds.max() >= 60:
        return None
    skips = np.ptp(times // 100) > 0 and len(np.unique(times // 1)) >= _MANY
    return hours * HOUR_S + minutes * MINUTE_S + seconds if skips or DATE in table else None


def _over_midnight(table: InputTable, clock_s: Array, notes: list[str]) -> Array:
    """A clock with no date. In a file that is in order each great step is a midnight; else the night is the gap."""
    where, steps = f"{table.source}: {table.heading(ARRIVAL)} has no dates", np.diff(clock_s)
    if clock_s.max() >= DAY_S or not len(steps):
        return clock_s
    midnights = np.rint(-steps / DAY_S)
    steps = steps + midnights * DAY_S
    back = np.flatnonzero(steps * np.sign(np.sign(steps).sum()) < -HOUR_S)
    ordered = np.sort(clock_s)
    if np.diff(ordered).max() > DAY_S / 2 and len(clock_s) > 2:
        unwrapped = clock_s + DAY_S * (clock_s <= ordered[np.diff(ordered).argmax()])
    elif not len(back) and np.sign(steps).sum() * midnights.sum() > 0:
        unwrapped = clock_s + DAY_S * np.concatenate([[0], np.cumsum(midnights)])
    else:
        if len(back):
            line = table.lines[back[0] + 1]
            notes.append(f"{where}, and turns back at line {line}. All is read as one day; if not, add the dates.")
        return clock_s
    notes.append(f"{where}, and is read as passing midnight.")
    return unwrapped


def _refuse_durations(table: InputTable, times: Array) -> None:
    """Arrivals follow the order of the rows, nearly. Latencies do not."""
    steps = np.diff(times)
    if len(times) < _FEWEST_TO_JUDGE or not table.is_vague(ARRIVAL):
        return
    turns = min((steps < 0).mean(), (steps > 0).mean())
    if not steps.any() and not times[0]:
        return
    if not steps.any() or (turns > 0.05 and abs(np.corrcoef(np.arange(len(times)), times)[0, 1]) < 0.8):
        heading = table.heading(ARRIVAL)
        cure = f"Name the column of arrivals, even if it is this one: {mapping_flag(ARRIVAL)}."
        cause = f"{heading} does not rise from row to row, so it may be how long each request took."
        raise InputError(
            f"{table.source}: {cause} {cure} With none, give a rate and {mapping_flag(ARRIVAL, '')}.", "requests"
        )


def _counted_s(table: InputTable, name: str, times: Array, notes: list[str]) -> Array:
    """Numbers, in the unit that the heading names, else the one that their size shows."""
    heading, middle = table.heading(name), float(np.median(times))
    epoch_unit_s = next((unit_s for least, unit_s in _EPOCHS if middle >= least), None)
    if table.names_unit(name):
        written = re.match(r"\d+", table.cell(0, name))
        dated = written and written[0].startswith("1") and len(written[0]) in (10, 13, 16, 19)
        if dated and not _YEARS_S[0] < middle < _YEARS_S[1]:
            notes.append(
                f"{table.source}: {heading} is read in its unit, but looks like a count since 1970 in another."
            )
    elif epoch_unit_s:
        if not _YEARS_S[0] < middle * epoch_unit_s < _YEARS_S[1]:
            cure = f"If it was rounded, export it again. Else name its unit: {mapping_flag('arrival_ns', heading)}."
            raise table.error(0, name, f"is no date, nor a count since 1970. {cure}")
        return times * epoch_unit_s
    elif [spelled(heading), spelled(table.heading("input_tokens"))] == ["timestamp", "inputlength"]:  # Mooncake's
        return times * 1e-3
    else:
        cure = f"If not, name it: {mapping_flag('arrival_ms', heading)}."
        notes.append(f"{table.source}: {heading} has no unit, and is read as seconds. {cure}")
    if name == ARRIVAL and middle < _YEARS_S[0]:
        _refuse_durations(table, times)
    return times


def with_one_time(table: InputTable) -> InputTable:
    """Leaves unread a date that the arrival has already, and a vague amount beside a date with a clock."""
    if ARRIVAL not in table or DATE not in table:
        return table
    if table.holds_dates(ARRIVAL):
        return table if _is_bare_clock(table) else table.without(DATE)
    if table.is_vague(ARRIVAL) and ":" in table.cell(0, DATE):
        return table.without(ARRIVAL)
    return table if _clock_digits_s(table, table.numbers(ARRIVAL)) is not None else table.without(DATE)


def time_column(table: InputTable) -> str | None:
    return next((name for name in TIME_COLUMNS if name in table), None)


def read_times_s(table: InputTable, name: str, notes: list[str]) -> Array:
    """Since 1970 where the log has dates."""
    if name == ARRIVAL and DATE in table and _MINUTES.fullmatch(table.cell(0, name)):  # beside a date, 14:05 is a clock
        with_seconds = [f"{cell}:00" if _MINUTES.fullmatch(cell) else cell for cell in table.text(name)]
        table = table.with_text({name: with_seconds})
    times, dates = table.times(name, required=True), table.holds_dates(name)
    clock_s = None
    if name == ARRIVAL:
        clock_s = times if _is_bare_clock(table) else None if dates else _clock_digits_s(table, times)
    if clock_s is not None and DATE in table:
        times = table.times(DATE, required=True) // DAY_S * DAY_S + clock_s
    elif clock_s is not None:
        times = _over_midnight(table, clock_s, notes)
    elif not dates:
        times = _counted_s(table, name, times, notes)
        if times.max() < DAY_S and (np.diff(times) < -0.9 * DAY_S).any():  # seconds since midnight
            times = _over_midnight(table, times, notes)
    if np.ptp(times) > YEAR_S:
        stray = int(np.abs(times - np.median(times)).argmax())
        raise table.error(stray, name, "makes the log longer than a year. Check that row, and the column's unit.")
    return times


def _tick_s(ticks: Array, dated: bool) -> float:
    """The step to which these distinct times were cut, or 0. A few times may share a long step by chance."""
    if not dated:
        return next(
            (tick for tick in (MINUTE_S, 1.0) if np.diff(ticks).min() == tick and not (ticks % tick).any()), 0.0
        )
    for tick_s in _TICKS_S if len(ticks) > 3 else (DAY_S, HOUR_S, MINUTE_S, 1.0):
        origin_s = ticks[0] // 900 * 900 if tick_s >= HOUR_S else 0  # a zone moves the hour and the day
        if not ((ticks - origin_s) % tick_s).any():
            return tick_s
    return 0.0


def _spread(ticks: Array, counts: Counts, tick_s: float) -> Array:
    """At random within each tick. The log may start and end within one, at the rate of the tick beside it."""
    widths_s, starts = np.full(len(ticks), tick_s), ticks.copy()
    for end, beside in ((0, 1), (-1, -2)):
        widths_s[end] *= min(1.0, counts[end] / counts[beside])
    starts[0] += tick_s - widths_s[0]
    rows = np.repeat(np.arange(len(ticks)), counts)
    times = np.sort(starts[rows] + widths_s[rows] * np.random.default_rng(0).random(len(rows)))
    last = starts[-1] + widths_s[-1] * (1 - 1 / counts[-1])
    return (times - times[0]) * (last - starts[0]) / (times[-1] - times[0])


def arrivals_s(table: InputTable, name: str, times: Array, has_rate: bool, notes: list[str]) -> Array | None:
    """Sorted `times`, counted from the first and with a coarse clock undone. None if only a given rate can serve."""
    exact, where = (times - times[0]).round(6), f"{table.source}: {table.heading(name)}"
    if len(times) < 2 or (times[:: len(times) // 100 + 1].round(3) % 1).any():
        return exact
    ticks, counts = np.unique(times.round(3), return_counts=True)
    dates, tied = table.holds_dates(name), len(ticks) < len(times)
    if not dates and tied and ticks[0] > _YEARS_S[0] and not (ticks % _ROUNDED_S).any():
        cause = f"was rounded, as a spreadsheet does to long numbers ({table.cell(0, name)})"
    elif len(ticks) == 1 and (not dates or ":" in table.cell(0, name) or ticks[0] % DAY_S):
        if ticks[0] and not has_rate:
            notes.append(
                f"{where} is the same in every row, so all are replayed at once. If it was rounded, give a rate."
            )
        return exact
    elif (tick_s := _tick_s(ticks, dates or ticks[0] > _YEARS_S[0])) == DAY_S or (tick_s == HOUR_S and tied):
        cause = f"has only the {'day' if tick_s == DAY_S else 'hour'}, so each row may sum many requests"
    elif tick_s and tied and (tick_s > 1 or len(times) >= 2 * len(ticks)):
        step = {1: "the second", MINUTE_S: "the minute"}.get(tick_s) or f"steps of {show.duration(tick_s)}"
        notes.append(
            f"{where} is cut to {step}, so requests are spread at random within each. Shorter bursts do not show."
        )
        return _spread(ticks - ticks[0], counts, tick_s).round(6)
    else:
        return exact
    if not has_rate:
        raise InputError(f"{where} {cause}. Export each request with its whole time, or give a rate.", "requests")
    notes.append(f"{where} {cause}. It is not used.")
    return None


def long_gap(table: InputTable, arrival_s: Array, lines: Counts) -> list[str]:
    """A stray row, or two logs joined, leaves a mean rate that the service never sees."""
    gaps_s = np.diff(arrival_s)
    if len(gaps_s) < _MANY or not arrival_s[-1] / 2 < gaps_s.max() < arrival_s[-1]:
        return []
    row, rate = int(gaps_s.argmax()), (len(gaps_s) - 1) / (arrival_s[-1] - gaps_s.max())
    gap = f"no request comes for {show.duration(float(gaps_s[row]))}, between lines {lines[row]} and {lines[row + 1]}"
    heading = table.heading(time_column(table) or ARRIVAL)
    return [f"{table.source}: by {heading}, {gap}. Without that gap the rate is {show.number(rate)} a second."]
