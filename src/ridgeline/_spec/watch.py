"""The flags of `watch`."""

import re
from collections.abc import Iterator
from pathlib import Path

from ridgeline._base.errors import InputError, Problem
from ridgeline._base.option_table import FOLDER, SIZE, SWITCH, TIME, TIME_OR_ZERO, OptionTable, ValueType, option
from ridgeline._spec import shared_options as shared
from ridgeline._spec.diagnose import DiagnoseFlags

_ADDRESS = re.compile(r"(?i)https?://")
_LISTENER = re.compile(r"(?:(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):)?(?P<port>\d{1,5})")
_OF_JOBS = ("hang_after", "trace_every", "max_size", "metrics")
_OF_SERVICES = ("ttft", "tpot", "percentile")


def _words(value: object) -> tuple[str, ...]:
    return tuple(map(str, shared.as_list(value)))


def _listener(value: object) -> tuple[str, int]:
    match = _LISTENER.fullmatch(str(value).strip())
    if match is None or not 0 < int(match["port"]) <= 65_535:
        raise InputError(f"{value!r} is not a port such as 9464, or HOST:PORT such as 0.0.0.0:9464.")
    return (match["host"] or "127.0.0.1").strip("[]"), int(match["port"])


class WatchFlags(OptionTable):
    """Record a PyTorch job, unchanged, and say what it waits on.

    The job's output, signals and exit status pass through; the verdict follows on standard error. Given addresses, it
    scrapes vLLM, SGLang, llama.cpp or DCGM instead.

    \b
    Examples:
      ridgeline watch -- python train.py
      ridgeline watch --out run1 -- torchrun --nproc-per-node 8 train.py
      ridgeline watch --out /shared/run2 -- srun python train.py
      ridgeline watch http://localhost:8000 --for 5min --ttft 1s
    """

    target: tuple[str, ...] = option(
        ValueType("COMMAND|URL", _words, many=True),
        "A command, after --; or addresses.",
        required=True,
        positional=True,
    )
    out: Path | None = option(FOLDER, "A new or empty folder; nodes may share one.", unset="watch-DATE-TIME")
    for_: float | None = option(TIME, "Stop recording after this long. A job goes on.", unset="until it ends")
    hang_after: float | None = option(
        TIME.within(1, 1e7), "Say which rank is where after this long with no step.", unset="2min, or 10 steps"
    )
    trace_every: float = option(TIME_OR_ZERO, "Profile three steps this often; 0 for only on SIGURG.", "15min")
    max_size: float = option(SIZE.within(1e5, 1e15), "The most that the recording takes on disk.", "2GB")
    metrics: tuple[str, int] | None = option(
        ValueType("[HOST:]PORT", _listener), "Serve the live figures to Prometheus, on loopback unless told."
    )
    live: bool = option(SWITCH, "Show the live view, in a terminal.", True)
    ttft: float | None = DiagnoseFlags.options["ttft"]  # type: ignore[assignment]
    tpot: float | None = DiagnoseFlags.options["tpot"]  # type: ignore[assignment]
    percentile: float = DiagnoseFlags.options["percentile"]  # type: ignore[assignment]
    report: Path | None = shared.REPORT

    @property
    def of_services(self) -> bool:
        return bool(self.target and _ADDRESS.match(self.target[0]))

    def problems(self) -> Iterator[Problem]:
        if not self.target or not self.target[0].strip():
            yield Problem("name a command, as in `ridgeline watch -- python train.py`, or an address.", "target")
        for name in self.given(_OF_JOBS if self.of_services else _OF_SERVICES):
            yield Problem(f"is for {'a command' if self.of_services else 'an address'} only.", name)
