"""The Layer view's state and command handlers."""

from dataclasses import replace
from typing import Any

from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_exact
from convscope.engine.core.tasks import Task
from convscope.tui.bindings.actions import Keymap
from convscope.tui.bindings.commands import Command
from convscope.tui.bindings.menus import GRID_MENU
from convscope.tui.dialogs import Dialog
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.zoom import ZOOM_BLOCKS, ZOOM_LARGE, ZOOM_NORMAL, ZOOM_PIXELS, Zoom
from convscope.tui.views.layer.gradient_actions import (
    GradientActions,
    get_objective_grid,
    get_objective_name,
)
from convscope.tui.views.layer.painter import LayerPlan, draw_plan
from convscope.tui.views.layer.planning import Planner
from convscope.tui.views.layer.playback import Playback
from convscope.tui.views.layer.tiles import Viewport
from convscope.tui.views.shared.action_runner import finish_if_small
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import VALUES, EditableGrid, Pane
from convscope.tui.views.shared.diff_elements import (
    check_diff_editable,
    describe_element_difference,
    get_diff_hints,
    update_diff,
)
from convscope.tui.views.shared.explanation import format_element_name
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.gradients import (
    describe_gradient,
    get_gradient_key,
)
from convscope.tui.views.shared.pipeline import draw_pipeline
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext
from convscope.tui.views.shared.view_state import ViewState

_ZOOM_NAMES = {
    ZOOM_LARGE: N_("large numbers"),
    ZOOM_NORMAL: N_("numbers"),
    ZOOM_BLOCKS: N_("blocks"),
    ZOOM_PIXELS: N_("pixels"),
}


def _get_zoom_sort_key(zoom: Zoom) -> tuple[bool, float]:
    return zoom.shows_numbers, zoom.height / zoom.downsample_factor


