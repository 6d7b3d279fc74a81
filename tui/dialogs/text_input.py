"""A single-line text input with readline-style editing keys."""

import re

from convscope.tui.rendering.canvas import Canvas, get_text_width

# Alternative bindings. Terminals differ in how they encode the word-editing keys.
_KEY_ALIASES = {
    "ctrl+a": "home",
    "ctrl+e": "end",
    "ctrl+b": "left",
    "ctrl+f": "right",
    "ctrl+d": "delete",
    "ctrl+h": "backspace",
    "alt+b": "ctrl+left",
    "alt+f": "ctrl+right",
    "alt+d": "ctrl+delete",
    "ctrl+backspace": "ctrl+w",
}
_WORD = re.compile(r"\W*\w*")  # any separators, and the word after them


class TextInput:
    """Editable text with a caret. With `is_selected`, typing replaces the initial text."""

    def __init__(self, text: str = "", is_selected: bool = False) -> None:
        self.text = text
        self._caret = len(text)
        self.is_selected = is_selected and bool(text)
        self._kill_buffer = ""  # the text that Ctrl-Y inserts

    @property
    def is_at_end(self) -> bool:
        return self._caret == len(self.text)

    def insert(self, text: str) -> None:
        self._replace(self._caret, self._caret, text)

    def paste(self, text: str, line_break: str = " ") -> None:
        """Insert `text`, with its non-blank lines joined by `line_break`."""
        text = re.sub(r"[^\S\r\n]", " ", text)
        self.insert(line_break.join(line for line in text.splitlines() if line.strip()))

    def _replace(self, start: int, end: int, text: str = "") -> None:
        if self.is_selected:
            start, end = 0, len(self.text)
            self.is_selected = False
        self.text = self.text[:start] + text + self.text[end:]
        self._caret = start + len(text)

    def handle_key(self, key: str) -> None:
        key = _KEY_ALIASES.get(key, key)
        caret = self._caret
        end = len(self.text)
        caret_targets = {
            "left": max(caret - 1, 0),
            "right": min(caret + 1, end),
            "ctrl+left": caret - _get_word_length(self.text[:caret][::-1]),
            "ctrl+right": caret + _get_word_length(self.text[caret:]),
            "home": 0,
            "end": end,
        }
        delete_motions = {
            "backspace": "left",
            "delete": "right",
            "ctrl+w": "ctrl+left",
            "ctrl+delete": "ctrl+right",
            "ctrl+u": "home",
            "ctrl+k": "end",
        }
        if key in caret_targets:
            self._caret = caret_targets[key]
            self.is_selected = False
        elif key in delete_motions:
            start, end = sorted((caret, caret_targets[delete_motions[key]]))
            if key.startswith("ctrl+"):
                self.is_selected = False
                self._kill_buffer = self.text[start:end] or self._kill_buffer
            self._replace(start, end)
        elif key == "ctrl+y" and self._kill_buffer:
            self.insert(self._kill_buffer)
        elif key == "space" or len(key) == 1:
            self.insert(" " if key == "space" else key)

    def draw(self, canvas: Canvas, placeholder: str = "") -> None:
        """Draw the text and the caret, or `placeholder` after the caret if there is no text."""
        text = self.text.replace("\t", " ")
        palette = canvas.palette
        caret = self._caret
        canvas.fill(palette.bar)
        if self.is_selected and get_text_width(text) >= canvas.width:
            canvas.draw_line(0, text, palette.selection)
            return
        text_before_caret = text[max(caret - canvas.width, 0) : caret]
        while text_before_caret and get_text_width(text_before_caret) >= canvas.width:
            text_before_caret = text_before_caret[1:]
        x = canvas.draw_text(
            0, 0, text_before_caret, palette.selection if self.is_selected else palette.bar
        )
        x = canvas.draw_text(x, 0, text[caret : caret + 1] or " ", palette.cursor)
        canvas.draw_text(x, 0, text[caret + 1 : caret + canvas.width], palette.bar)
        if not text:
            canvas.draw_text(x + 1, 0, placeholder, palette.bar)


def _get_word_length(text: str) -> int:
    match = _WORD.match(text)
    return match.end() if match else 0
