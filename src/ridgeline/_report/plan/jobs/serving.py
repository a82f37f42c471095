"""A service in a plan."""

from collections.abc import Iterator
from typing import ClassVar, cast

from ridgeline._base import show
from ridgeline._plan.jobs.serving import Serving
from ridgeline._report.plan.boxes import Box, accelerators_box, host_box, links_box, model_store_box, room_box
from ridgeline._report.plan.job import Evidence, Fact, JobReport, Term, Tile
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import ACCENT, ALERT, FAINT, MUTED, Scale
from ridgeline._report.render.charts import Bar, Mark
from ridgeline._report.render.document import Code, Figure, Paragraph, Section
from ridgeline._report.serve.alerts import tenant_alerts
from ridgeline._report.serve.money import api_sentence, token_costs_sentence
from ridgeline._report.serve.summary import fleet_section
from ridgeline._report.serve.what_if import what_if_sections
from ridgeline._report.serve.words import layout_name, load_name, percentile_name, pools_name, served_name
from ridgeline._report.tables import read_section
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.judge import Target
from ridgeline._serving.sizing.service_level import Latency

_TIMES = {"ttft": "first-token time", "tpot": "per-token time", "deadline": "answer time"}
_TERMINAL_SECTIONS = 2  # the fleet and its usual bad days; `serve` and the proposal have the rarer ones


def _target_name(target: Target) -> str:
    return " ".join(filter(None, [target.tenant, {"ttft": "TTFT", "tpot": "TPOT", "deadline": "answer"}[target.name]]))


def _tail(sizing: Sizing, target: str, what: str) -> Figure | None:
    """One bar a percentile, or with tenants one each at the percentile that is judged."""
    option, field = sizing.options[0], {"ttft": "ttft_s", "tpot": "tpot_s", "deadline": "latency_s"}[target]
    times: Latency | None = getattr(option, field)
    if times is None:
        return None
    judged = percentile_name(sizing.load)
    spread = {"p50": times.p50, "p95": times.p95, "p99": times.p99} | {judged: times.at_percentile}
    targets = [entry for entry in option.targets if entry.name == target]
    rows = [
        Bar(name, spread[name], colour=ACCENT if name == judged and not option.tenants else FAINT)
        for name in sorted(spread)
    ]
    rows += [
        Bar(f"{entry.tenant} {judged}", entry.reached_s, colour=ALERT if entry.reached_s > entry.target_s else ACCENT)
        for entry in targets
        if entry.tenant
    ]
    owners = {entry.target_s: entry.tenant for entry in targets}
    marks = [
        Mark(f"{tenant} target" if len(owners) > 1 else "target", x=limit_s, colour=MUTED)
        for limit_s, tenant in owners.items()
    ]
    return Figure(charts.bars(rows, Scale(shown=show.duration), marks=marks), f"{what}, in simulation")


