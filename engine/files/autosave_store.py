"""The content-addressed store of large arrays, shared by all autosaves and all processes.

Each array is an immutable file named after its SHA-256. A process holds the store's lock from the
check that an array exists until the autosave that references it is on disk. Garbage collection
holds the same lock, so it never deletes an array that is about to be referenced.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import Array, downcast_losslessly
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.disk import atomic_write, convert_parser_errors, prefix_errors_with_path

LOCK_TIMEOUT_SECONDS = 10.0
_IMAGE_SAMPLE_COUNT = 500
_MIN_8_BIT_FRACTION = 0.8


def compute_array_hash(array: Array) -> str:
    """Return the hexadecimal SHA-256 of the shape, dtype and elements of `array`."""
    hasher = hashlib.sha256(f"{array.shape} {array.dtype.str}".encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


class ArrayStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock_path = directory.with_suffix(".lock")

    @contextmanager
    def lock(self, blocking: bool = True) -> Iterator[None]:
        """Exclude other processes and threads. Raises `OSError` if that is not possible."""
        from filelock import FileLock

        timeout = LOCK_TIMEOUT_SECONDS if blocking else 0
        with FileLock(self._lock_path, timeout=timeout, mode=0o600):
            yield

    def get_path(self, array_hash: str) -> Path:
        # The round trip rejects a hash that is not hexadecimal, and so cannot name another path.
        return self.directory / f"{bytes.fromhex(array_hash).hex()}.npz"

    def is_intact(self, array_hash: str) -> bool:
        """Return whether the array's file exists and passes its CRC check."""
        import zipfile

        with suppress(Exception), zipfile.ZipFile(self.get_path(array_hash)) as archive:
            return archive.testzip() is None
        return False

    def write(self, array_hash: str, array: Array) -> None:
        """Store `array`. The caller holds the lock."""
        with atomic_write(self.get_path(array_hash), private=True) as file:
            np.savez(file, allow_pickle=False, **_compress_array(array))

    def read(self, array_hash: str) -> Array:
        """Return the array with the dtype that it was written in."""
        path = self.get_path(array_hash)
        corrupt_error = ConvscopeError(_("the stored array is corrupt."))
        with (
            prefix_errors_with_path(path),
            path.open("rb") as file,
            convert_parser_errors(lambda: corrupt_error),
        ):
            archive = np.load(file, allow_pickle=False)
            values: Array = archive["values"]
            if "keeps_dtype" in archive:
                return values
            if "pixels" not in archive:
                return values.astype(float, copy=False) if values.dtype.kind == "f" else values
            image: Array = archive["pixels"] / 255
            image.flat[archive["indices"]] = values
            return image

    def collect_garbage(self, find_referenced_hashes: Callable[[], Collection[str]]) -> None:
        """Delete every unreferenced array.

        Nothing is deleted while another process holds the lock, or if `find_referenced_hashes`
        raises `OSError` or `ConvscopeError`. A later call then collects the garbage.
        """
        with suppress(OSError, ConvscopeError):
            if not self.directory.exists():
                return
            with self.lock(blocking=False):
                referenced_hashes = find_referenced_hashes()
                for path in list(self.directory.iterdir()):
                    if path.stem not in referenced_hashes:
                        path.unlink()
                if not referenced_hashes:
                    self.directory.rmdir()
                    self._lock_path.unlink()


def _quantize_to_8_bits(values: Array) -> Array:
    return np.asarray(np.rint(values.clip(0, 1) * 255).astype(np.uint8))


def _compress_array(array: Array) -> dict[str, Array]:
    """Return lossless archive entries. An image becomes uint8 `pixels` and a patch."""
    if array.dtype in (np.float16, np.float32):
        return {"values": array, "keeps_dtype": np.array(True)}
    sample = array.flat[:: array.size // _IMAGE_SAMPLE_COUNT + 1]
    if (
        array.dtype != float
        or np.mean(_quantize_to_8_bits(sample) / 255 == sample) < _MIN_8_BIT_FRACTION
    ):
        return {"values": downcast_losslessly(array)}
    pixels = _quantize_to_8_bits(array)
    indices = np.flatnonzero(pixels / 255 != array)
    return {"pixels": pixels, "indices": indices, "values": array.flat[indices]}
