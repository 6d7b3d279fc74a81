"""Local gradients: the derivatives of a layer's outputs with respect to one element that it reads.

The chain rule multiplies each by the upstream gradient of its output, and adds the products:

    dL/dx[i] = sum over j of dy[j]/dx[i] * dL/dy[j]

`Layer.backward` computes that sum for all elements at once. This module returns its separate terms
for one element. Arrays are one sample, (C, H, W) or (C,).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Params,
    Shape,
    as_3d,
    as_batch,
    as_chw,
)
from convscope.engine.layers.activations import Activation, LogSoftmax, Softmax
from convscope.engine.layers.base import Layer
from convscope.engine.layers.convolution import Conv
from convscope.engine.layers.dense import Dense
from convscope.engine.layers.locally_connected import Local
from convscope.engine.layers.merges import Add, Mul
from convscope.engine.layers.normalization import ChannelScale
from convscope.engine.layers.pooling import AvgPool, GeoPool, MaxPool
from convscope.engine.layers.resampling import Resampling
from convscope.engine.layers.sample_normalization import SampleNorm
from convscope.engine.layers.selection import Select
from convscope.engine.layers.transposed import ConvTranspose
from convscope.engine.layers.weighted import WeightedLayer
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.window import NO_SOURCE_INDEX


class LocalGradients(NamedTuple):
    """dy/d(element), for each output y that depends on the element."""

    outputs: IndexBlock
    values: Array  # (channels, rows, columns) over `outputs`
    # For a weight, the input that it multiplies for each output. Those out of range are padding.
    inputs: IndexBlock | None = None


def differentiate_by_input(
    layer: Layer,
    inputs: Sequence[Array],
    y: Array,
    params: Params,
    input_index: int,
    element: ElementIndex,
) -> LocalGradients:
    """Return dy/dx for the `element` of x = `inputs[input_index]`.

    The last case derives it from `Layer.backward`, so it is correct for any layer. The others are
    faster where an element has many outputs.
    """
    connectivity = layer.get_input_connectivity([x.shape for x in inputs], input_index)
    outputs = connectivity.get_connected_outputs(element)
    block = np.ix_(*outputs)
    x = as_chw(inputs[input_index])
    y = as_chw(y)
    block_shape = tuple(map(len, outputs))
    channel, row, column = element
    one_hot = _create_one_hot((1, *x.shape[1:]), (0, row, column))  # a single channel
    is_own_channel = (outputs.channels == channel)[:, None, None]

    def apply_to_channel(operation: Layer, values: Array, **arrays: Array) -> Array:
        result = operation.forward([as_batch(values)], arrays, Buffers())
        return result[:, outputs.rows[:, None], outputs.columns, 0]

    values: Array | float
    match layer:
        case _ if not prod(block_shape):
            values = 0
        case Activation():
            values = layer.compute_derivative(x[block], y[block])
        case Add() | Select():
            values = 1
        case Mul():  # the product of the other factors
            others = [*inputs[:input_index], *inputs[input_index + 1 :]]
            values = prod(np.broadcast_to(as_chw(other), y.shape)[block] for other in others)
        case Softmax():
            values = y[block] * (is_own_channel - y[element])
        case LogSoftmax():
            values = is_own_channel - np.exp(y[element])
        case SampleNorm():  # x changes its own z, and every z through the mean and the variance
            std = np.sqrt(x[block].var() + layer.eps)
            z = (x[block] - x[block].mean()) / std
            own_z = (x[element] - x[block].mean()) / std
            is_own = is_own_channel * one_hot[:, outputs.rows[:, None], outputs.columns]
            dz = (is_own - (1 + z * own_z) / z.size) / std
            values = params["weight"][outputs.channels, None, None] * dz
        case MaxPool():  # 1 in each window where no element is larger, or equal and earlier
            is_earlier = np.arange(one_hot.size).reshape(one_hot.shape) < one_hot.argmax()
            precedes = np.where(is_earlier, x[channel] >= x[element], x[channel] > x[element])
            values = 1 - apply_to_channel(layer, precedes.astype(float))
        case GeoPool():
            values = y[block] / (prod(layer.size) * x[element]) if x[element] else 0
        # The output of a linear operation for a one-hot input is its local gradient.
        case AvgPool() | Resampling():
            values = apply_to_channel(layer, one_hot)
        case Conv() | ConvTranspose() | Local():
            channel_layer, weight = _select_input_channel(layer, params, channel, outputs.channels)
            values = apply_to_channel(channel_layer, one_hot, weight=weight)
        case Dense():
            values = params["weight"][:, np.ravel_multi_index(element, x.shape), None, None]
        case _:
            batches = [as_batch(layer_input) for layer_input in inputs]
            gradients = (
                layer.backward(
                    as_batch(_create_one_hot(y.shape, output)),
                    batches,
                    as_batch(y),
                    params,
                    Buffers(),
                )[input_index][element]
                for output in outputs.list_indices()
            )
            values = np.reshape(list(gradients), block_shape)
    return LocalGradients(outputs, np.broadcast_to(values, block_shape) + 0.0)


def _create_one_hot(shape: Shape, element: ElementIndex) -> Array:
    one_hot = np.zeros(shape)
    one_hot[element] = 1
    return one_hot


def _select_input_channel(
    layer: Conv | ConvTranspose | Local, params: Params, channel: int, filters: Array
) -> tuple[Layer, Array]:
    """Return the layer, without a bias, and the weight that map one input channel to `filters`."""
    weight = params["weight"]
    if isinstance(layer, Local):
        return replace(layer, bias=False), weight[:, :, :, [channel]]
    channel_layer = replace(layer, filters=len(filters), groups=1, bias=False)
    if isinstance(layer, ConvTranspose):
        return channel_layer, weight[[channel]]
    return channel_layer, weight[filters, channel % weight.shape[1]][:, None]


def find_kernel_offsets(
    layer: WeightedLayer, input_shape: Shape, element: ElementIndex, outputs: IndexBlock
) -> tuple[Array, Array]:
    """Return the kernel rows and columns that multiply the input `element`, in the order of
    `outputs`, which are the outputs that read it. There must be at least one.
    """
    output_indices = tuple(tuple(indices.tolist()) for indices in outputs)
    return _find_kernel_offsets(layer, input_shape, element, output_indices)


@lru_cache(maxsize=16)  # it depends on no values, and every frame needs it
def _find_kernel_offsets(
    layer: WeightedLayer,
    input_shape: Shape,
    element: ElementIndex,
    outputs: tuple[tuple[int, ...], ...],
) -> tuple[Array, Array]:
    x = np.broadcast_to(0.0, input_shape)
    window = layer.get_window(input_shape)
    offsets = []
    for axis in (1, 2):
        matches = []
        for coordinate in outputs[axis]:
            channel, row, column = (indices[0] for indices in outputs)
            output_index = (
                (channel, coordinate, column) if axis == 1 else (channel, row, coordinate)
            )
            block, _values, kernel_offsets = layer.get_operands(output_index, x)
            sources = (
                window.axes[axis - 1].get_source_indices(block[axis]) if window else block[axis]
            )
            matches.append(kernel_offsets[axis - 1][sources == element[axis]])
        offsets.append(np.concatenate(matches))
    return offsets[0], offsets[1]


def differentiate_by_parameter(
    layer: WeightedLayer, x: Array, params: Params, name: str, index: Sequence[int]
) -> LocalGradients:
    """Return dy/dw for w = `params[name][index]`: 1 for a bias, and an input for a weight."""
    output_shape = as_3d(layer.get_output_shape(x.shape))
    if name == "bias":
        outputs = _select_outputs(index, output_shape)
        return LocalGradients(outputs, np.ones(tuple(map(len, outputs))))
    if isinstance(layer, ChannelScale):
        outputs = _select_outputs(index if len(params[name]) == len(x) else (), output_shape)
        operand = layer.compute_weight_operand(as_batch(x), params)
        return LocalGradients(outputs, operand[outputs.channels, ..., 0], outputs)
    output_index, (kernel_channel, *kernel_offset) = locate_weight(layer, index, x.shape)
    channel = layer.get_input_channels(output_index[0], x.shape)[kernel_channel]
    rows, columns = layer.get_weight_input_coordinates(
        (kernel_offset[0], kernel_offset[1]), output_index, x.shape
    )
    inputs = IndexBlock(np.array([channel]), rows, columns)
    outputs = _select_outputs(output_index[: layer.bias_ndim], output_shape)
    if isinstance(layer, ConvTranspose):  # its window slides over the output
        window = layer.get_output_window(x.shape)
        outputs = outputs._replace(
            rows=window.rows.get_offset_coordinates(kernel_offset[0])[rows],
            columns=window.columns.get_offset_coordinates(kernel_offset[1])[columns],
        )
    elif input_window := layer.get_window(x.shape):
        rows = input_window.rows.get_source_indices(rows)
        columns = input_window.columns.get_source_indices(columns)
    values = as_chw(x)[channel, rows[:, None], columns][None]
    values[:, rows == NO_SOURCE_INDEX] = values[:, :, columns == NO_SOURCE_INDEX] = 0
    return LocalGradients(outputs, values, inputs)


def _select_outputs(leading_index: Sequence[int], output_shape: Shape) -> IndexBlock:
    """Return the elements of `y[leading_index]`."""
    selected = [np.array([index]) for index in leading_index]
    return IndexBlock(*selected, *map(np.arange, output_shape[len(selected) :]))


def locate_weight(
    layer: WeightedLayer, index: Sequence[int], input_shape: Shape
) -> tuple[ElementIndex, ElementIndex]:
    """Return an output that uses `weight[index]`, and the weight's index in that output's kernel.

    This is the inverse of `WeightedLayer.get_kernel`.
    """
    if isinstance(layer, ConvTranspose):  # the weight is (C_in, C_out / groups, kH, kW)
        group, kernel_channel = divmod(index[0], input_shape[0] // layer.groups)
        filter_index = group * (layer.filters // layer.groups) + index[1]
        return (filter_index, 0, 0), (kernel_channel, index[2], index[3])
    weight_shape = layer.get_weight_shape(input_shape)
    kernels_shape = (
        *as_3d(weight_shape[: layer.bias_ndim]),
        *as_3d(layer.get_kernel_shape(input_shape)),
    )
    flat_index = np.ravel_multi_index(tuple(index), weight_shape)
    f, i, j, c, u, v = map(int, np.unravel_index(flat_index, kernels_shape))
    return (f, i, j), (c, u, v)
