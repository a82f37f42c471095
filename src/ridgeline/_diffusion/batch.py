"""One batch from prompts to pixels: its time, its energy and its memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import weights_bytes
from ridgeline._cost.graph import forward
from ridgeline._cost.host import host_wait_s
from ridgeline._cost.ledger import Ledger, total
from ridgeline._cost.operators import Collective, Operator
from ridgeline._cost.overlap import exposed_s
from ridgeline._cost.power import Activity, busy_draw
from ridgeline._cost.price import price
from ridgeline._cost.software import Software, runtime_reserve_bytes
from ridgeline._cost.work import Pass, Work
from ridgeline._diffusion.vae import decoder_operators, decoder_weights_bytes, decoding_bytes
from ridgeline._spec.diffusion_model import DiffusionModel, StreamFeedForward
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import Layout
from ridgeline._spec.models.diffusion import shared_by
from ridgeline._spec.precision import PRECISIONS, Precision

_STREAM_COPIES = 10  # the residual, its norm, queries, keys, values and their rotated forms, some of them in fp32
_RESIDENT_BLOCKS = 2  # of offloaded or sharded weights: the one in use, and the one on its way


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """What is asked for, and how it is computed. None of this is searched."""

    model: DiffusionModel
    steps: int
    guidance: float | None = None  # None: the pipeline's own
    passes: int  # through the transformer in a step: two under classifier-free guidance
    precision: Precision = PRECISIONS["bf16"]
    compiled: bool = False
    offload: str = "none"


@dataclass(frozen=True, kw_only=True)
class Split:
    """The accelerators that make one batch together."""

    ulysses: int = 1
    ring: int = 1
    cfg_parallel: int = 1
    tp: int = 1
    weight_shards: int = 1  # ranks among which the transformer's weights are divided, and gathered for each pass

    @property
    def sequence_ranks(self) -> int:
        return self.ulysses * self.ring

    @property
    def accelerators(self) -> int:
        return self.sequence_ranks * self.cfg_parallel * self.tp


@dataclass(frozen=True, eq=False)
class Batch:
    """While fitting, constants are columns of trial values, and so are the times."""

    sampling: Sampling
    split: Split
    size: float
    cluster: Cluster
    constants: Constants

    @cached_property
    def _software(self) -> Software:
        accelerator, get = self.cluster.accelerator, self.constants.get
        attention = get("training.portable_attention", accelerator.family)
        software = Software(
            attention_speed=attention * get("diffusion.attention_speed", accelerator.family),
            narrow_speed=get("training.narrow_speed", accelerator.family),
            vector_passes=1.0 if self._fused else get("diffusion.eager_passes", accelerator.family),
            collective_slowdown=get("diffusion.exchange_slowdown"),
        )
        return software.under_load("generic", accelerator, self.constants)

    @property
    def _fused(self) -> bool:
        return self.sampling.compiled or self.cluster.accelerator.software == "xla"

    def _priced(self, operators: list[Operator]) -> Ledger:
        return price(operators, self.cluster, self.constants, self._software)

    @property
    def _sequences(self) -> float:
        return self.size * self.sampling.passes / self.split.cfg_parallel

    @cached_property
    def transformer_bytes(self) -> float:
        return weights_bytes(self.sampling.model, self.sampling.precision) / self.split.tp

    @property
    def _transformers_bytes(self) -> float:
        return self.transformer_bytes * self.sampling.model.transformers

    @cached_property
    def step_ledger(self) -> Ledger:
        """One denoising step, on one accelerator."""
        sampling, split = self.sampling, self.split
        layout, model = Layout(tp=split.tp, cp=split.sequence_ranks), shared_by(sampling.model, split.sequence_ranks)
        run = Pass(model=model, layout=layout, precision=sampling.precision, ulysses=True, ring_ranks=split.ring)
        layers = sampling.model.body.layers
        gathers = Collective(
            name="weights",
            operation="all_gather",
            size_bytes=self.transformer_bytes / layers,
            group="data",
            ranks=split.weight_shards,
            repeat=layers,
        )
        return self._priced([*forward(run, Work(phase="prefill", sequences=self._sequences, tokens=1)), gathers])

    @cached_property
    def text_ledger(self) -> Ledger:
        """Every rank encodes the prompts, and under guidance their negatives."""
        work = Work(phase="prefill", sequences=self.size * self.sampling.passes, tokens=1)
        runs = (
            Pass(model=each, layout=Layout(), precision=PRECISIONS["bf16"]) for each in self.sampling.model.encoders
        )
        return self._priced([operator for run in runs for operator in forward(run, work)])

    @cached_property
    def decode_ledger(self) -> Ledger:
        """The VAE is not split."""
        slowdown = self.constants.get("diffusion.decoder_slowdown")
        rows = self._priced(list(decoder_operators(self.sampling.model, self.size))).rows
        return Ledger(tuple(replace(row, seconds=row.seconds * slowdown) for row in rows))

    @cached_property
    def _encoders_bytes(self) -> float:
        return sum(weights_bytes(encoder, PRECISIONS["bf16"]) for encoder in self.sampling.model.encoders)

    @property
    def all_weights_bytes(self) -> float:
        return (
            self._transformers_bytes * self.split.tp + self._encoders_bytes + decoder_weights_bytes(self.sampling.model)
        )

    def _copying_s(self, size_bytes: float) -> float:
        link = self.cluster.accelerator.host_link_bytes_per_s
        return size_bytes / (link * self.constants.get("training.host_link_efficiency")) if link else 0.0

    def _timed(self, ledger: Ledger, streamed_bytes: float = 0.0) -> dict[Category, Values]:
        get, times = self.constants.get, dict.fromkeys(CATEGORIES, 0.0) | ledger.kernels.by_category()
        kernels_s = times["compute"] + times["memory"]
        exchanges = ledger.where(lambda row: row.group in ("tensor", "context"))
        times["communication"] = exchanges.seconds + exposed_s(ledger.collectives("data").seconds, kernels_s)
        times["transfer"] = exposed_s(self._copying_s(streamed_bytes), kernels_s)
        issue_s = ledger.launches * get("training.graph_launch_s")
        if not self._fused:
            issue_s = ledger.launches * get("diffusion.launch_s")
            issue_s = issue_s + exchanges.launches * get("diffusion.exchange_launch_s")
        times["host"] = host_wait_s(issue_s, total(times.values()), self.cluster.accelerator, self.constants)
        return times

    @cached_property
    def _step(self) -> dict[Category, Values]:
        return self._timed(self.step_ledger, self.transformer_bytes if self.sampling.offload == "layers" else 0.0)

    @property
    def step_s(self) -> Values:
        return total(self._step.values())

    @cached_property
    def phases(self) -> dict[str, dict[Category, Values]]:
        offload = self.sampling.offload
        text, decode = self._timed(self.text_ledger), self._timed(self.decode_ledger)
        denoising = {name: self.sampling.steps * seconds for name, seconds in self._step.items()}
        if offload != "none":  # each part comes over for its turn, and goes back
            text["transfer"] = text["transfer"] + 2 * self._copying_s(self._encoders_bytes)
        if offload == "model":
            denoising["transfer"] = denoising["transfer"] + 2 * self._copying_s(self._transformers_bytes)
        return {"text": text, "denoising": denoising, "decoding": decode}

    @cached_property
    def breakdown_s(self) -> dict[Category, Values]:
        return {name: total(phase[name] for phase in self.phases.values()) for name in CATEGORIES}

    @cached_property
    def seconds(self) -> Values:
        return total(self.breakdown_s.values())

    def _summed(self, amount: str) -> Values:
        text, step, decode = (
            getattr(each.kernels, amount) for each in (self.text_ledger, self.step_ledger, self.decode_ledger)
        )
        return text + self.sampling.steps * step + decode

    @property
    def power_w(self) -> Values | None:
        """The mean draw of one accelerator."""
        accelerator, working_s = self.cluster.accelerator, self.breakdown_s["compute"] + self.breakdown_s["memory"]
        activity = Activity(
            seconds=self.seconds,
            waiting_s=self.seconds - working_s,
            flops=self._summed("flops"),
            moved_bytes=self._summed("moved_bytes"),
        )
        share = busy_draw(activity, self.sampling.precision.arithmetic, accelerator, self.constants)
        return accelerator.tdp_w and accelerator.tdp_w * share

    @property
    def attention_share(self) -> float:
        """Of a step's arithmetic."""
        products = self.step_ledger.kernels
        return float(products.where(lambda row: row.purpose == "attention").flops / products.flops)

    @cached_property
    def memory_bytes(self) -> dict[str, float]:
        """On one accelerator, in the phase that holds most."""
        sampling, split, model = self.sampling, self.split, self.sampling.model
        widest = max(layer.width for layer in model.sublayers if isinstance(layer, StreamFeedForward))
        rows = self._sequences * (model.body.fixed_tokens or 1) / split.sequence_ranks
        working = (
            rows * (_STREAM_COPIES * model.body.hidden + 2 * widest / split.tp) * sampling.precision.activation_bytes
        )
        blocks_bytes = _RESIDENT_BLOCKS * self.transformer_bytes / model.body.layers
        at_once_bytes = self._transformers_bytes if sampling.offload == "none" else self.transformer_bytes
        resident = at_once_bytes / split.weight_shards + blocks_bytes * (split.weight_shards > 1)
        parts = {"transformer": resident, "text_encoders": self._encoders_bytes, "vae": decoder_weights_bytes(model)}
        decoding = decoding_bytes(model, self.size)
        moments = [parts | {"activations": max(working, decoding)}]
        if sampling.offload != "none":
            streamed = sampling.offload == "layers"
            encoder = max(weights_bytes(each, PRECISIONS["bf16"]) for each in model.encoders)
            moments = [
                {"text_encoders": encoder * (_RESIDENT_BLOCKS / model.encoders[0].body.layers if streamed else 1)},
                {"transformer": blocks_bytes if streamed else resident, "activations": working},
                {"vae": parts["vae"], "activations": decoding},
            ]
        runtime = runtime_reserve_bytes(self.cluster.accelerator, split.accelerators, self.constants)
        return max(moments, key=lambda held: sum(held.values())) | {"runtime": float(runtime)}

    @property
    def host_bytes(self) -> float:
        """That each accelerator's process keeps on the host."""
        return 0.0 if self.sampling.offload == "none" else self._transformers_bytes + self._encoders_bytes

    @property
    def peak_bytes(self) -> float:
        return sum(self.memory_bytes.values())

    @property
    def fits(self) -> bool:
        node, sharing = self.cluster.node, min(self.cluster.node.count, self.split.accelerators)
        on_host = self.host_bytes * sharing <= (node.host_memory_bytes or np.inf)
        return self.peak_bytes <= node.accelerator.memory_bytes and bool(on_host)

    def of_size(self, size: float) -> "Batch":
        return replace(self, size=size)
