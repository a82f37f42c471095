"""What an accelerator draws, from how hard its memory and its arithmetic units work."""

from dataclasses import dataclass

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._spec.hardware import Accelerator

_CORNER = 8  # kernels draw unevenly, so some meet the limit before their mean does


@dataclass(frozen=True, kw_only=True)
class Activity:
    """What one accelerator does in a step or an iteration."""

    seconds: Values
    waiting_s: Values  # of those, with no kernel to run
    flops: Values
    moved_bytes: Values
    scaling_s: Values = 0.0  # in passes that widen or rescale quantized weights


def idle_draw(constants: Constants) -> float:
    """Of the TDP, with a model loaded and nothing to do."""
    return constants.get("power.idle_draw")


def busy_draw(activity: Activity, arithmetic: str, accelerator: Accelerator, constants: Constants) -> Values:
    """Of the TDP, on average. The accelerator keeps to its TDP by lowering its clock."""
    awake, memory, products = (
        constants.get(f"power.{name}_draw", accelerator.family) for name in ("awake", "memory", "arithmetic")
    )
    demand_s = (
        memory * activity.moved_bytes / accelerator.memory_bytes_per_s
        + products * activity.flops / accelerator.flops_per_s[native_format(accelerator, arithmetic)]
        + constants.get("power.scaling_draw") * activity.scaling_s
    )
    working_s = activity.seconds - activity.waiting_s
    wanted = awake + demand_s / working_s
    drawn = wanted / (1 + wanted**_CORNER) ** (1 / _CORNER)
    return (drawn * working_s + awake * activity.waiting_s) / activity.seconds
