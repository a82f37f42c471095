"""The answer of `serve`: the verdict, the fleets compared, the chosen one, and how to start it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline._base import show
from ridgeline._base.shell import own_flags
from ridgeline._report.prices import basis_phrase, price_sentence
from ridgeline._report.render.document import Block, Bullets, Code, Document, Facts, Paragraph, Section, Table
from ridgeline._report.serve.advice import advice_texts
from ridgeline._report.serve.alerts import cheaper_routing, rests_on_one_seller
from ridgeline._report.serve.money import api_sentence, token_costs_sentence
from ridgeline._report.serve.refusals import refusal_text
from ridgeline._report.serve.what_if import day_section, frontier_section, what_if_sections
from ridgeline._report.serve.words import (
    OVERLOAD_NOTE,
    fleet_name,
    judged,
    load_name,
    percentile_name,
    replicas_name,
    served_name,
    state,
    tail_cells,
    tail_columns,
    target_phrase,
)
from ridgeline._report.tables import log_sentence
from ridgeline._serving.sizing.answer import ServingAnswer
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.judge import MARGIN, Target
from ridgeline._serving.sizing.what_if import SizeRange
from ridgeline._spec.models.checkpoint import asked_name
from ridgeline._spec.prices import PriceUsed
from ridgeline._spec.serving_job import LAYOUT_OPTIONS

_MOST_FLEETS = 4  # in a short answer
_LIMITS = {
    "compute": "arithmetic",
    "memory": "memory bandwidth",
    "host": "the host (launches and scheduling)",
    "bubble": "pipeline bubbles",
}


def _misses(targets: Sequence[Target]) -> str:
    return show.listing(
        f"{target_phrase(each)} ({show.duration(each.reached_s)} against {show.duration(each.target_s)})"
        for each in targets
    )


def _when(sizing: Sizing) -> str:
    return " in the busiest hour" if sizing.job.daily_peak else ""


def _as_given(sizing: Sizing) -> str:
    """Another layout was not tried, and may do."""
    return " in the layout given" if any(getattr(sizing.job, name) for name in LAYOUT_OPTIONS) else ""


def _shortfall(sizing: Sizing, best: FleetOption) -> str:
    at, load = percentile_name(sizing.load), load_name(sizing.load) + _when(sizing)
    if best.shortfall == "overloaded":
        most = show.number(best.capacity_requests_per_s)
        return f"{fleet_name(best)} would be overloaded by {load}: the queue grows without end above {most} a second."
    if nearest := sizing.nearest_miss:
        target = nearest.target
        return (
            f"No fleet{_as_given(sizing)} meets {target_phrase(target)} of {show.duration(target.target_s)} at {at}: "
            f"the best that can be had is {show.duration(target.reached_s)}, on {nearest.accelerator}."
        )
    if best.shortfall == "spares-down":
        return f"{fleet_name(best)} would carry {load}, but not with {show.plural(best.spares, 'replica')} down."
    start = f"{fleet_name(best)} would carry {load}"
    if best.shortfall != "no-margin":
        return f"{start}, but at {at} miss {_misses(best.missed_targets)}."
    why = "" if best.margin == MARGIN else " A layout that no measured run has is held to a wider margin."
    if best.slower_misses:
        slower = f"{show.percent(best.margin)} slower and with other arrivals"
        return f"{start}, but with no margin: {slower}, it misses {_misses(best.slower_misses)} at {at}.{why}"
    if best.headroom is None or (1 + best.headroom) * best.utilization_limit > 1:
        return f"{start}, but with no margin: it misses its targets with other arrivals."
    used, most = map(show.percent, (1 / (1 + best.headroom), best.utilization_limit))
    limit = "the limit" if why else "--max-utilization"
    return f"{start}, but with no margin: it runs at {used} of capacity, and {limit} is {most}.{why}"


def _range_sentence(best: FleetOption, sizes: SizeRange | None) -> str:
    """Empty where the prediction's error would change nothing."""
    if not sizes or sizes.accelerators == (best.accelerators, best.accelerators):
        return ""
    low, high = sizes.accelerators
    if high is None:
        return " At the slow end of this prediction's 80% range, no number of these replicas meets the targets."
    return f" Within this prediction's 80% range, this layout takes {low:,} to {high:,} accelerators."


