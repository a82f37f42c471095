"""The figures and charts of `diagnose` and `cluster`."""

from ridgeline._api.cluster import ClusterResult
from ridgeline._api.diagnose import DiagnoseResult
from ridgeline._base import show
from ridgeline._cluster.remedies import QueueRemedy
from ridgeline._report.cluster import words
from ridgeline._ui.views import premises
from ridgeline._ui.views.charts import axis, time_chart
from ridgeline._ui.views.parts import AnswerView, KeyFigure, OfferedChange, Plot, PlotPoint, Premise, change
from ridgeline._ui.views.viewer import Viewer

_MOST_REMEDIES = 5


class DiagnoseViewer(Viewer[DiagnoseResult]):
    def view(self) -> AnswerView:
        result = self.result
        tiles = [KeyFigure("Findings", f"{len(result.findings)}")]
        if result.verdict_share:
            tiles.append(KeyFigure("Share of the time", show.percent(result.verdict_share), str(result.verdict)))
        if result.max_speedup:
            tiles.append(KeyFigure("A fix buys at most", f"{show.number(result.max_speedup)}x"))
        bars = [time_chart("Where the traced time goes", result.traced.shares, show.percent)] if result.traced else []
        remedies = [OfferedChange(f"{each.message} {each.advice}", None) for each in result.findings if each.advice]
        return AnswerView(tiles=tiles, bars=bars, remedies=remedies)


def _queue_remedy(remedy: QueueRemedy) -> OfferedChange:
    tried = remedy.what_if
    cost = f", for {show.money(remedy.usd_per_year)} a year" if remedy.usd_per_year else ""
    text = f"{show.opening(words.what_if(tried))} would {words.effect(remedy.wait_change_range)}{cost}."
    settings = {
        "policy": tried.policy,
        "add_nodes": tried.added_nodes or None,
        "rent_after": None if tried.rent_after_s is None else f"{tried.rent_after_s:g}s",
        "service_nodes": tried.service_nodes or None,
    }
    return OfferedChange(text, None if remedy.asked else change(settings))


class ClusterViewer(Viewer[ClusterResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        asked = next((each for each in result.remedies if each.asked and each.mean_wait_s is not None), None)
        figures = [
            ("Jobs", result.jobs, show.count, "made up, as an example" if result.synthetic else ""),
            ("Accelerator hours", None if asked else result.accelerator_hours, show.count, ""),
            ("Mean wait", result.wait_s.mean, show.duration, f"p90 {show.duration(result.wait_s.p90)}"),
            ("Utilization", result.utilization, show.percent, ""),
        ]
        tiles = [KeyFigure(label, shown(value), note) for label, value, shown, note in figures if value is not None]
        if asked:
            tiles.append(KeyFigure("Mean wait after", show.duration(asked.mean_wait_s), words.what_if(asked.what_if)))
        points = [
            PlotPoint(
                each.nodes,
                each.mean_wait_s,
                f"{show.plural(each.nodes, 'node')}: a mean wait of {show.duration(each.mean_wait_s)}",
                "" if each.added_nodes else "today",
                "" if each.added_nodes else "chosen",
                {"add_nodes": str(each.added_nodes)} if each.added_nodes else None,
            )
            for each in result.size_curve
        ]
        plots = []
        if len(points) > 1:
            x = axis("Nodes", [each.x for each in points], show.count, zero=False)
            y = axis("Mean wait", [each.y for each in points], show.duration)
            plots.append(Plot("Wait against size", x, y, points, "Choose a point to price those nodes.", points))
        causes = result.wait_causes_s or {}
        bars = [time_chart("Why jobs waited", causes, show.duration)]
        remedies = [_queue_remedy(each) for each in result.remedies[:_MOST_REMEDIES]]
        own = Premise("Your own prices and room", "", "the [cost] and [site] tables of a workload file", "site", "cost")
        assumptions = premises.of_command(question, result.assumed, [own] if result.costs else [])
        return AnswerView(tiles=tiles, bars=bars, plots=plots, remedies=remedies, assumptions=assumptions)
