"""`serve --config` on Dockerfiles, Compose's variables, and each engine's other ways to state a setting."""

import json

import pytest
import yaml
from serving.test_deploy_read import COMMAND, FLAGS, LOAD, MEANT, deployment, saved, values

from ridgeline import InputError, serve
from ridgeline._serving.configs import read_config

ARGUMENTS = json.dumps(["Qwen/Qwen3-32B", *FLAGS])
REST = "--max-num-seqs 64 --kv-cache-dtype fp8"
DOCKERFILES = {
    "exec form": f"FROM python:3.12\nRUN pip install vllm\nCMD {json.dumps(COMMAND.split())}\n",
    "shell form": f"# syntax=docker/dockerfile:1\nfrom python\ncmd vllm serve Qwen/Qwen3-32B \\ \r\n"
    f"# a note\r\n\r\n  -tp 2 {REST}\r\n",
    "both": f'FROM python\nCMD {ARGUMENTS}\nENTRYPOINT ["vllm", "serve"]\n',
    "the image's entry point": f"FROM --platform=linux/amd64 vllm/vllm-openai:latest\nCMD {ARGUMENTS}",
    "a shell drops CMD": f'FROM python\nENTRYPOINT {COMMAND}\nCMD ["-tp", "8"]\n',
    "a shell takes CMD": f'FROM python\nENTRYPOINT ["sh", "-c", "vllm serve \\"$@\\"", "--"]\nCMD {ARGUMENTS}\n',
    "the last of each": f"FROM python\nRUN {COMMAND} -tp 4\nCMD {COMMAND} -tp 8\nHEALTHCHECK CMD true\nCMD {COMMAND}\n",
    "variables": 'ARG SIZE=32B\nFROM python\nARG SIZE\nARG TP=8\nENV M="Qwen/Qwen3-${SIZE}" \\\n  N=64\nENV CACHE fp8\n'
    "CMD vllm serve $M -tp ${TP:-2} --max-num-seqs $N --kv-cache-dtype $CACHE\n",  # ARG is gone when it runs
    "stages": f'FROM python AS base\nENV TP=2\nCMD ["-tp", "8"]\nFROM base AS test\nENV TP=4\nFROM base\n'
    f"ENTRYPOINT vllm serve Qwen/Qwen3-32B -tp $TP {REST}\n",
    "an entry point drops its base's CMD": f'FROM python AS base\nCMD ["-tp", "8"]\nFROM base\n'
    f"ENTRYPOINT {json.dumps(COMMAND.split())}\n",
    "a script beside it": "FROM python\nCOPY go.sh /app/\nENV M=Qwen/Qwen3-32B\n"
    f'ENTRYPOINT ["/app/go.sh"]\nCMD {json.dumps(FLAGS)}',
    "a script in it": f'FROM python\nCOPY <<"END" /own.sh\nenv A=1 true\n{COMMAND}\nEND\nCMD ["bash", "/own.sh"]\n',
}


@pytest.mark.parametrize("form", DOCKERFILES)
def test_a_dockerfile_is_read_as_docker_would_start_it(form, tmp_path):
    saved(tmp_path, '#!/bin/sh\nexec vllm serve "$M" "$@"\n', name="go.sh")
    (tmp_path / "Dockerfile").write_bytes(DOCKERFILES[form].encode())
    config = read_config([tmp_path], {})
    assert config.values.items() >= (MEANT | {"replicas": 1}).items() and not config.unpriced


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f"FROM python\nRUN {COMMAND}\n", "no command in it starts"),
        (f"FROM python AS one\nCMD {COMMAND}\nFROM nginx\n", "no command in it starts"),
        ('FROM vllm/vllm-openai\nENTRYPOINT ["python", "app.py"]\n', "no command in it starts"),
        ("FROM vllm/vllm-openai\n", "names no model"),
        ('FROM vllm/vllm-openai\nENV N=2\nCMD ["Qwen/Qwen3-8B", "-tp", "$N"]\n', r"-tp is '\$N'"),
        ("FROM vllm/vllm-openai\nCMD --model Qwen/Qwen3-8B\n", "JSON array"),
        ("FROM python\nENTRYPOINT ['vllm', 'serve', 'Qwen/Qwen3-8B']\n", "JSON array"),
        ("FROM python\nARG M=Qwen/Qwen3-8B\nCMD vllm serve $M\n", r"model: is needed.* is \$M"),
        ('FROM python\nENV A="1\n', "cannot be split"),
    ],
)
def test_a_dockerfile_that_would_not_start_the_engine_is_refused(text, says, tmp_path):
    with pytest.raises(InputError, match=says):
        read_config([saved(tmp_path, text, name="Dockerfile")], {})


