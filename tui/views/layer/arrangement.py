"""Chooses the Layer view's rows and tiles for one frame."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import NamedTuple

from convscope.engine.layers import Merge
from convscope.tui.rendering.canvas import get_text_width
from convscope.tui.rendering.scales import get_input_colors
from convscope.tui.rendering.zoom import Zoom, is_long_signal
from convscope.tui.views.layer.layout import GridColumn, arrange_columns, get_visible_fraction
from convscope.tui.views.layer.rows import RowLayout
from convscope.tui.views.layer.signal_tiles import arrange_signals
from convscope.tui.views.layer.tiles import (
    GridTile,
    Viewport,
    get_stack,
    has_grid_per_filter,
    stack_tiles,
)
from convscope.tui.views.layer.titles import has_color_input, list_pane_titles
from convscope.tui.views.shared.cursor import SCALAR_KINDS, VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.frame import Frame

_LABELED_SCALARS_WIDTH = 14  # terminal columns, for a batch norm's labeled scalars
_MAX_SMALL_KERNEL_SIZE = 7
_MIN_SIGNAL_ROWS = 4  # for each pane; with fewer, the legend and the code yield theirs


class PaneSize(NamedTuple):
    """What a pane's content needs, in terminal columns."""

    digit_count: int
    min_width: int = 0  # for a title that cannot be shortened


def arrange_view(
    frame: Frame,
    cursor: Cursor,
    rows: RowLayout,
    sizes: Mapping[Pane, PaneSize],
    viewport: Viewport,
    is_complete: bool,
) -> tuple[RowLayout, list[GridTile]]:
    """Return `rows` or a reduction of it, and the tiles. Record their zooms in `viewport`.

    `is_complete` says that all values are computed.
    """
    cache = viewport.get_layout_cache(cursor)
    columns = {}
    for pane in _list_visible_panes(frame, cursor, viewport):
        column_key = pane, sizes[pane].digit_count, viewport.is_maximized
        if column_key not in cache.columns:
            cache.columns[column_key] = _build_column(cursor, *column_key)
        column = cache.columns[column_key]
        columns[pane] = column._replace(
            keeps_numbers=_get_grid_key(frame, cursor, pane, viewport) in viewport.numeric_grids,
            min_width=max(column.min_width, sizes[pane].min_width),
            title_width=max(column.title_width, sizes[pane].min_width + len(" 3x3…")),
        )
    rows, tiles = cache.tiles.get(
        (rows, columns, frame.width, frame.menu_rows, viewport.zoom),
        partial(_choose_tiles, frame, cursor, rows, columns, viewport),
    )
    viewport.drawn_zooms = {}
    for tile in tiles:
        is_thumbnail = tile.pane in viewport.drawn_zooms and not tile.zoom.shows_numbers
        if tile.pane in columns and not is_thumbnail:
            strip_zoom = Zoom(1, 1, downsample_factor=tile.zoom.downsample_factor)
            viewport.drawn_zooms[tile.pane] = strip_zoom if tile.zoom.is_waveform else tile.zoom
    # A pending output is drawn as zeros, which say nothing about the width of its numbers.
    if not viewport.zoom and is_complete:
        for pane, zoom in viewport.drawn_zooms.items():
            if zoom.shows_numbers:
                viewport.numeric_grids.add(_get_grid_key(frame, cursor, pane, viewport))
    return rows, tiles


