"""Draws a frame of the Layer view from its plan. Nothing here computes or stores state."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from convscope.engine.core.arrays import ElementIndex, Pair
from convscope.tui.rendering.canvas import Canvas, MouseEvent, Span, get_text_width
from convscope.tui.rendering.colors import ColorScale, Palette
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid, draw_grid, mark_hidden_columns
from convscope.tui.rendering.legend import draw_legend, get_mark_legend
from convscope.tui.views.layer.rows import RowLayout
from convscope.tui.views.layer.tiles import GridTile, Title
from convscope.tui.views.shared.cursor import SCALAR_KINDS, Pane
from convscope.tui.views.shared.view import MenuPanel

_COUNT = re.compile(r"\d/\d")  # in a title such as "Filter 1/6"

# It receives a pane, a filter index, the index of the element under the mouse, and the event.
type MouseHandler = Callable[[Pane, int, ElementIndex, MouseEvent], object]


@dataclass(frozen=True)
class TileContent:
    """What one tile shows."""

    tile: GridTile
    titles: Sequence[Title]  # candidates, longest first
    grid: Grid
    origin: Pair  # the (row, column) of the top left element
    layout: FlatLayout
    filter_index: int
    grid_index: int  # in `layout`
    has_cursor: bool
    has_optional_marks: bool = False  # they are drawn only if the part "trace" is visible


@dataclass(frozen=True)
class LayerPlan:
    """Everything that one frame shows below the pipeline."""

    rows: RowLayout
    contents: Sequence[TileContent]
    legend: Sequence[tuple[str, ColorScale]]
    draw_arithmetic: Callable[[Canvas], object]

    def shows_numbers(self, pane: Pane) -> bool:
        tiles = (content.tile for content in self.contents)
        return any(tile.pane == pane and tile.zoom.shows_numbers for tile in tiles)

    def get_mark_legend(self, palette: Palette) -> list[Span]:
        """Return the legend for the highlights in the grids."""
        marks = 0
        for content in self.contents:
            for mark, _region in content.grid.marks:
                marks |= mark
        is_numeric = all(self.shows_numbers(content.tile.pane) for content in self.contents)
        return get_mark_legend(marks, palette, is_numeric)


def draw_plan(
    canvas: Canvas, plan: LayerPlan, menu: MenuPanel | None, on_mouse: MouseHandler
) -> None:
    """Draw the grids and their legend, the arithmetic or `menu`, the code and the formulas."""
    rows = plan.rows
    grid_area = canvas.get_region(0, 0, height=rows.grid_rows)
    used_rows = 0
    for content in plan.contents:
        tile = content.tile
        area = grid_area.get_region(tile.x, tile.y, tile.width, tile.height)
        draw = _draw_scalar if tile.pane.kind in SCALAR_KINDS else _draw_tile
        draw(area, content, partial(_handle_pointer, on_mouse, content))
        used_rows = max(used_rows, tile.y + tile.height)
    spare_rows = rows.grid_rows - used_rows
    panel_y = used_rows
    if canvas.is_part_visible("legend") and (rows.legend_rows or spare_rows > 0):
        spare_rows -= 1 - rows.legend_rows
        legend_y = used_rows + (spare_rows > 0)
        draw_legend(canvas.get_region(0, legend_y, height=1), plan.legend)
        panel_y = legend_y + 1
        spare_rows -= 1
    panel_y += spare_rows > 0
    panel = canvas.get_region(0, panel_y, height=rows.available_rows - panel_y)
    if not menu and canvas.is_part_visible("arithmetic"):
        # A partial sum would mislead, so a compact view shows only the equation.
        is_truncated = rows.is_compact and panel.height < rows.arithmetic_rows
        plan.draw_arithmetic(panel.get_region(0, 0, height=1) if is_truncated else panel)
    y = rows.available_rows
    for lines, style in (
        (rows.code_lines, canvas.palette.text),
        (rows.formula_lines, canvas.palette.muted),
    ):
        for line in lines:
            canvas.draw_line(y, line, style)
            y += 1
    if menu:
        menu.draw_over(canvas, min(panel_y, rows.available_rows - menu.row_count))


def _handle_pointer(
    on_mouse: MouseHandler, content: TileContent, coordinates: Pair, event: MouseEvent
) -> object:
    element_index = content.layout.to_element_index(content.grid_index, coordinates)
    return on_mouse(content.tile.pane, content.filter_index, element_index, event)


def _draw_tile(
    canvas: Canvas, content: TileContent, on_mouse: Callable[[Pair, MouseEvent], object]
) -> None:
    palette = canvas.palette
    tile = content.tile
    grid = content.grid
    body = canvas.get_region(0, 1)
    capacity = tile.zoom.get_capacity(body.height, body.width, grid.digit_count)
    is_cropped = any(map(operator.lt, capacity, grid.shape))
    hides_channels = tile.has_hidden_siblings and not tile.is_composite
    for name, subtitle in content.titles:
        has_ellipsis = is_cropped or (hides_channels and not _COUNT.search(name + subtitle))
        if get_text_width(f"{name} {subtitle}".strip()) + has_ellipsis <= canvas.width:
            break
    x = canvas.draw_line(0, name, palette.strong if content.has_cursor else palette.text)
    title_end = canvas.draw_text(x + 1, 0, subtitle, palette.muted) if subtitle else x
    if content.has_optional_marks and not canvas.is_part_visible("trace"):
        grid = replace(grid, marks=())
    draw_grid(body, grid, tile.zoom, content.origin, on_mouse)
    if has_ellipsis:
        canvas.draw_text(min(title_end, canvas.width - 1), 0, "…", palette.key)
    mark_hidden_columns(body, grid, tile.zoom, content.origin[1])


def _draw_scalar(
    canvas: Canvas, content: TileContent, on_mouse: Callable[[Pair, MouseEvent], object]
) -> None:
    x = canvas.draw_text(0, 0, content.titles[0][0], canvas.palette.muted)
    value_area = canvas.get_region(x + 1 if canvas.width > 12 else x, 0)
    draw_grid(value_area, content.grid, content.tile.zoom, on_mouse=on_mouse)
