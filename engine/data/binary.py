"""Readers for the IDX format (MNIST and similar datasets) and CIFAR's binary format."""

import gzip
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import RawSplit, SplitType
from convscope.engine.files.disk import check_byte_limit, convert_parser_errors, read_text

_CIFAR_PIXELS = 3 * 32 * 32
_CIFAR_100_FILE_NAMES = ("train.bin", "test.bin")


def is_idx(path: Path) -> bool:
    return bool(re.search(r"images.idx3", path.name))


def is_cifar(path: Path) -> bool:
    return path.suffix == ".bin" and ("batch" in path.name or path.name in _CIFAR_100_FILE_NAMES)


def get_uncompressed_size(path: Path) -> int:
    """Return the size of the file's data in bytes, after any decompression."""
    if not is_idx(path):
        return path.stat().st_size
    with _open_idx(path) as (_file, shape):
        return math.prod(shape)


def read_idx(path: Path, split_type: SplitType) -> RawSplit:
    """Read the IDX image file at `path` and the label file that belongs to it."""

    def to_label_name(name: str) -> str:
        return re.sub(r"images(.)idx3", r"labels\1idx1", name)

    # Kaggle's copy has each file in a directory with the same name as the file.
    directory = (
        path.parent.parent / to_label_name(path.parent.name) if is_idx(path.parent) else path.parent
    )
    name = to_label_name(path.name).removesuffix(".gz")
    labels_path = next(
        (
            candidate
            for candidate in (directory / name, directory / f"{name}.gz")
            if candidate.is_file()
        ),
        None,
    )
    if labels_path is None:
        raise ConvscopeError(_("its labels, {name}, are missing.").format(name=name))
    return RawSplit(path.name, split_type, _read_idx_array(path), _read_idx_array(labels_path))


@contextmanager
def _open_idx(path: Path) -> Iterator[tuple[BufferedIOBase, Shape]]:
    """Yield the file, positioned after its header, and the shape that the header declares."""

    def build_corrupt_error() -> ConvscopeError:
        message = _("{name} is truncated, or is not an IDX file of bytes.")
        return ConvscopeError(message.format(name=path.name))

    with (
        convert_parser_errors(build_corrupt_error),
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
    ):
        magic = file.read(4)
        if magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
            raise build_corrupt_error()
        yield file, tuple(int.from_bytes(file.read(4)) for _axis in range(magic[3]))


def _read_idx_array(path: Path) -> Array:
    with _open_idx(path) as (file, shape):
        check_byte_limit(math.prod(shape), limits.MAX_DATASET_BYTES)
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _count_label_bytes(path: Path) -> int:
    """Return 1 for CIFAR-10, or 2 for CIFAR-100, which has a coarse and a fine label."""
    candidates = [count for count in (1, 2) if path.stat().st_size % (count + _CIFAR_PIXELS) == 0]
    if not candidates or not path.stat().st_size:
        message = _("{name} is truncated, or is not in CIFAR's binary format.")
        raise ConvscopeError(message.format(name=path.name))
    return candidates[-1 if path.name in _CIFAR_100_FILE_NAMES else 0]


def read_cifar(path: Path, split_type: SplitType, notify: Notify) -> RawSplit:
    """Read one batch file: (N, 3, 32, 32) uint8 images and (N,) labels."""
    label_bytes = _count_label_bytes(path)
    if label_bytes == 2:
        notify(_("{name} is CIFAR-100's. Its fine labels were read.").format(name=path.name))
    records = np.fromfile(path, np.uint8).reshape(-1, label_bytes + _CIFAR_PIXELS)
    return RawSplit(
        path.name,
        split_type,
        records[:, label_bytes:].reshape(-1, 3, 32, 32),
        records[:, label_bytes - 1],
    )


def read_cifar_class_names(path: Path) -> list[str]:
    """Return the class names stored next to the batch file `path`, or an empty list."""
    names_path = path.with_name(
        "fine_label_names.txt" if _count_label_bytes(path) == 2 else "batches.meta.txt"
    )
    return read_text(names_path).split() if names_path.is_file() else []
