"""The Wiring view's layout: the grids, the neuron's sum, the diagram and the table of costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from convscope.engine.core.arrays import ElementIndex, Pair
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_column
from convscope.engine.core.paging import get_centered_range
from convscope.engine.layers import Dense
from convscope.engine.layers.terms import format_sum_result
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid, draw_grid, mark_hidden_columns
from convscope.tui.rendering.marks import CURSOR, LINKED, Region
from convscope.tui.rendering.table import align_columns, draw_table
from convscope.tui.rendering.zoom import (
    ZOOM_LARGE,
    ZOOM_MEDIUM,
    ZOOM_NARROW,
    ZOOM_NORMAL,
    NumericGrids,
    Zoom,
    find_fitting_zoom,
    iter_pixel_zooms,
)
from convscope.tui.views.shared.arithmetic import NumberStyle
from convscope.tui.views.shared.cursor import Cursor, Pane
from convscope.tui.views.shared.explanation import get_pane_name
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.reports import format_counts
from convscope.tui.views.wiring.diagram import (
    DIAGRAM_HEIGHT,
    ConnectionPattern,
    ConnectivityModel,
    draw_diagram,
)
from convscope.tui.views.wiring.matrix import draw_matrix
from convscope.tui.views.wiring.neurons import draw_neurons

_MAX_TAG_COUNT = 500  # With more connections, the cells are too small for letters.
_MAX_NEURONS_HEIGHT = 36
_MAX_NEURONS_WIDTH = 90
_MIN_HEIGHT_FOR_TABLE = 19  # with fewer rows, the costs take one line
_TABLE_HEIGHT = 5  # with the blank row above it
_CONNECTIVITY_NAMES = (N_("fully connected"), N_("locally connected"), N_("shared: a convolution"))


@dataclass
class WiringPainter:
    """The constructor chooses the zooms for `frame`, and the `draw` methods only draw."""

    frame: Frame
    cursor: Cursor
    model: ConnectivityModel
    number_styles: Mapping[Pane, NumberStyle]
    numeric_grids: NumericGrids
    typed_text: str
    on_select: Callable[[int], object]  # receives a neuron's flat index
    on_pointer: Callable[[Pane, ElementIndex, MouseEvent], object]

    def __post_init__(self) -> None:
        model = self.model
        height = self.frame.height
        self._panes = Pane(self.cursor.source_index), Pane(model.layer_index)
        self._pane_styles = self.number_styles[self._panes[0]], self.number_styles[self._panes[1]]
        self._neuron_index = model.ravel_index(self.cursor.element_indices[model.layer_index])
        self._margin = 1 if height > 28 else 0
        self._has_table = height >= _MIN_HEIGHT_FOR_TABLE and not isinstance(
            self.cursor.first_layer, Dense
        )
        if model.connectivity is ConnectionPattern.FULL:
            footer_height = _TABLE_HEIGHT if self._has_table else 1
            self._grid_height = min(height - footer_height, _MAX_NEURONS_HEIGHT)
        else:
            footer_height = _TABLE_HEIGHT + 4 * self._margin if self._has_table else 0
            self._grid_height = max(height - DIAGRAM_HEIGHT - footer_height, 4)
        self._zooms = {pane: self._choose_zoom(pane) for pane in self._panes}
        input_zoom, output_zoom = (self._zooms[pane] for pane in self._panes)
        if input_zoom.shows_numbers and output_zoom.height > input_zoom.height:
            self._zooms[self._panes[1]] = input_zoom if output_zoom.shows_numbers else output_zoom

    def _choose_zoom(self, pane: Pane) -> Zoom:
        shape = FlatLayout(self.cursor.get_array(pane).shape).grid_shape
        size = self._grid_height - 1, self.frame.width // 3
        zooms = chain([ZOOM_LARGE, ZOOM_MEDIUM, ZOOM_NORMAL, ZOOM_NARROW], iter_pixel_zooms())
        zoom = find_fitting_zoom(shape, self.number_styles[pane].digit_count, *size, zooms)
        return self.numeric_grids.keep_numbers((pane, shape, size), zoom)

    def draw_matrix(self, canvas: Canvas) -> None:
        draw_matrix(canvas, self.model, self._neuron_index, self._pane_styles, self.on_select)

    def draw(self, canvas: Canvas) -> None:
        if self.model.connectivity is ConnectionPattern.FULL:
            self._draw_fully_connected(canvas)
            return
        margin = self._margin
        y = 2 * margin + self._draw_grids(canvas.get_region(0, margin, height=self._grid_height))
        draw_diagram(canvas.get_region(0, y), self.model, self._neuron_index, self._pane_styles)
        if not self._has_table:  # One line replaces the diagram's last caption.
            self._draw_cost_line(canvas.get_region(0, y + DIAGRAM_HEIGHT - 1, height=1))
            return
        footer = canvas.get_region(0, y + DIAGRAM_HEIGHT + 1)
        self._draw_cost_table(footer)
        if footer.height >= 10 and footer.width > 130:
            self.draw_matrix(footer.get_region(68, 0))

    def _draw_fully_connected(self, canvas: Canvas) -> None:
        """Draw the input, and beside it the neurons with a line for each connection."""
        area = canvas.get_region(0, 0, height=self._grid_height)
        x = self._draw_grid(area, self._panes[0])[1] + 2
        draw_neurons(
            area.get_region(x, 0, _MAX_NEURONS_WIDTH),
            self.model,
            self._neuron_index,
            self._pane_styles,
            self.on_select,
        )
        if self._has_table:
            self._draw_cost_table(canvas.get_region(0, area.height + 1))
        else:
            self._draw_cost_line(canvas.get_region(0, area.height, height=1))

    def _draw_cost_line(self, line: Canvas) -> None:
        connectivity = self.model.connectivity
        cost = self.model.costs[connectivity]
        text = _("{kind}: {connections:,} connections, {parameters:,} parameters").format(
            kind=_(_CONNECTIVITY_NAMES[connectivity]),
            connections=cost.connections,
            parameters=cost.parameters,
        )
        line.fill(line.palette.text)
        line.draw_line(0, text, line.palette.key)

    def _draw_cost_table(self, canvas: Canvas) -> None:
        costs = self.model.costs
        columns = (
            ["", *map(_, _CONNECTIVITY_NAMES)],
            [_("connections (MACs)"), *format_counts([cost.connections for cost in costs])],
            [_("parameters"), *format_counts([cost.parameters for cost in costs])],
        )
        lines = align_columns(list(zip(*columns, strict=True)), 1, canvas.width)
        draw_table(canvas, lines, self.model.connectivity)

    def _draw_grids(self, canvas: Canvas) -> int:
        """Draw the input, the feature map and the neuron's sum. Return the height used."""
        x = used_height = 0
        for pane in self._panes:
            height, width = self._draw_grid(canvas.get_region(x, 0), pane)
            x += width + 2
            used_height = max(used_height, height)
        return max(used_height, self._draw_sum(canvas.get_region(x, 0)))

    def _build_grid(self, pane: Pane, layout: FlatLayout, palette: Palette) -> Grid:
        """Return the cursor's channel of `pane`. On the input, the receptive field is marked."""
        model = self.model
        values = self.cursor.get_array(pane)
        element_index = self.cursor.get_element_index(pane)
        channel = layout.get_grid_index(element_index)
        tags = {}
        marks: list[tuple[int, Region]] = []
        if pane == self.cursor.pane:
            marks.append((CURSOR, layout.to_coordinates(element_index)))
        if pane == self._panes[0] and model.connectivity is not ConnectionPattern.FULL:
            neuron = model.get_neuron(self._neuron_index)
            channels, flat_indices = divmod(neuron.input_indices, values.size // layout.grid_count)
            flat_indices = flat_indices[channels == channel]
            parameter_indices = neuron.kernel_indices[channels == channel]
            if model.shares_weights and len(flat_indices) <= _MAX_TAG_COUNT:
                for flat_index, parameter_index in zip(
                    flat_indices.tolist(), parameter_indices.tolist(), strict=True
                ):
                    coordinates = divmod(flat_index, layout.grid_shape[1])
                    tags[coordinates] = model.get_weight_tag(parameter_index, palette)
            else:
                is_connected = np.zeros(layout.grid_shape, bool)
                is_connected.flat[flat_indices] = True
                marks.append((LINKED, is_connected))
        number_style = self.number_styles[pane]
        return Grid(
            layout.to_grids(values)[channel],
            number_style.scale,
            number_style.digit_count,
            marks,
            typed_text=self.typed_text,
            tags=tags,
        )

    def _draw_grid(self, canvas: Canvas, pane: Pane) -> Pair:
        """Draw one pane under its title, and return the (height, width) used."""
        cursor = self.cursor
        element_index = cursor.get_element_index(pane)
        layout = FlatLayout(cursor.get_array(pane).shape)
        channel = layout.get_grid_index(element_index)
        grid = self._build_grid(pane, layout, canvas.palette)
        zoom = self._zooms[pane]
        height, width = zoom.get_extent(grid.shape, grid.digit_count)
        first_column = 0
        if zoom.shows_numbers and width > self.frame.width // 3:
            width = self.frame.width // 3
            column_count = zoom.get_capacity(height, width, grid.digit_count)[1]
            first_column = get_centered_range(
                layout.to_coordinates(element_index)[1], column_count, grid.shape[1]
            ).start
        title = get_pane_name(cursor, pane)
        if layout.grid_count > 1:
            title += f" {channel + 1}/{layout.grid_count}"
        style = canvas.palette.strong if pane == cursor.pane else None
        title_width = canvas.draw_text(0, 0, title, style)

        def handle_pointer(coordinates: Pair, pointer: MouseEvent) -> None:
            self.on_pointer(pane, layout.to_element_index(channel, coordinates), pointer)

        area = canvas.get_region(0, 1, width)
        draw_grid(area, grid, zoom, (0, first_column), handle_pointer)
        mark_hidden_columns(area, grid, zoom, first_column)
        return height + 1, max(width, title_width)

    def _draw_sum(self, canvas: Canvas) -> int:
        """Draw the neuron's weight * input terms, and return the height used."""
        model = self.model
        palette = canvas.palette
        neuron = model.get_neuron(self._neuron_index)
        inputs = model.inputs[neuron.input_indices]
        canvas.draw_line(0, _("weight*input"))
        row_count = max(canvas.height - 2, 1)
        max_term_count = row_count * (canvas.width // 8)
        factors = [
            format_column(values[:max_term_count], 5, is_grid=True)
            for values in (neuron.weights, inputs)
        ]
        weight_width = max(map(len, factors[0]), default=0)
        texts = [f"{weight:>{weight_width}}*{x}" for weight, x in zip(*factors, strict=True)]
        pitch = max(map(len, texts), default=0) + 4
        column_count = max((canvas.width + 2) // pitch, 1)
        kernel_width = model.scene.layer(model.layer_index).settings.get("k", (0, 0))[1]
        if 0 < kernel_width <= column_count and len(texts) <= kernel_width * row_count:
            column_count = kernel_width
        visible_count = min(len(texts), column_count * row_count)
        for term_index, text in enumerate(texts[:visible_count]):
            row, column = divmod(term_index, column_count)
            spans = [(text, palette.text)]
            if model.shares_weights:
                tag = model.get_weight_tag(int(neuron.kernel_indices[term_index]), palette)
                spans = [tag, (" ", palette.text), *spans]
            canvas.draw_spans(column * pitch, row + 1, spans)
        y = -(-visible_count // column_count) + 1
        remainder = ""
        if visible_count < len(inputs):
            remainder = _("+ {count:,} more ").format(count=len(inputs) - visible_count)
        if neuron.bias:
            remainder += _("+ bias ")
        result = format_sum_result(model.outputs[self._neuron_index], neuron.weights * inputs)
        canvas.draw_line(y, (remainder or f"{_('sum')} ") + result, palette.strong)
        return y + 1
