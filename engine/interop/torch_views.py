"""PyTorch functions that only select or reorder elements, and tensors that share memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional
from convscope.engine.interop.builder import ModelBuilder
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.interop.torch_arguments import (
    build_argument_error,
    build_call_error,
    format_arguments,
)
from convscope.engine.interop.torch_functions import FunctionCall, iter_tensors

_RESHAPE_FUNCTIONS = frozenset("view view_as reshape reshape_as".split())
_EXPAND_FUNCTIONS = frozenset("expand expand_as broadcast_to".split())
_PERMUTE_FUNCTIONS = frozenset("permute transpose swapaxes movedim moveaxis".split())
# PyTorch applies these to a tensor of element indices, and so consumes every argument itself.
_INDEXING_FUNCTIONS = _PERMUTE_FUNCTIONS | frozenset(
    "getitem flatten unflatten squeeze unsqueeze chunk split tensor_split narrow select "
    "index_select unbind flip roll channel_shuffle repeat repeat_interleave tile".split()
)
VIEW_FUNCTIONS = _RESHAPE_FUNCTIONS | _EXPAND_FUNCTIONS | _INDEXING_FUNCTIONS


def add_batch_axis(shape: Sequence[int]) -> Shape:
    """Return the shape of the view for a tensor, which may have lost its batch axis of size 1."""
    return tuple(shape) if len(shape) > 1 and shape[0] == 1 else (1, *(shape or (1,)))


def convert_view(builder: ModelBuilder, call: FunctionCall, view: TensorView) -> list[TensorView]:
    """Return a view for each result of `call`, whose first argument is the tensor for `view`."""
    try:
        if call.name in _INDEXING_FUNCTIONS:
            return _convert_indexing(call, view)
        sizes = _get_sizes(call)
        if call.name in _EXPAND_FUNCTIONS:
            return [builder.expand(view, tuple(map(abs, sizes)))]
        has_batch_axis = len(sizes) > 1 and sizes[0] == -1
        return [view.reshape(sizes if has_batch_axis else add_batch_axis(sizes))]
    except ConvscopeError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise build_call_error(format_arguments(call.args, call.kwargs), error) from None


def is_size_independent(call: FunctionCall, view: TensorView) -> bool:
    """Return whether the layers for this transform of `view` are the same at any input size."""
    if call.name in _RESHAPE_FUNCTIONS:
        return not call.name.endswith("_as") and _get_sizes(call) == [1, -1]
    if call.name in _PERMUTE_FUNCTIONS:  # moving an axis of size 1 is lost in the element indices
        return 1 not in view.shape[1:]
    return call.name in ("flatten", "unsqueeze", "channel_shuffle")


def _get_sizes(call: FunctionCall) -> list[int]:
    """Return the target shape, which is given as integers, as a sequence or as a tensor's."""
    arguments = [*call.args[1:], *call.kwargs.values()]
    if call.name.endswith("_as"):
        return list(arguments[0].shape)
    if isinstance(arguments[0], import_optional("torch").dtype):
        raise build_argument_error("dtype", arguments[0], _("Remove the argument."))
    return list(map(int, arguments[0] if isinstance(arguments[0], Sequence) else arguments))


def _convert_indexing(call: FunctionCall, view: TensorView) -> list[TensorView]:
    tensor, *args = call.args
    torch = import_optional("torch")

    def apply_function(array: Array) -> list[Array]:
        result = call.function(torch.tensor(array.reshape(tensor.shape)), *args, **call.kwargs)
        return [part.numpy().reshape(add_batch_axis(part.shape)) for part in iter_tensors(result)]

    def convert_part(index: int) -> TensorView:
        return view.rearrange(lambda array: apply_function(array)[index])

    return [convert_part(index) for index in range(len(apply_function(view.flat_indices)))]


def _get_storage_offsets(tensor: Any) -> Array:
    """Return the offset of each element in the tensor's storage, in row-major order."""
    offsets = np.array(tensor.storage_offset())
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride)
    return offsets.ravel()


def locate_alias(alias: Any, target: Any) -> Array:
    """Return the flat index in `target` of each element of `alias`, or -1 if it is not there.

    The two tensors share one storage and one dtype.
    """
    indices = np.full(target.untyped_storage().nbytes() // target.element_size(), -1)
    indices[_get_storage_offsets(target)] = np.arange(target.numel())
    return np.asarray(indices[_get_storage_offsets(alias)])


def select_elements(view: TensorView, indices: Array, shape: Sequence[int]) -> TensorView:
    """Return the view for a tensor of `shape` that has the elements of `view` at flat `indices`."""
    return view.rearrange(lambda array: array.ravel()[indices].reshape(add_batch_axis(shape)))
