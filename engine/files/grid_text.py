"""Parses grids of numbers from CSV, spreadsheets, and text pasted from other tools."""

import csv
import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import is_number, normalize_to_ascii, parse_number
from convscope.engine.core.reporting import Notify
from convscope.engine.files.grid_expression import (
    build_unrecognized_text_error,
    evaluate_grid_expression,
    is_total,
    normalize_brackets,
    skip_heading,
    strip_prompts,
)

TextRow = tuple[int, list[str]]  # 1-based row number and cells

_BRACKETS = str.maketrans("【】「」", "[][]", "\ufeff\u200b")
# A Big5 title that is decoded as GB18030 has private-use and box-drawing characters for letters.
_LETTER = r"(?:[^\W\d_]|[\ue000-\uf8ff\u2500-\u257f])"
_WORD = re.compile(rf"(?!(?:nan|inf|infinity|n/?a|null|none)$)[(\[]?{_LETTER}", re.IGNORECASE)
_INDEX_HEADERS = ("", "index", "unnamed: 0")  # headers of an index column
_FACTOR_LINE = re.compile(r"^ *+([-+(]*+\d[^\n*,;\t]{0,40})\* *$", re.MULTILINE)  # as MATLAB prints
_COMMENT = r"#.*|(?<=[\s;])%(?! *[\d(]).*"  # Python's and MATLAB's; % 2 is a remainder
_COMMENT_PLACEHOLDER = "\f"  # whitespace that tells a removed comment from an empty value
# As in `signal 0.5` or `x=3`, but not `ch1`.
_TRAILING_NUMBER = re.compile(r"(?:[\s=:,;][-+]?\d+\.?|\.\d+)(?:[eE][-+]?\d+)?$")
_GRID_START = re.compile(r"(?<!\w)\[\s*+[-+.\d\[]")


def parse_grid(text: str, notify: Notify = lambda note: None) -> Array:
    """Return a float array of two or more axes. Skipped text and applied factors are reported to
    `notify`.
    """
    if "\0" in text:
        raise ConvscopeError(
            _("it is neither text nor a supported image format. Save it as CSV, .npy, PNG or JPEG.")
        )
    text = re.sub(
        r"\r\r\n|\r\n?",
        "\n",
        text if text.isascii() else normalize_to_ascii(text).translate(_BRACKETS),
    )
    text = re.sub(
        r"(?m)^ *+(#(?![A-Z]{1,5}[/!?]).*|sep=.|```.*)$",
        _COMMENT_PLACEHOLDER,
        normalize_brackets(strip_prompts(text)),
    )
    if (start := _GRID_START.search(text)) and not _ends_as_table(text):
        before = text[: start.start()]
        code = re.sub(_COMMENT, "", text[start.start() :])
        end = code.rfind("]") + 1 or len(code)
        body, after = code[:end], code[end:]
        return evaluate_grid_expression(
            _parse_bracketed(body), before, after, body.count("[") > 1, notify
        )
    factor = _FACTOR_LINE.search(text)
    if factor is None:
        return _parse_table(text, notify)
    before = text[: factor.end()]
    body = "\n" * before.count("\n") + text[factor.end() :]  # blank lines keep the row numbers
    return evaluate_grid_expression(_parse_table(body, notify), before, "", False, notify)


def _ends_as_table(text: str) -> bool:
    """Whether the last line is a table row, so that earlier brackets belong to a title."""
    last_line = text.rstrip().rpartition("\n")[2].strip()
    return bool(re.match(r"[^*/\[\]()=]*\d[^\[\]()=]*$", last_line[:80])) and "]" not in last_line


def _parse_table(text: str, notify: Notify) -> Array:
    all_rows, are_lines = _split_rows(text)
    rows, first_column = _strip_headings(all_rows, notify)
    if are_lines and rows and all(len(cells) == 1 for _number, cells in rows):
        has_index = sum(map(bool, all_rows[-1][1])) > 1
        if not has_index:
            rows = _restore_empty_values(text.split("\n"), rows, all_rows)
    gaps = [index for index in range(1, len(rows)) if rows[index][0] > rows[index - 1][0] + 1]
    if gaps and gaps[0] > 1 and [*gaps, len(rows)] == list(range(gaps[0], len(rows) + 1, gaps[0])):
        note = _("Its {count} blocks were read as one matrix. For channels, use .npy or [[[ ]]].")
        notify(note.format(count=len(gaps) + 1))
    return _parse_numbers(rows, are_lines, first_column)


