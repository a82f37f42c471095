"""The order of the proposal's sections, and its page."""

from collections.abc import Sequence
from pathlib import Path

from ridgeline._base.outputs import PROPOSAL, write_output
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.advice import remedies_section
from ridgeline._report.plan.assumptions import sensitivity_section
from ridgeline._report.plan.decision import alerts, flips_section, offers_section
from ridgeline._report.plan.evidence import choices_section
from ridgeline._report.plan.facility import facility_section
from ridgeline._report.plan.job import job_report
from ridgeline._report.plan.money import bill_section, money_section
from ridgeline._report.plan.summary import answer_section, verdict
from ridgeline._report.plan.survey import survey_sections
from ridgeline._report.proposal import figures, operations, summary, tables
from ridgeline._report.proposal.path import draw_path
from ridgeline._report.render.document import Document, Figure, Paragraph, Section
from ridgeline._report.render.page import page_html


def _with(
    section: Section | None, *drawn: Figure | None, title: str | None = None, first: bool = False
) -> Section | None:
    if section is None:
        return None
    charts = [figure for figure in drawn if figure]
    return Section(title or section.title, [*charts, *section.blocks] if first else [*section.blocks, *charts])


def _site_and_cost(plan: Plan) -> Sequence[Section | None]:
    run = plan.run
    if not run.fits_memory or run.endless:
        return []
    cost = [
        _with(money_section(run.money, detailed=True), figures.cost_by_use(run.money), figures.cost_parts(run.money)),
        bill_section(run.money),
    ]
    room = facility_section(run.facility, run.span_s, detailed=True)
    if plan.decision.at_provider and run.facility.provisioned:
        room = Section(room.title, [Paragraph("The rent covers this. It is what owning would need."), *room.blocks])
    site = [room, *survey_sections(plan, detailed=True)]
    if plan.survey.methods and not plan.decision.at_provider:  # their comparison comes first
        site[1] = _with(site[1], figures.room(plan)) or site[1]
    about_the_room = plan.sized_by == "room" or not run.facility.fits
    return [*site, *cost] if about_the_room else [*cost, *site]


def proposal_document(plan: Plan) -> Document:
    run, read = plan.run, job_report(plan).read_section()
    speed = filter(None, (figures.roofline(run), figures.memory(run), figures.scaling(run), figures.step(run)))
    parts = [
        answer_section(plan),
        choices_section(plan),
        _with(read, title="What was read from your tables") if read.blocks else None,
        _with(offers_section(plan), title="Every offer") if len(plan.offers) > summary.MOST_OFFERS else None,
        *job_report(plan).page_sections(),
        *_site_and_cost(plan),
        _with(tables.stage_table_section(run), figures.stage_time(run), figures.stage_load(run), first=True),
        Section("Speed and memory", list(speed)),
        _with(remedies_section(plan), title="What would change it"),
        _with(flips_section(plan), title="Every flip") if len(plan.flips) > summary.MOST_FLIPS else None,
        sensitivity_section(plan),
        tables.requirements_section(run),
        operations.operations_section(plan),
        operations.evidence_section(plan),
        job_report(plan).launch_section(),
        tables.terms_section(plan),
        tables.assumptions_section(plan),
    ]
    return Document(verdict(plan), [part for part in parts if part], plan.warnings, alerts(plan))


def proposal_html(plan: Plan) -> str:
    given = plan.workload.tables.proposal
    job = f"{job_report(plan).subject} {plan.workload.model.name}"
    return page_html(
        given.title or ("What the room takes" if plan.sized_by == "room" else job),
        proposal_document(plan),
        "proposal.html",
        byline=[part for part in (given.author, given.title and job, plan.workload.tables.site.name) if part],
        introduction=given.summary,
        feasible=plan.run.feasible,
        tiles=summary.tiles(plan),
        decision=summary.decision(plan),
        first_page=summary.first_page(plan),
        path=draw_path(plan),
        source=plan.workload.path.name,
    )


def write_proposal(path: Path, plan: Plan) -> None:
    write_output(path, proposal_html(plan), PROPOSAL, "report")
