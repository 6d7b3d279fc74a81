"""Selects the layers and elements that the Field view measures for its growth chart."""

from functools import lru_cache

import numpy as np

from convscope.engine.analysis.receptive_field import (
    compute_receptive_field_geometries,
    find_center_element,
)
from convscope.engine.core.arrays import Array, ElementIndex, as_chw
from convscope.engine.graph.network import Network
from convscope.engine.graph.topology import find_output_dominators
from convscope.engine.layers import Layer, LayerCategory, Merge
from convscope.engine.scene import Scene

_SEARCH_RADIUS = 4  # elements
_MAX_CHART_POINTS = 24  # on the growth chart


def find_nearest_nonzero(output: Array, center: ElementIndex) -> ElementIndex:
    """Return the nonzero element nearest `center`: ReLU passes no gradient at a zero."""
    maps = as_chw(output)
    if maps[center]:
        return center
    (_channel, row, column) = center
    top, left = max(row - _SEARCH_RADIUS, 0), max(column - _SEARCH_RADIUS, 0)
    nonzero = np.argwhere(
        maps[:, top : row + _SEARCH_RADIUS + 1, left : column + _SEARCH_RADIUS + 1]
    )
    nonzero += (0, top, left)
    if not len(nonzero):
        return center
    channel, row, column = nonzero[
        (abs(nonzero - center) @ (2 * _SEARCH_RADIUS + 1, 1, 1)).argmin()
    ].tolist()
    return channel, row, column


def counts_as_depth(layer: Layer) -> bool:
    """Return whether `layer` adds to the charted depth. Activations, merges and layers with a
    train mode do not, so that stacks stay comparable.
    """
    return layer.category is not LayerCategory.ACTIVATION and not (
        layer.has_train_mode or isinstance(layer, Merge)
    )


@lru_cache(maxsize=1)
def list_charted_layers(network: Network) -> list[int]:
    """Return the layers whose center elements are measured for the growth chart."""
    maps = [
        n
        for n, reach in enumerate(compute_receptive_field_geometries(network))
        if n and reach.is_map
    ]
    layers = network.layers
    on_trunk = find_output_dominators(network.input_indices)
    layer_indices = [
        n for n in maps if counts_as_depth(layers[n - 1]) or isinstance(layers[n - 1], Merge)
    ]
    layer_indices = [n for n in layer_indices if n in on_trunk]
    return layer_indices[:: -(-len(layer_indices) // _MAX_CHART_POINTS) or 1]


@lru_cache(maxsize=1)
def list_charted_elements(scene: Scene) -> list[tuple[int, ElementIndex]]:
    """Return the (layer index, element index) to measure in each charted layer."""
    network = scene.network
    elements = [
        (n, find_nearest_nonzero(scene.outputs[n], find_center_element(network, n)))
        for n in list_charted_layers(network)
    ]
    return elements or [(0, (0, 0, 0))]
