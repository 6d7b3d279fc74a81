"""A lazy backward pass for one input. Each gradient of L is computed on its first access."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from numbers import Real
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    IndexBlock,
    Params,
    Shape,
    as_3d,
    as_batch,
    as_chw,
    format_shape,
    freeze_array,
    split_rows,
)
from convscope.engine.core.errors import ConvscopeError, check_choice
from convscope.engine.core.i18n import _
from convscope.engine.core.limits import BYTES_PER_ELEMENT
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.default_objective import replace_constant_objective
from convscope.engine.graph.indexing import LayerKey
from convscope.engine.graph.layer_steps import backpropagate_layer
from convscope.engine.graph.lazy_arrays import LazyArrays, Steps
from convscope.engine.graph.lazy_forward import LazyForwardPass
from convscope.engine.graph.objective import Objective
from convscope.engine.graph.resources import estimate_layer_cost
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import WeightedLayer
from convscope.engine.layers.local_gradients import (
    LocalGradients,
    differentiate_by_input,
    differentiate_by_parameter,
)

_MERGE_COST_FACTOR = 1000  # keeps a merge's gradient cached, since a distant layer needs it


class GradientKey(NamedTuple):
    """Identifies the gradient of L for a layer's output, or for one of its parameters."""

    layer_index: int  # 0 is the input, after preprocessing
    parameter: str = ""  # "weight", "bias", or "" for the output


class GradientElement(NamedTuple):
    """One element of a gradient. There is one subscript for each axis."""

    key: GradientKey
    subscripts: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class GradientPath:
    """The terms that one layer adds to a gradient. Arrays are 3-D, over `outputs`."""

    layer_index: int  # the layer that reads the element
    outputs: IndexBlock  # its output elements that depend on the element
    local: Array  # dy/d(element)
    upstream: Array  # dL/dy
    inputs: IndexBlock | None = None  # for a weight: the coordinates of the inputs in `local`

    @property
    def products(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.local * self.upstream + 0.0)


@dataclass(frozen=True, eq=False)
class GradientTerms:
    """How one element of a gradient was computed: `result` is the sum of all paths' products.

    There is a path for each consumer of an output, and for each layer that uses a tied parameter.
    Where the backward pass starts there is none, and `formula` has the loss's own derivative.
    """

    result: float
    paths: tuple[GradientPath, ...] = ()
    formula: str = ""  # such as "p - y = 0.7 - 1"


