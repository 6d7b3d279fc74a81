"""Render a downsampled grid as a bitmap, for terminal graphics and exported figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.colors import ColorDepth, ColorScale, Palette, get_palette
from convscope.tui.rendering.downsampling import downsample, downsample_rgb
from convscope.tui.rendering.marks import (
    CHANGED,
    CURSOR,
    HIDDEN,
    LINKED,
    PADDING,
    SELECTED,
    UNUSED,
    Region,
    rasterize_marks,
)
from convscope.tui.rendering.merged_marks import drop_merged_unused, find_merged_marks
from convscope.tui.rendering.style import pack_rgb
from convscope.tui.rendering.zoom import get_downsampled_length


@dataclass(frozen=True, eq=False)
class GridBitmap:
    """The inputs for rendering a grid at screen resolution. `values` is (H, W)."""

    values: Array
    rgb: Array | None
    scale: ColorScale
    marks: Sequence[tuple[int, Region]]
    downsample_factor: float  # elements per terminal column
    palette: Palette

    def render(self, cell_width: int, cell_height: int) -> Array:
        """Return a 2-D array of 0xRRGGBB pixels that covers the grid's terminal cells.

        `cell_width` and `cell_height` are the size of one terminal cell in pixels.
        """
        rows, columns = self.values.shape
        screen_palette = self.palette
        pixel_rows, pixel_columns = (
            get_downsampled_length(length, self.downsample_factor) for length in (rows, columns)
        )
        image = np.full(
            (ceil(pixel_rows / 2) * cell_height, pixel_columns * cell_width),
            screen_palette.get_background_rgb(screen_palette.text),
        )
        height = min(max(round(rows / self.downsample_factor * cell_height / 2), 1), len(image))
        width = min(max(round(columns / self.downsample_factor * cell_width), 1), image.shape[1])
        # Downsample if there are more elements than screen pixels.
        factor = ceil(16 * max(rows / height, columns / width, 1)) / 16
        source = (
            _colorize(self.values, factor, self.scale, screen_palette)
            if self.rgb is None
            else _pack_image(self.rgb, factor)
        )
        if self.rgb is not None:
            source = np.where(
                np.isnan(downsample(self.values, factor, self.scale)), image[0, 0], source
            )
        merged_marks = find_merged_marks(self.marks, factor, factor) if factor > 1 else 0
        marks = rasterize_marks(source.shape, drop_merged_unused(self.marks, merged_marks), factor)
        row_indices, column_indices = (
            np.arange(n) * length // n
            for n, length in zip((height, width), source.shape, strict=True)
        )
        image[:height, :width] = self._apply_marks(source, marks).take(column_indices, axis=1)[
            row_indices
        ]
        thickness = max(cell_width // 8, 1)
        for mark, style, gap in (
            (LINKED, screen_palette.linked, 0),
            (CURSOR, screen_palette.cursor, 2 * thickness),
        ):
            if (is_marked := marks & mark > 0).any():
                _draw_outline(
                    image[:height, :width],
                    is_marked,
                    row_indices,
                    column_indices,
                    screen_palette.get_background_rgb(style),
                    gap,
                    thickness + gap // 2,
                )
        return image

    def _apply_marks(self, source: Array, marks: Array) -> Array:
        screen_palette = self.palette
        colors = source.copy()
        present_marks = np.bitwise_or.reduce(marks, axis=None)
        # A tint on most of the image would only hide it.
        if present_marks & CHANGED and 2 * np.count_nonzero(marks & CHANGED) < marks.size:
            colors[marks & CHANGED > 0] = _blend_colors(
                colors[marks & CHANGED > 0],
                screen_palette.get_background_rgb(screen_palette.get_colormap("changed")[-1]),
            )
        if present_marks & LINKED and 2 * np.count_nonzero(marks & LINKED) < marks.size:
            base_colors = colors[marks & LINKED > 0]
            colors[marks & LINKED > 0] = _blend_colors(
                base_colors,
                _blend_colors(
                    base_colors, screen_palette.get_background_rgb(screen_palette.linked)
                ),
            )
        for mark, style in (
            (PADDING, screen_palette.padding),
            (UNUSED, screen_palette.unused),
            (HIDDEN, screen_palette.hidden),
            (SELECTED, screen_palette.linked),
        ):
            if present_marks & mark:
                colors[marks & mark > 0] = screen_palette.get_background_rgb(style)
        return colors


def _blend_colors(a: Array, b: Array) -> Array:
    return np.asarray((a >> 1 & 0x7F7F7F) + (b >> 1 & 0x7F7F7F))


@cache_per_array
def _colorize(values: Array, factor: float, scale: ColorScale, screen_palette: Palette) -> Array:
    if factor > 1:
        values = downsample(values, factor, scale)
        scale = ColorScale(1, scale.colormap)
    true_color_palette = get_palette(ColorDepth.TRUE, screen_palette.is_light)
    colors = true_color_palette.get_background_rgb(
        true_color_palette.map_values(np.nan_to_num(values), scale)
    )
    return np.where(
        np.isnan(values), screen_palette.get_background_rgb(screen_palette.text), colors
    )


@cache_per_array
def _pack_image(rgb: Array, factor: float) -> Array:
    return pack_rgb(
        np.moveaxis(downsample_rgb(rgb, factor) if factor > 1 else rgb, 0, -1).clip(0, 1) * 255
    )


def _draw_outline(
    image: Array,
    is_marked: Array,
    row_indices: Array,
    column_indices: Array,
    color: Array,
    gap: int,
    thickness: int,
) -> None:
    """Outline the marked elements in `image`, at a distance of `gap` pixels.

    `row_indices` and `column_indices` map pixel coordinates to element indices.
    """
    margin = gap + thickness
    bounding_box = []
    for indices, axis in ((row_indices, 1), (column_indices, 0)):
        pixels = np.flatnonzero(np.asarray(is_marked.any(axis=axis))[indices])
        if not len(pixels):
            return
        bounding_box.append(slice(max(pixels[0] - margin, 0), pixels[-1] + 1 + margin))
    inside = _dilate(
        is_marked[row_indices[bounding_box[0]]][:, column_indices[bounding_box[1]]], gap
    )
    line = _dilate(inside, thickness) & ~inside
    # Skip scattered elements: their outlines would cover the image, and they are already tinted.
    if gap or np.count_nonzero(line) < max(line.size // 4, 400):
        image[bounding_box[0], bounding_box[1]][line] = color


def _dilate(mask: Array, radius: int) -> Array:
    for _step in range(2 * radius):
        dilated = mask.copy()
        dilated[1:] |= mask[:-1]
        dilated[:-1] |= mask[1:]
        mask = dilated.T
    return mask
