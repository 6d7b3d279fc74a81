"""The parametric ReLU: an activation function with a weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Floats, Params, Shape
from convscope.engine.core.i18n import N_
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.layers.normalization import ChannelScale
from convscope.engine.layers.terms import Terms
from convscope.engine.layers.weighted import reshape_for_broadcast
from convscope.engine.ops.buffers import Buffers


@dataclass(frozen=True)
class PReLU(ChannelScale):
    """`nn.PReLU`: y = max(0, x) + weight * min(0, x), a leaky ReLU whose slope is learned.

    `weight` is (1,), or (C,) if `channelwise`. It starts at `init`.
    """

    keyword = "prelu"
    description = N_("A leaky ReLU whose slope for negative values is a trainable parameter.")
    title = N_("PReLU")
    kernel_title = N_("Slope")
    is_summation = False

    channelwise: bool = False
    init: float = 0.25

    @property
    def bias(self) -> bool:
        return False

    def get_weight_shape(self, shape: Shape) -> Shape:
        return shape[:1] if self.channelwise else (1,)

    def get_weight_index(self, channel: int) -> int:
        return channel if self.channelwise else 0

    def get_initial_value(self, name: str) -> float:
        return self.init

    def compute_weight_operand(self, x: Floats, params: Params) -> Array:
        return np.minimum(x, 0)

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return np.where(x > 0, x, x * reshape_for_broadcast(params["weight"]))

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [np.where(x > 0, grad, grad * reshape_for_broadcast(params["weight"]))]

    def compute_gain(self, params: Params) -> Array:
        """Return an upper bound of |dy/dx|, with the weight's shape."""
        return np.maximum(abs(params["weight"]), 1)

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        gradient = super().compute_weight_gradient(grad, x, buffers)
        return gradient if self.channelwise else gradient.sum(keepdims=True)

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block, values, _offsets = self.get_operands(index, x)
        value = format_number(values.item())
        slope = format_number(params["weight"][self.get_weight_index(index[0])])
        equation = f"max(0, {value}) + {slope}*min(0, {value})".replace("+ -", "- ")
        formula = "max(0, x) + weight*min(0, x)"
        return Terms(block, values, result, f"{equation} {format_equals(result)}", formula=formula)
