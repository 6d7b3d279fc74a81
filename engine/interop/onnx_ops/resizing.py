"""Converters for Pad, Resize, Upsample, DepthToSpace and SpaceToDepth."""

from dataclasses import replace
from math import prod

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Pair, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.interop.builder import to_pair
from convscope.engine.interop.compound_ops import apply_padding
from convscope.engine.interop.onnx_interpolation import (
    COORDINATE_MODES,
    RESIZE_ATTRIBUTES,
    ROUNDING_MODES,
    ResizeSampling,
)
from convscope.engine.interop.onnx_ops.context import (
    Converter,
    GraphTensor,
    NodeContext,
    UnsupportedSettingError,
    to_shortest_float,
)
from convscope.engine.interop.onnx_ops.windows import get_spatial_input
from convscope.engine.layers import PixelShuffle, PixelUnshuffle, Resize, Upsample

_PAD_MODES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _get_axes(context: NodeContext, rank: int) -> list[int]:
    return context.normalize_axes("axes", context.get_argument("axes") or range(rank), rank)


def _check_length(context: NodeContext, name: str, values: list[float], count: int) -> None:
    if len(values) != count:
        context.reject(name, values, _("It must have {count} values.").format(count=count))


def _convert_pad(context: NodeContext) -> GraphTensor:
    x = context.get_activation()
    mode = context.get_choice("mode", "constant", _PAD_MODES)
    value_name = "constant_value" if context.version >= 11 else "value"
    value = context.get_argument(value_name, 0)
    axes = _get_axes(context, x.view.rank)
    pads = context.get_argument("pads", [])
    _check_length(context, "pads", pads, 2 * len(axes))
    if not any(pads):
        return x
    widths = np.zeros((x.view.rank, 2), np.int64)
    widths[axes] = np.reshape(pads, (2, -1)).T
    context.lock_size_if(context.builder.get_channel_axis(x.view) in x.dynamic_axes)
    view = apply_padding(context.builder, x.view, widths, _PAD_MODES[mode], np.ravel(value).item())
    return GraphTensor(view, x.dtype, x.dynamic_axes)


def _read_resize_layer(context: NodeContext, x: GraphTensor, size: Pair) -> Upsample | Resize:
    """Return the layer that `scales` or `sizes` amounts to, for an input of `size`, (H, W)."""
    shape = context.get_batch_shape(x)
    axes = _get_axes(context, len(shape))
    scales = context.get_argument("scales", [])
    sizes = context.get_argument("sizes", [])
    policies = ("stretch", "not_larger", "not_smaller") if sizes else ("stretch",)
    policy = context.get_choice("keep_aspect_ratio_policy", "stretch", policies)
    if scales and sizes:
        context.reject(
            "sizes", sizes, _("It conflicts with scales={scales}.").format(scales=scales)
        )
    name, values = ("sizes", sizes) if sizes else ("scales", scales)
    _check_length(context, name, values, len(axes))
    factors = np.ones(len(shape))
    factors[axes] = np.divide(sizes, np.take(shape, axes)) if sizes else scales
    if policy != "stretch":
        factors[axes] = factors[axes].min() if policy == "not_larger" else factors[axes].max()
    context.lock_size_if(sizes)
    non_spatial_axes = [0, context.builder.get_channel_axis(x.view)]
    is_integer = (factors == factors.round()).all()
    is_valid = (factors > 0).all() and (factors[non_spatial_axes] == 1).all()
    if not is_valid or (policy != "stretch" and not is_integer):
        requirement = _(
            "On an input of {shape} the factors are {factors}. Only the spatial axes can be "
            "resized, and only by integer factors if the aspect ratio is kept."
        )
        factors_text = ", ".join(f"{factor:g}" for factor in factors)
        requirement = requirement.format(shape=format_shape(shape), factors=factors_text)
        context.reject(name, values, requirement)
    *_unused, row_factor, column_factor = 1, *np.delete(factors, non_spatial_axes).tolist()
    context.lock_size_if(not is_integer)  # the rounding of coordinates is checked at one size
    if sizes and not is_integer:
        return Resize((round(size[0] * row_factor), round(size[1] * column_factor)))
    return Upsample((to_shortest_float(row_factor), to_shortest_float(column_factor)))


