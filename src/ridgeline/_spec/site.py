"""The [site], [cost], [requirements] and [proposal] tables of a workload file.

A figure left at None takes its default, with its source, from `_data/facility.toml`.
"""

import datetime
from collections.abc import Iterator

from ridgeline._base import option_table as takes
from ridgeline._base import units
from ridgeline._base.errors import InputError, Problem, choose
from ridgeline._base.option_table import DOLLARS, POWER, SHARE, SWITCH, TEXT, TIME, WHOLE, OptionTable, one_of, option
from ridgeline._spec.facility_figures import regions
from ridgeline._spec.shared_options import COLUMN, PRICES, comma_list

COOLING_METHODS = ("air", "engineered-air", "rear-door", "direct-to-chip", "immersion")
WAYS_TO_PAY = ("on-demand", "reserved", "spot", "owned")
RENTS = ("on-demand", "reserved", "spot", "rented")  # the last is the cheaper of the first two
GOALS = ("cheapest", "fastest", "fewest")
SOFTWARE_STACKS = ("cuda", "rocm", "xla", "neuron", "gaudi", "groq", "vivado", "metal", "cpu")
VENDOR_CLAIMS = ("isolation", "confidential_computing", "secure_boot", "attestation")


def _list_of(member: takes.ValueType) -> takes.ValueType:
    def parse(value: object) -> object:
        members = comma_list(value)
        return [member.read(each) for each in members] if isinstance(members, list | tuple) else value

    return member._replace(metavar=f"{member.metavar},...", parse=parse)


def _claims(value: object) -> object:
    claims = _list_of(one_of(VENDOR_CLAIMS, "requirement"))
    return {name: claims.read(each) for name, each in value.items()} if isinstance(value, dict) else value


def _date(value: object) -> datetime.date:
    try:
        return datetime.date.fromisoformat(str(value).strip()[:10])
    except ValueError:
        raise InputError(f"{value!r} is not a date. Write year, month and day, such as 2027-03-01.") from None


_GRAMS = takes.quantity("N", units.COUNT, allow_zero=True)
_DISTANCE = takes.quantity("DISTANCE", units.DISTANCE, allow_zero=True)
_WAIT = takes.TIME_OR_ZERO
_SOME_SHARE = SHARE.within(1e-6, 1)
_REGION = takes.ValueType("NAME", lambda value: choose(str(value), regions(), "region"))
_PAY = one_of((*WAYS_TO_PAY, "rented"), "way to pay")
_TREND = takes.ValueType("SHARE", lambda value: units.parse_signed(value, takes.parse_share), units.SHARE)
_SOFTWARE = _list_of(one_of(SOFTWARE_STACKS, "software stack"))


class Place(OptionTable):
    """What differs from one site to the next."""

    region: str | None = option(_REGION, "A country or US state, which gives a default price and carbon intensity.")
    cooling: str | None = option(one_of(COOLING_METHODS, "cooling method"), "Of the racks.", example="direct-to-chip")
    power_limit: float | None = option(POWER, "At the meter, so it also feeds the cooling.", example="2 MW")
    cooling_limit: float | None = option(POWER, "The heat that the room can remove.")
    racks: int | None = option(WHOLE, "How many the room has space for.")
    rack_power: float | None = option(POWER, "The most that one rack takes.")
    pue: float | None = option(takes.NUMBER.within(1, 5), "Total power over IT power.")
    usd_per_kwh: float | None = option(DOLLARS, "The price of electricity.", example=0.1)
    carbon_g_per_kwh: float | None = option(_GRAMS, "The grid's carbon intensity, in CO2e.")
    wait: float | None = option(_WAIT, "Until the site has its power.")
    distance: float | None = option(_DISTANCE, "To the users, in a straight line.")


class Candidate(Place):
    name: str = option(TEXT, "What the site is called.", required=True)


