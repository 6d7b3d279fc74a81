"""The Network view's state and command handlers."""

from dataclasses import replace
from functools import partial
from typing import Any

from convscope.engine.core.arrays import ElementIndex, as_3d, as_chw
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.graph.task_type import TaskType
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.views.network.costs import draw_costs
from convscope.tui.views.network.display import (
    SCALINGS,
    DisplayOptions,
)
from convscope.tui.views.network.findings import BackgroundCheck
from convscope.tui.views.network.gradients import (
    describe_gradient_element,
)
from convscope.tui.views.network.maps import (
    sort_channels_by_energy,
)
from convscope.tui.views.network.outline import (
    FoldState,
    find_folds,
    needs_outline,
)
from convscope.tui.views.network.page import NetworkPage
from convscope.tui.views.network.page_builder import PageBuilder
from convscope.tui.views.network.statistics import StatisticsTable
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import VALUES, EditableGrid, Pane
from convscope.tui.views.shared.diff_elements import (
    describe_element_difference,
    get_diff_hints,
    update_diff,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.prediction_bars import get_class_order
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState

_MAX_NUMERIC_SIZE = 10  # the most input rows or columns displayed as numbers


class NetworkView(View):
    title = "Network"
    description = N_(
        "Every layer, from the image to the prediction. Green marks what the current element "
        "depends on and affects; after an edit, violet marks what changed. B shows the gradients."
    )
    priority_hints = ("next-layer", "closer", "open-cell", "backward", "table", "next-view")
    navigates_by_layer = True
    allows_oversized = True

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._is_table_requested = False
        self._is_statistics_requested = False  # the table has statistics instead of costs
        self._statistics = StatisticsTable()
        self._was_updated = False
        self._options = DisplayOptions()
        self._fold_state = FoldState()
        self._last_sync_key: tuple[object, ...] = ()
        self._check = BackgroundCheck()
        self._page_builder = PageBuilder(
            self, self._options, self._handle_pointer, self._show_layer_at_same_location
        )
        self._page: NetworkPage | None = None  # None for the table

    @property
    def _shows_table(self) -> bool:
        return self._is_table_requested or self.scene.network.is_too_large

    @property
    def _shows_statistics(self) -> bool:
        is_requested = self._is_table_requested and self._is_statistics_requested
        return is_requested and not self.scene.network.is_too_large

    @property
    def _shows_outline(self) -> bool:
        return not self._shows_table and needs_outline(self.scene.network)

    def sync(self) -> None:
        super().sync()
        cursor = self.cursor
        if cursor.is_backward and cursor.pane.kind != VALUES:
            cursor.go_to_layer(cursor.pane.layer_index)
        self._fold_state.follow_cursor(self.scene.network, cursor.pane.layer_index)
        # An edit's changes are highlighted until the cursor moves; then the trace returns.
        sync_key = (self.scene, cursor.pane, cursor.element_index)
        if sync_key != self._last_sync_key:
            self._options.was_just_edited = self._last_sync_key[:1] != sync_key[:1]
            self._last_sync_key = sync_key

    def get_view_state(self) -> dict[str, Any]:
        return {
            "table": self._is_table_requested,
            "statistics": self._is_statistics_requested,
            "wall": self._options.shows_mosaic,
            "untraced": not self._options.shows_trace(self.cursor),
            "colours": self._options.scaling,
            "backward": self.cursor.is_backward,
            "unfolded": " ".join(sorted(self._fold_state.user_unfolded)),
        }

    def restore_view_state(self, view_state: ViewState) -> None:
        self._is_table_requested = view_state.get_bool("table")
        self._is_statistics_requested = view_state.get_bool("statistics")
        self._options.shows_mosaic = view_state.get_bool("wall")
        self._options.is_tracing = not view_state.get_bool("untraced")
        self._options.initial_location = None
        self.cursor.is_backward = view_state.get_bool("backward")
        self._options.scaling = view_state.get_int("colours", 0, len(SCALINGS) - 1)
        self._fold_state.user_unfolded = set(view_state.get_string("unfolded").split())

    @property
    def tick_interval(self) -> float | None:
        return 0 if self._check.is_running else None

    def tick(self) -> bool:
        return self._check.advance()

    def get_hints(self) -> list[tuple[str, str]]:
        if self._shows_table:
            return [
                (_("up down"), _("layer")),
                ("tab", _("costs") if self._shows_statistics else _("statistics")),
                ("space", _("feature maps")),
                ("e", _("settings")),
                ("m i", _("input size")),
                ("a", _("add")),
            ]
        pass_hints = [("B", _("of a pass::forward"))] if self.cursor.is_backward else []
        if diff := self.cursor.visible_diff:
            return super().get_hints() or [*get_diff_hints(diff), ("enter", _("open"))]
        if self._shows_outline:
            fold_hints = [("z", _("fold"))] if find_folds(self.scene.network) else []
            return super().get_hints() or [
                ("tab", _("row")),
                *fold_hints,
                ("c", _("channel")),
                *pass_hints,
            ]
        mosaic_hints = [("z", _("all layers")), ("c", _("channel"))]
        return super().get_hints() or [
            *(mosaic_hints if self._options.shows_mosaic else [("tab", _("column"))]),
            *pass_hints,
        ]

    def get_status(self) -> str:
        cursor = self.cursor
        if cursor.is_backward and not self._shows_table:
            gradients = self._page_builder.get_gradients()
            return describe_gradient_element(
                gradients, cursor.pane.layer_index, cursor.element_index
            )
        if not self._shows_table:
            diff = cursor.visible_diff
            text = diff and describe_element_difference(cursor, diff, cursor.pane)
            return text or super().get_status()
        if self.scene.network.is_too_large:
            return _("Too large to run, so there are no feature maps. The table needs no weights.")
        return str(self.scene.layer(self.cursor.layer_index))

    def get_editable_grid(self) -> EditableGrid:
        if self._shows_table:
            raise ConvscopeError(_("The table has no values to edit. e changes the layer."))
        if self.cursor.is_backward:
            raise ConvscopeError(_("A gradient cannot be edited. B returns to the forward pass."))
        if self.cursor.pane.layer_index and self.cursor.pane.kind == VALUES:
            raise ConvscopeError(
                _("This number is computed. Enter opens it in Layer, with its weights.")
            )
        return super().get_editable_grid()

    # Actions

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_offset: int, column_offset: int) -> None:
        if self._shows_table:
            self.show_layer(max(self.cursor.layer_index + row_offset, 1))
        elif self.scene.output_names and self.cursor.pane == Pane(len(self.scene.layers)):
            order = get_class_order(self.scene)
            index = min(
                max(order.index(self.cursor.element_index[0]) + row_offset, 0), len(order) - 1
            )
            self.cursor.move_to((order[index], 0, 0))
        else:
            super().action_move_cursor(row_offset, column_offset)

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        """Move to the next column, the next row of the outline, or the table's other page."""
        if self._shows_table:
            self.scene.network.check_size()
            self._is_statistics_requested = not self._is_statistics_requested
            return
        layer_index = self.cursor.pane.layer_index
        painter = self._page.painter if self._page else None
        tab_stops = painter.arrangement.tab_stops if painter else []
        if self._shows_outline:
            tab_stops = [
                row.layer_indices[-1]
                for row in self._fold_state.get_rows(self.scene.network)
                if row.layer_indices
            ]
        elif not tab_stops:
            tab_stops = list(range(len(self.scene.layers) + 1))
        remaining_stops = [
            n
            for n in tab_stops[::step]
            if (n - layer_index) * step > 0 and n <= len(self.scene.layers)
        ]
        wraparound_index = 0 if step > 0 else len(self.scene.layers)
        target_index = remaining_stops[0] if remaining_stops else wraparound_index
        if self._shows_outline:
            self._show_layer_at_same_location(target_index)
        while self.cursor.pane.layer_index != target_index:  # step through connected elements
            self.navigation.cycle_output(step)
        self._move_off_zero_activation()

    def _move_off_zero_activation(self) -> None:
        """Move to the channel with the largest activation at these coordinates."""
        cursor = self.cursor
        layer_index = cursor.pane.layer_index
        is_large = max(self.scene.input.shape[1:]) > _MAX_NUMERIC_SIZE
        if (
            cursor.should_seek_peak
            and is_large
            and layer_index
            and self.scene.has_output(layer_index)
        ):
            _channel, row, column = cursor.element_index
            activations = as_chw(self.scene.outputs[layer_index])[:, row, column]
            if not cursor.value or len(self.scene.network.shapes[layer_index]) == 1:
                cursor.move_to((int(activations.argmax()), row, column))

    @handles(Command.CYCLE_CHANNEL)
    def action_cycle_channel(self, step: int) -> None:
        """Cycle through the channels in display order."""
        painter = self._page.painter if self._page else None
        maps = painter.maps.get(self.cursor.pane.layer_index) if painter else None
        order = maps.channel_order if maps else ()
        channel, row, column = self.cursor.element_index
        if (
            self.cursor.pane.kind != VALUES
            or len(order) < 2
            or len(order) != self.cursor.layout.grid_count
        ):
            super().action_cycle_channel(step)
        else:
            next_channel = order[(order.index(channel) + step) % len(order)]
            self.cursor.move_to((next_channel, row, column))

    @handles(Command.TOGGLE_DETAIL)
    def action_toggle_detail(self) -> None:
        layer_index = self.cursor.pane.layer_index
        if not self._shows_outline:
            self._options.shows_mosaic = not self._options.shows_mosaic
            self._is_table_requested = False
            if not layer_index:
                self.navigation.cycle_output(1)
        elif (target_index := self._fold_state.toggle(self.scene.network, layer_index)) is not None:
            self._show_layer_at_same_location(target_index)
        else:
            raise ConvscopeError(
                _("This layer is in no block. Names such as block1.conv1 make one.")
            )

    def _show_layer_at_same_location(self, layer_index: int) -> None:
        """Show `layer_index`, with the cursor at the same relative coordinates."""
        old_shape, new_shape = (
            as_3d(self.scene.network.shapes[n]) for n in (self.cursor.pane.layer_index, layer_index)
        )
        _channel, row, column = self.cursor.element_indices[self.cursor.pane.layer_index]
        has_output = layer_index and self.scene.has_output(layer_index)
        channel = (
            sort_channels_by_energy(self.scene.outputs[layer_index])[0]
            if has_output and new_shape[1:] != (1, 1)
            else 0
        )
        if has_output and new_shape[1:] == (1, 1):
            channel = int(self.scene.outputs[layer_index].argmax())
        row, column = (
            (row * new_shape[1] // old_shape[1], column * new_shape[2] // old_shape[2])
            if old_shape[1:] != (1, 1)
            else (new_shape[1] // 2, new_shape[2] // 2)
        )
        self.show_layer(layer_index, (channel, row, column))

    @handles(Command.TOGGLE_WEIGHTS)
    def action_toggle_weights(self) -> None:
        cursor = self.cursor
        first_index = cursor.stage.start
        panes = [pane for pane in cursor.layouts if pane.kind != VALUES]
        if not panes or self._shows_table or cursor.is_backward or cursor.diff:
            raise ConvscopeError(_("There are no weights to edit here."))
        next_index = panes.index(cursor.pane) + 1 if cursor.pane in panes else 0
        self.navigation.focus_pane([*panes, Pane(first_index)][next_index])

    def show_feature_maps(self) -> None:
        self._is_table_requested = False

    @handles(Command.TOGGLE_TABLE)
    def action_toggle_table(self) -> None:
        self.scene.network.check_size()
        self._is_table_requested = not self._is_table_requested

    @handles(Command.TOGGLE_BACKWARD)
    def action_toggle_backward(self) -> None:
        self.scene.network.check_size()
        self.end_interaction()
        self.cursor.is_backward = self._is_table_requested or not self.cursor.is_backward
        self._is_table_requested = False

    @handles(Command.TOGGLE_TRACE)
    def action_toggle_trace(self) -> None:
        options = self._options
        options.is_tracing = options.was_just_edited or not options.is_tracing
        options.was_just_edited = False
        self.notices.show_message(
            _("The trace is on.") if options.is_tracing else _("The trace is off.")
        )

    @handles(Command.CYCLE_COLOR_SCALE)
    def action_cycle_color_scale(self) -> None:
        self._options.scaling = (self._options.scaling + 1) % len(SCALINGS)

    @handles(Command.PICK_TARGET)
    def action_pick_target(self) -> Dialog:
        def on_select(target: int | None) -> None:
            self.apply_scene(replace(self.scene, target=target))

        if self.scene.task is TaskType.REGRESSION:
            raise ConvscopeError(_("task is regression, so there is no class to be the target."))
        if not self.scene.class_names:
            raise ConvscopeError(_("A target needs one logit for each class. Add a linear layer."))
        items = [
            PickerItem(name, partial(on_select, n)) for n, name in enumerate(self.scene.class_names)
        ]
        return Picker(_("Target class"), [*items, PickerItem(_("none"), partial(on_select, None))])

    def _handle_pointer(
        self, layer_index: int, element_index: ElementIndex, pointer: MouseEvent
    ) -> None:
        if Pane(layer_index) != self.cursor.pane:
            is_pen_down = self.grid_editor.is_pen_down
            self.show_layer(layer_index, element_index)
            self.grid_editor.is_pen_down = is_pen_down and layer_index == 0
        self.navigation.handle_pointer(Pane(layer_index), 0, element_index, pointer)

    # Drawing

    def update(self, frame: Frame) -> None:
        self.mark_legend = []
        self._page = None
        if self._shows_statistics:
            self._statistics.update(self.scene, frame)
        else:
            self._statistics.clear()
        if self._shows_table:
            return
        cursor = self.cursor
        if cursor.visible_diff:
            update_diff(cursor, cursor.visible_diff, frame)
            self._fold_state.follow_cursor(self.scene.network, cursor.pane.layer_index)
        is_large = max(self.scene.input.shape[1:]) > _MAX_NUMERIC_SIZE
        if is_large and not cursor.is_placed:
            cursor.move_to_peak()
        if is_large and cursor.should_seek_peak and not self._was_updated:
            self._options.initial_location = cursor.pane, cursor.element_index
        self._was_updated = True
        outline_rows = self._fold_state.get_rows(self.scene.network) if self._shows_outline else ()
        self._page = self._page_builder.build(frame, outline_rows)
        self._page.finding_count = self._check.update(self.scene, frame)
        self.mark_legend = self._page.mark_legend

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        if self._page:
            self._page.draw(canvas, menu)
        elif self._shows_table:
            area = canvas.get_region(0, 1 if canvas.height > 30 else 0)
            layer_index = self.cursor.layer_index
            if self._shows_statistics:
                self._statistics.draw(area, layer_index, menu, self.show_layer)
            else:
                draw_costs(area, self.scene.network, layer_index, menu, self.show_layer)
