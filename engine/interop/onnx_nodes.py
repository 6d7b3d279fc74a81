"""Converts an ONNX graph, node by node, into operations of the model builder.

This is an allowlist. A node must match its operator's schema at the model's opset, and its
converter must read every attribute and input. Anything else is rejected by name and value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional
from convscope.engine.interop.builder import ModelBuilder
from convscope.engine.interop.compound_ops import describe_attention
from convscope.engine.interop.constants import FOLDABLE_OPS, ConstantFolder
from convscope.engine.interop.onnx_graph import Node, OnnxGraph
from convscope.engine.interop.onnx_input import FLOAT_DTYPES, InputSpec
from convscope.engine.interop.onnx_ops import CONVERTERS, shapes
from convscope.engine.interop.onnx_ops.context import (
    Constant,
    GraphTensor,
    ImportState,
    NodeContext,
    UnsupportedSettingError,
    Value,
    format_setting,
)
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.layers import Reshape

# A later version of an operator may change its meaning, as Softmax-13 did.
_LATEST_SUPPORTED_OPSET = 29
# Arithmetic on uint8 wraps and truncates, so only operators that copy elements accept it.
_UINT8_OPS = frozenset([*shapes.CONVERTERS, "MaxPool", "Pad", "ReduceMax"])
_CONVERSION_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError)


class ConversionResult(NamedTuple):
    last_layer_index: int
    error: str | None  # if set, the layers up to that index are only the start of the model


class GraphConverter:
    def __init__(self, graph: OnnxGraph, input_spec: InputSpec) -> None:
        self.state = ImportState(
            input_spec, ModelBuilder(input_spec.shape, ties_uniform_arrays=False)
        )
        self._graph = graph
        self._nodes = graph.get_live_nodes()
        self._consumed_names = {name for node in self._nodes for name in node.inputs if name}
        self._consumed_names.update(graph.outputs)
        self._constant_folder = ConstantFolder(graph.opset)
        view = TensorView.from_layer(0, input_spec.shape)
        if input_spec.is_channels_last:
            view = view.rearrange(lambda indices: np.moveaxis(indices, 1, -1))
        view = view.reshape((1, *input_spec.tensor_shape))
        self._values: dict[str, Value] = {}
        self._store(input_spec.name, GraphTensor(view, input_spec.dtype, input_spec.spatial_axes))

    @property
    def activation_dtypes(self) -> set[str]:
        return {value.dtype for value in self._values.values() if isinstance(value, GraphTensor)}

    def convert(self) -> ConversionResult:
        """Add the graph's layers to `state.builder`, up to the first unsupported node."""
        built_layers = self.state.builder.built_layers
        for node in self._nodes:
            try:
                self._convert_node(node)
            except ConvscopeError as error:
                reason = f"{error}{self._get_hints(node, error)}"
            except _CONVERSION_ERRORS:
                reason = self._describe_failure(node)
            else:
                continue
            layer_indices = [x.view.layer_index for x in self._get_activations(node.inputs)]
            message = _("node {name} ({kind}) {reason}")
            message = message.format(
                name=repr(node.name[:120]), kind=quote_text(node.op_type), reason=reason
            )
            if attention_node := self._find_attention():
                message = f"{describe_attention(repr(attention_node.name[:120]))} {message}"
            return ConversionResult(max(layer_indices, default=len(built_layers) - 1), message)
        try:
            return ConversionResult(self._convert_output(), None)
        except ConvscopeError as error:
            return ConversionResult(len(built_layers) - 1, str(error))

    def _find_attention(self) -> Node | None:
        """Return the first matrix product of two tensors that depend on the input's values."""
        activation_names = {self.state.input_spec.name}
        for node in self._nodes:
            activation_count = sum(name in activation_names for name in node.inputs)
            is_product = node.op_type in ("MatMul", "Einsum") and activation_count > 1
            if is_product or node.op_type.endswith("Attention"):
                return node
            if activation_count and node.op_type != "Shape":
                activation_names.update(filter(None, node.outputs))
        return None

    def _convert_output(self) -> int:
        names = self._graph.outputs
        if len(names) != 1:
            message = _("it has {count} outputs ({names}). Export it with exactly one.")
            listing = ", ".join(map(quote_text, names[:8]))
            raise ConvscopeError(message.format(count=len(names), names=listing))
        output = self._values.get(names[0])
        if not isinstance(output, GraphTensor):
            message = _("output {name} is not computed from the input's values.")
            raise ConvscopeError(message.format(name=quote_text(names[0])))
        layer_count = len(self.state.builder.built_layers)
        try:
            layer_index = self.state.builder.materialize_output(output.view)
        except ConvscopeError as error:
            message = _("output {name} {reason}").format(name=quote_text(names[0]), reason=error)
            raise ConvscopeError(message + self._describe_layouts([output])) from None
        self._lock_size_if_reshaped(layer_count, [output])
        return layer_index

    def _convert_node(self, node: Node) -> None:
        if node.op_type not in CONVERTERS and node.op_type not in FOLDABLE_OPS:
            raise ConvscopeError(_("is not a supported operator."))
        schema = _validate_node(node, self._graph.opset)
        inputs = [self._get_value(name) if name else None for name in node.inputs]
        if node.op_type == "CastLike" and isinstance(
            inputs[1], GraphTensor
        ):  # it reads only the dtype
            inputs[1] = Constant(np.zeros((), inputs[1].dtype))
        context = NodeContext(node, schema, inputs, self.state)
        activations = [value for value in inputs if isinstance(value, GraphTensor)]
        outputs: Sequence[Value]
        if not activations and node.op_type in FOLDABLE_OPS:
            constants = [value for value in inputs if isinstance(value, Constant)]
            outputs = self._constant_folder.fold(context, schema, constants)
        elif not activations:
            raise ConvscopeError(_("is not supported on constant inputs. Fold it before export."))
        elif node.op_type in CONVERTERS:
            outputs = self._run_converter(context, activations)
        else:
            raise ConvscopeError(_("is supported only on constants, and not on activations."))
        for index, name in enumerate(node.outputs):
            if index < len(outputs):
                self._store(name, outputs[index])
            elif name in self._consumed_names:
                requirement = _("Only its first output is supported.")
                raise UnsupportedSettingError(schema.outputs[index].name, name, requirement)

    def _run_converter(
        self, context: NodeContext, activations: list[GraphTensor]
    ) -> Sequence[Value]:
        node = context.node
        for x in activations:
            if x.is_flat and node.op_type != "Gather":
                requirement = _("It must have a batch axis, and at least one more.")
                context.reject("input shape", x.view.shape[1:], requirement)
            if x.dtype not in FLOAT_DTYPES and node.op_type not in _UINT8_OPS:
                context.reject("input dtype", x.dtype, _("Cast the input to float32 first."))
        self.state.builder.scope = node.scope
        layer_count = len(self.state.builder.built_layers)
        result = CONVERTERS[node.op_type](context)
        context.check_all_read()
        self._lock_size_if_reshaped(layer_count, activations)
        return [result] if isinstance(result, GraphTensor | Constant) else result

    def _lock_size_if_reshaped(self, first_index: int, inputs: list[GraphTensor]) -> None:
        """A Reshape layer has a literal shape, so one that reads a dynamic axis locks the size."""
        new_layers = self.state.builder.built_layers[first_index:]
        has_reshape = any(isinstance(built.layer, Reshape) for built in new_layers)
        if self.state.builder.is_size_locked or (
            has_reshape and any(x.dynamic_axes for x in inputs)
        ):
            self.state.is_size_locked = True

    def _store(self, name: str, value: Value) -> None:
        self._values[name] = value
        # An axis of length 1 broadcasts, squeezes and transposes as no longer one does.
        if isinstance(value, GraphTensor) and not self.state.is_size_locked:
            shape = value.view.shape
            self.state.is_size_locked = any(shape[axis] == 1 for axis in value.dynamic_axes)

    def _get_value(self, name: str) -> Value:
        """Return a tensor by name. An initializer is decoded once, so that its uses are tied."""
        if name not in self._values:
            if name not in self._graph.initializers:
                requirement = _("No earlier node or dense initializer defines it.")
                raise UnsupportedSettingError("input", name, requirement)
            self._values[name] = Constant(self._graph.read_initializer(name))
        return self._values[name]

    def _get_activations(self, names: list[str]) -> list[GraphTensor]:
        values = map(self._values.get, names)
        return [value for value in values if isinstance(value, GraphTensor)]

    def _describe_arguments(self, node: Node) -> str:
        """List a node's attributes, and its inputs by value if short or else by shape."""
        parts = [format_setting(name, value) for name, value in node.attributes.items()]
        for name in node.inputs[:8]:
            match self._values.get(name):
                case Constant(array) if array.size <= 8:
                    parts.append(format_setting(name, array))
                case Constant(array):
                    parts.append(f"{quote_text(name)}: {format_shape(array.shape)}")
                case GraphTensor(view):
                    parts.append(f"{quote_text(name)}: {format_shape(view.shape)}")
        return ", ".join(parts)

    def _describe_failure(self, node: Node) -> str:
        message = _("has no equivalent layer for these arguments: {arguments}.")
        return message.format(arguments=self._describe_arguments(node))

    def _get_hints(self, node: Node, error: ConvscopeError) -> str:
        """Return sentences about possible causes of `error` outside the node itself."""
        if node.op_type not in CONVERTERS or not self._get_activations(node.inputs):
            return ""
        is_from_builder = not isinstance(error, UnsupportedSettingError)
        hints = (
            self._describe_layouts(self._get_activations(node.inputs)) if is_from_builder else ""
        )
        input_spec = self.state.input_spec
        if not input_spec.is_static and (is_from_builder or self.state.is_size_locked):
            message = _("The input size is dynamic, and {shape} was used. --input sets another.")
            hints += " " + message.format(shape=format_shape(input_spec.shape))
        return hints

    def _describe_layouts(self, activations: list[GraphTensor]) -> str:
        """Name the node that reindexed a tensor, which fails only once a layer reads the result."""
        for x in activations:
            if node := x.layout_node:
                message = _("That tensor was last indexed by node {name} ({kind}: {arguments}).")
                arguments = self._describe_arguments(node)
                name = repr(node.name[:120])
                return " " + message.format(name=name, kind=node.op_type, arguments=arguments)
        return ""


