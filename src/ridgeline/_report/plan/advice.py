"""What to change, and what not to bother with."""

import shlex

from ridgeline._base import show
from ridgeline._base.rerun import Setting, Settings
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import Plan, Remedy
from ridgeline._report.plan.money import paying
from ridgeline._report.plan.words import fleet_text, limit_name, run_time_text, signed
from ridgeline._report.render.document import Block, Bullets, Code, Paragraph, Section

_SAME = 0.01
_MOST_REMEDIES, _MOST_WAYS_OUT = 2, 5  # in a short answer


def _pace(speedup: float | None) -> str | None:
    if speedup is None or abs(speedup - 1) < _SAME:
        return None if speedup is None else "the same speed"
    if not 1e-3 < speedup < 1e3:
        return f"over 1,000x {'faster' if speedup > 1 else 'slower'}"
    return f"{show.number(speedup)}x as fast" if speedup > 1 else f"{show.number(1 / speedup)}x as long"


def equipment_text(remedy: Remedy) -> str:
    """To follow the rerun's cost."""
    if remedy.equipment_usd is None:
        return ""
    basis = " at an assumed price" if remedy.assumptions else ""
    return f", plus {show.money(remedy.equipment_usd)} of equipment{basis}"


def _price(base: Run, remedy: Remedy, comparable: bool) -> str:
    money = remedy.run.money
    if money.total_usd is None:
        return f"no price on this basis{equipment_text(remedy)}"
    way, before = money.chosen, base.money.chosen
    binds = ""
    if way and way.commit_usd and not money.bears_commitment and way.commit_usd != (before and before.commit_usd):
        binds = f", with {show.money(way.commit_usd)} {'up front' if way.name == 'owned' else 'committed'}"
    if not (comparable and money.is_paid_like(base.money)):
        return f"{show.money(money.total_usd)} {paying(money)}{binds}{equipment_text(remedy)}"
    change = f" ({signed(remedy.cost_change)})" if remedy.cost_change else ""
    return f"{show.money(money.total_usd)}{change}{binds}{equipment_text(remedy)}"


def remedy_text(base: Run, remedy: Remedy) -> str:
    run = remedy.run
    comparable = base.fits_memory and base.facility.fits and not (base.job.overloaded or run.job.overloaded)
    paced = comparable and abs((remedy.speedup or 1.0) - 1) >= _SAME
    took = run_time_text(run.wall_s) + (f" ({_pace(remedy.speedup)})" if paced else "")
    if not run.ends:
        took = fleet_text(run) if run.job.overloaded else f"{took} on {fleet_text(run)}"
    elif run.cluster.accelerators != base.cluster.accelerators and "cluster.accelerators" not in remedy.settings:
        took += f" on {show.plural(run.cluster.accelerators, 'accelerator')}"
    text = f"{remedy.change}: {took}, {_price(base, remedy, comparable)}"
    if not run.feasible:
        text += f"; but {show.clause(run.refusals[0].reason)}"
    elif run.bottleneck != (base.bottleneck if base.feasible else "compute"):
        text += f"; {limit_name(run)} limits next"
    return f"{text}. {show.opening(remedy.caveat)}." if remedy.caveat else f"{text}."


def _useless(base: Run, remedy: Remedy) -> str:
    if remedy.futility == "refused":
        return show.clause(remedy.run.refusals_beyond(base)[0].reason)
    if remedy.futility == "slower":
        held, held_before = (run.stages["memory"].demand or 0.0 for run in (remedy.run, base))
        smaller = f", though it needs only {show.gib(held)}" if held < 0.8 * held_before else ""
        return f"{_pace(remedy.speedup)}{smaller}"
    if remedy.futility == "dear":
        return f"only {_pace(remedy.speedup)}, for {show.percent(remedy.cost_change)} more"
    return f"changes nothing here, because {limit_name(base)} limits"


def _no_help(plan: Plan) -> Bullets:
    """Changes that fail for one reason share a line."""
    changes: dict[str, list[str]] = {}
    for remedy in plan.no_help:
        changes.setdefault(_useless(plan.run, remedy), []).append(show.clause(remedy.change))
    return Bullets([f"{show.opening(show.listing(some, 'or'))}: {why}." for why, some in changes.items()])


def set_flags(settings: Settings) -> str:
    def typed(value: Setting) -> str:
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return " ".join(f"--set {shlex.quote(f'{key}={typed(value)}')}" for key, value in settings.items())


def _stuck(run: Run) -> Paragraph:
    stuck = "makes it feasible. Ease what it misses, or try other hardware with --on"
    return Paragraph(f"No change that was tried {'gains 1%' if run.feasible else stuck}.")


def best_remedies_section(plan: Plan) -> Section | None:
    """The first few, but for the one that follows the verdict."""
    texts = [remedy_text(plan.run, remedy) for remedy in plan.remedies if remedy is not plan.dominant]
    if not plan.run.feasible:
        most = min(sum(remedy.run.feasible for remedy in plan.remedies) + 1, _MOST_WAYS_OUT)
        return Section("What would work", [Bullets(texts[: max(most, _MOST_REMEDIES)]) if texts else _stuck(plan.run)])
    texts = texts[:_MOST_REMEDIES]
    if plan.run.bottleneck != "compute":  # where faster accelerators are the tempting mistake
        texts += _no_help(plan).items[:_MOST_REMEDIES]
    return Section("What to do", [Bullets(texts)], "if-room") if texts else None


def remedies_section(plan: Plan, *, flags: bool = False) -> Section:
    run = plan.run
    lead = "Each is a rerun" + ("" if run.ends else f": mean time, and cost over {show.term(run.money.horizon_s)}")
    if run.feasible:
        lead += f". {show.opening(limit_name(run))} still limits, unless it says otherwise"
    blocks: list[Block] = [Paragraph(f"{lead}."), Bullets([remedy_text(run, remedy) for remedy in plan.remedies])]
    if flags:
        blocks += [Paragraph("To apply each, add:"), Code("\n".join(set_flags(r.settings) for r in plan.remedies))]
    if not plan.remedies:
        blocks = [_stuck(run)]
    if plan.no_help:
        blocks += [Paragraph("What would not help:"), _no_help(plan)]
    return Section("What to do", blocks)
