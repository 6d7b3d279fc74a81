"""Layout of the Network view: the visible columns, their zooms and their channel counts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from math import ceil
from typing import NamedTuple

from convscope.engine.core.arrays import Shape
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.waveform import fit_waveform
from convscope.tui.rendering.zoom import (
    ZOOM_LARGE,
    ZOOM_NARROW,
    ZOOM_NORMAL,
    Zoom,
    find_fitting_zoom,
    get_downsampled_length,
    is_long_signal,
    iter_pixel_zooms,
)

COLUMN_GAP = 2  # between columns
_MIN_COLUMN_WIDTH = 7
_MAX_TILE_COUNT = 64  # in one layer's column
_MIN_LEGIBLE_TILE_ROWS = 3
_MAX_SMALL_TILE_COUNT = 12  # of tiles with fewer rows, whose labels would outweigh them
_MIN_IMAGE_SIZE = 16  # pixels; fewer channels are shown instead of a smaller image
_MIN_TILE_SIZE = 12  # pixels, in a channel mosaic
# tile size is this power of map size, so that the smallest maps stay visible
_TILE_SIZE_EXPONENT = 0.7
_MIN_SIGNAL_WIDTH = 17  # terminal columns
_MIN_SIGNAL_ROWS = 3  # for each channel

OutputSpec = tuple[Shape, int]  # (shape, digit count)


class MapColumn(NamedTuple):
    """How one layer's maps are tiled."""

    layout: FlatLayout
    zoom: Zoom
    digit_count: int
    column_count: int
    row_count: int
    width: int
    label_width: int  # terminal columns for the channel index left of each tile
    gap: int  # drawn elements between two tiles of a row, which leave room for the label

    @property
    def shows_all_channels(self) -> bool:
        return self.column_count * self.row_count >= self.layout.grid_count


def _create_layout(shape: Shape) -> FlatLayout:
    """Return the layout of `shape`, treating C x 1 x 1 as a vector."""
    return FlatLayout(shape[:1] if shape[1:] == (1, 1) else shape)


