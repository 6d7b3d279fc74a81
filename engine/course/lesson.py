"""A lesson: a sequence of steps, each with a scene, text and optionally a task or a question."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

from convscope.engine.core.i18n import _
from convscope.engine.course.query_language import Condition
from convscope.engine.course.questions import Question
from convscope.engine.course.serialization import SerializedRecord, serialize
from convscope.engine.files.disk import prefix_errors_with_path

WAIT = "wait"  # the command that waits until the view has finished training, playing or measuring


@dataclass(frozen=True)
class KeyPress:
    """A script command whose effect depends on the focus: a dialog, a menu or a view."""

    key: str
    source: str  # the entry in the lesson file, for error messages
    view_actions: Mapping[str, str | None]  # the action that it runs, by lowercase view name
    default_action: str | None  # in any other view
    menus: frozenset[str]  # the menus that handle the key themselves, by their opening key

    def __str__(self) -> str:
        return self.source


type ScriptCommand = str | KeyPress  # a string is WAIT, or NAME [COUNT] [: ANSWER ...]


@dataclass(frozen=True)
class Step:
    id: str  # the key in progress files
    scene: tuple[Mapping[str, Any], ...]  # a scene, and the changes to it up to this step
    continues_scene: bool  # start from the learner's final scene of the previous step, if any
    view: str
    cursor: str
    view_state: Mapping[str, Any]  # the view's other settings
    setup: tuple[ScriptCommand, ...]  # actions that set the view up
    visible_parts: frozenset[str] | None  # the parts of the screen; None is all of them
    revealed_parts: frozenset[str]  # the parts that appear once the step is complete
    text: str
    is_recap: bool
    task: str
    goal: tuple[Condition, ...]
    question_text: str
    question: Question | None
    problem: str  # a practice topic; each learner gets a different problem
    hint: str
    solution: tuple[ScriptCommand, ...]  # the actions that meet the goal, or that reveal the answer
    completion_text: str  # shown once the step is complete
    claims: tuple[Condition, ...]  # the conditions that `completion_text` asserts
    auto_places_cursor: bool = True  # without `cursor`, may the view choose the initial element?
    setup_key: str = "setup"  # the file's key for `setup`, for error messages
    original: Step | None = None  # the step before migration, from which checksums are computed

    @property
    def is_graded(self) -> bool:
        return bool(self.task or self.question_text or self.problem)

    @property
    def checksums(self) -> str:
        """Two space-separated checksums: one of the wording, and one of the answer or goal."""
        if self.original:
            return self.original.checksums
        question = self.question
        setting = self.scene, self.setup, question and question.choices, self.problem
        text_checksum = compute_checksum((setting, self.task, self.question_text))
        # a literal answer such as 2 is not unique
        if question and question.literal_answer is not None:
            return text_checksum
        grading = self.goal, question and question.source, self.solution
        return f"{text_checksum} {compute_checksum((setting, grading))}"

    def matches_checksums(self, checksums: str) -> bool:
        """Return whether either checksum matches: an author may edit the wording or the answer, but
        editing both makes it a different question.
        """
        return not set(self.checksums.split()).isdisjoint(checksums.split())

    def has_same_answer(self, checksums: str) -> bool:
        """Return whether the answer or goal is unchanged since `checksums` was computed."""
        return self.checksums.split()[1:] == checksums.split()[1:]


@dataclass(frozen=True)
class LessonRules:
    allows_hints: bool = True
    allows_solution: bool = True
    max_attempts: int | None = None  # per question


@dataclass(frozen=True)
class Lesson:
    id: str
    title: str
    part: str
    steps: tuple[Step, ...]
    path: Path
    rules: LessonRules
    is_on_short_path: bool

    @property
    def version(self) -> str:
        """A checksum of the steps and the rules."""
        rules: dict[str, object] = {
            "hints": self.rules.allows_hints,
            "show_me": self.rules.allows_solution,
            "tries": self.rules.max_attempts,
        }
        records = [_to_record(step.original or step) for step in self.steps]
        return compute_checksum((records, SerializedRecord("Rules", rules)))


def compute_checksum(value: object) -> str:
    """Return the CRC-32 of `serialize(value)`, in hexadecimal."""
    return f"{crc32(serialize(value).encode()):x}"


def _to_record(step: Step) -> SerializedRecord:
    """The keys and their order are part of the submission format. The visible parts are omitted."""
    fields = {
        "id": step.id,
        "scene": step.scene,
        "carries_on": step.continues_scene,
        "view": step.view,
        "cursor": step.cursor,
        "look": step.view_state,
        "setup": step.setup,
        "show": None,
        "reveal": frozenset(),
        "text": step.text,
        "is_recap": step.is_recap,
        "task": step.task,
        "goal": step.goal,
        "ask": step.question_text,
        "question": step.question,
        "problem": step.problem,
        "hint": step.hint,
        "solution": step.solution,
        "then": step.completion_text,
        "claims": step.claims,
    }
    return SerializedRecord("Step", fields)


def step_error_context(index: int) -> AbstractContextManager[None]:
    """Return a context manager that prefixes error messages with the step's number."""
    return prefix_errors_with_path(_("step {number}").format(number=index + 1))
