"""The operators that every kind of block is built from."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.footprint import Role, stored_precision
from ridgeline._cost.operators import Collective, Kernel, Operator, Product
from ridgeline._cost.work import Pass, Work
from ridgeline._spec.model import Matrix

_FLOPS_PER_VALUE = 4.0  # of a norm, an activation or a softmax, for each value read or written
# Kernels, and trips through memory over a fused kernel's, as transformers' Llama writes each. Its norm works in fp32.
_EAGER = {"norm": (7, 8.0), "rotary": (10, 5.0), "activation": (2, 5 / 3)}


def vector(name: str, values: Values, value_bytes: float, *, saved: Values = 0.0, cheap: bool = False) -> Kernel:
    """An element-wise kernel that reads and writes `values` in all, and keeps `saved` of them."""
    return Kernel(
        name=name,
        kind="vector",
        flops=_FLOPS_PER_VALUE * values,
        moved_bytes=values * value_bytes,
        saved_bytes=saved * value_bytes,
        cheap=cheap,
    )


@dataclass(frozen=True)
class Builder:
    """Builds the operators of one tower."""

    run: Pass
    work: Work
    hidden: int

    @property
    def training(self) -> bool:
        return self.work.phase == "training"

    @property
    def rows(self) -> Values:
        """Tokens that enter each matrix product."""
        return self.work.sequences * self.work.tokens / self.run.layout.cp

    @property
    def sequence_split(self) -> Values:
        return np.where(self.run.layout.sequence_parallel, self.run.layout.tp, 1.0)

    @property
    def stream_values(self) -> Values:
        """The residual stream that this accelerator holds."""
        return self.rows * self.hidden / self.sequence_split

    def vector(self, name: str, values: Values, *, saved: Values = 0.0, cheap: bool = False) -> Kernel:
        return vector(name, values, self.run.value_bytes, saved=saved, cheap=cheap)

    def native(self, name: str, values: Values, *, saved: Values = 0.0, cheap: bool = False) -> Kernel:
        return replace(self.vector(name, values, saved=saved, cheap=cheap), native=True)

    def unfused(self, kernel: Kernel, work: str) -> Kernel:
        if not self.run.eager:
            return kernel
        launches, passes = _EAGER[work]
        return replace(kernel, launches=launches * kernel.launches, moved_bytes=passes * kernel.moved_bytes)

    def norm(self, values: Values | None = None) -> Kernel:
        """Unfused, it keeps its input in fp32 and, if its weights train, the normalized values."""
        run, of_stream = self.run, values is None
        values = self.stream_values if values is None else values
        copies = 4 / run.value_bytes + (not run.lora_rank) if run.eager else 1
        cheap = run.redoes_vectors and of_stream
        return self.unfused(self.vector("norm", 2 * values, saved=copies * values, cheap=cheap), "norm")

    def residual(self, values: Values | None = None) -> Kernel:
        values = self.stream_values if values is None else values
        return replace(self.native("residual", 3 * values), purpose="residual")

    def activation(self, values: Values, gated: bool) -> Kernel:
        inputs = (2 if gated else 1) * values
        if not gated:
            return self.native("activation", inputs + values, saved=inputs, cheap=self.run.redoes_vectors)
        saved = inputs + self.run.eager * values  # unfused, the activated gate is kept too
        kernel = self.vector("activation", inputs + values, saved=saved, cheap=self.run.redoes_vectors)
        return self.unfused(kernel, "activation")

    def tensor_sum(self, needed: Values = 1.0) -> list[Operator]:
        """An all-reduce or, with sequence parallelism, an all-gather before the block and a reduce-scatter after."""
        layout, size_bytes = self.run.layout, self.rows * self.hidden * self.run.value_bytes
        split = layout.sequence_parallel
        return [
            Collective(
                name="tensor parallel",
                operation=operation,
                size_bytes=size_bytes,
                group="tensor",
                ranks=layout.tp,
                repeat=needed * used,
            )
            for operation, used in (("all_reduce", 1 - split), ("all_gather", split), ("reduce_scatter", split))
            if np.any(used)
        ]

    def shape(self, matrix: Matrix, rows: Values, ways: Values, batch: Values = 1) -> Product:
        return Product(
            rows=rows,
            depth=matrix.inputs / (ways if matrix.split == "inputs" else 1),
            columns=matrix.outputs / (ways if matrix.split == "outputs" else 1),
            batch=batch,
        )

    def project(self, matrix: Matrix, *, keeps_input: bool = True) -> list[Operator]:
        """A projection of the tokens, split over the tensor ranks as the matrix declares."""
        rows = self.rows / (self.sequence_split if matrix.split == "none" else 1)
        shape = self.shape(matrix, rows, self.run.layout.tp)
        kept = 1 / self.sequence_split if matrix.split == "outputs" else 1.0
        return self.multiply(matrix, shape, "dense", kept if keeps_input else 0.0)

    def multiply(self, matrix: Matrix, shape: Product, role: Role, kept: Values = 1.0) -> list[Operator]:
        """A product with weights, and what its number format and LoRA add. `kept` is the share of its input saved."""
        run, value_bytes = self.run, self.run.value_bytes
        stored = stored_precision(run.model, run.precision, role, matrix.stored)
        arithmetic = stored.arithmetic if stored.quantized else run.wide_arithmetic
        narrow = arithmetic in ("fp8", "fp4", "int8")
        input_bytes = stored.stored_bytes if narrow else value_bytes
        inputs, outputs = shape.batch * shape.rows * shape.depth, shape.batch * shape.rows * shape.columns
        weights = shape.batch * shape.depth * shape.columns
        adapted = matrix.adapted_outputs(run.lora_targets) if run.lora_rank and role == "dense" else []
        saved_bytes = kept * inputs * input_bytes if adapted or not run.lora_rank else 0.0
        if adapted and run.casts_for_adapters:
            saved_bytes = len(adapted) * inputs * value_bytes
        product = Kernel(
            name=matrix.name if role != "expert" else f"expert {matrix.name}",
            kind="experts" if role == "expert" else "matrix",
            flops=shape.flops,
            moved_bytes=weights * stored.stored_bytes + inputs * input_bytes + outputs * value_bytes,
            arithmetic=arithmetic,
            shape=shape,
            saved_bytes=saved_bytes,
            cheap_bytes=saved_bytes if run.redoes_vectors and role != "head" else 0.0,
            weights="frozen" if run.lora_rank else "trained",
            quantized=stored.quantized,
            expert_ranks=run.layout.ep if role == "expert" else 1,
        )
        operators: list[Operator] = [product]
        if narrow:  # training also writes the transpose, for the backward pass
            written = input_bytes * (2 if self.training else 1)
            operators.append(vector("quantize", inputs, value_bytes + written))
        elif stored.quantized and self.training:
            operators.append(vector("dequantize", weights, stored.stored_bytes + value_bytes))
        if adapted:
            operators += self._adapter(shape, len(adapted), sum(adapted) / matrix.outputs)
        return operators

    def _adapter(self, shape: Product, parts: int, share: float) -> list[Operator]:
        """On `parts` of a matrix, which have `share` of its outputs. Fused, they are one pair of products."""
        run, rank = self.run, self.run.lora_rank or 0
        launches, reads = (parts, parts) if run.eager else (1, 1)
        down, up = replace(shape, columns=rank * parts), replace(shape, depth=rank, columns=share * shape.columns)
        inputs, outputs = shape.rows * shape.depth, up.rows * up.columns
        served = run.served_adapters
        touched = served * (1 - (1 - 1 / served) ** shape.rows) if served else 0.0
        products = [
            Kernel(
                name="lora",
                kind="matrix",
                flops=side.flops,
                moved_bytes=(values + touched * side.depth * side.columns) * run.value_bytes,
                arithmetic=run.wide_arithmetic,
                shape=side,
                weights="trained",
                launches=launches,
            )
            for side, values in ((down, reads * inputs), (up, outputs))
        ]
        if not run.eager:
            return [*products, replace(self.residual(outputs), name="lora")]
        # The result is scaled before it is added, and for fp32 adapters each input is cast up and back.
        casts = run.casts_for_adapters
        values = 5 * outputs + 6 * casts * parts * inputs
        return [*products, replace(self.vector("lora", values), launches=parts * (2 + 2 * casts))]
