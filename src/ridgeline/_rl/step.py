"""One step of RL: who generates, who learns, and how their phases add up or overlap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import weights_bytes
from ridgeline._cost.ledger import total
from ridgeline._cost.network.collectives import collective_s
from ridgeline._cost.overlap import together_s
from ridgeline._cost.power import idle_draw
from ridgeline._rl.generation import Generation
from ridgeline._rl.learning import Learner
from ridgeline._spec.hardware import Cluster
from ridgeline._training.step import accelerator_power_w

Phase = Literal["generation", "scoring", "log_probabilities", "reference", "training", "critic", "weights"]
_GENERATING: tuple[Phase, ...] = ("generation", "scoring")
_LEARNING: tuple[Phase, ...] = ("log_probabilities", "reference", "training", "critic")


@dataclass(frozen=True, eq=False)
class RlStep:
    """While fitting, the constants of the area `rl` are columns of trial values, and so are the times."""

    cluster: Cluster
    generation: Generation
    learner: Learner
    colocated: bool
    off_policy_steps: int
    constants: Constants

    def _slowdown(self, part: Literal["generation", "trainer"]) -> float:
        return self.learner.rl.slowdown(part, self.constants)

    @cached_property
    def sending_s(self) -> Values:
        """Every tensor is gathered whole, and each rank of the engine keeps its slice."""
        replica, count = self.generation.generator.replica, self.cluster.accelerators
        size_bytes = weights_bytes(replica.model, replica.precision)
        wire_s = collective_s("all_gather", size_bytes, count, 1, self.cluster, self.constants) if count > 1 else 0.0
        return wire_s + size_bytes / self.constants.get("rl.load_bytes_per_s")

    @cached_property
    def phases_s(self) -> dict[Phase, Values]:
        learner, get = self.learner, self.constants.get
        rl, slowdown = learner.rl, self._slowdown("trainer")
        forward_s = total(learner.forward_s.values()) * slowdown
        training_s = rl.updates * learner.update.step_s * slowdown
        return {
            "generation": self.generation.seconds * self._slowdown("generation")
            + rl.job.tool_time / self.generation.batches,
            "scoring": rl.job.reward_time,
            "log_probabilities": rl.job.rescore * forward_s,
            "reference": rl.reference * forward_s,
            "training": training_s,
            "critic": rl.critic * (forward_s + training_s),
            "weights": self.sending_s + learner.swapping_s(self.colocated, get("rl.swap_bytes_per_s")),
        }

    @property
    def generating_s(self) -> Values:
        return total(self.phases_s[name] for name in _GENERATING)

    @property
    def learning_s(self) -> Values:
        return total(self.phases_s[name] for name in _LEARNING)

    @cached_property
    def step_s(self) -> Values:
        """With stale answers the pools work at once. Steps vary, so each sometimes waits for the other."""
        sides = self.generating_s, self.learning_s
        return self.phases_s["weights"] + (together_s(*sides) if self.off_policy_steps else total(sides))

    @property
    def range_s(self) -> tuple[Values, Values]:
        get = self.constants.get
        return self.step_s / np.exp(get("rl.range_below")), self.step_s * np.exp(get("rl.range_above"))

    @property
    def fits(self) -> bool:
        return bool(self.learner.fits(self.colocated)) and self.generation.generator.holds_the_longest

    @property
    def limiting_phase(self) -> Phase:
        """The longest, on the side that the other waits for."""
        slower = _GENERATING if self.generating_s > self.learning_s else _LEARNING
        names = (*slower, "weights") if self.off_policy_steps else tuple(self.phases_s)
        return max(names, key=lambda name: float(self.phases_s[name]))

    @property
    def _shares(self) -> tuple[float, float]:
        """Of all accelerators: those that generate, and those that learn."""
        count = self.cluster.accelerators
        return self.generation.accelerators / count, self.learner.setup.cluster.accelerators / count

    @property
    def tail_s(self) -> float:
        """What the spread of lengths adds to generation."""
        generation = self.generation
        return (generation.seconds - generation.even_s) * self._slowdown("generation")

    @cached_property
    def breakdown_s(self) -> dict[Category, float]:
        """The step as the mean accelerator spends it. Waiting for the longest answers or the other pool is `bubble`."""
        generating, learning = self._shares
        busy_s = generating * self.generation.even_s * self._slowdown("generation")
        shares, passes_s = self.generation.usage.shares, self.learner.breakdown_s
        times = {
            name: busy_s * shares.get(name, 0.0) + learning * self._slowdown("trainer") * float(passes_s[name])
            for name in CATEGORIES
        }
        times["communication"] += float(self.sending_s)
        times["transfer"] += learning * float(self.phases_s["weights"] - self.sending_s)
        times["bubble"] += max(float(self.step_s) - sum(times.values()), 0.0)
        return times

    @property
    def model_flops(self) -> float:
        """Generation is one more forward pass."""
        return self.learner.forward_flops + self.learner.flops

    @property
    def idle_share(self) -> float:
        """Of accelerator time. It counts the pipeline's bubble too."""
        return self.breakdown_s["bubble"] / float(self.step_s)

    @property
    def accelerator_power_w(self) -> float | None:
        """The mean over a step and over both pools."""
        learner, tdp_w = self.learner, self.cluster.accelerator.tdp_w
        if not tdp_w:
            return None
        idle_w, (generating, learning) = tdp_w * idle_draw(self.constants), self._shares
        generating_s = self.generation.seconds * self._slowdown("generation")
        learning_w = accelerator_power_w(learner.setup, learner.update, self.constants) or idle_w
        above_j = generating * generating_s * ((self.generation.usage.power_w or idle_w) - idle_w)
        above_j += learning * float(self.learning_s) * (learning_w - idle_w)
        return idle_w + above_j / float(self.step_s)
