"""Timelines of device work: PyTorch profiler traces and Nsight Systems exports."""

from pathlib import Path

from ridgeline._evidence.traces.nsight import read_nsight
from ridgeline._evidence.traces.pytorch import read_pytorch
from ridgeline._evidence.traces.recording import Recording


def read_trace(path: Path, name: str) -> Recording | None:
    """None if the content is not a trace. A trace of which nothing can be used raises InputError."""
    return read_nsight(path, name) or read_pytorch(path, name)
