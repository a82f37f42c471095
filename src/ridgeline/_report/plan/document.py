"""A plan as the terminal shows it."""

from collections.abc import Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.advice import best_remedies_section, remedies_section
from ridgeline._report.plan.assumptions import assumptions_section
from ridgeline._report.plan.decision import alerts, flips_section, offers_section
from ridgeline._report.plan.evidence import choices_section, questions_section, stages_section
from ridgeline._report.plan.facility import facility_section
from ridgeline._report.plan.job import job_report
from ridgeline._report.plan.money import cash_table, money_section
from ridgeline._report.plan.summary import answer_section, verdict
from ridgeline._report.plan.survey import survey_sections
from ridgeline._report.render.document import Bullets, Document, Paragraph, Section

_MOST_ALERTS, _MOST_OFFERS, _MOST_FLIPS = 3, 4, 2  # in a short answer
_WORTH_OWNING = 0.01  # of the horizon


def _site_and_cost(plan: Plan) -> list[Section]:
    run = plan.run
    if not run.fits_memory:
        return []
    surveyed = survey_sections(plan, detailed=False)
    if run.facility.standalone and run.money.already_owned:
        return surveyed  # the summary has the electricity, and nothing else is at stake
    cash = [Section("Cash by year", [table])] if not run.endless and (table := cash_table(run.money)) else []
    return [*surveyed, facility_section(run.facility, run.span_s), money_section(run.money), *cash]


def _full(plan: Plan, sourced: bool) -> list[Section | None]:
    job, about_the_room = job_report(plan), plan.sized_by == "room"
    stages, site = [stages_section(plan), *job.sections()], _site_and_cost(plan)
    return [
        answer_section(plan),
        choices_section(plan),
        offers_section(plan),
        flips_section(plan),
        *(site + stages if about_the_room else stages + site),
        remedies_section(plan, flags=True),
        None if about_the_room else job.launch_section(),
        assumptions_section(plan, sourced=sourced),
    ]


def _worth_flipping(plan: Plan) -> bool:
    """Nobody asks whether to buy for a run of a few days."""
    return len(plan.choices) > 1 or plan.run.money.utilization >= _WORTH_OWNING


def _short(plan: Plan, unsaid: list[str]) -> list[Section | None]:
    run, remedies = plan.run, best_remedies_section(plan)
    rest = ["Stages", *(["Cash by year"] if run.money.chosen else []), "Launch", "Assumptions"]
    compared = [offers_section(plan, _MOST_OFFERS), flips_section(plan, _MOST_FLIPS) if _worth_flipping(plan) else None]
    return [
        answer_section(plan, short=True),
        *([compared[0], remedies, compared[1]] if run.feasible else [remedies, compared[0]]),
        questions_section(plan),
        Section(show.plural(len(unsaid), "more caution"), [Bullets(unsaid)], "if-room") if unsaid else None,
        *(Section(title, [Paragraph(title)], "in-full") for title in rest),
    ]


def plan_document(
    plan: Plan, *, full: bool, sourced: bool, report: str | Path | None, written: Sequence[Path]
) -> Document:
    short, cautions = not (full or sourced), alerts(plan)
    said = cautions[:_MOST_ALERTS] if short else cautions
    unsaid = [caution for caution in cautions[len(said) :] if caution not in plan.warnings]
    sections = _short(plan, unsaid) if short else _full(plan, sourced)
    if (read := job_report(plan).read_section()).blocks:
        sections.insert(1, read)
    if written:
        sections.append(Section("", [Paragraph(f"Wrote {show.listing(map(str, written))}.")]))
    if report:
        sections.append(Section("", [Paragraph(f"The proposal is in {report}.")]))
    return Document(verdict(plan), [section for section in sections if section], alerts=said, short=short)
