"""One replica as flags of xDiT 0.7."""

from ridgeline._base.shell import spelled
from ridgeline._diffusion.batch import Sampling, Split
from ridgeline._diffusion.fleet import DiffusionFleet
from ridgeline._diffusion.splits import is_even


def xdit_lacks(split: Split, sampling: Sampling) -> str | None:
    if split.cfg_parallel > 1 and not sampling.model.xdit_splits_guidance:
        return "run this model's guided passes side by side. For a fleet that it can start, set cfg_parallel to 1"
    if not is_even(sampling, split):
        return f"split this size among {split.sequence_ranks} ranks, which must divide {sampling.model.even_units:,}"
    return None


def xdit_flags(fleet: DiffusionFleet, sampling: Sampling) -> list[str] | None:
    """None for a replica that xDiT cannot start."""
    software = fleet.pipeline.batches[0].cluster.accelerator.software
    if software not in ("cuda", "rocm") or xdit_lacks(fleet.layout, sampling):
        return None
    split, canvas = fleet.layout, sampling.model.canvas
    flags: dict[str, str | int] = {
        "--ulysses_degree": split.ulysses,
        "--ring_degree": split.ring,
        "--use_cfg_parallel": split.cfg_parallel > 1,
        "--fully_shard_degree": split.weight_shards > 1 and split.weight_shards,
        "--use_torch_compile": sampling.compiled,
        "--use_fp8_gemms": sampling.precision.name == "fp8",
        "--enable_model_cpu_offload": sampling.offload == "model",
        "--enable_group_cpu_offload": sampling.offload == "layers",
        "--width": canvas.width,
        "--height": canvas.height,
        "--num_frames": sampling.model.makes_video and canvas.frames,
        "--num_inference_steps": sampling.steps,
        "--guidance_scale": f"{sampling.guidance:g}",
    }
    return spelled(flags)
