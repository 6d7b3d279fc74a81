"""Hidden or merged content is always indicated on screen."""

import re
from functools import cache

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, ColorScale, get_palette
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.marks import LINKED, RowsAndColumns
from convscope.tui.rendering.merged_marks import find_merged_marks
from convscope.tui.rendering.style import BACKGROUND_MASK, FOREGROUND_SHIFT
from convscope.tui.rendering.zoom import Zoom
from convscope.tui.views.shared.frame import Frame
from tests.support.app_driver import AppDriver


def open_app(scene, size=(80, 24), **preferences):
    return AppDriver(scene, size, autosave=False, **preferences)


def get_pixel_colors(canvas, x, y, width, row_count):
    """Return the colors of a block of characters, two pixel rows to each half-block character."""
    chars = canvas.chars[y : y + row_count, x : x + width]
    styles = canvas.styles[y : y + row_count, x : x + width]
    lower = styles & BACKGROUND_MASK
    if not canvas.palette.has_half_blocks:
        return lower[:, ::2]
    upper = np.where(chars == ord("▀"), styles >> FOREGROUND_SHIFT & BACKGROUND_MASK, lower)
    return np.stack([upper, lower], axis=1).reshape(-1, width)


@pytest.mark.parametrize(
    "preferences", [{"pixel_mode": "quadrants"}, {"pixel_mode": "halves"}, {"ascii_only": True}]
)
def test_field_zooms_in_to_show_the_dilation_lattice(preferences):
    scene = Scene.build("conv 1 pad=same dilation=2 | " * 3 + "relu", np.zeros((32, 32)))
    app = open_app(scene, **preferences).press("v v v").run_until_idle()
    x, y = app.find_text("(zoomed)")[0], app.find_text("Receptive f")[1]
    colors = get_pixel_colors(app.canvas, 1, y + 1, 22, 16)
    is_linked = np.isin(colors, app.canvas.palette.get_colormap("linked") & BACKGROUND_MASK)
    rows, columns = (np.flatnonzero(is_linked.any(axis=axis)) for axis in (1, 0))
    assert x < 26 and len(rows) >= 5 and len(columns) >= 5
    assert set(np.diff(rows)) == set(np.diff(columns)) == {2}
    assert is_linked.sum() == len(rows) * len(columns) - 1  # the center has the cursor's color
    assert "gaps merged" not in app.text


@pytest.mark.parametrize(
    ("indices", "factor", "expected"),
    [([4, 5, 6], 3, 0), ([4, 6, 8], 1.6, LINKED), ([0, 4, 8], 2, 0), ([0, 3], 2, LINKED)],
)
def test_merged_gaps_are_detected(indices, factor, expected):
    mask = np.zeros((12, 12), bool)
    mask[np.ix_(indices, [3])] = True
    for region in (mask, RowsAndColumns(indices, [3]), RowsAndColumns([3], indices)):
        assert find_merged_marks([(LINKED, region)], factor, factor) == expected


@pytest.mark.parametrize("keys", ["tab tab tab", "v y right", "v v"])
@pytest.mark.parametrize("dilation", [1, 3])
def test_shrunk_window_is_hatched_only_if_dilated(keys, dilation):
    scene = Scene.build(f"conv 1 k=5 dilation={dilation}", np.ones((96, 96)))
    app = open_app(scene).press(keys)
    hatched = app.get_styled_words(
        lambda style: style & BACKGROUND_MASK == app.canvas.palette.linked & BACKGROUND_MASK
    )
    assert ("gaps merged" in app.text) == ("//" in "".join(hatched)) == (dilation > 1)


def test_skipped_rows_do_not_make_a_shrunk_input_look_unused():
    app = open_app(Scene.build("conv 1 k=1 stride=2", np.ones((96, 96))))
    colors = get_pixel_colors(app.canvas, 1, 3, 10, 4)
    assert not (colors == app.canvas.palette.unused & BACKGROUND_MASK).any()
    assert "gaps merged" in app.text


def test_small_nonzero_value_survives_shrinking():
    values = np.zeros((40, 40))
    values[0, 0] = 1
    values[20, 20] = 1e-6
    canvas = Canvas.create_blank(11, 5, get_palette(ColorDepth.EIGHT_BIT, has_quadrants=False))
    draw_grid(
        canvas,
        Grid(values, ColorScale(1), 5, shows_every_nonzero=True),
        Zoom(1, 1, downsample_factor=4),
    )
    colors = get_pixel_colors(canvas, 0, 0, 10, 5)
    assert np.argwhere(colors != colors[-1, -1]).tolist() == [[0, 0], [5, 5]]


def test_receptive_field_after_a_spatial_reshape_is_an_upper_bound():
    for notation, expected in [("reshape 1x4x9 | conv 1", True), ("conv 1", False)]:
        app = open_app(Scene.build(notation, np.ones((6, 6)))).press("v v v")
        assert ("upper bound" in app.text) == expected


