"""How far to trust a replica's figures: their 80% range, and the ways in which it lies outside the measured runs."""

from collections.abc import Iterable, Iterator
from typing import Literal

from ridgeline._base import show
from ridgeline._cost import ranges
from ridgeline._cost.calibration import own_runs_cover
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._cost.traits import trait_words
from ridgeline._serving.engine.capacity import layers_share
from ridgeline._serving.engine.profiles import engine_of, kv_precision, running_precision
from ridgeline._serving.engine.replica import Replica
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.media import media_tokens
from ridgeline._spec.model import Attention, Recurrent

Figure = Literal["throughput", "tpot", "ttft"]
COLUMNS: dict[Figure, str] = {"throughput": "output_tokens_per_s", "tpot": "tpot_ms", "ttft": "ttft_ms"}
SEPARATE_POOLS = "separate-pools"
_UNEVEN = 0.05  # of the mean stage


def _model_features(replica: Replica) -> list[str]:
    model = replica.model
    if model.kind in ("encoder", "vision"):
        return ["no-generation"]
    layers = [block.sublayer for block in model.body.blocks]
    features = {
        "recurrent-layers": any(isinstance(layer, Recurrent) for layer in layers),
        "sparse-attention": any(isinstance(layer, Attention) and layer.top_k for layer in layers),
        "encoder": model.encoder is not None,
        "images": replica.media.images > 0,
        "audio": replica.media.audio_s > 0,
        "lora-adapters": replica.adapters > 0,
        "embeddings": replica.embeds,
        "speculative-decoding": replica.speculative_tokens > 0,
    }
    return [feature for feature, present in features.items() if present]


def _layout_features(replica: Replica) -> list[str]:
    features = {"pipeline": replica.pp > 1, "attention-dp": replica.attention_dp > 1, "wide-tp": replica.tp > 8}
    return [feature for feature, present in features.items() if present]


def features(replica: Replica) -> list[str]:
    """What sets a replica apart from the plain case. The refit counts the bundled runs that have each."""
    return [*_model_features(replica), *_layout_features(replica)]


def traits(replica: Replica) -> list[str]:
    """What a user's own runs must have had, to vouch for this replica."""
    return [replica.node.accelerator.key, replica.engine, *features(replica)]


def _backed(trait: str, constants: Constants, like: str | None = None) -> bool:
    return bool(constants.get("serving.runs", like or trait)) or own_runs_cover(constants, "serving", trait)


def unbacked_layout(replica: Replica, constants: Constants, *, separate_pools: bool = False) -> list[str]:
    """What no measured run has, of the things that a search on one part chooses."""
    chosen = [*_layout_features(replica), *([SEPARATE_POOLS] if separate_pools else [])]
    return [feature for feature in chosen if not _backed(feature, constants)]


def unbacked_part(replica: Replica, constants: Constants) -> list[str]:
    """The accelerator and its engine, if no measured run has them."""
    if replica.model.kind in ("encoder", "vision"):
        return []
    like = {replica.node.accelerator.key: replica.node.accelerator.family, replica.engine: None}
    return [trait for trait, profile in like.items() if not _backed(trait, constants, profile)]


def gap_words(replica: Replica, gaps: Iterable[str]) -> list[str]:
    part, engine = replica.node.accelerator.key, replica.engine
    own = {part: f"{part} or a part like it", engine: f"the {engine} engine"}
    return [own.get(gap) or trait_words(gap) for gap in dict.fromkeys(gaps)]


def unvalidated(replica: Replica, constants: Constants) -> list[str]:
    """What no measured run has, published or the user's. Each widens the range."""
    return [*unbacked_part(replica, constants), *(each for each in features(replica) if not _backed(each, constants))]


def range_factor(replica: Replica, figure: Figure, constants: Constants) -> float:
    gaps, size = len(unvalidated(replica, constants)), replica.accelerators
    return float(
        ranges.range_factor(
            COLUMNS[figure], None, constants, accelerators=size, traits=traits(replica), unvalidated=gaps
        )
    )


def caveats(replica: Replica, constants: Constants, fleet_gaps: Iterable[str] = ()) -> list[str]:
    found = []
    if gaps := gap_words(replica, [*unvalidated(replica, constants), *fleet_gaps]):
        found.append(f"No measured serving run has {show.listing(gaps, 'or')}, so these figures are less sure.")
    if engine_of(replica).pipelines and (uneven := replica.pp * layers_share(replica) - 1) > _UNEVEN:
        found.append(
            f"{replica.model.body.layers} layers do not divide into {replica.pp} stages. They are timed as even, so "
            f"under full load a token may take {show.percent(uneven)} longer."
        )
    accelerator, wanted = replica.node.accelerator, replica.precision.arithmetic
    if native_format(accelerator, wanted) != wanted:
        used = native_format(accelerator, running_precision(replica).arithmetic)
        found.append(f"{accelerator.key} has no {wanted} arithmetic, so this is priced at its {used} rate.")
    return found


def assumptions(replica: Replica) -> Iterator[Assumption]:
    if replica.model.kind in ("encoder", "vision"):
        yield Assumption(
            "The model runs as a compiled graph, on inputs that are already decoded and on the accelerator."
        )
        return
    engine, kv = engine_of(replica), kv_precision(replica).name
    utilization = replica.gpu_memory_utilization or engine.memory_utilization
    share = show.percent(utilization)
    memory = {
        "everything": f"it uses {share} of the memory",
        "weights and cache": f"weights and cache take {share} of the memory",
        "cache": f"the cache takes {share} of the memory that is free",
    }
    whose = "The engine's" if replica.embeds else "The engine streams its answers, its"
    yield Assumption(
        f"{whose} KV cache is in {kv}, and {memory[engine.budget]}.",
        figures={"kv_precision": kv, "gpu_memory_utilization": utilization},
    )
    if engine.release and not replica.engine_version:
        release = engine.release
        yield Assumption(f"Its defaults are those of {engine.name} {release}.", figures={"engine_version": release})
    if tokens := media_tokens(replica.model, replica.media):
        yield Assumption(
            f"Images and audio add {tokens:,} tokens to each prompt. The host's time to decode them is left out.",
            figures={"media_tokens": tokens},
        )
    if replica.adapters:
        yield Assumption(
            "Every adapter stays loaded, adapts every projection, and is asked for as often as the others."
        )
    if replica.speculative_tokens:
        yield Assumption(
            "The drafter costs one layer and the head for each token, as EAGLE and multi-token prediction do."
        )
