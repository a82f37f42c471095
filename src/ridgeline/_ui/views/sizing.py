"""The figures, charts and remedies of `memory`, `train` and `serve`."""

from ridgeline._api.memory import MemoryResult
from ridgeline._api.serve import ServeResult
from ridgeline._api.train_result import TrainResult
from ridgeline._base import show
from ridgeline._base.shell import own_flags
from ridgeline._report.serve.advice import advice_texts
from ridgeline._serving.sizing.advice import Advice
from ridgeline._serving.sizing.fleet_option import FleetOption, ReplicaLayout
from ridgeline._ui.question import Fields
from ridgeline._ui.views.parts import (
    AnswerView,
    BarChart,
    BarRow,
    KeyFigure,
    OfferedChange,
    PlotPoint,
    change,
    memory_chart,
    spread,
    time_against_cost,
    time_chart,
)

_MOST_HOLDERS = 12


def memory_view(result: MemoryResult) -> AnswerView:
    holders = [each for each in result.accelerators if each.needed][:_MOST_HOLDERS]
    width = max((each.memory_bytes for each in holders), default=1.0)
    rows = [
        BarRow(
            f"{each.needed} x {each.accelerator}",
            (each.used_bytes or 0.0) / width,
            f"{show.gib(each.used_bytes)} of {show.gib(each.memory_bytes)}",
            "chosen",
            each.memory_bytes / width,
            {"on": each.accelerator},
        )
        for each in holders
    ]
    tiles = [
        KeyFigure("Parameters", show.count(result.parameters), f"{show.count(result.active_parameters)} active"),
        KeyFigure("Weights", show.gib(result.weights_bytes), f"in {result.precision}"),
    ]
    if result.kv_bytes_per_token:
        tiles.append(KeyFigure("KV cache", show.size(result.kv_bytes_per_token), "for each token"))
    if result.accelerators and not result.whole_catalog:
        first = result.accelerators[0]
        tiles.append(KeyFigure("Accelerators", show.count(first.needed) if first.needed else "None", first.accelerator))
    remedies = []
    for each in result.changes:
        flag, _, value = each.flag.partition(" ")
        text = f"With {each.flag} it needs {each.needed} x {result.reference_accelerator}."
        settings = {flag.removeprefix("--").replace("-", "_"): value}
        remedies.append(OfferedChange(text, settings | ({"bits": ""} if "precision" in settings else {})))
    chart = BarChart(
        "Memory against capacity", rows, "Of each accelerator; the mark is its capacity. Choose one to take it."
    )
    return AnswerView(tiles=tiles, bars=[chart], remedies=remedies)


def _train_tiles(result: TrainResult) -> list[KeyFigure]:
    memory = KeyFigure(
        "Peak memory",
        show.gib(result.peak_memory_bytes),
        f"of {show.gib(result.memory_capacity_bytes)}; {spread(result.peak_memory_range_bytes, show.gib)}",
    )
    if not result.fits:
        return [memory]
    run = KeyFigure("Time", show.duration(result.run_s), spread(result.run_range_s, show.duration))
    cost = KeyFigure("Cost", show.money(result.total_usd), spread(result.total_range_usd, show.money))
    return [
        run if result.run_s else KeyFigure("MFU", show.percent(result.mfu)),
        cost if result.run_s else KeyFigure("Rent", show.money(result.usd_per_hour), "an hour"),
        KeyFigure("Step", show.duration(result.step_s), spread(result.step_range_s, show.duration)),
        memory,
    ]


