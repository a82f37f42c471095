"""`serve --config` and `serve --like`."""

import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_services import MockVllm

from ridgeline import InputError, serve
from ridgeline._serving.configs import read_config

LOAD = {"offline": 40}  # which is quick, having no scenarios
FLAGS = ["--tensor-parallel-size", "2", "--max-num-seqs=64", "--kv-cache-dtype", "fp8", "--max-model-len", "32K"]
MEANT = {"model": "qwen3-32b", "engine": "vllm", "tp": 2, "max_num_seqs": 64, "kv_precision": "fp8"}
COMMAND = " ".join(["vllm serve Qwen/Qwen3-32B", *FLAGS])


def deployment(name="chat", replicas=3, pod=(), **container):
    spec = {"containers": [{"name": "proxy", "image": "envoy", "args": ["-c"]}, {"name": "llm", **container}]}
    template = {"spec": spec | dict(pod)}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}}


def saved(folder, *documents, name="fleet.yaml"):
    (folder / name).write_text(documents[0] if isinstance(documents[0], str) else yaml.safe_dump_all(documents))
    return folder / name


def values(*configs, **flags):
    return read_config(configs, flags).values


SCRIPTS = {
    "plain": COMMAND,
    "a prompt and a fence": f"```bash\n$ {COMMAND}\n```",
    "variables": 'TP=${TP:-2}\nM="Qwen/Qwen3-32B"\nA=(--max_num_seqs 64)\n'
    'CUDA_VISIBLE_DEVICES=0,1 nohup vllm serve "$M" \\\r\n -tp $TP "${A[@]}" --kv-cache-dtype fp8_e4m3 >log 2>&1 &',
    "a module": " ".join(["python3 -m vllm.entrypoints.openai.api_server --model Qwen/Qwen3-32B", *FLAGS]),
    "docker": " ".join(["docker run --name vllm -p 8000:8000 vllm/vllm-openai:latest --model Qwen/Qwen3-32B", *FLAGS]),
    "slurm": f"#SBATCH -N 1\necho vllm serve other\nsrun bash -c '{COMMAND}'",
    "a worker": f'if [ "$RANK" = "$LEADER_$(id)" ]; then {COMMAND}; else {COMMAND} --headless; fi',
    "its own YAML": "cat >/tmp/c.yaml <<EOF\nmax-num-seqs: 64\ntensor_parallel_size: 8\nkv-cache-dtype: fp8\nEOF\n"
    "vllm serve Qwen/Qwen3-32B --config /tmp/c.yaml --tensor-parallel 2",
    "the model last": " ".join(["vllm serve", *FLAGS, "Qwen/Qwen3-32B"]),
    "the model after a switch": " ".join(["vllm serve --trust-remote-code Qwen/Qwen3-32B", *FLAGS]),
    "systemd": f'[Service]\nEnvironment="HF_HOME=/hub"\nExecStart=/opt/bin/{COMMAND}\nRestart=always\n',
    "a unit's variables": '[Unit]\nDescription=Chat (prod)\n[Service]\nEnvironment="M=Qwen/Qwen3-32B" TP=2\n'
    "ExecStart=/opt/bin/vllm serve ${M} \\\n# a note\n  -tp ${TP} --max-num-seqs 64 --kv-cache-dtype fp8\n",
    "a shell's arguments": f"""bash -c 'exec vllm serve "$@"' server {COMMAND[11:]}""",
    "a loop that only waits": f"{COMMAND} &\nfor i in 1 2; do sleep 1 && curl localhost >&2; done",
    "options alone": "model: Qwen/Qwen3-32B\ntensor-parallel-size: 2\nmax_num_seqs: 64\nkv-cache-dtype: fp8\n",
}
VARIABLES = [{"name": "TP", "value": "2"}, {"name": "M", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "m"}}}]
CONFIG_MAP = {"kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"m": "Qwen/Qwen3-32B", "go.sh": COMMAND}}
GROUP = {"size": 2, "leaderTemplate": {"spec": {"containers": [{"name": "a", "command": COMMAND.split()}]}}}
MANIFESTS = {
    "the image's entry point": [deployment(image="vllm/vllm-openai:v0.36.0", args=["Qwen/Qwen3-32B", *FLAGS])],
    "a shell": [deployment(command=["/bin/bash", "-lc"], args=[f"set -e\nexec {COMMAND}"])],
    "references": [deployment(command=["vllm", "serve", "$(M)", *FLAGS, "-tp", "$(TP)"], env=VARIABLES), CONFIG_MAP],
    "variables": [
        deployment(command=["sh", "-c", f"vllm serve $M {' '.join(FLAGS)} -tp $TP"], env=VARIABLES),
        CONFIG_MAP,
    ],
    "a mounted script": [{"kind": "List", "items": [CONFIG_MAP, deployment(command=["bash", "/scripts/go.sh"])]}],
    "an autoscaler's most": [
        deployment(replicas=None, command=COMMAND.split()),
        {"kind": "HorizontalPodAutoscaler", "spec": {"scaleTargetRef": {"name": "chat"}, "maxReplicas": 3}},
    ],
    "two that are alike": [deployment(f"zone-{count}", count, command=COMMAND.split()) for count in (1, 2)],
    "a pod for each host": [
        deployment(replicas=6, command=["sh", "-c", COMMAND + " --nnodes 2 --node-rank ${HOSTNAME##*-}"])
    ],
    "a reference in a variable": [
        deployment(
            command=[*COMMAND.split(), "-tp", "$(TP)"], env=[{"name": "A", "value": 2}, {"name": "TP", "value": "$(A)"}]
        )
    ],
    "compose's scale": [{"services": {"a": {"entrypoint": "vllm serve", "command": COMMAND[11:], "scale": 3}}}],
    "groups": [{"kind": "LeaderWorkerSet", "spec": {"replicas": 3, "leaderWorkerTemplate": GROUP}}],
    "compose": [{"services": {"a": {"image": "vllm/vllm-openai", "command": COMMAND[11:], "deploy": {"replicas": 3}}}}],
}


@pytest.mark.parametrize("form", SCRIPTS)
def test_a_command_is_read_however_it_is_started(form, tmp_path):
    config = read_config([saved(tmp_path, SCRIPTS[form], name="start.txt")], {})
    assert config.values.items() >= (MEANT | {"replicas": 1}).items() and not config.unpriced


@pytest.mark.parametrize("form", MANIFESTS)
def test_a_manifest_is_read_however_it_holds_the_command(form, tmp_path):
    config = read_config([saved(tmp_path, *MANIFESTS[form])], {})
    assert config.values.items() >= (MEANT | {"replicas": 3}).items() and not config.unpriced


def test_a_config_is_judged_as_the_same_flags_would_be(tmp_path):
    pod = {"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-h200-141gb"}}
    file = saved(tmp_path, deployment(command=COMMAND.split(), pod=pod), {"kind": "Service"})
    by_flags = serve(**MEANT, **LOAD, on="h200", replicas=3, pools="shared", router="random")
    read = serve(config=file, **LOAD)
    assert read.options == by_flags.options and "From fleet.yaml, as vLLM" in str(read)
    assert {each.option for each in read.config.assumed} >= {"router", "max_num_batched_tokens"}
    json.loads(read.to_json())


