"""Autosaves: listing, loading, writing and evicting them.

Each document has its own autosave file, so opening another never overwrites it.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.autosave_arrays import ArrayEncoder
from convscope.engine.files.autosave_file import (
    Document,
    decode_document,
    encode_document,
    read_metadata,
)
from convscope.engine.files.autosave_migration import get_legacy_array_directory
from convscope.engine.files.autosave_store import ArrayStore
from convscope.engine.files.disk import (
    atomic_write,
    convert_parser_errors,
    make_private_directory,
    prefix_errors_with_path,
    quarantine_corrupt_file,
)
from convscope.engine.files.scene_file import ImageLookup

if TYPE_CHECKING:
    from filelock import BaseFileLock

MAX_UNMODIFIED_AUTOSAVES = 10  # those with unsaved changes are kept until the user discards them
_MIN_EVICTED_BYTES = 100_000  # evicting a smaller autosave would free too little


def is_course_name(name: str) -> bool:
    """Return whether `name` is that of a lesson step's or a practice problem's document."""
    return bool(re.fullmatch(r".*-[0-9]+|practice", name))


@dataclass(frozen=True)
class AutosaveEntry:
    """The metadata of one autosave, as shown in the list of recent work."""

    path: Path
    name: str
    network: str
    shape: Shape
    has_unsaved_changes: bool
    mtime: float
    file: Path | None
    scene_hash: str
    has_history: bool
    stored_arrays: frozenset[str]  # the hashes that it references in the array store
    duplicates: tuple[AutosaveEntry, ...] = ()  # set by `list_distinct_entries`

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for autosaves of the same content, such as those from launching one scene twice."""
        return self.name, self.file, self.has_unsaved_changes, self.scene_hash

    @property
    def is_from_course(self) -> bool:
        """Whether it is a lesson step's autosave, which is named `LESSON-STEP` and has no file."""
        return self.file is None and is_course_name(self.name)

    @property
    def title(self) -> str:
        return self.name + (" " + _("(unsaved)") if self.has_unsaved_changes else "")


