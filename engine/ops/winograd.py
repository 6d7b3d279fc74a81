"""Convolution by Winograd's algorithm, which needs about a quarter of the multiplications.

The output is cut into tiles of m elements per axis. With a kernel of k elements, a tile reads
m + k - 1 inputs. For one axis and one channel, three small matrices A, G and B give

    y = A^T ((G w) * (B^T x))       m + k - 1 multiplications, instead of m * k

This is polynomial multiplication by evaluation and interpolation (Lavin and Gray, 2016). In 2-D,
each matrix is applied along both axes. Summing over the input channels turns each element-wise
product into a matrix product, M = U V, of the transformed weights U and the transformed input V.
Every step is linear, so both gradients are the same steps, transposed.

The rounding error is a few millionths of the largest output. Only float32 uses this algorithm, so
the explorer's whole numbers stay whole.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import ceil
from operator import iadd
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.engine.ops.buffers import Buffers, view_batch_axis_as_item
from convscope.engine.ops.window import Window, WindowAxis

_MAX_TILE_INPUTS = 7  # per axis; each further one triples the rounding error
MAX_WEIGHT_GROWTH = 6  # the size of U, as a multiple of a 3x3 weight's
_MIN_CHANNELS = 16  # with fewer, the transforms cost more than they save
_BAND_COLUMNS = 400  # a band has at most about this many tiles, counted over the batch
_BLOCK_ELEMENTS = 50_000  # tiles are gathered this many elements at a time
_INFERENCE_BATCH_SIZE = 8  # assumed for constant weights, so that every batch shares one U

# Measured costs, in multiply-accumulate operations of a large matrix product.
_TRANSFORM_COST = 44  # per element of V or M
_WEIGHT_TRANSFORM_COST = 30  # per element of U
_WEIGHT_READ_COST = 12  # per element of U, in each product
_UNFOLD_COST = 36  # per input element, for im2col
_CALL_COST = 1_000_000  # of the additional NumPy calls


class _Transforms(NamedTuple):
    """The matrices of one axis. Each has m + k - 1 rows."""

    output: Array  # A, with m columns
    weight: Array  # G, with k columns
    input: Array  # B^T, with m + k - 1 columns


def _build_transforms(tile_size: int, kernel_size: int) -> _Transforms:
    point_count = tile_size + kernel_size - 1
    # Points spread evenly over the projective line, at tan(angle), keep the rounding error small.
    angles = np.pi * np.arange(point_count)[:, None] / point_count

    def build_vandermonde(coefficient_count: int) -> Array:
        powers = np.arange(coefficient_count)
        return np.asarray(np.sin(angles) ** powers * np.cos(angles) ** powers[::-1])

    return _Transforms(
        build_vandermonde(tile_size),
        build_vandermonde(kernel_size),
        np.linalg.inv(build_vandermonde(point_count)).T,
    )


class _TileTransform:
    """The linear map from a batch, (C, H, W, N), to some of its tiles, each times `matrix`.

    The transformed tiles are (C, points, tiles * N). A point is one row of `matrix`.
    """

    def __init__(self, matrix: Array, rows: Array, columns: Array, map_size: Pair) -> None:
        """`rows` and `columns` are each (elements of a tile, tiles): the coordinates that it reads.

        Coordinates outside the (H, W) `map_size` read zeros.
        """
        self._matrix = matrix
        height, width = map_size
        rows = rows[:, None, :, None]
        columns = columns[None, :, None, :]
        is_inside = ((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)).ravel()
        self._positions = (rows * width + columns).ravel()  # of each element, in the flat map
        self._inside_indices = np.flatnonzero(is_inside)
        self._outside_indices = np.flatnonzero(~is_inside)
        self._tile_count = rows.shape[2] * columns.shape[3]
        self._covered = slice(max(rows.min(), 0) * width, min(rows.max() + 1, height) * width)

    @cached_property
    def _inverse_positions(self) -> Array:
        """For each covered position, the tile elements that read it: (most readers, positions).

        Unused entries refer to one more element, which is zero.
        """
        positions = self._positions[self._inside_indices] - self._covered.start
        order = np.argsort(positions, kind="stable")
        positions = positions[order]
        ranks = np.arange(len(positions)) - np.searchsorted(positions, positions)
        table = np.full((ranks.max() + 1, positions[-1] + 1), len(self._positions))
        table[ranks, positions] = self._inside_indices[order]
        return table

    def _iterate_blocks(
        self, batch: Array, element_count: int, buffers: Buffers
    ) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of channels that fit the cache, each with (channels, elements, N) memory."""
        channel_count, _height, _width, batch_size = batch.shape
        size = min(ceil(_BLOCK_ELEMENTS / (element_count * batch_size)), channel_count)
        scratch = buffers.get_array("tiles", (size, element_count, batch_size), batch.dtype, None)
        for start in range(0, channel_count, size):
            yield slice(start, start + size), scratch[: channel_count - start]

    def apply(self, batch: Array, name: str, buffers: Buffers) -> Array:
        """Return the transformed tiles of a contiguous `batch`, in the buffer for `name`."""
        batch_size = batch.shape[3]
        shape = (len(batch), len(self._matrix), self._tile_count * batch_size)
        result = buffers.get_array(name, shape, batch.dtype, None)
        maps = batch.reshape(len(batch), -1, batch_size)
        zeros = np.void(batch_size * batch.itemsize)
        for channels, tiles in self._iterate_blocks(batch, len(self._positions), buffers):
            maps[channels].take(self._positions, axis=1, out=tiles, mode="clip")
            view_batch_axis_as_item(tiles)[:, self._outside_indices, 0] = zeros
            np.matmul(self._matrix, tiles.reshape(len(tiles), -1, shape[2]), out=result[channels])
        return result

    def apply_transposed(
        self, transformed: Array, batch: Array, buffers: Buffers, accumulate: bool = False
    ) -> None:
        """Write the rows of `batch` that the tiles cover, or with `accumulate` add to them."""
        maps = batch.reshape(len(batch), -1, batch.shape[3])[:, self._covered]
        first_indices, *other_indices = self._inverse_positions
        for channels, tiles in self._iterate_blocks(batch, len(self._positions) + 1, buffers):
            products = tiles[:, :-1].reshape(len(tiles), -1, transformed.shape[2])
            np.matmul(self._matrix.T, transformed[channels], out=products)
            tiles[:, -1] = 0
            total = tiles.take(first_indices, axis=1, mode="clip")
            for indices in other_indices:  # where tiles overlap
                total += tiles.take(indices, axis=1, mode="clip")
            if accumulate:
                maps[channels] += total
            else:
                maps[channels] = total


