"""The size of what a diffusion model makes."""

from ridgeline._spec.diffusion_model import Canvas


def canvas_text(canvas: Canvas) -> str:
    return f"{canvas.width}x{canvas.height}" + (f" and {canvas.frames} frames" if canvas.frames > 1 else "")
