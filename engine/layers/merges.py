"""Merges: layers with several inputs, which combine the branches of a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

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
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms, format_abbreviated_sum, format_sum_result
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import (
    ChannelShift,
    SeparableConnectivity,
    connect_all_to_one,
)


@dataclass(frozen=True)
class Merge(Layer):
    """A layer whose inputs are `source` (by default the previous layer), then `others`."""

    category = LayerCategory.MERGE
    can_change_scale = True
    symbol: ClassVar[str]

    others: tuple[str, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.source, *self.others

    def describe_shapes(self, shapes: Sequence[Shape]) -> str:
        return f"{_format_shapes(shapes)} -> {format_shape(self.infer_output_shape(shapes))}"


def _format_shapes(shapes: Sequence[Shape]) -> str:
    return ", ".join(map(format_shape, shapes))


class ElementwiseMerge(Merge):
    """A merge of inputs of shape (C, H, W). An input of (C,) or (C, 1, 1) is broadcast."""

    def infer_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        largest = max(shapes, key=lambda shape: (math.prod(shape), len(shape)))
        if any(as_3d(shape) not in (as_3d(largest), (largest[0], 1, 1)) for shape in shapes):
            message = _("its inputs must have the same shape, but they are {shapes}.")
            raise ConvscopeError(message.format(shapes=_format_shapes(shapes)))
        return largest

    def get_input_connectivity(
        self, shapes: Sequence[Shape], input_index: int
    ) -> SeparableConnectivity:
        channels, height, width = as_3d(self.infer_output_shape(shapes))
        if as_3d(shapes[input_index]) == (channels, height, width):
            return SeparableConnectivity()
        return SeparableConnectivity(
            None, connect_all_to_one(height).T, connect_all_to_one(width).T
        )


def _sum_to_input_shape(grad: Array, x: Array) -> Array:
    """Undo broadcasting: sum `grad` over H and W if `x` is (C, 1, 1, N)."""
    return grad if grad.shape == x.shape else grad.sum(axis=(1, 2), keepdims=True)


def _get_input_values(index: ElementIndex, inputs: Sequence[Array]) -> Array:
    feature_maps = (as_chw(x)[index[0]] for x in inputs)
    return np.array(
        [
            feature_map.item() if feature_map.size == 1 else feature_map[index[1:]]
            for feature_map in feature_maps
        ]
    )


class Add(ElementwiseMerge):
    """y = a + b. If a = F(b), this is a residual connection: F learns only the difference y - b."""

    keyword = "add"
    description = N_("A skip connection: adds an earlier layer's output, elementwise.")
    title = N_("Sum")
    symbol = "+"
    is_summation = True

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        return reduce(np.add, inputs)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        # dy/da = dy/db = 1, so each input receives the gradient unchanged.
        return [_sum_to_input_shape(grad, x) for x in inputs]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        values = _get_input_values(index, inputs)
        equation = format_abbreviated_sum(
            len(values), lambda input_index: format_number(values[input_index])
        )
        equation = f"{equation} {format_sum_result(result, values)}"
        return Terms(IndexBlock.from_index(index), values.reshape(-1, 1, 1), result, equation)


class Mul(ElementwiseMerge):
    """y = a * b, elementwise. With b from 0 to 1, it gates a, as in squeeze-and-excitation."""

    keyword = "mul"
    description = N_("A gate: multiplies by an earlier layer's output, elementwise.")
    title = N_("Product")
    symbol = "*"

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        return reduce(np.multiply, inputs)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        # dy/da = b, and dy/db = a.
        return [
            _sum_to_input_shape(
                reduce(np.multiply, [grad, *inputs[:input_index], *inputs[input_index + 1 :]]), x
            )
            for input_index, x in enumerate(inputs)
        ]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        values = _get_input_values(index, inputs)
        equation = f"{' * '.join(map(format_number, values.tolist()))} {format_equals(result)}"
        return Terms(IndexBlock.from_index(index), values.reshape(-1, 1, 1), result, equation)


class Concat(Merge):
    """`torch.cat(inputs, dim=1)`: (C1, H, W) and (C2, H, W) become (C1 + C2, H, W)."""

    keyword = "concat"
    description = N_("Concatenates an earlier layer's output along the channel axis.")
    title = N_("Concatenated")
    symbol = "&"

    def infer_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len({as_3d(shape)[1:] for shape in shapes}) > 1:
            message = _("its inputs must have the same height and width, but they are {shapes}.")
            raise ConvscopeError(message.format(shapes=_format_shapes(shapes)))
        return sum(shape[0] for shape in shapes), *max(shapes, key=len)[1:]

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        return np.concatenate(inputs)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        return np.split(grad, np.cumsum([len(x) for x in inputs[:-1]]))

    def get_input_connectivity(
        self, shapes: Sequence[Shape], input_index: int
    ) -> SeparableConnectivity:
        channel_counts = [shape[0] for shape in shapes]
        return SeparableConnectivity(
            ChannelShift(
                sum(channel_counts), channel_counts[input_index], sum(channel_counts[:input_index])
            )
        )

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        input_index = 0
        channel = index[0]
        while channel >= len(inputs[input_index]):
            channel -= len(inputs[input_index])
            input_index += 1
        equation = _("channel {channel} of inputs[{index}]; value {result}").format(
            channel=channel, result=format_equals(result), index=input_index
        )
        return Terms(
            IndexBlock.from_index((channel, *index[1:])),
            np.full((1, 1, 1), result),
            result,
            equation,
        )
