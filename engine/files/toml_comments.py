"""Preserves a hand-written scene file's comments and formatting when it is overwritten."""

import re
from collections import Counter
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from typing import Any

import numpy as np

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.files.toml_text import GridPlaceholders, normalize_whitespace, parse_toml
from convscope.engine.graph.notation import parse_network

_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' r"'''.*?'{3,5}|'[^'\n]*+'|" r'"(?:\\.|[^"\\\n])*+"|(#[^\n]*+)',
    re.DOTALL,
)
_TABLE_COMMENT = re.compile(r"^(\[weights\.\d+\])[ \t]*+#([^\n]*+)", re.MULTILINE)
_GRID = re.compile(
    r"^([ \t]*+[\w.]*?(?:input|weight|bias)[ \t]*+=[ \t]*+)"
    r"(\[(?:(?:[-+\d.,eE_\s\[]++|#[^\n]*+)*+\])++)",
    re.MULTILINE,
)
_MIN_PLACEHOLDER_LENGTH = 1900  # characters; tomlkit takes seconds to parse an image
_DEFAULTS = {"format": 1, "seed": 0}


def merge_comments(original: str, generated: str) -> str:
    """Return `original` updated to the values in `generated`, both TOML text.

    A comment whose key was removed moves to the end.
    """
    original = _TABLE_COMMENT.sub(_strip_generated_comment, normalize_whitespace(original))
    comments = _count_comments(original)
    if not comments:
        return generated
    import tomlkit

    placeholders = GridPlaceholders(_GRID, _select_long_grid)
    old_text = placeholders.insert(original)
    new_text = placeholders.insert(generated)
    old_values = parse_toml(old_text)
    new_values = parse_toml(new_text)
    if "network" not in old_values:
        return generated
    document = tomlkit.parse(old_text)
    _update_table(document, old_values, new_values, tomlkit.parse(new_text))
    text = document.as_string().rstrip("\n") + "\n"
    if not _matches_document(text, new_values):  # tomlkit can misplace a table among dotted keys
        text = new_text
    text = placeholders.restore_text(text)
    return text + "".join(
        f"{comment}\n" for comment in (comments - _count_comments(text)).elements()
    )


def _count_comments(text: str) -> Counter[str]:
    return Counter(comment.rstrip() for comment in _STRING_OR_COMMENT.findall(text) if comment)


def _strip_generated_comment(match: re.Match[str]) -> str:
    """Remove the generated layer description after a table header, which may be stale."""
    with suppress(ConvscopeError):
        if " | ".join(map(str, parse_network(match[2]))) == match[2].strip():
            return match[1]
    return match[0]


def _select_long_grid(text: str) -> str | None:
    """Return `text` if it is a complete array that is too long for tomlkit, or else None."""
    numbers = re.sub(r"#[^\n]*+", "", text)
    is_complete = numbers.count("[") == numbers.count("]")
    return text if is_complete and len(text) >= _MIN_PLACEHOLDER_LENGTH else None


def _update_table(
    table: MutableMapping[str, Any],
    old_values: dict[str, Any],
    new_values: dict[str, Any],
    formatted: Any,
) -> None:
    """Assign only the changed values to `table`, taking their formatting from `formatted`."""
    for key in old_values.keys() - new_values.keys():
        del table[key]
    for key, value in new_values.items():
        old = old_values.get(key, _DEFAULTS.get(key))
        if isinstance(old, dict) and isinstance(value, dict):
            _update_table(table[key], old, value, formatted[key])
        elif key == "network" and _is_same_network(old, value):
            continue
        elif _is_same_grid_size(old, value):
            for (row, index), number in zip(
                _iterate_elements(table[key]), np.ravel(value).tolist(), strict=True
            ):
                if row[index] != number:
                    row[index] = int(number) if number % 1 == 0 and abs(number) < 2**53 else number
        elif old != value:
            is_inline = type(table).__name__ == "InlineTable"
            table[key] = value if is_inline else formatted[key]


def _matches_document(text: str, expected: dict[str, Any]) -> bool:
    def is_same(key: str, actual_value: Any, expected_value: Any) -> bool:
        if isinstance(actual_value, dict) and isinstance(expected_value, dict):
            return all(
                is_same(
                    child_key,
                    actual_value.get(child_key, _DEFAULTS.get(child_key)),
                    expected_value.get(child_key),
                )
                for child_key in actual_value | expected_value
            )
        if _is_same_grid_size(actual_value, expected_value):
            return bool((np.ravel(actual_value) == np.ravel(expected_value)).all())
        return (
            _is_same_network(actual_value, expected_value)
            if key == "network"
            else bool(actual_value == expected_value)
        )

    with suppress(ConvscopeError):
        return is_same("", parse_toml(text), expected)
    return False


def _is_same_network(old: object, new: str) -> bool:
    with suppress(ConvscopeError):
        return isinstance(old, str) and parse_network(old) == parse_network(new)
    return False


def _is_same_grid_size(old: object, new: object) -> bool:
    """Whether both are numeric arrays of equal shape, ignoring leading axes of size 1."""
    if not isinstance(old, list) or not isinstance(new, list):
        return False
    with suppress(ValueError):
        old_array, new_array = np.array(old), np.array(new)
        are_numbers = old_array.dtype.kind in "if" and new_array.dtype.kind in "if"
        return (
            are_numbers
            and (1,) * 6 + old_array.shape
            == (1,) * (6 + old_array.ndim - new_array.ndim) + new_array.shape
        )
    return False


def _iterate_elements(grid: Any) -> Iterator[tuple[Any, int]]:
    for index, item in enumerate(grid):
        if isinstance(item, list):
            yield from _iterate_elements(item)
        else:
            yield grid, index
