"""What a converter receives: one node's inputs and attributes, with a record of those it read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import ModelBuilder
from convscope.engine.interop.onnx_graph import Node, promote_to_float32
from convscope.engine.interop.onnx_input import InputSpec
from convscope.engine.interop.tensor_view import TensorView


@dataclass(frozen=True, eq=False)
class GraphTensor:
    """A tensor that is computed from the input's values."""

    view: TensorView
    dtype: str
    dynamic_axes: frozenset[int]  # the axes whose length depends on the input size
    layout_node: Node | None = None  # the last node to reindex it since a layer produced it
    is_flat: bool = False  # it has one axis and no batch axis, whereas `view` is (1, size)


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor that is known at import time."""

    array: Array
    size_mask: Array | bool = False  # true for the elements that depend on the input size

    @property
    def depends_on_size(self) -> bool:
        return bool(np.any(self.size_mask))


type Value = GraphTensor | Constant
type Converter = Callable[[NodeContext], Value | Sequence[Value]]


@dataclass
class ImportState:
    """The state that all nodes of one import share."""

    input_spec: InputSpec
    builder: ModelBuilder
    is_size_locked: bool = False  # some layer is valid only at `input_spec.shape`
    _derived_arrays: dict[tuple[int, object], tuple[Array, Array]] = field(default_factory=dict)

    def derive_array(self, array: Array, key: object, convert: Callable[[Array], Array]) -> Array:
        """Return `convert(array)`, cached by `key`, since the builder ties weights by identity."""
        cache_key = id(array), key
        if cache_key not in self._derived_arrays:
            # The entry references `array`, so that its id is not reused.
            self._derived_arrays[cache_key] = array, convert(array)
        return self._derived_arrays[cache_key][1]


class NodeContext:
    def __init__(
        self, node: Node, schema: Any, inputs: list[Value | None], state: ImportState
    ) -> None:
        self.node = node
        self.inputs = inputs
        self.state = state
        self.builder = state.builder
        self.version: int = schema.since_version  # of the operator, at the model's opset
        self._input_names: list[str] = [parameter.name for parameter in schema.inputs]
        self._unread_attributes = dict(node.attributes)
        self._unread_inputs = {index for index, value in enumerate(inputs) if value is not None}

    def get_attribute(self, name: str, default: Any = None) -> Any:
        self._unread_attributes.pop(name, None)
        return self.node.attributes.get(name, default)

    def get_choice(self, name: str, default: Any, choices: Iterable[Any]) -> Any:
        """Return an attribute, and reject a value that is not among `choices`."""
        value = self.get_attribute(name, default)
        if value not in choices:
            message = _("The supported values are: {values}.")
            self.reject(name, value, message.format(values=", ".join(map(repr, choices))))
        return value

    def get_input(self, index: int) -> Value | None:
        self._unread_inputs.discard(index)
        return self.inputs[index] if index < len(self.inputs) else None

    def get_inputs(self) -> list[Value]:
        """Return all inputs of a variadic operator."""
        self._unread_inputs.clear()
        return [value for value in self.inputs if value is not None]

    def get_activation(self, index: int = 0) -> GraphTensor:
        """Return the node's input `index`, or reject it unless it depends on the model's input."""
        value = self.get_input(index)
        if not isinstance(value, GraphTensor):
            self.reject_input(index, _("It must be computed from the model's input."))
        return value

    def get_constant(self, index: int) -> Array | None:
        """Return a constant input, in at least float32 if it is a float, or None if omitted."""
        value = self.get_input(index)
        if value is None:
            return None
        if not isinstance(value, Constant):
            self.reject_input(index, _("It must be a constant."))
        self.lock_size_if(value.depends_on_size)
        return self.state.derive_array(value.array, "float32", promote_to_float32)

    def require_constant(self, index: int) -> Array:
        """Return the node's input `index` in its ONNX shape, or reject it unless it is constant."""
        array = self.get_constant(index)
        if array is None:
            self.reject_input(index, _("It must be a constant."))
        return array

    def get_argument(self, name: str, default: Any = None) -> Any:
        """Return, as a Python value, what is an attribute in some opsets and an input in others."""
        if name not in self._input_names:
            return self.get_attribute(name, default)
        array = self.get_constant(self._input_names.index(name))
        return default if array is None else array.tolist()

    def get_batch_shape(self, activation: GraphTensor) -> Shape:
        """Return a tensor's shape as the graph sees it, with the declared batch size."""
        return self.state.input_spec.batch_size, *activation.view.shape[1:]

    def normalize_axes(self, name: str, axes: Sequence[int], rank: int) -> list[int]:
        """Return `axes` as non-negative indices, and reject duplicates or any out of range."""
        normalized = [axis % rank for axis in axes if -rank <= axis < rank]
        if len(set(normalized)) != len(axes):
            message = _("Axes must be distinct, and valid for rank {rank}.")
            self.reject(name, axes[0] if name == "axis" else axes, message.format(rank=rank))
        return normalized

    def lock_size_if(self, condition: object) -> None:
        """Record that the layers for this node are valid only at the current input size."""
        if condition:
            self.state.is_size_locked = True

    def ignore(self, *names: str) -> None:
        """Mark as read the attributes or inputs that cannot affect the result."""
        for name in names:
            self.get_attribute(name)
            if name in self._input_names:
                self.get_input(self._input_names.index(name))

    def check_all_read(self) -> None:
        for name, value in self._unread_attributes.items():
            self.reject(name, value, _("This attribute is not supported."))
        for index in self._unread_inputs:
            self.reject_input(index, _("This input is not supported."))

    def reject(self, name: str, value: object, requirement: str) -> NoReturn:
        raise UnsupportedSettingError(name, value, requirement)

    def reject_input(self, index: int, requirement: str) -> NoReturn:
        name = self._input_names[min(index, len(self._input_names) - 1)]
        self.reject(name, "".join(self.node.inputs[index : index + 1]), requirement)


class UnsupportedSettingError(ConvscopeError):
    """Names an attribute or input and its value. The message follows the node's name."""

    def __init__(self, name: str, value: object, requirement: str) -> None:
        message = _("has {setting}. {requirement}")
        setting = format_setting(name, value)
        super().__init__(message.format(setting=setting, requirement=requirement))


def format_setting(name: str, value: object) -> str:
    """Return `name=value`, truncated and with control characters escaped."""
    if isinstance(value, np.ndarray):
        value = value.ravel()[:16].tolist() if value.ndim else value.item()
    text = quote_text(value) if isinstance(value, str) else repr(value)
    return f"{quote_text(name)[1:-1]}={text if len(text) <= 80 else text[:77] + '...'}"


def to_shortest_float(value: float) -> float:
    """Return the shortest decimal that rounds to the same float32: 0.1 for 0.10000000149."""
    return float(str(np.float32(value)))
