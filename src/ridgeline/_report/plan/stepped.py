"""What the report of every run that goes step by step says."""

from collections.abc import Iterator
from typing import ClassVar, cast

from ridgeline._base import show
from ridgeline._cost.network.fabric import Fabric
from ridgeline._plan.job import NEVER_S
from ridgeline._plan.outcome import Plan
from ridgeline._plan.stepped import SteppedJob
from ridgeline._report.plan.boxes import Box, accelerators_box, host_box, links_box, room_box
from ridgeline._report.plan.job import Evidence, Fact, JobReport, Tile
from ridgeline._report.plan.words import run_time_text
from ridgeline._spec.hardware import Cluster


def finish_text(plan: Plan, job: SteppedJob) -> str:
    run, (low_s, high_s) = job.recovery.run, job.wall_range_s or (0.0, 0.0)
    if high_s > NEVER_S:
        return f"{run_time_text(run.wall_s)}, and perhaps never"
    steps = f"{show.plural(job.pace.steps, 'step')} x {show.duration(run.work_s / job.pace.steps)}"
    text = f"{show.duration(run.wall_s)} = {steps} / {show.percent(run.goodput)} goodput"
    text += f"; 80% range {show.duration(low_s)} to {show.duration(high_s)}"
    if waited_s := plan.run.start_s:
        text += f", after a wait of {show.duration(waited_s)}"
    if dates := plan.decision.finish_dates:
        text += ", so on {} ({} to {})".format(*dates)
    return text


def _network(cluster: Cluster, fabric: Fabric) -> str:
    parts = f"{show.plural(fabric.switches, 'switch', 'switches')} in {show.plural(fabric.tiers, 'tier')}"
    return f"{show.line_rate(cluster.network_bytes_per_s)} a node, {fabric.design}: {parts}, {fabric.cables:,} cables"


def _storage(job: SteppedJob) -> str:
    feed, recovery = job.feed, job.recovery
    read = show.bandwidth(feed.wanted_read_bytes_per_s)
    saved = f"{show.size(recovery.size_bytes)} every {show.duration(recovery.run.interval_s)}"
    written = show.bandwidth(feed.store.write_bytes_per_s)
    return (
        f"{show.size(feed.dataset.size_bytes)} of data, wanted at {read}; a checkpoint of {saved}, written at {written}"
    )


def _failures(job: SteppedJob) -> str:
    run = job.recovery.run
    expected = f"about {show.count(round(run.failures))} in all" if run.failures >= 0.7 else "likely none in this run"
    return f"one every {show.duration(run.mtbf_s)} (MTBF), {expected}; goodput {show.percent(run.goodput)}"


class SteppedReport(JobReport):
    verb = "train"
    guarded = "the data, the checkpoints and the cluster"
    stores: ClassVar[dict[str, Fact]] = {
        "data_source": ("Data source", "Where does the data set live?"),
        "checkpoint_destination": ("Checkpoint destination", "Which store takes them, and how many are kept?"),
    }

    @property
    def job(self) -> SteppedJob:
        return cast(SteppedJob, self.plan.run.job)

    def delays(self) -> str:
        """What the chain adds to a step, as clauses."""
        stages, wait_s = self.plan.run.stages, self.job.breakdown_s["data"]
        text = f", then {show.duration(wait_s)} waiting for data" if wait_s > 1e-9 else ""
        if slowed_s := stages["power"].wall_s + stages["cooling"].wall_s:
            cause = "throttling" if stages["cooling"].wall_s > stages["power"].wall_s else "the power cap"
            text += f", and {cause} adds {show.duration(slowed_s / self.job.pace.steps)}"
        return text

    def outcome(self) -> str:
        return f"{self.plan.workload.model.name} trains in {run_time_text(self.plan.run.wall_s)}"

    def speed_tile(self) -> Tile:
        low, high = map(run_time_text, self.job.wall_range_s or ())
        return Tile("Time to train", run_time_text(self.job.wall_s), f"80% range: {low} to {high}")

    def more_facts(self) -> list[Fact]:
        run, job = self.plan.run, self.job
        if not run.fits_memory:
            return []
        facts = [("Rate", f"{show.count(job.demand.units_per_s)} {job.demand.unit} a second, over the run")]
        if run.facility.standalone:
            if run.energy_j:
                facts.append(("Energy", f"{show.energy(run.energy_j)}, at {show.power(run.facility.meter_w)}"))
            return facts
        facts += [("Failures", _failures(job)), ("Storage", _storage(job))]
        if (fabric := run.facility.fabric) and fabric.switches:
            facts.append(("Network", _network(run.cluster, fabric)))
        return facts

    def boxes(self) -> list[Box]:
        run, job = self.plan.run, self.job
        feed, recovery, given = job.feed, job.recovery, run.workload.tables.proposal
        store = (
            f"{show.plural(feed.dataset.files, 'file')}, read at up to {show.bandwidth(feed.store.read_bytes_per_s)}"
        )
        wanted = f"{show.count(feed.wanted_samples_per_s)} samples a second wanted"
        saved = f"{show.size(recovery.size_bytes)} every {show.duration(recovery.run.interval_s)}"
        written = f"{show.duration(recovery.write_s)} to write{', in the background' if recovery.asynchronous else ''}"
        destination = given.checkpoint_destination
        return [
            Box("Storage", f"{show.size(feed.dataset.size_bytes)} of data", store, ("storage",)),
            Box("Loader", f"{show.plural(feed.host.cores, 'core')} a node", wanted, ("loader",)),
            host_box(run),
            accelerators_box(run),
            room_box(run),
            Box("Checkpoints", destination or "Destination", written, ("checkpoint",), saved, "down", not destination),
            links_box(run, run.cluster.accelerators, "every step"),
        ]

    def operations(self) -> Iterator[Fact]:
        run, job = self.plan.run, self.job
        feed, recovery = job.feed, job.recovery
        spares = f", and {show.plural(recovery.spare_nodes, 'spare node')} in the racks" if recovery.spare_nodes else ""
        read, write = map(show.bandwidth, (feed.store.read_bytes_per_s, feed.store.write_bytes_per_s))
        store = f"reads {read} and writes {write}"
        yield (
            "Capacity assumed",
            f"{show.plural(run.cluster.accelerators, 'accelerator')} for this job alone{spares}; "
            f"{show.plural(feed.host.cores, 'loader core')} a node; a store that {store}.",
        )
        yield (
            "A failure",
            f"Expect one every {show.duration(recovery.run.mtbf_s)}. The job resumes from its last checkpoint in "
            f"{show.duration(recovery.saving.restart_s)}, and checkpoints are {show.duration(recovery.run.interval_s)} "
            "of work apart. The finish time includes this.",
        )

    def evidence(self) -> Iterator[Evidence]:
        run, job = self.plan.run, self.job
        low, high = map(show.duration, job.pace.step_range_s)
        trace, waits = "A PyTorch profiler trace of a few steps", job.breakdown_s
        yield "Step time, without data stalls", f"{low} to {high}", "The training log, at the full size"
        yield "Waiting for data", f"{show.duration(waits['data'])} a step" if waits["data"] > 1e-9 else "none", trace
        if run.cluster.accelerators > 1:
            exposed = show.duration(waits["communication"])
            yield "Exposed communication", f"{exposed} a step", "That trace from every rank, and nccl-tests"
        yield "Peak memory", show.gib(run.stages["memory"].demand), "The device's own counter, over a whole step"
        yield "Checkpoint write", show.duration(job.recovery.write_s), "One timed save"
        yield "Restart", show.duration(job.recovery.saving.restart_s), "One rehearsed failure"
