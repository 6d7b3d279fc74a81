"""Reads and writes scene files: TOML that can be read, diffed and edited by hand."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    format_value,
    quote_text,
    suggest_choice,
)
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    instance_of,
    satisfying,
    unchecked,
)
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files.disk import UNICODE_ENCODINGS, prefix_errors_with_path, read_text
from convscope.engine.files.toml_text import check_format, parse_toml
from convscope.engine.files.weights_file import WeightsFile, read_weights
from convscope.engine.graph.network import Network
from convscope.engine.graph.weights import parse_finite_array
from convscope.engine.history import get_arrays
from convscope.engine.layers import requires_format_3
from convscope.engine.scene import Scene

MAX_FORMAT = 3  # the newest format that this version reads
# Without these keys, and with only a chain of these layers, a scene is written in format 1.
_FORMAT_2_KEYS = ("fixed_size", "trained_on", "crop", "weights_file")
_FORMAT_3_KEYS = ("task", "preprocessing")
_FORMAT_1_LAYERS = (
    "conv convt local dense relu sigmoid tanh softmax maxpool avgpool geopool gap flatten reshape"
).split()
_MAX_ALIGNED_SIZE = 10_000  # larger arrays are written without column alignment

ImageLookup = Callable[[str], Array]  # returns a built-in image by name


def _check_scene_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    for key in keys:
        if key not in known_keys:
            message = _("{key} is not a key of a scene file. {advice}")
            hint = suggest_choice(key, known_keys)
            raise ConvscopeError(message.format(key=quote_text(key), advice=hint))


def _is_weights_table(value: object) -> bool:
    return isinstance(value, dict) and all(
        key.isdecimal() and len(key) < 9 and isinstance(table, dict) for key, table in value.items()
    )


def parse_target(value: Any) -> int | tuple[float, ...]:
    """Return a class index, or a value for each output. Raises ConvscopeError for anything else."""
    if isinstance(value, list | tuple):
        return tuple(parse_finite_array(value, "target").ravel().tolist())
    if type(value) is not int or value < 0:
        message = _("target is {value}, but must be a class index from 0, or a list such as [2.5].")
        raise ConvscopeError(message.format(value=quote_text(value)))
    return value


def validate_crop(fraction: object) -> float:
    """Return `fraction` as a float. Raises ConvscopeError unless it is from 0.1 to 1."""
    if (
        isinstance(fraction, bool)
        or not isinstance(fraction, int | float)
        or not 0.1 <= fraction <= 1
    ):
        raise ConvscopeError(
            _("crop is {value}, but must be a fraction of the image from 0.1 to 1.").format(
                value=format_value(fraction)
            )
        )
    return float(fraction)


_NETWORK_MESSAGE = N_('it needs a network, such as: network = "conv 1 k=2 | relu"')
_SCHEMA = Schema(
    {
        "format": SchemaField(unchecked, default=1),
        "network": SchemaField(
            satisfying(lambda value: isinstance(value, str), _NETWORK_MESSAGE),
            missing_message=_NETWORK_MESSAGE,
        ),
        "input": SchemaField(
            unchecked, missing_message=N_("it needs an input, such as: input = [[0, 1], [2, 3]]")
        ),
        "seed": SchemaField(unchecked, default=0),
        "labels": SchemaField(
            satisfying(
                lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value),
                N_('labels is {value}, but must be a list of names, such as ["cat", "dog"].'),
            ),
            default=(),
        ),
        "target": SchemaField(convert(parse_target), default=None),
        "data": SchemaField(
            satisfying(
                lambda value: isinstance(value, str),
                N_('data is {value}, but must be the name of a data set, such as "digits".'),
            ),
            default=None,
        ),
        "weights": SchemaField(
            satisfying(
                _is_weights_table, N_("weights go under a layer's index, such as [weights.1].")
            ),
            default={},
        ),
        "fixed_size": SchemaField(instance_of(bool, "true"), default=False),
        "trained_on": SchemaField(convert(TrainingSource.from_table), default=None),
        "crop": SchemaField(convert(validate_crop), default=None),
        "weights_file": SchemaField(unchecked, default=None),
        "task": SchemaField(unchecked, default=None),
        "upstream": SchemaField(unchecked, default=None),
        "preprocessing": SchemaField(convert(Preprocessing.from_table), default=Preprocessing()),
    },
    check_keys=_check_scene_keys,
)
SCENE_KEYS = tuple(_SCHEMA.fields)


def read_scene(path: Path, get_image: ImageLookup) -> Scene:
    """Read the scene file at `path`. `get_image` resolves the name of a built-in input image."""
    with prefix_errors_with_path(path):
        return parse_scene_document(parse_toml(read_text(path, UNICODE_ENCODINGS)), get_image, path)


def parse_scene(text: str, get_image: ImageLookup) -> Scene:
    return parse_scene_document(parse_toml(text), get_image)


def parse_scene_document(
    document: Mapping[str, Any], get_image: ImageLookup, path: Path | None = None
) -> Scene:
    """Return the scene in a parsed scene file. `path` locates its `weights_file`, if it has one."""
    check_format(document, MAX_FORMAT)
    if "step" in document:
        raise ConvscopeError(
            _("it is a lesson. Open it with `convscope learn` or `convscope present`.")
        )
    values = _SCHEMA.parse(document)
    weights = {int(key): dict(table) for key, table in values["weights"].items()}
    if values["weights_file"] is not None:
        _merge_archived_weights(weights, read_weights(path, values["weights_file"]))
    image_name = values["input"] if isinstance(values["input"], str) else None
    image = values["input"] if image_name is None else get_image(image_name)
    scene = Scene.build(values["network"], image, weights, values["seed"])
    values["preprocessing"].check_channel_count(len(scene.input))
    scene = replace(
        scene,
        preprocessing=values["preprocessing"],
        image_name=image_name,
        labels=tuple(values["labels"]),
        target=values["target"],
        data=values["data"],
        trained_on=values["trained_on"],
        fixed_size=values["fixed_size"],
        crop=values["crop"],
    )
    if values["task"] is not None:
        scene = scene.with_task(values["task"])
    if values["upstream"] is not None:
        scene = replace(scene, upstream=scene.with_upstream(values["upstream"]).upstream)
    return scene if image_name is None else scene.with_image(scene.input, image_name)


def _merge_archived_weights(
    weights: dict[int, dict[str, Any]], arrays: Mapping[str, Array]
) -> None:
    for key, array in arrays.items():
        match = re.fullmatch(r"([0-9]{1,8})\.(\w+)", key)
        if not match:
            raise create_syntax_error(key, "1.weight")
        if match[2] in weights.setdefault(int(match[1]), {}):
            message = _("{key} is both in the scene file and in weights_file. Keep one.")
            raise ConvscopeError(message.format(key=quote_text(key)))
        weights[int(match[1])][match[2]] = array


def build_scene_header(scene: Scene, weights_file: str | None = None) -> dict[str, Any]:
    """Return the scene's settings, without its arrays, in the oldest format that supports them."""
    document = {
        "format": 1,
        "weights_file": weights_file,
        "network": scene.notation,
        "seed": scene.seed,
        "labels": list(scene.labels) or None,
        "target": list(scene.target) if isinstance(scene.target, tuple) else scene.target,
        "data": scene.data,
        "input": scene.image_name,
        "fixed_size": scene.fixed_size or None,
        "crop": scene.crop,
        "trained_on": scene.trained_on and scene.trained_on.to_table(),
        "task": scene.stated_task and str(scene.stated_task),
        "preprocessing": scene.preprocessing.to_table() or None,
    }
    if any(document[key] for key in _FORMAT_2_KEYS) or not fits_format_1(scene.network):
        document["format"] = 2
    has_format_3_keys = any(document[key] for key in _FORMAT_3_KEYS) or scene.upstream is not None
    if has_format_3_keys or isinstance(scene.target, tuple) or requires_format_3(scene.layers):
        document["format"] = 3
    return {key: value for key, value in document.items() if value is not None}


