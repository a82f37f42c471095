"""The precision that a checkpoint is stored in, with the scales that its quantizer adds."""

import re
from collections.abc import Callable
from dataclasses import replace

from ridgeline._base import show
from ridgeline._base.errors import suggest
from ridgeline._spec.model import Model
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.mixed import OTHER_TOWERS, formats_of_parts, stored_as
from ridgeline._spec.precision import PRECISIONS, Precision

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_SCALE_BITS = 16
_IGNORE_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "quantization.exclude_modules")


def _integers(bits: int, group: int, *, zero_bits: int, arithmetic: str = "bf16") -> Precision:
    return Precision(f"int{bits}", bits, arithmetic, (_SCALE_BITS + zero_bits) / group)


def _group(scheme: Config, row: int, default: int) -> int:
    """Weights that share a scale. -1 stands for a whole row."""
    return row if scheme.get("group_size") == -1 else scheme.size("group_size", default)


def _grouped(scheme: Config, row: int) -> Precision:
    bits = scheme.size("bits", scheme.size("w_bit", 4, most=8), most=8)
    return _integers(bits, _group(scheme, row, 128), zero_bits=bits)


def _fp8(scheme: Config, row: int) -> Precision:
    block = scheme.counts("weight_block_size", least=1)
    return replace(PRECISIONS["fp8"], metadata_bits=32 / (block[0] * block[-1] if block else row))


def _bitsandbytes(scheme: Config, row: int) -> Precision:
    if not scheme.flag("load_in_4bit", scheme.flag("_load_in_4bit")):
        return replace(PRECISIONS["int8"], metadata_bits=32 / row)
    twice = scheme.flag("bnb_4bit_use_double_quant")
    return PRECISIONS["nf4"] if twice else replace(PRECISIONS["nf4"], metadata_bits=32 / 64)


def _groups(scheme: Config, row: int) -> list[tuple[Config, Precision]]:
    groups = scheme.part("config_groups")
    found = [group for key in groups.values if (group := groups.part(key))] if groups else []
    return [(group, _group_format(group, weights, row)) for group in found if (weights := group.part("weights"))]


def _compressed_tensors(scheme: Config, row: int) -> Precision:
    if not (groups := _groups(scheme, row)):
        raise scheme.refuse("config_groups", "must describe the weights of one group at least")
    return max((stored for _, stored in groups), key=lambda stored: stored.bits)


def _group_format(group: Config, weights: Config, row: int) -> Precision:
    bits, size = weights.size("num_bits", most=16), _group(weights, row, row)
    native = group.get("input_activations") is not None
    if weights.text("type") != "float":
        zero_bits = 0 if weights.flag("symmetric", True) else bits
        return _integers(bits, size, zero_bits=zero_bits, arithmetic="int8" if native else "bf16")
    name = ("mx" if size == 32 else "") + ("fp4" if bits == 4 else "fp8")
    return PRECISIONS[name] if native else replace(PRECISIONS[name], arithmetic="bf16")


def _algorithm_format(algorithm: str) -> Precision | None:
    marks = {"mxfp4": "mxfp4", "mxfp8": "mxfp8", "fp4": "fp4", "awq": "int4", "fp8": "fp8", "int8": "int8"}
    stored = next((PRECISIONS[name] for mark, name in marks.items() if mark in algorithm.lower()), None)
    return replace(stored, arithmetic="bf16") if stored and "a16" in algorithm.lower() else stored


def _modelopt(scheme: Config, row: int) -> Precision:
    algorithm = (scheme.text("quant_algo") or scheme.text("quantization.quant_algo")).lower()
    stored = _algorithm_format(algorithm)
    if stored is None and not scheme.get("config_groups"):
        scheme.notes.append(
            f"The checkpoint's quantization ({algorithm[:40]}) has no one width, and is counted as fp8."
        )
        return PRECISIONS["fp8"]
    return stored or _compressed_tensors(scheme, row)


def _quark(scheme: Config, row: int) -> Precision:
    key = "global_quant_config.weight.dtype"
    name = {"fp4": "mxfp4", "fp8": "fp8", "int8": "int8", "int4": "int4", "uint4": "int4"}
    if (stored := scheme.text(key).partition("_")[0]) not in name:
        raise scheme.wrong(key, f"one of {', '.join(name)}")
    return PRECISIONS[name[stored]]


def _mlx(scheme: Config, row: int) -> Precision:
    return _integers(scheme.size("bits", most=8), _group(scheme, row, 64), zero_bits=_SCALE_BITS)


