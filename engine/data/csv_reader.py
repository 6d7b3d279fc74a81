"""Reader for CSV datasets with one flattened image per row, as on Kaggle."""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    AmbiguousInputError,
    ConvscopeError,
    format_name_list,
    quote_text,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import is_number, normalize_to_ascii
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files.disk import (
    NUMERIC_ENCODINGS,
    UNICODE_ENCODINGS,
    build_encoding_error,
    check_byte_limit,
    decode_bytes,
)
from convscope.engine.files.grid_expression import is_total

CsvRow = tuple[int, list[str]]  # line number and fields

LABEL_NAMES = {*"label labels class target y digit category 标签 標籤 类别 類別".split()}
_INDEX_NAMES = {"", "id", "index", "unnamed: 0"}
_MAX_TITLE_ROWS = 8  # above the header
_MAX_INFERRED_CLASSES = 100  # for a label column that is detected from its values


def read_csv_dataset(
    path: Path, options: DataOptions, notify: Notify, progress: ReportProgress
) -> tuple[Array, Array]:
    """Return the flattened images, (N, pixels), and their labels as (N,) strings."""
    check_byte_limit(path.stat().st_size, limits.MAX_DATASET_BYTES)
    data = path.read_bytes()
    encoding = decode_bytes(data, NUMERIC_ENCODINGS).encoding
    try:
        header, rows = _split_header(_parse_rows(data, encoding, progress), notify)
        first_rows = list(islice(rows, _MAX_TITLE_ROWS))
        if not first_rows:
            raise ConvscopeError(_("There are no numbers in it."))
        names = [cell.strip().lower() for cell in header]
        has_unreadable_names = encoding not in UNICODE_ENCODINGS and not "".join(names).isascii()
        if has_unreadable_names and not options.label and LABEL_NAMES.isdisjoint(names):
            raise build_encoding_error()
        label_column = _find_label_column(names, options.label)
        metadata_columns = [
            column
            for column in range(len(names))
            if column != label_column
            and _is_metadata_column(column, names, first_rows, label_column)
        ]
        columns = [
            column
            for column in range(len(names or first_rows[0][1]))
            if column not in metadata_columns
        ]
        # Without a header, the first or last column may hold the labels. Keep both as text.
        text_columns = [columns[0], columns[-1]] if label_column is None else [label_column]
        table = _RowAccumulator(
            len(columns) + len(metadata_columns), text_columns, metadata_columns
        )
        for line, cells in chain(first_rows, rows):
            if cells != header:  # concatenated files repeat the header
                table.add_row(line, cells)
    except csv.Error as error:
        raise ConvscopeError(_("It is not a table: {error}.").format(error=error)) from None
    if encoding not in UNICODE_ENCODINGS and not all(
        "".join(texts).isascii() for texts in table.texts
    ):
        raise build_encoding_error()
    if metadata_columns:
        message = _("These columns contain no pixels, and were skipped: {names}.")
        notify(
            message.format(
                names=format_name_list(
                    [header[column].strip() or column + 1 for column in metadata_columns]
                )
            )
        )
    if table.ends_with_totals():
        notify(_("Line {line} contains totals, and was skipped.").format(line=table.lines[-1]))
        table.drop_last_row()
    if label_column is None:
        return table.split_label_column(options.label, notify)
    pixels = _sort_pixel_columns(
        np.stack(table.pixels),
        [names[column] for column in columns if column != label_column],
        notify,
    )
    return pixels, _validate_labels(table.lines, table.texts[0])


