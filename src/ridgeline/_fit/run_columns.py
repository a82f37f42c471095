"""The everyday headings of a table of runs: those of spreadsheets, W&B exports and the tools' own flags."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline._base.tables import Column, Columns, measures


def _parallel(short: str, *kinds: str) -> Column:
    forms = ("{} parallel", "{} parallel size", "{} parallelism", "{} model parallel size", "{} parallel degree")
    return Column((*(form.format(kind) for kind in kinds for form in forms), f"{short} size", f"{short} degree"))


def _latency(names: Sequence[str], statistic: str = "") -> Column:
    marks = [statistic] if statistic else ["", "mean", "avg", "average"]
    headings = [heading for name in names for mark in marks for heading in (f"{mark} {name}", f"{name} {mark}")]
    return Column(headings, measure=measures.MILLISECONDS)


def _tokens(*headings: str) -> Column:
    return Column(headings, measure=measures.TOKENS)


def _sequences(*headings: str) -> Column:
    return Column(headings, measure=measures.SEQUENCES)


_TTFT, _TPOT = ("ttft", "time to first token"), ("tpot", "time per output token")
_GPUS = ("gpus", "num gpus", "n gpus", "n gpu", "gpu count", "number of gpus", "total gpus", "num accelerators",
         "accelerator count", "devices", "num devices", "device count", "chips", "world size")  # fmt: skip
_KNOWN = {
    "id": Column(("run id", "run name", "run"), vague=("name", "experiment"), label=True),
    "source": Column(label=True),
    "model": Column(("model name", "model id"), likely=[("model name or path", "base model")]),
    "accelerator": Column(
        ("gpu", "gpu type", "gpu model", "gpu name", "accelerator type", "accelerator name", "device name", "chip"),
        vague=("hardware", "device"),
    ),
    "accelerators": Column(_GPUS, unless=("nodes",)),
    "ranks": Column((*_GPUS, "nranks", "num ranks")),
    "nodes": Column(("num nodes", "nnodes", "node count", "number of nodes")),
    "per_node": Column(("gpus per node", "accelerators per node", "nproc per node", "ranks per node")),
    "node_network_gbps": Column(("node network", "network bandwidth"), measure=measures.GIGABITS_PER_S),
    "precision": Column(("dtype", "data type"), likely=[("torch dtype", "mixed precision")], vague=("quantization",)),
    "stack": Column(("training stack",), vague=("framework", "trainer", "library")),
    "seq_len": Column(
        ("sequence length", "seq length", "sequence len"),
        likely=[("max seq len", "max seq length", "max sequence length", "context length", "context len")],
        measure=measures.TOKENS,
    ),
    "global_batch": _sequences("global batch size", "gbs", "total batch size", "effective batch size",
                               "global bs", "batch size global"),
    "micro_batch": _sequences(
        "micro batch size", "mbs", "micro bs", "per device train batch size", "train micro batch size per gpu"
    ),
    "tp": _parallel("tp", "tensor"),
    "pp": _parallel("pp", "pipeline"),
    "cp": _parallel("cp", "context"),
    "ep": _parallel("ep", "expert"),
    "virtual_stages": Column(("vpp", "vp", "virtual pipeline model parallel size", "virtual pipeline stages")),
    "sharding": Column(("zero stage", "zero", "sharding strategy", "zero optimization stage")),
    "recompute": Column(
        ("recomputation", "activation recompute", "recompute granularity", "activation checkpointing",
         "gradient checkpointing")
    ),
    "sequence_parallel": Column(("sequence parallelism",)),
    "loss_kernel": Column(("loss type",)),
    "compiled": Column(("torch compile", "compile")),
    "optimizer": Column(("optim",)),
    "offload": Column(("cpu offload",)),
    "lora_rank": Column(("lora r",)),
    "step_s": Column(
        ("step time", "time per step", "iteration time", "iter time", "time per iteration", "step duration",
         "elapsed time per iteration", "train step time", "avg step time", "mean step time", "median step time",
         *(f"{unit}/{step}" for unit in ("s", "sec", "seconds", "ms") for step in ("step", "it", "iter", "iteration"))),
        measure=measures.SECONDS,
    ),
    "peak_memory_gib": Column(
        ("peak memory", "peak mem", "max memory", "peak gpu memory", "max reserved", "max memory reserved"),
        vague=("memory",),
        measure=measures.GIBIBYTES,
    ),
    "outcome": Column(vague=("status", "state", "result")),
    "per_gpu_batch": _sequences("per gpu batch size", "batch per gpu", "batch size per gpu"),
    "input_size": Column(("image size", "resolution")),
    "samples_per_s": Column(
        ("images/s", "img/s", "images/sec", "images per second", "train samples per second"),
        vague=("throughput",),
        measure=measures.SAMPLES_PER_S,
    ),
    "operation": Column(("collective",), vague=("op",)),
    "bytes": Column(("message size", "msg size"), vague=("size",), measure=measures.BYTES),
    "time_us": Column(vague=("time", "latency", "duration"), measure=measures.MICROSECONDS),
    "engine": Column(("inference engine", "serving engine"), vague=("backend", "framework", "server")),
    "engine_version": Column(vague=("version",)),
    "kv_precision": Column(("kv cache dtype", "kv dtype", "kv cache precision")),
    "attention_dp": Column(("attention dp size", "dp attention size")),
    "concurrency": Column(("max concurrency", "concurrent requests", "concurrent users", "clients"), vague=("users",)),
    "rate_rps": Column(("request rate", "arrival rate"), vague=("rate", "qps", "rps"), measure=measures.REQUESTS_PER_S),
    "requests": Column(("num prompts", "num requests")),
    "input_tokens": _tokens("prompt tokens", "input length", "input len", "isl", "prompt length", "prompt len"),
    "output_tokens": _tokens("completion tokens", "output length", "output len", "osl", "generated tokens"),
    "max_batch": Column(("max num seqs", "max batch size", "max running requests")),
    "max_batched_tokens": _tokens("max num batched tokens", "max num tokens"),
    "replicas": Column(("num replicas", "replica count")),
    "prefix_caching": Column(("enable prefix caching",)),
    "chunked_prefill": Column(("enable chunked prefill",)),
    "prefix_tokens": _tokens("prefix length", "prefix len", "shared prefix"),
    "speculative_tokens": _tokens("num speculative tokens"),
    "acceptance": Column(("acceptance rate",)),
    "output_tokens_per_s": Column(
        ("output throughput", "output token throughput", "generation throughput", "output tok/s"),
        measure=measures.TOKENS_PER_S,
    ),
    "ttft_ms": _latency(_TTFT),
    "tpot_ms": _latency(_TPOT),
    "ttft_p99_ms": _latency(_TTFT, "p99"),
    "tpot_p99_ms": _latency(_TPOT, "p99"),
    "power_w": Column(("power", "power draw", "gpu power"), measure=measures.WATTS),
}  # fmt: skip


def run_columns(names: Sequence[str]) -> Columns:
    """A setting that a table lacks takes its default, and a measurement that it lacks is not scored."""
    optional = ["id", "source", *(["nodes"] if "accelerators" in names else [])]
    settings = {name: replace(_KNOWN.get(name, Column()), defaulted=True) for name in names}
    return settings | {name: _KNOWN[name] for name in optional}
