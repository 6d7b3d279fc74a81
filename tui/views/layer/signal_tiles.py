"""The Layer view's arrangement for a 1-D signal: each pane across the whole width."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from convscope.engine.core.paging import get_page_range
from convscope.tui.rendering.waveform import fit_signal
from convscope.tui.rendering.zoom import ZOOM_NARROW, Zoom, find_fitting_zoom, iter_pixel_zooms
from convscope.tui.views.layer.layout import GridColumn
from convscope.tui.views.layer.tiles import GridTile, get_stack, place_scalars, stacks_filters
from convscope.tui.views.shared.cursor import WEIGHT, Cursor, Pane

_SCALARS_WIDTH = 18  # terminal columns, to the right of the kernel
_MIN_STACKED_ROWS = 6  # for each of several channels, with its title
_MAX_KERNEL_ROWS = 4


def arrange_signals(
    cursor: Cursor,
    columns: Mapping[Pane, GridColumn],
    row_count: int,
    width: int,
    fixed_zoom: Zoom | None,
) -> list[GridTile]:
    """Return tiles from top to bottom. The waveforms share the rows that numbers do not need."""
    widths = {pane: width - _SCALARS_WIDTH * bool(c.rows_below) for pane, c in columns.items()}

    def choose_zoom(pane: Pane, rows: int) -> Zoom:
        return _choose_zoom(columns[pane], rows, widths[pane], fixed_zoom)

    heights = {}  # with the title
    flexible_panes = []
    for pane, column in columns.items():
        heights[pane] = max(2, column.rows_below)
        if column.shape[0] > 1 or not choose_zoom(pane, 1).shows_numbers:
            flexible_panes.append(pane)
    spare_rows = row_count - sum(heights.values())
    for level in range(2, row_count):
        for pane in sorted(flexible_panes, key=lambda pane: pane.kind == WEIGHT):
            if spare_rows > 0 and (pane.kind != WEIGHT or level <= _MAX_KERNEL_ROWS):
                heights[pane] += 1
                spare_rows -= 1
    tiles = []
    y = 0
    for pane, column in columns.items():
        count, current_index = get_stack(cursor, pane)
        visible_count = min(max(heights[pane] // _MIN_STACKED_ROWS, 1), count)
        zoom = choose_zoom(pane, heights[pane] // visible_count - 1)
        height, grid_width = zoom.get_extent(column.shape, column.digit_count)
        height = min(height + 1, heights[pane] // visible_count)
        tile_width = widths[pane]
        if column.rows_below:
            if zoom.shows_numbers:
                tile_width = min(max(grid_width, column.title_width), tile_width)
            stack_index = current_index if stacks_filters(cursor, pane) else 0
            top = y + (column.rows_below == 1)
            tiles += place_scalars(cursor, stack_index, tile_width + 2, top, _SCALARS_WIDTH - 2)
        for slot, index in enumerate(get_page_range(current_index, visible_count, count)):
            top = y + slot * height
            tiles.append(
                GridTile(pane, index, 0, top, tile_width, height, zoom, visible_count < count)
            )
        y += max(visible_count * height, column.rows_below)
    return tiles


def _choose_zoom(column: GridColumn, row_count: int, width: int, fixed_zoom: Zoom | None) -> Zoom:
    if column.shape[0] > 1:  # a vector
        zooms = chain([ZOOM_NARROW], iter_pixel_zooms(2))
        return find_fitting_zoom(column.shape, column.digit_count, row_count, width, zooms)
    fitted_zoom = fit_signal(column.shape[1], column.digit_count, row_count, width)
    if fixed_zoom is None or fitted_zoom.shows_numbers:
        return fitted_zoom
    if fixed_zoom.shows_numbers:
        return Zoom(fixed_zoom.width, 2, shows_numbers=True)
    factor = min(1 / fixed_zoom.width, fitted_zoom.downsample_factor)
    return replace(fitted_zoom, downsample_factor=factor)