def verdict(sizing: Sizing, used: PriceUsed | None = None) -> str:
    if not sizing.options:
        return f"{asked_name(sizing.model)} does not fit on {show.listing(sizing.refusals, 'or')}{_as_given(sizing)}."
    best, load = sizing.options[0], sizing.load
    if not best.meets_targets:
        return _shortfall(sizing, best)
    basis = f" {basis_phrase(used)}" if used else ""
    price = "" if best.usd_per_hour is None else f" for {show.money(best.usd_per_hour)} an hour{basis}"
    if taking_s := best.offline_s:
        total = "" if best.offline_usd is None else f", for {show.money(best.offline_usd)} in all{basis}"
        answers = f"{asked_name(sizing.model)} answers {load_name(load)}"
        return f"{answers} in {show.duration(taking_s)} on {fleet_name(best)}{total}."
    start = f"Serve {asked_name(sizing.model)} {'to' if load.clients else 'at'} {served_name(best, load)}"
    start += _when(sizing)
    whole = best.latency_s if sizing.job.deadline or not best.ttft_s else None
    named = ((best.ttft_s, "to the first token"), (best.tpot_s, "a token"), (whole, "for an answer"))
    times = show.listing(f"{judged(latency)} {what}" for latency, what in named if latency)
    if sizing.job.embed:
        times = f"{judged(best.latency_s)} for an embedding"
    router = f" behind a {sizing.job.router} router" if load.hits_depend_on_routing and best.replicas > 1 else ""
    held = "every tier within its targets" if any(each.tenant for each in best.targets) else times
    return f"{start} on {fleet_name(best)}{router}{price}, with {held} at {percentile_name(load)}."


def _replicas_cell(option: FleetOption) -> str:
    if option.pools:
        return " + ".join(f"{pool.replicas:,}" for pool in option.pools)
    return replicas_name(option) if option.engine else f"up to {option.max_num_seqs}"


def _offline_table(options: Sequence[FleetOption]) -> Table:
    rows = [
        [
            *(fleet_name(option), _replicas_cell(option), show.duration(option.offline_s)),
            *map(show.money, (option.usd_per_hour, option.offline_usd, option.usd_per_million_requests)),
            state(option),
        ]
        for option in options
    ]
    middle = ["Replicas" if options[0].engine else "Batch", "Time", "$/hour", "In all", "$/M req"]
    return Table(["Fleet", *middle, "Result"], rows)


def _options_table(sizing: Sizing, options: Sequence[FleetOption]) -> Table:
    if sizing.load.offline:
        return _offline_table(options)
    rows = [
        [
            fleet_name(option),
            _replicas_cell(option),
            *tail_cells(option),
            show.money(option.usd_per_hour),
            show.money(option.usd_per_million_requests),
            *([] if option.engine else [show.energy(option.energy_per_request_j)]),
            state(option),
        ]
        for option in options
    ]
    columns = ["Fleet", "Replicas" if options[0].engine else "Batch", *tail_columns(options[0], sizing.load)]
    return Table([*columns, "$/hour", "$/M req", *([] if options[0].engine else ["Energy"]), "Result"], rows)


def _reasons(sizing: Sizing) -> list[str]:
    notes = [f"{key}: {refusal_text(each)}" for key, each in sizing.refusals.items()]
    return notes + [
        f"{option.accelerator}: no number of replicas meets {target_phrase(target)} of "
        f"{show.duration(target.target_s)}. The best, margin included, is {show.duration(target.reached_s)}."
        for option in sizing.options
        for target in option.out_of_reach
    ]


