"""An ONNX file's nodes, initializers and metadata, as plain Python and NumPy values."""

import copy
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convscope.engine.core.arrays import MIN_COMPACT_ELEMENTS, Array, freeze_array
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.files.disk import convert_parser_errors
from convscope.engine.interop import import_optional
from convscope.engine.interop.onnx_wire import read_without_data
from convscope.engine.interop.outputs import OutputChoiceError, select_output_name
from convscope.engine.interop.parameter_names import strip_wrapper_names

_DEFAULT_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str  # prefixed by its domain unless that is the default
    inputs: list[str]  # an omitted optional input or output is ""
    outputs: list[str]
    attributes: dict[str, Any]
    scope: str  # the name of the module that the node was exported from
    proto: Any


class GraphInput(NamedTuple):
    name: str
    dimensions: tuple[int, ...]  # 0 for a dynamic dimension
    dtype: str


class OnnxGraph:
    """A parsed ONNX model. Initializers are decoded on demand."""

    def __init__(self, path: Path) -> None:
        self._onnx = import_optional("onnx")
        self._directory = str(path.parent)
        self._path = path
        self._arrays: dict[str, Array] = {}
        with convert_parser_errors(_make_corrupt_error):
            contents, data_spans = read_without_data(path)
            self.model = self._onnx.load_model_from_string(contents)
            graph = self.model.graph
            spans = {tensor.name: data_spans.get(n) for n, tensor in enumerate(graph.initializer)}
            # The large initializers, whose data is not in `model`.
            self.data_spans = {name: span for name, span in spans.items() if span}
            self.initializers = {tensor.name: tensor for tensor in graph.initializer}
            self.nodes = [self._parse_node(node, index) for index, node in enumerate(graph.node, 1)]
            self.opset: int = max(
                entry.version
                for entry in self.model.opset_import
                if entry.domain in _DEFAULT_DOMAINS
            )
            self.inputs = [
                _parse_input(value) for value in graph.input if value.name not in self.initializers
            ]
        self.outputs: list[str] = [value.name for value in graph.output]

    def _parse_node(self, proto: Any, index: int) -> Node:
        attributes = {}
        for attribute in proto.attribute:
            value = self._onnx.helper.get_attribute_value(attribute)
            if attribute.type == attribute.TENSOR:
                value = self._decode_tensor(value)
            elif attribute.type == attribute.STRING:
                value = value.decode(errors="replace")
            attributes[attribute.name] = value
        prefix = "" if proto.domain in _DEFAULT_DOMAINS else f"{proto.domain}."
        return Node(
            name=proto.name or f"#{index}",
            op_type=prefix + proto.op_type,
            inputs=list(proto.input),
            outputs=list(proto.output),
            attributes=attributes,
            scope=strip_wrapper_names(_get_scope(proto)),
            proto=proto,
        )

    def select_output(self, key: str | None) -> None:
        """Keep one output, and only the nodes and inputs that it depends on.

        `key` is an output's index or name, or the name of an intermediate tensor.
        """
        if key is None:
            if len(self.outputs) > 1:
                values = self.model.graph.output
                raise OutputChoiceError({value.name: _describe_shape(value) for value in values})
            return
        is_tensor_name = bool(key) and any(key in node.outputs for node in self.nodes)
        # Old exporters name tensors by number, so an output's index takes precedence.
        is_index = key not in self.outputs and key in map(str, range(len(self.outputs)))
        if is_index or not is_tensor_name:
            key = select_output_name(self.outputs, key)
        self.outputs = [key]
        self.nodes = self.get_live_nodes()
        used_names = {name for node in self.nodes for name in node.inputs}
        self.inputs = [value for value in self.inputs if value.name in used_names] or self.inputs

    def get_live_nodes(self) -> list[Node]:
        """Return the nodes that the graph's outputs depend on, in execution order."""
        required_names = set(self.outputs)
        live_nodes = []
        for node in reversed(self.nodes):
            if required_names.intersection(filter(None, node.outputs)):
                live_nodes.append(node)
                required_names.update(node.inputs)
                if node.op_type in ("If", "Loop", "Scan"):  # a subgraph can read any earlier tensor
                    required_names.update(name for other in self.nodes for name in other.outputs)
        return live_nodes[::-1]

    def read_tensor(self, name: str) -> Array:
        """Return an initializer, after `promote_to_float32`."""
        return promote_to_float32(self.read_initializer(name))

    def read_initializer(self, name: str) -> Array:
        """Return an initializer in its stored dtype."""
        if name not in self._arrays:
            tensor = self.initializers[name]
            self._arrays[name] = freeze_array(
                self._decode_tensor(tensor, self.data_spans.get(name))
            )
        return self._arrays[name]

    def check_weight_size(self) -> None:
        """Raise TooLargeError if the initializers exceed the memory budget. None is read."""
        byte_count = sum(map(self._count_bytes, self.initializers.values()))
        check_memory(byte_count, _("the model is too large."))

    def _count_bytes(self, tensor: Any) -> int:
        """Return a tensor's size once it is decoded. Narrow dtypes but float16 become float32."""
        item_size = {"float16": 2, "float64": 8, "int64": 8}.get(
            get_dtype_name(tensor.data_type), 4
        )
        return item_size * abs(prod(map(int, tensor.dims)))

    def _decode_tensor(self, tensor: Any, data_span: slice | None = None) -> Array:
        check_memory(self._count_bytes(tensor), _("a tensor is too large."))
        external_data = {entry.key: entry.value for entry in tensor.external_data}

        def make_error() -> ConvscopeError:
            if not external_data:
                return _make_corrupt_error()
            message = _(
                "its external data file, {name}, must be complete and in the same directory."
            )
            return ConvscopeError(message.format(name=external_data.get("location")))

        with convert_parser_errors(make_error):
            if external_data:
                data_path = Path(self._directory, external_data["location"])
                if not data_path.is_file():
                    raise make_error()
                # Without a length, onnx reads to the end of the file.
                byte_count = int(external_data.get("length") or data_path.stat().st_size)
                check_memory(byte_count, _("a tensor is too large."))
            if data_span or external_data:  # onnx would keep the data in the model
                tensor = copy.copy(tensor)
            if data_span and not external_data:
                with self._path.open("rb") as file:
                    file.seek(data_span.start)
                    data = file.read(data_span.stop - data_span.start)
                if (dtype := get_dtype_name(tensor.data_type)) in ("float16", "float32"):
                    return np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).reshape(
                        tensor.dims
                    )
                tensor.raw_data = data
            # onnx rejects external data outside the model's directory.
            return np.asarray(self._onnx.numpy_helper.to_array(tensor, self._directory))

    @property
    def is_convscope_export(self) -> bool:
        return bool(self.model.producer_name == "convscope")

    def get_metadata(self, key: str) -> object:
        """Return the JSON value under `key` in `metadata_props`, or None."""
        with suppress(ValueError, RecursionError, StopIteration):
            entries = self.model.metadata_props
            return json.loads(next(entry.value for entry in entries if entry.key == key))
        return None


