"""What `serve` says of a config: what it read, assumed and left out, in the engine's own flags."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._report.config_keys import key_text, some_of, unpriced_text, unread_blocks, value_text
from ridgeline._report.render.document import Block, Facts, Paragraph, Section, Table
from ridgeline._serving.configs import ServiceConfig
from ridgeline._serving.configs.call import engine_flags
from ridgeline._serving.configs.faults import ConfigFault
from ridgeline._serving.launch.kubernetes import ANNOTATION
from ridgeline._spec.config_facts import ConfigSetting

_FACT_LETTERS, _ALERT_LETTERS = 190, 200
_UNSAID = ("engine", "pools", "tp", "pp", "ep", "attention_dp")  # where they are only the defaults


def _engine(config: ServiceConfig) -> str:
    return f"{engine_flags()[config.engine]['name']} {config.release or ''}".strip()


def _fault_text(fault: ConfigFault, config: ServiceConfig, it: str = "It") -> str:
    key = key_text(fault.key) if fault.key else ""
    limit, needed = f"{fault.limit or 0:,.0f}", f"{fault.needed or 0:,.0f}"
    match fault.code:
        case "removed-flag":
            return (
                f"{_engine(config)} will not start with {key}. {f'Use {fault.detail}' if fault.detail else 'Drop it'}."
            )
        case "not-quantized":
            return f"{it} will not start: {key} needs a checkpoint in that format, and {fault.detail} is not one."
        case "length-over-budget":
            return (
                f"{it} will not start: without chunked prefill, {key} must reach the longest request, {needed} tokens."
            )
        case "prompts-too-long":
            return (
                f"Without chunked prefill, a budget of {limit} tokens refuses {show.percent(fault.refused_share)} of "
                f"these prompts, which reach {needed}. Raise --max_num_tokens, or add --enable_chunked_prefill."
            )
        case "layout":
            return f"{it} will not start: {fault.detail}"
        case "accelerators" if fault.stops_start:
            return f"{it} will not start: a replica needs {needed} accelerators, and has {limit} ({key})."
        case "accelerators":
            return f"With {key} a replica holds {limit} accelerators, and uses {needed}. The idle ones are not priced."
        case "part-of-accelerator":
            return f"{key} is part of an accelerator, and a whole one is priced. It will be slower, and may not fit."
        case "length-over-cache":
            length = key or f"the model's whole context of {needed} tokens"
            return (
                f"{it} will not start: {length} is more than the cache of {limit} tokens holds. Lower --max-model-len."
            )
        case "length-over-context":
            return (
                f"{key} is beyond the model's context of {limit} tokens. vLLM starts only if the checkpoint or "
                "--hf-overrides scales its positions, or with VLLM_ALLOW_LONG_MAX_MODEL_LEN=1."
            )
        case "requests-too-long":
            return f"{key} refuses {show.percent(fault.refused_share)} of these requests, which reach {needed} tokens."
        case "small-cache":
            return f"{key} is the whole cache, and a full batch needs {needed} tokens. It is priced with room for that."


def verdict_lead(fault: ConfigFault) -> str:
    what = "will not start" if fault.stops_start else f"refuses {show.percent(fault.refused_share)} of the requests"
    return f"As written, it {what}. With that mended: "


def config_alerts(config: ServiceConfig, faults: Sequence[ConfigFault], *, rewritten: bool) -> Iterator[str]:
    """The files that are written have the layout that was priced, and none of the config's other faults."""
    for fault in faults:
        if rewritten and fault.code != "layout":
            yield f"{_fault_text(fault, config, 'The old config')} The files written mend that."
        else:
            yield _fault_text(fault, config)
    if (hardware := config.settings.get("on")) and hardware.origin == "default":
        yield f"The config names no accelerator, so {hardware.value} is assumed. Give yours with --on."
    if unpriced := config.unpriced:
        yield f"Not priced, and may change memory or speed: {some_of(map(unpriced_text, unpriced), _ALERT_LETTERS)}."


def config_warnings(config: ServiceConfig, *, rewritten: bool) -> Iterator[str]:
    if config.unset_variables:
        names = some_of((f"${name}" for name in config.unset_variables), _FACT_LETTERS)
        yield f"The script is run with these unset, so that its defaults hold: {names}."
    if rewritten and (dropped := [*(key.key for key in config.unpriced), *config.harmless]):
        yield f"The files written have only what was priced, and not: {some_of(dropped, _ALERT_LETTERS)}."


def _assumed_text(setting: ConfigSetting) -> str:
    if setting.option == "router":
        return "random routing by the Service"
    return f"{setting.option.replace('_', ' ')} {value_text(setting.value)}"


def _read_text(setting: ConfigSetting) -> str:
    if setting.option in ("model", "on", "engine_version"):
        return str(setting.source.value)
    return key_text(setting.source).removeprefix(ANNOTATION)


def _facts(config: ServiceConfig) -> Iterator[tuple[str, str]]:
    settings = config.settings.values()
    read = [_read_text(each) for each in settings if each.origin == "file"]
    implied = (each for each in settings if each.origin != "file")
    assumed = [_assumed_text(each) for each in implied if each.option.removeprefix("prefill_") not in _UNSAID]
    if config.named.by_name:
        model = config.named.model
        assumed.insert(0, f"{model.name} in {model.precision.name} by its name")
    overridden = [each.source.key for each in config.overridden]
    for label, items in (("Read", read), ("Assumed", assumed), ("Overridden", overridden)):
        if items:
            yield label, some_of(items, _FACT_LETTERS)


def _row(setting: ConfigSetting, origin: str) -> tuple[str, str, str]:
    key = "" if setting.source.value is None else key_text(setting.source)
    return f"{setting.option} {value_text(setting.value)}", origin, key


def config_section(config: ServiceConfig, *, full: bool) -> Section:
    title = f"From {show.listing(Path(name).name for name in config.files)}, as {_engine(config)} reads it"
    if not full:
        return Section(title, [Facts(list(_facts(config)))])
    rows = [_row(each, each.origin) for each in config.settings.values()]
    blocks: list[Block] = [
        Table(("Setting", "From", "Key"), [*rows, *(_row(e, "overridden") for e in config.overridden)])
    ]
    if config.named.by_name:
        blocks.append(Paragraph(f"The model is taken to have the shape of {config.named.model.name}, by its name."))
    return Section(title, [*blocks, *unread_blocks(config.unpriced, config.harmless)])
