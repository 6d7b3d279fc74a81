"""Finds the files of a dataset, detects their format and calls the matching reader."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from convscope.engine.core import limits
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data import binary
from convscope.engine.data.csv_labels import (
    is_predictions_table,
    is_table,
    label_from_table_file,
    label_from_tables_beside,
    label_from_tables_inside,
)
from convscope.engine.data.csv_reader import read_csv_dataset
from convscope.engine.data.image_directory import label_by_directory
from convscope.engine.data.image_files import LabeledFiles, open_image_files
from convscope.engine.data.listing import Listing, count_images, list_directory
from convscope.engine.data.npz import read_npz
from convscope.engine.data.raw_dataset import (
    DataOptions,
    RawDataset,
    RawSplit,
    SplitType,
    detect_split_type,
    strip_split_words,
)
from convscope.engine.files.disk import check_byte_limit, prefix_errors_with_path
from convscope.engine.files.foreign_formats import reject_foreign_format

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
_PICKLED_CIFAR = re.compile(r"data_batch_\d|test_batch|batches\.meta|meta")
_MIN_IMAGE_COUNT = 10  # with fewer images, a table next to them is the dataset


def read_raw_dataset(
    path: Path, options: DataOptions, notify: Notify, progress: ReportProgress
) -> RawDataset:
    """Detect the format of the file or directory `path`, and return its raw splits."""
    reject_foreign_format(path)
    listing = list_directory(path) if path.is_dir() else Listing(path, other_files=[path])
    visible = [file for file in listing.other_files if file == path or file.name[0] != "."]

    def is_pixel_table(file: Path) -> bool:
        return is_table(file) and not is_predictions_table(file)

    def iterate_splits(has_format: Callable[[Path], bool]) -> Iterator[tuple[Path, SplitType]]:
        selected = _select_dataset_files(list(filter(has_format, visible)), path)
        check_byte_limit(sum(map(binary.get_uncompressed_size, selected)), limits.MAX_DATASET_BYTES)
        for index, file in enumerate(selected):
            progress(index / len(selected))
            yield file, detect_split_type(file.name) or SplitType.TRAINING

    if path.suffix.lower() == ".npz" and path.is_file():
        return read_npz(path, notify)
    if any(map(binary.is_idx, visible)):
        return RawDataset([binary.read_idx(*entry) for entry in iterate_splits(binary.is_idx)])
    if cifar_files := [
        file
        for file in visible
        if binary.is_cifar(file) or (file == path and file.suffix == ".bin")
    ]:
        splits = [
            binary.read_cifar(*entry, notify) for entry in iterate_splits(cifar_files.__contains__)
        ]
        return RawDataset(splits, binary.read_cifar_class_names(cifar_files[0]), 255, "first")
    files = None
    if listing.image_tree:
        files = _label_images(listing, options, notify)
    elif is_table(path) and path.is_file():
        files = label_from_table_file(path, options, notify)
    if files:
        return open_image_files(files, options, notify, progress)
    if is_table(path) and path.is_file():
        pixels, labels = read_csv_dataset(path, options, notify, progress)
        split = RawSplit(path.name, SplitType.TRAINING, pixels, labels)
        return RawDataset([split], table_paths=[path])
    if path.is_dir() and any(map(is_pixel_table, visible)):
        splits = []
        for file, split_type in iterate_splits(is_pixel_table):
            with prefix_errors_with_path(file.name):
                pixels, labels = read_csv_dataset(file, options, notify, progress)
            splits.append(RawSplit(file.name, split_type, pixels, labels))
        return RawDataset(splits, table_paths=list(filter(is_pixel_table, visible)))
    raise ConvscopeError(_explain_unknown_format(path, visible))


def _label_images(listing: Listing, options: DataOptions, notify: Notify) -> LabeledFiles | None:
    """Label the images of `listing`, or return None if a table of pixels is the dataset."""
    use_tables = options.label != "folders"
    if use_tables and (files := label_from_tables_inside(listing, options, notify)):
        return files
    has_few_images = count_images(listing.image_tree) < _MIN_IMAGE_COUNT
    tables = [file for file in listing.other_files if is_table(file) and file.name[0] != "."]
    if has_few_images and not all(map(is_predictions_table, tables)):
        return None
    if use_tables and (files := label_from_tables_beside(listing, options, notify)):
        return files
    return label_by_directory(listing, options, notify)


def _select_dataset_files(files: list[Path], root: Path) -> list[Path]:
    """Return `files` without compressed duplicates. Raises if they form several datasets."""
    datasets: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: file.suffix == ".gz"):
        name = re.sub(r"\W", "-", file.name.lower().removesuffix(".gz"))
        parents = file.relative_to(root).parent.parts if file != root else ()
        directories = [
            parent for parent in parents if not binary.is_idx(Path(parent)) and parent != "raw"
        ]
        family = "cifar" if file.suffix == ".bin" else name
        datasets[strip_split_words(" ".join([*directories, family]))].setdefault(name, file)
    if len(datasets) > 1:
        examples = [
            max(
                dataset.values(),
                key=lambda file: detect_split_type(file.name) is SplitType.TRAINING,
            )
            for dataset in datasets.values()
        ]
        message = _("it contains {count} data sets: {names}. Give the file or directory of one.")
        names = format_name_list([file.relative_to(root) for file in examples], max_length=120)
        raise ConvscopeError(message.format(count=len(datasets), names=names))
    (file_by_name,) = datasets.values()
    return sorted(file_by_name.values())


def _explain_unknown_format(path: Path, files: list[Path]) -> str:
    if any(_PICKLED_CIFAR.fullmatch(file.name) for file in files) or "python.tar" in path.name:
        return _(
            "it is CIFAR's Python version, made of pickles, which can run code and are never "
            "opened. Use CIFAR's binary version."
        )
    if archives := [file for file in files if file.suffix.lower() == ".npz"]:
        return _("it has no images. Give this file instead: {name}").format(name=archives[0])
    if "idx1" in path.name:
        return _("it contains only labels. Give the image file, or the directory.")
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        return _("it is an archive. Extract it, and give the extracted file or directory.")
    if path.is_dir():
        return _("it has no images. Put each class's images in its own directory.")
    return _("it is not a data set: class directories, IDX, .npz, .csv or CIFAR's .bin.")
