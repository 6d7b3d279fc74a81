"""A cancelable progress dialog, shown while a large file is read or a large edit is computed."""

import time
from collections.abc import Callable
from typing import NamedTuple

from convscope.engine.core.cancellation import use_progress_listener
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import ReportProgress
from convscope.engine.core.tasks import NO_DEADLINE, Task, run_in_thread
from convscope.tui.dialogs.base import Dialog, KeyHints, as_next_dialog, draw_box
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.table import format_bar

_MAX_BLOCKING_SECONDS = 0.25  # for work that has not reported any progress


class DeferredInput(NamedTuple):
    text: str  # a key's name, or the pasted text
    is_paste: bool = False


class ProgressDialog[Result](Dialog):
    tick_interval = 0.04

    def __init__(
        self,
        title: str,
        work: Callable[[ReportProgress], Result],
        on_done: Callable[[Result], object],
        defers_input: bool = False,
    ) -> None:
        """Run `work` on a thread with a progress callback, then pass its result to `on_done`.

        With `defers_input`, keys and pastes are kept for afterwards, instead of being ignored.
        """
        self._title = title
        self._on_done = on_done
        self._defers_input = defers_input
        self.deferred_inputs: list[DeferredInput] = []  # the controller handles them once it closes
        self._task = Task(run_in_thread(work))
        self._task.run_step()  # starts the thread

    def tick(self) -> Dialog | None:
        self._task.run_step()
        return as_next_dialog(self._on_done(self._task.result)) if self._task.is_done else self

    def wait(self, timeout: float) -> Dialog | None:
        """Tick until the work ends, or has reported progress and taken `timeout` seconds."""
        start_time = time.monotonic()
        while (dialog := self.tick()) is self:
            max_seconds = timeout if self._task.progress else _MAX_BLOCKING_SECONDS
            if time.monotonic() - start_time >= max_seconds:
                break
        return dialog

    def handle_key(self, key: str) -> Dialog | None:
        is_quit = key == "q" and not self.deferred_inputs  # a later q may be a prompt's text
        if key != "escape" and not is_quit:
            return self._defer_input(DeferredInput(key))
        self._task.cancel()
        self.deferred_inputs = [DeferredInput(key)] if is_quit else []
        return None

    def handle_paste(self, text: str) -> Dialog:
        return self._defer_input(DeferredInput(text, is_paste=True))

    def _defer_input(self, deferred_input: DeferredInput) -> Dialog:
        if self._defers_input:
            self.deferred_inputs.append(deferred_input)
        return self

    def draw(self, canvas: Canvas) -> None:
        fraction = self._task.progress
        content = draw_box(canvas, self._title, 50, 1)
        content.draw_text(0, 0, f"{fraction:4.0%} {format_bar(fraction, 45)}", canvas.palette.key)

    def get_key_hints(self) -> KeyHints:
        return [("esc", _("cancel"))]


def run_with_progress[Result](
    title: str, work: Callable[[], Result], on_done: Callable[[Result], object], timeout: float
) -> Dialog | None:
    """Call `on_done(work())`, and return its dialog if it has one.

    If `work` outlasts `timeout` seconds, return a `ProgressDialog`, which finishes it.
    `work` runs on a thread, so it must not change the app's state.
    """
    if timeout == NO_DEADLINE:
        return as_next_dialog(on_done(work()))

    def run_work(report_progress: ReportProgress) -> Result:
        with use_progress_listener(report_progress):
            return work()

    return ProgressDialog(title, run_work, on_done, defers_input=True).wait(timeout)