@pytest.mark.parametrize(
    ("labels", "on"),
    [
        ({"node.kubernetes.io/instance-type": "p5en.48xlarge"}, "aws-p5en.48xlarge"),
        ({"node.kubernetes.io/instance-type": "g5.12xlarge"}, "a10g"),
        ({"node.kubernetes.io/instance-type": "Standard_ND96isr_H200_v5"}, "h200-sxm"),
        ({"karpenter.k8s.aws/instance-gpu-name": "l4", "node.kubernetes.io/instance-type": "unlisted"}, "l4"),
    ],
)
def test_an_instance_type_names_the_accelerator_unless_a_label_does(labels, on, tmp_path):
    assert values(saved(tmp_path, deployment(command=COMMAND.split(), pod={"nodeSelector": labels})))["on"] == on


@pytest.mark.parametrize("resource", ["nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"])
def test_part_of_an_accelerator_is_not_priced_as_a_whole_one_in_silence(resource, tmp_path):
    file = saved(tmp_path, deployment(command=["vllm", "serve", "Qwen/Qwen3-8B"], resources={"limits": {resource: 1}}))
    answer = serve(config=file, **LOAD)
    assert [(fault.code, fault.key.key) for fault in answer.config.faults] == [("part-of-accelerator", resource)]
    assert "part of an accelerator" in answer.warnings[0]


