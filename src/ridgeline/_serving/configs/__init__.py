"""A fleet as the engine's own command, options or manifest describes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.script_words import UNKNOWN
from ridgeline._serving.configs.call import EngineCall
from ridgeline._serving.configs.dialects import DIALECTS
from ridgeline._serving.configs.naming import NamedModel, named_hardware, named_model
from ridgeline._serving.configs.reading import PoolReading, shown, whole_number
from ridgeline._serving.configs.sources import engine_calls
from ridgeline._serving.engine.profiles import ENGINES, default_batching, find_engine, release_of
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.launch.kubernetes import FORMAT, NOTED_OPTIONS
from ridgeline._serving.traffic.from_job import generates
from ridgeline._spec.config_facts import ConfigKey, ConfigSetting, Origin, UnpricedKey
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._spec.serving_job import LAYOUT_OPTIONS, LIMIT_OPTIONS, PREFILL_OPTIONS

_OF_PROMPTS = ("prefix_caching", "kv_offload", "chunked_prefill")  # with two pools, these matter where prompts are read
_NOT_FOR_NVIDIA = re.compile(
    r"amd\.com/|rocm|vllm-(openai-)?(cpu|tpu|xpu)|llama\.cpp:server(-b\d+)?$"
)  # a resource or an image
# A flag for the first makes a file's word on the others void.
_SUPERSEDES = {
    "engine": ("gpu_memory_utilization", "engine_version"),
    "speculative_tokens": ("acceptance",),
    "prefix_caching": ("kv_offload",),
    "prefill_tp": ("prefill_ep",),
}


def _count(values: Mapping[str, object], option: str, unset: int = 1) -> int:
    return count if isinstance(count := values.get(option), int) else unset


@dataclass(frozen=True, kw_only=True)
class ServiceConfig:
    pools: Sequence[PoolReading]  # the prefill pool first
    named: NamedModel
    stated: Mapping[str, ConfigSetting]
    flags: Mapping[str, object]
    mismatched: Sequence[UnpricedKey]  # where two pools differ in what is priced once

    @property
    def engine(self) -> str:
        return self.pools[-1].call.engine

    @property
    def release(self) -> str | None:
        """Of the engine, as it is priced."""
        return self._older_release or ENGINES[self.engine].release

    @property
    def _older_release(self) -> str | None:
        return cast("str | None", self.values.get("engine_version"))

    @property
    def hardware(self) -> str | Path | Sequence[str | Path]:
        return cast("str | Path | Sequence[str | Path]", self.values["on"])

    @property
    def longest_tokens(self) -> int:
        """The length that the file allows a request, or 0."""
        return whole_number(self.pools[-1].longest) or 0

    @property
    def files(self) -> list[str]:
        calls = [pool.call for pool in self.pools]
        of_options = (key.file for call in calls for key in call.keys.values())
        return list(dict.fromkeys([*(str(call.place.file) for call in calls), *of_options]))

    @property
    def settings(self) -> dict[str, ConfigSetting]:
        """Those that no flag replaces."""
        said = {option: each.value for option, each in self.stated.items()}
        changed = [flag for flag, value in self.flags.items() if said.get(flag) != value]
        void = {*self.flags, *(option for flag in changed for option in _SUPERSEDES.get(flag, ()))}
        if self.flags.get("pools") == "shared":
            void.update(PREFILL_OPTIONS)
        return {option: each for option, each in self.stated.items() if option not in void}

    @property
    def overridden(self) -> list[ConfigSetting]:
        return [each for option, each in self.stated.items() if option not in self.settings and each.origin == "file"]

    @property
    def unpriced(self) -> list[UnpricedKey]:
        keys = [*(key for pool in self.pools for key in pool.unpriced_keys), *self.mismatched]
        return list({(key.key, str(key.value)): key for key in keys}.values())

    @property
    def harmless(self) -> list[str]:
        return list(dict.fromkeys(key for pool in self.pools for key in pool.harmless))

    @property
    def unset_variables(self) -> list[str]:
        return list(dict.fromkeys(name for pool in self.pools for name in pool.call.place.unset_variables))

    @property
    def values(self) -> dict[str, object]:
        """With the flags. Experts that were spread follow a layout that a flag changes."""
        values = {option: each.value for option, each in self.settings.items()} | dict(self.flags)
        if "ep" not in self.flags and _count(values, "ep") > 1:
            values["ep"] = _count(values, "tp") * _count(values, "attention_dp")
        return values

    def assuming(self, option: str, value: object, origin: Origin = "default") -> "ServiceConfig":
        """Unless the file says."""
        setting = ConfigSetting(option, value, ConfigKey(self.files[0], option, None), origin)
        return replace(self, stated={option: setting} | dict(self.stated))

    def with_recorded_servers(self, servers: int) -> "ServiceConfig":
        """Where the file starts one server and gives no count, each recorded server is taken as such a one."""
        if (stated := self.stated["replicas"]).origin != "default":
            return self
        return replace(self, stated={**self.stated, "replicas": replace(stated, value=servers, origin="inferred")})

    def with_engine_limits(self, node: Node) -> "ServiceConfig":
        """The batch limits that the engine would choose on that node, so that none is searched."""
        config, values, model = self, self.values, self.named.model
        if not generates(model):
            return self
        engine = find_engine(str(values["engine"]), node)
        release = self._older_release
        base = Replica(model=model, node=node, precision=model.precision, engine=engine, engine_version=release)
        for prefix in ("prefill_", "") if "prefill_tp" in values else ("",):
            own = default_batching(replace(base, attention_dp=_count(values, f"{prefix}attention_dp")))
            sequences, tokens = (_count(values, prefix + name, unset=0) for name in LIMIT_OPTIONS)
            tokens = tokens or max(own.max_num_batched_tokens, sequences)
            stages = _count(values, f"{prefix}pp") if engine == "vllm" else 1  # its limit is over all stages
            config = config.assuming(f"{prefix}max_num_seqs", max(min(own.max_num_seqs, tokens) // stages, 1))
            config = config.assuming(f"{prefix}max_num_batched_tokens", tokens)
        return config

    def placed(self, error: InputError) -> InputError:
        """Names the key behind each option at fault."""
        problems = []
        for problem in error.problems:
            setting = self.settings.get(problem.option or "")
            said = setting and setting.origin == "file"
            place = f"{setting.source.key} in {setting.source.file} sets it. " if setting and said else ""
            problems.append(Problem(place + problem.cause, problem.option))
        return InputError(problems)


def _is_worker(call: EngineCall) -> bool:
    """One of a replica's later hosts."""
    rank = call.keys.get("node-rank") or call.keys.get("data-parallel-start-rank")
    return "headless" in call.keys or bool(whole_number(rank))


