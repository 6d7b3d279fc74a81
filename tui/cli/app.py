"""`convscope [SCENE]`: open the app."""

import argparse
from argparse import ArgumentParser as Parser

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import load_preferences
from convscope.tui.terminal.process import suspend_garbage_collection


def add_options(parser: Parser) -> None:
    shared.add_source_options(parser)
    shared.add_data_options(parser, required=False)
    shared.add_partial_option(parser)
    help_text = _("{scene} (default: resume the last session)").format(
        scene=shared.get_scene_help()
    )
    parser.add_argument("scene", metavar="SCENE", nargs="?", help=help_text)
    parser.add_argument("--version", action="store_true", help=_("print the version and exit"))


def run(options: argparse.Namespace) -> int:
    if options.version:
        from importlib.metadata import version

        print("convscope", version("convscope"))
        return 0
    with suspend_garbage_collection():
        from convscope.tui.app.launch import launch_app

    request = shared.build_scene_request(options)
    if options.data:
        from convscope.tui.cli.app_data import launch_on_data

        return launch_on_data(options)
    for name in ("scale", "label", "channels", "classes"):
        if getattr(options, name) is not None:
            raise ConvscopeError(_("--{option} needs --data.").format(option=name))
    should_resume = options.scene is None and request.has_only_source
    return launch_app(None if should_resume else request, load_preferences(options))
