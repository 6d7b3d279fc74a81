"""Transposed convolution: the input gradient of a convolution, used as a forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import prod

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Pair,
    Params,
    Shape,
    as_3d,
    as_chw,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.layers.convolution import ConvBase
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import Connectivity, SeparableConnectivity
from convscope.engine.ops.conv2d import conv2d, conv2d_input_grad, conv2d_weight_grad
from convscope.engine.ops.window import (
    NO_SOURCE_INDEX,
    Window,
    WindowAxis,
    join_axis_formulas,
    take_extremes,
)


@dataclass(frozen=True)
class ConvTranspose(ConvBase):
    """`nn.ConvTranspose2d`: each input element adds the kernel, times its value, to the output.

        H_out = (H - 1) * stride + dilation * (kH - 1) + 1 - 2 * pad + outpad

    The window slides over the *output*, and `pad` crops the output's border. The weight is (C_in,
    C_out / groups, kH, kW), and `outpad` is `output_padding`. `pad=same` gives H_out = H * stride.
    """

    keyword = "convt"
    description = N_("Transposed convolution: adds a scaled kernel per input element, to upsample.")

    outpad: Pair = (0, 0)

    def get_output_window(self, shape: Shape) -> Window:
        """Return the window of the convolution that this layer transposes.

        Its input size is this layer's output size, and its output size is this layer's input size.
        """
        return _create_output_window(self, as_3d(shape)[1:])

    def get_output_shape(self, shape: Shape) -> Shape:
        self.check_groups(shape)
        window = self.get_output_window(shape)
        return self.filters, window.rows.input_size, window.columns.input_size

    def get_weight_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.filters // self.groups, *self.k)

    def apply_weight(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        # Y = W^T X, which is a convolution's backward pass
        return conv2d_input_grad(
            x, weight, self.get_output_window(x.shape[:3]), self.groups, buffers
        )

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dX = W dY, which is a convolution's forward pass
        return [
            conv2d(
                grad, params["weight"], self.get_output_window(x.shape[:3]), self.groups, buffers
            )
        ]

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        # dW = X dY^T
        return conv2d_weight_grad(
            x, grad, self.get_output_window(x.shape[:3]), self.groups, Buffers()
        )

    def get_connectivity(self, shape: Shape) -> Connectivity:
        window = self.get_output_window(shape)
        return SeparableConnectivity(
            self.get_channel_connectivity(shape),
            window.rows.connection_counts.T,
            window.columns.connection_counts.T,
        )

    def get_spans_and_strides(self, shape: Shape) -> list[tuple[int, Fraction]]:
        axes = self.get_output_window(shape).axes
        return [(-(-axis.span // axis.stride), Fraction(1, axis.stride)) for axis in axes]

    def get_input_coordinates(self, dimension: int, outputs: set[int], shape: Shape) -> set[int]:
        axis = self.get_output_window(shape).axes[dimension]
        offsets = take_extremes(axis.offsets, min(axis.stride + 64, limits.MAX_KERNEL_SIZE))
        starts = {output - offset for output in outputs for offset in offsets}
        return {start // axis.stride for start in starts if start % axis.stride == 0}

    def get_kernel(self, weight: Array, index: ElementIndex, shape: Shape) -> Array:
        channels = self.get_input_channels(index[0], shape)
        return weight[channels.start : channels.stop, index[0] % weight.shape[1]]

    def get_operands(
        self, index: ElementIndex, x: Array
    ) -> tuple[IndexBlock, Array, tuple[Array, Array]]:
        window = self.get_output_window(x.shape)
        rows, kernel_rows = _find_contributing_inputs(index[1], window.rows)
        columns, kernel_columns = _find_contributing_inputs(index[2], window.columns)
        block = IndexBlock(np.array(self.get_input_channels(index[0], x.shape)), rows, columns)
        return block, as_chw(x)[np.ix_(*block)], (kernel_rows, kernel_columns)

    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        window = self.get_output_window(shape)
        rows, columns = (
            np.flatnonzero(
                axis.get_source_indices(axis.get_offset_coordinates(offset)) != NO_SOURCE_INDEX
            )
            for axis, offset in zip(window.axes, kernel_offset, strict=True)
        )
        return rows, columns

    def count_macs(self, shape: Shape) -> int:
        return prod(shape) * self.get_fan_in(shape)

    def count_workspace_elements(self, shape: Shape) -> int:
        return self.get_output_window(shape).count_workspace_elements(self.filters)

    def format_size_formula(self, shape: Shape) -> str:
        window = self.get_output_window(shape)
        formulas = []
        for axis, output_padding in zip(window.axes, self.outpad, strict=True):
            total_padding = axis.pad_before + axis.pad_after + output_padding
            uncropped_size = f"({axis.output_size} - 1)*{axis.stride} + {axis.span}"
            formula = f"{uncropped_size} - {total_padding} + {output_padding}"
            formulas.append(f"{formula} = {axis.input_size}".replace("- -", "+ "))
        return join_axis_formulas(*formulas)


def _find_contributing_inputs(output_index: int, axis: WindowAxis) -> tuple[Array, Array]:
    """Return the input indices that contribute to `output_index`, and their kernel offsets."""
    kernel_offsets, remainders = np.divmod(output_index - axis.window_starts, axis.dilation)
    inputs = np.flatnonzero(
        (remainders == 0) & (kernel_offsets >= 0) & (kernel_offsets < axis.kernel_size)
    )
    return inputs, kernel_offsets[inputs]


@lru_cache(maxsize=64)
def _create_output_window(layer: ConvTranspose, input_sizes: Pair) -> Window:
    axes = []
    for dimension, input_size in enumerate(input_sizes):
        kernel = layer.k[dimension]
        stride = layer.stride[dimension]
        dilation = layer.dilation[dimension]
        output_padding = layer.outpad[dimension]
        span = WindowAxis(input_size, kernel, dilation=dilation).span
        if output_padding >= max(stride, dilation):
            raise ConvscopeError(
                _(
                    "outpad={outpad} must be smaller than stride={stride} or dilation={dilation}."
                ).format(outpad=output_padding, stride=stride, dilation=dilation)
            )
        if layer.pad == "same":
            pad_before = max(span - stride, 0) // 2
            pad_after = span - stride - pad_before
        else:
            pad_before, pad_after = layer.pad[dimension], layer.pad[dimension + 2]
        output_size = (input_size - 1) * stride + span - pad_before - pad_after + output_padding
        if output_size < 1:
            raise ConvscopeError(
                _("pad={padding} crops the output size to {size}. Use less padding.").format(
                    padding=max(pad_before, pad_after), size=output_size
                )
            )
        axes.append(
            WindowAxis(
                output_size, kernel, stride, dilation, pad_before, pad_after - output_padding
            )
        )
    return Window(*axes)
