"""A scene as JSON data. Large scenes have compressed binary arrays in place of nested lists."""

import base64
import zlib
from collections.abc import Callable, Mapping
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.scene_file import (
    ImageLookup,
    build_scene_document,
    build_scene_header,
    parse_scene_document,
)
from convscope.engine.history import get_arrays
from convscope.engine.scene import Scene

PACKED_KEY = "packed_arrays"
_MAX_TEXT_ELEMENTS = 500_000
_MAX_PACKED_ELEMENTS = 34_200_000  # fixed, so that a submission is valid on every machine
_DTYPE = np.dtype("<f8")


def count_elements(scene: Scene) -> int:
    """Return the number of values in the scene's arrays."""
    return sum(array.size for array in get_arrays(scene).values())


def pack_scene(scene: Scene, base: Scene | None = None) -> dict[str, Any]:
    """Return the scene's document. If it is large, arrays that `base` has too become digests."""
    if count_elements(scene) <= _MAX_TEXT_ELEMENTS:
        return build_scene_document(scene)
    base_arrays = _index_by_digest(base)
    document = build_scene_header(scene)
    packed = {}
    for name, array in get_arrays(scene).items():
        if name in document:  # the input is a built-in image
            continue
        entry: dict[str, Any] = {"shape": array.shape}
        if base_arrays and (digest := _compute_digest(array)) in base_arrays:
            entry["sha256"] = digest
        else:
            entry["zlib"] = base64.b64encode(zlib.compress(_to_bytes(array), 1)).decode()
        packed[name] = entry
    return document | {PACKED_KEY: packed}


def unpack_scene(
    document: Mapping[str, Any], load_image: ImageLookup, load_base: Callable[[], Scene | None]
) -> Scene:
    """Invert `pack_scene`. `load_base` is called only if the document refers to its arrays."""
    fields = dict(document)
    packed = fields.pop(PACKED_KEY, {})
    element_count = sum(abs(prod(map(int, entry["shape"]))) for entry in packed.values())
    if element_count > _MAX_PACKED_ELEMENTS:
        raise ValueError(element_count)
    has_references = any("sha256" in entry for entry in packed.values())
    base_arrays = _index_by_digest(load_base() if has_references else None)
    for name, entry in packed.items():
        array = _unpack_array(entry, base_arrays)
        if name in ("input", "upstream"):
            fields[name] = array
        else:
            layer_index, parameter = name.split(".")
            fields.setdefault("weights", {}).setdefault(layer_index, {})[parameter] = array
    return parse_scene_document(fields, load_image)


def _unpack_array(entry: Mapping[str, Any], base_arrays: Mapping[str, Array]) -> Array:
    shape = tuple(map(int, entry["shape"]))
    if "zlib" in entry:
        max_length = max(prod(shape) * _DTYPE.itemsize, 1)  # 0 would mean no limit
        data = zlib.decompressobj().decompress(base64.b64decode(entry["zlib"]), max_length)
        return np.frombuffer(data, _DTYPE).reshape(shape)
    if entry["sha256"] not in base_arrays:
        raise ConvscopeError(_("it refers to an input or weights that the lesson no longer has."))
    return base_arrays[entry["sha256"]].reshape(shape)


def _index_by_digest(scene: Scene | None) -> dict[str, Array]:
    return {_compute_digest(array): array for array in scene.arrays.values()} if scene else {}


def _compute_digest(array: Array) -> str:
    return sha256(_to_bytes(array)).hexdigest()


def _to_bytes(array: Array) -> bytes:
    return array.astype(_DTYPE, copy=False).tobytes()
