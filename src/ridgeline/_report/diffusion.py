"""A service that makes images or clips, in the words that `serve` and `plan` share."""

from collections.abc import Iterator, Sequence

from ridgeline._base import show
from ridgeline._base.shell import own_flags
from ridgeline._base.units import HOUR_S, MINUTE_S
from ridgeline._diffusion.answer import DiffusionAnswer, SamplingChange
from ridgeline._diffusion.batch import Sampling, Split
from ridgeline._diffusion.fleet import DiffusionFleet
from ridgeline._diffusion.xdit import xdit_flags, xdit_lacks
from ridgeline._report.canvas import canvas_text
from ridgeline._report.prices import basis_phrase, price_sentence, turn_sentence, unpriced_sentence
from ridgeline._report.render.document import Bullets, Code, Document, Facts, Paragraph, Section, Table
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.diffusion_job import DiffusionJob

_LONG_WAIT = 3  # times one request alone


def noun(sampling: Sampling) -> str:
    return "clip" if sampling.model.makes_video else "image"


def one(sampling: Sampling) -> str:
    return "a clip" if sampling.model.makes_video else "an image"


def rate_text(per_s: float, sampling: Sampling) -> str:
    spans = (("a second", 1.0), ("a minute", MINUTE_S), ("an hour", HOUR_S))
    span, seconds = next((each for each in spans if per_s * each[1] >= 0.9995), spans[-1])
    return f"{show.plural(round(per_s * seconds, 6), noun(sampling))} {span}"


def load_text(job: DiffusionJob, sampling: Sampling) -> str:
    return rate_text(job.rate, sampling) if job.rate else show.plural(job.offline or 0, noun(sampling))


def split_text(split: Split) -> str:
    axes = {"Ulysses": split.ulysses, "ring": split.ring, "guidance": split.cfg_parallel}
    text = " x ".join(f"{name} {ranks}" for name, ranks in axes.items() if ranks > 1) or "one accelerator"
    return text + (", sharded weights" if split.weight_shards > 1 else "")


def work_text(sampling: Sampling) -> str:
    passes = " of two passes" if sampling.passes > 1 else ""
    how = [sampling.precision.name, "compiled" if sampling.compiled else "not compiled"]
    how += ["two transformers in turn"] if sampling.model.transformers > 1 else []
    how += [f"{sampling.offload} offloaded"] if sampling.offload != "none" else []
    return f"{canvas_text(sampling.model.canvas)}; {show.plural(sampling.steps, 'step')}{passes}; {', '.join(how)}"


def miss_text(fleet: DiffusionFleet, job: DiffusionJob, sampling: Sampling) -> str:
    """A clause."""
    deadline = show.duration(job.deadline)
    if fleet.shortfall == "out-of-reach":
        alone, replica = show.duration(fleet.request_s), f"{fleet.layout.accelerators} x {fleet.accelerator}"
        return f"{one(sampling)} alone takes {alone} on {replica}, over the deadline of {deadline}"
    if fleet.shortfall == "overloaded":
        return f"it is overloaded above {rate_text(fleet.capacity_requests_per_s, sampling)}"
    if fleet.shortfall == "no-margin":
        return f"it would run at more than {show.percent(job.max_utilization)} of its capacity"
    taken = "the job takes" if job.offline else f"at p{job.percentile:g} {one(sampling)} takes"
    return f"{taken} {show.duration(fleet.latency_s.at_percentile)}, over the deadline of {deadline}"


def fleet_facts(fleet: DiffusionFleet, job: DiffusionJob, sampling: Sampling) -> list[tuple[str, str]]:
    spares = f", {fleet.spares} of them spare" if fleet.spares else ""
    batches = f", in batches of up to {fleet.max_num_seqs}" if fleet.max_num_seqs > 1 else ""
    held = f"{show.gib(fleet.peak_memory_bytes)} of {show.gib(fleet.memory_capacity_bytes)}"
    low, high = map(show.duration, fleet.request_range_s)
    phases = ", ".join(f"{name} {show.duration(seconds)}" for name, seconds in fleet.phases_s.items())
    facts = [
        ("Work", work_text(sampling)),
        ("Replicas", f"{fleet.replicas:,}{spares}, each {split_text(fleet.layout)}{batches}; {held}"),
        ("One alone", f"{show.duration(fleet.request_s)} ({phases}); 80% range {low} to {high}"),
    ]
    if job.rate and not fleet.overloaded:
        waits = f"{show.duration(fleet.latency_s.p50)} at p50, {show.duration(fleet.latency_s.at_percentile)}"
        facts.append(("With the queue", f"{waits} at p{job.percentile:g}; {show.percent(fleet.utilization)} busy"))
    if fleet.energy_per_request_j:
        facts.append(("Energy", f"{show.energy(fleet.energy_per_request_j)} {one(sampling)}, in the accelerators"))
    return facts


def fleet_alerts(fleet: DiffusionFleet, job: DiffusionJob) -> Iterator[str]:
    if (
        job.rate
        and not job.deadline
        and fleet.meets_targets
        and fleet.latency_s.at_percentile > _LONG_WAIT * fleet.request_s
    ):
        yield "With no deadline, the fleet is sized for the load alone, and most of that time is its queue. Give one."
    fast, slow = fleet.accelerators_range or (fleet.accelerators, fleet.accelerators)
    if slow is None:
        yield "At the slow end of the 80% range, no fleet of these meets the deadline. Time one before you commit."
    elif slow != fast:
        yield f"Over the 80% range of its speed, it takes {fast:,} to {slow:,} accelerators."


