"""Adds finished steps and their samples up into the records that are written."""

from __future__ import annotations

from collections import deque
from statistics import median
from time import time

from .folder import Record
from .sampler import Sampler
from .stacks import CallSite
from .steps import FinishedStep

_WARM_UP_STEPS = 3
_PAUSE_TIMES, _PAUSE_EXCESS_S = 3, 0.5  # against the usual step
_LISTED_STEPS = 40
_LISTED_SITES = 16


class SpanWriter:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.usual_s: float | None = None
        self.site_ids: dict[CallSite, int] = {}  # of those that the present file has described
        self._recent_s: deque[float] = deque(maxlen=21)

    def site_id(self, site: CallSite, records: list[Record]) -> int:
        if site not in self.site_ids:
            self.site_ids[site] = len(self.site_ids)
            records.append({"type": "site", "id": self.site_ids[site], **site._asdict()})
        return self.site_ids[site]

    def _phase(self, step: FinishedStep) -> str:
        if step.number <= _WARM_UP_STEPS:
            self._recent_s.clear()
            return "warm-up"
        usual_s = self.usual_s if len(self._recent_s) >= 3 else None
        if usual_s and step.wall_s > max(_PAUSE_TIMES * usual_s, usual_s + _PAUSE_EXCESS_S) and not step.traced:
            self._recent_s.append(step.wall_s)  # so that a lasting change becomes the usual
            return "pause"
        if step.traced:
            return "traced"
        self._recent_s.append(step.wall_s)
        if len(self._recent_s) < 21 or step.number % 8 == 0 or step.wall_s > _PAUSE_EXCESS_S:
            self.usual_s = median(self._recent_s)
        return "steady"

    def _span(self, phase: str, steps: list[FinishedStep], serials: list[int], records: list[Record]) -> None:
        sites_s: dict[CallSite, float] = {}
        kinds_s: dict[str, float] = {}
        for serial in serials:
            for site, time_s in self.sampler.by_step.pop(serial, {}).items():
                sites_s[site] = sites_s.get(site, 0.0) + time_s
                kinds_s[site.kind] = kinds_s.get(site.kind, 0.0) + time_s
        if not steps and not kinds_s:
            return
        top = sorted(sites_s, key=lambda site: -sites_s[site])[:_LISTED_SITES]
        timed = [step for step in steps if step.device_spans and step.device_spans.waits_s]
        on_device = [step.device_spans.waits_s for step in timed if step.device_spans and step.device_spans.waits_s]
        record = {
            "type": "span",
            "at": round(time(), 3),
            "phase": phase,
            "marker": steps[-1].marker if steps else "none",
            "last": steps[-1].number if steps else 0,
            "steps": len(steps),
            "wall_s": round(sum(step.wall_s for step in steps) or sum(kinds_s.values()), 6),
            "steps_s": [round(step.wall_s, 6) for step in steps[:: len(steps) // _LISTED_STEPS + 1]],
            "waits_s": _added([step.waits_s for step in steps]),
            "device_wall_s": round(sum(step.wall_s for step in timed), 6),
            "device_waits_s": _added(on_device),
            "sampled_s": _added([kinds_s]),
            "sites_s": [(self.site_id(site, records), round(sites_s[site], 4)) for site in top],
        }
        records.append(record)

    def write(self, records: list[Record]) -> None:
        """A span for each stretch of like steps, and one for each pause."""
        clock = self.sampler.clock
        serial, marker = clock.serial, clock.marker
        stretches: list[tuple[str, list[FinishedStep]]] = []
        for _ in range(len(clock.finished)):
            step = clock.finished.popleft()
            phase = self._phase(step)
            alike = stretches and (stretches[-1][0], stretches[-1][1][0].marker) == (phase, step.marker)
            if alike and phase != "pause":
                stretches[-1][1].append(step)
            else:
                stretches.append((phase, [step]))
        for phase, steps in stretches:
            self._span(phase, steps, [step.serial for step in steps], records)
        if marker == "none":
            self._span("steady", [], [serial], records)
        for old in [old for old in self.sampler.by_step if old < serial - 1]:
            del self.sampler.by_step[old]


def _added(entries: list[dict[str, float]]) -> dict[str, float]:
    keys = {key for entry in entries for key in entry}
    return {key: round(sum(entry.get(key, 0.0) for entry in entries), 6) for key in sorted(keys)}
