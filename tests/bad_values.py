"""Sends bad and extreme values through every flag of every command, and every key of every file that users write.

    python tests/bad_values.py [WORD...] [--share 0.1] [--seed N]

WORD keeps the cases whose name holds it. Each case must be answered, or refused with exit 2 and the name of the flag
or file. A traceback, a numerical warning, a hang or a NaN is a fault. The tests run a sample; the whole takes minutes.
"""

import argparse
import contextlib
import copy
import csv
import io
import json
import os
import random
import re
import signal
import sys
import tempfile
import tomllib
import traceback
import typing
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import tomli_w
import typer
from pydantic import BaseModel
from trace_fixtures import training
from typer.testing import CliRunner

from ridgeline._base.errors import InputError
from ridgeline._base.files import DATA
from ridgeline._base.option_table import OptionTable
from ridgeline._base.options import check
from ridgeline._base.text import printable
from ridgeline._cli.app import app
from ridgeline._cost.calibration_file import Calibration
from ridgeline._spec.diffusion_job import SamplingOptions
from ridgeline._spec.machine_schema import MachineFile
from ridgeline._spec.workload import Tables

TESTS = Path(__file__).parent
HUNG_CPU_S, HUNG_S = 20, 240
JUNK = ["", " ", "-1", "nan", "inf", "1e999", "abc", "1,5", "9" * 5000, "x" * 5000, "=1+1", "\x1b[2J", "\u4e09", "~x9"]
NUMBERS = ["0", "1", "0.5", "7", "1e-29", "1e-9", "1e9", "1e19", "1e29"]
UNITS = ["", "B", "B/s", "s", "W", "FLOP/s", "m"]
PATHS = ["folder", "empty", "binary", "dangling", "loop", "no/such/file.toml", "empty/x"]
TYPES = [True, -1, 2**63 - 1, float("nan"), float("inf"), [], [[1]], [1, "a"], {}, {"a": {"b": 1}}, "a\x00b"]
WRITTEN = {"report", "out", "scratch"}
UNSWEPT = {"scheduler", "metrics", "prometheus"}  # any text may be the name of someone's host

TRAINING = {"model": "llama-3.1-8b", "seq_len": 1024, "global_batch": 64, "tokens": "1B"}
SERVING = {"model": "llama-3.1-8b", "rate": 5, "simulate": 300}
RL = {"model": "llama-3.1-8b", "prompts": 8, "response_tokens": 200, "steps": 10}
ROOM = {"power_limit": "200 kW", "candidates": [{"name": "north"}]}
WORKLOADS = {
    "training": {"training": TRAINING, "cluster": {"accelerator": "h100", "accelerators": 16}},
    "serving": {"serving": SERVING, "cluster": {"accelerator": "h100"}},
    "diffusion": {"diffusion": {"model": "wan2.1-1.3b", "rate": "1/min"}, "cluster": {"accelerator": "h100"}},
    "rl": {"rl": RL, "cluster": {"accelerator": "h100", "accelerators": 8}},
}
TRAIN = "train llama-3.1-8b --on h100 --accelerators 16 --seq-len 1024"
SERVE = "serve llama-3.1-8b --rate 5 --simulate 300"
# Each command with its arguments, and the flags that make it quick.
COMMANDS = {
    "plan": ("training.toml", ""),
    "train": ("llama-3.1-8b", "--on h100 --accelerators 16 --seq-len 1024"),
    "serve": ("llama-3.1-8b", "--rate 5 --simulate 300"),
    "memory": ("llama-3.1-8b", "--on h100"),
    "network": ("all_reduce 1GiB", "--on h100 --accelerators 64"),
    "watch": ("true", ""),
    "diagnose": ("trace.json", ""),
    "cluster": ("", ""),
    "measure": ("storage", "--quick --scratch folder"),
    "calibrate": ("runs.csv", ""),
    "validate": ("runs.csv", ""),
    "catalog": ("accelerators", ""),
    "init": ("new.toml", ""),
}
DIFFUSION_FLAGS = {"serve": "--rate 1/min", "memory": "--on h100", "train": "--on h100 --accelerators 16"}
NEEDS = {"speculative_tokens": "--acceptance 0.7", "acceptance": "--speculative-tokens 3"}
NEEDS |= {"prefill_replicas": "--replicas 8", "noisy_time": "--noisy-loss 0.5"}
RUNS = "id,model,accelerator,accelerators,seq_len,global_batch,step_s\na,llama-3.1-8b,h100,8,1024,64,1.5\n"
PRICES = {"accelerator": "h100", "count": "8", "usd_per_hour": "20", "spot_usd_per_hour": "9"}
PRICES |= {"reserved_usd_per_hour": "15", "purchase_usd": "250000", "includes_host": "yes", "provider": "ours"}


@dataclass
class Case:
    name: str
    words: list[str]
    blame: str = ""  # a refusal must hold this, or name a flag that the value conflicts with
    files: dict[str, str] = field(default_factory=dict)


