"""Parses the text that identifies an element: `conv1[0, 1, 2]`, or `layer,channel,row,column`."""

import re

from convscope.engine.core.addresses import parse_address
from convscope.engine.core.arrays import ElementIndex, format_shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.graph.element_addresses import format_output_address
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.scene import Scene
from convscope.tui.rendering.flat_layout import FlatLayout


def parse_element_location(scene: Scene, text: str, name: str) -> tuple[int, ElementIndex]:
    """Return the layer index and the 0-based (channel, row, column) that `text` identifies.

    An address counts from 0, and `layer,channel,row,column` from 1. In both, omitted indices mean
    the first. `name` identifies the parameter in error messages.
    """
    if re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *){0,3}", normalize_to_ascii(text)):
        return _parse_one_based(scene, normalize_to_ascii(text), name)
    try:
        tensor_name, subscripts = parse_address(text)
    except ValueError:
        tensor_name, subscripts = "", ()
    indices = [subscript for subscript in subscripts if isinstance(subscript, int)]
    if not tensor_name or len(indices) < len(subscripts):
        message = _("{name}: {text} is not an element's address. Write it like conv1[0, 1, 2].")
        raise ConvscopeError(message.format(name=name, text=quote_text(text)))
    network = scene.network
    identifiers = get_identifiers(network)
    layer_index = (
        identifiers.index(tensor_name)
        if tensor_name in identifiers
        else network.get_index(tensor_name)
    )
    shape = network.shapes[layer_index]
    indices += [0] * (len(shape) - len(indices))
    if len(indices) > len(shape) or not all(
        -size <= index < size for index, size in zip(indices, shape, strict=True)
    ):
        last_address = format_output_address(network, layer_index, [size - 1 for size in shape])
        message = _("{name}: {text} is out of range. The last element is {address}.")
        raise ConvscopeError(message.format(name=name, text=quote_text(text), address=last_address))
    channel, row, column = [
        *(index % size for index, size in zip(indices, shape, strict=True)),
        0,
        0,
    ][:3]
    return layer_index, (channel, row, column)


def _parse_one_based(scene: Scene, text: str, name: str) -> tuple[int, ElementIndex]:
    layer_index, channel, row, column = [*map(int, text.split(",")), 1, 1, 1][:4]
    element_index = channel - 1, row - 1, column - 1
    if layer_index:
        scene.layer(layer_index)
    shape = scene.network.shapes[layer_index]
    if FlatLayout(shape).clamp(element_index) != element_index:
        message = _(
            "{name}: {text} is out of range. It counts from 1, and the layer's shape is {shape}."
        )
        raise ConvscopeError(
            message.format(name=name, text=quote_text(text), shape=format_shape(shape))
        )
    return layer_index, element_index
