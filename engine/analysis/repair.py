"""Suggesting small changes that fix a network's shape mismatches."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, prod

from convscope.engine.core.arrays import Shape, as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.mutable_graph import GraphNode, MutableGraph
from convscope.engine.graph.naming import get_layer_names
from convscope.engine.graph.network import ShapeMismatchError
from convscope.engine.layers import AdaptivePool, Concat, Conv, Layer, Merge, Mul, Upsample
from convscope.engine.ops.window import NO_PADDING

# The least invasive first.
_CANDIDATE_SETTINGS = (
    {"groups": 1},
    {"fill": "zeros"},
    {"outpad": (0, 0)},
    {"pad": "same"},
    {"pad": NO_PADDING},
    {"pad": "same", "groups": 1, "fill": "zeros", "outpad": (0, 0), "dilation": (1, 1)},
)
_MAX_DESCRIBED_CHANGES = 3

_Shapes = dict[GraphNode, Shape]
_Names = tuple[str, ...]  # by layer index in the invalid network


@dataclass(frozen=True)
class Repair:
    layers: tuple[Layer, ...]
    original_indices: tuple[int, ...]  # each layer's index in the invalid network, or 0 if new
    description: str


def _iterate_variants(layer: Layer, shape: Shape) -> Iterator[Layer]:
    yield layer
    for change in _CANDIDATE_SETTINGS:
        yield layer.with_settings(
            **{name: value for name, value in change.items() if name in layer.settings}
        )
    if "size" in layer.settings:
        yield layer.with_settings(size=tuple(map(min, layer.settings["size"], as_3d(shape)[1:])))
    if isinstance(layer, Upsample):
        yield layer.with_settings(mode="bilinear")
    if "shape" in layer.settings:
        area = prod(layer.settings["shape"][1:])
        yield layer.with_settings(shape=(prod(shape) // area or 1, *layer.settings["shape"][1:]))


def _find_compatible_variant(layer: Layer, shape: Shape) -> Layer | None:
    for variant in _iterate_variants(layer, shape):
        with suppress(ConvscopeError):
            variant.get_output_shape(shape)
            return variant
    return None


def _find_first_mismatch(
    graph: MutableGraph, input_shape: Shape
) -> tuple[GraphNode | None, _Shapes]:
    shapes = {graph.nodes[0]: input_shape}
    for node in graph.nodes[1:]:
        try:
            shapes[node] = node.layer.infer_output_shape([shapes[source] for source in node.inputs])
        except ConvscopeError:
            return node, shapes
    return None, shapes


def _apply_same_padding(graph: MutableGraph, merge: GraphNode, shapes: _Shapes) -> list[GraphNode]:
    """Set pad=same on the branches into `merge`, if that gives its inputs one spatial size.

    Returns the nodes that were changed.
    """
    frontier = set(merge.inputs)
    padded = {}
    while len(frontier) > 1:
        node = max(frontier, key=graph.nodes.index)
        frontier = (frontier - {node}) | set(node.inputs)
        if node.layer.settings.get("pad") == NO_PADDING:
            window = node.layer.get_window(shapes[node.inputs[0]])
            if window and window.has_overlap:
                padded[node] = node.layer
                node.layer = node.layer.with_settings(pad="same")
    new_shapes = _find_first_mismatch(graph, shapes[graph.nodes[0]])[1]
    if (
        all(source in new_shapes for source in merge.inputs)
        and len({new_shapes[source][1:] for source in merge.inputs}) == 1
    ):
        shapes.update(new_shapes)
        return list(reversed(padded))
    for node, layer in padded.items():
        node.layer = layer
    return []


def _create_adapters(merge: Layer, shape: Shape, target_shape: Shape) -> list[Layer]:
    """Return layers that map `shape` to `target_shape`, preferably a ResNet 1x1 projection."""
    channels, *size = as_3d(shape)
    target_channels, *target_size = as_3d(target_shape)
    if isinstance(merge, Concat):
        target_channels = channels
    stride = ceil(size[0] / target_size[0]), ceil(size[1] / target_size[1])
    projection = Conv(target_channels, (1, 1), stride)
    if not isinstance(merge, Concat) and projection.get_output_shape(shape) == as_3d(target_shape):
        return [projection]
    adapters: list[Layer] = [] if channels == target_channels else [Conv(target_channels, (1, 1))]
    if size == target_size or (isinstance(merge, Mul) and size == [1, 1]):  # broadcast
        return adapters
    if target_size[0] % size[0] == target_size[1] % size[1] == 0:
        return [*adapters, Upsample((target_size[0] // size[0], target_size[1] // size[1]))]
    return [*adapters, AdaptivePool((target_size[0], target_size[1]))]


def _repair_merge(
    graph: MutableGraph, merge: GraphNode, shapes: _Shapes, names: _Names
) -> list[str]:
    has_one_size = len({shapes[source][1:] for source in merge.inputs}) == 1
    padded = [] if has_one_size else _apply_same_padding(graph, merge, shapes)
    changes = [_describe_change(node, names) for node in padded]
    # An add takes the shape of its latest input, and other merges that of the largest.
    reference = max(merge.inputs, key=graph.nodes.index)
    if isinstance(merge.layer, Concat | Mul) or len(shapes[reference]) == 1:
        reference = max(
            merge.inputs, key=lambda source: (prod(shapes[source][1:]), shapes[source][0])
        )
    for input_index, source in enumerate(list(merge.inputs)):
        with suppress(ConvscopeError):
            merge.layer.infer_output_shape([shapes[reference], shapes[source]])
            continue
        for layer in _create_adapters(merge.layer, shapes[source], shapes[reference]):
            graph.insert_before(merge, layer, input_index)
            step = _("put `{layer}` on input {number} of {name}")
            name = names[merge.original_index]
            changes.append(step.format(layer=layer.operation, number=input_index + 1, name=name))
    return changes


def _describe_change(node: GraphNode, names: _Names) -> str:
    message = _("change {name} to `{layer}`")
    return message.format(name=names[node.original_index], layer=node.layer.operation)


def suggest_repair(error: ShapeMismatchError) -> Repair | None:
    """Minimally change each failing layer, or else remove it. None if no layer remains."""
    graph = MutableGraph(error.layers)
    names = get_layer_names(error.layers)
    changes: list[str] = []
    while True:
        node, shapes = _find_first_mismatch(graph, error.shapes[0])
        if node is None:
            break
        if isinstance(node.layer, Merge):
            changes += _repair_merge(graph, node, shapes, names)
        elif variant := _find_compatible_variant(node.layer, shapes[node.inputs[0]]):
            node.layer = variant
            changes.append(_describe_change(node, names))
        else:
            graph.remove(node)
            changes.append(_("remove {name}").format(name=names[node.original_index]))
    input_shapes = {node: shapes[node.inputs[0]] for node in graph.nodes[1:]}
    for node in graph.untie_mismatched(input_shapes):
        changes.append(_("untie the weights of {name}").format(name=names[node.original_index]))
    if len(changes) > _MAX_DESCRIBED_CHANGES:
        changes[_MAX_DESCRIBED_CHANGES:] = [
            _("and {count} more like these").format(count=len(changes) - _MAX_DESCRIBED_CHANGES)
        ]
    description = _("It fits if you {steps}.").format(steps=", ".join(changes))
    return (
        Repair(graph.layers, tuple(graph.original_indices), description) if graph.layers else None
    )
