"""The figures, charts and remedies of `memory`."""

from ridgeline._api.memory import MemoryResult
from ridgeline._base import show
from ridgeline._cost.traits import trait_words
from ridgeline._spec.commands import MemoryFlags
from ridgeline._ui.question import PageQuestion
from ridgeline._ui.views import premises
from ridgeline._ui.views.charts import part_rows
from ridgeline._ui.views.parts import AnswerView, BarChart, BarRow, KeyFigure, OfferedChange, change
from ridgeline._ui.views.viewer import Viewer

_MOST_HOLDERS = 12


def _holders_chart(result: MemoryResult, question: PageQuestion) -> BarChart:
    holders = [each for each in result.accelerators if each.needed][:_MOST_HOLDERS]
    width = max((each.memory_bytes for each in holders), default=1.0)
    rows = [
        BarRow(
            f"{each.needed:,} x {each.accelerator}",
            (each.used_bytes or 0.0) / width,
            f"{show.gib(each.used_bytes)} of {show.gib(each.memory_bytes)}",
            "alert" if each.accelerator in result.beyond_one_node else "chosen",
            each.memory_bytes / width,
            question.choosing(each.accelerator) or None,
        )
        for each in holders
    ]
    note = "Of each accelerator; the mark is its capacity."
    for each in holders:
        note += f" {each.accelerator} needs {trait_words(each.divides_cache_by)}." if each.divides_cache_by else ""
    note += " Red takes more than one node." if result.beyond_one_node else ""
    return BarChart("Memory against capacity", rows, note + (" Choose one to take it." if len(rows) > 1 else ""))


def _tiles(result: MemoryResult) -> list[KeyFigure]:
    active = f"{show.count(result.active_parameters)} active" if result.active_parameters < result.parameters else ""
    tiles = [
        KeyFigure("Parameters", show.count(result.parameters), active),
        KeyFigure("Weights", show.gib(result.weights_bytes), f"in {result.precision}"),
    ]
    if result.kv_bytes_per_token:
        tiles.append(KeyFigure("KV cache", show.size(result.kv_bytes_per_token), "for each token"))
    if result.accelerators and not result.whole_catalog:
        first = result.accelerators[0]
        tiles.insert(0, KeyFigure("Accelerators", f"{first.needed:,}" if first.needed else "None", first.accelerator))
    return tiles


class MemoryViewer(Viewer[MemoryResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        bars = [_holders_chart(result, question)]
        for title, budget, total in (
            ("To run it", result.inference_bytes, result.inference_total_bytes),
            ("To train it", result.training_bytes, result.training_total_bytes),
        ):
            if parts := {name: size for name, size in budget.items() if size}:
                bars.append(
                    BarChart(title, part_rows(parts, total), f"{show.gib(total)} in all, with nothing divided.")
                )
        remedies = [
            OfferedChange(
                f"With {each.flag} it needs {each.needed:,} x {result.reference_accelerator}.",
                change({**each.settings, **({"bits": None} if "precision" in each.settings else {})}),
            )
            for each in result.changes
        ]
        usual: dict[str, object] = {"context": result.context_tokens, "sequences": result.sequences}
        if result.kv_bytes_per_token:
            usual["kv_precision"] = MemoryFlags.options["kv_precision"].default_text
        stored = None if "bits" in question.fields else result.precision
        found = premises.defaults(question, "the checkpoint's own", precision=stored)
        found += premises.defaults(question, "Ridgeline's default", **usual)
        found += premises.sheets(result._model, result._nodes)
        assumptions = premises.of_command(question, result.assumed, found)
        return AnswerView(tiles=_tiles(result), bars=bars, remedies=remedies, assumptions=assumptions)
