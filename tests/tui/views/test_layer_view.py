import re

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.engine.core.number_format import format_equals
from convscope.tui.rendering.colors import ColorDepth
from convscope.tui.rendering.scales import StableScales
from convscope.tui.rendering.style import UNDERLINE, unpack_rgb
from tests.support.app_driver import AppDriver


def test_lecture_fits_80x24_with_all_four_grids():
    app = AppDriver()
    assert app.read_grid("Input 6x6", 2, 25) == ["> 1< 0 0 0 0 1", "0 1 0 0 1 0"]
    assert app.read_grid("Filter 1/2", 3, 13) == ["[ 1] -1 -1", "-1 1 -1", "-1 -1 1"]
    assert app.read_grid("Feature map 2/2", 4, 17)[1:] == ["-1 -1 -2 1", "-1 -1 -2 1", "-1 0 -4 3"]
    assert app.read_grid("Max pool 1/2", 2, 9) == ["[ 3] 0", "3 1"]
    assert "floor((6 + 2*0 - 3) / 1) + 1 = 4" in app.text
    assert "3*3*1*2 = 18" in app.text
    assert "self.conv1 = nn.Conv2d(1, 2, kernel_size=3, bias=False)" in app.text
    assert "(N,1,6,6) → (N,2,4,4) " in app.text


@pytest.mark.parametrize("depth", [ColorDepth.EIGHT_BIT, ColorDepth.NONE])
def test_symbols_appear_only_without_color(depth):
    scene = Scene.build("conv 1 k=2 stride=3 pad=1", np.ones((4, 4)))
    app = AppDriver(scene, color_depth=depth).press("tab tab tab")
    title_row = app.find_text("Input")[1]
    symbols = set("".join(app.lines[title_row + 1 : title_row + 7])) & set("[]<>:x")
    assert symbols == (set("[]<>:x") if depth is ColorDepth.NONE else set())
    assert ("[conv" in app.lines[1]) == (depth is ColorDepth.NONE)


def test_render_changes_no_state():
    app = AppDriver("unet").type("0.123").press("tab tab end")
    view = app.controller.switcher.view
    view.viewport.origins.clear()
    view.scales.clear()
    view.render(app.canvas.copy(), None)
    assert not view.viewport.origins and vars(view.scales) == vars(StableScales())


def test_output_shows_its_window_and_arithmetic():
    app = AppDriver().press("tab tab right")
    assert app.read_grid("Input 6x6", 4, 25) == [
        "1 [ 0 0 0] 0 1",
        "0 [ 1 0 0] 1 0",
        "0 [ 0 1 1] 0 0",
        "1 0 0 0 1 0",
    ]
    assert app.read_grid("products", 3, 13) == ["0 0 0", "-1 0 0", "0 -1 1"]
    assert "conv1[0, 0, 1] = (x[0, 0:3, 1:4] * conv1.weight[0, 0]).sum() = -1" in app.text


def test_input_highlights_all_dependent_outputs():
    app = AppDriver().press("down right right")
    assert app.read_grid("Feature map 2/2", 3, 17) == [
        "[-1 -1 -1] -1",
        "[-1 -1 -2] 1",
        "-1 -1 -2 1",
    ]
    assert "x[0, 1, 2] = 0 · feeds 12 outputs" in app.text


def test_weight_highlights_all_inputs_it_multiplies():
    rows = AppDriver().press("e s enter tab right down").read_grid("Input 6x6", 5, 25)
    assert [row.count("[") for row in rows] == [0, 2, 0, 2, 0]


def test_max_pool_highlights_argmax_and_ties():
    app = AppDriver().press("tab tab tab")
    selected_style = app.canvas.palette.selected_mark
    assert [
        word for word in app.get_styled_words(lambda s: s == selected_style) if word.strip("▌▐")
    ] == [
        "3",
        "3",
    ]
    app.press("f")
    assert "max(-1, -1, -1, -1) = -1 (4 elements tie)" in app.normalized_text
    assert "".join(app.get_styled_words(lambda s: s == selected_style)).count("-1") == 8


