"""A mutable graph for editing a network's structure.

Nodes refer to their inputs by identity, not by index or name, so inserting or removing a layer
preserves skip connections. Names are reassigned when `layers` is read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, pairwise

from convscope.engine.core.arrays import Shape
from convscope.engine.graph.naming import INPUT_NAME
from convscope.engine.graph.ties import are_shapes_compatible, resolve_owners, set_ties
from convscope.engine.graph.topology import resolve_input_indices
from convscope.engine.layers import Layer, Merge


@dataclass(eq=False)
class GraphNode:
    """A layer and the nodes that it reads. The network's input is the node without inputs."""

    layer: Layer
    inputs: list[GraphNode] = field(default_factory=list)
    original_index: int = 0  # its index before the edit, or 0 if it is new
    # By array name. Layers with the same key use the same array.
    array_keys: defaultdict[str, object] = field(default_factory=lambda: defaultdict(object))


type OwnersByNode = dict[GraphNode, dict[str, GraphNode]]


class MutableGraph:
    """The nodes of a network in execution order. `nodes[0]` is the network's input."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.nodes = [GraphNode(layers[0])]
        for layer_index, sources in enumerate(resolve_input_indices(layers)[1:], 1):
            inputs = [self.nodes[source] for source in sources]
            self.nodes.append(GraphNode(layers[layer_index - 1], inputs, layer_index))
        self._output = self.nodes[-1]
        self._referenced_names = {name for layer in layers for name in layer.input_names}
        self._referenced_names |= {name for layer in layers for name in layer.tied_arrays.values()}
        for node, owners in zip(self.nodes, resolve_owners(layers), strict=True):
            self._tie_arrays(node, owners)

    def _tie_arrays(self, node: GraphNode, owners: Mapping[str, int]) -> None:
        for array_name, owner_index in owners.items():
            node.array_keys[array_name] = self.nodes[owner_index].array_keys[array_name]

    def _resolve_ties(self, node: GraphNode) -> None:
        """Apply the `tie` setting of a new or replaced layer."""
        if node.layer.tied_arrays:
            layers = [earlier.layer for earlier in self.nodes[1 : self.nodes.index(node) + 1]]
            self._tie_arrays(node, resolve_owners(layers)[-1])

    def _redirect_consumers(self, old_node: GraphNode, new_node: GraphNode) -> None:
        """Make every node after `new_node` read `new_node` instead of `old_node`."""
        for node in self.nodes[self.nodes.index(new_node) + 1 :]:
            node.inputs = [new_node if source is old_node else source for source in node.inputs]
        if self._output is old_node:
            self._output = new_node

    def insert_after(self, node: GraphNode, layer: Layer, *others: GraphNode) -> GraphNode:
        """Insert `layer` between `node` and all its consumers, and return the new node.

        `others` are the additional inputs of a merge.
        """
        new_node = GraphNode(layer, [node, *others])
        self.nodes.insert(self.nodes.index(node) + 1, new_node)
        self._redirect_consumers(node, new_node)
        self._resolve_ties(new_node)
        return new_node

    def insert_before(self, node: GraphNode, layer: Layer, input_index: int = 0) -> GraphNode:
        """Insert `layer` on input `input_index` of `node`, and return the new node."""
        new_node = GraphNode(layer, [node.inputs[input_index]])
        node.inputs[input_index] = new_node
        self.nodes.insert(self.nodes.index(node), new_node)
        self._resolve_ties(new_node)
        return new_node

    def remove(self, node: GraphNode) -> None:
        """Remove `node`, and connect its consumers to its input: for a merge, the deepest one."""
        depths = {self.nodes[0]: 0}
        for descendant in self.nodes[1:]:
            depths[descendant] = 1 + max(depths[source] for source in descendant.inputs)
        self._redirect_consumers(node, max(node.inputs, key=depths.__getitem__))
        self.nodes.remove(node)

    def splice(self, layer_index: int, remove_count: int, layers: Sequence[Layer]) -> None:
        """Replace `remove_count` nodes, starting at `layer_index`, with `layers`."""
        old_nodes = self.nodes[layer_index : layer_index + remove_count]
        for node, layer in zip(old_nodes, layers, strict=False):
            # The layer still owns what it owned, unless its type changes.
            is_same_type = type(layer) is type(node.layer)
            for array_name in node.layer.tied_arrays if is_same_type else node.layer.array_names:
                node.array_keys.pop(array_name, None)
            node.layer = replace(layer, name=layer.name or node.layer.name)
            self._resolve_ties(node)
            del node.inputs[len(layer.input_names) :]
        for node in old_nodes[len(layers) :]:
            self.remove(node)
        for insert_index, layer in enumerate(layers[remove_count:], layer_index + remove_count):
            self.insert_after(self.nodes[insert_index - 1], layer)

    def untie_mismatched(self, input_shapes: Mapping[GraphNode, Shape]) -> list[GraphNode]:
        """Untie each array whose shape no longer suits its owner's. Return the changed nodes."""
        shape_by_key: dict[object, Shape] = {}
        untied: dict[GraphNode, None] = {}
        for node in self._get_live_nodes()[1:]:
            for array_name, shape in node.layer.get_all_array_shapes(input_shapes[node]).items():
                owner_shape = shape_by_key.setdefault(node.array_keys[array_name], shape)
                if not are_shapes_compatible(owner_shape, shape):
                    del node.array_keys[array_name]
                    untied[node] = None
        return list(untied)

    def swap(self, node: GraphNode, consumer: GraphNode) -> None:
        """Move `node` to directly after `consumer`, whose own consumers then read `node`."""
        self.nodes.remove(node)
        self.nodes.insert(self.nodes.index(consumer) + 1, node)
        self._redirect_consumers(consumer, node)
        consumer.inputs[consumer.inputs.index(node)] = node.inputs[0]
        node.inputs[0] = consumer

    def duplicate_layers(self, layer_indices: range) -> list[GraphNode]:
        """Insert copies of the layers at `layer_indices` after them, and return the new nodes.

        Where an original reads a layer outside the range, its copy reads the last original.
        """
        originals = self.nodes[layer_indices.start : layer_indices.stop]
        copies: dict[GraphNode, GraphNode] = {}
        copied_keys = defaultdict[object, object](object)  # copies are tied only to each other
        for node in originals:
            inputs = [copies.get(source, originals[-1]) for source in node.inputs]
            copies[node] = GraphNode(replace(node.layer, name=""), inputs, node.original_index)
            for array_name, key in node.array_keys.items():
                copies[node].array_keys[array_name] = copied_keys[key]
        self.nodes[layer_indices.stop : layer_indices.stop] = copies.values()
        self._redirect_consumers(originals[-1], copies[originals[-1]])
        return list(copies.values())

    def _get_live_nodes(self) -> list[GraphNode]:
        """Return the input node and every node that has a path to the output."""
        live_nodes = {self.nodes[0], self._output}
        for node in reversed(self.nodes):
            if node in live_nodes:
                live_nodes.update(node.inputs)
        return [node for node in self.nodes if node in live_nodes]

    def get_layer_index(self, node: GraphNode) -> int:
        """Return the index of `node` in the edited network, where the input is 0."""
        return self._get_live_nodes().index(node)

    @property
    def original_indices(self) -> list[int]:
        """The `original_index` of each layer in `layers`."""
        return [node.original_index for node in self._get_live_nodes()[1:]]

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The edited network's layers, with their names, sources and ties reassigned."""
        nodes = self._get_live_nodes()
        owners = _find_owners(nodes[1:])
        names = self._assign_names(nodes, owners)
        layers = []
        for previous, node in pairwise(nodes):
            first, *others = node.inputs
            layer = replace(
                node.layer, name=names[node], source="" if first is previous else names[first]
            )
            if isinstance(layer, Merge):
                layer = replace(layer, others=tuple(names[other] for other in others))
            owner_names = {array_name: names[owner] for array_name, owner in owners[node].items()}
            layers.append(set_ties(layer, owner_names))
        return tuple(layers)

    def _assign_names(self, nodes: list[GraphNode], owners: OwnersByNode) -> dict[GraphNode, str]:
        """Name each referenced node. A node keeps its name unless a later node shadows it."""
        names = {node: node.layer.name for node in nodes} | {nodes[0]: INPUT_NAME}
        unused_names = _generate_unused_names(set(names.values()))
        node_by_name = {INPUT_NAME: nodes[0]}
        referenced_nodes = set()
        for previous, node in pairwise(nodes):
            named_inputs = node.inputs[1:] if node.inputs[0] is previous else node.inputs
            for source in (*named_inputs, *owners[node].values()):
                if node_by_name.get(names[source]) is not source:
                    names[source] = next(unused_names)
                    node_by_name[names[source]] = source
                referenced_nodes.add(source)
            if names[node]:
                node_by_name[names[node]] = node
        # Drop a one-letter name once its last reference has been removed.
        for node in nodes[1:]:
            if (
                node not in referenced_nodes
                and len(names[node]) == 1
                and names[node] in self._referenced_names
            ):
                names[node] = ""
        return names


def _find_owners(nodes: Sequence[GraphNode]) -> OwnersByNode:
    """Return each node's tied arrays with their owners: the first of `nodes` to use each one."""
    owner_by_key: dict[object, GraphNode] = {}
    owners: OwnersByNode = {node: {} for node in nodes}
    for node in nodes:
        for array_name in node.layer.array_names:
            owner = owner_by_key.setdefault(node.array_keys[array_name], node)
            if owner is not node:
                owners[node][array_name] = owner
    return owners


def _generate_unused_names(used_names: set[str]) -> Iterator[str]:
    return (
        name
        for name in chain("xyzabc", (f"x{suffix}" for suffix in count(1)))
        if name not in used_names
    )