def options_section(sizing: Sizing, most: int | None = None) -> Section:
    """With `most`, that many fleets and half as many reasons."""
    options = sizing.options[:most]
    blocks: list[Block] = [_options_table(sizing, options)] if options else []
    if apart := [f"{option.accelerator} has {replicas_name(option)}." for option in options if option.pools]:
        blocks.append(Paragraph(" ".join(apart)))
    if any(option.overloaded for option in options[1:]):
        blocks.append(Paragraph(OVERLOAD_NOTE))
    notes = _reasons(sizing)
    first = "cheapest" if any(option.usd_per_hour is not None for option in sizing.options) else "smallest"
    first = first if sizing.meets_targets else "nearest"
    title = f"Fleets, {first} first" if len(sizing.options) > 1 else "Fleet" if sizing.options else "Why"
    return Section(title, [*blocks, *([Bullets(notes[: most and most // 2])] if notes else [])])


def _models_section(sizings: Sequence[Sizing]) -> Section:
    rows = []
    for sizing in sorted(sizings, key=lambda each: each.model.parameters):
        best = sizing.options[0] if sizing.options else None
        cells = ["-", "-", "-", "too slow" if best else "too large"]
        if best and not best.out_of_reach:
            unit_usd = best.usd_per_million_requests
            cells = [fleet_name(best), show.money(best.usd_per_hour), show.money(unit_usd), state(best)]
        rows.append([asked_name(sizing.model), show.count(sizing.model.parameters), *cells])
    table = Table(["Model", "Size", "Cheapest fleet", "$/hour", "$/M req", "Result"], rows)
    beyond = [each for each in sizings if each.options and each.options[0].out_of_reach]
    notes = [f"{asked_name(each.model)}: {verdict(each)}" for each in beyond]
    quality = "Quality is not judged: a larger model is not always better."
    return Section("Models", [table, Bullets([*notes, quality])], "if-room")


def _facts(sizing: Sizing, option: FleetOption) -> Iterator[tuple[str, str]]:
    if option.prefill_replicas:
        beaten = option.single_pool_accelerators
        instead = f"needs {show.plural(beaten, 'accelerator')}" if beaten else "falls short"
        why = "" if sizing.job.asks_separate_pools else f"; a single pool {instead}"
        pools = (
            f"{each.replicas} for {each.role} ({show.percent(each.utilization)} of capacity)" for each in option.pools
        )
        yield "Pools", f"{show.listing(pools)}{why}"
    if option.settings:
        yield "Batch limits", f"{own_flags(option.settings)}; the engine's own fall short"
    if option.spares:
        each = " in each pool" if option.prefill_replicas else ""
        yield "Spares", f"{option.spares}{each}, counted in the fleet and carrying traffic"
    writes = option.output_tokens_per_s
    tokens = f", {show.count(option.output_tokens_per_s)} output tokens" if writes else ""
    yield "Throughput", f"{show.plural(option.requests_per_s, 'request')}{tokens} a second"
    if option.headroom is not None and not option.overloaded:
        most, low, high = map(show.number, (option.capacity_requests_per_s, *option.capacity_range_requests_per_s))
        room = show.percent(option.headroom) if option.headroom < 9 else f"{show.count(1 + option.headroom)} times"
        yield "Headroom", f"{room}: overload at {most} a second (80% range {low} to {high})"
    limit = option.bottleneck
    yield "Limited by", f"{_LIMITS.get(limit, limit)}, {show.percent(option.breakdown[limit])} of busy time"
    if option.kv_capacity_tokens and option.kv_needed_tokens:
        requests = show.plural(int(option.kv_capacity_requests or 0), "request")
        used = show.percent(option.kv_needed_tokens / option.kv_capacity_tokens)
        yield "KV cache", f"{show.count(option.kv_capacity_tokens)} tokens or {requests} a replica; {used} used at most"
    if option.prefix_hit_share:
        saved, best = option.prefix_hit_share, option.best_hit_share or 0.0
        host = f", {show.percent(option.host_hit_share)} from the host" if option.host_hit_share else ""
        lost = f"; {show.percent(best)} repeat" if sizing.load.hits_depend_on_routing and best - saved >= 0.01 else ""
        yield "Prefix cache", f"saves {show.percent(saved)} of prompt tokens{host}{lost}"
    if option.accelerator_power_w:
        energy_j, unit = (option.energy_per_token_j, "token") if writes else (option.energy_per_request_j, "request")
        yield "Energy", f"{show.energy(energy_j)} a {unit}, at {show.power(option.accelerator_power_w)} an accelerator"
    ends = {"refused": option.requests_refused, "still waiting": option.requests_waiting}
    ended = "".join(f", {many:,} {how}" for how, many in ends.items() if many)
    yield "Simulated", f"{show.plural(option.requests_simulated, 'request')}{ended}"


def _tenants_table(sizing: Sizing, option: FleetOption) -> Table:
    rows = [
        [
            each.name,
            f"{show.number(each.requests_per_s)}/s",
            *tail_cells(option, each),
            show.percent(each.refused_share),
            state(option, each),
        ]
        for each in option.tenants
    ]
    return Table(["Tenant", "Rate", *tail_columns(option, sizing.load), "Refused", "Result"], rows)


def fleet_section(sizing: Sizing, option: FleetOption) -> Section:
    named = (
        ("First token", option.tpot_s and option.ttft_s, option.ttft_range_s),
        ("Each later token", option.tpot_s, option.tpot_range_s),
        ("Whole answer", option.latency_s, None if option.tpot_s else option.ttft_range_s),
    )
    rows = [
        [
            name,
            *map(show.duration, (times.p50, times.p95, times.p99, times.mean)),
            " to ".join(map(show.duration, span)) if span else None,
        ]
        for name, times, span in named
        if times
    ]
    columns = ["So far" if option.overloaded else "Time", "p50", "p95", "p99", "Mean", "Its 80% range"]
    blocks: list[Block] = [Table.sparse(columns, rows, blank="")]
    blocks += [Paragraph(OVERLOAD_NOTE)] if option.overloaded else []
    blocks += [_tenants_table(sizing, option)] if option.tenants else []
    return Section(
        f"Latency and load on {fleet_name(option)}", [*blocks, Facts(list(_facts(sizing, option)))], "if-room"
    )


def _cost_section(answer: ServingAnswer) -> Section:
    """What the alerts have said is left out."""
    lines = [price_sentence(answer.price)] if answer.price and not rests_on_one_seller(answer) else []
    lines += [token_costs_sentence(answer.token_costs)] if answer.token_costs else []
    lines += [api_sentence(answer.api)] if answer.api and not answer.api.api_is_cheaper else []
    return Section("Cost", [Bullets(lines)] if lines else [], "if-room")


def _about_first(
    answer: ServingAnswer, best: FleetOption, assumptions: Sequence[str], launched: bool
) -> Iterator[Section]:
    """In the order in which a short answer has room for them."""
    sizing = answer.sizing
    yield _cost_section(answer)
    advice = advice_texts([each for each in answer.advice if each is not cheaper_routing(answer)])
    yield Section("What to do", [Bullets(advice)] if advice else [], "if-room")
    if best.launch and best.meets_targets:
        yield Section("Launch command", [Code(best.launch)], "in-full" if launched else "if-room")
    yield fleet_section(sizing, best)
    extras = what_if_sections(sizing, best, answer.scenarios)
    extras += [day_section(best, answer.day, answer.day_mean_replicas)] if answer.day else []
    extras += [frontier_section(best, answer.frontier), Section("Assumptions", [Bullets(assumptions)])]
    yield from (replace(section, shown="in-full") for section in extras)


def _leading_model(sizing: Sizing) -> str:
    name = asked_name(sizing.model)
    if sizing.meets_targets:
        return f"{name} is the largest model that {'meets the targets' if sizing.load.has_targets else 'will do'}."
    return f"No model will do, and {name} comes nearest." if sizing.options else "No model fits."


def serve_document(
    answer: ServingAnswer, alerts: Sequence[str], assumptions: Sequence[str], *, full: bool, launched: bool = False
) -> Document:
    """With `launched`, the user has a launch command already, or was written one."""
    sizing = answer.sizing
    headline = verdict(sizing, answer.price) + "".join(
        _range_sentence(best, answer.size_range) for best in sizing.options[:1]
    )
    if len(answer.sizings) > 1:
        headline = f"{_leading_model(sizing)} {headline}"
    sections = [Section("Load", [Paragraph(traffic)])] if (traffic := _traffic(sizing)) else []
    sections.append(options_section(sizing, None if full else _MOST_FLEETS))
    sections += [_models_section(answer.sizings)] if len(answer.sizings) > 1 else []
    for best in sizing.options[:1]:
        sections += _about_first(answer, best, assumptions, launched)
    if not full and (len(sizing.options) > _MOST_FLEETS or len(_reasons(sizing)) > _MOST_FLEETS // 2):
        sections.append(replace(options_section(sizing), title="All the hardware", shown="in-full"))
    return Document(headline, sections, alerts=alerts, short=not full)


def _traffic(sizing: Sizing) -> str | None:
    """What a log was read as, or the lengths where they were assumed: every figure rests on them."""
    job, load = sizing.job, sizing.load
    if load.log:
        return log_sentence(load.log.summary)
    if not any(option.engine for option in sizing.options):
        return None
    if job.tenant or (job.input_tokens and (job.output_tokens or job.embed)):
        longest = f"prompts up to {load.longest.input_tokens:,.0f} tokens"
        assumed = not job.lengths and load.lengths == "varied"
        return f"Assumed: lengths vary like a chat log's, with {longest} (--lengths)." if assumed else None
    prompts = f"prompts of {load.shape.input_tokens:,.0f} tokens"
    answers = f"answers of {load.shape.output_tokens:,.0f}"
    if job.input_tokens:
        means = f"{answers} tokens"
    else:
        means = prompts if job.output_tokens or job.embed else f"{prompts} and {answers}"
    return f"Assumed: {means}{'' if job.lengths else f', {load.lengths} lengths'}."
