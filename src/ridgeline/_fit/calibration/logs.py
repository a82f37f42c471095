"""Turns training logs, serving benchmarks and nccl-tests output into rows in `validate`'s shape."""

import json
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.units import GIB
from ridgeline._evidence.telemetry import Evidence
from ridgeline._evidence.telemetry.evidence import details
from ridgeline._evidence.telemetry.nccl_tests import CollectiveLog, LoggedCollectives
from ridgeline._evidence.telemetry.serving_benchmark import BenchmarkLog, BenchmarkRun
from ridgeline._evidence.telemetry.training_log import LoggedSettings, LoggedTraining, TrainingLog
from ridgeline._fit.suite import Cells
from ridgeline._serving.engine.profiles import ENGINES, engine_key
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import find_node
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.choices import OPERATIONS
from ridgeline._spec.commands import Stated as Stated
from ridgeline._spec.models import load_model
from ridgeline._spec.models.catalog import catalog_name

_SHAPE = {"num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"}
_MOST_FAILED = 0.02  # of a benchmark's requests: past this, its figures describe an outage
_MEANINGS = {
    "on": "the hardware",
    "model": "the model",
    "accelerators": "the number of accelerators",
    "seq_len": "the sequence length",
    "global_batch": "the global batch",
    "tp": "the tensor-parallel size",
    "operation": "the collective",
}


def _lasting(name: str | Path) -> str:
    """A path is stored whole, so that the runs can be fitted again from another folder."""
    return str(Path(name).absolute()) if Path(name).exists() else str(name)


def _config(shape: Mapping[str, int | bool]) -> dict[str, int | str]:
    """Families are borrowed for their structure: Llama's gated MLP, Mixtral's experts, Nemotron's plain MLP."""
    config: dict[str, int | str] = {"num_key_value_heads": shape["num_attention_heads"], **shape}
    gated = config.pop("gated_mlp", False)
    if "num_local_experts" in config:
        width = config.pop("moe_intermediate_size", config["intermediate_size"])
        return config | {"model_type": "mixtral", "intermediate_size": width}
    config.pop("moe_intermediate_size", None)
    # Megatron ties the embeddings unless told otherwise, and only its logs have plain MLPs.
    return {"tie_word_embeddings": not gated, **config, "model_type": "llama" if gated else "nemotron"}


