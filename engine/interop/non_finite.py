"""Locate NaN and infinity in imported weights.

A scene holds only finite numbers. A model with any other opens up to the first layer that has one,
so every value that is displayed, saved or exported is the model's own.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import STATE_DICT_NAMES
from convscope.engine.graph.topology import find_ancestors
from convscope.engine.interop.finalization import BuiltLayer, PartlyReadError, build_imported_scene
from convscope.engine.scene import Scene


class NonFiniteArray(NamedTuple):
    layer_index: int
    name: str  # as in a state dict: conv1.weight
    description: str  # has the index of the first non-finite element, and their count

    @classmethod
    def from_mask(cls, scene: Scene, layer_index: int, key: str, mask: Array) -> NonFiniteArray:
        """Describe the array `key` of a layer. `mask` is true at its non-finite elements."""
        name = f"{scene.network.layer_names[layer_index]}.{STATE_DICT_NAMES.get(key, key)}"
        index = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
        description = _("{address} is NaN or infinite ({count:,} of {total:,} elements).").format(
            address=format_address(name, index), count=np.count_nonzero(mask), total=mask.size
        )
        return cls(layer_index, name, description)


class NonFiniteWeightsError(PartlyReadError):
    """`arrays` are the model's non-finite arrays. `scene` has the layers before the first."""

    def __init__(self, full_scene: Scene, arrays: Sequence[NonFiniteArray]) -> None:
        self.arrays = arrays
        sentences = [arrays[0].description]
        if other_names := [array.name for array in arrays[1:]]:
            names = format_name_list(other_names, 4)
            sentences.append(_("Other arrays with NaN or infinity: {names}.").format(names=names))
        sentences.append(get_divergence_hint())
        scene = _remove_layers_from(full_scene, arrays[0].layer_index)
        super().__init__(" ".join(sentences), scene, full_scene.network)


def get_divergence_hint() -> str:
    return _("Training may have diverged: restore earlier weights, and lower the learning rate.")


def replace_non_finite(array: Array, placeholder: int = 1) -> Array:
    """Return `array` with `placeholder` for NaN and infinity. A finite array is not copied."""
    is_finite = np.isfinite(array)
    return array if is_finite.all() else np.where(is_finite, array, placeholder)


def check_built_layers(built: Sequence[BuiltLayer], output_index: int, image: Array) -> None:
    """Raise NonFiniteWeightsError if `output_index` depends on a non-finite array."""
    if all(np.isfinite(array).all() for layer in built for array in layer.params.values()):
        return

    def build_scene(placeholder: int) -> Scene:
        layers = []
        for layer in built:
            params = {key: replace_non_finite(x, placeholder) for key, x in layer.params.items()}
            layers.append(replace(layer, params=params))
        return build_imported_scene(layers, output_index, image)

    # Layers are pruned, fused and renamed, so the placeholders are found by comparing two scenes.
    scene = build_scene(1)
    layer_params = zip(scene.explicit_params, build_scene(2).explicit_params, strict=True)
    arrays = [
        NonFiniteArray.from_mask(scene, layer_index, key, mask)
        for layer_index, (params, other_params) in enumerate(layer_params, 1)
        for key in params
        if (mask := params[key] != other_params[key]).any()
    ]
    if arrays:
        raise NonFiniteWeightsError(scene, arrays)


def _remove_layers_from(scene: Scene, layer_index: int) -> Scene:
    """Return the scene that computes the input of `layer_index`."""
    network = scene.network
    ancestors = find_ancestors(network.input_indices, network.get_first_source(layer_index))
    kept_indices = sorted(ancestors - {0})
    scene = replace(scene, labels=(), target=None, explicit_task=None)
    if not kept_indices:  # a scene needs one layer
        return scene.with_layers("dropout 0 as identity", [0])
    return scene.with_layers([scene.layer(index) for index in kept_indices], kept_indices)
