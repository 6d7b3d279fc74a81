"""Reads one CSV file whose rows name an image file and its label."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    AmbiguousInputError,
    ConvscopeError,
    format_name_list,
    quote_text,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import is_number, normalize_to_ascii, parse_number
from convscope.engine.data.csv_reader import LABEL_NAMES, CsvRow
from convscope.engine.data.image_index import ImageIndex
from convscope.engine.data.listing import has_image_suffix
from convscope.engine.data.raw_dataset import DataOptions, SplitType, detect_split_type
from convscope.engine.files.disk import read_text
from convscope.engine.graph.task_type import TaskType
from convscope.engine.training.class_mapping import normalize_class_name, parse_class_number

_DELIMITERS = "\t;,|"
_SAMPLE_ROW_COUNT = 300  # rows that decide the delimiter and the file column
_FILE_HEADER = re.compile(r"file|path|image|img|photo|picture|文件|檔|图|圖")
_LABEL_HEADER = re.compile(
    r"(label|class|category|target)[ _]?(s|es|id|idx|index|name)?|breed|species|diagnosis|tags"
)
_ID_HEADER = re.compile(r"|id|index|unnamed: 0")
_SPLIT_HEADER = re.compile(r"(data[ _]?)?(split|set)|subset|usage|partition|phase")
_MISSING_LABELS = ("", "?", "nan", "n/a", "#n/a")


@dataclass
class LabelTable:
    path: Path
    header: list[str]  # empty if the file has none
    rows: list[CsvRow]  # all of one length
    file_column: int

    @property
    def column_names(self) -> list[str]:
        """The names in lowercase, or without a header the numbers from 1."""
        numbers = map(str, range(1, len(self.rows[0][1]) + 1))
        return [normalize_to_ascii(name).lower() for name in self.header or numbers]

    @property
    def named_label_columns(self) -> list[int]:
        return [
            column
            for column, name in enumerate(self.column_names)
            if _is_label_header(name) and column != self.file_column
        ]

    def get_column(self, column: int) -> list[str]:
        return [cells[column] for _line, cells in self.rows]

    def list_split_types(self) -> list[SplitType | None]:
        """Return each row's split, from a column such as `split`, or else from the file's name."""
        default_type = detect_split_type(self.path.stem)
        for column, name in enumerate(self.column_names):
            if _SPLIT_HEADER.fullmatch(name):
                values = self.get_column(column)
                type_by_value = {value: detect_split_type(value) for value in set(values)}
                return [type_by_value[value] or default_type for value in values]
        return [default_type] * len(self.rows)

    def find_label_columns(self, options: DataOptions) -> list[int]:
        """Return the label's column, or one column for each class or output. Empty if none."""
        names = self.column_names
        columns = [column for column in range(len(names)) if column != self.file_column]
        if options.label in names:
            return [names.index(options.label)]
        columns = [column for column in columns if self._may_hold_labels(column)]
        if options.label in ("first", "last"):
            return columns[:1] if options.label == "first" else columns[-1:]
        if options.label:
            return []
        scene = options.scene
        output_names = scene.output_names if scene else ()
        column_by_key = {normalize_class_name(names[column]): column for column in columns}
        output_columns = [column_by_key.get(normalize_class_name(name)) for name in output_names]
        if self.header and output_columns and None not in output_columns:
            return [column for column in output_columns if column is not None]
        named_columns = self.named_label_columns
        if len(named_columns) == 1 or (len(columns) < 2 and not named_columns):
            return named_columns or columns
        if numbered_column := self._find_numbered_column(named_columns):
            return numbered_column
        binary_columns = [column for column in columns if self._is_binary(column)]
        has_table = scene and scene.task in (TaskType.REGRESSION, TaskType.MULTILABEL)
        if not named_columns and has_table and len(output_names) > 1:
            for candidates in (binary_columns, columns):
                if len(candidates) == len(output_names):
                    return candidates
        if not named_columns and self.header and binary_columns == columns:
            return columns
        candidate_names = [names[column] for column in named_columns or columns]
        message = _("several columns could contain the labels: {names}.")
        raise AmbiguousInputError(
            message.format(names=format_name_list(candidate_names)), "label", candidate_names[-1]
        )

    def _may_hold_labels(self, column: int) -> bool:
        """Exclude row numbers, splits, other file names and empty columns."""
        name = self.column_names[column]
        values = self.get_column(column)
        if _ID_HEADER.fullmatch(name) or _SPLIT_HEADER.fullmatch(name) or not any(values):
            return False
        return not (has_image_suffix(values[0]) or (not self.header and _counts_rows(values)))

    def _is_binary(self, column: int) -> bool:
        values = set(self.get_column(column)) - {""}
        return set(map(parse_class_number, values)) <= {0, 1}

    def _find_numbered_column(self, columns: list[int]) -> list[int]:
        """Of columns that give the same classes, as numbers and as names, return the numbers."""
        values = [self.get_column(column) for column in columns]
        class_count = len(set(zip(*values, strict=True)))
        if any(len(set(labels)) != class_count for labels in values):
            return []
        return sorted(columns, key=lambda column: not is_number(self.rows[0][1][column]))[:1]

    def find_class_names(self, label_column: int) -> list[str]:
        """Return the names that a second label column gives to the labels 0, 1, 2 and so on."""
        for column in self.named_label_columns:
            pairs = set(zip(self.get_column(label_column), self.get_column(column), strict=True))
            name_by_index = {parse_class_number(label): name for label, name in pairs if label}
            names = [name_by_index.get(index, "") for index in range(len(name_by_index))]
            is_one_to_one = len(set(names)) == len(pairs - {("", "")})
            if is_one_to_one and all(name and not is_number(name) for name in names):
                return names
        return []

    def read_labels(self, columns: list[int], options: DataOptions) -> list[str | Array | None]:
        """Return each row's class name, or its (outputs,) targets, or None if it has neither."""
        labels: list[str | Array | None] = []
        for line, cells in self.rows:
            values = [cells[column] for column in columns]
            try:
                is_missing = all(value.lower() in _MISSING_LABELS for value in values)
                labels.append(None if is_missing else self._parse_label(values, columns, options))
            except ConvscopeError as error:
                message = _("line {line}: {problem}")
                raise ConvscopeError(message.format(line=line, problem=error)) from None
        return labels

    def _parse_label(
        self, values: list[str], columns: list[int], options: DataOptions
    ) -> str | Array:
        scene = options.scene
        task = scene.task if scene and options.is_evaluation_only else None
        if len(values) > 1:
            targets = np.array([parse_number(value or "0") for value in values])
            if task in (TaskType.REGRESSION, TaskType.MULTILABEL):
                return targets
            if targets[targets != 0].tolist() != [1]:
                message = _(
                    "the columns {names} are not one-hot. Select one with --label, or evaluate "
                    "with --task multilabel."
                )
                names = [self.column_names[column] for column in columns]
                raise ConvscopeError(message.format(names=format_name_list(names)))
            column = columns[int(targets.argmax())]
            return self.header[column] if self.header else str(targets.argmax())
        if scene and task is TaskType.MULTILABEL:
            return _parse_tags(values[0], list(map(normalize_class_name, scene.class_names)))
        return values[0][:200]