def test_the_engines_own_limits_are_kept_where_a_search_would_change_them():
    asked = {"concurrency": 64, "tpot": "25ms", "simulate": 400, "on": "h100", "input_tokens": 4000, "pools": "shared"}
    tuned = serve("qwen3-8b", tp=1, pp=1, **asked).options[0]
    as_run = serve(config="vllm serve Qwen/Qwen3-8B", replicas=tuned.replicas, **asked).options[0]
    assert (tuned.max_num_seqs, tuned.max_num_batched_tokens) != (1024, 8192) and tuned.meets_targets
    assert (as_run.max_num_seqs, as_run.max_num_batched_tokens) == (1024, 8192) and not as_run.meets_targets


def test_vllms_own_limit_of_requests_is_shared_by_the_stages():
    assert serve(config="vllm serve Qwen/Qwen3-8B -pp 2", on="h100", **LOAD).options[0].max_num_seqs == 512


def test_no_more_requests_are_priced_than_vllms_budget_of_tokens_allows():
    option = serve("qwen3-8b", tp=1, pp=4, replicas=1, max_num_batched_tokens=256, **LOAD).options[0]
    assert option.max_num_seqs == 64 and "--max-num-seqs 256" in option.launch


def test_an_older_image_is_priced_as_that_release_until_it_is_written_anew(tmp_path):
    args = ["Qwen/Qwen3-8B", "--max-model-len", "20000"]
    file = saved(tmp_path, deployment(image="vllm/vllm-openai:v0.11.0", args=args))
    old, new = serve(config=file, **LOAD), serve(config=file, write=tmp_path / "new", **LOAD)
    by_flags = serve("qwen3-8b", engine_version="v0.11.0", tp=1, replicas=3, pools="shared", **LOAD)
    assert old.options == by_flags.options
    assert old.options[0].kv_capacity_tokens < 0.95 * new.options[0].kv_capacity_tokens
    assert "--max-model-len 20000" in (tmp_path / "new/serve.sh").read_text()


def test_a_flag_overrides_the_file_and_spread_experts_follow():
    config = read_config(["vllm serve Qwen/Qwen3-30B-A3B -tp 2 -dp 2 -ep"], {"tp": 4, "replicas": 5})
    assert [config.values[name] for name in ("tp", "attention_dp", "ep", "replicas")] == [4, 2, 8, 5]
    assert [each.source.key for each in config.overridden] == ["-tp"]
    assert values("vllm serve Qwen/Qwen3-8B -tp $N", tp=2)["tp"] == 2


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("vllm serve Qwen/Qwen3-8B -dp 4", {"replicas": 4, "attention_dp": 1}),
        ("vllm serve Qwen/Qwen3-8B -pp 2 --max-num-seqs 64", {"max_num_seqs": 32}),
        ("vllm serve Qwen/Qwen3-8B --no-enable-prefix-caching -q fp8", {"prefix_caching": False, "precision": "fp8"}),
        ("vllm serve Qwen/Qwen3-8B --max-num-batched-tokens 2k", {"max_num_batched_tokens": 2000}),
        ("vllm serve Qwen/Qwen3-8B -tp 2 --kv-offloading-size 64", {"kv_offload": f"{32 * 2**30} B"}),
        ("vllm serve /hub/models--Qwen--Qwen3-8B/snapshots/0a1", {"model": "qwen3-8b"}),
        ("vllm serve /model --served-model-name qwen3-8b", {"model": "qwen3-8b"}),
        (
            "sglang serve --model Qwen/Qwen3-8B --dp 2 --mem-fraction 0.7",
            {"replicas": 2, "gpu_memory_utilization": 0.7},
        ),
        (
            "python -m sglang.launch_server --model-path Qwen/Qwen3-30B-A3B --tp 8 --dp 4 --enable-dp-attention "
            "--chunked-prefill-size 8192 --max-running-requests 256",
            {"tp": 2, "attention_dp": 4, "replicas": 1, "max_num_batched_tokens": 2048, "max_num_seqs": 64},
        ),
    ],
)
def test_flags_mean_what_they_do_to_the_engine(command, meant):
    assert values(command).items() >= meant.items()


