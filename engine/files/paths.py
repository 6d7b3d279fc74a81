"""Convert the names that a user types to paths."""

import os
from collections.abc import Iterable
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError, quote_text, suggest_choice
from convscope.engine.core.i18n import _
from convscope.engine.files.inputs import STANDARD_INPUT


def expand_path(name: str | Path) -> Path:
    """Return `name` as a path, with a leading `~` expanded."""
    # Path.expanduser raises for an unknown ~user.
    return Path(os.path.expanduser(name))  # noqa: PTH111


def get_toml_path(name: str | Path) -> Path | None:
    """Return the expanded path if `name` has the suffix of a scene or lesson file, else None."""
    path = expand_path(name)
    return path if path.suffix.lower() == ".toml" else None


def require_existing_path(name: str | Path, preset_names: Iterable[str] = ()) -> Path:
    """Return the expanded path of an existing file or directory, or `-` for standard input.

    Otherwise raise ConvscopeError, which for a bare word suggests the closest of `preset_names`.
    """
    path = expand_path(name)
    if path == STANDARD_INPUT or os.access(path, os.F_OK):
        return path
    if path.suffix or len(path.parts) > 1:
        raise ConvscopeError(_("{path}: there is no such file. Check the name.").format(path=path))
    message = _("{name} is neither a file nor built in. {advice}")
    hint = suggest_choice(str(name), dict.fromkeys(preset_names))
    raise ConvscopeError(message.format(name=quote_text(name), advice=hint))