def _parse_tags(text: str, class_keys: list[str]) -> Array:
    """Return a multi-hot row for class names or indices, such as `cat dog` or `0|2`."""
    targets = np.zeros(len(class_keys))
    for phrase in filter(str.strip, re.split(r"[,;|\[\]'\"]", text)):
        is_one_tag = normalize_class_name(phrase) in class_keys
        for tag in [phrase] if is_one_tag else phrase.split():
            key = normalize_class_name(tag)
            index = class_keys.index(key) if key in class_keys else parse_class_number(key)
            if index is None or not 0 <= index < len(class_keys):
                message = _("{tag} is not one of the scene's classes. Name them with --labels.")
                raise ConvscopeError(message.format(tag=quote_text(tag)))
            targets[index] = 1
    return targets


def read_label_table(path: Path, index: ImageIndex) -> LabelTable | None:
    """Return the table at `path`, or None if none of its columns names the images of `index`."""
    rows = _parse_rows(read_text(path))
    file_column = _find_file_column(path, rows, index)
    if file_column is None:
        return None
    split_type = detect_split_type(path.stem)
    match_positions = (
        position
        for position, (_line, cells) in enumerate(rows)
        if index.find_images(cells[file_column], path, split_type)
        and not (position == 0 and any(_is_label_header(cell.lower()) for cell in cells))
    )
    if (first_match := next(match_positions, None)) is None:
        return None
    header_position = _find_header(rows[:first_match], file_column)
    header = [] if header_position is None else rows[header_position][1]
    data_rows = [
        (line, cells)
        for position, (line, cells) in enumerate(rows)
        if (position > header_position if header_position is not None else True)
        and (position >= first_match or sum(map(bool, cells)) > 1)
        and cells != header
        and cells[file_column]
    ]
    return LabelTable(path, header, data_rows, file_column)


