"""Complete a source that has only an input, or only kernels, to a scene."""

import numpy as np

from convscope.engine.array_edits import crop_or_pad, resize_by_area
from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, ElementIndex, as_3d, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.graph.notation import parse_input_shape
from convscope.engine.loading.registry import Registry
from convscope.engine.scene import Scene

_KERNEL_SCENE_IMAGE_SIZE = (96, 96)

_MAX_GRID_SIZE = 16  # a larger input is treated as an image


def choose_default_image(channel_count: int) -> str:
    """Return the name of the built-in image for a model that comes without an input."""
    return "chelsea" if channel_count == 3 else "camera"


def load_default_image(registry: Registry, shape: ElementIndex) -> Array:
    """Return the default image, resized to `shape`, which is (C, H, W)."""
    return resize_by_area(registry.load_image(choose_default_image(shape[0])), shape)


def fit_input_to_network(registry: Registry, scene: Scene, network_text: str) -> Array | None:
    """Return the scene's input at the (C, H, W) that `network_text` starts with, as in
    `input 1x32x32 | conv 6`, or None if it states no other shape.

    An image is resized. A small grid is cropped or padded, or else replaced by the default image.
    """
    stated_shape = parse_input_shape(network_text)
    if stated_shape is None or stated_shape == scene.input.shape:
        return None
    limits.check_input_shape(stated_shape)
    shape = as_3d(stated_shape)
    if max(scene.input.shape[1:]) > _MAX_GRID_SIZE:
        return resize_by_area(scene.input, shape)
    if max(shape[1:]) <= _MAX_GRID_SIZE:
        return crop_or_pad(scene.input, shape)
    return scene.preprocessing.scale_to_input_range(load_default_image(registry, shape))


def build_default_scene(registry: Registry, image: Array) -> Scene:
    """Return a scene with an edge kernel and max pooling, as far as they fit `image` (C, H, W)."""
    channel_count, height, width = image.shape
    if min(height, width) >= 3:
        kernel = registry.load_kernel("sobel-x")
    elif width > 1:
        kernel = np.array([[-1, 1]])
    elif height > 1:
        kernel = np.array([[-1], [1]])
    else:
        kernel = np.array([[1]])
    notation = f"conv 1 k={format_shape(kernel.shape)} bias=no"
    if height > kernel.shape[0] and width > kernel.shape[1]:
        notation += " | maxpool 2"
    weight = np.broadcast_to(kernel, (1, channel_count, *kernel.shape))
    return Scene.build(notation, image, {1: {"weight": weight}})


def build_kernel_scene(
    registry: Registry, weight: Array, image: Array | None, notify: Notify
) -> Scene:
    """Return a scene that convolves `image` (C, H, W) with `weight` (out, in, kH, kW).

    The default image is used if `image` is None, or is less than twice the kernel's size.
    """
    if weight.shape[1] not in (1, 3):
        message = _("These filters have {count} input channels. Only channel 0 is applied.")
        notify(message.format(count=weight.shape[1]))
        weight = weight[:, :1]
    channel_count = weight.shape[1]
    kernel_size = weight.shape[2:]
    if image is None or min(image.shape[1:]) < 2 * max(kernel_size):
        image = load_default_image(registry, (channel_count, *_KERNEL_SCENE_IMAGE_SIZE))
    if len(image) != channel_count:
        image = resize_by_area(image, (channel_count, *image.shape[1:]))
    notation = f"conv {len(weight)} k={format_shape(kernel_size)} bias=no"
    return Scene.build(notation, image, {1: {"weight": weight}})
