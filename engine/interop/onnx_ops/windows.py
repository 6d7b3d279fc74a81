"""Converters for convolution, pooling and reductions."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import to_pair
from convscope.engine.interop.onnx_ops.context import Converter, GraphTensor, NodeContext
from convscope.engine.interop.reductions import Reduction, reduce_axes
from convscope.engine.layers import AvgPool, Conv, ConvTranspose, MaxPool
from convscope.engine.ops.window import Padding

_AUTO_PAD_MODES = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class _Geometry(NamedTuple):
    """A sliding window's attributes, as (height, width). A 1-D operator has a height of 1."""

    input_size: Pair
    kernel_size: Pair
    stride: Pair
    dilation: Pair
    auto_pad: str
    pads: Padding

    @property
    def dilated_kernel_size(self) -> Array:
        return np.asarray(np.multiply(self.dilation, np.subtract(self.kernel_size, 1)) + 1)


def get_spatial_input(context: NodeContext) -> GraphTensor:
    """Return the first input, which must have one or two spatial axes."""
    x = context.get_activation()
    if x.view.rank not in (3, 4):
        requirement = _("Only one or two spatial axes are supported.")
        context.reject("input shape", context.get_batch_shape(x), requirement)
    return x


def _get_sizes(context: NodeContext, name: str, count: int, minimum: int) -> list[int]:
    """Return a list attribute of `count` integers, which default to `minimum`."""
    sizes: list[int] = context.get_attribute(name) or [minimum] * count
    if len(sizes) != count or min(sizes) < minimum:
        requirement = _("It must have {count} values of at least {minimum}.")
        context.reject(name, sizes, requirement.format(count=count, minimum=minimum))
    return sizes


def _read_geometry(context: NodeContext, x: GraphTensor, kernel_shape: list[int]) -> _Geometry:
    axis_count = x.view.rank - 2
    auto_pad = context.get_choice("auto_pad", "NOTSET", _AUTO_PAD_MODES)
    pads = _get_sizes(context, "pads", 2 * axis_count, 0)
    if auto_pad != "NOTSET" and any(pads):
        context.reject("pads", pads, _("It conflicts with auto_pad={mode}.").format(mode=auto_pad))
    return _Geometry(
        input_size=to_pair(x.view.shape[2:]),
        kernel_size=to_pair(kernel_shape),
        stride=to_pair(_get_sizes(context, "strides", axis_count, 1)),
        dilation=to_pair(_get_sizes(context, "dilations", axis_count, 1)),
        auto_pad=auto_pad,
        pads=(*to_pair(pads[:axis_count], 0), *to_pair(pads[axis_count:], 0)),
    )


def _split_padding(total: Array, auto_pad: str) -> Padding:
    """Divide each axis's total padding. Only SAME_UPPER puts the odd element at the end."""
    begin = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return *to_pair(begin.tolist()), *to_pair((total - begin).tolist())


def _resolve_padding(context: NodeContext, geometry: _Geometry) -> Padding:
    if not geometry.auto_pad.startswith("SAME"):
        return geometry.pads
    # onnxruntime departs from the specification where the total padding can fall below -1, and
    # it ignores a pooling window's dilation when it computes the padding.
    can_crop = (geometry.stride - geometry.dilated_kernel_size > 1).any()
    if can_crop or (context.node.op_type == "MaxPool" and geometry.dilation != (1, 1)):
        requirement = _(
            "Runtimes disagree on it for kernel_shape={kernel}, strides={strides} and "
            "dilations={dilations}. Export it with explicit pads."
        ).format(kernel=geometry.kernel_size, strides=geometry.stride, dilations=geometry.dilation)
        context.reject("auto_pad", geometry.auto_pad, requirement)
    if geometry.auto_pad == "SAME_UPPER":
        return "same"
    context.lock_size_if(geometry.stride != (1, 1))
    last_stride = np.subtract(geometry.input_size, 1) % geometry.stride + 1
    total = np.maximum(geometry.dilated_kernel_size - last_stride, 0)
    return _split_padding(total, geometry.auto_pad)


def _read_conv_inputs(context: NodeContext) -> tuple[GraphTensor, _Geometry, dict[str, Any]]:
    """Return the input, the geometry, and the `weight` and optional `bias` by name."""
    x = get_spatial_input(context)
    weight = context.require_constant(1)
    if weight.ndim != x.view.rank:
        requirement = _("It must have rank {rank}.").format(rank=x.view.rank)
        context.reject("weight shape", weight.shape, requirement)
    kernel_shape = list(weight.shape[2:])
    context.get_choice("kernel_shape", kernel_shape, [kernel_shape])
    params = {"weight": weight, "bias": context.get_constant(2)}
    return x, _read_geometry(context, x, kernel_shape), params


def _get_group_count(context: NodeContext) -> int:
    group_count: int = context.get_attribute("group", 1)
    if group_count < 1:
        context.reject("group", group_count, _("It must be positive."))
    return group_count


def _convert_conv(context: NodeContext) -> GraphTensor:
    x, geometry, params = _read_conv_inputs(context)
    layer = Conv(
        len(params["weight"]),
        geometry.kernel_size,
        stride=geometry.stride,
        pad=_resolve_padding(context, geometry),
        dilation=geometry.dilation,
        groups=_get_group_count(context),
        bias=params["bias"] is not None,
    )
    return GraphTensor(
        context.builder.apply_layer(layer, x.view, **params), x.dtype, x.dynamic_axes
    )


