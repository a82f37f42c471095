"""A service that makes images or clips, in a plan."""

from collections.abc import Iterator
from typing import ClassVar, cast

from ridgeline._base import show
from ridgeline._diffusion.fleet import DiffusionFleet
from ridgeline._plan.jobs.diffusion import Diffusion
from ridgeline._report import diffusion as words
from ridgeline._report.plan.boxes import Box, accelerators_box, host_box, links_box, model_store_box, room_box
from ridgeline._report.plan.job import Evidence, Fact, JobReport, Term, Tile
from ridgeline._report.render.document import Section


class DiffusionReport(JobReport):
    verb = "serve"
    guarded = "the service, what it makes and the weights"
    stores: ClassVar[dict[str, Fact]] = {"data_source": ("Model store", "Where are the weights kept?")}

    @property
    def subject(self) -> str:
        return f"{self.service.demand.unit.capitalize()} from"

    @property
    def service(self) -> Diffusion:
        return cast(Diffusion, self.plan.run.job)

    @property
    def fleet(self) -> DiffusionFleet:
        assert self.service.fleet
        return self.service.fleet

    @property
    def load(self) -> str:
        return words.load_text(self.service.sizer.job, self.service.sizer.sampling)

    def outcome(self) -> str:
        took = f" in {show.duration(self.fleet.offline_s)}" if self.fleet.offline_s else ""
        return f"{self.plan.workload.model.name} makes {self.load}{took}"

    def terms(self) -> set[Term]:
        return {"p95, p99"} if self.service.sizer.job.rate else set()

    def facts(self) -> list[Fact]:
        sizer = self.service.sizer
        if self.service.fleet is None:
            return [("Work", words.work_text(sizer.sampling))]
        return words.fleet_facts(self.fleet, sizer.job, sizer.sampling)

    def money_facts(self) -> list[Fact]:
        way, sampling = self.plan.run.money.chosen, self.service.sizer.sampling
        if way is None or way.usd_per_million is None:
            return []
        return [(show.opening(words.one(sampling)), f"{show.money(way.usd_per_million / 1e6)}, idle time included")]

    def alerts(self) -> Iterator[str]:
        if fleet := self.service.fleet_with_range:
            yield from words.fleet_alerts(fleet, self.service.sizer.job)

    def launch_section(self) -> Section | None:
        return words.xdit_section(self.fleet, self.service.sizer.sampling) if self.service.fleet else None

    def pace_range(self) -> str:
        return super().pace_range() or f"one alone: 80% range {show.span(self.fleet.request_range_s, show.duration)}"

    def speed_tile(self) -> Tile:
        fleet, job = self.fleet, self.service.sizer.job
        if fleet.overloaded:
            return Tile("Latency", "overloaded", "the queue grows without end", alert=True)
        label = "Time for all" if job.offline else f"Time at p{job.percentile:g}"
        return Tile(label, show.duration(fleet.latency_s.at_percentile), f"for {self.load}", not fleet.meets_targets)

    def boxes(self) -> list[Box]:
        run, fleet, sampling = self.plan.run, self.fleet, self.service.sizer.sampling
        weights = show.size(fleet.pipeline.batches[0].all_weights_bytes)
        return [
            Box("Requests", self.load, words.work_text(sampling)),
            Box("Queue", show.plural(fleet.replicas, "replica"), "whichever is free takes the next", ("loader",)),
            host_box(run),
            accelerators_box(run),
            room_box(run),
            model_store_box(run, "Model store", "Location", "read at each start", weights),
            links_box(run, fleet.layout.accelerators, "every layer"),
        ]

    def operations(self) -> Iterator[Fact]:
        fleet, sampling = self.fleet, self.service.sizer.sampling
        most = words.rate_text(fleet.capacity_requests_per_s, sampling)
        yield "Capacity assumed", f"{self.load}, all of one size. The fleet makes {most} at most."
        spares = f"It has {show.plural(fleet.spares, 'spare replica')}." if fleet.spares else "It has no spare replica."
        yield "A failure", f"{self.plan.run.stages['checkpoint'].note} {spares}"

    def evidence(self) -> Iterator[Evidence]:
        fleet, sampling = self.fleet, self.service.sizer.sampling
        low, high = map(show.duration, fleet.request_range_s)
        yield f"{show.opening(words.one(sampling))} alone", f"{low} to {high}", "One replica, after a warm-up"
        yield "Peak memory", show.gib(fleet.peak_memory_bytes), "The device's own counter, through the VAE's decoding"


REPORT = DiffusionReport