def _names(key: ConfigKey) -> list[str]:
    """A server may answer to several."""
    return [str(key.value), *str(key.value).split()]


def _model(call: EngineCall, flags: Mapping[str, object]) -> NamedModel:
    if "model" in flags:
        return NamedModel(load_model(str(flags["model"])))
    key = call.keys.get("model")
    hints = [call.place.priced_with.get("model"), call.keys.get("served-model-name")]
    if key is None or key.value is True:
        raise InputError(f"is needed, since {call.place.file} names no model.", "model")
    if UNKNOWN in str(key.value):
        raise InputError(f"is needed, since {key.key} in {key.file} is {shown(key).value}.", "model")
    return named_model(key, [name for hint in hints if hint for name in _names(hint)])


def _pool(call: EngineCall, model: Model, flags: Mapping[str, object]) -> PoolReading:
    pool = PoolReading(call, flags)
    pool.accept("headless", "data-parallel-start-rank")
    pool.sets("model", model.name, "model")
    DIALECTS[call.engine](pool, model)
    if not generates(model):
        pool.keep_only("model", "precision", "max_num_seqs")
    for name in LAYOUT_OPTIONS:
        pool.settings.setdefault(name, ConfigSetting(name, 1, ConfigKey(str(call.place.file), name, None), "default"))
    return pool


def _pods_of_replica(call: EngineCall) -> int:
    """Outside a LeaderWorkerSet, a count is of pods: all of a replica's, where each finds its own rank."""
    rank = call.keys.get("node-rank")
    if call.place.hosts > 1 or rank is None or whole_number(rank) is not None:
        return 1
    return whole_number(call.keys.get("nnodes")) or 1


