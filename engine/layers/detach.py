"""Stop-gradient, as PyTorch's `Tensor.detach`."""

from collections.abc import Sequence

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Params
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers


class Detach(Layer):
    """y = x, and the backward pass treats y as a constant."""

    keyword = "detach"
    description = N_("Passes values forward unchanged, and passes no gradient backward.")
    title = N_("Detached")
    category = LayerCategory.SHAPE
    can_mix_elements = False

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return x

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        return [np.zeros_like(grad)]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        equation = _("only the gradient is stopped; value {result}").format(
            result=format_equals(result)
        )
        return Terms(IndexBlock.from_index(index), np.full((1, 1, 1), result), result, equation)
