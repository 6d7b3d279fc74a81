from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.support.app_driver import AppDriver

LECTURE = presets.load_preset_scene("lecture")
SMALL = Scene.build("conv 1 k=1", [[1, 2, 3], [4, 5, 6]], {1: {"weight": [[2]]}})


@pytest.mark.parametrize(
    ("text", "value"), [("5", 5), ("-2.5", -2.5), ("1/9", 1 / 9), ("－３", -3)]
)
def test_typing_sets_the_element_without_moving_the_cursor(text, value):
    app = AppDriver().type(text)
    assert app.scene.input[0, 0, 0] == value
    assert "x[0, 0, 0] " in app.text


def test_movement_commits_typed_value_and_escape_cancels():
    app = AppDriver(SMALL).press("7 space 8 9 backspace down 9 escape")
    assert app.scene.input.tolist() == [[[7, 8, 3], [4, 5, 6]]]


@pytest.mark.parametrize(("text", "message"), [("1/0", "divides by zero"), ("5x", "not a number")])
def test_invalid_number_leaves_the_scene_unchanged(text, message):
    app = AppDriver().type(text)
    assert message in app.text and app.scene.is_equal_to(LECTURE)


def test_weights_and_biases_can_be_edited_but_outputs_cannot():
    app = AppDriver("rgb").press("f tab c down").type("9").press("tab").type("7")
    assert app.scene.params(1)["weight"][1, 1, 1, 0] == 9
    assert app.scene.params(1)["bias"].tolist() == [-1, 7]
    assert "An output cannot be edited" in app.press("tab 5").text


@pytest.mark.parametrize(
    ("keys", "grid"),
    [
        ("> > right <", [[3, 1, 3], [4, 5, 6]]),
        ("g t enter right x g t enter", [[0, 6, 3], [4, 5, 6]]),
        ("9 enter d right down d right", [[9, 9, 3], [4, 9, 6]]),
        ("g f 7 enter", [[7, 7, 7], [7, 7, 7]]),
        ("g c", [[0, 0, 0], [0, 0, 0]]),
        ("g i", [[5, 4, 3], [2, 1, 0]]),
        ("g right up", [[0, 4, 5], [0, 0, 0]]),
        ("g h", [[3, 2, 1], [6, 5, 4]]),
        ("g v", [[4, 5, 6], [1, 2, 3]]),
        ("g o", [[4, 1], [5, 2], [6, 3]]),
        ("g s 3 x 2 enter", [[1, 2], [4, 5], [0, 0]]),
        ("right do:paste 8 space 9 enter", [[1, 8, 9], [4, 5, 6]]),
    ],
)
def test_grid_edits_apply_undo_and_redo(keys, grid):
    app = AppDriver(SMALL).press(keys)
    assert app.scene.input.tolist() == [grid]
    assert app.scene.output.tolist() == (2 * np.array([grid])).tolist()
    assert app.press("u " * 5).scene.is_equal_to(SMALL)
    assert app.press("U " * 5).scene.input.tolist() == [grid]


def test_randomizing_a_binary_grid_keeps_it_binary():
    image = AppDriver().press("g r").scene.input
    assert set(image.ravel()) == {0, 1} and (image != LECTURE.input).any()


def test_grid_edits_apply_to_all_channels_or_one():
    assert not AppDriver("rgb").press("g c").scene.input.any()
    assert AppDriver("rgb").press("c g a c").scene.input.any(axis=(1, 2)).tolist() == [
        True,
        False,
        True,
    ]


def test_paste_inserts_replaces_or_rejects_an_array():
    assert AppDriver(SMALL).press("do:paste").paste("7\n8").scene.input[0, :, 0].tolist() == [7, 8]
    assert AppDriver(SMALL).press("right").paste("7\t8\r\n9\t0").scene.input.tolist() == [
        [[1, 7, 8], [4, 9, 0]]
    ]
    assert AppDriver(SMALL).paste(str(np.eye(4))).scene.input.tolist() == [np.eye(4).tolist()]
    app = AppDriver().press("tab").paste(str(np.ones((5, 5))))
    assert app.scene.layer(1).k == (5, 5) and app.scene.params(1)["weight"][0].all()
    app = AppDriver().paste("1 2\n3 q")
    assert "Line 2, column 2" in app.text and app.scene.is_equal_to(LECTURE)


def test_mouse_selects_draws_and_erases():
    app = AppDriver()
    x, y = app.find_text("Feature map 2/2")
    assert "conv1[1, 3, 2] = -4" in app.send_pointer(x + 9, y + 4).text
    x, y = app.find_text("Input 6x6")
    app.send_pointer(x, y + 1).send_pointer(x + 21, y + 1, is_drag=True)
    assert "x[0, 0, 5]" in app.text and app.scene.is_equal_to(LECTURE)
    app.press("d").send_pointer(x, y + 6).send_pointer(x + 9, y + 6, is_drag=True).send_pointer(
        x + 70, y + 6, is_drag=True
    )
    assert app.scene.input[0, 5].all()
    assert app.press("u").scene.is_equal_to(LECTURE)
    assert app.send_pointer(x, y + 1, is_right_button=True).scene.input[0, 0, 0] == 0


