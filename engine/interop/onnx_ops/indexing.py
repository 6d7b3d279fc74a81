"""Operators that select or reorder elements, as functions of a NumPy array.

They apply to constants, to their size masks, and to the element indices of an activation.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import fits_in_budget
from convscope.engine.interop.onnx_ops.context import NodeContext
from convscope.engine.interop.tensor_view import INDEXING_BYTES


class Indexer(NamedTuple):
    apply: Callable[[Array], Array]
    indexed_axes: list[int]  # the input axes that it selects from or removes


def _parse_slice(context: NodeContext, shape: Shape) -> Indexer:
    starts = context.get_argument("starts")
    ends = context.get_argument("ends")
    steps = context.get_argument("steps", [1] * len(starts))
    axes = context.get_argument("axes", range(len(starts)))
    axes = context.normalize_axes("axes", axes, len(shape))
    slices = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # ONNX clamps a start below -size to 0. With a negative step, Python would select nothing.
        slices[axis] = slice(max(start, -shape[axis]), end, step)
    # Exporters write x[:] with an end of at least the int32 maximum.
    indexed_axes = [
        axis
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
        if start != 0 or end < 2**31 - 1 or step != 1
    ]
    return Indexer(lambda array: array[tuple(slices)], indexed_axes)


def _parse_gather(context: NodeContext, shape: Shape) -> Indexer:
    indices = context.require_constant(1)
    (axis,) = context.normalize_axes("axis", [context.get_attribute("axis", 0)], len(shape))
    if ((indices < -shape[axis]) | (indices >= shape[axis])).any():
        message = _("Axis {axis} has only {count} elements.")
        context.reject("indices", indices, message.format(axis=axis, count=shape[axis]))
    element_count = prod(shape[:axis]) * indices.size * prod(shape[axis + 1 :])
    if element_count > prod(shape) and not fits_in_budget(INDEXING_BYTES * element_count):
        message = _("The result would have {count:,} elements, which is too many.")
        context.reject("indices", indices, message.format(count=element_count))
    return Indexer(lambda array: np.asarray(array.take(indices, axis)), [axis])


def _parse_transpose(context: NodeContext, shape: Shape) -> Indexer:
    permutation = context.get_attribute("perm", range(len(shape))[::-1])
    permutation = context.normalize_axes("perm", permutation, len(shape))
    return Indexer(lambda array: array.transpose(permutation), [])


def _parse_squeeze(context: NodeContext, shape: Shape) -> Indexer:
    axes = context.get_argument("axes") or [axis for axis, size in enumerate(shape) if size == 1]
    axes = context.normalize_axes("axes", axes, len(shape))
    return Indexer(lambda array: array.squeeze(tuple(axes)), axes)


def _parse_unsqueeze(context: NodeContext, shape: Shape) -> Indexer:
    axes = np.ravel(context.get_argument("axes")).tolist()
    axes = context.normalize_axes("axes", axes, len(shape) + len(axes))
    return Indexer(lambda array: np.expand_dims(array, tuple(axes)), [])


INDEXER_PARSERS: dict[str, Callable[[NodeContext, Shape], Indexer]] = {
    "Slice": _parse_slice,
    "Gather": _parse_gather,
    "Transpose": _parse_transpose,
    "Squeeze": _parse_squeeze,
    "Unsqueeze": _parse_unsqueeze,
}
