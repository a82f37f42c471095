"""Reads each file by its content, and joins the logs into one."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import decode
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import InputTable, TableReading, mapping_flag, parse_table
from ridgeline._base.tables.columns import Matcher
from ridgeline._base.tables.reader import read_body, read_head
from ridgeline._base.tables.records import holds_records, parse_records
from ridgeline._base.units import MIB
from ridgeline._evidence.accounting import pods, slurm_json
from ridgeline._evidence.accounting.columns import COLUMNS
from ridgeline._evidence.accounting.commands import SACCT_COMMAND
from ridgeline._evidence.accounting.gpu_readings import holds_readings, read_readings
from ridgeline._evidence.accounting.job_table import JobRecords
from ridgeline._evidence.accounting.log import AccountingLog, GpuReadings, ListedNode
from ridgeline._evidence.accounting.nodes import lists_nodes, nodes_in_reply, nodes_in_text
from ridgeline._evidence.accounting.sacct_text import Row, find_sacct
from ridgeline._evidence.gunzip import ExpandedFile

_BLOCK_ROWS = 50_000
_BATCH_ROWS = 200  # few enough that the rows die before the garbage collector looks at them
_JOB_COLUMNS = ("job_id", "submit", "start", "end", "elapsed_s", "ElapsedRaw")
_FEWEST_COLUMNS = 3  # by which a table is known for a job log


@dataclass
class Accounting:
    """All that the files hold."""

    records: JobRecords = field(default_factory=JobRecords)
    nodes: dict[str, ListedNode] = field(default_factory=dict)
    readings: list[GpuReadings] = field(default_factory=list)
    tables: list[TableReading] = field(default_factory=list)
    logs: int = 0

    def read(self, text: str, source: str, chosen: ColumnChoices = ()) -> None:
        """`source` is what messages call it."""
        if not text.strip():
            raise InputError(f"{source}: is empty. To write a log, run: {SACCT_COMMAND}")
        if holds_readings(text):
            self.readings.append(read_readings(text, source))
        elif pods.lists_pods(text):
            self._add_rows(pods.HEADINGS, pods.pod_rows(text, source), source, chosen)
        elif reply := slurm_json.parse_reply(text, source):
            if reply.jobs is None:
                self._add_nodes(nodes_in_reply(reply, source))
            else:
                self._add_rows(slurm_json.HEADINGS, slurm_json.job_rows(reply.jobs, source), source, chosen)
        elif holds_records(text):
            self._add_table(parse_records(text, source, COLUMNS, chosen=chosen)[0])
        elif sacct := find_sacct(text):
            self._add_rows(sacct.headings, sacct.rows(), source, chosen)
            if sacct.broken:
                rows, first = show.plural(len(sacct.broken), "line"), sacct.broken[0]
                self.records.warnings.append(f"{source}: left out {rows} with no whole row, from line {first}.")
        else:
            self._read_plain(text, source, chosen)

    def _read_plain(self, text: str, source: str, chosen: ColumnChoices) -> None:
        head = read_head(text, source, Matcher(COLUMNS, chosen))
        found = head.header.candidates
        if lists_nodes(text) and ("GRES" in head.header.cells or found.keys().isdisjoint(_JOB_COLUMNS)):
            self._add_nodes(nodes_in_text(text, source))
        elif not found:
            raise InputError(
                f"{source}: is not a job log with a header, a list of nodes or GPU readings. {head.found} "
                f"Map a table's headings with {mapping_flag('NAME')}, or run: {SACCT_COMMAND}"
            )
        else:
            head.check(())
            self._add_table(read_body(text, head))

    def _add_nodes(self, nodes: Iterable[ListedNode]) -> None:
        self.nodes |= {node.name: node for node in nodes}

    def _add_table(self, table: InputTable) -> None:
        if len(table.reading.columns) < _FEWEST_COLUMNS and "job_id" not in table:
            raise table.missing(*(name for name in ("submit", "elapsed_s", "accelerators") if name not in table))
        table = table.without("wait_s") if "start" in table else table
        self.logs += 1
        self.tables.append(table.reading)
        self.records.warnings += table.warnings
        self.records.add(table)
        self._check_size(table.source)

    def _add_rows(self, headings: Sequence[str], rows: Iterable[Row], source: str, chosen: ColumnChoices) -> None:
        """The one reader of tables matches the headings and reads the cells, a block of rows at a time."""
        blank = parse_table(",".join(dict.fromkeys(filter(None, headings))) + "\n", source, COLUMNS, chosen=chosen)
        places = {name: headings.index(blank.heading(name)) for name in COLUMNS if name in blank}
        self.logs += 1
        self.records.add(blank)
        count = 0
        for lines, cells in _column_blocks(rows, places):
            self.records.add(replace(blank.with_text(cells), lines=np.array(lines, np.int32)))
            self._check_size(source)
            count += len(lines)
        self.tables.append(replace(blank.reading, rows=count, defaulted=()))

    def _check_size(self, source: str) -> None:
        if sum(map(len, self.records.parts)) > limits.CLUSTER_JOBS:
            raise InputError(f"{source}: the limit is {limits.CLUSTER_JOBS:,} jobs. Use a shorter period.")

    def log(self) -> AccountingLog:
        """Rows equal in id, submission and start are one attempt, of which the longest is the latest record."""
        log = AccountingLog.joined(self.records.parts)
        self.records.parts = [log]
        if len(log.job.names) < len(log):
            keys = [np.nan_to_num(each, nan=-1.0) for each in (log.start_s, log.submit_s)] + [log.job.codes]
            order = np.lexsort([np.nan_to_num(log.run_s), *keys])
            last = np.append(np.any([np.diff(key[order]) != 0 for key in keys], axis=0), True)
            log = log.take(np.sort(order[last]))
        if peaks := self.records.step_peaks_pct:
            of_steps = log.job.each(lambda job: peaks.get(job, np.nan))
            log = replace(log, peak_utilization_pct=np.fmax(log.peak_utilization_pct, of_steps))
        return log


def _column_blocks(rows: Iterable[Row], places: Mapping[str, int]) -> Iterator[tuple[list[int], dict[str, list[str]]]]:
    """The lines of a block of rows, and the cells of each column."""
    rows = iter(rows)
    while True:
        lines, cells = list[int](), {name: list[str]() for name in places}
        while len(lines) < _BLOCK_ROWS and (batch := list(islice(rows, _BATCH_ROWS))):
            numbers, split = zip(*batch, strict=True)
            lines += numbers
            columns = list(zip(*split, strict=True))
            for name, place in places.items():
                cells[name] += map(str.strip, columns[place])
        if not lines:
            return
        yield lines, cells


def file_text(path: Path, source: str) -> str:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{source}: not a regular file. Save the output to a file first.")
        with path.open("rb") as file:
            content = (pieces := ExpandedFile(file, MIB)).up_to(limits.ACCOUNTING_FILE_BYTES)
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror or error}.") from None
    if len(content) > limits.ACCOUNTING_FILE_BYTES:
        limit = show.binary_size(limits.ACCOUNTING_FILE_BYTES)
        raise InputError(f"{source}: larger than {limit}, the limit. Add -X to sacct, or split it by month.")
    if pieces.damage:
        raise InputError(f"{source}: {pieces.damage}. Copy it again.")
    text = decode(content)
    # As pasted from a page or a Mac, one name would be two, and fixed columns would not be found.
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")
