"""What a command leaves to its user."""

from collections.abc import Iterator, Sequence

from ridgeline._base.shell import spelled
from ridgeline._base.text import printable
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.launch.engines import node_flags
from ridgeline._serving.launch.refusals import start_refusal
from ridgeline._serving.launch.server import DRAFT_MODEL, PoolServers
from ridgeline._spec.models.checkpoint import chat_checkpoint

_ADAPTER_FLAGS = {"vllm": "--lora-modules", "sglang": "--lora-paths", "trtllm": "lora_config", "llamacpp": "--lora"}


def _checkpoint_note(pool: PoolServers) -> str:
    name, precision = pool.asked or "the model", pool.replica.precision.name
    if pool.replica.engine == "llamacpp":
        return f"For {pool.checkpoint}, name a GGUF file of {name} in {precision}."
    if pool.loads_as_priced:
        return f"For {pool.checkpoint}, give the model's folder or Hugging Face id."
    return f"For {pool.checkpoint}, name a checkpoint of {name} in {precision}."


def _additions(pool: PoolServers) -> Iterator[str]:
    replica = pool.replica
    if replica.adapters:
        flag = _ADAPTER_FLAGS[replica.engine]
        yield f"Name your {replica.adapters} adapters, of rank {replica.lora_rank} at most, in {flag}."
    if replica.engine == "llamacpp" and (replica.media.images or replica.media.audio_s):
        yield "Add the encoder's GGUF file with --mmproj."
    if replica.engine == "trtllm" and replica.embeds:
        yield "This command serves answers: start the engine's server for embeddings in its place."


def missing(pools: Sequence[PoolServers]) -> Iterator[str]:
    """Until these are seen to, the fleet that was priced does not start."""
    pool = pools[-1]
    yield from filter(None, (start_refusal(each.replica, each.role) for each in pools))
    if pool.checkpoint != pool.asked:
        yield _checkpoint_note(pool)
    if pool.replica.speculative_tokens:
        yield f"Name your {DRAFT_MODEL}."
    if (cache := pool.replica.kv_precision) and cache.bits not in (8, 16) and pool.replica.engine != "llamacpp":
        yield f"Set the KV cache to {cache.name}, if the engine has such a format."
    yield from _additions(pool)
    if pool.role:
        yield "Put the engine's prefill/decode proxy in front of the two pools."


def by_hand(pools: Sequence[PoolServers]) -> Iterator[str]:
    """What a manifest sets, and a command cannot."""
    engine = pools[0].replica.engine
    for pool in (each for each in pools if each.nodes > 1):
        flags = " ".join(spelled(node_flags(engine, pool.nodes, "RANK", "FIRST_HOST") | {"--headless": False}))
        yield f"A {f'{pool.role} ' if pool.role else ''}replica spans {pool.nodes} hosts."
        yield f"On each, add {flags}." if flags else "Start it with the engine's multi-node launcher."
        yield from ["On all but the first, also add --headless."] if engine == "vllm" else []
    if pools[0].role and engine == "vllm":
        yield "Set VLLM_NIXL_SIDE_CHANNEL_HOST and VLLM_NIXL_SIDE_CHANNEL_PORT for each."


def reminders(pools: Sequence[PoolServers]) -> Iterator[str]:
    pool, engine = pools[-1], pools[-1].replica.engine
    if pool.replica.engine_version and (release := ENGINES[engine].release):
        yield f"These are the flags of release {release}, and {pool.replica.engine_version} may spell some otherwise."
    if chat := chat_checkpoint(pool.checkpoint, pool.replica.model.name):
        yield f"A base model. For chat: {chat}."
    if pool.longest_tokens < pool.context_tokens and engine != "llamacpp":
        yield f"Raise the length if a request can be over {pool.longest_tokens:,} tokens."
    if pool.prioritized:
        ordered = engine in ("vllm", "sglang")
        yield "The gateway sets each request's priority." if ordered else "The gateway must queue by priority."


def as_comments(notes: Sequence[str]) -> list[str]:
    """A name with a line break in it stays inside its comment."""
    return [f"# {' '.join(printable(note).split())}" for note in dict.fromkeys(notes)]
