"""What each engine's flags mean. It undoes what `launch/engines.py` writes."""

import math
import re
from collections.abc import Callable

from ridgeline._base.units import GIB, MIB
from ridgeline._serving.configs.reading import PoolReading, whole_number
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.launch.refusals import Role
from ridgeline._spec.config_facts import ConfigKey
from ridgeline._spec.model import Model

_DTYPES = {"half": "fp16", "float16": "fp16", "bfloat16": "bf16", "float": "fp32", "float32": "fp32"}
_QUANTIZERS = {  # in order
    "mxfp4": "mxfp4",
    "mxfp8": "mxfp8",
    "fp4": "fp4",
    "fp8|^modelopt$": "fp8",
    "int8": "int8",
    "awq|gptq|marlin|wna16": "int4",
    "bitsandbytes": "nf4",
}
_CACHES = {"^fp8|^q8_0$": "fp8", "fp4": "fp4", "^q4_": "int4", "^f32$": "fp32"}
_TRTLLM_GRAPH_SEQUENCES = 128  # unless it is told
_USUAL_CACHES = ("auto", "bf16", "bfloat16", "f16", "float16")
_ROLES: dict[str, Role] = {"prefill": "prefill", "decode": "decode", "kv_producer": "prefill", "kv_consumer": "decode"}
_TRTLLM_ROLES: dict[Role, str] = {
    "prefill": "prefill|context|ctx",
    "decode": "decode|generation|(?<![a-z])gen(?![a-z])",
}


def _matched(patterns: dict[str, str], text: str) -> str | None:
    return next((name for pattern, name in patterns.items() if re.search(pattern, text.lower())), None)


def _precision(pool: PoolReading, model: Model) -> None:
    """With a quantized checkpoint, these flags only choose its kernels."""
    dtype, method = pool.text("dtype", "precision"), pool.text("quantization", "precision")
    if model.precision.quantized:
        return
    if dtype and dtype != "auto" and dtype not in _DTYPES:
        pool.unpriced("dtype")
    pool.sets("precision", _DTYPES.get(dtype or ""), "dtype")
    if method and method.lower() != "none":
        pool.sets("precision", precision := _matched(_QUANTIZERS, method), "quantization")
        if precision is None:
            pool.unpriced("quantization", model.precision.name)


def _cache_precision(pool: PoolReading, name: str) -> None:
    if (text := pool.text(name, "kv_precision")) and text not in _USUAL_CACHES:
        pool.sets("kv_precision", precision := _matched(_CACHES, text), name)
        if precision is None:
            pool.unpriced(name)


