"""A bar chart of each layer's gradient norm or error, on one logarithmic axis."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column
from convscope.engine.graph.network import Network
from convscope.engine.graph.topology import find_branch_point
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.style import get_foreground, make_style

# The axis covers at least these powers of ten, so that two networks share one axis.
_TOP_EXPONENT = 2
_BOTTOM_EXPONENT = -8
_BAR_TOPS = " ▁▂▃▄▅▆▇█"  # by eighths of a row
_VALUE_WIDTH = 7
_MAX_PITCH = 11  # columns from one bar to the next


class _LogAxis(NamedTuple):
    """The center of row r is at 10 ** (top_exponent - r * decades / rows_per_tick)."""

    top_exponent: int
    decades: int  # between two ticks
    rows_per_tick: int
    row_count: int

    def get_label(self, row: int) -> str:
        tick, remainder = divmod(row, self.rows_per_tick)
        return "" if remainder else f"1e{self.top_exponent - tick * self.decades}"

    def get_bar_height(self, norm: float) -> float:
        """Return the height in rows for a positive `norm`."""
        rows_from_top = (self.top_exponent - math.log10(norm)) * self.rows_per_tick / self.decades
        return self.row_count - 0.5 - rows_from_top


def _fit_axis(norms: Mapping[int, float], max_row_count: int) -> _LogAxis:
    exponents = [math.log10(norm) for norm in norms.values() if 0 < norm < math.inf]
    top_exponent = math.ceil(max([_TOP_EXPONENT, *exponents]))
    span = top_exponent - math.floor(min([_BOTTOM_EXPONENT, *exponents]))
    interval_count = max(max_row_count - 1, 1)
    decades = math.ceil(span / interval_count)
    rows_per_tick = max(interval_count // span, 1)
    row_count = math.ceil(span / decades) * rows_per_tick + 1
    return _LogAxis(top_exponent, decades, rows_per_tick, row_count)


def draw_norm_chart(
    canvas: Canvas,
    network: Network,
    norms: Mapping[int, float],
    selected_index: int,
    on_click: Callable[[int], object] | None = None,
    marked_indices: Sequence[int] = (),
) -> None:
    """Draw a bar for each of `norms`, which is keyed by layer index, in ascending order.

    The last two rows used show the skip connections and the layers' names. If there are more
    layers than columns, evenly spaced ones are drawn, and always `selected_index`. The bars of
    `marked_indices` have the error color, and the first is named.
    """
    if not norms:
        return
    palette = canvas.palette
    axis = _fit_axis(norms, canvas.height - 2)
    labels = [axis.get_label(row) for row in range(axis.row_count)]
    label_width = max(map(len, labels))
    for y, label in enumerate(labels):
        canvas.draw_text(0, y, label.rjust(label_width) + ("┤" if label else "│"), palette.muted)
    plot = canvas.get_region(label_width + 1, 0)
    pitch = min(max(plot.width // len(norms), 1), _MAX_PITCH)
    bar_width = max(pitch - 1, 1)
    bar_count = min(len(norms), max(plot.width, 1))
    x_by_layer = {n: order * bar_count // len(norms) * pitch for order, n in enumerate(norms)}
    layer_by_x = {x: n for n, x in x_by_layer.items()}
    for layer_index in filter(norms.__contains__, [*reversed(marked_indices), selected_index]):
        layer_by_x[x_by_layer[layer_index]] = layer_index
    values = dict(zip(norms, format_column(norms.values(), _VALUE_WIDTH), strict=True))
    for x, layer_index in layer_by_x.items():
        column = plot.get_region(x, 0, bar_width, axis.row_count)
        is_selected = layer_index == selected_index
        style = palette.error if layer_index in marked_indices else palette.key
        style = palette.to_foreground_style(palette.cursor) if is_selected else style
        norm = norms[layer_index]
        used_rows = (
            _draw_bar(column, axis.get_bar_height(norm), style) if 0 < norm < math.inf else 0
        )
        if bar_width >= _VALUE_WIDTH or not norm:
            y = max(column.height - used_rows - 1, 0)
            column.draw_text(0, y, (values[layer_index] if norm else "0").center(bar_width))
        if on_click:
            column.on_click(partial(on_click, layer_index))
    centers = {n: x + bar_width // 2 for n, x in x_by_layer.items()}
    axis_line = canvas.get_region(0, axis.row_count, height=1)
    _draw_layer_axis(axis_line, label_width, network, centers, bar_count * pitch)
    name_line = plot.get_region(0, axis.row_count + 1, height=1)
    _draw_names(name_line, network, centers, selected_index, marked_indices)


def _draw_bar(column: Canvas, height: float, style: int) -> int:
    """Fill `column` from the bottom to `height` rows, and return the number of rows used."""
    eighths = 8 * round(height) if column.palette.is_ascii_only else round(8 * height)
    full_rows, remainder = divmod(eighths, 8)
    color = get_foreground(style)  # also as the background, so that the rows leave no gaps
    solid_style = make_style(color, color) if column.palette.has_half_blocks else style
    column.get_region(0, column.height - full_rows).fill(solid_style, "█")
    if remainder:
        top = column.get_region(0, column.height - full_rows - 1, height=1)
        top.fill(style, _BAR_TOPS[remainder])
    return full_rows + bool(remainder)


def _draw_layer_axis(
    line: Canvas, label_width: int, network: Network, centers: Mapping[int, int], width: int
) -> None:
    """Draw a bracket under the layers that each skip connection bypasses, or else a plain line."""
    palette = line.palette
    merge_indices = [n for n in centers if len(network.input_indices[n]) > 1]
    branch_points = {n: find_branch_point(network.input_indices, n) for n in merge_indices}
    skips = [(centers[start], centers[n]) for n, start in branch_points.items() if start in centers]
    if not skips:
        line.draw_text(label_width, 0, "╰" + "─" * width, palette.muted)
        return
    line.get_region(0, 0, label_width + 1).draw_line(0, _("skip"), palette.muted)
    plot = line.get_region(label_width + 1, 0)
    for start, end in skips:
        plot.draw_text(start, 0, "─" * (end - start))
    for start, end in skips:
        plot.draw_text(start, 0, "╰")
        plot.draw_text(end, 0, "╯")


def _draw_names(
    line: Canvas,
    network: Network,
    centers: Mapping[int, int],
    selected_index: int,
    marked_indices: Sequence[int],
) -> None:
    """Name as many bars as fit: first the selected one, the two ends and those with parameters."""
    palette = line.palette
    layer_indices = list(centers)
    with_parameters = [n for n in layer_indices if n and network.layers[n - 1].parameter_names]
    priority = [
        selected_index,
        *marked_indices[:1],
        layer_indices[0],
        layer_indices[-1],
        *with_parameters,
    ]
    used_columns: set[int] = set()
    for layer_index in dict.fromkeys([*priority, *layer_indices]):
        if layer_index not in centers:
            continue
        name = network.layer_names[layer_index] if layer_index else _("input")
        width = get_text_width(name)
        x = max(min(centers[layer_index] - width // 2, line.width - width), 0)
        if used_columns.isdisjoint(range(x - 1, x + width + 1)):
            used_columns.update(range(x, x + width))
            style = palette.error if layer_index in marked_indices else palette.muted
            style = palette.selection if layer_index == selected_index else style
            line.draw_text(x, 0, name, style)
