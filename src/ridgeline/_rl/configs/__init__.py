"""Reads a verl or NeMo-RL config, or the script that starts one, into the keys of a workload."""

from pathlib import Path

from ridgeline._rl.configs.hydra import read_keys
from ridgeline._rl.configs.nemo_rl import read_nemo_rl
from ridgeline._rl.configs.reading import Reading
from ridgeline._rl.configs.verl import read_verl
from ridgeline._spec.config_facts import ImportedConfig


def read_rl_config(path: Path) -> ImportedConfig:
    keys = read_keys(path)
    reading = Reading(keys)
    (read_verl if keys.tool == "verl" else read_nemo_rl)(reading)
    reading.put("rl.framework", keys.tool, None)
    return ImportedConfig(
        keys.tool, str(path), tuple(reading.settings.values()), tuple(reading.unpriced), tuple(reading.warnings)
    )