def _count(pool: PoolReading, option: str, name: str, among: int = 1) -> int | None:
    """A count that the engine divides `among` some ranks or stages."""
    if (count := pool.whole(name, option)) is not None:
        pool.sets(option, max(count // among, 1), name)
    return count


def _tokens(pool: PoolReading, name: str) -> ConfigKey | None:
    """0 for `auto` or -1."""
    if (key := pool.key(name)) is None or (text := pool.text(name)) is None:
        return None
    return ConfigKey(key.file, key.key, 0 if text in ("auto", "-1", "0") else pool.whole(name))


def _drafts(pool: PoolReading, name: str, *with_it: str) -> None:
    """No file says how many drafts are kept, so without that they are priced as off."""
    if (tokens := pool.whole(name, "speculative_tokens", least=0)) is None:
        return
    pool.accept(*with_it)
    if "acceptance" in pool.flags or "acceptance" in pool.call.place.priced_with:
        pool.sets("speculative_tokens", tokens, name)
    elif tokens:
        pool.unpriced(name, "off, without --acceptance")


def _experts(pool: PoolReading, model: Model, name: str, ranks: int) -> None:
    """They are priced on one rank or on all."""
    if (size := pool.whole(name, "ep") or 1) > 1 and model.experts:
        pool.sets("ep", ranks, name)
        if size != ranks:
            pool.unpriced(name, str(ranks))


def _attention_ranks(pool: PoolReading, model: Model, name: str, ranks: int) -> int:
    """The ranks that are priced: a model without experts has no such layout."""
    if ranks > 1 and not model.experts:
        pool.unpriced(name)
        return 1
    pool.sets("attention_dp", ranks, name)
    return ranks


def _offload(pool: PoolReading, name: str, unit_bytes: float) -> None:
    if size := pool.number(name, "kv_offload"):
        pool.sets("kv_offload", f"{size * unit_bytes:.0f} B", name)


def _adapters(pool: PoolReading, slots: str, usual: int, for_base: int = 0) -> None:
    """Each slot is priced as in use."""
    if pool.switch("enable-lora") or pool.key("lora-paths"):
        pool.accept("lora-modules", "lora-paths", "lora-target-modules", *pool.under("lora-modules."))
        count = max((pool.whole(slots, "adapters") or usual) - for_base, 1)
        pool.sets("adapters", count, next(name for name in (slots, "enable-lora", "lora-paths") if pool.key(name)))
        _count(pool, "lora_rank", "max-lora-rank")


def _embeds(pool: PoolReading, model: Model, name: str, *values: str) -> None:
    if (text := pool.text(name)) and text.lower() in values and model.kind == "decoder":
        pool.sets("embed", True, name)


def _vllm_switch(pool: PoolReading, option: str, feature: str) -> None:
    pool.sets(option, pool.switch(f"enable-{feature}"), f"enable-{feature}")
    pool.sets(option, False if pool.switch(f"disable-{feature}") else None, f"disable-{feature}")


def _vllm_role(pool: PoolReading) -> None:
    """Older manifests give both pools `kv_both`, and only their names tell them apart."""
    role = _ROLES.get(pool.text("disaggregation-mode") or "")  # this and the next are Dynamo's
    role = role or next((_ROLES[each] for each in ("prefill", "decode") if pool.switch(f"is-{each}-worker")), None)
    transfer = pool.under("kv-transfer-config")
    stated = pool.call.keys.get("kv-transfer-config.kv-role")
    named = [each for each in ("prefill", "decode") if transfer and each in pool.call.place.name.lower()]
    pool.role = role or _ROLES.get(str(stated and stated.value)) or (_ROLES[named[0]] if len(named) == 1 else None)
    if pool.role:
        pool.accept(*transfer)


def _vllm_offload(pool: PoolReading, ranks: int) -> None:
    """By its own flag, or as a connector: alone, or chained to another."""
    _offload(pool, "kv-offloading-size", GIB / ranks)
    for name in pool.under("kv-transfer-config.kv-connector-extra-config."):
        said = f"{name} {pool.call.keys[name].value}"
        if size := re.search(r"cpu.bytes.to.use\W+(\d{1,15})\b", said):
            pool.accept(*pool.under("kv-transfer-config"))
            pool.sets("kv_offload", f"{int(size[1]) // ranks} B", name)


def _vllm(pool: PoolReading, model: Model) -> None:
    tp, pp = _count(pool, "tp", "tensor-parallel-size") or 1, _count(pool, "pp", "pipeline-parallel-size") or 1
    ranks = pool.whole("data-parallel-size", "attention_dp" if model.experts else "replicas") or 1
    if model.experts:
        pool.sets("attention_dp", ranks, "data-parallel-size")
    else:
        pool.copies, ranks = ranks, 1
    if pool.switch("enable-expert-parallel") and model.experts:
        pool.sets("ep", tp * ranks, "enable-expert-parallel")
    _precision(pool, model)
    _cache_precision(pool, "kv-cache-dtype")
    _count(pool, "max_num_seqs", "max-num-seqs", among=pp)
    _count(pool, "max_num_batched_tokens", "max-num-batched-tokens")
    _vllm_switch(pool, "chunked_prefill", "chunked-prefill")
    _vllm_switch(pool, "prefix_caching", "prefix-caching")
    share = pool.number("gpu-memory-utilization", "gpu_memory_utilization")
    pool.sets("gpu_memory_utilization", share, "gpu-memory-utilization")
    drafter = ("speculative-config.model", "speculative-config.method", "spec-model", "spec-method")
    for name in ("speculative-config.num-speculative-tokens", "spec-tokens"):
        _drafts(pool, name, *drafter)
    _vllm_offload(pool, tp * pp)
    _adapters(pool, "max-loras", 1)
    for name in ("runner", "convert", "task"):
        _embeds(pool, model, name, "pooling", "embed", "embedding")
    _vllm_role(pool)
    pool.longest = _tokens(pool, "max-model-len")


def _sglang(pool: PoolReading, model: Model) -> None:
    copies = pool.whole("dp-size", "replicas") or 1
    name = "dp-size" if pool.switch("enable-dp-attention") else "attn-dp-size"
    pool.copies = 1 if name == "dp-size" else copies
    ranks = _attention_ranks(pool, model, name, pool.whole(name, "attention_dp") or 1)
    every, pp = _count(pool, "tp", "tp-size", among=ranks) or 1, _count(pool, "pp", "pp-size") or 1
    if every % ranks and "tp" not in pool.flags:
        raise pool.refusal(name, f"a divisor of the tensor size, {every}")
    _experts(pool, model, "ep-size", every)
    _precision(pool, model)
    _cache_precision(pool, "kv-cache-dtype")
    _count(pool, "max_num_seqs", "max-running-requests", among=ranks * pp)
    if (pool.whole("chunked-prefill-size", "max_num_batched_tokens", least=-1) or 0) < 0:
        pool.sets("chunked_prefill", False, "chunked-prefill-size")
        _count(pool, "max_num_batched_tokens", "max-prefill-tokens")
    else:
        _count(pool, "max_num_batched_tokens", "chunked-prefill-size", among=ranks)
    pool.sets("prefix_caching", False if pool.switch("disable-radix-cache") else None, "disable-radix-cache")
    share = pool.number("mem-fraction-static", "gpu_memory_utilization")
    pool.sets("gpu_memory_utilization", share, "mem-fraction-static")
    drafter = ("algorithm", "draft-model-path", "eagle-topk", "num-draft-tokens")
    _drafts(pool, "speculative-num-steps", *(f"speculative-{part}" for part in drafter))
    if "hicache-size" in pool.call.keys and pool.switch("enable-hierarchical-cache"):
        _offload(pool, "hicache-size", 1e9)
    _adapters(pool, "max-device-loras", 8, for_base=1)
    _embeds(pool, model, "is-embedding", "true")
    pool.role = _ROLES.get(pool.text("disaggregation-mode") or "")
    pool.longest = _tokens(pool, "context-length")


def _trtllm_graphs(pool: PoolReading) -> None:
    """They are priced for every batch."""
    padded = pool.switch("cuda-graph-config.enable-padding")
    sizes = [int(size) for size in re.findall(r"\d{1,9}", pool.text("cuda-graph-config.batch-sizes") or "")]
    most = pool.whole("cuda-graph-config.max-batch-size", least=0) or max(sizes, default=_TRTLLM_GRAPH_SEQUENCES)
    sequences = pool.whole("max-batch-size", "max_num_seqs") or ENGINES["trtllm"].batching.max_num_seqs
    if not padded or most < sequences:
        key = ConfigKey(str(pool.call.place.file), "cuda_graph_config", f"up to {most}" if padded else "not padded")
        pool.leaves_out(key, "padded graphs up to the batch limit")


def _trtllm_role(pool: PoolReading) -> None:
    """Its proxy tells the pools apart by their addresses, so without a flag only a name says which this is."""
    names = [pool.text("disaggregation-mode"), pool.text("server-role")]  # the first is Dynamo's
    if transfer := pool.under("cache-transceiver-config"):
        names += [pool.call.place.name, pool.call.options_name, pool.call.place.file.name]
    for name in filter(None, names):
        roles = [role for role, sign in _TRTLLM_ROLES.items() if re.search(sign, name.lower())]
        pool.role = roles[0] if len(roles) == 1 else None
        if pool.role or name in ("agg", "pd", "prefill_and_decode"):
            pool.accept(*transfer)
            return


def _trtllm(pool: PoolReading, model: Model) -> None:
    every = pool.whole("tp-size", "tp") or 1
    ranks = _attention_ranks(pool, model, "enable-attention-dp", every if pool.switch("enable-attention-dp") else 1)
    _count(pool, "tp", "tp-size", among=ranks)
    _count(pool, "pp", "pp-size")
    _experts(pool, model, "ep-size", every)
    _precision(pool, model)
    _cache_precision(pool, "kv-cache-dtype")
    _count(pool, "max_num_seqs", "max-batch-size")
    _count(pool, "max_num_batched_tokens", "max-num-tokens")
    pool.sets("chunked_prefill", pool.switch("enable-chunked-prefill"), "enable-chunked-prefill")
    reuse = "kv-cache-config.enable-block-reuse"
    pool.sets("prefix_caching", pool.switch(reuse), reuse)
    share = pool.number("free-gpu-memory-fraction", "gpu_memory_utilization")
    pool.sets("gpu_memory_utilization", share, "free-gpu-memory-fraction")
    _drafts(pool, "speculative-config.max-draft-len", *pool.under("speculative-config."))
    _offload(pool, "kv-cache-config.host-cache-size", 1)
    _trtllm_graphs(pool)
    if pool.text("backend") not in (None, "pytorch"):
        pool.unpriced("backend")
    _trtllm_role(pool)
    pool.longest = _tokens(pool, "max-seq-len")


def _llamacpp(pool: PoolReading, model: Model) -> None:
    """It deals layers to every accelerator that it sees."""
    devices = pool.call.place.accelerators or pool.call.place.priced_with.get("accelerators")
    mode = pool.text("split-mode") or "layer"
    if devices and (count := whole_number(devices)) and mode != "none":
        pool.infers("pp" if mode == "layer" else "tp", count, devices)
    if pool.text("cache-type-v") != pool.text("cache-type-k"):
        pool.unpriced("cache-type-v", "the keys are")
    _cache_precision(pool, "cache-type-k")
    slots = None if pool.text("parallel", "max_num_seqs") == "-1" else _count(pool, "max_num_seqs", "parallel")
    tokens = _count(pool, "max_num_batched_tokens", "batch-size")
    if pool.whole("ubatch-size") not in (None, tokens):
        pool.unpriced("ubatch-size")
    pool.sets("prefix_caching", pool.switch("cache-prompt"), "cache-prompt")
    _drafts(pool, "spec-draft-n-max", "spec-draft-model", "spec-type")
    _embeds(pool, model, "embeddings", "true", "1")
    layers = pool.text("n-gpu-layers") or "all"
    if layers.isdecimal() and int(layers) < model.body.layers:
        pool.unpriced("n-gpu-layers", "all")
    if pool.text("cache-ram") not in (None, "-1"):
        ranks = math.prod(int(str(each.value)) for name, each in pool.settings.items() if name in ("tp", "pp"))
        _offload(pool, "cache-ram", MIB / ranks)
    if pool.text("flash-attn") not in (None, "True", "on", "auto", "1"):
        pool.unpriced("flash-attn", "on")
    pool.cache_limit = cache = _tokens(pool, "ctx-size")
    if cache and (total := whole_number(cache)) and slots and slots > 1 and not pool.switch("kv-unified"):
        pool.longest = ConfigKey(cache.file, f"A slot's share of {cache.key} {total}", total // slots)


DIALECTS: dict[str, Callable[[PoolReading, Model], None]] = {
    "vllm": _vllm,
    "sglang": _sglang,
    "trtllm": _trtllm,
    "llamacpp": _llamacpp,
}
