"""Rasterize a chart's curves: as pixels, braille, half blocks or ASCII markers."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.canvas import SPACE, Canvas
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.style import pack_rgb, unpack_rgb

ASCII_MARKERS = "*o+x#@"
_BRAILLE_BLANK = ord("\N{BRAILLE PATTERN BLANK}")
# The bit of each dot of a terminal cell.
BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # the bit of each dot
_HALF_BLOCK_BITS = np.array([[1], [2]])
_HALF_BLOCKS = np.array(list(map(ord, " ▀▄█")))
_BAND_OPACITY = 0.25

type Points = tuple[tuple[float, float], ...]  # (x, y): (0, 0) is top left and (1, 1) bottom right


class Curve(NamedTuple):
    """The geometry of one series. Its index among the curves selects its color."""

    line: Points = ()
    bars: tuple[Points, ...] = ()  # one polygon each
    band: Points = ()  # a polygon


def draw_curves(canvas: Canvas, curves: Sequence[Curve]) -> None:
    """Fill `canvas` with `curves`. Where they overlap they alternate, so none is hidden."""
    arguments = tuple(curves), (canvas.height, canvas.width), canvas.palette
    canvas.paste(*_render_cells(*arguments))
    if canvas.palette.has_half_blocks:
        canvas.add_bitmap(partial(_render_bitmap, *arguments), 1)


def _rasterize(curve: Curve, height: int, width: int, line_width: int = 1) -> Array:
    """Return boolean masks of the band, the bars and the line, with shape (3, height, width)."""
    from PIL import Image, ImageDraw

    def to_pixels(points: Points) -> list[int]:
        """Return the flat list x0, y0, x1, y1 and so on."""
        size = np.array([width, height]) - line_width
        coordinates = np.fromiter(chain.from_iterable(points), float).reshape(-1, 2)
        pixels: list[int] = (
            np.rint((line_width - 1) / 2 + coordinates * size).astype(int).ravel().tolist()
        )
        return pixels

    images = [Image.new("1", (width, height)) for _index in range(3)]
    band, bars, line = map(ImageDraw.Draw, images)
    if len(curve.band) > 2:
        band.polygon(to_pixels(curve.band), 1)
    for polygon in curve.bars:
        bars.polygon(to_pixels(polygon), 1)
    if len(curve.line) == 1:
        line.circle(to_pixels(curve.line), 2 * line_width - 1.5, 1)
    if curve.line:
        line.line(to_pixels(curve.line), 1, line_width, "curve")
    return np.array([np.asarray(image) for image in images])


def _choose_curves(is_present: Array, turns: Array) -> Array:
    """Return one curve index for each column of `is_present` (curves, N), cycling with `turns`."""
    rank = turns % np.maximum(is_present.sum(axis=0), 1)
    return np.asarray((is_present.cumsum(axis=0) > rank).argmax(axis=0))


@lru_cache(maxsize=128)  # the Network view has one waveform for each channel
def _render_cells(curves: Sequence[Curve], shape: Pair, palette: Palette) -> tuple[Array, Array]:
    """Return (chars, styles) of `shape`. A cell has one color, so it shows one curve."""
    if palette.has_quadrants:
        dot_bits = BRAILLE_BITS
    else:
        dot_bits = _HALF_BLOCK_BITS if palette.has_half_blocks else np.array([[1]])
    row_count, column_count = shape
    dot_rows, dot_columns = dot_bits.shape
    masks = np.array(
        [_rasterize(curve, row_count * dot_rows, column_count * dot_columns) for curve in curves]
    )
    # A band is one dot to a cell, which only braille can tell from a line.
    band_pattern = np.tile(dot_bits == 2, shape) & palette.has_quadrants
    masks[:, 0] &= band_pattern
    dots = masks.reshape(len(curves), 3, row_count, dot_rows, column_count, dot_columns)
    bitmasks = np.einsum("nkyixj,ij->knxy", dots, dot_bits).reshape(3, len(curves), -1)
    cell_bits = np.zeros(row_count * column_count, int)
    curve_indices = np.zeros_like(cell_bits)
    for layer_bits in bitmasks:  # band, bars, line: each covers the previous
        if not layer_bits.any():
            continue
        counts = np.count_nonzero(layer_bits, axis=0)
        chosen = _choose_curves(layer_bits > 0, np.cumsum(counts > 1))
        cell_bits = np.where(counts, layer_bits[chosen, np.arange(len(chosen))], cell_bits)
        curve_indices = np.where(counts, chosen, curve_indices)
    if palette.has_quadrants:
        chars = _BRAILLE_BLANK + cell_bits
    elif palette.has_half_blocks:
        chars = _HALF_BLOCKS[cell_bits]
    else:
        chars = np.array(list(map(ord, ASCII_MARKERS)))[curve_indices % len(ASCII_MARKERS)]
    curve_styles = np.array(
        [palette.to_foreground_style(palette.get_categorical_style(n)) for n in range(len(curves))]
    )
    chars = np.where(cell_bits, chars, SPACE)
    styles = np.where(cell_bits, curve_styles[curve_indices], palette.text)
    return chars.reshape(column_count, row_count).T, styles.reshape(column_count, row_count).T


@lru_cache(maxsize=4)
def _render_bitmap(
    curves: Sequence[Curve], shape: Pair, palette: Palette, cell_width: int, cell_height: int
) -> Array:
    """Return 0xRRGGBB pixels for `shape` terminal cells of the given size in pixels."""
    height = shape[0] * cell_height
    width = shape[1] * cell_width
    masks = np.array(
        [_rasterize(curve, height, width, max(cell_width // 4, 2)) for curve in curves]
    )
    bands, bars, lines = masks.swapaxes(0, 1)
    colors = palette.get_background_rgb(
        np.array([palette.get_categorical_style(index) for index in range(len(curves))])
    )
    pixels = np.full((height, width), palette.get_background_rgb(palette.text))
    for band, rgb in zip(bands, unpack_rgb(colors), strict=True):
        pixels[band] = pack_rgb(
            (1 - _BAND_OPACITY) * unpack_rgb(pixels[band]) + _BAND_OPACITY * rgb
        )
    for layer in (bars, lines):
        rows, columns = np.nonzero(layer.any(axis=0))
        turns = columns // cell_width
        pixels[rows, columns] = colors[_choose_curves(layer[:, rows, columns], turns)]
    return pixels
