"""The boxes of the proposal's drawing that every kind of job has."""

from dataclasses import dataclass

from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._plan.stage import StageName
from ridgeline._report.plan.facility import racks_text
from ridgeline._report.plan.words import fleet_text


@dataclass(frozen=True)
class Box:
    name: str
    headline: str
    detail: str
    stages: tuple[StageName, ...] = ()
    link: str = ""  # what moves along the arrow that joins it to the row above
    arrow: str = ""  # down, up or both
    open: bool = False  # the headline is the user's to give


def links_box(run: Run, together: int, moved: str) -> Box:
    """`together` counts the accelerators that exchange data."""
    cluster, part = run.cluster, run.cluster.accelerator
    if together == 1:
        return Box("Communication", "None", "each accelerator works alone")
    inside = "PCIe" if part.scale_up_topology == "none" else part.scale_up_link
    if together <= cluster.domain:
        return Box("Communication", inside, "the network carries none of it", ("network",), moved, "both")
    between = f"{show.plural(run.facility.switches, 'switch', 'switches')}, {cluster.routing} routing"
    headline = f"{show.line_rate(cluster.network_bytes_per_s)} a node"
    return Box("Communication", headline, f"{between}; {inside} inside a node", ("network",), moved, "both")


def room_box(run: Run) -> Box:
    facility = run.facility
    stages: tuple[StageName, ...] = ("power", "cooling")
    if facility.provisioned is None:
        return Box("Power and cooling", "Not published", "ask the provider", stages)
    headline = f"{show.power(facility.meter_w)} expected, {show.power(facility.provisioned_meter_w)} provisioned"
    racks = "no rack needed" if facility.standalone else f"Racks: {racks_text(facility)}"
    return Box("Power and cooling", headline, racks, stages)


def host_box(run: Run) -> Box:
    node = run.cluster.node
    link = node.accelerator.host_link_bytes_per_s
    detail = f"{show.bandwidth(link)} to each accelerator" if link else "shares its memory with the accelerator"
    return Box("Host", f"{show.gib(node.host_memory_bytes)} a node", detail, ("host",))


def accelerators_box(run: Run) -> Box:
    memory = run.stages["memory"]
    held = f"{show.gib(memory.demand)} of {show.gib(memory.capacity)} in use"
    return Box("Compute and memory", fleet_text(run), held, ("compute", "memory"))


def model_store_box(run: Run, name: str, unnamed: str, detail: str, moved: str) -> Box:
    store = run.workload.tables.proposal.data_source
    return Box(name, store or unnamed, detail, ("storage", "checkpoint"), moved, "up", not store)