@pytest.mark.parametrize("network", ["conv 1 k=3", "conv 1 k=3 pad=1", "maxpool 2", "dense 2"])
def test_normalized_grayscale_input_shows_normalized_values(network):
    scene = Scene.build(network, np.eye(4)).with_preprocessing(mean=[3], std=[0.5])
    assert {"-4", "-6"} <= set(re.findall(r"-\d+", AppDriver(scene).text))


def test_padding_and_unused_elements_are_marked():
    for keys, expected in (("e p", "00000000"), ("e p i i", "11000011")):
        app = AppDriver().press(keys)
        words = app.get_styled_words(lambda style, app=app: style == app.canvas.palette.padding)
        assert "".join(words[:8]) == expected
    app = AppDriver().press("e s enter")
    unused_words = app.get_styled_words(lambda style: style == app.canvas.palette.unused)
    assert "".join(unused_words) == "10000" + "001010"  # the last column, then the last row


def test_activation_has_a_separate_grid():
    app = AppDriver().press("e a enter tab tab tab right")
    assert app.read_grid("ReLU 1", 2, 13)[1] == "0 1 0 0"
    assert (
        "conv1[0, 0, 1] = -1 relu1[0, 0, 1] = conv1[0, 0, 1].relu() = max(0, -1) = 0"
        in app.normalized_text
    )


def test_channels_have_subtotals_and_the_bias_is_added():
    app = AppDriver("rgb").press("tab tab tab right")
    assert "4 - 1 + 0 - 1 (bias) = 2" in app.text
    assert "x[1]: sum -1" in app.text and "x[2]: sum 0" in app.text


def test_cursor_can_visit_a_channel_that_select_drops():
    app = AppDriver(Scene.build("select 1", [[[5]], [[7]]])).press("c c")
    assert "x[0, 0, 0] = 5 · no output uses it" in app.text


@pytest.mark.parametrize("address", ["conv1[1, 3, 2]", "conv1[-1,-1,2]", "1,2,4,3"])
def test_go_to_takes_an_address_or_one_based_indices(address):
    assert "conv1[1, 3, 2] = -4" in AppDriver().press("do:go-to").type(address).text


@pytest.mark.parametrize("settings", ["pad=2", "pad=2 stride=3", "pad=3 stride=2"])
def test_legend_and_code_yield_to_the_numbers_of_a_padded_input(settings):
    app = AppDriver(
        Scene.build(f"conv 2 {settings} bias=no", np.eye(6)).with_params(
            1, weight=np.ones((2, 1, 3, 3))
        )
    )
    assert all(
        zoom.shows_numbers for zoom in app.controller.switcher.view.viewport.drawn_zooms.values()
    )


def test_average_pool_shows_its_divisor():
    assert "(1 + 3 + 4 + 9) / 4 = 17 / 4 = 4.25" in AppDriver("pooling").press("e o enter").text


def test_flipped_kernel_is_displayed_flipped():
    scene = Scene.build("conv 1 k=2 flip=yes", np.eye(8), {1: {"weight": [[1, 2], [3, 4]]}})
    assert AppDriver(scene, (80, 20)).read_grid("flipped", 2, 9) == ["4 3", "2 1"]


def test_tiny_value_is_distinct_from_zero():
    app = AppDriver().type("-0.0000004")
    assert app.read_grid("Input", 1, 13) == ["> ~0< 0.00"]
    assert "x[0, 0, 0] = -4e-7" in app.text


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_deep_network_displays_the_engine_values(size):
    network = "conv 4 k=5 | relu | maxpool 2 | conv 6 groups=2 | gap | dense 5 | softmax"
    app = AppDriver(Scene.build(network, presets.picture("camera")[:, :28, :28]), size)
    app.press("y home f f f f right")
    assert f"conv2[4, 0, 1] {format_equals(app.scene.values[4][4, 0, 1])}" in app.text
    assert "pool1[2]" in app.text
    app.press("y down tab")
    assert f"softmax1[1] (class 1) {format_equals(app.scene.output[1])}" in app.text
    assert f"{app.scene.output[1]:.12g}" in app.press("enter").text