def test_the_engines_variables_in_a_script_are_named_and_the_scripts_own_are_not():
    script = "# VLLM_OLD=1\nVLLM_MODEL=Qwen/Qwen3-8B\nexport VLLM_A=1\n"
    script += "VLLM_B=2 docker run -e VLLM_C=3 x vllm serve $VLLM_MODEL"
    assert [key.key for key in read_config([script], {}).unpriced] == ["VLLM_A", "VLLM_B", "VLLM_C"]


def test_a_compose_service_with_too_few_devices_would_not_start(tmp_path):
    devices = {"resources": {"reservations": {"devices": [{"driver": "nvidia", "count": 1}]}}}
    service = {"image": "vllm/vllm-openai", "command": COMMAND[11:], "deploy": devices}
    (fault,) = serve(config=saved(tmp_path, {"services": {"a": service}}), on="h100", **LOAD).config.faults
    assert (fault.code, fault.limit, fault.needed) == ("accelerators", 1, 2)


@pytest.mark.parametrize(("tag", "precision"), [("", "int4"), (":Q4_K_M", "int4"), (":Q8_0", "int8")])
def test_a_gguf_repository_is_priced_by_its_tag(tag, precision):
    model = read_config([f"llama-server -hf unsloth/Qwen3-8B-GGUF{tag}"], {}).named.model
    assert (model.name, model.precision.name) == ("qwen3-8b", precision)


def test_a_quantization_with_no_precision_here_asks_for_the_file():
    with pytest.raises(InputError, match=r"Q5_K_M.*Give the GGUF file itself"):
        read_config(["llama-server -m models/Qwen3-8B-Q5_K_M.gguf"], {})


def test_a_quantized_copy_is_priced_by_its_name_and_launched_as_itself():
    result = serve(config="vllm serve RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic -tp 4", **LOAD)
    assert result.options[0].precision == "fp8" and result.config.model_matched_by_name
    assert "vllm serve RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic" in result.options[0].launch
    assert "--quantization" not in result.options[0].launch


def test_what_cannot_be_priced_is_named_and_no_secret_is(tmp_path):
    flags = """--enforce-eager --api-key s3cret --vault-token s3cret $EXTRA_ARGS -sc '{"num_speculative_tokens": 2}'"""
    variables = [{"name": name, "value": "s3cret"} for name in ("VLLM_API_KEY", "HF_TOKEN")]
    variables.append({"name": "VLLM_ATTENTION_BACKEND", "value": "TRITON"})
    file = saved(tmp_path, deployment(command=["sh", "-c", f"{COMMAND} {flags}"], env=variables))
    result = serve(config=file, on="h100", full=True, **LOAD)
    named = {"--enforce-eager", "--vault-token", "$EXTRA_ARGS", "-sc.num_speculative_tokens", "VLLM_ATTENTION_BACKEND"}
    assert {key.key for key in result.config.unpriced} == named and "--enforce-eager" in result.alerts[0]
    assert "s3cret" not in str(result) + result.to_json()


