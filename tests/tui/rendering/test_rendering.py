import itertools
import re

import numpy as np
import pyte
import pytest

from convscope.tui.rendering import ansi, style
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import (
    XTERM_RGB,
    ColorDepth,
    ColorScale,
    get_luminance,
    get_palette,
)
from convscope.tui.rendering.downsampling import downsample
from convscope.tui.rendering.mosaic import draw_tiles
from convscope.tui.rendering.scales import boost_small_values
from convscope.tui.rendering.style import COVERED_BY_BITMAP
from tests.support.app_driver import AppDriver

COLOR_MODES = list(
    itertools.product([ColorDepth.TRUE, ColorDepth.EIGHT_BIT, ColorDepth.BASIC], [False, True])
)


def to_rgb(color):
    return np.array(style.split_rgb(color)) if color >= style.TRUE_COLOR else XTERM_RGB[color - 1]


def get_contrast_ratio(packed_style):
    dark, light = sorted(
        get_luminance(to_rgb(c))
        for c in (style.get_foreground(packed_style), packed_style & style.BACKGROUND_MASK)
    )
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize(("depth", "light"), COLOR_MODES)
def test_all_styles_meet_wcag_contrast(depth, light):
    screen_palette = get_palette(depth, light)
    styles = [
        screen_palette.get_colormap(name)
        for name in "signed gray red green blue identity linked changed window".split()
    ]
    styles.append(screen_palette.map_rgb(np.random.default_rng(0).random((3, 20, 20))).ravel())
    assert min(map(get_contrast_ratio, np.concatenate(styles).tolist())) >= 4.5
    role_styles = (
        screen_palette.text,
        screen_palette.muted,
        screen_palette.strong,
        screen_palette.key,
        screen_palette.error,
        screen_palette.success,
        screen_palette.bar,
        screen_palette.selection,
        screen_palette.cursor,
        screen_palette.linked,
        screen_palette.padding,
        screen_palette.unused,
    )
    for role_style in role_styles:
        assert get_contrast_ratio(role_style) >= 4.5


@pytest.mark.parametrize(("depth", "light"), COLOR_MODES)
def test_signed_colormap_is_blue_gray_orange(depth, light):
    values = np.array([-1, -0.5, -0.2, 0, 0.2, 0.5, 1])
    backgrounds = [
        to_rgb(packed_style & style.BACKGROUND_MASK)
        for packed_style in get_palette(depth, light).map_values(values, ColorScale(1)).tolist()
    ]
    assert [np.sign(red - blue) for red, _, blue in backgrounds] == np.sign(values).tolist()


@pytest.mark.parametrize("size", [2, 3, 5, 8])
@pytest.mark.parametrize("background", [0, 1])
def test_downsampling_preserves_one_pixel_line(size, background):
    for column in range(16, 16 + size):
        image = np.full((48, 48), float(background))
        image[:, column] = 1 - background
        downsampled = abs(downsample(image, size, ColorScale(1, "gray")) - background)
        assert (
            downsampled[:, column // size] > 1 / size + 0.1 * (size > 2) - 1e-6
        ).all()  # above the mean
        assert (np.delete(downsampled, column // size, axis=1) < 1e-5).all()


def get_visible_cells(screen):
    cells = (screen.buffer[y][x] for y in range(screen.lines) for x in range(screen.columns))
    return [
        c._replace(fg="") if c.data == " " and not (c.reverse or c.underscore) else c for c in cells
    ]


@pytest.mark.parametrize("depth", list(ColorDepth))
def test_incremental_diff_matches_full_repaint(depth):
    driver = AppDriver(color_depth=depth)
    blank = Canvas.create_blank(80, 24, driver.canvas.palette)
    blank.chars[...] = ord("$")
    screen = pyte.Screen(80, 24)
    displayed = blank
    stream = pyte.Stream(screen)
    for key in "> tab N 名 字 left backspace escape ? escape i down down enter z m T".split():
        stream.feed(ansi.encode_diff(displayed, driver.press(key).canvas))
        displayed = driver.canvas
        expected_screen = pyte.Screen(80, 24)
        pyte.Stream(expected_screen).feed(ansi.encode_diff(blank, displayed))
        assert get_visible_cells(screen) == get_visible_cells(expected_screen)
        assert screen.display == driver.lines


def test_partial_diffs_send_footer_first_and_converge():
    driver = AppDriver("photo")
    displayed = driver.canvas
    new = driver.press("v m T").canvas
    row = 0
    chunk_count = 0
    while ansi.encode_diff(displayed, new):
        _codes, displayed, row = ansi.encode_partial_diff(displayed, new, 0.2, row)
        assert displayed.to_lines()[-2:] == new.to_lines()[-2:]
        chunk_count += 1
    assert 5 <= chunk_count <= new.height


@pytest.mark.parametrize("scene", ["lecture", "photo"])
def test_ascii_mode_emits_only_ascii(scene):
    driver = AppDriver(scene, ascii_only=True)
    for key in "tab tab e enter ? escape w escape z".split():
        assert driver.press(key).text.isascii()


def test_monochrome_pixel_zoom_shows_sign_and_cursor():
    driver = AppDriver("shapes", color_depth=ColorDepth.NONE)
    assert not (driver.canvas.styles & (style.FOREGROUND_MASK | style.BACKGROUND_MASK)).any()
    feature_map = "".join(driver.read_grid("Feature map", 12, 23))
    assert set(feature_map) & set("%=") and set(feature_map) & set(":+#")
    assert "@" in "".join(driver.read_grid("Input", 12, 24))


@pytest.mark.parametrize("depth", list(ColorDepth))
def test_boosted_small_values_differ_from_zero(depth):
    screen_palette = get_palette(depth)
    boosted = boost_small_values(np.array([0, 1e-9, -1e-9]), ColorScale(1))
    displayed = (
        screen_palette.map_values(boosted, ColorScale(1))
        if screen_palette.has_color
        else screen_palette.map_to_glyphs(boosted, ColorScale(1))
    )
    assert len(set(displayed.tolist())) == 3


def test_monochrome_unused_marks_do_not_hide_path_counts():
    driver = (
        AppDriver("shapes", color_depth=ColorDepth.NONE)
        .press("v v v m s")
        .type("dilated-222")
        .run_until_idle()
    )
    rows = driver.read_grid("Paths, max", 10, 24)
    assert rows[1::2] == ["x" * 24] * 5
    assert all(re.fullmatch(r"([.:+#]{2}xx){6}", row) for row in rows[0::2])


@pytest.mark.parametrize("side", [2, 3, 4, 5])
def test_tiles_keep_gaps_without_half_blocks(side):
    canvas = Canvas.create_blank(side + 1, side + 1, get_palette(ColorDepth.NONE))
    assert draw_tiles(canvas, np.ones((2, 1, side, side)), min_count=2)[1] == 2
    assert re.fullmatch("#+ #+ *", "".join(line[0] for line in canvas.to_lines()))


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize("depth", list(ColorDepth))
def test_views_show_cursor_or_result_in_ascii_mode(depth, light):
    driver = AppDriver("digits-cnn", color_depth=depth, is_light=light, ascii_only=True).press(
        "tab tab right"
    )
    for pattern in (None, None, None, None, "Shift the image", "(?i)prediction"):
        assert driver.run_until_idle().text.isascii()
        if pattern:
            assert re.search(pattern, driver.text)
        elif depth is ColorDepth.NONE:
            assert re.search("[@>]", "\n".join(driver.lines[2:-2]))
        else:
            assert (driver.canvas.styles & ~COVERED_BY_BITMAP == driver.canvas.palette.cursor).any()
        driver.press("v")
