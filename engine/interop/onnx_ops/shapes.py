"""Converters for operators that change a tensor's shape or dtype, and not its values."""

from dataclasses import replace
from functools import partial

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.interop.onnx_graph import get_dtype_name
from convscope.engine.interop.onnx_input import FLOAT_DTYPES
from convscope.engine.interop.onnx_ops.context import (
    Constant,
    Converter,
    GraphTensor,
    NodeContext,
)
from convscope.engine.interop.onnx_ops.indexing import INDEXER_PARSERS


def _convert_shape(context: NodeContext) -> Constant:
    x = context.get_activation()
    shape = np.array(context.get_batch_shape(x), np.int64)
    size_mask = np.array([axis in x.dynamic_axes for axis in range(len(shape))])
    axes = slice(context.get_attribute("start"), context.get_attribute("end"))
    return Constant(shape[axes], size_mask[axes])


def _convert_indexing(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    shape = context.get_batch_shape(x)
    indexer = INDEXER_PARSERS[context.node.op_type](context, shape)
    output_shape = indexer.apply(np.broadcast_to(False, shape)).shape
    if output_shape == shape[:1] and x.view.rank == 2:  # one output, as in logits.squeeze(1)
        columns = indexer.apply(np.broadcast_to(np.arange(shape[1]), shape))
        if not np.ptp(columns):
            return replace(x, view=x.view.rearrange(lambda indices: indices[:, columns[:1]]))
    # With a batch of one, any leading axis of length 1 can serve as the batch axis.
    if len(output_shape) < 2 or output_shape[0] != shape[0] or not all(output_shape):
        requirement = _("The result must be non-empty, and keep the batch axis and one other.")
        context.reject("output shape", output_shape, requirement)
    if shape[0] > 1:
        sample_indices = np.arange(shape[0])
        moved = indexer.apply(np.broadcast_to(sample_indices, shape[::-1]).T)
        if (sample_indices != moved.T).any():
            context.reject("batch size", shape[0], _("The batch axis must be left unchanged."))
    view = x.view.rearrange(indexer.apply)
    context.lock_size_if(x.dynamic_axes.intersection(indexer.indexed_axes))
    if context.state.is_size_locked:
        return replace(x, view=view, layout_node=context.node)

    def locate_axis(axis: int) -> int:
        """Return where a dynamic axis is in the output, by lengthening it."""
        longer_shape = [size + (index == axis) for index, size in enumerate(shape)]
        longer_output = indexer.apply(np.broadcast_to(False, longer_shape))
        return int(np.argmax(np.not_equal(longer_output.shape, output_shape)))

    dynamic_axes = [locate_axis(axis) for axis in sorted(x.dynamic_axes)]
    context.lock_size_if((np.diff(dynamic_axes) != 1).any())  # H and W were swapped or separated
    return GraphTensor(view, x.dtype, frozenset(dynamic_axes), context.node)


def _convert_gather(context: NodeContext) -> GraphTensor:
    """PyTorch exports `as_strided` as a Reshape to one axis, and a Gather of flat indices."""
    x = context.get_activation()
    if not x.is_flat:
        return _convert_indexing(context)
    indexer = INDEXER_PARSERS["Gather"](context, (x.view.size,))
    context.lock_size_if(x.dynamic_axes)
    view = x.view.rearrange(lambda indices: indexer.apply(indices[0]))
    return GraphTensor(view, x.dtype, frozenset(), context.node)


def _flatten(x: GraphTensor) -> GraphTensor:
    dynamic_axes = frozenset([1] if x.dynamic_axes else [])
    return replace(x, view=x.view.reshape((1, -1)), dynamic_axes=dynamic_axes)


def _convert_flatten(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    context.get_choice("axis", 1, (1, 1 - x.view.rank))
    return _flatten(x)


def _convert_reshape(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    shape = context.get_batch_shape(x)
    target = context.get_argument("shape")
    if context.get_attribute("allowzero", 0) and 0 in target:
        context.reject("allowzero", 1, _("An axis of length 0 is not supported."))
    sizes = [size or shape[axis] for axis, size in enumerate(target)]
    if x.view.size == 1 and sizes in ([-1], [shape[0]]):  # one output, as in logits.view(-1)
        return _flatten(x)
    if shape[0] == 1 and sizes in ([-1], [x.view.size]):
        return replace(_flatten(x), is_flat=True)
    if len(sizes) < 2 or sizes[0] not in (shape[0], -1) or sizes.count(-1) > 1 or min(sizes) < -1:
        requirement = _("It must start with the batch size, {count}, and have another axis.")
        context.reject("shape", target, requirement.format(count=shape[0]))
    view = x.view.reshape((1, *sizes[1:]))
    if sizes[1:] == [-1]:
        return _flatten(x)
    is_static = context.state.input_spec.is_static
    if is_static and view.rank == 2:
        return _flatten(x)
    # A static export spells out every size. Trailing axes that stay as they are can still vary.
    first_axis = min(x.dynamic_axes, default=len(shape))
    offset = view.rank - len(shape)
    keeps_dynamic_axes = is_static and view.shape[first_axis + offset :] == shape[first_axis:]
    context.lock_size_if(x.dynamic_axes and not keeps_dynamic_axes)
    dynamic_axes = frozenset(axis + offset for axis in x.dynamic_axes)
    return replace(x, view=view, dynamic_axes=dynamic_axes)


def _convert_expand(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    shape = context.get_batch_shape(x)
    target = context.get_argument("shape")
    output_shape = np.broadcast_shapes(shape, tuple(target))
    if len(output_shape) != len(shape) or output_shape[0] != shape[0]:
        context.reject("shape", target, _("The batch axis must be left unchanged."))
    context.lock_size_if(output_shape[2:] != shape[2:])
    return replace(x, view=context.builder.expand(x.view, output_shape), layout_node=context.node)


def _convert_split(context: NodeContext) -> list[GraphTensor]:
    x = context.get_activation()
    axis = _get_non_batch_axis(context, x, default=0)
    length = x.view.shape[axis]
    output_count = len(context.node.outputs)
    context.get_choice("num_outputs", output_count, [output_count])
    chunk_size = -(-length // output_count)
    even_sizes = [chunk_size] * (output_count - 1) + [length - chunk_size * (output_count - 1)]
    sizes = context.get_argument("split") or even_sizes
    if len(sizes) != output_count or sum(sizes) != length or min(sizes) < 1:
        requirement = _("It must have {count} positive sizes that add up to {length}.")
        context.reject("split", sizes, requirement.format(count=output_count, length=length))
    context.lock_size_if(axis in x.dynamic_axes)
    chunks = np.split(np.arange(length), np.cumsum(sizes)[:-1])
    views = [x.view.rearrange(partial(np.take, indices=chunk, axis=axis)) for chunk in chunks]
    return [replace(x, view=view, layout_node=context.node) for view in views]


def _convert_concat(context: NodeContext) -> GraphTensor:
    inputs = [context.get_activation(index) for index in range(len(context.inputs))]
    axis = _get_non_batch_axis(context, inputs[0], default=1)
    other_sizes = {(*x.view.shape[:axis], *x.view.shape[axis + 1 :]) for x in inputs}
    if len(other_sizes) > 1:
        requirement = _("The inputs must match on every other axis, but are {shapes}.")
        shapes = ", ".join(format_shape(context.get_batch_shape(x)) for x in inputs[:8])
        context.reject("axis", axis, requirement.format(shapes=shapes))
    dynamic_axes = frozenset[int]().union(*(x.dynamic_axes for x in inputs))
    context.lock_size_if(axis in dynamic_axes)
    view = context.builder.concat([x.view for x in inputs], axis)
    return GraphTensor(view, inputs[0].dtype, dynamic_axes, context.node)


def _get_non_batch_axis(context: NodeContext, x: GraphTensor, default: int) -> int:
    axis = context.get_attribute("axis", default)
    (normalized_axis,) = context.normalize_axes("axis", [axis], x.view.rank)
    if normalized_axis == 0:
        context.reject("axis", axis, _("The batch axis must be left unchanged."))
    return normalized_axis


def _convert_cast(context: NodeContext) -> GraphTensor:
    return _cast(context, "to", get_dtype_name(context.get_attribute("to")))


def _convert_cast_like(context: NodeContext) -> GraphTensor:
    target = context.get_input(1)
    assert target is not None
    dtype = target.dtype if isinstance(target, GraphTensor) else target.array.dtype.name
    return _cast(context, "target_type", dtype)


def _cast(context: NodeContext, parameter_name: str, dtype: str) -> GraphTensor:
    x = context.get_activation()
    context.ignore("saturate", "round_mode")  # they apply only to float8
    if dtype not in (*FLOAT_DTYPES, x.dtype):
        requirement = _("No layer rounds values. The supported dtypes are: {dtypes}.")
        context.reject(parameter_name, dtype, requirement.format(dtypes=", ".join(FLOAT_DTYPES)))
    return replace(x, dtype=dtype)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(INDEXER_PARSERS, _convert_indexing),
    "Cast": _convert_cast,
    "CastLike": _convert_cast_like,
    "Concat": _convert_concat,
    "Expand": _convert_expand,
    "Flatten": _convert_flatten,
    "Gather": _convert_gather,
    "Identity": NodeContext.get_activation,
    "Reshape": _convert_reshape,
    "Shape": _convert_shape,
    "Split": _convert_split,
}
