"""Overlay an attribution map on its input image, and draw the two with a color bar."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from convscope.engine.analysis.attribution import AttributionMap
from convscope.engine.core.arrays import Array, as_3d
from convscope.engine.core.number_format import format_number
from convscope.tui.rendering.canvas import SPACE, Canvas
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.downsampling import downsample, downsample_rgb
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import (
    GridRow,
    TitledGrid,
    build_grid,
    draw_placed_grids,
    place_grids,
)

_MAX_NUMERIC_SIZE = 10  # rows or columns
_MAX_COLOR_BAR_WIDTH = 25
# Blue for negative and green for positive, over the image in gray. Fur, skin and wood are orange,
# and the hues stay distinct with red-green color vision deficiency.
_COLOR_STOPS = np.array([-1, -0.5, -0.01, 0.01, 0.35, 0.7, 1])
_STOP_COLORS = np.array(
    [
        (95, 135, 255),
        (35, 55, 255),
        (0, 0, 175),
        (0, 110, 0),
        (0, 175, 0),
        (115, 235, 0),
        (195, 255, 75),
    ]
)
_OPAQUE_FRACTION = 0.55  # of the scale's limit; below it, the color fades into the image
_MAX_GRAY = 0.6
_TABLE_STEPS = 1000  # from a fraction of 0 to 1
_NEUTRAL_BRIGHTNESS = 0.3  # replaces the image, for small maps


@np.errstate(over="ignore", invalid="ignore")
def build_heatmap_grid(image: Array, attribution_map: AttributionMap) -> Grid:
    """Return an (H, W) grid that blends `attribution_map` over `image` (C, H, W).

    Each element of the map lies over the center of its receptive field. A small map is returned
    without the image, so that it can show numbers.
    """
    attribution = attribution_map.align_to(image).resample(
        attribution_map.values, as_3d(image.shape)[1:]
    )
    # A quantile, so that a single outlier does not set the scale.
    magnitudes = np.sort(abs(attribution), axis=None)  # faster than `np.quantile`'s partition
    ranks = np.arange(len(magnitudes))
    peak = np.interp(0.995 * ranks[-1], ranks, magnitudes) or magnitudes[-1] or 1
    limit = float(f"{min(peak, 1e308):.2g}")
    brightness = None
    if max(attribution.shape) > _MAX_NUMERIC_SIZE:
        gray = image.mean(axis=0)
        brightness = np.nan_to_num(((gray - gray.min()) / (np.ptp(gray) or 1)).astype(np.float32))
    rgb = _colorize(attribution / limit, brightness)
    scale = ColorScale(limit)

    @cache
    def downsample_colors(factor: float, subpixel_count: int) -> Array:
        """Keep each area's magnitude and dominant sign. Mixed signs would average to gray."""
        signs = np.sign(downsample(attribution, factor, scale, subpixel_count))
        magnitudes = downsample(abs(attribution), factor, scale, subpixel_count)
        gray = None if brightness is None else downsample_rgb(brightness, factor, subpixel_count)
        return _colorize(signs * magnitudes, gray)

    return replace(
        build_grid(attribution[None]),
        scale=scale,
        rgb=rgb,
        downsample_colors=downsample_colors,
        is_attribution=True,
    )


@cache
def _build_blend_table() -> Array:
    """Return the premultiplied R, G and B, the image's weight, and the darkest shading.

    Each is a row, with a column for each fraction from -1 to 1.
    """
    fractions = np.linspace(-1, 1, 2 * _TABLE_STEPS + 1)
    alpha = (abs(fractions) / _OPAQUE_FRACTION).clip(0, 1)
    colors = [alpha * np.interp(fractions, _COLOR_STOPS, stops) for stops in _STOP_COLORS.T / 255]
    # The image's dark parts show through, but less at a peak, which may lie on black.
    max_shading = np.interp(abs(fractions), (_OPAQUE_FRACTION, 1), (0.6, 0.25))
    return np.array([*colors, _MAX_GRAY * (1 - alpha), max_shading], np.float32)


def _colorize(fractions: Array, brightness: Array | None = None) -> Array:
    """Return (3, H, W) colors for `fractions` (H, W) of the limit, over an image's `brightness`."""
    columns = np.rint((fractions.clip(-1, 1) + 1) * _TABLE_STEPS).astype(int)
    entries = _build_blend_table().take(columns, axis=1, mode="clip")
    colors, image_weight, max_shading = entries[:3], entries[3], entries[4]
    if brightness is None:
        return np.asarray(colors + _NEUTRAL_BRIGHTNESS * image_weight)
    darkness = 1 - (1.4 * brightness).clip(0, 1)
    colors *= 1 - darkness * max_shading
    colors += brightness * image_weight
    return np.asarray(colors)


def draw_heatmap(canvas: Canvas, images: Sequence[TitledGrid], heatmap: TitledGrid) -> GridRow:
    """Draw `images`, then `heatmap` above its color bar. Return the layout, with the bar's row."""
    bar_height = int(canvas.is_part_visible("legend"))
    grids = [*images, heatmap]
    size = canvas.height - bar_height, canvas.width
    row = place_grids(grids, size, is_evenly_split=True)
    draw_placed_grids(canvas, row)
    last = row.grids[-1]
    if last.zoom.is_waveform:  # its axis gives the scale
        return row
    y = min(last.zoom.get_extent(heatmap.grid.shape, heatmap.grid.digit_count)[0] + 1, size[0])
    bar_width = max(row.width - last.x - 1, 20)
    _draw_color_bar(canvas.get_region(last.x, y, bar_width, bar_height), heatmap.grid)
    return row._replace(height=max(row.height, y + bar_height))


def _draw_color_bar(canvas: Canvas, grid: Grid) -> None:
    palette = canvas.palette
    if not grid.values.any():
        return
    low = -1 if grid.values.min() < 0 else 0
    low_label = f"{format_number(low * grid.scale.limit)} "
    is_clipped = grid.values.max() > grid.scale.limit
    high_label = f" {format_number(grid.scale.limit)}{'+' if is_clipped else ''}"
    width = min(max(canvas.width - len(low_label + high_label), 3), _MAX_COLOR_BAR_WIDTH)
    fractions = np.linspace(low, 1, width - 1 + width % 2)[None]  # odd, so that zero has a cell
    chars = (
        np.full(fractions.shape, SPACE)
        if palette.has_color
        else palette.map_to_glyphs(fractions, ColorScale(1))
    )
    x = canvas.draw_text(0, 0, low_label, palette.muted)
    styles = palette.attribution_palette.map_rgb(_colorize(fractions))
    canvas.get_region(x, 0).paste(chars, styles)
    canvas.draw_text(x + fractions.size, 0, high_label, palette.muted)
