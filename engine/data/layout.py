"""Converts a split's images to the (N, C, H, W) layout."""

import math

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, format_shape, is_likely_channels_last
from convscope.engine.core.errors import (
    AmbiguousInputError,
    ConvscopeError,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import RawSplit


def convert_to_nchw(split: RawSplit, channels: str | None, notify: Notify) -> Array:
    """Return (N, C, H, W) images, given flattened squares, NHW, NCHW or NHWC."""
    images = split.images
    assert isinstance(images, np.ndarray)
    if images.ndim == 2:
        images = _unflatten_images(images, channels)
    if images.ndim == 3:
        images = images[:, None]
        channels = "first"
    if images.ndim != 4 or not images.size or images.dtype.kind not in "biuf":
        raise ConvscopeError(
            _(
                "its images are {shape} ({dtype}), but must be numbers shaped NxHxW, NxCxHxW or "
                "NxHxWxC, or flattened squares."
            ).format(shape=format_shape(split.images.shape or (1,)), dtype=images.dtype)
        )
    if (channels or _detect_channel_order(images)) == "last":
        images = images.transpose(0, 3, 1, 2)
    if split.name.lower().startswith("emnist"):
        notify(
            _("{name} was transposed, because EMNIST stores its images transposed.").format(
                name=split.name
            )
        )
        images = images.mT
    limits.check_input_shape(images.shape[1:])
    return np.ascontiguousarray(images, np.uint8 if images.dtype == bool else None)


def _unflatten_images(rows: Array, channels: str | None) -> Array:
    length = rows.shape[1]
    if (size := math.isqrt(length)) ** 2 == length:
        return rows.reshape(len(rows), size, size)
    if 3 * (size := math.isqrt(length // 3)) ** 2 != length:
        message = _(
            "each image has {count:,} pixels, which is not a square number. Save them as NxHxW in "
            "an .npz."
        )
        raise ConvscopeError(message.format(count=length))
    if channels is None:
        message = _("its color images are flattened, so their channels could come first or last.")
        raise AmbiguousInputError(message, "channels", "first")
    return rows.reshape(len(rows), *((3, size, size) if channels == "first" else (size, size, 3)))


def _detect_channel_order(images: Array) -> str:
    shape = images.shape[1:]
    can_be_first = shape[0] in (1, 3)
    can_be_last = shape[2] in (1, 3)
    if (can_be_first and can_be_last and max(shape[1:]) > 1) or (
        not can_be_first and len(set(shape)) == 1
    ):
        message = _("its images are {shape}, so their channels could come first or last.")
        raise AmbiguousInputError(message.format(shape=format_shape(shape)), "channels", "first")
    return (
        "last" if not can_be_first and (can_be_last or is_likely_channels_last(shape)) else "first"
    )
