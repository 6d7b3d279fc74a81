"""Max, average and geometric pooling side by side, on the same transformed input."""

from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.equivariance import PoolingResult, compare_pooling_modes
from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.i18n import _
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, draw_grid_row
from convscope.tui.rendering.marks import CHANGED
from convscope.tui.rendering.scales import get_value_range

_MIN_TWO_ROW_HEIGHT = 30  # rows needed to also show the outputs before the transform


class PoolingComparison(NamedTuple):
    """One (1, H, W) channel before and after the transform, and its pooled outputs."""

    original: Array
    transformed: Array
    transformed_results: list[PoolingResult]
    original_results: list[PoolingResult]  # empty if there are too few rows to show them


def build_pooling_comparison(
    original: Array, transformed: Array, size: Pair, stride: Pair | None, row_count: int
) -> PoolingComparison:
    """Compute the results to show on a canvas of `row_count` rows."""
    transformed_results = compare_pooling_modes(original, transformed, size, stride)
    has_two_rows = row_count >= _MIN_TWO_ROW_HEIGHT
    original_results = (
        compare_pooling_modes(original, original, size, stride) if has_two_rows else []
    )
    return PoolingComparison(original, transformed, transformed_results, original_results)


def draw_pooling_comparison(
    canvas: Canvas, source: TitledGrid, comparison: PoolingComparison
) -> None:
    """Draw `comparison`. `source` is the grid that shows its transformed input."""
    original, transformed, results, original_results = comparison
    area = canvas.get_region(0, 0, height=canvas.height - 1)
    has_two_rows = bool(original_results)
    row_area = area.get_region(0, 0, height=(area.height - 1) // 2 if has_two_rows else None)
    used_height = _draw_result_row(
        row_area, source, results, compared=not np.array_equal(original, transformed)
    )
    if has_two_rows:
        before = TitledGrid(
            _("Original"), Grid(original[0], source.grid.scale, source.grid.digit_count)
        )
        row_area = area.get_region(0, used_height + 1, height=row_area.height)
        _draw_result_row(row_area, before, original_results, compared=False)
    caption = _("Each output is compared with the one for the original input.")
    canvas.draw_line(canvas.height - 1, caption, canvas.palette.muted)


def _draw_result_row(
    canvas: Canvas, source: TitledGrid, results: list[PoolingResult], compared: bool
) -> int:
    """Draw `source` and each pooled output in a row. Return the height used."""
    column_width = (canvas.width - max(canvas.width // 3, 30)) // 3
    used_height = draw_grid_row(
        canvas.get_region(0, 0, canvas.width - 3 * column_width - 1), [source]
    )[0]
    for index, result in enumerate(results):
        column = canvas.get_region(canvas.width - (3 - index) * column_width, 0, column_width - 1)
        used_height = max(
            used_height, _draw_pooling_result(column, result, source.grid.scale, compared)
        )
    return used_height


def _draw_pooling_result(
    canvas: Canvas, result: PoolingResult, scale: ColorScale, is_compared: bool
) -> int:
    palette = canvas.palette
    title = _(result.layer.title)
    if result.output is None or result.changed_mask is None:
        canvas.draw_line(0, title)
        return canvas.draw_paragraph(
            1, result.error_message[:1].upper() + result.error_message[1:], palette.muted
        )
    digits = max(get_value_range(result.output).digit_count, 5)
    grid = Grid(result.output[0], scale, digits, [(CHANGED, result.changed_mask[0])])
    used_height = draw_grid_row(
        canvas.get_region(0, 0, height=canvas.height - 2), [TitledGrid(title, grid)]
    )[0]
    if count := int(np.count_nonzero(result.changed_mask)):
        changes = _("{count} of {total} changed").format(
            count=count, total=result.changed_mask.size
        )
        canvas.draw_line(used_height + 1, changes, palette.strong)
    elif is_compared:
        canvas.draw_line(used_height + 1, _("invariant"), palette.key)
    return used_height + 2
