"""Layers that change only the shape, and keep the elements in row-major (C, H, W) order."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Params,
    Shape,
    as_3d,
    as_chw,
    format_shape,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import Connectivity, ReshapeConnectivity


class ReshapeBase(Layer):
    category = LayerCategory.SHAPE
    can_mix_elements = False

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return x.reshape(*as_3d(self.get_output_shape(x.shape[:3])), -1)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [grad.reshape(x.shape)]

    def get_connectivity(self, shape: Shape) -> Connectivity:
        return ReshapeConnectivity(as_3d(shape), as_3d(self.get_output_shape(shape)))

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        shape = self.get_output_shape(x.shape)
        input_index = ReshapeConnectivity(as_3d(shape), as_3d(x.shape)).map_index(index)
        value = float(as_chw(x)[input_index])
        # Derive the flat index from the input if it is 3-D, otherwise from the output.
        channel, row, column = input_index if x.ndim == 3 else index
        height, width = as_3d(x.shape if x.ndim == 3 else shape)[1:]
        equation = _(
            "channel*{area} + row*{width} + column = {channel}*{area} + {row}*{width} + {column} "
            "= index {index}; value {result}"
        ).format(
            channel=channel,
            area=height * width,
            row=row,
            width=width,
            column=column,
            result=format_equals(value),
            index=(channel * height + row) * width + column,
        )
        return Terms(IndexBlock.from_index(input_index), np.full((1, 1, 1), value), value, equation)


class Flatten(ReshapeBase):
    """`nn.Flatten`: (C, H, W) becomes (C * H * W,), with y[(c * H + i) * W + j] = x[c, i, j]."""

    keyword = "flatten"
    description = N_("Flattens the input into one vector, in (C, H, W) order.")
    title = N_("Flattened")

    def get_output_shape(self, shape: Shape) -> Shape:
        return (prod(shape),)

    def format_size_formula(self, shape: Shape) -> str:
        return f"{'*'.join(map(str, shape))} = {prod(shape)}"


@dataclass(frozen=True)
class Reshape(ReshapeBase):
    """`Tensor.reshape` to `shape`, (C, H, W), which must have as many elements as the input."""

    keyword = "reshape"
    description = N_("Changes the shape, and keeps the elements in the same order.")
    title = N_("Reshaped")

    shape: ElementIndex

    def get_output_shape(self, shape: Shape) -> Shape:
        if prod(shape) != prod(self.shape):
            raise ConvscopeError(
                _("shape={shape} has {expected:,} elements, but its input has {actual:,}.").format(
                    expected=prod(self.shape), actual=prod(shape), shape=format_shape(self.shape)
                )
            )
        return self.shape
