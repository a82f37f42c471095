"""The shapes and types that `record_shapes` writes, for the operators whose work can be counted from them."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import msgspec

OperatorFamily = Literal["product", "experts", "convolution", "attention", "elementwise", "copy", "fused"]

_ELEMENTWISE = (
    "add sub rsub mul div pow neg sqrt rsqrt exp tanh sigmoid relu gelu silu clamp clamp_min threshold addcmul "
    "addcdiv lerp masked_fill softmax _softmax log_softmax _log_softmax layer_norm native_layer_norm batch_norm "
    "native_dropout gelu_backward silu_backward threshold_backward sigmoid_backward tanh_backward "
    "_softmax_backward_data _log_softmax_backward_data native_layer_norm_backward native_batch_norm_backward "
    "cudnn_batch_norm_backward miopen_batch_norm_backward"
)
_FAMILIES: tuple[tuple[OperatorFamily, re.Pattern[str]], ...] = (
    ("product", re.compile(r"aten::(mm|addmm|bmm|baddbmm|_scaled_mm|_int_mm|_addmm_activation)")),
    ("experts", re.compile(r"\w+::(in|out)place_fused_experts")),
    ("convolution", re.compile(r"aten::convolution(_backward)?")),
    ("attention", re.compile(r"aten::(scaled_dot_product_attention|_scaled_dot_product_[a-z]+_attention_backward)")),
    ("elementwise", re.compile(rf"aten::({'|'.join(_ELEMENTWISE.split())})_?")),
    ("copy", re.compile(r"aten::copy_")),
    ("fused", re.compile(r"triton_(poi|red|per)_\w+")),
)
_ELEMENT_BYTES = (  # the first that a type's name contains
    (("complexdouble",), 16),
    (("double", "long", "int64", "complexfloat"), 8),
    (("half", "16", "short"), 2),
    (("8", "byte", "char", "bool"), 1),
    (("float", "int"), 4),
)
_MOST_DIMENSIONS = 16
_MOST_ELEMENTS = 2**53


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[int, ...]
    dtype: str  # in lower case, as in "bfloat16"
    element_bytes: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements * self.element_bytes


@dataclass(frozen=True)
class OperatorInputs:
    name: str
    tensors: tuple[TensorInput | None, ...]  # one for each argument: None unless it is a tensor with dimensions
    values: tuple[str, ...]  # the other arguments as text, where the trace has them


def family_of(name: str) -> OperatorFamily | None:
    return next((family for family, pattern in _FAMILIES if pattern.fullmatch(name)), None)


def element_bytes(dtype: object) -> int | None:
    name = str(dtype).lower().removeprefix("c10::")
    return next((width for words, width in _ELEMENT_BYTES if any(word in name for word in words)), None)


def _tensor(shape: object, dtype: str) -> TensorInput | None:
    if type(shape) is not list or not 0 < len(shape) < _MOST_DIMENSIONS or not (width := element_bytes(dtype)):
        return None
    if any(type(size) is not int or not 0 < size < _MOST_ELEMENTS for size in shape):
        return None
    tensor = TensorInput(tuple(shape), dtype.lower().removeprefix("c10::"), width)
    return tensor if tensor.elements < _MOST_ELEMENTS else None


def decode_inputs(name: str, shapes: bytes, dtypes: bytes, values: bytes) -> OperatorInputs | None:
    try:
        pairs = zip(msgspec.json.decode(shapes, type=list), msgspec.json.decode(dtypes, type=list[str]), strict=True)
        texts = msgspec.json.decode(values, type=list[str] | None) or []
        return OperatorInputs(name, tuple(_tensor(*pair) for pair in pairs), tuple(texts))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
