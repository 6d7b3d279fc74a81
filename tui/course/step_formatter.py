"""Formats a step's text: translates it, and substitutes key bindings and query values."""

from collections.abc import Mapping
from dataclasses import dataclass

from convscope.engine.core.i18n import _
from convscope.engine.course.common_errors import format_diagnosis
from convscope.engine.course.lesson import Lesson
from convscope.engine.course.query_language import Query, QueryValue, fill_template, substitute_keys
from convscope.engine.course.questions import YES_OR_NO
from convscope.engine.course.records import CORRECT, StepEvent
from convscope.presets.course import translate_lesson_text
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.course.attempt import StepAttempt
from convscope.tui.course.headless_runner import AnswerKey
from convscope.tui.course.panel import Paragraph, build_incorrect_feedback, count_wrapped_lines
from convscope.tui.course.script import find_action

TEXT_WIDTH = 78  # at 80x24


@dataclass(frozen=True)
class StepFormatter:
    lesson: Lesson
    attempt: StepAttempt

    def format_text(self, text: str, query_values: Mapping[Query, QueryValue] | None = None) -> str:
        """Translate `text` and fill its placeholders, by default with the step's start values."""
        view = self.attempt.step.view.capitalize()
        text = translate_lesson_text(self.lesson, text)
        text = substitute_keys(text, lambda name: find_action(name, view, *VIEW_NAMES).keys)
        return fill_template(
            text, self.attempt.start_values if query_values is None else query_values
        )

    def build_intro(self) -> list[Paragraph]:
        step = self.attempt.step
        prefix = (_("Recap:"), "key") if step.is_recap else ()
        return [Paragraph(self.format_text(step.text), *prefix)] if step.text else []

    def build_prompt(self, answer_field: str) -> list[Paragraph]:
        """Return the paragraphs of the task, or of the question with its `answer_field`."""
        step = self.attempt.step
        if step.question is None:
            return [Paragraph(self.format_text(step.task), _("Try:"), "key")] if step.task else []
        choices = step.question.choices
        prefix = _("Question:") if step.problem else _("Predict:")
        if choices == YES_OR_NO:
            choices = ()
            answer_field = f"{_('1=yes 2=no')} {answer_field}"
        choice_paragraphs = [
            Paragraph(f"`{number}` {self.format_text(text)}")
            for number, text in enumerate(choices, 1)
        ]
        single_line = [Paragraph(" · ".join(paragraph.text for paragraph in choice_paragraphs))]
        choice_paragraphs = (
            single_line
            if choice_paragraphs and count_wrapped_lines(single_line, TEXT_WIDTH) == 1
            else choice_paragraphs
        )
        return [
            Paragraph(f"{self.format_text(step.question_text)} {answer_field}", prefix, "key"),
            *choice_paragraphs,
        ]

    def build_feedback(
        self, answer_key: AnswerKey, event: StepEvent, attempts_left: int | None
    ) -> Paragraph:
        submitted = answer_key.parse_answer(event.submitted_text)
        has_hints = self.lesson.rules.allows_hints
        feedback = self.format_text(
            answer_key.question.get_feedback(submitted, answer_key.expected)
        )
        feedback = feedback or (
            format_diagnosis(answer_key.find_common_errors(submitted)) if has_hints else ""
        )
        if attempts_left is not None:
            feedback = (
                f"{feedback} {_('Attempts left: {count}.').format(count=attempts_left)}".strip()
            )
        elif feedback:
            feedback = f"{feedback} {_('Try again.')}"
        elif has_hints and self.attempt.step.hint:
            feedback = _("Try again, or press `/` for a hint.")
        return build_incorrect_feedback(
            answer_key.question.format_answer(submitted), feedback or _("Try again.")
        )

    def build_conclusion(self, last_answer: StepEvent | None) -> list[Paragraph]:
        attempt = self.attempt
        explanation = self.format_text(attempt.step.completion_text, attempt.end_values)
        if attempt.failed_claims:
            explanation = _(
                "Your solution differs from the lesson's, so its explanation may not apply."
            )
            if self.lesson.rules.allows_solution:
                explanation += " " + _("`;` shows the lesson's solution.")
        return [self._build_result(last_answer), *([Paragraph(explanation)] if explanation else [])]

    def _build_result(self, last_answer: StepEvent | None) -> Paragraph:
        question = self.attempt.step.question
        answer = self.attempt.answer
        if self.attempt.has_changed_since_done:
            message = _("You have changed things since, but this is what it showed:")
            return Paragraph(message, _("Done."), "success")
        if question is None or answer is None:
            prefix = (_("Done."), "success") if self.attempt.is_unassisted else (_("Shown."), "key")
            return Paragraph(_("Press `n` to go on."), *prefix)
        answer_text = _("The answer is {answer}.").format(answer=question.format_answer(answer))
        if question.choices not in ((), YES_OR_NO):
            answer_text = _("Answer: {answer}").format(
                answer=self.format_text(question.choices[int(answer) - 1])
            )
        is_correct = last_answer is not None and last_answer.kind == CORRECT
        return Paragraph(
            answer_text, *((_("Correct!"), "success") if is_correct else (_("Shown."), "key"))
        )
