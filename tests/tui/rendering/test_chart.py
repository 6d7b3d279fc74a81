"""Charts: axes, overlapping series and signed bars, in each kind of output."""

import numpy as np
import pytest

from convscope.tui.rendering.canvas import SPACE, Canvas
from convscope.tui.rendering.chart import Series, draw_chart, get_series_marker
from convscope.tui.rendering.colors import ColorDepth, get_palette
from convscope.tui.rendering.style import COVERED_BY_BITMAP

BRAILLE = get_palette(ColorDepth.EIGHT_BIT, has_quadrants=True)
PALETTES = [
    BRAILLE,
    get_palette(ColorDepth.EIGHT_BIT),
    get_palette(ColorDepth.EIGHT_BIT, is_ascii_only=True),
    get_palette(ColorDepth.NONE),
]


def render_chart(series, palette=BRAILLE, size=(44, 13)):
    canvas = Canvas.create_blank(*size, palette)
    draw_chart(canvas, "Loss", series, "epoch")
    return canvas


def test_axes_have_round_ticks_and_a_label():
    lines = render_chart([Series("train", [0, 20], [2.9, 0.1])]).to_lines()
    assert [line[:4] for line in lines[10:0:-3]] == ["  0┤", "  1┤", "  2┤", "  3┤"]
    assert lines[-2].replace("─", " ").split() == ["╰0", "5", "10", "15", "20"]
    assert lines[-1].strip() == "epoch"


@pytest.mark.parametrize("palette", PALETTES)
def test_identical_series_are_all_visible(palette):
    canvas = render_chart([Series("", [0, 5, 10], [3, 1, 1])] * 3, palette)
    plot = canvas.get_region(4, 1, height=10)
    for index in range(3):
        symbol, style = get_series_marker(index, palette)
        is_series = (plot.styles & ~COVERED_BY_BITMAP == style) & (plot.chars != SPACE)
        if not palette.has_half_blocks:
            is_series &= plot.chars == ord(symbol)
        assert is_series.sum() >= 12
    assert "".join(plot.to_lines()).isascii() != palette.has_half_blocks


def test_identical_series_are_all_visible_in_the_bitmap():
    [bitmap] = render_chart([Series("", [0, 10], [3, 1])] * 3).metadata.bitmaps
    _colors, counts = np.unique(bitmap.render(10, 20), return_counts=True)
    assert len(counts) == 4 and counts.min() > 100


@pytest.mark.parametrize("palette", PALETTES)
def test_a_bar_points_in_the_direction_of_its_sign(palette):
    canvas = render_chart([Series("", [0, 1], [2, -2], is_bar_chart=True)], palette)
    rows = {line[:3].strip(): y for y, line in enumerate(canvas.to_lines())}
    positive, negative = (np.flatnonzero(canvas.chars[1:11, x] != SPACE) + 1 for x in (14, 34))
    assert positive.tolist() == list(range(rows["2"], rows["0"] + 1))
    assert negative.tolist() == list(range(rows["0"], rows["-2"] + 1))


@pytest.mark.parametrize("y", [[0], [1e308, -1e308], [1e-320, 0], [np.inf, np.nan], [5, 5]])
@pytest.mark.parametrize("size", [(44, 13), (9, 4)])
def test_extreme_values_still_get_an_axis(y, size):
    assert "┤" in "".join(render_chart([Series("", range(len(y)), y)], size=size).to_lines())
