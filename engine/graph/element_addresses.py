"""The addresses of a network's elements: `x[0, 1, 2]`, `conv1[0, 0, 1]`, `conv1.bias[0]`."""

from collections.abc import Iterable

import numpy as np

from convscope.engine.core.addresses import Subscript, format_address
from convscope.engine.core.arrays import ElementIndex, as_3d
from convscope.engine.graph.naming import INPUT_VARIABLE, STATE_DICT_NAMES
from convscope.engine.graph.network import Network
from convscope.engine.layers import ChannelScale, ConvTranspose, Dense, Local, WeightedLayer


def get_tensor_name(network: Network, layer_index: int) -> str:
    """Return the name of a layer's output, or `x` for index 0."""
    return network.layer_names[layer_index] if layer_index else INPUT_VARIABLE


def format_output_address(network: Network, layer_index: int, index: Iterable[Subscript]) -> str:
    """Return the address of (channel, row, column) in a layer's output. A vector has one axis."""
    rank = len(network.shapes[layer_index])
    return format_address(get_tensor_name(network, layer_index), tuple(index)[:rank])


def format_parameter_address(
    network: Network,
    layer_index: int,
    array_name: str,
    output_index: ElementIndex,
    kernel_index: ElementIndex,
) -> str:
    """Return the address of a parameter that computes the layer's output at `output_index`.

    For the weight, `kernel_index` is the (channel, row, column) in `WeightedLayer.get_kernel`.
    """
    layer = network.layers[layer_index - 1]
    assert isinstance(layer, WeightedLayer)
    shape = network.get_input_shape(layer_index)
    channel = output_index[0]
    if array_name != "weight":
        index = layer.get_bias_index(output_index)
    elif isinstance(layer, ChannelScale):
        index = (layer.get_weight_index(channel),)
    elif isinstance(layer, Dense):
        index = channel, int(np.ravel_multi_index(kernel_index, as_3d(shape)))
    elif isinstance(layer, Local):
        index = *output_index, *kernel_index
    elif isinstance(layer, ConvTranspose):
        input_channel = layer.get_input_channels(channel, shape)[kernel_index[0]]
        index = input_channel, channel % (layer.filters // layer.groups), *kernel_index[1:]
    else:
        index = channel, *kernel_index
    attribute = STATE_DICT_NAMES.get(array_name, array_name)
    return format_address(f"{get_tensor_name(network, layer_index)}.{attribute}", index)
