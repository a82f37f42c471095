"""What a diffusion pipeline needs of memory: its transformer, its text encoders and its VAE."""

from dataclasses import dataclass, replace
from typing import cast

from ridgeline._cost.constants import Constants
from ridgeline._diffusion.batch import Batch, Sampling, Split
from ridgeline._diffusion.pipelines import passes_of
from ridgeline._plan.model_memory import Holder, Needs, PipelineOutline, model_needs
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.commands import MemoryFlags
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.hardware import Node
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.precision import PRECISIONS

_MOST_RANKS = 32
_AS_A_PIPELINE = (
    "Only the transformer is trained. To run, several accelerators divide its weights and the tokens, and each"
    " has the text encoders, in bf16, and the VAE. No measured run backs a pipeline's memory."
)


@dataclass(frozen=True, kw_only=True)
class DiffusionNeeds(Needs):
    """Several accelerators share the tokens and the transformer's weights. Each has the encoders and the VAE."""

    passes: int
    offload: str

    def _batch(self, node: Node, count: int) -> Batch:
        model = cast(DiffusionModel, self.model)
        sampling = Sampling(model=model, steps=1, passes=self.passes, precision=self.precision, offload=self.offload)
        split = Split(ring=count, weight_shards=count)
        return Batch(sampling, split, self.sequences, build_cluster(node, count), self.constants)

    def inference_bytes(self, node: Node, count: int = 1) -> dict[str, float | None]:
        held = self._batch(node, count).memory_bytes
        return {"weights" if name == "transformer" else name: size for name, size in held.items()}

    def holder(self, node: Node) -> Holder:
        batches = (self._batch(node, 2**power) for power in range(_MOST_RANKS.bit_length()))
        batch = next((each for each in batches if each.fits), None)
        needed, used_bytes = (batch.split.accelerators, batch.peak_bytes) if batch else (None, None)
        return replace(super().holder(node), needed=needed, used_bytes=used_bytes)

    def fitting_changes(self, node: Node) -> dict[tuple[str, str | int], int]:
        changed = {("offload", kind): replace(self, offload=kind) for kind in ("model", "layers")}
        changed = changed if node.accelerator.host_link_bytes_per_s else {}
        for precision in (PRECISIONS["fp8"], PRECISIONS["nf4"]):
            changed["precision", precision.name] = self.stored_as(precision)
        now = self.holder(node).needed
        counts = {flag: needs.holder(node).needed for flag, needs in changed.items()}
        return {flag: count for flag, count in counts.items() if count and (now is None or count < now)}


def diffusion_needs(model: DiffusionModel, asked: MemoryFlags, node: Node, constants: Constants) -> DiffusionNeeds:
    model = cast(DiffusionModel, at_size(model, asked.size, asked.frames, asked.text_tokens))
    canvas, passes = model.canvas, passes_of(model, asked.guidance)
    encoders = sum(encoder.parameters for encoder in model.encoders)
    needs = replace(
        model_needs(model, asked, node, constants),
        pipeline=PipelineOutline(canvas, model.latent_tokens, encoders, passes, asked.offload, model.transformers),
        shape={"size": f"{canvas.width}x{canvas.height}", "frames": canvas.frames if model.makes_video else None},
        usual_rate="10/h" if model.makes_video else "1",
        running=_AS_A_PIPELINE,
    )
    return DiffusionNeeds(**vars(needs), passes=passes, offload=asked.offload)
