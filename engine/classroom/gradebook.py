"""Writing a gradebook as CSV, escaped so that spreadsheets keep its text as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from convscope.engine.files.disk import atomic_write, prefix_errors_with_path

# Text that Excel would parse as a formula, a number, a date or a boolean.
_NEEDS_ESCAPE = re.compile(
    r"[\W\d]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d",
    re.IGNORECASE,
)


def _escape_cell(value: str | int) -> str | int:
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPE.match(value) else value


def write_gradebook(rows: Iterable[Sequence[str | int]], path: Path) -> None:
    text = io.StringIO()
    # Quoting protects names in locales where Excel also splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_escape_cell, row) for row in rows)
    with prefix_errors_with_path(path), atomic_write(path) as file:
        file.write(text.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the BOM
