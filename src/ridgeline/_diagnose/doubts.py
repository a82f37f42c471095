"""Warnings that the files may not show what their reader takes them to."""

import re
from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._diagnose.compare import Gap
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.telemetry.cases import the_device
from ridgeline._diagnose.verdict import Diagnosis
from ridgeline._evidence.telemetry.evidence import details
from ridgeline._evidence.telemetry.gpu.log import GpuLog
from ridgeline._evidence.telemetry.nccl_tests import CollectiveLog
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog_entries import find_key, in_catalog

_MODEL = re.compile(r"\b[A-Z]{0,2}\d+")  # V100, H200, 4090: tools shorten and decorate the rest of a name


def _models(names: set[str]) -> set[str]:
    return {match[0] for name in names if (match := _MODEL.search(name))}


def _is_another_part(name: str, key: str) -> bool:
    known = find_key(name)
    return known != key if known else any(model.lower() not in key for model in _models({name}))


def _monitors(run: Diagnosis) -> Iterator[str]:
    if run.job is None or run.job.on_cpu:
        return
    traced = {profile.name for profile in run.job.profiles if profile.name}
    for file, log in details(run.evidence, GpuLog):
        watched = {gpu.name for gpu in log.gpus if gpu.name and gpu.vendor == "nvidia"}
        if _models(traced) and _models(watched) and not _models(traced) & _models(watched):
            yield (
                f"{file}: is from {show.listing(sorted(watched))}, and the traces from "
                f"{show.listing(sorted(traced))}. Its findings may be about another machine."
            )
        elif all(gpu.idle for gpu in log.gpus):
            yield f"{file}: its GPUs were idle. Record it while the job runs."


def _unjudged_collectives(run: Diagnosis) -> Iterator[str]:
    for file, log in details(run.evidence, CollectiveLog):
        devices = [one.device or the_device(run.evidence) for one in log.runs]
        if not any(map(in_catalog, devices)):
            cause = f"{devices[0]} is not in the catalog" if devices[0] else "it does not name its GPUs"
            yield f"{file}: its bandwidth was not judged, since {cause}. Compare it with ridgeline network."


def doubts(run: Diagnosis) -> list[str]:
    return [*_monitors(run), *_unjudged_collectives(run)]


def differences_from_plan(job: TracedJob, accelerator: str, accelerators: int) -> list[str]:
    """Warnings that the traces may not be of the planned job."""
    found = []
    names = {profile.name for profile in job.profiles if profile.name}
    if others := sorted({find_key(name) or name for name in names if _is_another_part(name, accelerator)}):
        found.append(f"The traces are from {show.listing(others)}, and the workload plans for {accelerator}.")
    if sizes := sorted({profile.world_size or accelerators for profile in job.profiles} - {accelerators}):
        found.append(f"The traces are of a job of {show.plural(sizes[0], 'rank')}, and the plan has {accelerators:,}.")
    return found


def assumptions(run: Diagnosis, gap: Gap | None) -> Iterator[Assumption]:
    if (job := run.job) is None:
        return
    yield Assumption(
        "A bound assumes that the time vanishes and nothing else grows. The next limit usually comes sooner."
    )
    if job.on_cpu:
        yield Assumption("The traces list no accelerator, so the job is taken to run on the CPU.")
    else:
        yield Assumption(
            "A trace holds no counters. A matrix product is bound by memory if its shapes, its thin tile or a small "
            "decoding batch say so; every other kernel's kind comes from its name."
        )
    if (recorded := len(job.profiles)) < (ranks := max(profile.world_size or 0 for profile in job.profiles)):
        yield Assumption(
            "Not every rank was recorded. A fix that also ends waits for the others can pass its bound.",
            figures={"recorded_ranks": recorded, "ranks": ranks},
        )
    if job.loader_share is None and not job.on_cpu:
        yield Assumption("No DataLoader call was recorded, so any wait for data counts under the host.")
    if run.evidence:
        yield Assumption("The traces and the other files come from the same job, under the same conditions.")
    if gap and gap.predicted_s:
        yield Assumption("A profiler step is one optimizer step of the plan, whose bubble counts as communication.")
    elif gap:
        yield Assumption("The plan's shares are of a replica's busy time, and its memory-bound time counts as compute.")
