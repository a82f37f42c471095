"""Written manifests, against Kubernetes' own schemas."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from systems.engines.fleets import INSTALLED, any_fleet

ENGINES = ("vllm", "sglang", "trtllm", "llamacpp")


def as_built_in(resource):
    """A LeaderWorkerSet's schema is not Kubernetes', but those of its pods are."""
    if resource["kind"] != "LeaderWorkerSet":
        return [resource]
    group = resource["spec"]["leaderWorkerTemplate"]
    start = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": resource["metadata"]}
    return [start | {"template": group[name]} for name in ("leaderTemplate", "workerTemplate")]


def validated(resources, folder):
    (folder / "all.yaml").write_text("\n---\n".join(map(json.dumps, resources)))
    program = [sys.executable, "-m", "kubernetes_validate", "--strict", folder / "all.yaml"]
    return subprocess.run(
        program, env=os.environ | {"PYTHONPATH": INSTALLED}, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    fleets = [any_fleet(seed, engine, folder) for engine in ENGINES for seed in range(8)]
    texts = [text for fleet in fleets for name, text in fleet.files.items() if name.endswith(".yaml")]
    return [each for text in texts for resource in yaml.safe_load_all(text) for each in as_built_in(resource)]


def test_every_resource_passes_its_schema(resources, tmp_path):
    kinds = {"Deployment", "Service", "HorizontalPodAutoscaler", "ConfigMap", "PodTemplate"}
    assert {resource["kind"] for resource in resources} == kinds
    run = validated(resources, tmp_path)
    assert (run.returncode, run.stdout.count(" passed for resource ")) == (0, len(resources)), (
        run.stdout + run.stderr
    )[-2000:]


def test_the_schema_refuses_a_misspelt_key(resources, tmp_path):
    deployment = next(resource for resource in resources if resource["kind"] == "Deployment")
    assert validated([deployment | {"spec": deployment["spec"] | {"replica": 2}}], tmp_path).returncode