class ServingReport(JobReport):
    verb = "serve"
    guarded = "the service, its logs and the weights"
    stores: ClassVar[dict[str, Fact]] = {"data_source": ("Model store", "Where are the weights kept?")}

    @property
    def serving(self) -> Serving:
        return cast(Serving, self.plan.run.job)

    def outcome(self) -> str:
        took = f" in {show.duration(self.serving.wall_s)}" if self.plan.run.ends else ""
        sizing, option = self.serving.sizing, self.serving.option
        served = served_name(option, sizing.load) if option and not option.overloaded else load_name(sizing.load)
        peak = " in the busiest hour" if sizing.job.daily_peak else ""
        return f"{self.plan.workload.model.name} serves {served}{peak}{took}"

    def _fleet_and_bad_days(self) -> list[Section]:
        """As `serve` shows them."""
        sizing, option = self.serving.sizing, self.serving.option
        if option is None:
            return []
        return [fleet_section(sizing, option), *what_if_sections(sizing, option, self.serving.scenarios)]

    def read_section(self) -> Section:
        log = self.serving.sizing.load.log
        return read_section(log.summary if log else None, self.plan.tables)

    def sections(self) -> list[Section]:
        return self._fleet_and_bad_days()[:_TERMINAL_SECTIONS]

    def page_sections(self) -> list[Section]:
        """The fleet's latencies with their charts, then every what-if under one heading."""
        sizing, option = self.serving.sizing, self.serving.option
        if option is None:
            return []
        fleet, *what_ifs = self._fleet_and_bad_days()
        tails = {"deadline": "Time to an answer"}
        if option.tpot_s:
            tails = {"ttft": "Time to the first token", "tpot": "Time for each later token"}
        drawn = [] if option.overloaded else [_tail(sizing, target, what) for target, what in tails.items()]
        blocks = [block for part in what_ifs for block in (Paragraph(f"{part.title}:"), *part.blocks)]
        return [Section("Latency and capacity", [*filter(None, drawn), *fleet.blocks]), Section("On a bad day", blocks)]

    def launch_section(self) -> Section | None:
        command = self.serving.option.launch if self.serving.option else None
        return Section("Launch it", [Paragraph("Start each replica with:"), Code(command)]) if command else None

    def pace_range(self) -> str:
        ends = self.serving.sizing.options[0].capacity_range_requests_per_s
        return super().pace_range() or f"capacity: 80% range {show.span(ends, show.number)} a second"

    def speed_tile(self) -> Tile:
        demand, load, option = self.serving.demand, self.serving.sizing.load, self.serving.sizing.options[0]
        if option.overloaded:
            return Tile("Latency", "overloaded", "the queue grows without end", alert=True)
        if load.offline:
            return Tile("Throughput", show.count(demand.units_per_s), f"{demand.unit} a second")
        waited = option.ttft_s or option.latency_s
        label = f"{'First token' if option.tpot_s else 'Answer'} at {percentile_name(load)}"
        rate = f"at {show.plural(option.requests_per_s, 'request')} a second"
        return Tile(label, show.duration(waited.at_percentile if waited else None), rate, not option.meets_targets)

    def terms(self) -> set[Term]:
        terms: set[Term] = {"tp, pp, cp, dp, ep", "p95, p99"}
        return terms | {"TTFT, TPOT", "KV cache"} if self.serving.sizing.options[0].engine else terms

    def facts(self) -> list[Fact]:
        sizing = self.serving.sizing
        if not sizing.options:
            return []
        option = sizing.options[0]
        each = (
            f"{layout_name(option.layout)} on {option.engine}"
            if option.engine
            else f"batches up to {option.max_num_seqs}"
        )
        replicas = (
            f"{pools_name(option)}, on {option.engine}" if option.pools else f"{option.replicas:,}, each with {each}"
        )
        facts = [("Replicas", f"{replicas}, in {option.precision}")]
        if not option.overloaded and (
            targets := [target for target in option.targets if not target.tenant] or option.targets
        ):
            reached = (
                f"{_target_name(target)} {show.duration(target.reached_s)} of {show.duration(target.target_s)}"
                for target in targets
            )
            facts.append((f"At {percentile_name(sizing.load)}", "; ".join(reached)))
        return facts

    def money_facts(self) -> list[Fact]:
        costs, api = self.serving.token_prices(self.plan.run.money)
        facts = [("Tokens", show.clause(token_costs_sentence(costs)))] if costs else []
        return facts + ([("API", show.clause(api_sentence(api)))] if api and not api.api_is_cheaper else [])

    def alerts(self) -> Iterator[str]:
        sizing, (_, api) = self.serving.sizing, self.serving.token_prices(self.plan.run.money)
        yield from tenant_alerts(sizing)
        if api and api.api_is_cheaper:
            yield f"This fleet costs {show.money(api.hosting_usd_per_hour)} an hour. {api_sentence(api)}"
        if backed := sizing.best_backed:
            yield f"No measured run backs this fleet. The best that one does has {backed.accelerators:,} accelerators."

    def more_facts(self) -> list[Fact]:
        run, sizing = self.plan.run, self.serving.sizing
        if not sizing.options:
            return []
        facts = [("Load", load_name(sizing.load) + (" at the day's peak" if sizing.job.daily_peak else ""))]
        if trip_s := sizing.load.round_trip_s:
            facts.append(("Round trip", f"{show.duration(trip_s)} to the users, counted in the times"))
        if not run.facility.standalone:
            facts.append(("Failures", show.clause(run.stages["checkpoint"].note)))
        return facts

    def boxes(self) -> list[Box]:
        run, sizing = self.plan.run, self.serving.sizing
        option, tables = sizing.options[0], run.workload.tables
        distance = (
            f"{show.number(tables.site.distance / 1e3)} km away" if tables.site.distance else "no distance stated"
        )
        tenants = f"{show.plural(len(option.tenants), 'tenant')}, " if option.tenants else ""
        layouts = pools_name(option) or f"each is {layout_name(option.layout)}"
        together = option.accelerators // (1 if option.prefill_replicas else option.replicas)
        return [
            Box("Users", load_name(sizing.load), tenants + distance, ("network",) if together == 1 else ()),
            Box("Router", show.plural(option.replicas, "replica"), f"{sizing.job.router}; {layouts}", ("loader",)),
            host_box(run),
            accelerators_box(run),
            room_box(run),
            model_store_box(run, "Model checkpoint", "Model store", f"{option.precision} weights", "at each start"),
            links_box(run, together, "activations"),
        ]

    def operations(self) -> Iterator[Fact]:
        sizing = self.serving.sizing
        option, spares = sizing.options[0], sizing.job.spares
        lengths = ""
        if option.output_tokens_per_s:
            shape = sizing.load.shape
            lengths = f", with {shape.input_tokens:,.0f} tokens in and {shape.output_tokens:,.0f} out on average"
        most = f"The fleet is overloaded at {show.plural(option.capacity_requests_per_s, 'request')} a second."
        yield "Capacity assumed", f"{load_name(sizing.load)}{lengths}. {most}"
        if spares and option.meets_targets:
            then = f"The targets hold with {show.plural(spares, 'replica')} down. The loss of the site is not covered."
        elif option.replicas == 1:
            then = "There is one replica, so its loss stops the service. Set serving.spares to plan for that."
        else:
            then = "The targets may not hold with a replica down. Set serving.spares to plan for that."
        yield "A failure", then

    def evidence(self) -> Iterator[Evidence]:
        sizing = self.serving.sizing
        option, judged = sizing.options[0], percentile_name(sizing.load)
        for target in option.targets if not option.overloaded else ():
            name = " ".join(filter(None, [target.tenant, _TIMES[target.name]]))
            expected = f"{show.duration(target.reached_s)}, against {show.duration(target.target_s)}"
            yield f"{show.opening(name)} at {judged}", expected, "A load test with real requests"
        most = show.number(option.capacity_requests_per_s)
        yield "Rate at overload", f"{most} a second", "That test, raised until the queue grows"
        if option.kv_capacity_tokens and option.kv_needed_tokens:
            used = show.percent(option.kv_needed_tokens / option.kv_capacity_tokens)
            yield "KV cache in use", f"at most {used}", "The engine's Prometheus metrics"
        yield "Real traffic", load_name(sizing.load), "A week's request log, to replay as serving.requests"


REPORT = ServingReport
