"""Converters for the normalizations that take their statistics from each sample."""

from dataclasses import replace

import numpy as np

from convscope.engine.core.arrays import Array, Shape, as_3d
from convscope.engine.interop.onnx_ops.context import (
    Converter,
    GraphTensor,
    NodeContext,
    to_shortest_float,
)
from convscope.engine.interop.onnx_ops.windows import get_spatial_input
from convscope.engine.interop.reductions import (
    apply_layer_norm,
    apply_local_response_norm,
    apply_rms_norm,
)
from convscope.engine.layers import GroupNorm, InstanceNorm


def _read_epsilon(context: NodeContext) -> float:
    context.ignore("stash_type")  # the precision of the statistics
    return to_shortest_float(context.get_attribute("epsilon", 1e-5))


def _read_normalized_axes(context: NodeContext, x: GraphTensor) -> range:
    axis = context.get_attribute("axis", -1)
    context.get_choice("axis", axis, [*range(1, x.view.rank), *range(1 - x.view.rank, 0)])
    axes = range(axis % x.view.rank, x.view.rank)
    context.lock_size_if(x.dynamic_axes.intersection(axes))
    return axes


def _read_array(context: NodeContext, index: int, shape: Shape) -> Array | None:
    """Return the optional input `index`, broadcast to `shape`."""
    array = context.get_constant(index)
    if array is None or array.shape == shape:
        return array
    return context.state.derive_array(
        array, shape, lambda values: np.broadcast_to(values, (1, 1, 1, *shape))[0, 0, 0].copy()
    )


def _convert_layer_norm(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    shape = x.view.shape[_read_normalized_axes(context, x).start :]
    weight, bias = (_read_array(context, index, shape) for index in (1, 2))
    if _is_identity(weight, bias) and len(shape) > 1:
        weight = bias = None
    view = apply_layer_norm(context.builder, x.view, shape, weight, bias, _read_epsilon(context))
    return replace(x, view=view)


def _convert_rms_norm(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    axes = _read_normalized_axes(context, x)
    weight = context.require_constant(1)
    view = apply_rms_norm(context.builder, x.view, axes, weight, _read_epsilon(context))
    return replace(x, view=view)


def _is_identity(weight: Array | None, bias: Array | None) -> bool:
    """Exporters write ones and zeros for a normalization that has no parameters."""
    return bool(np.all(weight == 1) and not np.any(bias))


def _convert_instance_norm(context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    builder = context.builder
    epsilon = _read_epsilon(context)
    weight, bias = (context.require_constant(index) for index in (1, 2))
    if not _is_identity(weight, bias):
        layer = InstanceNorm(epsilon, train="all")
        return replace(x, view=builder.apply_layer(layer, x.view, weight=weight, bias=bias))
    # PyTorch exports a group norm as a reshape to (N, groups, -1) and an instance norm.
    shape = as_3d(builder.get_source_shape(x.view))
    group_count = x.view.shape[1]
    is_reshaped = x.view.rank == 3 and x.view.shape[1:] != shape[::2]
    if is_reshaped and x.view.is_contiguous(shape) and shape[0] % group_count == 0:
        feature_maps = x.view.reshape((1, *shape))
        view = builder.apply_layer(GroupNorm(group_count, epsilon, train="none"), feature_maps)
        return replace(x, view=view.reshape(x.view.shape))
    return replace(x, view=builder.apply_layer(InstanceNorm(epsilon), x.view))


def _convert_group_norm(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    layer = GroupNorm(context.get_attribute("num_groups"), _read_epsilon(context))
    weight, bias = (context.require_constant(index) for index in (1, 2))
    if context.version < 21:  # it has one weight and one bias for each group
        weight, bias = (array.repeat(x.view.shape[1] // len(array)) for array in (weight, bias))
    return replace(x, view=context.builder.apply_layer(layer, x.view, weight=weight, bias=bias))


def _convert_local_response_norm(context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    alpha, beta, bias = (
        to_shortest_float(context.get_attribute(name, default))
        for name, default in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    size = context.get_attribute("size")
    return replace(
        x, view=apply_local_response_norm(context.builder, x.view, size, alpha, beta, bias)
    )


CONVERTERS: dict[str, Converter] = {
    "GroupNormalization": _convert_group_norm,
    "InstanceNormalization": _convert_instance_norm,
    "LRN": _convert_local_response_norm,
    "LayerNormalization": _convert_layer_norm,
    "RMSNormalization": _convert_rms_norm,
}
