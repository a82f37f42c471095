"""What `train` says of a config: what it read, assumed and left out, and the edits to make, in the tool's own keys."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._report.config_keys import key_text, some_of, unpriced_text, unread_blocks, value_text
from ridgeline._report.render.document import Block, Bullets, Facts, Paragraph, Section, Table
from ridgeline._report.train import words
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.config_facts import ConfigSetting
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.configs import JobConfig
from ridgeline._training.configs.edits import Edit
from ridgeline._training.configs.reading import dialects
from ridgeline._training.search import Estimate

_FACT_LETTERS = 130  # two lines beside a label
_ALERT_LETTERS = 170
_EDIT_LINES = {True: 6, False: 11}  # by whether the job fits, which makes the rest of the answer longer
_BULLET_WIDTH = 74
_WORTH_SAYING_OFF = ("recompute", "sharding", "loss")  # other defaults that turn nothing on go unsaid


def _tool(config: JobConfig) -> str:
    dialect = dialects()[config.reading.tool]
    return f"{dialect['name']} {dialect['release']}"


def config_alerts(config: JobConfig) -> Iterator[str]:
    if unpriced := config.unpriced:
        yield f"Not priced, and may change memory or speed: {some_of(map(unpriced_text, unpriced), _ALERT_LETTERS)}."
    for key in config.reading.refused:
        if key.needs:
            yield f"{_tool(config)} will not run this as priced: {key_text(key)} needs {key.needs}."
        else:
            yield f"{_tool(config)} no longer takes {key_text(key)}. It is priced as earlier releases ran it."


def config_assumptions(config: JobConfig) -> Iterator[Assumption]:
    if config.matched_by_name:
        named, shape = config.reading.value("model"), config.model.name
        yield Assumption(f"{named} is taken to have the shape of {shape}, by its name.", figures={"model": shape})
    if config.reading.packs is False:
        yield Assumption(
            "Samples are not packed, and each is priced at the full length. Shorter ones take less memory and time."
        )
    if config.unset_variables:
        names = some_of((f"${name}" for name in config.unset_variables), _FACT_LETTERS)
        yield Assumption(f"The script is run with these unset, so that its defaults hold: {names}.")


def _assumed_text(setting: ConfigSetting) -> str:
    if setting.origin == "default" and setting.source.value is not None and type(setting.source.value) is not bool:
        return key_text(setting.source)
    name = "accelerators a node" if setting.option == "per_node" else setting.option.replace("_", " ")
    return name if setting.value is True else f"{name} {value_text(setting.value)}"


def _facts(config: JobConfig) -> Iterator[tuple[str, str]]:
    settings = [each for each in config.settings.values() if each.option != "model"]
    read = [key_text(each.source) for each in settings if each.origin == "file"]
    assumed = [
        _assumed_text(each)
        for each in settings
        if each.origin != "file" and (each.value not in (None, False, 1) or each.option in _WORTH_SAYING_OFF)
    ]
    if config.matched_by_name:
        assumed.insert(0, f"{config.model.name} by its name")
    if config.reading.packs is False:
        assumed.insert(0, "full-length samples")
    overridden = [each.source.key for each in config.overridden if each.origin == "file"]
    for label, items in (("Read", read), ("Assumed", assumed), ("Overridden", overridden)):
        if items:
            yield label, some_of(items, _FACT_LETTERS)


def _setting_row(setting: ConfigSetting, origin: str) -> tuple[str, str, str]:
    value = "as its flags give it" if setting.option == "shape" else value_text(setting.value)
    key = setting.source.key if setting.source.value is None else key_text(setting.source)
    return f"{setting.option} {value}", origin, key


def config_section(config: JobConfig, *, full: bool) -> Section:
    title = f"From {show.listing(Path(name).name for name in config.files)}, as {_tool(config)} reads it"
    if not full:
        return Section(title, [Facts(list(_facts(config)))])
    rows = [_setting_row(each, each.origin) for each in config.settings.values() if each.value is not None]
    rows += [_setting_row(each, "overridden") for each in config.overridden if each.origin == "file"]
    blocks: list[Block] = [Table(("Setting", "From", "Key"), rows)]
    return Section(title, [*blocks, *unread_blocks(config.unpriced, config.harmless)])


def _instruction(edit: Edit, best: Estimate, config: JobConfig) -> str:
    parts = []
    for key in edit.keys:
        removes = key.value is None or (key.value is False and key.key.startswith("--"))
        place = "" if key.file == config.files[0] else f" (in {Path(key.file).name})"
        parts.append((f"remove {key.key}" if removes else key_text(key)) + place)
    if edit.estimate.setup.cluster.accelerators != best.setup.cluster.accelerators:
        parts.append(f"run on {words.hardware_text(edit.estimate)}")
    return ", ".join(parts)


def edit_text(edit: Edit, answer: TrainingAnswer, config: JobConfig, mark: str = "*") -> str:
    best, after = answer.best, edit.estimate
    outcome = show.gib(after.peak_memory_bytes) + (" (tight)" if after.memory_verdict == "tight" else "")
    outcome += f", {show.duration(after.run_s)}" if after.run_s else f", {show.duration(after.step_s)} a step"
    if best.memory_verdict == "fits":
        outcome += f", {show.number(best.step_s / after.step_s)} times as fast"
    return f"{outcome}{mark if edit.changes_training else ''}: {_instruction(edit, best, config)}"


def edit_sections(answer: TrainingAnswer, config: JobConfig, *, full: bool) -> list[Section]:
    verdict, edits = answer.best.memory_verdict, answer.edits
    title = {"fits": "Edits that would run faster", "tight": "Edits that would leave room"}.get(verdict)
    title = title or "Edits that would make it fit"
    if not edits:
        none = "None of those tried gains 3% and still fits." if verdict == "fits" else "None of those tried does."
        return [Section(title, [Paragraph(none)])]
    texts = [edit_text(edit, answer, config) for edit in edits]
    shown = len(texts) if full else _room_for(texts, _EDIT_LINES[answer.best.fits])
    blocks: list[Block] = [Bullets(texts[:shown])]
    if any(edit.changes_training for edit in edits[:shown]):
        blocks.append(Paragraph("* changes what is trained, or how exactly."))
    rest = [Bullets(texts[shown:])] if texts[shown:] else []
    return [Section(title, blocks), Section("More edits", rest, "in-full")]


def _room_for(texts: Sequence[str], most_lines: int) -> int:
    lines = [len(textwrap.wrap(text, _BULLET_WIDTH, break_on_hyphens=False)) for text in texts]
    return max(count for count in range(1, len(texts) + 1) if count == 1 or sum(lines[:count]) <= most_lines)
