"""Arrange many small maps as tiles of one grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.rendering.zoom import Zoom, get_downsampled_length

_MIN_PEAK_FRACTION = 0.01  # of the largest peak; the lower bound of a tile's divisor
# (pixels per element, elements per pixel)
_TILE_ZOOMS = ((10, 1), (8, 1), (6, 1), (4, 1), (3, 1), (2, 1), (1, 1), (1, 2), (1, 3), (1, 4))


def kernels_to_tiles(kernels: Array) -> Array:
    """Return the displayed channels of `kernels` (N, C, H, W): all if C is 3, else the first."""
    return kernels if kernels.shape[1] == 3 else kernels[:, :1]


def normalize_tiles(tiles: Array, all_tiles: Array) -> Array:
    """Divide each of `tiles` (N, ...) by its own peak magnitude.

    The divisor has a lower bound relative to the peak of `all_tiles`, so a negligible tile stays
    near zero.
    """
    axes = tuple(range(1, tiles.ndim))
    peaks = np.fmax.reduce(abs(tiles), axis=axes, keepdims=True)
    min_peak = get_value_range(all_tiles).peak * _MIN_PEAK_FRACTION
    return np.asarray(tiles / (np.maximum(peaks, min_peak) if min_peak else 1))


def get_tile_pitch(length: int, factor: float) -> int:
    """Return the distance between tiles in elements: whole pixels, plus a one-pixel gap."""
    return round((get_downsampled_length(length, factor) + 1) * factor)


def build_mosaic(
    tiles: Array, column_count: int, gap_value: float, factor: float = 1, padding: int = 0
) -> Array:
    """Arrange `tiles` (N, H, W) in rows of `column_count`, and return one 2-D array.

    The gaps hold `gap_value`, and `padding` widens those between columns by that many elements.
    The downsampling `factor` must be an integer if N > 1.
    """
    count, height, width = tiles.shape
    if count == 1:
        return np.asarray(tiles[0])
    row_count = -(-count // column_count)
    row_pitch = get_tile_pitch(height, factor)
    column_pitch = get_tile_pitch(width + padding, factor)
    shape = (row_count - 1) * row_pitch + height, (column_count - 1) * column_pitch + width
    mosaic = np.full(shape, gap_value, tiles.dtype)
    for index, tile in enumerate(tiles):
        top = index // column_count * row_pitch
        left = index % column_count * column_pitch
        mosaic[top : top + height, left : left + width] = tile
    return mosaic


class TileLayout(NamedTuple):
    pixel_size: int  # pixels per element
    factor: int  # elements per pixel
    column_count: int
    capacity: int  # the number of tiles that fit


def fit_tiles(shape: Sequence[int], width: int, height: int, min_count: int) -> TileLayout:
    """Return the largest zoom at which all tiles of `shape` (N, C, H, W) fit, or `min_count`.

    `width` and `height` are in terminal cells.
    """
    required_count = shape[0]
    for pixel_size, factor in _TILE_ZOOMS:
        row_pitch, column_pitch = (get_downsampled_length(size, factor) + 1 for size in shape[2:])
        column_count = ((width - 1) // pixel_size + 1) // column_pitch
        row_count = (2 * height // pixel_size + 1) // row_pitch
        required_count = min(required_count, min_count) if pixel_size == 1 else required_count
        if column_count * row_count >= required_count:
            break
    column_count = max(min(column_count, shape[0]), 1)
    return TileLayout(pixel_size, factor, column_count, column_count * max(row_count, 1))


def draw_tiles(
    canvas: Canvas,
    tiles: Array,
    is_signed: bool = True,
    min_count: int = 8,
    first_index: int = 0,
    all_tiles: Array | None = None,
    labels: Sequence[str] = (),
) -> tuple[int, int]:
    """Draw `tiles` (N, C, H, W) at the largest zoom that fits all, or at least `min_count`.

    Three channels are drawn as RGB, and any other number as their mean.

    Args:
        is_signed: Normalize each tile and use the diverging colormap. Otherwise, values are in [0,
            1].
        first_index: The index of the first tile to draw, if not all fit.
        all_tiles: The full set for normalization, if `tiles` is a subset.
        labels: Text for the top left corner of each tile.

    Returns:
        The number of canvas rows used and the number of tiles drawn.
    """
    all_tiles = tiles if all_tiles is None else all_tiles
    pixel_size, factor, column_count, count = fit_tiles(
        tiles.shape, canvas.width, canvas.height, min_count
    )
    height, width = (get_downsampled_length(length, factor) + 1 for length in tiles.shape[2:])
    has_hidden_tiles = count < len(tiles)
    tiles = tiles[: first_index + count][-count:]
    labels = labels[: first_index + count][-count:]
    if is_signed:
        tiles = normalize_tiles(tiles, all_tiles)
    rgb = None
    if tiles.shape[1] == 3 and canvas.palette.has_color:
        colors = (tiles + 1) / 2 if is_signed else tiles
        rgb = np.stack(
            [build_mosaic(colors[:, channel], column_count, 0, factor) for channel in range(3)]
        )
    grid = Grid(
        build_mosaic(tiles.mean(axis=1), column_count, np.nan, factor),
        ColorScale(1, "signed" if is_signed else "gray"),
        1,
        rgb=rgb,
    )
    draw_grid(canvas, grid, Zoom(pixel_size, pixel_size, downsample_factor=factor))
    for index, label in enumerate(labels):
        row, column = divmod(index, column_count)
        label_area = canvas.get_region(
            column * width * pixel_size, row * height * pixel_size // 2, (width - 1) * pixel_size
        )
        label_area.draw_line(0, label, canvas.palette.strong)
    used_rows, used_columns = Zoom(pixel_size, pixel_size, downsample_factor=factor).get_extent(
        grid.shape, 1
    )
    used_rows = min(used_rows, canvas.height)
    if has_hidden_tiles:
        canvas.draw_text(
            min(used_columns, canvas.width) - 1, used_rows - 1, "…", canvas.palette.key
        )
    return used_rows, len(tiles)
