"""2-D convolution and its gradients as matrix products (im2col). `reference.py` has the loops.

Write each input window as one column of a matrix X, and each filter as one row of W. Then

    convolve              Y  = W  X      every filter times every window
    compute_weight_grad   dW = dY X^T    a weight's gradient is a sum over all windows
    compute_input_grad    dX = W^T dY    each output's gradient flows back to its window

The full X would repeat every input element kH * kW times. Instead, each input row is unfolded only
horizontally, into an *im2col row*: the elements that one kernel row reads for every output column.
The X of one output row is then a view of kH adjacent im2col rows and needs no copy. These small
products also fit in the CPU cache.

With `groups` > 1, the channels are split into equal groups, each with its own product. Batches are
(C, H, W, N) and weights are (C_out, C_in / groups, kH, kW).
"""

from functools import cached_property
from math import gcd

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.ops.buffers import (
    Buffers,
    StridedCopier,
    allocate_aligned,
    view_batch_axis_as_item,
)
from convscope.engine.ops.padding import (
    compute_byte_strides,
    get_padded_grad_buffer,
    iterate_kernel_offsets,
    pad,
    unpad,
    view_windows,
)
from convscope.engine.ops.window import Window

_FULL_IM2COL_MIN_FILTERS = 32
_MIN_ROW_COLUMNS = 128
_FULL_IM2COL_MAX_ELEMENTS = 2_000_000  # the largest X that is materialized in full
_MAX_PARTIAL_SUM_ELEMENTS = 1_000_000  # per chunk of the weight gradient's sum


class _Im2colRows:
    """The im2col rows for the output rows `first_row`, `first_row + set_count`, and so on.

    Without dilation, one set covers the whole input. With dilation d, a kernel reads input rows
    that are d apart, so the input rows are split into up to d interleaved sets.
    """

    def __init__(
        self, padded: Array, window: Window, groups: int, first_row: int, set_count: int
    ) -> None:
        rows, columns = window.axes
        self.output_rows = slice(first_row, None, set_count)
        output_row_count = len(range(first_row, rows.output_size, set_count))
        step = rows.stride * set_count // rows.dilation  # im2col rows per output row
        height = (output_row_count - 1) * step + rows.kernel_size
        channel_stride, row_stride, column_stride, sample_stride = compute_byte_strides(padded)
        group_channels = len(padded) // groups
        batch_size = padded.shape[3]
        shape = (
            groups,
            height,
            group_channels,
            columns.kernel_size,
            columns.output_size,
            batch_size,
        )
        strides = (
            channel_stride * group_channels,
            row_stride * rows.dilation,
            channel_stride,
            column_stride * columns.dilation,
            column_stride * columns.stride,
            sample_stride,
        )
        byte_offset = first_row * rows.stride * row_stride
        self._source = np.ndarray(shape, padded.dtype, padded, byte_offset, strides)
        self.copier = StridedCopier(self._source, byte_offset)
        self._unfolded = self.copier.output
        self._is_contiguous = columns.stride == 1 and columns.output_size * batch_size >= 64
        # One matrix X per group and output row. Adjacent matrices share memory.
        flat = self._unfolded.reshape(groups, height, group_channels * columns.kernel_size, -1)
        self.matrices = np.lib.stride_tricks.as_strided(
            flat,
            (groups, output_row_count, rows.kernel_size * flat.shape[2], flat.shape[3]),
            (flat.strides[0], step * flat.strides[1], *flat.strides[2:]),
        )
        self._views_by_kernel_row = [
            flat[:, row::step][:, :output_row_count] for row in range(rows.kernel_size)
        ]

    @cached_property
    def _fold_buffers(self) -> tuple[Array, list[tuple[Array, Array]]]:
        partial_grad = allocate_aligned(self._views_by_kernel_row[0].shape, self._unfolded.dtype)
        columns = range(self._unfolded.shape[3])
        return partial_grad, [
            (self._source[:, :, :, n], self._unfolded[:, :, :, n]) for n in columns
        ]

    def fold(self, filters: Array, grads: Array) -> None:
        """Add W^T dY to the padded input gradient (col2im)."""
        partial_grad, by_kernel_column = self._fold_buffers
        self._unfolded.fill(0)
        for row, unfolded in enumerate(self._views_by_kernel_row):
            unfolded += np.matmul(filters[:, row, None], grads, out=partial_grad)
        # A small ufunc buffer stops NumPy from copying long rows before adding them.
        previous_buffer_size = np.setbufsize(16 if self._is_contiguous else np.getbufsize())
        try:
            # Windows overlap, but the elements that one kernel column reads are distinct.
            for inputs, unfolded in by_kernel_column:
                inputs += unfolded
        finally:
            np.setbufsize(previous_buffer_size)


