"""The autoscaler's rule, its saving, and a cold start."""

from ridgeline._base import show
from ridgeline._report.render.document import Facts, Section
from ridgeline._report.serve.words import percentile_name, target_phrase
from ridgeline._serving.sizing.autoscaling import Autoscaling, ColdStart, ScaledDay
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption

_WORTH_IT = 0.01


def _saving(day: ScaledDay, option: FleetOption, at: str) -> str:
    if day.saving_share < _WORTH_IT:
        return "none: the fleet cannot shrink and hold its targets"
    money = "" if day.saving_usd_per_day is None else f", or {show.money(day.saving_usd_per_day)} a day"
    text = f"{show.percent(day.saving_share)}{money}: {show.number(day.mean_replicas)} of {option.replicas} on average"
    if not day.hardest_targets:
        return text
    worst = max(day.hardest_targets, key=lambda each: each.reached_s / each.target_s)
    reached, target = show.duration(worst.reached_s), show.duration(worst.target_s)
    return f"{text}; at worst {reached} at {at}, against {target_phrase(worst)} of {target}"


def _cold_start(surge: ColdStart, at: str, *, over_a_day: bool) -> str:
    changes = f"the first token from {show.duration(surge.ttft_before_s)} to {show.duration(surge.ttft_s)}"
    if surge.tpot_s:
        changes += f", later ones from {show.duration(surge.tpot_before_s)} to {show.duration(surge.tpot_s)}"
    room = f"; it has room for {show.percent(surge.absorbs - 1)}" if surge.absorbs > 1 + _WORTH_IT else ""
    room = "; it has room for that" if surge.absorbs >= surge.surge else room
    jump = show.percent(surge.surge - 1)
    when = f" at the day's hardest minute, on {show.plural(surge.replicas, 'replica')}," if over_a_day else ""
    return f"in its {show.duration(surge.wait_s)}, a jump of {jump}{when} takes {changes} at {at}{room}"


def autoscaling_section(scaling: Autoscaling, sizing: Sizing, option: FleetOption) -> Section:
    rule, at = scaling.rule, percentile_name(sizing.load)
    pool = "decode replicas" if option.prefill_replicas else "replicas"
    sizes = f"{rule.min_replicas} to {rule.max_replicas} {pool}"
    facts = [("Rule", f"{sizes}, with a threshold of {rule.threshold_requests:g} running requests on each")]
    facts += [("Saving", _saving(scaling.day, option, at))] if scaling.day else []
    facts += [("Cold start", _cold_start(scaling.surge, at, over_a_day=bool(scaling.day)))] if scaling.surge else []
    return Section("Autoscaling", [Facts(facts)])
