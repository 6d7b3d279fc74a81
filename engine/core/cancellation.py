"""Cancellation points: where a blocking computation reports its progress and can be cancelled."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from convscope.engine.core.reporting import ReportProgress

_listener: ContextVar[ReportProgress | None] = ContextVar("listener", default=None)


class CancelledError(Exception):
    """The user cancelled the computation. A reader that catches `Exception` must re-raise it."""


@contextmanager
def use_progress_listener(listener: ReportProgress) -> Iterator[None]:
    """Send progress to `listener` within this context. It cancels by raising `CancelledError`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def disable_cancellation() -> AbstractContextManager[None]:
    """Return a context in which cancellation points do nothing."""
    return use_progress_listener(lambda fraction: None)


def has_progress_listener() -> bool:
    return _listener.get() is not None


def check_cancellation(fraction: float) -> None:
    """Report that `fraction` of the work is complete. Raises if the listener cancels."""
    if listener := _listener.get():
        listener(fraction)


def iter_with_progress[Element](items: Collection[Element]) -> Iterator[Element]:
    """Yield `items`, with a cancellation point before each."""
    for index, item in enumerate(items):
        check_cancellation(index / len(items))
        yield item
