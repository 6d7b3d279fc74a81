"""Vectorized pooling and its gradients, for (C, H, W, N) batches.

There are usually few kernel offsets and many windows, so the Python loop runs over the offsets and
NumPy processes all windows at once. For a few very large windows, the loop runs over the windows
instead.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.ops.buffers import (
    Buffers,
    StridedCopier,
    allocate_aligned,
    view_batch_axis_as_item,
)
from convscope.engine.ops.padding import (
    get_padded_grad_buffer,
    iterate_kernel_offsets,
    pad,
    unpad,
    view_windows,
)
from convscope.engine.ops.window import Window, WindowAxis

_LARGE_KERNEL_ELEMENTS = 256
_IDENTITIES: dict[np.ufunc, float] = {np.add: 0, np.maximum: -np.inf, np.minimum: np.inf}


def reduce_windows(
    operation: np.ufunc, x: Array, window: Window, buffers: Buffers, padding: float = 0
) -> Array:
    """Return (C, H_out, W_out, N): each window of `x` reduced by a ufunc such as `np.maximum`."""
    return _get_pooler(x, window, buffers, padding).reduce(operation, x)


def scatter_grad_to_argmax(
    grad: Array, x: Array, y: Array, window: Window, buffers: Buffers
) -> Array:
    """Return dL/dx for max pooling: each window's `grad` goes to its first element equal to `y`."""
    return _get_pooler(x, window, buffers, -np.inf).scatter_grad_to_argmax(grad, x, y)


def scatter_grad_to_window(grad: Array, x: Array, window: Window, buffers: Buffers) -> Array:
    """Return dL/dx for sum pooling: each window's `grad` is added to all of its elements."""
    return _get_pooler(x, window, buffers, 0).scatter_grad_to_window(grad, x)


def _get_pooler(
    x: Array, window: Window, buffers: Buffers, padding: float
) -> _PerOffsetPooler | _PerWindowPooler:
    def create_pooler() -> _PerOffsetPooler | _PerWindowPooler:
        if window.rows.kernel_size * window.columns.kernel_size > max(
            prod(window.output_size), _LARGE_KERNEL_ELEMENTS
        ):
            return _PerWindowPooler(window)
        return _PerOffsetPooler(x, window, padding)

    return buffers.get_or_create(x.shape, create_pooler)


class _PerOffsetPooler:
    """Loops over the kernel offsets.

    Non-overlapping windows are copied first, because arithmetic on contiguous arrays is several
    times faster. A copy of overlapping windows could be far larger than the input, so they are
    reduced along the rows and then along the columns.
    """

    def __init__(self, x: Array, window: Window, padding: float) -> None:
        self._window = window
        self._padding = padding
        self._buffers = Buffers()
        self._loaded_input: Array | None = None
        self._y = allocate_aligned((len(x), *window.output_size, x.shape[3]), x.dtype)
        self._offset_views: list[Array] = []  # each is shaped like the output
        self._copier: StridedCopier | None = None
        if not window.has_overlap:
            windows = view_windows(pad(x, window, self._buffers, padding), window)
            self._copier = StridedCopier(windows.transpose(1, 2, 0, 3, 4, 5))
            self._offset_views = list(
                iterate_kernel_offsets(self._copier.output.transpose(2, 0, 1, 3, 4, 5))
            )

    def _load_input(self, x: Array) -> None:
        padded = pad(x, self._window, self._buffers, self._padding)
        self._loaded_input = x
        if self._copier:
            self._copier.copy_from(padded)
        else:
            self._offset_views = list(iterate_kernel_offsets(view_windows(padded, self._window)))

    def reduce(self, operation: np.ufunc, x: Array) -> Array:
        if self._window.has_overlap:
            self._loaded_input = None
            row_results = _reduce_axis(operation, x, self._window.rows, 1)
            return _reduce_axis(operation, row_results, self._window.columns, 2)
        self._load_input(x)
        accumulated, *others = self._offset_views
        if not others:
            self._y[...] = accumulated
        for offset_view in _iterate_offsets(others):
            accumulated = operation(accumulated, offset_view, out=self._y)
        return self._y

    @cached_property
    def _scratch_arrays(self) -> list[Array]:
        return [
            allocate_aligned(self._y.shape, dtype) for dtype in (bool, self._y.dtype, self._y.dtype)
        ]

    def scatter_grad_to_argmax(self, grad: Array, x: Array, y: Array) -> Array:
        if self._loaded_input is not x:
            self._load_input(x)

        def iterate_offset_grads() -> Iterator[Array]:
            is_max, offset_grad, remainder = self._scratch_arrays
            remaining_grad = grad
            for offset_view in self._offset_views[:-1]:
                yield np.multiply(
                    remaining_grad, np.equal(offset_view, y, out=is_max), out=offset_grad
                )
                remaining_grad = np.subtract(remaining_grad, offset_grad, out=remainder)
            yield remaining_grad

        return self._accumulate_grads(iterate_offset_grads())

    def scatter_grad_to_window(self, grad: Array, x: Array) -> Array:
        return self._accumulate_grads(grad for _target in self._grad_buffers[1])

    @cached_property
    def _grad_buffers(self) -> tuple[Array, list[Array]]:
        padded = get_padded_grad_buffer(self._y, len(self._y), self._window, self._buffers)
        windows = view_windows(padded, self._window)
        return padded, list(
            iterate_kernel_offsets(
                windows if self._window.has_overlap else view_batch_axis_as_item(windows)
            )
        )

    def _accumulate_grads(self, offset_grads: Iterable[Array]) -> Array:
        """Return dL/dx from one (C, H_out, W_out, N) gradient per kernel offset."""
        padded, targets = self._grad_buffers
        has_overlap = self._window.has_overlap
        if has_overlap:
            padded.fill(0)
        for target, offset_grad in zip(_iterate_offsets(targets), offset_grads, strict=True):
            if has_overlap:
                np.add(target, offset_grad, out=target)
            else:
                target[...] = self._buffers.make_contiguous("offset_grad", offset_grad).view(
                    target.dtype
                )
        return unpad(padded, self._window, self._buffers)


