"""Switching between the views, which share a scene and a cursor, and dispatching keys to them.

Nothing here writes a file or opens another document, so a lesson's scripted keys are dispatched
here. A view reads files only through a file picker, which lessons are not allowed to open.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from convscope.engine.core.cancellation import disable_cancellation
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import can_start_number
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import (
    Action,
    Keymap,
    ListedAction,
    get_footer_hints,
)
from convscope.tui.bindings.commands import Command
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.state.editor import SceneEditor
from convscope.tui.state.notices import Notices
from convscope.tui.views import load_view_class
from convscope.tui.views.shared.actions import ACTIONS, ActionResult, OpenView, handles
from convscope.tui.views.shared.cursor import Cursor, CursorState
from convscope.tui.views.shared.data_selection import DataSelection
from convscope.tui.views.shared.menu import MenuEntry, MenuSelection, list_menu_entries
from convscope.tui.views.shared.view import View, ViewContext

if TYPE_CHECKING:
    from convscope.tui.views.shared.code_panel import CodePanel

Handlers = Sequence[object]

_DEFAULT_HINTS = (
    "next-view more layer-settings undo code own-input open contents commands help quit".split()
)
_COMMIT_KEYS = tuple("hjklnpq;")  # in addition to named keys, such as enter


def apply_key_to_text(text: str, key: str) -> str | None:
    """Return the number entry `text` after `key`, or None if `key` commits it."""
    if key in ("backspace", "escape"):
        return text[:-1] if key == "backspace" else ""
    return text + key if len(key) == 1 and key not in _COMMIT_KEYS else None


def _find_method(handlers: Handlers, command: Command) -> Callable[..., ActionResult] | None:
    return next(filter(None, (ACTIONS.find(handler, command) for handler in handlers)), None)


class ViewSwitcher:
    def __init__(self, editor: SceneEditor, notices: Notices) -> None:
        self.editor = editor
        self.notices = notices
        self.is_action_hidden: Callable[[Action], bool] = lambda action: False  # in menus
        self.menu_selection = MenuSelection(menus.GRID_MENU)
        self.reset()

    def reset(self, title: str = "", should_seek_peak: bool = True) -> None:
        """Discard the views, the cursor and the data set, for a newly opened scene."""
        self._views: dict[int, View] = {}
        self.cursor = Cursor(self.editor.scene, should_seek_peak)
        self.data = DataSelection(self.editor)
        # A photo classifier opens on its prediction, which is more informative than its first
        # layer.
        title = title or ("Why" if self.editor.scene.crop else "Layer")
        # A network that is too large to run can still be shown as a table.
        self.tab_index = VIEW_NAMES.index(
            "Network" if self.editor.scene.network.is_too_large else title
        )
        self._saved_cursor: CursorState | None = None
        self._previous_tab_index = self.tab_index
        self._was_opened_by_action = False
        self.menu: Keymap | None = None
        self.code_panel: CodePanel | None = None

    @property
    def view(self) -> View:
        if self.tab_index not in self._views:
            self._views[self.tab_index] = load_view_class(VIEW_NAMES[self.tab_index])(
                ViewContext(self.editor, self.notices, self.cursor, self.data)
            )
        view = self._views[self.tab_index]
        with disable_cancellation():  # cancellation would leave the cursor inconsistent
            view.sync()
        return view

    def handle_key(
        self, key: str, find_action: Callable[[str], ListedAction | None], handlers: Handlers
    ) -> ActionResult:
        """Dispatch `key`, and return the action's result. `find_action` resolves a key, and
        `handlers` receive the commands that the views do not handle.
        """
        if self.menu:
            return self._handle_menu_key(self.menu, key, find_action, handlers)
        if self.view.typed_text or can_start_number(key):
            if not self._handle_number_key(key) or key == "enter":
                return None
            key = key_table.SPACE_AFTER_NUMBER if key == "space" else key
        listed_action = find_action(key)
        return self.run_action(listed_action, handlers) if listed_action else None

    def list_menu_entries(self) -> list[MenuEntry]:
        """Return the open menu's entries. Closes it if its subject is not under the cursor."""
        try:
            return (
                list_menu_entries(self.menu, self.view, self.is_action_hidden) if self.menu else []
            )
        except ConvscopeError:
            self.menu = None
            return []

    def _handle_menu_key(
        self,
        menu: Keymap,
        key: str,
        find_action: Callable[[str], ListedAction | None],
        handlers: Handlers,
    ) -> ActionResult:
        """A form stays open until Enter or Escape, and passes other keys to `find_action`."""
        if menu is menus.GRID_MENU and can_start_number(key):
            return self.view.grid_editor.action_prompt_matrix().handle_key(key)
        selection = self.menu_selection
        entries = self.list_menu_entries()
        if selection.edit_value(key, entries):
            return None
        if value_action := selection.pop_typed_value():
            dialog = self.run_action(value_action, handlers)
            if dialog or key == "enter":
                return dialog
            key = "down" if key in ("space", "tab") else key
        if selection.move(key, entries):
            return None
        listed_action = selection.resolve_key(key, entries)
        if not menu.is_form or (key in ("enter", "escape") and not listed_action):
            self.menu = None
        else:
            listed_action = listed_action or find_action(key)
        return self.run_action(listed_action, handlers) if listed_action else None

    def _handle_number_key(self, key: str) -> bool:
        """Apply `key` to the number entry, and return whether it committed it. As in a spreadsheet,
        a movement key commits.
        """
        self.view.get_editable_grid()
        editor = self.view.grid_editor
        self.cursor.is_placed = True
        text = editor.typed_text
        new_text = apply_key_to_text(text, key)
        editor.typed_text = new_text or ""
        if new_text is None:
            editor.set_number(text)
        return new_text is None

    def run_action(self, listed_action: ListedAction, handlers: Handlers) -> ActionResult:
        command = listed_action.action.command
        method = _find_method(self.view.handlers, command)
        if method:
            self.commit_cursor()
        method = method or _find_method([self, *handlers], command)
        if method is None:
            message = _("A lesson cannot do {name}.")
            raise ConvscopeError(message.format(name=quote_text(listed_action.variant.name)))
        result = method(*listed_action.variant.args)
        if isinstance(result, OpenView):
            self.switch_tab(VIEW_NAMES.index(result.title))
            self._was_opened_by_action = True
        return result

    def commit_cursor(self) -> None:
        """Keep the cursor's location when the user leaves this view."""
        self._saved_cursor = None
        self.cursor.is_placed = True

    def switch_tab(self, tab_index: int) -> None:
        self.view.end_interaction()
        if self.editor.scene.network.is_large and tab_index != self.tab_index:
            self.view.release_arrays()
        # A view may move the cursor when it opens. Undo that unless the user acted in the view.
        if self._saved_cursor:
            self.cursor.restore_state(self._saved_cursor)
        self._saved_cursor = self.cursor.get_state()
        self._previous_tab_index = self.tab_index
        self.tab_index = tab_index
        self.menu = None
        self._was_opened_by_action = False

    def get_hints(self) -> list[tuple[str, str]]:
        """Return the footer's (key, label) pairs, highest priority first."""
        view = self.view
        if view.typed_text:
            return [
                ("enter", _("set")),
                ("space", _("set and go to the next")),
                ("esc", _("cancel")),
            ]
        hints_by_name = get_footer_hints((*view.keymaps, key_table.GENERAL))
        hints = [
            hints_by_name[name]
            for name in (*view.priority_hints, *_DEFAULT_HINTS)
            if name in hints_by_name
        ]
        hints = list(dict.fromkeys(hints))
        if self.menu:
            return [*self.menu_selection.get_hints(self.list_menu_entries()), *hints[-2:]]
        back_label = _("back to {view}").format(view=_(VIEW_NAMES[self._previous_tab_index]))
        priority_hints = (
            [("b", back_label), *view.get_hints()]
            if self._was_opened_by_action
            else view.get_hints()
        )
        if self.code_panel:
            code_hints = [("P", _("hide code")), ("{ }", _("scroll")), ("X", _("copy"))]
            priority_hints = [*priority_hints, *code_hints, ("S", _("export"))]
        return priority_hints + [hint for hint in hints if hint[0] not in dict(priority_hints)]

    @handles(Command.UNDO)
    def action_undo(self) -> None:
        if not self.editor.undo():
            self.notices.show_message(_("There is nothing to undo."))

    @handles(Command.REDO)
    def action_redo(self) -> None:
        if not self.editor.redo():
            self.notices.show_message(_("There is nothing to redo."))

    @handles(Command.CYCLE_VIEW)
    def action_cycle_view(self, step: int) -> None:
        self.switch_tab((self.tab_index + step) % len(VIEW_NAMES))

    @handles(Command.GO_BACK)
    def action_go_back(self) -> None:
        self.switch_tab(self._previous_tab_index)

    @handles(Command.OPEN_VIEW)
    def action_open_view(self, title: str) -> None:
        self.switch_tab(VIEW_NAMES.index(title))

    @handles(Command.OPEN_MENU)
    def action_open_menu(self, menu: Keymap) -> None:
        self.view.get_menu_subject(menu)
        self.menu = menu
        self.menu_selection = MenuSelection(menu)

    def show_code(self, is_visible: bool) -> None:
        """Open or close the code panel. Its module is imported only when it opens."""
        if not is_visible:
            self.code_panel = None
        elif not self.code_panel:
            from convscope.tui.views.shared.code_panel import CodePanel

            self.code_panel = CodePanel()

    @handles(Command.TOGGLE_CODE)
    def action_toggle_code(self) -> None:
        self.show_code(self.code_panel is None)

    @handles(Command.SCROLL_CODE)
    def action_scroll_code(self, direction: int) -> None:
        if self.code_panel:
            self.code_panel.scroll(direction)
        self.show_code(True)

    @handles(Command.CANCEL)
    def action_cancel(self) -> None:
        self.view.cancel()
