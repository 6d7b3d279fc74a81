"""One attempt at a lesson step: runs its setup, checks its goal and reveals its answer."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import ConvscopeError, check_choice
from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson, Step
from convscope.engine.course.problem_generation import generate_problems
from convscope.engine.course.problems import TOPIC_HINTS, Problem
from convscope.engine.course.query_language import (
    Condition,
    Query,
    QueryPendingError,
    QueryValue,
    find_template_queries,
)
from convscope.engine.course.questions import Question
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.scene import Scene
from convscope.presets.course import build_step_scene
from convscope.tui.course.goals import GoalState, depends_on_session, depends_on_start, list_queries
from convscope.tui.course.script import ScriptRunner
from convscope.tui.course.snapshots import (
    apply_view_state,
    capture_snapshot,
    get_view_title,
    move_cursor,
)
from convscope.tui.rendering.screen_parts import SCREEN_PARTS
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.element_location import parse_element_location
from convscope.tui.views.switcher import ViewSwitcher


class StepInstance(NamedTuple):
    """A step with its scene and, for a generated problem, the instance for one seed."""

    lesson: Lesson
    number: int  # one-based
    step: Step
    scene: Scene
    problem: Problem | None = None

    @classmethod
    def from_lesson(cls, lesson: Lesson, index: int, seed: int = 0) -> StepInstance:
        """Instantiate the step at `index`. `seed` selects the problem if it is generated."""
        step = lesson.steps[index]
        if not step.problem:
            return cls(lesson, index + 1, step, build_step_scene(lesson, step))
        problem = next(generate_problems(seed, step.problem))
        step = replace(
            step,
            view=problem.view,
            cursor=",".join(map(str, (len(problem.scene.layers), *np.add(problem.element, 1)))),
            view_state=problem.view_state,
            visible_parts=None,
            question_text=problem.question,
            question=Question(problem.answer),
            hint=step.hint or _(TOPIC_HINTS[problem.topic]),
            completion_text=problem.worked_solution,
        )
        return cls(lesson, index + 1, step, problem.scene, problem)


class StepAttempt:
    def __init__(
        self,
        switcher: ViewSwitcher,
        workspace: Workspace,
        step_instance: StepInstance,
        saved_work: tuple[Document, Path | None] | None = None,
        is_restart: bool = False,
    ) -> None:
        """`saved_work` is the learner's earlier document for this step and its autosave path."""
        lesson, number, step, scene, _problem = step_instance
        self._switcher = switcher
        self._workspace = workspace
        self.step = step
        title = get_view_title(step.view)
        for part in (step.visible_parts or frozenset()) | step.revealed_parts:
            check_choice("show", part, sorted(SCREEN_PARTS))
        if step.cursor:  # validate before closing the open document
            parse_element_location(scene, step.cursor, "cursor")
        workspace.open_lesson_scene(
            scene,
            f"{Path(lesson.id).stem}-{number}",
            saved_work and saved_work[1],
            is_undoable=is_restart,
        )
        switcher.reset(title, should_seek_peak=step.auto_places_cursor and not step.cursor)
        if step.cursor:
            move_cursor(switcher, step.cursor)
        if step.view_state:
            apply_view_state(switcher, step.view_state)
        self.start_scene = scene
        self._saved_document = saved_work and saved_work[0]
        self._script: ScriptRunner | None = ScriptRunner(switcher, step.setup)
        self.solution = ScriptRunner(switcher, step.solution)
        self._visited_tabs = {switcher.tab_index}  # views opened by the step's scripts
        self._is_set_up = self._is_solving = self._has_failed = False
        self.is_done = self.has_changed_since_done = False
        self.end_scene = scene  # the scene when the goal was last met
        self.start_values: dict[Query, QueryValue] = {}  # for the step's text
        self.end_values: dict[Query, QueryValue] = {}  # for the `then` text
        self.answer: QueryValue | None = None
        self.failed_claims: list[Condition] = []

    @property
    def is_playing(self) -> bool:
        return self._script is not None

    @property
    def is_setting_up(self) -> bool:
        return self.is_playing and not self._is_set_up

    @property
    def is_revealing(self) -> bool:
        return self._is_solving and not self.is_done

    @property
    def is_unassisted(self) -> bool:
        return not self._is_solving

    @property
    def hidden_parts(self) -> frozenset[str]:
        """The UI parts to hide. Nothing is hidden in a view that the step did not open."""
        step = self.step
        if step.visible_parts is None or self._switcher.tab_index not in self._visited_tabs:
            return frozenset()
        return (
            SCREEN_PARTS
            - step.visible_parts
            - (step.revealed_parts if self.is_done else frozenset())
        )

    @property
    def _goal_state(self) -> GoalState:
        scene = self._workspace.editor.scene
        return GoalState(scene, lambda: self.start_scene, lambda: self._switcher.view)

    def evaluate_query(self, query: Query) -> QueryValue:
        return self._goal_state.evaluate_query(query)

    def capture_solution(self) -> Snapshot:
        """Return a snapshot of all that the goal depends on, for a grader to re-evaluate."""
        queries = list_queries(self.step.goal)
        needs_start = self.step.continues_scene and any(map(depends_on_start, queries))
        return replace(
            capture_snapshot(self._switcher),
            initial_scene=self.start_scene if needs_start else None,
            session_query_values={
                str(query): self.evaluate_query(query)
                for query in queries
                if depends_on_session(query)
            },
        )

    def play_solution(self) -> None:
        """Run the solution script, once the setup script has finished."""
        self._is_solving = True
        self._script = self._script or self.solution
        self.update_state()

    def stop_script(self) -> None:
        """Abandon the running script and give control to the learner."""
        self._script = None
        self._is_set_up = True
        self._is_solving = False

    def update_state(self) -> None:
        """Advance the running script, then check the goal against the current scene."""
        if self._script and not self._advance_script():
            return
        # A query may fail here: it is still being measured, or its layer was deleted.
        is_met = False
        with suppress(ConvscopeError):
            has_scene_changed = (
                self.step.task and self._workspace.editor.scene is not self.end_scene
            )
            is_met = self.is_goal_met()
            if is_met and (has_scene_changed or not self.is_done):
                self.record_results()
        self.has_changed_since_done = not (
            is_met and self._workspace.editor.scene.is_equal_to(self.end_scene)
        )

    def _advance_script(self) -> bool:
        """Return whether the script has finished."""
        script = self._script
        self._script = None
        assert script is not None
        try:
            with (
                prefix_errors_with_path("solution" if self._is_set_up else self.step.setup_key),
                self._workspace.use_scripted_edits(),
            ):
                has_ended = script.play()
                self._visited_tabs |= script.visited_tabs
                if not has_ended:
                    self._script = script
                    return False
        except ConvscopeError, CancelledError:
            self._script = ScriptRunner(self._switcher, ())  # skip the remaining commands
            self._is_solving = False
            self._has_failed = True
            raise
        if not self._is_set_up:
            self.start_scene = self._workspace.editor.scene
            if self._is_measurement_pending():
                self._script = script
                return False
            self._finish_setup()
        return self._script is None or self._advance_script()

    def _is_measurement_pending(self) -> bool:
        """The text's queries must be evaluated before the learner can change the scene."""
        try:
            self.evaluate_text_queries()
        except ConvscopeError as error:
            return (
                isinstance(error, QueryPendingError)
                and self._switcher.view.tick_interval is not None
            )
        return False

    def _finish_setup(self) -> None:
        workspace = self._workspace
        self._is_set_up = True
        if not self._has_failed:  # discard messages caused by the script
            workspace.notices.clear()
        workspace.editor.change_highlights.clear()
        if self._is_solving:
            self._script = self.solution
        elif self._saved_document and not self._saved_document.scene.is_equal_to(
            workspace.editor.scene
        ):
            workspace.restore_document(self._saved_document)
            workspace.notices.show_message(
                _("These are your own changes to this step. R resets it.")
            )

    def _list_text_queries(self) -> list[Query]:
        step = self.step
        texts = [step.text, step.task, step.question_text, step.hint]
        texts += [*step.question.choices, *step.question.replies.values()] if step.question else []
        return find_template_queries(" ".join(texts))

    @property
    def is_text_pending(self) -> bool:
        """Whether the text has a query whose value depends on the running setup script."""
        return self.is_setting_up and bool(self._list_text_queries())

    def evaluate_text_queries(self) -> None:
        """Evaluate and cache the queries in the step's text, task, question and hint."""
        for query in self._list_text_queries():
            if query not in self.start_values:
                self.start_values[query] = self.evaluate_query(query)

    def is_goal_met(self) -> bool:
        if self.step.question_text:
            return self._is_solving
        return all(
            condition.evaluate(self._goal_state.evaluate_goal_query) for condition in self.step.goal
        )

    def record_results(self) -> None:
        """Evaluate the answer, the `then` queries and the claims, and mark the step as done."""
        step = self.step
        self.answer = step.question.compute_answer(self.evaluate_query) if step.question else None
        self.end_values = {
            query: self.evaluate_query(query)
            for query in find_template_queries(step.completion_text)
        }
        self.failed_claims = [
            claim for claim in step.claims if not claim.evaluate(self.evaluate_query)
        ]
        self.is_done = True
        self.end_scene = self._workspace.editor.scene
