"""Map values and interface roles to colors, for each color depth and theme."""

from copy import copy
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.style import (
    BACKGROUND_MASK,
    BOLD,
    DIM,
    FOREGROUND_SHIFT,
    REVERSE,
    TRUE_COLOR,
    make_style,
    pack_rgb,
)


class ColorDepth(Enum):
    TRUE = "true"
    EIGHT_BIT = "256"
    BASIC = "16"
    NONE = "none"


@dataclass(frozen=True)
class ColorScale:
    """A colormap and its range: [-limit, limit] for "signed", and [0, limit] for the others."""

    limit: float
    colormap: str = "signed"  # or "gray", "red", "green", "blue"
    noise_threshold: float = 0  # magnitudes up to this are rounding error, shown as ~0


CHANNEL_COLORMAPS = ("red", "green", "blue")

_ANSI_COLORS = "000000 cd0000 00cd00 cdcd00 0000ee cd00cd 00cdcd e5e5e5 7f7f7f ff0000 00ff00 ffff00 5c5cff ff00ff 00ffff ffffff"  # noqa: E501
_CUBE_LEVELS = np.array([0, 95, 135, 175, 215, 255])
XTERM_RGB = np.concatenate(
    [
        np.frombuffer(bytes.fromhex(_ANSI_COLORS), np.uint8).reshape(16, 3),
        _CUBE_LEVELS[np.indices((6, 6, 6)).reshape(3, -1).T],
        np.repeat(np.arange(8, 239, 10), 3).reshape(24, 3),
    ]
)

# Blue to orange, which is distinguishable with all common color vision deficiencies. The entries
# are hand-picked from the terminal's palette, because quantizing a gradient gives wrong hues. Keyed
# by (is 16-color, is light theme).
_SIGNED_COLORMAPS = {
    (False, False): (39, 33, 32, 26, 25, 24, 236, 94, 130, 166, 202, 208, 214),
    (False, True): (25, 26, 33, 75, 117, 153, 254, 223, 222, 215, 208, 202, 166),
    (True, False): (14, 6, 4, 0, 1, 3, 11),
    (True, True): (4, 6, 14, 7, 11, 3, 1),
}
# In true color the hue is constant, and only the intensity varies. Keyed by is_light.
_TRUE_COLOR_SIGNED_STOPS = {
    False: ((50, 170, 255), (30, 100, 160), (48, 48, 48), (150, 95, 25), (255, 160, 20)),
    True: ((0, 95, 215), (110, 175, 240), (228, 228, 228), (250, 175, 100), (230, 100, 0)),
}
_CATEGORICAL_COLORS = (
    "39 208 78 170 220 203 105 37 180 148 211 68 130 29 93 229 124 123 100 225 26 157 162 245"
    " 51 95 189"
)
_UNSIGNED_COLORMAPS = {
    False: {
        "gray": (16, *range(234, 256), 231),  # excludes the background's gray
        "red": (16, 52, 88, 124, 160, 196),
        "green": (16, 22, 28, 34),
        "blue": (16, 17, 18, 19, 20, 27),
        "identity": tuple(map(int, _CATEGORICAL_COLORS.split())),
        "changed": (55, 92, 99, 141, 183),
        "linked": (28, 34, 40, 83, 157),
        "window": (22, 28, 65, 108, 151, 194),  # the grays, tinted green
    },
    True: {
        "gray": (0, 8, 7, 15),
        "red": (0, 1, 9),
        "green": (0, 2, 10),
        "blue": (0, 4),
        "linked": (2, 10),
        "window": (2, 10),
        "changed": (5,),
        "identity": (6, 3, 2, 5, 1, 4),
    },
}
# Used in monochrome, where a cell is too small for its number.
_GLYPHS = {"signed": "%=~- .:+#", "other": " .:+#"}

