"""What an answer rests on: each assumption with its source, its topic, and the field that replaces it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from ridgeline._api.assumed import AssumedValue
from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._report.proposal.tables import hardware_sources, short_source
from ridgeline._spec.assumption import DEFAULT, PRICE_LIST, Assumption
from ridgeline._spec.config_facts import ConfigSetting
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models import catalog_configs, load_model
from ridgeline._spec.shared_options import FabricOptions
from ridgeline._spec.workload import read_settings
from ridgeline._spec.workload_tables import JOBS
from ridgeline._ui.forms import field_label, label
from ridgeline._ui.question import PageQuestion, declared, field_text
from ridgeline._ui.views.parts import Premise, Topic

_TOPICS: dict[str, Topic] = {  # by key, or else by table
    "cluster.node_mtbf": "checkpoint",
    "cluster.spare_nodes": "checkpoint",
    **{f"cluster.{name}": "network" for name in FabricOptions.options},
    "storage": "storage",
    "data": "data",
    "checkpoint": "checkpoint",
    "site": "site",
    "cost": "cost",
}
_FABRIC_KEYS = {"network_bytes_per_s": "network", "oversubscription": "oversubscription", "routing": "routing"}


def _topic(key: str) -> Topic:
    return _TOPICS.get(key) or _TOPICS.get(key.partition(".")[0], "job")


def _premises(entry: Assumption) -> Iterator[Premise]:
    source = "Ridgeline's default" if entry.source == DEFAULT else short_source(entry.source.text)
    premise = Premise(entry.what, str(entry.value), source, entry.key, unsourced=entry.source.unsourced)
    if fabric := [name for name in entry.figures if name in _FABRIC_KEYS]:
        for name in fabric:  # a sentence may state several, and each has its own field
            figure = entry.figures[name]
            value = show.line_rate(cast(float, figure)) if name.endswith("_per_s") else field_text(figure)
            key = _FABRIC_KEYS[name]
            yield Premise(label(key), value, entry.what, f"cluster.{key}", "network")
    elif entry.source == PRICE_LIST:
        yield replace(premise, key="cost.prices", topic="cost")
    elif entry.key:
        yield replace(premise, topic=_topic(entry.key))
    else:
        yield replace(premise, topic="other" if entry.value and entry.source != DEFAULT else "job")


def premises(assumed: Iterable[Assumption]) -> list[Premise]:
    return [premise for entry in dict.fromkeys(assumed) for premise in _premises(entry)]


def run_premises(run: Run) -> list[Premise]:
    """A figure with no key takes its topic from the part of the plan that used it."""
    parts: dict[Topic, Sequence[Assumption]] = {
        "other": run.job.assumptions,
        "site": run.facility.assumptions,
        "cost": run.money.assumptions,
    }
    return [
        replace(premise, topic=topic) if premise.topic == "other" else premise
        for topic, assumed in parts.items()
        for premise in premises(assumed)
    ]


def sheets(model: Model | None, nodes: Iterable[Node]) -> list[Premise]:
    """The model's shape, the data sheets and the fitted constants, which are behind every prediction."""
    found = premises(entry for node in nodes for entry in hardware_sources(node))
    if model and model.name in catalog_configs() and load_model(model.name) == model:
        source = short_source(catalog_configs()[model.name].get("source", ""))
        found.insert(0, Premise(f"Shape of {model.name}", f"{show.count(model.parameters)} parameters", source))
    source = "fitted to published runs, unless a file from ridgeline calibrate replaces them"
    found.append(Premise("Efficiencies and overheads", "", source, "cluster.calibration"))
    return [replace(premise, topic="job") for premise in found]


def defaults(question: PageQuestion, source: str, **values: object) -> list[Premise]:
    """Of these options, those that the question leaves out."""
    unsaid = {name: value for name, value in values.items() if name not in question.fields and value is not None}
    return [Premise(label(name), field_text(value), source, name) for name, value in unsaid.items()]


def given(question: PageQuestion) -> list[Premise]:
    """What a plan's own keys say of the links around its job."""
    keys = [key for key, text in question.fields.items() if _topic(key) != "job" and text.strip()]
    return [Premise(field_label(key), question.fields[key], "your input", key, _topic(key)) for key in keys]


def config_defaults(settings: Mapping[str, ConfigSetting]) -> list[Premise]:
    sources = {"default": "the tool's default for {}", "inferred": "inferred from {}"}
    return [
        Premise(label(name), field_text(each.value), sources[each.origin].format(each.source.key or "the file"), name)
        for name, each in settings.items()
        if each.origin in sources and isinstance(each.value, str | int | float)
    ]


def of_command(question: PageQuestion, assumed: Sequence[AssumedValue], more: Iterable[Premise]) -> list[Premise]:
    """With each workload key as the command's own option."""
    found = [*premises(each._entry for each in assumed), *more]
    names = declared(question.command)
    options = {key: name for table in JOBS for name in names for key in read_settings({f"{table}.{name}": None})}
    options |= {f"{table}.{name}": name for table in JOBS for name in names} | {name: name for name in names}
    return [replace(each, key=options.get(each.key or "")) for each in found]