@pytest.mark.parametrize(
    ("words", "gpus", "code", "says"),
    [
        ("vllm serve Qwen/Qwen3-8B -tp 2", 1, "accelerators", "needs 2 accelerators"),
        ("vllm serve Qwen/Qwen3-8B", 8, "accelerators", "idle ones"),
        ("vllm serve meta-llama/Llama-3.1-70B -tp 2", 2, "length-over-cache", "131,072 tokens"),
        ("vllm serve Qwen/Qwen3-8B --max-model-len 1024", 1, "requests-too-long", "refuses 100%"),
        ("vllm serve Qwen/Qwen3-8B --max-model-len 65536", 1, "length-over-context", "40,960 tokens"),
        ("vllm serve Qwen/Qwen3-8B --swap-space 4", 1, "removed-flag", "Drop it"),
        ("vllm serve Qwen/Qwen3-8B -q awq", 1, "not-quantized", "Qwen/Qwen3-8B is not one"),
        (
            "vllm serve Qwen/Qwen3-8B --no-enable-chunked-prefill --max-num-batched-tokens 8192",
            1,
            "length-over-budget",
            "40,960 tokens",
        ),
        ("trtllm-serve Qwen/Qwen3-8B --max_num_tokens 512", 1, "prompts-too-long", "refuses 100%"),
        ("sglang serve Qwen/Qwen3-30B-A3B --tp 2 --dp 2 --enable-dp-attention", 2, "removed-flag", "--attn-dp-size"),
    ],
)
def test_what_would_not_start_or_serve_is_said_first(words, gpus, code, says, tmp_path):
    file = saved(tmp_path, deployment(command=words.split(), resources={"limits": {"nvidia.com/gpu": gpus}}))
    result = serve(config=file, on="h100", lengths="fixed", **LOAD)
    assert [fault.code for fault in result.config.faults] == [code] and says in result.alerts[0]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (
            [deployment("web", image="nginx"), {"kind": "Service"}],
            "no container starts vLLM.* Deployment web and Service",
        ),
        (
            [deployment(name, command=[*COMMAND.split(), "-pp", name]) for name in "12"],
            r"2 servers that differ \(1 and 2",
        ),
        (
            [deployment(command=COMMAND.split(), pod={"nodeSelector": {"gpu-type": "big"}})],
            "on: is needed, since gpu-type",
        ),
        ([deployment(replicas=0, command=COMMAND.split())], "replicas: is needed"),
        ([deployment(command=["vllm", "serve", "$(MODEL)"])], r"model: is needed.* is \$\(MODEL\)"),
        ([deployment(command=[*COMMAND.split(), "-tp", "two"])], "-tp is 'two', and takes a number"),
        ([deployment(command=[*COMMAND.split(), "-tp", "3"])], "tp: -tp in .* sets it. 3 does not divide"),
        ([deployment(command=[*COMMAND.split(), "--config", "/c.yaml"])], "--config /c.yaml, which is not beside it"),
        ([deployment(command=[*COMMAND.split(), "--disaggregation-mode", "decode"])], "only a decode pool"),
        (["replicas: {{ .Values.replicas }}"], "helm template"),
        ([{"kind": "Kustomization", "resources": [], "patches": []}], "has patches.*kubectl kustomize"),
        ([{"services": {"llm": {"command": "-tp 4"}}}], "llm changes a service.*docker compose config"),
        ([deployment(command=COMMAND.split(), resources={"limits": {"amd.com/gpu": 2}})], "on: is needed.*amd.com"),
        ([deployment(image="ghcr.io/ggml-org/llama.cpp:server", args=["-m", "Qwen3-8B-F16.gguf"])], "on: is needed"),
        ([deployment(command=["vllm"], env=[{"name": "A", "value": "$(A)$(A)"}] * 40)], "letters in one value"),
        (["replicaCount: 2"], "neither a Kubernetes manifest nor an engine's options"),
        (["kind: [Deployment"], "not valid YAML at line 1"),
    ],
)
def test_a_bad_manifest_is_named_with_its_cause(content, says, tmp_path):
    with pytest.raises(InputError, match=says):
        serve(config=saved(tmp_path, *content), **LOAD)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("vllm serve Qwen/Qwen3-8B \\ \n  --tensor-parallel-size 2", "must end in a backslash"),
        ("vllm serve Qwen/Qwen3-8B \u2014tensor-parallel-size 2", "typographic dash"),
        ("for i in 0 1; do\n  vllm serve Qwen/Qwen3-8B --port 800$i >log 2>&1 &\ndone", "replicas: is needed.* a loop"),
        ("python train.py", "no command in it starts vLLM"),
    ],
)
def test_a_damaged_script_is_not_misread(text, says, tmp_path):
    with pytest.raises(InputError, match=says):
        serve(config=saved(tmp_path, text, name="run.sh"), **LOAD)


ODD = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 2.5, float("nan"), 10**30, "", "\u00b2", "$(X)", "a\0b", "'", "-tp", "{", COMMAND]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([1, None, "name", "args"]), inner),
    max_leaves=4,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=150)
@given(st.sampled_from(list(MANIFESTS)), st.integers(0, 10**4), ODD)
def test_any_value_anywhere_in_a_manifest_is_read_or_refused(tmp_path, form, place, odd):
    documents = copy.deepcopy(MANIFESTS[form])
    every = list(places(documents))
    holder, key = every[place % len(every)]
    holder[key] = odd
    try:
        config = read_config([saved(tmp_path, yaml.safe_dump_all(documents, sort_keys=False))], {"model": "qwen3-32b"})
    except InputError as error:
        assert "fleet.yaml" in str(error)
    else:
        assert config.values["replicas"] >= 1


