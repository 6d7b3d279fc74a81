"""The base class of the lesson and practice panels: wrapped text and an answer field."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import can_start_number
from convscope.engine.course.arithmetic import MAX_EXPRESSION_LENGTH
from convscope.engine.course.problems import Problem
from convscope.engine.course.records import CORRECT, DONE, INCORRECT, OPEN, RETRIED, SOLUTION_SHOWN
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text, wrap_text
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher, apply_key_to_text

MAX_TEXT_LINES = 5  # what fits below a view at 80x24
MAX_STEP_MARKERS = 10  # one for each step
_MAX_TEXT_WIDTH = 110  # longer lines are hard to read
# Each outcome's symbol and palette role.
OUTCOME_MARKERS = {
    CORRECT: ("●", "success"),
    DONE: ("●", "success"),
    RETRIED: ("◐", "success"),
    SOLUTION_SHOWN: ("◇", "key"),
    INCORRECT: ("x", "error"),
    OPEN: ("○", "muted"),
}


class Paragraph(NamedTuple):
    text: str  # a key's name goes in `backticks`
    prefix: str = ""  # a label such as "Try:"
    role: str = "text"  # the prefix's palette role

    @property
    def separator(self) -> str:
        """The space after the prefix. Full-width punctuation already includes one."""
        return " " if get_text_width(self.prefix[-1:]) == 1 else ""


def wrap_paragraph(paragraph: Paragraph, width: int) -> list[str]:
    return wrap_text(
        f"{paragraph.prefix}{paragraph.separator}{paragraph.text}".replace("`", ""), width
    )


def count_wrapped_lines(paragraphs: Sequence[Paragraph], width: int) -> int:
    return sum(len(wrap_paragraph(paragraph, width)) for paragraph in paragraphs)


def draw_paragraph(canvas: Canvas, y: int, paragraph: Paragraph) -> int:
    """Draw `paragraph` from row `y`, and return the next free row."""
    palette = canvas.palette
    text, prefix, role = paragraph
    default_style = palette.strong if prefix else palette.text
    spans = [(prefix, palette.get_role_style(role)), (paragraph.separator, default_style)]
    spans += [
        (span_text, palette.key if index % 2 else default_style)
        for index, span_text in enumerate(text.split("`"))
    ]
    # Wrapping drops spaces, so only the other characters can be counted.
    styles = iter(
        [style for span_text, style in spans for _character in span_text.replace(" ", "")]
    )
    for line in wrap_paragraph(paragraph, canvas.width):
        x = 0
        style = default_style
        character_styles = [
            style := style if character == " " else next(styles, default_style)
            for character in line
        ]
        for run_style, run in groupby(zip(character_styles, line, strict=True), itemgetter(0)):
            x = canvas.draw_text(x, y, "".join(character for _style, character in run), run_style)
        y += 1
    return y


def format_outcome_markers(outcomes: Sequence[str]) -> str:
    return "".join(OUTCOME_MARKERS[outcome][0] for outcome in outcomes)


def build_incorrect_feedback(submitted: str, feedback: str) -> Paragraph:
    return Paragraph(
        f"{_('You answered {answer}.').format(answer=submitted)} {feedback}",
        _("Not quite."),
        "error",
    )


class CoursePanel(ABC):
    is_covering_view = False
    problem: Problem | None = None  # drawn in place of the view
    min_line_count = MAX_TEXT_LINES  # keeps the view's height constant across steps

    def __init__(self, switcher: ViewSwitcher, workspace: Workspace) -> None:
        self.switcher = switcher
        self.workspace = workspace
        self.answer_text = ""
        self.is_collapsed = False

    @property
    @abstractmethod
    def is_asking(self) -> bool: ...

    @abstractmethod
    def submit_answer(self, text: str) -> None: ...

    @abstractmethod
    def get_heading(self) -> tuple[str, str]:
        """Return the left and right text of the panel's title bar."""

    @abstractmethod
    def get_paragraphs(self) -> list[Paragraph]: ...

    @abstractmethod
    def get_key_hints(self) -> list[tuple[str, str]]: ...

    def tick(self) -> bool:
        return self.switcher.view.tick()

    def update_state(self) -> None:  # noqa: B027 (optional)
        """Called after any event that may have changed the scene or the view."""

    def on_frame_drawn(self) -> None:  # noqa: B027 (optional)
        pass

    def draw_cover(self, canvas: Canvas) -> None:  # noqa: B027 (optional)
        pass

    @property
    def tick_interval(self) -> float | None:
        return self.switcher.view.tick_interval

    @property
    def hidden_parts(self) -> Collection[str]:
        """The parts of the screen that are not to be drawn."""
        return ()

    def get_resume_factory(self) -> Callable[[], CoursePanel] | None:
        """Return a factory that reopens this panel after another scene, if it is a lecture."""
        return None

    def is_menu_entry_hidden(self, title: str) -> bool:
        """Return whether menus should omit the entry with `title`."""
        return False

    def handle_key(self, key: str) -> bool | Dialog:
        """Return whether `key` was consumed, or a dialog to open.

        While a question is open, numeric input goes to the answer field.
        """
        if not self.is_asking:
            return False
        if key == "enter":
            text = self.answer_text.strip()
            self.answer_text = ""
            if not text:
                raise ConvscopeError(_("Type your answer first, and then press Enter."))
            self.submit_answer(text)
            return True
        if not (self.answer_text or can_start_number(key) or key == "(" or key.isnumeric()):
            return False
        if (
            edited_text := apply_key_to_text(self.answer_text, " " if key == "space" else key)
        ) is not None:
            self.answer_text = edited_text[:MAX_EXPRESSION_LENGTH]
        return edited_text is not None

    def handle_paste(self, text: str) -> None:
        """Append `text` to the answer. An input method may send a whole answer at once."""
        self.answer_text = (self.answer_text + " ".join(text.split()))[:MAX_EXPRESSION_LENGTH]

    def format_answer_field(self) -> str:
        """Return the markup of the answer input field."""
        return f"`{self.answer_text.replace('`', '')}_`"

    def get_answer_hints(self) -> list[tuple[str, str]]:
        return [("enter" if self.answer_text else "0-9", _("answer"))] if self.is_asking else []

    @handles(Command.TOGGLE_PANEL)
    def action_toggle_panel(self) -> None:
        self.is_collapsed = not self.is_collapsed

    def draw_panel(self, canvas: Canvas) -> int:
        """Draw the panel at the bottom of `canvas`, and return its height."""
        width = min(canvas.width - 1, _MAX_TEXT_WIDTH)
        palette = canvas.palette
        paragraphs = [] if self.is_collapsed else self.get_paragraphs()
        line_count = count_wrapped_lines(paragraphs, width)
        min_lines = self.min_line_count if canvas.height >= 20 and paragraphs else 0
        row_count = 1 + min(max(line_count, min_lines), canvas.height - 2)
        area = canvas.get_region(0, canvas.height - row_count, canvas.width - 1)
        left, right = self.get_heading()
        area.get_region(0, 0, height=1).fill(palette.bar, " " if palette.has_color else "─")
        right = f" {right} " if get_text_width(right) < area.width // 3 else ""
        left = f" {truncate_text(left, area.width - get_text_width(right) - 3)} "
        area.draw_text(0, 0, left, palette.selection)
        area.draw_text(area.width - get_text_width(right), 0, right, palette.bar)
        y = 1
        for paragraph in paragraphs:
            y = draw_paragraph(area.get_region(0, 0, width), y, paragraph)
        return row_count
