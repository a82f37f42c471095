"""A program: parses commands as `sglang serve` does, and resolves them as it would on the given GPU."""

import argparse
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

from stacks.stand_ins import replace_packages

replace_packages(("triton", "torchvision", "xgrammar", "sgl_kernel", "flashinfer", "compressed_tensors", "tvm_ffi"))

from sglang.srt.arg_groups.model_override_base import resolving_view  # noqa: E402
from sglang.srt.runtime_context import override_platform  # noqa: E402
from sglang.srt.server_args import ServerArgs, prepare_server_args  # noqa: E402

SETTINGS = (
    *("model_path", "tp_size", "pp_size", "dp_size", "attn_dp_size", "ep_size", "nnodes", "dtype", "quantization"),
    *("kv_cache_dtype", "context_length", "max_running_requests", "chunked_prefill_size", "disable_radix_cache"),
    *("mem_fraction_static", "enable_metrics", "disaggregation_mode", "speculative_num_steps", "hicache_size"),
    *("max_device_loras", "max_lora_rank", "is_embedding"),
)


def resolved(words, memory_bytes):
    memory = mock.patch("sglang.srt.arg_groups.memory_hook.get_device_memory_capacity", lambda _: memory_bytes / 2**20)
    with override_platform(is_cuda=True, is_sm90=True, is_hopper_with_cuda_12_3=True, has_flashinfer=True), memory:
        arguments = prepare_server_args([*words, "--device", "cuda"])
        arguments.resolve_once()
        arguments.check_server_args()
        return {name: getattr(resolving_view(arguments), name) for name in SETTINGS}


def answer(question):
    try:
        return resolved(question["words"][2:], question["memory_bytes"])
    except (Exception, SystemExit):
        return {"refusal": traceback.format_exc(limit=-3)}


parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
answers = [answer(question) for question in json.load(sys.stdin)]
Path(sys.argv[1]).write_text(json.dumps({"flags": list(parser._option_string_actions), "answers": answers}))
