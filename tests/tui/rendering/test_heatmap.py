"""A heat map's colors differ from the photo's, and its color bar gives the range."""

import numpy as np
import pytest

from convscope.engine.analysis.attribution import AttributionMap
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, get_palette
from convscope.tui.rendering.grid_row import TitledGrid, build_grid
from convscope.tui.rendering.heatmap import build_heatmap_grid, draw_heatmap
from convscope.tui.rendering.style import unpack_rgb

ORANGE_IMAGE = np.array([1, 0.6, 0.2])[:, None, None] * np.random.default_rng(0).random((12, 12))
SIGNED_VALUES = np.tile(np.repeat([-2.0, 0, 2], 4), (12, 1))


@pytest.mark.parametrize("depth", [ColorDepth.EIGHT_BIT, ColorDepth.TRUE])
def test_negative_is_blue_zero_is_gray_and_positive_is_green(depth):
    palette = get_palette(depth)
    grid = build_heatmap_grid(ORANGE_IMAGE, AttributionMap(SIGNED_VALUES))
    colors = unpack_rgb(palette.get_background_rgb(palette.map_rgb(grid.rgb))).astype(int)
    negative, zero, positive = np.split(colors, 3, axis=1)
    assert (negative[..., 2] > negative[..., 0]).all()
    assert not np.ptp(zero, axis=-1).any()
    assert (positive[..., 1] > positive[..., 2]).all()
    assert (positive[..., 1] >= positive[..., 0]).all()


@pytest.mark.parametrize(("low", "labels"), [(-2, ["-2", "2"]), (0, ["0", "2"])])
def test_color_bar_gives_the_range(low, labels):
    canvas = Canvas.create_blank(60, 8, get_palette(ColorDepth.EIGHT_BIT))
    grid = build_heatmap_grid(ORANGE_IMAGE, AttributionMap(SIGNED_VALUES.clip(low)))
    image = TitledGrid("", build_grid(ORANGE_IMAGE, is_image=True))
    row_count = draw_heatmap(canvas, [image], TitledGrid("", grid)).height
    assert canvas.to_lines()[row_count - 1].split() == labels
