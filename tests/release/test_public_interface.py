"""Pins what programs may rely on: names, arguments, flags, routes and JSON keys. A released line stays for good.

After adding to the interface, run this file as a script to add the new lines to public-interface.txt.
"""

import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

import typer

import ridgeline
from ridgeline._cli.app import app
from ridgeline._ui.access import ANSWERED
from ridgeline._ui.openapi import operation

PINNED = Path(__file__).with_name("public-interface.txt")
TESTS = Path(__file__).parents[1]
FUNCTIONS = [name for name in ridgeline.__all__ if name.islower()]
COMMANDS = typer.main.get_command(app).commands
# These map the user's own or the machine's names to figures.
OPEN_MAPS = (
    ".settings",
    ".figures.columns",
    ".versions",
    ".change",
    ".status",
    ".compute.flops_per_s",
    ".compute.rated",
    ".ridge_flops_per_byte",
)
RUNS = "model,accelerator,accelerators,seq_len,global_batch,step_s,outcome\n" + "".join(
    f"gpt2,h100,8,1024,{batch},{batch / 1500},ok\n" for batch in (128, 256, 512, 1024)
)


def results(folder):
    from guide_files import diagnose_a_slow_job

    (folder / "runs.csv").write_text(RUNS)
    (evidence := folder / "evidence").mkdir()
    diagnose_a_slow_job.write(evidence)
    recordings = sorted(path for path in evidence.iterdir() if path.is_dir())
    ridgeline.init(folder / "images.toml", example="image-classifier")
    chat = {"on": "h100", "rate": 5, "input_tokens": 500, "output_tokens": 100, "simulate": 2000}
    yield ridgeline.init(folder / "workload.toml")
    yield ridgeline.memory("llama-3.1-8b", on="h100")
    yield ridgeline.train("llama-3.1-8b", on="h100", accelerators=16, tokens="1B")
    yield ridgeline.train("llama-3.1-8b", on="rtx-4090", accelerators=1)
    yield ridgeline.serve("llama-3.1-8b,llama-3.1-405b", **chat | {"on": "l4,h100"}, ttft="1s", daily_peak=2)
    yield ridgeline.network("all_reduce", "1GiB", on="h100", accelerators=64)
    yield from (ridgeline.plan(example=name) for name in ("room", "chat-service"))
    piped = {"model": "llama-3.1-70b", "tenant": ["a:rate=10"], "ttft": "10s", "tpot": "400ms", "simulate": 2000}
    yield ridgeline.plan({"serving": piped}, on="l40s")  # a pipeline wins, so it has `best_backed`
    yield ridgeline.diagnose(recordings[0], before=recordings[-1], workload=folder / "images.toml")
    yield ridgeline.validate(folder / "runs.csv")
    yield ridgeline.calibrate(folder / "runs.csv")
    yield ridgeline.catalog()
    yield ridgeline.measure(["storage", "loader", "compute"], scratch=folder, device="cpu", quick=True)


def key_paths(value, path):
    if isinstance(value, dict) and not path.endswith(OPEN_MAPS):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from key_paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from key_paths(member, f"{path}[]")


def interface(folder):
    lines = {f"name {name}" for name in ridgeline.__all__}
    lines |= {f"method {name}" for name in vars(ridgeline.Result) if name.startswith("to_")}
    for name in FUNCTIONS:
        for position, parameter in enumerate(inspect.signature(getattr(ridgeline, name)).parameters.values()):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
            lines.add(f"argument {name} {parameter.name}{place}")
    for name in (*FUNCTIONS, "ui"):
        flags = (flag for entry in COMMANDS[name].params for flag in (*entry.opts, *entry.secondary_opts))
        lines |= {f"flag {name} {flag}" for flag in flags if flag.startswith("-")}
    for name in ANSWERED:
        taken = operation(name)["requestBody"]["content"]["application/json"]["schema"]["properties"]
        lines |= {f"route /api/{name}", *(f"route /api/{name} {argument}" for argument in taken)}
    for result in results(folder):
        command = type(result).__name__.removesuffix("Result").lower()
        lines |= {f"key {path}" for path in key_paths(json.loads(result.to_json()), command)}
    return lines


def test_the_interface_is_the_pinned_one(tmp_path):
    pinned, current = set(PINNED.read_text().splitlines()), interface(tmp_path)
    assert not pinned - current, "programs that use these would break"
    assert not current - pinned, "new, and permanent once released: pin them if they are meant"


def test_the_python_examples_run(capsys):
    code = re.findall(r"^```python\n(.*?)^```", (TESTS.parent / "docs/python.md").read_text(), re.M | re.S)
    exec("\n".join(code), {})
    assert "b200" in capsys.readouterr().out


if __name__ == "__main__":
    sys.path.insert(0, str(TESTS))
    with tempfile.TemporaryDirectory() as scratch:
        known = set(PINNED.read_text().splitlines())
        PINNED.write_text("".join(f"{line}\n" for line in sorted(known | interface(Path(scratch)))))
