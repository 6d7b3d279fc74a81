"""The Layer view's counterpart of `ArithmeticPanel` for A - B and for B."""

from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.tui.rendering.canvas import Canvas, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.views.shared.arithmetic import NumberStyle
from convscope.tui.views.shared.cursor import VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.diff_elements import describe_element_difference, get_pane_arrays
from convscope.tui.views.shared.explanation import ArithmeticPanel

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

_MAX_WHOLE_ARRAY_SIZE = 50_000  # of a larger weight, only the selected filter sets the scale
_CAUSE_ROWS = 2


class DiffExplanation:
    def __init__(self, cursor: Cursor, diff: LiveDiff, forward: ArithmeticPanel) -> None:
        self.diff = diff
        self._cursor = cursor
        self.number_styles = dict(forward.number_styles)
        self.legend: list[tuple[str, ColorScale]] = []
        for pane in cursor.layouts:
            if self.shows_own_values(pane) or (arrays := self._get_scale_arrays(pane)) is None:
                continue
            scale = diff.choose_scale(*arrays)
            self.number_styles[pane] = NumberStyle(scale, get_value_range(arrays[0]).digit_count)
            if pane.kind in (VALUES, WEIGHT):
                layer_name = cursor.scene.network.layer_names[pane.layer_index]
                self.legend.append((_("weights") if pane.kind == WEIGHT else layer_name, scale))

    def shows_own_values(self, pane: Pane) -> bool:
        return pane.kind == VALUES and self.diff.shows_own_output(pane.layer_index)

    def _get_scale_arrays(self, pane: Pane) -> tuple[Array, Array] | None:
        """Return the displayed array and A's, which together decide the color scale."""
        diff = self.diff
        if pane.kind == VALUES:
            displayed = diff.get_displayed_output(pane.layer_index)
            return None if displayed is None else (displayed, self._cursor.get_display_array(pane))
        parameters = diff.get_parameters(pane.layer_index, pane.kind)
        if parameters and parameters[0].values.size <= _MAX_WHOLE_ARRAY_SIZE:
            return diff.mode.combine(parameters[0](), parameters[1]()), parameters[0]()
        arrays = get_pane_arrays(self._cursor, diff, pane)
        return arrays and (diff.mode.combine(*arrays), arrays[0])

    def get_array(self, pane: Pane, filter_index: int) -> Array | None:
        """Return the displayed output, or one filter's weights; None if B has no counterpart."""
        if pane.kind == VALUES:
            return self.diff.get_displayed_output(pane.layer_index)
        arrays = get_pane_arrays(self._cursor, self.diff, pane, filter_index)
        return None if arrays is None else np.asarray(self.diff.mode.combine(*arrays))

    def draw(self, canvas: Canvas) -> None:
        """Draw both models' values for the selected element of each grid, and the layer's cause."""
        cursor = self._cursor
        palette = canvas.palette
        causes = wrap_text(self.diff.describe_layer(cursor.layer_index), canvas.width)
        lines = {
            pane: line
            for pane in cursor.layouts
            if (line := describe_element_difference(cursor, self.diff, pane))
        }
        row_count = max(canvas.height - min(len(causes), _CAUSE_ROWS), 1)
        first_panes = (cursor.pane, Pane(cursor.layer_index), Pane(cursor.stage.start, WEIGHT))
        visible_panes = [pane for pane in dict.fromkeys([*first_panes, *lines]) if pane in lines]
        panes = [pane for pane in lines if pane in visible_panes[:row_count]]
        for y, pane in enumerate(panes):
            canvas.draw_line(
                y, lines[pane], palette.strong if pane == cursor.pane else palette.text
            )
        for y, line in enumerate(causes, len(panes)):
            canvas.draw_line(y, line, palette.muted)