def build_scene_document(scene: Scene, weights_file: WeightsFile | None = None) -> dict[str, Any]:
    """Return the scene as plain lists and dicts, omitting the arrays in `weights_file`."""
    archived = weights_file.arrays if weights_file else {}
    document = build_scene_header(scene, weights_file.name if weights_file and archived else None)
    if not scene.image_name:
        document["input"] = (scene.input[0] if len(scene.input) == 1 else scene.input).tolist()
    if scene.upstream is not None:
        document["upstream"] = scene.upstream.tolist()
    for layer_index, explicit_params in enumerate(scene.explicit_params, 1):
        for name in (name for name in explicit_params if f"{layer_index}.{name}" not in archived):
            layer_weights = document.setdefault("weights", {}).setdefault(str(layer_index), {})
            layer_weights[name] = explicit_params[name].tolist()
    return document


def fits_format_1(network: Network) -> bool:
    return all(
        layer.keyword in _FORMAT_1_LAYERS and not (layer.name or layer.source)
        for layer in network.layers
    )


def write_scene(scene: Scene, path: Path, original: Path | None = None) -> None:
    """Write `scene` to `path` atomically. Large weights go to an archive next to it.

    Comments are kept from the file `original`, or by default from the file being replaced.
    """
    with prefix_errors_with_path(path):
        weights_file = WeightsFile(
            path, {name: array for name, array in scene.arrays.items() if name != "input"}
        )
        weights_file.write_with_text(format_scene(scene, original or path, weights_file))


