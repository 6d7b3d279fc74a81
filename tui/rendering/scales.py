"""Choose color scales and label widths that stay stable while values are edited."""

import math
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.rounding import estimate_rounding_error
from convscope.engine.core.arrays import Array, split_rows
from convscope.engine.core.number_format import format_exact
from convscope.engine.scene import Scene
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.zoom import is_long_signal

MAX_DIGITS = 5  # per cell at the default zoom; the status line shows more
_MIN_SHORT_EXPONENT_PEAK = 1e-6  # below it, values such as -7e-10 matter, and need another digit
_HEADROOM = 1.4
_MAX_SIZE_WITH_HEADROOM = 2000  # elements; one edit barely changes the peak of a larger array


class ValueRange(NamedTuple):
    low: float
    high: float
    digit_count: int  # the width of the longest label
    is_integral: bool

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


@cache_per_array
def get_value_range(values: Array) -> ValueRange:
    """Return the minimum, maximum and label width of `values`, ignoring -inf."""
    if not values.size:
        return ValueRange(0, 0, 1, True)
    if values.size > 1 and not any(values.strides):  # a broadcast scalar
        return get_value_range(np.array(values.flat[:1]))
    low, high = float(values.min()), float(values.max())
    if low == -math.inf:  # max pooling's padding
        return get_value_range(values[values > low])
    if max(-low, high) < 1e6:
        # usually avoids rounding the whole array
        parts = [values]
        if values.size > 64:
            sample = values.flat[:: values.size // 64 + 1]
            parts = [sample, *(values[rows] for rows in split_rows(values))]
        for decimals in range(3):
            if all((part == part.round(decimals)).all() for part in parts):
                integer_width = max(
                    len(format_exact(math.trunc(v))) + (1 if -1 < v < 0 else 0) for v in (low, high)
                )
                if decimals:
                    digit_count = min(integer_width + 1 + decimals, MAX_DIGITS)
                else:
                    digit_count = min(integer_width, MAX_DIGITS + 2)
                return ValueRange(low, high, digit_count, not decimals)
    has_long_exponent = max(-low, high) < _MIN_SHORT_EXPONENT_PEAK
    return ValueRange(low, high, MAX_DIGITS + has_long_exponent, False)


def round_up_limit(value: float) -> float:
    """Round `value` up to a round number for a legend, such as 1.5, 40 or 800."""
    if not 1e-300 < value < 1e300:
        return value or 1.0
    exponent = math.floor(math.log10(value))
    candidates = (float(f"{mantissa}e{exponent}") for mantissa in (1, 1.5, 2, 3, 4, 5, 6, 8, 10))
    return next((limit for limit in candidates if limit >= value), value)


@cache_per_array
def choose_scale(values: Array, is_image: bool = False, headroom: float = 1) -> ColorScale:
    """Return a gray scale for a non-negative image, and otherwise a zero-centered scale.

    The limit of a zero-centered scale is at least `headroom` times the peak magnitude.
    """
    value_range = get_value_range(values)
    if is_image and value_range.low >= 0:
        if value_range.high <= 1:
            return ColorScale(1.0, "gray")
        is_8_bit = value_range.is_integral and 100 < value_range.high <= 255
        return ColorScale(255.0 if is_8_bit else round_up_limit(value_range.high), "gray")
    limit = round_up_limit(min(value_range.peak * headroom, 1e308))
    return ColorScale(float(math.ceil(limit)) if value_range.is_integral else limit)


def adapt_scale_to_output(scale: ColorScale, scene: Scene, layer_index: int) -> ColorScale:
    """Adapt `scale` to the output of layer `layer_index` (0 is the input).

    An output that consists only of rounding error gets the color of zero.
    """
    if not layer_index:
        return scale
    noise = estimate_rounding_error(
        scene, layer_index, lambda values: get_value_range(values).peak
    ).zero_threshold
    if get_value_range(scene.outputs[layer_index]).peak <= noise:
        return ColorScale(1, noise_threshold=noise)
    return ColorScale(
        min(scale.limit, 1) if scene.layer(layer_index).is_bounded else scale.limit,
        noise_threshold=noise,
    )


class StableScales:
    """A cache of scales with hysteresis, so that a color change means a value change.

    A scale is replaced only when the values exceed its limit or fall below about a fifth of it.
    """

    def __init__(self) -> None:
        self._scales: dict[object, ColorScale] = {}

    def clear(self) -> None:
        self._scales.clear()

    def get_scale(self, key: object, values: Array, is_image: bool = False) -> ColorScale:
        """Return the scale cached under `key`, replacing it if it no longer fits `values`."""
        fitted_scale = choose_scale(
            values, is_image, _HEADROOM if values.size <= _MAX_SIZE_WITH_HEADROOM else 1
        )
        cached_scale = self._scales.get(key)
        if (
            cached_scale is None
            or cached_scale.colormap != fitted_scale.colormap
            or get_value_range(values).peak > cached_scale.limit
            or fitted_scale.limit < cached_scale.limit / 5
        ):
            cached_scale = self._scales[key] = fitted_scale
        return cached_scale


def to_rgb(image: Array) -> Array | None:
    """Return `image` scaled to [0, 1] if it is non-negative and (3, H, W), or else None."""
    value_range = get_value_range(image)
    if image.ndim != 3 or len(image) != 3 or value_range.low < 0:
        return None
    return image if value_range.high <= 1 else _normalize_image(image)


def get_input_colors(scene: Scene) -> Array | None:
    """Return (3, H, W) colors for the scene's input before normalization, or None."""
    if is_long_signal(scene.input.shape):
        return None
    if scene.preprocessing.is_identity or len(scene.input) not in (1, 3):
        return to_rgb(scene.input)
    return _clip_to_rgb(scene.input) if get_value_range(scene.input).high > 0 else None


@cache_per_array
def _clip_to_rgb(image: Array) -> Array:
    visible = image.clip(0)
    return np.broadcast_to(
        visible / choose_scale(visible, is_image=True).limit, (3, *image.shape[1:])
    )


@cache_per_array
def _normalize_image(image: Array) -> Array:
    return image / choose_scale(image, is_image=True).limit


@cache_per_array
def boost_small_values(values: Array, scale: ColorScale) -> Array:
    """Raise nonzero magnitudes to a tenth of the scale's limit, to tell them from zero."""
    return np.asarray(np.sign(values) * np.maximum(abs(values), scale.limit / 10))
