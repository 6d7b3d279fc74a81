"""Writes autosaves and progress on a background thread, so that a slow disk never blocks input."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from convscope.engine.core.errors import get_out_of_memory_message

DEBOUNCE_SECONDS = 0.2  # a burst of edits is written once


class _PendingWrite(NamedTuple):
    write: Callable[[], object]
    holds_user_data: bool


class BackgroundWriter:
    """A write that fails stays pending, and is retried at each flush."""

    def __init__(
        self, on_failure: Callable[[str], object], delay: float = DEBOUNCE_SECONDS
    ) -> None:
        self.last_error: str | None = None  # of the latest flush
        self._delay = delay
        self._on_failure = on_failure  # called from any thread, when writes start failing
        self._pending: dict[object, _PendingWrite] = {}
        self._timer: threading.Timer | None = None
        self._pending_lock = threading.Lock()
        self._flush_lock = threading.Lock()

    @property
    def is_failing(self) -> bool:
        return self.last_error is not None

    @property
    def unwritten_keys(self) -> set[object]:
        """The keys of the pending writes that hold user data."""
        with self._pending_lock:
            return {key for key, entry in self._pending.items() if entry.holds_user_data}

    def schedule(
        self, key: object, write: Callable[[], object], holds_user_data: bool = True
    ) -> None:
        """Schedule `write`, replacing any pending write for `key`.

        `holds_user_data` is false if dropping the write would lose nothing that the user made.
        """
        with self._pending_lock:
            self._pending[key] = _PendingWrite(write, holds_user_data)
        self.start_timer()

    def start_timer(self) -> None:
        """Flush any pending writes after the delay, unless the timer is already running."""
        with self._pending_lock:
            if self._pending and self._timer is None:
                self._timer = threading.Timer(self._delay, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def stop_timer(self) -> None:
        """Keep the pending writes until the next `schedule`, `start_timer` or `flush`."""
        with self._pending_lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None

    def flush(self) -> bool:
        """Run all pending writes now. Return whether all of them succeeded."""
        with self._flush_lock:
            self.stop_timer()
            with self._pending_lock:
                pending = dict(self._pending)
            errors = [error for item in pending.items() if (error := self._write(*item))]
            was_failing = self.is_failing
            self.last_error = errors[0] if errors else None
            if errors and not was_failing:
                self._on_failure(errors[0])
            return not errors

    def _write(self, key: object, entry: _PendingWrite) -> str | None:
        try:
            entry.write()
        except Exception as error:  # one failure must not block the other writes
            return (
                get_out_of_memory_message()
                if isinstance(error, MemoryError)
                else str(error) or repr(error)
            )
        with self._pending_lock:
            if self._pending[key] is entry:
                del self._pending[key]
        return None
