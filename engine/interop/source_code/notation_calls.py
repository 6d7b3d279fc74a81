"""PyTorch's modules as layers of the notation: `Conv2d(1, 6, 5)`, or `conv2d 6 kernel_size=5`."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import prod

from convscope.engine.core.arrays import Array, Shape, as_3d
from convscope.engine.core.errors import ConvscopeError, quote_text, suggest_choice
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import get_index_by_name
from convscope.engine.interop.source_code.arguments import Arguments
from convscope.engine.interop.source_code.converter import (
    PLACEHOLDER_SIZE,
    Converter,
    convert_to_sequence_shape,
)
from convscope.engine.interop.source_code.parser import parse_call
from convscope.engine.interop.source_code.torch_layers import TORCH_LAYERS, TorchConverter
from convscope.engine.layers import Clip, Layer

_TYPE_BY_KEYWORD = (
    {name.lower().removesuffix("2d"): name for name in TORCH_LAYERS}  # conv is Conv2d
    | {name.lower(): name for name in TORCH_LAYERS}
    | {"dense": "Linear", "convt": "ConvTranspose2d", "adaptivepool": "AdaptiveAvgPool2d"}
)
_CONSTANTS = {"true": "True", "yes": "True", "false": "False", "no": "False", "none": "None"}
_DEFAULT_KERNEL_SIZE = 3  # as in the notation's `conv`


class _SingleCallConverter(TorchConverter):
    """Converts one call. Whether the layer fits its input is left to `Network`."""

    def __init__(self, input_shape: Shape, tensor_shape: Shape, is_shape_known: bool) -> None:
        Converter.__init__(self, as_3d(tensor_shape), tensor_shape, is_shape_known)
        self.input_shape = input_shape
        self._is_printout = False
        self._layer: Layer | None = None

    def append_layer(self, layer: Layer, **arrays: Array) -> None:
        if self._layer:
            raise ConvscopeError(_("it takes several layers. Paste it inside an nn.Sequential."))
        self._layer = layer

    def get_layer(self) -> Layer:
        """Return the result. A `Clip` without bounds is the identity."""
        built_layers = self.builder.built_layers[1:]
        return self._layer or (built_layers[-1].layer if built_layers else Clip())


class CallReader:
    """Converts the calls in one network's notation, with the shapes that their inputs have."""

    keywords = tuple(_TYPE_BY_KEYWORD)

    def __init__(self, text: str, input_shape: Shape | None) -> None:
        """`text` is the whole notation, in lower case, and `input_shape` is (C, H, W) if known."""
        first_rank = re.search(r"(?<!batchnorm)([12])d\b", text)
        self._is_sequence = bool(first_rank and first_rank[1] == "1")  # (C, 1, L) means (C, L)
        self._is_shape_known = input_shape is not None
        height = 1 if self._is_sequence else PLACEHOLDER_SIZE
        self._shapes = [input_shape or (1, height, PLACEHOLDER_SIZE)]

    def get_parameter_names(self, keyword: str) -> list[str] | None:
        """Return the parameters of the module that `keyword` stands for, or None if none does."""
        layer_type = _TYPE_BY_KEYWORD.get(keyword)
        return TORCH_LAYERS[layer_type].parameters.split() if layer_type else None

    def convert_call(
        self, keyword: str, tokens: Sequence[str], earlier_layers: Sequence[Layer], source: str
    ) -> Layer:
        """Return the layer for one call. Each of `tokens` is `value` or `name=value`.

        The layer reads the one named `source`, or the last of `earlier_layers`.
        """
        arguments = _bind_arguments(_TYPE_BY_KEYWORD[keyword], tokens)
        self._infer_shapes(earlier_layers)
        shape = self._shapes[get_index_by_name(earlier_layers).get(source, -1) if source else -1]
        tensor_shape = self._get_tensor_shape(arguments, shape)
        converter = _SingleCallConverter(self._shapes[0], tensor_shape, self._is_shape_known)
        arguments.get_bool("inplace", False)
        converter.convert_layer(TORCH_LAYERS[arguments.layer_type], arguments, "")
        arguments.check_consumed()
        return converter.get_layer()

    def _infer_shapes(self, layers: Sequence[Layer]) -> None:
        """Extend `_shapes` to all of `layers`. From a layer that does not fit, they are guesses."""
        for index in range(len(self._shapes) - 1, len(layers)):
            index_by_name = get_index_by_name(layers[:index]) | {"": index}
            with suppress(ConvscopeError, KeyError):
                shapes = [self._shapes[index_by_name[name]] for name in layers[index].input_names]
                self._shapes.append(layers[index].infer_output_shape(shapes))
                continue
            self._shapes.append(self._shapes[-1])
            self._is_shape_known = False

    def _get_tensor_shape(self, arguments: Arguments, shape: Shape) -> Shape:
        """Return `shape` with the number of dimensions that the module would get in PyTorch."""
        layer_type = arguments.layer_type.removeprefix("Lazy")
        if layer_type == "Linear":
            return (prod(shape),)
        if layer_type == "BatchNorm1d":
            return shape[:1]
        if layer_type.endswith("2d"):
            self._is_sequence = False
            return as_3d(shape)
        channel_count, height, width = as_3d(shape)
        is_linear_upsample = arguments.get_expression("mode") == "linear"
        if layer_type.endswith("1d") or is_linear_upsample:
            self._is_sequence = True
            height = height if self._is_shape_known else 1
            return convert_to_sequence_shape((channel_count, height, width), layer_type)
        if len(shape) == 1:
            return as_3d(shape) if layer_type == "Upsample" else shape
        return (channel_count, width) if self._is_sequence and height == 1 else shape


def _format_argument(token: str) -> str:
    """Convert a token to Python: `bias=no` becomes `bias=False`, and `3x5` becomes `(3,5)`."""
    name, separator, value = token.rpartition("=")
    value = re.sub(r"(?<=\d)x(?=\d)", ",", _CONSTANTS.get(value, value))
    return f"{name}{separator}({value})" if "," in value else f"{name}{separator}{value}"


def _bind_arguments(layer_type: str, tokens: Sequence[str]) -> Arguments:
    """Match `tokens` to the parameters. The input size may be left out, as in a lazy module."""
    for name, count in Counter(token.split("=")[0] for token in tokens if "=" in token).items():
        if count > 1:
            raise ConvscopeError(_("{word} is set twice. Keep one.").format(word=quote_text(name)))
    call = parse_call(f"{layer_type}({', '.join(map(_format_argument, tokens))})")
    parameter_names = TORCH_LAYERS[layer_type].parameters.split()
    has_output_size = bool(call.kwargs.keys() & {"out_channels", "out_features"})
    has_input_size = len(call.args) >= (1 if has_output_size or "Norm" in layer_type else 2)
    valid_names = [*parameter_names, *["bias"] * ("Norm" in layer_type)]
    for name in call.kwargs:
        if name not in valid_names and layer_type != "Identity":
            message = _("{word} is not a parameter of {layer}. {advice}")
            hint = suggest_choice(name, valid_names) if valid_names else _("It has no parameters.")
            raise ConvscopeError(
                message.format(word=quote_text(name), layer=layer_type, advice=hint)
            )
    if f"Lazy{layer_type}" in TORCH_LAYERS and not has_input_size:
        call.name = f"Lazy{layer_type}"
        parameter_names = parameter_names[1:]
        if "kernel_size" in parameter_names:
            call.kwargs.setdefault("kernel_size", _DEFAULT_KERNEL_SIZE)
    return Arguments(call, parameter_names)
