"""Checks in advance that a directory is writable."""

import os
import tempfile
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _


def check_directory_writable(directory: Path, target: Path) -> None:
    """Raise a `ConvscopeError` that names `target` unless a file can be written in `directory`.

    It writes a temporary file, since `os.access` detects neither a full disk nor a quota.
    """
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(b"\0")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        message = _("{path} cannot be written: {reason}.")
        reason = _(error.strerror or str(error))
        raise ConvscopeError(message.format(path=target, reason=reason)) from None


def check_file_writable(path: Path) -> None:
    """Raise a `ConvscopeError` unless `path` can be created or replaced."""
    check_directory_writable(Path(os.path.realpath(path)).parent, path)
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        message = _("{path} cannot be written: it is read-only, or is not a regular file.")
        raise ConvscopeError(message.format(path=path))