def _choose_tiles(
    frame: Frame,
    cursor: Cursor,
    rows: RowLayout,
    columns: dict[Pane, GridColumn],
    viewport: Viewport,
) -> tuple[RowLayout, list[GridTile]]:
    if any(is_long_signal(column.shape) for column in columns.values()):
        candidates = [rows, *rows.list_reductions()[: 2 if frame.menu_rows is None else 1]]
        min_row_count = _MIN_SIGNAL_ROWS * len(columns)
        rows = max(candidates, key=lambda layout: min(layout.grid_rows, min_row_count))
        return rows, arrange_signals(cursor, columns, rows.grid_rows, frame.width, viewport.zoom)
    is_merge = isinstance(cursor.first_layer, Merge)
    if Pane(0) in columns and has_color_input(cursor) and not (viewport.zoom or is_merge):
        without_legend, _without_code, without_terms = rows.list_reductions()
        from convscope.tui.views.layer.color_tiles import arrange_color_input, rate_arrangement

        for candidates in ([rows, without_legend], [without_terms] if rows.is_compact else []):
            arrangements = [
                (candidate, tiles)
                for candidate in candidates
                if (tiles := arrange_color_input(cursor, columns, candidate.grid_rows, frame.width))
            ]
            if arrangements:
                return max(arrangements, key=lambda arrangement: rate_arrangement(arrangement[1]))
    grids = tuple(columns.values())
    if not viewport.zoom:
        rows = _reduce_rows(frame, rows, grids)
    placements = arrange_columns(grids, max(rows.grid_rows - 1, 1), frame.width, viewport.zoom)
    tiles = stack_tiles(cursor, dict(zip(columns, placements, strict=True)), rows.grid_rows)
    return rows, [tile._replace(is_composite=_is_composite(cursor, tile)) for tile in tiles]


def _reduce_rows(frame: Frame, rows: RowLayout, grids: tuple[GridColumn, ...]) -> RowLayout:
    """Return `rows`, or the first of its reductions that shows the most numbers.

    The legend and the code yield to a grid that would scroll or lose its numbers. The terms yield
    only to one that would scroll.
    """

    def rate(layout: RowLayout) -> tuple[bool, float]:
        placements = arrange_columns(grids, max(layout.grid_rows - 1, 1), frame.width, None)
        is_numeric = all(placement.zoom.shows_numbers for placement in placements)
        return is_numeric, get_visible_fraction(grids, placements)

    if rate(rows) == (True, 1):
        return rows
    without_legend, without_code, without_terms = rows.list_reductions()
    if frame.menu_rows is not None:
        return max(
            rows, without_legend, without_code._replace(panel_rows=rows.panel_rows), key=rate
        )
    best = max(rows, without_legend, without_code, key=rate)
    return max(best, without_terms, key=rate) if rate(best)[1] < 1 else best


def _is_composite(cursor: Cursor, tile: GridTile) -> bool:
    """Return whether `tile` should show the input image: the cursor's channel, without numbers."""
    return (
        tile.pane == Pane(0)
        and not tile.zoom.shows_numbers
        and tile.stack_index == get_stack(cursor, tile.pane)[1]
        and get_input_colors(cursor.scene) is not None
    )


def _list_visible_panes(frame: Frame, cursor: Cursor, viewport: Viewport) -> list[Pane]:
    if viewport.is_maximized:
        return [
            cursor.pane._replace(kind=WEIGHT) if cursor.pane.kind in SCALAR_KINDS else cursor.pane
        ]
    shows_kernels = frame.is_part_visible("kernels") or cursor.pane.kind != VALUES
    kinds = (VALUES, WEIGHT) if shows_kernels else (VALUES,)
    return [pane for pane in cursor.layouts if pane.kind in kinds]


def _build_column(cursor: Cursor, pane: Pane, digit_count: int, is_maximized: bool) -> GridColumn:
    shape = cursor.layouts[pane].grid_shape
    count = get_stack(cursor, pane)[0]
    is_kernel = pane.kind == WEIGHT
    column = GridColumn(
        shape,
        digit_count,
        title_width=get_text_width(" ".join(list_pane_titles(cursor, pane, count - 1)[0])) + 1,
        rows_below=len(cursor.scalar_panes) if is_kernel else 0,
        follows_zoom=is_maximized or not is_kernel or max(shape) > _MAX_SMALL_KERNEL_SIZE,
        stack_count=count if has_grid_per_filter(cursor, pane) else 1,
    )
    return column._replace(min_width=_LABELED_SCALARS_WIDTH) if column.rows_below > 1 else column


def _get_grid_key(frame: Frame, cursor: Cursor, pane: Pane, viewport: Viewport) -> Hashable:
    """Return the key of `pane` in `NumericGrids`. It does not depend on any value."""
    shapes = tuple(layout.grid_shape for layout in cursor.layouts.values())
    return pane, shapes, frame.width, frame.height, viewport.is_maximized, cursor.is_backward