class LayerView(View):
    title = "Layer"
    description = N_(
        "Select any element to see how it is computed and which outputs use it. "
        "Edit the input or a kernel, and the outputs update."
    )
    priority_hints = (
        "left",
        "next-part",
        "set",
        "play",
        "next-view",
        "backward",
        "layer-settings",
        "zoom-in",
        "kernel",
    )

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self.playback = Playback(self.cursor)
        self.viewport = Viewport(self.numeric_grids)
        self.gradient_actions = GradientActions(self)
        self._plan: LayerPlan | None = None  # what `update` leaves for `render`

    @property
    def handlers(self) -> list[object]:
        return [*super().handlers, self.gradient_actions]

    def get_query_providers(self) -> list[object]:
        return [*super().get_query_providers(), self.gradient_actions]

    def sync(self) -> None:
        if self.scene.network != self.cursor.scene.network:
            self.playback.stop()
        super().sync()

    def get_view_state(self) -> dict[str, Any]:
        zoom = self.viewport.zoom
        is_maximized = self.viewport.is_maximized
        return {
            "sweep": self.playback.is_sweeping,
            "zoom": _ZOOM_NAMES[zoom] if zoom else "",
            "alone": is_maximized,
            **self.gradient_actions.get_view_state(),
        }

    def restore_view_state(self, view_state: ViewState) -> None:
        zooms = {"fit": None} | {name: zoom for zoom, name in _ZOOM_NAMES.items()}
        self.playback.is_sweeping = view_state.get_bool("sweep")
        self.playback.is_playing = False
        self.viewport.zoom = view_state.get_choice("zoom", zooms)
        self.viewport.is_maximized = view_state.get_bool("alone")
        self.gradient_actions.restore_view_state(view_state)

    def end_interaction(self) -> None:
        super().end_interaction()
        self.playback.stop()

    @property
    def _is_on_objective(self) -> bool:
        """Whether the cursor is where the backward pass starts, so that an edit changes L."""
        cursor = self.cursor
        start_indices = (
            self.scene.backward_pass.objective.start_indices if cursor.is_backward else ()
        )
        return cursor.pane in map(Pane, start_indices) and cursor.pane != Pane(0)

    def get_editable_grid(self) -> EditableGrid:
        if self._is_on_objective:
            return get_objective_grid(self.scene, self.cursor.pane, self.cursor.element_index)
        check_diff_editable(self.cursor)
        return super().get_editable_grid()

    def get_menu_subject(self, menu: Keymap) -> str:
        if menu is GRID_MENU and self._is_on_objective:
            return get_objective_name(self.scene)
        return super().get_menu_subject(menu)

    def get_status(self) -> str:
        cursor = self.cursor
        diff = cursor.visible_diff
        if diff and (text := describe_element_difference(cursor, diff, cursor.pane)):
            return text
        return describe_gradient(cursor) if cursor.is_backward else super().get_status()

    def update(self, frame: Frame) -> None:
        cursor = self.cursor
        if cursor.visible_diff:
            update_diff(cursor, cursor.visible_diff, frame)
        body_frame = frame.remove_rows(frame.is_part_visible("layers"))
        changes = self.editor.change_highlights
        planner = Planner(
            cursor, self.scales, changes, self.playback, self.viewport, self.typed_text
        )
        if cursor.compute_outputs(frame) and not cursor.is_placed:
            cursor.is_placed = True
            if not planner.plan_frame(body_frame).shows_numbers(Pane(cursor.source_index)):
                cursor.move_to_peak()
        if cursor.is_backward:
            keys = [get_gradient_key(pane) for pane in reversed(cursor.layouts)]
            task = Task(self.scene.backward_pass.compute_incrementally(*keys))
            frame.run(finish_if_small(self.scene, task))
            frame.retain_gradients(self.scene, keys)
        self._plan = planner.plan_frame(body_frame)
        self.mark_legend = self._plan.get_mark_legend(frame.palette)

    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        cursor = self.cursor
        network = self.scene.network
        top = draw_pipeline(canvas, network, cursor.layer_index, cursor.stage, self.show_layer)
        assert self._plan is not None
        draw_plan(canvas.get_region(0, top), self._plan, menu, self.navigation.handle_pointer)

    @property
    def help_keymap(self) -> Keymap:
        keymap = super().help_keymap
        if self.cursor.is_backward:
            return keymap
        backward_commands = (Command.CHECK_GRADIENT, Command.STEP_SGD)
        actions = (action for action in keymap.actions if action.command not in backward_commands)
        return replace(keymap, actions=tuple(actions))

    def get_hints(self) -> list[tuple[str, str]]:
        if self.cursor.is_backward and not self.playback.is_sweeping:
            hints = [("=", _("check")), ("D", _("SGD step")), ("B", _("of a pass::forward"))]
            return super().get_hints() or hints
        if self.cursor.visible_diff and not self.playback.is_sweeping:
            return super().get_hints() or get_diff_hints(self.cursor.visible_diff)
        if not self.playback.is_sweeping:
            cursor = self.cursor
            is_on_branch = (
                cursor.pane.layer_index in cursor.source_indices and len(cursor.source_indices) > 1
            )
            return super().get_hints() or ([("Y", _("follow this branch"))] if is_on_branch else [])
        speed_label = _("speed {count}/s").format(count=format_exact(self.playback.speed))
        play_label = _("pause") if self.playback.is_playing else _("play")
        return [("space", play_label), ("[ ]", _("step")), ("m f", speed_label), ("esc", _("stop"))]

    @handles(Command.OPEN_CELL)
    def action_open_cell(self) -> Dialog | None:
        cursor = self.cursor
        if cursor.is_backward and not self._is_on_objective:
            self.notices.show_message(describe_gradient(cursor, is_exact=True))
            return None
        if cursor.pane.kind != VALUES or not cursor.pane.layer_index or cursor.is_backward:
            return self.grid_editor.action_prompt_value()
        self.notices.show_message(
            f"{format_element_name(cursor, cursor.pane)} = {format_exact(cursor.value)}"
        )
        return None

    # Playback

    @handles(Command.TOGGLE_PLAYBACK)
    def action_toggle_playback(self) -> None:
        self.grid_editor.is_pen_down = False
        self.playback.toggle()

    @handles(Command.STEP_PLAYBACK)
    def action_step_playback(self, count: int) -> None:
        self.grid_editor.is_pen_down = False
        self.playback.is_playing = False
        self.playback.step(count)

    @handles(Command.CHANGE_SPEED)
    def action_change_speed(self, direction: int) -> None:
        self.playback.change_speed(direction)
        if not self.playback.is_sweeping:
            self.notices.show_message(
                _("Speed: {count} elements per second.").format(
                    count=format_exact(self.playback.speed)
                )
            )

    @property
    def tick_interval(self) -> float | None:
        return 0 if self.action_runner.task else self.playback.tick_interval

    def tick(self) -> bool:
        if self.action_runner.task:
            return self.action_runner.advance()
        self.playback.tick()
        return True

    # Zooming

    @handles(Command.ZOOM)
    def action_zoom(self, direction: int) -> None:
        viewport = self.viewport
        default_zoom = next(iter(viewport.drawn_zooms.values()), ZOOM_NORMAL)
        drawn_zoom = viewport.drawn_zooms.get(Pane(self.cursor.pane.layer_index), default_zoom)
        current_key = _get_zoom_sort_key(viewport.zoom or drawn_zoom)
        if direction > 0:
            viewport.zoom = min(
                (z for z in _ZOOM_NAMES if _get_zoom_sort_key(z) > current_key),
                key=_get_zoom_sort_key,
                default=viewport.zoom,
            )
        else:
            viewport.zoom = max(
                (z for z in _ZOOM_NAMES if _get_zoom_sort_key(z) < current_key),
                key=_get_zoom_sort_key,
                default=None,
            )
        self._show_zoom_message()

    @handles(Command.RESET_ZOOM)
    def action_reset_zoom(self) -> None:
        self.viewport.zoom = None
        self._show_zoom_message()

    def _show_zoom_message(self) -> None:
        zoom = self.viewport.zoom
        name = _(_ZOOM_NAMES[zoom]) if zoom else _("fit")
        self.notices.show_message(
            _("Zoom: {name}. z zooms in, and Z out until it fits.").format(name=name)
        )

    @handles(Command.TOGGLE_MAXIMIZED)
    def action_toggle_maximized(self) -> None:
        self.viewport.is_maximized = not self.viewport.is_maximized
        if self.viewport.is_maximized:
            self.notices.show_message(
                _("Grid maximized. Tab goes to the next grid, and m m restores the layout.")
            )
