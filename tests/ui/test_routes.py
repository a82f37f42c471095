"""The routes of a real server: the same answers as the functions, and nothing opened that a request names."""

import base64
import io
import json
import shlex
import socket
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner
from ui_server import ENDLESS, SMALL_MODEL, UiServer, wait_until

import ridgeline
from ridgeline._cli.app import app
from ridgeline._ui.access import ANSWERED, UPLOAD_BYTES

TUNE = {"model": "llama-3.1-8b", "on": "rtx-4090", "accelerators": "1", "lora_rank": "16", "seq_len": "1024"}
WORKLOAD = {"training.model": "llama-3.1-8b", "training.tokens": "1B", "cluster.accelerators": "8"}


@pytest.fixture(scope="module")
def server():
    # Not pytest's folder: a socket lies in it, and the path of one must be short.
    with tempfile.TemporaryDirectory() as folder, UiServer(Path(folder)) as started:
        yield started


def page_events(server, command, fields, **files):
    _, content = server.send("/page/answer", {"command": command, "fields": fields, "files": files})
    return {name: value for line in content.splitlines() for name, value in json.loads(line).items()}


def downloaded(server, kind, command, fields):
    status, content = server.send(f"/page/download/{kind}", {"command": command, "fields": fields})
    assert status == 200, content
    return content


def test_one_server_answers_as_the_functions_do(server):
    questions = {
        "memory": {"model": "7B", "bits": 16},
        "train": TUNE,
        "serve": {"model": "llama-3.1-8b", "rate": 2, "tp": 1, "replicas": 1},
        "network": {"operation": "all_reduce", "size": "1GiB", "on": "h100"},
        "plan": {"file": {"training": TUNE | {"tokens": "1M"}}, "set": ["cost.pay=owned"]},
    }
    for command, arguments in questions.items():
        assert server.ask(command, **arguments) == (200, getattr(ridgeline, command)(**arguments).to_dict()), command


def test_a_file_is_sent_whole_and_removed(server):
    status, answer = server.ask("memory", model={"name": "tiny.json", "text": SMALL_MODEL})
    assert (status, answer["model"]) == (200, "tiny")
    wait_until(lambda: not server.working_folders())


def test_no_request_opens_a_path_that_it_names(server, tmp_path):
    config, target = tmp_path / "config.json", tmp_path / "written"
    config.write_text(SMALL_MODEL)
    assert ridgeline.memory(config).parameters  # so only the guard stands in the way
    inside = f'[training]\nmodel = "{config}"\ntokens = "1M"\n'
    for command, arguments in [
        ("memory", {"model": str(config)}),
        ("memory", {"model": "made-up/model"}),
        ("memory", {"model": ".."}),
        ("memory", {"model": {"name": "../config.json", "text": SMALL_MODEL}}),
        ("serve", {"model": f"llama-3.1-8b,{config}", "rate": 1}),
        ("train", TUNE | {"write": str(target)}),
        ("plan", {"report": str(target)}),
        ("plan", {"set": {"training.model": str(config)}}),
        ("plan", {"set": [f"training.calibration={config}"]}),
        ("plan", {"file": {"training": {"model": str(config)}}}),
        ("plan", {"file": {"name": "workload.toml", "text": inside}}),
        ("plan", {"file": {"name": "workload.toml", "text": '[training]\nmodel = "made-up/model"'}}),
        ("diagnose", {"paths": ["-"]}),
        ("cluster", {"files": [str(tmp_path)]}),
    ]:
        status, answer = server.ask(command, **arguments)
        cause = answer["problems"][-1]["cause"] if status == 422 else answer
        assert "the server" in cause or "plain file name" in cause, (arguments, cause)
    assert not target.exists()


def test_a_path_inside_a_file_is_answered_alike_whether_or_not_it_exists(server, tmp_path):
    folder = tmp_path / "weights"
    detour = f"{folder}/{'../' * len(folder.parts)}{ridgeline.__path__[0]}/_data/models.toml"
    questions = [
        ("train", {"on": "h100", "config": {"name": "job.yml", "text": f"base_model: {folder}\nsequence_len: 32"}}),
        *(
            ("plan", {"file": {"name": "workload.toml", "text": f'[serving]\nrate = 1\n{keys}"{path}"'}})
            for keys in ("model = ", 'model = "gpt2"\nrequests = ', 'model = "gpt2"\nprices = ')
            for path in (folder, folder / "config.json", detour)
        ),
    ]
    absent = [server.ask(command, **arguments) for command, arguments in questions]
    folder.mkdir()
    (folder / "config.json").write_text(SMALL_MODEL)
    assert [server.ask(command, **arguments) for command, arguments in questions] == absent
    assert {status for status, _ in absent} == {422}


