"""One neuron's connections, drawn from the flattened input down to the row of neurons."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import prod
from string import ascii_letters

import numpy as np

from convscope.engine.analysis.neurons import (
    ConnectionCost,
    Neuron,
    build_neuron,
    compare_connection_costs,
    require_weighted_layer,
)
from convscope.engine.core.arrays import Array, ElementIndex, as_3d
from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_page_range
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.marks import CURSOR, Region
from convscope.tui.rendering.zoom import Zoom
from convscope.tui.views.shared.arithmetic import NumberStyle

DIAGRAM_HEIGHT = 7


class ConnectionPattern(IntEnum):
    """How neurons connect to inputs. The values index the engine's list of layer costs."""

    FULL = 0
    LOCAL = 1
    SHARED = 2


@dataclass(frozen=True, eq=False)
class ConnectivityModel:
    """A layer represented with one `ConnectionPattern`. Its outputs are the same for each."""

    scene: Scene
    layer_index: int
    connectivity: ConnectionPattern

    @property
    def inputs(self) -> Array:
        return self.scene.get_layer_input(self.layer_index).ravel()

    @property
    def outputs(self) -> Array:
        return self.scene.outputs[self.layer_index].ravel()

    @property
    def shares_weights(self) -> bool:
        return self.connectivity is ConnectionPattern.SHARED

    @cached_property
    def costs(self) -> Sequence[ConnectionCost]:
        """The layer's cost with each `ConnectionPattern`."""
        return compare_connection_costs(
            require_weighted_layer(self.scene, self.layer_index),
            self.scene.network.get_input_shape(self.layer_index),
        )

    @cached_property
    def _output_shape(self) -> ElementIndex:
        return as_3d(self.scene.network.shapes[self.layer_index])

    @cached_property
    def _kernel_size(self) -> int:
        shape = self.scene.network.get_input_shape(self.layer_index)
        return prod(require_weighted_layer(self.scene, self.layer_index).get_kernel_shape(shape))

    def ravel_index(self, element_index: ElementIndex) -> int:
        return int(np.ravel_multi_index(element_index, self._output_shape))

    def unravel_index(self, index: int) -> ElementIndex:
        channel, row, column = map(int, np.unravel_index(index, self._output_shape))
        return channel, row, column

    def get_neuron(self, index: int) -> Neuron:
        """Return the neuron at flat `index`, with layer-wide parameter indices."""
        element_index = self.unravel_index(index)
        connections = build_neuron(self.scene, self.layer_index, element_index)
        if self.connectivity is ConnectionPattern.FULL:
            inputs = np.arange(len(self.inputs))
            return Neuron(
                inputs,
                connections.to_matrix_row(len(inputs)),
                index * len(inputs) + inputs,
                connections.bias,
            )
        owner = element_index[0] if self.shares_weights else index
        return connections._replace(
            kernel_indices=owner * self._kernel_size + connections.kernel_indices
        )

    def get_weight_tag(self, parameter_index: int, palette: Palette) -> tuple[str, int]:
        """Return a weight's (character, style). Only shared weights get distinct ones."""
        if not self.shares_weights:
            return "●", palette.linked
        return ascii_letters[parameter_index % len(ascii_letters)], palette.get_categorical_style(
            parameter_index
        )


def _select_visible_inputs(connected: list[int], count: int, capacity: int) -> list[int | None]:
    """Return all input indices if they fit, or else the connected ones with None for gaps."""
    if count <= capacity:
        return list(range(count))
    visible_inputs: list[int | None] = []
    for index in connected[:capacity]:
        if index != (visible_inputs[-1] or 0) + 1 if visible_inputs else index:
            visible_inputs.append(None)
        visible_inputs.append(index)
    if len(visible_inputs) >= capacity or (visible_inputs and visible_inputs[-1] != count - 1):
        visible_inputs[capacity - 1 :] = [None]
    return visible_inputs


def _draw_row(
    canvas: Canvas,
    values: Array,
    number_style: NumberStyle,
    width: int,
    highlights: list[tuple[int, Region]],
) -> None:
    zoom = Zoom(width, 2, shows_numbers=width > number_style.digit_count)
    draw_grid(
        canvas.get_region(0, 0, height=1),
        Grid(values[None], number_style.scale, number_style.digit_count, highlights),
        zoom,
    )


