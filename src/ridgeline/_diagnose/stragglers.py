"""The rank that the others wait for. It arrives last, so its collectives are the shortest, by any clock."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median

import numpy as np

from ridgeline._diagnose.profile import Profile

_LEAST_SHARE_OF_SPAN = 0.1
_LEAST_SHARE_OF_COMMUNICATION = 0.25
_NEAR_THE_WORST = 0.75
_SAME_RECORDING_S = 60


@dataclass(frozen=True)
class Straggler:
    profile: Profile
    communication_s: float
    peers_s: float  # the other ranks' median
    peers_span_s: float
    peers_exposed_share: float  # of their spans, in collectives alone: no fix to this rank saves more
    last_into: tuple[int, int] | None  # so many of so many collectives, where the ranks' calls line up

    @property
    def waited_share(self) -> float:
        return min((self.peers_s - self.communication_s) / self.peers_span_s, 0.99)


def _communication_s(profile: Profile) -> float:
    return profile.kinds_s.get("collective", profile.collective_s)


def _recordings(profiles: list[Profile]) -> list[list[Profile]]:
    """Groups of devices that were recorded together: the same job size, steps and minute."""
    jobs: dict[object, list[list[Profile]]] = defaultdict(list)
    for profile in sorted(profiles, key=lambda profile: profile.start_s):
        if _communication_s(profile) and profile.span_s and not profile.partial:
            groups = jobs[profile.file if profile.rank is None else profile.world_size, profile.step_numbers]
            if not groups or profile.start_s - groups[-1][-1].start_s > _SAME_RECORDING_S:
                groups.append([])
            groups[-1].append(profile)
    return [part for groups in jobs.values() for group in groups for part in _without_repeats(group)]


def _without_repeats(group: list[Profile]) -> list[list[Profile]]:
    """A rank's second file, in order of time, belongs with the other ranks' second files."""
    rounds: dict[int, list[Profile]] = defaultdict(list)
    seen: dict[object, int] = defaultdict(int)
    for profile in group:
        rounds[seen[profile.rank, profile.device]].append(profile)
        seen[profile.rank, profile.device] += 1
    return list(rounds.values())


def _stragglers_among(group: list[Profile]) -> list[Straggler]:
    ordered = sorted(group, key=_communication_s)
    peers_s = median(map(_communication_s, ordered[1:]))
    span_s = mean(profile.span_s for profile in ordered[1:])
    exposed_share = median(profile.parts_s["communication"] / profile.span_s for profile in ordered[1:])
    worst_s = peers_s - _communication_s(ordered[0])
    least_s = max(_LEAST_SHARE_OF_SPAN * span_s, _LEAST_SHARE_OF_COMMUNICATION * peers_s, _NEAR_THE_WORST * worst_s)
    aligned = len({len(profile.collective_calls_s) for profile in ordered}) == 1
    last = np.array([profile.collective_calls_s for profile in ordered]).argmin(axis=0) if aligned else None
    found = []
    for index, profile in enumerate(ordered):
        if peers_s - (own_s := _communication_s(profile)) >= least_s:
            last_into = None if last is None else (int((last == index).sum()), len(last))
            found.append(Straggler(profile, own_s, peers_s, span_s, exposed_share, last_into))
    return found


def find_stragglers(profiles: list[Profile]) -> list[Straggler]:
    """The worst first."""
    found = [one for group in _recordings(profiles) if len(group) > 1 for one in _stragglers_among(group)]
    return sorted(found, key=lambda straggler: -straggler.waited_share)


def waiting_s(profiles: Sequence[Profile]) -> float:
    """The exposed time that all the ranks spend waiting for whichever is last, even if that is never the same one."""
    total_s = 0.0
    for group in _recordings(list(profiles)):
        if len(group) < 2:
            continue
        if len({len(profile.collective_calls_s) for profile in group}) == 1:
            calls_s = np.array([profile.collective_calls_s for profile in group])
        else:
            calls_s = np.array([[_communication_s(profile)] for profile in group])
        waited = 1 - calls_s.min(axis=0).sum() / calls_s.sum(axis=1).clip(min=1e-12)
        total_s += sum(
            min(share * _communication_s(one), one.parts_s["communication"])
            for share, one in zip(waited.tolist(), group, strict=True)
        )
    return total_s
