"""The edges of the computation graph.

A network is a flat list of layers in execution order. The notation refers to inputs by name, and
all other code by index: `input_indices[n]` lists the layers that layer n reads, and index 0 is the
network's input.
"""

from collections.abc import Sequence

from convscope.engine.core.errors import ConvscopeError, format_name_list, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import INPUT_NAME, get_layer_names
from convscope.engine.layers import Layer

type InputIndices = tuple[tuple[int, ...], ...]


class LayerError(ConvscopeError):
    """An error in one layer. The message includes the layer's index, `name` and notation."""

    def __init__(self, layer_index: int, layer: Layer, reason: str, name: str) -> None:
        self.layer_index = layer_index
        self.reason = reason
        message = _("Layer {index} ({layer}): {reason}")
        text = layer.display_text
        if name != layer.name:  # the notation already includes an explicit name
            text = f"{name}: {text}"
        super().__init__(message.format(index=layer_index, layer=text, reason=reason))


def resolve_input_indices(layers: Sequence[Layer]) -> InputIndices:
    """Resolve each layer's input names to indices. A repeated name means its latest layer.

    Raises LayerError for an unknown name, or for a layer whose output is unused.
    """
    input_indices: list[tuple[int, ...]] = [()]
    index_by_name = {INPUT_NAME: 0}
    for layer_index, layer in enumerate(layers, 1):
        for name in filter(None, layer.input_names):
            if name not in index_by_name:
                message = _(
                    "no earlier layer is named {name}. Name one with `as`, or use one of: {names}."
                )
                reason = message.format(
                    name=quote_text(name), names=format_name_list(index_by_name)
                )
                raise LayerError(layer_index, layer, reason, get_layer_names(layers)[layer_index])
        input_indices.append(
            tuple(index_by_name[name] if name else layer_index - 1 for name in layer.input_names)
        )
        if layer.name:
            index_by_name[layer.name] = layer_index
    consumed_indices = {source for sources in input_indices for source in sources}
    for layer_index, layer in enumerate(layers[:-1], 1):
        if layer_index not in consumed_indices:
            reason = _(
                "its output is unused. Name it with `as`, and merge it with add, mul or concat."
            )
            raise LayerError(layer_index, layer, reason, get_layer_names(layers)[layer_index])
    return tuple(input_indices)


def find_ancestors(input_indices: InputIndices, layer_index: int) -> set[int]:
    """Return `layer_index` and the indices of all layers that it depends on."""
    ancestor_indices = {layer_index}
    for index in range(layer_index, 0, -1):
        if index in ancestor_indices:
            ancestor_indices.update(input_indices[index])
    return ancestor_indices


def find_branch_point(input_indices: InputIndices, layer_index: int) -> int:
    """Return the last layer that every path into `layer_index` passes through."""
    frontier = set(input_indices[layer_index])
    while len(frontier) > 1:
        latest = max(frontier)
        frontier = (frontier - {latest}) | set(input_indices[latest])
    return frontier.pop()


def find_output_dominators(input_indices: InputIndices) -> set[int]:
    """Return the indices of the layers that every input-to-output path passes through."""
    dominators = {0}
    layer_index = len(input_indices) - 1
    while layer_index:
        dominators.add(layer_index)
        layer_index = find_branch_point(input_indices, layer_index)
    return dominators
