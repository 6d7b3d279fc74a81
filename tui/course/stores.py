"""Stores for lesson progress, per-step documents and solutions, and practice scores."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from os.path import lexists
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.course.lesson import Lesson, Step, compute_checksum
from convscope.engine.course.matching import match_records
from convscope.engine.course.problem_generation import generate_secret_seed, generate_short_seed
from convscope.engine.course.progress import CourseProgress, StepKey, read_progress, update_progress
from convscope.engine.course.records import CORRECT, OPEN, StepEvent, StepRecord
from convscope.engine.course.scores import PracticeScore, merge_score, read_scores, save_score
from convscope.engine.course.snapshot import Snapshot, read_snapshot, write_snapshot
from convscope.engine.files.autosave_file import Document
from convscope.presets import picture
from convscope.presets.course import get_lesson_paths
from convscope.presets.released_steps import REMOVED_STEPS, get_format_1_step_keys
from convscope.tui.course.grader import Grader, TaskSolution, UngradableError
from convscope.tui.state.preferences import get_progress_path, get_scores_path, get_state_directory
from convscope.tui.state.workspace import Workspace


def _get_document_key(lesson: Lesson, step: Step) -> StepKey:
    """A custom lesson's key includes the scene checksum, so old edits never hide a new scene."""
    if lesson.id in get_lesson_paths():
        return lesson.id, step.id
    return f"{lesson.id}#{compute_checksum(step.scene)}", step.id


def _get_solution_path(lesson: Lesson, step: Step) -> Path:
    name = sha256(ascii((lesson.id, step.id)).encode()).hexdigest()[:16]
    return get_state_directory() / "solved" / f"{name}.json"


