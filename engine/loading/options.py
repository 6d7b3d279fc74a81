"""Apply one option to a scene that has been read. Each function returns the new scene."""

import os

import numpy as np

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import prefix_errors_with_path, read_text
from convscope.engine.files.inputs import read_input
from convscope.engine.files.paths import expand_path, require_existing_path
from convscope.engine.graph.notation import is_code, read_network
from convscope.engine.interop.named_weights import NORMALIZATION_LAYER_NAME, load_named_weights
from convscope.engine.layers import Conv
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import PreprocessingOptions
from convscope.engine.scene import Scene, convert_to_input


def apply_kernel(registry: Registry, scene: Scene, name: str, notify: Notify) -> Scene:
    """Replace the first layer's first filter with the built-in kernel or file `name`."""
    layer = scene.layers[0]
    if not isinstance(layer, Conv):
        raise ConvscopeError(_("--kernel needs a network that starts with conv."))
    if name in registry.kernels:
        kernel = convert_to_input(registry.load_kernel(name))
    else:
        kernel = read_input(require_existing_path(name, registry.kernels), notify)
    scene = scene.with_layer(1, layer.with_settings(k=kernel.shape[1:]))
    weight = np.array(scene.params(1)["weight"])
    if len(kernel) not in (1, weight.shape[1]):
        message = _("{source} has {count} channels, but each filter has {expected}.")
        raise ConvscopeError(
            message.format(source=name, count=len(kernel), expected=weight.shape[1])
        )
    weight[0] = kernel
    return scene.with_params(1, weight=weight)


def apply_weights(scene: Scene, filename: str, network_text: str | None, notify: Notify) -> Scene:
    """Load weights by layer name from the checkpoint or safetensors file `filename`.

    If the layers came from Keras code, `network_text`, the file has Keras' channels-last order.
    """
    scene = load_named_weights(scene, filename, notify)
    if network_text and is_code(network_text):
        for axis in read_network(network_text, scene.input.shape).channels_last_axes:
            params = axis.reorder_params(scene.params(axis.layer_index))
            scene = scene.with_params(axis.layer_index, **params)
    return scene


def apply_preprocessing(
    scene: Scene, options: PreprocessingOptions, is_grid: bool, notify: Notify
) -> Scene:
    """Replace the scene's preprocessing settings with `options`, so that none applies twice.

    With `is_grid`, the input is the user's own numbers, which are never rescaled.
    """
    previous = scene.preprocessing
    input_range = options.input_range or previous.input_range
    if options.mean or options.std:
        if scene.layers[0].name == NORMALIZATION_LAYER_NAME and len(scene.layers) > 1:
            scene = scene.spliced(1, 1)  # scene format 2 stores mean and std as this layer
        if not (options.input_range or is_grid) and max(options.mean, default=0) > 1:
            input_range = 255
        scene = scene.with_preprocessing(mean=options.mean, std=options.std)
    elif input_range and input_range != previous.max_pixel_value:
        scene = scene.with_preprocessing(mean=(), std=())  # they were in the other range's units
    channel_order = options.channel_order or previous.channel_order
    scene = scene.with_preprocessing(input_range=input_range, channel_order=channel_order)
    if previous.expects_normalized and not is_grid:
        if previous.is_identity and scene.input.min() < 0:  # it is still the traced example
            return scene.with_network_input(scene.input)
    elif previous.expects_normalized and scene.preprocessing.is_already_applied(scene.input):
        message = _("Assumed: --input is already normalized, since it runs from {low} to {high}.")
        notify(
            message.format(
                low=format_number(scene.input.min()), high=format_number(scene.input.max())
            )
        )
        return scene.with_network_input(scene.input)
    is_image = not is_grid and scene.input.max() <= previous.max_pixel_value
    if is_image and scene.preprocessing.max_pixel_value != previous.max_pixel_value:
        return scene.with_image(scene.input / previous.max_pixel_value)
    return scene


def apply_labels(registry: Registry, scene: Scene, name: str) -> Scene:
    """Set the class names from the built-in label set `name`, a file with one on each line, or
    `name` itself as a row of CSV."""
    import csv

    if name in registry.label_sets:
        labels = registry.label_sets[name]()
    elif "," in name and not os.access(expand_path(name), os.F_OK):
        labels = tuple(label.strip() for label in next(csv.reader([" ".join(name.splitlines())])))
    else:
        path = require_existing_path(name, registry.label_sets)
        with prefix_errors_with_path(path):
            lines = read_text(path).splitlines()
        labels = tuple(line.strip() for line in lines if line.strip())
    try:
        return scene.with_labels(labels)
    except ConvscopeError as error:
        raise ConvscopeError(f"{name}: {error}") from None
