"""The table of each layer's costs, with the formulas of the current layer."""

from collections.abc import Callable, Iterable
from math import prod

from convscope.engine.analysis.summary import LayerCosts, summarize_network
from convscope.engine.core.i18n import _, cache_per_language
from convscope.engine.graph.network import Network
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text
from convscope.tui.rendering.table import align_columns, draw_table, format_bar
from convscope.tui.views.shared.arithmetic import get_formula_lines
from convscope.tui.views.shared.reports import build_cost_columns, describe_pooling_savings
from convscope.tui.views.shared.view import MenuPanel

# The columns after the layer's name, notation and shape, with their hideable screen parts.
# Parameters come last, next to the bar that shows their share.
_PART_BY_COLUMN = {
    "field": "field",
    "jump": "field",
    "linear": "dense",
    "macs": "work",
    "parameters": "parameters",
}
_OPTIONAL_COLUMNS = ("jump", "linear", "index")  # dropped in this order until the table fits
_MIN_NOTATION_WIDTH = 10
_MIN_BAR_WIDTH = 12
_MAX_BAR_WIDTH = 40


def _measure_table(columns: Iterable[list[str]], spacing: int = 2) -> int:
    return sum(max(map(get_text_width, column)) + spacing for column in columns) - spacing


@cache_per_language(4)
def _format_table(
    network: Network, width: int, column_names: tuple[str, ...]
) -> tuple[list[LayerCosts], list[str]]:
    """Return the costs of each layer, and the lines of a table that is at most `width` wide."""
    all_columns = build_cost_columns(network)
    columns = {name: all_columns[name] for name in column_names}
    if width > 100:
        all_columns["field"][0] = _("receptive field")
    for name in _OPTIONAL_COLUMNS:
        if _measure_table(columns.values()) > width:
            columns.pop(name, None)
    spacing = 2 if _measure_table(columns.values()) <= width else 1
    other_columns = (column for name, column in columns.items() if name != "layer")
    if _measure_table(other_columns, spacing) + _MIN_NOTATION_WIDTH > width:
        del columns["layer"]
    left_aligned_count = list(columns).index("shape")
    table = list(zip(*columns.values(), strict=True))
    return summarize_network(network), align_columns(table, left_aligned_count, width, spacing)


def _format_formulas(canvas: Canvas, network: Network, row: LayerCosts) -> list[str]:
    layer = row.layer
    shape = row.input_shape
    parts = {
        "work": _("MACs: {formula}").format(formula=layer.format_mac_formula(shape)),
        "field": _("receptive field: {formula}").format(formula=row.receptive_field.formula),
    }
    lines = ["; ".join(text for part, text in parts.items() if canvas.is_part_visible(part))]
    if row.dense_weights and canvas.is_part_visible("dense"):
        dense_template = _("as a linear layer: {inputs} in * {outputs:,} out = {weights:,} weights")
        inputs = "*".join(map(str, shape))
        lines += [
            dense_template.format(
                inputs=inputs, outputs=prod(row.output_shape), weights=row.dense_weights
            )
        ]
    cost_lines = (line for text in lines if text for line in wrap_text(text, canvas.width))
    return [*get_formula_lines(canvas, network, row.layer_index), *cost_lines]


def draw_costs(
    canvas: Canvas,
    network: Network,
    layer_index: int,
    menu: MenuPanel | None,
    on_click: Callable[[int], object],
) -> None:
    """Draw the table with `layer_index` selected. `on_click` receives a layer index."""
    palette = canvas.palette
    column_names = [name for name, part in _PART_BY_COLUMN.items() if canvas.is_part_visible(part)]
    rows, lines = _format_table(
        network,
        canvas.width - _MIN_BAR_WIDTH - 1,
        ("index", "name", "layer", "shape", *column_names),
    )
    savings = describe_pooling_savings(network) if canvas.is_part_visible("gap") else ""
    savings_lines = wrap_text(savings, canvas.width) if savings else []
    formula_rows = sum(map(canvas.is_part_visible, ("size", "parameters", "work", "dense")))
    panel_rows = max(menu.row_count if menu else 0, formula_rows + len(savings_lines))
    area = canvas.get_region(
        0, 0, height=min(max(canvas.height - panel_rows - 2, 2), len(rows) + 1)
    )
    visible_rows = draw_table(area, lines[:-1], layer_index - 1, lambda index: on_click(index + 1))
    x = get_text_width(lines[0]) + 1
    if canvas.is_part_visible("parameters"):
        canvas.draw_text(x, 0, _("% of params"), palette.muted)
        for y, index in enumerate(visible_rows, 1):
            canvas.draw_text(
                x,
                y,
                format_bar(rows[index].parameter_fraction, min(canvas.width - x, _MAX_BAR_WIDTH)),
                palette.key,
            )
    canvas.draw_line(area.height, lines[-1], palette.strong)
    panel = canvas.get_region(0, area.height + 2)
    if menu:
        menu.draw_over(canvas, area.height + 2)
        return
    for y, line in enumerate(
        [*_format_formulas(canvas, network, rows[layer_index - 1]), *savings_lines]
    ):
        panel.draw_text(0, y, line)
