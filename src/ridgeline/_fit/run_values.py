"""Everyday ways to write a run's settings, and names that look mistyped."""

import difflib
from collections.abc import Iterator

import numpy as np

from ridgeline._base.errors import suggest
from ridgeline._base.tables import InputTable, split_count
from ridgeline._fit.collectives import NETWORK_WORDS
from ridgeline._serving.engine.profiles import ENGINES, engine_key
from ridgeline._training.stacks import find_stack, stacks

_SPELLINGS = {
    "sharding": {"0": "none", "1": "zero1", "2": "zero2", "3": "zero3", "full_shard": "zero3", "no_shard": "none"},
    "recompute": {"true": "full", "yes": "full", "false": "none", "no": "none"},
    "outcome": {"finished": "ok", "completed": "ok", "success": "ok", "out of memory": "oom"},
    "precision": {f"torch.{name}": name for name in ("bfloat16", "float16", "float32")},
}


def _with_counts(table: InputTable, name: str) -> InputTable:
    """`8x H100` says how many, and so do nodes with the count in each. Beside nodes, `8x` is of one node."""
    if "accelerator" not in table and split_count(table.cell(0, name))[0]:  # GPUs: 8x H100
        table = table.with_text({"accelerator": table.text(name), name: [""] * len(table)})
    beside, parts = zip(*map(split_count, table.text("accelerator")), strict=True)
    if not any(beside) and "nodes" not in table:
        return table
    stated, nodes, per_node = (table.numbers(each, whole=True, minimum=1) for each in (name, "nodes", "per_node"))
    named = np.array(beside, np.float64)
    implied = np.where(np.isnan(nodes), named, nodes * np.where(np.isnan(per_node), named, per_node))
    if (unknown := np.isnan(stated) & np.isnan(implied) & ~np.isnan(nodes)).any():
        raise table.error(int(unknown.argmax()), "nodes", f"needs a column per_node or {name} beside it.")
    if (at_odds := np.isnan(nodes) & (stated % named > 0)).any():
        raise table.error(int(at_odds.argmax()), "accelerator", f"disagrees with {table.heading(name)}.")
    counts = np.where(np.isnan(stated), implied, stated)
    return table.with_text({"accelerator": parts, name: ["" if np.isnan(n) else f"{n:.0f}" for n in counts]})


def in_own_words(table: InputTable, settings: tuple[str, ...]) -> InputTable:
    respelled = {
        name: [words.get(cell.lower(), cell) for cell in table.text(name)]
        for name, words in _SPELLINGS.items()
        if name in table
    }
    count = next((name for name in ("accelerators", "ranks") if name in settings), None)
    return _with_counts(table.with_text(respelled), count) if count else table.with_text(respelled)


def unknown_software(table: InputTable) -> Iterator[str]:
    """An unknown stack or engine gets the generic profile, so that it can be calibrated."""
    stack_names = [name for stack in stacks().values() for name in (stack.name, *stack.aliases)]
    engine_names = [name for engine in ENGINES.values() for name in (engine.name, *engine.aliases)]
    for column, key, known in (
        ("stack", lambda name: find_stack(name).name, stack_names),
        ("engine", engine_key, engine_names),
    ):
        for name in list(dict.fromkeys(cell for cell in table.text(column) if cell and key(cell) not in known))[:5]:
            close = difflib.get_close_matches(key(name), known, n=1, cutoff=0.7)
            guess = f" Did you mean {close[0]}?" if close else ""
            yield f"{table.source}: the {column} {name[:60]!r} is unknown, and gets the generic profile.{guess}"


def unknown_links(table: InputTable) -> Iterator[str]:
    """A link may be named with its generation, as nvlink4 is."""
    for column, known in (("network", tuple(NETWORK_WORDS)), ("intra_link", ("nvlink", "pcie", "xgmi"))):
        for name in dict.fromkeys(cell.lower() for cell in table.text(column)):
            if name not in ("", "none", *known) and not (column == "intra_link" and name.startswith(known)):
                cause = f"the {column} {name[:60]!r} is unknown, so the node's own is used."
                yield f"{table.source}: {cause} {suggest(name[:60], known)}"


def without_broken_clocks(table: InputTable) -> InputTable:
    """A first token before its request is a load generator's lost timestamp, which spoils the run's duration too."""
    broken = table.numbers("ttft_ms") < 0
    spoiled = [name for name in ("ttft_ms", "output_tokens_per_s") if name in table and broken.any()]
    return table.with_text({name: np.where(broken, "", table.text(name)).tolist() for name in spoiled})


def broken_clocks(table: InputTable) -> Iterator[str]:
    if lines := [str(table.lines[row]) for row in np.flatnonzero(table.numbers("ttft_ms") < 0)]:
        where = f"line {lines[0]}" + (f" and {len(lines) - 1:,} more" if len(lines) > 1 else "")
        cause = f"{table.heading('ttft_ms')} is negative, so it and the throughput are not scored."
        yield f"{table.source}, {where}: {cause}"
