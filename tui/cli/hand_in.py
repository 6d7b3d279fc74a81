"""`convscope hand-in`: write a student's submission for a lesson."""

import argparse
import json
from argparse import ArgumentParser as Parser
from pathlib import Path

from convscope.engine.classroom.submission import make_file_name, write_submission
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.paths import expand_path
from convscope.engine.files.write_probe import check_directory_writable
from convscope.presets import course, open_scene
from convscope.tui.classroom.submission_builder import PATH_HINT, build_submission
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, print_diagnostic
from convscope.tui.course.stores import ProgressStore
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.preferences import get_state_directory
from convscope.tui.state.workspace import Workspace


def add_options(parser: Parser) -> None:
    shared.add_lesson_argument(parser)
    parser.add_argument("--name", required=True, help=_("your name, as your lecturer knows it"))
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help=_("the submission file to write, or a directory for it"),
    )
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> None:
    lesson = course.open_lesson(options.lesson)
    path = expand_path(options.out)
    if path.resolve() == lesson.path.resolve():
        raise ConvscopeError(_("{path} is the lesson. Choose another name.").format(path=path))
    workspace = Workspace(
        get_default_autosaves(), Document(open_scene("lecture"), ""), is_lesson_scene=True
    )
    submission = build_submission(ProgressStore(workspace), lesson, options.name, print_diagnostic)
    if errors := workspace.autosaver.directory.errors:  # never submit an empty record
        raise ConvscopeError(errors[0])
    try:
        directory = get_state_directory()
        existing_directory = next(filter(Path.exists, (directory, *directory.parents)))
        check_directory_writable(existing_directory, directory)
    except ConvscopeError as error:
        message = _(
            "{error} Answers cannot be saved there, so some may be missing. Fix that, check them "
            "with `convscope learn`, and submit again."
        ).format(error=error)
        if submission.questions and not submission.has_work:
            raise ConvscopeError(message) from None
        print_diagnostic(message)
    else:
        if submission.questions and not submission.has_work:
            print_diagnostic(_(PATH_HINT))
    path = path / make_file_name(submission, lesson) if path.is_dir() else path
    confirm_overwrite([path], options.force)
    write_submission(submission, path)
    saved_message = sanitize_text(_("Saved {path}.").format(path=path))
    print(json.dumps({"file": str(path)}) if options.json else saved_message)
