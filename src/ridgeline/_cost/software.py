"""How a training stack or a serving engine compares with the benchmarks that the curves were fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.operators import Kernel
from ridgeline._spec.hardware import Accelerator

_MOST_RESERVE_SHARE = 0.05  # of memory: small parts have small runtimes


@dataclass(frozen=True, kw_only=True)
class Software:
    """The defaults are the benchmarks themselves."""

    matrix_speed: Values = 1.0
    attention_speed: Values = 1.0
    expert_speed: Values = 1.0
    expert_skew: Values = 0.0  # the busiest rank's extra tokens, for each doubling of expert-parallel ranks
    narrow_speed: Values = 1.0  # of products in 8 bits or fewer
    quantized_speed: Values = 1.0  # of products that widen or rescale their weights as they read them
    vector_passes: Values = 1.0  # unfused code goes through memory several times
    weight_bandwidth: Values = 1.0  # also that of activations
    cache_bandwidth: Values = 1.0
    expert_bandwidth: Values = 1.0
    quantized_bandwidth: Values = 1.0
    packing_speed: Values = 1.0  # on a measured CPU
    direct_all_reduce: bool = False  # tensor ranks read each other's memory, where that beats NCCL
    collective_slowdown: Values = 1.0
    rank_wait_s: Values = 0.0  # at each collective, for the rank that reaches it last
    network_slowdown: Values = 1.0  # of collectives that leave the scale-up domain
    network_latency: Values = 0.0  # what those collectives wait on top, as a multiple of their own latency

    def product_speed(self, kernel: Kernel) -> Values:
        return self.matrix_speed * self.quantized_speed if kernel.quantized else self.matrix_speed

    def bandwidth(self, kernel: Kernel) -> Values:
        by_kind = {"decode": self.cache_bandwidth, "experts": self.expert_bandwidth}
        share = by_kind.get(kernel.kind, self.weight_bandwidth)
        return share * self.quantized_bandwidth if kernel.quantized else share

    def under_load(
        self, name: str, accelerator: Accelerator, constants: Constants, duty: Values = 1.0, sums_in_fp16: bool = False
    ) -> "Software":
        """Running a real model. `duty` is how much of the clock's fall under sustained arithmetic the work meets."""
        sustained = constants.get("software.sustained_share", accelerator.family)
        speed = (sustained * constants.get("software.part_speed", accelerator.key)) ** duty
        if _sums_at_half_rate(accelerator):
            # Sums in fp16 get the whole rate. Sums in fp32 stay clear of the power limit, and near their peak.
            speed = speed * (2 if sums_in_fp16 else 1 / constants.get("kernels.matrix_efficiency", accelerator.family))
        return replace(
            self,
            matrix_speed=self.matrix_speed * speed,
            attention_speed=self.attention_speed * speed,
            expert_speed=constants.get("software.expert_speed", name),
        )


def _sums_at_half_rate(accelerator: Accelerator) -> bool:
    """GeForce cards sum in fp32, as the catalog's rates do, at half the rate of their tensor cores."""
    rates = accelerator.flops_per_s
    from_catalog = accelerator.software == "cuda" and not accelerator.measured
    return from_catalog and rates.get("int8", 0) >= 3 * rates.get("fp16", np.inf)


def runtime_reserve_bytes(accelerator: Accelerator, accelerators: int, constants: Constants) -> float:
    """Half of it is communication buffers, which an accelerator on its own does without."""
    reserve_bytes = constants.get("software.runtime_reserve_bytes") * (1 if accelerators > 1 else 0.5)
    return np.minimum(reserve_bytes, _MOST_RESERVE_SHARE * accelerator.memory_bytes)
