"""Stores large weights in a NumPy archive next to a scene file or script.

The archive's name contains a checksum of its contents, and it is written first. An interrupted save
therefore leaves a text file that refers to a complete, matching archive.
"""

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import (
    Array,
    downcast_losslessly,
    freeze_array,
    hash_array,
    to_weight_array,
)
from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.errors import ConvscopeError, create_syntax_error
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.files.disk import (
    atomic_write,
    check_byte_limit,
    convert_parser_errors,
    prefix_errors_with_path,
)

MAX_INLINE_WEIGHTS = 500_000
_MAX_INLINE_ARRAY_SIZE = 2048  # arrays up to this size always stay in the text file
_HEADER_BYTES = 200_000  # how far into a text file to search for archive names


class WeightsFile:
    """The archive for the text file at `path`. Unless it `stores_all`, it has only the weights
    that do not fit in the text."""

    def __init__(self, path: Path, weights: Mapping[str, Array], stores_all: bool = False) -> None:
        self._path = Path(os.path.realpath(path))
        is_needed = sum(array.size for array in weights.values()) > MAX_INLINE_WEIGHTS
        self.arrays = {
            name: a
            for name, a in weights.items()
            if stores_all or (is_needed and a.size > _MAX_INLINE_ARRAY_SIZE)
        }
        contents = " ".join(
            f"{name} {hash_array(self.arrays[name])}" for name in iter_with_progress(self.arrays)
        )
        self.name = f"{self._path.stem[:100]}.{zlib.crc32(contents.encode()):08x}.npz"

    def write_archive(self, public: bool = False) -> None:
        if self.arrays:
            with atomic_write(self._path.with_name(self.name), public=public) as file:
                arrays = {name: downcast_losslessly(array) for name, array in self.arrays.items()}
                np.savez(file, allow_pickle=False, **arrays)

    def write_with_text(self, text: str) -> None:
        """Write the archive and `text`, then delete older archives that no file refers to."""
        data = text.encode()
        check_byte_limit(len(data), limits.MAX_TEXT_BYTES)
        old_archives = self._find_referenced_archives(self._path)
        with atomic_write(self._path) as file:
            self.write_archive()
            file.write(data)
        if old_archives:  # keep archives that a copy of the file still refers to
            siblings = (
                sibling
                for sibling in self._path.parent.iterdir()
                if sibling.suffix.lower() != ".npz"
            )
            for name in old_archives.difference(*map(self._find_referenced_archives, siblings)):
                with suppress(OSError):
                    self._path.with_name(name).unlink()

    def _find_referenced_archives(self, path: Path) -> set[str]:
        """Return the names of this file's archives that the text file `path` refers to."""
        header = b""
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    header = file.read(_HEADER_BYTES)
        name_pattern = re.escape(os.fsencode(self._path.stem[:100])) + rb"\.[0-9a-f]{8}\.npz"
        return set(map(os.fsdecode, re.findall(rb"""["'](%b)["']""" % name_pattern, header)))


def read_weights(scene_path: Path | None, name: object) -> dict[str, Array]:
    """Return the arrays in the archive `name`, next to `scene_path`.

    Only a regular file in the same directory is read, which prevents path traversal.
    """
    import zipfile

    if not isinstance(name, str) or not name.isprintable() or Path(name).name != name:
        raise create_syntax_error(name, 'weights_file = "model.npz"')
    path = scene_path and Path(os.path.realpath(scene_path)).parent / name
    if path is None or path.is_symlink() or not path.is_file():
        message = _(
            "its weights are in {name}, which must be a regular file in the same directory."
        )
        raise ConvscopeError(message.format(name=name))
    corrupt_error = ConvscopeError(_("it is corrupt, or is not a NumPy archive of weights."))
    with (
        prefix_errors_with_path(name),
        convert_parser_errors(lambda: corrupt_error),
        zipfile.ZipFile(path) as zip_file,
    ):
        byte_count = sum(member.file_size for member in zip_file.infolist())
        check_memory(byte_count, _("the model is too large."))
        with np.load(path, allow_pickle=False) as archive:
            arrays = {key: archive[key] for key in iter_with_progress(archive.files)}
        if not arrays or not all(
            array.dtype in (np.float16, np.float32, np.float64) for array in arrays.values()
        ):
            raise corrupt_error
        return {key: to_weight_array(freeze_array(arrays.pop(key))) for key in list(arrays)}
