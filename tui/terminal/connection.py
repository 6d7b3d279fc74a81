"""Terminal output with flow control, for links with high latency or low bandwidth."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

from textual import events
from textual.app import App

from convscope.engine.core.arrays import Pair

_CURSOR_QUERY = "\x1b[H\x1b[6n"
_QUERY_INTERVAL = 1200  # bytes
_MAX_UNACKNOWLEDGED = 4000  # bytes, in addition to the bandwidth-delay product
_REPLY_TIMEOUT = 3.0  # seconds; a reply can be lost, for example on suspend
_TARGET_UTILIZATION = 0.85  # of the estimated bandwidth, so that an overestimate builds no queue
_SLOW_BANDWIDTH = 200_000  # bytes per second
_MAX_SEND_TIME = 0.05  # seconds of transmission per write


class TerminalReply(events.Event):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text


class _PendingQuery(NamedTuple):
    send_time: float
    size: int  # bytes sent since the previous query
    frame_size: int  # bytes sent in the same write as this query


class TerminalConnection:
    """Writes changed cells directly to the terminal, and detects congestion.

    Textual repaints a changed line from its widget's left edge, on a 60 Hz timer. Writing only the
    changed cells takes a fraction of the bytes, and adds no delay.

    SSH buffers all output, so frames would queue up on a slow link. A cursor position query is
    therefore sent periodically, and its reply acknowledges all earlier output. The difference in
    reply time between large and small frames gives the bandwidth. There is no waiting for a
    terminal that has never replied.
    """

    def __init__(self, app: App[Any]) -> None:
        self._app = app
        self._bytes_since_query = 0
        self._remaining_probes = 5  # small frames left to time, for the round-trip estimate
        self._pending_queries: deque[_PendingQuery] = deque(maxlen=256)
        self._last_reply_time: float | None = None
        self._bandwidth_samples: deque[float] = deque(maxlen=5)  # bytes per second
        self._round_trip_time = math.inf
        self._busy_until = 0.0

    @property
    def _bandwidth(self) -> float:
        from statistics import median

        return median(self._bandwidth_samples) if self._bandwidth_samples else math.inf

    @property
    def byte_budget(self) -> float:
        """The number of bytes per write that keeps the input latency low."""
        return max(self._bandwidth * _MAX_SEND_TIME, _QUERY_INTERVAL * 1.25)

    @property
    def is_slow(self) -> bool:
        return self._bandwidth < _SLOW_BANDWIDTH

    def send(self, text: str) -> None:
        """Write `text` to the terminal, and append a cursor position query if one is due."""
        driver = self._app._driver
        if not text or driver is None or driver.is_headless:
            return
        now = time.monotonic()
        size = len(text.encode())
        self._busy_until = max(self._busy_until, now) + size / self._bandwidth / _TARGET_UTILIZATION
        self._bytes_since_query += size
        is_probe = (
            self._remaining_probes > 0 and size < _QUERY_INTERVAL / 2 and not self._pending_queries
        )
        if self._bytes_since_query >= _QUERY_INTERVAL or is_probe:
            self._pending_queries.append(_PendingQuery(now, self._bytes_since_query, size))
            text += _CURSOR_QUERY
            self._bytes_since_query = 0
            if is_probe:
                self._remaining_probes -= 1
        driver.write(text)
        driver.flush()

    def get_cell_size(self) -> Pair | None:
        """Return a terminal cell's (width, height) in pixels, or None if unknown."""
        read_cell_size = getattr(self._app._driver, "read_cell_size", None)
        return read_cell_size() if read_cell_size else None

    def set_exit_sequence(self, sequence: str) -> None:
        """Set the escape sequence sent before the screen is restored on exit or suspend."""
        driver: Any = self._app._driver
        driver.exit_sequence = sequence

    def restore_screen(self) -> None:
        """Restore the shell's screen, without waiting for pending replies."""
        if leave_screen := getattr(self._app._driver, "leave_screen", None):
            leave_screen()

    def record_reply(self) -> None:
        """Acknowledge the oldest query, and update the latency and bandwidth estimates."""
        now = time.monotonic()
        if self._pending_queries:
            query = self._pending_queries.popleft()
            self._round_trip_time = min(self._round_trip_time, now - query.send_time)
            transfer_start = max(
                query.send_time + self._round_trip_time, self._last_reply_time or 0
            )
            if query.frame_size >= _QUERY_INTERVAL and now > transfer_start:
                self._bandwidth_samples.append(query.frame_size / (now - transfer_start))
        self._last_reply_time = now

    @property
    def is_awaiting_reply(self) -> bool:
        """Whether a reply is pending, which the shell would receive if the app exited."""
        while (
            self._pending_queries
            and time.monotonic() - self._pending_queries[0].send_time > _REPLY_TIMEOUT
        ):
            self._pending_queries.popleft()
        return self._last_reply_time is not None and bool(self._pending_queries)

    @property
    def is_congested(self) -> bool:
        """Whether earlier output is still queued, so that the next frame should wait."""
        writer = getattr(self._app._driver, "_writer_thread", None)
        if writer and writer._queue.qsize() > 1:
            return True
        if not self.is_awaiting_reply:
            return False
        in_flight = (
            min(self._bandwidth * self._round_trip_time, 10 * _MAX_UNACKNOWLEDGED)
            if self._bandwidth_samples
            else 0
        )
        unacknowledged_bytes = sum(query.size for query in self._pending_queries)
        return (
            time.monotonic() < self._busy_until
            or unacknowledged_bytes > _MAX_UNACKNOWLEDGED + in_flight
        )