class _Band(NamedTuple):
    """Some rows of tiles. Processing one band at a time keeps the arrays in the CPU cache."""

    input: _TileTransform
    output: _TileTransform


class _SavedArrays:
    """What each of the three products of a training step leaves for the next."""

    filters: Array  # U
    x: Array | None = None
    inputs: list[Array]  # V for `x`, by band
    grad: Array | None = None
    grads: list[Array]  # dM for `grad`, by band


class WinogradConvolution:
    """The three products of one convolution, for one tile size. See `conv2d.py` for shapes."""

    def __init__(self, window: Window, tile_size: Pair, batch_size: int) -> None:
        rows, columns = window.axes
        self._kernel_size = rows.kernel_size, columns.kernel_size
        self._input_size = rows.input_size, columns.input_size
        self._output_size = window.output_size
        # The Kronecker product applies a matrix along both axes of a flattened tile.
        row_transforms, column_transforms = map(_build_transforms, tile_size, self._kernel_size)
        output_matrix, self._weight_matrix, input_matrix = (
            np.kron(*pair).astype(np.float32)
            for pair in zip(row_transforms, column_transforms, strict=True)
        )
        tile_height, tile_width = tile_size
        all_tops = np.arange(0, rows.output_size, tile_height)
        lefts = np.arange(0, columns.output_size, tile_width)
        band_count = ceil(len(all_tops) * len(lefts) * batch_size / _BAND_COLUMNS)
        self._bands = []
        for tops in np.array_split(all_tops, min(band_count, len(all_tops))):
            input_transform = _TileTransform(
                input_matrix,
                np.add.outer(range(tile_height + rows.span - 1), tops - rows.pad_before),
                np.add.outer(range(tile_width + columns.span - 1), lefts - columns.pad_before),
                self._input_size,
            )
            output_transform = _TileTransform(
                output_matrix,
                np.add.outer(range(tile_height), tops),
                np.add.outer(range(tile_width), lefts),
                self._output_size,
            )
            self._bands.append(_Band(input_transform, output_transform))

    def _transform_weight(self, weight: Array, buffers: Buffers) -> Array:
        """Return U, (points, C_out, C_in)."""

        def compute_filters() -> Array:
            kernels = weight.reshape(-1, self._weight_matrix.shape[1])
            return np.reshape(self._weight_matrix @ kernels.T, (-1, *weight.shape[:2]))

        return buffers.derive_from_weights("U", compute_filters)

    def convolve(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        shape = (len(weight), *self._output_size, x.shape[3])
        y = buffers.get_array("output", shape, x.dtype, None)
        saved = buffers.get_or_create("winograd", _SavedArrays)
        saved.filters = self._transform_weight(weight, buffers)
        saved.x = None if buffers.has_constant_weights else x
        saved.inputs = []
        x = buffers.make_contiguous("x", x)
        for index, band in enumerate(self._bands):
            inputs = band.input.apply(x, f"V{0 if saved.x is None else index}", buffers)
            saved.inputs.append(inputs)
            products = _multiply(saved.filters, inputs, "M0", buffers)  # M = U V
            band.output.apply_transposed(products, y, buffers)
        return y

    def compute_weight_grad(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        saved = buffers.get_or_create("winograd", _SavedArrays)
        bands = list(enumerate(self._bands))
        if saved.x is x:
            saved.grad = grad
        else:
            x = buffers.make_contiguous("x", x)
            saved.inputs = [band.input.apply(x, f"V{index}", buffers) for index, band in bands]
        saved.x = None
        grad = buffers.make_contiguous("dY", grad)
        saved.grads = [band.output.apply(grad, f"M{index}", buffers) for index, band in bands]
        filter_grads = (  # dU = dM V^T
            grads.swapaxes(0, 1) @ inputs.transpose(1, 2, 0)
            for grads, inputs in zip(saved.grads, saved.inputs, strict=True)
        )
        filter_grad = reduce(iadd, filter_grads)
        weight_grad = filter_grad.reshape(len(filter_grad), -1).T @ self._weight_matrix
        return np.reshape(weight_grad, (len(grad), len(x), *self._kernel_size))

    def compute_input_grad(self, grad: Array, weight: Array, buffers: Buffers) -> Array:
        shape = (weight.shape[1], *self._input_size, grad.shape[3])
        dx = buffers.get_array("dX", shape, grad.dtype, None)
        has_overlap = len(self._bands) > 1
        if has_overlap:
            dx.fill(0)
        saved = buffers.get_or_create("winograd", _SavedArrays)
        is_saved = saved.grad is grad
        saved.grad = saved.x = None
        filters = saved.filters if is_saved else self._transform_weight(weight, buffers)
        grad = buffers.make_contiguous("dY", grad)
        for index, band in enumerate(self._bands):
            grads = saved.grads[index] if is_saved else band.output.apply(grad, "M0", buffers)
            input_grads = _multiply(filters.mT, grads, "V0", buffers)  # dV = U^T dM
            band.input.apply_transposed(input_grads, dx, buffers, has_overlap)
        return dx


def _multiply(matrices: Array, tiles: Array, name: str, buffers: Buffers) -> Array:
    """Mix the channels of `tiles` by each point's matrix, into the buffer for `name`."""
    result = buffers.get_array(name, (matrices.shape[1], *tiles.shape[1:]), tiles.dtype, None)
    np.matmul(matrices, tiles.swapaxes(0, 1), out=result.swapaxes(0, 1))
    return result


def select_winograd(
    batch: Array,
    channel_count: int,
    filter_count: int,
    window: Window,
    groups: int,
    buffers: Buffers,
) -> WinogradConvolution | None:
    """Return the fastest tiling, or None if im2col is faster or more exact.

    `batch` gives the dtype and the batch size.
    """
    if min(channel_count, filter_count) < _MIN_CHANNELS or groups > 1 or batch.dtype != np.float32:
        return None
    is_constant = buffers.has_constant_weights
    batch_size = _INFERENCE_BATCH_SIZE if is_constant else batch.shape[3]
    return _plan_convolution(window, channel_count, filter_count, batch_size, is_constant)


def _is_supported(axis: WindowAxis) -> bool:
    return (
        (axis.stride, axis.dilation, axis.padding_mode) == (1, 1, "zeros")
        and axis.kernel_size < _MAX_TILE_INPUTS
        and all(0 <= padding < axis.kernel_size for padding in (axis.pad_before, axis.pad_after))
    )


@lru_cache(maxsize=256)
def _plan_convolution(
    window: Window, channel_count: int, filter_count: int, batch_size: int, is_constant: bool
) -> WinogradConvolution | None:
    if not all(map(_is_supported, window.axes)):
        return None
    rows, columns = window.axes
    kernel_count = channel_count * filter_count

    def estimate_cost(tile_size: Pair) -> int:
        point_count = 1
        tile_count = batch_size
        for size, axis in zip(tile_size, window.axes, strict=True):
            point_count *= size + axis.kernel_size - 1
            tile_count *= ceil(axis.output_size / size)
        tile_cost = kernel_count + _TRANSFORM_COST * (channel_count + filter_count)
        weight_cost = _WEIGHT_READ_COST + (0 if is_constant else _WEIGHT_TRANSFORM_COST)
        return _CALL_COST + point_count * (tile_count * tile_cost + kernel_count * weight_cost)

    row_sizes, column_sizes = (
        range(1, _MAX_TILE_INPUTS - axis.kernel_size + 2) for axis in window.axes
    )
    tile_size = min(product(row_sizes, column_sizes), key=estimate_cost)
    position_cost = (
        kernel_count * rows.kernel_size * columns.kernel_size + _UNFOLD_COST * channel_count
    )
    if (
        estimate_cost(tile_size)
        >= batch_size * rows.output_size * columns.output_size * position_cost
    ):
        return None
    return WinogradConvolution(window, tile_size, batch_size)
