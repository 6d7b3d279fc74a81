"""Estimates of the memory and the arithmetic that a network needs, from its shapes alone."""

from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import MIN_COMPACT_ELEMENTS, Shape, as_3d
from convscope.engine.core.limits import BYTES_PER_ELEMENT
from convscope.engine.core.memory import get_memory_budget
from convscope.engine.graph.tiling import count_tile_input_rows
from convscope.engine.layers import Dense, Layer
from convscope.engine.layers.convolution import ConvBase
from convscope.engine.layers.resampling import Resampling

if TYPE_CHECKING:
    from convscope.engine.graph.network import Network

# Stored seeds rely on this value: it decides whether random weights are rounded to float32.
_MAX_FLOAT64_PARAMETERS = 30_000_000
# The time of an element-wise term, and of one step of a Python loop, in MACs of a matrix product.
_ELEMENTWISE_COST = 64
_LOOP_STEP_COST = 500_000
_MIN_CACHE_BYTES = 360_000_000


def get_weight_dtype(network: Network) -> type[np.floating]:
    """Return the dtype of the network's large randomly initialized weights."""
    return np.float32 if network.parameter_count > _MAX_FLOAT64_PARAMETERS else np.float64


def estimate_weight_bytes(network: Network) -> int:
    compact_size = np.dtype(get_weight_dtype(network)).itemsize
    sizes = (
        prod(size) for layer, shape in network for size in layer.get_array_shapes(shape).values()
    )
    return sum(
        size * (compact_size if size >= MIN_COMPACT_ELEMENTS else BYTES_PER_ELEMENT)
        for size in sizes
    )


def _count_live_elements(network: Network) -> list[int]:
    """Return, by layer index, the elements of its output and of all that are still to be read."""
    changes = [0] * (len(network.shapes) + 1)
    for layer_index, shape in enumerate(network.shapes):
        changes[layer_index] += prod(shape)
        changes[max(network.readers(layer_index), default=layer_index) + 1] -= prod(shape)
    return list(accumulate(changes))


def estimate_working_bytes(network: Network) -> int:
    """Return the peak memory of the activations that later layers still read, their gradients,
    and one layer's workspace. All other activations can be freed and recomputed.
    """
    live_counts = _count_live_elements(network)
    return BYTES_PER_ELEMENT * max(
        2 * live_counts[index] + _count_workspace_elements(layer, shape, network.shapes[index])
        for index, (layer, shape) in enumerate(network, 1)
    )


def estimate_inference_bytes(network: Network) -> int:
    """Return the peak memory for each float64 sample in a batched forward pass."""
    live_counts = _count_live_elements(network)
    return BYTES_PER_ELEMENT * max(
        live_counts[index] + layer.count_workspace_elements(shape)
        for index, (layer, shape) in enumerate(network, 1)
    )


def _count_workspace_elements(layer: Layer, shape: Shape, output_shape: Shape) -> int:
    element_count = layer.count_workspace_elements(shape)
    if row_count := count_tile_input_rows(layer, shape, output_shape):
        element_count = element_count * row_count // as_3d(shape)[1]
    if not isinstance(layer, Dense):  # the weights as float64; a linear layer converts blocks
        element_count += layer.count_parameters(shape)
    return element_count


def get_cache_capacity(network: Network) -> int:
    """Return the bytes of activations and gradients that are kept for a large network."""
    working_bytes = estimate_working_bytes(network)
    capacity = max(working_bytes * 3 // 5, _MIN_CACHE_BYTES)
    return min(capacity, get_memory_budget() - network.required_bytes + working_bytes // 2)


def estimate_cost(network: Network) -> int:
    """Return the time of a forward pass, in MACs of a large matrix product."""
    return sum(estimate_layer_cost(network, index) for index in range(1, len(network.shapes)))


def estimate_layer_cost(network: Network, layer_index: int) -> int:
    layer = network.layers[layer_index - 1]
    _channel_count, height, width = as_3d(network.shapes[layer_index])
    cost = network.estimate_layer_operations(layer_index) * _ELEMENTWISE_COST
    if isinstance(layer, ConvBase):  # many products share each operand that is read
        return cost // min(layer.filters // layer.groups, height * width, _ELEMENTWISE_COST)
    if isinstance(layer, Resampling):
        cost += _LOOP_STEP_COST * max(height, width, *network.get_input_shape(layer_index)[1:])
    return cost
