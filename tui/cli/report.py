"""`convscope report`: grade a directory of submissions."""

import argparse
import json
from argparse import ArgumentParser as Parser
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from convscope.engine.classroom.gradebook import write_gradebook
from convscope.engine.classroom.submission import strip_format_characters
from convscope.engine.core.errors import ConvscopeError, require_writable_suffix
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import limit_budget_for_shared_files
from convscope.engine.core.text import sanitize_text
from convscope.engine.course.common_errors import ERROR_MESSAGES
from convscope.engine.course.problems import TOPICS
from convscope.engine.course.records import CORRECT, OUTCOMES, RETRIED, UNGRADED
from convscope.engine.files.paths import expand_path
from convscope.presets import course
from convscope.tui.classroom.report import GradedStudent, GradeReport, grade_directory
from convscope.tui.classroom.step_grades import StepGrade
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, print_diagnostic
from convscope.tui.rendering.canvas import truncate_text
from convscope.tui.rendering.table import align_columns

_SYMBOLS = dict(zip(OUTCOMES, "#+sx.?", strict=True))
_MAX_LISTED_ERRORS = 3  # for each question


def add_options(parser: Parser) -> None:
    shared.add_lesson_argument(parser)
    parser.add_argument(
        "directory",
        metavar="DIRECTORY",
        help=_("the directory of submissions, searched recursively"),
    )
    parser.add_argument("--out", metavar="CSV", help=_("also write a gradebook to this file"))
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> None:
    limit_budget_for_shared_files()
    lesson = course.open_lesson(options.lesson)
    directory = expand_path(options.directory)
    output_paths = [expand_path(options.out)] if options.out else []
    for path in output_paths:
        require_writable_suffix(path, [".csv"])
    confirm_overwrite(output_paths, options.force)
    if not directory.is_dir():
        raise ConvscopeError(_("{path} is not a directory.").format(path=directory))
    report = grade_directory(lesson, directory, [lesson.path, *output_paths])
    for warning in report.warnings:
        print_diagnostic(strip_format_characters(warning))
    if not report.students:
        message = _("{path} contains no submissions that can be graded.")
        raise ConvscopeError(message.format(path=directory))
    for path in output_paths:
        write_gradebook(_build_gradebook(report), path)
    if options.json:
        print(json.dumps(_build_json(report, output_paths)))
    else:
        print("\n".join(map(sanitize_text, _format_report(report))))


def _list_outcomes(report: GradeReport) -> list[str]:
    """Return the outcomes that get a column. UNGRADED gets one only if it occurs."""
    occurring_outcomes = {grade.outcome for student in report.students for grade in student.grades}
    return [outcome for outcome in OUTCOMES if outcome != UNGRADED or outcome in occurring_outcomes]


def _count_outcomes(grades: Iterable[StepGrade], outcomes: Iterable[str]) -> dict[str, int]:
    grades = list(grades)
    counts = Counter(grade.outcome for grade in grades)
    hint_count = sum(grade.hint_count for grade in grades)
    return {outcome: counts[outcome] for outcome in outcomes} | {"hints": hint_count}


def _get_student_grades(report: GradeReport, student: GradedStudent) -> list[StepGrade]:
    return [student.grades[index] for index in report.question_indices]


def _get_question_grades(report: GradeReport, index: int) -> list[StepGrade]:
    return [student.grades[index] for student in report.students]


def _format_headings(outcomes: Iterable[str]) -> list[str]:
    return [*(_(OUTCOMES[outcome]) for outcome in outcomes), _("hints")]


def _format_step(index: int) -> str:
    return _("step {number}").format(number=index + 1)


def _describe_error(error: str) -> str:
    return (
        _(ERROR_MESSAGES[error])
        if error in ERROR_MESSAGES
        else _("answered {answer}").format(answer=error)
    )


def _build_gradebook(report: GradeReport) -> list[list[str | int]]:
    outcomes = _list_outcomes(report)
    steps = map(_format_step, report.question_indices)
    rows: list[list[str | int]] = [
        [_("of a student::name"), _("account"), _("solved"), *_format_headings(outcomes), *steps]
    ]
    for student in report.students:
        grades = _get_student_grades(report, student)
        counts = _count_outcomes(grades, outcomes)
        identity = student.submission.name, student.submission.account
        labels = [_(OUTCOMES[grade.outcome]) for grade in grades]
        rows.append([*identity, counts[CORRECT] + counts[RETRIED], *counts.values(), *labels])
    return rows


def _format_students(report: GradeReport, outcomes: list[str]) -> list[str]:
    rows = [[_("student"), _("questions"), *_format_headings(outcomes)]]
    name_counts = Counter(student.submission.student_key[0] for student in report.students)
    for student in report.students:
        submission = student.submission
        # Terminals disagree about the width of format characters. The CSV and JSON keep them.
        name = truncate_text(strip_format_characters(submission.name), 24)
        if name_counts[submission.student_key[0]] > 1:
            name += f" ({truncate_text(submission.account, 12)})"
        grades = _get_student_grades(report, student)
        symbols = "".join(_SYMBOLS[grade.outcome] for grade in grades)
        rows.append([name, symbols, *map(str, _count_outcomes(grades, outcomes).values())])
    legend = "  ".join(f"{_SYMBOLS[outcome]} {_(OUTCOMES[outcome])}" for outcome in outcomes)
    return [*align_columns(rows, 2), legend]


def _format_report(report: GradeReport) -> list[str]:
    outcomes = _list_outcomes(report)
    question_rows = [[_("question"), "", *_format_headings(outcomes)]]
    error_rows = []
    for index in report.question_indices:
        step = report.lesson.steps[index]
        step = step.original or step
        text = _(TOPICS.get(step.problem, "")) or course.translate_lesson_text(
            report.lesson, step.question_text or step.task
        )
        counts = _count_outcomes(_get_question_grades(report, index), outcomes)
        question_rows.append(
            [_format_step(index), truncate_text(text, 24), *map(str, counts.values())]
        )
        for error, count in report.count_errors(index).most_common(_MAX_LISTED_ERRORS):
            error_rows.append([_format_step(index), f"{count:>3}", _describe_error(error)])
    lines = [*_format_students(report, outcomes), "", *align_columns(question_rows, 2)]
    if error_rows:
        lines += ["", _("The most common errors, and how many students made each:")]
        lines += [line.rstrip() for line in align_columns(error_rows, 3)]
    if report.skipped_count:
        lines += ["", _("Files not graded: {count}.").format(count=report.skipped_count)]
    return lines


def _build_json(report: GradeReport, output_paths: list[Path]) -> dict[str, Any]:
    students = [
        {
            "name": student.submission.name,
            "account": student.submission.account,
            "file": str(student.path),
            "steps": [grade.outcome for grade in student.grades],
            "tries": [grade.attempt_count for grade in student.grades],
            "hints": [grade.hint_count for grade in student.grades],
        }
        for student in report.students
    ]
    questions = [
        {
            "step": index + 1,
            **_count_outcomes(_get_question_grades(report, index), OUTCOMES),
            "slips": dict(report.count_errors(index).most_common()),
        }
        for index in report.question_indices
    ]
    return {
        "students": students,
        "questions": questions,
        "problems": report.warnings,
        "files": list(map(str, output_paths)),
    }
