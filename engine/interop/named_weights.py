"""Loads a scene's parameters from a state dict, matched by layer name."""

from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Shape, format_shape
from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.errors import ConvscopeError, format_name_list, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.graph.naming import STATE_DICT_NAMES
from convscope.engine.graph.topology import LayerError
from convscope.engine.interop.non_finite import (
    NonFiniteArray,
    NonFiniteWeightsError,
    replace_non_finite,
)
from convscope.engine.interop.parameter_names import strip_wrapper_names
from convscope.engine.scene import Scene

NORMALIZATION_LAYER_NAME = (
    "normalise"  # the first layer of a format-2 scene that was given a mean and a std
)


class _Key(NamedTuple):
    """One array of a layer, as a state dict names it."""

    text: str  # bn1.running_mean
    layer_index: int
    array_name: str  # mean
    shape: Shape
    is_required: bool  # False for a constant, or a count of batches


def load_named_weights(scene: Scene, path: str | Path, notify: Notify) -> Scene:
    """Return `scene` with the parameters in `path`. A missing parameter is an error, so none keeps
    its random initialization. Unused tensors are reported to `notify`.
    """
    from convscope.engine.interop.checkpoint import read_state_dict

    scene.network.check_size()
    keys = _list_keys(scene)
    file = read_state_dict(path).select_model([key.text for key in keys], notify)
    non_finite_arrays = []
    with prefix_errors_with_path(file.path):
        layer_names = [_get_layer_name(scene, index + 1) for index in range(len(scene.layers))]
        stored_names = _match_tensor_names(file.shapes, layer_names)
        try:
            for key in iter_with_progress(keys):
                if key.text not in stored_names and not key.is_required:
                    continue
                _check_key(scene, key, keys, stored_names, file.shapes)
                array = file.read(stored_names[key.text]).reshape(key.shape)
                finite_array = replace_non_finite(array)
                if finite_array is not array:
                    mask = ~np.isfinite(array)
                    non_finite_arrays.append(
                        NonFiniteArray.from_mask(scene, key.layer_index, key.array_name, mask)
                    )
                scene = scene.with_params(key.layer_index, **{key.array_name: finite_array})
        except LayerError as error:
            if not non_finite_arrays:
                raise
            notify(f"{file.path}: {error}")  # the earlier layer's NaN is the first problem
    used_names = {key.text for key in keys}
    if unused_names := [name for name in stored_names if name not in used_names]:
        message = _("These tensors in the file match no layer: {names}.")
        notify(message.format(names=format_name_list(unused_names, 6)))
    if non_finite_arrays:
        raise NonFiniteWeightsError(scene, non_finite_arrays)
    return scene


def _get_layer_name(scene: Scene, layer_index: int) -> str:
    return scene.layer(layer_index).name or scene.network.layer_names[layer_index]


def _list_keys(scene: Scene) -> list[_Key]:
    """Return a key for each array that a layer of `scene` owns."""
    return [
        _Key(
            f"{_get_layer_name(scene, layer_index)}.{STATE_DICT_NAMES.get(name, name)}",
            layer_index,
            name,
            array_shape,
            is_required=layer.name != NORMALIZATION_LAYER_NAME
            and name in (*layer.parameter_names, *STATE_DICT_NAMES),
        )
        for layer_index, (layer, shape) in enumerate(scene.network, 1)
        for name, array_shape in layer.get_array_shapes(shape).items()
    ]


def _check_key(
    scene: Scene,
    key: _Key,
    keys: list[_Key],
    stored_names: Mapping[str, str],
    stored_shapes: Mapping[str, Shape],
) -> None:
    """Raise LayerError unless the file has `key` in its shape, and no bias that its layer lacks."""
    layer = scene.layer(key.layer_index)
    key_texts = {other.text for other in keys}
    bias_key = f"{_get_layer_name(scene, key.layer_index)}.bias"
    if key.text not in stored_names:
        missing_names = [
            quote_text(other.text)
            for other in keys
            if other.is_required and other.text not in stored_names
        ]
        unused_names = [name for name in stored_names if name not in key_texts]
        message = _("the file has no {name}. Name the layer with `as`. It has: {names}.").format(
            name=format_name_list(missing_names, 6, 44),
            names=format_name_list(unused_names or list(stored_names), 6),
        )
    elif not _is_shape_compatible(stored_shape := stored_shapes[stored_names[key.text]], key.shape):
        message = _("{name} has shape {actual}, but an input of {shape} needs {expected}.").format(
            name=key.text,
            actual=format_shape(stored_shape),
            shape=format_shape(scene.network.get_input_shape(key.layer_index)),
            expected=format_shape(key.shape),
        )
    elif bias_key in stored_names and bias_key not in key_texts:
        message = _("the file has a bias for it. Use bias=True.")
    else:
        return
    raise LayerError(key.layer_index, layer, message, scene.network.layer_names[key.layer_index])


def _match_tensor_names(stored_names: Iterable[str], layer_names: list[str]) -> dict[str, str]:
    """Map `layer.parameter` to the name in the file, ignoring case and wrappers on either side."""
    layers = {strip_wrapper_names(f"{name}."): f"{name}." for name in layer_names}
    matches: dict[str, str] = {}
    for stored_name in stored_names:
        prefix, separator, parameter = stored_name.lower().rpartition(".")
        if parameter == "num_batches_tracked":
            continue
        if prefix in layer_names:
            key = stored_name.lower()
        else:
            prefix = strip_wrapper_names(prefix + separator)
            key = layers.get(prefix, prefix) + parameter
        if key in matches and key.rpartition(".")[0] in layer_names:
            message = _("tensors {first} and {second} both match {name}. Remove one of them.")
            names = {"first": quote_text(matches[key]), "second": quote_text(stored_name)}
            raise ConvscopeError(message.format(name=quote_text(key), **names))
        matches[key] = stored_name
    return matches


def _is_shape_compatible(stored: Shape, expected: Shape) -> bool:
    """Whether the shapes are equal, or `stored` is a Conv1d kernel that lacks the height axis."""
    return stored == expected or (
        prod(stored) == prod(expected) and stored == expected[:2] + expected[3:]
    )
