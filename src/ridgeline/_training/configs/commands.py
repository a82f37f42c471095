"""Finds the command that trains in a launch script, with its flags and the accelerators that it starts."""

import re
from dataclasses import dataclass
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._base.script import Script
from ridgeline._base.script_words import UNKNOWN
from ridgeline._training.configs.reading import ConfigReading, Entry, FileKeys

_ONLY_PRINTS = ("echo", "printf", "cat", "pip", "uv-pip", "git", "cp", "grep")
_LAUNCHER_FLAGS = {
    "per_node": ("--nproc-per-node", "--num-gpus", "NPROC_PER_NODE"),
    "nodes": ("--nnodes", "--num-nodes", "NNODES"),
    "accelerators": ("--num-processes",),
}
# How each tool's command is known, in order: the last is any script that passes its arguments to Trainer.
_SIGNS = {
    "megatron": r"--(num-layers|hidden-size|tensor-model-parallel-size)\b|pretrain_gpt",
    "torchtitan": r"torchtitan[./]train",
    "axolotl": r"axolotl(\.cli\.| )train",
    "llama-factory": r"(llamafactory-cli|lmf|llamafactory\.cli) train|llamafactory\.launcher|--finetuning[-_]type",
    "torchtune": r"\btune run ",
    "unsloth": r"\bunsloth train ",
    "trl": r"\btrl (sft|dpo|grpo|kto|rloo|reward) |\b(sft|dpo|grpo|kto)(\.py)? .*--(config|dataset[-_]name)\b",
    "trainer": r"--per[-_]device[-_]train[-_]batch[-_]size|--deepspeed\b|accelerate launch .*--config[-_]file",
}


@dataclass(frozen=True)
class TrainingCommand:
    tool: str
    verb: str  # of TRL: sft, dpo and so on
    flags: dict[str, str | bool]  # spelled with hyphens. A flag with no value is True
    assignments: dict[str, str]  # OmegaConf's key=value
    files: list[str]  # the words that name a config, and are no flag's value
    unknown: list[str]  # words that could hold more flags


def _words(command: list[str]) -> list[str]:
    """Also those of a command inside it, as after `srun bash -c`."""
    nested = (word.split() if " -" in word or "\n" in word else [word] for word in command)
    return [word.strip("'\"") for words in nested for word in words if word != "\\"]


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word.lstrip(UNKNOWN)))


def _may_hold_flags(word: str, group: list[str]) -> bool:
    """An unknown variable is the value of the flag before it, unless that has one or the variable's name says so."""
    if not (variable := re.fullmatch(rf'{UNKNOWN}"?\$\{{?(\w+)(\[[@*]\])?\}}?"?', word)):
        return False
    has_value = len(group) > 1 and UNKNOWN not in group[1] and "path" not in group[0]
    return has_value or variable[1].lower().endswith(("args", "opts", "options", "flags"))


def _parse(words: list[str], tool: str) -> TrainingCommand:
    groups: list[list[str]] = [[""]]
    files, unknown, assignments = [], [], {}
    for word in words:
        takes_value = len(groups[-1]) == 1 and groups[-1][0]
        if _is_flag(word):
            groups.append(word.split("=", 1))
        elif re.fullmatch(r"[\w.]+=.*", word) and not takes_value:
            assignments[word.partition("=")[0]] = word.partition("=")[2]
        elif _may_hold_flags(word, groups[-1]):
            unknown.append(word.lstrip(UNKNOWN))
        elif not takes_value and word.endswith((".yml", ".yaml", ".json")):
            files.append(word)
        elif word.endswith(".py") or (groups[-1][0] in ("--nproc-per-node", "--nproc_per_node") and not takes_value):
            groups.append([""])
        else:
            groups[-1].append(word)
    flags: dict[str, str | bool] = {}
    for flag, *values in groups:
        name = flag.lstrip(UNKNOWN).replace("_", "-")
        if name and UNKNOWN in flag:
            flags[name] = f"{UNKNOWN}set in a branch"
        elif name:
            flags[name] = " ".join(values) if values else True
    verb = re.search(
        r"\b(sft|dpo|grpo|kto|rloo|reward)(\.py)?\b(?![/_-])", " ".join(w for w in words if not _is_flag(w))
    )
    return TrainingCommand(tool, verb[1] if verb else "", flags, assignments, files, unknown)


def training_command(script: Script, path: Path) -> TrainingCommand:
    commands = [_words(command) for command in script.commands if command[0] not in _ONLY_PRINTS]
    for tool, sign in _SIGNS.items():
        found = [words for words in commands if re.search(sign, " ".join(words))]
        if len({tuple(word for word in words if _is_flag(word)) for words in found}) > 1 and tool != "megatron":
            raise InputError(f"{path}: has {len(found)} commands that train. Give a script with one.")
        if found:
            return _parse(max(reversed(found), key=len), tool)
    cure = "Describe the job with flags or, for verl and NeMo-RL, use `ridgeline plan --config`."
    raise InputError(f"{path}: no command in it starts a trainer that Ridgeline knows. {cure}")


def read_launcher(reading: ConfigReading, path: Path, script: Script, command: TrainingCommand) -> FileKeys:
    """How many accelerators are started, and what the script leaves unknown."""
    names = [name for spellings in _LAUNCHER_FLAGS.values() for name in spellings]
    typed = command.flags | command.assignments
    values = {name: typed[name] for name in names if name in typed}
    batch = {f"#SBATCH {name}": value for name, value in script.slurm.items()}
    source = reading.open("launcher", path, batch | values)
    gpus = source.entry("#SBATCH --gpus-per-node", "#SBATCH --gres")
    if (count := gpus.text.rpartition(":")[2]).isdecimal():
        gpus.sets(per_node=int(count))
    if (nodes := source.entry("#SBATCH --nodes")).text.isdecimal():
        nodes.counts("nodes")
    for option, spellings in _LAUNCHER_FLAGS.items():
        count_entry = source.entry(*spellings)
        number = count_entry.text.partition(" ")[0]
        if number.isdecimal():
            Entry(source, count_entry.key, number, "file").counts(option)
        elif not count_entry.known and reading.value(option) is None:
            count_entry.sets(**{option: None})
        source.asked.update(spellings)
    for word in command.unknown:
        Entry(source, word, "not known", "file").unpriced("empty")
    reading.unset_variables += script.defaulted
    return source