def _reduce_axis(operation: np.ufunc, x: Array, axis: WindowAxis, dimension: int) -> Array:
    """Reduce the windows along one `dimension` of `x`. Padding has no effect, so it is skipped."""
    shape = (*x.shape[:dimension], axis.output_size, *x.shape[dimension + 1 :])
    y = np.full(shape, _IDENTITIES[operation], x.dtype)
    leading_axes = (slice(None),) * dimension
    for offset in _iterate_offsets(axis.offsets):
        first = max(-(offset // axis.stride), 0)  # the first window that reads no padding here
        values = x[*leading_axes, first * axis.stride + offset :: axis.stride]
        values = values[*leading_axes, : max(axis.output_size - first, 0)]
        if dimension == 2 and axis.stride > 1:  # NumPy is slow on rows of only N elements
            values = np.ascontiguousarray(view_batch_axis_as_item(values)).view(x.dtype)
        target = y[*leading_axes, first : first + values.shape[dimension]]
        operation(target, values, out=target)
    return y


def _iterate_offsets[Offset](offsets: Collection[Offset]) -> Iterable[Offset]:
    """Iterate over `offsets`, with cancellation points if the kernel is large."""
    return iter_with_progress(offsets) if len(offsets) > _LARGE_KERNEL_ELEMENTS else offsets


class _PerWindowPooler:
    """Loops over the windows. Padding cannot change a maximum or a sum, so it is skipped."""

    def __init__(self, window: Window) -> None:
        self._output_size = window.output_size
        rows, columns = (
            [
                slice(max(start, start % axis.dilation), start + axis.span, axis.dilation)
                for start in axis.window_starts.tolist()
            ]
            for axis in window.axes
        )
        self._window_slices = [
            (i, j, rows[i], columns[j]) for i, j in np.ndindex(window.output_size)
        ]

    def reduce(self, operation: np.ufunc, x: Array) -> Array:
        y = np.empty((len(x), *self._output_size, x.shape[3]), x.dtype)
        for i, j, rows, columns in iter_with_progress(self._window_slices):
            y[:, i, j] = operation.reduce(x[:, rows, columns], axis=(1, 2))
        return y

    def scatter_grad_to_argmax(self, grad: Array, x: Array, y: Array) -> Array:
        dx = np.zeros_like(x)
        channels, samples = np.indices((len(dx), dx.shape[3]), sparse=True)
        for i, j, rows, columns in iter_with_progress(self._window_slices):
            is_equal = x[:, rows, columns] == y[:, i, j, None, None]
            argmax = is_equal.reshape(len(dx), -1, dx.shape[3]).argmax(axis=1)
            row, column = np.divmod(argmax, is_equal.shape[2])
            dx[:, rows, columns][channels, row, column, samples] += grad[:, i, j]
        return dx

    def scatter_grad_to_window(self, grad: Array, x: Array) -> Array:
        dx = np.zeros_like(x)
        for i, j, rows, columns in iter_with_progress(self._window_slices):
            dx[:, rows, columns] += grad[:, i, j, None, None]
        return dx
