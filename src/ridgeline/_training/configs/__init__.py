"""A job as its own tool's config describes it. Files are read as text: nothing in them is run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ridgeline._base.errors import InputError, Problem
from ridgeline._base.options import check
from ridgeline._cost.constants import Constants
from ridgeline._spec.config_facts import ConfigKey, ConfigSetting, UnpricedKey
from ridgeline._spec.config_model import find_model
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model, model_from_config
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.configs.files import ConfigFiles
from ridgeline._training.configs.reading import FLAG_OF, ConfigReading
from ridgeline._training.configs.tools import read_files
from ridgeline._training.search import Search, search
from ridgeline._training.stacks import stacks

_UNSPLIT = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "virtual_stages": 1}
# A flag for the first makes a file's word on the others void.
_SUPERSEDES = {
    "recompute": ("recompute_layers", "recompute_every"),
    "recompute_layers": ("recompute", "recompute_every"),
    "precision": ("quantization",),
    "tokens": ("samples", "steps"),
    "samples": ("tokens", "steps"),
    "global_batch": ("accumulation",),
    "accelerators": ("nodes", "per_node"),
    "model": ("shape", "vocabulary"),
    "pp": ("virtual_stages", "layers_per_stage"),
    "optimizer": ("master_weights",),
}


@dataclass(frozen=True)
class JobConfig:
    paths: tuple[Path, ...]
    reading: ConfigReading
    model: Model
    matched_by_name: bool = False  # the config's model is not in the catalog, and one of its name is

    @property
    def files(self) -> list[str]:
        """The tool's own comes first."""
        reading = self.reading
        ordered = sorted(reading.sources, key=lambda source: source.dialect != reading.tool)
        return list(dict.fromkeys([*(str(source.path) for source in ordered), *map(str, reading.files.parsed)]))

    @property
    def settings(self) -> dict[str, ConfigSetting]:
        """Those that no flag replaces."""
        flags = self.reading.flags
        void = {*flags, *(option for flag in flags for option in _SUPERSEDES.get(flag, ()))}
        return {option: each for option, each in self.reading.settings.items() if option not in void}

    @property
    def overridden(self) -> list[ConfigSetting]:
        return [each for option, each in self.reading.settings.items() if option not in self.settings]

    @property
    def unset_variables(self) -> list[str]:
        return list(dict.fromkeys(self.reading.unset_variables))

    @property
    def unpriced(self) -> list[UnpricedKey]:
        unread = (key for source in self.reading.sources for key, matters in source.leftovers() if matters)
        return [*self.reading.unpriced, *(UnpricedKey(**vars(key)) for key in unread)]

    @property
    def harmless(self) -> list[str]:
        return [key.key for source in self.reading.sources for key, matters in source.leftovers() if not matters]

    @property
    def accelerators(self) -> int | None:
        return self.reading.accelerators

    def count_on(self, node_count: int) -> int:
        return self.accelerators or node_count * (self.reading.value("nodes") or 1)

    def edited(self, keys: Sequence[ConfigKey], flags: Mapping[str, object]) -> "JobConfig":
        """Read again, as if the user had made these changes."""
        old = self.reading
        return replace(self, reading=_reading(self.paths, old.files, {**old.flags, **flags}, (*old.edits, *keys)))

    def _stack(self) -> str:
        if self.reading.tool in stacks():
            return self.reading.tool
        zero = any(source.dialect == "deepspeed" or source.has("deepspeed_config.*") for source in self.reading.sources)
        return "deepspeed" if zero else "pytorch"

    def _values(self, accelerators: int) -> dict[str, object]:
        settings, layers = self.settings, self.model.body.layers
        said = {option: each.value for option, each in settings.items() if each.value is not None}
        values = {"stack": self._stack(), **_UNSPLIT, **said, **self.reading.flags, "model": self.model.name}

        def count(option: str) -> int:
            return value if isinstance(value := values.get(option), int) else 0

        if quantization := values.get("quantization"):
            values["precision"] = quantization
        if every := count("recompute_every"):
            values |= {"recompute": "none", "recompute_layers": -(-layers // every)}
        if (each := count("layers_per_stage")) and "virtual_stages" not in self.reading.flags:
            values["virtual_stages"] = max(round(layers / each / count("pp")), 1)
        if count("recompute_layers") >= layers:
            values |= {"recompute": "full", "recompute_layers": None}
        if not values.get("offload"):
            values.pop("offload_weights", None)
        replicas = max(accelerators // (count("tp") * count("pp") * count("cp")), 1)
        # A flag for the micro-batch leaves the step as large as the file makes it.
        written = getattr(self.reading.settings.get("micro_batch"), "value", None)
        if micro_batch := written or count("micro_batch"):
            if accumulation := count("accumulation"):
                values.setdefault("global_batch", replicas * micro_batch * accumulation)
        elif count("global_batch") and (accumulation := self.reading.value("accumulation")):
            values["micro_batch"] = max(count("global_batch") // replicas // accumulation, 1)
        if samples := count("steps") * count("global_batch"):
            values["samples"] = samples
        return {name: value for name, value in values.items() if name in TrainingJob.options}

    def _placed(self, error: InputError) -> InputError:
        """Names the key behind each option at fault."""
        problems = []
        for problem in error.problems:
            stands_for = (each for option, each in self.settings.items() if FLAG_OF.get(option) == problem.option)
            setting = self.settings.get(problem.option or "") or next(stands_for, None)
            place = f"{setting.source.key} in {setting.source.file} sets it. " if setting and problem.option else ""
            problems.append(Problem(place + problem.cause, problem.option))
        return InputError(problems)

    def job(self, accelerators: int) -> TrainingJob:
        try:
            return check(TrainingJob, self._values(accelerators))
        except InputError as error:
            raise self._placed(error) from None

    def search(self, cluster: Cluster, constants: Constants) -> Search:
        job = self.job(cluster.accelerators)
        try:
            return search(job, self.model, cluster, constants)
        except InputError as error:
            raise self._placed(error) from None


def _reading(
    paths: Sequence[Path], files: ConfigFiles, flags: Mapping[str, object], edits: tuple[ConfigKey, ...] = ()
) -> ConfigReading:
    reading = ConfigReading(files, flags, edits)
    read_files(reading, list(paths))
    if problems := [problem for problem in reading.unsettled.values() if problem.option not in flags]:
        raise InputError(problems)
    return reading


def _model(reading: ConfigReading, path: Path) -> tuple[Model, bool]:
    if "model" in reading.flags:
        return load_model(str(reading.flags["model"])), False
    if shape := reading.value("shape"):
        return model_from_config(shape, f"the model of {path.name}", path), False
    if not reading.value("model"):
        raise InputError(f"is needed, since {path} names no model.", "model")
    named = reading.settings["model"].source
    try:
        return find_model([str(reading.value("model")), *reading.model_hints], Path(named.file))
    except InputError as error:
        cause = " ".join(problem.cause for problem in error.problems)
        raise InputError(f"is needed, since {named.key} in {named.file} is {named.value}. {cause}", "model") from None


def read_config(paths: Sequence[Path], flags: Mapping[str, object]) -> JobConfig:
    """`flags` are the options that the user gave, in base units. They override the files."""
    reading = _reading(paths, ConfigFiles(), flags)
    return JobConfig(tuple(paths), reading, *_model(reading, paths[0]))
