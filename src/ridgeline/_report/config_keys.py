"""The keys of another tool's config, as its own files spell them."""

from collections.abc import Iterable, Iterator, Sequence

from ridgeline._report.render.document import Block, Bullets, Paragraph
from ridgeline._spec.config_facts import ConfigKey, UnpricedKey


def value_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def key_text(key: ConfigKey) -> str:
    """As the file would have it."""
    if key.key.startswith("--"):
        return (
            {True: key.key, False: f"no {key.key}"}[key.value] if type(key.value) is bool else f"{key.key} {key.value}"
        )
    return f"{key.key}: {value_text(key.value)}"


def some_of(items: Iterable[str], letters: int) -> str:
    """As many as there is room for, and at least one."""
    every, shown = list(dict.fromkeys(items)), list[str]()
    for item in every:
        if shown and len(", ".join([*shown, item])) > letters - len(" and 10 more"):
            break
        shown.append(item)
    return ", ".join(shown) + (f" and {len(every) - len(shown)} more" if every[len(shown) :] else "")


def unpriced_text(key: UnpricedKey) -> str:
    return key_text(key) + (f" (priced as {key.priced_as})" if key.priced_as else "")


def unread_blocks(unpriced: Sequence[UnpricedKey], harmless: Sequence[str]) -> Iterator[Block]:
    if unpriced:
        yield Paragraph("Not priced:")
        yield Bullets([unpriced_text(key) for key in unpriced])
    if harmless:
        yield Paragraph(f"No bearing on memory or speed: {', '.join(harmless)}.")
