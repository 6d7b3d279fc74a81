"""Detect marks whose gaps disappear when several elements share one screen position."""

from collections.abc import Sequence

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.marks import LINKED, UNUSED, Region, RowsAndColumns
from convscope.tui.rendering.zoom import get_downsampled_length

MERGED_SYMBOL = "/"


def find_merged_marks(
    regions: Sequence[tuple[int, Region]], row_factor: float, column_factor: float
) -> int:
    """Return the bits of those of LINKED and UNUSED that lose a gap between two marked elements.

    The factors are the numbers of rows and of columns that share one screen position.
    """
    merged_marks = 0
    for mark, region in regions:
        if mark not in (LINKED, UNUSED):
            continue
        if isinstance(region, RowsAndColumns):
            is_merged = _indices_lose_gap(region.rows, row_factor) or _indices_lose_gap(
                region.columns, column_factor
            )
        else:
            is_merged = isinstance(region, np.ndarray) and _mask_loses_gap(
                region, row_factor, column_factor
            )
        if is_merged:
            merged_marks |= mark
    return merged_marks


def drop_merged_unused(
    regions: Sequence[tuple[int, Region]], merged_marks: int
) -> list[tuple[int, Region]]:
    """Remove UNUSED if it is among `merged_marks`: it would hide the used elements too."""
    return [(mark, region) for mark, region in regions if not mark & merged_marks & UNUSED]


def _indices_lose_gap(indices: Array | Sequence[int], factor: float) -> bool:
    sorted_indices = np.sort(indices)
    return bool(((np.diff(sorted_indices) > 1) & (np.diff(sorted_indices // factor) <= 1)).any())


@cache_per_array
def _mask_loses_gap(mask: Array, row_factor: float, column_factor: float) -> bool:
    for lines, factor in ((mask, row_factor), (mask.T, column_factor)):
        starts = np.ceil(np.arange(get_downsampled_length(len(lines), factor)) * factor).astype(int)
        if _count_runs(np.logical_or.reduceat(lines, starts)) < _count_runs(lines):
            return True
    return False


def _count_runs(mask: Array) -> int:
    """Return the number of runs of True along axis 0."""
    return int(np.count_nonzero(mask[0]) + np.count_nonzero(mask[1:] > mask[:-1]))
