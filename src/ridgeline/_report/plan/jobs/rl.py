"""Reinforcement learning in a plan."""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

from ridgeline._base import show
from ridgeline._plan.jobs.rl import HARMS, Arrangement, Reinforcement, arrangement
from ridgeline._report.config_keys import some_of, unpriced_text
from ridgeline._report.plan.job import Evidence, Fact, Term
from ridgeline._report.plan.stepped import SteppedReport, finish_text
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import ACCENT, FAINT, Scale
from ridgeline._report.render.document import Block, Code, Figure, Paragraph, Section, Table
from ridgeline._report.tables import read_section
from ridgeline._rl.step import Phase

_LINE_LETTERS = 140
_PHASES: dict[Phase, str] = {
    "generation": "generation",
    "scoring": "scoring",
    "log_probabilities": "log-probabilities",
    "reference": "the reference pass",
    "training": "training",
    "critic": "the critic",
    "weights": "moving weights",
}
_BARS: dict[Phase, str] = {**_PHASES, "reference": "reference pass", "critic": "critic"}


def _pools(chosen: Arrangement) -> str:
    if chosen.placement == "colocated":
        return "colocated"
    lag = f"{show.plural(chosen.off_policy_steps, 'step')} stale" if chosen.off_policy_steps else "in turn"
    return f"{chosen.generation_accelerators:,} generate and {chosen.training_accelerators:,} train, {lag}"


def _engine(chosen: Arrangement) -> str:
    axes = chosen.generation_layout
    return f"{axes['replicas']:,} x tp{axes['tp']}" + (f" ep{axes['ep']}" if axes["ep"] > 1 else "")


def _trainer(chosen: Arrangement) -> str:
    axes = chosen.training_layout
    return " ".join(f"{axis}{axes[axis]}" for axis in ("tp", "cp", "pp", "dp", "ep") if axes[axis] != 1) or "one device"


def _packing(chosen: Arrangement) -> str:
    axes = chosen.training_layout
    recompute = f", {axes['recompute']} recompute" if axes["recompute"] != "none" else ""
    return f"packs of {axes['micro_batch_tokens']:,} tokens{recompute}"


