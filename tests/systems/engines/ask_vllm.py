"""A program: parses commands as `vllm serve` does, and builds the engine's config as it would on the given GPU."""

import copy
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

from stacks.stand_ins import replace_packages

replace_packages(("xgrammar", "watchfiles", "torchvision", "compressed_tensors", "vllm.vllm_flash_attn"))

import vllm.platforms  # noqa: E402
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum  # noqa: E402


class Hopper(Platform):
    _enum, device_name, device_type, dispatch_key = PlatformEnum.CUDA, "cuda", "cuda", "CUDA"
    memory_bytes = 0

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def get_device_name(cls, device_id=0):
        return "NVIDIA H100"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return cls.memory_bytes

    @classmethod
    def device_count(cls):
        return 8


vllm.platforms._current_platform = Hopper()

from vllm import _custom_ops  # noqa: E402

_custom_ops.cutlass_scaled_mm_supports_fp8 = _custom_ops.cutlass_scaled_mm_supports_block_fp8 = lambda _: True

from vllm.config import KVTransferConfig  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.connector import NixlBaseConnector, NixlConnector  # noqa: E402
from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.usage.usage_lib import UsageContext  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

registry._run_in_subprocess = lambda inspect: inspect()  # another process would lack the stand-ins
program = FlexibleArgumentParser()
parser = make_arg_parser(program.add_subparsers(dest="subparser").add_parser("serve"))


def connect(config):
    """The connector checks the layout as it is made, before it opens any link."""
    transfer = config.kv_transfer_config
    for settings in transfer.kv_connector_extra_config.get("connectors", [None]):
        own = copy.copy(config)
        own.kv_transfer_config = KVTransferConfig(**settings) if settings else transfer
        if own.kv_transfer_config.kv_connector == "NixlConnector":
            NixlBaseConnector.__init__(object.__new__(NixlConnector), own, KVConnectorRole.SCHEDULER, mock.Mock())


def resolved(words):
    arguments = program.parse_args(words)
    arguments.model = arguments.model_tag
    validate_parsed_serve_args(arguments)
    engine = AsyncEngineArgs.from_cli_args(arguments)
    config = engine.create_engine_config(UsageContext.OPENAI_API_SERVER, headless=arguments.headless)
    parallel, scheduler, cache, transfer = (
        config.parallel_config,
        config.scheduler_config,
        config.cache_config,
        config.kv_transfer_config,
    )
    if arguments.kv_transfer_config and "Nixl" in str(arguments.kv_transfer_config):
        connect(config)
    return {
        "model": config.model_config.model,
        "layout": [parallel.tensor_parallel_size, parallel.pipeline_parallel_size, parallel.data_parallel_size],
        "expert_parallel": parallel.enable_expert_parallel,
        "max_num_seqs": scheduler.max_num_seqs,
        "max_num_batched_tokens": scheduler.max_num_batched_tokens,
        "chunked": scheduler.enable_chunked_prefill,
        "prefix_caching": cache.enable_prefix_caching,
        "memory_share": cache.gpu_memory_utilization,
        "cache_dtype": cache.cache_dtype,
        "quantization": config.model_config.quantization,
        "host_bytes": transfer and transfer.kv_connector_extra_config.get("cpu_bytes_to_use"),
        "adapters": config.lora_config.max_loras if config.lora_config else 0,
        "drafts": config.num_speculative_tokens,
    }


def answer(question):
    Hopper.memory_bytes = question["memory_bytes"]
    try:
        return resolved(question["words"][1:])
    except (Exception, SystemExit):
        return {"refusal": traceback.format_exc(limit=-3)}


answers = [answer(question) for question in json.load(sys.stdin)]
Path(sys.argv[1]).write_text(json.dumps({"flags": list(parser._option_string_actions), "answers": answers}))
