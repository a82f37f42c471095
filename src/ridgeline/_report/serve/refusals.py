"""Why a model cannot be served on a kind of node."""

from ridgeline._base import show
from ridgeline._serving.sizing.refusals import Refusal

_REMEDIES = {
    "more-ranks": "a larger tp or pp",
    "larger-accelerator": "a larger accelerator",
    "lower-precision": "a lower precision",
}


def cause_text(refusal: Refusal) -> str:
    match refusal.code:
        case "weights":
            weights = f"{show.gib(refusal.weights_bytes)} of {refusal.precision} weights"
            return f"{weights} leave no room for a batch in {refusal.accelerators} x {show.gib(refusal.memory_bytes)}."
        case "length":
            cache = f"holds {refusal.cache_tokens:,.0f} on {show.plural(refusal.accelerators or 1, 'accelerator')}"
            return f"A request of {refusal.request_tokens:,.0f} tokens is longer than the KV cache, which {cache}."
        case "replicas":
            return f"It needs more than {refusal.most_replicas:,} replicas, the limit."
        case "engine":
            return f"{refusal.engine} does not run on it."


def remedy_texts(refusal: Refusal) -> list[str]:
    return [_REMEDIES[remedy] for remedy in refusal.remedies]


def refusal_text(refusal: Refusal) -> str:
    cause, remedies = cause_text(refusal), remedy_texts(refusal)
    return f"{cause} Use {', or '.join(remedies)}." if remedies else cause