# Per role: (foreground, background) for 256 colors dark and light, then for 16 colors dark and
# light, then the monochrome attributes. A background of None means that of "text".
_ROLES = {
    "text": ((252, 233), (235, 231), (7, 0), (0, 15), 0),
    "muted": ((246, None), (242, None), (7, None), (0, None), 0),
    "border": ((239, None), (250, None), (8, None), (8, None), DIM),
    "strong": ((231, None), (16, None), (15, None), (0, None), BOLD),
    "key": ((116, None), (24, None), (14, None), (4, None), BOLD),
    "error": ((217, None), (124, None), (9, None), (1, None), BOLD),
    "success": ((114, None), (22, None), (10, None), (4, None), BOLD),
    "bar": ((250, 236), (238, 254), (7, 0), (0, 7), 0),
    "selection": ((16, 116), (231, 24), (0, 6), (15, 4), REVERSE),
    "cursor": ((16, 213), (231, 127), (15, 5), (15, 5), REVERSE),
    "linked": ((16, 78), (16, 78), (0, 2), (0, 2), BOLD),
    "padding": ((231, 60), (54, 189), (0, 8), (0, 8), DIM),
    "unused": ((255, 95), (236, 181), (7, 0), (0, 15), DIM),
    "hidden": ((246, 235), (241, 255), (7, 0), (0, 15), DIM),
}
_RGB_TO_LMS = np.array(
    [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]], np.float32
)
_LMS_TO_OKLAB = np.array(
    [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]], np.float32
)
_CHROMA_REDUCTION = 0.013  # in Oklab chroma, where pure red has 0.26
_SEARCH_BLOCK_SIZE = 256  # pixels whose distances to the palette fit the CPU cache
_INTERPOLATION_STEPS = 8  # true colors per hand-picked step


def get_luminance(rgb: Array) -> Array:
    """Return the WCAG relative luminance, from 0 to 1, of `rgb` (..., 3) in [0, 255]."""
    channels = rgb / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return np.asarray(linear @ np.array([0.2126, 0.7152, 0.0722]))


