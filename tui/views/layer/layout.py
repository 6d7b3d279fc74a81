"""Layout of the Layer view: a zoom and a width for each column of grids."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, compress
from typing import NamedTuple

from convscope.engine.core.arrays import Pair
from convscope.tui.rendering.zoom import (
    NUMERIC_ZOOMS,
    ZOOM_LARGE,
    ZOOM_NARROW,
    ZOOM_NARROWEST,
    ZOOM_NORMAL,
    ZOOM_WIDE,
    Zoom,
    iter_pixel_zooms,
)

_MIN_COLUMN_WIDTH = 8  # enough for a title
_SMALL_GRID_WIDTH = 26  # terminal columns; a numeric grid up to this width may stay beside an image
_MAX_PIXEL_SIZE = 6
_MAX_GAP = 6


class GridColumn(NamedTuple):
    """The content of one column, as far as layout depends on it."""

    shape: Pair
    digit_count: int
    title_width: int
    rows_below: int = 0  # for a kernel's bias
    # False for a small kernel, which stays numeric when the images are zoomed
    follows_zoom: bool = True
    stack_count: int = 1  # the number of such grids, stacked vertically
    min_width: int = _MIN_COLUMN_WIDTH
    keeps_numbers: bool = False  # it scrolls rather than become an image
    shape_below: Pair = (0, 0)  # of a titled grid below it, at the same zoom

    def get_extent(self, zoom: Zoom) -> Pair:
        height, width = zoom.get_extent(self.shape, self.digit_count)
        if any(self.shape_below):
            height += 1 + zoom.get_extent(self.shape_below, self.digit_count)[0]
        return height + self.rows_below, max(width, self.min_width)


class Placement(NamedTuple):
    """The coordinates, size and zoom of one column."""

    x: int
    width: int
    height: int  # of one grid, without its title
    zoom: Zoom
    y: int = 0


@lru_cache(maxsize=16)
def arrange_columns(
    columns: tuple[GridColumn, ...], row_count: int, width: int, fixed_zoom: Zoom | None
) -> list[Placement]:
    """Return a placement for each column. `row_count` is the height below a grid's title.

    The last grids wrap to a second line if all can then display numbers. Otherwise, grids with
    `keeps_numbers` scroll. `fixed_zoom` is the user's zoom, or None for automatic.
    """
    placements = _lay_out_single_line(columns, row_count, width, fixed_zoom)
    if fixed_zoom or all(placement.zoom.shows_numbers for placement in placements):
        return placements
    wrapped_layouts = list(_generate_wrapped_layouts(columns, row_count, width))
    for layout in wrapped_layouts:
        if get_visible_fraction(columns, layout) == 1:
            return layout
    if all(
        column.keeps_numbers and column.get_extent(ZOOM_NARROW)[0] <= row_count
        for column in columns
    ):
        scrolling_layouts = [_lay_out_numbers(columns, row_count, width), *wrapped_layouts]
        return max(scrolling_layouts, key=partial(get_visible_fraction, columns))
    return _keep_numbers(columns, placements, row_count, width)


def _generate_wrapped_layouts(
    columns: Sequence[GridColumn], row_count: int, width: int
) -> Iterator[list[Placement]]:
    """Yield the two-line layouts with numbers that fit `rows`; their grids may have to scroll.

    The second line starts at column 0, or else to the right of grids too tall to be above it.
    """
    heights = [column.get_extent(ZOOM_NARROW)[0] for column in columns]
    for full_height_count in range(len(columns) - 1):
        for split in range(len(columns) - 1, full_height_count, -1):
            upper_height = max(heights[full_height_count:split])
            lower_height = max(heights[split:])
            spare_rows = row_count - upper_height - lower_height - 1
            if spare_rows < 0 or max(heights) > row_count:
                continue
            upper = _lay_out_numbers(columns[:split], max(heights[:split]), width)
            min_x = upper[full_height_count].x
            lower = _lay_out_numbers(columns[split:], lower_height, width - min_x)
            if upper[-1].zoom.shows_numbers and lower[0].zoom.width > upper[-1].zoom.width:
                zooms = [upper[-1].zoom] * len(lower)  # so that the two lines' cells line up
                lower = _lay_out_columns(columns[split:], zooms, lower_height, width - min_x)
            left = min(max(upper[-1].x - lower[-1].x, min_x), width - lower[-1].x - lower[-1].width)
            top = upper_height + (2 if spare_rows else 1)
            yield upper + [placement._replace(x=placement.x + left, y=top) for placement in lower]


def _lay_out_numbers(columns: Sequence[GridColumn], row_count: int, width: int) -> list[Placement]:
    """Place the grids on one line with numbers, clipping the widest if they do not fit."""
    placements = _lay_out_single_line(columns, row_count, width, None)
    if all(placement.zoom.shows_numbers for placement in placements):
        return placements
    return _lay_out_columns(columns, [ZOOM_NARROWEST] * len(columns), row_count, width)


def get_visible_fraction(columns: Sequence[GridColumn], placements: Sequence[Placement]) -> float:
    """Return the smallest fraction of its columns that any grid with numbers shows."""
    fractions = [
        max(placement.width - 1, 0)
        // placement.zoom.get_cell_width(column.digit_count)
        / column.shape[1]
        for column, placement in zip(columns, placements, strict=True)
        if placement.zoom.shows_numbers
    ]
    return min([1.0, *fractions])


def _keep_numbers(
    columns: Sequence[GridColumn], placements: list[Placement], row_count: int, width: int
) -> list[Placement]:
    """Restore the numbers of the grids with `keeps_numbers`, and shrink the others to fit."""
    is_kept = [c.keeps_numbers and c.get_extent(ZOOM_NARROW)[0] <= row_count for c in columns]
    if all(placement.zoom.shows_numbers for placement in compress(placements, is_kept)):
        return placements
    available_width = width - (len(columns) - 1)
    widths = _distribute_width(
        [column.get_extent(ZOOM_NARROWEST)[1] for column in columns], available_width
    )
    others = [column for column, kept in zip(columns, is_kept, strict=True) if not kept]
    other_zooms = iter(
        _choose_zooms(others, row_count, available_width - sum(compress(widths, is_kept)))
    )
    return _lay_out_columns(
        columns,
        [ZOOM_NARROWEST if kept else next(other_zooms) for kept in is_kept],
        row_count,
        width,
    )


def _lay_out_single_line(
    columns: Sequence[GridColumn], row_count: int, width: int, fixed_zoom: Zoom | None
) -> list[Placement]:
    available_width = width - (len(columns) - 1)
    zooms = _choose_zooms(columns, row_count, available_width)
    if fixed_zoom:
        capped_zooms = [
            min(zoom, ZOOM_NORMAL, key=lambda z: z.width) if zoom.shows_numbers else zoom
            for zoom in zooms
        ]
        zooms = [
            fixed_zoom if c.follows_zoom else zoom
            for c, zoom in zip(columns, capped_zooms, strict=True)
        ]
    return _lay_out_columns(columns, zooms, row_count, width)


def _lay_out_columns(
    columns: Sequence[GridColumn], zooms: Sequence[Zoom], row_count: int, width: int
) -> list[Placement]:
    available_width = width - (len(columns) - 1)
    extents = [column.get_extent(zoom) for column, zoom in zip(columns, zooms, strict=True)]
    widths = _distribute_width([extent[1] for extent in extents], available_width)
    spare_width = available_width - sum(widths)
    for index, column in enumerate(columns):
        extra = min(max(column.title_width - widths[index], 0), spare_width)
        widths[index] += extra
        spare_width -= extra
    gap = 1 + min(spare_width // max(len(columns) - 1, 1), _MAX_GAP - 1)
    return [
        Placement(sum(widths[:index]) + gap * index, widths[index], min(extent[0], row_count), zoom)
        for index, (extent, zoom) in enumerate(zip(extents, zooms, strict=True))
    ]


def _fits_within(
    columns: Sequence[GridColumn], zooms: Sequence[Zoom], row_count: int, width: int
) -> bool:
    extents = [column.get_extent(zoom) for column, zoom in zip(columns, zooms, strict=True)]
    return max(e[0] for e in extents) <= row_count and sum(e[1] for e in extents) <= width


def _choose_zooms(columns: Sequence[GridColumn], row_count: int, width: int) -> list[Zoom]:
    """Return a zoom per column: preferably one numeric zoom that fits several filters."""
    for max_stack_count in (3, 2, 1):
        for zoom in NUMERIC_ZOOMS[: -1 if max_stack_count == 1 else -2]:
            stacked_height = max(
                min(c.stack_count, max_stack_count) * (c.get_extent(zoom)[0] + 2) - 2
                for c in columns
            )
            if stacked_height <= row_count and _fits_within(
                columns, [zoom] * len(columns), row_count, width
            ):
                return [zoom] * len(columns)
    zooms = _shrink_widest_until_fit(columns, row_count, width)
    # Images share one zoom, so that a pooled map is visibly smaller than its input.
    max_size = max(max(column.shape) for column in columns)
    image_indices = [
        index
        for index, column in enumerate(columns)
        if column.follows_zoom
        and max(column.shape) * 4 >= max_size
        and not (
            zooms[index].shows_numbers
            and (zooms[0].shows_numbers or column.get_extent(ZOOM_NARROW)[1] <= _SMALL_GRID_WIDTH)
        )
    ]
    image_width = sum(columns[index].shape[1] for index in image_indices)
    min_factor = min(image_width / max(width, 1), max_size)  # a smaller one cannot fit
    for shared_zoom in iter_pixel_zooms(_MAX_PIXEL_SIZE) if image_indices else ():
        if shared_zoom.downsample_factor < min_factor:
            continue
        zooms = [
            shared_zoom if index in image_indices else zoom for index, zoom in enumerate(zooms)
        ]
        if _fits_within(columns, zooms, row_count, width) or shared_zoom.downsample_factor >= max(
            max_size, 2
        ):
            break
    for larger_zoom in (ZOOM_NARROW, ZOOM_NORMAL, ZOOM_WIDE, ZOOM_LARGE):
        for index in (index for index, zoom in enumerate(zooms) if zoom.shows_numbers):
            can_enlarge = (
                zooms[0].shows_numbers
                or columns[index].get_extent(larger_zoom)[1] <= _SMALL_GRID_WIDTH
            )
            if can_enlarge and _fits_within(
                columns, [*zooms[:index], larger_zoom, *zooms[index + 1 :]], row_count, width
            ):
                zooms[index] = larger_zoom
    return zooms


def _shrink_widest_until_fit(
    columns: Sequence[GridColumn], row_count: int, width: int
) -> list[Zoom]:
    zoom_iterators = [
        chain([ZOOM_NARROW, ZOOM_NARROWEST], iter_pixel_zooms(integer_factors=True))
        for _column in columns
    ]
    zooms = [next(zoom_iterator) for zoom_iterator in zoom_iterators]
    extents = [column.get_extent(zoom) for column, zoom in zip(columns, zooms, strict=True)]
    heights = [extent[0] for extent in extents]
    widths = [extent[1] for extent in extents]

    def get_shrink_priority(index: int) -> float:
        if zooms[index].downsample_factor >= max(*columns[index].shape, 2):
            return 0  # already a single pixel
        # Later grids shrink first, so that the input stays the largest.
        return (
            float("inf")
            if heights[index] > row_count
            else (widths[index] - columns[index].min_width) * (1 + index / 5)
        )

    priorities = list(map(get_shrink_priority, range(len(columns))))
    while max(heights) > row_count or sum(widths) > width:
        if not max(priorities):
            break
        index = priorities.index(max(priorities))
        zooms[index] = next(zoom_iterators[index])
        heights[index], widths[index] = columns[index].get_extent(zooms[index])
        priorities[index] = get_shrink_priority(index)
    return zooms


def _distribute_width(requested_widths: list[int], available_width: int) -> list[int]:
    """Give narrow columns their requested width, and split the remainder equally."""
    widths = list(requested_widths)
    for assigned_count, index in enumerate(
        sorted(range(len(requested_widths)), key=requested_widths.__getitem__)
    ):
        widths[index] = max(
            min(
                requested_widths[index], available_width // (len(requested_widths) - assigned_count)
            ),
            0,
        )
        available_width -= widths[index]
    return widths


def get_scroll_offset(offset: int, cursor: int, visible_count: int, size: int) -> int:
    """Return the first visible index. It recenters near an edge, so most moves redraw little."""
    margin = min(visible_count // 4, 2)
    if not offset + margin <= cursor < offset + visible_count - margin:
        offset = cursor - visible_count // 2
    return max(min(offset, size - visible_count), 0)
