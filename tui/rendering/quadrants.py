"""Render images with quadrant characters, at twice the horizontal resolution of half blocks."""

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.colors import ColorScale, Palette
from convscope.tui.rendering.style import BACKGROUND_MASK, FOREGROUND_SHIFT

# Indexed by a bitmask of foreground quadrants: 1 and 2 are the upper ones, 4 and 8 the lower.
QUADRANT_CHARS = " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"
_CODE_POINTS = np.array(list(map(ord, QUADRANT_CHARS)), np.uint32)


@cache_per_array
def get_rgb_styles(rgb: Array, palette: Palette) -> Array:
    """Return cached (H, W) styles for `rgb` (3, H, W)."""
    return palette.map_rgb(rgb)


@cache_per_array
def render_quadrants(image: Array, scale: ColorScale, palette: Palette) -> tuple[Array, Array]:
    """Return (chars, styles), each (H // 2, W // 2), for `image` (H, W) or (3, H, W).

    A character has only two colors, so each 2x2 block is split into two groups along the direction
    of its largest range, and each group gets its mean color.
    """
    channels = np.nan_to_num(image if image.ndim == 3 else image[None])
    rows, columns = channels.shape[1] // 2, channels.shape[2] // 2
    quadrants = channels[:, : 2 * rows].reshape(len(channels), rows, 2, columns, 2)
    quadrants = quadrants.transpose(2, 4, 0, 1, 3).reshape(4, len(channels), rows, columns)
    high, low = quadrants.max(axis=0), quadrants.min(axis=0)
    is_foreground = ((quadrants - (high + low) / 2) * (high - low)).sum(axis=1) > 0
    colors = []
    for group in (is_foreground, ~is_foreground):
        mean = (quadrants * group[:, None]).sum(axis=0) / np.maximum(group.sum(axis=0), 1)
        styles = palette.map_rgb(mean) if image.ndim == 3 else palette.map_values(mean[0], scale)
        colors.append(styles & BACKGROUND_MASK)
    bitmasks = np.tensordot([1, 2, 4, 8], is_foreground, 1)
    foreground = np.where(bitmasks == 0, colors[1], colors[0])
    background = np.where(bitmasks == 15, *colors)
    return _CODE_POINTS[
        np.where(foreground == background, 0, bitmasks)
    ], foreground << FOREGROUND_SHIFT | background