_METHODS: dict[str, Callable[[Config, int], Precision]] = {
    "awq": _grouped,
    "gptq": _grouped,
    "auto-round": _grouped,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "quark": _quark,
    "mlx": _mlx,
    "mxfp4": lambda scheme, row: PRECISIONS["mxfp4"],
    "mxfp8": lambda scheme, row: PRECISIONS["mxfp8"],
    "eetq": lambda scheme, row: replace(PRECISIONS["int8"], arithmetic="bf16"),
}
# Some writers leave the method's name out, and are known by a key.
_TELLING_KEYS = {"quant_algo": "modelopt", "quantization": "modelopt", "load_in_4bit": "bitsandbytes", "bits": "mlx"}


def _ignored(scheme: Config) -> list[str]:
    return [name for key in _IGNORE_KEYS for name in scheme.names(key)]


def _listed_modules(scheme: Config) -> list[tuple[str, Precision]]:
    """Model Optimizer gives each module of a mixed checkpoint its own algorithm."""
    table = scheme.part("quantized_layers") or scheme.part("quantization.quantized_layers")
    named = []
    for name, entry in table.values.items() if table else ():
        algorithm = entry.get("quant_algo") if isinstance(entry, dict) else None
        if not (stored := _algorithm_format(str(algorithm))):
            raise scheme.refuse("quantized_layers", f"gives {name[:80]!r} the unknown format {str(algorithm)[:40]!r}")
        named.append((name, stored))
    return named


def _mixed_formats(model: Model, scheme: Config, method: str, expert_dtype: str) -> dict[str, Precision]:
    """The format of each part, or nothing where the checkpoint has one format."""
    plain = PRECISIONS["bf16"]
    named = _listed_modules(scheme)
    if not named and method == "fp8" and expert_dtype == "fp4" and model.experts:
        named = [("experts", PRECISIONS["mxfp4"])]
    if named:
        return formats_of_parts(model, named, _fp8(scheme, model.body.hidden) if method == "fp8" else plain)
    groups = _groups(scheme, model.body.hidden)
    if len({stored.bits for _, stored in groups}) <= 1:
        return {}
    named = [(target, stored) for group, stored in groups for target in group.names("targets")]
    rest = next((stored for target, stored in named if target == "Linear"), plain)
    formats = formats_of_parts(model, named + [(name, plain) for name in _ignored(scheme)], rest)
    if any(stored.quantized for stored in formats.values()):
        return formats
    scheme.notes.append("The checkpoint mixes precisions. Every quantized matrix is counted at the widest.")
    return {}


def _with_formats(model: Model, formats: dict[str, Precision], scheme: Config) -> Model:
    parts = [f"{part} in {stored.name}" for part, stored in formats.items() if stored.quantized]
    scheme.notes.append(f"The checkpoint mixes precisions, and is counted as stored: {show.listing(parts)}.")
    return stored_as(model, formats)


def _spares_attention(scheme: Config, layers: int) -> bool:
    """Whether the language model's attention is left unquantized: by one pattern, or by name in most layers."""
    names = [name.rstrip(".*$") for name in _ignored(scheme) if not OTHER_TOWERS.search(name)]
    numbers = {tuple(re.findall(r"\d+", name)) for name in names if name.endswith(("self_attn", "q_proj", "q_b_proj"))}
    return () in numbers or len(numbers) > layers / 2


def with_precision(model: Model, *configs: Config) -> Model:
    """`configs` are a wrapper's and its text model's; the first to declare a thing is believed."""
    dtype = next(filter(None, (config.text("dtype") for config in configs)), "").removeprefix("torch.")
    parts = (config.part(key) for config in configs for key in ("quantization_config", "compression_config"))
    scheme = next((part for part in parts if part and part.values), None)
    experts_only = any(config.family.quantizes_experts_only for config in configs)
    if scheme is None:
        return replace(model, precision=PRECISIONS[_DTYPES.get(dtype, "bf16")], quantizes_experts_only=experts_only)
    implied = next((method for key, method in _TELLING_KEYS.items() if key in scheme.values), "")
    method = scheme.text("quant_method").lower() or implied
    if method not in _METHODS:
        raise scheme.refuse("quant_method", f"{method[:40]!r} is unknown", suggest(method[:40], _METHODS))
    expert_dtype = next(filter(None, (config.text("expert_dtype") for config in (scheme, *configs))), "")
    if formats := _mixed_formats(model, scheme, method, expert_dtype):
        return _with_formats(model, formats, scheme)
    spared = _spares_attention(scheme, model.body.layers)
    return replace(
        model,
        precision=_METHODS[method](scheme, model.body.hidden),
        quantizes_experts_only=experts_only or (model.experts > 0 and spared),
        quantizes_attention=not spared,
    )
