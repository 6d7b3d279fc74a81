"""The renderer for all grids of colored elements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import ceil

import numpy as np

from convscope.engine.core.arrays import Array, Pair, Shape
from convscope.tui.rendering.canvas import SPACE, Canvas, MouseEvent
from convscope.tui.rendering.cells import VisibleCells, render_numbers, render_pixels
from convscope.tui.rendering.colors import ColorDepth, ColorScale, Palette
from convscope.tui.rendering.downsampling import downsample, downsample_rgb, suppress_faint_values
from convscope.tui.rendering.marks import (
    CURSOR,
    CURSOR_MARKS,
    HIDDEN,
    LINKED,
    PADDING,
    SELECTED,
    UNUSED,
    Region,
    rasterize_marks,
)
from convscope.tui.rendering.merged_marks import (
    MERGED_SYMBOL,
    drop_merged_unused,
    find_merged_marks,
)
from convscope.tui.rendering.quadrants import get_rgb_styles, render_quadrants
from convscope.tui.rendering.scales import boost_small_values
from convscope.tui.rendering.style import REVERSE
from convscope.tui.rendering.waveform import draw_waveform
from convscope.tui.rendering.zoom import Zoom


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2-D array to draw, with its color scale and highlights."""

    values: Array  # (H, W); NaN where there is no element
    scale: ColorScale
    digit_count: int
    marks: Sequence[tuple[int, Region]] = ()
    rgb: Array | None = None  # (3, H, W); if set, used instead of the color scale
    # (factor, subpixel count) -> `rgb` downsampled, for colors that an average would cancel
    downsample_colors: Callable[[float, int], Array] | None = field(default=None, kw_only=True)
    color_values: Array | None = None  # (H, W); if set, colored instead of `values`
    typed_text: str = ""  # shown in the cursor's cell
    tags: Mapping[Pair, tuple[str, int]] = field(default_factory=dict)  # a letter and a style
    has_essential_marks: bool = False  # a figure without a cursor keeps its marks
    # nonzero values never get the color of zero, even if downsampled
    shows_every_nonzero: bool = False
    is_attribution: bool = False  # as a waveform, it is colored by sign

    def get_rgb_palette(self, palette: Palette) -> Palette:
        return palette.attribution_palette if self.is_attribution else palette

    @property
    def shape(self) -> Pair:
        return self.values.shape[0], self.values.shape[1]


def draw_grid(
    canvas: Canvas,
    grid: Grid,
    zoom: Zoom,
    origin: Pair = (0, 0),
    on_mouse: Callable[[Pair, MouseEvent], object] | None = None,
) -> None:
    """Draw as much of `grid` as fits, with the element at `origin` (row, column) top left.

    `on_mouse` receives the (row, column) of the element under the mouse, and the event.
    """
    if not canvas.height or not canvas.width:
        return
    if "cursor" in canvas.metadata.hidden_parts:
        excluded_marks = CURSOR if grid.has_essential_marks else CURSOR_MARKS
        grid = replace(
            grid, marks=[(mark, region) for mark, region in grid.marks if not mark & excluded_marks]
        )
    height, width = zoom.get_extent(grid.shape, grid.digit_count)
    top, left = origin if zoom.downsample_factor <= 1 else (0, 0)
    if zoom.is_waveform:
        marks = rasterize_marks(grid.shape, _get_regions(grid), 1)[0]
        draw_waveform(canvas, grid.values, grid.scale, marks, zoom, left, grid.is_attribution)
    elif zoom.downsample_factor == 1:
        merged_marks = _find_merged_marks(canvas, grid, zoom)
        if merged_marks:
            grid = replace(grid, marks=drop_merged_unused(grid.marks, merged_marks))
        canvas.paste(*_render_full_resolution(canvas, grid, zoom, origin))
        _flag_merged_marks(canvas, grid, zoom, origin, merged_marks)
    else:
        _draw_downsampled(canvas, grid, zoom)
    if on_mouse:

        def handle_mouse(event: MouseEvent) -> object:
            row = (2 * event.y + (1 if zoom.height > 1 else 0)) // zoom.height
            column = event.x // zoom.get_cell_width(grid.digit_count)
            return on_mouse(
                (
                    top + ceil(row * zoom.downsample_factor),
                    left + ceil(column * zoom.downsample_factor),
                ),
                event,
            )

        canvas.get_region(0, 0, width - 1, height).on_mouse(handle_mouse)


def mark_hidden_columns(canvas: Canvas, grid: Grid, zoom: Zoom, first_column: int) -> None:
    """Draw … in the margins of a numeric grid, on each side that has hidden columns."""
    column_count = zoom.get_capacity(canvas.height, canvas.width, grid.digit_count)[1]
    margins = [0] if first_column else []
    if first_column + column_count < grid.shape[1]:
        margins.append(column_count * zoom.get_cell_width(grid.digit_count))
    for x in margins if zoom.shows_numbers else ():
        margin = canvas.get_region(x, 0, 1, zoom.get_extent(grid.shape, grid.digit_count)[0])
        for y in np.flatnonzero(margin.chars == SPACE).tolist():
            margin.draw_text(0, y, "…", canvas.palette.key)