def _replicas(pools: Sequence[PoolReading], option: str) -> ConfigSetting:
    """Of commands that are alike, each as often as its workload asks."""
    total, first = 0, pools[0].call.place
    for pool in pools:
        key = pool.call.place.replicas
        if key and whole_number(key) is None and option not in pool.flags:
            raise InputError(f"is needed, since {key.key} in {key.file} is {shown(key).value}.", option)
        stated = whole_number(key)
        total += pool.copies * (1 if stated is None else -(-stated // _pods_of_replica(pool.call)))
        most = pool.call.place.most_replicas
        if most and whole_number(most) != stated and option not in pool.flags and not pool.call.place.priced_with:
            pool.leaves_out(most, f"{stated}, with no autoscaler")
    if not total and option not in pools[0].flags:
        raise InputError(f"is needed, since {first.file} asks for none.", option)
    if first.replicas and total == first.replicas.value:
        return ConfigSetting(option, total, first.replicas, "file")
    counted = first.replicas or total > 1
    return ConfigSetting(option, total, ConfigKey(str(first.file), option, None), "inferred" if counted else "default")


def _alike(pools: Sequence[PoolReading]) -> None:
    def meaning(pool: PoolReading) -> object:
        model = pool.call.keys.get("model")
        return pool.call.engine, model and model.value, {name: each.value for name, each in pool.settings.items()}

    if any(meaning(pool) != meaning(pools[0]) for pool in pools):
        files = show.listing(dict.fromkeys(str(pool.call.place.file) for pool in pools))
        names = show.listing(dict.fromkeys(pool.call.place.name for pool in pools if pool.call.place.name))
        raise InputError(
            f"{files}: starts {len(pools)} servers that differ{f' ({names})' if names else ''}. "
            "Give one, or a prefill pool and its decode pool.",
            "config",
        )


def _two_pools(
    prefill: Sequence[PoolReading], decode: Sequence[PoolReading]
) -> tuple[dict[str, ConfigSetting], list[UnpricedKey]]:
    settings, mismatched = dict(decode[0].settings), []
    for option, each in prefill[0].settings.items():
        if option in (*LAYOUT_OPTIONS, *LIMIT_OPTIONS):
            settings[f"prefill_{option}"] = replace(each, option=f"prefill_{option}")
        elif option in _OF_PROMPTS:
            settings[option] = each
        elif option not in settings or settings[option].value != each.value:
            mismatched.append(UnpricedKey(**vars(each.source), priced_as="in the decode pool"))
    for option in set(_OF_PROMPTS[:2]).difference(prefill[0].settings):
        settings.pop(option, None)
    reading, decoding = _replicas(prefill, "prefill_replicas"), _replicas(decode, "replicas")
    total = int(str(reading.value)) + int(str(decoding.value))
    return settings | {"prefill_replicas": reading, "replicas": replace(decoding, value=total)}, mismatched


def _surroundings(pool: PoolReading, flags: Mapping[str, object]) -> dict[str, ConfigSetting]:
    """What no flag of the engine says."""
    place, file = pool.call.place, str(pool.call.place.file)
    if (version := place.priced_with.get("format")) and str(version.value) != str(FORMAT):
        raise InputError(f"{file}: has format {version.value}, and this Ridgeline reads {FORMAT}. Upgrade Ridgeline.")
    settings = {"engine": ConfigSetting("engine", pool.call.engine, ConfigKey(file, "engine", None), "inferred")}
    if place.behind_service:
        settings["router"] = ConfigSetting("router", "random", ConfigKey(file, "kind", "Service"), "inferred")
    for name, key in place.priced_with.items():
        if (option := name.replace("-", "_")) in NOTED_OPTIONS and option != "model":
            settings[option] = ConfigSetting(option, str(key.value), shown(key), "file")
    if place.hardware:
        hardware = None if "on" in flags else named_hardware(place.hardware)
        settings["on"] = ConfigSetting("on", hardware, shown(place.hardware), "file")
    signs = filter(_NOT_FOR_NVIDIA.search, [place.accelerators.key if place.accelerators else "", place.image])
    if (sign := next(signs, None)) and "on" not in settings and "on" not in flags:
        raise InputError(
            f"is needed, since {file} has {sign}, which is not for NVIDIA's GPUs, and names no part.", "on"
        )
    theirs, newest = release_of(place.release), release_of(ENGINES[pool.call.engine].release)
    if theirs and newest and theirs < newest:
        image = ConfigKey(file, "image", place.image)
        settings["engine_version"] = ConfigSetting("engine_version", place.release, image, "file")
    if "speculative_tokens" not in pool.settings:
        settings.pop("acceptance", None)
    return settings


def read_config(configs: Sequence[str | Path], flags: Mapping[str, object]) -> ServiceConfig:
    """`flags` are the options that the user gave, in base units. They override the files."""
    found = engine_calls(configs)
    calls = [call for call in found if not _is_worker(call)] or found[:1]
    calls = [call for index, call in enumerate(calls) if call not in calls[:index]]  # as in two arms of a branch
    named = _model(calls[-1], flags)
    pools = [_pool(call, named.model, flags) for call in calls]
    prefill, decode = (
        [pool for pool in pools if pool.role == "prefill"],
        [pool for pool in pools if pool.role != "prefill"],
    )
    if not decode or (decode[0].role and not prefill):
        role, other = ("prefill", "decode") if prefill else ("decode", "prefill")
        raise InputError(f"{calls[0].place.file}: starts only a {role} pool. Give the {other} pool's too.", "config")
    _alike(prefill)
    _alike(decode)
    if prefill:
        settings, mismatched = _two_pools(prefill, decode)
    else:
        settings, mismatched = decode[0].settings | {"replicas": _replicas(decode, "replicas")}, []
    stated = _surroundings(decode[0], flags) | settings
    config = ServiceConfig(
        pools=[*prefill[:1], decode[0]], named=named, stated=stated, flags=flags, mismatched=mismatched
    )
    return config if prefill else config.assuming("pools", "shared")
