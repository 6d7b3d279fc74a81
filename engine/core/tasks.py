"""Cooperative tasks: long computations that run a few steps at a time, between key presses.

A computation is a generator that yields before each step. Tasks share the main thread, because
NumPy's small operations would make threads contend for the interpreter lock.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import NamedTuple, cast, overload

from convscope.engine.core.cancellation import (
    CancelledError,
    check_cancellation,
    disable_cancellation,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.reporting import ReportProgress

NO_DEADLINE = math.inf
_TIME_SLICE = 0.006  # seconds that one call of `Task.advance` runs for
_THREAD_POLL_INTERVAL = 0.002  # seconds
_REPORT_INTERVAL = 0.25  # seconds between progress reports


class StepProgress(NamedTuple):
    """What a generator may yield before a step. `Task` ignores any other yielded value."""

    fraction: float  # of the computation that is complete, from 0 to 1
    is_long: bool = False  # the next step takes several milliseconds or more


class Task[Result]:
    """A computation that can be suspended between steps, with its result or error."""

    @overload
    def __init__(self, steps: Generator[object, None, Result]) -> None: ...

    @overload
    def __init__(self: Task[None], steps: Iterator[object]) -> None: ...

    def __init__(self, steps: Iterator[object]) -> None:
        """`steps` yields before each step, and its return value becomes `result`."""
        self.is_done = False
        self.error: Exception | None = None
        self._steps = steps
        self._result: Result | None = None
        self._progress: StepProgress | None = None  # None until the first step
        self._reported_at = time.monotonic()

    @property
    def progress(self) -> float:
        """The last fraction that the computation reported, from 0 to 1."""
        return self._progress.fraction if self._progress else 0

    @property
    def result(self) -> Result:
        """The return value of a task that is done. A failed task raises its `error` instead."""
        if self.error:
            raise self.error
        assert self.is_done
        return cast("Result", self._result)

    @property
    def error_message(self) -> str:
        """The text of `error`, or an empty string."""
        return str(self.error or "")

    def run_step(self) -> None:
        """Run to the next yield. An exception ends the task, and is stored and raised."""
        if self.is_done:
            return
        try:
            value = next(self._steps)
        except StopIteration as stop:
            self._result = stop.value
            self.is_done = True
        except Exception as error:
            self.error = error
            self.is_done = True
            raise
        else:
            self._progress = (
                value if isinstance(value, StepProgress) else StepProgress(self.progress)
            )

    def run_until(self, deadline: float) -> bool:
        """Run in the foreground until `deadline`, a `time.monotonic` value. Return `is_done`.

        A long step starts only under NO_DEADLINE. Raises the task's error, or `CancelledError` from
        the cancellation point between two steps, after which the task can be resumed.
        """
        while not self.is_done:
            if self._progress:
                if deadline != NO_DEADLINE and (
                    self._progress.is_long or time.monotonic() >= deadline
                ):
                    return False
                check_cancellation(self._progress.fraction)
            self.run_step()
        if self.error:
            raise self.error
        return True

    def wait(self) -> Result:
        """Run to the end and return `result`."""
        self.run_until(NO_DEADLINE)
        return self.result

    def advance(self, seconds: float = _TIME_SLICE) -> bool:
        """Run in the background for `seconds`, long steps included, without cancellation.

        Return whether the task is done or a progress report is due. A `ConvscopeError` is only
        stored in `error`; any other exception is also raised.
        """
        deadline = time.monotonic() + seconds
        with disable_cancellation(), suppress(ConvscopeError):
            while not self.is_done and time.monotonic() < deadline:
                self.run_step()
        if not self.is_done and time.monotonic() - self._reported_at < _REPORT_INTERVAL:
            return False
        self._reported_at = time.monotonic()
        return True

    def cancel(self) -> None:
        """End an unfinished task with the error `CancelledError`, and close its generator."""
        if not self.is_done:
            self.error = CancelledError()
            self.is_done = True
            if isinstance(self._steps, Generator):
                self._steps.close()


def start_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call `function` on a new thread, and return the future of its result or exception."""
    future = Future[Result]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # raised again on the polling thread
            future.set_exception(error)

    # A daemon thread, unlike an executor's, does not delay exit while it is blocked.
    threading.Thread(target=run_function, daemon=True).start()
    return future


def poll_future[Result](future: Future[Result]) -> Generator[StepProgress, None, Result]:
    """Return the result of `future`. Each step waits briefly for it."""
    while not future.done():
        yield StepProgress(1, is_long=True)
        wait([future], _THREAD_POLL_INTERVAL)
    return future.result()


def run_in_thread[Result](
    function: Callable[[ReportProgress], Result],
) -> Generator[StepProgress, None, Result]:
    """Adapt a blocking `function`, such as a file reader, to `Task`. Each step polls its thread.

    `function` receives a progress callback, which raises `CancelledError` after `cancel`.
    """
    fraction = 0.0
    is_closed = False

    def report_progress(new_fraction: float) -> None:
        nonlocal fraction
        if is_closed:
            raise CancelledError
        fraction = new_fraction

    future = start_thread(lambda: function(report_progress))
    try:
        yield StepProgress(0)
        while not wait([future], _THREAD_POLL_INTERVAL).done:
            yield StepProgress(fraction)
    finally:
        is_closed = True
    return future.result()