def _validate_node(node: Node, opset: int) -> Any:
    """Check a node against its operator's schema at `opset`, and return the schema."""
    definitions = import_optional("onnx").defs
    latest_opset = definitions.onnx_opset_version()
    if not 1 <= opset <= latest_opset:
        requirement = _("Export it at opset {opset} or lower, or upgrade onnx.")
        raise UnsupportedSettingError("opset", opset, requirement.format(opset=latest_opset))
    if not definitions.has(node.op_type, opset):
        raise UnsupportedSettingError(
            "opset", opset, _("That opset does not define this operator.")
        )
    schema = definitions.get_schema(node.op_type, opset)
    if schema.since_version > _LATEST_SUPPORTED_OPSET:
        requirement = _("Export it at opset {opset} or lower.")
        raise UnsupportedSettingError(
            "opset", opset, requirement.format(opset=_LATEST_SUPPORTED_OPSET)
        )
    mismatch = _("That does not match the operator's schema at opset {opset}.").format(opset=opset)
    declarations = schema.attributes
    for attribute in node.proto.attribute:
        declaration = declarations.get(attribute.name)
        if declaration is None or int(declaration.type) != attribute.type:
            raise UnsupportedSettingError(attribute.name, node.attributes[attribute.name], mismatch)
    for name, declaration in declarations.items():
        if declaration.required and name not in node.attributes:
            raise UnsupportedSettingError(name, None, mismatch)
    if not schema.min_input <= len(node.inputs) <= schema.max_input or not all(node.inputs[:1]):
        raise UnsupportedSettingError("inputs", node.inputs, mismatch)
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        raise UnsupportedSettingError("outputs", node.outputs, mismatch)
    return schema
