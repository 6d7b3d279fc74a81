"""Cursor movement within a grid and between panes, channels and layers, by key or mouse."""

from typing import TYPE_CHECKING

from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.i18n import _
from convscope.engine.graph.element_addresses import format_output_address
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Prompt
from convscope.tui.rendering.canvas import MouseEvent
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import VALUES, WEIGHT, Pane
from convscope.tui.views.shared.element_location import parse_element_location
from convscope.tui.views.shared.explanation import (
    find_focused_term,
)
from convscope.tui.views.shared.gradients import (
    is_gradient_address,
    move_to_gradient,
    parse_gradient_address,
)
from convscope.tui.views.shared.stages import split_into_stages

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View

_SIGNAL_ELEMENTS_PER_STEP = 512  # so that about 64 far moves cross a long signal


class Navigation:
    def __init__(self, view: View) -> None:
        self._view = view

    def move_cursor(self, row_offset: int, column_offset: int) -> None:
        layout = self._view.cursor.layout
        start = self._view.cursor.element_index
        row, column = layout.to_coordinates(start)
        if abs(column_offset) > 1 and layout.grid_shape[0] == 1:  # a far move along a signal
            column_offset *= max(layout.grid_shape[1] // _SIGNAL_ELEMENTS_PER_STEP, 1)
        self._view.cursor.move_to(
            layout.to_element_index(
                layout.get_grid_index(start), (row + row_offset, column + column_offset)
            )
        )
        if self._view.grid_editor.is_pen_down:
            self._view.grid_editor.draw_line(start)

    @handles(Command.ADVANCE_CURSOR)
    def action_advance_cursor(self) -> None:
        """Move right, or from the end of a row to the start of the next."""
        grid = self._view.get_editable_grid()
        _channel, row, column = grid.element_index
        height, width = grid.grids.shape[1:]
        if column == width - 1 and row < height - 1:
            self._view.action_move_cursor(1, -column)
        else:
            self._view.action_move_cursor(0, 1)

    def move_to_corner(self, direction: int) -> None:
        self._view.grid_editor.is_pen_down = False
        self._view.action_move_cursor(
            *(direction * size for size in self._view.cursor.layout.grid_shape)
        )

    def focus_pane(self, pane: Pane) -> None:
        if pane != self._view.cursor.pane:
            self._view.end_interaction()
            self._view.cursor.pane = pane

    def cycle_pane(self, step: int) -> None:
        panes = list(self._view.cursor.layouts)
        cursor = self._view.cursor
        pane = panes[(panes.index(cursor.pane) + step) % len(panes)]
        is_ready = self._view.scene.has_output(pane.layer_index)
        if pane.kind == WEIGHT and cursor.pane.layer_index < pane.layer_index and is_ready:
            # From the input, select the weight that multiplies the selected element.
            terms = self._view.scene.terms(
                pane.layer_index, cursor.element_indices[pane.layer_index]
            )
            if (term := find_focused_term(cursor, terms, pane.layer_index)) and terms.taps:
                cursor.kernel_index = (
                    term[0],
                    int(terms.taps[0][term[1]]),
                    int(terms.taps[1][term[2]]),
                )
        self.focus_pane(pane)
        self._view.cursor.move_to(self._view.cursor.element_index)

    def cycle_output(self, step: int) -> None:
        """Move `step` layers, to an element connected to the current one."""
        cursor = self._view.cursor
        layer_index = cursor.pane.layer_index + step
        later_index, earlier_index = sorted((layer_index, cursor.pane.layer_index), reverse=True)
        network = self._view.scene.network
        if 0 <= layer_index < len(network.shapes) and earlier_index in network.sources(later_index):
            cursor.show_stage(later_index, Pane(cursor.pane.layer_index))
        self._view.show_layer(layer_index % len(self._view.scene.network.shapes))

    def _cycle_pane_channel(self, pane: Pane, step: int, single_channel_message: str) -> None:
        channel, row, column = self._view.cursor.get_element_index(pane)
        channel_count = self._view.cursor.layouts[pane].shape[0]
        if channel_count == 1:
            self._view.notices.show_message(single_channel_message)
        self._view.cursor.move_to(((channel + step) % channel_count, row, column), pane)

    def cycle_channel(self, step: int) -> None:
        if self._view.navigates_by_layer:
            self._cycle_pane_channel(
                self._view.cursor.pane, step, _("There is only one channel here.")
            )
            return
        cursor = self._view.cursor
        kernel_pane = Pane(cursor.stage.start, WEIGHT)
        source = Pane(cursor.source_index)
        # From an output, cycle only through the channels that its filter reads.
        pane = kernel_pane if kernel_pane in cursor.layouts and cursor.pane != source else source
        self._cycle_pane_channel(
            pane, step, _("There is only one channel here. f changes the filter.")
        )

    @handles(Command.CYCLE_FILTER)
    def action_cycle_filter(self, step: int) -> None:
        pane = Pane(self._view.cursor.layer_index)
        self._cycle_pane_channel(
            pane, step, _("There is only one filter. Press e, then f, to add one.")
        )

    @handles(Command.CYCLE_STAGE)
    def action_cycle_stage(self, step: int) -> None:
        """Move in execution order. Back from an input, go to its producer."""
        cursor = self._view.cursor
        all_stages = split_into_stages(self._view.scene.network)
        layer_index = cursor.pane.layer_index
        if (
            step < 0
            and layer_index in cursor.source_indices
            and cursor.source_indices != (cursor.stage.start - 1,)
        ):
            self._view.show_layer(layer_index)
            return
        index = all_stages.index(cursor.stage) + step
        if 0 <= index < len(all_stages):
            self._view.show_layer(all_stages[index].start)
        else:
            self._view.notices.show_message(
                _("There are no more layers in that direction. a adds one.")
            )

    @handles(Command.GO_TO_CELL)
    def action_go_to_cell(self) -> Dialog:
        def on_submit(text: str) -> None:
            view = self._view
            if view.title == "Layer" and is_gradient_address(text):
                view.end_interaction()
                move_to_gradient(view.cursor, parse_gradient_address(view.cursor, text))
            else:
                view.show_layer(*parse_element_location(view.scene, text, _("Address")))

        layer_index = self._view.cursor.pane.layer_index
        element_index = self._view.cursor.element_indices[layer_index]
        return Prompt(
            _("Go to an element"),
            on_submit,
            format_output_address(self._view.scene.network, layer_index, element_index),
            _("Such as conv1[0, 1, 2]: channel, row and column, from 0. x is the input."),
        )

    def handle_pointer(
        self, pane: Pane, channel: int, element_index: ElementIndex, pointer: MouseEvent
    ) -> None:
        cursor = self._view.cursor
        start = cursor.element_index if pointer.is_drag else element_index
        is_pen_down = self._view.grid_editor.is_pen_down
        self.focus_pane(pane)
        if pane.kind != VALUES:
            output = Pane(cursor.stage.start)
            cursor.move_to((channel, *cursor.get_element_index(output)[1:]), output)
        cursor.move_to(element_index)
        if (is_pen_down or pointer.is_right_button) and (pane == Pane(0) or pane.kind != VALUES):
            self._view.grid_editor.is_pen_down = is_pen_down
            self._view.grid_editor.draw_line(
                start, pointer.is_right_button, is_continuation=pointer.is_drag
            )
