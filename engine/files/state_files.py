"""Reads and writes convscope's own TOML state files, which only their owner can read."""

import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from convscope.engine.files.disk import (
    atomic_write,
    convert_parser_errors,
    prefix_errors_with_path,
    quarantine_corrupt_file,
)
from convscope.engine.files.toml_text import check_format


def read_state[State](
    path: Path, max_format: int, parse: Callable[[dict[str, Any]], State]
) -> State | None:
    """Return `parse(document)`, or None if `path` does not exist.

    Raises ConvscopeError for a corrupt file, which is renamed, and for a format above `max_format`,
    which is left unchanged.
    """
    with prefix_errors_with_path(path):
        if not path.exists():
            return None
        with convert_parser_errors(partial(quarantine_corrupt_file, path)):
            document = tomllib.loads(path.read_text("utf-8-sig"))
            check_format(document, max_format)
            return parse(document)


def write_state(document: Mapping[str, Any], path: Path) -> None:
    with prefix_errors_with_path(path), atomic_write(path, private=True) as file:
        tomli_w.dump(document, file)
