"""A file picker that lists the completions of a typed path."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.paths import expand_path
from convscope.tui.dialogs.base import ConfirmDialog, Dialog, KeyHints
from convscope.tui.dialogs.picker import Picker, PickerItem
from convscope.tui.dialogs.text_input import TextInput


class FilePicker(Picker):
    def __init__(
        self,
        title: str,
        on_select: Callable[[str], object],
        description: str,
        allows_directories: bool = False,
    ) -> None:
        self._on_select = on_select
        self._description = description
        self._allows_directories = allows_directories
        super().__init__(title, ())

    def filter_items(self, text: str) -> Sequence[PickerItem]:
        directory, name_prefix = os.path.split(text)
        names: list[tuple[bool, str]] = []
        with suppress(OSError, ValueError), os.scandir(expand_path(directory)) as entries:
            names = [(not entry.is_dir(), entry.name) for entry in entries]
        names = [(False, ".."), *sorted(names)]
        matches = [
            (is_file, name)
            for is_file, name in names
            if name.lower().startswith(name_prefix.lower())
            and (name_prefix or name == ".." or name[0] != ".")
        ]
        matches.sort(key=lambda entry: entry[1] != name_prefix)
        directory_prefix = text[: len(text) - len(name_prefix)]
        items = [
            PickerItem(name, partial(self._on_select, directory_prefix + name), self._description)
            if is_file
            else PickerItem(
                name + os.sep,
                partial(self._enter_directory, directory_prefix + name + os.sep),
                self._description,
            )
            for is_file, name in matches
        ]
        if self._allows_directories and not name_prefix:
            items.insert(
                0,
                PickerItem(
                    _("(this directory)"), partial(self._on_select, text or "."), self._description
                ),
            )
        return items or [PickerItem(text, partial(self._on_select, text), self._description)]

    def handle_paste(self, text: str) -> Dialog | None:
        """Strip the quotes that terminals add around a dropped file's path."""
        return super().handle_paste(re.sub(r"""^(['"])(.+)\1\s*$""", r"\2", text))

    def _enter_directory(self, directory: str) -> Dialog:
        self._text_input = TextInput(directory)
        self._refresh()
        return self

    def get_key_hints(self) -> KeyHints:
        keys = [(_("up down"), _("choose")), ("a-z", _("type a path"))]
        return [*keys, ("enter", _("open")), ("esc", _("cancel"))]


def parse_typed_path(text: str) -> Path:
    """Return `text` as a path. Raise ConvscopeError if it is blank or not printable."""
    if not text.strip() or not text.isprintable():
        raise ConvscopeError(_("Type a name for the file."))
    return expand_path(text.strip())


def confirm_overwrite(
    path: Path, write: Callable[[Path], object], is_open_file: bool = False
) -> Dialog:
    """Return a dialog that calls `write(path)` if the user confirms.

    `is_open_file` means that `path` is the open file, and that it has changed on disk.
    """
    question = (
        _("{path} has changed since it was opened. Overwrite it?")
        if is_open_file
        else _("{path} exists already. Overwrite it?")
    )
    return ConfirmDialog(_("Overwrite"), question.format(path=path), partial(write, path))
