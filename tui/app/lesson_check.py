"""Validates a lesson by running each step headlessly at 80x24."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson, step_error_context
from convscope.engine.course.query_language import (
    Percentage,
    Query,
    QueryPendingError,
    QueryValue,
    format_query_value,
)
from convscope.engine.course.questions import YES_OR_NO, Question, is_correct_answer, is_shape
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.presets import open_scene
from convscope.tui.app.controller import Controller
from convscope.tui.course.lesson_panel import LessonPanel
from convscope.tui.course.panel import MAX_TEXT_LINES, count_wrapped_lines
from convscope.tui.course.step_formatter import TEXT_WIDTH
from convscope.tui.state.preferences import Preferences
from convscope.tui.state.workspace import Workspace

SCREEN_SIZE = (80, 24)
StepCallback = Callable[[Controller], object]  # called before and after a step is solved


def find_lesson_errors(
    lesson: Lesson,
    on_step: StepCallback = lambda controller: None,
    indices: Iterable[int] | None = None,
) -> Iterator[str]:
    """Yield at most one error message for each step in `indices` (default: all steps)."""
    for index in range(len(lesson.steps)) if indices is None else indices:
        controller = Controller(Workspace(None, Document(open_scene("lecture"), "")), Preferences())
        try:
            controller.navigator.start_lesson(lesson, index)
            with step_error_context(index):
                _check_step(controller, on_step)
        except QueryPendingError as error:
            yield f"{error} {_('Each step starts afresh, so it needs its own setup and a wait.')}"
        except ConvscopeError as error:
            yield str(error)


def _check_step(controller: Controller, on_step: StepCallback) -> None:
    panel = controller.navigator.panel
    assert isinstance(panel, LessonPanel)
    step = panel.attempt.step
    _run_until_idle(controller, panel)
    with prefix_errors_with_path("text"):
        panel.attempt.evaluate_text_queries()
    with prefix_errors_with_path("hint"):
        panel.formatter.format_text(step.hint)
    if step.is_graded:
        if panel.attempt.is_done:
            raise ConvscopeError(_("its goal is met before the learner does anything."))
        _check_text_fits(panel, "text")
        on_step(controller)
        if step.task and not step.solution:  # homework may omit the solution
            for goal in step.goal:
                with prefix_errors_with_path("goal"), suppress(QueryPendingError):
                    goal.evaluate(panel.attempt.evaluate_query)
            return
        panel.play_solution()
        _run_until_idle(controller, panel)
    attempt = panel.attempt
    with prefix_errors_with_path("goal"):
        if unmet_goals := [goal for goal in step.goal if not goal.evaluate(attempt.evaluate_query)]:
            message = _("after the solution, `{condition}` does not hold: {values}.")
            raise ConvscopeError(
                message.format(
                    condition=unmet_goals[0],
                    values=_format_query_values(panel, unmet_goals[0].left, unmet_goals[0].right),
                )
            )
    attempt.record_results()
    for claim in attempt.failed_claims:
        message = _("the claim `{condition}` does not hold: {values}.")
        raise ConvscopeError(
            message.format(
                condition=claim, values=_format_query_values(panel, claim.left, claim.right)
            )
        )
    if step.question and attempt.answer is not None:
        _check_answer(step.question, attempt.answer, panel)
    _check_text_fits(panel, "then" if step.is_graded else "text")
    on_step(controller)


def _check_answer(question: Question, expected: QueryValue, panel: LessonPanel) -> None:
    if isinstance(expected, str) and not (question.has_text_answer or is_shape(expected)):
        raise ConvscopeError(_("its answer is a word. Give that word, in quotes: \"'relu'\""))
    with prefix_errors_with_path("replies"):
        for text, reply in question.replies.items():
            panel.formatter.format_text(reply)
            if is_correct_answer(question.parse_submitted(text, expected), expected):
                raise ConvscopeError(
                    _("{word} is the correct answer.").format(word=quote_text(text))
                )


def _format_query_values(panel: LessonPanel, *operands: object) -> str:
    queries = (operand for operand in operands if isinstance(operand, Query))
    values = {query: panel.attempt.evaluate_query(query) for query in queries}
    # Show a percentage as the fraction that the condition compares.
    return ", ".join(
        f"{key} = {format_query_value(float(value) if isinstance(value, Percentage) else value)}"
        for key, value in values.items()
    )


def _run_until_idle(controller: Controller, panel: LessonPanel) -> None:
    """Tick until training and measurements finish. Raise if an error message is showing."""
    controller.draw(*SCREEN_SIZE)
    while controller.tick_interval is not None:
        if panel.tick():
            panel.attempt.update_state()
        if controller.tick_interval is None:
            controller.draw(*SCREEN_SIZE)
    panel.attempt.update_state()
    if controller.workspace.notices.current and controller.workspace.notices.current.is_error:
        raise ConvscopeError(controller.workspace.notices.current.text)


def get_max_line_count(panel: LessonPanel) -> int:
    """Return the lines available for the step's text, including choices and the attempt count."""
    question = panel.attempt.step.question
    if question is None or panel.attempt.is_done:
        return MAX_TEXT_LINES
    choice_count = 0 if question.choices == YES_OR_NO else len(question.choices)
    return MAX_TEXT_LINES + choice_count + bool(panel.lesson.rules.max_attempts)


def _check_text_fits(panel: LessonPanel, name: str) -> None:
    max_line_count = get_max_line_count(panel)
    if (line_count := count_wrapped_lines(panel.get_paragraphs(), TEXT_WIDTH)) > max_line_count:
        message = _("{name} takes {count} lines at 80x24, and there is room for {room}.")
        raise ConvscopeError(message.format(name=name, count=line_count, room=max_line_count))
