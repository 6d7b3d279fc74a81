"""The autosave file format: a NumPy archive, since a photo is written many times a minute.

- `about` is JSON metadata, with the scene file's header. It suffices for listing autosaves and
  for garbage collection.
- `contents` is JSON with the scene's `arrays` and the `undo` and `redo` steps. Each array in it is
  a reference, as `autosave_arrays.py` describes.
- The other entries hold the inline arrays.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from convscope.engine.core.arrays import Array, to_readonly_array, to_weight_array
from convscope.engine.core.module_state import ModuleState
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files import autosave_migration, scene_file
from convscope.engine.files.autosave_arrays import ArrayDecoder, ArrayEncoder
from convscope.engine.files.autosave_store import ArrayStore
from convscope.engine.files.toml_text import check_format
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import format_network, parse_network
from convscope.engine.graph.task_type import parse_task
from convscope.engine.history import Change, Patch, RecentChanges, get_arrays
from convscope.engine.scene import Scene

FORMAT = 3
# Undo steps are stored until their total size reaches this, so the first is always stored.
_HISTORY_BYTES = 8_000_000


@dataclass(frozen=True)
class Document:
    """An open scene, with its name, its source file and its undo history."""

    scene: Scene
    name: str
    unsaved: bool = False
    file: Path | None = None  # the scene file that it was opened from or saved to
    file_mtime_ns: int | None = None  # the mtime of `file` when it was last read or written
    changes: RecentChanges = field(default_factory=RecentChanges)
    learning_rate: float | None = None  # of the Layer view's SGD step; None is the default


class SettingCodec(NamedTuple):
    """Converts a `Scene` attribute to and from JSON. None is stored as null, unconverted."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _encode_network(network: Network) -> dict[str, Any]:
    return {"notation": format_network(network.layers), "input_shape": network.input_shape}


def _decode_network(table: Mapping[str, Any]) -> Network:
    return Network(parse_network(table["notation"]), tuple(table["input_shape"]))


# The keys are those of `history.get_settings`, and are part of the file format.
SETTING_CODECS = {
    "network": SettingCodec(_encode_network, _decode_network),
    "seed": SettingCodec(int, int),
    "picture": SettingCodec(str, str),
    "labels": SettingCodec(list, tuple),
    "target": SettingCodec(scene_file.parse_target, scene_file.parse_target),
    "data": SettingCodec(str, str),
    "trained_on": SettingCodec(TrainingSource.to_table, TrainingSource.from_table),
    "fixed_size": SettingCodec(bool, bool),
    "crop": SettingCodec(float, float),
    "preprocessing": SettingCodec(Preprocessing.to_table, Preprocessing.from_table),
    "task": SettingCodec(str, parse_task),
    "module_state": SettingCodec(ModuleState.to_table, ModuleState.from_table),
}


def encode_document(
    document: Document, previous_encoder: ArrayEncoder | None = None
) -> tuple[dict[str, Any], ArrayEncoder]:
    """Return the archive's entries, and the encoder that lists the arrays for the store."""
    scene = document.scene
    arrays = get_arrays(scene)
    if scene.image_name:
        del arrays["input"]
    undo_steps = _limit_history_size(document.changes.past)
    redo_steps = _limit_history_size(document.changes.future)
    scene_bytes = sum(array.nbytes for array in arrays.values())
    history_bytes = sum(step.byte_count for step in (*undo_steps, *redo_steps))
    encoder = ArrayEncoder(scene_bytes + history_bytes, previous_encoder)
    contents = {
        "arrays": {name: encoder.encode(array, name) for name, array in arrays.items()},
        "undo": [_encode_step(step, encoder) for step in undo_steps],
        "redo": [_encode_step(step, encoder) for step in redo_steps],
    }
    header = scene_file.build_scene_header(scene)
    array_hashes = {name: encoder.get_hash(array) for name, array in arrays.items()}
    metadata = {
        "format": FORMAT,
        "scene": header,
        "shape": scene.input.shape,
        "name": document.name,
        "unsaved": document.unsaved,
        "file": document.file and str(document.file),
        "file_stamp": document.file_mtime_ns,
        "learning_rate": document.learning_rate,
        "scene_hash": _compute_scene_hash(header, array_hashes),
        "has_history": bool(undo_steps or redo_steps),
        "stored_arrays": sorted(encoder.stored_arrays),
    }
    entries = {"about": json.dumps(metadata), "contents": json.dumps(contents)}
    return entries | encoder.build_inline_entries(), encoder


