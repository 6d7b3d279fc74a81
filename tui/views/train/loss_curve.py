"""The loss as a function of one weight, with a marker at the current value."""

from collections.abc import Iterator

import numpy as np

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.graph.gradient_check import compute_loss_with
from convscope.engine.graph.lazy_backward import GradientKey, LazyBackwardPass
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.chart import Series, draw_chart

_POINT_COUNT = 49


def get_weight_limit(weight: float) -> float:
    """Return the axis limit: a power of two, so that it rarely changes with `weight`."""
    return float(2 ** np.ceil(np.log2(min(max(1.1 * abs(weight), 2), 1e300))))


class LossCurve:
    def __init__(self, weight_limit: float) -> None:
        self._weights = np.linspace(-weight_limit, weight_limit, _POINT_COUNT)
        self._losses: list[float] = []

    def compute_losses(
        self, backward: LazyBackwardPass, key: GradientKey, index: tuple[int, ...]
    ) -> Iterator[object]:
        """Compute the loss for each sampled value of the weight at `index`."""
        for weight in self._weights.tolist():
            self._losses.append((yield from compute_loss_with(backward, key, index, weight)))

    def draw(self, canvas: Canvas, weight: float, loss: float, gradient: float) -> None:
        if len(self._losses) < _POINT_COUNT or not np.isfinite(self._losses).all():
            return
        series = [Series("", self._weights, self._losses)]
        if canvas.is_part_visible("slope"):
            offsets = np.array([-1, 1]) * self._weights[-1] / 5
            ends = (weight + offsets).clip(self._weights[0], self._weights[-1])
            series.append(Series(_("slope"), ends, loss + (ends - weight) * gradient))
        y_min = float(format_number(np.floor(10 * min(self._losses)) / 10))
        y_max = max(float(np.ceil(10 * max(self._losses)) / 10), y_min + 0.1)
        draw_chart(canvas, _("Loss"), series, _("weight"), y_min, y_max, (weight, loss))
