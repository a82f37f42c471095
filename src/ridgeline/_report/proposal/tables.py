"""The tables that the proposal gives in more detail than the terminal: stages, requirements, terms and assumptions."""

import re

from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.evidence import stage_figure
from ridgeline._report.plan.job import Term, job_report
from ridgeline._report.plan.money import cash_table
from ridgeline._report.plan.words import run_time_text
from ridgeline._report.render.document import Block, Facts, Paragraph, Section, Table
from ridgeline._spec.assumption import Assumption, Citation
from ridgeline._spec.hardware import Node

_TERMS: dict[Term, str] = {
    "tp, pp, cp, dp, ep": "How many ways the work is split: within layers, by layers, along the sequence, by data and "
    "by experts.",
    "MFU": "The share of the accelerators' peak arithmetic that does the model's work.",
    "Goodput": "The share of the time that is not lost to checkpoints and failures.",
    "80% range": "The real figure should fall inside it four times in five.",
    "p95, p99": "The time within which 95% or 99% of requests are served.",
    "TTFT, TPOT": "The time to an answer's first token, and the time for each later one.",
    "KV cache": "Accelerator memory that holds the requests in progress.",
    "PUE": "Power at the meter over the power of the equipment. The excess is mostly cooling.",
    "Provisioned power": "What the feed must be rated for. The bill follows the expected power.",
    "MTBF": "The mean time between failures, of the whole cluster.",
    "NPV": "Net present value: all payments, discounted to the first day of work at the cost of capital.",
}


def terms_section(plan: Plan) -> Section:
    """Those that this proposal uses."""
    run, used = plan.run, job_report(plan).terms() if plan.run.job.pools else set()
    shared: dict[Term, object] = {
        "80% range": run.job.pools,
        "MTBF": run.job.pools,
        "PUE": run.facility.provisioned,
        "Provisioned power": run.facility.provisioned,
        "NPV": plan.decision.action != "none" and cash_table(run.money),
    }
    pairs = [(term, meaning) for term, meaning in _TERMS.items() if term in used or shared.get(term)]
    return Section("Terms", [Facts(pairs)] if pairs else [])


def stage_table_section(run: Run) -> Section:
    timed = run.fits_memory
    rows = [
        (
            name.capitalize() + (f": {stage.measure}" if stage.measure else ""),
            stage_figure(stage.demand, stage.unit),
            stage_figure(stage.capacity, stage.unit),
            run_time_text(stage.wall_s) if stage.wall_s and timed else "-",
            stage.note,
        )
        for name, stage in run.stages.items()
    ]
    return Section("Stage by stage", [Table(("Stage", "Demand", "Capacity", "Time", "Finding"), rows)])


def requirements_section(run: Run) -> Section | None:
    words = {"pass": "met", "question": "open", "ruled out": "not met"}
    rows = [
        (check.requirement.replace("_", " ").capitalize(), words[check.outcome], show.opening(check.reason))
        for check in run.screening.checks
    ]
    table = Table(("Requirement", "Status", "Finding, or the question for the vendor"), rows)
    return Section(f"Requirements on {run.cluster.accelerator.key}", [table]) if rows else None


def hardware_sources(node: Node) -> list[Assumption]:
    part = node.accelerator
    rates = f"{show.gib(part.memory_bytes)}, {show.bandwidth(part.memory_bytes_per_s)}"
    entries = [(f"Data sheet of {part.key}", rates, part.provenance)]
    if node.provenance != part.provenance and node.provenance.confidence != "assumed":
        entries.append((f"Data sheet of {node.key}", show.plural(node.count, "accelerator"), node.provenance))
    return [
        Assumption(what, value, Citation(f"{origin.source} ({origin.confidence}, {origin.date})"))
        for what, value, origin in entries
    ]


def short_source(source: str) -> str:
    """A file in a repository is cited by the repository and its commit."""
    return re.sub(r"(@[0-9a-f]{7}):[^;\s]+", r"\1", source).replace("https://", "").rstrip(".")


def assumptions_section(plan: Plan) -> Section:
    entries = list(
        dict.fromkeys([*plan.assumptions, *hardware_sources(plan.run.cluster.node), *plan.survey.assumptions])
    )
    guessed = [entry for entry in entries if entry.source.unsourced and entry.value]
    sourced = [entry for entry in entries if entry not in guessed and entry.value]
    stated = [(entry.what, short_source(entry.source.text)) for entry in entries if not entry.value]
    blocks: list[Block] = [
        Paragraph("Whatever the workload file does not say is listed here, with the key that replaces it.")
    ]
    if stated:
        blocks.append(Table(("Taken as given", "From"), stated))
    if guessed:
        rows = [(entry.what, str(entry.value), entry.key or "", entry.source.text) for entry in guessed]
        lead = Paragraph("No source backs the next figures. Replace them with your own where they matter.")
        blocks += [lead, Table(("Assumed", "Value", "Key", "Why"), rows)]
    if sourced:
        rows = [(entry.what, str(entry.value), entry.key or "", short_source(entry.source.text)) for entry in sourced]
        lead = Paragraph("These come from a source, or follow from the job.")
        blocks += [lead, Table(("Figure", "Value", "Key", "Source and confidence"), rows)]
    return Section("Assumptions and sources", blocks)
