"""XID and memory errors, and GPUs that vanish. A file that lacks these figures says nothing of health."""

from collections.abc import Iterator, Sequence

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding, Severity
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, gpus
from ridgeline._evidence.telemetry import Evidence
from ridgeline._evidence.telemetry.gpu.log import Gpu

_MANY_CORRECTED = 1000
_MISSED_SAMPLES = 3  # a log that was cut off lacks one
# From NVIDIA's catalog of XID errors. The notes are usually the program's doing, or need no action.
_XIDS: dict[int, tuple[str, Severity]] = {
    13: ("an exception in a kernel", "note"),
    31: ("a kernel read or wrote a bad address", "note"),
    43: ("a program was stopped by its own fault", "note"),
    45: ("a program was killed with work pending", "note"),
    48: ("a double-bit ECC error", "critical"),
    62: ("an internal micro-controller halted", "critical"),
    63: ("a memory row or page was marked for repair", "note"),
    64: ("a memory repair failed", "critical"),
    74: ("an NVLink error", "critical"),
    79: ("the GPU fell off the bus", "critical"),
    92: ("a high rate of single-bit ECC errors", "warning"),
    94: ("a contained memory error", "warning"),
    95: ("an uncontained memory error", "critical"),
    109: ("a context switch timed out", "warning"),
    119: ("the GPU's system processor timed out", "critical"),
    120: ("an error in the GPU's system processor", "critical"),
    121: ("a corrected error on the link to the CPU", "note"),
    140: ("an unrecovered ECC error", "critical"),
    143: ("the GPU failed to start", "critical"),
    **dict.fromkeys(range(144, 151), ("an NVLink error", "warning")),
    154: ("the recovery that another XID needs has changed", "note"),
}


def _meaning(code: int) -> tuple[str, Severity]:
    return _XIDS.get(code, ("see NVIDIA's catalog of XID errors", "warning"))


def _own_xids(gpu: Gpu) -> list[int]:
    """Without those that only follow from another."""
    return [code for code in gpu.xids if code not in gpu.xid_causes] or list(gpu.xids)


def _xids(where: Location, gpu: Gpu) -> Iterator[Case]:
    for code in _own_xids(gpu):
        meaning, severity = _meaning(code)
        echoes = [str(echo) for echo, cause in gpu.xid_causes.items() if cause == code]
        seen = f"{'last' if code == gpu.xids[-1] else 'earlier'} XID seen {code}, {meaning}"
        yield Case(
            where, f"XID {code}, {meaning}, which caused XID {show.listing(echoes)}" if echoes else seen, severity
        )


def _memory(where: Location, gpu: Gpu) -> Case | None:
    signs = {
        show.plural(gpu.uncorrected_errors or 0, "uncorrected error"): gpu.uncorrected_errors,
        "a failed row repair": gpu.repair_failed,
        "a repair that waits for a reset": gpu.repair_pending,
        show.plural(gpu.corrected_errors or 0, "corrected error"): (gpu.corrected_errors or 0) >= _MANY_CORRECTED,
    }
    if not any(signs.values()):
        return None
    severity: Severity = "critical" if gpu.uncorrected_errors or gpu.repair_failed else "warning"
    return Case(where, show.listing(sign for sign, present in signs.items() if present), severity)


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    seen = gpus(evidence)
    gravest = next((code for _, gpu in seen for code in _own_xids(gpu) if _meaning(code)[1] == "critical"), None)
    which = f": {_meaning(gravest)[0]} (XID {gravest})" if gravest else ""
    yield from gather(
        "xid-error",
        f"The driver has reported an XID error on {{count}}{which}.",
        "The code may be old: date it with dmesg -T | grep Xid. For a recent hardware fault, drain the node and "
        "run dcgmi diag -r 3.",
        (case for where, gpu in seen for case in _xids(where, gpu)),
    )
    yield from gather(
        "missing-gpu",
        "Readings stop for {count}, while the host's others go on.",
        "See whether nvidia-smi or amd-smi still lists it, and read dmesg -T for an error at that time.",
        (
            Case(where, f"absent from the last {show.plural(gpu.missed_end_samples, 'sample')}")
            for where, gpu in seen
            if gpu.missed_end_samples >= _MISSED_SAMPLES
        ),
    )
    yield from gather(
        "ecc-error",
        "Memory errors were recorded on {count}.",
        "Drain the node and reset the GPU, which applies pending repairs. Replace it if a repair failed or the "
        "errors return.",
        (_memory(where, gpu) for where, gpu in seen),
    )
