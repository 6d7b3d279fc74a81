"""Diagnostics, confirmation prompts and progress bars, all on standard error."""

import argparse
import errno
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.text import sanitize_text
from convscope.tui.state.preferences import Preferences

_PROGRESS_BAR_WIDTH = 24  # characters


def require_confirmation(question: str, error_message: str, force: bool) -> None:
    """Return if `force` is set or the user confirms `question`, and raise otherwise.

    Without a terminal there is no prompt, and the ConvscopeError has `error_message`.
    """
    if force:
        return
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise ConvscopeError(error_message)
    _write_stderr(f"{sanitize_text(question)} [y/N] ")
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise ConvscopeError(_("Nothing was changed."))


def confirm_overwrite(paths: Iterable[Path], force: bool) -> None:
    """Require confirmation, or `force`, for each of `paths` that exists."""
    for path in filter(os.path.lexists, paths):
        question = _("{path} exists already. Overwrite it?")
        error_message = _(
            "{path} exists already. Choose another name, or add --force to replace it."
        )
        require_confirmation(question.format(path=path), error_message.format(path=path), force)


def print_diagnostic(message: str, code_lines: Iterable[str] = ()) -> None:
    """Print `message`, and then `code_lines` with no prefix, so that they can be pasted."""
    for line in (f"convscope: {message}", *code_lines):
        _write_stderr(f"{sanitize_text(line)}\n")


def _write_stderr(text: str) -> None:
    """Write `text` if possible. Unwritable diagnostics must never abort a command."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        _redirect_to_devnull(sys.stderr)


def discard_stdout_after_hangup() -> None:
    """Redirect standard output to the null device if it is a terminal that has hung up."""
    if sys.stdout is None:
        return
    try:
        os.write(sys.stdout.fileno(), b"")
    except OSError as error:
        if error.errno == errno.EIO:
            _redirect_to_devnull(sys.stdout)


def _redirect_to_devnull(stream: TextIO) -> None:
    """Otherwise Python fails to flush the buffer of `stream` at exit, and returns status 120."""
    with suppress(OSError), open(os.devnull, "wb") as devnull:  # noqa: PTH123
        os.dup2(devnull.fileno(), stream.fileno())


def load_preferences(options: argparse.Namespace) -> Preferences:
    return Preferences.load(options.colors, options.theme, options.ascii, options.pixels)


def is_stderr_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty()


@contextmanager
def open_progress_bar() -> Iterator[Callable[[float, Callable[[], str]], None]]:
    """Yield `update(fraction, describe)`, which draws a bar if stderr is a terminal."""
    is_visible = is_stderr_terminal()
    last_update_time = 0.0

    def update_progress(fraction: float, describe: Callable[[], str]) -> None:
        nonlocal last_update_time
        if is_visible and time.monotonic() - last_update_time > 0.1:
            last_update_time = time.monotonic()
            bar = ("#" * round(fraction * _PROGRESS_BAR_WIDTH)).ljust(_PROGRESS_BAR_WIDTH, ".")
            _write_stderr(f"\r[{bar}] {describe()}\x1b[K")

    try:
        yield update_progress
    finally:
        if last_update_time:
            _write_stderr("\r\x1b[K")
