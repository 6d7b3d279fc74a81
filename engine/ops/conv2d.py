"""2-D convolution and its two gradients. `reference.py` has the definitions, as loops.

Each function chooses the faster of two algorithms for its shapes: `im2col.py` or `winograd.py`.
Batches are (C, H, W, N), and weights are (C_out, C_in / groups, kH, kW).
"""

from convscope.engine.core.arrays import Array
from convscope.engine.ops import im2col
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.window import Window
from convscope.engine.ops.winograd import select_winograd


def conv2d(x: Array, weight: Array, window: Window, groups: int, buffers: Buffers) -> Array:
    """Return the cross-correlation of `x` with `weight`, like `F.conv2d` without a bias.

    `x` is (C_in, H, W, N), and the result is (C_out, H_out, W_out, N).
    """
    if winograd := select_winograd(x, len(x), len(weight), window, groups, buffers):
        return winograd.convolve(x, weight, buffers)
    return im2col.convolve(x, weight, window, groups, buffers)


def conv2d_weight_grad(
    grad: Array, x: Array, window: Window, groups: int, buffers: Buffers
) -> Array:
    """Return dL/dweight, summed over the batch, from `grad`, (C_out, H_out, W_out, N).

    If `conv2d` was called with the same `x` and `buffers`, its rearrangement of `x` is reused.
    """
    if winograd := select_winograd(x, len(x), len(grad), window, groups, buffers):
        return winograd.compute_weight_grad(grad, x, buffers)
    return im2col.compute_weight_grad(grad, x, window, groups, buffers)


def conv2d_input_grad(
    grad: Array, weight: Array, window: Window, groups: int, buffers: Buffers
) -> Array:
    """Return dL/dx, (C_in, H, W, N), from `grad`, (C_out, H_out, W_out, N)."""
    channel_count = weight.shape[1] * groups
    if winograd := select_winograd(grad, channel_count, len(weight), window, groups, buffers):
        return winograd.compute_input_grad(grad, weight, buffers)
    return im2col.compute_input_grad(grad, weight, window, groups, buffers)
