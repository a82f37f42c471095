"""The size of what a diffusion model makes."""

from ridgeline._spec.diffusion_model import DiffusionModel


def canvas_text(model: DiffusionModel) -> str:
    canvas = model.canvas
    return f"{canvas.width}x{canvas.height}" + (f" and {canvas.frames} frames" if model.makes_video else "")