class AutosaveDirectory:
    """The directory of autosaves, and the array store that they share."""

    def __init__(self, path: Path, get_image: ImageLookup) -> None:
        self.path = path
        self._get_image = get_image
        self.store = ArrayStore(path / "arrays")
        self.errors: list[str] = []

    def iterate_entries(self) -> Iterator[AutosaveEntry]:
        """Yield the entries, newest first. Quarantines corrupt files, and records errors."""
        mtimes = {}
        with suppress(OSError), os.scandir(self.path) as files:
            for file in files:
                with suppress(OSError):  # another process may have deleted it
                    if file.name.endswith(".npz"):
                        mtimes[file.name] = file.stat().st_mtime
        for file_name in sorted(mtimes, key=mtimes.__getitem__, reverse=True):
            path = self.path / file_name
            try:
                with self._open_archive(path) as archive:
                    metadata = read_metadata(archive)
                    entry = AutosaveEntry(
                        path=path,
                        name=str(metadata["name"]),
                        network=str(metadata["scene"]["network"]),
                        shape=tuple(metadata["shape"]),
                        has_unsaved_changes=bool(metadata["unsaved"]),
                        mtime=mtimes[file_name],
                        file=Path(metadata["file"]) if metadata["file"] else None,
                        scene_hash=str(metadata["scene_hash"]),
                        has_history=bool(metadata["has_history"]),
                        stored_arrays=frozenset(metadata["stored_arrays"]),
                    )
            except ConvscopeError as error:
                self.errors.append(str(error))
            else:
                yield entry

    def list_distinct_entries(
        self, max_count: int | None = None, excluded_path: Path | None = None
    ) -> list[AutosaveEntry]:
        """Return one entry for each `identity`, newest first.

        It is the newest that has undo history, or else the newest. The others are its `duplicates`.
        """
        groups: dict[object, list[AutosaveEntry]] = {}
        for entry in self.iterate_entries():
            if entry.path == excluded_path:
                continue
            if len(groups) == max_count and entry.identity not in groups:
                break
            groups.setdefault(entry.identity, []).append(entry)
        distinct_entries = []
        for group in groups.values():
            first, *duplicates = sorted(group, key=lambda entry: not entry.has_history)
            distinct_entries.append(replace(first, duplicates=tuple(duplicates)))
        return sorted(distinct_entries, key=lambda entry: entry.mtime, reverse=True)

    def load(self, path: Path) -> Document:
        with ExitStack() as stack:
            # Another process may replace this autosave, and then collect its old arrays.
            with suppress(OSError):  # a read-only directory cannot be locked, but can be read
                if self.store.directory.exists():
                    stack.enter_context(self.store.lock())
            archive = stack.enter_context(self._open_archive(path))
            return decode_document(archive, path, self.store, self._get_image)

    def find_unsaved_entry(self, file: Path) -> AutosaveEntry | None:
        """Return the newest autosave with unsaved changes to the scene file `file`, or None."""
        real_path = os.path.realpath(file)
        unsaved_entries = (
            entry
            for entry in islice(self.iterate_entries(), 200)
            if entry.has_unsaved_changes and entry.file
        )
        return next(
            (entry for entry in unsaved_entries if os.path.realpath(str(entry.file)) == real_path),
            None,
        )

    def load_latest(self) -> tuple[Document, Path] | None:
        """Return the newest readable autosave and its path, or None."""
        for entry in self.iterate_entries():
            try:
                return self.load(entry.path), entry.path
            except ConvscopeError as error:
                self.errors.append(str(error))
        return None

    @contextmanager
    def _open_archive(self, path: Path) -> Iterator[Any]:
        with (
            prefix_errors_with_path(path),
            path.open("rb") as file,
            convert_parser_errors(partial(quarantine_corrupt_file, path)),
        ):
            yield np.load(file, allow_pickle=False)

    def prune(self) -> None:
        """Delete redundant and old autosaves that hold no unsaved change."""
        with suppress(OSError):  # temporary files left by a killed process
            for temporary_path in self.path.glob(".*.draft"):
                if time.time() - temporary_path.stat().st_mtime > 3600:
                    temporary_path.unlink()
            for directory in self.path.glob("*.arrays"):
                is_orphaned = not any(
                    directory.with_suffix(suffix).exists() for suffix in (".npz", ".damaged")
                )
                if is_orphaned and time.time() - directory.stat().st_mtime > 3600:
                    shutil.rmtree(directory)
        retained_identities: set[object] = set()
        retained_count = 0
        # This runs at every exit, so older entries have been pruned already.
        for entry in islice(self.iterate_entries(), 100):
            if entry.has_unsaved_changes:
                continue
            is_redundant = entry.identity in retained_identities and not entry.has_history
            if is_redundant or retained_count == MAX_UNMODIFIED_AUTOSAVES:
                with suppress(ConvscopeError):
                    self._delete(entry)
            else:
                retained_identities.add(entry.identity)
                retained_count += 1
        self.collect_garbage()

    def discard(self, entry: AutosaveEntry) -> None:
        """Delete `entry`, its duplicates that are not open, and the arrays that only they used."""
        self._delete(entry)
        for duplicate in entry.duplicates:
            with suppress(ConvscopeError):
                self._delete(duplicate)
        self.collect_garbage()

    def _delete(self, entry: AutosaveEntry) -> None:
        in_use_error = ConvscopeError(
            _("That autosave is open in another session, or has changed since it was listed.")
        )
        with prefix_errors_with_path(entry.path):
            lock = _try_lock(entry.path)
        if lock is None:
            raise in_use_error
        with prefix_errors_with_path(entry.path), ExitStack() as stack:
            stack.callback(lock.release)
            if entry.path.stat().st_mtime != entry.mtime:
                raise in_use_error
            entry.path.unlink()
            shutil.rmtree(get_legacy_array_directory(entry.path), ignore_errors=True)
            Path(lock.lock_file).unlink(missing_ok=True)

    def collect_garbage(self) -> None:
        """Delete the stored arrays that no autosave references."""
        self.store.collect_garbage(self._find_referenced_hashes)

    def _find_referenced_hashes(self) -> set[str]:
        """Raises if an autosave is unreadable or in a newer format: it may reference anything."""
        hashes: set[str] = set()
        for path in self.path.iterdir():
            is_quarantined = path.suffix.startswith(".damaged")
            if path.suffix != ".npz" and not is_quarantined:
                continue
            with (
                suppress(ConvscopeError) if is_quarantined else nullcontext(),
                path.open("rb") as file,
                convert_parser_errors(ConvscopeError),
            ):
                hashes.update(read_metadata(np.load(file, allow_pickle=False))["stored_arrays"])
        return hashes

    def enforce_size_limit(self) -> bool:
        """Evict large autosaves without unsaved changes, oldest first, until all fit in
        `limits.MAX_AUTOSAVE_BYTES`. Returns whether they fit. Unsaved changes may exceed it."""
        if self._measure_total_bytes() <= limits.MAX_AUTOSAVE_BYTES:
            return True
        for entry in reversed(list(self.iterate_entries())):
            with suppress(OSError, ConvscopeError):
                is_large = (
                    entry.stored_arrays
                    or entry.path.stat().st_size > _MIN_EVICTED_BYTES
                    or get_legacy_array_directory(entry.path).exists()
                )
                if is_large and not entry.has_unsaved_changes:
                    self.discard(entry)
                    if self._measure_total_bytes() <= limits.MAX_AUTOSAVE_BYTES:
                        return True
        return False

    def _measure_total_bytes(self) -> int:
        total_bytes = 0
        for path in self.path.rglob("*.npz"):
            with suppress(OSError):
                total_bytes += path.stat().st_size
        return total_bytes


