"""`convscope present`: show a lesson as a deck, or write a figure of each step."""

import argparse
import json
from argparse import ArgumentParser as Parser
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from convscope.engine.classroom.share_file import is_share_file
from convscope.engine.core.errors import ConvscopeError, require_writable_suffix
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.engine.course.lesson import Lesson, step_error_context
from convscope.engine.files.paths import expand_path
from convscope.presets import course
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, load_preferences

if TYPE_CHECKING:
    from convscope.tui.app.controller import Controller

_FIGURE_SIZE = (32, 118)  # the view's rows and columns in a 120x34 terminal


def add_options(parser: Parser) -> None:
    shared.add_lesson_argument(parser)
    parser.add_argument(
        "--share",
        metavar="FILE",
        help=_("share the lecture through this file, for `convscope follow`"),
    )
    parser.add_argument(
        "--out", metavar="FILE", help=_("export each step as a numbered .png or .svg instead")
    )
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> int | None:
    lesson = course.open_lesson(options.lesson)
    if options.out and options.share:
        raise ConvscopeError(_("Use either --out or --share."))
    if options.out:
        _write_figures(lesson, expand_path(options.out), options)
        return None
    if options.json:
        raise ConvscopeError(_("--json needs --out here."))
    from convscope.tui.app.launch import launch_course

    share_path = expand_path(options.share).absolute() if options.share else None
    if share_path and (share_path.is_symlink() or not is_share_file(share_path)):
        confirm_overwrite([share_path], options.force)
    return launch_course(
        partial(_start_presentation, lesson, share_path), load_preferences(options)
    )


def _start_presentation(lesson: Lesson, share_path: Path | None, controller: Controller) -> None:
    from convscope.tui.classroom.deck_panel import DeckPanel

    controller.navigator.start_presentation(lesson, DeckPanel)
    if share_path:
        controller.start_sharing(share_path)
        message = _("Students follow with: convscope follow {path}").format(path=share_path)
        if private_directories := [
            directory for directory in share_path.parents if not directory.stat().st_mode & 0o011
        ]:
            message = _(
                "Other accounts have no permission to enter {directory}, so they cannot follow. "
                "Use another directory for --share."
            )
            controller.workspace.notices.show_error(
                message.format(directory=private_directories[0])
            )
        else:
            controller.workspace.notices.show_message(message)


def _write_figures(lesson: Lesson, output_path: Path, options: argparse.Namespace) -> None:
    from convscope.tui.course.attempt import StepInstance
    from convscope.tui.course.headless_runner import HeadlessRunner
    from convscope.tui.course.problem_diagram import draw_problem
    from convscope.tui.export import ExportRequest, export_scene, figures

    require_writable_suffix(output_path, (".png", ".svg"))
    digit_count = max(len(str(len(lesson.steps))), 2)
    output_paths = [
        output_path.with_stem(f"{output_path.stem}-{step_index + 1:0{digit_count}}")
        for step_index in range(len(lesson.steps))
    ]
    confirm_overwrite(output_paths, options.force)
    for index, path in enumerate(output_paths):
        with step_error_context(index):
            step_instance = StepInstance.from_lesson(lesson, index)
            runner = HeadlessRunner(step_instance)
            draw = figures.make_view_renderer(runner.switcher.view)
            request = ExportRequest(
                runner.workspace.editor.scene,
                f"{course.translate_lesson_text(lesson, lesson.title)} {index + 1}",
                size=_FIGURE_SIZE,
                palette=shared.get_figure_palette(options),
                draw_open_view=partial(draw_problem, problem=step_instance.problem)
                if step_instance.problem
                else draw,
                hidden_parts=tuple(runner.attempt.hidden_parts),
            )
            export_scene(request, path)
        if not options.json:
            print(sanitize_text(_("Saved {path}.").format(path=path)))
    if options.json:
        print(json.dumps({"files": list(map(str, output_paths))}))
