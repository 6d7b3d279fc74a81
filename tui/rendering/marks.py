"""Highlight flags ("marks") of grid elements, and the regions that they apply to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.downsampling import downsample_mask

# Each mark has a color. The symbols in the comments appear only where a palette lacks that color.
CURSOR = 1  # >3<
LINKED = 2  # [3]
SELECTED = 4  # filled: an argmax, or the linked element whose term is selected
CHANGED = 8  # underlined
PADDING = 16  # :0
UNUSED = 32  # x3
HIDDEN = 64  # not computed yet
CURSOR_MARKS = CURSOR | LINKED | SELECTED | CHANGED


class RowsAndColumns(NamedTuple):
    """The elements at the intersections of `rows` and `columns`, or their complement."""

    rows: Array | Sequence[int]
    columns: Array | Sequence[int]
    is_inverted: bool = False


class ElementsAfter(NamedTuple):
    """The elements after (row, column) in row-major order."""

    row: int
    column: int


ALL_HIDDEN = HIDDEN, ElementsAfter(-1, 0)

# a pair is one element; an array is a mask
Region = RowsAndColumns | ElementsAfter | Pair | Array


def rasterize_marks(
    shape: tuple[int, ...],
    regions: Sequence[tuple[int, Region]],
    factor: float,
    origin: Pair = (0, 0),
) -> Array:
    """Return a uint8 array of `shape` with the mark bits of each visible pixel.

    `factor` is the downsampling factor, and `origin` is the (row, column) of the top left pixel.
    """
    marks = np.zeros(shape, np.uint8)
    for mark, region in regions:
        _add_mark(marks, mark, region, origin, factor)
    return marks


def _add_mark(marks: Array, mark: int, region: Region, origin: Pair, factor: float) -> None:
    top, left = origin
    height, width = marks.shape
    if isinstance(region, np.ndarray):
        mask = downsample_mask(region, factor) if factor > 1 else region
        mask = mask[top : top + height, left : left + width]
        marks[: mask.shape[0], : mask.shape[1]][mask] |= mark
    elif isinstance(region, RowsAndColumns):
        if not len(region.rows) and not region.is_inverted:
            return
        rows = _indices_to_mask(region.rows, top, height, factor)
        is_selected = rows[:, None] & _indices_to_mask(region.columns, left, width, factor)
        marks[~is_selected if region.is_inverted else is_selected] |= mark
    else:
        row, column = int(region[0] // factor) - top, int(region[1] // factor) - left
        if isinstance(region, ElementsAfter):
            marks[max(row + 1, 0) :] |= mark
            if 0 <= row < height:
                marks[row, max(column + 1, 0) :] |= mark
        elif 0 <= row < height and 0 <= column < width:
            marks[row, column] |= mark


def _indices_to_mask(
    indices: Array | Sequence[int], start: int, count: int, factor: float
) -> Array:
    """Return which of `count` pixel rows or columns from `start` contain one of `indices`."""
    mask = np.zeros(count + 2, bool)  # both ends absorb out-of-range indices
    mask.put((np.asarray(indices) // factor).astype(np.intp) - (start - 1), True, mode="clip")
    return mask[1:-1]
