"""Line and bar charts with a legend and labeled axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.number_format import format_column
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.plot_area import ASCII_MARKERS, Curve, Points, draw_curves

_TICK_LABEL_WIDTH = 6
_MIN_Y_LABEL_WIDTH = 3
_MIN_TALL_HEIGHT = 12  # rows; a chart this tall gives the x label a row of its own
_COLUMNS_PER_TICK = 8
_MAX_INTERVAL_COUNT = 8
_TOLERANCE = 1e-9  # relative rounding error
_BAR_WIDTH = 0.8  # in units of x
_MAX_MAGNITUDE = 1e300  # larger values are clipped, so that an axis's range is finite


class Series(NamedTuple):
    """One curve of a chart. `x` is ascending, and `y` has the same length."""

    name: str
    x: Array | Sequence[float]
    y: Array | Sequence[float]
    is_bar_chart: bool = False  # each bar goes from 0 to y
    error_band: tuple[Sequence[float], Sequence[float]] | None = None  # (low, high) around y


class _Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    def normalize(self, values: Array | Sequence[float]) -> Array:
        """Map `low` to 0 and `high` to 1. Values far outside the axis are clipped."""
        with np.errstate(over="ignore"):
            fractions = (_clip_magnitude(values) - self.low) / (self.high - self.low)
        return np.asarray(fractions.clip(-100, 100))

    def to_cell(self, value: float, cell_count: int) -> int:
        """Return the terminal cell that contains `value`, counted from `low`."""
        return min(max(int(self.normalize([value])[0] * cell_count), 0), cell_count - 1)


def draw_chart(
    canvas: Canvas,
    title: str,
    series: Sequence[Series],
    x_label: str = "",
    y_min: float | None = None,
    y_max: float | None = None,
    marked_point: tuple[float, float] | None = None,
    x_range: tuple[float, float] | None = None,
) -> None:
    """Draw `series` under a row with the legend and `title`, which names the y axis.

    By default the y axis spans 0 and all values. The x axis spans all values and `x_range`.
    `marked_point` (x, y) is drawn over the curves.
    """
    _draw_legend(canvas, title, series)
    is_tall = canvas.height >= _MIN_TALL_HEIGHT
    row_count = canvas.height - (3 if is_tall and x_label else 2)
    if row_count < 2 or not any(len(curve.x) for curve in series):
        return
    y_axis = _build_y_axis(series, y_min, y_max, row_count)
    axis_x = _draw_y_axis(canvas.get_region(0, 1, height=row_count), y_axis)
    plot = canvas.get_region(axis_x + 1, 1, height=row_count)
    if plot.width < 4:
        return
    x_axis = _build_x_axis(series, x_range, plot.width)
    canvas.draw_text(axis_x, row_count + 1, "╰" + "─" * plot.width, canvas.palette.border)
    _draw_x_labels(canvas.get_region(axis_x + 1, row_count + 1), x_axis, x_label)
    draw_curves(plot, [_build_curve(curve, x_axis, y_axis) for curve in series])
    if marked_point:
        x = x_axis.to_cell(marked_point[0], plot.width)
        y = y_axis.to_cell(marked_point[1], row_count)
        marker = "●" if canvas.palette.has_color else ">●<"
        plot.draw_text(max(x - len(marker) // 2, 0), row_count - 1 - y, marker, plot.palette.cursor)


def get_series_marker(index: int, palette: Palette) -> Span:
    """Return the symbol and style of series `index`."""
    symbol = "█" if palette.has_half_blocks else ASCII_MARKERS[index % len(ASCII_MARKERS)]
    return symbol, palette.to_foreground_style(palette.get_categorical_style(index))


def _clip_magnitude(values: Array | Sequence[float]) -> Array:
    finite_values = np.nan_to_num(np.asarray(values, float))
    return np.asarray(finite_values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))


def _list_round_steps(min_step: float, factors: Sequence[float]) -> list[float]:
    """Return ascending steps of at least `min_step`, each a factor times a power of ten."""
    min_step = max(min_step, 1 / _MAX_MAGNITUDE)
    exponent = math.floor(math.log10(min_step))
    steps = (factor * 10.0**power for power in range(exponent, exponent + 3) for factor in factors)
    return [step for step in steps if step >= min_step * (1 - _TOLERANCE)]


def _list_ticks(low: float, high: float, step: float) -> list[float]:
    multiples = range(math.ceil(low / step - _TOLERANCE), math.floor(high / step + _TOLERANCE) + 1)
    return [float(f"{multiple * step:.12g}") for multiple in multiples]


def _build_y_axis(
    series: Sequence[Series], y_min: float | None, y_max: float | None, row_count: int
) -> _Axis:
    """Return the tightest axis on which every tick is at the center of a row."""
    values = _clip_magnitude(np.concatenate([[0], *(curve.y for curve in series)]))
    low, high = _clip_magnitude(
        [values.min() if y_min is None else y_min, values.max() if y_max is None else y_max]
    ).tolist()
    if high - low <= abs(low) * _TOLERANCE:
        high = low + max(abs(low), 1)
    last_row = row_count - 1
    max_pitch = max(last_row // 2, 1)  # rows from one tick to the next
    min_pitch = min(max(last_row // _MAX_INTERVAL_COUNT, 2), max_pitch)
    candidates = sorted(
        (step / pitch, step)
        for pitch in range(min_pitch, max_pitch + 1)
        for step in _list_round_steps((high - low) / last_row * pitch, (1, 2, 2.5, 5))
    )
    for row_span, step in candidates:
        bottom = math.floor(low / row_span + _TOLERANCE) * row_span
        top = bottom + last_row * row_span
        ticks = _list_ticks(bottom, top if y_max is None else high, step)
        if top >= high - row_span * _TOLERANCE and len(ticks) > 1:
            return _Axis(bottom - row_span / 2, top + row_span / 2, ticks)
    return _Axis(low, high, [low, high])


def _build_x_axis(
    series: Sequence[Series], x_range: tuple[float, float] | None, width: int
) -> _Axis:
    values = _clip_magnitude(np.concatenate([x_range or (), *(curve.x for curve in series)]))
    margin = 0.5 if any(curve.is_bar_chart for curve in series) else 0
    low = float(values.min()) - margin
    high = float(values.max()) + margin
    if low == high:
        low = 0 if high > 0 else high - max(abs(high), 1)
    interval_count = min(max(width // _COLUMNS_PER_TICK, 2), _MAX_INTERVAL_COUNT)
    min_step = max((high - low) / interval_count, 0 if (values % 1).any() else 1)
    ticks = _list_ticks(low, high, _list_round_steps(min_step, (1, 2, 5))[0])
    return _Axis(low, high, ticks if len(ticks) > 1 else [float(values.min()), high - margin])


def _build_curve(series: Series, x_axis: _Axis, y_axis: _Axis) -> Curve:
    def to_points(x: Array | Sequence[float], y: Array | Sequence[float]) -> Points:
        columns = x_axis.normalize(x).tolist()
        return tuple(zip(columns, (1 - y_axis.normalize(y)).tolist(), strict=True))

    if series.is_bar_chart:
        x_offsets = np.array([-1, -1, 1, 1]) * _BAR_WIDTH / 2
        values = zip(series.x, series.y, strict=True)
        return Curve(bars=tuple(to_points(x + x_offsets, [0, y, y, 0]) for x, y in values if y))
    band: Points = ()
    if series.error_band:
        low, high = series.error_band
        band = to_points(series.x, low) + to_points(series.x, high)[::-1]
    return Curve(to_points(series.x, series.y), band=band)


def _draw_legend(canvas: Canvas, title: str, series: Sequence[Series]) -> None:
    palette = canvas.palette
    entries = [(index, f" {curve.name}") for index, curve in enumerate(series) if curve.name]
    x = canvas.draw_line(0, title)
    entry_width = sum(get_text_width(name) + 1 for _index, name in entries)
    spacing = 2 if x + entry_width + 2 * len(entries) <= canvas.width else 1
    for index, name in entries:
        spans = [get_series_marker(index, palette), (name, palette.muted)]
        x = canvas.draw_spans(x + spacing, 0, spans)


def _draw_y_axis(canvas: Canvas, axis: _Axis) -> int:
    """Draw the tick labels and the axis line, and return the line's column."""
    palette = canvas.palette
    labels = format_column(axis.ticks, _TICK_LABEL_WIDTH)
    x = max(*map(len, labels), _MIN_Y_LABEL_WIDTH)
    canvas.get_region(x, 0, 1).fill(palette.border, "│")
    for label, tick in zip(labels, axis.ticks, strict=True):
        row = axis.to_cell(tick, canvas.height)
        spans = [(label.rjust(x), palette.muted), ("┤", palette.border)]
        canvas.draw_spans(0, canvas.height - 1 - row, spans)
    return x


def _draw_x_labels(canvas: Canvas, axis: _Axis, x_label: str) -> None:
    """Draw `x_label` in the last row, and on the axis line the tick labels that do not touch it."""
    style = canvas.palette.muted
    start = max((canvas.width - get_text_width(x_label)) // 2, 0)
    end = canvas.draw_text(start, canvas.height - 1, x_label, style)
    for label, tick in zip(format_column(axis.ticks, _TICK_LABEL_WIDTH), axis.ticks, strict=True):
        x = axis.to_cell(tick, canvas.width) - len(label) // 2
        x = min(max(x, 0), canvas.width - len(label))
        if canvas.height > 1 or not x_label or x > end or x + len(label) < start:
            canvas.draw_text(x, 0, label, style)
