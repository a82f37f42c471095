"""Scrapes endpoints in rounds into a folder, one file of Prometheus text for each, which `diagnose` reads."""

import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._base.files import decode
from ridgeline._evidence.services import limits
from ridgeline._evidence.services.endpoint import Endpoint, endpoint, fetch, refusal
from ridgeline._evidence.services.pages import SeriesWriter, is_read, line
from ridgeline._evidence.telemetry.evidence import Detail
from ridgeline._evidence.telemetry.gpu import dcgm
from ridgeline._evidence.telemetry.prometheus import RECORDING_HEADER, gap_line, samples
from ridgeline._evidence.telemetry.serving_metrics import FORMAT as SERVING_FORMAT
from ridgeline._evidence.telemetry.serving_scrapes import STARTED
from ridgeline._evidence.telemetry.source import Source
from ridgeline._evidence.telemetry.values import figure

_LIVE_SCRAPES = 6
_HOW_TO_ENABLE = "vLLM and dcgm-exporter have /metrics; SGLang needs --enable-metrics, and llama.cpp --metrics."


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    recent: Detail | None  # of the last few scrapes
    problem: str | None  # why the last scrape failed


class _Service:
    def __init__(self, target: Endpoint, file: Path) -> None:
        self.target, self.file = target, file
        self.problem: InputError | None = None
        self._writer = SeriesWriter()
        self._recent: deque[str] = deque(maxlen=_LIVE_SCRAPES)
        self._written_bytes = 0

    def _page(self) -> str:
        path = self.target.url.path
        path = "/metrics" if path.rstrip("/") in ("", "/v1") else path
        reply = fetch(self.target, path, limits.SCRAPE_SECONDS, limits.SCRAPE_BYTES)
        if reply.status != 200:
            raise refusal(self.target, reply.status, _HOW_TO_ENABLE)
        now_s, page = time.time(), Source(self.target.name, decode(reply.body))
        found = list(samples(page, lambda metric: metric if is_read(metric) else None))
        if all(sample.name == STARTED for sample in found):
            raise self.target.error(f"answers, but with no metrics of an engine or of GPUs. {_HOW_TO_ENABLE}")
        lines = [line(self._writer.series(sample.name, sample.labels), sample.value, now_s) for sample in found]
        if started := figure(reply.headers.get("process-start-time-unix")):  # llama.cpp says it here
            lines.append(line(STARTED, started, now_s))
        return "".join(lines)

    def scrape(self) -> str:
        """The text to record."""
        try:
            self._recent.append(self._page())
        except InputError as error:
            self.problem = error
            return gap_line(time.time(), error.problems[0].cause)
        self.problem = None
        return self._recent[-1]

    def append(self, text: str) -> str | None:
        """Why recording must end, if it must."""
        content = (text if self._written_bytes else RECORDING_HEADER + text).encode()
        if self._written_bytes + len(content) > limits.SCRAPE_RECORDING_BYTES:
            return f"{self.file} reached {show.binary_size(limits.SCRAPE_RECORDING_BYTES)}, the limit"
        try:
            with self.file.open("ab" if self._written_bytes else "xb") as file:
                file.write(content)
        except OSError as error:
            return f"{self.file} cannot be written: {error.strerror}"
        self._written_bytes += len(content)
        return None

    def status(self) -> ServiceStatus:
        if self.problem:
            return ServiceStatus(self.target.name, None, self.problem.problems[0].cause)
        source = Source(self.target.name, RECORDING_HEADER + "".join(self._recent))
        chosen = SERVING_FORMAT if SERVING_FORMAT.signature.search(source.text) else dcgm.FORMAT
        with suppress(InputError):
            return ServiceStatus(self.target.name, chosen.read(source), None)
        return ServiceStatus(self.target.name, None, None)


def _services(urls: Sequence[str], folder: Path) -> list[_Service]:
    if not 0 < len(urls) <= limits.SCRAPED_ENDPOINTS:
        raise InputError(f"name 1 to {limits.SCRAPED_ENDPOINTS} addresses. For more, use diagnose --prometheus.")
    services: dict[str, _Service] = {}
    for number, target in enumerate(dict.fromkeys(map(endpoint, urls)), 1):
        stem = re.sub(r"[^\w.]+", "-", target.name).strip("-.")[-200:]
        stem = f"{stem}-{number}" if stem in services else stem
        services[stem] = _Service(target, folder / f"{stem}.prom")
    return list(services.values())


def record_services(
    urls: Sequence[str],
    folder: Path,
    *,
    for_s: float | None = None,
    every_s: float = 2.0,
    on_round: Callable[[list[ServiceStatus]], None] | None = None,
) -> list[str]:
    """Until the time is over, or an interrupt. Returns warnings. Only a failure in the first round is an error."""
    services = _services(urls, folder)
    with ThreadPoolExecutor(len(services)) as threads:
        texts = list(threads.map(_Service.scrape, services))
        if failed := [problem for service in services if service.problem for problem in service.problem.problems]:
            raise InputError(failed)
        began = time.monotonic()
        end, last_round = began + (float("inf") if for_s is None else for_s), False
        with suppress(KeyboardInterrupt):
            while True:
                if stops := list(filter(None, map(_Service.append, services, texts))):
                    return [f"Recording ended early: {stops[0]}."]
                if on_round:
                    on_round([service.status() for service in services])
                if last_round:
                    break
                began = min(max(began + every_s, time.monotonic()), end)
                time.sleep(max(began - time.monotonic(), 0))
                last_round = began >= end
                texts = list(threads.map(_Service.scrape, services))
    return []
