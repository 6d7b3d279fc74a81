"""The symbolic value of each tensor in a traced forward pass, updated by in-place operations."""

import weakref
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.graph.weights import convert_to_array
from convscope.engine.interop import import_optional
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.interop.torch_views import locate_alias, select_elements

_MIN_FREED_BYTES = 2_000_000


@dataclass(frozen=True)
class Traced:
    """A tensor that the builder's layers compute from the model's input."""

    view: TensorView
    is_detached: bool = False  # a Detach layer is due before any operation that has gradients
    overflow: str | None = None  # describes the first of its ancestors with NaN or infinity

    @property
    def layer_index(self) -> int:
        return self.view.layer_index


@dataclass(frozen=True)
class Unsupported:
    """A tensor that no layers compute. It is an error only if the output depends on it."""

    reason: str
    layer_index: int  # of the last layer before it
    error: Exception | None = None  # what the converter raised


type Value = Traced | Unsupported


@dataclass
class _TrackedTensor:
    tensor: Any  # referenced here, so that its id and its storage are not reused
    value: Value
    version: int


def get_version(tensor: Any) -> int:
    """Return PyTorch's count of the in-place writes to `tensor` and its views."""
    return 0 if tensor.is_inference() else int(tensor._version)


def _get_storage_key(tensor: Any) -> int:
    is_strided = tensor.layout == import_optional("torch").strided
    return (is_strided and tensor.untyped_storage().data_ptr()) or id(tensor)


def _get_view_base(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


class TensorTable:
    """Maps tensors to their values. Any other tensor is a constant."""

    def __init__(self, input_node: Any) -> None:
        self._input_node = input_node  # the model's input in the autograd graph
        self._entries: dict[int, _TrackedTensor] = {}
        self._aliases: dict[int, dict[int, _TrackedTensor]] = defaultdict(
            dict
        )  # by storage, then id
        self._constants: dict[int, tuple[Any, Array]] = {}
        self._last_writes: dict[int, Unsupported] = {}  # by storage
        self._large_storages: dict[int, Any] = {}  # by key

    def free_unused_tensors(self) -> None:
        """Forget each large tensor without views that the forward pass can no longer reach."""
        for key in list(self._large_storages):
            if len(self._aliases[key]) == 1:
                ((tensor_id, entry),) = self._aliases[key].items()
                reference = weakref.ref(entry.tensor)
                entry.tensor = None
                entry.tensor = reference()  # it survives if it is referenced elsewhere
                if entry.tensor is None:
                    del self._entries[tensor_id], self._aliases[key][tensor_id]
            if not self._aliases[key]:
                reference = weakref.ref(self._large_storages.pop(key))
                if (storage := reference()) is None:  # another tensor may now get its address
                    del self._aliases[key]
                    self._last_writes.pop(key, None)
                else:
                    self._large_storages[key] = storage

    def set_value(self, tensor: Any, value: Value) -> None:
        entry = self._entries.setdefault(id(tensor), _TrackedTensor(tensor, value, 0))
        entry.value = value
        entry.version = get_version(tensor)
        self._aliases[_get_storage_key(tensor)][id(tensor)] = entry
        if _get_storage_key(tensor) != id(tensor) and tensor.nbytes >= _MIN_FREED_BYTES:
            self._large_storages[_get_storage_key(tensor)] = tensor.untyped_storage()

    def get_value(self, tensor: Any, layer_index: int) -> Value | None:
        """Return the value of `tensor`, or None for a constant.

        `layer_index` is the last layer so far, for a tensor whose origin was not traced.
        """
        entry = self._entries.get(id(tensor))
        storage_key = _get_storage_key(tensor)
        if isinstance(
            tensor.grad_fn, import_optional("torch").autograd.function.BackwardCFunction
        ) and (entry or self._depends_on_input(tensor)):
            message = _("{name} is a custom autograd.Function. Use built-in functions instead.")
            name = type(tensor.grad_fn).__name__.removesuffix("Backward")
            return Unsupported(message.format(name=name), layer_index)
        if entry and entry.version == get_version(tensor):
            return entry.value
        if not entry and storage_key in self._last_writes:
            return self._last_writes[storage_key]
        if storage_key in self._aliases or self._depends_on_input(tensor):
            message = _(
                "A tensor of shape {shape} comes from TorchScript, an extension or another thread, "
                "which cannot be traced. Compute it with PyTorch's Python functions."
            )
            return Unsupported(message.format(shape=tuple(tensor.shape)), layer_index)
        return None

    def _depends_on_input(self, tensor: Any) -> bool:
        pending = [tensor.grad_fn]
        visited = {None}
        while pending:
            if (node := pending.pop()) not in visited:
                visited.add(node)
                pending.extend(parent for parent, _index in node.next_functions)
        return self._input_node is not None and self._input_node in visited

    def get_constant(self, tensor: Any) -> Array:
        """Return `tensor` as an array: the same object until it changes, so that ties are kept."""
        array = convert_to_array(tensor)
        cached = self._constants.get(id(tensor))
        if cached is None or not np.array_equal(cached[1], array):
            cached = self._constants[id(tensor)] = tensor, array
        return cached[1]

    def record_write(self, target: Any, value: Value, location: str) -> None:
        """Give `target` its value after an in-place operation, and update its aliases.

        An alias that is only partly overwritten, or that autograd does not link to `target`,
        becomes unsupported. `location` names the operation.
        """
        message = _(
            "{location}: an in-place operation on a slice or an alias changes another tensor that "
            "is used later. Use the out-of-place form, and torch.cat to join slices."
        )
        stale = Unsupported(message.format(location=location), value.layer_index)
        storage_key = _get_storage_key(target)
        self._last_writes[storage_key] = value if isinstance(value, Unsupported) else stale
        for entry in self._aliases[storage_key].values():
            alias = entry.tensor
            entry.version = get_version(alias)
            if alias is target or isinstance(entry.value, Unsupported):
                continue
            if alias.dtype != target.dtype:
                entry.value = stale
                continue
            indices = locate_alias(alias, target)
            if (indices < 0).all():
                continue
            is_linked = _get_view_base(alias) is _get_view_base(target)
            if isinstance(value, Unsupported):
                entry.value = value
            elif is_linked and (indices >= 0).all() and not entry.value.is_detached:
                entry.value = replace(value, view=select_elements(value.view, indices, alias.shape))
            else:
                entry.value = replace(stale, layer_index=entry.value.layer_index)
        self.set_value(target, value)
