"""A dialog that asks for a matrix, one row per line."""

from collections.abc import Callable

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.tui.dialogs.base import Dialog, KeyHints, as_next_dialog, draw_box
from convscope.tui.dialogs.text_input import TextInput
from convscope.tui.rendering.canvas import Canvas, wrap_text

_WIDTH = 70
_MIN_ROW_COUNT = 7


class MatrixPrompt(Dialog):
    """Enter starts the next row, and on an empty last row submits the text of all rows.

    If `on_submit` raises ConvscopeError, the prompt keeps its rows and shows the error. Escape
    returns to `previous_dialog`.
    """

    def __init__(
        self,
        title: str,
        on_submit: Callable[[str], object],
        previous_dialog: Dialog | None = None,
    ) -> None:
        self._title = title
        self._on_submit = on_submit
        self._previous_dialog = previous_dialog
        self._rows = [TextInput()]
        self._row_index = 0

    @property
    def _is_on_final_blank_row(self) -> bool:
        return self._row_index == len(self._rows) - 1 and not self._rows[-1].text.strip()

    def handle_key(self, key: str) -> Dialog | None:
        row = self._rows[self._row_index]
        self.error = ""
        if key == "escape":
            return self._previous_dialog
        if key == "enter" and self._is_on_final_blank_row:
            return self._try_submit()
        if key in ("enter", "down") and not self._is_on_final_blank_row:
            self._row_index += 1
            if self._row_index == len(self._rows):
                self._rows.append(TextInput())
        elif key == "up":
            self._row_index = max(self._row_index - 1, 0)
        elif key == "ctrl+u" and not row.text:
            self._rows = [TextInput()]
            self._row_index = 0
        elif key == "backspace" and not row.text and len(self._rows) > 1:
            del self._rows[self._row_index]
            self._row_index = max(self._row_index - 1, 0)
        else:
            row.handle_key("space" if key == "tab" else key)
        return self

    def handle_paste(self, text: str) -> Dialog | None:
        """Insert one row at the caret. Several rows are a whole matrix, and replace all rows."""
        lines = text.strip("\r\n").splitlines()
        self.error = ""
        if len(lines) > 1:
            self._rows = [*map(TextInput, lines), TextInput()]
            self._row_index = len(lines)
        else:
            self._rows[self._row_index].insert("".join(lines))
        return self

    def _try_submit(self) -> Dialog | None:
        try:
            return as_next_dialog(self._on_submit("\n".join(row.text for row in self._rows)))
        except ConvscopeError as error:
            self.error = str(error)
            return self

    def draw(self, canvas: Canvas) -> None:
        width = min(canvas.width - 6, _WIDTH)
        note = self.error or _(
            "Type each row, such as 1 0 -1, and press Enter. Enter on an empty row finishes. "
            "You can also paste from a document, a spreadsheet or NumPy."
        )
        note_row_count = len(wrap_text(note, width))
        height = max(len(self._rows), _MIN_ROW_COUNT) + 1 + note_row_count
        content = draw_box(canvas, self._title, width, height)
        visible_count = max(content.height - 1 - note_row_count, 1)
        first_index = max(self._row_index - visible_count + 1, 0)
        for y, row in enumerate(self._rows[first_index : first_index + visible_count]):
            line = content.get_region(0, y, height=1)
            if row is self._rows[self._row_index]:
                row.draw(line)
            else:
                line.draw_line(0, row.text[: 2 * width].replace("\t", " "))
        style = canvas.palette.error if self.error else canvas.palette.muted
        content.draw_paragraph(visible_count + 1, note, style)

    def get_key_hints(self) -> KeyHints:
        is_complete = self._is_on_final_blank_row and len(self._rows) > 1
        return [
            ("enter", _("finish") if is_complete else _("next row")),
            (_("up down"), _("edit a row")),
            *([("ctrl+u", _("clear"))] if is_complete else []),
            ("esc", _("back") if self._previous_dialog else _("cancel")),
        ]
