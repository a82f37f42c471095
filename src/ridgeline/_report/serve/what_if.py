"""The sections of `serve` that change the question: bad days, the daily curve and the frontier."""

from collections.abc import Sequence
from itertools import groupby

from ridgeline._base import show
from ridgeline._report.render.document import Bars, Block, Paragraph, Section, Table
from ridgeline._report.serve.words import judged, layout_name, percentile_name, state, tail_cells, tail_columns
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.frontier import FrontierPoint
from ridgeline._serving.sizing.what_if import Flood, Hour, LongPrompts, Scenario

_DEFENCES = {"flood": "None", "flood-priority": "Priority", "flood-admission": "Priority and admission"}


def _changes(sizing: Sizing, option: FleetOption, scenarios: Sequence[Scenario]) -> Section:
    noises = {each.name: each.noise for each in scenarios if each.noise}
    labels = {
        "twice-the-traffic": "Twice the traffic",
        "replica-lost": "One replica down",
        "slower": f"{show.percent(noises['slower'].slowdown - 1)} slower",
        "noisy-neighbour": "Noisy neighbour",
    }
    rows: list[list[str | None]] = []
    for scenario in (each for each in scenarios if each.name in labels):
        cure = "more speed" if scenario.needs_more_speed else None
        if scenario.replicas_needed:
            cure = show.plural(scenario.replicas_needed, "replica")
        for place, tenant in enumerate(scenario.tenants or [None]):
            cells = [*([tenant.name] if tenant else []), *tail_cells(scenario, tenant), state(scenario, tenant)]
            rows.append(["", *cells, None] if place else [labels[scenario.name], *cells, cure])
    columns = ["", *(["Tenant"] if option.tenants else []), *tail_columns(option, sizing.load), "Result", "Needs"]
    notes = [
        f"At twice the traffic, admission control refuses {show.percent(tenant.refused_share)} of {tenant.name}."
        for tenant in scenarios[0].tenants
        if tenant.refused_share
    ]
    if not any(each.name == "replica-lost" for each in scenarios):
        notes.append(
            f"If {'a pool' if option.prefill_replicas else 'the fleet'} loses its only replica, nothing is served."
        )
    notes.append(f"{labels['slower']} is the slow end of this prediction's 80% range.")
    if (noise := noises.get("noisy-neighbour")) and noise.bandwidth_loss:
        loss, time = show.percent(noise.bandwidth_loss), show.percent(noise.share)
        notes.append(f"The neighbour takes {loss} of memory and link bandwidth for {time} of the time.")
    return Section("What-if scenarios", [Table.sparse(columns, rows, blank=""), Paragraph(" ".join(notes))])


def _flood(sizing: Sizing, option: FleetOption, flood: Flood, scenarios: Sequence[Scenario]) -> Section:
    rows = []
    for each in scenarios:
        best = next(tenant for tenant in each.tenants if tenant.name == flood.best_tenant)
        refused = f"{each.requests_refused:,} of {each.requests_simulated:,}" if each.requests_refused else "0"
        rows.append([_DEFENCES[each.name], *tail_cells(each, best), state(each, best), refused])
    title = f"What {flood.best_tenant} gets if {flood.tenant} sends {flood.times:g} times its rate"
    return Section(title, [Table(["Defence", *tail_columns(option, sizing.load), "Result", "Refused"], rows)])


def _reading(scenario: Scenario) -> str:
    if scenario.name == "long-prompts-least-loaded":
        return "By least-loaded routing"
    return f"In chunks of {scenario.max_num_batched_tokens:,}" if scenario.max_num_batched_tokens else "Whole"


def _outcome(scenario: Scenario) -> str:
    """The row's figures are over all tenants, and may look fine where one tenant misses."""
    missing = [tenant.name for tenant in scenario.tenants if not tenant.meets_targets]
    return (
        f"{missing[0]} missed"
        if len(missing) == 1 < len(scenario.tenants) and not scenario.overloaded
        else state(scenario)
    )


def _long_prompts(sizing: Sizing, long: LongPrompts, scenarios: Sequence[Scenario]) -> Section:
    rows = [
        [
            _reading(each),
            "grows" if each.overloaded else judged(each.ttft_s),
            judged(each.tpot_s),
            show.duration(each.longest_iteration_s),
            _outcome(each),
        ]
        for each in scenarios
    ]
    at, tokens = percentile_name(sizing.load), long.tokens
    title = f"Long prompts ({long.share:.0%} have {tokens:,} tokens)" if tokens else "The log's long prompts"
    table = Table(["Prompts are read", f"TTFT {at}", f"TPOT {at}", "Longest stall", "Result"], rows)
    return Section(title, [table, *([Paragraph("The other prompts shrink, to keep the mean.")] if tokens else [])])


def what_if_sections(sizing: Sizing, option: FleetOption, scenarios: Sequence[Scenario]) -> list[Section]:
    sections = [_changes(sizing, option, scenarios)] if scenarios else []
    for flood, alike in groupby(scenarios, lambda each: each.flood):
        sections += [_flood(sizing, option, flood, list(alike))] if flood else []
    for long, alike in groupby(scenarios, lambda each: each.long_prompts):
        sections += [_long_prompts(sizing, long, list(alike))] if long else []
    return sections


def day_section(option: FleetOption, day: Sequence[Hour], mean_replicas: float | None) -> Section:
    peak_per_s = max(hour.requests_per_s for hour in day)
    bars = [
        (
            f"{hour.hours_from_peak:+} h" if hour.hours_from_peak else "Peak",
            hour.requests_per_s / peak_per_s,
            f"{show.number(hour.requests_per_s)}/s"
            + (f", {show.plural(hour.replicas_needed, 'replica')}" if hour.replicas_needed else ""),
        )
        for hour in day
        if hour.hours_from_peak % 3 == 0
    ]
    blocks: list[Block] = [Bars(bars)]
    if mean_replicas:
        mean = show.number(mean_replicas)
        blocks.append(
            Paragraph(f"A fleet that follows the curve averages {mean} replicas; this one has {option.replicas}.")
        )
    return Section("Over a day", blocks)


def frontier_section(option: FleetOption, frontier: Sequence[FrontierPoint]) -> Section:
    title = f"Latency against throughput for one {option.accelerator}"
    if not option.tpot_s:
        rows = [
            [
                layout_name(point.layout) if option.engine else None,
                f"{point.concurrency:,}",
                show.duration(point.latency_s),
                show.number(point.requests_per_accelerator_s),
                show.money(point.usd_per_million_requests),
            ]
            for point in frontier
        ]
        columns = ["Layout", "In flight" if option.engine else "Batch", "Time", "Requests/s", "$/M req"]
        return Section(title, [Table.sparse(columns, rows)])
    cells = [
        [
            layout_name(point.layout),
            f"{point.concurrency:,}",
            show.duration(point.tpot_s) if point.tpot_s else "-",
            show.duration(point.latency_s),
            show.number(point.output_tokens_per_accelerator_s),
            show.money(point.usd_per_million_tokens),
        ]
        for point in frontier
    ]
    return Section(title, [Table(["Layout", "In flight", "TPOT", "Answer", "Tokens/s", "$/M tok"], cells)])
