"""All that a scan finds in one file."""

import re
from dataclasses import asdict, dataclass
from functools import cache

from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.job_log import faults, transport, waits
from ridgeline._evidence.telemetry.job_log.faults import LoggedFault
from ridgeline._evidence.telemetry.job_log.lines import log_lines
from ridgeline._evidence.telemetry.job_log.scan import Marks, Scan
from ridgeline._evidence.telemetry.job_log.transport import Transport
from ridgeline._evidence.telemetry.job_log.waits import Waits
from ridgeline._evidence.telemetry.values import names

KERNEL_MARK = "NVRM: "  # the GPU driver's lines, which the reader of kernel logs takes
_LOG_LINE = re.compile(
    r"^.{0,80}?(?:\d\d:\d\d:\d\d|\b(?:INFO|WARN(?:ING)?|ERROR|DEBUG)\b(?![\"',)])|\[rank\d+\]|\[ *\d+\.\d{6}\]|"
    r"it/s|s/it|\b[Ll]oss'?[:= ]+(?:\d|nan)|: line \d+: )",
    re.MULTILINE,
)
_LOOKED_AT_CHARACTERS = 20_000
_LOG_LINE_SHARE = 0.2


@dataclass(frozen=True)
class JobLog:
    lines: int
    faults: tuple[LoggedFault, ...]
    waits: Waits
    transport: Transport

    @property
    def says_anything(self) -> bool:
        return bool(self.faults or self.transport.hosts)

    def facts(self) -> Facts:
        shortage = next((fault.shortage for fault in self.faults if fault.shortage), None)
        return {
            "lines": self.lines,
            "ranks": self.waits.ranks,
            "network": names(host.network for host in self.transport.hosts.values()),
            **(asdict(shortage) if shortage else {}),
        }


@cache
def job_marks() -> Marks:
    return Marks([*faults.MARKS, *waits.MARKS, *transport.MARKS, KERNEL_MARK])


def looks_like_a_log(start: str) -> bool:
    start = start[:_LOOKED_AT_CHARACTERS]
    return len(_LOG_LINE.findall(start)) > _LOG_LINE_SHARE * start.count("\n")


def read_job_log(scanned: Scan, start: str) -> JobLog:
    lines = list(log_lines(scanned.marked))
    return JobLog(
        scanned.line_ends + (not scanned.end.endswith(b"\n")),
        faults.read_faults(lines, scanned, is_a_log=bool(_LOG_LINE.search(start, 0, _LOOKED_AT_CHARACTERS))),
        waits.read_waits(lines, start),
        transport.read_transport(lines),
    )
