"""The commands that start an engine, found in a script or among a container's words."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict, cast

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import bundled_toml, read_text
from ridgeline._base.script import parse_script
from ridgeline._base.script_words import UNKNOWN
from ridgeline._base.secrets import redacted
from ridgeline._base.yaml_file import parse_yaml
from ridgeline._serving.engine.profiles import release_of
from ridgeline._spec.config_facts import ConfigKey

_PROGRAMS = {
    "vllm": r"vllm(?:\.entrypoints\.cli\.main)? serve|vllm\.entrypoints\.(?:openai\.)?api_server|dynamo\.vllm",
    "sglang": r"sglang serve|sglang\.launch_server|dynamo\.sglang",
    "trtllm": r"trtllm-serve(?: serve)?(?! disaggregated)|dynamo\.trtllm",
    "llamacpp": r"llama-server",
}
_ENTRY_POINTS = {"vllm": r"vllm-(?:openai|cpu|cuda|rocm|serve)|/vllm[:@]", "llamacpp": r"llama\.cpp:server"}  # images
ANY_PROGRAM = re.compile(rf"(?:^|[\s/])(?:{'|'.join(_PROGRAMS.values())})(?:\s|$)")
_ONLY_MENTIONS = ("echo", "printf", "cat", "pip", "grep", "pgrep", "pkill", "killall", "which", "cp", "chmod")
_MORE_FLAGS = re.compile(r"(?i)(args|opts|options|flags)\b")
_SWITCH = re.compile(r"--(enable|disable|enforce|trust|no)[-_]")
_CHECKPOINT = re.compile(r"\.{0,2}/\S+|[\w.-]+/[\w.-]+")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([A-Z][A-Z\d_]+)=["']?([^\s;"']*)""")
_BACKGROUND_LOOP = re.compile(r"(?s)\bfor\b[^\n]*\s+do\b((?:(?!\bdone\b).)*[^&>]&(?![&>\d])).*?\bdone\b")
_VISIBLE = re.compile(r"""\b(?:CUDA|HIP)_VISIBLE_DEVICES=["']?(\d+(?:,\d+)*)(?![^\s;"'])""")
_DOCKER_GPUS = re.compile(r"""--gpus[= ]['"]*(?:(\d+)|device=(\d+(?:,\d+)*))(?![^\s"'])""")
_RELEASE_TAG = re.compile(r"(?:vllm-openai[\w-]*:|lmsysorg/sglang[\w-]*:|tensorrt-llm/release:)(v?\d+\.\d[\w.-]*)")
_DEEPEST = 4  # shells within shells


class FlagTable(TypedDict, total=False):
    """`_data/engine_flags.toml` explains the keys."""

    name: str
    aliases: dict[str, str]
    harmless: list[str]
    removed: dict[str, str]
    variables: list[str]
    harmless_variables: list[str]
    flag_variables: dict[str, str]


def engine_flags() -> dict[str, FlagTable]:
    return cast("dict[str, FlagTable]", bundled_toml("engine_flags"))


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What the file says around a command."""

    file: Path
    name: str = ""  # of the workload
    replicas: ConfigKey | None = None
    most_replicas: ConfigKey | None = None  # of an autoscaler
    hosts: int = 1  # of one replica
    accelerators: ConfigKey | None = None  # on each host
    part: ConfigKey | None = None  # a request for a MIG instance or a time slice
    hardware: ConfigKey | None = None
    image: str = ""
    behind_service: bool = False
    priced_with: Mapping[str, ConfigKey] = field(default_factory=dict)  # what Ridgeline noted as it wrote the file
    variables: Mapping[str, str] = field(default_factory=dict)
    unset_variables: Sequence[str] = ()
    texts: Mapping[str, str] = field(default_factory=dict)  # ConfigMaps' files and here-documents, by base name
    ports: Sequence[str] = ()  # that `docker run` publishes, which tell its servers apart

    @property
    def release(self) -> str | None:
        """The image's tag, where that is the engine's release."""
        return tag[1] if (tag := _RELEASE_TAG.search(self.image)) else None


@dataclass(frozen=True)
class EngineCall:
    engine: str
    keys: Mapping[str, ConfigKey]  # by the usual spelling, without dashes in front, and with dots into JSON
    unknown: Sequence[str]  # variables that could hold more flags
    place: Placement
    options_name: str = ""  # of the YAML file that it names


def _flat(spelling: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, str) and value.lstrip().startswith("{") and UNKNOWN not in value:
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = value.strip()
    if isinstance(value, dict) and value and spelling.count(".") < _DEEPEST:
        for key, member in value.items():
            yield from _flat(f"{spelling}.{key}", member)
    elif value is not None:
        yield spelling, value


def named_keys(engine: str, pairs: Sequence[tuple[str, object]], file: Path) -> dict[str, ConfigKey]:
    """As for the engines, the last of two equal flags stands."""
    aliases, keys = engine_flags()[engine]["aliases"], {}
    for spelling, value in (pair for each in pairs for pair in _flat(*each)):
        first, dot, rest = (whole := spelling.lstrip("-").replace("_", "-")).partition(".")
        name = aliases.get(whole) or aliases.get(first, first) + dot + rest
        if name.startswith("no-") and value is True:
            name, spelling, value = name[3:], spelling.replace("no-", "", 1).replace("no_", "", 1), False
        keys[name] = ConfigKey(str(file), spelling, value)
    return keys


def _file_keys(engine: str, named: ConfigKey, place: Placement) -> dict[str, ConfigKey]:
    name = str(named.value).rpartition("/")[2]
    if name in place.texts:
        options, file = parse_yaml(place.texts[name], f"{place.file}: {name}"), place.file
    else:
        near = (place.file.parent / str(named.value), place.file.parent / name)
        file = next(filter(os.path.isfile, near), near[0])
        if not os.path.isfile(file):  # noqa: PTH113  Path raises on a name that is too long
            said = f"{named.key} {str(named.value).replace(UNKNOWN, '')}"
            raise InputError(f"{place.file}: has {said}, which is not beside it or in a ConfigMap. Put it there.")
        options = parse_yaml(read_text(file, limits.JOB_CONFIG_BYTES), file)
    return named_keys(engine, [(str(key), value) for key, value in options.items()], file)


def _trtllm_overrides(pairs: Sequence[tuple[str, object]], file: Path) -> Iterator[tuple[str, object]]:
    """Its own `--set`, and Dynamo's JSON."""
    for flag, value in pairs:
        if flag == "--set":
            yield str(value).partition("=")[::2]
        elif flag == "--override-engine-args":
            yield from parse_yaml(str(value), f"{file}: {flag}").items()


