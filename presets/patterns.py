"""The procedurally generated built-in images.

A scene file may refer to one by name, so a released image must never change.
"""

from collections.abc import Callable

import numpy as np

from convscope.engine.core.arrays import Array


def _draw_shapes() -> Array:
    y, x = np.indices((48, 48))
    vertical = (x == 6) & (y >= 3) & (y <= 19)
    horizontal = (y == 11) & (x >= 11) & (x <= 24)
    diagonal = (x - y == 26) & (y >= 3) & (y <= 18)
    slanted = (y <= 44) & (x >= 3) & (2 * (x - 3) <= (y - 24) * 4 // 3)
    # Filled, and with squares wider than a kernel: neither holds a thin diagonal of its own.
    disc = (y - 28) ** 2 + (x - 23) ** 2 <= 42
    checkerboard = (y >= 32) & (y < 44) & (x >= 32) & (x < 44) & ((y // 4 + x // 4) % 2 == 0)
    return np.asarray(vertical | horizontal | diagonal | slanted | disc | checkerboard)


def _draw_color_patches() -> Array:
    red, green, blue, yellow = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)
    patches = np.array([[red, green], [blue, yellow]]).transpose(2, 0, 1)
    return patches.repeat(3, axis=1).repeat(3, axis=2)


def _make_pattern(rule: Callable[[Array, Array], Array]) -> Callable[[], Array]:
    return lambda: rule(*np.indices((8, 8)))


PATTERNS: dict[str, Callable[[], Array]] = {
    "shapes": _draw_shapes,
    "colours": _draw_color_patches,
    "dot": _make_pattern(lambda y, x: (y == 3) & (x == 3)),
    "edge": _make_pattern(lambda y, x: x >= 4),
    "cross": _make_pattern(lambda y, x: (y == 3) | (x == 3)),
    "diagonal": _make_pattern(lambda y, x: y == x),
    "square": _make_pattern(lambda y, x: (abs(y - 3.5) < 2) & (abs(x - 3.5) < 2)),
    "chequers": _make_pattern(lambda y, x: (y // 2 + x // 2) % 2),
    "ramp": _make_pattern(lambda y, x: x / 10),
    "blank": _make_pattern(lambda y, x: 0 * x),
}
