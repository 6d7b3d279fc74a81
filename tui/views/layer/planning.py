"""Plans one frame of the Layer view, for either pass or for a comparison."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from convscope.tui.rendering.canvas import get_text_width
from convscope.tui.rendering.scales import StableScales
from convscope.tui.state.change_highlights import ChangeHighlights
from convscope.tui.views.layer.arrangement import PaneSize, arrange_view
from convscope.tui.views.layer.diff_explanation import DiffExplanation
from convscope.tui.views.layer.gradient_explanation import GradientExplanation
from convscope.tui.views.layer.grids import DiffTiles, GradientTiles, ValueTiles
from convscope.tui.views.layer.highlights import compute_highlights
from convscope.tui.views.layer.painter import LayerPlan
from convscope.tui.views.layer.playback import Playback
from convscope.tui.views.layer.rows import (
    RowLayout,
    allocate_backward_rows,
    allocate_diff_rows,
    allocate_rows,
)
from convscope.tui.views.layer.tiles import Viewport, get_stack
from convscope.tui.views.shared.cursor import WEIGHT, Cursor, Pane
from convscope.tui.views.shared.explanation import ArithmeticPanel
from convscope.tui.views.shared.frame import Frame

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

_DIFF_TITLE_WIDTH = 12  # for a title such as "A-B: conv1"
_MIN_SPLIT_ROWS = 10  # for each half, unless all grids fit in fewer
_MAX_TITLE_WIDTH = 13  # terminal columns that a gradient's name may claim


def _get_title_width(cursor: Cursor, pane: Pane, name: str) -> int:
    """Return the terminal columns for a gradient's name, with the index of its last grid."""
    count = get_stack(cursor, pane)[0]
    subscript = (
        f"[{count - 1}, 0]" if pane.kind == WEIGHT else f"[{count - 1}]" if count > 1 else ""
    )
    return min(get_text_width(name + subscript), _MAX_TITLE_WIDTH)


@dataclass(frozen=True)
class Planner:
    cursor: Cursor
    scales: StableScales
    changes: ChangeHighlights
    playback: Playback
    viewport: Viewport
    typed_text: str

    def plan_frame(self, frame: Frame) -> LayerPlan:
        diff = self.cursor.visible_diff
        if diff and not diff.shows_only_a:
            return self._plan_diff(frame, diff)
        return self._plan_backward(frame) if self.cursor.is_backward else self._plan_forward(frame)

    def _plan_forward(self, frame: Frame) -> LayerPlan:
        cursor = self.cursor
        explanation = ArithmeticPanel(cursor, self.scales)
        sizes = {
            pane: PaneSize(style.digit_count) for pane, style in explanation.number_styles.items()
        }
        is_complete = all(map(cursor.is_ready, cursor.layouts))
        rows = allocate_rows(frame, cursor)
        rows, tiles = arrange_view(frame, cursor, rows, sizes, self.viewport, is_complete)
        highlights = compute_highlights(cursor, explanation.terms)
        source = ValueTiles(
            cursor, self.changes, highlights, self.playback, self.typed_text, explanation
        )
        contents = source.build(tiles, self.viewport)
        return LayerPlan(rows, contents, explanation.legend, explanation.draw)

    def _plan_diff(self, frame: Frame, diff: LiveDiff) -> LayerPlan:
        cursor = self.cursor
        forward = ArithmeticPanel(cursor, self.scales)
        explanation = DiffExplanation(cursor, diff, forward)
        sizes = {
            pane: PaneSize(style.digit_count, _DIFF_TITLE_WIDTH)
            for pane, style in explanation.number_styles.items()
        }
        rows = allocate_diff_rows(frame, cursor, diff.describe_result())
        rows, tiles = arrange_view(frame, cursor, rows, sizes, self.viewport, bool(diff.result))
        highlights = compute_highlights(cursor, forward.terms)
        source = DiffTiles(
            cursor, self.changes, highlights, self.playback, self.typed_text, forward, explanation
        )
        contents = source.build(tiles, self.viewport)
        return LayerPlan(rows, contents, explanation.legend, explanation.draw)

    def _count_forward_rows(self, rows: RowLayout) -> int:
        """Return the rows for forward values above the gradients, or 0 if they would crowd them."""
        cursor = self.cursor
        half = (rows.grid_rows - 1) // 2
        heights = {pane: layout.grid_shape[0] + 1 for pane, layout in cursor.layouts.items()}
        tallest = max(heights.values())
        full_height = max(
            get_stack(cursor, pane)[0] * (height + len(cursor.scalar_panes) * (pane.kind == WEIGHT))
            for pane, height in heights.items()
        )
        would_lose_numbers = half < tallest <= rows.grid_rows
        can_split = half >= min(full_height, _MIN_SPLIT_ROWS) and not would_lose_numbers
        if not can_split or self.viewport.is_maximized:
            return 0
        return rows.grid_rows - half

    def _plan_backward(self, frame: Frame) -> LayerPlan:
        cursor = self.cursor
        gradients = GradientExplanation(cursor, self.scales)
        rows = allocate_backward_rows(frame, cursor, gradients.format_objective(frame.width))
        forward_rows = self._count_forward_rows(rows)
        values = (
            ArithmeticPanel(cursor, self.scales, includes_terms=False) if forward_rows else None
        )
        sizes = {
            pane: PaneSize(
                max(
                    source.number_styles[pane].digit_count
                    for source in (gradients, values)
                    if source
                ),
                _get_title_width(cursor, pane, gradients.titles[pane]),
            )
            for pane in cursor.layouts
        }
        is_complete = all(map(gradients.is_ready, cursor.layouts))
        half_rows = rows._replace(available_rows=rows.available_rows - forward_rows)
        half_rows, tiles = arrange_view(frame, cursor, half_rows, sizes, self.viewport, is_complete)
        contents = []
        if values:
            highlights = gradients.list_forward_highlights()
            value_source = ValueTiles(
                cursor,
                self.changes,
                highlights,
                None,
                "",
                values,
                highlighted_filters=gradients.list_filters(),
            )
            contents = value_source.build(tiles, self.viewport)
            top = max(tile.y + tile.height for tile in tiles) + 1
            tiles = [tile._replace(y=top + tile.y) for tile in tiles]
        highlights = gradients.list_upstream_highlights()
        source = GradientTiles(
            cursor, self.changes, highlights, self.playback, self.typed_text, gradients
        )
        contents += source.build(tiles, self.viewport)
        return LayerPlan(rows if values else half_rows, contents, gradients.legend, gradients.draw)
