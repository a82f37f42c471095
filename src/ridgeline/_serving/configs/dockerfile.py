"""The engine that a Dockerfile's image starts, if it is built and run with no arguments."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._base.secrets import redacted
from ridgeline._serving.configs.call import EngineCall, Placement, calls_in_script, calls_of_container
from ridgeline._serving.configs.variables import Environment, split_words

_HERE_DOCUMENT = re.compile(r"""(?ms)^\w+ [^\n]*?<<-?["']?(\w+)["']?([^\n]*)\n(.*?)^\t*\1$""")
_INSTRUCTION = re.compile(r"(?im)^[ \t]*(FROM|ARG|ENV|ENTRYPOINT|CMD)[ \t]+(\S.*)")


@dataclass
class _Stage:
    image: str = ""
    arguments: dict[str, str] = field(default_factory=dict)  # seen only by the build
    variables: dict[str, str] = field(default_factory=dict)
    entry: list[str] | None = None  # None leaves the base image's
    command: list[str] = field(default_factory=list)
    inherits_command: bool = False  # which a new entry point discards


def is_dockerfile(text: str) -> bool:
    """It has FROM before any other instruction but ARG."""
    first = re.search(r"(?im)^[ \t]*(?!#|ARG\s)(\S.*)", text)
    return bool(first and re.match(r"(?i)FROM\s+\S", first[1]))


def _program(text: str, file: Path) -> list[str]:
    """What is not a JSON array goes to a shell."""
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        words = None
    if not isinstance(words, list) and re.match(r"""-|\[\s*["']""", text):
        raise InputError(f'{file}: a shell cannot run {redacted(text)[:40]}. Write a JSON array: ["a", "b"].', "config")
    return [str(word) for word in words if word != ""] if isinstance(words, list) else ["sh", "-c", text]


def _last_stage(text: str, file: Path) -> _Stage:
    stage = before_any = _Stage()
    named: dict[str, _Stage] = {}
    for name, rest in _INSTRUCTION.findall(text):
        expanded = Environment(file, stage.arguments | stage.variables).expanded
        match name.upper():
            case "FROM":
                words = Environment(file, before_any.arguments).expanded(rest).split()
                image, *alias = [word for word in words if not word.startswith("--")] or [""]
                stage = replace(named.get(image.lower(), _Stage(image)), inherits_command=True)
                named["".join(alias[1:]).lower()] = stage
            case "ARG":
                for key, equals, value in (word.partition("=") for word in split_words(rest, file)):
                    if equals or key in before_any.arguments:
                        stage.arguments = stage.arguments | {
                            key: expanded(value) if equals else before_any.arguments[key]
                        }
            case "ENV":
                words = split_words(rest, file)
                pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
                stage.variables = stage.variables | dict(expanded(pair).partition("=")[::2] for pair in pairs)
            case "ENTRYPOINT":
                stage.entry, stage.command = _program(rest, file), [] if stage.inherits_command else stage.command
            case _:
                stage.command, stage.inherits_command = _program(rest, file), False
    return stage


def calls_in_dockerfile(text: str, file: Path) -> list[EngineCall]:
    text = text.replace("\r\n", "\n")
    texts = {target.strip().rpartition("/")[2]: body for _, target, body in _HERE_DOCUMENT.findall(text)}
    code = re.sub(r"(?m)^[ \t]*(#.*)?\n", "", _HERE_DOCUMENT.sub("", text))
    stage = _last_stage(re.sub(r"\\[ \t]*\n", "", code), file)
    place = Placement(file=file, image=stage.image, variables=stage.variables, texts=texts)
    calls = calls_in_script(shlex.join([*(stage.entry or ()), *stage.command]), place)  # it follows a script beside it
    return calls or (calls_of_container(stage.command, place) if stage.entry is None else [])
