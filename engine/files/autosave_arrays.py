"""Conversion between an autosave's arrays and JSON references to them.

A small array is inline: `{"dtype", "offset", "shape"}` locates it in the archive entry named after
its dtype. A large one is `{"sha256"}`, a file in the `ArrayStore`. After an edit, its reference
gains a `"patch"` with the changed elements, so that one edit does not rewrite a whole array.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, freeze_array
from convscope.engine.files.autosave_store import ArrayStore, compute_array_hash
from convscope.engine.history import Patch, apply_patch, create_patch

type Reference = dict[str, Any]

_MAX_SINGLE_FILE_BYTES = 480_000  # a smaller document has only inline arrays
_MIN_STORED_SIZE = 1000  # elements
_MAX_PATCH_SIZE = 40_000  # elements


class _LargeArray(NamedTuple):
    reference: weakref.ref[Array]  # weak, so that an edited array is freed with its scene
    array_hash: str
    base: Array  # the array in the store, which is the same one unless there is a patch
    base_hash: str
    patch: Patch | None = None


class ArrayEncoder:
    """Encodes the arrays of one version of an autosave."""

    def __init__(self, total_bytes: int, previous: ArrayEncoder | None) -> None:
        """`total_bytes` is the size of all arrays to be encoded. The hashes and patch bases of the
        `previous` version are reused."""
        self._uses_store = total_bytes > _MAX_SINGLE_FILE_BYTES
        self._inline_arrays: dict[str, list[Array]] = defaultdict(list)
        self._inline_sizes = Counter[str]()
        self._large_by_id: dict[int, _LargeArray] = {}
        self._large_by_name: dict[str, _LargeArray] = {}
        self._previous_by_id: dict[int, _LargeArray] = previous._large_by_id if previous else {}
        self._previous_by_name: dict[str, _LargeArray] = previous._large_by_name if previous else {}

    def encode(self, array: Array, name: str | None = None) -> Reference:
        """Return a reference to `array`. It may be a patch of the previous array called `name`."""
        if not self._uses_store or array.size < _MIN_STORED_SIZE:
            return self._encode_inline(array)
        large = self._previous_by_id.get(id(array))
        if large is None or large.reference() is not array:  # a freed array's id may be reused
            large = self._choose_base(array, name)
        self._large_by_id[id(array)] = large
        if name:
            self._large_by_name[name] = large
        reference: Reference = {"sha256": large.base_hash}
        if large.patch:
            reference["patch"] = [self._encode_inline(part) for part in large.patch]
        return reference

    def _choose_base(self, array: Array, name: str | None) -> _LargeArray:
        array_hash = compute_array_hash(array)
        if name and (previous := self._previous_by_name.get(name)):
            max_patch_size = min(_MAX_PATCH_SIZE, array.size // 4)
            if patch := create_patch(previous.base, array, max_patch_size):
                return _LargeArray(
                    weakref.ref(array), array_hash, previous.base, previous.base_hash, patch
                )
        return _LargeArray(weakref.ref(array), array_hash, array, array_hash)

    def _encode_inline(self, array: Array) -> Reference:
        dtype = array.dtype.name
        offset = self._inline_sizes[dtype]
        self._inline_arrays[dtype].append(array)
        self._inline_sizes[dtype] += array.size
        return {"dtype": dtype, "offset": offset, "shape": array.shape}

    def get_hash(self, array: Array) -> str:
        """Return the hash of an encoded array, without hashing a large one again."""
        large = self._large_by_id.get(id(array))
        return large.array_hash if large else compute_array_hash(array)

    def build_inline_entries(self) -> dict[str, Array]:
        """Return one flat array for each dtype, since each entry of an archive is slow to write."""
        return {
            dtype: np.concatenate(arrays, axis=None)
            for dtype, arrays in self._inline_arrays.items()
        }

    @property
    def stored_arrays(self) -> dict[str, Array]:
        """The arrays that must be in the store, by hash."""
        return {large.base_hash: large.base for large in self._large_by_id.values()}


class ArrayDecoder:
    """Resolves the references of one autosave. Each entry and stored array is read once."""

    def __init__(self, archive: Mapping[str, Array], store: ArrayStore) -> None:
        self._archive = archive
        self._store = store
        self._cache: dict[str, Array] = {}

    def decode(self, json_object: dict[str, Any]) -> Any:
        """An `object_hook` for `json.loads`, which replaces a reference by a read-only array."""
        match json_object:
            case {"dtype": dtype, "offset": offset, "shape": shape}:
                if dtype not in self._cache:
                    self._cache[dtype] = self._archive[dtype]
                array = self._cache[dtype][offset : offset + prod(shape)].reshape(shape).copy()
            case {"sha256": array_hash}:
                if array_hash not in self._cache:
                    self._cache[array_hash] = self._store.read(array_hash)
                array = self._cache[array_hash]
                if "patch" in json_object:
                    array = apply_patch(array, Patch(*json_object["patch"]))
            case _:
                return json_object
        return freeze_array(array)
