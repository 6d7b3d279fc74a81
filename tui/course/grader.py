"""Grades stored records against a lesson, for `report` and for the student's own progress.

Stored results are not trusted. Typed answers are checked again by the app's `AnswerKey`, and stored
snapshots by its `GoalState`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson
from convscope.engine.course.query_language import Condition, Query, QueryPendingError, QueryValue
from convscope.engine.course.records import CORRECT, INCORRECT, StepEvent, StepRecord
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.scene import Scene
from convscope.presets.released_steps import FORMER_ANSWERS
from convscope.tui.course.attempt import StepInstance
from convscope.tui.course.goals import (
    GoalState,
    depends_on_session,
    depends_on_start,
    depends_on_view,
    find_carried_scene,
    list_queries,
)
from convscope.tui.course.headless_runner import AnswerKey, HeadlessRunner
from convscope.tui.course.snapshots import get_view_title, restore_snapshot
from convscope.tui.state.editor import SceneEditor
from convscope.tui.state.notices import Notices
from convscope.tui.views.shared.view import View
from convscope.tui.views.switcher import ViewSwitcher

# The cursor of a snapshot that was built from an autosave. Its view state is unknown.
UNKNOWN_CURSOR = "1"


class UngradableError(Exception):
    """The stored work does not determine whether the goal was met."""


@dataclass(frozen=True)
class TaskSolution:
    snapshot: Snapshot
    is_solved: bool  # the app reported the goal as met
    is_same_goal: bool  # the goal has not been edited since
    get_solution: Callable[[int], Snapshot | None]  # of the step at an index, for `carry_on`


class Grader:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson = lesson
        self.get_answer_key = cache(self._build_answer_key)
        self._get_default_start = cache(self._set_up_scene)

    def _build_answer_key(self, index: int, seed: int) -> AnswerKey:
        return AnswerKey(StepInstance.from_lesson(self._lesson, index, seed))

    def _set_up_scene(self, index: int, carried_scene: Scene | None = None) -> Scene:
        step_instance = StepInstance.from_lesson(self._lesson, index)
        return HeadlessRunner(
            step_instance._replace(scene=carried_scene or step_instance.scene)
        ).attempt.start_scene

    def regrade_answers(self, index: int, record: StepRecord) -> StepRecord:
        """Return `record` with each answer to the question at `index` graded again."""
        if not record.attempts:
            return record
        step = self._lesson.steps[index]
        answer_key = self.get_answer_key(index, record.seed if step.problem else 0)
        former_answer = FORMER_ANSWERS.get((self._lesson.id, step.id))
        expected = answer_key.expected  # an error here is the lesson's, so it propagates

        def regrade_event(event: StepEvent) -> StepEvent:
            if event.kind not in (CORRECT, INCORRECT):
                return event
            try:
                submitted = answer_key.question.parse_submitted(event.submitted_text, expected)
            except ConvscopeError:
                return StepEvent(INCORRECT, event.submitted_text)
            # A record does not say which version of a built-in question it answers.
            if former_answer is not None and (
                event.kind == INCORRECT or submitted == former_answer
            ):
                return event
            return answer_key.grade_answer(event.submitted_text)

        return replace(record, events=tuple(map(regrade_event, record.events)))

    def is_goal_met(self, index: int, solution: TaskSolution) -> bool:
        """Evaluate the goal of the task at `index`. Raises UngradableError if undetermined."""
        step = self._lesson.steps[index]
        stored_start = solution.snapshot.initial_scene if step.continues_scene else None

        @cache
        def get_start() -> Scene:
            if stored_start:
                return stored_start
            try:
                carried_scene = find_carried_scene(self._lesson, index, solution.get_solution)
                return (
                    self._set_up_scene(index, carried_scene)
                    if carried_scene
                    else self._get_default_start(index)
                )
            except ConvscopeError as error:
                raise UngradableError(str(error)) from None

        replay = _GoalReplay(solution, get_start, step.continues_scene and not stored_start)
        errors = []
        for condition in step.goal:
            try:
                if not replay.check_condition(condition):
                    return False
            except UngradableError as error:
                errors.append(error)
        if errors and (solution.is_solved or not solution.is_same_goal):
            raise errors[0]
        return not errors  # the app evaluated this same goal, and found it unmet


class _GoalReplay:
    """Restores the `GoalState` of stored work."""

    def __init__(
        self, solution: TaskSolution, get_start: Callable[[], Scene], is_start_inferred: bool
    ) -> None:
        self._solution = solution
        self._is_start_inferred = is_start_inferred
        self._state = GoalState(solution.snapshot.scene, get_start, lambda: self._switcher.view)

    @cached_property
    def _switcher(self) -> ViewSwitcher:
        snapshot = self._solution.snapshot
        if snapshot.cursor == UNKNOWN_CURSOR:
            raise UngradableError(_("the state of its view was not stored."))
        notices = Notices()
        switcher = ViewSwitcher(SceneEditor(snapshot.scene, notices), notices)
        try:
            switcher.reset(get_view_title(snapshot.view))
            restore_snapshot(switcher, snapshot)
        except ConvscopeError as error:
            raise UngradableError(str(error)) from None
        return switcher

    def check_condition(self, condition: Condition) -> bool:
        try:
            if condition.evaluate(self._evaluate_query):
                return True
        except ConvscopeError:
            pass  # as in the app, a query on a missing layer leaves the goal unmet
        is_exact = not any(
            depends_on_view(query) or (self._is_start_inferred and depends_on_start(query))
            for query in list_queries([condition])
        )
        # The app saw state that was not stored, such as the student's own data set.
        if self._solution.is_solved and self._solution.is_same_goal and not is_exact:
            message = _("`{condition}` held in the app, but cannot be reproduced.")
            raise UngradableError(message.format(condition=condition))
        return False

    def _evaluate_query(self, query: Query) -> QueryValue:
        if depends_on_session(query):
            return self._evaluate_session_query(query)
        while True:
            try:
                return self._state.evaluate_goal_query(query)
            except QueryPendingError:
                if not _advance_view(self._switcher.view):
                    raise

    def _evaluate_session_query(self, query: Query) -> QueryValue:
        if str(query) in self._solution.snapshot.session_query_values:
            return self._solution.snapshot.session_query_values[str(query)]
        # The snapshot has no session values, so the weights alone decide a training goal.
        if query.name == "epochs-left" and self._solution.is_solved:
            return 0
        raise UngradableError(_("the value of `{fact}` was not stored.").format(fact=query))


def _advance_view(view: View) -> bool:
    """Run one slice of the view's background work. Returns False if it has none."""
    if view.tick_interval is None:
        return False
    check_cancellation(0)
    view.tick()
    return True
