"""Reads many files: in this process, on every core, or on a Dask cluster. The work on each file is the same."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ridgeline._base import pool, show
from ridgeline._base.errors import InputError, missing_extra
from ridgeline._base.progress import progress
from ridgeline._base.units import MIB
from ridgeline._diagnose.profile import Profile
from ridgeline._diagnose.profiling import profiles_of
from ridgeline._evidence.pipes import copies_of
from ridgeline._evidence.read import read_file
from ridgeline._evidence.telemetry import Evidence
from ridgeline._evidence.telemetry.formats import all_formats

_WORTH_A_POOL_BYTES = MIB
_BATCH_BYTES = MIB // 4  # smaller files go to a worker several at once
_CONNECT_S = 10
_WHY_DEAD = "The usual cause is too little memory."


@dataclass(frozen=True)
class FileSummary:
    """One file. With neither profiles nor evidence it was unreadable, and its warning says why."""

    warnings: Sequence[str]
    profiles: list[Profile] = field(default_factory=list)
    evidence: Evidence | None = None


def summarize(path: Path, name: str | None = None) -> FileSummary:
    name = name or str(path)
    try:
        content = read_file(path, name)
        if isinstance(content, Evidence):
            return FileSummary(content.warnings, evidence=content)
        return FileSummary([f"{name}: {warning}" for warning in content.warnings], profiles_of(name, content))
    except InputError as error:
        return FileSummary([str(error)])
    except MemoryError:
        return FileSummary([f"{name}: does not fit in this machine's memory. Record fewer steps."])


def _stored_bytes(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _one_at_a_time(files: Sequence[Path]) -> Iterator[FileSummary]:
    """In a worker, so that a file that is too much for this machine costs only itself."""
    done = 0
    while done < len(files):
        try:
            with pool.mapped(summarize, files[done:], 1) as summaries:
                for summary in summaries:
                    done += 1
                    yield summary
        except BrokenExecutor:
            yield FileSummary([f"{files[done]}: left out, since the process that read it alone died. {_WHY_DEAD}"])
            done += 1


def _past_deaths(summaries: Iterator[FileSummary], files: Sequence[Path]) -> Generator[FileSummary, None, None]:
    done = 0
    with suppress(BrokenExecutor):
        for summary in summaries:
            done += 1
            yield summary
    notes = [f"A worker process died, so {show.plural(len(files) - done, 'file')} had to be read singly. {_WHY_DEAD}"]
    for summary in _one_at_a_time(files[done:]):
        yield replace(summary, warnings=[*notes, *summary.warnings])
        notes = []


@contextmanager
def _locally(files: Sequence[Path]) -> Iterator[Iterator[tuple[int, FileSummary]]]:
    sizes, workers = [_stored_bytes(file) for file in files], min(pool.most_workers(), len(files))
    if workers == 1 or sum(sizes) - max(sizes) < _WORTH_A_POOL_BYTES:
        yield enumerate(map(summarize, files))
        return
    batch = max(1, min(_BATCH_BYTES // max(*sizes, 1), len(files) // (4 * workers)))
    all_formats()  # imported once here, and not again in each forked worker
    # The workers start here, before the progress bar has a thread.
    with pool.mapped(summarize, files, workers, batch) as summaries, closing(_past_deaths(summaries, files)) as rest:
        yield enumerate(rest)


@contextmanager
def _on_cluster(files: Sequence[Path], address: str) -> Iterator[Iterator[tuple[int, FileSummary]]]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}.", "scheduler") from None

    def collected() -> Iterator[tuple[int, FileSummary]]:
        futures = client.map(summarize, files, pure=False)
        places = {future.key: index for index, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            index = places[future.key]
            try:
                yield index, future.result()
            except KilledWorker:
                cause = "every worker that read it died. Give the workers more memory."
                yield index, FileSummary([f"{files[index]}: {cause}"])
            except Exception as error:  # whatever went wrong on another machine arrives here
                cause = f"the cluster failed on {files[index]}: {error!r}. Each worker needs this version of Ridgeline."
                raise InputError(cause, "scheduler") from None
            future.release()

    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_S)
        except TimeoutError:
            raise InputError(f"{address} has no workers. Start one: dask worker {address}", "scheduler") from None
        yield collected()


def summarize_all(files: Sequence[Path], scheduler: str | None = None) -> list[FileSummary]:
    """In the order of `files`. A cluster's workers are given absolute paths, which they must be able to open."""
    source = _on_cluster([file.absolute() for file in files], scheduler) if scheduler else _locally(files)
    summaries: dict[int, FileSummary] = {}
    with source as results, progress("Reading", len(files)) as advance:
        for index, summary in results:
            summaries[index] = summary
            advance()
    return [summaries[index] for index in range(len(files))]


def summarize_pipes(pipes: Sequence[Path]) -> list[FileSummary]:
    with copies_of(pipes) as names:
        return [summarize(copy, name) for copy, name in names.items()]