def _restore_empty_values(
    lines: list[str], rows: list[TextRow], all_rows: list[TextRow]
) -> list[TextRow]:
    """Return a single column's `rows`, with an empty cell for each line that lacks its value.

    Dropping such a line would shift every later sample of a signal. For the same reason, a heading
    that ends in a number raises ConvscopeError. `all_rows` includes the headings.
    """
    first_number = rows[0][0]
    heading_number = max(
        (number for number, _cells in all_rows if number < first_number), default=0
    )
    if heading_number:
        heading = lines[heading_number - 1].strip(' \t,;"')
        if _TRAILING_NUMBER.search(heading[-80:]):
            message = _(
                "Line {line} could be a header or a value: {text}. Make it all text or all numbers."
            )
            raise ConvscopeError(message.format(line=heading_number, text=quote_text(heading)))
        if not heading.endswith(("=", ":")):  # MATLAB prints a blank line after `x =`
            first_number = heading_number + 1
    cells_by_number = dict(rows)
    return [
        (number, cells_by_number.get(number, [""]))
        for number, line in enumerate(lines, 1)
        if (number > heading_number and line.strip() == '""')  # as pandas writes NaN
        or (first_number <= number <= rows[-1][0] and line != _COMMENT_PLACEHOLDER)
    ]


