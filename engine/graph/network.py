"""A network's structure on a known input shape: its edges, output shapes and size limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from math import prod

from convscope.engine.core import limits, memory
from convscope.engine.core.arrays import Shape, format_shape
from convscope.engine.core.errors import ConvscopeError, TooLargeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_macs
from convscope.engine.graph import resources
from convscope.engine.graph.indexing import LayerKey, resolve_layer_key
from convscope.engine.graph.naming import INPUT_NAME, get_layer_names
from convscope.engine.graph.ties import Owners, check_tied_shapes, resolve_owners
from convscope.engine.graph.topology import (
    InputIndices,
    LayerError,
    resolve_input_indices,
)
from convscope.engine.layers import Detach, Layer, Merge
from convscope.engine.ops.connectivity import Connectivity

_MAX_RETAINED_BYTES = 250_000_000
_PASS_COUNT = 4  # the app keeps both passes of a scene, and those from before the last edit


class ShapeMismatchError(LayerError):
    """A layer cannot accept the shapes of its inputs. `shapes` has those before it."""

    def __init__(self, layers: Sequence[Layer], shapes: Sequence[Shape], reason: str) -> None:
        layer_index = len(shapes)
        input_indices = resolve_input_indices(layers)
        super().__init__(
            layer_index, layers[layer_index - 1], reason, get_layer_label(layers, layer_index)
        )
        self.layers = tuple(layers)
        self.shapes = tuple(shapes)
        path_texts = [
            _format_path_shapes(input_indices, shapes, source)
            for source in input_indices[layer_index]
        ]
        if len(path_texts) > 1:
            parts = zip(input_indices[layer_index], path_texts, strict=True)
            template = _("Shapes up to {layer}: {shapes}.")
            details = " ".join(
                template.format(layer=get_layer_label(layers, source_index), shapes=path_text)
                for source_index, path_text in parts
            )
            self.args = (f"{self} {details}",)
        elif layer_index > 1:
            self.args = (
                f"{self} {_('Shapes up to this layer: {shapes}.').format(shapes=path_texts[0])}",
            )


def _format_path_shapes(
    input_indices: InputIndices, shapes: Sequence[Shape], layer_index: int
) -> str:
    """Format the shapes from the network's input to `layer_index`, following first inputs."""
    path = [layer_index]
    while path[0]:
        path.insert(0, input_indices[path[0]][0])
    sizes = [format_shape(shape) for shape, _duplicates in groupby(shapes[index] for index in path)]
    return " -> ".join(sizes if len(sizes) < 10 else [sizes[0], "...", *sizes[-7:]])


def get_layer_label(layers: Sequence[Layer], layer_index: int) -> str:
    """Return one layer's name, such as `conv1`. Index 0 is "input"."""
    return get_layer_names(layers)[layer_index]


@lru_cache(maxsize=1024)
def _estimate_operations(layer: Layer, shape: Shape) -> int:
    return layer.estimate_operations(shape)


