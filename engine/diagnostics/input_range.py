"""Comparing images with the range and the background of the training images."""

from typing import NamedTuple

import numpy as np

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.diagnostics.report import Finding, create_finding
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples


class InputStatistics(NamedTuple):
    """Statistics of the training images, with pixel values scaled to [0, 1]."""

    peak: float
    border: float | None  # the mean of the outermost pixels


def find_input_problems(scene: Scene, samples: Samples, training: InputStatistics) -> list[Finding]:
    """Compare the pixel range and background of `samples` with the training images'."""
    peak, border = training
    images = samples.get_pixels()
    median_max, median_min = (
        np.median(reduce(images, axis=(1, 2, 3))) / samples.max_pixel_value
        for reduce in (np.max, np.min)
    )
    max_pixel_value = scene.preprocessing.max_pixel_value
    message_values = {
        "low": format_number(float(median_min * max_pixel_value)),
        "high": format_number(float(median_max * max_pixel_value)),
        "peak": format_number(peak * max_pixel_value),
    }
    if (
        median_max > 4 * peak
        or 0 < median_max < peak / 25
        or (median_min < -peak / 4 and (border or 0) >= 0)
    ):
        text = _(
            "its pixel values range from {low} to {high}, "
            "but the model was trained on 0 to about {peak}. Rescale them to that range."
        )
        return [create_finding(scene, "input-range", 0, text.format(**message_values))]
    # Photos have no typical background. In drawings it is at one end of the range.
    if (
        border is None
        or not 0.3 * peak < abs(border - peak / 2) <= peak / 2
        or median_max == median_min
    ):
        return []
    if abs((actual_border := samples.compute_border_mean()) - border) < 0.5 * peak:
        return []
    text = _(
        "its border's mean is {actual}, and that of the training images is {expected}. "
        "It looks inverted: swap black and white."
    ).format(actual=format_number(actual_border), expected=format_number(border))
    return [create_finding(scene, "input-range", 0, text)]