class Supply(OptionTable):
    grid_wait: float | None = option(_WAIT, "For a larger grid connection.")
    grid_usd_per_w: float | None = option(DOLLARS, "The price of that connection.")
    gas_wait: float | None = option(_WAIT, "For gas generators on the site.")
    gas_usd_per_w: float | None = option(DOLLARS, "The price of the generators.")
    gas_usd_per_kwh: float | None = option(DOLLARS, "Their fuel and upkeep.")
    gas_reserve: float | None = option(SHARE, "Spare generators, over those needed.")
    gas_carbon_g_per_kwh: float | None = option(_GRAMS, "The carbon intensity of gas.")
    solar_wait: float | None = option(_WAIT, "For solar power with storage.")
    solar_usd_per_w: float | None = option(DOLLARS, "The price of panels, for a peak watt.")
    solar_capacity_factor: float | None = option(_SOME_SHARE, "Their mean output over their peak.")
    solar_storage: float | None = option(TIME, "How long the storage behind them lasts.")
    solar_carbon_g_per_kwh: float | None = option(_GRAMS, "The carbon intensity of solar with storage.")
    battery_usd_per_kwh: float | None = option(DOLLARS, "The price of a battery's capacity.")
    battery_usd_per_w: float | None = option(DOLLARS, "The price of its power electronics.")
    battery_efficiency: float | None = option(_SOME_SHARE, "Of a round trip through it.")
    plant_wait: float | None = option(_WAIT, "For a contract with a nuclear or hydro plant.")
    plant_usd_per_kwh: float | None = option(DOLLARS, "The price under that contract.")
    plant_carbon_g_per_kwh: float | None = option(_GRAMS, "The carbon intensity of the plant.")
    life: float | None = option(TIME, "Of power equipment.")
    interest: float | None = option(SHARE, "The yearly cost of capital for power equipment.")


class Site(Place):
    name: str | None = option(TEXT, "Shown in the proposal.")
    power_cap: float | None = option(POWER, "Of one accelerator.")
    node_power: float | None = option(POWER, "The rating of one node, where the catalog has none or yours differs.")
    throttled_clock: float | None = option(_SOME_SHARE, "A hot accelerator's clock, over the normal one.")
    throttled_time: float | None = option(SHARE, "Of the time, in which at least one accelerator is hot.")
    accelerator_share: float | None = option(_SOME_SHARE, "The accelerators' share of a node's rating.")
    busy_draw: float | None = option(_SOME_SHARE, "What a busy accelerator draws, of its TDP.", unset="predicted")
    idle_draw: float | None = option(SHARE, "What an idle accelerator draws, of its TDP.")
    host_draw: float | None = option(SHARE, "What the rest of a node draws, of its rating.")
    switch_power: float | None = option(POWER, "Of one switch with its optics.")
    storage_power_share: float | None = option(SHARE, "The power of storage and management, over the nodes'.")
    swing: float | None = option(SHARE, "How far the load swings, of provisioned power.")
    rack_units: int | None = option(WHOLE, "The height of a rack.")
    node_units: int | None = option(WHOLE, "The height of a node.")
    liquid_share: float | None = option(SHARE, "Of the heat, that liquid carries.")
    route_factor: float | None = option(takes.NUMBER, "The length of fibre over the straight line.")
    site_availability: float | None = option(_SOME_SHARE, "The uptime of one site.")
    supply: Supply = takes.subtable(Supply, "The ways to get more power than the connection gives.")
    candidates: tuple[Candidate, ...] = option(takes.TABLE, "Sites to compare.", ())


