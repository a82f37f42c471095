"""Number formats: what a weight costs to store, and the format that its arithmetic runs in."""

from dataclasses import dataclass

from ridgeline._base.errors import choose


@dataclass(frozen=True)
class Precision:
    name: str
    bits: float
    arithmetic: str  # a key of Accelerator.flops_per_s; weight-only formats compute in 16 bits
    metadata_bits: float = 0.0  # scales and zero points, for each weight

    @property
    def stored_bytes(self) -> float:
        return (self.bits + self.metadata_bits) / 8

    @property
    def activation_bytes(self) -> float:
        """Tensors between matrix products stay in 16 bits when the products use fewer."""
        return 4.0 if self.bits == 32 else 2.0

    @property
    def quantized(self) -> bool:
        return self.bits < 16


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp32", 32, "fp32"),
        Precision("tf32", 32, "tf32"),
        Precision("bf16", 16, "bf16"),
        Precision("fp16", 16, "fp16"),
        Precision("fp8", 8, "fp8", 32 / 128**2),  # an fp32 scale for each 128 x 128 block
        Precision("mxfp8", 8, "fp8", 8 / 32),  # an 8-bit exponent for each 32
        Precision("int8", 8, "int8", 16 / 4096),  # a 16-bit scale for each row
        Precision("fp4", 4, "fp4", 8 / 16),  # NVFP4: an fp8 scale for each 16
        Precision("mxfp4", 4, "fp4", 8 / 32),
        Precision("int4", 4, "bf16", 20 / 128),  # AWQ, GPTQ: a 16-bit scale and a 4-bit zero for each 128
        Precision("nf4", 4, "bf16", 8 / 64 + 32 / (64 * 256)),  # QLoRA, with double quantization
    )
}
_ALIASES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "half": "fp16", "nvfp4": "fp4"}


def find_precision(name: str, option: str | None = "precision") -> Precision:
    return PRECISIONS[choose(_ALIASES.get(name.strip().lower(), name), PRECISIONS, "precision", option)]
