"""`convscope recent`: list, reopen or discard autosaves."""

import argparse
import json
from argparse import ArgumentParser as Parser

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.tui.app.file_actions import format_discard_question, format_entry_time
from convscope.tui.app.launch import resume_autosave
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import (
    load_preferences,
    print_diagnostic,
    require_confirmation,
)
from convscope.tui.state.autosaver import get_default_autosaves


def add_options(parser: Parser) -> None:
    parser.add_argument(
        "number",
        metavar="NUMBER",
        nargs="?",
        type=int,
        help=_("the number of the session to reopen (default: list them)"),
    )
    parser.add_argument(
        "--discard", action="store_true", help=_("delete that session instead of reopening it")
    )
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> int | None:
    if options.discard and options.number is None:
        raise ConvscopeError(_("--discard needs a session number. `convscope recent` lists them."))
    autosaves = get_default_autosaves()
    entries = dict(enumerate(autosaves.list_distinct_entries(), 1))
    for error in autosaves.errors:
        print_diagnostic(error)
    if options.number is not None:
        if options.number not in entries:
            raise ConvscopeError(
                _("there is no session {number}. `convscope recent` lists them.").format(
                    number=options.number
                )
            )
        entry = entries[options.number]
        if not options.discard:
            return resume_autosave(autosaves, entry.path, load_preferences(options))
        require_confirmation(
            format_discard_question(entry), _("Add --force to discard it."), options.force
        )
        autosaves.discard(entry)
        print_diagnostic(_("Discarded {name}.").format(name=entry.name))
        return None
    if options.json:
        json_entries = [
            {
                "name": entry.name,
                "network": entry.network,
                "unsaved": entry.has_unsaved_changes,
                "time": format_entry_time(entry),
            }
            for entry in entries.values()
        ]
        print(json.dumps({"work": json_entries}))
        return None
    user_numbers = [number for number, entry in entries.items() if not entry.is_from_course]
    for row_index, number in enumerate([*user_numbers, *sorted(entries.keys() - user_numbers)]):
        if row_index == len(user_numbers):
            print(_("Sessions from lessons"))
        entry = entries[number]
        architecture = f"{format_shape(entry.shape)} > {entry.network}"
        print(
            sanitize_text(f"{number:>3}  {format_entry_time(entry)}  {entry.title}  {architecture}")
        )
    if not entries:
        print(_("There are no autosaved sessions yet."))
    return None
