"""`convscope follow`: follow a shared lecture."""

import argparse
from argparse import ArgumentParser as Parser
from functools import partial
from importlib import import_module

from convscope.engine.classroom.share_file import ShareReader
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import limit_budget_for_shared_files
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.paths import expand_path
from convscope.tui.cli.console import load_preferences


def add_options(parser: Parser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help=_("the file that the lecturer passed to `present --share`")
    )


def run(options: argparse.Namespace) -> int:
    limit_budget_for_shared_files()
    path = expand_path(options.file).absolute()
    with prefix_errors_with_path(path):
        path.parent.stat()  # the directory must exist, but the file may appear later
        if path.exists():
            ShareReader(path).read_header_and_body()
    from convscope.presets import datasets
    from convscope.tui.app.launch import launch_course
    from convscope.tui.bindings.keymaps import VIEW_NAMES
    from convscope.tui.classroom.follow_panel import FollowPanel
    from convscope.tui.views import load_view_class

    # Preload these, or every follower would load them at once when a slide needs them.
    import_module("PIL.Image")
    for title in VIEW_NAMES:
        load_view_class(title)
    for name in datasets.get_dataset_entries():
        datasets.load_preset_dataset(name)
    return launch_course(
        lambda app: app.navigator.open_panel(
            partial(FollowPanel, app.switcher, app.workspace, path)
        ),
        load_preferences(options),
    )
