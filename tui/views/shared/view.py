"""The base class of the views, which is their interface to the app."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from convscope.engine.analysis.dependencies import count_fan_out
from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.number_format import format_equals
from convscope.engine.layers.terms import MAX_ROUNDING_ERROR
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import Action, Keymap
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog
from convscope.tui.dialogs.progress import run_with_progress
from convscope.tui.rendering.canvas import Canvas, Span
from convscope.tui.rendering.scales import StableScales
from convscope.tui.rendering.zoom import NumericGrids
from convscope.tui.state.editor import SceneEditor, initialize_weights
from convscope.tui.state.notices import Notices
from convscope.tui.views.shared.action_runner import ActionRunner
from convscope.tui.views.shared.actions import ActionResult, OpenView, handles
from convscope.tui.views.shared.cursor import VALUES, Cursor, EditableGrid
from convscope.tui.views.shared.data_selection import DataSelection
from convscope.tui.views.shared.explanation import (
    format_element_name,
    get_output_scale,
    get_pane_name,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.grid_editing import GridEditor
from convscope.tui.views.shared.navigation import Navigation
from convscope.tui.views.shared.network_editing import NetworkEditor
from convscope.tui.views.shared.pickers import GridPickers
from convscope.tui.views.shared.view_state import ViewState

if TYPE_CHECKING:
    from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup


class ViewContext(NamedTuple):
    """The state shared by all views."""

    editor: SceneEditor
    notices: Notices
    cursor: Cursor
    data: DataSelection


class MenuPanel(NamedTuple):
    """An open menu, which a view draws in place of its explanations."""

    row_count: int
    draw: Callable[[Canvas], object]

    def draw_over(self, canvas: Canvas, y: int | None = None) -> None:
        """Draw from row `y`, or higher if the menu needs it; by default, at the bottom."""
        max_y = canvas.height - self.row_count
        self.draw(canvas.get_region(0, max_y if y is None else min(y, max_y)))


class View(ABC):
    """A view holds only display state, and delegates navigation and editing to `handlers`.

    A `@handles` method handles a command, and a `@query` method returns a number or a string that a
    lesson can query.
    """

    title: ClassVar[str]
    description: ClassVar[str]
    priority_hints: ClassVar[tuple[str, ...]]  # the actions that a narrow footer should name
    allows_oversized = False  # whether an edit may make the network too large to run
    navigates_by_layer = False  # whether navigation steps by layer instead of by stage

    def __init__(self, context: ViewContext) -> None:
        self.editor, self.notices, self.cursor, self.data = context
        self.navigation = Navigation(self)
        self.pickers = GridPickers(self)
        self.grid_editor = GridEditor(self)
        self.network_editor = NetworkEditor(self)
        self.action_runner = ActionRunner(self)
        self.scales = StableScales()
        self.numeric_grids = NumericGrids()
        self.mark_legend: list[Span] = []

    @property
    def handlers(self) -> list[object]:
        """The objects whose methods carry out this view's commands."""
        return [self, self.navigation, self.grid_editor, self.network_editor, self.pickers]

    @property
    def keymaps(self) -> tuple[Keymap, ...]:
        return key_table.get_view_keymaps(self.title)

    @property
    def help_keymap(self) -> Keymap:
        """The view's own keys that the help lists in the current state."""
        return self.keymaps[0]

    @property
    def scene(self) -> Scene:
        return self.editor.scene

    @property
    def typed_text(self) -> str:
        return self.grid_editor.typed_text

    @property
    def diagnostic_samples(self) -> Samples | None:
        """The samples to run diagnostics on, or None for the scene's own dataset."""
        if self.data.dataset:
            with suppress(ConvscopeError):  # the data set does not match the network
                return self.data.match_dataset(training=False).validation
        return None

    @property
    def steps_through_samples(self) -> bool:
        """Whether n and p step through samples instead of examples."""
        return self.data.is_inspecting

    def get_training_setup(self) -> TrainingSetup | None:
        """Return what an exported script trains on, or None for a script without training."""
        return None

    def get_query_providers(self) -> list[object]:
        """Return the objects whose `@query` methods are available in this view."""
        from convscope.tui.views.shared.cursor_queries import CursorQueries

        return [self, CursorQueries(self.title, self.cursor)]

    @abstractmethod
    def get_view_state(self) -> dict[str, Any]:
        """Return the state other than scene and cursor, serializable as TOML and JSON."""

    @abstractmethod
    def restore_view_state(self, view_state: ViewState) -> None: ...

    # Rendering

    @abstractmethod
    def update(self, frame: Frame) -> None:
        """Move the cursor, start tasks, and compute what `render` needs by `frame.deadline`.

        The tasks that miss the deadline are left in `frame.pending`.
        """

    @abstractmethod
    def render(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        """Draw the state that `update` left, with pending outputs blank. It runs no layer."""

    def get_status(self) -> str:
        """Return the status line, which describes the element under the cursor."""
        cursor = self.cursor
        pane = cursor.pane
        if not cursor.is_ready(pane):
            return format_element_name(cursor, pane)
        text = f"{format_element_name(cursor, pane)} {format_equals(cursor.value)}"
        if pane.kind == VALUES and 0 < abs(cursor.value) <= MAX_ROUNDING_ERROR:
            noise = get_output_scale(self.scene, pane.layer_index, self.scales).noise_threshold
            if abs(cursor.value) <= noise:
                text += f" · {_('0, to within rounding')}"
        if pane.layer_index in cursor.source_indices:
            count = count_fan_out(self.scene.network, pane.layer_index, cursor.element_index)
            dependents_text = ngettext(
                "feeds {count} output", "feeds {count} outputs", count
            ).format(count=count)
            text += f" · {dependents_text if count else _('no output uses it')}"
        return text

    def get_hints(self) -> list[tuple[str, str]]:
        """Return the (key, label) pairs for the current state, which lead the footer."""
        return [("d", _("lift the pen"))] if self.grid_editor.is_pen_down else []

    def get_menu_subject(self, menu: Keymap) -> str:
        """Return the name of what `menu` edits. Raises ConvscopeError if there is none."""
        if menu.actions is menus.SETTINGS_MENU.actions:
            return self.scene.layer(
                self.network_editor.create_setting_stepper().layer_index
            ).display_keyword
        if menu is not menus.GRID_MENU:
            return ""
        self.get_editable_grid()
        return get_pane_name(self.cursor, self.cursor.pane)

    def get_menu_value(self, action: Action) -> str | None:
        """Return the value displayed beside `action`, or None if it does not apply."""
        if action.command is Command.STEP_SETTING:
            return self.network_editor.create_setting_stepper().format_setting(
                action.variants[0].args[0]
            )
        return (
            self.grid_editor.channel_scope_label
            if action.command is Command.TOGGLE_ALL_CHANNELS
            else ""
        )

    # Synchronization with the scene and the cursor

    def sync(self) -> None:
        """Synchronize the cursor with the current scene."""
        self.cursor.sync(self.scene)
        layer_index = self.cursor.pane.layer_index
        if self.navigates_by_layer and layer_index and layer_index not in self.cursor.stage:
            self.cursor.go_to_layer(layer_index)

    def end_interaction(self) -> None:
        """End any interaction in progress, before the pane, layer or view changes."""
        self.grid_editor.is_pen_down = False

    def show_feature_maps(self) -> None:  # noqa: B027
        """Leave any page that has no feature maps, such as a table of layers."""

    def release_arrays(self) -> None:  # noqa: B027
        """Drop unfinished tasks and large intermediate arrays. The next `update` restarts them."""

    def cancel(self) -> None:
        self.editor.change_highlights.clear()
        self.action_runner.cancel()
        self.end_interaction()

    def show_layer(self, layer_index: int, element_index: ElementIndex | None = None) -> None:
        self.end_interaction()
        self.cursor.go_to_layer(layer_index, element_index)

    def get_editable_grid(self) -> EditableGrid:
        """Return the grid under the cursor. Raises ConvscopeError if it is computed."""
        return self.cursor.get_editable_grid()

    def build_scene(
        self, create_scene: Callable[[], Scene], on_built: Callable[[Scene], object]
    ) -> Dialog | None:
        """Call `on_built(create_scene())`. Millions of new weights are generated between keys."""
        return run_with_progress(
            _("Initializing weights"),
            lambda: initialize_weights(create_scene(), self.allows_oversized),
            on_built,
            self.editor.timeout,
        )

    def apply_scene(self, scene: Scene) -> None:
        """Replace the scene as one edit, and reset the color scales."""
        previous_scene = self.scene
        if self.editor.apply_edit(scene, allow_oversized=self.allows_oversized):
            self.scales.clear()
        if scene.network != previous_scene.network and _drops_weights(previous_scene, scene):
            self.notices.show_message(
                _("Some weights no longer fit and were dropped. u brings them back.")
            )

    @property
    def tick_interval(self) -> float | None:
        """Seconds until the next `tick`, or None if nothing is animating."""
        return None

    def tick(self) -> bool:
        """Do a few milliseconds of work, and return whether a redraw is needed."""
        return False

    # Commands that some views override

    @handles(Command.MOVE_CURSOR)
    def action_move_cursor(self, row_offset: int, column_offset: int) -> None:
        self.navigation.move_cursor(row_offset, column_offset)

    @handles(Command.GO_TO_CORNER)
    def action_go_to_corner(self, direction: int) -> None:
        self.navigation.move_to_corner(direction)

    @handles(Command.CYCLE_PANE)
    def action_cycle_pane(self, step: int) -> None:
        self.navigation.cycle_pane(step)

    @handles(Command.CYCLE_LAYER)
    def action_cycle_layer(self, step: int) -> None:
        if self.navigates_by_layer:
            self.navigation.cycle_output(step)
        else:
            self.navigation.action_cycle_stage(step)

    @handles(Command.CYCLE_CHANNEL)
    def action_cycle_channel(self, step: int) -> None:
        self.navigation.cycle_channel(step)

    @handles(Command.STEP_SAMPLE)
    def action_step_sample(self, step: int) -> None:
        self.end_interaction()
        self.data.step_sample(step)

    @handles(Command.PICK_INPUT)
    def action_pick_input(self) -> Dialog:
        return self.pickers.action_pick_image()

    @handles(Command.TOGGLE_PEN)
    def action_toggle_pen(self) -> None:
        self.grid_editor.toggle_pen()

    @handles(Command.ERASE)
    def action_erase(self) -> None:
        self.grid_editor.clear_element()

    @handles(Command.OPEN_CELL)
    def action_open_cell(self) -> ActionResult:
        return OpenView("Layer")


def _drops_weights(old_scene: Scene, new_scene: Scene) -> bool:
    """Return whether the count of nonzero explicit weights fell, but not to zero."""
    old_arrays, new_arrays = (
        {id(a): a for explicit_params in scene.explicit_params for a in explicit_params.values()}
        for scene in (old_scene, new_scene)
    )
    dropped_count = sum(
        np.count_nonzero(old_arrays[key]) for key in old_arrays.keys() - new_arrays.keys()
    )
    for key in new_arrays.keys() - old_arrays.keys() if dropped_count else ():
        dropped_count -= np.count_nonzero(new_arrays[key])
        if dropped_count <= 0:
            break
    return bool(dropped_count > 0) and any(array.any() for array in new_arrays.values())
