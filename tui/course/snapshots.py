"""Captures the state of the views as a snapshot, and restores it."""

import operator
from collections.abc import Mapping
from typing import Any

from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.errors import check_choice, check_settings
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.views.shared.cursor import VALUES, Cursor, Pane
from convscope.tui.views.shared.element_location import parse_element_location
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.switcher import ViewSwitcher

_SHARED_STATE_KEYS = ("on", "cell", "depth", "code")  # every view has them


def get_view_title(name: str) -> str:
    """Return the title of the view with the lowercase `name`. Raise if there is none."""
    check_choice("view", name, [title.lower() for title in VIEW_NAMES])
    return name.capitalize()


def _get_named_panes(cursor: Cursor) -> dict[str, Pane]:
    """Return the input and parameter panes that the cursor can be on, by name."""
    sources = {
        f"input {number}": Pane(layer_index)
        for number, layer_index in enumerate(cursor.source_indices, 1)
    }
    return sources | {pane.kind: pane for pane in cursor.layouts if pane.kind != VALUES}


def _to_one_based(element_index: ElementIndex) -> list[int]:
    return [int(index) + 1 for index in element_index]


def capture_snapshot(switcher: ViewSwitcher) -> Snapshot:
    """Return a snapshot of the scene, view and cursor.

    Its `cursor` is the output element being explained. If the actual cursor is on an input or a
    weight, the view state records that.
    """
    view = switcher.view
    cursor = switcher.cursor
    view_state = view.get_view_state() | {
        "depth": int(cursor.element_indices[cursor.source_index][0]),
        "code": switcher.code_panel is not None,
    }
    for name, pane in _get_named_panes(cursor).items():
        if pane == cursor.pane:
            view_state |= {"on": name, "cell": _to_one_based(cursor.element_index), "depth": 0}
    cursor_spec = ",".join(
        map(str, (cursor.layer_index, *_to_one_based(cursor.element_indices[cursor.layer_index])))
    )
    return Snapshot(
        view.scene,
        view.title.lower(),
        cursor_spec,
        {key: value for key, value in view_state.items() if value},
    )


def move_cursor(switcher: ViewSwitcher, cursor_spec: str) -> None:
    """Move the cursor to `cursor_spec`, a layer number with optional one-based indices."""
    switcher.cursor.sync(switcher.editor.scene)
    switcher.cursor.go_to_layer(
        *parse_element_location(switcher.editor.scene, cursor_spec, "cursor")
    )


def _move_within_window(cursor: Cursor, element_index: ElementIndex) -> None:
    """Move to `element_index`, keeping the selected output if it depends on that input."""
    output_indices = {
        layer_index: cursor.element_indices[layer_index] for layer_index in cursor.stage
    }
    cursor.move_to(element_index)
    if cursor.pane.kind == VALUES and not cursor.scene.network.is_too_large:
        dependent_ranges = cursor.get_dependent_block(cursor.pane.layer_index)
        if all(map(operator.contains, dependent_ranges, output_indices[cursor.stage.start])):
            cursor.element_indices |= output_indices


def apply_view_state(switcher: ViewSwitcher, settings: Mapping[str, Any]) -> None:
    """Restore the cursor's pane and the view's state from `settings`. Raise on unknown keys."""
    view = switcher.view
    cursor = switcher.cursor
    view_state = ViewState(settings)
    with prefix_errors_with_path("look"):
        if cursor.pane.layer_index and "depth" in settings:
            source = cursor.source_index
            new_index = view_state.get_int("depth"), *cursor.element_indices[source][1:]
            cursor.element_indices[source] = cursor.layouts[Pane(source)].clamp(new_index)
            cursor.move_to(cursor.element_index)
        if view_state.get_string("on"):
            cursor.pane = view_state.get_choice("on", _get_named_panes(cursor))
            channel, row, column = (
                int(number) - 1 for number in (*view_state.get_numbers("cell"), 1, 1, 1)[:3]
            )
            _move_within_window(cursor, (channel, row, column))
        switcher.show_code(view_state.get_bool("code"))
        view.restore_view_state(view_state)
        check_settings(settings, (*view.get_view_state(), *_SHARED_STATE_KEYS))


def restore_snapshot(switcher: ViewSwitcher, snapshot: Snapshot) -> None:
    """Restore the view and cursor of `snapshot`, whose scene must already be open."""
    tab_index = VIEW_NAMES.index(get_view_title(snapshot.view))
    if tab_index != switcher.tab_index:
        switcher.switch_tab(tab_index)
    switcher.cursor.should_seek_peak = False
    switcher.view.end_interaction()
    move_cursor(switcher, snapshot.cursor)
    switcher.commit_cursor()
    apply_view_state(switcher, {"depth": 0, **snapshot.view_state})
