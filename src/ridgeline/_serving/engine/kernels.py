"""The shared graph's operators as an engine runs them: what it fuses, and how its kernels compare with tuned ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.graph import forward
from ridgeline._cost.kernels import native_format
from ridgeline._cost.ledger import Ledger
from ridgeline._cost.network.direct import has_direct_all_reduce
from ridgeline._cost.operators import Collective, Operator
from ridgeline._cost.price import price
from ridgeline._cost.software import Software
from ridgeline._cost.work import Pass, Work
from ridgeline._serving.engine.profiles import engine_of, kv_precision, running_precision
from ridgeline._serving.engine.replica import Replica
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.layout import Layout
from ridgeline._spec.model import Experts


class EngineKernels:
    """Sizes may be arrays, and constants may be columns of trial values."""

    def __init__(self, replica: Replica, constants: Constants) -> None:
        self.replica, self.constants, self.engine = replica, constants, engine_of(replica)
        self.accelerator = replica.node.accelerator
        self.cluster = build_cluster(replica.node, replica.accelerators, replica.network_bytes_per_s)
        # Data-parallel attention ranks always share the experts.
        ep = replica.tp * replica.attention_dp if replica.attention_dp > 1 else replica.ep
        self.run = Pass(
            model=replica.loaded_model,
            layout=Layout(tp=replica.tp, pp=replica.pp, ep=ep, dp=replica.attention_dp),
            precision=running_precision(replica),
            kv_bytes=kv_precision(replica).bits / 8,
            flash=self.engine.flash,
            routing_spread=constants.get("serving.routing_spread"),
            lora_rank=replica.lora_rank if replica.adapters else None,
            served_adapters=replica.adapters,
        )

    def of_engine(self, name: str) -> float:
        return self.constants.get(f"serving.{name}", self.engine.name)

    def of_family(self, name: str) -> float:
        """A measured machine's rates need no correction."""
        return 1.0 if self.accelerator.measured else self.constants.get(f"serving.{name}", self.accelerator.family)

    def _unit_limit(self) -> Values:
        """Plain loads keep few bytes in flight, so the compute units cannot fill a very fast memory."""
        accelerator = self.accelerator
        bulk_loads = self.engine.bulk_loads and accelerator.kind != "cpu"
        if bulk_loads or accelerator.measured or not accelerator.compute_units:
            return 1.0
        units_bytes_per_s = accelerator.compute_units * self.constants.get("serving.unit_bytes_per_s")
        return np.minimum(units_bytes_per_s / accelerator.memory_bytes_per_s, 1.0)

    @cached_property
    def software(self) -> Software:
        accelerator, constants, limit = self.accelerator, self.constants, self._unit_limit()
        narrow_cache = self.run.kv_bytes == 1 and native_format(accelerator, "fp8") == "fp8"
        narrow_attention = constants.get("serving.narrow_attention_speed") if narrow_cache else 1.0
        own_cpu_kernels = accelerator.kind == "cpu" and self.engine.runtime == "native"
        build_speed = self.of_engine("cpu_build_speed") if own_cpu_kernels else 1.0
        return Software(
            matrix_speed=self.of_engine("matrix_speed") * build_speed,
            attention_speed=self.of_engine("attention_speed") * narrow_attention * build_speed,
            expert_skew=constants.get("serving.expert_skew"),
            narrow_speed=self.of_engine("narrow_speed"),
            quantized_speed=self.of_engine(f"{self.scaling}_speed") if self.scaling else 1.0,
            vector_passes=self.of_engine("vector_passes"),
            weight_bandwidth=self.of_engine("weight_bandwidth") * limit,
            cache_bandwidth=self.of_engine("cache_bandwidth") * limit,
            expert_bandwidth=self.of_engine("expert_bandwidth") * limit,
            quantized_bandwidth=self.of_engine(f"{self.scaling}_bandwidth") if self.scaling else 1.0,
            packing_speed=self.of_engine("packing_speed") if accelerator.cpu_kernels else 1.0,
            direct_all_reduce=has_direct_all_reduce(accelerator, self.replica.tp),
            collective_slowdown=self.of_engine("collective_slowdown"),
            rank_wait_s=self.of_engine("rank_wait_s") * np.log2(self.replica.accelerators),
        ).under_load(self.engine.name, accelerator, constants, constants.get("serving.duty"), self.engine.sums_in_fp16)

    @cached_property
    def scaling(self) -> str | None:
        """What products do to quantized weights beyond reading them. Expert models' fp8 has a scale for each block."""
        precision, blocks = self.run.precision, self.replica.model.body.blocks
        if precision.quantized and precision.arithmetic == "bf16":
            return "widening"
        has_experts = any(isinstance(block.sublayer, Experts) for block in blocks)
        return "block_scale" if precision.name == "fp8" and has_experts else None

    def _fused(self, operator: Operator) -> Operator:
        if isinstance(operator, Collective):
            return operator
        if operator.purpose == "residual":  # the next norm adds it, and so reads the sum from no memory
            return replace(operator, launches=0, moved_bytes=operator.moved_bytes * 2 / 3)
        if operator.kind == "vector":
            unfused_share = self.of_engine("unfused_share") * self.of_family("family_unfused")
            return replace(operator, launches=operator.launches * unfused_share)
        if operator.part == "head" and self.engine.head_bits and self.run.precision.quantized:
            bits = max(self.engine.head_bits, self.run.precision.bits)
            return replace(operator, moved_bytes=operator.moved_bytes * bits / 16)
        return operator

    def _transfers(self, work: Work) -> list[Operator]:
        replica, rows = self.replica, work.sequences * work.tokens
        logits = rows if work.logits is None else work.sequences * work.logits
        gather = Collective(
            name="logits",
            operation="all_gather",
            size_bytes=logits * replica.model.vocabulary * self.run.value_bytes,
            group="tensor",
            ranks=replica.tp,
            part="head",
        )
        send = Collective(
            name="pipeline",
            operation="send",
            size_bytes=rows * replica.model.body.hidden * self.run.value_bytes / replica.tp,
            group="pipeline",
            ranks=replica.pp,
            stride=replica.tp * replica.attention_dp,
            repeat=replica.pp - 1,
        )
        return [gather, send] if self.run.model.head else [send]

    def ledger(self, work: Work) -> Ledger:
        operators = [*map(self._fused, forward(self.run, work)), *self._transfers(work)]
        return price(operators, self.cluster, self.constants, self.software)
