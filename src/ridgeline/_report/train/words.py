"""How the training report spells layouts, hardware and changes."""

from ridgeline._base import show
from ridgeline._base.shell import flag_of, own_flags
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.layout import Layout
from ridgeline._training.advice import JobChange
from ridgeline._training.search import Estimate


def split_text(layout: Layout) -> str:
    axes = layout.describe()
    return " ".join(f"{axis}{axes[axis]}" for axis in ("tp", "cp", "pp", "dp", "ep") if axes[axis] > 1) or "one device"


def layout_text(layout: Layout) -> str:
    axes = layout.describe()
    parts = [split_text(layout), f"micro-batch {axes['micro_batch']}"]
    parts += [f"{axes['virtual_stages']} virtual stages"] if axes["virtual_stages"] > 1 else []
    parts += [axes["sharding"]] if axes["sharding"] != "none" else []
    parts += [f"{axes['recompute']} recompute"] if axes["recompute"] != "none" else []
    return ", ".join(parts)


def change_text(change: JobChange) -> str:
    """As the flags to type."""
    if all(value is None for value in change.flags.values()):
        names = ("no_sequence_parallel" if name == "sequence_parallel" else name for name in change.flags)
        return f"leave out {show.listing(map(flag_of, names))}"
    return own_flags(change.flags)


def hardware_text(estimate: Estimate) -> str:
    cluster = estimate.setup.cluster
    return f"{cluster.accelerators:,} x {cluster.accelerator.key}"


def range_text(ends_s: tuple[float, float]) -> str:
    return " to ".join(map(show.duration, ends_s))


def part_of(estimate: Estimate) -> str:
    return estimate.setup.cluster.accelerator.key


def hour_unit(estimate: Estimate) -> str:
    return "GPU-hour" if estimate.setup.cluster.accelerator.kind == "gpu" else "chip-hour"


def work_unit(estimate: Estimate) -> str:
    model = estimate.setup.model
    clips = isinstance(model, DiffusionModel) and model.makes_video
    return "tokens" if estimate.tokens_per_s else "clips" if clips else "images"


def throughput_text(estimate: Estimate) -> str:
    return show.count(estimate.tokens_per_s or estimate.samples_per_s)
