"""Progress bars: tqdm's, as the Hugging Face Trainer and Lightning draw them, and Lightning's with rich."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from ridgeline._evidence.telemetry.source import Source
from ridgeline._evidence.telemetry.step_times import trainer
from ridgeline._evidence.telemetry.step_times.log import ClockReading, StepLog, between
from ridgeline._evidence.telemetry.training_log import LoggedStep

_UNIT = r"(?:it|steps?|batch(?:es)?|iters?|updates?)"
_CLOCK = r"(?P<clock>(?:\d{1,5}:)?\d\d:\d\d)"
_RATE = rf"(?P<rate>\d{{1,9}}\.\d+) ?(?:{_UNIT}/s|(?P<inverse>s)/{_UNIT})\b"
_COUNT = r"(?P<step>\d{1,12})/(?P<total>\d{1,12}|\?|--)"
_BARS = (
    re.compile(rf"[| ] ?{_COUNT} \[{_CLOCK}<[^,\]]{{1,20}}, +{_RATE}"),
    re.compile(rf" (?P<step>\d{{1,12}})(?P<total>it) \[{_CLOCK}, +{_RATE}"),
    re.compile(rf" {_COUNT} +{_CLOCK} • [\d:-]+ +{_RATE}"),
)
_OTHER_WORK = re.compile(
    r"load(?:ing)?\b|fetch|eval|\bval(?:id\w*)?\b|test(?:ing)?\b|sanity|predict|captur|\bmap\b|filter|tokeniz|generat"
    r"|resolv|process|extract|convert|saving|writing|scanning|compil|warm|request|prompts|shards",
    re.IGNORECASE,
)
_LABELS = re.compile(r"\[[^\]]*\]|\([^)]*\)")
_ENDED = re.compile(r"train_runtime|`Trainer.fit` stopped|[Ee]arly ?[Ss]top")
_ENOUGH_STRETCHES = 18
_PAUSE = 3.0  # times the usual step
_FADED = 1.05


@dataclass(frozen=True, slots=True)
class _Drawing:
    step: int
    clock_s: int
    shown_step_s: float  # smoothed over recent steps; in Lightning, the mean since the epoch began
    interruptions: int  # how often other bars were drawn before it


def _bars(source: Source) -> dict[tuple[bool, str], list[_Drawing]]:
    """By whether the title says that it is other work than training, and the bar's length."""
    bars: dict[tuple[bool, str], list[_Drawing]] = defaultdict(list)
    titles: dict[str, bool] = {}
    drawn = 0
    for line in (line for line in source.lines() if "/s" in line or "s/" in line):
        if not (match := next(filter(None, (bar.search(line) for bar in _BARS)), None)) or not float(match["rate"]):
            continue
        title = line[: match.start()].partition("%|")[0][-80:]
        if title not in titles:
            titles[title] = bool(_OTHER_WORK.search(_LABELS.sub("", title)))
        bar, rate = bars[titles[title], match["total"]], float(match["rate"])
        if not bar or bar[-1].step != int(match["step"]):  # a redrawn bar is no new step
            clock_s = sum(int(part) * 60**power for power, part in enumerate(reversed(match["clock"].split(":"))))
            bar.append(_Drawing(int(match["step"]), clock_s, rate if match["inverse"] else 1 / rate, drawn - len(bar)))
            drawn += 1
    return bars


def _busy_s(bar: list[_Drawing]) -> int:
    return bar[-1].clock_s + sum(earlier.clock_s for earlier, later in pairwise(bar) if later.step < earlier.step)


def _training_bar(bars: list[list[_Drawing]]) -> list[_Drawing]:
    """A bar of evaluation runs for a short time, and a bar of epochs moves seldom."""
    longest_s = max(map(_busy_s, bars))
    return max((bar for bar in bars if 2 * _busy_s(bar) >= longest_s), key=len)


def _by_the_clock(bar: list[_Drawing]) -> Iterator[LoggedStep]:
    for _, unbroken in groupby(bar, lambda drawing: drawing.interruptions):
        yield from between(ClockReading(drawing.step, drawing.clock_s, 1.0) for drawing in unbroken)


def _as_shown(bar: list[_Drawing]) -> Iterator[LoggedStep]:
    """Without the readings in which a pause, as for warm-up or a checkpoint, is still fading."""
    usual_s = statistics.median(drawing.shown_step_s for drawing in bar)
    fading = False
    for earlier, drawing in pairwise([_Drawing(0, 0, 0.0, 0), *bar]):
        paused = drawing.clock_s - earlier.clock_s > 1 + _PAUSE * usual_s * max(drawing.step - earlier.step, 1)
        fading = paused or (fading and _FADED * usual_s < drawing.shown_step_s < earlier.shown_step_s)
        if not fading:
            yield LoggedStep(drawing.step, drawing.shown_step_s)


def read(source: Source) -> StepLog | None:
    if not (training := {total: bar for (other, total), bar in _bars(source).items() if not other}):
        return None
    bar = _training_bar(list(training.values()))
    total = next(total for total, each in training.items() if each is bar)
    is_cut = total.isdigit() and bar[-1].step < int(total) and not _ENDED.search(source.text[-10_000:])
    lightning = "v_num" in source.text or "TPU available: " in source.text
    steps = list(_by_the_clock(bar))
    if len(steps) < _ENOUGH_STRETCHES and not (lightning and steps):
        steps = list(_as_shown(bar)) or [LoggedStep(bar[-1].step, bar[-1].shown_step_s)]
    kind = "lightning-log" if lightning else trainer.KIND if trainer.wrote(source) else "tqdm-log"
    cut_short = (bar[-1].step, int(total)) if is_cut else None
    return StepLog(kind, tuple(steps), trainer.summary(source, "samples_per_second"), cut_short)
