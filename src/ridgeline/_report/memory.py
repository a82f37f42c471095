"""The `memory` command's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ridgeline._base import show
from ridgeline._base.rerun import Settings
from ridgeline._base.units import GIB
from ridgeline._cost.traits import trait_words
from ridgeline._plan.model_memory import Holder, PipelineOutline, Weights
from ridgeline._report.canvas import canvas_text
from ridgeline._report.render.document import Block, Bullets, Code, Document, Facts, Paragraph, Section, Table
from ridgeline._spec.diffusion_model import Embedders
from ridgeline._spec.model import Attention, Experts, FeedForward, Recurrent
from ridgeline._spec.model import Block as ModelBlock
from ridgeline._spec.precision import PRECISIONS

_ITEMS = {
    "weights": "Weights",
    "text_encoders": "Text encoders",
    "vae": "VAE decoder",
    "cache": "KV cache and state",
    "gradients": "Gradients",
    "optimizer": "Optimizer state",
    "activations": "Activations",
    "logits": "Logits",
    "buffers": "Buffers",
    "allocator": "Allocator's slack",
    "runtime": "Runtime reserve",
}


@dataclass(frozen=True)
class BlockCount:
    kind: str
    count: int


@dataclass(frozen=True)
class ModelOutline:
    layers: int
    hidden: int
    blocks: list[BlockCount]
    encoder_parameters: int | None
    vision_parameters: int | None
    quantizes_experts_only: bool


@dataclass(frozen=True)
class FittingChange:
    flag: str
    settings: Settings  # the same, as arguments
    needed: int  # of the first accelerator named


@dataclass(frozen=True, kw_only=True)
class MemoryAnswer:
    """A figure is None where it depends on a shape, and only a count of parameters is known."""

    model: str
    architecture: str | None
    parameters: int
    active_parameters: int
    outline: ModelOutline | None
    pipeline: PipelineOutline | None
    precision: str
    ideal_weights_bytes: float
    weights_bytes: float
    scales_bytes: float
    unquantized_bytes: float
    kv_bytes_per_token: float | None
    context_tokens: int | None
    sequences: int
    sequence_cache_bytes: dict[str, float] | None
    inference_bytes: dict[str, float | None]
    inference_total_bytes: float  # of the items that are known
    training_precision: str
    training_bytes: dict[str, float | None]
    training_total_bytes: float
    reference_accelerator: str  # on which the two budgets are drawn up
    fewest_to_train: int
    precisions: list[Weights]
    accelerators: list[Holder]
    as_loaded: list[Holder]  # the same, where an engine would narrow an fp32 checkpoint to 16 bits
    whole_catalog: bool  # no hardware was named
    beyond_one_node: list[str]
    changes: list[FittingChange]
    next_commands: list[str]
    assumptions: list[str]


def _gib(size_bytes: float) -> str:
    """Two decimals, so that the gap between GB and GiB shows."""
    return f"{size_bytes / GIB:,.2f} GiB" if size_bytes >= GIB / 100 else "<0.01 GiB"


def _count_text(holder: Holder, beyond_one_node: bool) -> str:
    provisos = ["more than one node"] if beyond_one_node else []
    provisos += [f"with {trait_words(holder.divides_cache_by)}"] if holder.divides_cache_by else []
    return f"{holder.needed:,} {holder.accelerator}" + (f" ({', '.join(provisos)})" if provisos else "")


def _verdict(answer: MemoryAnswer) -> str:
    holders, size = answer.accelerators, f"{show.size(answer.weights_bytes)} ({_gib(answer.weights_bytes)})"
    weights = (
        f"{answer.model} {'in' if answer.precision in PRECISIONS else 'at'} {answer.precision} is {size} of weights"
    )
    if answer.outline is None:
        load = "before any cache or activations"
    elif answer.pipeline:
        canvas = answer.pipeline.canvas
        made = f"{show.plural(answer.sequences, 'clip' if canvas.frames > 1 else 'image')} of {canvas_text(canvas)}"
        second = "a second such transformer, " if answer.pipeline.transformers > 1 else ""
        load = f"with {second}its text encoders, its VAE and {made}"
    elif answer.context_tokens is None:
        load = f"with {show.plural(answer.sequences, 'image')}"
    else:
        load = f"with {show.plural(answer.sequences, 'sequence')} of {answer.context_tokens:,} tokens"
    if answer.whole_catalog:
        single = sum(holder.needed == 1 for holder in holders)
        return f"{weights}; {load}, {single or 'none'} of the {len(holders)} listed accelerators can hold it alone."
    counts = [_count_text(holder, holder.accelerator in answer.beyond_one_node) for holder in holders if holder.needed]
    if not counts:
        return f"{weights}; {load}, no number of {show.listing((h.accelerator for h in holders), 'or')} holds it."
    return f"{weights}; {load}, it takes {show.listing(counts, 'or')}."


def _as_loaded_sentence(answer: MemoryAnswer) -> str:
    if not answer.as_loaded:
        return ""
    if answer.whole_catalog:
        held = f"{sum(holder.needed == 1 for holder in answer.as_loaded) or 'none'} can"
    else:
        counts = [f"{each.needed:,} {each.accelerator}" for each in answer.as_loaded if each.needed]
        held = f"it takes {show.listing(counts, 'or')}" if counts else "none holds it"
    return f" An engine loads it in 16 bits, and then {held}."


def block_name(block: ModelBlock) -> str:
    match layer := block.sublayer:
        case Attention():
            kind = "latent" if layer.latent_dim else "multi-head" if layer.kv_heads == layer.heads else "grouped"
            details = [f"{layer.heads} heads" + (f", {layer.kv_heads} for KV" if kind == "grouped" else "")]
            if layer.window:
                details.append(f"{'chunks' if layer.chunked else 'window'} of {layer.window:,}")
            if layer.compression:
                details.append(f"older tokens pooled by {layer.compression}")
            if layer.top_k:
                details.append(f"sparse top {layer.top_k:,}")
            if layer.reuses_cache:
                details.append("reused cache")
            return f"{'cross' if layer.cross else kind} attention ({', '.join(details)})"
        case Experts():
            return f"experts ({layer.top_k} of {layer.experts}{', and shared' if layer.shared_width else ''})"
        case FeedForward():
            return f"{'gated ' if layer.gated else ''}MLP (width {layer.width:,})"
        case Embedders():
            return "embeddings and output"
    return "recurrent layer" if isinstance(layer, Recurrent) else "convolution"


def _model_section(answer: MemoryAnswer, outline: ModelOutline) -> Section:
    sparse = answer.active_parameters != answer.parameters
    active = f", {show.count(answer.active_parameters)} active" if sparse else ""
    towers = {"Encoder": outline.encoder_parameters, "Vision tower": outline.vision_parameters}
    facts = [
        ("Type", f"{answer.architecture}, {outline.layers} layers of width {outline.hidden:,}"),
        ("Parameters", f"{answer.parameters:,}{active}"),
        ("Blocks", "\n".join(f"{block.count} x {block.kind}" for block in outline.blocks)),
        *((name, f"{show.count(size)} of those parameters") for name, size in towers.items() if size),
    ]
    if pipeline := answer.pipeline:
        passes = ", twice under guidance" if pipeline.passes > 1 else ""
        facts.append(
            ("Tokens", f"{pipeline.latent_tokens:,} latent and {pipeline.canvas.text_tokens:,} of text{passes}")
        )
        facts.append(("Text encoders", f"{show.count(pipeline.text_encoder_parameters)} parameters more"))
    return Section("Model", [Facts(facts)])


def _weights_section(answer: MemoryAnswer) -> Section:
    rows = [
        (w.precision, f"{w.bits:g}", show.size(w.ideal_bytes), show.size(w.weights_bytes), _gib(w.weights_bytes))
        for w in answer.precisions
    ]
    adds = "Stored adds a format's scales and zero points"
    if answer.outline:
        spared = "all but the routed experts" if answer.outline.quantizes_experts_only else "embeddings, head and norms"
        adds += f", and keeps {spared} in 16 bits unless the checkpoint stores them otherwise"
    if answer.scales_bytes:
        kept = f" and {show.size(answer.unquantized_bytes)} for those parts" if answer.unquantized_bytes else ""
        adds += f": in {answer.precision}, {show.size(answer.scales_bytes)} of scales{kept}"
    note = f"{adds}. Fewer bits say nothing about answer quality: test the quantized model on your own task."
    return Section("Weights", [Table(("Precision", "Bits", "Ideal", "Stored", "In GiB"), rows), Paragraph(note)])


def _cache_facts(cache_bytes: dict[str, float], bytes_per_token: float) -> Facts:
    parts = {
        "full": ("Full attention", f"at {show.size(bytes_per_token)} a token"),
        "window": ("Windows", "which stops growing at the window"),
        "indexer": ("Indexer", "in fp8"),
        "cross": ("Cross attention", "for the encoder's output"),
        "state": ("State", "whatever the context"),
    }
    held = [(*parts[part], size) for part, size in cache_bytes.items() if size]
    return Facts([(label, f"{show.size(size)} a sequence, {how}") for label, how, size in held])


def _items_section(answer: MemoryAnswer) -> Section:
    columns = answer.inference_bytes, answer.training_bytes

    def cell(items: dict[str, float | None], name: str) -> str:
        size = items.get(name, 0)
        return show.UNKNOWN if size is None else _gib(size) if size else "-"

    absent = ("cache", "logits") if answer.pipeline else ("text_encoders", "vae")
    rows = [(label, *(cell(items, name) for items in columns)) for name, label in _ITEMS.items() if name not in absent]
    at_least = "" if answer.outline else ">"
    totals = [at_least + _gib(size) for size in (answer.inference_total_bytes, answer.training_total_bytes)]
    heads = ("Item", f"To run in {answer.precision}", f"To train in {answer.training_precision}")
    blocks: list[Block] = [Table(heads, [*rows, ("Total", *totals)], [len(rows)])]
    if answer.sequence_cache_bytes and answer.kv_bytes_per_token is not None:
        blocks.append(_cache_facts(answer.sequence_cache_bytes, answer.kv_bytes_per_token))
    if answer.pipeline and answer.pipeline.offload != "none":
        blocks.append(Paragraph("Offloaded, the parts take turns. This is the turn that holds most."))
    if answer.fewest_to_train > 1:
        fewest = f"{answer.fewest_to_train:,} {answer.reference_accelerator}"
        blocks.append(Paragraph(f"In training, weights, gradients and optimizer state alone fill {fewest}."))
    return Section("What the weights leave out", blocks)


def _named_holders(holders: Sequence[Holder]) -> list[Block]:
    rows = [
        (
            holder.accelerator,
            show.gib(holder.memory_bytes),
            f"{holder.needed:,}" if holder.needed else "-",
            show.gib(holder.used_bytes) if holder.needed else "-",
            f"{holder.computes_in}, {'native' if holder.native else 'after converting'}",
        )
        for holder in holders
    ]
    return [Table(("Accelerator", "Memory", "Needed", "Used of each", "Computes in"), rows)]


def _all_holders(precision: str, holders: Sequence[Holder]) -> list[Block]:
    ordered = sorted(holders, key=lambda holder: (not holder.needed, holder.needed, holder.memory_bytes))
    starred = any(holder.native for holder in holders)

    def name(holder: Holder) -> str:
        return f"{holder.accelerator}*" if starred and not holder.native else holder.accelerator

    rows = [
        (f"{needed:,}" if needed else "-", ", ".join(map(name, alike)))
        for needed, alike in groupby(ordered, key=lambda holder: holder.needed)
    ]
    converts = f"in {precision} natively, and converts the weights as it reads them."
    note = f"* Does not compute {converts}" if starred else f"None of them computes {converts}"
    if any(holder.divides_cache_by for holder in holders):
        note += " Some counts need data-parallel attention or a pipeline; --on says which."
    return [Table(("Needed", "Accelerators, smallest first"), rows), Paragraph(note)]


def _advice(answer: MemoryAnswer) -> list[Block]:
    commands = Code("\n".join(answer.next_commands))
    if answer.outline is None:
        missing = "The cache and the activations depend on a model's shape. Name one, or give its config.json:"
        return [Paragraph(missing), commands]
    first = answer.accelerators[0].accelerator
    changes = [f"{change.flag} brings it to {change.needed:,} {first}." for change in answer.changes]
    further = Paragraph("To size a fleet for your traffic, or to find a training layout that shards and recomputes:")
    return [Bullets(changes), further, commands] if changes else [further, commands]


def memory_document(answer: MemoryAnswer) -> Document:
    holders = answer.accelerators
    holding = _all_holders(answer.precision, holders) if answer.whole_catalog else _named_holders(holders)
    sections = [_model_section(answer, answer.outline)] if answer.outline else []
    sections += [
        _weights_section(answer),
        _items_section(answer),
        Section("What holds it, to run", holding),
        Section("What to do", _advice(answer)),
        Section("Assumptions", [Bullets(answer.assumptions)]),
    ]
    return Document(_verdict(answer) + _as_loaded_sentence(answer), sections)