def read_metadata(archive: Mapping[str, Array]) -> dict[str, Any]:
    """Return the `about` entry, with the keys that an older format lacks filled in."""
    metadata: dict[str, Any] = json.loads(archive["about"].item())
    check_format(metadata, FORMAT)
    check_format(metadata["scene"], scene_file.MAX_FORMAT)
    if _is_legacy(metadata):
        array_hashes = autosave_migration.compute_legacy_array_hashes(metadata, archive)
        metadata["scene_hash"] = _compute_scene_hash(metadata["scene"], array_hashes)
        metadata["has_history"] = "history" in metadata
        metadata["stored_arrays"] = []
    return metadata


def decode_document(
    archive: Mapping[str, Array], path: Path, store: ArrayStore, get_image: scene_file.ImageLookup
) -> Document:
    """Return the document in `archive`, which was opened from `path`."""
    metadata = read_metadata(archive)
    if _is_legacy(metadata):
        contents = autosave_migration.migrate_contents(metadata, archive, path)
    else:
        decoder = ArrayDecoder(archive, store)
        contents = json.loads(archive["contents"].item(), object_hook=decoder.decode)
    document: dict[str, Any] = {**metadata["scene"], "weights": {}}
    for key, array in contents["arrays"].items():
        if key in ("input", "upstream"):
            document[key] = array
        else:
            layer_index, parameter_name = key.split(".")
            document["weights"].setdefault(layer_index, {})[parameter_name] = array
    return Document(
        scene=scene_file.parse_scene_document(document, get_image),
        name=str(metadata["name"]),
        unsaved=metadata["unsaved"],
        file=Path(metadata["file"]) if metadata["file"] else None,
        file_mtime_ns=metadata["file_stamp"],
        learning_rate=metadata.get("learning_rate"),
        changes=RecentChanges(
            past=[_decode_step(step) for step in contents["undo"]],
            future=[_decode_step(step) for step in contents["redo"]],
        ),
    )


def _is_legacy(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("format", 1) in (1, 2)


def _compute_scene_hash(header: Mapping[str, Any], array_hashes: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps([header, array_hashes], sort_keys=True).encode()).hexdigest()


def _limit_history_size(steps: Sequence[Change]) -> Sequence[Change]:
    total_bytes = 0
    for step_count, step in enumerate(steps, 1):
        total_bytes += step.byte_count
        if total_bytes >= _HISTORY_BYTES:
            return steps[:step_count]
    return steps


def _encode_step(step: Change, encoder: ArrayEncoder) -> dict[str, Any]:
    """An array is null if removed, its old name if moved, a patch, or a reference to all of it."""
    settings = {}
    for key, value in step.settings.items():
        settings[key] = None if value is None else SETTING_CODECS[key].encode(value)
    arrays: dict[str, object] = {}
    for name, change in step.arrays.items():
        match change:
            case None | str():
                arrays[name] = change
            case Patch(indices, values):
                arrays[name] = {
                    "indices": encoder.encode(indices),
                    "values": encoder.encode(values),
                }
            case _:
                arrays[name] = encoder.encode(change)
    return {"settings": settings, "arrays": arrays}


def _decode_step(step: Mapping[str, Any]) -> Change:
    settings = {}
    for key, value in step["settings"].items():
        codec = SETTING_CODECS[key]
        settings[key] = None if value is None else codec.decode(value)
    arrays: dict[str, Array | Patch | str | None] = {}
    for name, change in step["arrays"].items():
        match change:
            case None | str():
                arrays[name] = change
            case {"indices": indices, "values": values}:
                arrays[name] = Patch(indices, to_readonly_array(values))
            case _:
                arrays[name] = to_weight_array(change)
    return Change(settings, arrays)