def _sort_pixel_columns(pixels: Array, names: list[str], notify: Notify) -> Array:
    """Sort columns by numeric suffix: alphabetical order puts pixel10 before pixel2."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})", name) for name in names]
    if not all(matches) or len({match[1] for match in matches if match}) > 1:
        return pixels
    order = np.argsort([int(match[2]) for match in matches if match], kind="stable")
    if (order == np.arange(len(order))).all():
        return pixels
    notify(_("The columns were sorted by the numbers in their names."))
    return pixels[:, order]


def _parse_rows(data: bytes, encoding: str, progress: ReportProgress) -> Iterator[CsvRow]:
    text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    first_lines = [line.lstrip("\ufeff") for line in islice(text, _MAX_TITLE_ROWS)]
    sample_line = next((line for line in reversed(first_lines) if line.strip()), "")
    # With any other delimiter, a comma is a decimal separator.
    reader = csv.reader(
        chain(first_lines, text),
        delimiter=next(
            (delimiter for delimiter in "\t;|" if sample_line.count(delimiter) > 2), ","
        ),
    )
    for cells in reader:
        if reader.line_num % 500 == 0:
            progress(text.buffer.tell() / len(data))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and not cells[0].startswith(("# ", "sep=", "```")):
            yield reader.line_num, cells


def _split_header(rows: Iterator[CsvRow], notify: Notify) -> tuple[list[str], Iterator[CsvRow]]:
    """Return the column names (empty if there is no header) and the data rows."""
    first_rows = list(islice(rows, _MAX_TITLE_ROWS))
    while len(first_rows) > 1 and _is_title(first_rows[0][1], first_rows[-1][1]):
        notify(_("Line {line} was skipped as a header.").format(line=first_rows.pop(0)[0]))
    line, first = first_rows[0] if first_rows else (0, [])
    numbers = [cell.strip() for cell in first if is_number(cell)]
    if len(numbers) > 3 and any(
        numbers == list(map(str, range(start, start + len(numbers)))) for start in (0, 1)
    ):
        notify(_("Line {line} only numbers the columns, and was skipped.").format(line=line))
    elif len(numbers) >= len(first) - 1 and not LABEL_NAMES & {
        text.strip().lower() for text in first
    }:
        return [], chain(first_rows, rows)
    return first, chain(first_rows[1:], rows)


def _is_title(cells: list[str], data_cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    is_header = bool(LABEL_NAMES & {cell.strip().lower() for cell in cells}) and len(filled) > 1
    return 2 * len(filled) < len(data_cells) and not (is_header or is_number(filled[0]))


def _is_metadata_column(
    column: int, names: list[str], first_rows: list[CsvRow], label_column: int | None
) -> bool:
    """Whether `column` is an index, or text such as a file name, near either end of the row."""
    if column < 3 and names[column] in _INDEX_NAMES:
        return True
    if label_column is None or 3 <= column < len(names) - 3:
        return False
    return not any(
        is_number(cell) for _line, cells in first_rows for cell in cells[column : column + 1]
    )


def _find_label_column(names: list[str], requested: str | None) -> int | None:
    if requested in ("first", "last") and requested not in names:
        return None
    matches = [
        column
        for column, name in enumerate(names)
        if name in ([requested] if requested else LABEL_NAMES)
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        message = _("several columns could contain the labels: {names}.")
        raise AmbiguousInputError(
            message.format(names=format_name_list([names[column] for column in matches])),
            "label",
            names[matches[0]],
        )
    if not requested and len(names) > 3 and math.isqrt(len(names)) ** 2 == len(names):
        raise ConvscopeError(_("it has no labels: all of its columns are pixels."))
    if requested or not all(is_number(name) or name in _INDEX_NAMES for name in names):
        message = _(
            "it has no column named {name}. Select the label column by its name, or as first or "
            "last."
        )
        raise AmbiguousInputError(message.format(name=requested or "label"), "label", "first")
    return None


class _RowAccumulator:
    """Accumulates rows: candidate label columns as text, and pixel columns as numbers."""

    def __init__(self, width: int, text_columns: list[int], skipped: list[int]) -> None:
        self._column_count = width
        self._text_columns = text_columns
        self._non_pixel_columns = sorted({*text_columns, *skipped}, reverse=True)
        self._first_cell = ""
        self.lines: list[int] = []
        self.pixels: list[Array] = []
        self.texts: list[list[str]] = [[] for _column in text_columns]

    def add_row(self, line: int, cells: list[str]) -> None:
        if len(cells) != self._column_count:
            message = _(
                "line {line} has {count:,} columns, but the lines above it have {expected:,}."
            )
            raise ConvscopeError(
                message.format(line=line, count=len(cells), expected=self._column_count)
            )
        self.lines.append(line)
        self._first_cell = cells[0]
        for texts, column in zip(self.texts, self._text_columns, strict=True):
            texts.append(cells[column])
        for column in self._non_pixel_columns:
            del cells[column]
        self.pixels.append(_parse_pixels(cells, [line]))

    def ends_with_totals(self) -> bool:
        """Whether the last row is labeled as a total, or is the sum of the other rows."""
        label = self.texts[0][-1]
        if len(self.lines) < 4:
            return False
        if is_total(self._first_cell) or is_total(label):
            return label not in self.texts[0][:-1]
        is_largest = self.pixels[-1].sum() > 2 * max(row.sum() for row in self.pixels[:100][:-1])
        return bool(is_largest) and np.allclose(
            np.sum(self.pixels[:-1], 0, float), self.pixels[-1], 1e-3
        )

    def drop_last_row(self) -> None:
        del self.lines[-1], self.pixels[-1]
        for texts in self.texts:
            texts.pop()

    def split_label_column(self, end: str | None, notify: Notify) -> tuple[Array, Array]:
        """Return (pixels, labels), with labels from the "first" or "last" column, detected if `end`
        is None. The column at the other end is a pixel.
        """
        middle = np.stack(self.pixels)
        first, last = self.texts
        if not middle.size:
            raise ConvscopeError(_("There are no numbers in it."))
        if end is None:
            can_be_first = _is_label_candidate(first, middle[:, 0])
            can_be_last = _is_label_candidate(last, middle[:, -1])
            is_only_last_constant = len(set(last)) == 1 and len(set(first)) > 1
            if can_be_first == can_be_last and not is_only_last_constant:
                message = _(
                    "it has no header, and the labels could be its first column or its last."
                )
                raise AmbiguousInputError(message, "label", "first")
            end = "last" if can_be_last else "first"
            notify(
                _("The labels were taken from the last column.")
                if can_be_last
                else _("The labels were taken from the first column.")
            )
        if end == "first":
            pixels = np.column_stack([middle, _parse_pixels(last, self.lines)])
            return pixels, _validate_labels(self.lines, first)
        pixels = np.column_stack([_parse_pixels(first, self.lines), middle])
        return pixels, _validate_labels(self.lines, last)


def _parse_pixels(cells: list[str], lines: list[int]) -> Array:
    """Parse one row or column. Returns uint8 if possible, a quarter of float32's memory."""
    try:
        values = np.array(cells, np.float32)
    except ValueError:
        cells = [normalize_to_ascii(cell).strip() for cell in cells]
        commas = [cell for cell in cells if "," in cell]
        may_be_thousands = all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for cell in commas)
        for index, cell in enumerate(cells):
            if not is_number(cell) or "/" in cell or ("," in cell and may_be_thousands):
                message = _("line {line} has {text} for a pixel, which is not a number.")
                line = lines[min(index, len(lines) - 1)]
                raise ConvscopeError(message.format(line=line, text=quote_text(cell))) from None
        values = np.array([cell.replace(",", ".") for cell in cells], np.float32)
    is_bytes = ((values >= 0) & (values <= 255) & (values == values.round())).all()
    return values.astype(np.uint8) if is_bytes else values


