"""Parses hand-written TOML, with hints for common errors and a fast path for large arrays."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError, format_value
from convscope.engine.core.i18n import _

_LONG_GRID = re.compile(r"^((?:input|weight) *= *)(\[[-+\d.,e \n\[\]]{2000,}\])$", re.MULTILINE)
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){32}""")
_HINT_SEARCH_LENGTH = 20_000  # characters searched for the likely cause of an error


class GridPlaceholders[Grid]:
    """Keeps long arrays of numbers away from the TOML libraries, which are slow to parse them.

    Group 1 of `pattern` matches `key =` and group 2 the array. `decode` converts the array's text,
    or returns None to leave it in the document.
    """

    def __init__(self, pattern: re.Pattern[str], decode: Callable[[str], Grid | None]) -> None:
        self._pattern = pattern
        self._decode = decode
        self._prefix = os.urandom(8).hex()  # so that no string in the document equals a placeholder
        self._grids: dict[str, Grid] = {}

    def insert(self, text: str) -> str:
        """Return `text` with a placeholder string for each array. Line numbers do not change."""

        def replace_grid(match: re.Match[str]) -> str:
            grid = self._decode(match[2])
            if grid is None:
                return match[0]
            placeholder = f"{self._prefix}-{len(self._grids)}"
            self._grids[placeholder] = grid
            line_breaks = "\n" * match[2].count("\n")
            padding = f"\\{line_breaks}" if line_breaks else ""  # not part of the string's value
            return f'{match[1]}"""{placeholder}{padding}"""'

        return self._pattern.sub(replace_grid, text)

    def restore_text(self, text: str) -> str:
        """Return TOML `text` with each placeholder replaced by its decoded array, as a string."""
        pattern = rf'"+({self._prefix}-\d+)\\?\n*"+'
        return re.sub(pattern, lambda match: str(self._grids[match[1]]), text)

    def restore_values(self, value: Any) -> Any:
        """Return parsed TOML data with each placeholder replaced by its decoded array."""
        match value:
            case dict() if self._grids:
                return {key: self.restore_values(item) for key, item in value.items()}
            case [dict(), *_others]:
                return [self.restore_values(item) for item in value]
            case str():
                return self._grids.get(value, value)
        return value


def normalize_whitespace(text: str) -> str:
    """Convert line endings to LF, and no-break spaces to spaces."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def parse_toml(text: str) -> dict[str, Any]:
    """Return the parsed document, in which a long numeric array may be a NumPy array."""
    text = normalize_whitespace(text)
    try:
        return _load_document(text)
    except (ValueError, RecursionError) as error:
        message = _("it is not valid TOML: {error}.").format(error=error)
        prefix = text[:_HINT_SEARCH_LENGTH]
        if re.search("= *[“”‘’]", prefix):
            message += " " + _("Use straight quotes, and not curly ones.")
        elif re.search(r"= *+\{[^}\n]*+$", prefix, re.MULTILINE):
            message += " " + _("Write an inline table on one line.")
        elif "'\\'" in str(error):
            message += " " + _("Write a backslash twice, or leave it out.")
        raise ConvscopeError(message) from None


def _load_document(text: str) -> dict[str, Any]:
    placeholders = GridPlaceholders(_LONG_GRID, _decode_grid)
    text = placeholders.insert(text)
    if _DEEP_KEY.search(text):
        raise ValueError(_("a key has more than 32 parts"))
    document: dict[str, Any] = placeholders.restore_values(tomllib.loads(text))
    return document


def _decode_grid(text: str) -> Array | None:
    """json parses numbers twenty times faster than tomllib, but allows no trailing commas."""
    try:
        return np.array(json.loads(re.sub(r"(?<=[\]\d]),(?=\s*\])", "", text)), float)
    except ValueError, OverflowError:
        return None  # tomllib will parse it, or report the line of the error


def check_format(document: Mapping[str, Any], max_format: int) -> None:
    """Raise ConvscopeError unless the document's `format` is from 1 to `max_format`."""
    version = document.get("format", 1)
    if type(version) is not int or version < 1:
        raise ConvscopeError(
            _("format is {value}, but must be an integer such as 1, without quotes.").format(
                value=format_value(version)
            )
        )
    if version > max_format:
        raise ConvscopeError(
            _(
                "it has format {version}, from a newer convscope; this one reads format "
                "{supported}. Upgrade convscope to open it."
            ).format(version=version, supported=max_format)
        )
