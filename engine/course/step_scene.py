"""Build the scene of a lesson step from its `scene` tables."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from convscope.engine.array_edits import resize_by_area
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    ConvscopeError,
    check_built_in,
    check_settings,
    quote_text,
    require_integer,
)
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.schema import Schema, SchemaField, satisfying, unchecked
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.grid_text import parse_grid
from convscope.engine.files.inputs import read_input
from convscope.engine.files.paths import require_existing_path
from convscope.engine.files.scene_file import SCENE_KEYS, build_scene_header, parse_scene_document
from convscope.engine.graph.notation import parse_setting
from convscope.engine.layers import Conv
from convscope.engine.loading.datasets import DatasetRegistry
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.sources import ReadOptions, SourceName, detect_source
from convscope.engine.scene import Scene, convert_to_input

_STRING_FIELD = SchemaField(
    satisfying(lambda value: isinstance(value, str), N_("{name} must be text in quotes.")),
    default=None,
)
# The `scene` table of a step. `parse_scene_document` validates the scene file's own keys.
_SCENE_SCHEMA = Schema(
    dict.fromkeys(SCENE_KEYS, SchemaField(unchecked, default=None))
    | dict.fromkeys(("from", "network", "size", "kernel", "data"), _STRING_FIELD)
    | {"sample": SchemaField(unchecked, default=None)},
    check_keys=check_settings,
)

type SceneTable = Mapping[str, Any]


@dataclass(frozen=True)
class StepSceneBuilder:
    """`directory` contains the lesson file, and every file that the lesson may name."""

    registry: Registry
    dataset_registry: DatasetRegistry
    directory: Path

    def build(self, tables: Sequence[SceneTable]) -> Scene:
        """Return the scene that results from applying `tables` in order. There is at least one."""
        scene = None
        with prefix_errors_with_path("scene"):
            for table in tables:
                scene = self._apply_table(scene, table)
        assert scene is not None
        return scene

    def _apply_table(self, scene: Scene | None, table: SceneTable) -> Scene:
        """`table` has a scene file's keys and a few more. An omitted key keeps its value."""
        _SCENE_SCHEMA.parse(table)
        if "from" in table:
            scene = self._load_base_scene(table["from"])
        document = {key: table[key] for key in SCENE_KEYS if key in table}
        if "sample" in table or ("data" in table and "input" not in table):
            dataset_name = table.get("data", scene and scene.data)
            document = self._load_sample(str(dataset_name), table.get("sample", 1)) | document
        values = self._load_input(document.get("input", scene and scene.input))
        if "size" in table:
            height, width = parse_setting("size", table["size"])
            values = resize_by_area(values, (len(values), height, width))
        document["input"] = values
        if scene is None:
            scene = parse_scene_document(document, self.registry.load_image)
        else:
            scene = self._update_scene(scene, document)
        if "kernel" in table:
            scene = _fill_conv_kernels(scene, self._load_kernel(table["kernel"]))
        return scene

    def _update_scene(self, scene: Scene, document: dict[str, Any]) -> Scene:
        """Return `scene` with the settings of `document`, keeping the weights that it omits."""
        values = document["input"]
        if "network" in document or values is not scene.input:
            scene = scene.with_layers(document.get("network", scene.layers), input=values)
        inherited = build_scene_header(scene)
        if scene.upstream is not None:
            inherited["upstream"] = scene.upstream
        updated = parse_scene_document(inherited | document, self.registry.load_image)
        layer_params = zip(scene.explicit_params, updated.explicit_params, strict=True)
        return replace(updated, explicit_params=tuple({**old, **new} for old, new in layer_params))

    def _load_base_scene(self, name: str) -> Scene:
        if name in self.registry.source_names:
            return _read_cached_preset(self.registry, name)
        return _read_source(self.registry, self._require_lesson_file(name))

    def _load_sample(self, dataset_name: str, sample_number: object) -> dict[str, Any]:
        """Return the scene keys for a validation sample. `sample_number` counts from 1."""
        check_built_in(dataset_name, self.dataset_registry)
        dataset = self.dataset_registry[dataset_name].load()
        samples = dataset.validation
        index = require_integer("sample", sample_number, 1, len(samples)) - 1
        return {
            "input": samples.get_image(index),
            "labels": list(dataset.classes),
            "target": int(samples.labels[index]),
        }

    def _load_input(self, value: Any) -> Array:
        """Return (C, H, W) for an array, a filename, the text of a grid or a built-in image."""
        if not isinstance(value, str):
            return convert_to_input(value)
        if Path(value).suffix[1:].isalpha():
            return read_input(self._require_lesson_file(value), lambda note: None)
        return convert_to_input(
            parse_grid(value) if _is_grid(value) else self.registry.load_image(value)
        )

    def _load_kernel(self, text: str) -> Array:
        """Return (H, W) for the text of a grid, or the name of a built-in kernel."""
        values = parse_grid(text) if _is_grid(text) else self.registry.load_kernel(text)
        kernel: Array = convert_to_input(values)[0]
        return kernel

    def _require_lesson_file(self, name: str) -> Path:
        """A lesson is untrusted, so it must not read files outside its own directory."""
        real_path = Path(os.path.realpath(self.directory / name.replace("\0", "?")))
        is_inside = real_path.is_relative_to(self.directory.resolve())
        if not is_inside or not require_existing_path(real_path).is_file():
            message = _("{name} is not a regular file in the lesson's directory. Copy it there.")
            raise ConvscopeError(message.format(name=quote_text(name)))
        return self.directory / name


def _read_source(registry: Registry, name: SourceName) -> Scene:
    return detect_source(registry, name).read(ReadOptions())


_read_cached_preset = lru_cache(maxsize=4)(_read_source)


def _is_grid(text: str) -> bool:
    return " " in text.strip()


def _fill_conv_kernels(scene: Scene, kernel: Array) -> Scene:
    """Return `scene` with `kernel` (H, W) for every channel pair of every convolution."""
    layer_indices = [
        index for index, layer in enumerate(scene.layers, 1) if isinstance(layer, Conv)
    ]
    for index in layer_indices:
        layer = scene.layer(index)
        if layer.settings["k"] != kernel.shape:
            scene = scene.with_layer(index, layer.with_settings(k=kernel.shape))
    # Each new scene initializes its random weights again, so all shapes are read from one scene.
    weight_shapes = {index: scene.params(index)["weight"].shape for index in layer_indices}
    for index, shape in weight_shapes.items():
        scene = scene.with_params(index, weight=np.broadcast_to(kernel, shape))
    return scene
