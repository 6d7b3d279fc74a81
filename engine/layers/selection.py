"""Channel selection: a slice, a shuffle or a copy of channels. It has no parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Params, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelPairs


@dataclass(frozen=True)
class Select(Layer):
    """y[c] = x[indices[c]]. `indices.py` describes how the indices are written."""

    keyword = "select"
    description = N_(
        "Slices, reorders or copies channels by index, counting from 0 as Python does."
    )
    title = N_("Selected")
    category = LayerCategory.SHAPE
    can_mix_elements = False

    indices: tuple[int, ...]

    @cached_property
    def _index_array(self) -> Array:
        return np.array(self.indices)

    def get_output_shape(self, shape: Shape) -> Shape:
        if (index := self._index_array.max()) >= shape[0]:
            message = _("index {index} is out of range: its input has channels 0 to {last}.")
            raise ConvscopeError(message.format(index=index, last=shape[0] - 1))
        return (len(self.indices), *shape[1:])

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return x.take(self._index_array, axis=0)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # An input channel gets the sum of its copies' gradients, which is 0 if it has no copy.
        dx = np.zeros(x.shape, grad.dtype)
        for output_channel, input_channel in enumerate(self.indices):
            dx[input_channel] += grad[output_channel]
        return [dx]

    def get_channel_connectivity(self, shape: Shape) -> ChannelPairs:
        output_count = len(self.indices)
        return ChannelPairs(output_count, shape[0], np.arange(output_count), self._index_array)

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        input_channel = self.indices[index[0]]
        equation = _("input channel {index}; value {result}").format(
            index=input_channel, result=format_equals(result)
        )
        return Terms(
            IndexBlock.from_index((input_channel, *index[1:])),
            np.full((1, 1, 1), result),
            result,
            equation,
        )