def _merged(engine: str, pairs: Sequence[tuple[str, object]], place: Placement) -> tuple[dict[str, ConfigKey], str]:
    """Flags win over variables and over the YAML file, whose name comes with them."""
    variables = engine_flags()[engine].get("flag_variables", {})
    keys = {
        variables[name]: ConfigKey(str(place.file), name, value)
        for name, value in place.variables.items()
        if name in variables
    } | named_keys(engine, pairs, place.file)
    if named := keys.pop("config", None):
        of_file, release = _file_keys(engine, named, place), release_of(place.release)
        file_wins = named.key == "--extra-engine-args" or (engine == "trtllm" and release and release < (1, 3))
        keys = keys | of_file if file_wins else of_file | keys
    if engine == "trtllm":
        keys = {
            name: key for name, key in keys.items() if name.partition(".")[0] not in ("set", "override-engine-args")
        }
        keys |= named_keys(engine, list(_trtllm_overrides(pairs, place.file)), place.file)
    if "hf-file" in keys:  # it overrides the repository's quantization
        keys["model"] = keys.pop("hf-file")
    return keys, str(named.value).rpartition("/")[2] if named else ""


def _late_model(groups: list[list[str]]) -> list[str]:
    """Takes from the flags a checkpoint that follows them: their second value, or the first of a switch."""
    for group in groups[1:]:
        if len(group) == (2 if _SWITCH.match(group[0]) else 3) and _CHECKPOINT.fullmatch(group[-1]):
            return [group.pop()]
    return []


def _call(engine: str, words: Sequence[str], place: Placement) -> EngineCall:
    groups: list[list[str]] = [["model"]]
    unknown = []
    for word in words:
        if re.match(r"[\u2010-\u2015\u2212]+[A-Za-z]", word):
            raise InputError(f"{place.file}: {redacted(word)} starts with a typographic dash. Write two hyphens.")
        if re.match(rf"{UNKNOWN}?--?[A-Za-z]", word):
            groups.append(re.split(r"[= ]", word, maxsplit=1))
        elif UNKNOWN in word and (len(groups[-1]) > 1 or _MORE_FLAGS.search(word)):
            unknown.append(word.replace(UNKNOWN, ""))
        else:
            groups[-1].append(word)
    if groups[0] == ["model"] and not any(re.fullmatch(r"-m|-hfr?|--model([-_]path)?", each[0]) for each in groups):
        groups[0] += _late_model(groups)
    pairs: list[tuple[str, object]] = []
    for flag, *values in groups:
        if UNKNOWN in flag:
            pairs.append((flag.replace(UNKNOWN, ""), f"{UNKNOWN}set in a branch"))
        elif values or flag != "model":
            pairs.append((flag, " ".join(values) if values else True))
    keys, options_name = _merged(engine, pairs, place)
    return EngineCall(engine, keys, unknown, place, options_name)


