"""Load an image or a grid by name, and make it the input of a scene without changing weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convscope.engine.array_edits import resize_by_area
from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Pair,
    Params,
    Shape,
    as_3d,
    format_shape,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.reporting import Notify
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files.inputs import is_image_path, read_input
from convscope.engine.files.paths import expand_path, require_existing_path
from convscope.engine.graph.network import Network
from convscope.engine.interop.size_request import SizeRequest
from convscope.engine.loading.default_scenes import load_default_image
from convscope.engine.loading.registry import Registry
from convscope.engine.scene import Scene


def is_grid_source(registry: Registry, name: str | Path) -> bool:
    """Return whether `name` holds numbers that are used as they are, unlike an image's pixels."""
    return name not in registry.images and not is_image_path(expand_path(name))


def load_input(
    registry: Registry,
    name: str | Path,
    notify: Notify,
    *,
    size: Pair | None = None,
    channel_count: int | None = None,
    expected_shape: Shape | None = None,
    trained_on: TrainingSource | None = None,
    crop: float | None = None,
    preprocessing: Preprocessing | None = None,
) -> Array:
    """Return the built-in image or file `name` as (C, H, W), at `size` and `channel_count`.

    `expected_shape` decides the axis order of an ambiguous array. An image is scaled as the data
    of `trained_on` was, and `crop` is the fraction of it that a center crop keeps, after it is
    resized as `preprocessing` says.
    """
    preset = registry.images.get(name) if isinstance(name, str) else None
    path = preset.path if preset else require_existing_path(name, registry.images)
    if path is None:
        values = registry.load_image(str(name))
    else:
        values = read_input(
            path, notify, size, channel_count, expected_shape, trained_on, crop, preprocessing
        )
    shape = (channel_count or len(values), *(size or as_3d(values.shape)[1:]))
    if shape == values.shape:
        return values
    message = _("The image was resized from {old} to {new}.")
    notify(message.format(old=format_shape(values.shape), new=format_shape(shape)))
    return resize_by_area(values, shape)


def load_input_into_scene(
    registry: Registry,
    scene: Scene,
    name: str | Path,
    notify: Notify,
    size: Pair | None = None,
    grayscale: bool = False,
) -> Scene:
    """Return `scene` with the built-in image or file `name` as its input.

    An image is converted to suit the weights. `size` overrides the size that the model declares.
    """
    shape = scene.input.shape
    channel_count = 1 if grayscale else None
    if is_grid_source(registry, name):
        values = load_input(
            registry, name, notify, size=size, channel_count=channel_count, expected_shape=shape
        )
        _report_unusual_range(scene, values, notify)
    else:
        required_size = as_3d(shape)[1:] if scene.requires_input_size else None
        image = load_input(
            registry,
            name,
            notify,
            size=size or required_size,
            channel_count=channel_count or _get_required_channel_count(scene),
            expected_shape=shape,
            trained_on=scene.trained_on,
            crop=scene.crop,
            preprocessing=scene.preprocessing,
        )
        values = scene.preprocessing.scale_to_input_range(image)
    base_scene = replace(scene, fixed_size=False) if size else scene
    new_scene = replace_input(base_scene, values, name)
    return replace(new_scene, fixed_size=scene.fixed_size, target=None)  # it was the old input's


def replace_input(scene: Scene, values: Array, source_name: str | Path) -> Scene:
    """Return `scene` with the input `values` (C, H, W) and the same weights.

    Raises ConvscopeError, naming `source_name`, if the weights need an input of another shape.
    """
    message_fields = {
        "source": source_name,
        "shape": format_shape(values.shape),
        "expected": format_shape(scene.input.shape),
    }
    if scene.fixed_size and len(values) == len(scene.input) and values.shape != scene.input.shape:
        message = _(
            "{source} is {shape}, but the model declares an input of {expected}. --size sets "
            "another size."
        )
        raise ConvscopeError(message.format(**message_fields))
    if scene.requires_input_size:
        is_compatible = _can_accept_input_shape(scene, values.shape)
    else:
        # Network's own error suggests other layers, which only helps if the size is not fixed.
        is_compatible = _has_expected_shapes(
            scene.explicit_params, Network(scene.layers, values.shape)
        )
    if not is_compatible:
        message = _(
            "{source} is {shape}, but the scene's weights are for an input of {expected}. Use an "
            "input of that shape, or another network."
        )
        raise ConvscopeError(message.format(**message_fields))
    return scene.with_input(values)


def set_input_shape(registry: Registry, scene: Scene, shape: ElementIndex) -> Scene:
    """Return the model `scene` on the default image at `shape`, to which images are resized."""
    image = scene.preprocessing.scale_to_input_range(load_default_image(registry, shape))
    return replace(
        replace_input(replace(scene, fixed_size=False), image, "--shape"), fixed_size=True
    )


def make_size_request(
    registry: Registry, size: Pair | None, input_name: str | None = None
) -> SizeRequest:
    """Return the request to import a model at `size`, or else at the size of `input_name`."""

    def get_size(default_shape: ElementIndex) -> Pair | None:
        if size or input_name is None:
            return size
        if input_name not in registry.images and not expand_path(input_name).is_file():
            return None  # a pipe can be read only once
        try:
            values = load_input(
                registry, input_name, lambda note: None, expected_shape=default_shape
            )
        except ConvscopeError:
            return None  # it is reported when the input is loaded into the scene
        return as_3d(values.shape)[1:]

    return SizeRequest(get_size, is_explicit=size is not None)


def _get_required_channel_count(scene: Scene) -> int | None:
    """Return 1 or 3 if an image must be converted to that many channels, else None."""
    channel_count, height, width = scene.input.shape
    if channel_count not in (1, 3):
        return None
    other_shape = (3 if channel_count == 1 else 1, height, width)
    if not scene.requires_input_size and _can_accept_input_shape(scene, other_shape):
        return None
    return int(channel_count)


def _report_unusual_range(scene: Scene, values: Array, notify: Notify) -> None:
    expected_max: float | None = None
    if scene.trained_on:
        expected_max = scene.trained_on.peak / scene.trained_on.scale
    elif scene.data or scene.crop:
        expected_max = 1
    if not scene.preprocessing.is_assumed:
        expected_max = (expected_max or 1) * scene.preprocessing.max_pixel_value
    actual_max = values.max()
    if expected_max and actual_max and not expected_max / 200 < actual_max <= 4 * expected_max:
        message = _(
            "The scene was trained on pixel values up to about {expected}, but these reach "
            "{actual}."
        )
        notify(
            message.format(
                expected=format_number(expected_max, 4), actual=format_number(actual_max, 4)
            )
        )


def _can_accept_input_shape(scene: Scene, shape: Shape) -> bool:
    try:
        return _has_expected_shapes(scene.explicit_params, Network(scene.layers, shape))
    except ConvscopeError:
        return False


def _has_expected_shapes(layer_params: Sequence[Params], network: Network) -> bool:
    return all(
        array.shape == layer.get_array_shapes(input_shape)[name]
        for (layer, input_shape), params in zip(network, layer_params, strict=True)
        for name, array in params.items()
    )
