"""What the PyTorch and Keras converters share: the builder, the current tensor and the notes."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from convscope.engine.core.arrays import Array, Shape, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.notation import ChannelsLastAxis
from convscope.engine.interop.builder import ModelBuilder
from convscope.engine.interop.source_code.arguments import Arguments
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.layers import Flatten, Layer, Reshape

# Stands in for an unknown height and width. No layer setting is ever derived from it.
PLACEHOLDER_SIZE = 2048


class LayerSpec(NamedTuple):
    convert: Callable[[Any, Arguments], None]  # a method of the framework's converter
    parameters: str = ""  # the names of the positional parameters, in order


class LayerShapeError(ConvscopeError):
    """A layer does not fit the shape of its input."""


class Converter:
    """Passes layers to the builder. `view` is the current tensor, (N, C, ...) in any framework."""

    stated_shape: Shape | None = None  # the input's (C, H, W), if the code declares it

    def __init__(self, input_shape: Shape, tensor_shape: Shape, is_shape_known: bool) -> None:
        """`input_shape` is the scene's (C, H, W), which the first layer reads as `tensor_shape`."""
        self.builder = ModelBuilder(input_shape)
        self.view = TensorView.from_layer(0, tensor_shape)
        self.input_shape = input_shape
        self.is_shape_known = is_shape_known
        self.reads_input_as_vector = len(tensor_shape) == 1
        self.notes: list[str] = []
        self.channels_last_axes: list[ChannelsLastAxis] = []

    def convert_layer(self, spec: LayerSpec, arguments: Arguments, name: str) -> None:
        self.builder.scope = name
        spec.convert(self, arguments)

    def finish(self) -> int:
        """Return the builder's index of the output."""
        return self.builder.materialize_output(self.view)

    def describe_tensor(self) -> str:
        """Return the current tensor's shape, as the framework prints it."""
        return f"(N, {', '.join(map(str, self.view.shape[1:]))})"

    def require_rank(self, *ranks: int) -> None:
        if self.view.rank not in ranks:
            message = _("it takes {ranks} dimensions, counting the batch, but gets {shape}.")
            ranks_text = " / ".join(map(str, ranks))
            raise ConvscopeError(message.format(ranks=ranks_text, shape=self.describe_tensor()))

    def require_input_shape(self) -> None:
        if not self.is_shape_known:
            raise ConvscopeError(_("it depends on the input's shape. Give one with --shape."))

    def append_layer(self, layer: Layer, **arrays: Array) -> None:
        """Apply `layer` to the current output. `arrays` are its explicit parameters, by name."""
        try:
            self.view = self.builder.apply_layer(layer, self.view, **arrays)
        except ConvscopeError as error:
            raise LayerShapeError(str(error)) from None

    def append_elementwise(self, layer: Layer | str) -> None:
        self.view = self.builder.apply_elementwise(layer, self.view)

    def append_reshape(self, shape: Shape) -> None:
        """Reshape in row-major order to `shape`: (features,), (C, L) or (C, H, W)."""
        if len(shape) == 1:
            self.append_layer(Flatten())
        else:
            channel_count, height, width = convert_to_chw(shape)
            self.append_layer(Reshape((channel_count, height, width)))
        self.view = TensorView.from_layer(self.view.layer_index, shape)

    def resolve_shape(self, arguments: Arguments, name: str, sizes: Shape, size: int) -> Shape:
        """Return `sizes`, which is argument `name`, with any -1 chosen to give `size` elements."""
        if sizes.count(-1) == 1 and 0 not in sizes:
            self.require_input_shape()
            sizes = tuple(size // -prod(sizes) if item == -1 else item for item in sizes)
        if prod(sizes) != size or min(sizes) < 1:
            self.require_input_shape()
            message = _("{argument} must have {size} elements, since the layer gets {shape}.")
            argument = arguments.describe(name)
            shape = self.describe_tensor()
            raise ConvscopeError(message.format(argument=argument, size=size, shape=shape))
        return sizes


def convert_to_chw(shape: Shape) -> Shape:
    """Return (C, 1, 1) for (C,), (C, 1, L) for (C, L), and (C, H, W) as it is."""
    return shape[0], *[1] * (3 - len(shape)), *shape[1:]


def convert_to_sequence_shape(input_shape: Shape, layer_type: str) -> Shape:
    """Return (C, L) for an input of (C, 1, L)."""
    channel_count, height, width = input_shape
    if height != 1:
        message = _("{layer} takes an input of Cx1xL, but the input is {shape}.")
        raise ConvscopeError(message.format(layer=layer_type, shape=format_shape(input_shape)))
    return channel_count, width