class Palette:
    """The styles for one color depth and theme. `get_palette` returns a cached instance."""

    def __init__(
        self, depth: ColorDepth, is_light: bool, is_ascii_only: bool, has_quadrants: bool
    ) -> None:
        self.depth = depth
        self.is_light = is_light
        self.is_ascii_only = is_ascii_only
        self.has_color = depth is not ColorDepth.NONE
        self.has_half_blocks = self.has_color and not is_ascii_only
        self._is_16_color = depth is ColorDepth.BASIC
        self.has_quadrants = has_quadrants and self.has_half_blocks and not self._is_16_color
        self._colormap_cache: dict[str, Array] = {}
        self.text = self.get_role_style("text")
        self.muted = self.get_role_style("muted")
        self.border = self.get_role_style("border")
        self.key = self.get_role_style("key")
        self.error = self.get_role_style("error")
        self.success = self.get_role_style("success")
        self.bar = self.get_role_style("bar")
        self.selection = self.get_role_style("selection")
        self.cursor = self.get_role_style("cursor") | (BOLD if self.has_color else 0)
        self.linked = self.get_role_style("linked")
        self.padding = self.get_role_style("padding")
        self.unused = self.get_role_style("unused")
        self.hidden = self.get_role_style("hidden")
        # With fewer colors, padding and unused elements need a symbol.
        self.has_fill_colors = self.has_color and not self._is_16_color
        self.selected_mark = self.linked | (0 if self.has_color else REVERSE)
        # With 16 colors, many terminals show bold black as gray.
        self.strong = self.get_role_style("strong") | (
            0 if self._is_16_color and is_light else BOLD
        )

    def get_role_style(self, name: str) -> int:
        """Return the style for a role such as "error". Share files store these names."""
        if not self.has_color:
            return _ROLES[name][4]
        variant = (2 if self._is_16_color else 0) + (1 if self.is_light else 0)
        foreground, background = _ROLES[name][:4][variant]
        if background is None:
            background = _ROLES["text"][:4][variant][1] or 0
        return make_style(foreground + 1, background + 1)

    def get_colormap(self, name: str) -> Array:
        """Return the styles of colormap `name`, each with a readable foreground."""
        if name not in self._colormap_cache:
            signed_indices = _SIGNED_COLORMAPS[self._is_16_color, self.is_light]
            color_indices = np.array(
                signed_indices if name == "signed" else _UNSIGNED_COLORMAPS[self._is_16_color][name]
            )
            if name == "gray" and self.is_light and not self._is_16_color:
                color_indices = color_indices[:-1]  # white would match the background
            if self.depth is ColorDepth.TRUE and name != "identity":
                stops = XTERM_RGB[
                    color_indices[[0, -1]]
                    if name in ("gray", *CHANNEL_COLORMAPS)
                    else color_indices
                ]
                stops = (
                    np.array(_TRUE_COLOR_SIGNED_STOPS[self.is_light]) if name == "signed" else stops
                )
                step_count = (len(color_indices) - 1) * _INTERPOLATION_STEPS + 1
                sample_points = np.linspace(0, 1, step_count)
                stop_points = np.linspace(0, 1, len(stops))
                interpolated = np.stack(
                    [np.interp(sample_points, stop_points, channel) for channel in stops.T], axis=-1
                )
                self._colormap_cache[name] = self._make_true_color_styles(interpolated)
            else:
                self._colormap_cache[name] = self._add_contrasting_foreground(
                    color_indices + 1, XTERM_RGB[color_indices]
                )
        return self._colormap_cache[name]

    def _add_contrasting_foreground(self, backgrounds: Array, rgb: Array) -> Array:
        if not self.has_color:
            return np.zeros(backgrounds.shape, np.int64)
        black, white = (0, 15) if self._is_16_color else (16, 231)
        # At this luminance black and white have the same contrast, 4.58 to 1.
        foregrounds = np.where(get_luminance(rgb) > 0.179, black + 1, white + 1)
        return np.asarray(foregrounds.astype(np.int64) << FOREGROUND_SHIFT | backgrounds)

    def _make_true_color_styles(self, rgb: Array) -> Array:
        rgb = np.rint(rgb).astype(np.int64)
        return self._add_contrasting_foreground(TRUE_COLOR | pack_rgb(rgb).astype(np.int64), rgb)

    def map_values(self, values: Array, scale: ColorScale) -> Array:
        """Return a style for each of `values`, with the background given by `scale`."""
        colormap = self.get_colormap(scale.colormap)
        return np.asarray(colormap[_to_colormap_indices(values, scale, len(colormap))])

    def get_categorical_style(self, index: int) -> int:
        """Return the style of category `index`, such as a shared weight or a curve."""
        colormap = self.get_colormap("identity")
        return int(colormap[index % len(colormap)])

    def to_foreground_style(self, filled_style: int) -> int:
        """Return a style that draws text in the background color of `filled_style`."""
        return make_style(filled_style & BACKGROUND_MASK, self.text & BACKGROUND_MASK)

    def map_to_glyphs(self, values: Array, scale: ColorScale) -> Array:
        """Return a code point for each of `values`, showing sign and magnitude without color."""
        glyphs = _GLYPHS.get(scale.colormap, _GLYPHS["other"])
        return np.asarray(
            np.array(list(map(ord, glyphs)))[_to_colormap_indices(values, scale, len(glyphs))]
        )

    def map_rgb(self, image: Array) -> Array:
        """Return (H, W) styles for `image` (3, H, W), with values from 0 to 1."""
        rgb = np.moveaxis(image, 0, -1).clip(0, 1) * 255
        if self.depth is ColorDepth.TRUE:
            return self._make_true_color_styles(rgb)
        candidate_styles, candidate_oklab = self._indexed_colors
        target_oklab = _to_oklab(rgb)
        # The palette has few desaturated colors, and too gray a match is better than an
        # oversaturated one.
        chroma = np.hypot(target_oklab[..., 1:2], target_oklab[..., 2:])
        target_oklab[..., 1:] *= (1 - _CHROMA_REDUCTION / (chroma + 1e-6)).clip(0)
        return np.asarray(candidate_styles[_find_nearest(target_oklab, candidate_oklab)])

    @cached_property
    def _indexed_colors(self) -> tuple[Array, Array]:
        """The style and the Oklab color of each palette entry that an image may use."""
        indices = np.arange(16) if self._is_16_color else np.arange(16, 256)
        rgb = XTERM_RGB[indices]
        return self._add_contrasting_foreground(indices + 1, rgb), _to_oklab(rgb)

    @cached_property
    def attribution_palette(self) -> Palette:
        """This palette, but `map_rgb` gives only grays, greens and blues: teal has no sign."""
        styles, oklab = self._indexed_colors
        red, green, blue = XTERM_RGB[(styles & BACKGROUND_MASK) - 1].T
        is_green = (green > red) & (red >= blue)
        is_blue_or_gray = (green >= red) & (blue - green >= green - red)
        is_kept = is_green | is_blue_or_gray
        palette = copy(self)
        palette._indexed_colors = styles[is_kept], oklab[is_kept]
        return palette

    def get_background_rgb(self, styles: Array | int) -> Array:
        """Return the background colors of `styles` as 0xRRGGBB."""
        backgrounds = np.asarray(styles) & BACKGROUND_MASK
        indexed_rgb = pack_rgb(XTERM_RGB)[(backgrounds - 1) % 256]
        return np.asarray(
            np.where(backgrounds & TRUE_COLOR, backgrounds & 0xFFFFFF, indexed_rgb), np.uint32
        )


