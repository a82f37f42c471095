"""Sections on other cooling, more power and other sites, for the terminal and the proposal alike."""

import datetime

from ridgeline._base import show
from ridgeline._base.units import DAY_S
from ridgeline._plan.outcome import Plan
from ridgeline._report.render.document import Block, Bullets, Paragraph, Section, Table
from ridgeline._site.facility import Facility
from ridgeline._site.room import MethodFit
from ridgeline._site.siting import Redundancy, SiteFit
from ridgeline._site.supply import PowerOptions
from ridgeline._site.survey import SiteSurvey


def _per_kwh(usd: float) -> str:
    return f"${usd:.3f}"


def liquid_text(survey: SiteSurvey) -> str | None:
    if (saving := survey.liquid) is None:
        return None
    text = (
        f"Against {saving.against} cooling, direct-to-chip saves this cluster {show.energy(saving.energy_j)} and "
        f"{show.money(saving.usd)} in a busy year, {show.percent(saving.share)} of its energy"
    )
    most = {fit.method: fit.most_accelerators for fit in survey.methods}
    if (fewer := most[saving.against]) is not None and (more := most["direct-to-chip"] or 0) > fewer:
        text += f", and the room takes {show.count(more)} accelerators in place of {show.count(fewer)}"
    return f"{text}. It needs coolant piping, and the liquid-cooled version of each server."


def _filled(fit: MethodFit) -> list[str]:
    racks = [show.count(fit.full.racks), show.power(fit.full.rack_w)] if fit.full else ["-", "-"]
    most = map(show.count, (fit.most_nodes, fit.most_accelerators))
    return [*most, *racks, show.number(fit.facility.pue), fit.limited_by or "nothing stated"]


def _housed(fit: MethodFit) -> list[str]:
    if not (there := fit.facility).racks:
        return ["-"] * 5
    racks = map(show.count, (there.racks, there.nodes_per_rack))
    return [*racks, show.power(there.rack_w), show.number(there.pue), show.power(there.meter_w)]


def cooling_section(survey: SiteSurvey, chosen: Facility) -> Section:
    methods = survey.methods
    if any(fit.most_nodes for fit in methods):
        title, cells, all_hold = "What the room takes", _filled, all(fit.full for fit in methods)
        lead = "The most that the room takes under each method, with its network and storage"
        columns = ["Nodes", "Accelerators", "Racks", "A rack", "PUE", "Limited by"]
    else:
        title, cells, all_hold = "Ways to cool it", _housed, all(fit.facility.racks for fit in methods)
        lead = "The same cluster under each method"
        columns = ["Racks", "Nodes a rack", "A rack", "PUE", "At the meter"]
    rows = [[f"{fit.method} *" if fit.method == chosen.method else fit.method, *cells(fit)] for fit in methods]
    table = Table(["Cooling", *columns], rows, [[fit.method for fit in methods].index(chosen.method)])
    dashes = "" if all_hold else "; a dash is a method that cannot hold one node"
    saving = [Paragraph(text)] if (text := liquid_text(survey)) else []
    return Section(title, [Paragraph(f"{lead} (* is this plan's{dashes})."), table, *saving])


def supply_text(supply: PowerOptions) -> str:
    first, cheapest = supply.sources[0], supply.cheapest
    soonest = f"The soonest source is {first.name}, in {show.term(first.wait_s)} for {show.money(first.capital_usd)}"
    cheap = "it is also the cheapest" if cheapest is first else f"the cheapest to use is {cheapest.name}"
    return f"The site is {show.power(supply.shortfall_w)} short. {soonest}; {cheap}."


def _ready(wait_s: float, start: datetime.date | None) -> str:
    if start and wait_s < (datetime.date.max - start).days * DAY_S:
        return f"{start + datetime.timedelta(seconds=wait_s):%Y-%m}"
    return show.term(wait_s)


def supply_section(supply: PowerOptions, start: datetime.date | None) -> Section:
    rows = [
        (
            source.name,
            show.power(source.built_w),
            _ready(source.wait_s, start),
            show.money(source.capital_usd),
            _per_kwh(source.usd_per_kwh),
            show.number(source.carbon_g_per_kwh),
        )
        for source in supply.sources
    ]
    storage = show.energy(max(source.storage_j for source in supply.sources))
    doubt = (
        f"A kWh's price includes the capital. Solar has {storage} of storage, for a mean day: a dull week needs a "
        "backup. No quote backs the defaults here; put yours under [site.supply]."
    )
    table = Table(("Source", "Built", "Ready", "Capital", "A kWh", "g CO2e/kWh"), rows)
    return Section("Ways to get the power", [Paragraph(supply_text(supply)), table, Paragraph(doubt)])


def sites_section(sites: list[SiteFit]) -> Section:
    best = sites[0]
    lead = (
        "No candidate qualifies."
        if best.ruled_out
        else f"Of the sites that qualify, {best.name} has the cheapest power."
    )
    rows = [
        (
            fit.name,
            _per_kwh(fit.facility.usd_per_kwh),
            show.money(fit.electricity_usd_per_year),
            show.mass(fit.carbon_kg_per_year),
            show.term(fit.wait_s) if fit.wait_s else "-",
            "-" if fit.round_trip_s is None else show.duration(fit.round_trip_s),
        )
        for fit in sites
    ]
    blocks: list[Block] = [
        Paragraph(lead),
        Table(("Site", "A kWh", "Power a year", "CO2e a year", "Wait", "Round trip"), rows),
    ]
    notes = [f"{fit.name} is ruled out: {fit.ruled_out}." for fit in sites if fit.ruled_out]
    if guessed := [fit.name for fit in sites if fit.price_assumed]:
        notes.append(f"No price of power is known for {show.listing(guessed, 'or')}: set its usd_per_kwh.")
    if notes:
        blocks.append(Bullets(notes))
    return Section("Candidate sites", blocks)


def redundancy_text(redundancy: Redundancy) -> str:
    one = f"One site is up {100 * redundancy.one_site:g}% of the time"
    if redundancy.sites == 1:
        return f"{one}, which meets the target if spare replicas cover the failures inside it."
    return (
        f"{one}. The target needs {redundancy.sites} sites that each carry the whole load. "
        "The costs count them all; hardware, power and racks are those of one."
    )


def survey_sections(plan: Plan, *, detailed: bool) -> list[Section]:
    """Without `detailed`, cooling methods are compared only for a room that states a limit or fails one."""
    survey, facility, start, sections = plan.survey, plan.run.facility, plan.workload.tables.proposal.start, []
    asked = detailed or any(fit.most_nodes for fit in survey.methods) or not facility.fits
    if survey.methods and asked and not plan.decision.at_provider:
        sections.append(cooling_section(survey, facility))
    if survey.supply:
        sections.append(supply_section(survey.supply, start))
    if survey.sites:
        sections.append(sites_section(survey.sites))
    if survey.redundancy:
        sections.append(Section("Availability", [Paragraph(redundancy_text(survey.redundancy))]))
    return sections
