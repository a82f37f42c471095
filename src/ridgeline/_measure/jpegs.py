"""An image classifier's input pipeline: decode, crop at random, resize, normalize and batch."""

import random
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ridgeline._base.errors import InputError
from ridgeline._base.library_warnings import filtered
from ridgeline._measure import folders
from ridgeline._measure.pictures import normalize, picture
from ridgeline._measure.timing import Effort, Repeats, calls_to_fill, time_calls

CROP_PIXELS = 224
_BATCH = 8
_MOST_FILES = 256
_QUEUED_BATCHES = 2  # for each worker: DataLoader's default


class CroppedImages:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __getitem__(self, index: int) -> Any:
        with Image.open(self.paths[index]) as file:
            image = file.convert("RGB")
        side = random.uniform(0.3, 1) * min(image.size)
        left, top = (random.uniform(0, 0.999) * (length - side) for length in image.size)
        image = image.resize(
            (CROP_PIXELS, CROP_PIXELS), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
        return torch.from_numpy(normalize(np.asarray(image)))


def _decodes(path: Path) -> bool:
    try:
        with filtered("error", category=Image.DecompressionBombWarning), Image.open(path) as file:
            file.draft(None, (1, 1))
            file.load()
    except (OSError, ValueError, Image.DecompressionBombError, Image.DecompressionBombWarning):
        return False
    return True


def choose_jpegs(paths: Sequence[Path]) -> list[Path]:
    named = (path for path in paths if path.suffix.lower() in (".jpg", ".jpeg"))
    return [path for path in islice(named, _MOST_FILES) if _decodes(path)]


def write_jpegs(scratch: Path, count: int) -> list[Path]:
    """Images of ImageNet's commonest size, 500 x 375, and near its mean of 110 kB."""
    paths = [scratch / f"{index}.jpg" for index in range(count)]
    with folders.writing_to(scratch.parent):
        for seed, path in enumerate(paths):
            Image.fromarray(picture(375, 500, seed)).save(path, quality=93)
    return paths


def images_per_s(paths: Sequence[Path], workers: int, effort: Effort) -> Repeats:
    torch.set_num_threads(1)  # as in a worker, so that 0 workers is one core
    order = cycle(range(len(paths)))
    loader = torch.utils.data.DataLoader(CroppedImages(paths), _BATCH, sampler=order, num_workers=workers)
    lanes = max(workers, 1)  # workers deliver in turn, so whole rounds are timed
    try:
        batches = iter(loader)
        time_calls(batches.__next__, lanes * _QUEUED_BATCHES)
        round_s = lanes * time_calls(batches.__next__, lanes * _QUEUED_BATCHES)
        calls = lanes * max(_QUEUED_BATCHES, calls_to_fill(5 * effort.window_s, round_s))
        return Repeats.of(time_calls(batches.__next__, calls) for _ in range(effort.repeats)).rate(_BATCH)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"the DataLoader failed with {workers} workers: {str(error).strip().splitlines()[-1]} "
            "In a container, /dev/shm may be too small: start it with --shm-size=1g."
        ) from None
