"""The panel that shows a sequence of practice problems."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from convscope.engine.core.cancellation import disable_cancellation
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.problem_generation import generate_problems
from convscope.engine.course.problems import TOPIC_HINTS, TOPICS, Problem
from convscope.engine.course.query_language import QueryValue, format_query_value
from convscope.engine.course.questions import is_correct_answer, parse_answer
from convscope.engine.course.scores import PracticeScore
from convscope.tui.bindings.commands import Command
from convscope.tui.course.panel import CoursePanel, Paragraph, build_incorrect_feedback
from convscope.tui.course.problem_diagram import draw_problem
from convscope.tui.course.snapshots import apply_view_state
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher


class PracticePanel(CoursePanel):
    problem: Problem

    def __init__(
        self,
        switcher: ViewSwitcher,
        workspace: Workspace,
        score: PracticeScore,
        save_score: Callable[[PracticeScore], object],
    ) -> None:
        super().__init__(switcher, workspace)
        self._seed = score.seed
        self._topic = score.topic
        self._save_score = save_score
        self._problem_generator = generate_problems(score.seed, score.topic)
        self._problems = list(
            islice(self._problem_generator, max([score.index, *score.first_attempts]) + 1)
        )
        self._first_attempts = dict(score.first_attempts)
        self._answers = dict(score.submitted_answers)
        self._saved_score: PracticeScore | None = None
        self._open_problem(score.index)

    def _open_problem(self, index: int, is_restart: bool = False) -> None:
        if index == len(self._problems):
            with disable_cancellation():  # cancellation would exhaust the generator
                self._problems.append(next(self._problem_generator))
        self._index = index
        self.problem = self._problems[index]
        self.workspace.open_lesson_scene(self.problem.scene, "practice", is_undoable=is_restart)
        self.switcher.reset(self.problem.view.capitalize())
        self.switcher.cursor.go_to_layer(len(self.problem.scene.layers), self.problem.element)
        if self.problem.view_state:
            apply_view_state(self.switcher, self.problem.view_state)
        self.is_covering_view = True
        self.answer_text = ""
        self._tab = self.switcher.tab_index

    def update_state(self) -> None:
        if self.is_covering_view and self.switcher.tab_index != self._tab:
            self.action_show_solution()
        score = PracticeScore(
            self._seed, self._topic, self._index, dict(self._first_attempts), dict(self._answers)
        )
        if score != self._saved_score:
            self._save_score(score)
            self._saved_score = score

    @handles(Command.ADVANCE_STEP)
    def action_advance_step(self, offset: int) -> None:
        self._open_problem(max(self._index + offset, 0))

    @handles(Command.SHOW_HINT)
    def action_show_hint(self) -> None:
        self.workspace.notices.show_message(_(TOPIC_HINTS[self.problem.topic]))

    @handles(Command.RESTART_STEP)
    def action_restart_step(self) -> None:
        self._answers.pop(self._index, None)
        self._open_problem(self._index, is_restart=True)

    @handles(Command.SHOW_SOLUTION)
    def action_show_solution(self) -> None:
        self._first_attempts.setdefault(self._index, False)
        self.is_covering_view = False

    @property
    def _parsed_answer(self) -> QueryValue | None:
        with suppress(KeyError, ConvscopeError):
            return parse_answer(self._answers[self._index], self.problem.answer)
        return None

    @property
    def _is_solved(self) -> bool:
        return self._parsed_answer is not None and is_correct_answer(
            self._parsed_answer, self.problem.answer
        )

    @property
    def is_asking(self) -> bool:
        return self.is_covering_view and not self._is_solved

    def submit_answer(self, text: str) -> None:
        parse_answer(text, self.problem.answer)
        self._answers[self._index] = text
        self._first_attempts.setdefault(self._index, self._is_solved)

    def get_heading(self) -> tuple[str, str]:
        title = _("Problem {number} of set {seed}: {topic}").format(
            number=self._index + 1, seed=self._seed, topic=_(TOPICS[self.problem.topic])
        )
        results = self._first_attempts.values()
        return title, _("{correct} of {count} correct").format(
            correct=sum(results), count=len(results)
        )

    def get_paragraphs(self) -> list[Paragraph]:
        problem = self.problem
        submitted = self._parsed_answer
        if not self.is_asking:
            answer_text = _("The answer is {answer}.").format(
                answer=format_query_value(problem.answer)
            )
            prefix = (_("Correct!"), "success") if self._is_solved else (_("Shown."), "key")
            return [
                Paragraph(problem.question),
                Paragraph(answer_text, *prefix),
                Paragraph(problem.worked_solution),
            ]
        question = Paragraph(
            f"{problem.question} {self.format_answer_field()}", _("Question:"), "key"
        )
        if submitted is None:
            return [question]
        feedback = problem.diagnose_answer(submitted) or _("Try again, or press `/` for the rule.")
        return [question, build_incorrect_feedback(format_query_value(submitted), feedback)]

    def draw_cover(self, canvas: Canvas) -> None:
        top = draw_problem(canvas, self.problem)
        self._draw_history(canvas.get_region(0, 1, height=max(top - 3, 0)))

    def _draw_history(self, canvas: Canvas) -> None:
        """Draw the earlier problems that fit. A filled marker is a correct first attempt."""
        attempted_indices = sorted(self._first_attempts.keys() - {self._index})
        for y, index in enumerate(
            attempted_indices[max(len(attempted_indices) - canvas.height, 0) :]
        ):
            problem = self._problems[index]
            palette = canvas.palette
            marker = ("●", palette.success) if self._first_attempts[index] else ("○", palette.error)
            line = f"{index + 1}. {_(TOPICS[problem.topic])}: {problem.scene.network.display_text}"
            canvas.get_region(canvas.draw_text(0, y, *marker) + 1, 0).draw_line(
                y, line, palette.muted
            )

    def get_key_hints(self) -> list[tuple[str, str]]:
        explore = (";", _("explore it")) if self.is_covering_view else ("R", _("the problem"))
        hint = [("/", _("hint"))] if self.is_asking else []
        return [*self.get_answer_hints(), *hint, explore, ("n", _("next")), (",", _("contents"))]
