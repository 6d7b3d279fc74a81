"""Draw titled grids side by side, each at the largest zoom that fits its part of the width."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_centered_range
from convscope.tui.rendering.canvas import Canvas, MouseEvent, get_text_width, truncate_text
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid, draw_grid, mark_hidden_columns
from convscope.tui.rendering.marks import CURSOR, Region
from convscope.tui.rendering.scales import choose_scale, get_value_range, to_rgb
from convscope.tui.rendering.waveform import fit_signal, fit_waveform
from convscope.tui.rendering.zoom import (
    NUMERIC_ZOOMS,
    ZOOM_BLOCKS,
    ZOOM_PIXELS,
    NumericGrids,
    Zoom,
    find_fitting_zoom,
    is_long_signal,
    iter_pixel_zooms,
)


class ZoomTarget(NamedTuple):
    """Where to crop a grid whose elements must not be merged."""

    center: Pair
    # if the crop would be smaller, the grid is downsampled instead
    min_shape: Pair = (1, 1)


class TitledGrid(NamedTuple):
    title: str
    grid: Grid
    allows_numbers: bool = True  # whether elements may be drawn as numbers
    on_mouse: Callable[[Pair, MouseEvent], object] | None = None
    zoom_target: ZoomTarget | None = None


def build_grid(
    values: Array,
    channel: int = 0,
    is_image: bool = False,
    marks: Sequence[tuple[int, Region]] = (),
) -> Grid:
    """Return a grid for one channel of `values` (C, H, W), or for a vector, auto-scaled."""
    layout = FlatLayout(values.shape)
    grid = layout.to_grids(values)[min(channel, layout.grid_count - 1)]
    rgb = to_rgb(values) if is_image and not is_long_signal(values.shape) else None
    return Grid(
        grid, choose_scale(values, is_image), get_value_range(values).digit_count, marks, rgb
    )


class PlacedGrid(NamedTuple):
    titled_grid: TitledGrid
    x: int
    available_width: int
    zoom: Zoom
    origin: Pair  # the top left element
    y: int = 0


class GridRow(NamedTuple):
    """The layout of a row of grids, and the size that it uses."""

    grids: list[PlacedGrid]
    height: int
    width: int


def place_grids(
    grids: Sequence[TitledGrid],
    size: Pair,
    fill_width: bool = False,
    match_zoom: bool = False,
    numeric_grids: NumericGrids | None = None,
    has_half_blocks: bool = True,
    is_evenly_split: bool = False,
) -> GridRow:
    """Lay out `grids` from left to right, in `size` (rows, columns).

    An image is drawn no larger than the previous grid, if they have the same shape. Long signals
    are laid out from top to bottom instead.

    Args:
        fill_width: Give each grid its whole part of the width, even if it needs less.
        match_zoom: Divide the width by column count, and use no larger zoom than the first grid's.
        numeric_grids: If given, a grid that has shown numbers keeps them and scrolls to its cursor.
        has_half_blocks: Whether a character can show two pixels. Only a `zoom_target` needs it.
        is_evenly_split: Give no grid the width that the previous ones leave unused.
    """
    is_signal = [titled.grid.shape[0] == 1 for titled in grids]
    if all(is_signal) and any(is_long_signal(titled.grid.shape) for titled in grids):
        return _stack_signals(grids, size)
    total_height, total_width = size
    placed_grids: list[PlacedGrid] = []
    x = 0
    used_rows = 0
    width_weights = [titled_grid.grid.shape[1] + 1 if match_zoom else 1 for titled_grid in grids]
    numeric_zooms: Sequence[Zoom] = NUMERIC_ZOOMS
    for index, (title, grid, allows_numbers, _on_mouse, zoom_target) in enumerate(grids):
        available_width = (total_width - x + 1) * width_weights[index] // sum(
            width_weights[index:]
        ) - 1
        if is_evenly_split:
            available_width = (total_width + 1) // len(grids) - 1
        zooms = chain(numeric_zooms if allows_numbers else (), iter_pixel_zooms(6))
        zoom = find_fitting_zoom(
            grid.shape, grid.digit_count, total_height - 1, available_width, zooms
        )
        previous = placed_grids[-1] if placed_grids else None
        if previous and previous.titled_grid.grid.shape == grid.shape and not zoom.shows_numbers:
            is_larger = zoom.width / zoom.downsample_factor > (
                previous.zoom.width / previous.zoom.downsample_factor
            )
            zoom = previous.zoom if is_larger and not previous.zoom.shows_numbers else zoom
        if numeric_grids is not None:
            zoom = numeric_grids.keep_numbers((index, len(grids), grid.shape, size), zoom)
        if match_zoom and zoom.shows_numbers:
            numeric_zooms = NUMERIC_ZOOMS[NUMERIC_ZOOMS.index(zoom) :]
        height, width = zoom.get_extent(grid.shape, grid.digit_count)
        origin = (0, 0)
        if zoom.shows_numbers and width > available_width:
            column_count = zoom.get_capacity(height, available_width, grid.digit_count)[1]
            cursor_columns = (int(region[1]) for mark, region in grid.marks if mark == CURSOR)  # type: ignore[arg-type]
            origin = (
                0,
                get_centered_range(next(cursor_columns, 0), column_count, grid.shape[1]).start,
            )
        if zoom_target and zoom.get_row_factor(has_half_blocks) > 1:
            unmerged_zoom = ZOOM_PIXELS if has_half_blocks else ZOOM_BLOCKS
            capacity = unmerged_zoom.get_capacity(
                total_height - 1, available_width, grid.digit_count
            )
            if np.greater_equal(capacity, zoom_target.min_shape).all():
                zoom = unmerged_zoom
                crop = list(map(get_centered_range, zoom_target.center, capacity, grid.shape))
                origin = crop[0].start, crop[1].start
                height, width = zoom.get_extent((len(crop[0]), len(crop[1])), grid.digit_count)
                suffix = _("(zoomed)")
                title_width = available_width - get_text_width(suffix) - 1
                title = f"{truncate_text(title, title_width)} {suffix}".strip()
        placed_grids.append(
            PlacedGrid(grids[index]._replace(title=title), x, available_width, zoom, origin)
        )
        x += 1 + (
            available_width
            if fill_width
            else min(max(width, get_text_width(title)) + 1, available_width)
        )
        used_rows = max(used_rows, min(height + 1, total_height))
    return GridRow(placed_grids, used_rows, x)


def _stack_signals(grids: Sequence[TitledGrid], size: Pair) -> GridRow:
    """Give each grid of one row the whole width, and the waveforms equal parts of the height."""
    total_height, total_width = size
    width = total_width - 1
    zooms = [
        fit_signal(titled.grid.shape[1], titled.grid.digit_count, 1, width) for titled in grids
    ]
    is_numeric = [
        titled.allows_numbers and zoom.shows_numbers
        for titled, zoom in zip(grids, zooms, strict=True)
    ]
    row_count = (total_height - len(grids) - sum(is_numeric)) // max(is_numeric.count(False), 1)
    placed_grids = []
    y = 0
    for titled, zoom, shows_numbers in zip(grids, zooms, is_numeric, strict=True):
        if not shows_numbers:
            zoom = fit_waveform(titled.grid.shape[1], row_count, width)
        placed_grids.append(PlacedGrid(titled, 0, width, zoom, (0, 0), y))
        y += 1 + zoom.height // 2
    return GridRow(placed_grids, min(y, total_height), total_width)


def draw_placed_grids(canvas: Canvas, row: GridRow) -> None:
    for titled_grid, x, available_width, zoom, origin, y in row.grids:
        column = canvas.get_region(x, y, available_width, row.height - y)
        title = titled_grid.title
        if get_text_width(title) > column.width:  # a whole first clause says more than a cut title
            title = title.rsplit(", ", 1)[0]
        column.draw_line(0, title)
        draw_grid(column.get_region(0, 1), titled_grid.grid, zoom, origin, titled_grid.on_mouse)
        mark_hidden_columns(column.get_region(0, 1), titled_grid.grid, zoom, origin[1])


def draw_grid_row(
    canvas: Canvas, grids: Sequence[TitledGrid], fill_width: bool = False, match_zoom: bool = False
) -> Pair:
    """Draw `grids` as `place_grids` lays them out, and return the (rows, columns) used."""
    row = place_grids(
        grids,
        (canvas.height, canvas.width),
        fill_width,
        match_zoom,
        has_half_blocks=canvas.palette.has_half_blocks,
    )
    draw_placed_grids(canvas, row)
    return row.height, row.width
