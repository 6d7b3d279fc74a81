"""The Layer view's commands and queries for the backward pass."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, as_chw, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact, format_number, parse_number
from convscope.engine.core.tasks import Task
from convscope.engine.course.query_language import query
from convscope.engine.graph.gradient_check import GradientCheck, check_gradient
from convscope.engine.graph.objective import Loss
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Prompt
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import EditableGrid, Pane
from convscope.tui.views.shared.gradients import (
    describe_check,
    get_selected_gradient,
    move_to_gradient,
    parse_gradient_address,
)
from convscope.tui.views.shared.view_state import ViewState

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View

DEFAULT_LEARNING_RATE = 0.1


def parse_learning_rate(text: str) -> float:
    value = parse_number(text)
    if value <= 0:
        message = _("learning_rate is {value}, but must be a number above 0.")
        raise ConvscopeError(message.format(value=format_exact(value)))
    return value


def get_objective_name(scene: Scene) -> str:
    return (
        _("Target") if isinstance(scene.backward_pass.objective, Loss) else _("Upstream gradient")
    )


def get_objective_grid(scene: Scene, pane: Pane, element_index: ElementIndex) -> EditableGrid:
    """Return what defines L at the network's output: the target, or the upstream gradient."""
    objective = scene.backward_pass.objective
    values = objective.target_values if isinstance(objective, Loss) else objective.upstream
    current = as_chw(values.reshape(scene.network.shapes[pane.layer_index]))

    def write(grids: Array) -> Scene:
        if grids.shape != current.shape:
            message = _("The grid has shape {expected}, but the new values have shape {actual}.")
            shapes = {"expected": format_shape(current.shape), "actual": format_shape(grids.shape)}
            raise ConvscopeError(message.format(**shapes))
        if not isinstance(objective, Loss):
            return scene.with_upstream(grids.reshape(objective.upstream.shape))
        if objective.task not in (TaskType.CLASSIFICATION, TaskType.BINARY):
            return scene.with_target(grids.ravel().tolist())
        if objective.task is TaskType.BINARY and grids.item() in (0, 1):
            return scene.with_target(int(grids.item()))
        classes = (
            np.flatnonzero(grids > current) if (grids != current).any() else [objective.target]
        )
        if len(classes) != 1 or not np.isin(grids, (0, 1)).all():
            raise ConvscopeError(
                _("The target y is 1 for one class and 0 for the rest. Type 1 on it.")
            )
        return scene.with_target(int(np.ravel(classes)[0]))

    return EditableGrid(current, element_index, write)


class GradientActions:
    """The commands of the backward pass."""

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def learning_rate(self) -> float:
        return self._view.editor.learning_rate or DEFAULT_LEARNING_RATE

    def get_view_state(self) -> dict[str, Any]:
        """`gradient` is only read: a snapshot records the cursor in other keys."""
        is_default = self.learning_rate == DEFAULT_LEARNING_RATE
        return {
            "backward": self._view.cursor.is_backward,
            "gradient": "",
            "rate": 0 if is_default else self.learning_rate,
        }

    def restore_view_state(self, state: ViewState) -> None:
        cursor = self._view.cursor
        cursor.is_backward = state.get_bool("backward")
        rate = state.get_number("rate")
        self._view.editor.learning_rate = parse_learning_rate(repr(rate)) if rate else None
        if address := state.get_string("gradient"):
            move_to_gradient(cursor, parse_gradient_address(cursor, address))

    @handles(Command.TOGGLE_BACKWARD)
    def action_toggle_backward(self) -> None:
        self._view.end_interaction()
        self._view.cursor.is_backward = not self._view.cursor.is_backward

    def _start(self, steps: Iterator[object]) -> None:
        self._view.cursor.is_backward = True
        self._view.end_interaction()
        self._view.action_runner.start(steps)

    def _check_selected_gradient(self) -> Generator[object, None, GradientCheck]:
        element = get_selected_gradient(self._view.cursor)
        return check_gradient(self._view.scene.backward_pass, *element)

    @handles(Command.CHECK_GRADIENT)
    def action_check_gradient(self) -> None:
        def check() -> Iterator[object]:
            result = yield from self._check_selected_gradient()
            self._view.notices.show_message(describe_check(result))

        self._start(check())

    @handles(Command.STEP_SGD)
    def action_step_sgd(self) -> None:
        if not self._view.scene.backward_pass.parameter_keys:
            message = _("The network has no trainable parameters. Press a to add a layer.")
            raise ConvscopeError(message)
        self._start(self._step_sgd())

    def _step_sgd(self) -> Iterator[object]:
        scene = self._view.scene
        backward = scene.backward_pass
        arrays = yield from backward.compute_sgd_step(self.learning_rate, backward.parameter_keys)
        updated = scene
        for key in backward.parameter_keys:
            updated = updated.with_parameter_arrays({key: arrays.pop(key)})
            yield None
        yield from updated.outputs.compute_incrementally(len(scene.layers))
        if updated.loss > scene.loss:
            message = _(
                "SGD step: L rose from {old} to {new}. u undoes it; m a sets the learning rate."
            )
        elif any(backward[key].any() for key in backward.parameter_keys):
            message = _("SGD step, W -= {rate} * dL/dW: L went from {old} to {new}. u undoes it.")
        else:
            self._view.notices.show_message(
                _("Every gradient is 0, so an SGD step changes nothing.")
            )
            return
        self._view.editor.apply_edit(updated)
        self._view.notices.show_message(
            message.format(
                old=format_number(scene.loss),
                new=format_number(updated.loss),
                rate=format_number(self.learning_rate),
            )
        )

    @handles(Command.PROMPT_LEARNING_RATE)
    def action_prompt_learning_rate(self) -> Dialog:
        def on_submit(text: str) -> None:
            self._view.editor.set_learning_rate(parse_learning_rate(text))

        help_text = _("An SGD step subtracts the learning rate times each parameter's gradient.")
        return Prompt(_("Learning rate"), on_submit, format_exact(self.learning_rate), help_text)

    @handles(Command.PICK_TARGET)
    def action_prompt_target(self) -> Dialog:
        scene = self._view.scene

        def on_submit(text: str) -> None:
            text = text.strip()
            if text in scene.class_names:
                updated = scene.with_target(text)
            elif text in ("", "none"):
                updated = replace(scene, target=None)
            elif scene.task in (TaskType.CLASSIFICATION, TaskType.BINARY):
                updated = scene.with_target(
                    int(text) if text.isdecimal() and len(text) < 9 else text
                )
            else:
                updated = scene.with_target([*map(parse_number, text.replace(",", " ").split())])
            self._view.editor.apply_edit(updated)

        help_text = _(
            "A class, or one value for each output. Without a target, L sums the outputs, "
            "or after a softmax uses the predicted class."
        )
        return Prompt(_("Target"), on_submit, "", help_text)

    @query("backward")
    def query_backward(self) -> int:
        return int(self._view.cursor.is_backward)

    @query("gradient")
    def query_gradient(self) -> float:
        key, index = get_selected_gradient(self._view.cursor)
        return float(self._view.scene.backward_pass[key][index])

    @query("slope")
    def query_slope(self) -> float:
        return Task(self._check_selected_gradient()).wait().slope

    @query("rate")
    def query_rate(self) -> float:
        return self.learning_rate
