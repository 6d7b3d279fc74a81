"""The Backprop page: the backward pass and one gradient descent step, for one weight."""

from collections.abc import Generator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, as_chw, freeze_array
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.tasks import Task
from convscope.engine.graph.gradient_check import GradientCheck, check_gradient, compute_loss_with
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_arrays import copy_for_edit
from convscope.engine.graph.lazy_backward import GradientKey, GradientPath, GradientTerms
from convscope.engine.graph.objective import Loss
from convscope.engine.scene import Scene
from convscope.engine.training.evaluation import evaluate_incrementally
from convscope.engine.training.model import create_evaluation_model
from convscope.tui.rendering.canvas import Canvas, wrap_text
from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row
from convscope.tui.rendering.marks import CURSOR
from convscope.tui.views.shared.action_runner import finish_if_small
from convscope.tui.views.shared.cursor import WEIGHT, EditableGrid, Pane
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.gradients import (
    describe_check,
    get_array_index,
    get_gradient_key,
)
from convscope.tui.views.shared.view import ViewContext
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.train.loss_curve import LossCurve, get_weight_limit
from convscope.tui.views.train.page import Page
from convscope.tui.views.train.trainer import Trainer

_LABEL_WIDTH = 10  # terminal columns
_NEGLIGIBLE_LOSS = 0.01
_CANDIDATE_COUNT = 128  # validation samples searched for a high loss
_HARD_SAMPLE_COUNT = 8  # the highest-loss samples that the user can cycle through


@dataclass(frozen=True, eq=False)
class WeightStep:
    """One SGD step on the weight at `index`, for the input and the target of `scene`."""

    scene: Scene
    key: GradientKey
    index: tuple[int, ...]
    learning_rate: float
    terms: GradientTerms
    check: GradientCheck
    loss: float
    weight: float
    updated_weight: float
    updated_loss: float

    @property
    def gradient(self) -> float:
        return self.terms.result

    @property
    def finite_difference(self) -> float:
        return self.check.slope

    @property
    def path(self) -> GradientPath:
        """The terms from this layer. A tied weight has more from the other layers."""
        return next(path for path in self.terms.paths if path.layer_index == self.key.layer_index)

    @property
    def products(self) -> Array:
        return self.path.products


def _compute_weight_step(
    scene: Scene, key: GradientKey, index: tuple[int, ...], learning_rate: float
) -> Generator[object, None, WeightStep]:
    backward = scene.backward_pass
    check = yield from check_gradient(backward, key, index)
    terms = backward.compute_terms(key, index)
    weight = float(backward.get_value(key)[index])
    updated_weight = weight - learning_rate * terms.result
    updated_loss = yield from compute_loss_with(backward, key, index, updated_weight)
    return WeightStep(
        scene,
        key,
        index,
        learning_rate,
        terms,
        check,
        backward.loss,
        weight,
        updated_weight,
        updated_loss,
    )


