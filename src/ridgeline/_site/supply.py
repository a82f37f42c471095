"""Ways to get the power that the connection lacks: a larger connection, gas, solar with storage, or a plant."""

import math
from dataclasses import dataclass

from ridgeline._base.units import DAY_S, KWH_J, YEAR_S
from ridgeline._site.facility import Facility
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.site import Site


@dataclass(frozen=True)
class PowerSource:
    name: str
    built_w: float  # nameplate
    wait_s: float
    capital_usd: float
    usd_per_kwh: float  # running cost, plus the capital as an annuity over its life
    carbon_g_per_kwh: float
    storage_j: float = 0.0


@dataclass(frozen=True)
class PowerOptions:
    shortfall_w: float  # that each source delivers
    sources: tuple[PowerSource, ...]  # soonest first
    assumptions: tuple[Assumption, ...]

    @property
    def cheapest(self) -> PowerSource:
        return min(self.sources, key=lambda source: source.usd_per_kwh)


def plan_supply(facility: Facility, site: Site) -> PowerOptions | None:
    """None unless the site's power limit is exceeded."""
    needed_w, meter_w = facility.provisioned_meter_w, facility.meter_w
    if not facility.power.exceeded or needed_w is None or meter_w is None or site.power_limit is None:
        return None
    get = (figures := Figures("site.supply", site.supply)).get
    short_w = needed_w - site.power_limit
    mean_w = short_w * meter_w / needed_w
    years, rate = get("life") / YEAR_S, get("interest")
    annuity_years = -math.expm1(-years * math.log1p(rate)) / rate if rate > 1e-9 else years
    lifetime_kwh = mean_w * annuity_years * YEAR_S / KWH_J  # discounted

    def source(
        name: str, key: str, built_w: float, capital: float, running: float, storage_j: float = 0.0
    ) -> PowerSource:
        carbon = facility.carbon_g_per_kwh if key == "grid" else get(f"{key}_carbon_g_per_kwh")
        return PowerSource(
            name, built_w, get(f"{key}_wait"), capital, running + capital / lifetime_kwh, carbon, storage_j
        )

    wire_usd = short_w * get("grid_usd_per_w")
    gas_w = short_w * (1 + get("gas_reserve"))
    # Energy used in the hours of storage passes through the battery, and the panels make up its loss.
    stored = min(1.0, get("solar_storage") / DAY_S)
    panels_w = mean_w * (1 - stored + stored / get("battery_efficiency")) / get("solar_capacity_factor")
    storage_j = mean_w * get("solar_storage")
    battery_usd = storage_j / KWH_J * get("battery_usd_per_kwh") + short_w * get("battery_usd_per_w")
    sources = (
        source("larger grid connection", "grid", short_w, wire_usd, facility.usd_per_kwh),
        source("on-site gas", "gas", gas_w, gas_w * get("gas_usd_per_w"), get("gas_usd_per_kwh")),
        source("solar with storage", "solar", panels_w, panels_w * get("solar_usd_per_w") + battery_usd, 0, storage_j),
        source("contract with a plant", "plant", short_w, wire_usd, get("plant_usd_per_kwh")),
    )
    return PowerOptions(short_w, tuple(sorted(sources, key=lambda entry: entry.wait_s)), figures.used)