def _read_sampling(context: NodeContext) -> ResizeSampling:
    mode = context.get_choice("mode", "nearest", ("nearest", "linear", "cubic"))
    if mode == "cubic":
        context.get_choice("cubic_coeff_a", -0.75, [-0.75])
    context.ignore("cubic_coeff_a", "roi", "extrapolation_value")  # for tf_crop_and_resize
    context.get_choice("exclude_outside", 0, [0])
    context.get_choice("antialias", 0, [0])
    is_legacy = context.version < 11  # Upsample and Resize-10 lack the next two attributes
    if is_legacy and mode == "linear":
        requirement = _("Before opset 11 it uses asymmetric coordinates. Export at opset 11+.")
        context.reject("mode", mode, requirement)
    default_transform = "asymmetric" if is_legacy else "half_pixel"
    default_rounding = "floor" if is_legacy else "round_prefer_floor"
    return ResizeSampling(
        mode,
        context.get_choice("coordinate_transformation_mode", default_transform, COORDINATE_MODES),
        context.get_choice("nearest_mode", default_rounding, ROUNDING_MODES),
    )


def _convert_resize(context: NodeContext) -> GraphTensor:
    x = get_spatial_input(context)
    channels_first = x.view.move_axis(context.builder.get_channel_axis(x.view), 1)
    size = to_pair(channels_first.shape[2:])
    shape = channels_first.shape[1], *size
    layer = _read_resize_layer(context, x, size)
    byte_count = limits.BYTES_PER_ELEMENT * prod(layer.get_output_shape(shape))
    check_memory(byte_count, _("has an output that is too large."))
    sampling = _read_sampling(context)
    transform = sampling.coordinate_transformation_mode
    is_nearest = sampling.mode == "nearest"
    context.lock_size_if(is_nearest and transform == "align_corners")
    for mode, attributes in RESIZE_ATTRIBUTES.items():
        layer = replace(layer, mode=mode, corners=transform == "align_corners" and not is_nearest)
        if attributes[0] == sampling.mode and sampling.matches_layer(layer, shape):
            view = context.builder.apply_on_channel_axis(layer, x.view)
            return GraphTensor(view, x.dtype, x.dynamic_axes)
    if not is_nearest:
        requirement = _("It shifts the image. Export it with 'half_pixel' or 'align_corners'.")
        context.reject("coordinate_transformation_mode", transform, requirement)
    requirement = _(
        "With coordinate_transformation_mode={transform} it copies other elements than PyTorch "
        "does. Export it with 'floor' and 'asymmetric', or with an integer factor."
    )
    raise UnsupportedSettingError(
        "nearest_mode", sampling.nearest_mode, requirement.format(transform=repr(transform))
    )


def _read_block_size(context: NodeContext) -> tuple[GraphTensor, int]:
    x = context.get_activation()
    if x.view.rank != 4:
        context.reject("input shape", x.view.shape, _("It must have rank {rank}.").format(rank=4))
    block_size: int = context.get_attribute("blocksize")
    if block_size < 1:
        context.reject("blocksize", block_size, _("It must be positive."))
    return x, block_size


def _transpose_channels(x: GraphTensor, row_count: int) -> GraphTensor:
    """Arrange the channels in `row_count` rows, and list them column by column."""
    order = np.arange(x.view.shape[1]).reshape(row_count, -1).T.ravel()
    return replace(x, view=x.view.rearrange(lambda indices: indices[:, order]))


def _convert_depth_to_space(context: NodeContext) -> GraphTensor:
    x, block_size = _read_block_size(context)
    layer = PixelShuffle(block_size)
    layer.get_output_shape(x.view.shape[1:])  # checks the channel count
    if context.get_choice("mode", "DCR", ("DCR", "CRD")) == "DCR":  # PyTorch's order is CRD
        x = _transpose_channels(x, block_size**2)
    return replace(x, view=context.builder.apply_layer(layer, x.view))


def _convert_space_to_depth(context: NodeContext) -> GraphTensor:
    x, block_size = _read_block_size(context)
    y = replace(x, view=context.builder.apply_layer(PixelUnshuffle(block_size), x.view))
    is_pytorch_order = context.get_choice("mode", "DCR", ("DCR", "CRD")) == "CRD"
    return y if is_pytorch_order else _transpose_channels(y, x.view.shape[1])


CONVERTERS: dict[str, Converter] = {
    "DepthToSpace": _convert_depth_to_space,
    "Pad": _convert_pad,
    "Resize": _convert_resize,
    "SpaceToDepth": _convert_space_to_depth,
    "Upsample": _convert_resize,
}