def test_a_dockerfiles_base_gives_the_release(tmp_path):
    text = f"ARG TAG=v0.11.0\nFROM vllm/vllm-openai:${{TAG}}\nCMD {ARGUMENTS}\n"
    assert values(saved(tmp_path, text, name="llm.dockerfile"))["engine_version"] == "v0.11.0"


def test_compose_fills_in_from_its_env_file_and_not_from_the_services_environment(tmp_path):
    saved(tmp_path, '# sizes\nSIZE=32B # or 8B\nexport MODEL="Qwen/Qwen3-${SIZE}"\nSHARE=0.8\nCACHE=\n', name=".env")
    command = (
        "${MODEL:-Qwen/Qwen3-8B} -tp ${TP:-${GPUS:-2}} --gpu-memory-utilization=$SHARE --kv-cache-dtype ${CACHE:-fp8}"
    )
    service = {"image": "vllm/vllm-openai", "command": command, "environment": ["TP=8"]}
    config = read_config([saved(tmp_path, {"x-shared": service, "services": {"a": service}})], {})
    meant = {"model": "qwen3-32b", "tp": 2, "gpu_memory_utilization": 0.8, "kv_precision": "fp8", "replicas": 1}
    assert config.values.items() >= meant.items() and config.unset_variables == ["TP", "GPUS"]


def test_a_shell_in_a_compose_service_has_the_services_environment(tmp_path):
    saved(tmp_path, "TP=8\nN=64\n", name="llm.env")
    command = ["sh", "-c", "vllm serve Qwen/Qwen3-8B -tp $$TP --max-num-seqs $${N}"]
    service = {"build": ".", "command": command, "env_file": "llm.env", "environment": {"TP": 2}}
    assert values(saved(tmp_path, {"services": {"a": service}})).items() >= {"tp": 2, "max_num_seqs": 64}.items()


def test_llamacpps_variables_stand_for_its_flags_which_override_them(tmp_path):
    variables = {"LLAMA_ARG_MODEL": "/m/Qwen3-8B-Q8_0.gguf", "LLAMA_ARG_N_PARALLEL": 2, "LLAMA_ARG_BATCH": 64}
    service = {"image": "ghcr.io/ggml-org/llama.cpp:server-cuda", "environment": variables}
    config = read_config([saved(tmp_path, {"services": {"a": service}})], {})
    assert (config.named.model.precision.name, config.values["max_num_seqs"], config.unpriced) == ("int8", 2, [])
    assert values(saved(tmp_path, {"services": {"a": service | {"command": "-np 8"}}}))["max_num_seqs"] == 8


def test_a_file_of_a_gguf_repository_overrides_its_usual_one():
    model = read_config(["llama-server -hf unsloth/Qwen3-8B-GGUF -hff Qwen3-8B-Q8_0.gguf"], {}).named.model
    assert model.precision.name == "int8"


@pytest.mark.parametrize(("flags", "longest"), [("-np 4", 1024), ("-np 4 -kvu", 0), ("", 0)])
def test_llamacpps_slots_divide_its_context_unless_they_share_it(flags, longest):
    assert read_config([f"llama-server -m Qwen3-8B-Q8_0.gguf -c 4096 {flags}"], {}).longest_tokens == longest


def test_containers_on_other_ports_are_more_replicas():
    script = "\n".join(f"docker run -d -p {port}:8000 vllm/vllm-openai:latest Qwen/Qwen3-8B" for port in (1, 2, 3))
    assert values(script + " # vllm serve")["replicas"] == 3


@pytest.mark.parametrize(
    ("start", "flags", "given"),
    [
        ("CUDA_VISIBLE_DEVICES=3", "", [1]),
        ("export CUDA_VISIBLE_DEVICES=0,1,2,3\n", "", [4]),
        ("export CUDA_VISIBLE_DEVICES=0\nCUDA_VISIBLE_DEVICES=0,1", "", []),
        ("CUDA_VISIBLE_DEVICES=0 python check.py\n", "", []),
        ("CUDA_VISIBLE_DEVICES=0,$OTHER", "", []),
        ("CUDA_VISIBLE_DEVICES=0", "--distributed-executor-backend ray", []),
        ("/usr/bin/docker run --gpus '\"device=0\"' image", "", [1]),
        ("docker run --gpus all image", "", []),
    ],
)
def test_a_scripts_devices_are_held_against_its_layout(start, flags, given):
    faults = serve(config=f"{start} vllm serve Qwen/Qwen3-8B -tp 2 {flags}", on="h100", **LOAD).config.faults
    assert [fault.limit for fault in faults] == given


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ("--swap-space 4", "As written, it will not start. With that mended: Serve"),
        ("--max-model-len 1024", "As written, it refuses 100% of the requests. With that mended: Serve"),
        ("--max-model-len 65536", "Serve"),  # a checkpoint may scale its positions
    ],
)
def test_the_verdict_does_not_pass_a_fleet_that_would_not_serve(flags, start):
    result = serve(config=f"vllm serve Qwen/Qwen3-8B {flags}", on="h100", rate=1, lengths="fixed", simulate=200)
    assert str(result).startswith(start)


