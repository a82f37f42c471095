"""A diagnosis as a document: the verdict, what to change, then the evidence."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._diagnose.compare import Change, Gap
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.verdict import Diagnosis
from ridgeline._report.diagnose.comparisons import change_section, gap_section
from ridgeline._report.diagnose.evidence import evidence_blocks
from ridgeline._report.diagnose.headline import headline
from ridgeline._report.diagnose.services import targets_section
from ridgeline._report.diagnose.traces import trace_sections
from ridgeline._report.render.document import Block, Bullets, Code, Document, Facts, Paragraph, Section
from ridgeline._report.watch.summary import watched_sections


def _finding_blocks(findings: Sequence[Finding]) -> list[Block]:
    blocks: list[Block] = []
    for number, finding in enumerate(findings, 1):
        pairs = [("Evidence", finding.evidence), ("Change", finding.advice)]
        if finding.max_speedup:
            pairs.append(("Buys", f"at most {show.number(finding.max_speedup)} times the speed"))
        mark = "" if finding.severity == "warning" else f", {finding.severity}"
        blocks += [Paragraph(f"{number}. {finding.message} [{finding.code}{mark}]"), Facts(pairs)]
    return blocks


def describe(
    run: Diagnosis, change: Change | None, gap: Gap | None, assumptions: Sequence[str], *, page: bool = False
) -> Document:
    watched, traced = watched_sections(run.watched), trace_sections(run)
    if page:  # the terminal starts sooner without these
        from ridgeline._report.diagnose.figures import trace_figures
        from ridgeline._report.watch.figures import watched_figures

        watched = watched_sections(run.watched, *watched_figures(run.watched.job)) if run.watched else []
        traced = trace_sections(run, *trace_figures(run))
    recipes: list[Block] = [block for one in run.record_next for block in (Paragraph(one.why), Code(one.command))]
    sections = [
        change and change_section(run.verdict, change),
        gap and gap_section(gap),
        Section("What to change, in order", _finding_blocks(run.findings)),
        targets_section(run.targets),
        *watched,
        *traced,
        Section("Telemetry", evidence_blocks(run.evidence)),
        Section("What to record next", recipes),
        Section("Assumptions", [Bullets(assumptions)] if assumptions else []),
    ]
    return Document(headline(run), [section for section in sections if section and section.blocks])