class LazyBackwardPass(LazyArrays[GradientKey]):
    """Maps a `GradientKey` to a read-only gradient, with the shape of the array that it is for.

    An overflow raises LayerError, except after the logits, where -1 / p can be infinite.
    """

    def __init__(
        self, objective: Objective, params: Sequence[Params], outputs: LazyForwardPass
    ) -> None:
        super().__init__(objective.network)
        self.objective = replace_constant_objective(objective, outputs)
        self.params = params
        self.outputs = outputs
        self._start_indices = self.objective.start_indices

    @property
    def loss(self) -> float:
        """L. It needs only the forward pass."""
        with np.errstate(all="ignore"):
            return float(self.objective.compute_summands(self.outputs).sum()) + 0.0

    @property
    def parameter_keys(self) -> list[GradientKey]:
        """The key of each trainable array, last layer first. A tied array has only its owner's."""
        return [
            GradientKey(layer_index, name)
            for layer_index in range(len(self.network.layers), 0, -1)
            for name in self.network.layers[layer_index - 1].parameter_names
            if self.network.get_owner(layer_index, name) == layer_index
        ]

    @property
    def all_keys(self) -> list[GradientKey]:
        """The keys of all outputs and `parameter_keys`, in the order of the backward pass."""
        keys = [*map(GradientKey, range(len(self.network.shapes))), *self.parameter_keys]
        return sorted(keys, key=lambda key: -key.layer_index)

    def resolve_key(self, layer_key: LayerKey, parameter: str = "") -> GradientKey:
        """Return the key for a layer's index or name. Raises ConvscopeError if there is none."""
        layer_index = self.network.get_index(layer_key)
        if not 0 <= layer_index <= len(self.network.layers):
            message = _("There is no layer {index}. Use 0 for the input, or 1 to {count}.")
            raise ConvscopeError(message.format(index=layer_index, count=len(self.network.layers)))
        if parameter:
            names = self.network.layers[layer_index - 1].parameter_names if layer_index else ()
            if not names:
                message = _("Layer {index} has no trainable parameters.")
                raise ConvscopeError(message.format(index=layer_index))
            check_choice("parameter", parameter, names)
        return GradientKey(layer_index, parameter)

    def validate_index(self, key: GradientKey, index: Sequence[int]) -> tuple[int, ...]:
        """Return `index` with one subscript for each axis. A vector's may be given as (c, 0, 0)."""
        shape = self.get_shape(key)
        allowed_shape = as_3d(shape) if len(shape) == 1 and len(index) == 3 else shape
        if len(index) != len(allowed_shape) or not all(
            subscript in range(size) for subscript, size in zip(index, allowed_shape, strict=True)
        ):
            message = _("index {index} is out of range for a gradient of shape {shape}.")
            raise ConvscopeError(message.format(index=list(index), shape=format_shape(shape)))
        return tuple(map(int, index[: len(shape)]))

    def get_shape(self, key: GradientKey) -> Shape:
        """Return the shape of a gradient, without computing anything."""
        return self.get_value(key).shape if key.parameter else self.network.shapes[key.layer_index]

    def get_value(self, key: GradientKey) -> Array:
        """Return the output or the parameter that `key` is the gradient for."""
        if key.parameter:
            return self.params[key.layer_index - 1][key.parameter]
        return self.outputs[key.layer_index]

    def compute_incrementally(self, *keys: GradientKey) -> Iterator[StepProgress]:
        """Compute the forward pass and the gradients for `keys`, yielding before each step.

        The iterator may be abandoned at any yield: a later call resumes from the same step.
        """
        last_index = len(self.network.layers)
        if last_index not in self.outputs:
            for progress in self.outputs.compute_incrementally(last_index):
                yield progress._replace(fraction=progress.fraction / 2)
        gradients = []  # keeps each one cached while the others are computed
        for key in keys:
            for start_index in self._start_indices:  # views show them with any later gradient
                if start_index >= key.layer_index and GradientKey(start_index) not in self:
                    yield from self._evaluate(GradientKey(start_index))
            if key not in self:
                for progress in self._evaluate(key):
                    yield progress._replace(fraction=(1 + progress.fraction) / 2)
            gradients.append(self[key])

    def _find_users(self, key: GradientKey) -> list[int]:
        """Return the layers through which the chain rule reaches the array of `key`."""
        if key.parameter:
            return self.network.find_tied_layers(*key)
        if key.layer_index in self._start_indices:
            return []
        return self.network.readers(key.layer_index)

    def _find_input_indices(self, layer_index: int, key: GradientKey) -> list[int]:
        """Return which inputs of layer `layer_index` are the output of `key`."""
        sources = self.network.sources(layer_index)
        return [index for index, source in enumerate(sources) if source == key.layer_index]

    def _get_dependencies(self, key: GradientKey) -> list[GradientKey]:
        return [GradientKey(layer_index) for layer_index in self._find_users(key)]

    def _get_order(self, key: GradientKey) -> int:
        if key.parameter:
            return len(self.network.layers) - self.network.get_owner(*key) + 1
        return len(self.network.layers) - key.layer_index

    def _estimate_size_and_cost(self, key: GradientKey) -> tuple[int, int]:
        cost = sum(estimate_layer_cost(self.network, index) for index in self._find_users(key))
        if key.parameter:
            return self.get_value(key).nbytes, cost
        if len(self.network.sources(key.layer_index)) > 1:
            cost *= _MERGE_COST_FACTOR
        return BYTES_PER_ELEMENT * prod(self.get_shape(key)), cost

    def _compute_array(self, key: GradientKey) -> Steps[Array]:
        """Add the contributions of all users, from the gradients for their outputs."""
        summands = []
        for layer_index in self._find_users(key):
            grad = as_batch(self[GradientKey(layer_index)])
            parts = yield from backpropagate_layer(self.outputs, layer_index, grad, key.parameter)
            indices = [0] if key.parameter else self._find_input_indices(layer_index, key)
            summands += [parts[index] for index in indices]
        if not summands:
            for progress in self.outputs.compute_incrementally(len(self.network.layers)):
                yield progress.is_long
        with np.errstate(all="ignore"):
            first, *others = summands or [
                np.array(self.objective.compute_gradient(self.outputs, key.layer_index), float)
            ]
            # A read-only summand is a view of another gradient, and is copied.
            gradient = np.require(first, requirements=["C", "W"]).reshape(self.get_shape(key))
            gradient += sum((other.reshape(gradient.shape) for other in others), 0.0)  # no -0.0
        is_finite = np.isfinite(gradient.min()) and np.isfinite(gradient.max())
        if key.layer_index <= min(self._start_indices) and not is_finite:
            layer_index = max(key.layer_index, 1)
            message = _("its gradient overflows float64. Use smaller inputs or weights.")
            name = self.network.layer_names[layer_index]
            raise LayerError(layer_index, self.network.layers[layer_index - 1], message, name)
        return freeze_array(gradient)

    def compute_terms(self, key: GradientKey, index: Sequence[int]) -> GradientTerms:
        """Return the arithmetic for `self[key][index]`."""
        gradient = self[key]
        flat_index = int(np.ravel_multi_index(self.validate_index(key, index), gradient.shape))
        result = float(gradient.flat[flat_index])
        users = self._find_users(key)
        if not users:
            with np.errstate(all="ignore"):
                formula = self.objective.describe_gradient(
                    self.outputs, key.layer_index, flat_index
                )
            return GradientTerms(result, formula=formula)
        paths = []
        for layer_index in users:
            upstream = as_chw(self[GradientKey(layer_index)])
            with np.errstate(all="ignore"):
                paths += [
                    GradientPath(layer_index, outputs, local, upstream[np.ix_(*outputs)], inputs)
                    for outputs, local, inputs in self._differentiate(layer_index, key, flat_index)
                ]
        return GradientTerms(result, tuple(paths))

    def _differentiate(
        self, layer_index: int, key: GradientKey, flat_index: int
    ) -> list[LocalGradients]:
        """Return the local gradients of layer `layer_index`, for one element of `key`'s array."""
        layer = self.network.layers[layer_index - 1]
        params = self.params[layer_index - 1]
        inputs = [self.outputs[source] for source in self.network.sources(layer_index)]
        if key.parameter:
            assert isinstance(layer, WeightedLayer)
            index = [*map(int, np.unravel_index(flat_index, params[key.parameter].shape))]
            return [differentiate_by_parameter(layer, inputs[0], params, key.parameter, index)]
        shape = as_3d(self.network.shapes[key.layer_index])
        channel, row, column = map(int, np.unravel_index(flat_index, shape))
        y = self.outputs[layer_index]
        return [
            differentiate_by_input(layer, inputs, y, params, input_index, (channel, row, column))
            for input_index in self._find_input_indices(layer_index, key)
        ]

    def compute_sgd_step(
        self, learning_rate: float, keys: Sequence[GradientKey]
    ) -> Generator[StepProgress, None, dict[GradientKey, Array]]:
        """Return w - learning_rate * dL/dw, for the parameter w of each of `keys`."""
        if not (isinstance(learning_rate, Real) and 0 < learning_rate < inf):
            message = _("learning_rate is {value}, but must be a number above 0.")
            raise ConvscopeError(message.format(value=learning_rate))
        updated = {}
        for key in keys:
            yield from self.compute_incrementally(key)
            values = self.get_value(key)
            gradient = self[key]
            array = np.empty(values.shape, np.result_type(values, gradient))
            for rows in split_rows(values):
                yield StepProgress(len(updated) / len(keys))
                with np.errstate(all="ignore"):
                    array[rows] = values[rows] - learning_rate * gradient[rows]
            updated[key] = freeze_array(array)
        return updated
