"""The dialog base class, its frame, and the confirmation dialog."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from convscope.engine.core.i18n import _
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text, wrap_text

KeyHints = list[tuple[str, str]]  # (key, label) pairs


class Dialog(ABC):
    """A modal dialog. Each handler returns the next dialog: self to stay open, or None to close."""

    tick_interval: float | None = None  # seconds until the next `tick`
    error = ""  # why the last input was rejected

    def tick(self) -> Dialog | None:
        return self

    @abstractmethod
    def handle_key(self, key: str) -> Dialog | None: ...

    def handle_paste(self, text: str) -> Dialog | None:
        return self

    @abstractmethod
    def draw(self, canvas: Canvas) -> None: ...

    @abstractmethod
    def get_key_hints(self) -> KeyHints: ...


def draw_box(canvas: Canvas, title: str, width: int, height: int) -> Canvas:
    """Draw a centered frame, and return its content area of up to `width` x `height` cells."""
    palette = canvas.palette
    width = min(width + 4, canvas.width)
    height = min(height + 2, canvas.height)
    top = (canvas.height - height) // 2
    if canvas.width - width < 8:  # blank the narrow strips of the view on both sides
        canvas.get_region(0, top, height=height).fill(palette.text)
    frame = canvas.get_region((canvas.width - width) // 2, top, width, height)
    frame.fill(palette.muted, "│")
    frame.get_region(1, 0, width - 2).fill(palette.text)
    frame.draw_text(0, 0, "╭" + "─" * (width - 2) + "╮", palette.muted)
    frame.draw_text(0, height - 1, "╰" + "─" * (width - 2) + "╯", palette.muted)
    frame.draw_text(2, 0, f" {truncate_text(title, width - 6)} ", palette.strong)
    return frame.get_region(2, 1, width - 4, height - 2)


def as_next_dialog(result: object) -> Dialog | None:
    """Return a callback's `result` if it is a follow-up dialog, and otherwise None."""
    return result if isinstance(result, Dialog) else None


@dataclass
class ConfirmDialog(Dialog):
    """A yes/no question. Only `y` confirms, so that an accidental Enter destroys nothing."""

    title: str
    question: str
    on_confirm: Callable[[], object]
    previous_dialog: Dialog | None = None  # shown if the user declines

    def handle_key(self, key: str) -> Dialog | None:
        if key in ("y", "Y"):
            return as_next_dialog(self.on_confirm())
        return self.previous_dialog if key in ("n", "N", "escape") else self

    def draw(self, canvas: Canvas) -> None:
        _draw_text_box(canvas, self.title, self.question, self.get_key_hints())

    def get_key_hints(self) -> KeyHints:
        return [("y", _("yes")), ("n", _("no"))]


@dataclass
class MessageDialog(Dialog):
    """A message that is too long or too important for the status line."""

    title: str
    text: str

    def handle_key(self, key: str) -> Dialog | None:
        return None if key in ("enter", "escape", "space", "q") else self

    def draw(self, canvas: Canvas) -> None:
        _draw_text_box(canvas, self.title, self.text, self.get_key_hints())

    def get_key_hints(self) -> KeyHints:
        return [("enter", _("close"))]


def _draw_text_box(canvas: Canvas, title: str, text: str, hints: KeyHints) -> None:
    width = min(canvas.width - 6, 64)
    content = draw_box(canvas, title, width, len(wrap_text(text, width)) + 2)
    y = content.draw_paragraph(0, text)
    draw_key_hints(content.get_region(0, y + 1), hints)


def draw_key_hints(canvas: Canvas, hints: KeyHints, required_count: int = 0) -> None:
    """Draw the hints that fit on one line. The last `required_count` are never dropped."""
    hints = list(hints)
    width = sum(get_text_width(key + label) + 3 for key, label in hints) - 2
    while len(hints) > required_count and width > canvas.width:
        width -= get_text_width("".join(hints.pop(-required_count - 1))) + 3
    x = 0
    for key, label in hints:
        x = canvas.draw_spans(
            x, 0, [(key, canvas.palette.key), (f" {label}  ", canvas.palette.muted)]
        )