def _create_im2col_rows(padded: Array, window: Window, groups: int) -> list[_Im2colRows]:
    set_count = window.rows.dilation // gcd(window.rows.dilation, window.rows.stride)
    return [
        _Im2colRows(padded, window, groups, first_row, set_count)
        for first_row in range(min(set_count, window.rows.output_size))
    ]


class _Im2colCache:
    """The im2col rows of the latest batch of one shape. The weight gradient may reuse them."""

    def __init__(self, window: Window, groups: int) -> None:
        self._window = window
        self._groups = groups
        self._buffers = Buffers()
        self.x: Array | None = None
        self.row_sets: list[_Im2colRows] = []

    def load(self, x: Array) -> list[_Im2colRows]:
        padded = pad(x, self._window, self._buffers)
        self.x = x
        self.row_sets = self.row_sets or _create_im2col_rows(padded, self._window, self._groups)
        for im2col_rows in self.row_sets:
            im2col_rows.copier.copy_from(padded)
        return self.row_sets


def _get_im2col_cache(x: Array, window: Window, groups: int, buffers: Buffers) -> _Im2colCache:
    key = x.shape, x.dtype, window, groups
    return buffers.shared.get_or_create(key, lambda: _Im2colCache(window, groups))


def _view_by_output_row(y: Array, groups: int) -> Array:
    """View (C_out, H_out, W_out, N) as (groups, H_out, C_out / groups, W_out * N)."""
    return y.reshape(groups, len(y) // groups, y.shape[1], -1).swapaxes(1, 2)


def convolve(x: Array, weight: Array, window: Window, groups: int, buffers: Buffers) -> Array:
    """Return Y, (C_out, H_out, W_out, N), for `x`, (C_in, H, W, N)."""
    y = buffers.get_array("output", (len(weight), *window.output_size, x.shape[3]), x.dtype, None)
    # With few columns, a product per output row is too small to justify rereading all weights.
    has_short_rows = x.shape[3] == 1 or y[0, 0].size < _MIN_ROW_COLUMNS
    is_small = weight[0].size * groups * y[0].size <= _FULL_IM2COL_MAX_ELEMENTS
    is_wide = len(weight) // groups >= _FULL_IM2COL_MIN_FILTERS
    if weight[0, 0].size == 1 or (has_short_rows and is_small and is_wide):
        windows = view_windows(pad(x, window, buffers), window)
        unfolded = np.ascontiguousarray(view_batch_axis_as_item(windows)).view(x.dtype)
        rows = weight.reshape(groups, -1, weight[0].size)
        np.matmul(
            rows, unfolded.reshape(groups, weight[0].size, -1), out=y.reshape(*rows.shape[:2], -1)
        )
        return y
    filters = buffers.derive_from_weights(
        "W", lambda: weight.swapaxes(1, 2).reshape(groups, 1, len(weight) // groups, -1)
    )
    outputs = _view_by_output_row(y, groups)
    for im2col_rows in _get_im2col_cache(x, window, groups, buffers).load(x):
        np.matmul(filters, im2col_rows.matrices, out=outputs[:, im2col_rows.output_rows])
    return y


def compute_weight_grad(
    grad: Array, x: Array, window: Window, groups: int, buffers: Buffers
) -> Array:
    """Return dL/dweight, (C_out, C_in / groups, kH, kW), from `grad`, (C_out, H_out, W_out, N).

    If `convolve` was called with the same `x` and `buffers`, its im2col rows are reused.
    """
    height, width = (axis.kernel_size for axis in window.axes)
    group_channels = len(x) // groups
    # Accumulate dW^T, which is faster to compute than dW.
    weight_grad = np.zeros((groups, height * group_channels * width, len(grad) // groups), x.dtype)
    rows_per_chunk = max(_MAX_PARTIAL_SUM_ELEMENTS // weight_grad.size, 1)
    grad_by_row = _view_by_output_row(buffers.make_contiguous("dY", grad), groups).mT
    cache = _get_im2col_cache(x, window, groups, buffers)
    row_sets = cache.row_sets if cache.x is x else cache.load(x)
    cache.x = None  # the next step may overwrite `x`
    for im2col_rows in row_sets:
        grads = grad_by_row[:, im2col_rows.output_rows]
        for top in range(0, grads.shape[1], rows_per_chunk):
            rows = (slice(None), slice(top, top + rows_per_chunk))
            weight_grad += np.add.reduce(im2col_rows.matrices[rows] @ grads[rows], axis=1)
    return weight_grad.mT.reshape(len(grad), height, group_channels, width).swapaxes(1, 2)


def compute_input_grad(
    grad: Array, weight: Array, window: Window, groups: int, buffers: Buffers
) -> Array:
    """Return dL/dx, (C_in, H, W, N), from `grad`, (C_out, H_out, W_out, N)."""
    filter_count, group_channels, height, width = weight.shape
    if window.is_same_padded and filter_count <= group_channels * groups:
        # dX is then a convolution of dY with the kernels rotated by 180 degrees, which avoids
        # col2im.
        flipped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
        flipped = flipped.reshape(groups * group_channels, -1, height, width)
        return convolve(grad, flipped, window, groups, Buffers(shared=buffers.shared))
    padded_grad = get_padded_grad_buffer(grad, group_channels * groups, window, buffers)
    padded_grad.fill(0)
    # W^T, split by group and kernel row.
    filters = weight.reshape(
        groups, filter_count // groups, group_channels, height, width
    ).transpose(0, 3, 2, 4, 1)
    filters = np.ascontiguousarray(filters).reshape(groups, height, group_channels * width, -1)
    grad_by_row = _view_by_output_row(buffers.make_contiguous("dY", grad), groups)
    for im2col_rows in buffers.get_or_create(
        ("dX", grad.shape), lambda: _create_im2col_rows(padded_grad, window, groups)
    ):
        im2col_rows.fold(filters, grad_by_row[:, im2col_rows.output_rows])
    return unpad(padded_grad, window, buffers)


def unfold(x: Array, window: Window, buffers: Buffers) -> Array:
    """Return the full im2col matrix of `x`, (H_out, W_out, C * kH * kW, N), like `F.unfold`."""
    padded = pad(x, window, buffers)
    by_position = view_windows(padded, window).transpose(3, 4, 0, 1, 2, 5)
    copier = buffers.get_or_create(("windows", x.shape), lambda: StridedCopier(by_position))
    copier.copy_from(padded)
    return copier.output.reshape(*window.output_size, -1, x.shape[3])


def fold(windows: Array, window: Window, buffers: Buffers) -> Array:
    """Return the gradient of `unfold`, (C, H, W, N): overlapping windows add up, as in `F.fold`."""
    kernel = (window.rows.kernel_size, window.columns.kernel_size)
    batch_size = windows.shape[3]
    window_grads = windows.reshape(*window.output_size, -1, *kernel, batch_size).transpose(
        2, 3, 4, 0, 1, 5
    )
    padded_grad = get_padded_grad_buffer(windows, len(window_grads), window, buffers)
    padded_grad.fill(0)
    for target, offset_grad in zip(
        iterate_kernel_offsets(view_windows(padded_grad, window)),
        iterate_kernel_offsets(window_grads),
        strict=True,
    ):
        target += offset_grad
    return unpad(padded_grad, window, buffers)