class RlReport(SteppedReport):
    @property
    def subject(self) -> str:
        return "Reinforcement learning on"

    @property
    def rl(self) -> Reinforcement:
        return cast(Reinforcement, self.plan.run.job)

    @cached_property
    def chosen(self) -> Arrangement:
        return arrangement(self.rl.search.best)

    @cached_property
    def better(self) -> Arrangement | None:
        return arrangement(self.rl.better) if self.rl.better else None

    def limit(self) -> str:
        run = self.plan.run
        on_accelerators = run.fits_memory and run.share("memory", "compute", "network", "host") > 0.5
        return _PHASES[self.chosen.limiting_phase] if on_accelerators else super().limit()

    def terms(self) -> set[Term]:
        return {"tp, pp, cp, dp, ep", "Goodput", "KV cache"}

    def facts(self) -> list[Fact]:
        chosen, run, rl = self.chosen, self.plan.run, self.rl.search.best.learner.rl
        if not run.fits_memory:
            return [("Nearest", f"{_pools(chosen)}; engine {_engine(chosen)}; trainer {_trainer(chosen)}")]
        memory, trainer = run.stages["memory"], f"{_trainer(chosen)}, {_packing(chosen)}"
        phases = ", ".join(f"{_PHASES[name]} {show.duration(s)}" for name, s in chosen.phases_s.items() if s)
        step = f"{show.duration(chosen.step_s)} for {show.plural(rl.answers, 'answer')}{self.delays()}"
        tail = f"the longest answers add {show.duration(chosen.tail_s)} to generation"
        return [
            ("Pools", _pools(chosen)),
            ("Engine", f"{_engine(chosen)}, with {show.gib(chosen.kv_cache_bytes)} of KV cache on each accelerator"),
            ("Trainer", f"{trainer}; {show.gib(memory.demand)} of {show.gib(memory.capacity)}"),
            ("Step", f"{step}; accelerators idle {show.percent(chosen.idle_share)}, and {tail}"),
            ("Phases", phases + ("; the pools work at once" if chosen.off_policy_steps else "")),
            ("Time", finish_text(self.plan, self.rl)),
            *([("Better", self._better_text(self.better))] if self.better else []),
        ]

    @staticmethod
    def _better_text(better: Arrangement) -> str:
        layout = f"{_pools(better)}; engine {_engine(better)}; trainer {_trainer(better)}, {_packing(better)}"
        layout += ", which leaves its memory tight" if better.memory_is_tight else ""
        return f"{show.duration(better.step_s)} a step: {layout}. --write DIR saves it"

    def more_facts(self) -> list[Fact]:
        rl = self.rl.search.best.learner.rl
        lengths = rl.lengths
        answers = (
            f"{show.count(lengths.mean)} tokens on average, and {show.count(lengths.longest(rl.answers))} the longest"
        )
        answers += f" of a step; {show.percent(lengths.capped_share)} reach the cap of {lengths.cap:,}"
        return [("Answers", answers), *super().more_facts()]

    def alerts(self) -> Iterator[str]:
        yield from self.rl.search.best.learner.rl.warnings
        config = self.plan.workload.config
        yield from config.warnings if config else ()
        if config and config.unpriced:
            yield f"Priced as if left out: {some_of(map(unpriced_text, config.unpriced), _LINE_LETTERS)}."
        if self.chosen.memory_is_tight and self.plan.run.fits_memory:
            yield "The trainer's memory is within the estimate's error of full, so it may run out. Try one step first."
        in_turn = next((step for step in self.rl.search.alternatives if not step.off_policy_steps), None)
        if self.chosen.off_policy_steps and self.plan.run.fits_memory:
            fresh = f" With none stale a step takes {show.duration(float(in_turn.step_s))}." if in_turn else ""
            if not (
                in_turn or self.plan.workload.job.given(("placement", "off_policy_steps", "generation_accelerators"))
            ):
                fresh = " No colocated layout suits this number of accelerators."
            yield f"Answers lag the weights by {show.plural(self.chosen.off_policy_steps, 'step')}: {HARMS}.{fresh}"

    def read_section(self) -> Section:
        reading = self.rl.search.best.learner.rl.reading
        return read_section(None, [*self.plan.tables, *([reading] if reading else [])])

    def sections(self) -> list[Section]:
        marked = [
            (arrangement(step), " (planned)" if step is self.rl.search.best else "")
            for step in self.rl.search.alternatives
        ]
        marked += [(self.better, " (better)")] if self.better else []
        rows = [
            (_pools(one) + mark, _engine(one), _trainer(one), show.duration(one.step_s), show.percent(one.idle_share))
            for one, mark in marked
        ]
        table = Table(("Pools", "Engine", "Trainer", "Step", "Idle"), rows)
        return [Section("Placements", [table])] if len(rows) > 1 else []

    def page_sections(self) -> list[Section]:
        if not self.plan.run.fits_memory:
            return []
        chosen = self.chosen
        bars = [
            charts.Bar(_BARS[name], s, colour=ACCENT if name == chosen.limiting_phase else FAINT)
            for name, s in chosen.phases_s.items()
            if s
        ]
        beside = ". Generation runs beside the trainer's phases" if chosen.off_policy_steps else ""
        figure = Figure(
            charts.bars(bars, Scale(shown=lambda seconds: f"{show.number(seconds)} s")),
            f"The phases of one step{beside}",
        )
        placements = [block for section in self.sections() for block in section.blocks]
        return [Section("A step of RL", [*placements, figure])]

    def _written(self) -> Arrangement | None:
        return self.better or (self.chosen if self.plan.run.fits_memory else None)

    def launch_section(self) -> Section | None:
        if (written := self._written()) is None:
            return None
        settings = written.overrides
        lead = f"Append these to your command, or have --write DIR save them. They are for {settings.release}"
        lead += f", and take a step to {show.duration(written.step_s)}." if self.better else "."
        lead += f" They hold a prompt and its answer of up to {settings.longest_tokens:,} tokens."
        blocks: list[Block] = [Paragraph(lead), Code(" \\\n".join(settings.words))]
        if settings.gaps:
            blocks.append(Paragraph(f"They do not cover {show.listing(settings.gaps, 'or')}, which the plan assumes."))
        return Section("The settings", blocks, "in-full")

    def files(self) -> dict[str, str]:
        written = self._written()
        return {"overrides.txt": "".join(f"{word}\n" for word in written.overrides.words)} if written else {}

    def evidence(self) -> Iterator[Evidence]:
        mean = show.count(self.rl.search.best.learner.rl.lengths.mean)
        yield "Mean answer", f"{mean} tokens", "The framework's log. It often grows as the run goes on"
        for name in ("generation", "training", "weights"):
            yield show.opening(_PHASES[name]), show.duration(self.chosen.phases_s[name]), "The framework's own timers"
        yield from super().evidence()


REPORT = RlReport
