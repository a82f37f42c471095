"""Edits that make a config's job fit or run faster. Each is made to the keys, which are then read and priced again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._cost.constants import Constants
from ridgeline._spec.config_facts import ConfigKey
from ridgeline._training.advice import HardwareRequest, changed_cluster, shorter_sequences
from ridgeline._training.configs import JobConfig
from ridgeline._training.recipe import USUAL_LORA_RANK
from ridgeline._training.search import Estimate, Search, search
from ridgeline._training.space import divisors

_Change = Mapping[str, object]  # options, with their new values

_SAVERS: tuple[_Change, ...] = (
    *({"loss": loss} for loss in ("fused", "chunked")),
    *({"attention": kernel} for kernel in ("flash", "sdpa")),
    {"fused_kernels": True},
    {"fp32_base": False},
    *({"sharding": sharding} for sharding in ("zero1", "zero2", "zero3")),
    *({"recompute": recompute} for recompute in ("selective", "full")),
    {"micro_batch": 1},
    {"sequence_parallel": True},
    {"optimizer_in_backward": True},
    {"activation_offload": True},
    {"offload": True},
    {"offload_weights": True},
)
# These change what is trained, or how exactly.
_COMPROMISES: tuple[_Change, ...] = (
    {"precision": "bf16"},
    {"optimizer": "adamw-8bit"},
    {"master_weights": False},
    {"lora_rank": USUAL_LORA_RANK},
    {"precision": "nf4"},
)
_SPEEDERS: tuple[_Change, ...] = (
    {"offload": False},
    {"activation_offload": False},
    *({"recompute": recompute} for recompute in ("none", "selective")),
    *({"sharding": sharding} for sharding in ("none", "zero1", "zero2")),
    *_SAVERS[:6],
    {"compile": True},
)
_SPLITS = ("tp", "pp", "cp", "ep", "virtual_stages", "micro_batch", "sharding", "recompute", "sequence_parallel")
_LEAST_GAIN = 1.03
_LEAST_SAVING = 0.995
_MOST_DOUBLINGS = 6


@dataclass(frozen=True)
class Edit:
    """Keys to change together, and the job after that. Its number of accelerators may differ too."""

    keys: tuple[ConfigKey, ...]
    estimate: Estimate
    config: JobConfig
    changes_training: bool = False


def _speed(edit: Edit) -> float:
    return edit.estimate.tokens_per_s or edit.estimate.samples_per_s


def _is_safe(edit: Edit) -> bool:
    return edit.estimate.memory_verdict == "fits"


def _outdoes(simpler: Edit, edit: Edit) -> bool:
    """It does about as well with some of the same keys."""
    same_hardware = simpler.estimate.setup.cluster.accelerators == edit.estimate.setup.cluster.accelerators
    as_good = _is_safe(simpler) >= _is_safe(edit) and _LEAST_GAIN * _speed(simpler) > _speed(edit)
    return same_hardware and as_good and all(key in edit.keys for key in simpler.keys)


def _value(estimate: Estimate, option: str) -> object:
    setup = estimate.setup
    settled = vars(estimate.job) | vars(setup.recipe) | estimate.layout.describe()
    return (settled | {"seq_len": int(setup.seq_len)}).get(option)


def _spelled(base: Edit, change: _Change) -> list[ConfigKey] | None:
    """None if the tool has no key for a part of the change, or a flag holds it."""
    reading, keys = base.config.reading, []
    for option, value in change.items():
        setting = base.config.settings.get(option)
        if option in reading.flags:
            return None
        if (option, value) in reading.offers:
            keys += reading.offers[option, value]
        elif option == "lora_rank":
            return None
        elif setting and type(setting.value) is int and str(setting.source.value) == str(setting.value):
            keys.append(ConfigKey(setting.source.file, setting.source.key, value))
        else:
            return None
    steps = base.config.settings.get("accumulation")
    if isinstance(size := change.get("micro_batch"), int) and steps and str(steps.source.value) == str(steps.value):
        passes = int(base.estimate.setup.micro_batches(base.estimate.layout) * base.estimate.layout.micro_batch)
        keys.append(ConfigKey(steps.source.file, steps.source.key, passes // size))
    return keys


@dataclass(frozen=True)
class _Editor:
    hardware: HardwareRequest
    constants: Constants
    written: Edit  # the job as it stands

    def apply(self, base: Edit, change: _Change, compromise: bool = False) -> Edit | None:
        """None if the change is no change, cannot be spelled, or gives a job that the tool would refuse."""
        wanted = {option: value for option, value in change.items() if _value(base.estimate, option) != value}
        count = int(str(wanted.pop("accelerators", base.estimate.setup.cluster.accelerators)))
        flags = {"accelerators": count} if "accelerators" in change else {}
        if not (keys := _spelled(base, wanted) or []) and not flags:
            return None
        if count == 1 and wanted.keys() & {"offload", "sharding"} and any("fsdp" in key.key for key in keys):
            return None  # a single process is not started under FSDP
        try:
            config = base.config.edited(keys, flags)
            estimate = config.search(
                changed_cluster(base.estimate.setup.cluster, self.hardware, flags), self.constants
            ).best
        except InputError:
            return None
        refused = {each.key for each in config.reading.refused} - {each.key for each in base.config.reading.refused}
        same_step = estimate.setup.global_batch == base.estimate.setup.global_batch or flags
        if refused or not same_step or any(_value(estimate, option) != value for option, value in wanted.items()):
            return None
        latest = {(key.file, key.key): key for key in (*base.keys, *keys)}
        return Edit(tuple(latest.values()), estimate, config, base.changes_training or compromise)

    def each(self, base: Edit, changes: Iterable[_Change]) -> Iterator[tuple[_Change, Edit]]:
        return ((change, edit) for change in changes if (edit := self.apply(base, change)))

    def in_turn(self, base: Edit, changes: Sequence[_Change]) -> Edit:
        for change in changes:
            base = self.apply(base, change) or base
        return base

    def micro_batches(self, base: Edit) -> list[_Change]:
        estimate = base.estimate
        return [{"micro_batch": size} for size in divisors(int(estimate.setup.global_batch / estimate.layout.dp))[:12]]

    def searched(self, base: Edit) -> Edit | None:
        """The best layout, for a tool whose keys can split a model in every way."""
        if "pp" not in base.config.settings:
            return None
        estimate, free = base.estimate, [name for name in _SPLITS if name not in base.config.reading.flags]
        job = estimate.job.model_copy(update=dict.fromkeys(free))
        found = search(job, estimate.setup.model, estimate.setup.cluster, self.constants)
        layouts = (each.layout.describe() for each in (found.best, *found.runners_up(8)) if each.fits)
        changes = ({name: value for name, value in each.items() if name in free} for each in layouts)
        return next((edit for _, edit in self.each(base, changes)), None)

    def squeezed(self, start: Edit) -> Edit | None:
        """Adds the saver that costs least for the memory that it frees until the job fits, then drops spare ones."""
        edit, taken = start, list[_Change]()
        while not _is_safe(edit):
            peak = edit.estimate.peak_memory_bytes
            tried = self.each(edit, (change for change in _SAVERS if change not in taken))
            saving = [pair for pair in tried if pair[1].estimate.peak_memory_bytes < _LEAST_SAVING * peak]
            if not saving:
                break
            base = edit

            def price(pair: tuple[_Change, Edit], base: Edit = base) -> float:
                saved = base.estimate.peak_memory_bytes - pair[1].estimate.peak_memory_bytes
                return (max(_speed(base) / _speed(pair[1]), 1) - 0.99) / saved

            change, edit = min(saving, key=price)
            taken.append(change)
        if not edit.estimate.fits:
            return None
        for change in reversed(taken[:-1]):
            rest = [other for other in taken if other != change]
            leaner = self.in_turn(start, rest)
            if leaner.estimate.memory_verdict == edit.estimate.memory_verdict and _speed(leaner) >= 0.99 * _speed(edit):
                edit, taken = leaner, rest
        return edit

    def first_that_fits(self, changes: Iterable[_Change], compromise: bool) -> Edit | None:
        starts = (self.apply(self.written, change, compromise) for change in changes)
        return next(filter(None, (self.searched(start) or self.squeezed(start) for start in starts if start)), None)

    def fitting(self) -> list[Edit]:
        written, setup = self.written, self.written.estimate.setup
        smaller = [edit for _, edit in self.each(written, self.micro_batches(written)) if _is_safe(edit)]
        alone = [edit for change, edit in self.each(written, _SAVERS) if _is_safe(edit) and "micro_batch" not in change]
        found = [*alone, max(smaller, key=_speed, default=None), self.squeezed(written), self.searched(written)]
        found += [self.first_that_fits([change], compromise=True) for change in _COMPROMISES]
        if not any(edit and not edit.changes_training for edit in found):
            found.append(self.first_that_fits(shorter_sequences(setup)[:4], compromise=True))
            counts = (setup.cluster.accelerators << n for n in range(1, _MOST_DOUBLINGS + 1))
            found.append(self.first_that_fits(({"accelerators": n} for n in counts if n <= limits.ACCELERATORS), False))
        # Where the job fits tightly as it is, an edit must do better than that.
        return [edit for edit in found if edit and (_is_safe(edit) or not written.estimate.fits)]

    def faster(self) -> list[Edit]:
        def gains(base: Edit) -> list[Edit]:
            larger = [edit for _, edit in self.each(base, self.micro_batches(base)) if _is_safe(edit)]
            edits = [*(edit for _, edit in self.each(base, _SPEEDERS)), *sorted(larger, key=_speed)[-1:]]
            return [edit for edit in edits if _is_safe(edit) and _speed(edit) >= _LEAST_GAIN * _speed(base)]

        found = alone = gains(self.written)
        while found:  # each on top of the best so far
            together = max(found, key=_speed)
            found = gains(together)
        others = [self.searched(self.written), self.apply(self.written, {"precision": "bf16"}, compromise=True)]
        others = [edit for edit in others if edit and _is_safe(edit) and self._pays(edit)]
        return [*alone, *([together] if alone else []), *filter(None, others)]

    def _pays(self, edit: Edit) -> bool:
        narrow = self.written.estimate.setup.precision.quantized and edit.changes_training
        return not narrow and _speed(edit) >= _LEAST_GAIN * _speed(self.written)


def edits(config: JobConfig, judged: Search, hardware: HardwareRequest) -> list[Edit]:
    """Those that keep the training and the hardware come first, and then the fastest."""
    best = judged.best
    editor = _Editor(hardware, judged.constants, Edit((), best, config))
    found = editor.faster() if best.memory_verdict == "fits" else editor.fitting()

    def order(edit: Edit) -> tuple[bool, bool, bool, float]:
        grows = edit.estimate.setup.cluster.accelerators > best.setup.cluster.accelerators
        return edit.changes_training, grows, not _is_safe(edit), -_speed(edit)

    kept: list[Edit] = []
    for edit in sorted(found, key=lambda edit: len(edit.keys)):
        if not any(_outdoes(other, edit) for other in kept):
            kept.append(edit)
    return sorted(kept, key=order)
