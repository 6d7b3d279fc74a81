"""Runs the tasks that missed a frame's deadline, between key presses."""

import time

from convscope.engine.core.tasks import NO_DEADLINE, Task
from convscope.tui.state.editor import SceneEditor
from convscope.tui.views.shared.frame import Frame

FRAME_TIMEOUT = 0.005  # seconds that the app's frames wait for the forward pass
_PROGRESS_DELAY = 0.3  # seconds of waiting after which the footer shows progress


class FrameScheduler:
    """The view's pending tasks run first, and then the validation of the editor's scene."""

    def __init__(self, editor: SceneEditor) -> None:
        self._editor = editor
        self._view_tasks: list[Task[object]] = []
        self._validation_tasks: list[Task[object]] = []
        self._waiting_since: float | None = None
        self._was_view_waiting = False
        self._frame: Frame | None = None  # keeps the arrays on screen in memory
        self.progress = 0.0

    def validate_scene(self) -> None:
        """Drop the last frame's tasks, and revert any edit that is known by now to fail."""
        if not self._was_view_waiting:
            self._waiting_since = None
            self.progress = 0
        self._view_tasks = []
        task = self._editor.validate_pending_edits(
            NO_DEADLINE if self._editor.timeout == NO_DEADLINE else 0
        )
        self._validation_tasks = [task] if task else []

    def begin_frame(self) -> Frame:
        """Return a frame whose deadline is `editor.timeout` from now."""
        now = time.monotonic()
        self._waiting_since = self._waiting_since or now
        self._frame = Frame(now + self._editor.timeout, pending=self._view_tasks)
        return self._frame

    def end_frame(self) -> None:
        self._was_view_waiting = self.is_view_waiting

    @property
    def is_busy(self) -> bool:
        return bool(self._view_tasks or self._validation_tasks)

    @property
    def is_view_waiting(self) -> bool:
        return bool(self._view_tasks)

    @property
    def wait_seconds(self) -> float:
        """How long the view has waited for its tasks, or 0 if that is under `_PROGRESS_DELAY`."""
        if not self._view_tasks or self._waiting_since is None:
            return 0
        seconds = time.monotonic() - self._waiting_since
        return seconds if seconds > _PROGRESS_DELAY else 0

    def tick(self) -> bool:
        """Advance the first pending task by one time slice. Return whether to draw a frame."""
        tasks = self._view_tasks or self._validation_tasks
        try:
            needs_frame = tasks[0].advance()
        except MemoryError as error:
            if not self._editor.is_validated:
                self._editor.revert_pending_edit(error)
            needs_frame = True
        self.progress = tasks[0].progress
        if tasks[0].is_done:
            del tasks[0]
        return needs_frame
