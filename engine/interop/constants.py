"""Constant folding: the shape arithmetic and weight conversions that exporters leave in a graph."""

from math import prod
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.interop import import_optional
from convscope.engine.interop.onnx_graph import Node
from convscope.engine.interop.onnx_ops.context import Constant, NodeContext
from convscope.engine.interop.onnx_ops.indexing import INDEXER_PARSERS

# Each is deterministic, and takes time and memory in proportion to its inputs and outputs.
# AveragePool is charged for its windows.
_EVALUATED_OPS = frozenset(
    """
    Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape DequantizeLinear Div Equal Exp
    Expand Flatten Floor Greater GreaterOrEqual Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow
    Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round Shape Sigmoid Sign Size
    Split Sqrt Sub Sum Tile Where
    AveragePool BatchNormalization Pad Erf ReduceL2 ReduceMean Relu Softplus Tanh
    """.split()
)
FOLDABLE_OPS = _EVALUATED_OPS | {"Constant", "Identity", *INDEXER_PARSERS}
_CONSTANT_DTYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
_BYTES_PER_ELEMENT = 16  # the widest result, and one temporary array
_POOLING_COST = 100  # elements per term, because the evaluator loops over each window in Python
_MAX_SHAPE_LENGTH = 64  # shape inference is given the values of inputs up to this size


class ConstantFolder:
    """Evaluates nodes whose inputs are all constants, within the memory budget."""

    def __init__(self, opset: int) -> None:
        self._onnx = import_optional("onnx")
        self._opset = opset
        self._element_count = 0
        self._cache: dict[object, list[Constant]] = {}

    def fold(self, context: NodeContext, schema: Any, inputs: list[Constant]) -> list[Constant]:
        """Return a node's outputs. `inputs` are its inputs without the omitted ones."""
        node = context.node
        if node.op_type == "Identity":
            return inputs
        if node.op_type == "Constant":
            return [Constant(_read_literal(context))]
        # Equal nodes yield identical arrays, so a weight stays tied through a Cast or Transpose.
        attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        key = node.op_type, attributes, tuple(context.inputs), len(node.outputs)
        if key not in self._cache:
            if node.op_type in INDEXER_PARSERS:
                self._cache[key] = [self._fold_indexing(context, inputs)]
            else:
                self._cache[key] = self._fold_with_evaluator(node, schema, inputs)
        return self._cache[key]

    def _fold_indexing(self, context: NodeContext, inputs: list[Constant]) -> Constant:
        """Index the size mask as well, so that the N or C of a Shape output is static."""
        data, *arguments = inputs
        context.get_input(0)
        indexer = INDEXER_PARSERS[context.node.op_type](context, data.array.shape)
        context.check_all_read()
        array = np.asarray(indexer.apply(data.array))
        self._reserve_elements(array.size if array.base is None else 0)
        if any(argument.depends_on_size for argument in arguments):
            return Constant(array, True)
        if not data.depends_on_size:
            return Constant(array)
        return Constant(array, indexer.apply(np.broadcast_to(data.size_mask, data.array.shape)))

    def _fold_with_evaluator(
        self, node: Node, schema: Any, inputs: list[Constant]
    ) -> list[Constant]:
        names = filter(None, node.inputs)
        arrays = {name: constant.array for name, constant in zip(names, inputs, strict=True)}
        try:
            element_count = self._infer_element_count(node, schema, arrays)
            if node.op_type == "AveragePool":
                element_count *= _POOLING_COST * prod(node.attributes["kernel_shape"])
            self._reserve_elements(element_count)
            # This import takes 0.2 s, so only graphs that need it pay for it.
            evaluator_type = import_optional("onnx.reference").ReferenceEvaluator
            # Given a node outside a graph, it would ignore `opsets` and use the latest.
            graph = self._onnx.helper.make_graph([node.proto], "constant", [], [])
            evaluator = evaluator_type(graph, opsets={"": self._opset})
            with np.errstate(divide="raise", invalid="raise", over="ignore"):
                outputs = evaluator.run(node.outputs, arrays)
        except ConvscopeError, MemoryError:
            raise
        except Exception as error:  # onnx reports invalid inputs with many exception types
            message = _("cannot be evaluated on its constant inputs: {error}")
            raise ConvscopeError(message.format(error=repr(str(error)[:200]))) from None
        size_mask: Array | bool = any(constant.depends_on_size for constant in inputs)
        if node.op_type == "Cast":
            size_mask = inputs[0].size_mask
        return [Constant(np.asarray(output), size_mask) for output in outputs]

    def _infer_element_count(self, node: Node, schema: Any, arrays: dict[str, Array]) -> int:
        """Return the total size of a node's outputs, without computing them."""
        helper = self._onnx.helper
        input_types = {
            name: helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        }
        input_data = {
            name: self._onnx.numpy_helper.from_array(array)
            for name, array in arrays.items()
            if array.size <= _MAX_SHAPE_LENGTH
        }
        output_types = self._onnx.shape_inference.infer_node_outputs(
            schema,
            node.proto,
            input_types,
            input_data,
            opset_imports=[helper.make_opsetid("", self._opset)],
        )
        element_count = 0
        for name in node.outputs:
            tensor_type = output_types[name].tensor_type
            dimensions = tensor_type.shape.dim
            if not tensor_type.HasField("shape") or not all(
                dimension.HasField("dim_value") for dimension in dimensions
            ):
                raise ConvscopeError(_("has an output whose shape cannot be inferred."))
            element_count += prod(abs(dimension.dim_value) for dimension in dimensions)
        return element_count

    def _reserve_elements(self, element_count: int) -> None:
        self._element_count += element_count
        problem = _("computes {count:,} constant elements, so the model is too large.").format(
            count=element_count
        )
        check_memory(_BYTES_PER_ELEMENT * self._element_count, problem)


def _read_literal(context: NodeContext) -> Array:
    """Return the value of a Constant node."""
    arrays = [
        np.asarray(context.get_attribute(name), dtype)
        for name, dtype in _CONSTANT_DTYPES.items()
        if name in context.node.attributes
    ]
    context.check_all_read()
    if len(arrays) != 1:
        context.reject("attributes", list(context.node.attributes), _("It needs exactly one."))
    return arrays[0]
