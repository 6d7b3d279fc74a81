"""The Weights page: the first layer's filters as images, and each layer's gradient norm."""

from collections.abc import Sequence
from typing import Any

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import N_, _
from convscope.engine.layers import WeightedLayer
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.mosaic import draw_tiles, fit_tiles
from convscope.tui.views.shared.frame import Area, Frame
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.train.gradients import draw_gradient_norms
from convscope.tui.views.train.page import Page, get_first_layer_filters


class WeightsPage(Page):
    title = N_("Weights")

    needs_data = False
    _first_visible = 0
    _visible_count = 1
    _gradient_norms: dict[int, float]
    _filters: Array

    def get_hints(self) -> list[tuple[str, str]]:
        return [(_("up down"), _("scroll"))]

    def get_view_state(self) -> dict[str, Any]:
        return {"row": self._first_visible}

    def restore_view_state(self, state: ViewState) -> None:
        self._first_visible = state.get_int("row")

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        self._first_visible = max(
            self._first_visible + (row_delta + column_delta) * self._visible_count, 0
        )

    def update(self, frame: Frame) -> bool:
        shows_gradients = self.trainer.has_data and frame.is_part_visible("gradients")
        norms = self.trainer.poll_gradient_norms(frame) if shows_gradients else {}
        if norms is None:
            return False
        self._gradient_norms = norms
        if frame.is_part_visible("filters") or not norms:
            self._filters = get_first_layer_filters(self.scene)
            width = self._get_gradients_x(frame) - 2
            layout = fit_tiles(self._filters.shape, width, frame.height - 1, self._min_tile_count)
            self._visible_count = min(layout.capacity, len(self._filters))
            self._first_visible = min(self._first_visible, len(self._filters) - self._visible_count)
        return True

    def _get_gradients_x(self, area: Area) -> int:
        return area.width - (min(area.width // 2, 60) if len(self._gradient_norms) > 1 else 0)

    @property
    def _tile_labels(self) -> Sequence[str]:
        """The class names for a linear classifier, which has one template for each class."""
        names = self.scene.class_names
        is_linear = sum(isinstance(layer, WeightedLayer) for layer in self.scene.layers) == 1
        return names if is_linear and len(names) == len(self._filters) else ()

    @property
    def _min_tile_count(self) -> int:
        return 10 if self._tile_labels else 5

    def render(self, canvas: Canvas) -> None:
        norms = self._gradient_norms
        shows_filters = canvas.is_part_visible("filters") or not norms
        x = self._get_gradients_x(canvas) if shows_filters else 0
        draw_gradient_norms(canvas.get_region(x, 0), self.scene, norms, self.cursor.stage.start)
        if not shows_filters:
            return
        canvas = canvas.get_region(0, 0, x - 2)
        draw_tiles(
            canvas.get_region(0, 1),
            self._filters,
            min_count=self._min_tile_count,
            first_index=self._first_visible,
            labels=self._tile_labels,
        )
        title = _("First-layer weights: {first} to {last} of {count}").format(
            first=self._first_visible + 1,
            last=self._first_visible + self._visible_count,
            count=len(self._filters),
        )
        note = _("each on its own color scale")
        x = canvas.draw_line(0, title)
        if x + 2 + get_text_width(note) <= canvas.width:
            canvas.draw_text(x + 2, 0, note, canvas.palette.muted)
