"""The figures, charts and remedies of `serve`."""

from collections.abc import Sequence

from ridgeline._api.serve import ServeResult
from ridgeline._api.serve_diffusion import DiffusionResult
from ridgeline._base import show
from ridgeline._base.shell import own_flags
from ridgeline._diffusion.fleet import DiffusionFleet
from ridgeline._plan.job import Run
from ridgeline._report.serve.advice import advice_texts
from ridgeline._report.serve.summary import serve_document
from ridgeline._serving.engine.capacity import held_weights_bytes
from ridgeline._serving.launch.engines import COMMANDS
from ridgeline._serving.sizing.answer import ServingAnswer
from ridgeline._serving.sizing.cheapest import pinned
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views import chain, premises
from ridgeline._ui.views.charts import memory_chart, time_against_cost, time_chart
from ridgeline._ui.views.load_curve import load_curves
from ridgeline._ui.views.parts import (
    OF_A_STEP,
    AnswerView,
    Headline,
    KeyFigure,
    OfferedChange,
    Plot,
    PlotPoint,
    change,
    spread,
)
from ridgeline._ui.views.viewer import LaterParts, Viewer


def _fleet_tiles(
    fleet: FleetOption | DiffusionFleet, ends: tuple[int, int | None] | None, each: str
) -> list[KeyFigure]:
    sizes = ""
    if ends and ends[0] != ends[1]:
        sizes = f"; 80% range {ends[0]:,} to {f'{ends[1]:,}' if ends[1] else 'out of reach'}"
    cost = ("Cost", fleet.offline_usd) if fleet.offline_s else ("Cost an hour", fleet.usd_per_hour)
    tiles = [
        KeyFigure("Accelerators", f"{fleet.accelerators:,}", fleet.accelerator + sizes),
        KeyFigure(cost[0], show.money(cost[1]), each, ("cost", *OF_A_STEP)),
    ]
    return tiles + ([KeyFigure("Time", show.duration(fleet.offline_s), "of the whole job")] if fleet.offline_s else [])


def _latency_tiles(fleet: FleetOption) -> list[KeyFigure]:
    ends = spread(fleet.capacity_range_requests_per_s, show.number)
    capacity = KeyFigure("Capacity", f"{show.number(fleet.capacity_requests_per_s)}/s", ends)
    if fleet.overloaded or fleet.offline_s:
        return [capacity]
    figures = [("Mean TTFT", fleet.ttft_s, fleet.ttft_range_s), ("Mean TPOT", fleet.tpot_s, fleet.tpot_range_s)]
    tiles = [
        KeyFigure(label, show.duration(each.mean), spread(ends, show.duration)) for label, each, ends in figures if each
    ]
    tiles = tiles or [KeyFigure("Mean latency", show.duration(fleet.latency_s.mean if fleet.latency_s else None))]
    return [*tiles, capacity][:2]


def _tiles(answer: ServingAnswer) -> list[KeyFigure]:
    best, sizes = answer.sizing.options[0], answer.size_range
    tokens = f"{show.money(best.usd_per_million_tokens)} a million output tokens" if best.usd_per_million_tokens else ""
    return [*_fleet_tiles(best, sizes.accelerators if sizes else None, tokens), *_latency_tiles(best)]


def serve_headline(answer: ServingAnswer) -> Headline:
    verdict = serve_document(answer, (), (), full=False).verdict
    return Headline(verdict=verdict, feasible=answer.sizing.meets_targets, tiles=_tiles(answer))


def _hardware_plot(options: Sequence[FleetOption | DiffusionFleet], question: PageQuestion) -> list[Plot]:
    points, offline = [], bool(options[0].offline_s)
    for each in options:
        mean_s = each.latency_s.mean if each.latency_s and not each.overloaded else None
        time_s, usd = (each.offline_s, each.offline_usd) if offline else (mean_s, each.usd_per_hour)
        if time_s and usd:
            name, chosen = f"{each.accelerators:,} x {each.accelerator}", each is options[0]
            text = f"{name}: {show.duration(time_s)}, {show.money(usd)}{'' if offline else ' an hour'}"
            text += "" if each.meets_targets else "; misses the targets"
            tone = "alert" if not each.meets_targets else "chosen" if chosen else ""
            points.append(PlotPoint(time_s, usd, text, name, tone, question.choosing(each.accelerator)))
    titles = ("Time of the job", "Cost of the job") if offline else ("Mean time of an answer", "Cost an hour")
    return time_against_cost(points, *titles)


