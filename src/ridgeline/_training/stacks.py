"""Training stacks: what each does by default, and how fast it runs."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from ridgeline._base.files import DATA
from ridgeline._cost.constants import Constants
from ridgeline._cost.software import Software
from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.model import Model


@dataclass(frozen=True)
class Stack:
    """`_data/stacks.toml` explains the fields."""

    name: str
    aliases: Sequence[str] = ()
    gradient_bytes: float = 2
    reduced_bytes: float = 2
    narrow_halves_gradients: bool = False
    tuned_attention: bool = False
    caches_gathered: bool = False
    balances_stages: bool = False
    keeps_weight_shards: bool = False
    gathered_layers: float = 2
    autograd_gradients: bool = False
    foreach_optimizer: bool = False
    flattens_gradients: bool = False
    holds_input_gradients: bool = False
    like: str | None = None
    measured_as: str | None = None
    release: str | None = None
    lora_targets: Sequence[str] = PROJECTIONS
    loss: str = "plain"
    optimizer: str = "adamw"
    master_weights: str = "usually"
    activation_offload: bool = False
    fused_kernels: bool = True
    context_exchange: str = "ring"
    savers: Mapping[str, Sequence[str | bool]] = field(default_factory=dict, compare=False)
    lacks: Sequence[str] = ()
    expert_architectures: Sequence[str] | None = None
    launcher: str | None = None

    def splits_experts(self, model: Model) -> bool:
        return self.expert_architectures is None or model.architecture in self.expert_architectures

    @property
    def profile(self) -> str:
        """Whose constants and measured runs it has."""
        return self.measured_as or self.like or self.name

    def constant(self, name: str, constants: Constants) -> float:
        return constants.get(f"training.{name}", None if self.name == "generic" else self.profile)

    def software(self, cluster: Cluster, constants: Constants, kernel: str = "flash") -> Software:
        """`kernel` is the attention's."""
        accelerator, domains = cluster.accelerator, max(cluster.accelerators / cluster.domain, 1)
        # Every collective waits for the worst link, and a larger job has more links to draw it from.
        worst_link = domains ** self.constant("network_scaling", constants)
        if kernel in ("fa3", "fp8") or (self.tuned_attention and kernel not in ("fa2", "sdpa")):
            attention = constants.get("training.tuned_attention_speed")
            if kernel == "fp8" and "fp8" in accelerator.flops_per_s:
                attention = attention * constants.get("training.narrow_attention_speed")
        else:
            attention = constants.get("training.portable_attention", accelerator.family)
            attention = attention * self.constant("attention_speed", constants)
        return Software(
            attention_speed=attention,
            narrow_speed=constants.get("training.narrow_speed", accelerator.family),
            network_latency=self.constant("network_latency", constants),
            vector_passes=self.constant("vector_passes", constants),
            network_slowdown=self.constant("network_slowdown", constants) * worst_link,
        ).under_load(self.profile, accelerator, constants)


@cache
def stacks() -> dict[str, Stack]:
    entries = tomllib.loads((DATA / "stacks.toml").read_text(encoding="utf-8"))
    for entry in entries.values():
        entry["lacks"] = [*entries.get(entry.get("like"), {}).get("lacks", ()), *entry.get("lacks", ())]
    for entry in entries.values():
        entry["lacks"] += entry.pop("lacks_alone", ())
    own = {"aliases": (), "launcher": None}
    return {name: Stack(name, **entries.get(entry.get("like"), {}) | own | entry) for name, entry in entries.items()}


def find_stack(name: str) -> Stack:
    """An unknown stack keeps its name, so that it can be calibrated, and gets the generic profile."""
    plain = name.strip().lower().replace("_", "-")
    known = (stack for stack in stacks().values() if plain in (stack.name, *stack.aliases))
    return next(known, Stack(plain))
