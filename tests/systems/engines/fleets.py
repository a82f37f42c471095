"""Seeded fleets, the words that their written files really start, and the engines' own answers to those."""

import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from ridgeline._base.errors import InputError
from ridgeline._cost.calibration import load_constants
from ridgeline._serving.launch.folder import launch_folder
from ridgeline._serving.launch.kubernetes import ScalingRule
from ridgeline._serving.launch.refusals import start_refusal
from ridgeline._serving.launch.server import PoolServers, pool_servers
from ridgeline._serving.sizing.cheapest import size_fleets
from ridgeline._spec.catalog import find_nodes
from ridgeline._spec.models import catalog_configs, load_model
from ridgeline._spec.prices import choose_prices
from ridgeline._spec.serving_job import ServingJob

HERE = Path(__file__).parent
INSTALLED = os.environ.get("RIDGELINE_ENGINES", str(HERE.parents[2] / "build/systems/engines"))
ARCHITECTURES = {
    "llama-3.1-8b": "LlamaForCausalLM",
    "llama-3.1-70b": "LlamaForCausalLM",
    "qwen3-30b-a3b": "Qwen3MoeForCausalLM",
    "deepseek-v2-lite": "DeepseekV2ForCausalLM",
}
DENSE_LAYOUTS = [{"tp": 1}, {"tp": 2}, {"tp": 8}, {"tp": 4, "pp": 2}, {"tp": 8, "pp": 2}]
EXPERT_LAYOUTS = [{"tp": 2, "ep": 1}, {"tp": 4, "ep": 4}, {"tp": 1, "attention_dp": 4, "ep": 4}]
EXPERT_LAYOUTS += [{"tp": 2, "attention_dp": 4, "ep": 8}, {"tp": 1, "attention_dp": 16, "ep": 16}]
CHOICES = [
    [{"precision": "fp8"}, {"precision": "fp16"}],
    [{"kv_precision": "fp8"}],
    [{"max_num_seqs": 8}, {"max_num_seqs": 96}, {"max_num_seqs": 768}],
    [{"max_num_batched_tokens": 1024}, {"max_num_batched_tokens": 4096}],
    [{"chunked_prefill": False}],
    [{"prefix_caching": False}, {"kv_offload": "32GB"}],
    [{"gpu_memory_utilization": 0.8}],
    [{"prefill_replicas": 1}, {"prefill_replicas": 1, "prefill_tp": 4, "prefill_pp": 2}],
    [{"adapters": 4, "lora_rank": 24}],
    [{"rate": None, "tenant": ["paid:rate=0.5", "free:rate=0.5"]}],
    [{"speculative_tokens": 3, "acceptance": 0.7}],
]
_PRINTS_ITS_WORDS = '#!/bin/sh\nprintf "%s\\0" "$(basename "$0")" "$@"\n'


@dataclass
class Written:
    pools: list[PoolServers]
    files: dict[str, str]

    def script_words(self, pool, folder):
        """As a shell starts them."""
        for program in ("vllm", "sglang", "llama-server"):
            (folder / program).write_text(_PRINTS_ITS_WORDS)
            (folder / program).chmod(0o755)
        script, path = self.files[f"{pool.role or 'serve'}.sh"], {"PATH": f"{folder}:{os.environ['PATH']}"}
        return subprocess.check_output(["sh", "-c", script], env=path, text=True).split("\0")[:-1]

    def pod_words(self, pool):
        """Of a replica's first host and then, if it has more, of its second."""
        workloads = [each for each in yaml.safe_load_all(self.files["deployment.yaml"]) if "spec" in each]
        spec = workloads[self.pools.index(pool)]["spec"]
        group = spec.get("leaderWorkerTemplate", {})
        pods = [group["leaderTemplate"], group["workerTemplate"]] if group else [spec["template"]]
        for container in (pod["spec"]["containers"][0] for pod in pods):
            words = [*container.get("command", ["llama-server"]), *container["args"]]
            yield [w.replace("$(LWS_WORKER_INDEX)", "1").replace("$(LWS_LEADER_ADDRESS)", "127.0.0.1") for w in words]


def model_folder(name, root):
    own = {key: value for key, value in catalog_configs()[name].items() if key not in ("hub", "also", "source")}
    (root / name).mkdir(exist_ok=True)
    config = {"torch_dtype": "bfloat16"} | own | {"architectures": [ARCHITECTURES[name]]}
    (root / name / "config.json").write_text(json.dumps(config))
    return root / name


def written(model, on, **settings):
    """None if it does not fit."""
    job = ServingJob(**{"model": str(model), "rate": 1, "replicas": 2, "simulate": 200} | settings)
    nodes = find_nodes(on)
    prices = choose_prices([nodes[0].accelerator.key], None)
    sizing = size_fleets(job, load_model(model), nodes, prices=prices, constants=load_constants(None))
    if not sizing.options:
        return None
    pools = pool_servers(job, sizing.options[0].fleet, sizing.load)
    return Written(pools, launch_folder(job, pools, job.router, ScalingRule(2, 4, 12.5)).files)


def any_fleet(seed, engine, root):
    dice = random.Random(seed)
    name = list(ARCHITECTURES)[seed % len(ARCHITECTURES)]
    while True:
        settings = dict(dice.choice(DENSE_LAYOUTS if "llama" in name else EXPERT_LAYOUTS))
        for choices in CHOICES:
            settings |= dice.choice(choices) if dice.random() < 0.25 else {}
        try:
            fleet = written(model_folder(name, root), dice.choice(["h100", "h200", "l40s"]), engine=engine, **settings)
        except InputError:
            continue
        if fleet and not any(start_refusal(pool.replica, pool.role) for pool in fleet.pools):
            return fleet


def ask(engine, questions, folder):
    """Each question is a command's words, and the memory of the accelerator. Also gives every flag of the parser."""
    settings = {
        "PYTHONPATH": os.pathsep.join([INSTALLED, str(HERE.parents[1])]),
        "HF_HUB_OFFLINE": "1",
        "VLLM_CACHE_ROOT": str(folder),
        "VLLM_HOST_IP": "127.0.0.1",
        "SGLANG_HOST_IP": "127.0.0.1",
    }
    asked = json.dumps([{"words": words, "memory_bytes": memory_bytes} for words, memory_bytes in questions])
    program = [sys.executable, "-W", "ignore", HERE / f"ask_{engine}.py", folder / "answers.json"]
    run = subprocess.run(program, input=asked, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-3000:]
    found = json.loads((folder / "answers.json").read_text())
    return found["answers"], found["flags"]
