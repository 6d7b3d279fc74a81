"""Split a large feature map into tiles of whole rows. This affects only speed.

A tile fits in the CPU cache, finishes quickly, and is not recomputed if its input rows are
unchanged. The tiling depends only on the layer and its shapes, so an incremental update is bitwise
identical to a full recomputation.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.layers import ChannelScale, Conv, Layer, LayerCategory, Merge
from convscope.engine.layers.pooling import Pool

_TILE_ELEMENTS = 50_000
_TILE_MACS = 30_000_000
# Output height * width. For a smaller tile, reading the weights would dominate the time.
_MIN_CONV_TILE_AREA = 400


class Tile(NamedTuple):
    output_rows: slice
    input_rows: slice | Array  # indices, if the padding mode copies rows
    layer: Layer  # the original layer, with its padding adjusted for these rows


def _is_elementwise(layer: Layer) -> bool:
    return isinstance(layer, Merge | ChannelScale) or layer.category is LayerCategory.ACTIVATION


def _get_tile_height(layer: Layer, input_shape: Shape, output_shape: Shape) -> int:
    """Return the output rows of one tile, or 0 if the layer is small or cannot be tiled."""
    if len(output_shape) < 3 or layer.reads_whole_map:
        return 0
    height, width = output_shape[1:]
    tile_count = max(
        prod(output_shape) // _TILE_ELEMENTS, layer.count_macs(input_shape) // _TILE_MACS
    )
    if isinstance(layer, Conv):
        tile_count = min(tile_count, height * width // _MIN_CONV_TILE_AREA)
    if tile_count < 2:
        return 0
    if not _is_elementwise(layer):
        if not isinstance(layer, Conv | Pool):
            return 0
        rows = layer.get_window(input_shape).rows
        if max(rows.pad_before, rows.pad_after) >= rows.span:
            return 0
    return -(-height // tile_count)


def count_tile_input_rows(layer: Layer, input_shape: Shape, output_shape: Shape) -> int:
    """Return the most input rows that one tile reads, or 0 if the layer has no tiles."""
    tile_height = _get_tile_height(layer, input_shape, output_shape)
    window = layer.get_window(input_shape)
    if not tile_height or window is None:
        return tile_height
    rows = window.rows
    return min((tile_height - 1) * rows.stride + rows.span, rows.input_size)


@lru_cache(maxsize=1024)
def split_into_tiles(layer: Layer, input_shape: Shape, output_shape: Shape) -> list[Tile]:
    """Return the tiles of the layer's output, or [] if it is small or cannot be tiled."""
    tile_height = _get_tile_height(layer, input_shape, output_shape)
    if not tile_height:
        return []
    height = output_shape[1]
    row_slices = [
        slice(top, min(top + tile_height, height)) for top in range(0, height, tile_height)
    ]
    if not isinstance(layer, Conv | Pool):
        return [Tile(rows, rows, layer) for rows in row_slices]
    row_axis, column_axis = layer.get_window(input_shape).axes
    tiles = []
    for rows in row_slices:
        start = rows.start * row_axis.stride - row_axis.pad_before
        stop = (rows.stop - 1) * row_axis.stride - row_axis.pad_before + row_axis.span
        top = max(-start, 0)
        bottom = min(max(stop - row_axis.input_size, 0), row_axis.pad_after)
        input_rows: slice | Array = slice(max(start, 0), stop)
        if row_axis.padding_mode != "zeros" and (top or bottom):
            input_rows = row_axis.get_source_indices(np.arange(start, stop))
            top = bottom = 0
        tile_layer = layer
        if "pad" in layer.settings:
            tile_layer = layer.with_settings(
                pad=(top, column_axis.pad_before, bottom, column_axis.pad_after)
            )
        tiles.append(Tile(rows, input_rows, tile_layer))
    return tiles
