"""Pad a batch for a sliding window, and view all of its windows without copying."""

from collections.abc import Iterator
from itertools import accumulate
from operator import mul

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.window import Window


def pad(x: Array, window: Window, buffers: Buffers, value: float = 0) -> Array:
    """Return `x`, (C, H, W, N), with the window's padding. Constant padding holds `value`."""
    if not window.is_padded:
        return buffers.make_contiguous("padded", x)
    rows, columns = window.axes
    padded = buffers.get_array("padded", (len(x), *window.padded_size, x.shape[3]), x.dtype, value)
    padded[:, rows.input_slice, columns.input_slice] = x
    for row, source in rows.padding_copies:
        padded[:, row] = padded[:, rows.pad_before + source]
    for column, source in columns.padding_copies:
        padded[:, :, column] = padded[:, :, columns.pad_before + source]
    return padded


def get_padded_grad_buffer(like: Array, channels: int, window: Window, buffers: Buffers) -> Array:
    """Return an uncleared array of the padded input's size, with the dtype and N of `like`."""
    return buffers.get_array(
        "padded_grad", (channels, *window.padded_size, like.shape[3]), like.dtype
    )


def unpad(padded: Array, window: Window, buffers: Buffers) -> Array:
    """Return the gradient of `pad`, (C, H, W, N). This modifies `padded`.

    The gradient of a padding element that copies an input element is added to that element's.
    """
    if not window.is_padded:
        return padded
    rows, columns = window.axes
    for column, source in columns.padding_copies:
        padded[:, :, columns.pad_before + source] += padded[:, :, column]
    for row, source in rows.padding_copies:
        padded[:, rows.pad_before + source] += padded[:, row]
    return buffers.make_contiguous("unpadded", padded[:, rows.input_slice, columns.input_slice])


def compute_byte_strides(batch: Array) -> list[int]:
    """Return the byte strides of a C-contiguous (C, H, W, N) batch.

    `ndarray.strides` is arbitrary for an axis of length 1.
    """
    return list(accumulate(batch.shape[:0:-1], mul, initial=batch.itemsize))[::-1]


def view_windows(padded: Array, window: Window) -> Array:
    """Return a (C, kH, kW, H_out, W_out, N) view of every window of `padded`.

    Nothing is copied. A step along a kernel axis moves `dilation` elements through the same memory,
    and a step along an output axis moves `stride` elements.
    """
    rows, columns = window.axes
    channel_stride, row_stride, column_stride, sample_stride = compute_byte_strides(padded)
    shape = (
        len(padded),
        rows.kernel_size,
        columns.kernel_size,
        *window.output_size,
        padded.shape[3],
    )
    kernel_strides = (row_stride * rows.dilation, column_stride * columns.dilation)
    output_strides = (row_stride * rows.stride, column_stride * columns.stride)
    return np.ndarray(
        shape,
        padded.dtype,
        padded,
        0,
        (channel_stride, *kernel_strides, *output_strides, sample_stride),
    )


def iterate_kernel_offsets(windows: Array) -> Iterator[Array]:
    """Yield the (C, H_out, W_out, N) inputs at each kernel offset, in row-major order."""
    for row in range(windows.shape[1]):
        for column in range(windows.shape[2]):
            yield windows[:, row, column]