def promote_to_float32(array: Array) -> Array:
    """Convert float16, bfloat16 and float8 to float32, except for a large float16 weight."""
    if array.dtype == np.float16 and array.size >= MIN_COMPACT_ELEMENTS:
        return array
    is_narrow_float = "float" in array.dtype.name and array.itemsize < 4
    return array.astype(np.float32) if is_narrow_float else array


def get_dtype_name(element_type: int) -> str:
    """Return the NumPy name of a `TensorProto.DataType`, or its number if it has none."""
    try:
        return str(import_optional("onnx").helper.tensor_dtype_to_np_dtype(element_type).name)
    except KeyError:
        return quote_text(element_type)


def _parse_input(value: Any) -> GraphInput:
    tensor_type = value.type.tensor_type
    # Some exporters write a dynamic dimension as -1.
    dimensions = tuple(max(dimension.dim_value, 0) for dimension in tensor_type.shape.dim)
    return GraphInput(value.name, dimensions, get_dtype_name(tensor_type.elem_type))


def _get_scope(proto: Any) -> str:
    if proto.op_type == "Conv" and "".join(proto.input[1:2]).endswith(".weight"):
        return str(proto.input[1].removesuffix(".weight"))  # even with a batch norm folded in
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # ['', 'layer1', 'layer1.0', 'add']
            return str(["", "", *re.findall(r"'([^']*)'", entry.value)][-2])
    *path, _op_type = proto.name.split("/")
    if not proto.name.startswith("/"):  # Keras: model/conv2d/BiasAdd
        return str(["", *(part for part in path if part not in ("batchnorm", "moments"))][-1])
    # PyTorch's TorchScript exporter: /layer1/layer1.0/conv1/Conv
    pairs = zip(path[1:], [*path[2:], ""], strict=False)
    return ".".join(parent for parent, child in pairs if not child.startswith(f"{parent}."))


def _describe_shape(value: Any) -> str:
    """Return a ValueInfoProto's shape without the batch axis, with `?` for a dynamic size."""
    dimensions = value.type.tensor_type.shape.dim
    return "x".join(str(size.dim_value or "?") for size in dimensions[1:] or dimensions) or "?"


def _make_corrupt_error() -> ConvscopeError:
    return ConvscopeError(_("it is corrupt, or is not an ONNX model. Export it again."))