def _try_lock(path: Path) -> BaseFileLock | None:
    """Lock the autosave at `path` until release or exit. Returns None if it is locked already."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_suffix(".lock"), mode=0o600, thread_local=False, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


class AutosaveFile:
    """The locked autosave file of one open document."""

    def __init__(self, autosaves: AutosaveDirectory, resumed_path: Path | None = None) -> None:
        self._autosaves = autosaves
        self._lock: BaseFileLock | None = None
        # A resumed autosave keeps its file, unless another process has locked it.
        with suppress(OSError):
            self._lock = _try_lock(resumed_path) if resumed_path else None
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.npz"
        self.path = resumed_path if resumed_path and self._lock else autosaves.path / name
        self._encoder: ArrayEncoder | None = None
        self._referenced_hashes: set[str] = set()  # by the last successful write

    def write(self, document: Document) -> None:
        """Write the arrays before the autosave, so that it never references a missing one."""
        entries, self._encoder = encode_document(document, self._encoder)
        stored_arrays = self._encoder.stored_arrays
        with prefix_errors_with_path(self._autosaves.path):
            make_private_directory(self._autosaves.path)
            with suppress(OSError):  # the write below reports any I/O error
                self._lock = self._lock or _try_lock(self.path)
            with self._autosaves.store.lock() if stored_arrays else nullcontext():
                self._store_missing_arrays(stored_arrays)
                with atomic_write(self.path, private=True) as file:
                    np.savez(file, allow_pickle=False, **entries)
        shutil.rmtree(get_legacy_array_directory(self.path), ignore_errors=True)
        has_released_arrays = not self._referenced_hashes.issubset(stored_arrays)
        self._referenced_hashes = set(stored_arrays)
        if has_released_arrays:
            self._autosaves.collect_garbage()

    def _store_missing_arrays(self, arrays: Mapping[str, Array]) -> None:
        """An array that another autosave stored is verified once, and rewritten if corrupt."""
        store = self._autosaves.store
        for array_hash, array in arrays.items():
            if array_hash in self._referenced_hashes:
                is_stored = store.get_path(array_hash).exists()
            else:
                is_stored = store.is_intact(array_hash)
            if not is_stored:
                store.write(array_hash, array)

    def release(self) -> None:
        if self._lock:
            self._lock.release()