def _convert_conv_transpose(context: NodeContext) -> GraphTensor:
    x, geometry, params = _read_conv_inputs(context)
    output_padding = to_pair(_get_sizes(context, "output_padding", x.view.rank - 2, 0), 0)
    group_count = _get_group_count(context)
    layer = ConvTranspose(
        params["weight"].shape[1] * group_count,
        geometry.kernel_size,
        stride=geometry.stride,
        pad=_resolve_transposed_padding(context, x, geometry, output_padding),
        dilation=geometry.dilation,
        groups=group_count,
        bias=params["bias"] is not None,
        outpad=output_padding,
    )
    return GraphTensor(
        context.builder.apply_layer(layer, x.view, **params), x.dtype, x.dynamic_axes
    )


def _resolve_transposed_padding(
    context: NodeContext, x: GraphTensor, geometry: _Geometry, output_padding: Pair
) -> Padding:
    if context.get_attribute("output_shape"):
        parameter_name = "output_shape"
        output_size = to_pair(_get_sizes(context, "output_shape", x.view.rank - 2, 1))
        context.lock_size_if(True)
    elif geometry.auto_pad.startswith("SAME"):
        parameter_name = "auto_pad"
        output_size = to_pair(np.multiply(geometry.input_size, geometry.stride).tolist())
    else:
        return geometry.pads
    last_offset = np.subtract(geometry.input_size, 1) * geometry.stride
    total = last_offset + geometry.dilated_kernel_size + output_padding - output_size
    if total.min() < 0:
        requirement = _("It implies negative padding. Export it with explicit pads.")
        context.reject(parameter_name, context.get_attribute(parameter_name), requirement)
    return _split_padding(total, geometry.auto_pad)


def _read_pool_settings(context: NodeContext, x: GraphTensor) -> tuple[_Geometry, dict[str, Any]]:
    """Return the geometry, and the layer settings that max and average pooling share."""
    geometry = _read_geometry(context, x, _get_sizes(context, "kernel_shape", x.view.rank - 2, 1))
    settings = {
        "size": geometry.kernel_size,
        "stride": geometry.stride,
        "pad": _resolve_padding(context, geometry),
        "ceil": bool(context.get_choice("ceil_mode", 0, (0, 1))),
    }
    return geometry, settings


def _convert_max_pool(context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    context.ignore("storage_order")  # it affects only the Indices output
    geometry, settings = _read_pool_settings(context, x)
    layer = MaxPool(dilation=geometry.dilation, **settings)
    return GraphTensor(context.builder.apply_layer(layer, x.view), x.dtype, x.dynamic_axes)


def _convert_average_pool(context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    no_dilation = [1] * (x.view.rank - 2)
    context.get_choice("dilations", no_dilation, [no_dilation])
    _geometry, settings = _read_pool_settings(context, x)
    counts_padding = bool(context.get_choice("count_include_pad", 0, (0, 1)))
    layer = AvgPool(countpad=counts_padding, **settings)
    return GraphTensor(context.builder.apply_layer(layer, x.view), x.dtype, x.dynamic_axes)


def _convert_global_pool(reduction: Literal["mean", "max"], context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    axes = range(2, x.view.rank)
    context.lock_size_if(x.dynamic_axes.difference(axes))
    view = context.builder.reduce_spatial(reduction, x.view, axes, keep_dims=True)
    return GraphTensor(view, x.dtype, frozenset())


def _convert_reduction(reduction: Reduction, context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    axes = context.get_argument("axes", [])
    keep_dims = bool(context.get_choice("keepdims", 1, (0, 1)))
    is_noop = context.get_choice("noop_with_empty_axes", 0, (0, 1)) and not axes
    if is_noop and reduction not in ("l1", "l2"):
        return x
    normalized_axes = context.normalize_axes("axes", axes, x.view.rank)
    if not axes or 0 in normalized_axes:
        context.reject("axes", axes, _("The batch axis must be left unchanged."))
    view = reduce_axes(context.builder, reduction, x.view, normalized_axes, keep_dims)
    dynamic_axes = x.dynamic_axes.difference(normalized_axes)
    context.lock_size_if(dynamic_axes and not keep_dims)
    return GraphTensor(view, x.dtype, dynamic_axes if keep_dims else frozenset())


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _convert_average_pool,
    "Conv": _convert_conv,
    "ConvTranspose": _convert_conv_transpose,
    "GlobalAveragePool": partial(_convert_global_pool, "mean"),
    "GlobalMaxPool": partial(_convert_global_pool, "max"),
    "MaxPool": _convert_max_pool,
    "ReduceL1": partial(_convert_reduction, "l1"),
    "ReduceL2": partial(_convert_reduction, "l2"),
    "ReduceMax": partial(_convert_reduction, "max"),
    "ReduceMean": partial(_convert_reduction, "mean"),
    "ReduceMin": partial(_convert_reduction, "min"),
    "ReduceSum": partial(_convert_reduction, "sum"),
}