def xdit_section(fleet: DiffusionFleet, sampling: Sampling) -> Section | None:
    if lacks := xdit_lacks(fleet.layout, sampling):
        return Section("The settings", [Paragraph(f"xDiT 0.7 cannot {lacks}.")], "in-full")
    if (flags := xdit_flags(fleet, sampling)) is None:
        return None
    lead = "One replica, as flags of xDiT 0.7. The queue and its batches are yours to set up."
    if sampling.precision.name not in ("bf16", "fp8"):
        lead += f" So is {sampling.precision.name}."
    return Section("The settings", [Paragraph(lead), Code(" \\\n".join(flags))], "in-full")


def _verdict(answer: DiffusionAnswer) -> str:
    job, sampling, name = answer.job, answer.sampling, answer.sampling.model.name
    if not answer.options:
        key, why = next(iter(answer.unfit.items()))
        reason = f"On {key}, {show.lowered(str(why))}" if len(answer.unfit) > 1 else why
        return f"{name} does not fit {show.listing(answer.unfit, 'or')}. {reason}"
    best = answer.options[0]
    fleet, load = f"{best.accelerators:,} x {best.accelerator}", load_text(job, sampling)
    if best.out_of_reach and not job.replicas:
        return f"No fleet that was tried makes {load} with {name} in time: {miss_text(best, job, sampling)}."
    if not best.meets_targets:
        return f"{fleet} cannot make {load} with {name} as asked: {miss_text(best, job, sampling)}."
    within = f" in {show.duration(best.latency_s.at_percentile)}" + ("" if job.offline else f" at p{job.percentile:g}")
    made = f"{fleet} {'make' if best.accelerators > 1 else 'makes'} {load} with {name}{within}"
    if best.usd_per_hour is None:
        return f"{made}, at no known price."
    whole = show.money(best.offline_usd) if job.offline else f"{show.money(best.usd_per_hour)} an hour"
    each = f"{show.money(best.usd_per_request)} {one(sampling)}"
    return f"{made}, for {whole} {basis_phrase(answer.prices[0])}: {each}."


def _change_text(change: SamplingChange, sampling: Sampling) -> str:
    fleet = change.fleet
    price = f", {show.money(fleet.usd_per_request)} {one(sampling)}" if fleet.usd_per_request else ""
    outcome = f"{fleet.accelerators:,} x {fleet.accelerator}, {show.duration(fleet.request_s)} alone{price}"
    caveats = "" if fleet.meets_targets else "; it still misses"
    caveats += "; check the quality" if change.changes_output else ""
    return f"{own_flags(change.settings)}: {outcome}{caveats}."


def _options_table(options: Sequence[DiffusionFleet], job: DiffusionJob) -> Table:
    rows = [
        (
            each.accelerator + ("" if each.meets_targets else " !"),
            f"{each.accelerators:,}",
            f"{each.layout.accelerators:,}",
            show.duration(each.request_s),
            "grows" if each.overloaded else show.duration(each.latency_s.at_percentile),
            show.energy(each.energy_per_request_j),
            show.money(each.usd_per_request),
        )
        for each in options
    ]
    judged = "All" if job.offline else f"At p{job.percentile:g}"
    return Table(("Accelerator", "Count", "A replica", "Alone", judged, "Energy", "Cost"), rows)


def diffusion_alerts(answer: DiffusionAnswer) -> list[str]:
    ranges = list(fleet_alerts(answer.options[0], answer.job)) if answer.options else []
    turn = [turn_sentence(answer.turn)] if answer.turn else []
    unpriced = [unpriced_sentence(answer.unpriced_rivals)] if answer.unpriced_rivals else []
    return [*answer.caveats, *ranges, *unpriced, *turn]


def diffusion_assumptions(answer: DiffusionAnswer) -> Iterator[Assumption]:
    job = answer.job
    yield Assumption(f"Every {noun(answer.sampling)} is of one size, and the pipeline is warm.")
    if job.rate:
        arrivals = "Poisson" if job.burstiness == 1 else f"of burstiness {job.burstiness:g}"
        most = show.percent(job.max_utilization)
        yield Assumption(
            f"Arrivals are {arrivals}, into one queue. The fleet uses at most {most} of its capacity.",
            figures={"burstiness": job.burstiness, "max_utilization": job.max_utilization},
        )


def diffusion_document(
    answer: DiffusionAnswer, alerts: Sequence[str], assumptions: Sequence[str], *, full: bool
) -> Document:
    sampling, sections = answer.sampling, []
    if answer.options:
        best = answer.options[0]
        facts = fleet_facts(best, answer.job, sampling)
        facts.append(("Arithmetic", f"attention is {show.percent(best.attention_share)} of it"))
        if best.busy_usd_per_request:
            busy = f"{show.money(best.busy_usd_per_request)} {one(sampling)} if always busy."
            facts.append(("Price", f"{busy} {price_sentence(answer.prices[0])}"))
        sections.append(Section("The fleet", [Facts(facts)]))
    if len(answer.options) > 1:
        misses = "" if all(each.meets_targets for each in answer.options) else " (! misses)"
        sections.append(Section(f"For each {noun(sampling)}{misses}", [_options_table(answer.options, answer.job)]))
    if answer.options and answer.unfit:
        sections.append(Section("Does not fit", [Bullets([f"{key}: {why}" for key, why in answer.unfit.items()])]))
    if answer.changes:
        sections.append(Section("What to try", [Bullets([_change_text(each, sampling) for each in answer.changes])]))
    if answer.options and (settings := xdit_section(answer.options[0], sampling)):
        sections.append(settings)
    sections.append(Section("Assumptions", [Bullets(assumptions)], "in-full"))
    return Document(_verdict(answer), sections, alerts=alerts, short=not full)
