"""Grading a directory of submissions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from convscope.engine.classroom.submission import Submission, read_submission
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.course.lesson import Lesson
from convscope.engine.course.matching import match_records
from convscope.presets.course import is_preset_lesson
from convscope.presets.released_steps import FORMER_TITLES, REMOVED_STEPS
from convscope.tui.classroom.step_grades import StepGrade, grade_steps
from convscope.tui.course.grader import Grader


@dataclass(frozen=True)
class GradedStudent:
    submission: Submission  # without its scenes, which may be large
    path: Path
    has_work: bool
    grades: list[StepGrade]  # for each step
    warnings: list[str]


@dataclass
class GradeReport:
    lesson: Lesson
    students: list[GradedStudent] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # each names its file
    skipped_count: int = 0  # of files that are corrupt or belong to another lesson

    def skip_file(self, reason: str) -> None:
        self.warnings.append(reason)
        self.skipped_count += 1

    @property
    def question_indices(self) -> list[int]:
        return [index for index, step in enumerate(self.lesson.steps) if step.is_graded]

    def count_errors(self, index: int) -> Counter[str]:
        """Return the number of students who made each error in the step at `index`."""
        return Counter(
            error for student in self.students for error in sorted(student.grades[index].errors)
        )


def grade_directory(lesson: Lesson, directory: Path, excluded: list[Path]) -> GradeReport:
    """Grade every file below `directory`, except hidden files and those in `excluded`."""
    report = GradeReport(lesson)
    grader = Grader(lesson)
    students = []
    for path in _list_files(directory, excluded):
        try:
            submission = read_submission(path)
            step_ids = _match_steps(lesson, submission, path)
        except ConvscopeError as error:
            report.skip_file(str(error))
            continue
        grades = grade_steps(grader, lesson, submission, step_ids)
        warnings = list(_list_warnings(lesson, submission, path, step_ids, grades))
        summary = replace(submission, task_snapshots={})
        students.append(GradedStudent(summary, path, submission.has_work, grades, warnings))
    report.students = _drop_duplicates(students, report)
    report.students.sort(key=lambda student: student.submission.student_key)
    report.warnings += [warning for student in report.students for warning in student.warnings]
    _report_copies(report)
    return report


def _list_files(directory: Path, excluded: list[Path]) -> Iterator[Path]:
    excluded_paths = {path.resolve() for path in excluded}
    for path in sorted(directory.rglob("*")):
        parts = path.relative_to(directory).parts
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
        if not (is_hidden or path.is_dir() or path.resolve() in excluded_paths):
            yield path


def _match_steps(lesson: Lesson, submission: Submission, path: Path) -> dict[str, str]:
    """Map step ids of `lesson` to those of `submission`. Raises if it is for another lesson."""
    step_ids = match_records(lesson, submission.question_records)
    question_ids = {step.id for step in lesson.steps if step.is_graded}
    lesson_ids = {step.id for step in lesson.steps}
    has_same_title = submission.title in (lesson.title, FORMER_TITLES.get(lesson.id))
    if is_preset_lesson(lesson) and (
        has_same_title or (step_ids and set(submission.records) <= lesson_ids)
    ):
        # As in the student's progress, the id identifies a built-in step across releases.
        return {step_id: step_id for step_id in question_ids & set(submission.questions)}
    if submission.version == lesson.version:
        return step_ids
    if has_same_title:
        shares_text_steps = not lesson_ids.isdisjoint(submission.records)
        if step_ids or (shares_text_steps and not submission.questions):
            return step_ids
        message = _("{path}: {name}'s is outdated, and is not graded. Every question has changed.")
    elif step_ids and len(step_ids) == len(question_ids) == len(submission.questions):
        return step_ids  # the lesson was retitled
    else:
        message = _("{path}: {name}'s is for another lesson, {title}, and is not graded.")
    raise ConvscopeError(
        message.format(path=path, name=submission.name, title=quote_text(submission.title))
    )


def _list_warnings(
    lesson: Lesson,
    submission: Submission,
    path: Path,
    step_ids: dict[str, str],
    grades: list[StepGrade],
) -> Iterator[str]:
    new_steps = [
        str(number)
        for number, step in enumerate(lesson.steps, 1)
        if step.is_graded and step.id not in step_ids
    ]
    removed_steps = [
        step_id for step_id in submission.questions if (lesson.id, step_id) in REMOVED_STEPS
    ]
    if removed_steps:
        message = _("{path}: steps that the lesson no longer has are not graded: {steps}.")
        yield message.format(path=path, steps=", ".join(removed_steps))
    if new_steps:
        message = _(
            "{path}: {name}'s is partly outdated. Steps added or changed since are open: {steps}."
        )
        yield message.format(path=path, name=submission.name, steps=", ".join(new_steps))
    elif submission.version != lesson.version and not removed_steps:
        message = _(
            "{path}: {name}'s is of an earlier version with the same questions. It is graded."
        )
        yield message.format(path=path, name=submission.name)
    for number, grade in enumerate(grades, 1):
        if grade.ungraded_reason:
            message = _("{path}: step {number} is ungraded: {reason}")
            yield message.format(path=path, number=number, reason=grade.ungraded_reason)


def _drop_duplicates(students: list[GradedStudent], report: GradeReport) -> list[GradedStudent]:
    """Keep each student's latest submission. An empty one never replaces one with work."""
    latest_by_student: dict[tuple[str, str], GradedStudent] = {}
    for student in sorted(students, key=lambda s: (s.has_work, s.submission.time), reverse=True):
        latest = latest_by_student.setdefault(student.submission.student_key, student)
        if latest is not student:
            message = _("{path}: it is a duplicate. {name}'s {other} is graded instead.")
            name = student.submission.name
            report.warnings.append(
                message.format(path=student.path, name=name, other=latest.path.name)
            )
    return list(latest_by_student.values())


def _report_copies(report: GradeReport) -> None:
    """Report two names that share a problem's seed, and one name used by two accounts."""
    file_by_seed: dict[int, Path] = {}
    file_by_name: dict[str, Path] = {}
    for student in report.students:
        path = student.path
        seeds = (record.seed for record in student.submission.records.values() if record.seed)
        for other_path in sorted({file_by_seed.setdefault(seed, path) for seed in seeds} - {path}):
            message = _(
                "{path}: its problems are those of {other}, so it is a copy or a second name. "
                "Both are graded."
            )
            report.warnings.append(message.format(path=path, other=other_path.name))
        other_path = file_by_name.setdefault(student.submission.student_key[0], path)
        if other_path != path:
            message = _("{path}: {other} has the same name, from another account. Both are graded.")
            report.warnings.append(message.format(path=path, other=other_path.name))
