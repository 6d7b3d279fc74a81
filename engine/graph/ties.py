"""Tied weights: several layers that use one array.

The earliest of them owns the array. It alone stores it and counts it, and the later layers refer
to it by name, with `tie=`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from convscope.engine.core.arrays import Shape, format_shape
from convscope.engine.core.errors import format_name_list, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import get_layer_names
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import Layer, WeightedLayer
from convscope.engine.layers.settings import Tie

# For each layer index, from 0: the index of the owner of each tied array, by the array's name.
type Owners = tuple[Mapping[str, int], ...]


def resolve_owners(layers: Sequence[Layer]) -> Owners:
    """Raise LayerError for a tie to an unknown layer or array. A name means its latest layer."""
    owners: list[dict[str, int]] = [{}]
    index_by_name: dict[str, int] = {}
    for layer_index, layer in enumerate(layers, 1):
        owners.append({})
        for array_name, layer_name in layer.tied_arrays.items():
            if layer_name not in index_by_name:
                message = _(
                    "no earlier layer is named {name}. Name one with `as`, or use one of: {names}."
                )
                reason = message.format(
                    name=quote_text(layer_name), names=format_name_list(index_by_name) or "-"
                )
                raise LayerError(layer_index, layer, reason, get_layer_names(layers)[layer_index])
            target_index = index_by_name[layer_name]
            if not all(array_name in end.array_names for end in (layer, layers[target_index - 1])):
                message = _(
                    "it and {name} do not both have {array}. "
                    "Name an array that both have, as in tie={name}:weight."
                )
                reason = message.format(name=layer_name, array=quote_text(array_name))
                raise LayerError(layer_index, layer, reason, get_layer_names(layers)[layer_index])
            owners[layer_index][array_name] = owners[target_index].get(array_name, target_index)
        if layer.name:
            index_by_name[layer.name] = layer_index
    return tuple(owners)


def check_tied_shapes(layers: Sequence[tuple[Layer, Shape]], owners: Owners) -> None:
    """Raise LayerError unless each tied array suits its layer. `layers` has the input shapes."""
    for layer_index, (layer, input_shape) in enumerate(layers, 1):
        for array_name, owner_index in owners[layer_index].items():
            owner, owner_input_shape = layers[owner_index - 1]
            expected = layer.get_all_array_shapes(input_shape)[array_name]
            actual = owner.get_all_array_shapes(owner_input_shape)[array_name]
            if not are_shapes_compatible(actual, expected):
                message = _(
                    "its {array} must be {expected}, but is tied to that of {owner}, which "
                    "is {actual}. Change both layers in the notation, or remove tie=."
                )
                names = get_layer_names([item for item, _shape in layers])
                reason = message.format(
                    array=array_name,
                    expected=format_shape(expected),
                    owner=names[owner_index],
                    actual=format_shape(actual),
                )
                raise LayerError(layer_index, layer, reason, names[layer_index])


def are_shapes_compatible(first: Shape, second: Shape) -> bool:
    """Return whether they differ at most by trailing axes of size 1, as dense and 1x1 conv do."""
    rank = max(len(first), len(second))
    return first + (1,) * (rank - len(first)) == second + (1,) * (rank - len(second))


def set_ties(layer: Layer, owner_names: Mapping[str, str]) -> Layer:
    """Return `layer` with exactly these ties: the name of the owner, by the name of each array."""
    if not isinstance(layer, WeightedLayer):
        return layer
    distinct_names = set(owner_names.values())
    if len(distinct_names) == 1 and len(owner_names) == len(layer.array_names):
        return replace(layer, tie=(Tie(distinct_names.pop()),))
    return replace(layer, tie=tuple(Tie(owner, array) for array, owner in owner_names.items()))
