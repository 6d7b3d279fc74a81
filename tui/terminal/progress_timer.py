"""Show progress and poll for Escape while a key handler blocks the event loop."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from textual.app import App

from convscope.engine.core.cancellation import CancelledError, use_progress_listener

_INITIAL_DELAY = 0.02  # seconds
_POLL_INTERVAL = 0.1  # seconds


class ProgressTimer:
    def __init__(self, app: App[Any], show_progress: Callable[[float, float], object]) -> None:
        """`show_progress` receives the completed fraction and the elapsed seconds."""
        self._app = app
        self._show_progress = show_progress
        self._start_time = 0.0
        self._next_poll_time = 0.0

    def monitor_progress(self) -> AbstractContextManager[None]:
        """Return a context in which progress is shown, and Escape cancels the work."""
        self._start_time = time.monotonic()
        self._next_poll_time = self._start_time + _INITIAL_DELAY
        return use_progress_listener(self._handle_progress)

    def _handle_progress(self, fraction: float) -> None:
        if (now := time.monotonic()) < self._next_poll_time:
            return
        self._next_poll_time = now + _POLL_INTERVAL
        poll_cancel_key = getattr(self._app._driver, "poll_cancel_key", None)
        if poll_cancel_key and poll_cancel_key():
            raise CancelledError
        if poll_cancel_key:
            self._show_progress(fraction, now - self._start_time)
