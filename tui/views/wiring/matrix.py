"""The layer as one matrix: a row for each neuron and a column for each input."""

from collections.abc import Callable
from functools import partial

import numpy as np

from convscope.engine.analysis.rounding import estimate_rounding_error, subtract_with_tolerance
from convscope.engine.core.addresses import format_address
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.paging import get_page_range
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.rendering.zoom import Zoom
from convscope.tui.views.shared.arithmetic import NumberStyle
from convscope.tui.views.wiring.diagram import ConnectionPattern, ConnectivityModel


def draw_matrix(
    canvas: Canvas,
    model: ConnectivityModel,
    index: int,
    number_styles: tuple[NumberStyle, NumberStyle],
    on_select: Callable[[int], object],
) -> None:
    """Draw the part of the weight matrix around row `index`, and check Wx+b for it."""
    palette = canvas.palette
    inputs = model.inputs
    outputs = model.outputs
    digits = max(number_styles[1].digit_count, 3)
    available_width = canvas.width - 2 * digits - 4
    width = min(max(available_width // len(inputs), 1), 3)
    column_count = max(min(available_width // width, len(inputs)), 1)
    row_count = max(min(canvas.height - 4, len(outputs)), 1)
    top = get_page_range(index, row_count, len(outputs)).start
    neurons = [model.get_neuron(n) for n in range(top, top + row_count)]
    start = (
        int(min(neurons[index - top].input_indices, default=0))
        if model.connectivity is not ConnectionPattern.FULL
        else 0
    )
    left = max(
        min(start // (column_count // 2 or 1) * (column_count // 2), len(inputs) - column_count), 0
    )
    title = _("The weight matrix W is {rows:,} x {columns:,}. Shown: {address}")
    address = format_address("W", (range(top, top + row_count), range(left, left + column_count)))
    canvas.draw_line(
        0, title.format(rows=len(outputs), columns=len(inputs), address=address), palette.muted
    )
    zoom = Zoom(width, 2, shows_numbers=width > number_styles[0].digit_count)
    draw_grid(
        canvas.get_region(0, 1, height=1),
        Grid(inputs[None], number_styles[0].scale, number_styles[0].digit_count),
        zoom,
        (0, left),
    )
    x = column_count * width
    canvas.draw_text(x + 1, 1, "x", palette.strong)
    formula = "Wx+b" if any(neuron.bias for neuron in neurons) else "Wx"
    canvas.draw_text(x + 1, 2, formula.rjust(digits + 1), palette.muted)
    canvas.draw_text(x + 2 * digits + 3, 2, "y", palette.muted)
    products = np.array([n.weights @ inputs[n.input_indices] + n.bias for n in neurons])

    def format_value(value: float) -> str:
        return (
            "~0"
            if 0 < abs(value) <= number_styles[1].scale.noise_threshold
            else format_number(value + 0.0, digits)
        )

    for y, (connections, product) in enumerate(zip(neurons, products.tolist(), strict=True), 3):
        row = canvas.get_region(0, y, height=1)
        neuron_index = top + y - 3
        row.draw_text(0, 0, "·".rjust(width) * column_count, palette.border)
        is_visible = (connections.input_indices >= left) & (
            connections.input_indices < left + column_count
        )
        for input_index, parameter_index in zip(
            connections.input_indices[is_visible].tolist(),
            connections.kernel_indices[is_visible].tolist(),
            strict=True,
        ):
            letter, style = model.get_weight_tag(parameter_index, palette)
            row.draw_text((input_index - left) * width, 0, letter.rjust(width), style)
        output_text = format_value(outputs[neuron_index])
        result = f"{format_value(product):>{digits + 1}} ={output_text:>{digits}}"
        row.draw_text(
            x,
            0,
            (">" if neuron_index == index and not palette.has_color else " ") + result,
            palette.cursor if neuron_index == index else None,
        )
        row.on_click(partial(on_select, neuron_index))
    noise = estimate_rounding_error(
        model.scene, model.layer_index, lambda values: get_value_range(values).peak
    )
    mismatch_count = np.count_nonzero(
        subtract_with_tolerance(products, outputs[top : top + row_count], noise)
    )
    summary = (
        _("{sum} differs from the output y in {count} rows, by rounding.")
        if mismatch_count
        else _("{sum} equals the output y in all {count} rows shown.")
    )
    canvas.draw_line(
        row_count + 3,
        summary.format(sum=formula, count=mismatch_count or row_count),
        palette.strong,
    )
