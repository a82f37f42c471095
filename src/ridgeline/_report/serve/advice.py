"""What `serve` tells its reader to do."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._base.shell import own_flags
from ridgeline._serving.sizing.advice import Advice

_SPEEDUPS = {
    "hardware": "faster hardware",
    "precision": "a lower precision",
    "tp": "a larger tp",
    "speculation": "speculative decoding",
}
_SENTENCES = {
    "retune": "The same accelerators meet the targets with {flags}.",
    "add-replicas": "{run} {replicas} like these, or leave the layout and replicas to the search.",
    "route-by-prefix": "Route by prefix (--router prefix-aware): the targets then hold on {replicas}.",
    "drop-replicas": "The targets hold on as few as {replicas}.",
    "speed-up": "More replicas will not do. Ease the target, or try {speedups}.",
    "plan-for-growth": "For twice the traffic, plan {replicas}.",
    "cover-error": "To cover this prediction's error, plan {replicas}, or benchmark one and narrow the range with "
    "`ridgeline calibrate`.",
    "add-spare": "To ride out a replica down, size with one spare ({flags}).",
    "limit-tenant": "Limit {tenant} to {limit} a second at the gateway: priority alone lets its queue grow.",
    "route-by-load": "If some prompts are very long, route by load ({flags}): that alone holds the targets.",
}


def advice_texts(advice: Sequence[Advice]) -> list[str]:
    return [
        _SENTENCES[each.action].format(
            flags=own_flags(each.change),
            run="Run" if each is advice[0] else "Or run",
            replicas=show.plural(int(each.change.get("replicas") or 0), "replica")
            + (f", {many:,} for prefill" if (many := each.change.get("prefill_replicas")) else "")
            + ("" if each.usd_per_hour is None else f" ({show.money(each.usd_per_hour)} an hour)"),
            speedups=show.listing([_SPEEDUPS[way] for way in each.speedups], "or"),
            tenant=each.tenant,
            limit=show.plural(each.limit_per_s or 0, "request"),
        )
        for each in advice
    ]