@dataclass
class LogRows:
    """The rows of one file, by kind of run."""

    file: str
    stated: Stated
    rows: dict[str, list[Cells]] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)

    def _note_defaults(self, settings: Mapping[str, object]) -> None:
        if unstated := [name for name, value in settings.items() if not value]:
            what = f"{self.file} does not state {show.listing(unstated, 'or')}: defaults are taken."
            self.assumptions.append(Assumption(what, figures={"file": self.file, "unstated": unstated}))

    def _require(self, **found: object) -> None:
        if missing := [option for option, value in found.items() if not value]:
            raise InputError(Problem(f"{self.file} does not state {_MEANINGS[o]}. Give it here.", o) for o in missing)

    def _hardware(self, device: str | None) -> str | None:
        key, on = find_key(device or ""), self.stated.on
        if on is None:
            if device and not key:
                raise InputError(f"{self.file} ran on {device!r}, which the catalog lacks. Name the hardware.", "on")
            return key
        if key and find_key(str(on)) and find_node(on).accelerator.key != find_node(key).accelerator.key:
            raise InputError(f"{self.file} says that it ran on {device}, which is not {on}.", "on")
        return str(on) if find_key(str(on)) else _lasting(on)

    def _named_model(self, name: str | None) -> str | None:
        known = name and (catalog_name(name) or catalog_name(name.rpartition("/")[2]))
        given = self.stated.model
        return known or (given and _lasting(given)) or None

    def _trained_model(self, settings: LoggedSettings) -> str | None:
        """A log's shape leaves out such things as latent attention, so a named model of that shape is better."""
        name, shape = self._named_model(settings.model), settings.config
        if not set(shape) >= _SHAPE:
            return name
        body = load_model(name).body if name else None
        if body and (body.layers, body.hidden) == (shape["num_hidden_layers"], shape["hidden_size"]):
            return name
        if name:
            self.warnings.append(f"{self.file} trains a model of another shape than {name}, so its own shape is used.")
        name = f"logged-model-{len(self.models) + 1}"
        self.models[name] = json.dumps(_config(shape))
        return name

    def _settings(self, logged: object, *names: str) -> Cells:
        return {name: getattr(logged, name, None) or getattr(self.stated, name, None) for name in names}

    def _network(self) -> Cells:
        return {"node_network_gbps": self.stated.network and self.stated.network * 8 / 1e9}

    def training(self, log: TrainingLog, run: LoggedTraining) -> Iterator[Cells]:
        settings, steps = run.settings, run.steady_steps
        size = self._settings(settings, "accelerators", "seq_len", "global_batch")
        on, model = self._hardware(settings.device), self._trained_model(settings)
        self._require(on=on, model=model, **size)
        tokens_each = size["global_batch"] * size["seq_len"] / size["accelerators"]
        times_s = [
            tokens_each / step.tokens_per_s_per_device if step.tokens_per_s_per_device else step.step_s
            for step in steps
        ]
        if not any(times_s) or steps[-1].number <= 1:
            self.warnings.append(f"{self.file}: a run with no timed step past its first is left out.")
            return
        layout = self._settings(settings, "precision", "tp", "pp", "micro_batch", "sharding", "recompute")
        self._note_defaults(layout)
        # Before Megatron Core, the log had no argument for flash attention.
        old = log.stack == "megatron" and settings.flash_attention is None and bool(settings.config)
        # In a pipeline, the rank that logs need not be the fullest.
        peak_bytes = max(step.memory_bytes or 0 for step in steps) if (layout["pp"] or 1) == 1 else 0
        yield {
            "stack": self.stated.stack or ("megatron-2021" if old else log.stack),
            "model": model,
            "accelerator": on,
            **self._network(),
            **size,
            **layout,
            **self._settings(settings, "cp", "ep", "virtual_stages"),
            "sequence_parallel": False if old else settings.sequence_parallel,
            "attention": "standard" if old or settings.flash_attention is False else "flash",
            "step_s": statistics.median(filter(None, times_s)),
            "peak_memory_gib": peak_bytes / GIB or None,
        }

    def _load(self, run: BenchmarkRun) -> Cells:
        clients = run.concurrency or (None if run.offered_per_s else self.stated.concurrency)
        in_flight = (run.offered_per_s or 0) * (run.end_to_end.mean_s or float("inf"))
        if run.offered_per_s and not (clients and in_flight >= clients):
            return {"load": "poisson", "rate_rps": run.offered_per_s}
        if not clients:
            what = f"{self.file} states no rate or concurrency: all requests are taken to come at once."
            self.assumptions.append(Assumption(what, figures={"file": self.file, "concurrency": run.completed}))
        return {"load": "closed", "concurrency": clients or run.completed}

    def serving(self, _: BenchmarkLog, run: BenchmarkRun) -> Iterator[Cells]:
        failed = (run.failed or 0) > _MOST_FAILED * run.completed
        if failed or run.speculative or not (run.input_tokens and run.output_tokens):
            cause = f"{run.failed:,} failed requests" if failed else "speculation" if run.speculative else "no lengths"
            self.warnings.append(f"{self.file}: a benchmark with {cause} is left out.")
            return
        on, model, tp = self._hardware(None), self._named_model(run.model), run.tp or self.stated.tp
        self._require(on=on, model=model, tp=tp)
        # The client's backend names a protocol, which is often OpenAI's whatever the engine.
        backend = next((name for name in ENGINES if engine_key(run.backend or "").startswith(name)), None)
        defaults = {"engine": self.stated.engine or backend} | self._settings(run, "precision", "lengths")
        self._note_defaults(defaults)
        yield {
            "model": model,
            "accelerator": on,
            "tp": tp,
            "pp": self.stated.pp,
            **defaults,
            **self._load(run),
            "requests": run.completed,
            "input_tokens": round(run.input_tokens),
            "output_tokens": round(run.output_tokens),
            "output_tokens_per_s": run.output_tokens_per_s,
            "ttft_ms": run.ttft.mean_s and 1e3 * run.ttft.mean_s,
            "tpot_ms": run.tpot.mean_s and 1e3 * run.tpot.mean_s,
        }

    def collectives(self, log: CollectiveLog, run: LoggedCollectives) -> Iterator[Cells]:
        operation, ranks = run.operation or self.stated.operation, run.ranks or self.stated.accelerators
        if run.wrong_values or (operation and operation not in OPERATIONS) or ranks == 1:
            cause = "gave wrong values" if run.wrong_values else "has one rank" if ranks == 1 else "is not modelled"
            self.warnings.append(f"{self.file}: a run of {operation or 'a collective'} {cause}, and is left out.")
            return
        if log.over_sockets and (run.nodes or 2) > 1:
            self.warnings.append(f"{self.file}: NCCL fell back to TCP sockets. Calibrating makes that fault the norm.")
        on = self._hardware(run.device)
        self._require(on=on, accelerators=ranks, operation=operation)
        per_node = ranks // run.nodes if ranks and (run.nodes or 1) > 1 and run.nodes else None
        common = {"operation": operation, "accelerator": on, "ranks": ranks, "per_node": per_node} | self._network()
        for row in run.rows:
            name = f"{Path(self.file).name}: {operation} {show.size(row.size_bytes)}"
            yield {"id": name, **common, "bytes": row.size_bytes, "time_us": 1e6 * row.time_s}


def log_rows(evidence: Evidence, stated: Stated) -> LogRows:
    found = LogRows(evidence.file, stated, warnings=list(evidence.warnings))
    readers: dict[Any, Callable[[Any, Any], Iterator[Cells]]] = {
        TrainingLog: found.training,
        BenchmarkLog: found.serving,
        CollectiveLog: found.collectives,
    }
    logs = [(log, read) for kind, read in readers.items() for _, log in details([evidence], kind)]
    if not logs:
        found.warnings.append(f"{evidence.file}: is {evidence.kind} output, which holds no timed runs.")
    for log, read in logs:
        rows = [row for run in log.runs for row in read(log, run)]
        name = Path(evidence.file).name
        ids = [f"{name} #{place}" for place in range(1, len(rows) + 1)] if len(rows) != 1 else [name]
        found.rows.setdefault(read.__name__, []).extend({"id": id_} | row for id_, row in zip(ids, rows, strict=True))
    return found
