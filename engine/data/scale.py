"""Chooses the divisor that scales pixels to [0, 1], from typical images rather than outliers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.reporting import Notify
from convscope.engine.core.training_source import TrainingSource

_MAX_UNIT_VALUE = 1.5  # data with a maximum up to this is already in [0, 1]
_MAX_STANDARDIZED_VALUE = 20  # standard deviations
_SKLEARN_DIGITS_MAX = 16  # the maximum pixel value of scikit-learn's digits dataset


class PixelRange(NamedTuple):
    """The value range of a typical image."""

    low: float
    peak: float
    is_integer: bool
    dtype: np.dtype[np.generic]


def _compute_typical_max(extremes: Array) -> float:
    """Return about the 90th percentile of the nonzero `extremes`. The largest is always excluded,
    unless it is the only one.
    """
    ordered = np.sort(extremes[extremes != 0])
    outlier_count = max(len(ordered) // 10, 1)
    inlier_count = max(len(ordered) - outlier_count, 1)
    return float(ordered[:inlier_count].max(initial=0))


def choose_scale(
    splits: Sequence[Array],
    explicit_scale: float | None,
    max_pixel_value: float | None,
    training_source: TrainingSource | None,
    notify: Notify,
) -> tuple[float, float]:
    """Return the divisor, and the maximum of a typical image before division.

    Args:
        splits: The (N, C, H, W) images of each split.
        explicit_scale: The value of `--scale`, which takes precedence.
        max_pixel_value: The maximum pixel value, if the file format defines one.
        training_source: The record of the data that the scene was trained on.
    """
    flat = [split.reshape(len(split), -1) for split in splits]
    split_maxima = [split.max(axis=1).astype(float) for split in flat]
    maxima = np.concatenate(split_maxima)
    minima = np.concatenate([split.min(axis=1) for split in flat]).astype(float)
    if non_finite_indices := np.flatnonzero(~np.isfinite(maxima) | ~np.isfinite(minima)).tolist():
        message = _("images[{index}] contains NaN or infinity. Use finite numbers.")
        raise ConvscopeError(message.format(index=non_finite_indices[0]))
    sample = flat[0][:: -(-len(flat[0]) // 100)]
    is_integer = bool((sample == sample.astype(float).round()).all(axis=1).mean() > 0.5)
    pixel_range = PixelRange(
        -_compute_typical_max(-minima.clip(max=0)),
        _compute_typical_max(maxima),
        is_integer,
        flat[0].dtype,
    )
    if explicit_scale is None and max_pixel_value is None:
        _check_consistent_scale(split_maxima)
    format_max = 255 if pixel_range.dtype == np.uint8 else max_pixel_value
    previous_scale = training_source and training_source.get_compatible_scale(
        pixel_range.peak, format_max, is_integer
    )
    scale = explicit_scale or previous_scale or max_pixel_value or _infer_divisor(pixel_range)
    if outlier_count := np.count_nonzero(
        np.maximum(maxima, -minima) > 4 * max(pixel_range.peak, -pixel_range.low, scale)
    ):
        message = _("{count:,} images have outlier pixel values, up to {value}.")
        notify(
            message.format(
                count=outlier_count, value=format_number(max(maxima.max(), -minima.min()))
            )
        )
    if (
        training_source
        and not 0.5
        <= pixel_range.peak / scale / (training_source.peak / training_source.scale)
        <= 2
    ):
        message = _(
            "The scene was trained on pixel values up to about {expected}, but these reach "
            "{actual}."
        )
        trained_peak = training_source.peak / training_source.scale
        current_peak = pixel_range.peak / scale
        notify(
            message.format(
                expected=format_number(trained_peak, 4), actual=format_number(current_peak, 4)
            )
        )
    return scale, pixel_range.peak or scale


def _check_consistent_scale(split_maxima: list[Array]) -> None:
    peaks = [_compute_typical_max(split) for split in split_maxima]
    peaks += [float(np.median(split[split > 0])) for split in split_maxima if (split > 0).sum() > 2]
    if any(0 < peak <= _MAX_UNIT_VALUE for peak in peaks) and max(peaks) > 100:
        message = _(
            "some of its images have pixel values up to 1, and others up to {max}. Save them all "
            "on one scale."
        )
        raise ConvscopeError(message.format(max=format_number(max(peaks))))


def _infer_divisor(pixel_range: PixelRange) -> float:
    low, peak, is_integer, dtype = pixel_range
    if max(peak, -low) <= (
        _MAX_STANDARDIZED_VALUE if low < 0 and not is_integer else _MAX_UNIT_VALUE
    ):
        return 1
    if low >= -peak / 4:  # resampling can undershoot a little
        if is_integer and peak == _SKLEARN_DIGITS_MAX:
            return _SKLEARN_DIGITS_MAX
        if (_SKLEARN_DIGITS_MAX if dtype == np.uint8 else 100) < peak <= 300:
            return 255
        if (300 if dtype == np.uint16 else 2**14) < peak <= 2**16:
            return 65535
    message = _(
        "its pixel values range from {min} to {max}, which is no standard range. The scale is 1 if "
        "the model takes them unchanged."
    )
    raise AmbiguousInputError(
        message.format(min=format_number(low), max=format_number(peak)),
        "scale",
        format_number(max(peak, -low)),
    )
