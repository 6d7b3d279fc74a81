"""Holds the current scene. Every edit goes through `SceneEditor` and can be undone."""

import time
from collections.abc import Callable

from convscope.engine.core import limits
from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import NO_DEADLINE, Task
from convscope.engine.graph.activation_cache import ActivationCache
from convscope.engine.history import Change, History, RecentChanges
from convscope.engine.scene import Scene
from convscope.tui.state.change_highlights import ChangeHighlights, is_large_edit
from convscope.tui.state.notices import Notices

# Above this operation count, an edit's forward pass is deferred until rendering or later.
MAX_SYNCHRONOUS_OPERATIONS = 200_000


def _is_summary_only(scene: Scene) -> bool:
    """Return whether to skip the forward pass and only summarize the network.

    A summary needs no weights, and initializing millions of random ones takes about a second.
    """
    network = scene.network
    return network.is_too_large or (
        network.parameter_count > 5_000_000 and scene.has_random_weights
    )


def _create_validation_task(scene: Scene) -> Task[None]:
    """Return a task that runs the forward pass, and so fails if the scene cannot be run."""
    if _is_summary_only(scene):
        return Task(iter(()))
    return Task(scene.outputs.compute_incrementally(len(scene.layers)))


def initialize_weights(scene: Scene, allow_oversized: bool) -> Scene:
    """Generate the random weights that `SceneEditor.apply_edit` needs, and return `scene`."""
    if not (allow_oversized and _is_summary_only(scene)):
        scene.all_params  # noqa: B018
    return scene


def validate_forward_pass(scene: Scene) -> None:
    """Run the forward pass, so that an invalid scene raises now and not during rendering."""
    _create_validation_task(scene).wait()


class SceneEditor:
    def __init__(
        self, scene: Scene, notices: Notices, on_change: Callable[[], object] = lambda: None
    ) -> None:
        self._notices = notices
        self._on_change = on_change
        self.timeout = NO_DEADLINE  # seconds that a frame may wait for the forward pass
        self._activations = ActivationCache()
        self.reset(scene)

    def reset(self, scene: Scene, changes: RecentChanges | None = None) -> None:
        """Switch to `scene`, with `changes` as its undo history."""
        self._history = History(scene, changes)
        self.change_highlights = ChangeHighlights()
        # one callback per unvalidated edit
        self._pending_reverts: list[Callable[[], object]] = []
        self._last_valid_scene: Scene | None = None  # the scene before those edits
        self._activations.retain(scene)
        self.learning_rate: float | None = None  # of an SGD step; None is the default

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the SGD step's learning rate, and autosave it."""
        self.learning_rate = learning_rate
        self._on_change()

    def _notify_change(self) -> None:
        if self._last_valid_scene and is_large_edit(self._last_valid_scene, self.scene):
            self._last_valid_scene = None
        self._free_activations()
        self._on_change()

    def _free_activations(self) -> None:
        """Free all activations but those of the current, highlighted and last valid scenes."""
        self._activations.retain(
            self.scene, self._last_valid_scene or self.scene, *self.change_highlights.scenes
        )

    @property
    def scene(self) -> Scene:
        return self._history.scene

    @property
    def recent_changes(self) -> RecentChanges:
        return self._history.get_recent_changes()

    def get_changes_after(self, scene: Scene) -> RecentChanges:
        """Return the full undo history that would result from editing to `scene`."""
        return RecentChanges(
            [Change.from_scenes(scene, self.scene), *self._history.get_recent_changes(None).past]
        )

    def apply_edit(self, scene: Scene, amend: bool = False, allow_oversized: bool = False) -> bool:
        """Make `scene` current and return whether anything changed. Raise if it cannot run.

        `amend` merges the edit into the previous undo step. `allow_oversized` accepts a network
        that can only be summarized.
        """
        previous_scene = self.scene
        network = scene.network
        if scene.is_equal_to(previous_scene):
            return False
        if not (allow_oversized and _is_summary_only(scene)):
            network.check_size()
            scene.reuse_outputs_from(previous_scene)
            if network.operation_count <= MAX_SYNCHRONOUS_OPERATIONS:
                timeout = NO_DEADLINE
            # a new architecture is the most likely to fail, so allow time to fail early
            else:
                timeout = 0 if network == previous_scene.network else self.timeout / 4
            is_valid = _create_validation_task(scene).run_until(time.monotonic() + timeout)
            # An amended step that is already pending must still be reverted only once.
            needs_revert = not amend if self._pending_reverts else not is_valid
            if needs_revert:
                self._defer_validation(previous_scene, self._history.discard_last_step)
        self._history.push(scene, amend)
        self.change_highlights.record_edit(
            previous_scene, scene, amend=amend or len(self._pending_reverts) > 1
        )
        self._notify_change()
        return True

    def _defer_validation(self, previous_scene: Scene, revert: Callable[[], object]) -> None:
        self._last_valid_scene = self._last_valid_scene or previous_scene
        self._pending_reverts.append(revert)

    @property
    def is_validated(self) -> bool:
        return not self._pending_reverts

    def validate_pending_edits(self, deadline: float = NO_DEADLINE) -> Task[None] | None:
        """Run the forward pass for unvalidated edits, and revert any edit that makes it fail.

        If the forward pass misses `deadline`, return its task; call again when that is done.
        """
        while self._pending_reverts:
            try:
                task = _create_validation_task(self.scene)
                if not task.run_until(deadline):
                    return task
                self._pending_reverts.clear()
            except (ConvscopeError, CancelledError, MemoryError) as error:
                self.revert_pending_edit(error)
        self._last_valid_scene = None
        self._free_activations()
        return None

    def revert_pending_edit(self, reason: Exception) -> None:
        """Revert the last unvalidated edit, or all of them if `reason` is a cancellation."""
        failed_scene = self.scene
        self._pending_reverts.pop()()
        while self._pending_reverts and isinstance(reason, CancelledError):
            self._pending_reverts.pop()()
        if self._last_valid_scene and self._last_valid_scene.is_equal_to(self.scene):
            self._history.scene = self._last_valid_scene  # its activations are still cached
        else:
            self.scene.reuse_outputs_from(failed_scene)
        self.change_highlights.clear()
        self._notify_change()
        self._notices.show_error(reason)

    def undo(self) -> bool:
        has_moved = self._step_history(self._history.undo, self._history.redo)
        if not has_moved and self._history.has_evicted_steps:
            message = _(
                "The undo history is limited to {size} MB, so earlier steps were discarded."
            )
            raise ConvscopeError(message.format(size=limits.MAX_UNDO_BYTES // 10**6))
        return has_moved

    def redo(self) -> bool:
        return self._step_history(self._history.redo, self._history.undo)

    def _step_history(self, step: Callable[[], bool], revert: Callable[[], bool]) -> bool:
        previous_scene = self.scene
        if not step():
            return False
        self.scene.reuse_outputs_from(previous_scene)
        self._defer_validation(previous_scene, revert)
        self.change_highlights.record_edit(previous_scene, self.scene)
        self._notify_change()
        return True
