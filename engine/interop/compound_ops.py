"""Operations that both PyTorch and ONNX have, and that may take several layers."""

from math import inf

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import ModelBuilder, to_pair
from convscope.engine.interop.tensor_view import TensorView, make_flat_indices
from convscope.engine.layers import ELU, Crop, Pad

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def describe_attention(location: str) -> str:
    """Return the refusal of a model that has a matrix product of activations at `location`."""
    message = _(
        "Attention is out of scope: {location} takes a matrix product of two activations, and "
        "convscope has only the layers of convolutional networks."
    )
    return message.format(location=location)


def apply_padding(
    builder: ModelBuilder, view: TensorView, widths: Array, fill: str, value: float
) -> TensorView:
    """Pad `view` by `widths`, (rank, 2): before and after each axis. A negative width crops.

    `fill` is a mode of `Pad`, and with "zeros" the padding is `value`.
    """
    channel_axis = builder.get_channel_axis(view)
    channel_widths = widths[channel_axis]
    is_zero = fill == "zeros" and not value
    if widths[0].any() or (channel_widths.any() and not is_zero):
        message = _("pads by {widths}. The batch cannot be padded, and the channels only with 0.")
        raise ConvscopeError(message.format(widths=widths.tolist()))
    if fill != "zeros" and widths.min() < 0 < widths.max():
        message = _("pads by {widths}. Only constant padding can be combined with cropping.")
        raise ConvscopeError(message.format(widths=widths.tolist()))
    view = view.move_axis(channel_axis, 1)
    spatial_widths = np.delete(widths, [0, channel_axis], axis=0)
    if spatial_widths.any():
        before, after = spatial_widths.T.tolist()
        view = _pad_spatial_axes(
            builder, view, (*to_pair(before, 0), *to_pair(after, 0)), fill, value
        )
    if channel_widths.any():
        view = _pad_channels(builder, view, *channel_widths.tolist())
    return view.move_axis(1, channel_axis)


def _pad_spatial_axes(
    builder: ModelBuilder, view: TensorView, sides: tuple[int, ...], fill: str, value: float
) -> TensorView:
    if min(sides) < 0:
        top, left, bottom, right = (max(-side, 0) for side in sides)
        view = builder.apply_layer(Crop((top, left, bottom, right)), view)
    top, left, bottom, right = (max(side, 0) for side in sides)
    layer = Pad((top, left, bottom, right), fill)
    if not any(layer.sides):
        return view
    if fill != "zeros" or not value:
        return builder.apply_layer(layer, view)
    if value == -inf:
        return builder.pad_for_max_pool(layer, view)
    if not abs(value) < 1e6:  # subtracting it would round the input away
        message = _("pads with the value {value}. Use one below 1e6, or -inf before max pooling.")
        raise ConvscopeError(message.format(value=value))
    return builder.apply_layer(layer, view.scale_and_shift(1, -value)).scale_and_shift(1, value)


def _pad_channels(builder: ModelBuilder, view: TensorView, before: int, after: int) -> TensorView:
    """A channel of zeros is a copy of another channel, times 0."""
    channel_count = view.shape[1]
    make_flat_indices((before + channel_count + after) * view.size // channel_count)  # its limit
    channels = np.arange(-before, channel_count + after)
    copies = view.rearrange(lambda x: x.take(channels, axis=1, mode="clip"))
    builder.materialize(copies)
    mask = (channels >= 0) & (channels < channel_count)
    return copies.scale_and_shift(mask.reshape(-1, *[1] * (view.rank - 2)))


def apply_maximum(builder: ModelBuilder, a: TensorView, b: TensorView) -> TensorView:
    """Return the elementwise max(a, b), as relu(a - b) + b."""
    excess = builder.apply_elementwise("relu", builder.apply_binary_op("-", a, b))
    return builder.apply_binary_op("+", excess, b)


def apply_minimum(builder: ModelBuilder, a: TensorView, b: TensorView) -> TensorView:
    """Return the elementwise min(a, b), as a - relu(a - b)."""
    excess = builder.apply_elementwise("relu", builder.apply_binary_op("-", a, b))
    return builder.apply_binary_op("-", a, excess)


def apply_celu(builder: ModelBuilder, view: TensorView, alpha: float) -> TensorView:
    """Return celu(x) = alpha * elu(x / alpha), for a positive `alpha`."""
    if alpha == 1:
        return builder.apply_elementwise(ELU(), view)
    if not alpha > 0:
        raise ConvscopeError(_("has alpha={value}, but it must be positive.").format(value=alpha))
    return builder.apply_elementwise(ELU(), view.scale_and_shift(1 / alpha)).scale_and_shift(alpha)
