"""From pasted code to layers, through the model builder."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import INPUT_NAME
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.notation import ParsedNetwork, format_network, parse_network
from convscope.engine.interop.source_code.arguments import Arguments, UnsupportedError
from convscope.engine.interop.source_code.converter import (
    Converter,
    LayerShapeError,
    LayerSpec,
)
from convscope.engine.interop.source_code.keras_layers import KERAS_LAYERS, KerasConverter
from convscope.engine.interop.source_code.parser import ParsedSource, parse_source
from convscope.engine.interop.source_code.torch_layers import (
    PRINTED_LAZY_LAYERS,
    TORCH_LAYERS,
    TorchConverter,
)
from convscope.engine.interop.source_code.values import Call, make_line_error
from convscope.engine.layers import Dense, Flatten, Layer, WeightedLayer


def import_source(text: str, input_shape: Shape | None = None) -> ParsedNetwork:
    """Return the network of a pasted Sequential, for an input of (C, H, W).

    Without `input_shape` or a Keras `Input`, sizes that the layers declare are not checked.
    No weight array is allocated.
    """
    source = parse_source(text)
    importer = _Importer(source)
    try:
        return importer.convert(input_shape)
    except LayerShapeError:
        # The caller's Network reports such a layer as it does for notation, and offers a fix.
        with suppress(ConvscopeError):
            parsed = importer.convert(None)
            if input_shape and _has_shape_mismatch(parsed.layers, input_shape):
                return parsed
        raise


def _has_shape_mismatch(layers: tuple[Layer, ...], input_shape: Shape) -> bool:
    try:
        Network(layers, input_shape)
    except ShapeMismatchError:
        return True
    return False


def _is_keras(source: ParsedSource) -> bool:
    """Decide by the layers' types, then by their packages, then by how they were added."""
    calls = [call for _name, call in source.layer_calls]
    for call in calls:
        if (call.short_name in KERAS_LAYERS) != (call.short_name in TORCH_LAYERS):
            return call.short_name in KERAS_LAYERS
    packages = {part for call in (source.model, *calls) for part in call.name.split(".")}
    if packages & {"torch", "nn"}:
        return False
    return source.model.uses_keras_api or bool(packages & {"keras", "layers"})


class _Importer:
    def __init__(self, source: ParsedSource) -> None:
        self._source = source
        self._is_keras = _is_keras(source)
        self._specs: Mapping[str, LayerSpec] = KERAS_LAYERS if self._is_keras else TORCH_LAYERS
        if source.is_printout and not self._is_keras:
            self._specs = TORCH_LAYERS | PRINTED_LAZY_LAYERS
        self._layer_calls = list(source.layer_calls)
        if source.model.batch_shape is not None:
            kwargs = {"batch_shape": source.model.batch_shape}
            self._layer_calls.insert(0, ("", Call(source.model.node, "Input", kwargs=kwargs)))
        for call in source.unused_calls:
            if call.short_name in self._specs:
                message = _("{code} is not in the Sequential. Add it, or remove it.")
                raise make_line_error(call.node, message)
        if not self._layer_calls:
            raise _make_empty_error()

    @contextmanager
    def _add_error_context(self, call: Call | None = None) -> Iterator[None]:
        """Add the layer to an error, and the way to open a model that cannot be pasted."""
        try:
            yield
        except ConvscopeError as error:
            message = str(error)
            if isinstance(error, UnsupportedError):
                message += " " + self._get_export_hint()
            if call:
                location = _("Line {line}, {layer}: {problem}")
                layer_type = call.short_name[:40]
                message = location.format(line=call.node.lineno, layer=layer_type, problem=message)
            raise type(error)(message) from None

    def _get_export_hint(self) -> str:
        if self._is_keras:
            return _('Or run model.export("model.onnx", format="onnx"), and open that file.')
        return _("Or use convscope.engine.from_torch(model, example).")

    def _bind_arguments(self, call: Call) -> Arguments:
        if call.short_name not in self._specs:
            message = _("{word} is not a layer that can be pasted. Remove it.")
            with self._add_error_context():
                raise UnsupportedError(message.format(word=quote_text(call.short_name)))
        with self._add_error_context(call):
            return Arguments(call, self._specs[call.short_name].parameters.split())

    def convert(self, input_shape: Shape | None) -> ParsedNetwork:
        layers = [self._bind_arguments(call) for _name, call in self._layer_calls]
        converter: Converter
        if self._is_keras:
            converter = KerasConverter(layers, input_shape)
        else:
            converter = TorchConverter(layers, input_shape, self._source.is_printout)
        calls_with_weights = set[Call]()
        for (name, call), arguments in zip(self._layer_calls, layers, strict=True):
            first_index = len(converter.builder.built_layers)
            with self._add_error_context(call):
                if call in calls_with_weights:
                    raise UnsupportedError(_("it is used twice, which would tie its weights."))
                converter.convert_layer(self._specs[call.short_name], arguments, name)
                arguments.check_consumed()
            new_layers = converter.builder.built_layers[first_index:]
            if any(isinstance(built.layer, WeightedLayer) for built in new_layers):
                calls_with_weights.add(call)
        with self._add_error_context():
            return _collect_network(converter)


def _make_empty_error() -> ConvscopeError:
    return ConvscopeError(_("The Sequential has no layer that changes its input. Add one."))


def _convert_name(scope: str) -> str:
    """Return a name that the notation accepts."""
    name = re.sub(r"[^\w.]", "_", scope.lower())[-100:].strip(".")
    return f"{name}_" if name in (INPUT_NAME, "as", "from") else name


def _collect_network(converter: Converter) -> ParsedNetwork:
    """Return the builder's layers, which form a chain."""
    built = converter.builder.built_layers
    indices = list(range(1, converter.finish() + 1))
    if not indices:
        raise _make_empty_error()
    first_types = [type(item.layer) for item in built[1:3]]
    if first_types == [Flatten, Dense] and converter.reads_input_as_vector:
        del indices[0]  # the code has no such Flatten, and Dense needs none
    layer_indices = {index: layer_index for layer_index, index in enumerate(indices, 1)}
    layers = []
    for index in indices:
        has_weights = isinstance(built[index].layer, WeightedLayer)  # found by the name in a file
        name = _convert_name(built[index].scope) if has_weights else ""
        layers.append(replace(built[index].layer, name=name))
    return ParsedNetwork(
        layers=parse_network(format_network(layers)),  # validates every setting
        input_shape=converter.stated_shape,
        constants={
            layer_indices[index]: built[index].params for index in indices if built[index].params
        },
        channels_last_axes=tuple(
            axis._replace(layer_index=layer_indices[axis.layer_index])
            for axis in converter.channels_last_axes
        ),
        notes=tuple(dict.fromkeys(converter.notes)),
    )
