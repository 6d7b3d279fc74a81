"""Draws a problem's statement in place of the view, which would reveal the answer."""

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.course.problems import CONVENTIONS, Problem
from convscope.engine.graph.network import Network
from convscope.engine.layers import ConvTranspose, Layer, Merge
from convscope.tui.course.panel import Paragraph, draw_paragraph
from convscope.tui.rendering.canvas import Canvas, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.grid_row import TitledGrid, draw_grid_row
from convscope.tui.rendering.scales import choose_scale, get_value_range
from convscope.tui.rendering.zoom import ZOOM_BLOCKS, ZOOM_PIXELS

_LAYER_WIDTH = 11  # columns per layer
_MAX_DRAWN_CHANNELS = 4  # of the input


def draw_problem(canvas: Canvas, problem: Problem) -> int:
    """Draw `problem` at the bottom of `canvas`, next to the question. Return its top row."""
    palette = canvas.palette
    page = Canvas.create_blank(canvas.width - 1, canvas.height - (canvas.height > 24), palette)
    text = page.get_region(0, 0, min(page.width, 100))
    y = text.draw_paragraph(0, _(CONVENTIONS), palette.muted) + 1 if page.height > 12 else 0
    y = draw_paragraph(text, y, Paragraph(problem.statement)) + 1
    if problem.shows_grids:
        y += draw_grid_row(page.get_region(0, y), _build_grids(problem), match_zoom=True)[0]
    elif problem.topic in ("size", "transposed"):
        y += _draw_input_row(page.get_region(0, y), problem.scene.network)
    else:
        y += _draw_layers(page.get_region(0, y), problem.scene.network)
    top = max(canvas.height - y - 1, 0)
    canvas.get_region(0, top).paste(page.chars, page.styles)
    return top


def _build_grids(problem: Problem) -> list[TitledGrid]:
    """Return the problem's grids, with one color scale for the input and one for weights."""
    grids = problem.grids
    image = problem.scene.input
    weights = np.array([value for _name, grid in grids[len(image) :] for value in grid.flat])
    input_scale = choose_scale(image, is_image=True)
    weight_scale = choose_scale(weights)
    return [
        TitledGrid(
            name,
            Grid(
                grid,
                input_scale if index < len(image) else weight_scale,
                get_value_range(grid).digit_count,
            ),
        )
        for index, (name, grid) in enumerate(grids)
    ]


def _draw_input_row(canvas: Canvas, network: Network) -> int:
    """Draw one input row and the first few window positions. Return the height used."""
    layer = network.layers[0]
    palette = canvas.palette
    kernel_size = layer.settings.get("k") or layer.settings["size"]
    width = network.input_shape[2]
    stride = (layer.settings["stride"] or kernel_size)[1]
    dilation = layer.settings["dilation"][1]
    padding = layer.settings["pad"][1]
    is_transposed = isinstance(layer, ConvTranspose)
    cell_width = 2 if 2 * (width + 2 * padding) < canvas.width else 1
    if is_transposed:
        caption = _(
            "Each of the {count} inputs in a row adds a copy of the kernel, one stride apart:"
        )
        spans = [("o".ljust(cell_width * stride) * width, palette.text)]
    else:
        caption = _("One row of {count} elements, with any padding, and the first windows:")
        padding_span = (":".ljust(cell_width) * padding, palette.key)
        spans = [padding_span, ("o".ljust(cell_width) * width, palette.text), padding_span]
    canvas.draw_line(0, caption.format(count=width), palette.muted)
    row = canvas.get_region(0, 1, height=1)
    if row.draw_spans(0, 0, spans) > row.width:
        row.draw_text(row.width - 1, 0, "…", palette.muted)
    effective_kernel_size = dilation * (kernel_size[1] - 1) + 1
    window_count = (
        3 if is_transposed else min((width + 2 * padding - effective_kernel_size) // stride + 1, 3)
    )
    for output_index in range(window_count):
        for kernel_offset in range(kernel_size[1]):
            x = cell_width * (output_index * stride + kernel_offset * dilation)
            canvas.draw_text(x, 2 + output_index, "#".ljust(cell_width), palette.linked)
    return 2 + window_count


def _draw_kernel(canvas: Canvas, layer: Layer) -> int:
    """Draw the layer's dilated kernel, if it has one. Return the height used."""
    size = layer.settings.get("k") or layer.settings.get("size")
    if not size:
        return 0
    dilation = layer.settings["dilation"][0]
    kernel_mask = np.full(np.subtract(size, 1) * dilation + 1, np.nan)
    kernel_mask[::dilation, ::dilation] = 1 - np.indices(size).sum(axis=0) % 2 * 0.4  # checkerboard
    zoom = ZOOM_BLOCKS if len(kernel_mask) <= min(canvas.height, _LAYER_WIDTH // 2) else ZOOM_PIXELS
    draw_grid(canvas, Grid(kernel_mask, ColorScale(1), 1), zoom)
    return zoom.get_extent(kernel_mask.shape, 1)[0]


def _draw_layers(canvas: Canvas, network: Network) -> int:
    """Draw the input and layers left to right, with any skip connection below.

    Returns the height used.
    """
    palette = canvas.palette
    channel_count = network.input_shape[0]
    drawn_count = min(channel_count, _MAX_DRAWN_CHANNELS)
    canvas.draw_text(0, 0, format_shape(network.input_shape), palette.strong)
    for channel in reversed(range(drawn_count)):
        style = palette.map_values(np.array([0.9 - 0.2 * channel]), ColorScale(1, "gray")).item()
        canvas.get_region(channel, 1 + (drawn_count - 1 - channel) // 2, 6, 3).fill(
            style, " " if palette.has_color else "#"
        )
    skip_layers = [layer for layer in network.layers if layer.source]
    below_input = 4 + (drawn_count - 1) // 2
    x = 10
    row_count = below_input
    merge_x = 0
    for layer in (layer for layer in network.layers if not layer.source):
        label = layer.keyword if isinstance(layer, Merge) else layer.operation
        lines = wrap_text(label, max((canvas.width - 14) // len(network.layers) - 3, _LAYER_WIDTH))
        x = canvas.draw_text(x, 0, "> ", palette.muted)
        for y, line in enumerate(lines):
            canvas.draw_text(x, y, line, palette.strong)
        kernel_area = canvas.get_region(
            x, len(lines), height=canvas.height - len(lines) - bool(skip_layers)
        )
        row_count = max(
            row_count,
            len(lines) + _draw_kernel(kernel_area.get_region(0, 0, _LAYER_WIDTH + 1), layer),
        )
        merge_x = x if isinstance(layer, Merge) else merge_x
        x += max(*map(len, lines), _LAYER_WIDTH if layer.settings.keys() & {"k"} else 0) + 1
    canvas.draw_spans(x, 0, [("> ", palette.muted), ("?", palette.key)])
    if not merge_x:
        return row_count
    canvas.get_region(merge_x, 1, 1, row_count - 1).fill(palette.key, "│")
    canvas.get_region(2, below_input, 1, row_count - below_input).fill(palette.key, "│")
    canvas.draw_text(2, row_count, f"╰{'─' * (merge_x - 3)}╯", palette.key)
    for layer in skip_layers:
        canvas.draw_text(5, row_count, f" {layer.operation} ", palette.strong)
    return row_count + 1
