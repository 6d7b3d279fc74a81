"""The grade of each step in one submission."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from convscope.engine.classroom.submission import Submission
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson, step_error_context
from convscope.engine.course.questions import YES_OR_NO
from convscope.engine.course.records import (
    CORRECT,
    DONE,
    HINT,
    INCORRECT,
    OPEN,
    SOLUTION_SHOWN,
    UNGRADED,
    StepEvent,
    StepRecord,
)
from convscope.engine.course.snapshot import Snapshot
from convscope.presets import picture
from convscope.presets.course import build_step_scene
from convscope.tui.course.grader import UNKNOWN_CURSOR, Grader, TaskSolution, UngradableError


@dataclass(frozen=True)
class StepGrade:
    outcome: str
    hint_count: int = 0
    attempt_count: int = 0
    errors: frozenset[str] = frozenset()  # names of common errors, or the wrong answers
    ungraded_reason: str = ""


def grade_steps(
    grader: Grader, lesson: Lesson, submission: Submission, step_ids: Mapping[str, str]
) -> list[StepGrade]:
    """Return a grade for each step. `step_ids` maps the lesson's ids to the submission's."""
    steps = _SubmittedSteps(grader, lesson, submission, step_ids)
    grades = []
    for index in range(len(lesson.steps)):
        with step_error_context(index):
            grades.append(steps.grade_step(index))
    return grades


@dataclass(frozen=True)
class _SubmittedSteps:
    grader: Grader
    lesson: Lesson
    submission: Submission
    step_ids: Mapping[str, str]

    def grade_step(self, index: int) -> StepGrade:
        step = self.lesson.steps[index]
        if not step.is_graded:  # a text step only has to be opened
            is_read = self.submission.records.get(step.id, StepRecord()).events
            return StepGrade(CORRECT if is_read else OPEN)
        if step.id not in self.step_ids:
            return StepGrade(OPEN)
        record = self.submission.question_records[self.step_ids[step.id]]
        hint_count = sum(event.kind == HINT for event in record.events)
        try:
            regrade = self._regrade_task if step.task else self._regrade_question
            record = regrade(index, record)
        except UngradableError as error:
            return StepGrade(UNGRADED, hint_count, len(record.attempts), ungraded_reason=str(error))
        outcome = record.get_outcome(self.lesson.rules.max_attempts)
        errors = frozenset() if step.task else self._list_errors(index, record)
        return StepGrade(outcome, hint_count, len(record.attempts), errors)

    def _regrade_question(self, index: int, record: StepRecord) -> StepRecord:
        if (
            record.get_outcome() == DONE and not record.attempts
        ):  # migrated from progress of format 1
            raise UngradableError(_("its answer was not stored."))
        events = tuple(event for event in record.events if event.kind != DONE)
        return self.grader.regrade_answers(index, replace(record, events=events))

    def _list_errors(self, index: int, record: StepRecord) -> frozenset[str]:
        seed = record.seed if self.lesson.steps[index].problem else 0
        errors = set()
        for event in record.attempts:
            if event.error_name:
                errors.add(event.error_name)
            elif (
                event.kind == INCORRECT and not seed
            ):  # a problem's numbers differ between students
                answer_key = self.grader.get_answer_key(index, seed)
                with suppress(ConvscopeError):  # it is not an answer to the current question
                    submitted = answer_key.parse_answer(event.submitted_text)
                    text = answer_key.question.format_answer(submitted)
                    if answer_key.question.choices not in ((), YES_OR_NO):
                        text += f": {answer_key.question.choices[int(submitted) - 1]}"
                    errors.add(text)
        return frozenset(errors)

    def _regrade_task(self, index: int, record: StepRecord) -> StepRecord:
        if record.get_outcome() == SOLUTION_SHOWN:
            return record
        is_solved = record.get_outcome() in (CORRECT, DONE)
        snapshot = self._load_snapshot(index)
        if snapshot is None:
            if is_solved:
                raise UngradableError(_("its scene was not stored."))
            return record
        step = self.lesson.steps[index]
        is_solved = is_solved and not self._get_snapshot_table(index).get("is_unsolved")
        solution = TaskSolution(
            snapshot, is_solved, step.has_same_answer(record.checksums), self._load_solution
        )
        is_met = self.grader.is_goal_met(index, solution)
        if is_solved and not is_met and snapshot.cursor == UNKNOWN_CURSOR:
            raise UngradableError(_("its scene was edited after the goal was met."))
        return StepRecord((StepEvent(CORRECT if is_met else INCORRECT),))

    def _get_snapshot_table(self, index: int) -> Mapping[str, object]:
        return self.submission.task_snapshots.get(
            self.step_ids.get(self.lesson.steps[index].id, ""), {}
        )

    def _load_snapshot(self, index: int) -> Snapshot | None:
        table = self._get_snapshot_table(index)
        load_base = partial(build_step_scene, self.lesson, self.lesson.steps[index])
        try:
            return Snapshot.from_table(table, picture, load_base) if table else None
        except ConvscopeError as error:
            raise UngradableError(str(error)) from None

    def _load_solution(self, index: int) -> Snapshot | None:
        snapshot = self._load_snapshot(index)
        return snapshot if snapshot and snapshot.cursor != UNKNOWN_CURSOR else None
