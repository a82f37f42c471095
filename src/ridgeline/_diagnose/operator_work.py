"""An operator's recorded inputs as the cost model's counts: its FLOPs, and the bytes that it cannot avoid moving."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ridgeline._cost.graph.backward import backward
from ridgeline._cost.graph.feed_forward import experts_touched
from ridgeline._cost.graph.parts import vector
from ridgeline._cost.operators import Kernel, Kind, Product
from ridgeline._evidence.traces.operator_inputs import OperatorFamily, OperatorInputs, TensorInput, family_of

_ARITHMETIC = {"bfloat16": "bf16", "half": "fp16", "float8": "fp8", "signed char": "int8", "float": "fp32"}
_CAUSAL_ARGUMENT = {"flash": 11, "efficient": 11, "cudnn": 14}  # of the backward operators; 5 going forward
_NUMBERS = re.compile(r"\d{1,9}")


class _Uncountable(ValueError):
    """The inputs are not those that the operator is known to take."""


def _tensors(inputs: OperatorInputs, *places: int) -> list[TensorInput]:
    found = [tensor for place in places if (tensor := inputs.tensors[place])]
    if len(found) < len(places):
        raise _Uncountable
    return found


def _arithmetic(tensor: TensorInput) -> str:
    if not (name := next((name for word, name in _ARITHMETIC.items() if tensor.dtype.startswith(word)), None)):
        raise _Uncountable
    return name


def _multiplying(inputs: OperatorInputs, kind: Kind, shape: Product, moved_bytes: float, like: TensorInput) -> Kernel:
    name, arithmetic = inputs.name, _arithmetic(like)
    return Kernel(name=name, kind=kind, flops=shape.flops, moved_bytes=moved_bytes, arithmetic=arithmetic, shape=shape)


def _product(inputs: OperatorInputs) -> Kernel:
    left, right = _tensors(inputs, *((1, 2) if "add" in inputs.name else (0, 1)))
    (*batch, rows, depth), (*_, inner, columns) = left.shape, right.shape
    if depth != inner:
        raise _Uncountable
    shape = Product(rows=rows, depth=depth, columns=columns, batch=math.prod(batch))
    result_bytes = math.prod(batch) * rows * columns * max(left.element_bytes, 2)
    moved_bytes = left.size_bytes + right.size_bytes + result_bytes
    return _multiplying(inputs, "matrix", shape, moved_bytes, left)


def _experts(inputs: OperatorInputs) -> Kernel:
    """Tokens are taken to choose evenly among the experts that this device holds."""
    hidden, up, down, weights = _tensors(inputs, 0, 1, 2, 3)
    (tokens, width), (experts, up_columns, up_depth), top_k = hidden.shape, up.shape, weights.shape[1]
    if top_k > experts:
        raise _Uncountable
    touched = float(experts_touched(experts, top_k, tokens, 1))
    columns = up_columns * (1 + down.elements / up.elements)  # a count of values, even where two share a byte
    shape = Product(rows=tokens * top_k / touched, depth=width, columns=columns, batch=touched)
    moved_bytes = touched / experts * (up.size_bytes + down.size_bytes) + 2 * hidden.size_bytes
    narrow = up.dtype.startswith("float8") and up_depth == width
    return _multiplying(inputs, "experts", shape, moved_bytes, up if narrow else hidden)


def _positions(sizes: Sequence[int], window: Sequence[int], values: Sequence[str]) -> int:
    """Of a convolution's result. One stride, padding or dilation stands for every axis."""
    settings = ([int(number) for number in _NUMBERS.findall(text)] for text in values)
    strides, paddings, dilations = (found * len(sizes) if len(found) == 1 else found for found in settings)
    axes = zip(sizes, window, strides, paddings, dilations, strict=True)
    return math.prod(
        (size + 2 * pad - spread * (reach - 1) - 1) // stride + 1 for size, reach, stride, pad, spread in axes
    )


def _convolution(inputs: OperatorInputs) -> Kernel:
    if inputs.name.endswith("backward"):
        gradient, image, weight = _tensors(inputs, 0, 1, 2)
        transposed, positions = inputs.values[7], math.prod(gradient.shape[2:])
        passes = _NUMBERS.findall(inputs.values[10].replace("True", "1").replace("False", "0"))[:2].count("1")
    else:
        image, weight = _tensors(inputs, 0, 1)
        transposed, passes = inputs.values[6], 1
        positions = _positions(image.shape[2:], weight.shape[2:], inputs.values[3:6])
    if transposed != "False" or not passes or positions <= 0:
        raise _Uncountable
    filters, rows = weight.shape[0], image.shape[0] * positions
    shape = Product(rows=rows, depth=weight.elements // filters, columns=filters, batch=passes)
    moved_bytes = passes * (image.size_bytes + weight.size_bytes + rows * filters * image.element_bytes)
    return _multiplying(inputs, "convolution", shape, moved_bytes, image)


def _attention(inputs: OperatorInputs) -> Kernel:
    going_back = inputs.name.endswith("backward")
    query, key, value = _tensors(inputs, *((1, 2, 3) if going_back else (0, 1, 2)))
    place = next((place for word, place in _CAUSAL_ARGUMENT.items() if word in inputs.name), 5)
    (*heads, queries, head_size), keys = query.shape, key.shape[-2]
    seen = float(keys)
    if inputs.values[place] == "True":  # query i sees the first i keys
        ramp = min(queries, keys)
        seen = (ramp * (ramp + 1) / 2 + (queries - ramp) * keys) / queries
    shape = Product(rows=queries, depth=head_size, columns=seen, batch=math.prod(heads))
    moved_bytes = 2 * query.size_bytes + key.size_bytes + value.size_bytes
    scores = _multiplying(inputs, "attention" if queries > 1 else "decode", shape, moved_bytes, query)
    forward = replace(scores, flops=shape.flops * (1 + value.shape[-1] / head_size))
    return next(one for one in backward([forward], 0) if isinstance(one, Kernel)) if going_back else forward


def _vector(inputs: OperatorInputs, writes_a_result: bool) -> Kernel:
    tensors = [tensor for tensor in inputs.tensors if tensor]
    if writes_a_result:
        tensors.append(max(tensors, key=lambda tensor: tensor.size_bytes))
    values = sum(tensor.elements for tensor in tensors)
    return vector(inputs.name, values, sum(tensor.size_bytes for tensor in tensors) / values)


_COUNTERS: dict[OperatorFamily | None, Callable[[OperatorInputs], Kernel]] = {
    "product": _product,
    "experts": _experts,
    "convolution": _convolution,
    "attention": _attention,
    "elementwise": lambda inputs: _vector(inputs, writes_a_result=True),
    "copy": lambda inputs: _vector(inputs, writes_a_result=False),
    "fused": lambda inputs: _vector(inputs, writes_a_result=False),  # Inductor passes its results as arguments
}


def counted(inputs: OperatorInputs) -> Kernel | None:
    """None where the trace lacks a shape or a setting that the count needs."""
    try:
        return _COUNTERS[family_of(inputs.name)](inputs)
    except (ValueError, LookupError, ZeroDivisionError):
        return None
