"""The panel that runs a lesson step by step."""

from collections.abc import Collection
from contextlib import nullcontext

from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import can_start_number
from convscope.engine.course.lesson import Lesson, Step, step_error_context
from convscope.engine.course.records import (
    CORRECT,
    DONE,
    HINT,
    INCORRECT,
    RETRIED,
    SOLUTION_SHOWN,
    StepEvent,
    StepRecord,
)
from convscope.engine.scene import Scene
from convscope.presets import course, glossary
from convscope.presets.course import format_lesson_title
from convscope.presets.datasets import preload_dataset
from convscope.tui.bindings.commands import Command
from convscope.tui.course.attempt import StepAttempt, StepInstance
from convscope.tui.course.goals import find_carried_scene
from convscope.tui.course.headless_runner import AnswerKey
from convscope.tui.course.panel import (
    MAX_STEP_MARKERS,
    CoursePanel,
    Paragraph,
    format_outcome_markers,
)
from convscope.tui.course.problem_diagram import draw_problem
from convscope.tui.course.step_formatter import StepFormatter
from convscope.tui.course.stores import ProgressStore
from convscope.tui.dialogs import Dialog, Prompt
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher

_KEYS_ALLOWED_DURING_SETUP = ("n", "p", "pagedown", "pageup", "q", ",", "?", "G")


