"""From what follows `--config` to the commands that start engines. Files are read as text: nothing in them is run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, as_typed, read_text
from ridgeline._base.yaml_file import parse_yaml_documents
from ridgeline._serving.configs.call import ANY_PROGRAM, EngineCall, Placement, calls_in_script, named_keys
from ridgeline._serving.configs.dockerfile import calls_in_dockerfile, is_dockerfile
from ridgeline._serving.configs.manifest import calls_in_manifests, described, is_manifest, refuse_overlay, resources_in
from ridgeline._serving.configs.variables import file_variables, split_words
from ridgeline._serving.launch.kubernetes import ANNOTATION
from ridgeline._spec.config_facts import ConfigKey

TYPED = Path("the command")
_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_LOOKS_LIKE_YAML = re.compile(r"(?m)\A\s*[\[{]\s*[\"{]|^(apiVersion|kind|services|model([-_]path)?):( |$)")
_TEMPLATE = re.compile(r"\{\{-? *(\.Values|\.Release|include |if |range |toYaml )")
_PROMPT = re.compile(r"(?m)^\$ ")
_UNIT_KEY = re.compile(r"(?m)^[ \t]*(ExecStart|Environment|EnvironmentFile) *= *-?(.*)")
_NOTED = re.compile(rf"(?m)^# ({ANNOTATION}([\w-]+)): (.+)$")
# Keys that tell whose options a YAML file holds. vLLM's come last, since the others take some of them too.
_OWN_KEYS = {
    "sglang": ("model-path", "mem-fraction-static", "max-running-requests", "context-length", "chunked-prefill-size"),
    "trtllm": ("kv-cache-config", "cuda-graph-config", "max-num-tokens", "max-seq-len", "enable-attention-dp"),
    "vllm": ("max-model-len", "gpu-memory-utilization", "max-num-seqs", "tensor-parallel-size", "model"),
}
_NO_ENGINE = "starts vLLM, SGLang, TensorRT-LLM or llama.cpp"


def _files(path: Path) -> list[Path]:
    """Of a folder, its manifests; failing those, its Dockerfile or its scripts."""
    if not os.path.isdir(path):  # noqa: PTH112  Path raises on a name that is too long
        return [path]
    found = sorted(each for each in path.glob("[!.]*") if each.is_file())
    manifests = [each for each in found if each.suffix in _YAML_SUFFIXES[:2]]
    images = [each for each in found if each.name in ("Dockerfile", "Containerfile")]
    if files := manifests or images[-1:] or [each for each in found if each.suffix == ".sh"]:
        return files
    raise InputError(f"{path}: this folder holds no manifest, Dockerfile or script.", "config")


def _of_unit(text: str, file: Path) -> list[EngineCall]:
    """A systemd service. Its files of variables win over its own."""
    lines = _UNIT_KEY.findall(re.sub(r"\\\r?\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n", "", text)))
    words = (word for key, value in lines if key == "Environment" for word in split_words(value, file))
    variables = dict(word.partition("=")[::2] for word in words)
    for name in (value.strip() for key, value in lines if key == "EnvironmentFile"):
        variables |= file_variables(name, file)
    script = "\n".join(value.strip() for key, value in lines if key == "ExecStart")
    return calls_in_script(script, Placement(file=file, variables=variables))


def _of_script(text: str, file: Path) -> list[EngineCall]:
    """Or of what holds one: a Dockerfile, or a systemd unit."""
    text = as_typed(text)
    if is_dockerfile(text):
        calls = calls_in_dockerfile(text, file)
    elif file.suffix != ".sh" and re.search(r"(?m)^[ \t]*ExecStart *=", text):
        calls = _of_unit(text, file)
    else:
        noted = {name: ConfigKey(str(file), key, value.strip()) for key, name, value in _NOTED.findall(text)}
        place = Placement(file=file, priced_with=noted, replicas=noted.get("replicas"))
        calls = calls_in_script(_PROMPT.sub("", text), place)
    if not calls:
        raise InputError(f"{file}: no command in it {_NO_ENGINE}.", "config")
    return calls


def _of_options(options: JsonObject, file: Path) -> EngineCall:
    names = {str(key).replace("_", "-") for key in options}
    owners = [name for name, keys in _OWN_KEYS.items() if names.intersection(keys)]
    if not owners or "image" in names or any(isinstance(options.get(key), dict) for key in ("model", "vllm")):
        raise InputError(
            f"{file}: is neither a Kubernetes manifest nor an engine's options. "
            "For a Helm chart, give what `helm template` prints.",
            "config",
        )
    owner = "sglang" if owners[0] == "vllm" and "tp-size" in names else owners[0]
    pairs = [(str(key), value) for key, value in options.items()]
    return EngineCall(owner, named_keys(owner, pairs, file), (), Placement(file=file))


def engine_calls(configs: Sequence[str | Path]) -> list[EngineCall]:
    """Each of `configs` is a file, a folder or a command itself."""
    calls: list[EngineCall] = []
    resources: list[tuple[Path, JsonObject]] = []
    options: list[tuple[Path, JsonObject]] = []
    for config in configs:
        if " " in str(config) and ANY_PROGRAM.search(str(config)) and not os.path.exists(config):  # noqa: PTH110
            calls += _of_script(str(config), TYPED)
            continue
        for file in _files(Path(config)):
            text = read_text(file, limits.JOB_CONFIG_BYTES, "config")
            is_yaml = file.suffix.lower() in _YAML_SUFFIXES or _LOOKS_LIKE_YAML.search(text)
            if file.suffix == ".sh" or not is_yaml or is_dockerfile(text):
                calls += _of_script(text, file)
                continue
            if _TEMPLATE.search(text) and "helm.sh/chart" not in text.partition("{{")[0]:
                raise InputError(f"{file}: is a template. Give what `helm template` prints.", "config")
            found = resources_in(parse_yaml_documents(text, file))
            for each in found:
                refuse_overlay(each, file)
            (resources if is_manifest(found) else options).extend((file, each) for each in found or [{}])
    calls += calls_in_manifests(resources)
    if resources and not calls:
        files = show.listing(dict.fromkeys(str(file) for file, _ in resources))
        held = show.listing(described([each for _, each in resources])[:8])
        raise InputError(f"{files}: no container {_NO_ENGINE}. It holds {held}.", "config")
    named = {key.file for call in calls for key in call.keys.values()}
    return calls + [_of_options(each, file) for file, each in options if str(file) not in named]
