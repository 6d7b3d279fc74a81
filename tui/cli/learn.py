"""`convscope learn`: start the course, list its lessons, or validate a lesson."""

import argparse
import json
from argparse import ArgumentParser as Parser
from typing import TYPE_CHECKING

from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.engine.course.lesson import Lesson
from convscope.presets import course
from convscope.presets.course import format_lesson_title, translate_lesson_text
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import load_preferences, print_diagnostic
from convscope.tui.rendering.table import align_columns

if TYPE_CHECKING:
    from convscope.tui.app.controller import Controller


def add_options(parser: Parser) -> None:
    shared.add_lesson_argument(parser, nargs="?")
    parser.add_argument("--list", action="store_true", help=_("list the lessons"))
    parser.add_argument(
        "--check",
        action="store_true",
        help=_("validate a lesson: run every step and report errors"),
    )


def run(options: argparse.Namespace) -> int | None:
    if options.check:
        return _check_lessons(options)
    if options.list or options.json:
        _print_lessons(options)
        return None
    from convscope.tui.app.launch import launch_course

    lesson = course.open_lesson(options.lesson) if options.lesson else None
    return launch_course(
        lambda controller: controller.navigator.start_lesson(lesson), load_preferences(options)
    )


def _load_lessons(source: str | None) -> list[Lesson]:
    return list(map(course.open_lesson, [source] if source else course.get_lesson_paths()))


def _print_lessons(options: argparse.Namespace) -> None:
    lessons = _load_lessons(options.lesson)
    if options.json:
        entries = [
            {
                "id": lesson.id,
                "title": translate_lesson_text(lesson, lesson.title),
                "steps": len(lesson.steps),
            }
            for lesson in lessons
        ]
        print(json.dumps({"lessons": entries}))
        return
    rows = [
        [
            sanitize_text(format_lesson_title(lesson)),
            sanitize_text(lesson.id),
            str(len(lesson.steps)),
        ]
        for lesson in lessons
    ]
    print("\n".join(align_columns([[_("lesson"), "id", _("steps")], *rows], left_aligned_count=2)))


def _print_answer(controller: Controller) -> None:
    """Print the step's expected answer, for the lesson's author to review."""
    from convscope.tui.course.lesson_panel import LessonPanel

    panel = controller.navigator.panel
    assert isinstance(panel, LessonPanel)
    step = panel.attempt.step
    answer = panel.attempt.answer
    if step.question and answer is not None and not step.problem:
        answer_text = _("The answer is {answer}.").format(
            answer=step.question.format_answer(answer)
        )
        print(
            sanitize_text(
                f"{_('step {number}').format(number=panel.step_index + 1)}: {answer_text}"
            )
        )


def _check_lessons(options: argparse.Namespace) -> int:
    from convscope.tui.app.lesson_check import find_lesson_errors

    lessons = _load_lessons(options.lesson)
    errors = []
    for lesson in lessons:
        is_quiet = options.json or course.is_preset_lesson(lesson)
        for text in find_lesson_errors(
            lesson, (lambda controller: None) if is_quiet else _print_answer
        ):
            errors.append(f"{lesson.path.name}: {text}")
            print_diagnostic(errors[-1])
    step_count = sum(len(lesson.steps) for lesson in lessons)
    if options.json:
        print(json.dumps({"steps": step_count, "problems": errors}))
    elif not errors:
        print(_("Steps checked: {count}. No errors.").format(count=step_count))
    return 2 if errors else 0