def _get_regions(grid: Grid) -> list[tuple[int, Region]]:
    """Return the grid's marks, with its tags as one LINKED mask."""
    if not grid.tags:
        return list(grid.marks)
    is_tagged = np.zeros(grid.shape, bool)
    is_tagged[tuple(zip(*grid.tags, strict=True))] = True
    return [*grid.marks, (LINKED, is_tagged)]


def _find_merged_marks(canvas: Canvas, grid: Grid, zoom: Zoom) -> int:
    row_factor = zoom.get_row_factor(canvas.palette.has_half_blocks)
    return (
        find_merged_marks(_get_regions(grid), row_factor, zoom.downsample_factor)
        if row_factor > 1
        else 0
    )


def _flag_merged_marks(
    canvas: Canvas, grid: Grid, zoom: Zoom, origin: Pair, merged_marks: int
) -> None:
    """Hatch a merged LINKED region, and flag a merged UNUSED one in the right margin."""
    if not merged_marks:
        return
    canvas.metadata.has_merged_marks = True
    height, width = zoom.get_extent(
        (grid.shape[0] - origin[0], grid.shape[1] - origin[1]), grid.digit_count
    )
    area = canvas.get_region(0, 0, width, height)
    if merged_marks & UNUSED:
        is_blank = area.chars[:, -1] == SPACE
        area.chars[is_blank, -1] = ord(MERGED_SYMBOL)
        area.styles[is_blank, -1] = canvas.palette.muted
    if merged_marks & LINKED:
        marks = rasterize_marks(
            (2 * area.height, area.width - 1), _get_regions(grid), zoom.downsample_factor, origin
        )
        is_hatched = (marks[0::2] | marks[1::2]) & (LINKED | CURSOR) == LINKED
        area.chars[:, :-1][is_hatched] = ord(MERGED_SYMBOL)
        area.styles[:, :-1][is_hatched] = canvas.palette.linked


def _build_visible_cells(
    values: Array, element_styles: Array, marks: Array, zoom: Zoom, palette: Palette
) -> VisibleCells:
    present_marks = int(np.bitwise_or.reduce(marks, axis=None))
    for mark, style in (
        (PADDING, palette.padding),
        (UNUSED, palette.unused),
        (HIDDEN, palette.hidden),
    ):
        if present_marks & mark:
            element_styles[marks & mark > 0] = style
    element_styles[np.isnan(values)] = palette.text
    return VisibleCells(values, element_styles, marks, present_marks, zoom, palette)


def _render_full_resolution(
    canvas: Canvas, grid: Grid, zoom: Zoom, origin: Pair
) -> tuple[Array, Array]:
    top, left = origin
    palette = canvas.palette
    row_count, column_count = zoom.get_capacity(canvas.height, canvas.width, grid.digit_count)
    values = grid.values[top : top + row_count, left : left + column_count]
    if not values.size:
        return values, values
    marks = rasterize_marks(values.shape, grid.marks, 1, origin)
    is_plain = (
        grid.rgb is None
        and grid.color_values is None
        and not (grid.tags or grid.shows_every_nonzero)
    )
    if zoom.shows_numbers and is_plain:
        cell_format = grid.scale, grid.digit_count, grid.typed_text
        return _render_plain_numbers(
            values.astype(float).tobytes(),
            marks.tobytes(),
            values.shape,
            cell_format,
            zoom,
            palette,
        )
    return _render_cells(grid, origin, marks, zoom, palette)


@lru_cache(maxsize=64)  # a key press leaves most grids unchanged
def _render_plain_numbers(
    value_bytes: bytes,
    mark_bytes: bytes,
    shape: Shape,
    cell_format: tuple[ColorScale, int, str],
    zoom: Zoom,
    palette: Palette,
) -> tuple[Array, Array]:
    scale, digit_count, typed_text = cell_format
    grid = Grid(
        np.frombuffer(value_bytes).reshape(shape), scale, digit_count, typed_text=typed_text
    )
    marks = np.frombuffer(mark_bytes, np.uint8).reshape(shape)
    return _render_cells(grid, (0, 0), marks, zoom, palette)