class LessonPanel(CoursePanel):
    def __init__(
        self,
        switcher: ViewSwitcher,
        workspace: Workspace,
        store: ProgressStore,
        lesson: Lesson,
        index: int,
    ) -> None:
        super().__init__(switcher, workspace)
        self.store = store
        self._open_step(lesson, index)

    def _open_step(self, lesson: Lesson, index: int, is_restart: bool = False) -> None:
        step = lesson.steps[index]
        with step_error_context(index):
            step_instance = StepInstance.from_lesson(
                lesson, index, self.store.get_record(lesson, step).seed
            )
            carried_scene = find_carried_scene(
                lesson,
                index,
                lambda other_index: self.store.get_solution(lesson, lesson.steps[other_index]),
            )
            step_instance = step_instance._replace(scene=carried_scene or step_instance.scene)
            saved_work = None if is_restart else self.store.load_step_document(lesson, step)
            self.attempt = StepAttempt(
                self.switcher, self.workspace, step_instance, saved_work, is_restart
            )
        self.lesson = lesson
        self.step_index = index
        self.answer_text = ""
        self._step_instance = step_instance
        self.formatter = StepFormatter(lesson, self.attempt)
        self.problem = step_instance.problem
        self._answer_key: AnswerKey | None = None
        self._last_answer: StepEvent | None = None
        self._saved_end_scene: Scene | None = None
        self._was_done = False
        self._ignores_next_enter = False  # an Enter aimed at a closed menu or question
        self.store.set_current_step(lesson, step)
        self.update_state()
        for next_step in lesson.steps[index + 1 : index + 2]:
            preload_dataset(next_step.scene[-1].get("data") if next_step.scene else None)
        if not (is_restart or self.workspace.notices.current):
            self._show_step_status()

    def _show_step_status(self) -> None:
        step = self._step
        show_message = self.workspace.notices.show_message
        if step.is_graded and self.store.has_changed(self.lesson, step):
            show_message(_("This step has changed since you did it. Do it again."))
        elif (self.lesson.id, step.id) in self.store.regraded_steps:
            show_message(
                _("The lecturer has corrected this step, so your work on it was regraded.")
            )
        elif (
            step.question_text
            and self._record.get_outcome() in (CORRECT, RETRIED)
            and self.lesson.rules.allows_solution
        ):
            show_message(_("You have answered this. ; shows the result again."))

    @property
    def _step(self) -> Step:
        return self.lesson.steps[self.step_index]

    @property
    def _record(self) -> StepRecord:
        return self.store.get_record(self.lesson, self._step)

    def _record_event(self, event: StepEvent) -> None:
        self.store.add_event(self.lesson, self._step, event)

    def update_state(self) -> None:
        attempt = self.attempt
        step = self._step
        with step_error_context(self.step_index):
            attempt.update_state()
        self.is_covering_view = self.problem is not None and not attempt.is_done
        if step.task and attempt.is_done and attempt.end_scene is not self._saved_end_scene:
            self._saved_end_scene = attempt.end_scene
            self.store.save_solution(self.lesson, step, attempt.capture_solution())
        if attempt.is_done and not self._was_done:
            self._was_done = True
            if step.task:
                # Close the menu, which would cover the result that the text describes.
                self._ignores_next_enter = bool(self.switcher.menu)
                self.switcher.menu = None
            if attempt.is_unassisted:
                self._record_event(StepEvent(CORRECT if step.task else DONE))
        self.store.save_document(self.lesson, step)

    def tick(self) -> bool:
        with self.workspace.use_scripted_edits() if self.attempt.is_playing else nullcontext():
            return super().tick()

    def handle_key(self, key: str) -> bool | Dialog:
        if self.attempt.is_setting_up and key not in _KEYS_ALLOWED_DURING_SETUP:
            self.wait_for_setup()
        elif self.attempt.is_playing and key in ("escape", "v", "V", "b"):
            self.attempt.stop_script()
        should_ignore_enter = self._ignores_next_enter
        self._ignores_next_enter = False
        question = self.attempt.step.question
        if key == "enter" and self.is_asking and question and question.has_text_answer:
            return Prompt(_("Your answer"), self.submit_answer, self.answer_text)
        if (
            question
            and self._attempts_left == 0
            and not self.attempt.is_done
            and can_start_number(key)
        ):
            raise ConvscopeError(_("This question allows no more attempts."))
        if key == "enter" and (next_lesson := self._next_on_short_path):
            self._open_step(next_lesson, 0)
            return True
        return (key == "enter" and should_ignore_enter) or super().handle_key(key)

    def wait_for_setup(self) -> None:
        """Block until the setup script ends, so that a key acts on the state the text describes."""
        while self.attempt.is_setting_up:
            check_cancellation(0)
            self.tick()
            self.update_state()

    # Actions

    def _get_adjacent_lesson(self, offset: int) -> Lesson | None:
        return course.get_adjacent_lesson(self.lesson, offset)

    @property
    def _next_on_short_path(self) -> Lesson | None:
        """On a recap step, the next short-path lesson, unless it is the adjacent lesson."""
        if not (self._step.is_recap and self.lesson.is_on_short_path):
            return None
        next_lesson = adjacent_lesson = self._get_adjacent_lesson(1)
        while next_lesson and not next_lesson.is_on_short_path:
            next_lesson = course.get_adjacent_lesson(next_lesson, 1)
        return None if next_lesson is adjacent_lesson else next_lesson

    @handles(Command.ADVANCE_STEP)
    def action_advance_step(self, offset: int) -> None:
        if 0 <= self.step_index + offset < len(self.lesson.steps):
            self._open_step(self.lesson, self.step_index + offset)
        elif lesson := self._get_adjacent_lesson(offset):
            self._open_step(lesson, 0 if offset > 0 else len(lesson.steps) - 1)
        else:
            self.workspace.notices.show_message(
                self._get_end_message() if offset > 0 else _("This is the first step.")
            )

    def _get_end_message(self) -> str:
        if self.lesson.id in course.get_lesson_paths():
            return _("That was the last step. The comma key opens the contents, and o a scene.")
        return _("That was the last step. If this is homework, m H submits it.")

    @handles(Command.SHOW_HINT)
    def action_show_hint(self) -> None:
        if not self.lesson.rules.allows_hints:
            raise ConvscopeError(_("This lesson has no hints."))
        hint = self.formatter.format_text(self.attempt.step.hint).replace("`", "")
        if hint:
            self._record_event(StepEvent(HINT))
        is_unsolved = self._step.is_graded and not self.attempt.is_done
        fallback = (
            _("This step has no hint.") if is_unsolved else _("Look around, and press n to go on.")
        )
        self.workspace.notices.show_message(hint or fallback)

    @handles(Command.RESTART_STEP)
    def action_restart_step(self) -> None:
        had_changes = self.workspace.document.unsaved
        self._open_step(self.lesson, self.step_index, is_restart=True)
        self.store.unlink_document(self.lesson, self._step)
        if had_changes:
            self.workspace.notices.show_message(_("The step is reset. u brings your changes back."))

    @handles(Command.SHOW_SOLUTION)
    def action_show_solution(self) -> None:
        if not self._step.is_graded:
            self.workspace.notices.show_message(_("Look around, and press n to go on."))
            return
        if not self.lesson.rules.allows_solution:
            raise ConvscopeError(_("This lesson does not show its answers."))
        self._record_event(StepEvent(SOLUTION_SHOWN))
        self.play_solution()
        if keys := " ".join(self.attempt.solution.equivalent_keys):
            self.workspace.notices.show_message(_("Keys pressed: {keys}").format(keys=keys))

    def play_solution(self) -> None:
        """Reset the step to its own scene, which its text describes, and run the solution."""
        self._open_step(self.lesson, self.step_index, is_restart=True)
        self.attempt.play_solution()
        self.workspace.notices.clear()

    # Questions

    @property
    def _attempts_left(self) -> int | None:
        max_attempts = self.lesson.rules.max_attempts
        record = self._record
        return max_attempts and (
            0 if record.is_closed(max_attempts) else max_attempts - len(record.attempts)
        )

    @property
    def is_asking(self) -> bool:
        attempt = self.attempt
        is_open = bool(attempt.step.question_text) and not (attempt.is_done or attempt.is_revealing)
        return is_open and self._attempts_left != 0

    @property
    def answer_key(self) -> AnswerKey:
        self._answer_key = self._answer_key or AnswerKey(self._step_instance)
        return self._answer_key

    def submit_answer(self, text: str) -> None:
        if not text.strip():
            raise ConvscopeError(_("Type your answer first, and then press Enter."))
        event = self.answer_key.grade_answer(text.strip())
        self._record_event(event)
        if event.kind == CORRECT:
            self.play_solution()
        self._last_answer = event
        self._ignores_next_enter = not self.is_asking

    # Rendering

    @property
    def hidden_parts(self) -> Collection[str]:
        return () if self.is_collapsed else self.attempt.hidden_parts

    def is_menu_entry_hidden(self, title: str) -> bool:
        return bool(
            self.hidden_parts
            and glossary.find_unexplained_terms(title, self.lesson, self.step_index)
        )

    def draw_cover(self, canvas: Canvas) -> None:
        assert self.problem
        draw_problem(canvas, self.problem)

    def get_heading(self) -> tuple[str, str]:
        count = len(self.lesson.steps)
        step_label = _("step {number} of {count}").format(number=self.step_index + 1, count=count)
        markers = (
            format_outcome_markers(self.store.get_outcomes(self.lesson))
            if count <= MAX_STEP_MARKERS
            else ""
        )
        return format_lesson_title(self.lesson), f"{step_label} {markers}".strip()

    def get_paragraphs(self) -> list[Paragraph]:
        attempt = self.attempt
        formatter = self.formatter
        last_answer = self._last_answer
        if attempt.is_done and self._step.is_graded:
            return formatter.build_conclusion(last_answer)
        if attempt.is_revealing or attempt.is_text_pending:
            intro = [] if attempt.is_text_pending else formatter.build_intro()
            running_text = _("The experiment is running. Watch what happens.")
            return [*intro, Paragraph(running_text, _("Wait:"), "key")]
        question = attempt.step.question
        answer_field = (
            _("(`enter` to answer)")
            if question and question.has_text_answer
            else self.format_answer_field()
        )
        paragraphs = [
            *formatter.build_intro(),
            *formatter.build_prompt(answer_field if self.is_asking else ""),
        ]
        if last_answer:
            paragraphs.append(
                formatter.build_feedback(self.answer_key, last_answer, self._attempts_left)
            )
        elif attempt.step.question_text and self._attempts_left is not None:
            paragraphs.append(self._build_attempts_paragraph())
        if next_lesson := self._next_on_short_path:
            message = _("`enter` skips to lesson {number}. `n` continues with the full course.")
            message = message.format(number=course.get_lesson_number(next_lesson))
            paragraphs.append(Paragraph(message, _("Short path:"), "key"))
        return paragraphs

    def _build_attempts_paragraph(self) -> Paragraph:
        """Return the status of a question that has an attempt limit."""
        if (
            self._attempts_left
            or self._record.get_outcome(self.lesson.rules.max_attempts) == INCORRECT
        ):
            return Paragraph(_("Attempts left: {count}.").format(count=self._attempts_left))
        return Paragraph(_("Press `n` to go on."), _("Done."), "success")

    def get_key_hints(self) -> list[tuple[str, str]]:
        navigation_hints = [("n", _("next")), ("p", _("previous"))]
        rules = self.lesson.rules
        glossary_hint = ("G", _("glossary"))
        if self.attempt.is_done:
            return [*navigation_hints, glossary_hint, (",", _("contents"))]
        help_hints = [("/", _("hint"))] if rules.allows_hints and self.attempt.step.hint else []
        help_hints += [(";", _("solution"))] if rules.allows_solution else []
        question = self.attempt.step.question
        answer_hints = [("enter", _("answer"))] if question and question.has_text_answer else []
        return [
            *(answer_hints or self.get_answer_hints()),
            *help_hints,
            navigation_hints[0],
            glossary_hint,
            ("R", _("reset")),
            navigation_hints[1],
        ]
