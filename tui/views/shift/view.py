"""The Shift view: compare f(T(x)) with T(f(x)) for a transform T of the input."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from convscope.engine import array_edits
from convscope.engine.analysis.equivariance import (
    EquivarianceCheck,
    SpatialTransform,
)
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Pair, as_chw
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError, check_choice, require_integer
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_exact, parse_number
from convscope.engine.core.tasks import Task
from convscope.engine.course.query_language import Percentage, query
from convscope.engine.graph.naming import INPUT_VARIABLE
from convscope.engine.layers.pooling import Pool
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import Action, Keymap
from convscope.tui.bindings.commands import Command
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid_row import TitledGrid, build_grid
from convscope.tui.rendering.marks import CURSOR, Region
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import EditableGrid, Pane
from convscope.tui.views.shared.explanation import get_output_scale
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.pipeline import draw_pipeline
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.shift.descriptions import describe_transform
from convscope.tui.views.shift.equivariance_panel import EquivariancePanel
from convscope.tui.views.shift.pooling_comparison import (
    build_pooling_comparison,
    draw_pooling_comparison,
)
from convscope.tui.views.shift.sweep import ShiftSweep, start_sweep

_MAX_SHIFT = 100_000  # pixels
_SCALES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4)
_get_check = lru_cache(maxsize=2)(EquivarianceCheck)


class ShiftView(View):
    title = "Shift"
    description = N_(
        "Tests equivariance: does transforming the image before the layers, f(T(x)), give the same "
        "as transforming their output, T(f(x))? Shift, rotate or scale it. The scene is unchanged."
    )
    priority_hints = ("next-layer", "move-settings", "poolings", "next-view")
    navigates_by_layer = True

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._transform = SpatialTransform()
        self._is_editing = False
        self._compares_poolings = isinstance(self.scene.layers[0], Pool)
        self._sweep_cache = SingleEntryCache[ShiftSweep]()
        self._draw_body: Callable[[Canvas], None] | None = None  # None while outputs are pending
        self._header_rows = 0
        self._error_message = ""

    def sync(self) -> None:
        super().sync()
        if self.cursor.pane != Pane(self.cursor.layer_index):
            coordinates = self.cursor.element_indices[0]
            self.cursor.go_to_layer(self.cursor.layer_index)
            self.cursor.element_indices[0] = coordinates
        self.cursor.element_indices[0] = FlatLayout(self.scene.input.shape).clamp(
            self.cursor.element_indices[0]
        )

    def get_view_state(self) -> dict[str, Any]:
        transform = self._transform
        return {
            "down": transform.row_shift,
            "right": transform.column_shift,
            "degrees": transform.degrees,
            "mirrored": transform.is_flipped,
            "scale": "" if transform.scale == 1 else format_exact(transform.scale),
            "wrap": transform.wrap,
            "poolings": self._compares_poolings,
        }

    def restore_view_state(self, state: ViewState) -> None:
        down, right = (state.get_int(name, -_MAX_SHIFT, _MAX_SHIFT) for name in ("down", "right"))
        scale = state.get_choice(
            "scale", {format_exact(factor): factor for factor in (1, *_SCALES)}
        )
        degrees = state.get_int("degrees", 0, 359)
        mirrored = state.get_bool("mirrored")
        self._set_transform(
            SpatialTransform(down, right, degrees, mirrored, scale, state.get_bool("wrap"))
        )
        self._compares_poolings = state.get_bool("poolings")

    def get_hints(self) -> list[tuple[str, str]]:
        if self._is_editing:
            cursor = [(_("arrows"), _("cursor")), ("0-9", _("edit"))]
            return [*super().get_hints(), *cursor, ("tab", _("shift the image"))]
        other = [("space", _("equivariance"))] if self._compares_poolings else []
        return [(_("arrows"), _("shift")), *other, ("tab", _("edit"))]

    def get_status(self) -> str:
        if not self._is_editing:
            return describe_transform(self._transform)
        address = format_address(INPUT_VARIABLE, self.cursor.element_indices[0])
        return _("Editing {address}").format(address=address)

    def get_editable_grid(self) -> EditableGrid:
        self._is_editing = True
        scene = self.scene
        return EditableGrid(
            scene.input, self.cursor.element_indices[0], scene.with_input, is_input=True
        )

    def get_menu_subject(self, menu: Keymap) -> str:
        return _("Input") if menu is menus.GRID_MENU else super().get_menu_subject(menu)

    def get_menu_value(self, action: Action) -> str | None:
        transform = self._transform
        flags = (_("no"), _("yes"))
        values = {
            Command.ROTATE_INPUT: "" if 90 in action.variants[0].args else str(transform.degrees),
            Command.SCALE_INPUT: format_exact(transform.scale),
            Command.MIRROR_INPUT: flags[transform.is_flipped],
            Command.TOGGLE_WRAP: flags[transform.wrap],
        }
        return values.get(action.command) or super().get_menu_value(action)

    def _get_check_at(self, layer: int | None) -> EquivarianceCheck:
        layer_index = self.cursor.layer_index if layer is None else layer
        self.scene.layer(layer_index)
        return _get_check(self.scene, layer_index, self._transform)

    @query("verdict")
    def query_verdict(self, layer: int | None = None) -> str:
        return self._get_check_at(layer).result.value

    @query("change")
    def query_change(self, layer: int | None = None) -> Percentage:
        return Percentage(self._get_check_at(layer).invariance_error)

    @query("down")
    def query_down(self) -> int:
        return self._transform.row_shift

    @query("right")
    def query_right(self) -> int:
        return self._transform.column_shift

    @query("degrees")
    def query_degrees(self) -> int:
        return self._transform.degrees

    @query("scale")
    def query_scale(self) -> float:
        return self._transform.scale

    def _set_transform(self, transform: SpatialTransform) -> None:
        self._transform = transform
        self._is_editing = False

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_delta: int, column_delta: int) -> None:
        if self._is_editing:
            _channel, row, column = self.cursor.element_indices[0]
            self._move_input_cursor((row + row_delta, column + column_delta))
        else:
            self._set_transform(
                replace(
                    self._transform,
                    row_shift=self._transform.row_shift + row_delta,
                    column_shift=self._transform.column_shift + column_delta,
                )
            )

    @handles(Command.GO_TO_CORNER)
    def action_go_to_corner(self, direction: int) -> None:
        self.action_reset_transform()

    def _move_input_cursor(self, coordinates: Pair, pointer: MouseEvent | None = None) -> None:
        start = self.cursor.element_indices[0]
        self._is_editing = True
        self.cursor.element_indices[0] = FlatLayout(self.scene.input.shape).to_element_index(
            start[0], coordinates
        )
        if self.grid_editor.is_pen_down:
            self.grid_editor.draw_line(
                start if pointer is None or pointer.is_drag else self.cursor.element_indices[0]
            )

    @handles(Command.CYCLE_LAYER)
    def action_cycle_layer(self, step: int) -> None:
        self.show_layer((self.cursor.layer_index + step - 1) % len(self.scene.layers) + 1)

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self.end_interaction()
        self._is_editing = not self._is_editing

    @handles(Command.ROTATE_INPUT)
    def action_rotate_input(self, degrees: int, direction: int) -> None:
        self._set_transform(
            replace(self._transform, degrees=(self._transform.degrees + direction * degrees) % 360)
        )

    @handles(Command.MIRROR_INPUT)
    def action_mirror_input(self) -> None:
        self._set_transform(replace(self._transform, is_flipped=not self._transform.is_flipped))

    @handles(Command.SCALE_INPUT)
    def action_scale_input(self, direction: int) -> None:
        index = min(max(_SCALES.index(self._transform.scale) + direction, 0), len(_SCALES) - 1)
        self._set_transform(replace(self._transform, scale=_SCALES[index]))

    @handles(Command.SET_TRANSFORM)
    def action_set_transform(self, name: str, text: str) -> None:
        value = parse_number(text)
        if name == "scale":
            check_choice(name, format_exact(value), list(map(format_exact, _SCALES)))
            self._set_transform(replace(self._transform, scale=value))
        else:
            degrees = require_integer(name, int(value) if value.is_integer() else value, -360, 360)
            self._set_transform(replace(self._transform, degrees=degrees % 360))

    @handles(Command.TOGGLE_WRAP)
    def action_toggle_wrap(self) -> None:
        self._set_transform(replace(self._transform, wrap=not self._transform.wrap))

    @handles(Command.RESET_TRANSFORM)
    def action_reset_transform(self) -> None:
        self._set_transform(SpatialTransform(wrap=self._transform.wrap))

    @handles(Command.TOGGLE_POOLING_COMPARISON)
    def action_toggle_pooling_comparison(self) -> None:
        self._compares_poolings = not self._compares_poolings

    @handles(Command.SET_IMPULSE_INPUT)
    def action_set_impulse_input(self) -> None:
        """Use a background of ones, because zeros make every geometric mean zero."""
        shape = self.scene.input.shape
        self.apply_scene(
            self.scene.with_input(
                array_edits.paste_block(np.ones(shape), np.full((shape[0], 1, 1), 9), (0, 0, 0))
            )
        )
        self._set_transform(SpatialTransform(wrap=True))

    def release_arrays(self) -> None:
        _get_check.cache_clear()
        self._draw_body = None
        if (sweep := self._sweep_cache.value) and not sweep.task.is_done:
            self._sweep_cache.clear()

    @property
    def tick_interval(self) -> float | None:
        sweep = self._sweep_cache.value
        return None if sweep is None or sweep.task.is_done or self._compares_poolings else 0

    def tick(self) -> bool:
        return self._sweep_cache.value is None or self._sweep_cache.value.task.advance()

    def update(self, frame: Frame) -> None:
        self.scene.network.check_size()
        self._draw_body = None
        self._error_message = ""
        self._header_rows = frame.is_part_visible("layers") + (frame.height > 30)
        body = frame.remove_rows(self._header_rows + (frame.menu_rows or 0))
        try:
            (self._update_poolings if self._compares_poolings else self._update_check)(body)
        except ConvscopeError as error:
            self._error_message = str(error)

    def _update_check(self, frame: Frame) -> None:
        check = _get_check(self.scene, self.cursor.layer_index, self._transform)
        if not frame.run(Task(check.compute_incrementally())):
            return
        key = self.scene, check.layer_index, self._transform.wrap
        sweep = None
        if frame.is_part_visible("survey"):
            sweep = self._sweep_cache.get(key, partial(start_sweep, *key))
        self._draw_body = EquivariancePanel(
            frame,
            check,
            self.cursor.element_index,
            get_output_scale(self.scene, check.layer_index, self.scales),
            self._build_input_grid(check),
            sweep,
            self.numeric_grids,
        ).draw

    def _update_poolings(self, frame: Frame) -> None:
        """Pool the input of the current pooling layer, or else the current layer's output."""
        layer_index = self.cursor.layer_index
        layer = self.scene.layer(layer_index)
        pool = layer if isinstance(layer, Pool) else None
        layer_index = self.scene.network.get_first_source(layer_index) if pool else layer_index
        check = _get_check(
            self.scene, layer_index, SpatialTransform() if self._is_editing else self._transform
        )
        if not frame.compute_output(self.scene, layer_index):
            return
        if not frame.compute_output(check.transformed_scene, layer_index):
            return
        channel = min(self.cursor.element_index[0], len(check.original_output) - 1)
        original = as_chw(check.original_output)[[channel]]
        transformed = as_chw(check.output_of_transformed)[[channel]]
        size, stride = (pool.size, pool.stride) if pool else ((2, 2), None)
        comparison = build_pooling_comparison(original, transformed, size, stride, frame.height)
        source = (
            TitledGrid("f(T(x))", build_grid(transformed))
            if layer_index
            else self._build_input_grid(check)
        )
        self._draw_body = partial(draw_pooling_comparison, source=source, comparison=comparison)

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        layer_index = self.cursor.layer_index
        draw_pipeline(canvas, self.scene.network, layer_index, (layer_index,), self.show_layer)
        top = self._header_rows
        body = canvas.get_region(
            0, top, height=canvas.height - top - (menu.row_count if menu else 0)
        )
        if self._error_message:
            body.draw_paragraph(1, self._error_message, canvas.palette.error)
        elif self._draw_body:
            self._draw_body(body)
        if menu:
            menu.draw_over(canvas)

    def _build_input_grid(self, check: EquivarianceCheck) -> TitledGrid:
        """Return the transformed input, or the original one while editing."""
        coordinates = self.cursor.element_indices[0]
        scale = self.scales.get_scale(Pane(0), self.scene.input, is_image=True)
        highlights: list[tuple[int, Region]] = (
            [(CURSOR, coordinates[1:])] if self._is_editing else []
        )
        grid = build_grid(
            self.scene.input if self._is_editing else check.transformed_input,
            coordinates[0],
            True,
            highlights,
        )
        return TitledGrid(
            _("Input x") if self._is_editing else _("Input T(x)"),
            replace(grid, scale=scale, typed_text=self.typed_text),
            on_mouse=self._move_input_cursor,
        )
