"""A cell's style packed into one integer, so that NumPy can compare whole screens.

A color is 0 for the terminal's default, 1 + n for palette entry n, or TRUE_COLOR + 0xRRGGBB. From
the lowest bits up, a style holds the background, the foreground and the attributes.
"""

import numpy as np

from convscope.engine.core.arrays import Array

TRUE_COLOR = 1 << 24
FOREGROUND_SHIFT = 25
BACKGROUND_MASK = (1 << FOREGROUND_SHIFT) - 1
FOREGROUND_MASK = BACKGROUND_MASK << FOREGROUND_SHIFT
BOLD, DIM, UNDERLINE, REVERSE = (
    1 << bit for bit in range(2 * FOREGROUND_SHIFT, 2 * FOREGROUND_SHIFT + 4)
)
ATTRIBUTE_MASK = BOLD | DIM | UNDERLINE | REVERSE
COVERED_BY_BITMAP = REVERSE << 1  # a bitmap replaces this cell where graphics are supported


def make_style(foreground: int, background: int) -> int:
    return foreground << FOREGROUND_SHIFT | background


def get_foreground(style: int) -> int:
    return (style & FOREGROUND_MASK) >> FOREGROUND_SHIFT


def split_rgb(true_color: int) -> tuple[int, int, int]:
    return true_color >> 16 & 255, true_color >> 8 & 255, true_color & 255


def pack_rgb(rgb: Array) -> Array:
    """Pack `rgb` (..., 3), with values from 0 to 255, into 0xRRGGBB integers of shape (...)."""
    return np.asarray(np.rint(rgb).astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32))


def unpack_rgb(colors: Array) -> Array:
    """Unpack 0xRRGGBB integers of shape (...) into a uint8 array of shape (..., 3)."""
    return np.stack([colors >> 16, colors >> 8, colors], axis=-1).astype(np.uint8)
