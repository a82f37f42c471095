"""One iteration of an engine: its kernels, and the host's work around them."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.categories import Category
from ridgeline._cost.host import host_wait_s
from ridgeline._cost.ledger import Ledger, total
from ridgeline._cost.overlap import exposed_s
from ridgeline._cost.power import Activity, busy_draw
from ridgeline._cost.work import Work
from ridgeline._serving.engine.kernels import EngineKernels


@dataclass(frozen=True, kw_only=True)
class IterationTime(Activity):
    """What one iteration takes, through all stages, on one tensor rank."""

    by_category: dict[Category, Values]
    attention_s: Values  # the part that grows with the context
    tokens_out_s: Values  # the head, sampling and the host: what a sequence costs beyond its row in each product

    def carrying(self, decode: "IterationTime", share: float) -> "IterationTime":
        """With a share of the sequences of `decode`, whose rows in the products are already counted."""
        waiting_s = share * decode.waiting_s
        reading_s = share * (decode.attention_s + decode.tokens_out_s) - waiting_s
        more: dict[Category, Values] = {"memory": reading_s, "host": waiting_s}
        return replace(
            self,
            by_category={name: time_s + more.get(name, 0.0) for name, time_s in self.by_category.items()},
            seconds=self.seconds + reading_s + waiting_s,
            moved_bytes=self.moved_bytes + reading_s * decode.moved_bytes / (decode.seconds - decode.waiting_s),
            waiting_s=self.waiting_s + waiting_s,
            scaling_s=self.scaling_s + reading_s * np.greater(self.scaling_s, 0),
        )


class Runner(EngineKernels):
    """Prices the iterations of one replica."""

    @property
    def _compiles(self) -> bool:
        """Accelerators other than GPUs run whole graphs that a compiler made."""
        return self.accelerator.kind not in ("gpu", "cpu")

    def draw(self, spent: IterationTime) -> Values:
        """Of the TDP."""
        return busy_draw(spent, self.run.precision.arithmetic, self.accelerator, self.constants)

    def _scheduling_s(self, sequences: Values, device_s: Values) -> Values:
        factor = self.engine.host_factor
        work_s = factor * (self.of_engine("step_s") + sequences * self.of_engine("sequence_s"))
        overlap = self.constants.get("serving.host_overlap") if self.engine.overlaps_host else 0.0
        waiting_s = exposed_s(work_s, device_s, overlap)
        if not self.replica.streams:
            return waiting_s
        # Another process turns tokens into text and sends them. It holds the engine back only when it falls behind.
        return waiting_s + exposed_s(factor * sequences * self.of_engine("stream_s"), device_s + waiting_s)

    def _spent(self, ledger: Ledger, issued: Values, sequences: Values | None) -> IterationTime:
        """`issued` is 1 where kernels are issued singly, and `sequences` is None where nothing is scheduled."""
        times, kernels, launches = ledger.by_category(), ledger.kernels, ledger.launches
        gaps_s = launches * self.of_engine("kernel_gap_s") * self.of_family("family_gap")
        device_s = total(times.values()) + gaps_s
        issue_s = issued * launches * self.constants.get("serving.launch_s", self.engine.runtime)
        waiting_s = host_wait_s(issue_s, device_s, self.accelerator, self.constants)
        if sequences is not None:
            waiting_s = waiting_s + self._scheduling_s(sequences, device_s + waiting_s)
        return IterationTime(
            by_category=times | {"host": gaps_s + waiting_s},
            seconds=device_s + waiting_s,
            attention_s=kernels.where(lambda row: row.purpose == "attention").seconds,
            tokens_out_s=ledger.where(lambda row: row.part == "head").seconds + waiting_s,
            flops=kernels.flops,
            moved_bytes=kernels.moved_bytes,
            waiting_s=waiting_s,
            scaling_s=kernels.seconds if self.scaling else 0.0,
        )

    def _drafting(self, sequences: Values, context: Values) -> Ledger:
        """The drafter is one more layer with the model's own head, as in EAGLE and multi-token prediction."""
        drafted, layers = self.replica.speculative_tokens, self.replica.model.body.layers
        rows = self.ledger(Work(phase="decode", sequences=sequences, tokens=1, cached=context)).rows
        return Ledger(tuple(row.times(drafted / (layers if row.part == "layers" else 1)) for row in rows))

    def decode(self, sequences: Values, context: Values) -> IterationTime:
        drafted = self.replica.speculative_tokens
        ledger = self.ledger(Work(phase="decode", sequences=sequences, tokens=1 + drafted, cached=context))
        if drafted:
            ledger = Ledger(ledger.rows + self._drafting(sequences, context).rows)
        return self._spent(ledger, 0.0 if self.engine.replays_decode else 1.0, sequences)

    def prefill(self, prompts: Values, tokens: Values, cached: Values = 0) -> IterationTime:
        ledger = self.ledger(Work(phase="prefill", sequences=prompts, tokens=tokens, cached=cached, logits=1 / prompts))
        replayed = np.less_equal(prompts * tokens, self.engine.graph_tokens) | self._compiles
        return self._spent(ledger, np.where(replayed, 0.0, 1.0), 1.0)

    def front_end_s(self, step_s: Values) -> tuple[Values, Values]:
        """For each request, and for each token of its prompt. An engine that schedules ahead answers a step late."""
        if not self.replica.streams:
            return 0.0, 0.0
        late_s = step_s * self.constants.get("serving.late_steps") if self.engine.overlaps_host else 0.0
        return self.of_engine("front_end_s") + late_s, self.of_engine("front_end_token_s")

    def request_s(self) -> Values:
        """What the engine's own loop spends on taking a request in and letting it go, while the batch waits."""
        return self.engine.host_factor * self.of_engine("request_s")

    def single_pass(self, samples: Values, tokens: int, *, replayed: bool = True) -> IterationTime:
        """Of a model that does not generate."""
        ledger = self.ledger(Work(phase="prefill", sequences=samples, tokens=tokens, logits=1))
        return self._spent(ledger, float(not replayed), None)