def test_network_names_hidden_layers_and_counts_hidden_channels():
    app = open_app("lenet5").press("v")
    assert re.findall(r"[\w…]+", app.lines[1])[:3] == ["input", "conv1…pool1", "conv2…pool2"]
    assert "5 layers hidden: fc1…fc3" in app.text
    assert re.findall(r"\+(\d+) more", app.text) == ["3", "9"]
    assert "hidden: conv1…pool2" in app.press("y " * 10).text
    assert "9 layers hidden" in open_app("lenet5", (40, 12)).press("v").text


def test_clipped_table_and_tabs_are_marked():
    app = open_app("lenet5").press("v space")
    app.size = (80, 14)
    assert re.search(r"… rows 1 to \d of 13", app.draw().text)
    assert re.search("….* Train", open_app("lecture", (40, 12)).press("V").lines[0])


@cache
def load_scene(name):
    return open_app(name).scene


@pytest.mark.parametrize("name", ["lecture", "residual", "rgb", "inception", "new", "unet"])
@pytest.mark.parametrize("keys", ["", "tab"], ids=["input", "kernel"])
def test_layer_grids_keep_their_numbers_after_an_edit(name, keys):
    app = open_app(load_scene(name)).press(keys)
    for value in ("42", "-999", "0.123", "1e6"):
        zooms = app.type(value).controller.switcher.view.viewport.drawn_zooms.values()
        assert all(zoom.shows_numbers for zoom in zooms), value


def test_residual_shows_the_whole_feature_map_and_its_arithmetic_after_42():
    app = open_app("residual").type("42")
    rows = [re.sub(r"[][]", " ", row).split() for row in app.read_grid("Feature map 6x6", 6, 25)]
    assert np.array(rows, float).tolist() == app.scene.outputs[1][0].tolist()
    assert "products" in app.text


@pytest.mark.parametrize("keys", ["v", "v v tab", "v v v v tab"])
@pytest.mark.parametrize("name", ["residual", "rgb"])
def test_other_views_keep_the_input_numbers_after_an_edit(name, keys):
    app = open_app(load_scene(name)).press(keys).type("0.123")
    assert ">0.123<" in app.marked_text


def test_scrolled_grid_marks_hidden_columns_on_both_sides():
    app = open_app("unet").type("0.123")
    assert "Feature map 6x6…" in app.text
    assert all(row.endswith("…") for row in app.read_grid("Feature map 6x6", 6, 26))
    app.press("tab tab end")
    assert app.read_grid("Feature map 6x6", 6, 26)[0].startswith("…")


def test_smaller_block_at_the_origin_offers_to_replace_the_grid():
    block = "1 2 3 4 5\n" * 5
    app = open_app("lecture").paste(block)
    assert "The 5x5 block covers only part of the 6x6 grid" in app.normalized_text
    assert app.press("n").scene.input[0, 0].tolist() == [1, 2, 3, 4, 5, 1]
    assert app.paste(block).press("y").scene.input.tolist() == [[[1, 2, 3, 4, 5]] * 5]
    kernel = open_app("lecture").press("tab").paste("1 2\n3 4").press("y").scene.params(1)["weight"]
    assert kernel[0].tolist() == [[[1, 2], [3, 4]]]
    app = open_app("lecture").press("g p").paste("1 2 3 4\n" * 4)
    assert app.press("y").scene.input.shape == (1, 4, 4)


@pytest.mark.parametrize(("keys", "block"), [("right", "1 2 3\n" * 3), ("", "1 2\n3 4")])
def test_partial_paste_is_announced_when_replacement_is_not_offered(keys, block):
    app = open_app("lecture").press(keys).paste(block)
    assert (
        "covers only part of the 6x6 grid" in app.normalized_text and app.controller.dialog is None
    )


def assert_menus_are_drawn(app):
    for key in "m" if app.controller.switcher.view.title == "Why" else "me":
        menu = app.press(key).controller.switcher.menu
        assert f"── {menu.title}" in app.text, app.text
        if key == "m":
            assert "Language" in app.text or re.search(r"\+\d+ more", app.text), app.text
        app.press("escape")


def test_menus_are_drawn_while_outputs_are_pending(monkeypatch):
    app = open_app("digits-cnn")
    monkeypatch.setattr(Frame, "run", lambda frame, task: False)
    app.set_frame_timeout(0).workspace.editor.apply_edit(app.scene.with_input(app.scene.input / 2))
    for _view in VIEW_NAMES:
        assert_menus_are_drawn(app)
        app.press("v")


@pytest.mark.parametrize("size", [(40, 12), (80, 24)])
def test_menus_are_drawn_in_every_view_and_page(size):
    app = open_app("lecture", size)
    for view in VIEW_NAMES:
        for _page in range({"Train": 7, "Field": 4}.get(view, 2)):
            assert_menus_are_drawn(app)
            app.press("tab")
        app.press("v")