def _held_to(answer: ServingAnswer, question: PageQuestion) -> Fields:
    """The fields that keep the question to the model and the hardware that lead."""
    model = {"model": answer.sizing.job.model} if len(answer.sizings) > 1 else {}
    return model | question.choosing(answer.sizing.options[0].accelerator)


def _service_parts(run: Run | None, here: Fields) -> LaterParts:
    if run:
        yield from chain.parts_around(run)
        yield "plots", load_curves(run, lambda settings: here | change(settings))


class DiffusionViewer(Viewer[DiffusionResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        remedies = [
            OfferedChange(
                f"{own_flags(each.settings)}: {each.fleet.accelerators:,} x {each.fleet.accelerator}, "
                f"{show.duration(each.fleet.request_s)} alone{'' if each.fleet.meets_targets else '; it still misses'}"
                f"{'; check the quality' if each.changes_output else ''}.",
                question.choosing(each.fleet.accelerator) | change(each.settings),
            )
            for each in result.advice
        ]
        if not result.options:
            return AnswerView(remedies=remedies)
        best = result.options[0]
        each = f"{show.money(best.usd_per_request)} each" if best.usd_per_request else ""
        tiles = _fleet_tiles(best, best.accelerators_range, each)
        tiles.append(KeyFigure("One alone", show.duration(best.request_s), spread(best.request_range_s, show.duration)))
        tiles.append(KeyFigure("Capacity", f"{show.number(best.capacity_requests_per_s)}/s"))
        usual = {"size": f"{best.canvas.width}x{best.canvas.height}", "steps": best.steps, "guidance": best.guidance}
        found = premises.defaults(question, "the pipeline's default", **usual, precision=best.precision)
        found += premises.sheets(None, [])
        bars = [
            time_chart("Where the time goes", best.breakdown, show.percent),
            memory_chart(best.memory_bytes, best.peak_memory_bytes, best.memory_capacity_bytes),
        ]
        return AnswerView(
            tiles=tiles[:4],
            bars=bars,
            plots=_hardware_plot(result.options, question),
            remedies=remedies,
            assumptions=premises.of_command(question, result.assumed, found),
        )

    def as_plan(self) -> Fields | None:
        return self.question.as_plan("diffusion")

    def later_parts(self) -> LaterParts:
        first = (self.result.options or self.result.unfit)[0].accelerator
        here = self.question.choosing(first)
        yield from _service_parts(chain.planned(self.question, "diffusion", here), here)


class ServeViewer(Viewer[ServeResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        if not ((answer := result._answer) and (options := answer.sizing.options)):
            tries = (
                f"On {each.accelerator}, try {', or '.join(each.remedies)}." for each in result.unfit if each.remedies
            )
            return AnswerView(remedies=[OfferedChange(text, None) for text in dict.fromkeys(tries)])
        best, here = options[0], _held_to(answer, question)
        remedies = [
            OfferedChange(text, here | change(each.change) if each.change else None)
            for each, text in zip(result.advice, advice_texts(result.advice), strict=True)
        ]
        weights = held_weights_bytes(best.replica)
        held = {"weights": weights, "kv_cache": best.peak_memory_bytes - weights}
        bars = [
            time_chart("Where the time goes", best.breakdown, show.percent),
            memory_chart(held, best.peak_memory_bytes, best.memory_capacity_bytes),
        ]
        found = premises.config_defaults({each.option: each for each in result.config.assumed}) if result.config else []
        found += premises.sheets(answer.sizing.model, [each.replica.node for each in options])
        return AnswerView(
            tiles=_tiles(answer),
            bars=bars,
            plots=_hardware_plot(options, question),
            remedies=remedies,
            assumptions=premises.of_command(question, result.assumed, found),
        )

    def as_plan(self) -> Fields | None:
        return self.question.as_plan("serving") if len(self.result.models) == 1 else None

    def has_launch(self) -> bool:
        return self.result.feasible and self.result.options[0].engine in COMMANDS

    def later_parts(self) -> LaterParts:
        if not ((answer := self.result._answer) and answer.sizing.options):
            here = self.question.choosing(self.result.unfit[0].accelerator)
            yield from _service_parts(chain.planned(self.question, "serving", here), here)
            return
        sizing, fleet = answer.sizing, answer.sizing.options[0]
        node, network = fleet.replica.node, fleet.replica.network_bytes_per_s
        workload = chain.workload_of("serving", pinned(sizing.job, fleet), sizing.model, node, network=network)
        yield from _service_parts(chain.followed(workload, sizing.constants), _held_to(answer, self.question))