def _render_cells(
    grid: Grid, origin: Pair, marks: Array, zoom: Zoom, palette: Palette
) -> tuple[Array, Array]:
    """Return (chars, styles) for the part of `grid` at `origin` that has the shape of `marks`."""
    top, left = origin
    viewport = (..., slice(top, top + marks.shape[0]), slice(left, left + marks.shape[1]))
    values = grid.values[viewport]
    color_values = values if grid.color_values is None else grid.color_values[viewport]
    if grid.shows_every_nonzero:
        color_values = boost_small_values(color_values, grid.scale)
    element_styles = (
        palette.map_values(color_values, grid.scale)
        if grid.rgb is None
        else grid.get_rgb_palette(palette).map_rgb(grid.rgb[viewport])
    )
    cells = _build_visible_cells(values, element_styles, marks, zoom, palette)
    is_gray = grid.scale.colormap == "gray" and grid.rgb is None
    if cells.present_marks & LINKED and is_gray and zoom.shows_numbers and palette.has_fill_colors:
        is_tinted = cells.marks & (LINKED | PADDING) == LINKED
        tint = ColorScale(grid.scale.limit, "window")
        element_styles[is_tinted] = palette.map_values(color_values[is_tinted], tint)
    visible_tags = {}
    # If every element is tagged, the tag styles would hide all value colors.
    keeps_colors = zoom.shows_numbers and len(grid.tags) == grid.values.size
    for (row, column), (letter, style) in grid.tags.items():
        row, column = row - top, column - left
        if 0 <= row < values.shape[0] and 0 <= column < values.shape[1]:
            visible_tags[row, column] = letter, style if palette.has_color else REVERSE
            if not keeps_colors:
                element_styles[row, column] = visible_tags[row, column][1]
    if not zoom.shows_numbers:
        return render_pixels(cells._replace(values=color_values), grid.scale)
    chars, styles = render_numbers(
        cells, grid.digit_count, grid.typed_text, grid.scale.noise_threshold
    )
    for (row, column), (letter, style) in visible_tags.items():
        margin = (
            row * zoom.height // 2 + (zoom.height - 2) // 4,
            column * zoom.get_cell_width(grid.digit_count),
        )
        if chars[margin] == SPACE:
            chars[margin] = ord(letter)
            styles[margin] = style
    return chars, styles


def _add_crosshair(marks: Array) -> None:
    """Extend the cursor to its unmarked neighbors, since one pixel of an image is hard to see."""
    for row, column in np.argwhere(marks & CURSOR).tolist():
        for arm in (
            marks[max(row - 1, 0) : row + 2, column],
            marks[row, max(column - 1, 0) : column + 2],
        ):
            arm[arm & (LINKED | SELECTED) == 0] |= CURSOR


def _outline_large_region(marks: Array) -> None:
    """If LINKED covers most of `marks`, keep it only on its edge: a tint would hide the image."""
    is_linked = marks & LINKED > 0
    if 2 * np.count_nonzero(is_linked) > marks.size:
        padded = np.pad(is_linked, 1)
        is_interior = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        marks[is_linked & is_interior] ^= LINKED


def _draw_downsampled(canvas: Canvas, grid: Grid, zoom: Zoom) -> None:
    """Draw a downsampled grid as characters, and attach a bitmap for terminal graphics."""
    from convscope.tui.rendering.bitmap import GridBitmap

    palette = canvas.palette
    factor = zoom.downsample_factor
    unit_scale = ColorScale(1, grid.scale.colormap)
    color_values = grid.values if grid.color_values is None else grid.color_values
    regions = _get_regions(grid)
    merged_marks = _find_merged_marks(canvas, grid, zoom)
    if grid.shows_every_nonzero:
        color_values = boost_small_values(color_values, grid.scale)
    half_pixels = downsample(color_values, factor, grid.scale, 2)
    if grid.shows_every_nonzero:
        half_pixels = boost_small_values(half_pixels, unit_scale)
    elif factor > 2 and grid.scale.colormap == "signed" and palette.depth is ColorDepth.EIGHT_BIT:
        half_pixels = suppress_faint_values(half_pixels)
    values = np.fmax(half_pixels[:, 0::2], half_pixels[:, 1::2]) + np.fmin(
        half_pixels[:, 0::2], half_pixels[:, 1::2]
    )
    values /= 2
    if grid.rgb is None:
        element_styles = palette.map_values(np.nan_to_num(values), unit_scale)
    else:
        downsample_colors = grid.downsample_colors or partial(downsample_rgb, grid.rgb)
        rgb = downsample_colors(factor, 1)
        element_styles = get_rgb_styles(rgb, grid.get_rgb_palette(palette)).copy()
    marks = rasterize_marks(values.shape, drop_merged_unused(regions, merged_marks), factor)
    if palette.has_color:
        _add_crosshair(marks)
        _outline_large_region(marks)
    cells = _build_visible_cells(values, element_styles, marks, zoom, palette)
    chars, styles = render_pixels(cells, unit_scale)
    if palette.has_quadrants:
        subpixels = half_pixels if grid.rgb is None else downsample_colors(factor, 2)
        is_unmarked = (cells.marks == 0) & ~np.isnan(values)
        row_count = len(is_unmarked) // 2
        is_unmarked = is_unmarked[0 : 2 * row_count : 2] & is_unmarked[1::2]
        quadrants = render_quadrants(subpixels, unit_scale, grid.get_rgb_palette(palette))
        for target, quadrant_values in zip((chars, styles), quadrants, strict=True):
            np.copyto(target[:row_count, :-1], quadrant_values, where=is_unmarked)
    canvas.paste(chars, styles)
    _flag_merged_marks(canvas, grid, zoom, (0, 0), merged_marks)
    pixels = GridBitmap(color_values, grid.rgb, grid.scale, regions, factor, palette)
    canvas.get_region(0, 0, values.shape[1], len(chars)).add_bitmap(pixels.render, ceil(factor))
