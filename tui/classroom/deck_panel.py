"""Shows a lesson as a slide deck, in a panel that is only as tall as its text."""

from collections.abc import Callable
from functools import partial

from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson
from convscope.presets.course import translate_lesson_text
from convscope.tui.course.lesson_panel import LessonPanel


class DeckPanel(LessonPanel):
    min_line_count = 0

    def _get_adjacent_lesson(self, offset: int) -> Lesson | None:
        return None

    def _get_end_message(self) -> str:
        return _("That was the last step.")

    def get_resume_factory(self) -> Callable[[], DeckPanel]:
        return partial(
            DeckPanel, self.switcher, self.workspace, self.store, self.lesson, self.step_index
        )

    def get_heading(self) -> tuple[str, str]:
        return translate_lesson_text(
            self.lesson, self.lesson.title
        ), f"{self.step_index + 1}/{len(self.lesson.steps)}"

    def get_key_hints(self) -> list[tuple[str, str]]:
        is_unsolved = self.attempt.step.is_graded and not self.attempt.is_done
        solution_hints = (
            [(";", _("show me"))] if is_unsolved and self.lesson.rules.allows_solution else []
        )
        return [
            *self.get_answer_hints(),
            *solution_hints,
            ("n", _("next")),
            ("p", _("previous")),
            ("R", _("reset")),
        ]