def _parse_rows(text: str) -> list[CsvRow]:
    """Return the rows that are not blank, stripped and padded to one length."""
    text = text.lstrip("\ufeff")
    lines = text[:100_000].splitlines()[:_SAMPLE_ROW_COUNT]

    def count_regular_rows(delimiter: str) -> int:
        widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter))
        return max((count for width, count in widths.items() if width > 1), default=0)

    try:
        delimiter = max(_DELIMITERS, key=count_regular_rows)
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [(reader.line_num, list(map(str.strip, cells))) for cells in reader]
    except csv.Error as error:
        raise ConvscopeError(_("It is not a table: {error}.").format(error=error)) from None
    rows = [row for row in rows if any(row[1]) and not row[1][0].startswith(("sep=", "```"))]
    width = max((len(cells) for _line, cells in rows), default=0)
    for _line, cells in rows:
        cells.extend([""] * (width - len(cells)))
    return rows


def _find_file_column(path: Path, rows: list[CsvRow], index: ImageIndex) -> int | None:
    """Numeric labels and row numbers can match numbered files too, so the columns are ranked."""
    if not rows:
        return None
    split_type = detect_split_type(path.stem)
    ranks = {}
    for column in range(len(rows[0][1])):
        values = [cells[column] for _line, cells in rows]
        unique_values = dict.fromkeys(filter(None, values))
        has_suffix = any(map(has_image_suffix, values[:_SAMPLE_ROW_COUNT]))
        name = values[0].lower()
        if not has_suffix and (2 * len(unique_values) < len(values) or _is_label_header(name)):
            continue
        if any(index.find_images(value, path, split_type) for value in unique_values):
            is_named = bool(_FILE_HEADER.search(name))
            is_index = name != "id" and bool(_ID_HEADER.fullmatch(name))
            ranks[column] = has_suffix, is_named, not is_index, not _counts_rows(values), -column
    return max(ranks, key=ranks.__getitem__, default=None)


def _counts_rows(values: list[str]) -> bool:
    """Return whether `values`, below any header, are consecutive integers."""
    first_number = parse_class_number(values[1]) if len(values) > 3 else None
    if first_number is None:
        return False
    return values[1:] == list(map(str, range(first_number, first_number + len(values) - 1)))


def _find_header(rows: list[CsvRow], file_column: int) -> int | None:
    """Return the header's index among `rows`, which may also be titles or have missing images."""
    candidates = [
        position
        for position, (_line, cells) in enumerate(rows)
        if not has_image_suffix(cells[file_column]) and not re.search(r"\d", cells[file_column])
    ]
    named = [
        position
        for position in candidates
        if any(_is_label_header(cell.lower()) for cell in rows[position][1])
    ]
    # A title fills fewer cells than the header.
    return max(named or candidates, key=lambda row: sum(map(bool, rows[row][1])), default=None)


def _is_label_header(name: str) -> bool:
    return name in LABEL_NAMES or bool(_LABEL_HEADER.fullmatch(name))