def draw_diagram(
    canvas: Canvas,
    model: ConnectivityModel,
    index: int,
    number_styles: tuple[NumberStyle, NumberStyle],
) -> None:
    """Draw the connections of the neuron at flat `index`."""
    connection_styles = _draw_inputs(canvas, model, index, number_styles[0])
    neuron_x = _draw_neurons(canvas.get_region(0, 5), model, index, number_styles[1])
    if connection_styles:
        _draw_connections(canvas.get_region(0, 3), connection_styles, neuron_x)


def _draw_inputs(
    canvas: Canvas, model: ConnectivityModel, index: int, number_style: NumberStyle
) -> dict[int, int]:
    """Draw the flattened input and the weights. Return each connection's style by x."""
    palette = canvas.palette
    connections = model.get_neuron(index)
    count = len(model.inputs)
    available_width = canvas.width - 1
    parameter_by_input = np.full(count, -1)
    parameter_by_input[connections.input_indices] = connections.kernel_indices
    connected = np.flatnonzero(parameter_by_input >= 0)
    parameter_indices = {
        input_index: int(parameter_by_input[input_index])
        for input_index in connected[:available_width].tolist()
    }
    # Show numbers if all inputs, or all connected inputs, fit. Otherwise show only colors.
    width = min(max(available_width // count, number_style.digit_count + 1), 7)
    if count * width > available_width and (
        count * 2 <= available_width or (len(parameter_indices) + 4) * width > available_width
    ):
        width = 2
    visible_inputs = _select_visible_inputs(
        sorted(parameter_indices), count, max(available_width // width, 1)
    )
    title = _("flattened input: {count:,} elements, {used:,} in this neuron's receptive field")
    canvas.draw_line(0, title.format(count=count, used=len(connected)), palette.muted)
    values = np.array(
        [
            np.nan if input_index is None else model.inputs[input_index]
            for input_index in visible_inputs
        ]
    )
    _draw_row(canvas.get_region(0, 1), values, number_style, width, [])
    connection_styles = {}
    for column, input_index in enumerate(visible_inputs):
        x = column * width + width // 2
        if input_index is None:
            canvas.draw_text(x, 1, "…", palette.muted)
        elif input_index in parameter_indices:
            letter, style = model.get_weight_tag(parameter_indices[input_index], palette)
            canvas.draw_text(column * width, 2, letter.rjust(width // 2 + 1).ljust(width), style)
            connection_styles[x] = palette.to_foreground_style(style)
    return connection_styles


def _draw_neurons(
    canvas: Canvas, model: ConnectivityModel, index: int, number_style: NumberStyle
) -> int:
    """Draw the row of neurons, and return the x of the selected one."""
    count = len(model.outputs)
    available_width = canvas.width - 1
    pitch = min(max(available_width // count, number_style.digit_count + 2), 7)
    visible_neurons = get_page_range(index, max(available_width // pitch, 1), count)
    cursor_column = index - visible_neurons.start
    _draw_row(
        canvas, model.outputs[visible_neurons], number_style, pitch, [(CURSOR, (0, cursor_column))]
    )
    title = _("flattened output: neurons {first:,} to {last:,} of {count:,}")
    title = title.format(first=visible_neurons[0], last=visible_neurons[-1], count=count)
    canvas.draw_line(1, title, canvas.palette.muted)
    return cursor_column * pitch + pitch // 2


def _draw_connections(canvas: Canvas, connection_styles: dict[int, int], neuron_x: int) -> None:
    palette = canvas.palette
    left = min(neuron_x, *connection_styles)
    right = max(neuron_x, *connection_styles)
    canvas.draw_text(left, 0, "─" * (right - left + 1), palette.muted)
    for x, style in connection_styles.items():
        canvas.draw_text(x, 0, "╰" if x == left else "╯" if x == right else "┴", style)
    alone, at_left, at_right, between = "│├┤┼" if neuron_x in connection_styles else "│╭╮┬"
    junction = alone if left == right else {left: at_left, right: at_right}.get(neuron_x, between)
    canvas.draw_text(neuron_x, 0, junction, palette.strong)
    canvas.draw_text(neuron_x, 1, "│", palette.strong)