def test_no_request_calls_an_address_that_it_names(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = f"127.0.0.1:{listener.getsockname()[1]}"
        for option, value in (("prometheus", f"http://{place}"), ("scheduler", f"tcp://{place}")):
            status, answer = server.ask("diagnose", **{option: value})
            assert (status, answer["problems"][0]["option"]) == (422, option)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_bad_requests_are_refused_with_their_cause(server):
    status, answer = server.ask("train", **TUNE, seq_length=8)
    assert (status, answer["problems"][0]["option"]) == (422, "seq_length")
    assert "Did you mean seq_len" in answer["problems"][0]["cause"]
    assert server.ask("memory") == (422, {"problems": [{"option": "model", "cause": "is required."}]})
    for body in (b"", b"[1]", b"{", b'{"model": {"name": "a.json", "base64": "*"}}', b'{"model": "7B", "on": 3}'):
        assert server.send("/api/memory", body)[0] == 422, body
    assert server.send("/api/memory", b" " * (UPLOAD_BYTES * 4 // 3 + 2**20 + 1))[0] == 413
    assert server.send("/api/memory", {"model": "7B"}, **{"Content-Type": "text/plain"})[0] == 415
    assert server.send("/api/measure", {})[0] == 404
    assert server.send("/", Host="elsewhere.example")[0] == 403
    for origin in ("null", "http://127.0.0.1:1", "http://elsewhere.example"):
        assert server.send("/api/memory", {"model": "7B"}, Origin=origin)[0] == 403


def test_the_public_routes_are_described_and_stay(server):
    paths = json.loads(server.send("/openapi.json")[1])["paths"]
    assert set(paths) == {f"/api/{name}" for name in ANSWERED}
    assert set(ANSWERED) >= {"memory", "train", "serve", "plan", "network", "diagnose", "cluster"}
    arguments = paths["/api/train"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert "seq_len" in arguments and "write" not in arguments


def test_a_client_that_leaves_ends_its_work_and_holds_up_no_other(server):
    connection = server.open("/api/serve", ENDLESS)
    wait_until(server.working_folders)
    assert server.ask("memory", model="7B")[0] == 200
    connection.close()
    wait_until(lambda: not server.working_folders())


def test_the_command_and_the_workload_file_give_the_pages_answer(server):
    for command, fields in (("train", TUNE | {"compile": "false"}), ("plan", WORKLOAD)):
        line = page_events(server, command, fields)["view"]["command"]
        wanted = json.loads(downloaded(server, "json", command, fields))
        assert json.loads(CliRunner().invoke(app, [*shlex.split(line)[1:], "--json"]).stdout) == wanted
    tables = tomllib.loads(downloaded(server, "workload", "plan", WORKLOAD).decode())
    assert ridgeline.plan(tables).to_dict() == wanted


def test_the_proposal_and_the_launch_are_downloaded(server):
    assert b"<svg" in downloaded(server, "report", "plan", WORKLOAD)
    launch = zipfile.ZipFile(io.BytesIO(downloaded(server, "launch", "train", TUNE)))
    assert any(name.endswith(".sh") for name in launch.namelist())
    assert not any(str(server.folder).encode() in launch.read(name) for name in launch.namelist())


def test_a_servers_config_is_read_and_its_launch_is_downloaded(server):
    script = base64.b64encode(b"vllm serve llama-3.1-8b --max-num-seqs 64\n").decode()
    question = {
        "command": "serve",
        "fields": {"config": "@run.sh", "on": "h100", "rate": "2"},
        "files": {"run.sh": script},
    }
    status, content = server.send("/page/download/launch", question)
    assert status == 200, content
    launch = zipfile.ZipFile(io.BytesIO(content))
    assert any(b"--max-num-seqs 64" in launch.read(name) for name in launch.namelist())


def test_each_mistake_in_a_workload_keeps_its_key(server):
    wrong = WORKLOAD | {"training.tokens": "lots", "cluster.accelerator": "h100-smx", "site.supply.life": "3"}
    problems = page_events(server, "plan", wrong)["problems"]
    assert {each["option"] for each in problems} == {"training.tokens", "cluster.accelerator", "site.supply.life"}
    (late,) = page_events(server, "plan", WORKLOAD | {"training.tp": "3"})["problems"]  # which only the search finds
    assert late["option"] == "training.tp" and late["cause"].startswith("3 cannot be launched")


def test_a_dropped_workload_asks_for_the_files_that_it_names(server):
    text = '[serving]\nmodel = "llama-3.1-8b"\nrequests = "../logs/day.csv"\non = ["h100", "b200"]\n'
    fields = json.loads(server.send("/page/workload", {"name": "chat.toml", "text": text})[1])["fields"]
    assert fields == {
        "serving.model": "llama-3.1-8b",
        "serving.requests": "@day.csv",
        "cluster.accelerator": "h100, b200",
    }
    assert page_events(server, "plan", fields)["problems"][0]["option"] == "serving.requests"


def test_a_port_in_use_is_named(server):
    result = CliRunner().invoke(app, ["ui", "--no-open", "--port", str(server.port)])
    assert result.exit_code == 2 and f"--port: {server.port} cannot be used" in result.stderr