def format_scene(
    scene: Scene, original: Path | None = None, weights_file: WeightsFile | None = None
) -> str:
    """Return the scene's TOML text, with the comments of the file `original`."""
    from convscope.engine.files.toml_comments import merge_comments

    archived = weights_file.arrays if weights_file else {}
    limits.check_text_element_count(
        sum(array.size for key, array in get_arrays(scene).items() if key not in archived)
    )
    settings = build_scene_header(scene, weights_file.name if weights_file and archived else None)
    tables: dict[str, Any] = {
        key: settings.pop(key) for key in ("trained_on", "preprocessing") if key in settings
    }
    text = tomli_w.dumps(settings)
    if not scene.image_name:
        grid = scene.input[0] if len(scene.input) == 1 else scene.input
        text += f"input = {format_nested_lists(grid)}\n"
    if scene.upstream is not None:
        text += f"upstream = {format_nested_lists(scene.upstream)}\n"
    if tables:
        text += "\n" + tomli_w.dumps(tables)
    for layer_index, explicit_params in enumerate(scene.explicit_params, 1):
        if names := [name for name in explicit_params if f"{layer_index}.{name}" not in archived]:
            text += f"\n[weights.{layer_index}]  # {scene.layer(layer_index)}\n"
            for name in sorted(names, reverse=True):
                text += f"{name} = {format_nested_lists(explicit_params[name])}\n"
    if original is None or not original.is_file():
        return text
    try:
        return merge_comments(read_text(original, UNICODE_ENCODINGS), text)
    except ConvscopeError:  # it is no longer a scene file
        return text


def format_nested_lists(array: Array) -> str:
    """Format `array` as nested lists, one row per line, that TOML and Python read exactly."""
    unique_values, indices = np.unique(array + 0.0, return_inverse=True)
    texts = [repr(value).removesuffix(".0") for value in unique_values.tolist()]
    if array.ndim > 1 and array.size <= _MAX_ALIGNED_SIZE:
        width = max(map(len, texts))
        texts = [text.rjust(width) for text in texts]

    def format_subarray(subarray: Array, indent: str) -> str:
        if subarray.ndim == 1:
            return f"[{', '.join(subarray)}]"
        if len(subarray) == 1:
            return f"[{format_subarray(subarray[0], indent)}]"
        rows = "".join(
            f"{indent}  {format_subarray(row, indent + '  ')},\n"
            for row in iter_with_progress(subarray)
        )
        return f"[\n{rows}{indent}]"

    return format_subarray(np.array(texts, object)[indices.reshape(array.shape)], "")
