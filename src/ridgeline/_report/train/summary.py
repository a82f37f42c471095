"""The verdict of `train`, the figures behind it, and the choices that the reader has."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.units import GIB, HOUR_S
from ridgeline._cost.calibration import calibration_notes
from ridgeline._report.canvas import canvas_text
from ridgeline._report.prices import basis_phrase, price_sentence
from ridgeline._report.render.document import Block, Facts, Paragraph, Section, Table
from ridgeline._report.train import words
from ridgeline._report.train.launch import launch_fact
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.memory import host_room_bytes
from ridgeline._training.search import Estimate

_BOUNDS = {
    "compute": "compute-bound",
    "memory": "bound by memory bandwidth",
    "communication": "communication-bound",
    "bubble": "bound by the pipeline bubble",
    "host": "bound by host overhead",
    "transfer": "bound by host-device copies",
}
_SHORT_ROWS = 6


def _shortfall(answer: TrainingAnswer) -> str:
    best, comparison = answer.best, answer.comparison
    name, cluster = best.setup.model.name, best.setup.cluster
    need = f"{show.gib(best.peak_memory_bytes)} on an accelerator that has {show.gib(cluster.accelerator.memory_bytes)}"
    if best.shortfall == "host-memory":
        need = f"{show.gib(best.host_bytes)} of each node's host memory, and can use"
        need += f" {show.gib(host_room_bytes(cluster))}"
    if comparison.several:
        return f"{name} fits on none of these. The nearest layout, on {words.hardware_text(best)}, needs {need}."
    subject = "as written, it" if answer.config and answer.found.layouts_evaluated == 1 else "the nearest layout"
    return f"{name} does not fit on {words.hardware_text(best)}: {subject} needs {need}."


def verdict(answer: TrainingAnswer) -> str:
    best, comparison, cost = answer.best, answer.comparison, answer.cost(answer.best)
    if not best.fits:
        return _shortfall(answer)
    if answer.config and answer.config.reading.generates:
        fits = f"The training of {best.setup.model.name} fits on {words.hardware_text(best)}"
        rest = "For its time and cost, write an [rl] workload like `ridgeline plan --example rl`."
        return f"{fits}, but this job also generates, which takes most of its step and is left out here. {rest}"
    text = f"{best.setup.model.name} trains on {words.hardware_text(best)} "
    text += f"in {show.duration(best.run_s)}" if best.run_s else f"at {show.duration(best.step_s)} a step"
    if cost.price:
        usd = show.money(cost.total_usd) if cost.total_usd else f"{show.money(cost.usd_per_hour)} an hour"
        text += f", for {usd} {basis_phrase(cost.price)}"
    if not comparison.several:
        return f"{text}. It is {_BOUNDS[best.bottleneck]}."
    fastest = comparison.fastest or best
    if len(comparison.fitting) == 1:
        return f"{text}. It runs on none of the others."
    if not comparison.premiums:
        return f"{text}. {'No other has a price' if cost.usd_per_hour else 'That is the fastest; none has a price'}."
    least = "the cheapest with a price" if comparison.unpriced else "the cheapest"
    if fastest is best:
        return f"{text}. That is {least}, and the fastest."
    speedup = show.number(fastest.samples_per_s / best.samples_per_s)
    return f"{text}. That is {least}; {words.hardware_text(fastest)} is the fastest, at {speedup} times the speed."


def _batch(best: Estimate) -> str:
    batch, seq_len = int(best.setup.global_batch), int(best.setup.seq_len)
    if not best.tokens_per_s:
        model = best.setup.model
        size = f" of {canvas_text(model.canvas)}" if isinstance(model, DiffusionModel) else ""
        return f"{batch:,} {words.work_unit(best)}{size}{'' if best.job.global_batch else ' (assumed)'}"
    assumed = [name for name, given in (("count", best.job.global_batch), ("length", best.job.seq_len)) if not given]
    text = f"{show.plural(batch, 'sequence')} x {seq_len:,} = {show.count(batch * seq_len)} tokens"
    return f"{text} ({assumed[0] if len(assumed) == 1 else 'both'} assumed)" if assumed else text


def _memory(best: Estimate) -> str:
    low, high = (show.number(size / GIB) for size in best.peak_memory_range_bytes)
    capacity, verdict = show.gib(best.setup.cluster.accelerator.memory_bytes), best.memory_verdict.replace("-", " ")
    return f"{show.gib(best.peak_memory_bytes)} ({low} to {high}) of {capacity}: {verdict}"


def _recipe(best: Estimate) -> str:
    setup, recipe = best.setup, best.setup.recipe
    parts = [f"{setup.stack.name}{'' if best.job.stack else ' (assumed)'}", setup.precision.name, recipe.optimizer]
    parts += [f"LoRA rank {setup.lora_rank}"] if setup.lora_rank else []
    parts += [f"{recipe.loss} loss"] if recipe.loss in ("chunked", "fused") else []
    parts += ["CPU offload"] if setup.offload else []
    return ", ".join(parts + (["activation offload"] if recipe.activation_offload else []))


def _cost_facts(answer: TrainingAnswer) -> Iterator[tuple[str, str]]:
    best, cost = answer.best, answer.cost(answer.best)
    if cost.price is None:
        yield "Cost", "unknown: give a price with --prices FILE"
        return
    count, price = best.setup.cluster.accelerators, show.price(cost.price.usd_per_hour)
    rent = f"{count:,} x {price}/{words.hour_unit(best)}"
    if best.run_s and cost.total_range_usd:
        ends = " to ".join(map(show.money, cost.total_range_usd))
        yield "Cost", f"{rent} x {show.number(best.run_s / HOUR_S)} h = {show.money(cost.total_usd)} ({ends})"
    else:
        each = f"${show.number(cost.usd_per_million)} per million {words.work_unit(best)}"
        yield "Cost", f"{rent} = {show.money(cost.usd_per_hour)} an hour, or {each}"
    yield "Price", price_sentence(cost.price)


def answer_section(answer: TrainingAnswer, written: Sequence[Path]) -> Section:
    best, found = answer.best, answer.found
    pairs = [
        ("Layout", words.layout_text(best.layout)),
        ("Recipe", _recipe(best)),
        ("Batch", _batch(best)),
        ("Memory", _memory(best)),
    ]
    if not best.fits:
        return Section("Nearest layout" if found.layouts_evaluated > 1 else "Your layout", [Facts(pairs)])
    pairs += [
        ("Step", f"{show.duration(best.step_s)} (80% range {words.range_text(best.step_range_s)})"),
        ("Throughput", f"{words.throughput_text(best)} {words.work_unit(best)}/s, {show.percent(best.mfu)} MFU"),
    ]
    if best.run_range_s and best.steps:
        length = f"{show.duration(best.run_s)} ({words.range_text(best.run_range_s)})"
        pairs.append(("Run", f"{show.plural(best.steps, 'step')}, {length}"))
    pairs += _cost_facts(answer)
    if best.run_s:
        pairs.append(("Left out", "failures, checkpoints, spares and storage: `plan` adds them"))
    pairs += [("Constants", note.what) for note in calibration_notes(found.constants)[:1]]
    if answer.launch:
        pairs.append(("Launch", launch_fact(answer.launch, written)))
    title = f"Best of {show.plural(found.layouts_evaluated, 'layout')}, of which {found.fitting:,} fit"
    return Section(title if found.layouts_evaluated > 1 else "Your layout", [Facts(pairs)])


def _ranking_row(estimate: Estimate, answer: TrainingAnswer) -> list[str]:
    cost = answer.cost(estimate)
    price = show.price(cost.price.usd_per_hour) if cost.price else "-"
    if not estimate.fits:
        return [words.hardware_text(estimate), "does not fit", "-", "-", price, "-"]
    usd = show.money(cost.total_usd) if estimate.run_s else f"${show.number(cost.usd_per_million)}"
    return [
        words.hardware_text(estimate),
        words.split_text(estimate.layout),
        show.percent(estimate.mfu),
        f"{show.number(estimate.run_s / HOUR_S)} h" if estimate.run_s else words.throughput_text(estimate),
        price,
        usd if cost.price else "-",
    ]


def ranking_sections(answer: TrainingAnswer, *, full: bool) -> list[Section]:
    comparison, best = answer.comparison, answer.best
    if not comparison.several:
        return []
    unit = words.work_unit(best)
    speed, cost = ("Run", "Cost") if best.run_s else (f"{show.opening(unit)}/s", f"$/M {unit}")
    columns = ("Hardware", "Parallelism", "MFU", speed, f"$/{words.hour_unit(best)}", cost)
    rows = [_ranking_row(found.best, answer) for found in comparison.searches]
    rows += [[each.accelerator, "not valid", "-", "-", "-", "-"] for each in comparison.refused]
    shown = len(rows) if full else _SHORT_ROWS
    return [
        Section("Hardware, ranked", [Table(columns, rows[:shown])]),
        Section("The rest of the ranking", [Table(columns, rows[shown:])] if rows[shown:] else [], "in-full"),
    ]


def changes_section(answer: TrainingAnswer) -> Section:
    title = f"What would fit on {words.part_of(answer.best)}" if answer.comparison.several else "What would fit"
    if not answer.changes:
        return Section(title, [Paragraph("No single change does. Try a smaller model.")])
    estimates = [change.estimate for change in answer.changes]
    columns = {
        "Change": [words.change_text(change) for change in answer.changes],
        "Memory": [show.gib(each.peak_memory_bytes) for each in estimates],
        "Step": [show.duration(each.step_s) for each in estimates],
    }
    if answer.best.run_s:
        columns["Run"] = [show.duration(each.run_s) for each in estimates]
    if any(costs := [answer.cost(each).total_usd for each in estimates]):
        columns["Cost"] = [show.money(usd) if usd else "-" for usd in costs]
    blocks: list[Block] = [
        Table(list(columns), list(zip(*columns.values(), strict=True))),
        Paragraph("Each row fits by itself. LoRA, fewer bits and shorter sequences change what is trained."),
    ]
    return Section(title, blocks)
