"""A dialog that asks for a line of text."""

from collections.abc import Callable

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.notation import is_code
from convscope.tui.dialogs.base import Dialog, KeyHints, as_next_dialog, draw_box
from convscope.tui.dialogs.text_input import TextInput
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text

_MAX_HISTORY_LENGTH = 50  # entries per prompt


class Prompt(Dialog):
    """A text prompt with a history, which Up and Down navigate. Typing replaces `text`.

    If `on_submit` raises ConvscopeError, the prompt keeps its text and shows the error.
    """

    def __init__(
        self,
        title: str,
        on_submit: Callable[[str], object],
        text: str = "",
        help_text: str = "",
        line_break: str = " ",
        submits_paste: bool = False,  # submit a paste verbatim if the input is empty
    ) -> None:
        self.title = title
        self._on_submit = on_submit
        self._help_text = help_text
        self._text_input = TextInput(text, is_selected=True)
        self._line_break = line_break
        self.error = ""
        self.history: list[str] = []  # most recent first
        self._submits_paste = submits_paste
        self._initial_text = text
        self._history_index = 0
        self._drafts = {0: self._text_input}

    def handle_key(self, key: str) -> Dialog | None:
        if key == "escape":
            if self._text_input.text != self._initial_text:
                self._add_to_history()
            return None
        if key == "enter":
            self._add_to_history()
            return self._try_submit(self._text_input.text)
        if key in ("up", "down"):
            self._navigate_history(1 if key == "up" else -1)
        else:
            self._text_input.handle_key(key)
        return self

    def _navigate_history(self, step: int) -> None:
        entries = [entry for entry in self.history if entry != self._drafts[0].text]
        if 0 <= (index := self._history_index + step) <= len(entries):
            if index not in self._drafts:
                self._drafts[index] = TextInput(entries[index - 1])
            self._history_index = index
            self._text_input = self._drafts[index]
            self.error = ""

    def _add_to_history(self) -> None:
        if (text := self._text_input.text).strip():
            self.history[:] = [text, *(entry for entry in self.history if entry != text)][
                :_MAX_HISTORY_LENGTH
            ]
        self._history_index = 0
        self._drafts = {0: self._text_input}

    def _try_submit(self, text: str) -> Dialog | None:
        try:
            return as_next_dialog(self._on_submit(text))
        except ConvscopeError as error:
            self.error = str(error)
            return self

    def handle_paste(self, text: str) -> Dialog | None:
        if is_code(text):  # code defines a whole network, so it replaces the input
            self._text_input = self._drafts[self._history_index] = TextInput("")
        should_submit = self._submits_paste and not self._text_input.text
        next_dialog = self._try_submit(text) if should_submit else self
        if next_dialog is self:  # rejected text stays in the input for correction
            self._text_input.paste(text, self._line_break)
        return next_dialog

    def draw(self, canvas: Canvas) -> None:
        width = min(canvas.width - 6, max(70, get_text_width(self._text_input.text[:300]) + 2))
        note = self.error or self._help_text
        content = draw_box(canvas, self.title, width, 2 + len(wrap_text(note, width)))
        self._text_input.draw(content.get_region(0, 0, height=1))
        content.draw_paragraph(
            2, note, canvas.palette.error if self.error else canvas.palette.muted
        )

    def get_key_hints(self) -> KeyHints:
        hints = [("enter", _("accept")), ("esc", _("cancel"))]
        if self._text_input.is_selected:
            hints[:0] = [("a-z", _("replace")), (_("left right"), _("edit"))]
        has_history = any(entry != self._drafts[0].text for entry in self.history)
        return [(_("up down"), _("what was typed::earlier")), *hints] if has_history else hints