@pytest.fixture
def recording(tmp_path):
    """Two servers, each with 300 requests in a minute after an hour of others."""
    for name in "ab":
        server = MockVllm(model_name="Qwen/Qwen3-8B").serve(50, prompt=9000, answer=9, cached=0)
        pages = [server.page(0), server.serve(300, prompt=2000, answer=100, cached=1200).page(60)]
        (tmp_path / f"{name}.prom").write_text("".join(pages))
    return tmp_path


def test_a_recording_gives_the_load_that_its_differences_state(recording):
    pinned = {"tp": 1, "replicas": 2, "simulate": 400, "pools": "shared"}
    by_flags = serve("qwen3-8b", rate=10, input_tokens=2000, output_tokens=100, prefix_hit_rate=0.6, **pinned)
    assert serve(like=recording, **pinned).options == by_flags.options
    assert serve(config="vllm serve Qwen/Qwen3-8B", like=recording, simulate=400).options == by_flags.options
    doubled = serve("qwen3-4b", like=recording, rate=20, **pinned)
    assert doubled.load.requests_per_s == 20 and "prompts of 2,000 tokens" in " ".join(str(doubled).split())


def test_a_fleet_that_was_recorded_slower_than_it_is_predicted_says_so_first(tmp_path):
    server = MockVllm(model_name="Qwen/Qwen3-8B").serve(5)
    pages = server.page(0) + server.serve(120, ttft_s=3, tpot_s=0.001).page(60)
    asked = {"config": "vllm serve Qwen/Qwen3-8B", "like": saved(tmp_path, pages, name="a.prom"), "simulate": 200}
    result = serve(**asked)
    (slower,) = result.config.slower_when_recorded
    assert (slower.latency, slower.recorded_s) == ("ttft", pytest.approx(3)) and "3 s to the first" in result.alerts[0]
    assert not serve(**asked, rate=1).config.slower_when_recorded


def test_a_recording_of_a_part_of_the_fleet_says_so(recording):
    result = serve(config="vllm serve Qwen/Qwen3-8B", on="h100", replicas=6, like=recording / "a.prom", simulate=400)
    assert "that of 1 server, and the fleet has 6" in " ".join(result.alerts[:2])


@pytest.mark.parametrize(
    ("offered", "load"),
    [
        ({"request_rate": 2.1}, (2.1, None)),
        ({"request_rate": 2.1, "max_concurrency": 512}, (2.1, None)),
        ({"request_rate": "inf", "max_concurrency": 16}, (None, 16)),
        ({"request_rate": "inf"}, (2, None)),
    ],
)
def test_a_benchmark_gives_the_load_that_it_offered(offered, load, tmp_path):
    run = {"completed": 200, "duration": 100, "total_input_tokens": 100_000, "total_output_tokens": 20_000}
    result = serve("qwen3-8b", like=saved(tmp_path, json.dumps(run | offered), name="run.json"), tp=1, simulate=400)
    assert (result.load.requests_per_s, result.load.concurrency) == load
    assert (result.like.input_tokens, result.like.output_tokens) == (500, 100)


def test_a_benchmarks_bursts_are_kept_and_its_failures_are_said(tmp_path):
    run = {"completed": 200, "duration": 100, "total_input_tokens": 100_000, "total_output_tokens": 20_000}
    file = saved(tmp_path, json.dumps(run | {"request_rate": 2, "burstiness": 0.2, "failed": 50}), name="run.json")
    pinned = {"tp": 1, "replicas": 1, "simulate": 400}
    result = serve("qwen3-8b", like=file, **pinned)
    by_flags = serve("qwen3-8b", rate=2, burstiness=0.2, input_tokens=500, output_tokens=100, **pinned)
    assert result.options == by_flags.options and "50 requests failed" in result.alerts[0]
    assert serve("qwen3-8b", like=file, concurrency=4, **pinned).load.concurrency == 4


def test_one_scrape_is_refused_with_how_to_record(tmp_path):
    with pytest.raises(InputError, match=r"like: .*a rate needs two"):
        serve("qwen3-8b", like=saved(tmp_path, MockVllm().serve(5).page(), name="one.prom"))
