"""The linear (fully connected) layer: every output reads every input."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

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
from convscope.engine.core.i18n import N_
from convscope.engine.layers.weighted import WeightedLayer
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import (
    ChannelGroups,
    Connectivity,
    SeparableConnectivity,
    connect_all_to_one,
)
from convscope.engine.ops.linear import multiply_transposed_weight, multiply_weight


@dataclass(frozen=True)
class Dense(WeightedLayer):
    """`nn.Linear` of the flattened input: y = W x + b.

    x is flattened in (C, H, W) order. W is (units, C * H * W), and b and y are (units,). `units` is
    PyTorch's `out_features`.
    """

    keyword = "dense"
    description = N_("Linear (fully connected) layer: connects every input to every unit.")
    title = N_("Linear")
    kernel_title = N_("Unit")

    units: int
    bias: bool = True

    def get_output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def get_weight_shape(self, shape: Shape) -> Shape:
        return self.units, prod(shape)

    def apply_weight(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        # W x. The base class adds b.
        return multiply_weight(weight, _flatten_samples(x)).reshape(self.units, 1, 1, -1)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dx = W^T dy
        return [
            multiply_transposed_weight(params["weight"], _flatten_samples(grad)).reshape(x.shape)
        ]

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        # dW = dy x^T
        gradient: Array = _flatten_samples(grad) @ _flatten_samples(x).T
        return gradient

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(self.units, shape[0])

    def get_connectivity(self, shape: Shape) -> Connectivity:
        height, width = as_3d(shape)[1:]
        return SeparableConnectivity(
            self.get_channel_connectivity(shape),
            connect_all_to_one(height),
            connect_all_to_one(width),
        )

    def get_kernel(self, weight: Array, index: ElementIndex, shape: Shape) -> Array:
        return np.reshape(weight[index[0]], as_3d(shape))

    def get_kernel_shape(self, shape: Shape) -> Shape:
        return shape

    def get_operands(
        self, index: ElementIndex, x: Array
    ) -> tuple[IndexBlock, Array, tuple[Array, Array]]:
        block = IndexBlock(*map(np.arange, as_3d(x.shape)))
        return block, as_chw(x), (block.rows, block.columns)

    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        return np.array(kernel_offset[:1]), np.array(kernel_offset[1:])


def _flatten_samples(batch: Array) -> Array:
    """Reshape (C, H, W, N) to (C * H * W, N), with one column per sample."""
    return batch.reshape(-1, batch.shape[3])
