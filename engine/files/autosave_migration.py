"""Conversion of autosave formats 1 and 2 to the current one, in memory, when a file is read.

Those formats have an archive entry for each array. Format 2 adds undo steps, `NAME:places` and
`NAME:values` entries for patches, and large arrays that are in a directory beside the autosave or
are regenerated from a seed.
"""

from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, to_readonly_array
from convscope.engine.core.memory import fits_in_budget
from convscope.engine.files.autosave_store import compute_array_hash
from convscope.engine.graph.weights import sample_uniform
from convscope.engine.history import Patch, apply_patch

_TRAINED_ON_KEYS = ("scale", "peak", "checksum", "samples", "border")


def get_legacy_array_directory(autosave_path: Path) -> Path:
    return autosave_path.with_suffix(".arrays")


def compute_legacy_array_hashes(
    metadata: Mapping[str, Any], archive: Mapping[str, Array]
) -> dict[str, object]:
    """Return a value that identifies each of the scene's arrays, without reading large ones."""
    hashes = {name: compute_array_hash(archive[name]) for name in archive if name != "about"}
    return {
        name: value
        for name, value in (hashes | metadata.get("large", {})).items()
        if not name.startswith("history")
    }


def migrate_contents(
    metadata: Mapping[str, Any], archive: Mapping[str, Array], autosave_path: Path
) -> dict[str, Any]:
    """Return the decoded `contents` entry that the current format would have."""
    arrays = {
        name: _read_entry(archive, name) for name in archive if name != "about" and ":" not in name
    }
    for name, origin in metadata.get("large", {}).items():
        arrays[name] = _read_large_array(origin, get_legacy_array_directory(autosave_path))
        if patch := _read_patch(archive, name):
            arrays[name] = apply_patch(arrays[name], patch)
    undo_steps, redo_steps = metadata.get("history", ((), ()))
    return {
        "arrays": {name: array for name, array in arrays.items() if not name.startswith("history")},
        "undo": [_migrate_step(step, arrays) for step in undo_steps],
        "redo": [_migrate_step(step, arrays) for step in redo_steps],
    }


def _read_patch(archive: Mapping[str, Array], name: str) -> Patch | None:
    if f"{name}:places" not in archive:
        return None
    return Patch(archive[f"{name}:places"], archive[f"{name}:values"])


def _read_entry(archive: Mapping[str, Array], name: str) -> Array:
    """An entry with a patch is an 8-bit image."""
    patch = _read_patch(archive, name)
    return apply_patch(archive[name] / 255, patch) if patch else archive[name]


def _read_large_array(origin: Mapping[str, Any], directory: Path) -> Array:
    if "drawn" in origin:
        if not fits_in_budget(limits.BYTES_PER_ELEMENT * prod(origin["shape"])):
            raise ValueError(origin)
        bound, seed, layer_index = origin["drawn"]
        return sample_uniform(bound, seed, layer_index, tuple(origin["shape"]))
    with np.load(directory / f"{int(origin['file'], 16):016x}.npz") as archive:
        array = _read_entry(archive, "base")
    return to_readonly_array(array) if array.dtype.kind == "f" else array


def _migrate_step(step: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
    settings = dict(step["settings"])
    if "network" in settings:
        notation, input_shape = settings["network"]
        settings["network"] = {"notation": notation, "input_shape": input_shape}
    if settings.get("trained_on"):
        settings["trained_on"] = dict(zip(_TRAINED_ON_KEYS, settings["trained_on"], strict=False))
    array_changes = {
        name: _migrate_array_change(change, arrays) for name, change in step["arrays"].items()
    }
    return {"settings": settings, "arrays": array_changes}


def _migrate_array_change(change: Any, arrays: Mapping[str, Array]) -> object:
    """A list locates either a whole array, or the indices and the values of a patch."""
    if not isinstance(change, list):
        return change
    *indices, values = (
        arrays[entry].ravel()[offset : offset + prod(shape)].reshape(shape)
        for entry, offset, shape in change
    )
    return {"indices": indices[0], "values": values} if indices else values