def test_sweep_reveals_the_feature_map_then_the_pooled_map():
    app = AppDriver().press("] ] ] ] ]")
    assert app.read_grid("Feature map 1/2", 3, 17) == ["3 -1 -3 -1", ">-3< . . .", ". . . ."]
    assert app.read_grid("Max pool 2/2", 1, 9) == [". ."]
    app.press("[ [")
    assert "conv1[0, 0, 2] = -3" in app.text
    app.press("] " * 15)
    assert app.read_grid("Max pool 1/2", 2, 9) == ["3 > 0<", ". ."]
    app.press("space m f")
    assert app.controller.tick_interval == 1 / 4
    assert app.press("space").controller.tick_interval is None
    assert app.press("space").run_until_idle().read_grid("Max pool 1/2", 2, 9) == ["3 0", "3 > 1<"]


def test_edit_highlights_changed_elements():
    app = AppDriver().type("2")
    assert app.get_styled_words(lambda style: style & UNDERLINE) == ["2", "4", "4", "-2"]
    assert not app.press("escape").get_styled_words(lambda style: style & UNDERLINE)


def test_colors_and_widths_are_stable_during_a_small_edit():
    app = AppDriver().press("down down right")
    before = app.canvas
    after = app.press("g t enter").canvas
    x, y = app.find_text("Feature map 1/2")
    unchanged_region = (slice(y + 1, y + 5), slice(x + 8, x + 16))
    assert (before.styles[unchanged_region] == after.styles[unchanged_region]).all()
    assert (before.chars[unchanged_region] == after.chars[unchanged_region]).all()


def test_zoom_goes_from_fit_to_numbers_and_follows_the_cursor():
    image = np.zeros((48, 48))
    image[47, 47] = 7
    app = AppDriver(presets.load_preset_scene("shapes").with_input(image)).press("end")
    assert "> 7<" not in app.marked_text
    assert "> 7<" in app.press("z z z").marked_text
    assert "Zoom: fit" in app.press("Z Z Z").text


def test_color_input_shows_each_channel_above_its_kernel_slice():
    app = AppDriver("rgb").press("end")
    weight = app.scene.params(1)["weight"][0]
    for channel, name in enumerate(("red", "green", "blue")):
        x, y = app.find_text(f"Input {name}")
        rows = [re.findall(r"-?\d", line[x : x + 13]) for line in app.lines[y + 1 : y + 11]]
        assert np.array(rows[:6], float).tolist() == app.scene.input[channel].tolist()
        assert np.array(rows[7:], float).tolist() == weight[channel].tolist()
        colors = app.canvas.palette.get_background_rgb(app.canvas.styles[y + 1 : y + 6, x : x + 12])
        assert unpack_rgb(colors.max()).argmax() == channel and len(np.unique(colors)) == 2


def test_color_photo_shows_three_kernel_slices():
    app = AppDriver("photo")
    assert all(name in app.text for name in ("red", "green", "blue", "x[2]: sum", "bias"))
    assert app.text.count("Filter 1/3") == 3


def test_larger_terminal_gets_larger_cells():
    styled_fractions = [
        (app.canvas.styles != app.canvas.palette.text).mean()
        for app in (AppDriver(), AppDriver(size=(160, 48)))
    ]
    assert styled_fractions[1] > 0.8 * styled_fractions[0]


def test_too_small_terminal_shows_a_message_until_resized():
    app = AppDriver(size=(30, 8))
    assert "too small" in app.text
    app.size = (80, 24)
    assert "Feature map" in app.draw().text