def quantities(accepts):
    """Each number with the first unit that is taken."""
    unit = next((unit for unit in UNITS if accepts(f"7{unit}") or accepts(f"1{unit}")), None)
    return ["0"] if unit is None else [number + unit for number in NUMBERS]


def flag_values(parameter):
    kind = parameter.metavar or ""
    units = {"SIZE": "B", "TIME": "s", "RATE": "B/s" if parameter.name == "network" else ""}
    if re.search("FILE|DIR|PATH|MODEL|HARDWARE|BASIS|RUNS", kind):
        writes = parameter.name in WRITTEN or kind == "FILE.toml"
        return JUNK + PATHS + ([] if writes else ["/dev/zero"])
    if parameter.name in ("sustain", "timeout"):  # a long time is a fair wish here
        return [*JUNK, "0s", "1e-29s", "1e29s"]
    return JUNK + [number + units.get(kind, "") for number in NUMBERS]


def flag_cases():
    for name, command in typer.main.get_command(app).commands.items():
        if name == "ui":  # with a value that it accepts, it would serve until stopped
            continue
        for index, parameter in enumerate(command.params):
            arguments, flags = (text.split() for text in COMMANDS[name])
            if getattr(parameter, "is_flag", False) or parameter.name in UNSWEPT:
                continue
            spelled, rest = parameter.opts[0], [*flags, *NEEDS.get(parameter.name, "").split()]
            if parameter.name in ("concurrency", "offline", "requests", "tenant") and name == "serve":
                rest = []
            if parameter.name in SamplingOptions.options and name in DIFFUSION_FLAGS:
                arguments, rest = ["wan2.1-1.3b"], DIFFUSION_FLAGS[name].split()
            for value in flag_values(parameter):
                if spelled.startswith("-"):
                    words = [name, *rest, f"{spelled}={value}", "--", *arguments]
                else:
                    words = [name, *rest, "--", *arguments[:index], value, *arguments[index + 1 :]]
                yield Case(f"{name} {spelled} {value[:12]!r}", words, printable(value[:12]))


def declared_keys(declaration, path=()):
    """(path, declaration, key) of each key, within tables and lists of tables too."""
    if issubclass(declaration, OptionTable):
        inner = declaration.subtables()
        for key, entry in declaration.options.items():
            yield (*path, key), declaration, key
            if key in inner:
                yield from declared_keys(inner[key], (*path, key, 0) if entry.default == () else (*path, key))
        return
    for name, entry in declaration.model_fields.items():
        key, kinds, place = entry.alias or name, [entry.annotation], ()
        yield (*path, key), declaration, key
        for kind in kinds:
            kinds += typing.get_args(kind)
            place = {tuple: (0,), list: (0,), dict: None}.get(typing.get_origin(kind), place)
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                inner = {"backing": ("training",), "spread": ("step_s",)}[key] if place is None else place
                yield from declared_keys(kind, (*path, key, *inner))


def key_values(declaration, key):
    def accepts(value):
        try:
            check(declaration, {key: value})
        except InputError as error:
            return all(problem.option != key for problem in error.problems)
        return True

    is_file = key in ("model", "requests", "lengths", "calibration", "accelerator", "prices")
    paths = [*PATHS, "/dev/zero"] if is_file else []
    return JUNK + TYPES + paths + quantities(accepts)


def with_key(content, path, value):
    content = table = copy.deepcopy(content)
    for step in path[:-1]:
        table = table.setdefault(step, {}) if isinstance(table, dict) else table[step]
    table[path[-1]] = value
    return tomli_w.dumps(content)


def key_cases(kind, declaration, start_from, commands):
    for path, table, key in [(("format",), declaration, "format"), *declared_keys(declaration)]:
        for value in key_values(table, key):
            for (label, content), command in ((start, line) for start in start_from(path) for line in commands):
                name = f"{kind} {label} {'.'.join(map(str, path))} {repr(value)[:14]}: {command.split()[0]}"
                yield Case(name, command.split(), "bad.toml", {"bad.toml": with_key(content, path, value)})


def workloads_for(path):
    if path[:2] == ("serving", "tenant"):
        return [("serving", {"serving": {"model": "llama-3.1-8b", "tenant": [{"name": "a", "rate": 5}]}})]
    if path[0] == "site":
        small = {**ROOM, "power_limit": "5 kW"} if "supply" in path else ROOM
        return [("training", {**WORKLOADS["training"], "site": small})]
    jobs = [path[0]] if path[0] in WORKLOADS else WORKLOADS if path[0] in ("cluster", "requirements") else ["training"]
    return [(job, WORKLOADS[job]) for job in jobs]


def table_cases(kind, row, command):
    for column in row:
        for value in JUNK + NUMBERS:
            text = io.StringIO()
            csv.writer(text).writerows([row, (row | {column: value}).values()])
            yield Case(f"{kind} {column} {value[:12]!r}", command.split(), "bad.csv", {"bad.csv": text.getvalue()})


