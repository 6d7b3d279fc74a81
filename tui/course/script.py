"""Runs a lesson step's setup and solution scripts."""

import re
from collections import deque
from collections.abc import Sequence
from difflib import get_close_matches

from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    quote_text,
    suggest_choice,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import can_start_number
from convscope.engine.course.lesson import WAIT, KeyPress, ScriptCommand
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.actions import (
    ListedAction,
    expand_menus,
    find_action_by_name,
    iter_actions,
)
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.dialogs import Picker, Prompt
from convscope.tui.dialogs.base import Dialog, as_next_dialog
from convscope.tui.dialogs.file_picker import FilePicker
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.switcher import ViewSwitcher

_ACTION_PATTERN = re.compile(
    r"([a-z-]+)(?: +x?([0-9]{1,2}))? *((?::[^:]*)*)"
)  # name, times, answers


def find_action(name: str, *views: str) -> ListedAction:
    """Return the action `name` from the first of `views` that has it. Raise if none does."""
    shared_keymaps = (key_table.GENERAL, key_table.COURSE)
    keymaps = [(*key_table.get_view_keymaps(view), *shared_keymaps) for view in views]
    for view_keymaps in keymaps:
        if action := find_action_by_name(view_keymaps, name):
            return action
    names = (choice.variant.name for choice in iter_actions(expand_menus(keymaps[0])))
    message = _("{word} is not an action of the {view} view. {advice}")
    hint = _suggest_action(name, list(names))
    raise ConvscopeError(message.format(word=quote_text(name), view=_(views[0]), advice=hint))


def _suggest_action(name: str, names: list[str]) -> str:
    close_matches = get_close_matches(name, names, 1)
    return suggest_choice(name, close_matches) if close_matches else _("docs/keys.md lists them.")


class ScriptRunner:
    """Has access to view actions only, so a script cannot save, export or quit."""

    def __init__(self, switcher: ViewSwitcher, commands: Sequence[ScriptCommand]) -> None:
        self._switcher = switcher
        self._dialog: Dialog | None = None
        self._commands = deque(commands)
        self.equivalent_keys: list[str] = []  # shown to the learner
        self.visited_tabs: set[int] = set()  # indices of the views it opened

    def play(self) -> bool:
        """Run the commands up to a `wait` on a busy view. Return True if none remain."""
        while self._commands:
            is_wait = str(self._commands[0]).lower() == WAIT
            if is_wait and self._is_busy():
                return False
            command = self._commands.popleft()
            if is_wait:
                continue
            with prefix_errors_with_path(quote_text(command)):
                if isinstance(command, KeyPress):
                    self._press_key(command)
                else:
                    self._run_action(command)
                while self._switcher.view.action_runner.task:  # the next command would abandon it
                    self._switcher.view.action_runner.advance()
            self.visited_tabs.add(self._switcher.tab_index)
        if self._dialog:
            raise ConvscopeError(_("it leaves a dialog open."))
        return True

    def _is_busy(self) -> bool:
        view = self._switcher.view
        if view.tick_interval is None:  # a view starts its background tasks in `update`
            view.update(Frame())
        return view.tick_interval is not None

    def _handle_result(self, result: object) -> None:
        self._dialog = as_next_dialog(result)
        if isinstance(self._dialog, FilePicker):
            raise ConvscopeError(_("A lesson cannot open files."))
        if self._dialog and self._dialog.error:
            raise ConvscopeError(self._dialog.error)

    def _run_action(self, command: str) -> None:
        """Run `NAME [TIMES] [: ANSWER ...]`, with one answer per dialog that it opens."""
        match = _ACTION_PATTERN.fullmatch(command.strip())
        if not match:
            raise create_syntax_error(command, "stride-more 2; kernel: sobel-x")
        choice = find_action(match[1], self._switcher.view.title)
        repeat_count = int(match[2] or 1)
        answers = [answer.strip() for answer in match[3].split(":")[1:]]
        typed_keys: list[str] = []
        for _repeat in range(repeat_count):
            self._handle_result(self._switcher.run_action(choice, ()))
            typed_keys = [key for answer in answers for key in self._answer_dialog(answer)]
            if self._dialog:
                raise ConvscopeError(_("it leaves a dialog open."))
        self._record_keys(choice, repeat_count, typed_keys)

    def _record_keys(
        self, choice: ListedAction, repeat_count: int, typed_keys: Sequence[str]
    ) -> None:
        if choice.variant.name == "set":
            self.equivalent_keys += typed_keys
        elif choice.variant.label in VIEW_NAMES or not choice.variant.keys:
            self.equivalent_keys.append(f"({choice.title})")
        elif choice.keymap.is_form:
            self.equivalent_keys += [
                choice.keys,
                *choice.variant.keys[:1] * (repeat_count - 1),
                *typed_keys,
                "enter",
            ]
        else:
            self.equivalent_keys += [choice.keys, *typed_keys] * repeat_count

    def _answer_dialog(self, answer: str) -> list[str]:
        """Enter `answer` in the open dialog, and return the keys to show for it.

        A dialog without a text field gets the first character as a key, once its task is done.
        """
        dialog = self._dialog
        if dialog is None:
            raise ConvscopeError(_("nothing asks for {word}.").format(word=quote_text(answer)))
        if not isinstance(dialog, Picker | Prompt):
            while dialog.tick_interval == 0:
                check_cancellation(0)
                dialog.tick()
            self._handle_result(dialog.handle_key(answer[:1]))
            return [answer[:1]]
        dialog.handle_key("end")
        dialog.handle_key("ctrl+u")
        next_dialog = dialog.handle_paste(answer)
        if next_dialog is not dialog:  # the paste submitted the answer
            self._handle_result(next_dialog)
            return [f'"{answer}"', "enter"]
        if isinstance(dialog, Picker):
            if not (matches := dialog.filter_items(answer)):
                raise ConvscopeError(_("Nothing matches."))
            answer = matches[0].title
        self._handle_result(dialog.handle_key("enter"))
        return [f'"{answer}"', "enter"]

    def _press_key(self, press: KeyPress) -> None:
        """Send the key to the open dialog, menu or number entry, or else run its action."""
        key = press.key
        if self._dialog:
            self.equivalent_keys.append(key)
            self._handle_result(self._dialog.handle_key(key))
            return
        switcher = self._switcher
        view_title = switcher.view.title
        action_name = press.view_actions.get(view_title.lower(), press.default_action)

        def find_bound_action(sent_key: str) -> ListedAction | None:
            if press.key == "space" and sent_key != "space":  # it ended a number, and moves right
                return find_action("right", view_title)
            return find_action(action_name, view_title) if action_name else None

        menu_key = switcher.menu.prefix_keys[0] if switcher.menu else None
        closes_menu = menu_key is not None and key in ("enter", "escape", menu_key)
        is_captured = closes_menu or menu_key in press.menus or can_start_number(key)
        if not is_captured and not switcher.view.typed_text and (action := find_bound_action(key)):
            self._record_keys(action, 1, ())
            self._handle_result(switcher.run_action(action, ()))
            if self._dialog and action_name == "notation":  # format 1 appends to its text
                self._dialog.handle_key("end")
        elif is_captured or menu_key is None:
            key = "enter" if closes_menu else key
            self.equivalent_keys.append(key)
            self._handle_result(switcher.handle_key(key, find_bound_action, ()))
