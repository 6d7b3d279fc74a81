"""The locally connected layer: a convolution without parameter sharing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Pair, Params, Shape
from convscope.engine.core.i18n import N_
from convscope.engine.layers.weighted import WeightedLayer
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelGroups
from convscope.engine.ops.im2col import fold, unfold
from convscope.engine.ops.window import NO_PADDING, Padding, Window, create_window


@dataclass(frozen=True)
class Local(WeightedLayer):
    """Like Conv, but each output element has its own kernel and bias.

    The weight is (C_out, H_out, W_out, C_in, kH, kW) and the bias is (C_out, H_out, W_out). A
    convolution is one matrix product; this layer is one product per spatial position.
    """

    keyword = "local"
    description = N_("Locally connected: like conv, but without weight sharing.")
    bias_ndim = 3

    filters: int
    k: Pair = (3, 3)
    stride: Pair = (1, 1)
    pad: Padding = NO_PADDING
    bias: bool = True

    def get_window(self, shape: Shape) -> Window:
        return create_window(shape, self.k, self.stride, self.pad)

    def get_output_shape(self, shape: Shape) -> Shape:
        return (self.filters, *self.get_window(shape).output_size)

    def get_weight_shape(self, shape: Shape) -> Shape:
        return (*self.get_output_shape(shape), shape[0], *self.k)

    def apply_weight(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        # y = W x, with a separate W and window x at each position
        windows = unfold(x, self.get_window(x.shape[:3]), buffers)
        return _to_filter_major(_to_position_major(weight) @ windows)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dx = W^T dy, summed over all windows that contain each input element
        window_grads = _to_position_major(params["weight"]).mT @ _to_position_major(grad)
        return [fold(window_grads, self.get_window(x.shape[:3]), buffers)]

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        # dW = dy x^T
        windows = unfold(x, self.get_window(x.shape[:3]), buffers)
        return _to_filter_major(_to_position_major(grad) @ windows.mT).reshape(
            self.get_weight_shape(x.shape[:3])
        )

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(self.filters, shape[0])

    def get_kernel(self, weight: Array, index: ElementIndex, shape: Shape) -> Array:
        return np.asarray(weight[index])

    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        window = self.get_window(shape)
        return window.rows.get_window_coordinates(index[1])[
            [kernel_offset[0]]
        ], window.columns.get_window_coordinates(index[2])[[kernel_offset[1]]]

    def get_fan_in(self, shape: Shape) -> int:
        return shape[0] * prod(self.k)

    def count_workspace_elements(self, shape: Shape) -> int:
        return super().count_workspace_elements(shape) + self.count_macs(shape) // self.filters


def _to_position_major(array: Array) -> Array:
    """Reshape (C_out, H_out, W_out, ...) to one matrix per position: (H_out, W_out, C_out, -1)."""
    return array.reshape(*array.shape[:3], -1).transpose(1, 2, 0, 3)


def _to_filter_major(matrices: Array) -> Array:
    """Transpose (H_out, W_out, C_out, M) back to (C_out, H_out, W_out, M)."""
    return matrices.transpose(2, 0, 1, 3)