class ProgressStore:
    def __init__(self, workspace: Workspace, is_persistent: bool = True) -> None:
        """If `is_persistent` is false, the store starts empty and is never written."""
        self._workspace = workspace
        self._is_persistent = is_persistent and workspace.autosaver.is_enabled
        self._documents: dict[StepKey, Document] = {}  # kept even if the disk is full
        self._solutions: dict[StepKey, Snapshot] = {}
        self._migrated_keys = dict(get_format_1_step_keys())
        self.progress = CourseProgress()
        self.regraded_steps: set[StepKey] = set()  # whose outcome changed in this session
        try:
            if self._is_persistent:
                self.progress = read_progress(get_progress_path()).rename_steps(self._migrated_keys)
        except ConvscopeError as error:
            workspace.autosaver.queue_error(error)

    def _apply_update(self, update: CourseProgress) -> None:
        """Only `update` is written, so an idle instance cannot restore stale documents."""
        self.progress = self.progress.merge(update)
        if self._is_persistent:
            has_answers = any(record.events for record in update.records.values())
            write_key = ("progress", has_answers, *update.autosave_names)
            self._workspace.autosaver.schedule_write(
                write_key, partial(self._write, update.autosave_names), has_answers
            )

    def _write(self, autosave_names: dict[StepKey, str]) -> None:
        update_progress(
            replace(self.progress, autosave_names=autosave_names),
            dict(self._migrated_keys),
            get_progress_path(),
        )

    def _migrate_step_numbers(self, lesson: Lesson) -> None:
        """Re-key the format 1 records of a custom lesson from step numbers to step ids."""
        for number, step in enumerate(lesson.steps, 1):
            for name, _id in ((lesson.id, step.id), _get_document_key(lesson, step)):
                self._migrated_keys.setdefault((name, str(number)), (name, step.id))
        self.progress = self.progress.rename_steps(self._migrated_keys)

    def get_resume_step(self, lesson: Lesson) -> int | None:
        """Return the index of the last visited step, or None if it is not in `lesson`.

        If that step was removed, return its successor, or else the first unfinished step.
        """
        lesson_id, step_id = self.progress.last_step or ("", "")
        if lesson_id != lesson.id:
            return None
        step_id = REMOVED_STEPS.get((lesson_id, step_id), step_id)
        step_ids = [step.id for step in lesson.steps]
        if step_id in step_ids:
            return step_ids.index(step_id)
        outcomes = self.get_outcomes(lesson)
        return outcomes.index(OPEN) if OPEN in outcomes else 0

    def get_outcomes(self, lesson: Lesson) -> list[str]:
        return [
            self._get_current_record(lesson, step).get_outcome(lesson.rules.max_attempts)
            for step in lesson.steps
        ]

    def has_changed(self, lesson: Lesson, step: Step) -> bool:
        """Return whether the step's question or goal was edited after the learner attempted it."""
        record = self.progress.records.get((lesson.id, step.id))
        return bool(record and record.checksums and not step.matches_checksums(record.checksums))

    def _get_current_record(self, lesson: Lesson, step: Step) -> StepRecord:
        stored = self.progress.records.get((lesson.id, step.id), StepRecord())
        return StepRecord() if self.has_changed(lesson, step) else stored

    def get_record(self, lesson: Lesson, step: Step) -> StepRecord:
        record = self._get_current_record(lesson, step)
        step_checksum = "" if lesson.id in get_lesson_paths() else step.checksums
        if step.problem and not record.seed:
            record = replace(record, checksums=step_checksum, seed=generate_secret_seed())
            self._apply_update(CourseProgress(records={(lesson.id, step.id): record}))
        return replace(record, checksums=step_checksum)

    def add_event(self, lesson: Lesson, step: Step, event: StepEvent) -> None:
        """Record `event`, unless the step's outcome is already final."""
        record = self.get_record(lesson, step)
        if not record.is_closed(lesson.rules.max_attempts) and record.with_event(event) != record:
            self._apply_update(
                CourseProgress(records={(lesson.id, step.id): record.with_event(event)})
            )

    def set_current_step(self, lesson: Lesson, step: Step) -> None:
        self._apply_update(CourseProgress((lesson.id, step.id)))

    def save_solution(self, lesson: Lesson, step: Step, snapshot: Snapshot) -> None:
        """Store the snapshot that met the goal, for submissions and for `carry_on` steps."""
        self._solutions[lesson.id, step.id] = snapshot
        if self._is_persistent and snapshot.can_be_stored:
            path = _get_solution_path(lesson, step)
            self._workspace.autosaver.schedule_write(path, partial(write_snapshot, snapshot, path))

    def get_solution(self, lesson: Lesson, step: Step) -> Snapshot | None:
        step_key = (lesson.id, step.id)
        path = _get_solution_path(lesson, step)
        if step_key not in self._solutions and self._is_persistent and path.exists():
            try:
                self._solutions[step_key] = read_snapshot(path, picture)
            except ConvscopeError as error:
                self._workspace.autosaver.queue_error(error)
        return self._solutions.get(step_key)

    def save_document(self, lesson: Lesson, step: Step) -> None:
        workspace = self._workspace
        step_key = _get_document_key(lesson, step)
        if not workspace.is_lesson_scene and not (
            step_key in self._documents
            and self._documents[step_key].scene.is_equal_to(workspace.editor.scene)
        ):
            self._documents[step_key] = workspace.get_document_with_history()
            self._apply_update(
                CourseProgress(autosave_names={step_key: workspace.autosaver.file.path.name})
            )

    def unlink_document(self, lesson: Lesson, step: Step) -> None:
        """Detach the step's document. Its autosave stays in the recent list."""
        step_key = _get_document_key(lesson, step)
        self._documents.pop(step_key, None)
        self._apply_update(CourseProgress(autosave_names={step_key: ""}))

    def load_step_document(self, lesson: Lesson, step: Step) -> tuple[Document, Path | None] | None:
        """Return the learner's document for `step` and its autosave path, or None.

        The copy on disk is preferred, because another instance may have edited it.
        """
        workspace = self._workspace
        step_key = _get_document_key(lesson, step)
        if not (name := self.progress.autosave_names.get(step_key)):
            return None
        path = workspace.autosaver.directory.path / name
        is_stored = step_key not in self._documents or (
            workspace.autosaver.is_enabled and workspace.autosaver.writer.flush()
        )
        if is_stored and path.exists():
            try:
                self._documents[step_key] = workspace.autosaver.directory.load(path)
            except ConvscopeError as error:
                workspace.autosaver.queue_error(error)
                return None
        return (self._documents[step_key], path) if step_key in self._documents else None

    # Lesson files that were edited or moved

    def sync_lesson(self, lesson: Lesson) -> None:
        """Move records to their steps' current ids, and regrade those of edited steps."""
        if lesson.id in get_lesson_paths():
            return
        self._migrate_step_numbers(lesson)
        source = self._find_previous_location(lesson) or lesson
        records = self._get_records(source.id)
        matches = match_records(lesson, records)
        self._move_step_data(source, lesson, matches)
        grader = Grader(lesson)
        for index, step in enumerate(lesson.steps):
            if step.id not in matches:
                continue
            step_key = lesson.id, step.id
            previous = record = records[matches[step.id]]
            # No checksum covers a literal answer, but it costs nothing to compare again.
            has_literal_answer = (
                step.question is not None and step.question.literal_answer is not None
            )
            if has_literal_answer or record.checksums != step.checksums:
                with suppress(ConvscopeError, UngradableError):  # keep the stored result
                    record = self._regrade_record(grader, lesson, index, record)
                record = replace(record, checksums=step.checksums)
            if record.get_outcome(lesson.rules.max_attempts) != previous.get_outcome(
                lesson.rules.max_attempts
            ):
                self.regraded_steps.add(step_key)
            if record != self.progress.records.get(step_key):
                self._apply_update(CourseProgress(records={step_key: record}))

    def _get_records(self, lesson_id: str) -> dict[str, StepRecord]:
        records = self.progress.records.items()
        return {step_id: record for (owner, step_id), record in records if owner == lesson_id}

    def _find_previous_location(self, lesson: Lesson) -> Lesson | None:
        """Return `lesson` with the id that it had before its file was moved or renamed."""
        if self._get_records(lesson.id):
            return None
        checksums = {(step.id, step.checksums) for step in lesson.steps}
        # Text steps and generated problems have the same checksums in unrelated lessons.
        distinctive_ids = {step.id for step in lesson.steps if step.task or step.question_text}
        for path in reversed(dict.fromkeys(owner for owner, _step_id in self.progress.records)):
            if not Path(path).is_absolute() or lexists(path):
                continue
            records = self._get_records(path)
            is_subset = all((key, record.checksums) in checksums for key, record in records.items())
            has_same_name = Path(path).name == lesson.path.name
            if is_subset and (has_same_name or not distinctive_ids.isdisjoint(records)):
                return replace(lesson, id=path)
        return None

    def _move_step_data(self, source: Lesson, lesson: Lesson, matches: dict[str, str]) -> None:
        """Everything is read before it is written, because two steps may have swapped ids."""
        moves = [
            (replace(step, id=matches.get(step.id, step.id)), step)
            for step in lesson.steps
            if step.task and (source.id, matches.get(step.id, step.id)) != (lesson.id, step.id)
        ]
        solutions = [self.get_solution(source, old_step) for old_step, _step in moves]
        autosaves = {
            _get_document_key(lesson, step): file_name
            for old_step, step in moves
            if (file_name := self.progress.autosave_names.get(_get_document_key(source, old_step)))
        }
        for (_old_step, step), solution in zip(moves, solutions, strict=True):
            if solution:
                self.save_solution(lesson, step, solution)
        if autosaves:
            self._apply_update(CourseProgress(autosave_names=autosaves))

    def _regrade_record(
        self, grader: Grader, lesson: Lesson, index: int, record: StepRecord
    ) -> StepRecord:
        step = lesson.steps[index]
        if not step.task:
            return grader.regrade_answers(index, record)
        solution = self.get_solution(lesson, step)
        if solution is None or record.get_outcome() != CORRECT:
            return record
        task_solution = TaskSolution(
            solution,
            is_solved=True,
            is_same_goal=step.has_same_answer(record.checksums),
            get_solution=lambda other_index: self.get_solution(lesson, lesson.steps[other_index]),
        )
        if grader.is_goal_met(index, task_solution):
            return record
        # Reopen the task without counting an attempt.
        return replace(
            record, events=tuple(event for event in record.events if event.kind != CORRECT)
        )


