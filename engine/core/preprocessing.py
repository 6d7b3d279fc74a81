"""How an image becomes the tensor that a network's first layer reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, to_readonly_array
from convscope.engine.core.errors import ConvscopeError, check_choice, check_settings, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    unchecked,
)

INPUT_RANGES = (1, 255)
MAX_UNIT_PIXEL = 16  # an array with larger values has pixels from 0 to 255
CHANNEL_ORDERS = ("rgb", "bgr")
INTERPOLATIONS = ("bicubic", "bilinear", "nearest", "lanczos")
CROP_MODES = ("center", "squash")  # as in timm: squash does not keep the aspect ratio
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_ROUNDING_TOLERANCE = 1e-5  # float32 normalization error, relative to max_pixel_value
_STATISTIC = SchemaField(lambda values, key: parse_statistic(key, values), default=())
_SCHEMA = Schema(
    {
        "input_range": SchemaField(unchecked, default=None),
        "channel_order": SchemaField(convert(lambda value: str(value).lower()), default="rgb"),
        "mean": _STATISTIC,
        "std": _STATISTIC,
        "size_locked": SchemaField(convert(bool), default=False),
        "expects_normalized": SchemaField(convert(bool), default=False),
        "interpolation": SchemaField(convert(str), default="bicubic"),
        "crop_mode": SchemaField(convert(str), default="center"),
    },
    check_keys=check_settings,
)


@dataclass(frozen=True)
class Preprocessing:
    """x = (image - mean) / std, with the channels then put in `channel_order`.

    The image is RGB, with pixels from 0 to `input_range`. `mean` and `std` are in those units, and
    hold one number or one for each channel, in RGB order. Empty means 0 and 1. A negative `std`
    inverts the image.
    """

    input_range: int | None = None  # None if nothing states it; 1 is then assumed
    channel_order: str = "rgb"
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    size_locked: bool = False  # the layers' settings hold only for the current input size
    expects_normalized: bool = False  # the model was traced or trained on negative values
    # How an image file is resized before the scene's center crop, if it has one.
    interpolation: str = "bicubic"
    crop_mode: str = "center"

    def __post_init__(self) -> None:
        if self.input_range not in (None, *INPUT_RANGES):
            message = _("input_range is {value}, and must be 1 or 255.")
            raise ConvscopeError(message.format(value=quote_text(self.input_range)))
        check_choice("channel_order", self.channel_order, CHANNEL_ORDERS)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_choice("crop_mode", self.crop_mode, CROP_MODES)
        if not all(map(math.isfinite, self.mean)):
            message = _("mean is {value}, and must be finite.")
            raise ConvscopeError(message.format(value=format_statistic(self.mean)))
        if not all(1e-100 < abs(value) < math.inf for value in self.std):
            message = _("std is {value}, and must be finite and not 0.")
            raise ConvscopeError(message.format(value=format_statistic(self.std)))

    @property
    def max_pixel_value(self) -> int:
        return self.input_range or 1

    @property
    def is_identity(self) -> bool:
        """Whether the network reads the image as it is."""
        return not (self.mean or self.std) and self.channel_order == "rgb"

    @property
    def is_assumed(self) -> bool:
        """Whether neither the model nor the user has said what the network expects."""
        return self.input_range is None and self.is_identity

    def check_channel_count(self, channel_count: int) -> None:
        """Raise ConvscopeError unless an image with `channel_count` channels can be prepared."""
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, 1, channel_count):
                message = _(
                    "{name} is {value}, but the input's channel count is {count}. "
                    "Give one number, or one for each channel."
                )
                value = format_statistic(values)
                raise ConvscopeError(message.format(name=name, value=value, count=channel_count))
        if self.channel_order == "bgr" and channel_count != 3:
            message = _("channel_order is bgr, but the input's channel count is {count}, not 3.")
            raise ConvscopeError(message.format(count=channel_count))

    def scale_to_input_range(self, unit_image: Array) -> Array:
        """Convert pixels from 0 to 1 into pixels from 0 to `input_range`. Bytes come out whole."""
        if self.max_pixel_value == 1:
            return unit_image
        image = unit_image * self.max_pixel_value
        return np.asarray(image.round(9) if image.dtype == float else image)

    def apply(self, image: Array) -> Array:
        """Return the network's input for an image (C, H, W) or a batch (C, H, W, N)."""
        if self.is_identity:
            return image
        mean, std = self._broadcast_statistics(image)
        return np.ascontiguousarray(self.reorder_channels((image - mean) / std))

    def prepare_batch(self, unit_batch: Array) -> Array:
        """Return the network's input for a (C, H, W, N) batch with pixels from 0 to 1."""
        return self.apply(self.scale_to_input_range(unit_batch))

    def invert(self, network_input: Array) -> Array:
        """Return the image for which `apply` gives `network_input`."""
        if self.is_identity:
            return network_input
        mean, std = self._broadcast_statistics(network_input)
        image = self.reorder_channels(network_input) * std + mean
        clipped = image.clip(0, self.max_pixel_value)
        tolerance = _ROUNDING_TOLERANCE * self.max_pixel_value
        return to_readonly_array(np.where(abs(image - clipped) < tolerance, clipped, image))

    def is_already_applied(self, values: Array) -> bool:
        """Whether (C, ...) `values` are far from being pixels, but `invert` gives pixels."""
        if not (self.mean or self.std) or self._are_pixels(values, tolerance=0.1):
            return False
        return self._are_pixels(self.invert(values), tolerance=0.05)

    def _are_pixels(self, values: Array, tolerance: float) -> bool:
        """`tolerance` is a fraction of the input range. Resampling overshoots it a little."""
        margin = tolerance * self.max_pixel_value
        return bool(values.min() >= -margin and values.max() <= self.max_pixel_value + margin)

    def backward(self, grad: Array) -> Array:
        """Convert a gradient for the network's input into the gradient for the image."""
        if self.is_identity:
            return grad
        _mean, std = self._broadcast_statistics(grad)
        return np.asarray(self.reorder_channels(grad) / std)

    def reorder_channels(self, values: Array) -> Array:
        """Convert between RGB and `channel_order`, in either direction, along axis 0."""
        return values[::-1] if self.channel_order == "bgr" else values

    def _broadcast_statistics(self, values: Array) -> tuple[Array, Array]:
        shape = (-1, *[1] * (values.ndim - 1))
        mean = np.array(self.mean or 0, values.dtype).reshape(shape)
        std = np.array(self.std or 1, values.dtype).reshape(shape)
        return mean, std

    def describe(self, channel_count: int) -> str:
        """Return a phrase such as `RGB, pixels from 0 to 1, mean 0.5, std 0.5`."""
        parts = [self.channel_order.upper()] if channel_count == 3 else []
        parts.append(_("pixels from 0 to {limit}").format(limit=self.max_pixel_value))
        if self.mean or self.std:
            parts.append(f"mean {format_statistic(self.mean or (0,))}")
            parts.append(f"std {format_statistic(self.std or (1,))}")
        else:
            parts.append(_("not normalized"))
        return ", ".join(parts)

    def to_table(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults, as TOML or JSON values."""
        table = {
            "input_range": self.input_range,
            "channel_order": self.channel_order if self.channel_order != "rgb" else None,
            "mean": list(self.mean),
            "std": list(self.std),
            "size_locked": self.size_locked,
            "expects_normalized": self.expects_normalized,
            "interpolation": self.interpolation if self.interpolation != "bicubic" else None,
            "crop_mode": self.crop_mode if self.crop_mode != "center" else None,
        }
        return {key: value for key, value in table.items() if value}

    @classmethod
    def from_table(cls, table: object) -> Preprocessing:
        """Read what `to_table` wrote, or what a user typed into a scene file."""
        if not isinstance(table, Mapping):
            message = _("preprocessing is {value}, and must be a table such as [preprocessing].")
            raise ConvscopeError(message.format(value=quote_text(table)))
        values = _SCHEMA.parse(table)
        return cls(
            input_range=values["input_range"],
            channel_order=values["channel_order"],
            mean=values["mean"],
            std=values["std"],
            size_locked=values["size_locked"],
            expects_normalized=values["expects_normalized"],
            interpolation=values["interpolation"],
            crop_mode=values["crop_mode"],
        )


def parse_statistic(name: str, values: Any) -> tuple[float, ...]:
    """Convert None, a number, a sequence, an array or a tensor into a mean or a std."""
    if values is None:
        return ()
    try:
        return tuple(
            np.ravel(values.tolist() if hasattr(values, "tolist") else values)
            .astype(float)
            .tolist()
        )
    except ValueError, TypeError:
        message = _("{name} is {value}, and must be one number, or one for each channel.")
        raise ConvscopeError(message.format(name=name, value=quote_text(values))) from None


def format_statistic(values: tuple[float, ...]) -> str:
    """Return a mean or a std as `--mean` and `--std` take it."""
    return ",".join(f"{value:.6g}" for value in values)
