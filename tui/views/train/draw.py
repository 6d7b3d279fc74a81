"""The Draw page: draw an image and see the prediction update after each stroke."""

from dataclasses import replace
from typing import Any

import numpy as np

from convscope.engine.analysis.attribution import AttributionMap, compute_gradient_times_input
from convscope.engine.analysis.prediction import predict
from convscope.engine.array_edits import draw_brush_stroke
from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row
from convscope.tui.rendering.heatmap import build_heatmap_grid, draw_heatmap
from convscope.tui.rendering.marks import CURSOR
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.prediction_bars import (
    draw_prediction,
    format_prediction,
    measure_prediction_width,
)
from convscope.tui.views.shared.view import ViewContext
from convscope.tui.views.shared.view_state import ViewState, serialize_coordinates
from convscope.tui.views.train.page import Page
from convscope.tui.views.train.trainer import Trainer

_NO_IMAGE: Array = np.zeros(0)


class DrawPage(Page):
    title = N_("Draw")
    is_pen_down = False
    _brush_coordinates: Pair | None = None
    _is_stroke_started = False
    _hidden_input = _NO_IMAGE  # while this is the scene's input, the page shows a blank image
    _last_drawing = _NO_IMAGE
    _visible_scene: Scene
    _overlay: Grid

    @property
    def _brush(self) -> Pair:
        _channels, height, width = self.scene.input.shape
        coordinates = self._brush_coordinates or (height // 4, width // 2)
        return FlatLayout(self.scene.input.shape).to_element_index(0, coordinates)[1:]

    def __init__(self, context: ViewContext, trainer: Trainer) -> None:
        super().__init__(context, trainer)
        self._blank_scene_cache = SingleEntryCache[Scene]()

    def open(self) -> None:
        """Show a blank image, unless the input was drawn here. The first stroke edits the scene."""
        is_drawing = np.array_equal(self.scene.input, self._last_drawing)
        self._hidden_input = _NO_IMAGE if is_drawing else self.scene.input

    @property
    def _is_blank(self) -> bool:
        return np.array_equal(self.scene.input, self._hidden_input)

    def _build_blank_scene(self) -> Scene:
        return replace(self.scene.with_input(np.zeros(self.scene.input.shape)), target=None)

    def _get_visible_scene(self) -> Scene:
        if self._is_blank:
            return self._blank_scene_cache.get(self.scene, self._build_blank_scene)
        return self.scene

    def get_hints(self) -> list[tuple[str, str]]:
        pen = _("pen up") if self.is_pen_down else _("pen down")
        return [("d", pen), (_("arrows"), _("move")), ("x", _("clear"))]

    def get_view_state(self) -> dict[str, Any]:
        return {
            "brush": serialize_coordinates(self._brush_coordinates),
            "pen": self.is_pen_down,
            "blank": self._is_blank,
        }

    def restore_view_state(self, state: ViewState) -> None:
        self._brush_coordinates = state.get_coordinates("brush")
        self.is_pen_down = state.get_bool("pen")
        self._hidden_input = self.scene.input if state.get_bool("blank") else _NO_IMAGE

    def clear(self) -> None:
        self.editor.apply_edit(self._build_blank_scene())

    def toggle_pen(self) -> None:
        self.is_pen_down = not self.is_pen_down
        self.move_cursor(0, 0)

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        row, column = self._brush
        stride = 2 if self.scene.input.shape[1] >= 20 else 1
        self._move_brush(
            (row + stride * row_delta, column + stride * column_delta),
            self._brush if self.is_pen_down else None,
        )

    def _on_pointer(self, coordinates: Pair, pointer: MouseEvent) -> None:
        self._move_brush(coordinates, self._brush if pointer.is_drag else coordinates, pointer)

    def _move_brush(
        self, coordinates: Pair, start: Pair | None, pointer: MouseEvent | None = None
    ) -> None:
        self._brush_coordinates = coordinates
        if start is not None:
            scene = self._get_visible_scene()
            unit_image = scene.input / scene.preprocessing.max_pixel_value
            image = draw_brush_stroke(
                unit_image, start, self._brush, bool(pointer and pointer.is_right_button)
            )
            amend = bool(pointer and pointer.is_drag) and self._is_stroke_started
            self._is_stroke_started = (
                self.editor.apply_edit(scene.with_image(image), amend) or amend
            )
            self._last_drawing = self.scene.input

    def update(self, frame: Frame) -> bool:
        scene = self._visible_scene = self._get_visible_scene()
        if not frame.compute_output(scene, len(scene.layers)):
            return False
        if frame.is_part_visible("evidence"):
            attribution_map = AttributionMap(compute_gradient_times_input(scene))
            self._overlay = build_heatmap_grid(scene.input, attribution_map)
        return True

    def render(self, canvas: Canvas) -> None:
        scene = self._visible_scene
        bars_width = measure_prediction_width(scene, canvas.width)
        grid = build_grid(scene.input, is_image=True, marks=[(CURSOR, self._brush)])
        image = TitledGrid(_("Draw here"), grid, False, self._on_pointer)
        if canvas.is_part_visible("evidence"):
            area = canvas.get_region(0, 0, canvas.width - bars_width - 1, canvas.height - 1)
            heatmap = TitledGrid(_("Gradient x input"), self._overlay, False)
            _grids, rows, x = draw_heatmap(area, [image], heatmap)
            caption = _("Green pixels are evidence for the prediction, and blue ones against it.")
            y = min(max(rows, len(scene.class_names) + 1), canvas.height - 1)
            canvas.draw_line(y, caption, canvas.palette.muted)
        else:  # Center the image, which is the only grid.
            canvas = canvas.get_region((canvas.width - 2 * canvas.height - bars_width // 2) // 2, 0)
            _rows, x = draw_grid_row(canvas.get_region(0, 0, canvas.width - bars_width), [image])
        if canvas.is_part_visible("answer"):
            headline = format_prediction(predict(scene).best_name)
            canvas.draw_text(x, 0, headline, canvas.palette.strong)
            draw_prediction(canvas.get_region(x, 1, bars_width + 4, canvas.height - 2), scene)
