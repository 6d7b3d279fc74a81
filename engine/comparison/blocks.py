"""Cut two aligned graphs into blocks: the layers of each between corresponding tensors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convscope.engine.comparison.alignment import IndexPair
from convscope.engine.comparison.model import IMAGE, Model, Steps, are_shapes_comparable
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError

# Large values expose a clip, small ones an eps, and negative ones a ReLU after max pooling.
# Positive ones are in the domain of every layer.
_PROBE_RANGES = ((-4, 4), (-400, 400), (-0.04, 0.04), (-4, 0), (0.01, 4))


class Subgraph(NamedTuple):
    """The nodes of one model that compute `output` from `inputs`. It may have no nodes."""

    model: Model
    output: int
    nodes: tuple[int, ...]
    inputs: tuple[int, ...]

    @classmethod
    def from_output(cls, model: Model, output: int, boundary: Collection[int]) -> Subgraph:
        """Collect the ancestors of `output`, as far back as the nodes in `boundary`."""
        visited = {output}
        stack = [output]
        while stack:
            if (index := stack.pop()) not in boundary:
                stack += set(model.get_sources(index)) - visited
                visited.update(stack)
        nodes = tuple(sorted(index for index in visited if index not in boundary))
        return cls(model, output, nodes, tuple(sorted(visited.difference(nodes))))

    @property
    def operations(self) -> list[int]:
        """The nodes that change any value."""
        return [index for index in self.nodes if not self.model.is_identity(index)]

    def run(self, inputs: dict[int, Array]) -> Steps[Array]:
        """Return the output for `inputs`, which may be flattened."""
        values = {
            index: inputs[index].reshape(self.model.get_shape(index)) for index in self.inputs
        }
        yield from self.model.run_nodes(self.nodes, values)
        return values[self.output]


@dataclass(frozen=True)
class Block:
    a: Subgraph
    b: Subgraph
    counterparts: dict[int, int]  # for each input of `b`, the node of A that corresponds

    @classmethod
    def from_pair(
        cls,
        models: tuple[Model, Model],
        pair: IndexPair,
        earlier_pairs: Sequence[IndexPair],
        included: tuple[Collection[int], Collection[int]] = ((), ()),
    ) -> Block:
        """Return the block from `earlier_pairs` to `pair`, extended back through `included`."""
        pairs = [(IMAGE, IMAGE), *earlier_pairs]
        a, b = (
            Subgraph.from_output(model, pair[side], {p[side] for p in pairs} - {*included[side]})
            for side, model in enumerate(models)
        )
        pairs.sort(key=lambda pair: pair[0] in a.inputs)  # the last one takes precedence
        return cls(a, b, {index_b: index_a for index_a, index_b in pairs if index_b in b.inputs})

    @property
    def pair(self) -> IndexPair:
        return self.a.output, self.b.output

    @property
    def has_comparable_inputs(self) -> bool:
        return all(
            are_shapes_comparable(self.a.model.get_shape(index_a), self.b.model.get_shape(index_b))
            for index_b, index_a in self.counterparts.items()
        )

    @property
    def has_comparable_outputs(self) -> bool:
        return are_shapes_comparable(
            *(side.model.get_shape(side.output) for side in (self.a, self.b))
        )

    @property
    def has_same_operation(self) -> bool:
        """Whether each side is one layer of the same type, with any folded ones after it."""
        types = set()
        for side in (self.a, self.b):
            if not side.operations:
                return False
            index, *others = side.operations
            if others != side.model.find_affine_chain(index)[: len(others)]:
                return False
            types.add(type(side.model.get_layer(index)))
        return len(types) == 1

    def run_b(self, values_a: dict[int, Array]) -> Steps[Array]:
        """Return the output of B's layers for A's tensors, which inherits no earlier error."""
        inputs = {index_b: values_a[index_a] for index_b, index_a in self.counterparts.items()}
        return (yield from self.b.run(inputs))

    def is_equivalent(self, tolerance: float) -> Steps[bool]:
        """Return whether both sides give the same output for random inputs of several ranges."""
        if not (self.has_comparable_inputs and self.has_comparable_outputs):
            return False
        generator = np.random.default_rng(0)
        is_tested = False
        for low, high in _PROBE_RANGES:
            values = {}
            for index in sorted({*self.a.inputs, *self.counterparts.values()}):
                yield None
                values[index] = generator.uniform(low, high, self.a.model.get_shape(index))
            try:
                output_a = (yield from self.a.run(values)).ravel()
                output_b = (yield from self.run_b(values)).ravel()
            except ConvscopeError:  # a value is outside a layer's domain
                continue
            is_tested = True
            peak = abs(output_a).max(initial=0, where=np.isfinite(output_a))
            # The absolute term allows for cancellation, as in x * relu6(x + 3) near -3.
            if not np.allclose(output_a, output_b, 0, tolerance * peak + 1e-12, equal_nan=True):
                return False
        return is_tested
