"""Layer, group and instance normalization, which take their statistics from each sample itself.

    z = (x - mean) / sqrt(var + eps)
    y[c] = z[c] * weight[c] + bias[c]

They differ only in the elements that share a mean and a variance. Unlike batch norm, they have no
running statistics, so train mode and eval mode are the same.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Floats,
    Params,
    Shape,
    as_3d,
    as_chw,
    format_shape,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.layers.normalization import Normalization
from convscope.engine.layers.terms import Terms
from convscope.engine.layers.weighted import reshape_for_broadcast
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import (
    ChannelGroups,
    Connectivity,
    SeparableConnectivity,
    connect_all_to_all,
)


class SampleNorm(Normalization):
    can_mix_elements = True

    @abstractmethod
    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        """Return the groups of channels that are normalized together."""

    def _group_elements(self, x: Array) -> Array:
        """Reshape (C, H, W, N) so that axis 1 has the elements that share a mean and a variance."""
        if self.reads_whole_map:
            return x.reshape(self.get_channel_connectivity(x.shape).group_count, -1, x.shape[3])
        return x[None]

    def _normalize(self, x: Array) -> tuple[Floats, Floats]:
        """Return z and sqrt(var + eps), both in the layout of `_group_elements`."""
        groups = self._group_elements(x)
        centered = groups - groups.mean(axis=1, keepdims=True)
        std = np.sqrt((centered * centered).mean(axis=1, keepdims=True) + self.eps)
        return centered / std, std

    def compute_weight_operand(self, x: Floats, params: Params) -> Array:
        return self._normalize(x)[0].reshape(x.shape)

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y = self.compute_weight_operand(x, params)
        y *= reshape_for_broadcast(params["weight"])
        y += reshape_for_broadcast(params["bias"])
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dx = (dz - mean(dz) - z * mean(dz * z)) / std. Shifting or scaling a whole group of x
        # leaves z unchanged, so those two components are subtracted from dz.
        z, std = self._normalize(x)
        dz = self._group_elements(grad * reshape_for_broadcast(params["weight"]))
        dx = dz - dz.mean(axis=1, keepdims=True)
        dx -= z * (dx * z).mean(
            axis=1, keepdims=True
        )  # mean(dx * z) = mean(dz * z), as mean(z) = 0
        return [np.reshape(dx / std, x.shape)]

    def compute_gain(self, params: Params) -> Array:
        """Return an upper bound of |dy/dx| for each channel, with shape (C,)."""
        gain: Floats = params["weight"] / self.eps**0.5
        return gain

    def get_connectivity(self, shape: Shape) -> Connectivity:
        channels = self.get_channel_connectivity(shape)
        if not self.reads_whole_map:
            return SeparableConnectivity(channels)
        return SeparableConnectivity(channels, *map(connect_all_to_all, as_3d(shape)[1:]))

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block = self.get_connectivity(x.shape).get_connected_inputs(index)
        values = as_chw(x)[np.ix_(*block)]
        value = float(as_chw(x)[index])
        with np.errstate(over="ignore"):
            mean = values.mean()
            var = values.var()
        equation = self.format_equation(value, mean, var, params, index[0], result)
        bias = float(params["bias"][index[0]])
        return Terms(block, values, result, equation, bias=bias, formula=self.formula)


@dataclass(frozen=True)
class LayerNorm(SampleNorm):
    """`nn.LayerNorm(C)` over the channels at each position, as in ConvNeXt, or over a vector."""

    keyword = "layernorm"
    description = N_("Normalizes the channels at each position, then applies gamma and beta.")
    title = N_("Layer norm")

    eps: float = 1e-5

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(shape[0], shape[0])


@dataclass(frozen=True)
class GroupNorm(SampleNorm):
    """`nn.GroupNorm`: each group of C / num_groups channels is normalized over all positions."""

    keyword = "groupnorm"
    description = N_("Normalizes each group of channels as a whole, then applies gamma and beta.")
    title = N_("Group norm")
    reads_whole_map = True

    num_groups: int
    eps: float = 1e-5

    def get_output_shape(self, shape: Shape) -> Shape:
        if shape[0] % self.num_groups:
            message = _("num_groups={groups} must divide the number of channels, {channels}.")
            raise ConvscopeError(message.format(groups=self.num_groups, channels=shape[0]))
        return shape

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(shape[0], shape[0], self.num_groups)


@dataclass(frozen=True)
class InstanceNorm(SampleNorm):
    """`nn.InstanceNorm2d`: each channel is normalized over all positions.

    As in PyTorch, gamma and beta are not trained by default. `train=all` is `affine=True`.
    """

    keyword = "instancenorm"
    description = N_("Normalizes each channel of each image to mean 0 and variance 1.")
    title = N_("Instance norm")
    reads_whole_map = True

    eps: float = 1e-5
    train: str = field(default="none", kw_only=True, repr=False)

    def get_output_shape(self, shape: Shape) -> Shape:
        if as_3d(shape)[1:] == (1, 1):
            message = _("its input is {shape}, with one element per channel. Use layernorm.")
            raise ConvscopeError(message.format(shape=format_shape(shape)))
        return shape

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(shape[0], shape[0], shape[0])
