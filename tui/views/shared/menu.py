"""The state of an open menu or form: its selected entry, and the value being typed into it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import can_start_number
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import Action, Keymap, ListedAction, find_action_by_key
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs.base import KeyHints
from convscope.tui.views.shared.view import View

_SELECTION_STEPS = {"down": 1, "up": -1}
_VALUE_SEPARATORS = tuple("ex,/")  # as in 1e-3, 3x5, 1,0,1,0 and 1/2


class MenuEntry(NamedTuple):
    action: Action
    label: str
    value: str  # empty for a command


def list_menu_entries(
    menu: Keymap, view: View, is_hidden: Callable[[Action], bool]
) -> list[MenuEntry]:
    """Return the entries of `menu` that apply in `view`.

    Actions that satisfy `is_hidden` are omitted, unless that would leave none.
    """
    translations = {"yes": _("yes"), "no": _("no")}
    entries = [
        MenuEntry(
            action,
            _get_label(action, view, bool(menu.is_form and value)),
            translations.get(value, value),
        )
        for action in menu.actions
        if (value := view.get_menu_value(action)) is not None
    ]
    return [entry for entry in entries if not is_hidden(entry.action)] or entries


def _get_label(action: Action, view: View, is_field: bool) -> str:
    """Return the title of a command, or a field's name in snake case: PyTorch's, if it has one."""
    name: str | None = action.parameter
    if action.command is Command.STEP_SETTING:
        stepper = view.network_editor.create_setting_stepper()
        name = stepper.get_pytorch_name(action.variants[0].args[0])
    title = _(action.title)
    return name or (title.lower().replace(" ", "_") if is_field else title)


class MenuSelection:
    """Up and Down select an entry of `menu`, Left and Right step it, and digits type its value."""

    def __init__(self, menu: Keymap) -> None:
        self._menu = menu
        self._action: Action | None = None
        self.typed_text = ""

    @property
    def _uses_arrows(self) -> bool:
        """False for the grid menu, whose arrows shift the grid."""
        return find_action_by_key([self._menu], "down") is None

    def get_entry(self, entries: list[MenuEntry]) -> MenuEntry | None:
        """Return the selected one of `entries`. In a form, the default is the first field."""
        selected = next((entry for entry in entries if entry.action is self._action), None)
        if selected or not (self._menu.is_form and self._uses_arrows):
            return selected
        return next((entry for entry in entries if entry.value), None)

    def select(self, action: Action) -> None:
        self._action = action
        self.typed_text = ""

    def edit_value(self, key: str, entries: list[MenuEntry]) -> bool:
        """Apply `key` to the typed value, and return whether that consumed it."""
        if self.typed_text and key in ("backspace", "escape"):
            self.typed_text = self.typed_text[:-1] if key == "backspace" else ""
            return True
        if not (can_start_number(key) or (self.typed_text and key in _VALUE_SEPARATORS)):
            return False
        entry = self.get_entry(entries)
        if entry is None or not entry.value:
            raise ConvscopeError(_("A menu is open: use its letters, or close it with Esc."))
        if entry.action.value_action is None:
            message = _("{name} is not a number. Left and Right change it.")
            raise ConvscopeError(message.format(name=entry.label))
        self._action = entry.action
        self.typed_text += key
        return True

    def pop_typed_value(self) -> ListedAction | None:
        """Clear the typed value, and return the action that sets it. None if there is none."""
        text = self.typed_text
        self.typed_text = ""
        if not (text and self._action and (action := self._action.value_action)):
            return None
        variant = action.variants[0]
        return ListedAction(self._menu, action, replace(variant, args=(*variant.args, text)))

    def move(self, key: str, entries: list[MenuEntry]) -> bool:
        """Move the selection if `key` is Up or Down, and return whether it is."""
        if key not in _SELECTION_STEPS or not (self._uses_arrows and entries):
            return False
        step = _SELECTION_STEPS[key]
        entry = self.get_entry(entries)
        index = entries.index(entry) + step if entry else min(step, 0)
        self.select(entries[index % len(entries)].action)
        return True

    def resolve_key(self, key: str, entries: list[MenuEntry]) -> ListedAction | None:
        """Return the menu's action for `key`, or None. A field's letter also selects it."""
        entry = self.get_entry(entries)
        if entry and key in (("left", "right") if entry.value else ("enter", "right")):
            self._action = entry.action
            variant = entry.action.variants[-1 if key == "left" else 0]
            return ListedAction(self._menu, entry.action, variant)
        listed_action = find_action_by_key([self._menu], key)
        if listed_action and self._uses_arrows:
            fields = (entry.action for entry in entries if entry.value)
            self._action = listed_action.action if listed_action.action in fields else None
        return listed_action

    def get_hints(self, entries: list[MenuEntry]) -> KeyHints:
        if self.typed_text:
            return [("enter", _("set")), (_("up down"), _("set and move")), ("esc", _("cancel"))]
        if self._menu is menus.GRID_MENU:
            return [("u", _("undo")), ("enter", _("close"))]
        entry = self.get_entry(entries)
        hints = [(_("up down"), _("choose"))]
        if entry is None or not entry.value:
            return [*hints, *([("enter", _("accept"))] if entry else []), ("esc", _("close"))]
        hints.append((_("left right"), _("change")))
        if entry.action.value_action:
            hints.append(("0-9", _("type")))
        return [*hints, ("enter", _("close")), ("u", _("undo"))]
