"""Why a pipeline cannot run on a kind of node."""

from dataclasses import dataclass
from typing import Literal

from ridgeline._base import show


@dataclass(frozen=True)
class PipelineRefusal:
    """A figure is None where the code does not rest on it."""

    code: Literal["accelerator-memory", "host-memory", "accelerators"]
    needed_bytes: float | None = None  # for each accelerator
    memory_bytes: float | None = None  # of one
    accelerators: int | None = None  # that were given

    def __str__(self) -> str:
        if self.code == "accelerators":
            given = show.plural(self.accelerators or 0, "accelerator")
            return f"Its replicas and spares take more than the {given} given."
        if self.code == "host-memory":
            return f"Offloading needs {show.gib(self.needed_bytes)} of host memory each, which its node lacks."
        needs, has = show.gib(self.needed_bytes), show.gib(self.memory_bytes)
        return f"It needs {needs} at least, and each accelerator has {has}."
