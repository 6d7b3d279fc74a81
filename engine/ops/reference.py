"""Reference implementations of convolution and pooling, as explicit loops. Read this first.

These loops are the definitions. convscope runs optimized code, which the tests compare with them.
Each function takes one image `x` of shape (C, H, W) that is already padded. `kernel`, `size`,
`stride` and `dilation` are (rows, columns) pairs. `dy` is dL/dy, the gradient of the loss L with
respect to the output, and likewise `dx`, `dw` and `db`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from convscope.engine.core.arrays import Array, Pair


def compute_output_size(x: Array, kernel: Pair, stride: Pair, dilation: Pair) -> Pair:
    """Return (H_out, W_out), where H_out = floor((H - dilation * (kH - 1) - 1) / stride) + 1."""
    span_height = dilation[0] * (kernel[0] - 1) + 1
    span_width = dilation[1] * (kernel[1] - 1) + 1
    return (x.shape[1] - span_height) // stride[0] + 1, (x.shape[2] - span_width) // stride[1] + 1


def iterate_window(
    i: int, j: int, kernel: Pair, stride: Pair, dilation: Pair
) -> Iterator[tuple[int, ...]]:
    """Yield (u, v, row, column): each kernel offset of output (i, j), and the input it reads."""
    for u in range(kernel[0]):
        for v in range(kernel[1]):
            yield u, v, i * stride[0] + u * dilation[0], j * stride[1] + v * dilation[1]


def convolve(x: Array, w: Array, b: Array, stride: Pair = (1, 1), dilation: Pair = (1, 1)) -> Array:
    """Return y[f, i, j] = b[f] + sum over c, u, v of w[f, c, u, v] * x[c, row, column].

    As in `F.conv2d`, `w` is (C_out, C_in, kH, kW), `b` is (C_out,) and y is (C_out, H_out, W_out).
    """
    filters, channels, height, width = w.shape
    y = np.zeros((filters, *compute_output_size(x, (height, width), stride, dilation)))
    for f, i, j in np.ndindex(y.shape):
        y[f, i, j] = b[f]
        for c in range(channels):
            for u, v, row, column in iterate_window(i, j, (height, width), stride, dilation):
                y[f, i, j] += w[f, c, u, v] * x[c, row, column]
    return y


def convolve_backward(
    dy: Array, x: Array, w: Array, stride: Pair = (1, 1), dilation: Pair = (1, 1)
) -> tuple[Array, Array, Array]:
    """Return (dx, dw, db), shaped like x, w and b, from `dy`, (C_out, H_out, W_out).

    The loops are those of `convolve`. In each product w * x, the gradient of one factor is the
    other factor times dy.
    """
    filters, channels, height, width = w.shape
    dx = np.zeros(x.shape)
    dw = np.zeros(w.shape)
    db = np.zeros(filters)
    for f, i, j in np.ndindex(dy.shape):
        db[f] += dy[f, i, j]
        for c in range(channels):
            for u, v, row, column in iterate_window(i, j, (height, width), stride, dilation):
                dw[f, c, u, v] += x[c, row, column] * dy[f, i, j]
                dx[c, row, column] += w[f, c, u, v] * dy[f, i, j]
    return dx, dw, db


def pool(
    reduction: Callable[[list[float]], float],
    x: Array,
    size: Pair,
    stride: Pair,
    dilation: Pair = (1, 1),
) -> Array:
    """Return (C, H_out, W_out): `reduction`, such as `max`, of each window of each channel."""
    y = np.zeros((len(x), *compute_output_size(x, size, stride, dilation)))
    for c, i, j in np.ndindex(y.shape):
        indices = iterate_window(i, j, size, stride, dilation)
        y[c, i, j] = reduction([x[c, row, column] for _u, _v, row, column in indices])
    return y


def max_pool_backward(
    dy: Array, x: Array, size: Pair, stride: Pair, dilation: Pair = (1, 1)
) -> Array:
    """Return dx. Each window's gradient goes to its argmax, which in a tie is the first maximum."""
    dx = np.zeros(x.shape)
    for c, i, j in np.ndindex(dy.shape):
        indices = [
            (c, row, column) for _u, _v, row, column in iterate_window(i, j, size, stride, dilation)
        ]
        dx[max(indices, key=x.item)] += dy[c, i, j]
    return dx


def average_pool_backward(dy: Array, x: Array, size: Pair, stride: Pair) -> Array:
    """Return dx. Each element of a window receives dy / (kH * kW)."""
    dx = np.zeros(x.shape)
    for c, i, j in np.ndindex(dy.shape):
        for _u, _v, row, column in iterate_window(i, j, size, stride, (1, 1)):
            dx[c, row, column] += dy[c, i, j] / (size[0] * size[1])
    return dx