class Cost(OptionTable):
    prices: str | None = PRICES
    column: takes.ColumnChoices = COLUMN
    pay: str | None = option(_PAY, "How to pay; rented is on demand or reserved.", unset="the cheapest but spot")
    provider: str | None = option(TEXT, "The one vendor to take from a price file.", unset="the cheapest")
    already_owned: bool = option(SWITCH, "The hardware and its room are paid for.", False)
    horizon: float | None = option(TIME, "Over which costs are counted; never less than the run.", example="3 years")
    utilization: float | None = option(_SOME_SHARE, "Of the fleet over the horizon, with other work.", example="70%")
    load: tuple[float, ...] | None = option(_list_of(SHARE), "The busy share in each of some equal slices of time.")
    on_demand: float | None = option(DOLLARS, "Your price for one accelerator and one hour.", example=2.5)
    reserved: float | None = option(DOLLARS, "Your reserved price for one accelerator and one hour.")
    spot: float | None = option(DOLLARS, "Your spot price for one accelerator and one hour.")
    purchase: float | None = option(DOLLARS, "Your price for an accelerator and its share of the host.", example=35000)
    porting: float | None = option(DOLLARS, "The cost of moving the software off CUDA.")
    term: float | None = option(TIME, "Of one reservation, which is renewed as needed.")
    rent_trend: float | None = option(_TREND, "How rents change in a year.", example="-10%")
    resale: float | None = option(SHARE, "What bought hardware sells for at the end, of its price.", example="30%")
    colocation: float | None = option(DOLLARS, "The room, for a provisioned IT kW and a month.", example=184)
    delivery: float | None = option(_WAIT, "From order to work. If given, it counts against a deadline.")
    reserved_share: float | None = option(_SOME_SHARE, "The reserved price over the on-demand one.")
    spot_share: float | None = option(_SOME_SHARE, "The spot price over the on-demand one.")
    spot_lifetime: float | None = option(TIME, "Until a spot node is taken back.")
    spot_restart: float | None = option(_WAIT, "To replace a spot node.")
    host: float | None = option(DOLLARS, "The price of the host, for each accelerator.")
    switch: float | None = option(DOLLARS, "The price of one switch.")
    cable: float | None = option(DOLLARS, "The price of one cable with its optics.")
    storage_share: float | None = option(SHARE, "The price of storage and management, over the nodes'.")
    facility_usd_per_w: float | None = option(DOLLARS, "Build the room at this, for an IT watt.", unset="colocation")
    refit_usd_per_w: float | None = option(DOLLARS, "A remedy's price: refitting a room, for an IT watt.")
    network_usd_per_gbit_s: float | None = option(DOLLARS, "A remedy's price: more network for one node.")
    store_usd_per_gbyte_s: float | None = option(DOLLARS, "A remedy's price: a store with more bandwidth.")
    store_usd_per_file_s: float | None = option(DOLLARS, "A remedy's price: a store that opens more files.")
    hardware_life: float | None = option(TIME, "Over which the hardware is written off.")
    facility_life: float | None = option(TIME, "Over which the building is written off.")
    interest: float | None = option(SHARE, "The yearly cost of capital, which discounts cash.")
    maintenance: float | None = option(SHARE, "Yearly upkeep, of the price.")
    salary: float | None = option(DOLLARS, "Of one engineer for a year.")
    accelerators_per_person: float | None = option(takes.NUMBER, "How many one engineer runs.")

    def problems(self) -> Iterator[Problem]:
        if self.load is not None and not any(self.load):
            yield Problem('needs a share of the fleet above zero, such as ["30%", "60%", "100%", "60%"].', "load")


GOAL = option(one_of(GOALS, "goal"), "Of the plans that meet the requirements.", unset="cheapest; fastest in a room")


class Requirements(OptionTable):
    goal: str | None = GOAL
    power_budget: float | None = option(POWER, "Provisioned, at the meter.", example="2 MW")
    deadline: float | None = option(TIME, "For a whole training run.", example="90 days")
    budget: float | None = option(DOLLARS, "For the run, or for a service over the horizon.", example="$20M")
    software: tuple[str, ...] = option(_SOFTWARE, "Any one of these will do.", (), example=["cuda", "rocm"])
    isolation: bool = option(SWITCH, "Require isolation between tenants, in hardware.", False)
    confidential_computing: bool = option(SWITCH, "Require confidential computing.", False, example=True)
    secure_boot: bool = option(SWITCH, "Require secure boot.", False)
    attestation: bool = option(SWITCH, "Require attestation.", False)
    availability: float | None = option(_SOME_SHARE, "Of a service; gives the number of sites.", example="99.9%")
    confirmed: dict[str, tuple[str, ...]] = option(
        takes.ValueType("TABLE", _claims), "By accelerator, those of the four that its vendor has confirmed.", {}
    )

    def problems(self) -> Iterator[Problem]:
        if (self.availability or 0) > 1 - 1e-9:
            yield Problem("no number of sites is always up. Write a target such as 99.99%.", "availability")


class Proposal(OptionTable):
    title: str | None = option(TEXT, "Of the page.", unset="the job and the model")
    author: str | None = option(TEXT, "Who proposes it.", example="Your name")
    summary: str | None = option(TEXT, "Why the work is worth doing.")
    start: datetime.date | None = option(takes.ValueType("DATE", _date), "The first day.", example="2027-03-01")
    placement: str | None = option(TEXT, "Where the hardware runs.")
    access_control: str | None = option(TEXT, "Who may reach the data and the model.")
    incident_owner: str | None = option(TEXT, "Who is paged.", example="The platform team")
    recovery_plan: str | None = option(TEXT, "What is done after a failure.")
    checkpoint_destination: str | None = option(TEXT, "Where a run's checkpoints go.")
    data_source: str | None = option(TEXT, "Where the data is kept; for a service, the weights.")
