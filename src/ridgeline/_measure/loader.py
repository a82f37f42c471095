"""Reading, decoding and arithmetic timed apart at two sizes, and JPEGs through a DataLoader."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ridgeline._base import host
from ridgeline._base.units import MIB
from ridgeline._measure import folders
from ridgeline._measure.pictures import normalize, picture
from ridgeline._measure.timing import Effort, Repeats, Step

STAGES = ("read", "decode", "arithmetic")
_SIDES = (128, 256)
_REPEATS = 3
_SCRATCH_BYTES = 32 * MIB
_MOST_WORKERS = 16


@dataclass(frozen=True)
class StageTimes:
    """Seconds a record, on one core."""

    record_bytes: int
    read_s: Repeats
    decode_s: Repeats
    arithmetic_s: Repeats

    def time_s(self, stage: str) -> Repeats:
        return getattr(self, f"{stage}_s")


@dataclass(frozen=True)
class WorkerRate:
    workers: int
    images_per_s: Repeats
    images_per_core_per_s: float


@dataclass(frozen=True)
class Jpegs:
    folder: Path | None  # None for generated images
    mean_file_bytes: float
    rates: list[WorkerRate]
    crop_pixels: int  # a side

    @property
    def images_per_core_per_s(self) -> float:
        """Of one worker, which also pays to hand its batches over, as a job's workers do."""
        return next(rate.images_per_core_per_s for rate in self.rates if rate.workers == 1)


@dataclass(frozen=True)
class Loader:
    stages: list[StageTimes]
    grows_most: str  # the stage that the larger records add the most time to
    jpegs: Jpegs | None


def _time_stages(paths: Sequence[Path], side: int) -> NDArray[np.float64]:
    totals_s = np.zeros(len(STAGES))
    for path in paths:
        start_s = perf_counter()
        packed = path.read_bytes()
        read_s = perf_counter()
        pixels = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(side, side, 3)
        decoded_s = perf_counter()
        normalize(pixels)
        totals_s += np.diff([start_s, read_s, decoded_s, perf_counter()])
    return totals_s / len(paths)


def _measure_stages(scratch: Path, side: int, effort: Effort) -> StageTimes:
    paths = [scratch / f"{side}-{index}.record" for index in range(4 if effort.small else 32)]
    with folders.writing_to(scratch.parent):
        for seed, path in enumerate(paths):
            path.write_bytes(zlib.compress(picture(side, side, seed).tobytes(), 1))
    _, *repeats = (_time_stages(paths * 4, side).tolist() for _ in range(_REPEATS + 1))
    return StageTimes(side * side * 3, *(Repeats.of(times_s) for times_s in zip(*repeats, strict=True)))


def worker_counts(cores: int, effort: Effort) -> list[int]:
    most = 1 if effort.small else min(cores, _MOST_WORKERS)
    return sorted({count for count in (0, 1, 2, 4, 8, most) if count <= most})


def loader_steps(effort: Effort, with_jpegs: bool) -> int:
    return len(_SIDES) + (len(worker_counts(host.usable_cores(), effort)) if with_jpegs else 0)


def probe_loader(scratch: Path, data: Path | None, effort: Effort, with_jpegs: bool, step: Step) -> Loader:
    files = folders.list_files(data) if data else []
    folders.check_space(scratch.parent, _SCRATCH_BYTES)
    stages = []
    for side in _SIDES:
        stages.append(_measure_stages(scratch, side, effort))
        step()
    small, large = stages
    grows_most = max(STAGES, key=lambda stage: large.time_s(stage).median - small.time_s(stage).median)
    if not with_jpegs:
        return Loader(stages, grows_most, None)
    from ridgeline._measure import jpegs

    own = jpegs.choose_jpegs([path for path, _ in files])
    paths = own or jpegs.write_jpegs(scratch, 4 if effort.small else 32)
    rates = []
    for workers in worker_counts(host.usable_cores(), effort):
        rate = jpegs.images_per_s(paths, workers, effort)
        rates.append(WorkerRate(workers, rate, rate.median / max(workers, 1)))
        step()
    mean_bytes = sum(path.stat().st_size for path in paths) / len(paths)
    return Loader(stages, grows_most, Jpegs(data if own else None, mean_bytes, rates, jpegs.CROP_PIXELS))
