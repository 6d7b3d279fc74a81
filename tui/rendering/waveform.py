"""Draw a grid of one row as a waveform: the envelope of its minimum and maximum."""

from dataclasses import replace
from math import ceil

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.number_format import format_number
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.canvas import SPACE, Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.marks import CHANGED, CURSOR, HIDDEN, LINKED, PADDING, SELECTED
from convscope.tui.rendering.plot_area import Curve, draw_curves
from convscope.tui.rendering.scales import round_up_limit
from convscope.tui.rendering.style import BACKGROUND_MASK, make_style
from convscope.tui.rendering.zoom import ZOOM_NARROW, ZOOM_NORMAL, Zoom

_AXIS_WIDTH = 7  # terminal columns for the labels of the value axis
_MAX_ROWS = 9
_MAX_COLUMNS_PER_ELEMENT = 4
_DOTS_PER_COLUMN = 2
_NOISE_HEADROOM = 100  # keeps rounding error flat


def fit_waveform(length: int, row_count: int, width: int, has_axis: bool = True) -> Zoom:
    """Return the zoom at which `length` elements fill `width` terminal columns, with a margin."""
    axis_width = _AXIS_WIDTH if has_axis else 0
    factor = max(length / max(width - 1 - axis_width, 1), 1 / _MAX_COLUMNS_PER_ELEMENT)
    return Zoom(
        1,
        2 * min(max(row_count, 1), _MAX_ROWS),
        downsample_factor=ceil(64 * factor) / 64,  # exact in floating point
        is_waveform=True,
        axis_width=axis_width,
    )


def fit_signal(length: int, digit_count: int, row_count: int, width: int) -> Zoom:
    """Return a zoom with numbers if all `length` fit in `width`, and otherwise a waveform."""
    for zoom in (ZOOM_NORMAL, ZOOM_NARROW):
        if zoom.get_extent((1, length), digit_count)[1] <= width:
            return zoom
    return fit_waveform(length, row_count, width)


def _list_starts(length: int, factor: float, count: int) -> Array:
    """Return the first element of each of `count` intervals of `factor` elements."""
    rounding = np.ceil if factor >= 1 else np.floor
    return np.asarray(rounding(np.arange(count) * factor).clip(max=length - 1), np.intp)


@cache_per_array
def _get_finite_row(values: Array) -> Array:
    return np.asarray(np.where(np.isfinite(values[0]), values[0], 0.0))


def draw_waveform(
    canvas: Canvas,
    values: Array,
    scale: ColorScale,
    marks: Array,
    zoom: Zoom,
    first_index: int,
    is_attribution: bool,
) -> None:
    """Plot (1, L) `values` from `first_index`, and label the value axis if there is room.

    `marks` (L,) has each element's mark bits. An attribution is green above 0 and blue below.
    """
    factor = zoom.downsample_factor
    whole_row = _get_finite_row(values)
    visible = slice(first_index, first_index + zoom.get_capacity(1, canvas.width, 1)[1])
    row = np.where(marks & HIDDEN, 0, whole_row)[visible]
    if not row.size:
        return
    if len(row) < len(whole_row):  # zoomed in: a quiet part must not look flat
        scale = replace(scale, limit=round_up_limit(float(abs(row).max())))
    high = max(scale.limit, float(abs(row).max()), scale.noise_threshold * _NOISE_HEADROOM)
    low = -high if whole_row.min() < -scale.noise_threshold else 0
    area = canvas.get_region(0, 0, min(ceil(len(row) / factor), canvas.width), zoom.height // 2)
    # Each interval includes the next one's first element, so that the outline has no gaps.
    starts = _list_starts(len(row), factor / _DOTS_PER_COLUMN, area.width * _DOTS_PER_COLUMN)
    following = row[np.append(starts[1:], len(row) - 1)]
    upper, lower = (
        function(function.reduceat(row, starts), following) for function in (np.maximum, np.minimum)
    )

    def fill_between(top: Array, bottom: Array) -> Curve:
        xs = np.linspace(0, 1, len(top))
        ys = (high / 2 - np.concatenate([top, bottom[::-1]]) / 2) / (high / 2 - low / 2)
        return Curve(
            bars=(tuple(zip([*xs.tolist(), *xs[::-1].tolist()], ys.tolist(), strict=True)),)
        )

    if is_attribution:  # the first curve is blue, and the third green
        zeros = np.zeros_like(upper)
        negative = fill_between(zeros, lower.clip(max=0)) if low else Curve()
        draw_curves(area, [negative, Curve(), fill_between(upper.clip(0), zeros)])
    else:
        draw_curves(area, [fill_between(upper, lower)])
    column_starts = _list_starts(len(row), factor, area.width)
    _draw_marks(area, np.bitwise_or.reduceat(marks[visible], column_starts))
    axis = canvas.get_region(area.width + 1, 0, height=area.height)
    if zoom.axis_width and axis.height > 1:
        axis.draw_text(0, 0, format_number(high, _AXIS_WIDTH - 2), canvas.palette.muted)
        label = format_number(low, _AXIS_WIDTH - 1)
        axis.draw_text(0, axis.height - 1, label, canvas.palette.muted)


def _draw_marks(canvas: Canvas, column_marks: Array) -> None:
    """Fill the marked columns. Without color, a symbol fills their empty cells instead."""
    palette = canvas.palette
    changed_color = int(palette.get_colormap("changed")[-1]) & BACKGROUND_MASK
    changed_style = make_style(changed_color, palette.text & BACKGROUND_MASK)
    # Filling every column would only hide the signal.
    linked_marks = 0 if (column_marks & LINKED).all() else LINKED | SELECTED
    for mark, style, symbol in (
        (CHANGED, changed_style if palette.has_color else palette.text, " "),
        (PADDING if (column_marks & PADDING).sum() > 2 * PADDING else 0, palette.padding, " "),
        (linked_marks, palette.linked, ":"),
        (CURSOR, palette.cursor, "|"),
        (HIDDEN, palette.hidden, " "),
    ):
        is_marked = column_marks & mark > 0
        canvas.styles[:, is_marked] = style
        if not palette.has_color:
            canvas.chars[is_marked & np.isin(canvas.chars, (SPACE, ord(":")))] = ord(symbol)