def _to_oklab(rgb: Array) -> Array:
    """Convert `rgb` (..., 3) to Björn Ottosson's perceptually uniform Oklab space.

    Lightness is weighted by 1.5, because it carries the shapes.
    """
    lms = np.cbrt((rgb / 255).astype(np.float32) ** 2.2 @ _RGB_TO_LMS.T)
    return np.asarray(lms @ _LMS_TO_OKLAB.T * np.array([1.5, 1, 1], np.float32))


def _find_nearest(points: Array, candidates: Array) -> Array:
    """Return the index in `candidates` (K, 3) that is nearest each of `points` (..., 3)."""
    # |p - c|^2 = |p|^2 - 2 p.c + |c|^2, whose first term is the same for every candidate.
    coefficients = np.vstack([-2 * candidates.T, np.vecdot(candidates, candidates)])
    rows = np.insert(points.reshape(-1, 3), 3, 1, axis=1)
    indices = np.empty(len(rows), np.intp)
    for start in range(0, len(rows), _SEARCH_BLOCK_SIZE):
        block = slice(start, start + _SEARCH_BLOCK_SIZE)
        indices[block] = (rows[block] @ coefficients).argmin(axis=1)
    return indices.reshape(points.shape[:-1])


def _to_colormap_indices(values: Array, scale: ColorScale, step_count: int) -> Array:
    """Return the index of each value in a colormap of `step_count` entries."""
    fraction = np.fmin(np.fmax(values, -scale.limit), scale.limit) / scale.limit
    if scale.colormap != "signed":
        return np.asarray(np.rint(fraction.clip(0) * (step_count - 1)).astype(np.intp))
    # Most values in a feature map are small, so the steps are denser near zero.
    middle = step_count // 2
    return np.asarray(
        middle + np.rint(np.copysign(abs(fraction) ** 0.75, fraction) * middle).astype(int)
    )


@cache
def get_palette(
    depth: ColorDepth,
    is_light: bool = False,
    is_ascii_only: bool = False,
    has_quadrants: bool = False,
) -> Palette:
    return Palette(depth, is_light, is_ascii_only, has_quadrants)