def _after_program(words: Sequence[str]) -> tuple[str, Sequence[str]] | None:
    for index, word in enumerate(words):
        if " " in word or (index and words[index - 1] in ("--name", "-n", "-J", "--job-name", "-s", "-S")):
            continue
        two = " ".join([word.rpartition("/")[2], *words[index + 1 : index + 2]])
        for engine, program in _PROGRAMS.items():
            if match := re.match(rf"(?:{program})(?= |$)", two):
                return engine, words[index + len(match[0].split()) :]
    return None


def entry_point(image: str) -> str | None:
    """The engine that an image starts when it is given no command."""
    return next((engine for engine, sign in _ENTRY_POINTS.items() if re.search(sign, image)), None)


def _in_docker(words: Sequence[str], place: Placement) -> Placement:
    """With what `docker run`, or the like, says before its image."""
    named = r"[^\s=]*(vllm|sglang|llama\.cpp|tensorrt-llm/release)[\w-]*:[\w.-]+"
    at = next((index for index, word in enumerate(words) if re.fullmatch(named, word)), len(words))
    own = " ".join(words[:at])
    if gpus := _DOCKER_GPUS.search(own):
        count = gpus[1] or gpus[2].count(",") + 1
        place = replace(place, accelerators=place.accelerators or ConfigKey(str(place.file), "--gpus", count))
    image = words[at] if at < len(words) else place.image
    return replace(place, image=image, ports=re.findall(r" (?:-p|--publish)[ =](\S+)", own))


def calls_in_words(words: Sequence[str], place: Placement, depth: int = 0) -> list[EngineCall]:
    if not words or words[0] in _ONLY_MENTIONS or depth > _DEEPEST:
        return []
    place = _in_docker(words, place) if "run" in words else place
    if found := _after_program(words):
        return [_call(*found, place)]
    for index, word in enumerate(words):
        stored = place.texts.get(word.rpartition("/")[2]) if word.endswith(".sh") else None
        if ANY_PROGRAM.search(script := (stored or word).replace(UNKNOWN, "")) and len(script.split()) > 1:
            if arguments := words[index + (1 if stored else 2) :]:  # after `sh -c`, the first is the script's name
                script = f"_script() {{ {script}\n}}\n_script {shlex.join(arguments)}"
            return calls_in_script(script, place, depth + 1)
    for index, word in enumerate(words):
        if "run" in words[:index] and words[index - 1] != "--name" and (engine := entry_point(word)):
            return [_call(engine, words[index + 1 :], place)]
    return []


def calls_of_container(words: Sequence[str], place: Placement) -> list[EngineCall]:
    """`words` are its arguments, where it has no command of its own."""
    engine = entry_point(place.image)
    return calls_in_words(words, place) or ([_call(engine, words, place)] if engine else [])


def _set_for_programs(code: str) -> dict[str, str]:
    """The variables that a script sets, and never reads itself."""
    return {name: value for name, value in _ASSIGNMENT.findall(code) if not re.search(rf"\$\{{?{name}\b", code)}


def _visible_accelerators(code: str, place: Placement) -> ConfigKey | None:
    """Only where the script gives every server as many."""
    lines = code.replace("\\\n", " ").splitlines()
    exported = [line for line in lines if line.lstrip().startswith("export ")]
    servers = [" ".join([line, *exported]) for line in lines if ANY_PROGRAM.search(line)]
    counts = {found[1].count(",") + 1 if (found := _VISIBLE.search(line)) else 0 for line in servers}
    if len(counts) != 1 or 0 in counts or len(_VISIBLE.findall(" ".join(exported))) > 1:
        return place.accelerators
    return ConfigKey(str(place.file), "visible devices", counts.pop())


def calls_in_script(text: str, place: Placement, depth: int = 0) -> list[EngineCall]:
    known = (f"{name}={shlex.quote(value)}; " for name, value in place.variables.items() if name.isidentifier())
    script = parse_script("".join(known) + text, place.file)
    if stray := next((words[0] for words in script.commands if words[0].startswith("--")), None):
        raise InputError(
            f"{place.file}: {redacted(stray)} starts a command of its own. "
            "The line before it must end in a backslash, with nothing after that."
        )
    written = {name.rpartition("/")[2]: body for name, body in script.written.items()}
    place = replace(
        place, texts={**place.texts, **written}, unset_variables=[*place.unset_variables, *script.defaulted]
    )
    code = re.sub(r"(?m)(^|\s)#.*", "", text)
    variables = {**place.variables, **_set_for_programs(code)}
    place = replace(place, variables=variables, accelerators=_visible_accelerators(code, place))
    if any(map(ANY_PROGRAM.search, _BACKGROUND_LOOP.findall(code))):
        place = replace(place, replicas=ConfigKey(str(place.file), "the number of servers", "set by a loop"))
    return [call for words in script.commands for call in calls_in_words(words, place, depth)]
