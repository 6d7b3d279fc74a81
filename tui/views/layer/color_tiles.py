"""Arranges a color input as its three channels, each next to its slice of the kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from convscope.tui.rendering.zoom import (
    ZOOM_BLOCKS,
    ZOOM_NARROW,
    ZOOM_NARROWEST,
    ZOOM_NORMAL,
    find_fitting_zoom,
    iter_pixel_zooms,
)
from convscope.tui.views.layer.layout import GridColumn, Placement, arrange_columns
from convscope.tui.views.layer.tiles import GridTile, place_scalars, stack_tiles
from convscope.tui.views.shared.cursor import BIAS, WEIGHT, Cursor, Pane

_INPUT = Pane(0)
_CHANNELS = range(3)
_MAX_SLICE_WIDTH = 26  # terminal columns, beside an image
_MIN_TILE_WIDTH = 11  # enough for a title, or a labeled bias
_MIN_THUMBNAIL_WIDTH = 6  # enough for the name of a color
_SCALAR_WIDTH = 13
_MIN_WIDE_WIDTH = 100


def arrange_color_input(
    cursor: Cursor, columns: Mapping[Pane, GridColumn], row_count: int, width: int
) -> list[GridTile]:
    """Return tiles that show all three channels in `row_count` rows, or none if they do not fit."""
    kernel = Pane(cursor.stage.start, WEIGHT)
    outputs = {pane: column for pane, column in columns.items() if pane not in (_INPUT, kernel)}
    if kernel in columns and cursor.layouts[kernel].grid_count != len(_CHANNELS):
        return []
    slice_column = columns.get(kernel)
    arranger = _ColorTileArranger(cursor, columns[_INPUT], slice_column, outputs, row_count, width)
    tiles = arranger.arrange_numbers() or arranger.arrange_image()
    return tiles if all(tile.y + tile.height <= row_count for tile in tiles) else []


def rate_arrangement(tiles: Sequence[GridTile]) -> tuple[bool, bool]:
    """Return a sort key: whether the slices show numbers, and whether the bias is below one."""
    slices = [tile for tile in tiles if tile.pane.kind == WEIGHT]
    return (
        all(tile.zoom.shows_numbers for tile in slices),
        all(tile.x == slices[-1].x for tile in tiles if tile.pane.kind == BIAS),
    )


def _place_bias_and_outputs(
    cursor: Cursor, placements: Mapping[Pane, Placement], last_slice: GridTile, row_count: int
) -> list[GridTile]:
    """Put the bias below the last kernel slice, or else beside it and below the outputs."""
    bottom = last_slice.y + last_slice.height
    if bottom < row_count or not cursor.scalar_panes:
        bias = place_scalars(cursor, 0, last_slice.x, bottom, last_slice.width)
        return [*bias, *stack_tiles(cursor, placements, row_count)]
    x = next(iter(placements.values())).x
    bias = place_scalars(cursor, 0, x, bottom - 1, _SCALAR_WIDTH)
    # Only the current filter's outputs are drawn, so that the bias is not read as another's.
    output_rows = max(placement.height for placement in placements.values()) + 1
    return [*bias, *stack_tiles(cursor, placements, output_rows)]


def _can_fit_bias(cursor: Cursor, tiles: list[GridTile]) -> bool:
    """Return whether no other tile overlaps that of the bias."""
    return not any(
        other.y <= bias.y < other.y + other.height
        and other.x < bias.x + bias.width
        and bias.x < other.x + other.width
        for bias in tiles
        if bias.pane in cursor.scalar_panes
        for other in tiles
        if other is not bias
    )


@dataclass(frozen=True)
class _ColorTileArranger:
    """The columns to place in `row_count` by `width`. If they do not fit, there are no tiles."""

    cursor: Cursor
    input_column: GridColumn
    slice_column: GridColumn | None  # None if the kernel is hidden
    outputs: Mapping[Pane, GridColumn]
    row_count: int
    width: int

    def arrange_numbers(self) -> list[GridTile]:
        """Put the channels side by side as numbers, above their slices or after the color image."""
        input_column = self.input_column
        left = 0
        tiles = []
        if self.slice_column:
            slice_width = self.slice_column.get_extent(ZOOM_NARROW)[1]
            input_column = input_column._replace(
                shape_below=self.slice_column.shape, min_width=slice_width
            )
        else:
            height, left = ZOOM_BLOCKS.get_extent(input_column.shape, 0)
            tiles.append(
                GridTile(_INPUT, 0, 0, 0, left, height + 1, ZOOM_BLOCKS, is_composite=True)
            )
            left += 1
        placements = arrange_columns(
            (*[input_column] * len(_CHANNELS), *self.outputs.values()),
            self.row_count - 1,
            self.width - left,
            None,
        )
        for channel, (x, column_width, _height, zoom, y) in zip(
            _CHANNELS, placements, strict=False
        ):
            if y or not zoom.shows_numbers:
                return []
            height = zoom.get_extent(input_column.shape, 0)[0] + 1
            tile = GridTile(
                _INPUT, channel, left + x, 0, column_width, height, zoom, is_color_channel=True
            )
            tiles.append(tile)
            if self.slice_column:
                slice_height, slice_width = zoom.get_extent(
                    self.slice_column.shape, self.slice_column.digit_count
                )
                has_gap = (
                    height + slice_height + 2 + len(self.cursor.scalar_panes) <= self.row_count
                )
                tiles.append(
                    tile._replace(
                        pane=Pane(self.cursor.stage.start, WEIGHT),
                        y=height + has_gap,
                        height=slice_height + 1,
                        zoom=zoom if slice_width <= column_width else ZOOM_NARROW,
                    )
                )
        output_placements = {
            pane: placement._replace(x=left + placement.x)
            for pane, placement in zip(self.outputs, placements[len(_CHANNELS) :], strict=True)
        }
        if not self.slice_column:
            return tiles + stack_tiles(self.cursor, output_placements, self.row_count)
        tiles += _place_bias_and_outputs(self.cursor, output_placements, tiles[-1], self.row_count)
        return tiles if _can_fit_bias(self.cursor, tiles) else []

    def arrange_image(self) -> list[GridTile]:
        """Put the color image first, then one row per channel: its thumbnail and its slice."""
        if self.slice_column is None or self.input_column.keeps_numbers:
            return []
        pitch = self.row_count // len(_CHANNELS)
        is_wide = self.width >= _MIN_WIDE_WIDTH
        slice_zooms = chain(
            [ZOOM_NORMAL] if is_wide else [], [ZOOM_NARROW, ZOOM_NARROWEST], iter_pixel_zooms(2)
        )
        slice_zoom = find_fitting_zoom(
            self.slice_column.shape,
            self.slice_column.digit_count,
            pitch - 1,
            _MAX_SLICE_WIDTH,
            slice_zooms,
        )
        if slice_zoom.downsample_factor > 1:
            return []
        slice_height, slice_width = slice_zoom.get_extent(
            self.slice_column.shape, self.slice_column.digit_count
        )
        slice_width = max(slice_width, _MIN_TILE_WIDTH)
        thumbnail_zoom = find_fitting_zoom(
            self.input_column.shape, 0, pitch - 1, self.width // 10, iter_pixel_zooms(2)
        )
        thumbnail_height, thumbnail_width = thumbnail_zoom.get_extent(self.input_column.shape, 0)
        thumbnail_width = max(thumbnail_width, _MIN_THUMBNAIL_WIDTH) + is_wide
        height = max(slice_height, thumbnail_height) + 1
        pitch = min(pitch, height + 1)
        block_width = thumbnail_width + slice_width + 1
        bias_rows = int(pitch * 2 + slice_height + 1 >= self.row_count)
        image, *placements = arrange_columns(
            (self.input_column, *self.outputs.values()),
            self.row_count - 1 - bias_rows,
            self.width - block_width,
            None,
        )
        if image.zoom.shows_numbers or any(placement.y for placement in placements):
            return []
        tiles = [
            GridTile(_INPUT, 0, 0, 0, image.width, image.height + 1, image.zoom, is_composite=True)
        ]
        x = image.width + 1
        for channel in _CHANNELS:
            y = channel * pitch
            tiles += [
                GridTile(
                    _INPUT,
                    channel,
                    x,
                    y,
                    thumbnail_width,
                    height,
                    thumbnail_zoom,
                    is_color_channel=True,
                ),
                GridTile(
                    Pane(self.cursor.stage.start, WEIGHT),
                    channel,
                    x + thumbnail_width,
                    y,
                    slice_width,
                    slice_height + 1,
                    slice_zoom,
                    is_color_channel=True,
                ),
            ]
        output_placements = {
            pane: placement._replace(x=block_width + placement.x)
            for pane, placement in zip(self.outputs, placements, strict=True)
        }
        return tiles + _place_bias_and_outputs(
            self.cursor, output_placements, tiles[-1], self.row_count
        )
