"""Runs a step without a UI, to compute its answer without revealing it."""

from contextlib import suppress
from functools import cached_property

from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.course.common_errors import (
    CommonError,
    find_common_errors,
    match_common_errors,
)
from convscope.engine.course.query_language import Query, QueryValue
from convscope.engine.course.questions import is_correct_answer
from convscope.engine.course.records import CORRECT, INCORRECT, StepEvent
from convscope.engine.files.autosave_file import Document
from convscope.tui.course.attempt import StepAttempt, StepInstance
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.switcher import ViewSwitcher


class HeadlessRunner:
    """Runs the step's setup script on construction."""

    def __init__(self, step_instance: StepInstance) -> None:
        self.workspace = Workspace(None, Document(step_instance.scene, ""))
        self.switcher = ViewSwitcher(self.workspace.editor, self.workspace.notices)
        self.attempt = StepAttempt(self.switcher, self.workspace, step_instance)
        self.attempt.update_state()
        self._run_until_idle()

    def _run_until_idle(self) -> None:
        while self.attempt.is_playing or self.switcher.view.tick_interval == 0:
            check_cancellation(0)
            if self.switcher.view.tick() or self.switcher.view.tick_interval is None:
                self.attempt.update_state()

    def run_solution(self) -> None:
        self.attempt.play_solution()
        self._run_until_idle()
        self.attempt.record_results()


class AnswerKey:
    """The lazily computed answer to a step's question."""

    def __init__(self, step_instance: StepInstance) -> None:
        assert step_instance.step.question
        self._step_instance = step_instance
        self.question = step_instance.step.question

    @cached_property
    def _answer_and_errors(self) -> tuple[QueryValue, tuple[CommonError, ...]]:
        problem = self._step_instance.problem
        source = self.question.source
        if self.question.literal_answer is not None:
            return self.question.literal_answer, problem.common_errors if problem else ()
        runner = HeadlessRunner(self._step_instance)
        initial_values = []
        with suppress(ConvscopeError):  # the queried layer may not exist yet
            initial_values = (
                [runner.attempt.evaluate_query(source)] if isinstance(source, Query) else []
            )
        runner.run_solution()
        expected = runner.attempt.answer
        scene = runner.workspace.editor.scene
        assert expected is not None
        if not isinstance(source, Query):
            return expected, ()
        unchanged = (
            CommonError("unchanged", value)
            for value in initial_values
            if not is_correct_answer(value, expected)
        )
        return expected, (*unchanged, *find_common_errors(source, scene, expected))

    @property
    def expected(self) -> QueryValue:
        return self._answer_and_errors[0]

    def parse_answer(self, text: str) -> QueryValue:
        return self.question.parse_submitted(text, self.expected)

    def find_common_errors(self, submitted: QueryValue) -> list[str]:
        """Return the names of the common errors that would produce `submitted`.

        If it equals the value already on screen, only that error is returned.
        """
        names = match_common_errors(self._answer_and_errors[1], submitted)
        return names[:1] if "unchanged" in names else names

    def grade_answer(self, text: str) -> StepEvent:
        """Return the graded event for `text`.

        Raises ConvscopeError if `text` cannot be parsed, which does not count as an attempt.
        """
        submitted = self.parse_answer(text)
        if is_correct_answer(submitted, self.expected):
            return StepEvent(CORRECT, text)
        return StepEvent(INCORRECT, text, next(iter(self.find_common_errors(submitted)), ""))