class BackpropPage(Page):
    title = N_("Backprop")
    _auto_selected_layers: Set[int] = frozenset()
    shows_loss_curve = False
    _step: WeightStep | None = None  # the last one that was completed

    def __init__(self, context: ViewContext, trainer: Trainer) -> None:
        super().__init__(context, trainer)
        self._hard_sample_cache = SingleEntryCache[Task[tuple[Array, int]]]()
        self._hard_scene_cache = SingleEntryCache[Scene]()
        self._step_cache = SingleEntryCache[Task[WeightStep]]()
        self._loss_curve_cache = SingleEntryCache[LossCurve](
            lambda old, new: old[1:] == new[1:] and old[0].is_equal_to(new[0])
        )

    def get_hints(self) -> list[tuple[str, str]]:
        return [
            ("z", _("chain rule") if self.shows_loss_curve else _("plot")),
            *([("> <", _("increment"))] if self.shows_loss_curve else []),
            (_("arrows"), _("weight")),
            ("f", _("filter")),
            ("y", _("layer")),
            ("enter", _("take the step")),
        ]

    @property
    def _pane(self) -> Pane:
        pane = Pane(self.cursor.stage.start, WEIGHT)
        if "weight" not in self.cursor.first_layer.parameter_names:
            name = self.scene.network.layer_names[pane.layer_index]
            message = _("{layer} has no trainable weight. y goes to the next layer.")
            raise ConvscopeError(message.format(layer=name))
        return pane

    def get_view_state(self) -> dict[str, Any]:
        hard_sample_number = (
            self.trainer.sample_index % _HARD_SAMPLE_COUNT + 1
            if self._hard_sample_cache.value
            else 0
        )
        return {"plot": self.shows_loss_curve, "harder": hard_sample_number}

    def restore_view_state(self, state: ViewState) -> None:
        self.shows_loss_curve = state.get_bool("plot")
        hard_sample_number = state.get_int("harder", 0, _HARD_SAMPLE_COUNT)
        self.cursor.should_seek_peak = bool(hard_sample_number)
        self.trainer.sample_index = max(hard_sample_number - 1, 0)
        self._auto_selected_layers = {self.cursor.stage.start}

    def editable_grid(self) -> EditableGrid:
        self._select_weight(Frame())
        return self.cursor.get_editable_grid(self._pane)

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        layout = self.cursor.layouts[self._pane]
        kernel_index = self.cursor.get_element_index(self._pane)
        row, column = layout.to_coordinates(kernel_index)
        self.cursor.move_to(
            layout.to_element_index(
                layout.get_grid_index(kernel_index), (row + row_delta, column + column_delta)
            ),
            self._pane,
        )

    def _find_hard_sample(self, scene: Scene) -> Generator[object, None, tuple[Array, int]]:
        """Return a high-loss validation image, and its label."""
        subset = self.trainer.data.validation.subsample(_CANDIDATE_COUNT)
        evaluation = yield from evaluate_incrementally(create_evaluation_model(scene), subset)
        order = np.argsort(-evaluation.losses, kind="stable")
        index = int(order[self.trainer.sample_index % _HARD_SAMPLE_COUNT % len(order)])
        return subset.get_image(index), int(subset.labels[index])

    def _get_example_scene(self, frame: Frame) -> Scene | None:
        """Return the scene, with a high-loss validation image if its own loss is negligible.

        Return None if that is not known by the frame's deadline.
        """
        scene = self.scene
        if not frame.compute_output(scene, len(scene.layers)):
            return None
        if not (
            self.cursor.should_seek_peak
            and scene.valid_target is not None
            and scene.loss <= _NEGLIGIBLE_LOSS
        ):
            self._hard_sample_cache.clear()
            return scene
        key = self.trainer.data.validation, self.trainer.sample_index
        task = self._hard_sample_cache.get(key, lambda: Task(self._find_hard_sample(scene)))
        if not frame.run(task):
            return None
        image, label = task.result
        return self._hard_scene_cache.get(
            (scene, key), lambda: replace(scene.with_image(image), target=label)
        )

    def _select_weight(self, frame: Frame) -> Scene | None:
        """On the first visit to a layer, select the filter's weight with the largest |gradient|.

        Return the example scene, or None if the frame's deadline came first.
        """
        pane = self._pane
        cursor = self.cursor
        example = self._get_example_scene(frame)
        is_selected = not cursor.should_seek_peak or pane.layer_index in self._auto_selected_layers
        if example is None or is_selected or example.valid_target is None:
            return example
        key = get_gradient_key(pane)
        if not frame.run(Task(example.backward_pass.compute_incrementally(key))):
            return None
        gradient = cursor.slice_for_pane(pane, example.backward_pass[key])
        magnitudes = as_chw(abs(gradient).reshape(cursor.layouts[pane].shape))
        channel, row, column = map(int, np.unravel_index(magnitudes.argmax(), magnitudes.shape))
        cursor.move_to((channel, row, column), pane)
        self._auto_selected_layers = {*self._auto_selected_layers, pane.layer_index}
        return example

    def _update_step(self, frame: Frame) -> WeightStep | None:
        """Return the step for the selected weight, or None if the frame's deadline came first."""
        example = self._select_weight(frame)
        if example is None:
            return None
        if example.target is None or not isinstance(example.backward_pass.objective, Loss):
            raise ConvscopeError(_("The loss needs a target. m m shows a sample that has one."))
        pane = self._pane
        index = get_array_index(self.cursor, pane)
        arguments = example, get_gradient_key(pane), index, self.trainer.recipe.rate
        task = self._step_cache.get(arguments, lambda: Task(_compute_weight_step(*arguments)))
        return task.result if frame.run(finish_if_small(example, task)) else None

    def compute_weight_step(self) -> WeightStep:
        """Return the gradient and the SGD update of the selected weight, with no deadline."""
        step = self._update_step(Frame())
        assert step is not None
        return step

    def _replace_weight(self, scene: Scene, step: WeightStep, value: float) -> Scene:
        weight = copy_for_edit(scene.params(step.key.layer_index)["weight"])
        weight[step.index] = value
        return scene.with_params(step.key.layer_index, weight=freeze_array(weight))

    def accept(self) -> None:
        if self._pane.layer_index in self.trainer.frozen_layers:
            raise ConvscopeError(_("This layer is frozen. m f unfreezes it."))
        step = self.compute_weight_step()
        self.editor.apply_edit(self._replace_weight(self.scene, step, step.updated_weight))

    def update(self, frame: Frame) -> bool:
        # Training replaces the scene in every frame, so show the latest step that was completed.
        task = self._step_cache.value if self.trainer.task else None
        if task and task.is_done and not task.error:
            self._step = task.result
        if task and not task.is_done:
            step = task.result if frame.run(task) else None
        else:
            step = self._update_step(frame)
        if step is None:
            return bool(task and self._step and self._is_selected(self._step))
        self._step = step
        if self.shows_loss_curve:
            self._update_loss_curve(step)
        return self._is_selected(step)

    def _is_selected(self, step: WeightStep) -> bool:
        pane = self._pane
        return (step.scene.network, step.key, step.index) == (
            self.scene.network,
            get_gradient_key(pane),
            get_array_index(self.cursor, pane),
        )

    def _update_loss_curve(self, step: WeightStep) -> None:
        weight_limit = get_weight_limit(step.weight)

        def start_curve() -> LossCurve:
            curve = LossCurve(weight_limit)
            self.task = Task(curve.compute_losses(step.scene.backward_pass, step.key, step.index))
            self.task.advance()
            return curve

        # The curve does not depend on the weight's value, so the key has the weight at 0.
        key = self._replace_weight(step.scene, step, 0), step.key, step.index, weight_limit
        self._loss_curve_cache.get(key, start_curve)

    def render(self, canvas: Canvas) -> None:
        step = self._step
        assert step is not None
        pane = self._pane
        cursor = self.cursor
        layout = cursor.layouts[pane]
        kernel_index = cursor.get_element_index(pane)
        weight = step.scene.params(pane.layer_index)["weight"]
        kernel = cursor.slice_for_pane(pane, weight).reshape(layout.shape)
        name = _("Filter {number}").format(number=cursor.element_indices[pane.layer_index][0] + 1)
        if layout.grid_count > 1:
            channel = _("ch {index}/{count}")
            name += " " + channel.format(index=kernel_index[0] + 1, count=layout.grid_count)
        highlights = [(CURSOR, layout.to_coordinates(kernel_index))]
        grid = build_grid(kernel, layout.get_grid_index(kernel_index), marks=highlights)
        draw = self._draw_loss_curve if self.shows_loss_curve else self._draw_gradient_terms
        draw(canvas, TitledGrid(name, grid), step)

    def _draw_loss_curve(self, canvas: Canvas, kernel: TitledGrid, step: WeightStep) -> None:
        example = step.scene
        lines = [
            (_("weight"), format_number(step.weight)),
            (_("loss"), format_number(step.loss)),
        ]
        if canvas.is_part_visible("slope"):
            lines.append((_("gradient"), format_number(step.gradient)))
            if canvas.is_part_visible("check"):
                lines.append((_("of descent::step"), _format_update(step)))
        body = canvas.get_region(0, 0, height=canvas.height - (2 if len(lines) > 3 else 1))
        left = body.get_region(0, 0, canvas.width // 3)
        rows, x = draw_grid_row(left.get_region(0, 0, height=left.height // 2), [kernel])
        target = example.valid_target
        title = (
            "" if target is None else _("target {name}").format(name=example.class_names[target])
        )
        image_grid = TitledGrid(title, build_grid(example.input, is_image=True), False)
        draw_grid_row(left.get_region(0, rows + 1), [image_grid])
        if curve := self._loss_curve_cache.value:
            curve.draw(body.get_region(max(x, 18), 0), step.weight, step.loss, step.gradient)
        for y, entries in enumerate((lines[:3], lines[3:]), body.height):
            styles = canvas.palette.muted, canvas.palette.strong
            spans = [(f"{name} ", f"{value}   ") for name, value in entries]
            canvas.draw_spans(
                0, y, [span for pair in spans for span in zip(pair, styles, strict=True)]
            )

    def _draw_gradient_terms(self, canvas: Canvas, kernel: TitledGrid, step: WeightStep) -> None:
        grids = [kernel]
        if step.path.local.size:  # padding can crop all that a transposed convolution's weight adds
            grids += [
                TitledGrid(_("local gradient"), build_grid(step.path.local)),
                TitledGrid(_("* upstream gradient"), build_grid(step.path.upstream)),
                TitledGrid(_("= products"), build_grid(step.products)),
            ]
        lines = self._list_text_lines(step, canvas)
        grid_rows = [grids[:2], grids[2:]] if canvas.height > 36 else [grids]
        rows = -1
        row_height = (canvas.height - max(len(lines), 5)) // len(grid_rows) - 1
        for grid_row in grid_rows:
            area = canvas.get_region(0, rows + 1, height=row_height)
            rows += 1 + draw_grid_row(area, grid_row, fill_width=True)[0]
        for y, (label, text) in enumerate(lines, min(rows + 1, canvas.height - len(lines))):
            canvas.draw_text(0, y, label, canvas.palette.muted)
            canvas.get_region(_LABEL_WIDTH if label else 0, 0).draw_line(
                y, text, canvas.palette.strong if label else canvas.palette.muted
            )

    def _list_text_lines(self, step: WeightStep, canvas: Canvas) -> list[tuple[str, str]]:
        """Return the (label, text) of each line below the grids."""
        lines = []
        if self._hard_sample_cache.value and (target := step.scene.valid_target) is not None:
            note = _("The input's loss is almost 0, so this is a harder sample, of class {name}.")
            lines.append(("", note.format(name=step.scene.class_names[target])))
        path = step.path
        largest = np.argsort(-abs(path.products), axis=None, kind="stable")[: canvas.width // 24]
        products = " + ".join(
            f"{format_number(path.local.flat[n])}*{format_number(path.upstream.flat[n], 8)}"
            for n in largest
        )
        notation = GradientNotation(step.scene.backward_pass.objective, step.key.layer_index)
        address = format_address(notation.get_gradient_name(step.key), step.index)
        total = _("{address} = the sum of {count} products = {value}").format(
            address=address,
            count=sum(tied_path.local.size for tied_path in step.terms.paths),
            value=format_number(step.gradient, 9),
        )
        lines.append(
            (_("largest"), products + (" + ..." if len(largest) < path.local.size else ""))
        )
        lines.append((_("gradient"), total))
        if canvas.is_part_visible("check"):
            losses = _("{before} now, and after the step {after}").format(
                before=format_number(step.loss, 10),
                after=format_number(step.updated_loss, 10),
            )
            first_line, *other_lines = wrap_text(
                describe_check(step.check), canvas.width - _LABEL_WIDTH
            )
            lines += [(_("check"), first_line), *((" ", line) for line in other_lines)]
            lines.append((_("SGD step"), _format_update(step)))
            lines.append((_("loss"), losses))
        return lines


def _format_update(step: WeightStep) -> str:
    old, gradient, new = (
        format_number(value, 9) for value in (step.weight, step.gradient, step.updated_weight)
    )
    return f"{old} - {format_number(step.learning_rate)} * {gradient} = {new}"