def test_an_autoscaler_that_is_not_priced_is_named(tmp_path):
    scaler = {"kind": "HorizontalPodAutoscaler", "spec": {"scaleTargetRef": {"name": "chat"}, "maxReplicas": 9}}
    config = read_config([saved(tmp_path, deployment(command=COMMAND.split()), scaler)], {})
    assert config.values["replicas"] == 3 and [(key.key, key.value) for key in config.unpriced] == [("maxReplicas", 9)]


def test_each_pool_reads_the_options_that_it_mounts(tmp_path):
    documents = []
    for name, size in (("prefill", 1), ("decode", 4)):
        options = yaml.safe_dump({"tensor_parallel_size": size, "cache_transceiver_config": {"backend": "NIXL"}})
        documents.append({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"config.yaml": options}})
        pod = {"volumes": [{"name": "options", "configMap": {"name": name}}]}
        command = ["trtllm-serve", "Qwen/Qwen3-8B", "--config", "/etc/config.yaml"]
        documents.append(deployment(name, pod=pod, command=command))
    assert values(saved(tmp_path, *documents)).items() >= {"prefill_tp": 1, "tp": 4, "replicas": 6}.items()


@pytest.mark.parametrize(
    ("start", "prefill", "decode"),
    [
        ("trtllm-serve", "--config ctx_options.yml", "--config gen_options.yml"),
        ("trtllm-serve", "--server_role context", "--server_role generation"),
        ("python -m dynamo.trtllm --model-path", "--disaggregation-mode prefill", "--disaggregation-mode decode"),
    ],
)
def test_tensorrt_llms_pools_are_told_apart(start, prefill, decode, tmp_path):
    for name in ("ctx", "gen"):
        saved(tmp_path, {"cache_transceiver_config": {"backend": "NIXL"}}, name=f"{name}_options.yml")
    lines = [f"{start} Qwen/Qwen3-8B {role} --port {port} &" for port, role in enumerate([prefill, prefill, decode])]
    read = values(saved(tmp_path, "\n".join(lines), name="go.sh"))
    assert (read["engine"], read["prefill_replicas"], read["replicas"]) == ("trtllm", 2, 3)


@pytest.mark.parametrize(
    ("command", "sequences"),
    [
        ("trtllm-serve Qwen/Qwen3-8B --config o.yml", 8),
        ("docker run nvcr.io/nvidia/tensorrt-llm/release:1.2.1 trtllm-serve Qwen/Qwen3-8B --config o.yml", 64),
        ("trtllm-serve Qwen/Qwen3-8B --config o.yml --set max_batch_size=16 --set print_iter_log=true", 16),
        ("python -m dynamo.trtllm --model Qwen/Qwen3-8B --extra-engine-args o.yml", 64),
        (
            "python -m dynamo.trtllm --model Qwen/Qwen3-8B --extra-engine-args o.yml "
            """--override-engine-args '{"max_batch_size": 32}'""",
            32,
        ),
    ],
)
def test_tensorrt_llms_settings_win_in_its_own_order(command, sequences, tmp_path):
    graphs = {"enable_padding": True, "batch_sizes": [1, 8, 64]}
    saved(tmp_path, {"max_batch_size": 64, "cuda_graph_config": graphs}, name="o.yml")
    config = read_config([saved(tmp_path, f"{command} --max-batch-size 8", name="go.sh")], {})
    assert (config.values["max_num_seqs"], config.unpriced) == (sequences, [])


def test_tensorrt_llms_own_graphs_stop_short_of_its_own_batch_limit():
    (key,) = read_config(["trtllm-serve Qwen/Qwen3-8B --set cuda_graph_config.enable_padding=true"], {}).unpriced
    assert (key.key, key.value) == ("cuda_graph_config", "up to 128")
