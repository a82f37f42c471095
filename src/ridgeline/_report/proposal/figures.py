"""The proposal's charts. Each is None where the plan has nothing to draw."""

import math

from ridgeline._base import show
from ridgeline._base.units import GIB
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import Plan
from ridgeline._plan.stage import STAGES, StageName
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import ACCENT, ALERT, COLOURS, FAINT, MUTED, PALETTE, Scale
from ridgeline._report.render.charts import Bar, Mark, Series
from ridgeline._report.render.document import Figure
from ridgeline._site.money import Money

_LONGEST_BAR = 2.0  # times capacity
_KERNELS = {"up": "MLP up", "down": "MLP down", "qkv": "QKV projection", "head": "output layer"}


def _colour(run: Run, name: StageName) -> str:
    return ALERT if run.stages[name].exceeded else ACCENT if name == run.bottleneck else FAINT


def _shown_stages(run: Run) -> list[StageName]:
    return [name for name in STAGES if run.stages[name].demand or run.stages[name].wall_s]


def stage_time(run: Run) -> Figure | None:
    if not run.wall_s or not run.fits_memory:
        return None
    rows = [Bar(name, run.share(name), colour=_colour(run, name)) for name in _shown_stages(run)]
    whole = "the run's" if run.ends else "the mean request's"
    return Figure(charts.bars(rows, Scale(shown=show.percent)), f"Each stage's share of {whole} time")


def stage_load(run: Run) -> Figure:
    rows = []
    for name in _shown_stages(run):
        stage = run.stages[name]
        if stage.demand is None or not stage.capacity or math.isinf(stage.capacity):
            rows.append(Bar(name, 0.0, "no limit known"))
        else:
            load = stage.demand / stage.capacity
            rows.append(
                Bar(name, min(load, _LONGEST_BAR), show.percent(load), ALERT if load > 1.0001 else _colour(run, name))
            )
    svg = charts.bars(rows, Scale(shown=show.percent), marks=[Mark("", x=1.0, colour=MUTED)])
    cut = f", drawn up to {show.percent(_LONGEST_BAR)}" if any(row.value == _LONGEST_BAR for row in rows) else ""
    return Figure(svg, f"Each stage's demand, as a share of its capacity{cut}")


def roofline(run: Run) -> Figure | None:
    if not (roof := run.job.roofline()) or not roof.points:
        return None
    points = [
        Series(
            f"{_KERNELS.get(point.name) or point.name.replace('_', ' ')}, {show.percent(point.time_share)}",
            [point.flops_per_byte],
            [point.flops_per_s],
            colour,
        )
        for point, colour in zip(roof.points, PALETTE[1:], strict=False)
    ]
    svg = charts.roofline({"Peak": roof.flops_per_s}, roof.memory_bytes_per_s, series=points)
    return Figure(svg, f"Roofline of {roof.subject}, with shares of its time. Left of the ridge, memory limits.")


def memory(run: Run) -> Figure | None:
    stage = run.stages["memory"]
    items = sorted(((name, size) for name, size in run.job.memory_bytes.items() if size), key=lambda item: -item[1])
    if not items or not stage.capacity:
        return None
    total = Bar("in all", (stage.demand or 0.0) / GIB, colour=ALERT if stage.exceeded else ACCENT)
    rows = [
        total,
        *(
            Bar(name.replace("kv_", "KV ").replace("_", " "), size / GIB, colour=FAINT)
            for name, size in items
            if size >= 0.002 * items[0][1]
        ),
    ]
    limit = Mark(f"has {show.gib(stage.capacity)}", x=stage.capacity / GIB, colour=MUTED)
    return Figure(
        charts.bars(rows, Scale("GiB", show.number), marks=[limit]), "Memory of the fullest accelerator, at its peak"
    )


def scaling(run: Run) -> Figure | None:
    if len(points := run.job.scaling()) < 2:
        return None
    each = {count: rate / count for count, rate in sorted(points)}
    counts, planned = tuple(each), run.cluster.accelerators
    here = [Mark("this plan", planned, each[planned], above=True)] if planned in each else []
    x = Scale("Accelerators", log=True, ticks=counts[:: math.ceil(len(counts) / 7)])
    y = Scale(f"{run.job.demand.unit.capitalize()} a second, each")
    svg = charts.lines([Series("", counts, list(each.values()))], x, y, marks=here, dots=True)
    return Figure(svg, "Scaling, before data stalls and failures. A flat line is perfect.")


def step(run: Run) -> Figure | None:
    if not (run.job.step_s and run.fits_memory):
        return None
    shares = {name: share for name, share in run.job.breakdown.items() if share > 1e-9}
    rows = [Bar(name, share * run.job.step_s, colour=COLOURS[name]) for name, share in shares.items()]
    return Figure(charts.bars(rows, Scale(shown=show.duration)), "Where one step's time goes")


def room(plan: Plan) -> Figure | None:
    if not any(fit.most_accelerators for fit in plan.survey.methods):
        return None
    own = plan.run.facility.method
    rows = [
        Bar(fit.method, fit.most_accelerators, colour=ACCENT if fit.method == own else FAINT)
        for fit in plan.survey.methods
        if fit.most_accelerators is not None
    ]
    return Figure(charts.bars(rows), f"How many {plan.run.cluster.accelerator.key} the room takes, by its cooling")


def cost_by_use(money: Money) -> Figure | None:
    colours = {"on-demand": PALETTE[1], "reserved": PALETTE[2], "spot": FAINT, "owned": ACCENT}
    series = [
        Series(name, (0.0, 1.0), way.idle_and_full_usd, colours[name], dashed=name == "spot")
        for name, way in money.ways.items()
        if way.idle_and_full_usd and (name != "spot" or money.spot_stretch < 2)
    ]
    if len(series) < 2 or money.chosen is None:
        return None
    here = Mark("this plan", money.utilization, money.chosen.horizon_usd)
    x = Scale("Share of the time that the fleet is busy", show.percent)
    svg = charts.lines(series, x, Scale(shown=show.money), marks=[here])
    return Figure(svg, f"Cost over {show.term(money.horizon_s)}, by how much the fleet is used")


def cost_parts(money: Money) -> Figure | None:
    if money.ownership is None or money.already_owned:
        return None
    parts = sorted(money.ownership.parts_usd(money.utilization).items(), key=lambda part: -part[1])
    svg = charts.bars([Bar(name, usd) for name, usd in parts], Scale(shown=show.money))
    return Figure(svg, f"What owning costs over {show.term(money.horizon_s)}")
