"""The Why view: the input image, an attribution map over it, and the prediction."""

from collections.abc import Iterator
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from convscope.engine.analysis import attribution, gradient_ascent
from convscope.engine.analysis.attribution import AttributionMap, Score
from convscope.engine.analysis.prediction import get_scores, rank_scores
from convscope.engine.analysis.segmentation import Rectangle
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.task_type import TaskType
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.heatmap import build_heatmap_grid
from convscope.tui.rendering.tabs import draw_tabs
from convscope.tui.views.shared.actions import ActionResult, OpenView, handles
from convscope.tui.views.shared.cursor import EditableGrid
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState, serialize_coordinates
from convscope.tui.views.why import painter
from convscope.tui.views.why.mask_selection import MaskSelection
from convscope.tui.views.why.methods import (
    ACTIVATION_MAXIMIZATION,
    GRAD_CAM,
    GRADIENT,
    METHODS,
    ExplanationJob,
    ExplanationMethod,
    describe_coverage,
    describe_mask_coverage,
    describe_mask_score,
)

_CURSOR_STEP_COUNT = 16  # cursor steps across a large image
_FINE_CURSOR_STEP_COUNT = 64  # along a signal, or to pick a pixel
_TOP_CLASS_COUNT = 5
_TOP_CHANNEL_COUNT = 4  # channels listed for a Grad-CAM element
_CAPTION_ROWS = 3
_MIN_SPACIOUS_HEIGHT = 30  # rows
_EMPTY_MAP = AttributionMap(np.zeros((1, 1)))
_MAX_SYNCHRONOUS_OPERATIONS = 2_000_000  # A larger network is explained in the background.


