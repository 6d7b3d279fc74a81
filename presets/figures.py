"""The generator of the `figures` dataset: colored shapes, with their labels and masks."""

from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array

MASK_CLASSES = ("background", "disc", "square", "triangle")


class Figures(NamedTuple):
    images: Array  # (N, 3, H, W) uint8
    labels: Array  # (N,): 3 * color + shape
    masks: Array  # (N, H, W) uint8 indices into MASK_CLASSES


def generate_figures(seed: int, count: int = 180, size: int = 20) -> Figures:
    """Return images of one red, green or blue disc, square or triangle on dark noise."""
    rng = np.random.RandomState(seed)
    labels = np.arange(count) % 9
    radius = rng.uniform(3.5, 6, (count, 1, 1))
    y, x = (
        (axis - radius - rng.rand(count, 1, 1) * (size - 1 - 2 * radius)) / radius
        for axis in np.indices((size, size))
    )
    distances = [np.hypot(y, x), np.maximum(abs(y), abs(x)) / 0.9, np.maximum(y, 2 * abs(x) - y)]
    distance = np.choose(labels[:, None, None] % 3, distances)
    alpha = ((1 - distance) * radius + 0.5).clip(0, 1)
    color = rng.uniform(0, 0.3, (count, 3)) + 0.7 * np.eye(3)[labels // 3]
    background_color = rng.uniform(0, 0.25, (count, 3, 1, 1))
    background = background_color + rng.uniform(0, 0.1, (count, 3, size, size))
    pixels = background + (color[..., None, None] - background) * alpha[:, None]
    masks = (alpha > 0.5) * (1 + labels[:, None, None] % 3)
    return Figures(np.rint(255 * pixels).astype(np.uint8), labels, masks.astype(np.uint8))