@pytest.mark.parametrize(
    ("keys", "notation"),
    [
        ("k", "conv 2 k=4 bias=no | maxpool 2"),
        ("s p p P d", "conv 2 k=3 stride=2 pad=1 dilation=2 bias=no | maxpool 2"),
        ("m i x b", "conv 2 k=3 pad=same flip=yes fill=reflect | maxpool 2"),
        ("f a a o w", "conv 3 k=3 bias=no | sigmoid | avgpool 3"),
        ("O", "conv 2 k=3 bias=no"),
        ("O o a A", "conv 2 k=3 bias=no | maxpool 2"),
        ("shift+tab S p c", "conv 2 k=3 bias=no | maxpool 2 stride=1 pad=1 ceil=yes"),
    ],
)
def test_settings_menu_changes_layers_and_preserves_weights(keys, notation):
    app = AppDriver().press("e " + keys)
    assert app.scene.notation == notation
    assert (app.scene.params(1)["weight"][:2, :, :3, :3] == LECTURE.params(1)["weight"]).all()


def test_groups_step_through_common_divisors():
    app = AppDriver("photo").press("e g")
    assert app.scene.layer(1).groups == 3
    assert app.press("f").scene.layer(1).filters == 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("g", "groups=2 must divide"),
        ("S", "stride=1 is already the minimum"),
        ("d d", "does not fit"),
        ("c", "no setting ceil_mode"),
    ],
)
def test_invalid_setting_reports_an_error(keys, message):
    *setup_keys, last_key = keys.split()
    app = AppDriver().press(" ".join(["e", *setup_keys]))
    previous_scene = app.scene
    assert message in app.press(last_key).normalized_text and app.scene is previous_scene


def test_invalid_pooling_type_is_skipped_with_a_message():
    app = AppDriver().press("e o o")
    assert "Add a relu before" in app.normalized_text and len(app.scene.layers) == 1


def test_repeated_edits_of_a_large_scene_are_validated_once():
    app = AppDriver(Scene.build("geopool 2", np.ones((512, 512))))
    for key in ("home", *"<<<"):
        app.controller.handle_key(key)
    assert not app.scene.has_output(1)
    assert "negative" in app.draw().text and app.scene.input[0, 0, 0] == 0


def test_notation_error_preserves_the_prompt_text():
    app = AppDriver().press("N end").type(" | rleu")
    assert "Did you mean 'relu'" in app.normalized_text and "maxpool 2 | rleu" in app.text
    assert app.press("backspace " * 3).type("elu").scene.layer(3).keyword == "relu"


def test_pickers_preview_and_apply_presets():
    app = AppDriver().press("f w s o b")
    assert "Right minus left" in app.text and "Feature map" in app.text
    weight = app.press("enter").scene.params(1)["weight"]
    assert (weight[1, 0] == presets.kernel("sobel-x")).all()
    assert (weight[0] == LECTURE.params(1)["weight"][0]).all()
    assert app.press("i").type("chelsea").scene.input.shape == (3, 96, 96)
    assert app.press("o").type("pooling").scene.notation == "maxpool 2"


def test_inputs_and_kernels_load_from_files():
    Path("grids").mkdir()
    Path("grids/k.csv").write_text("1;2\n3;4,5\n")
    assert AppDriver().press("do:kernel-file").type("gr").type("k").scene.params(1)["weight"][
        0, 0
    ].tolist() == [
        [1, 2],
        [3, 4.5],
    ]
    assert AppDriver(SMALL).press("do:input-file").type("grids/k.csv").scene.output.max() == 9


def test_command_palette_runs_a_command_and_help_closes():
    assert AppDriver().press(":").type("stride more").scene.layer(1).stride == (2, 2)
    app = AppDriver().press("?")
    assert "Play or pause" in app.text and "finite differences" not in app.text
    assert "Feature map" in app.press("escape").text
    assert "finite differences" in app.press("do:backward ?").text


@pytest.mark.parametrize("launch", [AppDriver, AppDriver.start_lesson])
def test_help_fits_with_its_legend_in_every_view(launch):
    app = launch()
    for _view in VIEW_NAMES:
        assert "in no window" in app.press("?").text and "scroll" not in app.lines[-1]
        app.press("escape v")


def test_help_that_does_not_fit_offers_scrolling_on_its_first_frame():
    app = AppDriver(size=(80, 16)).press("?")
    assert "scroll" in app.lines[-1] and "in no window" not in app.text
    assert "in no window" in app.press("pagedown").text


def test_digit_in_a_menu_does_not_edit_the_grid():
    app = AppDriver().press("m 2")
    assert "A menu is open" in app.text and (app.scene.input == LECTURE.input).all()


def test_reversing_a_setting_step_restores_weights():
    app = AppDriver().press("e F")
    assert "dropped" in app.text
    assert app.press("K K k k f").scene.is_equal_to(LECTURE)


@pytest.mark.parametrize(
    ("network", "keys"),
    [("gap | conv 2 k=1", "y"), ("dense 3 | maxpool 1", ""), ("local 1 k=2", "end w enter")],
)
def test_unusual_networks_are_drawn(network, keys):
    assert "size:" in AppDriver().press("N ctrl+u").type(network).press(keys).text


def test_lecture_stays_numeric_with_fractional_values():
    text = AppDriver().type("0.5").press("tab").type("1/9").text
    assert text.count("2.11") == 2  # in the feature map and in the pooled map
