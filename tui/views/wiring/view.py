"""The Wiring view's state and command handlers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from convscope.engine.analysis import conversions
from convscope.engine.analysis.neurons import (
    ConnectionCost,
    require_weighted_layer,
)
from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.course.query_language import query
from convscope.engine.layers import Conv, ConvTranspose, Dense, Flatten
from convscope.engine.scene import Scene
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import Pane
from convscope.tui.views.shared.explanation import ArithmeticPanel
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.pipeline import draw_pipeline
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.wiring.diagram import (
    ConnectionPattern,
    ConnectivityModel,
)
from convscope.tui.views.wiring.painter import WiringPainter

_QUERY_VALUES = {
    ConnectionPattern.FULL: "full",
    ConnectionPattern.LOCAL: "local",
    ConnectionPattern.SHARED: "shared",
}
_CONVERSIONS = (
    (
        conversions.convert_to_dense,
        N_("Convolution to linear layer"),
        N_("The weight matrix becomes a linear layer, followed by a reshape."),
    ),
    (
        conversions.convert_to_fully_convolutional,
        N_("Linear layer to a full-size kernel"),
        N_("Removes flatten, so a larger image (press m i) gives a map of logits."),
    ),
    (
        conversions.convert_to_1x1_conv,
        N_("Linear layer to 1x1 convolution"),
        N_("The flattened input is read as one pixel with many channels."),
    ),
)


class WiringView(View):
    title = "Wiring"
    description = N_(
        "The current layer as neurons. A convolution is a linear layer in which each neuron has a "
        "small receptive field and shares its weights: one letter and color is one weight."
    )
    priority_hints = ("left", "wiring", "matrix", "next-view")

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._connectivity_offset = 0
        self._shows_matrix = False
        self._is_input_focused = False
        self._painter: WiringPainter | None = None  # None while pending, or after an error
        self._error_message = ""

    def sync(self) -> None:
        super().sync()
        expected_pane = Pane(
            self.cursor.source_index if self._is_input_focused else self.cursor.stage.start
        )
        if self.cursor.pane != expected_pane:
            self.cursor.pane = expected_pane

    def get_view_state(self) -> dict[str, Any]:
        return {"cuts": self._connectivity_offset % 6, "matrix": self._shows_matrix}

    def restore_view_state(self, state: ViewState) -> None:
        self._connectivity_offset = state.get_int("cuts")
        self._shows_matrix = state.get_bool("matrix")
        self._is_input_focused = self.cursor.pane.layer_index < self.cursor.stage.start

    def _get_connectivity_model(self) -> ConnectivityModel:
        """Return the layer with the selected connectivity. Offset 0 is its actual one."""
        layer = require_weighted_layer(self.scene, self.cursor.stage.start)
        if isinstance(layer, Conv | ConvTranspose):
            actual = ConnectionPattern.SHARED
        elif isinstance(layer, Dense):
            actual = ConnectionPattern.FULL
        else:
            actual = ConnectionPattern.LOCAL
        connectivity = ConnectionPattern((actual + self._connectivity_offset) % (actual + 1))
        return ConnectivityModel(self.scene, self.cursor.stage.start, connectivity)

    @query("wiring")
    def query_wiring(self) -> str:
        return _QUERY_VALUES[self._get_connectivity_model().connectivity]

    def _get_cost(self) -> ConnectionCost:
        model = self._get_connectivity_model()
        return model.costs[model.connectivity]

    @query("connections")
    def query_connections(self) -> int:
        return self._get_cost().connections

    @query("wired-parameters")
    def query_wired_parameters(self) -> int:
        return self._get_cost().parameters

    @query("matrix")
    def query_matrix(self) -> int:
        return int(self._shows_matrix)

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self.end_interaction()
        self._is_input_focused = not self._is_input_focused

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_delta: int, column_delta: int) -> None:
        is_listed = self._shows_matrix or isinstance(self.cursor.first_layer, Dense)
        if is_listed and not self._is_input_focused:
            model = self._get_connectivity_model()
            index = model.ravel_index(self.cursor.element_index) + row_delta + column_delta
            self._select_neuron(min(max(index, 0), len(model.outputs) - 1))
        else:
            super().action_move_cursor(row_delta, column_delta)

    def _select_neuron(self, index: int) -> None:
        self._is_input_focused = False
        self.cursor.move_to(
            self._get_connectivity_model().unravel_index(index), Pane(self.cursor.stage.start)
        )

    @handles(Command.CYCLE_CONNECTIVITY)
    def action_cycle_connectivity(self) -> None:
        before = self._get_connectivity_model().connectivity
        self._connectivity_offset += 1
        if self._get_connectivity_model().connectivity is before:
            self.notices.show_message(
                _("A linear layer is always fully connected. m c converts it to a convolution.")
            )

    @handles(Command.TOGGLE_MATRIX)
    def action_toggle_matrix(self) -> None:
        self._shows_matrix = not self._shows_matrix

    @handles(Command.CONVERT_LAYER)
    def action_convert_layer(self) -> Dialog:
        layer_index = self.cursor.stage.start
        is_dense = isinstance(require_weighted_layer(self.scene, layer_index), Dense)

        def convert(conversion: Callable[[Scene, int], Scene]) -> Dialog | None:
            return self.build_scene(partial(conversion, self.scene, layer_index), apply_conversion)

        def apply_conversion(converted: Scene) -> None:
            before = self.scene
            self.apply_scene(converted)
            max_difference = float(abs(self.scene.output.ravel() - before.output.ravel()).max())
            self._connectivity_offset = 0
            self.sync()
            changed = (
                n for n, layer in enumerate(self.scene.layers, 1) if layer != before.layer(n)
            )
            first_changed = next(changed)
            self.show_layer(
                first_changed + 1
                if isinstance(self.scene.layer(first_changed), Flatten)
                else first_changed
            )
            self.notices.show_message(
                _(
                    "{old:,} parameters became {new:,}. Largest change in the output: {error}."
                ).format(
                    old=before.network.parameter_count,
                    new=self.scene.network.parameter_count,
                    error=format_number(max_difference),
                )
            )

        items = [
            PickerItem(_(title), partial(convert, function), _(description), search_name=title)
            for function, title, description in _CONVERSIONS
        ]
        return Picker(
            _("Convert {layer}").format(layer=self.cursor.first_layer.display_text),
            items[1:] if is_dense else items[:1],
        )

    def update(self, frame: Frame) -> None:
        self._painter = None
        self._error_message = ""
        is_ready = self.cursor.compute_outputs(frame)
        try:
            model = self._get_connectivity_model()
        except ConvscopeError as error:
            self._error_message = str(error)
            return
        if is_ready:
            self._painter = WiringPainter(
                frame.remove_rows(frame.is_part_visible("layers") + (frame.menu_rows or 0)),
                self.cursor,
                model,
                ArithmeticPanel(self.cursor, self.scales).number_styles,
                self.numeric_grids,
                self.typed_text,
                self._select_neuron,
                self._on_pointer,
            )

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        layer_index = self.cursor.stage.start
        top = draw_pipeline(
            canvas, self.scene.network, layer_index, (layer_index,), self.show_layer
        )
        body = canvas.get_region(
            0, top, height=canvas.height - top - (menu.row_count if menu else 0)
        )
        if menu:
            menu.draw_over(canvas)
        if not self._painter:
            body.draw_paragraph(1, self._error_message)
        elif self._shows_matrix:
            self._painter.draw_matrix(body)
        else:
            self._painter.draw(body)

    def _on_pointer(self, pane: Pane, element_index: ElementIndex, pointer: MouseEvent) -> None:
        self._is_input_focused = pane.layer_index < self.cursor.stage.start
        self.navigation.handle_pointer(pane, 0, element_index, pointer)
