"""What `serve` says of a recorded load."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._report.render.document import Paragraph, Section
from ridgeline._serving.configs.like import RecordedLoad, SlowerThanPredicted

_PEAKY = 1.2  # times the mean rate


def like_alerts(like: RecordedLoad, taken: Sequence[str], replicas: int | None) -> Iterator[str]:
    if like.failed_requests and "input_tokens" in taken:
        failed = show.plural(like.failed_requests, "request")
        yield f"{failed} failed in the benchmark, and the lengths are those of the other {like.requests:,}."
    if "rate" not in taken:
        return
    if like.rate_was_served:
        why = "A queue stood in the recording" if like.kind == "metrics" else "The benchmark sent its requests at once"
        yield f"{why}, so its rate is what was served, and not the demand. Give that with --rate."
    if (peak := like.peak_requests_per_s or 0) > _PEAKY * (like.requests_per_s or 0):
        yield f"This is the recording's mean rate. For its busiest stretch, give --rate {peak:.3g}."
    if like.servers and replicas and like.servers < replicas:
        servers = show.plural(like.servers, "server")
        yield f"The rate is that of {servers}, and the fleet has {replicas}. Give the whole fleet's with --rate."


def slower_alert(slower: Sequence[SlowerThanPredicted]) -> str:
    names = {"ttft": "to the first token", "tpot": "a token"}
    means = show.listing(
        f"{show.duration(each.recorded_s)} {names[each.latency]} against {show.duration(each.slow_end_s)}"
        for each in slower
    )
    return (
        f"The recording's means are beyond the slow end of this prediction: {means}. "
        "If this is the fleet that was recorded, trust the recording, and run `ridgeline calibrate`."
    )


def like_section(like: RecordedLoad, taken: Sequence[str]) -> Section:
    parts = {
        "rate": f"{show.number(like.requests_per_s)} a second",
        "burstiness": f"a burstiness of {show.number(like.burstiness)}",
        "concurrency": f"{like.concurrency} at a time",
        "input_tokens": f"prompts of {like.input_tokens:,.0f} tokens",
        "output_tokens": f"answers of {like.output_tokens:,.0f}",
        "prefix_hit_rate": f"{show.percent(like.prefix_hit_rate)} of prompt tokens cached",
        "model": f"the model {like.model}",
        "engine": f"the engine {like.engine}",
    }
    source = show.plural(like.requests, "request")
    if like.servers:
        source += f" to {show.plural(like.servers, 'server')} in {show.duration(like.window_s)}"
    elif like.runs > 1:
        source += f" in the busiest of {like.runs} runs"
    said = show.listing(text for option, text in parts.items() if option in taken) or "nothing that a flag left open"
    return Section(f"Load from {Path(like.file).name or like.file}", [Paragraph(f"From {source}: {said}.")])
