"""The questions that the page starts from, and their forms, which come from the tables of options."""

from typing import TypedDict

from ridgeline._base import show
from ridgeline._base.option_table import SWITCH, Option
from ridgeline._base.units import COUNT
from ridgeline._base.version import __version__
from ridgeline._spec import shared_options as shared
from ridgeline._spec.catalog import accelerators
from ridgeline._spec.catalog_entries import names
from ridgeline._spec.models import catalog_configs
from ridgeline._spec.models.diffusion import diffusion_configs
from ridgeline._spec.prices import bases
from ridgeline._spec.workload import example_path
from ridgeline._spec.workload_tables import JOBS
from ridgeline._ui.access import ANSWERED, UPLOAD_BYTES, Access
from ridgeline._ui.question import Fields, declared, example_fields

# What a form shows first, beside every field that has a value.
_FIRST = {
    "memory": "model on precision context sequences",
    "train": "model on accelerators tokens seq_len global_batch precision lora_rank config",
    "serve": "model on rate input_tokens output_tokens ttft tpot precision requests config",
    "network": "operation size on accelerators",
    "diagnose": "paths before ttft tpot",
    "cluster": "files nodes per_node add_nodes policy on",
    "plan": " ".join(f"{job}.model" for job in JOBS)
    + " cluster.accelerator cluster.accelerators training.tokens requirements.deadline serving.rate cost.prices",
}
_LABELS = {
    "on": "Hardware",
    "accelerator": "Hardware",
    "paths": "Traces and logs",
    "files": "Accounting files",
    "before": "An earlier run",
    "requests": "Request log",
    "seq_len": "Sequence length",
    "ttft": "Time to first token",
    "tpot": "Time per output token",
}
_SPELLINGS = {"lora": "LoRA", "kwh": "kWh"}
_SPELLINGS |= {word: word.upper() for word in ("kv", "gpu", "usd", "pue", "tp", "pp", "cp", "ep", "dp", "cuda", "rl")}
_QUALIFIED = ("data", "storage", "checkpoint")  # tables whose keys, such as `size`, say little alone
_HELP = {  # where the flag's help speaks of paths and hub ids, which the page does not take
    shared.PATHS.metavar: "Logs, traces and monitors' output. Choose several at once.",
    shared.MODEL.metavar: "Search the catalog, or drop a config.json.",
    shared.PRICES.takes.metavar: "The market's median, a provider, or your own CSV.",
}
_SERVICE = {"rate": "20", "input_tokens": "1000", "output_tokens": "250", "ttft": "500ms", "tpot": "40ms"}
_RUN = {"accelerators": "256", "tokens": "2T", "seq_len": "8192", "global_batch": "512"}
_QUESTIONS: tuple[tuple[str, str, str, Fields | str], ...] = (  # a start is its fields, or an example's name
    ("Does it fit?", "Weights and cache against each accelerator's memory.", "memory",
     {"model": "llama-3.1-70b", "on": "h100, h200, b200, mi300x", "context": "8192"}),
    ("Train or fine-tune", "The fastest layout that fits, its time and its cost.", "train",
     {"model": "llama-3.1-70b", "on": "h100", **_RUN}),
    ("Serve a model", "The cheapest fleet that holds your latency targets.", "serve",
     {"model": "llama-3.1-8b", "on": "h100", **_SERVICE}),
    ("Plan a purchase", "Which accelerator and how many; rent, reserve or buy.", "plan", "deadline"),
    ("Plan a room", "What its power and cooling can take.", "plan", "room"),
    ("Reinforcement learning", "Rollouts and updates, colocated or in separate pools.", "plan", "rl"),
    ("Images and video", "A diffusion service under a deadline.", "plan", "image-service"),
    ("Why is my job slow?", "Drop a trace or a log, and see what it waits on.", "diagnose", {}),
    ("Buy or schedule?", "Replay your queue with more nodes or another policy.", "cluster", {}),
)  # fmt: skip


class _FormField(TypedDict):
    key: str
    table: str
    group: str
    label: str
    help: str
    units: str
    unset: str
    switch: bool
    choices: tuple[str, ...]
    list: str | None  # which of the form's `lists` it is searched in
    file: bool
    only_file: bool
    many: bool
    commas: bool


class _Start(TypedDict):
    title: str
    about: str
    command: str
    fields: Fields


def label(name: str) -> str:
    return _LABELS.get(name) or show.opening(" ".join(_SPELLINGS.get(word, word) for word in name.split("_")))


def field_label(key: str) -> str:
    table, _, name = key.rpartition(".")
    return label(f"{table}_{name}" if table in _QUALIFIED else name)


def _field(key: str, entry: Option, access: Access) -> _FormField:
    table, takes = key.rpartition(".")[0], entry.takes
    return {
        "key": key,
        "table": table,
        "group": label(table.replace(".", ": ")),
        "label": field_label(key),
        "help": _HELP.get(takes.metavar) or entry.help.replace("`", ""),
        "units": takes.unit.example if takes.unit and takes.unit is not COUNT else "",
        "unset": "market" if takes.metavar == shared.PRICES.takes.metavar else entry.default_text,
        "switch": takes is SWITCH,
        "choices": takes.choices,
        "list": takes.metavar if access == "name-or-file" else None,
        "file": access in ("file", "name-or-file"),
        "only_file": access == "file",
        "many": takes.many,
        "commas": "," in takes.metavar and access == "value",
    }


def _hardware() -> list[tuple[str, str]]:
    known = accelerators()
    return [
        (key, show.gib(known[key].memory_bytes) if key in known else "node") for key in dict.fromkeys(names().values())
    ]


def _example(name: str, fields: Fields) -> _Start:
    about = example_path(name).read_text("utf-8").partition("\n")[0].removeprefix("# ")
    return {"title": fields.get("proposal.title", name), "about": about, "command": "plan", "fields": fields}


def forms() -> dict[str, object]:
    bundled = example_fields()
    return {
        "version": __version__,
        "upload": {"bytes": UPLOAD_BYTES, "text": show.binary_size(UPLOAD_BYTES)},
        "jobs": list(JOBS),
        "jobs_with_configs": [job for job, table in JOBS.items() if table.has_configs],
        "foreign": {job: list(table.foreign_keys) for job, table in JOBS.items()},
        "first": {command: keys.split() for command, keys in _FIRST.items()},
        "fields": {name: [_field(key, *entry) for key, entry in declared(name).items()] for name in ANSWERED},
        "lists": {
            shared.MODEL.metavar: [(name, "") for name in (*catalog_configs(), *diffusion_configs())],
            shared.HARDWARE.metavar: _hardware(),
            shared.PRICES.takes.metavar: [(name, "") for name in bases()],
        },
        "questions": [
            _Start(title=title, about=about, command=name, fields=bundled[start] if isinstance(start, str) else start)
            for title, about, name, start in _QUESTIONS
        ],
        "examples": [_example(name, fields) for name, fields in bundled.items()],
    }
