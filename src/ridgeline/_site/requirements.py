"""Holds one choice of hardware against [requirements]. What the catalog does not know is a question, never a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ridgeline._base import show
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.hardware import Accelerator
from ridgeline._spec.site import Requirements

Outcome = Literal["pass", "question", "ruled out"]


@dataclass(frozen=True)
class Check:
    requirement: str  # its key
    outcome: Outcome
    reason: str  # for a question, the question


@dataclass(frozen=True)
class Screening:
    checks: tuple[Check, ...]

    @property
    def questions(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "question"]

    @property
    def unmet(self) -> dict[str, Check]:
        return {check.requirement: check for check in self.checks if check.outcome == "ruled out"}


def _ceilings(
    wanted: Requirements, power_w: float | None, run_s: float | None, cost_usd: float | None
) -> Iterator[Check]:
    for name, value, shown, verb, question in (
        ("power_budget", power_w, show.power, "needs", "What does a node of it draw? Its power is not published."),
        ("deadline", run_s, show.duration, "takes", "How long is the run? A deadline needs tokens or samples."),
        ("budget", cost_usd, show.money, "costs", "What does it cost? No price was found."),
    ):
        if (most := getattr(wanted, name)) is None:
            continue
        if value is None:
            yield Check(name, "question", question)
        else:
            within = value <= most
            reason = f"{verb} {shown(value)}, {'within' if within else 'over'} the {name.replace('_', ' ')} of "
            yield Check(name, "pass" if within else "ruled out", reason + shown(most))


def _isolation(part: Accelerator) -> Check:
    """MIG is the one scheme that the catalog knows to split memory and faults, and not only compute."""
    if part.partitioning == "none":
        return Check("isolation", "ruled out", "cannot be partitioned between tenants")
    if (part.partitioning or "").startswith("mig") and "partitioning" not in part.provenance.unverified:
        return Check("isolation", "pass", f"partitions in hardware ({part.partitioning})")
    known = f" The catalog lists {part.partitioning}." if part.partitioning else ""
    return Check("isolation", "question", f"Does it isolate tenants' memory and faults in hardware?{known}")


def _confidential(part: Accelerator) -> Check:
    name = "confidential_computing"
    if part.confidential_computing is None or name in part.provenance.unverified:
        return Check(name, "question", "Does it offer confidential computing?")
    if part.confidential_computing:
        return Check(name, "pass", "offers confidential computing")
    return Check(name, "ruled out", "has no confidential computing")


def screen(
    part: Accelerator, wanted: Requirements, *, power_w: float | None, run_s: float | None, cost_usd: float | None
) -> Screening:
    """`power_w` is provisioned at the meter. None is unknown."""
    checks = list(_ceilings(wanted, power_w, run_s, cost_usd))
    if wanted.software:
        if part.software in wanted.software:
            checks.append(Check("software", "pass", f"runs {part.software}"))
        else:
            checks.append(
                Check("software", "ruled out", f"runs {part.software}, not {show.listing(wanted.software, 'or')}")
            )
    claims = (
        _isolation(part),
        _confidential(part),
        Check("secure_boot", "question", "Does it, with its host, boot only signed firmware?"),
        Check("attestation", "question", "Can it attest its firmware and state to a remote verifier?"),
    )
    confirmed = {claim for key, some in wanted.confirmed.items() if part.key in (key, find_key(key)) for claim in some}
    for check in claims:
        if getattr(wanted, check.requirement):
            vouched = Check(check.requirement, "pass", "confirmed by the vendor, as the workload file says")
            checks.append(vouched if check.requirement in confirmed else check)
    return Screening(tuple(checks))