def train_view(result: TrainResult) -> AnswerView:
    points = {}
    for each in (*result.scaling, *result.options):
        time_s, usd = (each.run_s, each.total_usd) if result.run_s else (each.step_s, each.usd_per_hour)
        if each.fits and time_s and usd:
            name = f"{each.accelerators:,} x {each.accelerator}"
            chosen = (each.accelerator, each.accelerators) == (result.accelerator, result.accelerators)
            settings = {"on": each.accelerator, "accelerators": each.accelerators, "global_batch": result.global_batch}
            text = f"{name}: {show.duration(time_s)}, {show.money(usd)}"
            label = f"{each.accelerators:,}" if len(result.options) < 2 else name
            points[name] = PlotPoint(time_s, usd, text, label, "chosen" if chosen else "", change(settings))
    remedies = [
        OfferedChange(
            f"{own_flags(each.change) or 'Leave out ' + show.listing(each.change)}: it fits in "
            f"{show.gib(each.option.peak_memory_bytes)}, at {show.duration(each.option.step_s)} a step.",
            change({**each.change} if len(result.options) < 2 else {"on": result.accelerator, **each.change}),
        )
        for each in result.changes_that_fit
    ]
    bars = [memory_chart(result.memory_bytes, result.peak_memory_bytes, result.memory_capacity_bytes)]
    bars += [time_chart("Where a step goes", result.breakdown_s, show.duration)] if result.fits else []
    titles = ("Time of the run", "Cost of the run") if result.run_s else ("Time of a step", "Rent an hour")
    plots = time_against_cost(list(points.values()), *titles)
    return AnswerView(tiles=_train_tiles(result), bars=bars, plots=plots, remedies=remedies)


def _latency_tiles(fleet: FleetOption) -> list[KeyFigure]:
    if fleet.overloaded:
        capacity = fleet.capacity_requests_per_s
        return [
            KeyFigure(
                "Overloaded above",
                f"{show.number(capacity)}/s",
                spread(fleet.capacity_range_requests_per_s, show.number),
            )
        ]
    figures = [("Mean TTFT", fleet.ttft_s, fleet.ttft_range_s), ("Mean TPOT", fleet.tpot_s, fleet.tpot_range_s)]
    tiles = [
        KeyFigure(label, show.duration(each.mean), spread(ends, show.duration)) for label, each, ends in figures if each
    ]
    return tiles or [KeyFigure("Mean latency", show.duration(fleet.latency_s.mean if fleet.latency_s else None))]


def layout_settings(layout: ReplicaLayout, prefix: str = "") -> dict[str, object]:
    return {
        f"{prefix}tp": layout.tp,
        f"{prefix}pp": layout.pp,
        f"{prefix}ep": layout.ep,
        f"{prefix}attention_dp": layout.dp,
    }


def _advised(advice: Advice, best: FleetOption) -> Fields | None:
    """A count of replicas is for one layout, which a new search might not keep."""
    if not advice.change:
        return None
    layout = layout_settings(advice.layout) if advice.layout and not best.prefill_replicas else {}
    return change({"on": best.accelerator, **layout, **advice.change})


def serve_view(result: ServeResult) -> AnswerView:
    options = [each for each in result.options if each.model == result.model]
    if not options:
        return AnswerView()
    best, ends = options[0], result.size_range.accelerators if result.size_range else None
    sizes = ""
    if ends and ends[0] != ends[1]:
        sizes = f"; 80% range {ends[0]:,} to {show.count(ends[1]) if ends[1] else 'out of reach'}"
    tokens = f"{show.money(best.usd_per_million_tokens)} a million output tokens" if best.usd_per_million_tokens else ""
    tiles = [
        KeyFigure("Accelerators", f"{best.accelerators:,}", best.accelerator + sizes),
        KeyFigure("Cost an hour", show.money(best.usd_per_hour), tokens),
        *_latency_tiles(best),
    ]
    points = [
        PlotPoint(
            each.latency_s.mean,
            each.usd_per_hour,
            f"{each.accelerators:,} x {each.accelerator}: {show.duration(each.latency_s.mean)}, "
            f"{show.money(each.usd_per_hour)} an hour{'' if each.meets_targets else '; misses the targets'}",
            each.accelerator,
            "alert" if not each.meets_targets else "chosen" if each is best else "",
            {"on": each.accelerator},
        )
        for each in options
        if each.usd_per_hour and each.latency_s and not each.overloaded
    ]
    remedies = [
        OfferedChange(text, _advised(each, best))
        for each, text in zip(result.advice, advice_texts(result.advice), strict=True)
    ]
    bars = [
        time_chart("Where the time goes", best.breakdown, show.percent),
        memory_chart({}, best.peak_memory_bytes, best.memory_capacity_bytes),
    ]
    plots = time_against_cost(points, "Mean time of an answer", "Cost an hour")
    return AnswerView(tiles=tiles, bars=bars, plots=plots, remedies=remedies)
