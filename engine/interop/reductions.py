"""Reductions and normalizations of an imported tensor, as operations of the model builder."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Literal

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import ModelBuilder, normalize_axis, to_pair
from convscope.engine.interop.compound_ops import apply_padding
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.layers import (
    AvgPool,
    ChannelMax,
    ChannelMean,
    InstanceNorm,
    LayerNorm,
    MaxPool,
    Pow,
)

type Reduction = Literal["mean", "max", "min", "sum", "l1", "l2", "var"]
_MAX_ADDED_SLICES = 8  # a sum of so many stacked feature maps is shown as `add` layers


def get_train_setting(has_weight: bool, has_bias: bool) -> str:
    """Return the `train` setting of a normalization layer that has these parameters."""
    return ("none", "bias", "weight", "all")[2 * has_weight + has_bias]


def reduce_axes(
    builder: ModelBuilder,
    reduction: Reduction,
    view: TensorView,
    axes: Sequence[int],
    keep_dims: bool,
) -> TensorView:
    """Reduce `view` over `axes`, which exclude the batch. `var` is the biased variance."""
    reduced_axes = sorted({normalize_axis(axis, view) for axis in axes})
    if reduced_axes[:1] in ([], [0]):
        message = _("has axes={axes}, which includes the batch axis. Reduce each sample alone.")
        raise ConvscopeError(message.format(axes=list(axes)))
    result = _reduce(builder, reduction, view, reduced_axes)
    if keep_dims:
        return result
    sizes = [size for axis, size in enumerate(view.shape) if axis not in reduced_axes]
    return result.reshape(sizes if sizes[1:] else (1, 1))


def _reduce(
    builder: ModelBuilder, reduction: Reduction, view: TensorView, axes: list[int]
) -> TensorView:
    """Return the result with size 1 along each of `axes`."""
    count = prod(view.shape[axis] for axis in axes)
    is_stack = view.rank > 4 and len(axes) == 1 and axes[0] < view.rank - 2
    match reduction:
        case "min":
            return _reduce(builder, "max", view.scale_and_shift(-1), axes).scale_and_shift(-1)
        case "l1":
            return _reduce(builder, "sum", builder.apply_elementwise("abs", view), axes)
        case "l2":
            total = _reduce(builder, "sum", builder.apply_elementwise(Pow(2), view), axes)
            return builder.apply_elementwise(Pow(0.5), total)
        case "var":
            centered = builder.apply_binary_op("-", view, _reduce(builder, "mean", view, axes))
            return _reduce(builder, "mean", builder.apply_elementwise(Pow(2), centered), axes)
        case "sum" | "mean" if is_stack and count <= _MAX_ADDED_SLICES:
            slices = [
                view.rearrange(partial(np.take, indices=[index], axis=axes[0]))
                for index in range(count)
            ]
            total = reduce(partial(builder.apply_binary_op, "+"), slices)
            return total if reduction == "sum" else total.scale_and_shift(1 / count)
        case "sum":
            builder.is_size_locked |= axes != [builder.get_channel_axis(view)]
            return _reduce(builder, "mean", view, axes).scale_and_shift(count)
    return _pool_axes(builder, reduction, view, axes)


def _pool_axes(
    builder: ModelBuilder, reduction: Literal["mean", "max"], view: TensorView, axes: list[int]
) -> TensorView:
    channel_pool = ChannelMean() if reduction == "mean" else ChannelMax()
    result_shape = [1 if axis in axes else size for axis, size in enumerate(view.shape)]
    if view.rank > 4:
        if axes == list(range(axes[0], view.rank)) and len(axes) > 1:
            groups = view.reshape((1, prod(view.shape[: axes[0]]), -1, view.shape[-1]))
            return builder.reduce_spatial(reduction, groups, [2, 3], True).reshape(result_shape)
        for axis in axes:
            view = builder.apply_along_axis(channel_pool, view, axis)
        return view
    channel_axis = builder.get_channel_axis(view)
    spatial_axes = [axis for axis in range(1, view.rank) if axis != channel_axis]
    if spatial_axes and set(spatial_axes) <= set(axes):
        view = builder.reduce_spatial(reduction, view, spatial_axes, True)
    elif set(spatial_axes) & set(axes):
        builder.is_size_locked = True
        size = to_pair([view.shape[axis] // result_shape[axis] for axis in spatial_axes])
        layer = AvgPool(size) if reduction == "mean" else MaxPool(size)
        view = builder.apply_along_axis(layer, view, channel_axis)
    if channel_axis in axes:
        view = builder.apply_along_axis(channel_pool, view, channel_axis)
    return view


def apply_layer_norm(
    builder: ModelBuilder,
    view: TensorView,
    normalized_shape: Shape,
    weight: Array | None,
    bias: Array | None,
    eps: float,
) -> TensorView:
    """Normalize over the last axes, whose sizes are `normalized_shape`, as `F.layer_norm` does."""
    layer = LayerNorm(eps, train=get_train_setting(weight is not None, bias is not None))
    if len(normalized_shape) == 1:
        return builder.apply_along_axis(layer, view, -1, weight=weight, bias=bias)
    if prod(normalized_shape) == view.size:  # each element has its own gamma and beta
        builder.is_size_locked = True
        weight, bias = (None if array is None else array.ravel() for array in (weight, bias))
        vector = builder.apply_layer(layer, view.reshape((1, -1)), weight=weight, bias=bias)
        return vector.reshape(view.shape)
    if layer.train == "none" and len(normalized_shape) == view.rank - 2:
        return builder.apply_layer(InstanceNorm(eps), view)
    message = _(
        "has normalized_shape={sizes} on a tensor of shape {shape}. Normalize the channels, or "
        "the whole sample."
    )
    raise ConvscopeError(message.format(sizes=normalized_shape, shape=view.shape))


def apply_rms_norm(
    builder: ModelBuilder, view: TensorView, axes: Sequence[int], weight: Array | None, eps: float
) -> TensorView:
    """Return x / sqrt(mean(x ** 2) + eps) * weight, with the mean over `axes`."""
    squares = builder.apply_elementwise(Pow(2), view)
    mean_square = reduce_axes(builder, "mean", squares, axes, True)
    gain = builder.apply_elementwise(Pow(-0.5), mean_square.scale_and_shift(1, eps))
    normalized = builder.apply_binary_op("*", view, gain)
    return normalized if weight is None else builder.apply_binary_op("*", normalized, weight)


def apply_local_response_norm(
    builder: ModelBuilder, view: TensorView, size: int, alpha: float, beta: float, k: float
) -> TensorView:
    """Return x / (k + alpha * mean(x ** 2)) ** beta, with the mean over `size` channels."""
    if size < 1 or size % 2 == 0:  # PyTorch and ONNX center an even window differently
        raise ConvscopeError(_("has size={size}, but it must be odd.").format(size=size))
    squares = builder.apply_elementwise(Pow(2), view)
    builder.materialize(squares)
    widths = np.zeros((view.rank, 2), int)
    widths[1] = size // 2
    padded = apply_padding(builder, squares, widths, "zeros", 0)
    builder.materialize(padded)
    windows = (
        padded.rearrange(partial(np.take, indices=np.arange(view.shape[1]) + offset, axis=1))
        for offset in range(size)
    )
    total = reduce(partial(builder.apply_binary_op, "+"), windows)
    gain = builder.apply_elementwise(Pow(-beta), total.scale_and_shift(alpha / size, k))
    return builder.apply_binary_op("*", view, gain)