class ScoreStore:
    """The scores of the learner's practice sets, most recent first."""

    def __init__(self, workspace: Workspace, is_persistent: bool = True) -> None:
        self._workspace = workspace
        self._scores: list[PracticeScore] = []
        self._is_persistent = is_persistent
        try:
            if is_persistent and workspace.autosaver.is_enabled:
                self._scores = read_scores(get_scores_path())
        except ConvscopeError as error:
            workspace.autosaver.queue_error(error)

    @property
    def latest(self) -> PracticeScore | None:
        return self._scores[0] if self._scores else None

    def get_score(self, seed: int | None, topic: str | None) -> PracticeScore:
        """Return the score of a set. If `seed` is None, use the topic's latest set or a new one."""
        matching_scores = (
            score for score in self._scores if score.topic == topic and seed in (None, score.seed)
        )
        return next(
            matching_scores, PracticeScore(generate_short_seed() if seed is None else seed, topic)
        )

    def save_score(self, score: PracticeScore) -> None:
        self._scores = merge_score(self._scores, score)
        write_key = ("practice", score.seed, score.topic)
        if self._is_persistent:
            write = partial(save_score, score, get_scores_path())
            self._workspace.autosaver.schedule_write(
                write_key, write, holds_user_data=bool(score.first_attempts)
            )