class WhyView(View):
    title = "Why"
    description = N_(
        "Which parts of the input a prediction depends on. Occlude a patch or take an FGSM step, "
        "and watch the probabilities change."
    )
    priority_hints = ("next-class", "next-layer", "fool", "next-view")

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self.method = self._default_method
        self.target: int | None = None  # the logit to explain; None selects the largest
        self.layer: int | None = None  # None selects the method's default
        self._channel = 0  # for activation maximization
        self._channel_rank = 0  # selects one of the top Grad-CAM channels
        self._cursor_pixel: Pair | None = None  # None until the cursor is moved
        self._pen_color: Array | None = None  # None while the pen is up
        self._fgsm_history: list[Array] = []  # the original image, then each step's result
        self._selection = MaskSelection()
        self._overlay_cache = SingleEntryCache[Grid](lambda old, new: all(map(is_, old, new)))
        self._ranking_cache = SingleEntryCache[list[int]]()
        self._explanation_cache = SingleEntryCache[ExplanationJob]()
        self._explanation: ExplanationJob | None = None  # None until the logits are computed
        self._snapshot: painter.AttributionSnapshot | None = None
        self._sample = self.data.open_sample

    def sync(self) -> None:
        super().sync()
        if self._sample is not self.data.open_sample:  # explain the new sample's own prediction
            self._sample = self.data.open_sample
            self.target = self._cursor_pixel = None

    def get_hints(self) -> list[tuple[str, str]]:
        if self.method is ACTIVATION_MAXIMIZATION:
            return [("tab", _("method")), ("y", _("layer")), ("c", _("channel"))]
        return [
            ("tab", _("method")),
            *([("z", self._selection.next_mode_name)] if self._is_segmenter else []),
            ("d", _("occlude") if self._pen_color is None else _("pen up")),
        ]

    def get_view_state(self) -> dict[str, Any]:
        return {
            "method": "" if self.method is GRAD_CAM else self.method.name,
            "class": 0 if self.target is None else self.target + 1,
            "layer": self.layer or 0,
            "channel": self._channel,
            "pixel": serialize_coordinates(self._cursor_pixel),
            **self._selection.get_view_state(),
        }

    def restore_view_state(self, state: ViewState) -> None:
        self.method = state.get_choice("method", {method.name: method for method in METHODS})
        self.target = state.get_int("class") - 1 if state.get_int("class") else None
        self.layer = state.get_int("layer") or None
        self._channel = state.get_int("channel")
        self._cursor_pixel = state.get_coordinates("pixel")
        self._selection.restore_view_state(state)

    def get_editable_grid(self) -> EditableGrid:
        raise ConvscopeError(
            _(
                "Here x occludes a patch, and d keeps occluding. "
                "Enter opens an element in Layer, to edit it."
            )
        )

    def end_interaction(self) -> None:
        self._pen_color = None

    def cancel(self) -> None:
        """Leave an unfinished method for the default one, so that no partial map stays visible."""
        explanation = self._explanation_cache.value
        is_explaining = explanation and not explanation.task.is_done
        if is_explaining and self.method is not self._default_method:
            self.method = self._default_method
            self._discard_explanation()
            self.notices.show_message(_("Cancelled."))
        super().cancel()

    # The selected layer, target and pixel

    @property
    def _default_method(self) -> ExplanationMethod:
        return GRAD_CAM if self.scene.task else GRADIENT

    @property
    def _is_segmenter(self) -> bool:
        is_attribution = self.method is not ACTIVATION_MAXIMIZATION
        return is_attribution and self.scene.task is TaskType.SEGMENTATION

    def _get_region(self) -> Rectangle | None:
        """Return the pixels whose logits are explained, or None for the class's predicted mask."""
        if not self._is_segmenter:
            return None
        return self._selection.get_region(self.scene, self._cursor_pixel)

    def _build_score(self) -> Score:
        if not self._is_segmenter:
            return self._target_index
        mask = self._selection.get_mask(self.scene)
        return mask.build_score_weights(self._target_index, self._get_region())

    def _rank_classes(self) -> list[int]:
        if self._is_segmenter:
            return self._selection.get_mask(self.scene).ranking
        return self._ranking_cache.get(
            self.scene, partial(rank_scores, self.scene, _TOP_CLASS_COUNT)
        )

    @property
    def _selected_layer(self) -> int | None:
        """The method's layer index, or None for Grad-CAM's default."""
        grad_cam_layers = attribution.list_grad_cam_layers(self.scene)
        if self.method is ACTIVATION_MAXIMIZATION:
            return min(self.layer or grad_cam_layers[-1] or 1, len(self.scene.layers))
        return self.layer if self.layer in grad_cam_layers else None

    @property
    def _layer_index(self) -> int:
        if (layer_index := self._selected_layer) is not None:
            return layer_index
        if attribution_map := self._get_explanation().attribution_map:
            return attribution_map.layer_index
        return attribution.choose_grad_cam_layer(self.scene)

    @property
    def _target_index(self) -> int:
        if self.method is ACTIVATION_MAXIMIZATION:
            return self._channel % self.scene.network.shapes[self._layer_index][0]
        if self.target is not None:
            return min(
                self.target, (len(self.scene.class_names) or get_scores(self.scene).size) - 1
            )
        if region := self._get_region():
            return self._selection.get_mask(self.scene).choose_class(region)
        return self._rank_classes()[0]

    def _select_target(self, index: int | None) -> None:
        self.target = index

    def _get_explanation(self) -> ExplanationJob:
        self.scene.network.check_size()
        key = self.scene, self.method, self._selected_layer, self._target_index, self._get_region()

        def start_explanation() -> ExplanationJob:
            explanation = ExplanationJob(*key[:3], self._build_score())
            self._discard_explanation()
            if (
                self.scene.network.operation_count < _MAX_SYNCHRONOUS_OPERATIONS
                and self.method in METHODS[:2]
            ):
                explanation.task.advance(1)
            return explanation

        return self._explanation_cache.get(key, start_explanation)

    def _discard_explanation(self) -> None:
        if explanation := self._explanation_cache.value:
            explanation.task.cancel()  # its generator refers to it, which would keep its arrays
        self._explanation_cache.clear()

    def release_arrays(self) -> None:
        if (explanation := self._explanation_cache.value) and not explanation.task.is_done:
            self._discard_explanation()
            self._explanation = None

    @property
    def tick_interval(self) -> float | None:
        explanation = self._explanation_cache.value
        is_explaining = explanation and not explanation.task.is_done
        return 0 if self.action_runner.task or is_explaining else None

    def tick(self) -> bool:
        if self.action_runner.task:
            return self.action_runner.advance()
        explanation = self._explanation_cache.value
        return explanation is None or explanation.task.advance()

    def _get_cursor_pixel(self) -> Pair:
        """Return the cursor's pixel. It defaults to the center of the map's largest element."""
        if self._cursor_pixel is None and self._is_segmenter:
            return self._selection.find_peak_pixel(self.scene, self._target_index)
        size = np.array(self.scene.input.shape[1:])
        attribution_map = self._get_explanation().attribution_map
        pixel = (
            size // 2 if self._cursor_pixel is None else np.minimum(self._cursor_pixel, size - 1)
        )
        if self._cursor_pixel is None and attribution_map and attribution_map.progress == 1:
            peak_index = np.unravel_index(
                attribution_map.values.argmax(), attribution_map.values.shape
            )
            axes = zip(attribution_map.align_to(self.scene.input), peak_index, strict=True)
            pixel = np.clip([axis.find_pixel(int(index)) for axis, index in axes], 0, size - 1)
        return int(pixel[0]), int(pixel[1])

    def _get_cursor_element(self, attribution_map: AttributionMap) -> Pair:
        row, column = self._get_cursor_pixel()
        alignment = attribution_map.align_to(self.scene.input)
        return alignment.rows.find_element(row), alignment.columns.find_element(column)

    def _get_top_channels(self) -> list[tuple[int, float]]:
        """Return (channel, contribution) for the largest terms of the selected Grad-CAM element."""
        attribution_map = self._get_explanation().attribution_map
        if attribution_map is None or attribution_map.channel_contributions is None:
            return []
        contributions = attribution_map.channel_contributions[
            :, *self._get_cursor_element(attribution_map)
        ]
        order = np.argsort(-abs(contributions), kind="stable")[:_TOP_CHANNEL_COUNT].tolist()
        return [(channel, float(contributions[channel])) for channel in order]

    def _get_selected_channel(self) -> int | None:
        top_channels = self._get_top_channels()
        return top_channels[self._channel_rank % len(top_channels)][0] if top_channels else None

    # Actions

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self._select_method(METHODS[(METHODS.index(self.method) + step) % len(METHODS)])

    def _select_method(self, method: ExplanationMethod) -> None:
        if self.method is GRAD_CAM and (channel := self._get_selected_channel()) is not None:
            self._channel = channel
        self.method = method

    @handles(Command.CYCLE_LAYER)
    def action_cycle_layer(self, step: int) -> None:
        if self.method not in (GRAD_CAM, ACTIVATION_MAXIMIZATION):
            raise ConvscopeError(
                _(
                    "This map is of the input. "
                    "Only Grad-CAM and activation maximization take a layer."
                )
            )
        layer_indices = attribution.list_grad_cam_layers(self.scene)
        layer_indices = (
            list(range(1, len(self.scene.layers) + 1))
            if self.method is ACTIVATION_MAXIMIZATION
            else layer_indices
        )
        self.layer = layer_indices[
            (layer_indices.index(self._layer_index) + step) % len(layer_indices)
        ]

    @handles(Command.CYCLE_CHANNEL)
    def action_cycle_channel(self, step: int) -> None:
        if self.method is ACTIVATION_MAXIMIZATION:
            self._channel = self._target_index + step
        self._channel_rank += step

    @handles(Command.CYCLE_CLASS)
    def action_cycle_class(self) -> None:
        """Select the next of the five most probable classes, or of the classes in the mask."""
        if self.method is not ACTIVATION_MAXIMIZATION:
            order = self._rank_classes()
            rank = order.index(self._target_index) if self._target_index in order else -1
            self.target = order[(rank + 1) % len(order)]

    @handles(Command.CYCLE_REGION)
    def action_cycle_region(self) -> None:
        if not self._is_segmenter:
            raise ConvscopeError(
                _("A region needs the task segmentation, and an attribution method.")
            )
        self._cursor_pixel = self._get_cursor_pixel()
        self._selection.select_next_mode(self._cursor_pixel)

    @handles(Command.PICK_CLASS)
    def action_pick_class(self) -> Dialog:
        choices = [
            (None, _("The predicted class")),
            *enumerate(painter.get_score_names(self.scene)),
        ]
        items = [PickerItem(name, partial(self._select_target, index)) for index, name in choices]
        return Picker(_("Explain which class?"), items)

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_delta: int, column_delta: int) -> None:
        size = np.array(self.scene.input.shape[1:])
        attribution_map = self._get_explanation().attribution_map
        is_fine = self._get_region() is not None or size[0] == 1
        step = np.maximum(size // (_FINE_CURSOR_STEP_COUNT if is_fine else _CURSOR_STEP_COUNT), 1)
        if attribution_map and self._pen_color is None and not self._get_region():
            step = np.maximum(
                step, [int(axis.jump) for axis in attribution_map.align_to(self.scene.input)]
            )
        self._move_to_pixel(self._get_cursor_pixel() + np.array([row_delta, column_delta]) * step)

    @handles(Command.GO_TO_CORNER)
    def action_go_to_corner(self, direction: int) -> None:
        self._move_to_pixel(np.array(self.scene.input.shape[1:]) * direction)

    def _move_to_pixel(self, pixel: Array) -> None:
        row, column = pixel.clip(0, np.array(self.scene.input.shape[1:]) - 1).tolist()
        self._cursor_pixel = (row, column)
        self._channel_rank = 0
        if self._pen_color is not None and len(self._pen_color) != len(self.scene.input):
            self._pen_color = None  # The color has another image's channel count.
        if self._pen_color is not None:
            self._occlude_patch(self._pen_color)

    def _on_pointer(self, pixel: Pair, pointer: MouseEvent) -> None:
        self._move_to_pixel(np.array(pixel))

    def _occlude_patch(self, color: Array) -> None:
        if self.method is ACTIVATION_MAXIMIZATION:
            raise ConvscopeError(
                _("Activation maximization does not use the input. Tab selects another method.")
            )
        # Fix the target and the cursor, whose defaults would change with the image.
        self._cursor_pixel = self._get_cursor_pixel()
        self.target = self._target_index
        radii = (size // 10 for size in self.scene.input.shape[1:])
        rows, columns = (
            slice(max(center - radius, 0), center + radius + 1)
            for center, radius in zip(self._cursor_pixel, radii, strict=True)
        )
        image = attribution.occlude_patch(self.scene.input, rows, columns, color)
        self.editor.apply_edit(self.scene.with_input(image))

    @handles(Command.ERASE)
    def action_occlude(self) -> None:
        self._occlude_patch(attribution.compute_median_color(self.scene.input))

    @handles(Command.TOGGLE_PEN)
    def action_toggle_pen(self) -> None:
        if self._pen_color is None:
            color = attribution.compute_median_color(self.scene.input)
            self._occlude_patch(color)
            self._pen_color = color
        else:
            self._pen_color = None

    @handles(Command.STEP_FGSM)
    def action_step_fgsm(self, step: int) -> None:
        if not self.scene.task or self.method is ACTIVATION_MAXIMIZATION:
            raise ConvscopeError(
                _("FGSM needs a prediction, and a method other than activation maximization.")
            )
        self.action_runner.start(self._step_fgsm(step))

    def _step_fgsm(self, step: int) -> Iterator[object]:
        scene = self.scene
        history = self._fgsm_history
        if not history or history[-1] is not scene.input:
            history[:] = [scene.input]
        if step > 0:
            for _progress in scene.outputs.compute_incrementally(len(scene.layers)):
                yield StepProgress(0)
            if self.method is ACTIVATION_MAXIMIZATION:  # it was selected meanwhile
                return
            image = yield from gradient_ascent.compute_fgsm_step(scene, self._build_score())
            self.editor.apply_edit(scene.with_input(image))
            history.append(self.scene.input)
        elif len(history) > 1:
            history.pop()
            self.editor.apply_edit(scene.with_input(history[-1]))
            history[-1] = self.scene.input
        message = _("FGSM steps: {count}. The largest pixel change (epsilon) is {epsilon}.")
        max_change = format_number(float(abs(history[-1] - history[0]).max()))
        self.notices.clear()  # of the previous step, if this one was queued
        self.notices.show_message(message.format(count=len(history) - 1, epsilon=max_change))

    @handles(Command.OPEN_CELL)
    def action_open_cell(self) -> ActionResult:
        attribution_map = self._get_explanation().attribution_map
        if attribution_map and (channel := self._get_selected_channel()) is not None:
            element_index = (channel, *self._get_cursor_element(attribution_map))
            self.cursor.go_to_layer(self._layer_index, element_index)
        elif self.method is ACTIVATION_MAXIMIZATION:
            self.cursor.go_to_layer(self._layer_index, (self._target_index, 0, 0))
        else:
            self.cursor.go_to_layer(0, (0, *self._get_cursor_pixel()))
        return OpenView("Layer")

    # Drawing

    def get_status(self) -> str:
        if task := self.action_runner.task:
            return _("Computing: {fraction:.0%}").format(fraction=task.progress)
        explanation = self._explanation
        if explanation is None:
            return ""
        if explanation.task.error:
            return explanation.task.error_message
        if explanation.progress < 1:
            return _("Computing: {fraction:.0%}").format(fraction=explanation.progress)
        if explanation.attribution_map is None:
            return ""
        index = self._get_cursor_element(explanation.attribution_map)
        value = format_equals(float(explanation.attribution_map.values[index]))
        status = f"{_(self.method.title)}: {format_address('attribution', index)} {value}"
        if self._is_segmenter:
            status += self._selection.describe_pixel(self.scene, self._get_cursor_pixel())
        return status

    def update(self, frame: Frame) -> None:
        scene = self.scene
        scene.network.check_size()
        self._explanation = self._snapshot = None
        if self.method is ACTIVATION_MAXIMIZATION:
            self._explanation = self._get_explanation()
        elif frame.compute_output(scene, len(scene.layers)):
            self._explanation = self._get_explanation()
            attribution_map = self._explanation.attribution_map or _EMPTY_MAP
            build_overlay = partial(build_heatmap_grid, scene.input, attribution_map)
            self._snapshot = painter.AttributionSnapshot(
                scene,
                self._target_index,
                attribution_map,
                self._overlay_cache.get((attribution_map, scene.input), build_overlay),
                self._get_cursor_pixel(),
                self._get_top_channels(),
                self._get_selected_channel(),
                self._selection.get_overlay(scene) if self._is_segmenter else None,
                self._get_region(),
            )

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        palette = canvas.palette
        draw_tabs(
            canvas.get_region(0, 0, height=int(canvas.is_part_visible("pages"))),
            [_(method.title) for method in METHODS],
            METHODS.index(self.method),
            palette.muted,
            lambda index: self._select_method(METHODS[index]),
        )
        top = 2 if canvas.height > _MIN_SPACIOUS_HEIGHT else 1
        if self.scene.has_random_weights:
            canvas.draw_line(top, _("The weights are random."), palette.error)
            top += 1
        body = canvas.get_region(
            0, top, height=canvas.height - top - (menu.row_count if menu else 0)
        )
        shows_caption = not menu and canvas.is_part_visible("arithmetic")
        rows = self._draw_grids(
            body.get_region(0, 0, height=body.height - _CAPTION_ROWS * shows_caption)
        )
        if menu:
            menu.draw(canvas.get_region(0, canvas.height - menu.row_count))
        if not shows_caption:
            return
        rows += rows + _CAPTION_ROWS < body.height
        caption = self.method.format_legend(self.scene)
        if snapshot := self._snapshot:
            painter.draw_top_channels(body.get_region(0, rows), snapshot)
            rows += bool(snapshot.top_channels)
            if snapshot.mask_overlay:
                mask = snapshot.mask_overlay.mask
                name = self.scene.class_names[snapshot.target]
                score = describe_mask_score(name, snapshot.target, mask, snapshot.region)
                caption = " ".join(filter(None, (score, describe_mask_coverage(mask), caption)))
            if snapshot.attribution_map is not _EMPTY_MAP:
                caption += f" {describe_coverage(snapshot.attribution_map, self.scene.input)}"
        body.draw_paragraph(rows, caption.strip(), palette.muted)

    def _draw_grids(self, canvas: Canvas) -> int:
        """Return the height used. Only the input is drawn while the forward pass is pending."""
        if self._snapshot:
            return painter.draw_attribution(
                canvas, self._snapshot, self._on_pointer, self._select_target
            )
        if self._explanation is None:
            painter.draw_input(canvas, self.scene)
            return canvas.height
        layer_name = self.scene.network.layer_names[self._layer_index]
        image, mean = self._explanation.maximization_result or (np.zeros(self.scene.input.shape), 0)
        address = format_address(layer_name, [self._target_index])
        return painter.draw_maximization(canvas, address, image, mean)
