"""What every command owes to a terminal, a pipe, a spreadsheet and a notebook."""

import csv
import io
import os
import pickle
import pty
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import bad_values
import pytest
from typer.testing import CliRunner

import ridgeline
from ridgeline._cli.app import app
from ridgeline._spec.commands import COMMANDS

PROGRAM = [sys.executable, "-m", "ridgeline"]
CALLS = {
    "plan": (["training.toml"], {}),
    "train": (["llama-3.1-70b"], {"on": "h100", "accelerators": 64}),
    "serve": (["llama-3.1-8b"], {"rate": 5, "simulate": 300}),
    "memory": (["=model.json"], {}),
    "network": (["all_reduce", "1GiB"], {"on": "h100"}),
    "watch": ([[sys.executable, "-c", "pass"]], {"out": "run"}),
    "diagnose": (["=trace.json"], {}),
    "cluster": ([], {}),
    "measure": (["storage"], {"quick": True, "scratch": "folder"}),
    "calibrate": (["runs.csv"], {}),
    "validate": (["runs.csv"], {}),
    "catalog": (["accelerators"], {}),
    "init": ([], {}),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    bad_values.prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.json").rename("=trace.json")
    (tmp_path / "runs.csv").write_text(bad_values.RUNS.replace("\na,", "\n=1+1,"))
    (tmp_path / "=model.json").write_text(
        '{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 99, "n_positions": 64}'
    )
    return tmp_path


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_80_columns_whole_and_has_examples(name):
    text = CliRunner().invoke(app, [*name.split(), "--help"], terminal_width=78).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert (
        f"ridgeline {name}" in text.partition("Examples:")[2] if name else "...\n" not in text.partition("Commands:")[2]
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_result_pickles_and_shows_as_text_a_table_and_csv(name, folder):
    arguments, keywords = CALLS[name]
    result = getattr(ridgeline, name)(*arguments, **keywords)
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.to_json(), str(copy)) == (result.to_json(), str(result))
    assert "<p" in copy._repr_html_() or "<h" in copy._repr_html_()
    assert [line for line in str(result).splitlines() if len(line) > 80 and str(folder) not in line] == []
    header, *rows = csv.reader(io.StringIO(result.to_csv()))
    assert rows and {len(row) for row in rows} == {len(header)}
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "@", "+"))]


def test_a_sample_of_bad_values_is_answered_or_refused_by_name(tmp_path):
    sample = random.Random(1).sample(list(bad_values.cases()), 100)
    assert list(bad_values.sweep(sample, tmp_path)) == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("train llama-3.1-7", "llama-3.1-70b"), ("plan --on h200,mi30", "h200,mi300x"), ("di", "diagnose")],
)
def test_the_shell_completes_commands_models_and_hardware(typed, offered):
    words = {"COMP_WORDS": f"ridgeline {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | words | {"_RIDGELINE_COMPLETE": "complete_bash"}
    assert offered in subprocess.run(PROGRAM, env=environment, capture_output=True, text=True).stdout.split()


def test_a_closed_pipe_is_quiet_and_is_not_taken_for_an_answer():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*PROGRAM, "memory", "7B"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


@pytest.mark.parametrize("flags", [[], ["--csv"]])
def test_an_ascii_locale_loses_no_output(flags, folder):
    (folder / "runs.csv").write_text(bad_values.RUNS.replace("\na,", "\n\u4e09,"), encoding="utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    run = subprocess.run([*PROGRAM, "validate", "runs.csv", *flags], env=environment, capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    assert run.stdout.isascii() and b"step" in run.stdout.lower()


def on_a_terminal(words, interrupt_at=None, **variables):
    """The exit status, and all that was drawn."""
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    child = subprocess.Popen(
        [*PROGRAM, *words.split()],
        stdout=theirs,
        stderr=theirs,
        env=environment | variables,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    os.close(theirs)
    drawn = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error
        while part := os.read(ours, 65536):
            drawn += part
            if interrupt_at and interrupt_at in drawn:
                child.send_signal(signal.SIGINT)
                interrupt_at = None
    os.close(ours)
    return child.wait(), drawn.decode()


def test_no_color_takes_the_colour_out():
    cyan, words = "\x1b[36m", "train llama-3.1-8b --on h100"
    assert cyan in on_a_terminal(words)[1]
    assert cyan not in on_a_terminal(words, NO_COLOR="1")[1]


def test_long_work_shows_progress_and_ctrl_c_ends_it_cleanly():
    status, drawn = on_a_terminal(
        "serve llama-3.1-70b --on h100,h200,b200 --rate 50 --simulate 5M", interrupt_at=b"Working"
    )
    assert status == 130
    assert "Traceback" not in drawn
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")  # the cursor is back


def test_a_pipe_stands_for_a_file(cli, folder):
    threading.Thread(target=(folder / "pipe").write_text, args=[bad_values.RUNS], daemon=True).start()
    assert cli("validate pipe --json").json["rows"][0]["id"] == "a"


def test_a_workload_pasted_from_a_chat_reads_as_typed(cli, folder):
    typed = (folder / "training.toml").read_text()
    pasted = typed.replace(" = ", "\u00a0= ").replace('"h100"', "\u201ch100\u201d")
    (folder / "pasted.toml").write_text(f"```toml\n{pasted}```\n", encoding="utf-8")
    assert cli("plan pasted.toml --json").json["stages"] == cli("plan training.toml --json").json["stages"]
    (folder / "bare.toml").write_text(typed.replace('"1B"', "1B"))
    assert "in quotes" in (refusal := cli("plan bare.toml").stderr) and "tokens = 1B" in refusal
