"""Labels from CSV files beside or inside a directory of images, as in Kaggle's competitions."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    AmbiguousInputError,
    ConvscopeError,
    format_name_list,
    quote_text,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.image_directory import has_class_directories
from convscope.engine.data.image_files import FileSplit, LabeledFiles
from convscope.engine.data.image_index import ImageIndex
from convscope.engine.data.label_table import LabelTable, read_label_table
from convscope.engine.data.listing import Listing, count_images, list_directory, list_images
from convscope.engine.data.raw_dataset import DataOptions, SplitType, detect_split_type
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.images import IMAGE_SUFFIXES
from convscope.engine.training.class_mapping import normalize_class_name

_TABLE_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES = 20_000
_MAX_COLUMN_COUNT = 200  # a wider table holds pixels
_MAX_NUMERIC_COLUMN_COUNT = 9  # likewise, if it has no file extensions and few images are near
_IMAGE_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
_LABEL_FILE_NAME = re.compile("label|annotation|truth|metadata")
_SUBMISSION_NAME = re.compile("submission", re.IGNORECASE)
_PREDICTIONS_HEADER = re.compile(r"\W*file\W.*\Wprediction")


class _LabelEntry(NamedTuple):
    label: str | Array | None
    split_type: SplitType
    split_name: str
    location: str  # the table and the line


def is_table(file: Path) -> bool:
    return file.suffix.lower() in _TABLE_SUFFIXES


def is_predictions_table(file: Path) -> bool:
    """Return whether `file` is a Kaggle submission, or was written by `evaluate --out`."""
    return bool(_SUBMISSION_NAME.search(file.name) or _PREDICTIONS_HEADER.match(_read_head(file)))


def label_from_table_file(path: Path, options: DataOptions, notify: Notify) -> LabeledFiles | None:
    """Return the images near the table `path` that it lists, or None if it holds pixels."""
    if not _may_list_files(path, _MAX_NUMERIC_COLUMN_COUNT):
        return None
    listing = list_directory(path.parent, skip_unreadable=True)
    files = None
    if listing.image_tree:
        files = _apply_tables(_read_tables([path], listing), listing, options, notify)
    if files is None and _may_list_files(path, 0) and _count_columns(_read_head(path)) < 10:
        raise ConvscopeError(_("none of the images that it lists are in its directory, or below."))
    return files


def label_from_tables_inside(
    listing: Listing, options: DataOptions, notify: Notify
) -> LabeledFiles | None:
    """Return the images of `listing`, or None if no table in it labels them.

    Class directories take precedence over a table that is invalid, or that adds nothing to them.
    """
    has_few_images = count_images(listing.image_tree) < 10
    max_column_count = _MAX_NUMERIC_COLUMN_COUNT if has_few_images else _MAX_COLUMN_COUNT
    paths = _select_tables(listing.other_files, max_column_count)
    if not paths:
        return None
    is_optional = has_class_directories(listing.image_tree) and not options.label
    notes: list[str] = []
    try:
        tables = _read_tables(paths, listing)
        if is_optional and not any(table.named_label_columns for table in tables[0]):
            return None
        files = _apply_tables(tables, listing, options, notes.append)
    except ConvscopeError as error:
        if not is_optional:
            raise
        notify(_("The directory names are the labels. {problem}").format(problem=error))
        return None
    if files is None:
        message = _("No labels for these images were found in {names}.")
        notify(message.format(names=format_name_list([path.name for path in paths])))
        return None
    if is_optional and _repeats_directories(files):
        return None
    for note in notes:
        notify(note)
    _add_unlisted_images(files, list_images(listing.image_tree), notify)
    return files


def label_from_tables_beside(
    listing: Listing, options: DataOptions, notify: Notify
) -> LabeledFiles | None:
    """Return the images of `listing`, or None if no table in its parent directory labels them."""
    directory = Path(os.path.abspath(listing.root))  # noqa: PTH100 (a symlink is not followed)
    paths: list[Path] = []
    with suppress(OSError):
        paths = _select_tables(sorted(directory.parent.iterdir()), _MAX_COLUMN_COUNT)
    paths = [path for path in paths if _may_describe_directory(path, directory.name)]
    directory_type = detect_split_type(directory.name)
    if directory_type is SplitType.TEST:
        paths = [path for path in paths if detect_split_type(path.stem) in (None, directory_type)]
    if not paths or (has_class_directories(listing.image_tree) and not options.label):
        return None
    # A sibling directory may be the one that a table is about, and have the same file names.
    parent_listing = list_directory(directory.parent, skip_unreadable=True)
    notes: list[str] = []
    try:
        tables = _read_tables(paths, parent_listing)
        files = _apply_tables(tables, parent_listing, options, notes.append, f"{directory.name}/")
    except AmbiguousInputError:
        raise
    except ConvscopeError as error:
        notify(_("No labels were read. {problem}").format(problem=error))
        return None
    if files is None:
        return None
    for note in notes:
        notify(note)
    files.root = listing.root
    _add_unlisted_images(files, list_images(listing.image_tree), notify)
    return files


def _may_describe_directory(path: Path, directory_name: str) -> bool:
    """The ids of an unrelated table could match numbered images by coincidence."""
    stem = path.stem.casefold()
    has_related_name = directory_name.casefold() in stem or _LABEL_FILE_NAME.search(stem)
    return bool(
        has_related_name or detect_split_type(stem) or _IMAGE_SUFFIX.search(_read_head(path))
    )


def _select_tables(files: Sequence[Path], max_numeric_column_count: int) -> list[Path]:
    return [
        file
        for file in files
        if is_table(file)
        and file.name[0] != "."
        and file.is_file()
        and not is_predictions_table(file)
        and _may_list_files(file, max_numeric_column_count)
    ]


def _read_head(path: Path) -> str:
    """Return the ASCII characters at the start of `path`, which every encoding has."""
    with suppress(OSError), path.open("rb") as file:  # reading the whole table reports an error
        return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    return ""


def _count_columns(head: str) -> int:
    return 1 + max((line.count(mark) for line in head.splitlines() for mark in ",;\t|"), default=0)


def _may_list_files(path: Path, max_numeric_column_count: int) -> bool:
    head = _read_head(path)
    has_suffix = _IMAGE_SUFFIX.search(head)
    return _count_columns(head) <= (_MAX_COLUMN_COUNT if has_suffix else max_numeric_column_count)


def _read_tables(paths: Sequence[Path], listing: Listing) -> tuple[list[LabelTable], ImageIndex]:
    """Return the tables that list images, with those for training first."""
    index = ImageIndex(listing)
    tables = []
    for path in paths:
        with prefix_errors_with_path(path.name):
            if table := read_label_table(path, index):
                tables.append(table)
    tables.sort(key=lambda table: -(detect_split_type(table.path.stem) or SplitType.TRAINING).value)
    return tables, index


def _apply_tables(
    indexed_tables: tuple[list[LabelTable], ImageIndex],
    listing: Listing,
    options: DataOptions,
    notify: Notify,
    prefix: str = "",
) -> LabeledFiles | None:
    """Return the listed images whose paths start with `prefix`, which is removed from them."""
    tables, index = indexed_tables
    entry_by_name: dict[str, _LabelEntry] = {}
    files = LabeledFiles(listing.root, table_paths=[table.path for table in tables])
    label_names: set[str] = set()
    for table in tables:
        with prefix_errors_with_path(table.path.name):
            # test.csv often has the other columns of train.csv, but not its labels.
            has_same_labels = not table.header or label_names <= set(table.column_names)
            is_labeled = has_same_labels or table.named_label_columns
            columns = table.find_label_columns(options) if is_labeled else []
            labels = table.read_labels(columns, options)
            _add_entries(entry_by_name, table, labels, index, notify)
        if columns:
            names = [table.column_names[column] for column in columns]
            label_names = label_names or set(names if table.header else ())
            files.class_names = files.class_names or table.find_class_names(columns[0])
            message = _("Labels: column {column} of {table}.")
            notify(message.format(column=format_name_list(names), table=table.path.name))
    if options.label and tables and not label_names and tables[0].header:
        message = _("{table} has no column named {name}. Its columns are {names}.")
        names = tables[0].column_names
        fields = {"name": quote_text(options.label), "names": format_name_list(names)}
        raise AmbiguousInputError(
            message.format(table=tables[0].path.name, **fields), "label", names[-1]
        )
    names_by_split: dict[tuple[str, SplitType], list[str]] = defaultdict(list)
    for name, entry in entry_by_name.items():
        if name.startswith(prefix) and entry.label is None:
            files.unlabeled.append(name.removeprefix(prefix))
        elif name.startswith(prefix):
            names_by_split[entry.split_name, entry.split_type].append(name)
    for (split_name, split_type), names in names_by_split.items():
        split_labels = np.array([entry_by_name[name].label for name in names])
        relative_names = [name.removeprefix(prefix) for name in names]
        files.splits.append(FileSplit(split_name, split_type, relative_names, split_labels))
    return files if files.splits or files.unlabeled else None


def _add_entries(
    entry_by_name: dict[str, _LabelEntry],
    table: LabelTable,
    labels: Sequence[str | Array | None],
    index: ImageIndex,
    notify: Notify,
) -> None:
    missing_names = []
    default_type = detect_split_type(table.path.stem) or SplitType.TRAINING
    for (line, cells), label, row_type in zip(
        table.rows, labels, table.list_split_types(), strict=True
    ):
        cell = cells[table.file_column]
        matches = index.find_images(cell, table.path, row_type)
        if len(matches) > 1:
            message = _("line {line} has {text}, which could be {names}. Give its whole path.")
            names = format_name_list(matches, 3, 120)
            raise ConvscopeError(message.format(line=line, text=quote_text(cell), names=names))
        if not matches:
            missing_names.append(cell)
            continue
        split_type = row_type or index.get_split_type(matches[0]) or SplitType.TRAINING
        split_name = table.path.name
        if split_type is not default_type:
            split_name += f" ({split_type.name.lower()})"
        entry = _LabelEntry(label, split_type, split_name, f"{table.path.name}:{line}")
        entry_by_name[matches[0]] = _merge_entries(entry_by_name.get(matches[0]), entry, cell)
    if missing_names:
        message = _("Skipped rows of {table} whose image is missing ({count:,}): {names}.")
        names = format_name_list(missing_names, 5)
        notify(message.format(count=len(missing_names), table=table.path.name, names=names))


def _merge_entries(previous: _LabelEntry | None, entry: _LabelEntry, name: str) -> _LabelEntry:
    """An image that is listed twice is used once, and not for training if it is also held out."""
    if previous is None or previous.label is None:
        return entry
    if entry.label is None:
        return previous
    keys = [
        normalize_class_name(label) if isinstance(label, str) else label.tolist()
        for label in (previous.label, entry.label)
    ]
    if keys[0] != keys[1]:
        message = _("{name} has one label at {first} and another at {second}. Remove one row.")
        raise ConvscopeError(
            message.format(name=quote_text(name), first=previous.location, second=entry.location)
        )
    return entry if entry.split_type.value < previous.split_type.value else previous


def _repeats_directories(files: LabeledFiles) -> bool:
    """Return whether each label corresponds to exactly one directory name."""
    pairs = {
        (name.rpartition("/")[0].rpartition("/")[2], str(label))
        for split in files.splits
        for name, label in zip(split.files, split.labels, strict=True)
    }
    return len(pairs) == len(dict(pairs)) == len({label for _directory, label in pairs})


def _add_unlisted_images(files: LabeledFiles, names: list[str], notify: Notify) -> None:
    listed_names = {name for split in files.splits for name in split.files}.union(files.unlabeled)
    unlisted_names = [name for name in names if name not in listed_names]
    files.unlabeled += unlisted_names
    if unlisted_names:
        message = _("Images with no row, and so no label ({count:,}): {names}.")
        notify(
            message.format(count=len(unlisted_names), names=format_name_list(unlisted_names, 3, 80))
        )