@dataclass(frozen=True)
class Network:
    """A shape-checked graph of layers, without weights.

    Layer indices start at 1: `shapes[n]` is layer n's output shape, and `shapes[0]` is the input's.
    Construction raises ShapeMismatchError if a layer cannot accept its inputs.
    """

    layers: tuple[Layer, ...]
    input_shape: Shape
    shapes: tuple[Shape, ...] = field(init=False, compare=False)
    owners: Owners = field(init=False, compare=False, repr=False)  # of tied arrays

    def __post_init__(self) -> None:
        if not self.layers:
            raise ConvscopeError(_("A network needs at least one layer."))
        if len(self.layers) > limits.MAX_LAYERS:
            raise TooLargeError(
                _("{count:,} layers are too many: the limit is {limit}.").format(
                    count=len(self.layers), limit=limits.MAX_LAYERS
                )
            )
        shapes = [self.input_shape]
        for layer, sources in zip(self.layers, self.input_indices[1:], strict=True):
            try:
                shapes.append(layer.infer_output_shape([shapes[source] for source in sources]))
            except ConvscopeError as error:
                raise ShapeMismatchError(self.layers, shapes, str(error)) from None
        object.__setattr__(self, "shapes", tuple(shapes))
        object.__setattr__(self, "owners", resolve_owners(self.layers))
        if any(self.owners):
            check_tied_shapes(list(self), self.owners)

    @cached_property
    def input_indices(self) -> InputIndices:
        """For each layer index, the indices of the layers that it reads."""
        return resolve_input_indices(self.layers)

    @cached_property
    def layer_names(self) -> tuple[str, ...]:
        """A unique name for each layer index, such as `conv1`. Index 0 is "input"."""
        return get_layer_names(self.layers)

    @cached_property
    def display_text(self) -> str:
        """The notation as screens show it. See `Layer.display_text`."""
        return " | ".join(layer.display_text for layer in self.layers)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.layers, self.input_shape))

    def __iter__(self) -> Iterator[tuple[Layer, Shape]]:
        """Yield each layer with the shape of its first input."""
        return (
            (layer, self.get_input_shape(layer_index))
            for layer_index, layer in enumerate(self.layers, 1)
        )

    def get_index(self, key: LayerKey) -> int:
        """Return the index for a layer's index or name. The input is 0, or "input"."""
        return key if type(key) is int else resolve_layer_key(self.layers, key)

    def sources(self, position: LayerKey) -> tuple[int, ...]:
        """Return the indices of the layers that layer `position` reads: several for a merge."""
        return self.input_indices[self.get_index(position)]

    def get_first_source(self, layer_index: LayerKey) -> int:
        return self.sources(layer_index)[0]

    def get_input_shape(self, layer_index: LayerKey) -> Shape:
        """Return the shape of a layer's first input."""
        return self.shapes[self.get_first_source(layer_index)]

    def readers(self, position: LayerKey) -> list[int]:
        """Return the indices of the layers that read layer `position`."""
        return self._consumer_indices[self.get_index(position)]

    def get_owner(self, layer_index: int, array_name: str) -> int:
        """Return the index of the layer that stores one of a layer's arrays."""
        return self.owners[layer_index].get(array_name, layer_index)

    def find_tied_layers(self, layer_index: int, array_name: str) -> list[int]:
        """Return the indices of all the layers that use one of a layer's arrays, itself too."""
        owner_index = self.get_owner(layer_index, array_name)
        indices = range(owner_index, len(self.owners))
        return [index for index in indices if self.get_owner(index, array_name) == owner_index]

    @cached_property
    def detached_layers(self) -> frozenset[int]:
        """The indices from which every path to the output passes through a later `detach`."""
        connected = {len(self.layers)}
        for layer_index in range(len(self.layers), 0, -1):
            if layer_index in connected and not isinstance(self.layers[layer_index - 1], Detach):
                connected.update(self.input_indices[layer_index])
        return frozenset(range(len(self.layers))) - connected

    @cached_property
    def _consumer_indices(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _sources in self.input_indices]
        for layer_index, sources in enumerate(self.input_indices):
            for source in dict.fromkeys(sources):
                consumers[source].append(layer_index)
        return consumers

    def is_sequential_at(self, layer_index: int) -> bool:
        """Return whether a layer reads only the previous layer, and is its only consumer."""
        return (
            self.input_indices[layer_index] == (layer_index - 1,)
            and len(self.readers(layer_index - 1)) == 1
        )

    @cached_property
    def is_sequential(self) -> bool:
        return all(map(self.is_sequential_at, range(1, len(self.input_indices))))

    def get_connectivity(self, layer_index: int, input_index: int = 0) -> Connectivity:
        """Return the connectivity between a layer's output and its input `input_index`."""
        return self.layers[layer_index - 1].get_input_connectivity(
            self._get_input_shapes(layer_index), input_index
        )

    def _get_input_shapes(self, layer_index: int) -> list[Shape]:
        return [self.shapes[source] for source in self.input_indices[layer_index]]

    def format_merge(self, layer_index: int) -> str:
        """Return a merge as an expression of its inputs' labels, such as `bn2 + relu1`."""
        layer = self.layers[layer_index - 1]
        assert isinstance(layer, Merge)
        return f" {layer.symbol} ".join(
            get_layer_label(self.layers, source) for source in self.input_indices[layer_index]
        )

    def format_size_formula(self, layer_index: int) -> str:
        return self.layers[layer_index - 1].describe_shapes(self._get_input_shapes(layer_index))

    def format_table(self, max_rows: int = 20) -> str:
        """Return a text table of the layers and output shapes, eliding rows past `max_rows`."""
        rows: list[tuple[str, ...]] = [
            (str(index), self.layer_names[index], layer.operation)
            for index, layer in enumerate(self.layers, 1)
        ]
        rows = [("0", "", INPUT_NAME), *rows]
        rows = [(*row, format_shape(shape)) for row, shape in zip(rows, self.shapes, strict=True)]
        if len(rows) > max_rows:
            rows[max_rows // 2 : -max_rows // 2] = [("", "", "...", "")]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                text.ljust(width) for text, width in zip(row, widths, strict=True) if width
            ).rstrip()
            for row in rows
        )

    @cached_property
    def parameter_count(self) -> int:
        return sum(layer.count_parameters(shape) for layer, shape in self)

    @cached_property
    def has_fixed_size(self) -> bool:
        """Whether a larger input would change a weight's shape, or fail shape inference."""
        channels, height, width = self.input_shape
        try:
            larger = Network(self.layers, (channels, 2 * height + 64, 2 * width + 64))
        except LayerError:
            return True
        return any(
            layer.get_array_shapes(shape)
            != layer.get_array_shapes(larger.get_input_shape(layer_index))
            for layer_index, (layer, shape) in enumerate(self, 1)
        )

    @cached_property
    def operation_count(self) -> int:
        return sum(map(self.estimate_layer_operations, range(1, len(self.shapes))))

    def estimate_layer_operations(self, layer_index: int) -> int:
        return _estimate_operations(self.layers[layer_index - 1], self.get_input_shape(layer_index))

    @cached_property
    def required_bytes(self) -> int:
        """The smallest memory budget in which the network runs on one sample."""
        return resources.estimate_weight_bytes(self) + resources.estimate_working_bytes(self)

    @cached_property
    def activation_bytes(self) -> int:
        """The total size of all layers' outputs and the input, for one sample."""
        return limits.BYTES_PER_ELEMENT * sum(map(prod, self.shapes))

    @property
    def is_large(self) -> bool:
        """Whether its activations and gradients are freed and recomputed, instead of all kept."""
        byte_count = self.activation_bytes + limits.BYTES_PER_ELEMENT * self.parameter_count
        return byte_count > _MAX_RETAINED_BYTES or not memory.fits_in_budget(
            _PASS_COUNT * byte_count
        )

    @cached_property
    def _violations_by_budget(self) -> dict[int | None, str | None]:
        return {}

    @property
    def is_too_large(self) -> bool:
        return self.find_limit_violation() is not None

    def check_shape_limits(self, last_index: int) -> None:
        """Raise TooLargeError unless connectivity can be traced up to layer `last_index`."""
        self._check_kernel_sizes(last_index)
        for shape in self.shapes[: last_index + 1]:
            # A boolean mask of the elements, and a few arrays of path counts by position.
            problem = _("A feature map of {shape} is too large.").format(shape=format_shape(shape))
            memory.check_memory(prod(shape) + 100 * prod(shape[1:]), problem)

    def _check_kernel_sizes(self, last_index: int) -> None:
        for layer in self.layers[:last_index]:
            limits.check_kernel_size(layer.settings.get("k") or layer.settings.get("size", (1, 1)))

    def find_limit_violation(self) -> str | None:
        """Return a message that names the exceeded limit, or None if the network can run."""
        budget = memory.get_explicit_budget()
        if budget not in self._violations_by_budget:
            try:
                self._check_limits()
                self._violations_by_budget[budget] = None
            except TooLargeError as error:
                self._violations_by_budget[budget] = str(error)
        return self._violations_by_budget[budget]

    def _check_limits(self) -> None:
        self._check_kernel_sizes(len(self.layers))
        memory.check_memory(self.required_bytes, _("The network is too large to run."))
        problem = _("Too large to run: a forward pass takes about {macs}.")
        memory.check_operations(
            resources.estimate_cost(self), problem.format(macs=format_macs(self.operation_count))
        )

    def check_size(self, batch_size: int = 0) -> None:
        """Raise TooLargeError if the network cannot run, or train on `batch_size` samples."""
        if violation := self.find_limit_violation():
            raise TooLargeError(violation)
        if batch_size:
            # In float32: the weights, their gradients and two optimizer moments, and each
            # activation with its gradient and its workspace.
            workspace_count = sum(layer.count_workspace_elements(shape) for layer, shape in self)
            sample_bytes = self.activation_bytes + 4 * workspace_count
            problem = _("The network is too large to train at batch size {batch_size}.")
            memory.check_memory(
                self.required_bytes + 16 * self.parameter_count + batch_size * sample_bytes,
                problem.format(batch_size=batch_size),
            )
