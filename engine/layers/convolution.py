"""2-D convolution: the same kernel weights are applied at every spatial position."""

from collections.abc import Sequence
from dataclasses import dataclass

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Pair, Params, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.layers.weighted import WeightedLayer
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelGroups
from convscope.engine.ops.conv2d import conv2d, conv2d_input_grad, conv2d_weight_grad
from convscope.engine.ops.window import NO_PADDING, Padding, Window, create_window


@dataclass(frozen=True)
class ConvBase(WeightedLayer):
    """The settings shared by Conv and ConvTranspose.

    In PyTorch, `filters` is `out_channels`, `k` is `kernel_size` and `pad` is `padding`.
    """

    filters: int
    k: Pair = (3, 3)
    stride: Pair = (1, 1)
    pad: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    groups: int = 1
    bias: bool = True

    def check_groups(self, shape: Shape) -> None:
        if shape[0] % self.groups or self.filters % self.groups:
            raise ConvscopeError(
                _(
                    "groups={groups} must divide both the input channels ({channels}) and the "
                    "filters ({filters})."
                ).format(groups=self.groups, channels=shape[0], filters=self.filters)
            )

    def get_input_channels(self, channel: int, shape: Shape) -> range:
        group = channel // (self.filters // self.groups)
        group_channels = shape[0] // self.groups
        return range(group * group_channels, (group + 1) * group_channels)

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(self.filters, shape[0], self.groups)


@dataclass(frozen=True)
class Conv(ConvBase):
    """`nn.Conv2d`: y[f, i, j] = bias[f] + sum over c, u, v of w[f, c, u, v] * x[c, row, column].

    Here row = i * stride + u * dilation - pad, and likewise for the column. x is (C_in, H, W), w is
    (C_out, C_in / groups, kH, kW) and y is (C_out, H_out, W_out). With `groups`, c runs over only
    the channels in the filter's group. `fill` is PyTorch's `padding_mode`.

    This is cross-correlation, which frameworks call convolution. `flip` first rotates the kernel by
    180 degrees, which gives the mathematical convolution. `ops/reference.py` has the sum as loops,
    and `weighted.py` adds the bias.
    """

    keyword = "conv"
    description = N_("Convolution: slides small filters over the input, with shared weights.")

    flip: bool = False
    fill: str = "zeros"

    def get_window(self, shape: Shape) -> Window:
        return create_window(shape, self.k, self.stride, self.pad, self.dilation, fill=self.fill)

    def get_output_shape(self, shape: Shape) -> Shape:
        self.check_groups(shape)
        return (self.filters, *self.get_window(shape).output_size)

    def get_weight_shape(self, shape: Shape) -> Shape:
        return (self.filters, shape[0] // self.groups, *self.k)

    def _flip_if_enabled(self, weight: Array) -> Array:
        return weight[:, :, ::-1, ::-1].copy() if self.flip else weight

    def apply_weight(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        # Y = W X, with a filter in each row of W and a window in each column of X.
        return conv2d(
            x, self._flip_if_enabled(weight), self.get_window(x.shape[:3]), self.groups, buffers
        )

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dX = W^T dY, summed over all windows that contain each input element.
        weight = self._flip_if_enabled(params["weight"])
        return [conv2d_input_grad(grad, weight, self.get_window(x.shape[:3]), self.groups, buffers)]

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        # dW = dY X^T: every window uses each weight, so its gradient is a sum over windows.
        return self._flip_if_enabled(
            conv2d_weight_grad(grad, x, self.get_window(x.shape[:3]), self.groups, buffers)
        )

    def get_operands(
        self, index: ElementIndex, x: Array
    ) -> tuple[IndexBlock, Array, tuple[Array, Array]]:
        block, values, (rows, columns) = super().get_operands(index, x)
        return block, values, (rows[::-1], columns[::-1]) if self.flip else (rows, columns)

    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        row, column = (
            (self.k[0] - 1 - kernel_offset[0], self.k[1] - 1 - kernel_offset[1])
            if self.flip
            else kernel_offset
        )
        window = self.get_window(shape)
        return window.rows.get_offset_coordinates(row), window.columns.get_offset_coordinates(
            column
        )
