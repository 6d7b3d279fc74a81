"""Zoom levels: the size at which a grid's elements are drawn."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from math import ceil

from convscope.engine.core.arrays import Pair, Shape

_MAX_SHORT_LENGTH = 16  # a shorter signal is laid out like any other grid


def is_long_signal(shape: Shape) -> bool:
    """Return whether a (C, H, W) or (H, W) `shape` is one row that may need a waveform."""
    return len(shape) > 1 and shape[-2] == 1 and shape[-1] > _MAX_SHORT_LENGTH


def get_downsampled_length(element_count: int, factor: float) -> int:
    """Return the length in pixels. Element n lies in pixel floor(n / factor)."""
    return int((element_count - 1) / factor) + 1


@dataclass(frozen=True)
class Zoom:
    """An element's size in pixels. A pixel is one column by half a row, so about square."""

    width: int
    height: int
    shows_numbers: bool = False
    downsample_factor: float = 1  # elements per pixel along each axis
    is_waveform: bool = False  # a grid of one row is plotted, `height` pixels high
    axis_width: int = 0  # terminal columns that a waveform leaves for the labels of its axis

    def get_cell_width(self, digit_count: int) -> int:
        """Return the terminal columns per element, for labels of `digit_count` characters."""
        return max(self.width, digit_count + 1) if self.shows_numbers else self.width

    def get_row_factor(self, has_half_blocks: bool) -> float:
        """Return how many rows share one color. Without half blocks, a character has only one."""
        return self.downsample_factor * (2 if self.height == 1 and not has_half_blocks else 1)

    def get_extent(self, shape: Pair, digit_count: int) -> Pair:
        """Return the terminal (rows, columns) of a grid of `shape`, with its right margin."""
        rows = get_downsampled_length(shape[0], self.downsample_factor)
        columns = get_downsampled_length(shape[1], self.downsample_factor)
        return -(-rows * self.height // 2), columns * self.get_cell_width(digit_count) + 1

    def get_capacity(self, rows: int, columns: int, digit_count: int) -> Pair:
        """Return how many (rows, columns) of elements fit in a terminal area of this size."""
        row_count = 2 * rows // self.height
        column_count = (columns - 1 - self.axis_width) // self.get_cell_width(digit_count)
        return ceil(max(row_count, 1) * self.downsample_factor), ceil(
            max(column_count, 1) * self.downsample_factor
        )


ZOOM_HUGE = Zoom(11, 10, True)
ZOOM_LARGE = Zoom(7, 6, True)
ZOOM_MEDIUM = Zoom(5, 4, True)
ZOOM_WIDE = Zoom(5, 2, True)
ZOOM_NORMAL = Zoom(4, 2, True)
ZOOM_NARROW = Zoom(3, 2, True)
ZOOM_NARROWEST = Zoom(2, 2, True)
ZOOM_BLOCKS = Zoom(2, 2)
ZOOM_PIXELS = Zoom(1, 1)
NUMERIC_ZOOMS = (
    ZOOM_HUGE,
    ZOOM_LARGE,
    ZOOM_MEDIUM,
    ZOOM_WIDE,
    ZOOM_NORMAL,
    ZOOM_NARROW,
    ZOOM_NARROWEST,
)


def iter_pixel_zooms(max_size: int = 4, integer_factors: bool = False) -> Iterator[Zoom]:
    """Yield an infinite, decreasing sequence of zooms without numbers.

    With `integer_factors`, each pixel covers a whole number of elements.
    """
    yield from (Zoom(size, size) for size in range(max_size, 0, -1))
    # Multiples of 1/16 are exact in floating point.
    factors = (
        count(2)
        if integer_factors
        else (n / 16 * 2**exponent for exponent in count() for n in range(17, 33))
    )
    yield from map(_get_downsampling_zoom, factors)


@lru_cache(maxsize=1024, typed=True)
def _get_downsampling_zoom(factor: float) -> Zoom:
    return Zoom(1, 1, downsample_factor=factor)


def find_fitting_zoom(
    shape: Pair, digit_count: int, rows: int, columns: int, zooms: Iterator[Zoom]
) -> Zoom:
    """Return the first of `zooms` at which a grid of `shape` fits in `rows` by `columns`."""
    for zoom in zooms:
        height, width = zoom.get_extent(shape, digit_count)
        if (height <= rows and width <= columns) or zoom.downsample_factor >= max(*shape, 2):
            break
    return zoom


class NumericGrids:
    """The set of grids that have shown numbers.

    It prevents an edit that lengthens the labels from switching a grid to pixels. A key must
    include the grid's shape and the canvas size.
    """

    def __init__(self) -> None:
        self._keys: set[Hashable] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys.add(key)

    def clear(self) -> None:
        self._keys.clear()

    def keep_numbers(self, key: Hashable, zoom: Zoom) -> Zoom:
        """Return `zoom`, or a zoom with numbers if the grid has shown them. It must then scroll."""
        if zoom.shows_numbers:
            self.add(key)
        return ZOOM_NARROWEST if key in self and not zoom.shows_numbers else zoom