def _is_label_candidate(column: list[str], adjacent_pixels: Array) -> bool:
    """Whether `column` holds words or a few distinct integers.

    A corner pixel, by contrast, is nearly constant or correlates with the adjacent pixel.
    """
    unique_values, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
    is_word = np.array([not is_number(text) for text in unique_values.tolist()])
    if 2 * counts[is_word].sum() > len(column):
        return True
    values = np.array(
        [
            0 if word else float(normalize_to_ascii(value).replace(",", ".").partition("/")[0])
            for value, word in zip(unique_values, is_word, strict=True)
        ]
    )
    if (values % 1).any() or len(values) > min(len(column) / 2, _MAX_INFERRED_CLASSES):
        return False
    if counts.max() > 0.9 * len(column):
        return False
    with np.errstate(all="ignore"):
        return not np.corrcoef(values[indices], adjacent_pixels)[0, 1] > 0.6


def _validate_labels(lines: list[int], labels: list[str]) -> Array:
    """Return the labels as an array. Rejects blanks, and a stray word among numeric labels."""
    is_numeric = {label: is_number(label) for label in set(labels)}
    is_mostly_numeric = 10 * sum(map(is_numeric.__getitem__, labels)) > 9 * len(labels)
    for line, label in zip(lines, labels, strict=True):
        if not label.strip() or (is_mostly_numeric and not is_numeric[label]):
            message = _("line {line} has {label} for its label. Give it a class like the others.")
            raise ConvscopeError(message.format(line=line, label=quote_text(label)))
    return np.array([label[:200] for label in labels])
