"""Chooses the element that the cursor selects in a grid other than its own."""

from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, as_chw
from convscope.engine.layers import Merge, SampleNorm, WeightedLayer
from convscope.engine.scene import Scene
from convscope.tui.state.editor import MAX_SYNCHRONOUS_OPERATIONS

if TYPE_CHECKING:
    from convscope.tui.views.shared.cursor import Cursor

_MAX_NUMERIC_SIZE = 8  # the most rows or columns displayed as numbers


def find_peak(scene: Scene, layer_index: int) -> ElementIndex:
    """Return the argmax, excluding the border, of the first channel with a positive value."""
    if not scene.has_output(layer_index):
        return 0, 0, 0
    feature_maps = as_chw(scene.outputs[layer_index])
    if max(feature_maps.shape[1:]) <= _MAX_NUMERIC_SIZE:
        return 0, 0, 0
    top, left = (size // 8 for size in feature_maps.shape[1:])
    interior = feature_maps[
        :, top : feature_maps.shape[1] - top, left : feature_maps.shape[2] - left
    ]
    channel = next((n for n, feature_map in enumerate(interior) if feature_map.max() > 0), 0)
    row, column = np.unravel_index(interior[channel].argmax(), interior.shape[1:])
    return channel, top + int(row), left + int(column)


def _find_nearest(target: float, candidates: Array) -> int:
    return int(candidates[abs(candidates - target).argmin()])


def _choose_channel(
    cursor: Cursor, layer_index: int, previous: ElementIndex, reference: ElementIndex
) -> int:
    """Keep the `previous` channel across a weighted layer; else use `reference`'s."""
    return (previous if isinstance(cursor.scene.layer(layer_index), WeightedLayer) else reference)[
        0
    ]


def choose_downstream_element(cursor: Cursor, layer_index: int) -> ElementIndex:
    """Return the dependent element whose window is best centered on this one."""
    consumer_index = cursor.get_consumer_index(layer_index)
    dependents = cursor.get_dependent_block(layer_index)
    element_index = cursor.element_indices[layer_index]
    if isinstance(cursor.scene.layer(consumer_index), SampleNorm):
        return element_index  # the rest of its group depends on it only through the statistics
    previous = cursor.element_indices[consumer_index]
    window = cursor.get_output_layout(layer_index).window
    channel = previous[0]  # `select` may drop this element's channel
    if len(dependents.channels):
        target = _choose_channel(cursor, consumer_index, previous, element_index)
        channel = _find_nearest(target, dependents.channels)
    result = [channel]
    for dimension, candidates in enumerate(dependents[1:], 1):
        if (
            window is None
            and isinstance(cursor.scene.layer(consumer_index), Merge)
            and previous[dimension] in candidates
        ):
            result.append(previous[dimension])  # a gate's scalar is broadcast to every element
            continue
        if window is None:
            result.append(
                int(candidates[len(candidates) // 2]) if len(candidates) else previous[dimension]
            )
            continue
        axis = window.rows if dimension == 1 else window.columns
        centered = (element_index[dimension] + axis.pad_before - (axis.span - 1) / 2) / axis.stride
        result.append(
            _find_nearest(centered, candidates if len(candidates) else np.arange(axis.output_size))
        )
    return result[0], result[1], result[2]


def choose_upstream_element(cursor: Cursor, layer_index: int, input_index: int) -> ElementIndex:
    """Return a source element: the argmax, else the selected one, else the center."""
    if isinstance(cursor.scene.layer(layer_index), SampleNorm):
        return cursor.element_indices[layer_index]
    previous = cursor.element_indices[input_index]
    layout = cursor.get_output_layout(input_index)
    is_slow = (
        cursor.scene.network.operation_count > MAX_SYNCHRONOUS_OPERATIONS
        and not cursor.scene.has_output(layer_index)
    )
    if is_slow or isinstance(cursor.scene.layer(layer_index), WeightedLayer | Merge):
        source = cursor.get_connectivity(input_index, layer_index).get_connected_inputs(
            cursor.element_indices[layer_index]
        )
    else:
        terms = cursor.scene.terms(layer_index, cursor.element_indices[layer_index])
        source = terms.source
        if terms.winners is not None:
            argmax_index = np.unravel_index(terms.winners.argmax(), terms.winners.shape)
            source = IndexBlock(
                *(axis[[index]] for axis, index in zip(source, argmax_index, strict=True))
            )
    channel = previous[0]  # a concat's element comes from only one input
    if len(source.channels):
        channel = _find_nearest(
            _choose_channel(cursor, layer_index, previous, cursor.element_indices[layer_index]),
            source.channels,
        )
    row, column = (
        coordinate
        if coordinate in candidates or not len(candidates)
        else int(candidates[len(candidates) // 2])
        for coordinate, candidates in zip(previous[1:], source[1:], strict=True)
    )
    return layout.clamp((channel, row, column))
