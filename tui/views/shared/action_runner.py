"""Runs an action that outlasts its key press as a task, between keys."""

import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from convscope.engine.core.tasks import Task
from convscope.engine.scene import Scene

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View

_MAX_SYNCHRONOUS_OPERATIONS = 500_000


def finish_if_small(scene: Scene, task: Task[object]) -> Task[object]:
    """Return `task`, completed if the network is small: that avoids drawing a blank frame."""
    if scene.network.operation_count <= _MAX_SYNCHRONOUS_OPERATIONS:
        task.wait()
    return task


class ActionRunner:
    """A view's `tick` calls `advance` while there is a `task`."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._task: Task[None] | None = None
        self._task_scene: Scene | None = None
        self._queued_steps: deque[Iterator[object]] = deque()  # to run after `task`

    @property
    def task(self) -> Task[None] | None:
        """The unfinished task. An edit abandons it, since its result would be for an old scene."""
        if self._task and (self._task.is_done or self._task_scene is not self._view.scene):
            self.cancel()
        return self._task

    def cancel(self) -> None:
        self._task = self._task_scene = None
        self._queued_steps.clear()

    def start(self, steps: Iterator[object]) -> None:
        """Run `steps` for one frame's timeout, and the rest in `advance`."""
        if self.task:  # a repeated key is not dropped
            self._queued_steps.append(steps)
            return
        task = finish_if_small(self._view.scene, self._create_task(steps))
        task.run_until(time.monotonic() + self._view.editor.timeout)

    def _create_task(self, steps: Iterator[object]) -> Task[None]:
        self._task = Task(steps)
        self._task_scene = self._view.scene
        return self._task

    def advance(self) -> bool:
        """Continue `task`, and return whether a redraw is needed."""
        task = self.task
        assert task is not None
        needs_redraw = task.advance()
        if task.error:
            self._view.notices.show_error(task.error)
        elif task.is_done and self._queued_steps:
            self._view.sync()
            self._create_task(self._queued_steps.popleft())
        return needs_redraw