def cases():
    machine, calibration = (
        tomllib.loads((TESTS / name).read_text(encoding="utf-8"))
        for name in ("hardware/machine-format-1.toml", "calibrate/calibration-format-1.toml")
    )
    yield from flag_cases()
    yield from key_cases("workload", Tables, workloads_for, ["plan bad.toml"])
    on_file = ["plan training.toml --on bad.toml", f"{SERVE} --on bad.toml"]
    yield from key_cases("hardware", MachineFile, lambda _: [("file", machine)], on_file)
    calibrated = f"{TRAIN} --stack torchtitan --calibration bad.toml"
    yield from key_cases("calibration", Calibration, lambda _: [("file", calibration)], [calibrated])
    for name in ("training.sustained_share@hopper", "training.sustained_share@", "nothing"):
        for value in (0, 1e-300, 1e-9, 1e9, 1e300, *TYPES):
            text = with_key(calibration, ("constants", name), value)
            yield Case(f"calibration {name} {value!r}", calibrated.split(), "bad.toml", {"bad.toml": text})
    yield from table_cases("prices", PRICES, "plan training.toml --prices bad.csv")
    for kind in ("training", "serving", "collectives", "diffusion"):
        with (DATA / "measured" / f"{kind}.csv").open(encoding="utf-8") as file:
            yield from table_cases(f"runs {kind}", next(csv.DictReader(file)), "validate bad.csv")


def prepare(folder):
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")
    (folder / "empty").touch()
    (folder / "binary").write_bytes(random.Random(0).randbytes(4096))
    (folder / "dangling").symlink_to("nowhere")
    (folder / "loop").symlink_to("loop")
    (folder / "runs.csv").write_text(RUNS)
    (folder / "training.toml").write_text(tomli_w.dumps(WORKLOADS["training"]))
    training().save(folder / "trace.json")


class Hung(BaseException):
    pass


@contextlib.contextmanager
def watched():
    """Ends a hang, turns numpy's warnings into errors, and keeps a model's name from reaching the hub."""

    def stop(*_):
        raise Hung("no answer in time")

    previous = {number: signal.signal(number, stop) for number in (signal.SIGALRM, signal.SIGPROF)}
    signal.setitimer(signal.ITIMER_PROF, HUNG_CPU_S)
    signal.alarm(HUNG_S)
    try:
        with warnings.catch_warnings(), mock.patch("ridgeline._spec.models.download_config", side_effect=no_hub):
            warnings.simplefilter("error", RuntimeWarning)
            yield
    finally:
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)


def no_hub(repository, option):
    raise InputError(f"{repository} is not a file.", option)


def judge(case, words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    if re.search("[\x00\x1b]", result.stdout + result.stderr):
        return result, "prints a control character"
    if result.exit_code == 2:
        named = (case.blame and case.blame in result.stderr) or re.search(r"error: (--[a-z]|[A-Z]{4})", result.stderr)
        if len(result.stderr) > 2000:
            return result, f"a refusal of {len(result.stderr)} characters"
        return result, None if named else f"names nothing: {result.stderr[:200]!r}"
    if "--json" in words:
        json.loads(result.stdout, parse_constant=lambda name: 1 / 0)
    elif not any(re.search("nan|inf", text) for text in [case.name]) and re.search(r"\b(nan|inf)\b", result.stdout):
        return result, "prints " + re.search(r".*\b(nan|inf)\b.*", result.stdout)[0]
    return result, None if result.exit_code in (0, 1) else f"exit {result.exit_code}"


def fault(case, as_json):
    """What went wrong, or None. Runs in the current folder, which `prepare` has filled."""
    for name, text in case.files.items():
        Path(name).write_text(text, encoding="utf-8")
    try:
        with watched():
            return judge(case, [case.words[0], *["--json"] * as_json, *case.words[1:]])[1]
    except (Exception, Hung) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "ridgeline" in frame.filename]
        place = " < ".join(f"{frame.filename.split('ridgeline/')[-1]}:{frame.lineno}" for frame in frames[:-3:-1])
        return f"{place} {type(error).__name__}: {str(error)[:80]}"


def sweep(chosen, folder, seed=0):
    """Yields a line for each fault. One case in four asks for JSON, since text runs more code."""
    prepare(folder)
    draw = random.Random(seed)
    with contextlib.chdir(folder):
        prepared = set(Path().iterdir())
        for case in chosen:
            if found := fault(case, as_json=draw.random() < 0.25):
                yield f"{case.name} => {found}"
            Path("empty").write_bytes(b"")
            for written in set(Path().iterdir()) - prepared:
                written.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    draw, faults = random.Random(asked.seed), 0
    wanted = (case for case in cases() if not asked.words or any(word in case.name for word in asked.words))
    chosen = [case for case in wanted if draw.random() < asked.share]
    with tempfile.TemporaryDirectory() as folder:
        for line in sweep(chosen, Path(folder), asked.seed):
            print(line, flush=True)
            faults += 1
    print(f"{faults} faults in {len(chosen):,} cases")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
