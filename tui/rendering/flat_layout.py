"""Map between the elements of an image or vector and coordinates on 2-D grids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Pair,
    Shape,
    as_3d,
    as_batch,
)
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.padding import pad
from convscope.engine.ops.window import Window
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.marks import PADDING, Region, RowsAndColumns

_MAX_COLUMN_LENGTH = 12
_ROW_LENGTHS = (1, 2, 4, 5, 8, 10, 16, 20, 25, 32, 50, 64, 100, 128, 256, 512, 1024, 2048)


@dataclass(frozen=True)
class FlatLayout:
    """The layout of a tensor as 2-D grids.

    An image has one grid per channel, including the padding of `window`. A vector has one grid: a
    single column, wrapped into rows if it is long.
    """

    shape: Shape
    window: Window | None = None
    padding_value: float = 0

    @cached_property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    @cached_property
    def grid_count(self) -> int:
        """The number of grids."""
        return 1 if self.is_vector else self.shape[0]

    @cached_property
    def grid_shape(self) -> Pair:
        """The (rows, columns) of each grid, including padding."""
        if self.is_vector:
            length = self.shape[0]
            column_count = next(
                (n for n in _ROW_LENGTHS if length <= n * max(n, _MAX_COLUMN_LENGTH)), 4096
            )
            return -(-length // column_count), column_count
        return self.window.padded_size if self.window else as_3d(self.shape)[1:]

    @cached_property
    def _padding_offset(self) -> Pair:
        return (
            (self.window.rows.pad_before, self.window.columns.pad_before) if self.window else (0, 0)
        )

    def to_grids(self, values: Array, fill_value: float | None = None) -> Array:
        """Return `values` with shape (grid_count, rows, columns).

        `fill_value` overrides the padding value, as a mask requires.
        """
        if self.is_vector:
            return _wrap_vector(
                values, self.grid_shape, np.nan if fill_value is None else fill_value
            )
        if self.window is None or not self.window.is_padded:
            return values.reshape(self.shape)
        return _pad_image(
            values, self.window, self.padding_value if fill_value is None else fill_value
        )

    def get_grid_index(self, index: ElementIndex) -> int:
        """Return the index of the grid that contains the element at `index`."""
        return 0 if self.is_vector else index[0]

    def to_coordinates(self, index: ElementIndex) -> Pair:
        """Return the (row, column) of the element at `index` within its grid."""
        if self.is_vector:
            return divmod(index[0], self.grid_shape[1])
        return index[1] + self._padding_offset[0], index[2] + self._padding_offset[1]

    def to_element_index(self, grid_index: int, coordinates: Pair) -> ElementIndex:
        """Return the index of the non-padding element nearest to `coordinates`."""
        if self.is_vector:
            row, column = (
                _clamp_index(coordinate, length)
                for coordinate, length in zip(coordinates, self.grid_shape, strict=True)
            )
            return _clamp_index(row * self.grid_shape[1] + column, self.shape[0]), 0, 0
        return self.clamp(
            (
                grid_index,
                coordinates[0] - self._padding_offset[0],
                coordinates[1] - self._padding_offset[1],
            )
        )

    def clamp(self, index: ElementIndex) -> ElementIndex:
        """Return `index` clamped to the tensor's shape."""
        channel, row, column = map(_clamp_index, index, as_3d(self.shape))
        return channel, row, column

    def get_block_region(self, block: IndexBlock, grid_index: int) -> Region:
        """Return the part of `block` that lies on grid `grid_index`."""
        if self.is_vector:
            mask = np.zeros(self.grid_shape, bool)
            mask.flat[block.channels] = len(block.rows) and len(block.columns)
            return mask
        if grid_index not in block.channels:
            return RowsAndColumns((), ())
        return RowsAndColumns(
            block.rows + self._padding_offset[0], block.columns + self._padding_offset[1]
        )

    @property
    def padding_marks(self) -> list[tuple[int, Region]]:
        if self.is_vector or self.window is None or not self.window.is_padded:
            return []
        rows, columns = (np.arange(axis.input_size) + axis.pad_before for axis in self.window.axes)
        return [(PADDING, RowsAndColumns(rows, columns, is_inverted=True))]


def _clamp_index(index: int, size: int) -> int:
    return min(max(int(index), 0), size - 1)


@cache_per_array
def _wrap_vector(vector: Array, shape: Pair, fill_value: float) -> Array:
    grid = np.full((1, *shape), fill_value, vector.dtype)
    grid.flat[: vector.size] = vector.ravel()
    return grid


@cache_per_array
def _pad_image(values: Array, window: Window, value: float) -> Array:
    return pad(as_batch(values), window, Buffers(), value)[..., 0]
