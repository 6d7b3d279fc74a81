"""Tracing one element's dependencies and dependents through the whole network."""

from collections.abc import Generator
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, as_3d
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.network import Network


def create_dependency_task(
    network: Network, layer_index: int, element: ElementIndex
) -> Task[list[Array]]:
    """Return a task that gives a (C, H, W) mask for each layer index.

    The masks mark `element`, what it depends on and what depends on it. They follow the
    connectivity, so a zero weight or an inactive ReLU still counts.
    """
    return Task(_trace_dependencies(network, layer_index, element))


def _trace_dependencies(
    network: Network, layer_index: int, element: ElementIndex
) -> Generator[StepProgress, None, list[Array]]:
    masks = {layer_index: np.zeros(as_3d(network.shapes[layer_index]), bool)}
    masks[layer_index][element] = True
    downstream = dict(masks)
    for index in range(layer_index, 0, -1):
        for input_index, source in enumerate(network.sources(index) if index in masks else ()):
            yield StepProgress(0)
            _merge_mask(
                masks, source, network.get_connectivity(index, input_index).backward(masks[index])
            )
    for index in range(layer_index + 1, len(network.shapes)):
        for input_index, source in enumerate(network.sources(index)):
            if source in downstream:
                yield StepProgress(index / len(network.shapes))
                _merge_mask(
                    downstream,
                    index,
                    network.get_connectivity(index, input_index).forward(downstream[source]),
                )
    masks |= downstream
    return [
        masks[index] if index in masks else np.zeros(as_3d(shape), bool)
        for index, shape in enumerate(network.shapes)
    ]


def _merge_mask(masks: dict[int, Array], layer_index: int, mask: Array) -> None:
    masks[layer_index] = masks[layer_index] | mask if layer_index in masks else mask


def count_fan_out(network: Network, layer_index: int, element: ElementIndex) -> int:
    """Return the number of elements that directly use `element`, over all consumer layers."""
    count = 0
    for consumer in network.readers(layer_index):
        inputs = (
            index for index, source in enumerate(network.sources(consumer)) if source == layer_index
        )
        blocks = (
            network.get_connectivity(consumer, input_index).get_connected_outputs(element)
            for input_index in inputs
        )
        distinct = {block.channels.tobytes(): prod(map(len, block)) for block in blocks}
        count += sum(distinct.values())
    return count