def _build_column(
    output: OutputSpec, zoom: Zoom, available_rows: int, max_tile_count: int, max_width: int = 9999
) -> MapColumn:
    """Tile up to `max_tile_count` channels in as few columns as possible."""
    shape, digits = output
    layout = _create_layout(shape)
    cell_width = zoom.get_cell_width(digits)
    label_width = 0
    if layout.grid_count > 1:
        label_width = len(str(layout.grid_count - 1)) + zoom.shows_numbers
    gap = ceil((label_width + 1) / cell_width)
    height, width = (
        get_downsampled_length(size, zoom.downsample_factor) for size in layout.grid_shape
    )
    tile_count = min(layout.grid_count, max_tile_count)
    for row_count in (available_rows, available_rows - 1):  # hidden channels need a row
        capacity = Zoom(zoom.width, zoom.height, zoom.shows_numbers).get_capacity(
            row_count, max_width - label_width, digits
        )
        tile_rows = min(max((capacity[0] + 1) // (height + 1), 1), tile_count)
        tile_columns = min(
            ceil(tile_count / tile_rows), max((capacity[1] + gap) // (width + gap), 1)
        )
        if tile_columns * tile_rows >= layout.grid_count:
            break
    column_width = label_width + (tile_columns * (width + gap) - gap) * cell_width + 1
    return MapColumn(
        layout,
        zoom,
        digits,
        tile_columns,
        min(tile_rows, ceil(tile_count / tile_columns)),
        max(column_width, _MIN_COLUMN_WIDTH),
        label_width,
        gap,
    )


def _build_signal_column(output: OutputSpec, available_rows: int, width: int) -> MapColumn:
    """Stack as many channels of a C x 1 x L output as stay legible, as waveforms in `width`."""
    (channel_count, _height, length), digit_count = output
    label_width = len(str(channel_count - 1)) + 1 if channel_count > 1 else 0
    if channel_count * _MIN_SIGNAL_ROWS > available_rows:
        available_rows -= 1  # hidden channels need a row
    tile_count = min(max(available_rows // _MIN_SIGNAL_ROWS, 1), channel_count)
    zoom = fit_waveform(length, available_rows // tile_count, width - label_width, has_axis=False)
    return MapColumn(FlatLayout(output[0]), zoom, digit_count, 1, tile_count, width, label_width, 0)


def get_total_width(columns: Sequence[MapColumn]) -> int:
    return sum(column.width + COLUMN_GAP for column in columns) - COLUMN_GAP


@lru_cache(maxsize=8)
def fit_numeric_columns(
    outputs: tuple[OutputSpec, ...], available_rows: int, width: int
) -> list[MapColumn] | None:
    """Return columns with numbers and at least one channel each; None if they do not fit."""
    for zoom in (ZOOM_LARGE, ZOOM_NORMAL, ZOOM_NARROW):
        for max_tile_count in (8, 4, 2) if zoom is not ZOOM_NARROW else (8, 4, 2, 1):
            columns = [
                _build_column(output, zoom, available_rows, max_tile_count) for output in outputs
            ]
            max_height = max(zoom.get_extent(column.layout.grid_shape, 1)[0] for column in columns)
            if max_height <= available_rows and get_total_width(columns) <= width:
                return columns
    return None


def tile_with_numbers(outputs: Sequence[OutputSpec], available_rows: int) -> list[MapColumn]:
    """Return one column of tiles with numbers for each layer, whatever their total width."""
    return [
        _build_column(output, ZOOM_NARROW, available_rows, _MAX_TILE_COUNT, max_width=1)
        for output in outputs
    ]


def _iter_zooms(layout: FlatLayout) -> Iterator[Zoom]:
    return iter_pixel_zooms(6, integer_factors=layout.grid_count > 1)


@lru_cache(maxsize=1024)
def _fit_tile(layout: FlatLayout, row_count: int, column_count: int) -> Zoom:
    return find_fitting_zoom(layout.grid_shape, 1, row_count, column_count, _iter_zooms(layout))


def _build_scaled_columns(
    outputs: Sequence[OutputSpec],
    min_widths: Sequence[int],
    image_size: int,
    available_rows: int,
    max_tile_count: int,
    max_width: int = 9999,
) -> list[MapColumn]:
    """Return the columns for an input of `image_size` pixels. A tile is larger than the previous
    layer's only if its feature map is.
    """
    columns: list[MapColumn] = []
    max_size = image_size
    input_size = max(outputs[0][0][1:])
    for index, output in enumerate(outputs):
        layout = _create_layout(output[0])
        if layout.is_vector:
            zooms = chain([ZOOM_NORMAL] if layout.grid_shape[1] == 1 else [], iter_pixel_zooms(2))
            zoom = find_fitting_zoom(
                layout.grid_shape,
                output[1],
                available_rows,
                max(image_size // 2, _MIN_COLUMN_WIDTH),
                zooms,
            )
        else:
            map_size = max(layout.grid_shape)
            tile_size = (
                image_size
                * min(map_size / input_size, 1) ** _TILE_SIZE_EXPONENT
                * (0.75 if layout.grid_count > 3 else 1)
            )
            if index and map_size <= max(columns[-1].layout.grid_shape):
                tile_size = min(tile_size, max_size)
            tile_size = max(round(tile_size), 2)
            zoom = _fit_tile(layout, min(ceil(tile_size / 2), available_rows), tile_size + 1)
            max_size = zoom.get_extent(layout.grid_shape, 1)[1] - 1
        tile_count = max_tile_count
        if zoom.get_extent(layout.grid_shape, 1)[0] < _MIN_LEGIBLE_TILE_ROWS:
            tile_count = min(tile_count, _MAX_SMALL_TILE_COUNT)
        column = _build_column(output, zoom, available_rows, tile_count, max_width)
        columns.append(column._replace(width=max(column.width, min_widths[index])))
    return columns


@lru_cache(maxsize=8)
def fit_pixel_columns(
    outputs: tuple[OutputSpec, ...], min_widths: tuple[int, ...], available_rows: int, width: int
) -> list[MapColumn]:
    """Return the columns for the largest input size that fits, or small ones that scroll."""
    if is_long_signal(outputs[0][0]):
        column_width = max((width + COLUMN_GAP) // len(outputs) - COLUMN_GAP, _MIN_SIGNAL_WIDTH)
        return [fit_channel_mosaic(output, available_rows, column_width) for output in outputs]
    image_height, image_width = outputs[0][0][1:]
    max_size = max(
        min(2 * available_rows * max(image_height, image_width) // image_height, width // 2), 4
    )
    sizes = range(
        max_size, min(max_size, max(_MIN_IMAGE_SIZE, max_size // 2)) - 1, -max(max_size // 16, 1)
    )
    for max_tile_count in (_MAX_TILE_COUNT, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1):
        for image_size in sizes:
            columns = _build_scaled_columns(
                outputs, min_widths, image_size, available_rows, max_tile_count
            )
            if get_total_width(columns) <= width:
                return columns
    return _build_scaled_columns(
        outputs,
        min_widths,
        min(max_size, _MIN_IMAGE_SIZE),
        available_rows,
        _MAX_TILE_COUNT,
        max_width=1,
    )


def build_matching_column(column: MapColumn, output: OutputSpec, available_rows: int) -> MapColumn:
    """Return a column for `output` with the same tile size as `column`."""
    if column.zoom.is_waveform or is_long_signal(output[0]):
        return fit_channel_mosaic(output, available_rows, column.width)
    layout = _create_layout(output[0])
    tile_height, tile_width = column.zoom.get_extent(column.layout.grid_shape, column.digit_count)
    zooms = chain([ZOOM_NORMAL] if column.zoom.shows_numbers else [], _iter_zooms(layout))
    zoom = find_fitting_zoom(layout.grid_shape, output[1], tile_height, tile_width, zooms)
    return _build_column(
        output, zoom, available_rows, column.column_count * column.row_count, column.width
    )


@lru_cache(maxsize=8)
def fit_channel_mosaic(output: OutputSpec, available_rows: int, width: int) -> MapColumn:
    """Tile one layer's channels: all if they fit, or else as many as stay legible."""
    layout = _create_layout(output[0])
    if (
        is_long_signal(output[0])
        and ZOOM_NARROW.get_extent(layout.grid_shape, output[1])[1] > width
    ):
        return _build_signal_column(output, available_rows, width)
    for zoom in chain([ZOOM_LARGE, ZOOM_NORMAL, ZOOM_NARROW], _iter_zooms(layout)):
        column = _build_column(output, zoom, available_rows, 9999, width)
        tile_height, tile_width = zoom.get_extent(layout.grid_shape, output[1])
        is_small = zoom.width == 1 and max(2 * tile_height, tile_width - 1) <= max(
            _MIN_TILE_SIZE, width // 7
        )
        fits = tile_height <= available_rows and tile_width + column.label_width <= width
        if (fits and (column.shows_all_channels or is_small)) or zoom.downsample_factor >= max(
            *layout.grid_shape, 2
        ):
            break
    return column


def list_visible_columns(
    widths: Sequence[int], first_index: int, current_index: int, available_width: int
) -> list[int]:
    """Return 0 and the columns from `first_index`, scrolled to include `current_index`."""
    available_width -= widths[0] + 3
    first_index = max(min(first_index, current_index or first_index, len(widths) - 1), 1)
    while (
        first_index < current_index
        and sum(widths[first_index : current_index + 1]) > available_width
    ):
        first_index += 1
    while first_index > 1 and sum(widths[first_index - 1 :]) <= available_width:
        first_index -= 1
    end = first_index + 1
    while end < len(widths) and sum(widths[first_index : end + 1]) <= available_width:
        end += 1
    return [0, *range(first_index, min(end, len(widths)))]
