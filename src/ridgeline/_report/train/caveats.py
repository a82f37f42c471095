"""What an answer of `train` assumed and doubts. Alerts are the doubts that could change the decision."""

from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._cost.calibration import calibration_notes
from ridgeline._cost.network.routing import fabric_doubts
from ridgeline._report.prices import turn_sentence
from ridgeline._report.tables import columns_read
from ridgeline._report.train.words import hardware_text, part_of
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import weak_figures
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.comparison import Comparison


def _ranking_alerts(comparison: Comparison) -> Iterator[str]:
    if (backed := comparison.best_backed) and backed is not comparison.searches[0].best:
        yield f"The best on hardware that measured runs back is {hardware_text(backed)}."
    yield from map(turn_sentence, comparison.price_turns[:1])
    if ties := comparison.near_ties:
        rival, ratio = ties[0]
        yield f"{hardware_text(rival)} costs only {show.percent(ratio - 1)} more, which is within the estimate's error."


def alerts_of(answer: TrainingAnswer) -> list[str]:
    """The gravest first."""
    comparison = answer.comparison
    priced = answer.best.fits and (comparison.several or answer.cost(answer.best).price)
    about_prices = comparison.prices.warnings if priced else ()
    return list(dict.fromkeys([*answer.found.warnings, *_ranking_alerts(comparison), *about_prices]))


def lesser_warnings_of(answer: TrainingAnswer) -> list[str]:
    comparison, setup = answer.comparison, answer.best.setup
    of_rivals = (
        f"On {part_of(rival.best)}: {warning}"
        for rival in comparison.searches[1:]
        for warning in rival.warnings
        if rival.best.fits and warning not in answer.found.warnings
    )
    return [
        *setup.model.notes,
        *(f"Not valid on {each.accelerator}: {each.cause}" for each in comparison.refused),
        *map(turn_sentence, comparison.price_turns),
        *comparison.prices.warnings,
        *(warning for found in comparison.searches for warning in weak_figures(found.setup.cluster.node)),
        *fabric_doubts(setup.cluster),
        *of_rivals,
    ]


def assumptions_of(answer: TrainingAnswer, accelerators: int | None) -> Iterator[Assumption]:
    comparison, setup = answer.comparison, answer.best.setup
    if not accelerators:
        each = "each kind of hardware, with its own usual batch" if comparison.several else setup.cluster.node.count
        yield Assumption(f"The job runs on one node of {each}.", figures={"accelerators": setup.cluster.accelerators})
    yield from (*setup.cluster.assumptions, *setup.assumptions, *comparison.prices.assumptions)
    yield from map(columns_read, comparison.prices.tables)
    for rival in comparison.searches[1:]:
        if rival.setup.stack != setup.stack:
            part, stack = part_of(rival.best), rival.setup.stack.name
            yield Assumption(f"On {part} the stack is {stack}.", figures={"accelerator": part, "stack": stack})
    if comparison.prices.way != "on-demand":
        yield Assumption(
            "Only the hours of the run are paid for. `plan` adds preemptions, and a reservation's whole term."
        )
    yield from calibration_notes(answer.found.constants)
