"""Written configs, through each fine-tuning tool's own config classes."""

import importlib.util
import inspect
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from stacks import stand_ins
from training.configs.test_round_trip import launches

stand_ins.install()

COUNT = 25


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Each launch's estimate and main config, with its files in the current folder."""
    monkeypatch.chdir(tmp_path)

    def each(stack):
        for best, launch in launches(stack, COUNT):
            for file in launch.files:
                Path(file.name).write_text(file.text, encoding="utf-8")
            yield best, yaml.safe_load(launch.files[0].text), launch

    return each


def test_axolotl(written):
    from axolotl.integrations.liger.args import LigerArgs
    from axolotl.utils.schemas.config import AxolotlInputConfig

    context = import_module("axolotl.integrations.context_parallel.args").ContextParallelArgs
    schema = type("Schema", (AxolotlInputConfig, LigerArgs, context), {})
    for best, keys, _ in written("axolotl"):
        assert set(keys) <= set(schema.model_fields)  # it passes over a key that it does not know
        config = schema(**keys)
        assert (config.sequence_len, config.micro_batch_size) == (best.setup.seq_len, best.layout.micro_batch)


def _on_the_cpu(keys):
    """DeepSpeed's and FSDP's own checks are in test_trainer.py."""
    return {key: value for key, value in keys.items() if key not in ("deepspeed", "tf32")} | {"use_cpu": True}


def test_trl(written):
    for best, keys, launch in written("trl"):
        parser = import_module(re.search(r"trl\.scripts\.\w+", launch.command)[0]).make_parser()
        Path("trl.yaml").write_text(yaml.safe_dump(_on_the_cpu(keys)), encoding="utf-8")
        _, training, model, _ = parser.parse_args_and_config(["--config", "trl.yaml"])  # it refuses an unknown key
        assert (training.max_length, training.per_device_train_batch_size) == (
            best.setup.seq_len,
            best.layout.micro_batch,
        )
        assert model.use_peft == bool(best.setup.lora_rank)


def test_llama_factory(written, monkeypatch):
    monkeypatch.setenv("DISABLE_VERSION_CHECK", "1")  # it asks for an older transformers
    from llamafactory.hparams.parser import _parse_train_args

    for best, keys, _ in written("llama-factory"):
        model, data, training, tuning, _ = _parse_train_args(_on_the_cpu(keys))  # it refuses an unknown key
        assert data.cutoff_len + bool(data.packing) == best.setup.seq_len
        assert training.per_device_train_batch_size == best.layout.micro_batch
        assert (tuning.finetuning_type == "lora") == bool(best.setup.lora_rank)
        assert model.disable_gradient_checkpointing == (best.layout.describe()["recompute"] == "none")


def test_unsloth(written):
    package = Path(importlib.util.find_spec("unsloth_cli").origin).parent  # importing it would start the whole studio
    load_config = runpy.run_path(str(package / "config.py"))["load_config"]
    for best, _, _ in written("unsloth"):
        assert load_config(Path("unsloth.yaml")).training.max_seq_length == best.setup.seq_len


def test_torchtune(written, monkeypatch):
    """It has no config class: a recipe reads its keys, and calls each component with the keys under it."""
    from omegaconf import OmegaConf

    absent = {"torchao", "torchdata", "kagglehub", "sentencepiece", "tiktoken", "blobfile", "torchvision"}
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    stand_ins.replace_packages(absent)
    recipes = Path(importlib.util.find_spec("recipes").origin).parent
    for _, keys, launch in written("torchtune"):
        recipe = re.search(r"\w+_(distributed|single_device)", launch.command)[0]
        source = (recipes / f"{recipe}.py").read_text(encoding="utf-8")
        assert set(re.findall(r"\bcfg\.(?!get\b)([a-z_]+)", source)) - {"profiler"} <= set(keys)
        for table in OmegaConf.to_container(OmegaConf.create(keys), resolve=True).values():
            if isinstance(table, dict) and table.get("_component_", "").startswith(("torchtune.", "torch.")):
                module, _, name = table.pop("_component_").rpartition(".")
                inspect.signature(getattr(import_module(module), name)).bind_partial(**table)
