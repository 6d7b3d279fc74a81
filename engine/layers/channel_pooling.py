"""Reductions over the channels at each position: (C, H, W) becomes (1, H, W), and (C,) is (1,)."""

from collections.abc import Sequence

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Params, Shape, as_chw
from convscope.engine.core.i18n import N_
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.pooling import describe_maximum
from convscope.engine.layers.terms import Terms, build_mean_terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelGroups


class ChannelPool(Layer):
    category = LayerCategory.POOLING

    def get_output_shape(self, shape: Shape) -> Shape:
        return 1, *shape[1:]

    def treats_vector_as_map(self, shape: Shape) -> bool:
        return False

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(1, shape[0])

    def _get_channels(self, index: ElementIndex, x: Array) -> tuple[IndexBlock, Array]:
        block = self.get_connectivity(x.shape).get_connected_inputs(index)
        return block, as_chw(x)[np.ix_(*block)]


class ChannelMean(ChannelPool):
    """`x.mean(dim=1, keepdim=True)`."""

    keyword = "channelmean"
    description = N_("Takes the mean of the channels at each position.")
    title = N_("Channel mean")
    is_summation = True

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y: Array = x.mean(axis=0, keepdims=True)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [np.full(x.shape, grad / len(x))]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        return build_mean_terms(*self._get_channels(index, x), len(x), result)


class ChannelMax(ChannelPool):
    """`x.max(dim=1, keepdim=True).values`."""

    keyword = "channelmax"
    description = N_("Keeps the largest value of the channels at each position.")
    title = N_("Channel max")

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y: Array = x.max(axis=0, keepdims=True)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # As in max pooling, the first maximum takes the whole gradient.
        dx = np.zeros(x.shape, grad.dtype)
        np.put_along_axis(dx, x.argmax(axis=0, keepdims=True), grad, axis=0)
        return [dx]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        return describe_maximum(*self._get_channels(index, x), result)