def _parse_bracketed(body: str) -> Array:
    """Parse nested lists in Python, NumPy, PyTorch or MATLAB syntax."""
    if index := re.search(r"\]\s*+\][\s)]*+(\[[^\[\]]*+\])$", body):
        raise build_unrecognized_text_error(index[1])
    if body.count("[") != body.count("]"):
        raise ConvscopeError(_("The array's brackets do not match. Copy all of it."))
    if body.count("[") == 1 and (";" in body or "\n" in body):
        return _parse_numbers(
            list(enumerate(filter(None, map(_split_cells, re.split("[;\n]", body))), 1))
        )
    # The number of opening brackets before a row marks the start of a channel or filter.
    matches = re.findall(r"((?:\[\s*)*)([^\[\]]*)", body)
    rows = [
        (opening.count("["), cells) for opening, part in matches if (cells := _split_cells(part))
    ]
    grid = _parse_numbers(
        [(row_number, cells) for row_number, (_open_count, cells) in enumerate(rows, 1)]
    )
    open_counts = [count for count, _cells in rows]
    ragged_error = ConvscopeError(_("The array is ragged: its blocks have different sizes."))
    if not open_counts[0]:  # the first numbers follow an empty list
        raise ragged_error
    counts = [
        sum(count >= depth for count in open_counts)
        for depth in range(min(open_counts[0], 7), 0, -1)
    ]
    for depth, count in enumerate(reversed(counts), 1):
        starts = [index for index, brackets in enumerate(open_counts) if brackets >= depth]
        if starts != list(range(0, len(rows), len(rows) // count)) or len(rows) % count:
            raise ragged_error
    sizes = [inner // outer for outer, inner in zip([1, *counts], counts, strict=False)]
    return grid.reshape(*(sizes[1:] if sizes[0] == 1 and sizes[1:] else sizes), -1)


def _split_cells(text: str) -> list[str]:
    return re.sub(r"[\[\],]", " ", text).split()


def _split_rows(text: str) -> tuple[list[TextRow], bool]:
    """Return the cells of each non-empty row, and whether each row is a line of `text`."""
    lines = [
        (line_number, line)
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;"' + _COMMENT_PLACEHOLDER)
    ]
    if not lines:
        raise ConvscopeError(_("There are no numbers in it."))
    if len(lines) > limits.MAX_LONG_TABLE_ELEMENTS:
        raise limits.create_array_size_error()
    last_line = lines[-1][1].strip()
    if (
        len(lines) == 1
        and "\t" not in last_line
        and re.search(r"\s/\s|\d[\s,]+[-+.\d]+ *;", last_line)
    ):
        if re.fullmatch(r"([-+]?\d+,\d+;)+[-+]?\d+,\d+", last_line):
            raise ConvscopeError(
                _(
                    "{text} could be one row with decimal commas, or rows of two numbers. "
                    "Use decimal points, or put the rows in [ ]."
                ).format(text=quote_text(last_line))
            )
        rows = (
            re.split(r"\s/\s", last_line.replace(";", " "))
            if " / " in last_line
            else last_line.split(";")
        )
        return list(enumerate(filter(None, map(_split_cells, rows)), 1)), False
    if (
        "\t" not in last_line
        and re.search(r"\d,? +[-+.\d]", last_line)
        and ";" not in last_line.rstrip(";")
    ):
        lines = [
            (line_number, line.rstrip("; ")) for line_number, line in lines
        ]  # MATLAB ends its rows with ;
        last_line = lines[-1][1].strip()
    delimiter = next((candidate for candidate in "\t;|," if candidate in last_line), " ")
    if delimiter == " " or (delimiter == "," and re.search(r"\d,\d+ +[-+\d]", last_line)):
        return [(line_number, line.replace('"', "").split()) for line_number, line in lines], True
    try:
        table = [
            (
                line_number,
                [
                    cell.strip()
                    for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                ],
            )
            for line_number, line in lines
        ]
    except csv.Error as error:
        raise ConvscopeError(_("It is not a table: {error}.").format(error=error)) from None
    return table, True


def _is_heading(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip("-: ")]
    if not filled:
        return "--" in "".join(cells)  # a horizontal rule, not a minus sign
    return any(map(_has_word, filled)) and not any(map(is_number, filled))


def _has_word(cell: str) -> bool:
    return any(map(_WORD.match, cell.split()))


def _is_index_sequence(cells: list[str]) -> bool:
    return any(cells == [str(n + first) for n in range(len(cells))] for first in (0, 1))


def _strip_headings(rows: list[TextRow], notify: Notify) -> tuple[list[TextRow], int]:
    """Drop titles, column names, an index, and the empty columns around a table.

    Returns the remaining rows, and the number of their first column in the text, from 1.
    """
    rows = [(row_number, cells) for row_number, cells in rows if any(cells)]
    if not rows:
        return rows, 1
    header: list[str] = []
    while len(rows) > 1 and (_is_heading(rows[0][1]) or _is_title(rows)):
        (row_number, header), *rows = rows
        skip_heading(" ".join(header), row_number, notify)
    if len(rows) > 2 and is_total(rows[-1][1][0]):
        notify(_("Line {line} contains totals, and was skipped.").format(line=rows.pop()[0]))
    start = min(_count_leading_blanks(cells) for _number, cells in rows)
    end = max(len(cells) - _count_leading_blanks(cells[::-1]) for _number, cells in rows)
    rows = [(row_number, cells[start:end]) for row_number, cells in rows]
    header = header[start:end]
    if len(rows) > 1 and _has_numeric_header(rows, notify):
        header = rows[0][1]
        rows = rows[1:]
    if _has_index(rows, header, notify):
        notify(_("The first column was skipped as an index."))
        return [(row_number, cells[1:]) for row_number, cells in rows], start + 2
    return rows, start + 1


def _count_leading_blanks(cells: list[str]) -> int:
    return next(index for index, cell in enumerate(cells) if cell)


def _has_numeric_header(rows: list[TextRow], notify: Notify) -> bool:
    """Whether the first row is the 0, 1, 2, ... header that pandas writes."""
    (row_number, first), *other_rows = rows
    index = [cells[0] for _number, cells in other_rows]
    if first[1:] and not is_number(first[0]) and _is_index_sequence(first[1:]):
        has_row_labels = _is_index_sequence(index) or all(map(_WORD.match, index))
        return has_row_labels and first[0].lower() in _INDEX_HEADERS
    if not _is_index_sequence(first) or first[0] != "0":
        return False
    if len(first) == len(other_rows[0][1]) - 1:
        return _is_index_sequence(index)
    if len(first) < 3:
        return False
    # The row could be data, so it is a header only if all rows below it are decimals.
    is_header = _are_all_decimals([cells for _number, cells in other_rows])
    if is_header:
        notify(_("Line {line} was skipped as a header.").format(line=row_number))
    else:
        note = _("Line {line} was read as data. If it only numbers the columns, remove it.")
        notify(note.format(line=row_number))
    return is_header


def _are_all_decimals(rows: list[list[str]]) -> bool:
    return all(re.search("[.,eE]", cell) for cells in rows for cell in cells)


def _has_index(rows: list[TextRow], header: list[str], notify: Notify) -> bool:
    labels = [cells[0] for _number, cells in rows]
    width = len(rows[0][1])
    if width == 1:
        return False
    if len(header) == width - 1 and (width > 2 or header == ["0"]) and _is_index_sequence(labels):
        return True
    if len(header) == width and header[0].lower() in _INDEX_HEADERS:
        return True
    if len(rows) > 2 and labels[0] == "0" and _is_index_sequence(labels):
        if _are_all_decimals([cells[1:] for _number, cells in rows]):
            return True
        notify(_("Column 1 was read as data. If it only numbers the rows, remove it."))
    return len(rows) > 1 and all(map(_WORD.match, labels))


def _is_title(rows: list[TextRow]) -> bool:
    """Whether the first row is a title with a number, such as `Filter 1`, split at spaces."""
    cells = rows[0][1]
    numbers = [is_number(cell.strip("[],;=")) for cell in cells]
    has_adjacent_numbers = any(a and b for a, b in pairwise(numbers))  # as in `k = 1 2 1`
    return (
        bool(_WORD.match(cells[0])) and len(cells) != len(rows[-1][1]) and not has_adjacent_numbers
    )


def _parse_numbers(rows: list[TextRow], are_lines: bool = False, first_column: int = 1) -> Array:
    """Return `rows` as a matrix. An error gives the invalid cell's position in the text.

    Args:
        rows: Each row's number and cells.
        are_lines: Whether the rows are the lines of a table, where a comma may be a decimal point.
        first_column: The number of each row's first cell.
    """
    if not rows:
        raise ConvscopeError(_("There are no numbers in it."))
    width = len(rows[0][1])
    if len(rows) * width > limits.MAX_TEXT_FILE_ELEMENTS:
        raise limits.create_array_size_error()

    def create_error(row_number: int, cell_index: int, reason: object) -> ConvscopeError:
        message = (
            _("Line {number}, column {column}: {reason}")
            if are_lines
            else _("Row {number}, column {column}: {reason}")
        )
        column = first_column + cell_index
        return ConvscopeError(message.format(number=row_number, column=column, reason=reason))

    value_by_text: dict[str, float] = {}
    for row_number, cells in rows:
        for cell in dict.fromkeys(cells):
            try:
                if cell not in value_by_text:
                    value_by_text[cell] = _parse_cell(cell, has_decimal_commas=are_lines)
            except ConvscopeError as error:
                raise create_error(row_number, cells.index(cell), error) from None
        if len(cells) != width:
            reason = _(
                "this row has {count} numbers, but the first has {expected}. "
                "Give every row the same length."
            ).format(count=len(cells), expected=width)
            raise create_error(row_number, min(len(cells), width), reason)
    if ambiguous_cell := _find_ambiguous_separator(value_by_text):
        row_number, cells = next(row for row in rows if ambiguous_cell in row[1])
        reason = _(
            "the separator in {text} could be for thousands or decimals. "
            "Write no thousands separators, and decimals with a point."
        ).format(text=quote_text(ambiguous_cell))
        raise create_error(row_number, cells.index(ambiguous_cell), reason)
    return np.array([[value_by_text[cell] for cell in cells] for _number, cells in rows])


def _parse_cell(cell: str, has_decimal_commas: bool) -> float:
    if not cell:
        raise ConvscopeError(_("the value is missing. Put a number there."))
    if "..." in cell:
        raise ConvscopeError(_("the printed array was truncated with '...'. Print it in full."))
    if has_decimal_commas and re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell):
        cell = cell.replace(",", ".")
    return parse_number(cell)


def _find_ambiguous_separator(cells: Collection[str]) -> str | None:
    """Return the first cell such as 1,234 whose separator the other `cells` do not explain."""
    comma_cells = [cell for cell in cells if "," in cell]
    match_thousands = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
    if all(map(match_thousands, comma_cells)):
        return next(iter(comma_cells), None)
    return next((cell for cell in cells if "." in cell and match_thousands(cell)), None)
