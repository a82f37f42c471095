"""Where a step's time and memory go, and the layouts and sizes that were passed over."""

from ridgeline._base import show
from ridgeline._report.render.document import Bars, Block, Paragraph, Section, Table
from ridgeline._report.train.words import layout_text, split_text
from ridgeline._training.advice import PAYING_SPEEDUP, efficiencies, pins_of, stops_paying_at
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.memory import host_room_bytes
from ridgeline._training.search import Estimate

_MEMORY_ITEMS = {"optimizer": "optimizer state", "allocator": "fragmentation", "runtime": "runtime reserve"}


def step_section(estimate: Estimate) -> Section:
    bars = [
        (name, share, f"{show.duration(estimate.breakdown_s[name])}, {show.percent(share)}")
        for name, share in estimate.breakdown.items()
        if share >= 0.0005
    ]
    return Section("Step time", [Bars(bars)], "if-room")


def memory_section(estimate: Estimate) -> Section:
    capacity, cluster = estimate.setup.cluster.accelerator.memory_bytes, estimate.setup.cluster
    scale = max(capacity, estimate.peak_memory_bytes)
    items = [(_MEMORY_ITEMS.get(name, name), size) for name, size in estimate.memory_bytes.items() if size]
    bars = [(name, size / scale, show.gib(size)) for name, size in items]
    bars.append(
        ("peak", estimate.peak_memory_bytes / scale, f"{show.gib(estimate.peak_memory_bytes)} of {show.gib(capacity)}")
    )
    blocks: list[Block] = [Bars(bars)]
    if estimate.host_bytes:
        host = f"{show.gib(estimate.host_bytes)} of the {show.gib(host_room_bytes(cluster))} that the job can use"
        blocks.append(Paragraph(f"Each node's host memory holds {host}."))
    return Section("Peak memory per accelerator", blocks, "if-room")


def runners_up_section(answer: TrainingAnswer) -> Section:
    best, others = answer.best, answer.runners_up
    rows = [
        (
            layout_text(other.layout),
            show.duration(other.step_s),
            f"{other.step_s / best.step_s - 1:+.1%}",
            show.gib(other.peak_memory_bytes),
        )
        for other in others
    ]
    blocks: list[Block] = [Table(("Layout", "Step", "Change", "Memory"), rows)] if rows else []
    if any(other.step_s < best.step_s for other in others):
        blocks.append(Paragraph("A slightly faster layout loses if it nearly fills memory or needs more sharding."))
    return Section("Other layouts", blocks, "if-room")


def scaling_section(answer: TrainingAnswer) -> Section:
    points = answer.scaling
    if len(points) < 2:
        return Section("Scaling", [])
    columns = {
        "Count": [f"{point.setup.cluster.accelerators:,}" for point in points],
        "Parallelism": [split_text(point.layout) for point in points],
        "Step": [show.duration(point.step_s) for point in points],
    }
    if answer.best.run_s:
        columns["Run"] = [show.duration(point.run_s) for point in points]
    if answer.cost(answer.best).total_usd:
        columns["Cost"] = [show.money(answer.cost(point).total_usd) for point in points]
    columns["MFU"] = [show.percent(point.mfu) for point in points]
    columns["Efficiency"] = [show.percent(efficiency) for efficiency in efficiencies(points)]
    most, limit = points[-1].setup.cluster.accelerators, stops_paying_at(points)
    ending = (
        f"Beyond {show.plural(limit, 'accelerator')}, a doubling buys less than {PAYING_SPEEDUP} times the speed."
        if limit
        else f"Doubling still pays at {most:,} accelerators."
    )
    if pins_of(answer.found):
        ending += " Your layout flags hold only at the size that you asked for."
    table = Table(list(columns), list(zip(*columns.values(), strict=True)))
    return Section("Strong scaling", [table, Paragraph(f"The global batch stays the same. {ending}")], "if-room")
