"""The stages, and the accelerators side by side."""

import math
from collections.abc import Callable

from ridgeline._base import show
from ridgeline._plan.outcome import Choice, Plan
from ridgeline._report.plan.money import paying
from ridgeline._report.plan.words import run_time_text
from ridgeline._report.render.document import Block, Bullets, Paragraph, Section, Table
from ridgeline._site.requirements import Check

_SHOWN: dict[str, Callable[[float], str]] = {
    "bytes": show.gib,
    "bytes/s": show.bandwidth,
    "FLOP/s": show.flops,
    "s": show.duration,
    "W": show.power,
}


def stage_figure(value: float | None, unit: str) -> str:
    if value is None or math.isinf(value):
        return "-"
    return _SHOWN[unit](value) if unit in _SHOWN else show.count(value)


def stages_section(plan: Plan) -> Section:
    """One machine that fits its job shows only the stages that cost it time."""
    run = plan.run
    if not run.job.pools:  # a service whose model does not fit: the verdict has said all that is known
        return Section("Stages", [Bullets([f"Memory: {show.clause(run.stages['memory'].note)}."])])
    no_fit, notes, marked = not run.fits_memory, [], []
    rows: list[tuple[str, ...]] = []
    for name, stage in run.stages.items():
        share = run.share(name)
        if run.facility.standalone and share < 0.005 and not stage.exceeded:
            continue
        took = "grows" if run.job.overloaded else run_time_text(stage.wall_s)
        timed = ("-", "-") if no_fit or not stage.wall_s else (took, show.percent(share))
        label = f"{name} !" if stage.exceeded else f"{name} *" if name == run.bottleneck else name
        figures = (stage_figure(value, stage.unit) for value in (stage.demand, stage.capacity))
        marked += [len(rows)] if name == run.bottleneck and not stage.exceeded else []
        rows.append((label, stage.measure, *figures, *timed))
        if stage.exceeded or name == run.bottleneck:
            notes.append(f"{name.capitalize()}: {show.clause(stage.note)}.")
    blocks: list[Block] = [Table(("Stage", "Measure", "Demand", "Capacity", "Time", "Share"), rows, marked)]
    if no_fit and run.job.memory_bytes:
        items = sorted(run.job.memory_bytes.items(), key=lambda item: -item[1])
        notes.append(f"It holds {show.listing(f'{name} {show.gib(size)}' for name, size in items if size)}.")
    key = "! is over a hard limit" if run.stages[run.bottleneck].exceeded else "* costs the most"
    title = f"Stages{'' if run.ends else ' of the mean request'} ({key})"
    return Section(title, [*blocks, Bullets(notes)] if notes else blocks)


def _ranked(value: float | None, shown: Callable[[float], str], rank: int | None = None) -> str:
    text = show.known(value, shown)
    return f"{text} ({rank})" if text and rank else text or "-"


def _choice_row(choice: Choice, up_front: bool) -> tuple[str, ...]:
    run, facility = choice.run, choice.run.facility
    name = choice.name if run.feasible else f"{choice.name} !"
    if not run.fits_memory:
        return (name, *["-"] * 6)
    cost_usd = run.money.capital_usd if up_front else run.money.total_usd
    return (
        name,
        f"{run.cluster.accelerators:,}",
        "grows" if run.job.overloaded else _ranked(run.wall_s, run_time_text, choice.time_rank),
        _ranked(cost_usd, show.money, None if up_front else choice.cost_rank),
        _ranked(run.energy_j, show.energy, choice.energy_rank),
        _ranked(facility.provisioned_meter_w, show.power),
        f"{facility.racks:,}" if facility.racks else "-",
    )


def _choice_notes(choice: Choice, compared: bool) -> list[str]:
    run, key = choice.run, choice.name
    if not run.feasible:
        reasons = [show.clause(refusal.reason) for refusal in run.refusals]
        return [f"{key} is ruled out: {'; '.join(reasons)}."] if compared or len(reasons) > 1 else []
    if (millions := choice.porting_millions) is None:
        return []
    volume = f"pays after {show.count(millions * 1e6)} {run.job.demand.unit}"
    return [f"Porting to {key} {'never pays at these prices' if math.isinf(millions) else volume}."]


def _open_points(plan: Plan) -> list[str]:
    """The parts that cannot be launched; then one line for a question, however many vendors it goes to."""
    asked: dict[Check, list[str]] = {}
    for choice in plan.choices:
        for question in choice.run.screening.questions if choice.run.feasible else []:
            asked.setdefault(question, []).append(choice.name)
    unusable = [f"{name} is ruled out: {cause}" for name, cause in plan.unusable.items()]
    return unusable + [f"Open for {show.listing(names)}: {question.reason}" for question, names in asked.items()]


def questions_section(plan: Plan) -> Section | None:
    notes = _open_points(plan)
    return Section("Open points", [Bullets(notes)], "if-room") if notes else None


def _ways(plan: Plan) -> str:
    priced = [choice for choice in plan.choices if choice.run.money.chosen]
    names: dict[str, list[str]] = {}
    for choice in priced:
        names.setdefault(paying(choice.run.money), []).append(choice.name)
    each = [way if len(names) == 1 else f"{way} for {show.listing(some)}" for way, some in names.items()]
    basis = f", at {plan.price_basis} prices" if any(choice.run.money.rents for choice in priced) else ""
    return f", {'; '.join(each)}{basis}" if names else ""


def choices_section(plan: Plan) -> Section | None:
    compared = len(plan.choices) + len(plan.unusable) > 1
    notes = [note for choice in plan.choices for note in _choice_notes(choice, compared)]
    notes += _open_points(plan)
    if not compared:
        return Section("Requirements", [Bullets(notes)], "if-room") if notes else None
    span = "the run's" if plan.run.ends else f"over {show.duration(plan.run.money.horizon_s)}"
    up_front = plan.sized_by == "room" and plan.decision.action == "buy"
    cost = "the price up front" if up_front else f"{span}{_ways(plan)}"
    lead = f"Best first, with ranks in brackets. Cost is {cost}. Power is provisioned at the meter."
    time = "Time" if plan.run.ends else "Mean answer"
    columns = ("Accelerator", "Count", time, "Cost", "Energy", "Power", "Racks")
    blocks: list[Block] = [Paragraph(lead), Table(columns, [_choice_row(choice, up_front) for choice in plan.choices])]
    return Section("Choice of hardware", [*blocks, Bullets(notes)] if notes else blocks)
