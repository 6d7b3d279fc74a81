"""A fully connected layer as two columns of neurons, with a line for each connection."""

from collections.abc import Callable
from functools import partial

import numpy as np

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column
from convscope.engine.core.paging import get_page_range
from convscope.engine.layers.terms import format_sum_result
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.connection_lines import ConnectionLine, draw_connection_lines
from convscope.tui.views.shared.arithmetic import NumberStyle
from convscope.tui.views.wiring.diagram import ConnectivityModel

_DIGITS = 6
_NODE_WIDTH = _DIGITS + 2  # including its margins


def draw_neurons(
    canvas: Canvas,
    model: ConnectivityModel,
    index: int,
    number_styles: tuple[NumberStyle, NumberStyle],
    on_select: Callable[[int], object],
) -> None:
    """Draw the layer. If not all inputs fit, show neuron `index`'s largest contributors."""
    palette = canvas.palette
    connections = model.get_neuron(index)
    inputs = model.inputs
    capacity = max((canvas.height - 1) // 2, 1)
    products = connections.weights * inputs
    visible_inputs = np.sort(np.argsort(-abs(products), kind="stable")[:capacity]).tolist()
    neurons = get_page_range(
        index,
        capacity if len(model.outputs) <= capacity else max(capacity - 2, 1),
        len(model.outputs),
    )
    weight_scale = ColorScale(float(abs(connections.weights).max()) or 1)
    left, right = (
        len(str(len(inputs))) + 1,
        canvas.width - _NODE_WIDTH - len(str(len(model.outputs))) - 2,
    )
    start = left + _NODE_WIDTH + _DIGITS + 3
    title = (
        _("all {count:,} inputs")
        if len(visible_inputs) == len(inputs)
        else _("{shown} of {count:,} inputs")
    )
    canvas.draw_line(0, title.format(shown=len(visible_inputs), count=len(inputs)), palette.muted)
    title = _("{count:,} neurons").format(count=len(model.outputs))
    canvas.draw_text(canvas.width - get_text_width(title) - 1, 0, title, palette.muted)
    body = canvas.get_region(0, 1, height=canvas.height - 2)
    input_rows, output_rows = (
        _distribute_rows(len(nodes), body.height) for nodes in (visible_inputs, neurons)
    )
    edges = [
        ConnectionLine(y, end, palette.border, is_faint=True)
        for y in input_rows
        for end in output_rows
    ]
    weight_texts = format_column(connections.weights[visible_inputs], _DIGITS, is_grid=True)
    for y, input_index, weight_text in zip(input_rows, visible_inputs, weight_texts, strict=True):
        weight = float(connections.weights[input_index])
        tint = palette.to_foreground_style(
            int(palette.map_values(np.sign([weight]), ColorScale(1))[0])
        )
        edge_style = tint if weight and palette.has_color else palette.muted
        edges.append(ConnectionLine(y, output_rows[index - neurons.start], edge_style))
        body.draw_text(0, y, str(input_index).rjust(left - 1), palette.muted)
        style = int(palette.map_values(np.array([weight]), weight_scale)[0])
        body.draw_spans(
            left + _NODE_WIDTH,
            y,
            [(" *", palette.muted), (weight_text.rjust(_DIGITS), style)],
        )
    draw_connection_lines(body.get_region(start, 0, right - start), edges)
    _draw_nodes(
        body.get_region(left, 0), input_rows, inputs[visible_inputs], number_styles[0].scale
    )
    _draw_nodes(
        body.get_region(right, 0),
        output_rows,
        model.outputs[neurons],
        number_styles[1].scale,
        output_rows[index - neurons.start],
    )
    for y, neuron in zip(output_rows, neurons, strict=True):
        node = body.get_region(right, y, height=1)
        node.draw_text(_NODE_WIDTH + 1, 0, str(neuron), palette.muted)
        node.on_click(partial(on_select, neuron))
    text = _("{address}: the sum of {count:,} products") + (
        " " + _("+ bias") if connections.bias else ""
    )
    network = model.scene.network
    element_index = model.unravel_index(index)[: len(network.shapes[model.layer_index])]
    address = format_address(network.layer_names[model.layer_index], element_index)
    text = text.format(address=address, count=len(inputs))
    canvas.draw_line(
        canvas.height - 1,
        f"{text} {format_sum_result(model.outputs[index], products)}",
        palette.strong,
    )


def _distribute_rows(count: int, height: int) -> list[int]:
    """Return `count` evenly spaced rows, centered in `height`."""
    pitch = max(min((height - 1) // max(count - 1, 1), 4), 1)
    top = max((height - 1 - pitch * (count - 1)) // 2, 0)
    return [top + pitch * n for n in range(count)]


def _draw_nodes(
    canvas: Canvas, rows: list[int], values: Array, scale: ColorScale, cursor_row: int = -1
) -> None:
    """Draw `values` in one number format, each in its element of `rows`."""
    palette = canvas.palette
    is_noise = (values != 0) & (abs(values) <= scale.noise_threshold)
    texts = format_column(np.where(is_noise, 0, values), _DIGITS, is_grid=True)
    styles = palette.map_values(values, scale).tolist()
    for index, y in enumerate(rows):
        text = ("~0" if is_noise[index] else texts[index]).rjust(_DIGITS)
        left, right = "  " if palette.has_color else "><" if y == cursor_row else "()"
        style = palette.cursor if y == cursor_row else styles[index]
        canvas.draw_text(0, y, left + text + right, style)
