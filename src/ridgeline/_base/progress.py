"""Long work reports its progress, and what it has settled so far, to a caller that listens for them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[], None]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_previewer: ContextVar[Callable[[object], None] | None] = ContextVar("previewer", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Sends this thread's or task's progress to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def previewing(previewer: Callable[[object], None]) -> Iterator[None]:
    token = _previewer.set(previewer)
    try:
        yield
    finally:
        _previewer.reset(token)


def preview(answer: Callable[[], object]) -> None:
    """Offers an answer whose verdict is settled, before the reruns that add its advice."""
    if previewer := _previewer.get():
        previewer(answer())


def progress(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Yields a function to call after each of `total` pieces of work. With no total, only the time can be shown."""
    listener = _listener.get()
    return listener(label, total) if listener else nullcontext(lambda: None)
