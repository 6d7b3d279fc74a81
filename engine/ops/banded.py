"""Sparse matrices that relate the outputs and the inputs of a layer along one spatial axis.

Such a matrix is zero except near its diagonal. For one second of audio, its dense form would have
two billion elements, so only dense blocks along the diagonal are stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair

_BLOCK_ROW_COUNT = 128


class _DenseBlock(NamedTuple):
    top: int
    left: int
    values: Array


@dataclass(frozen=True, eq=False)
class BandedMatrix:
    shape: Pair
    blocks: tuple[_DenseBlock, ...]

    @classmethod
    def from_rows(
        cls, shape: Pair, get_rows: Callable[[Array], tuple[Array, Array]]
    ) -> BandedMatrix:
        """`get_rows` maps n row indices to their entries' column indices and values, both (n, k).

        Entries in the same column add up, and those with the value 0 are ignored.
        """
        blocks = []
        values_by_entries: dict[tuple[bytes, bytes], Array] = {}  # most blocks are equal
        for top in range(0, shape[0], _BLOCK_ROW_COUNT):
            columns, values = get_rows(np.arange(top, min(top + _BLOCK_ROW_COUNT, shape[0])))
            rows, entries = np.nonzero(values)
            if rows.size:
                left = int(columns[rows, entries].min())
                indices = np.stack([rows, columns[rows, entries] - left])
                key = indices.tobytes(), values[rows, entries].tobytes()
                if key not in values_by_entries:
                    values_by_entries[key] = np.zeros(indices.max(axis=1) + 1, values.dtype)
                    np.add.at(values_by_entries[key], tuple(indices), values[rows, entries])
                blocks.append(_DenseBlock(top, left, values_by_entries[key]))
        return cls(shape, tuple(blocks))

    @classmethod
    def create_ones(cls, shape: Pair) -> BandedMatrix:
        """Return the matrix of all ones, which takes no memory."""
        return cls(shape, (_DenseBlock(0, 0, np.broadcast_to(np.uint16(1), shape)),))

    @cached_property
    def T(self) -> BandedMatrix:
        blocks = (_DenseBlock(left, top, values.T) for top, left, values in self.blocks)
        return BandedMatrix((self.shape[1], self.shape[0]), tuple(blocks))

    @cached_property
    def nonzero_mask(self) -> BandedMatrix:
        """The matrix with 1 for each nonzero entry."""
        masks = {id(values): (values != 0).view(np.uint8) for _top, _left, values in self.blocks}
        blocks = (block._replace(values=masks[id(block.values)]) for block in self.blocks)
        return BandedMatrix(self.shape, tuple(blocks))

    def get_row(self, index: int) -> Array:
        """Return one row as a dense vector."""
        row = np.zeros(self.shape[1])
        for top, left, values in self.blocks:
            if top <= index < top + len(values):
                row[left : left + values.shape[1]] += values[index - top]
        return row

    def find_nonzero_columns(self) -> Array:
        """Return a boolean mask of the columns that have an entry."""
        mask = np.zeros(self.shape[1], bool)
        for _top, left, values in self.blocks:
            mask[left : left + values.shape[1]] |= values.any(axis=0)
        return mask

    def multiply_left(self, x: Array) -> Array:
        """Return `x @ self` in the dtype of `x`, which is (..., rows)."""
        result = np.zeros((*x.shape[:-1], self.shape[1]), x.dtype)
        for top, left, values in self.blocks:
            part = x[..., top : top + len(values)]
            result[..., left : left + values.shape[1]] += _multiply(part, values)
        return result

    def multiply_sparse_left(self, x: Array, row_indices: Array) -> tuple[Array, Array]:
        """Like `multiply_left`, for an `x` (..., n) that has only the sorted `row_indices`.

        Returns the product's columns that those rows reach, and their indices.
        """
        parts = []
        for top, left, values in self.blocks:
            start, stop = np.searchsorted(row_indices, (top, top + len(values))).tolist()
            if start < stop and any(values.strides):
                rows = values[row_indices[start:stop] - top]
                columns = np.flatnonzero(rows.any(axis=0))
                parts.append((_multiply(x[..., start:stop], rows[:, columns]), columns + left))
            elif start < stop:
                parts.append((_multiply(x, values[: len(row_indices)]), np.arange(self.shape[1])))
        if len(parts) == 1:
            return parts[0]
        column_indices = np.unique(np.concatenate([np.arange(0), *(part[1] for part in parts)]))
        result = np.zeros((*x.shape[:-1], len(column_indices)), x.dtype)
        for product, columns in parts:
            result[..., np.searchsorted(column_indices, columns)] += product
        return result, column_indices


def _multiply(x: Array, values: Array) -> Array:
    """Return `x @ values` in the dtype of `x`."""
    if values.size > 1 and not any(values.strides):  # all ones
        return np.asarray(x.sum(axis=-1, keepdims=True).repeat(values.shape[1], axis=-1))
    if x.dtype != object:
        return np.asarray(x @ values.astype(x.dtype))
    # Python integers are slow, so the zeros are skipped.
    rows, columns = np.nonzero(values)
    result = np.zeros(values.shape[1], object)
    np.add.at(result, columns, x[rows] * values[rows, columns].astype(object))
    return result
