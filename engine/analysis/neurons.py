"""A layer with weights, seen as neurons and as a matrix."""

from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.layers import ChannelScale, Merge, WeightedLayer
from convscope.engine.ops.window import NO_SOURCE_INDEX
from convscope.engine.scene import Scene


class Neuron(NamedTuple):
    """One output element. Each array has one entry per connection."""

    input_indices: Array  # into the flattened input; zero padding is omitted
    weights: Array
    kernel_indices: Array  # into the flattened kernel
    bias: float

    def to_matrix_row(self, in_features: int) -> Array:
        """Return its (in_features,) matrix row. Weights on padding that copies an input add up."""
        return np.bincount(self.input_indices, self.weights, in_features).astype(float)


def require_weighted_layer(scene: Scene, layer_index: int) -> WeightedLayer:
    layer = scene.layer(layer_index)
    if isinstance(layer, ChannelScale | Merge):
        message = _("{layer} has no kernel to draw as connections. y goes to another layer.")
        raise ConvscopeError(message.format(layer=layer.display_text))
    if not isinstance(layer, WeightedLayer):
        raise ConvscopeError(
            _("{layer} has no weights. y goes to another layer.").format(layer=layer.display_text)
        )
    return layer


def build_neuron(scene: Scene, layer_index: int, element: ElementIndex) -> Neuron:
    """Return the connections of the output `element`, (channel, row, column), of a layer."""
    layer = require_weighted_layer(scene, layer_index)
    x = scene.get_layer_input(layer_index)
    (channels, rows, columns), _values, kernel_offsets = layer.get_operands(element, x)
    if window := layer.get_window(x.shape):
        rows = window.rows.get_source_indices(rows)
        columns = window.columns.get_source_indices(columns)
    valid_rows, valid_columns = rows != NO_SOURCE_INDEX, columns != NO_SOURCE_INDEX
    input_indices = np.ix_(channels, rows[valid_rows], columns[valid_columns])
    kernel_indices = np.ix_(
        np.arange(len(channels)), kernel_offsets[0][valid_rows], kernel_offsets[1][valid_columns]
    )
    params = scene.params(layer_index)
    kernel = layer.get_kernel(params["weight"], element, x.shape)
    return Neuron(
        np.ravel(np.ravel_multi_index(input_indices, as_3d(x.shape))),
        kernel[kernel_indices].ravel(),
        np.ravel(np.ravel_multi_index(kernel_indices, kernel.shape)),
        float(params["bias"][layer.get_bias_index(element)]) if layer.bias else 0.0,
    )


class ConnectionCost(NamedTuple):
    """Each connection is one multiplication."""

    connections: int
    parameters: int


def compare_connection_costs(
    layer: WeightedLayer, shape: Shape
) -> tuple[ConnectionCost, ConnectionCost, ConnectionCost]:
    """Return the costs of a fully connected, a locally connected and a convolutional layer that
    have `layer`'s output shape for the input `shape`.
    """
    output_shape = layer.get_output_shape(shape)
    neuron_count = prod(output_shape)
    local_connections = layer.count_macs(shape)
    full_connections = prod(shape) * neuron_count
    shared_weights = output_shape[0] * prod(layer.get_kernel_shape(shape))
    unshared_biases, shared_biases = (neuron_count, output_shape[0]) if layer.bias else (0, 0)
    return (
        ConnectionCost(full_connections, full_connections + unshared_biases),
        ConnectionCost(local_connections, local_connections + unshared_biases),
        ConnectionCost(local_connections, shared_weights + shared_biases),
    )
