"""Every view on branching networks."""

import math
import re

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.core.number_format import format_number
from convscope.tui.views.network.lanes import format_lanes
from tests.support.app_driver import AppDriver


def test_merge_shows_both_inputs_and_either_branch_can_be_followed():
    app = AppDriver("residual").press("y y down down right right")
    assert re.search(r"conv2 .* \+ Input .* = Sum", app.text)
    assert "add1[0, 2, 2] = conv2[0, 2, 2] + x[0, 2, 2] = -2 + 2 = 0" in app.normalized_text
    assert "conv2[0, 2, 2] = -2" in app.press("shift+tab shift+tab Y").normalized_text
    app.press("y shift+tab Y")
    assert app.controller.switcher.cursor.pane.layer_index == 0


def test_concat_highlights_only_the_source_input():
    app = AppDriver("inception", (160, 48)).press("y y y y f f")
    assert "concat1[2, 0, 0] = far[0, 0, 0]" in app.normalized_text
    assert app.press("shift+tab").controller.switcher.cursor.element_indices[5][0] == 3


def test_batch_norm_parameters_are_displayed_and_editable():
    arrays = {"weight": [3], "bias": [1], "mean": [2], "var": [3]}
    app = AppDriver(Scene.build("batchnorm eps=1", [[6, 2]], {1: arrays}))
    assert "(6 - 2) / sqrt(3 + 1) * 3 + 1 = 2 * 3 + 1 = 7" in app.normalized_text
    assert app.press("tab tab tab").type("4").scene.output.tolist() == [[[4, -2]]]
    assert "cannot be negative" in app.press("tab").type("-1").normalized_text


def test_skip_connection_can_be_added_and_removed():
    app = AppDriver(Scene.build("conv 2 pad=1 | relu | conv 2 pad=1", np.eye(6))).press("y a")
    scene_without_skip = app.scene
    app.type("skip").press("enter")
    assert app.scene.notation == "conv 2 k=3 pad=1 | relu as x | conv 2 k=3 pad=1 | add x"
    assert np.array_equal(
        app.scene.output, scene_without_skip.output + scene_without_skip.values[2]
    )
    assert app.press("m x").scene.is_equal_to(scene_without_skip)
    assert app.press("u").scene.layers[-1].keyword == "add"


def test_mismatched_skip_gets_a_projection_that_is_removed_with_it():
    app = AppDriver(Scene.build("conv 4 stride=2 pad=1", np.eye(6))).press("tab a").type("add")
    assert re.search("put `conv 4 k=1 .*stride=2`", app.press("enter").normalized_text)
    assert app.press("y").scene.network.input_indices == ((), (0,), (0,), (1, 2))
    assert "also removed" in app.press("m x").normalized_text and len(app.scene.layers) == 1


def test_replacing_a_layer_preserves_its_skip_connection():
    app = AppDriver("unet").press("e a")
    assert "sigmoid as fine" in app.scene.notation
    assert app.press("A A").scene.network.sources(6) == (5, 1)


def test_relu_moves_across_a_merge():
    app = AppDriver("residual").press("y y tab m L")
    assert app.scene.notation.endswith("relu | add input")
    assert app.press("m l").scene.notation.endswith("add input | relu")


def test_lanes_draw_projection_and_dense_edges():
    projection = format_lanes([[], [0], [1], [0], [2, 3]], "ooooo")
    assert projection == ["o─╮", "o │", "o │", "│ o", "o─╯"]
    dense = format_lanes([[], [0], [0, 1], [2], [0, 2, 3]], "ooooo")
    assert dense == ["o─┬─╮", "o │ │", "o─┤ │", "o │ │", "o─┴─╯"]


def test_blocks_unfold_under_the_cursor_and_by_key():
    app = AppDriver("digits-resnet").press("v tab tab tab tab")
    assert re.search(r"\+ +block1 ", app.text) and "block1.act2" in app.text
    assert re.search(r"o─╯ +add", app.press("z").text)
    assert "add" in app.press("tab " * 9).text[:1200]
    assert app.press("shift+tab " * 4 + "z").text.count("o─╯") == 0
    assert app.press("Y").text.count("o─╯") == 1
    assert app.press("y y").text.count("o─╯") == 0


def test_skip_connections_shrink_the_effective_receptive_field():
    sizes = []
    for stack in ("deep", "skips"):
        app = (
            AppDriver("shapes").press("v v v m s").type(stack).press("space space").run_until_idle()
        )
        assert "receptive field 21x21" in app.normalized_text
        sizes.append(app.controller.switcher.view.query_effective())
    assert sizes[1] < sizes[0]


def test_field_repeats_a_whole_block():
    app = AppDriver("residual").press("v v v ]")
    assert app.scene.network.sources(9) == (8, 5) and "receptive field 9x9" in app.normalized_text


def test_shift_and_wiring_report_their_limits_on_merges():
    assert "has no kernel" in AppDriver("residual").press("y y v v").normalized_text
    image = np.random.default_rng(0).random((16, 16))
    app = AppDriver(Scene.build("maxpool 2 | upsample 2 | add input", image), (160, 48))
    assert "deepest branch, 2" in app.press("V V V V space Y right").normalized_text
    assert app.press("right").controller.switcher.view.query_verdict().startswith("equal")


def test_train_shows_batch_norm_modes_and_gradient_norms():
    app = AppDriver("digits-resnet").press("V y")
    mean = format_number(app.scene.params(2)["mean"][0], 5)
    assert "Train mode" in app.normalized_text and f"running mean {mean}" in app.normalized_text
    before = app.press("do:page-weights").text
    assert "log scale" in before and "bn1: " in before
    sizes = (
        app.press("] ]")
        .run_until_idle()
        .controller.switcher.view.trainer.run.compute_gradient_norms()
    )
    assert f"bn1: {format_number(sizes[2])}" in app.text and app.text != before


def test_custom_networks_are_compared_over_several_seeds():
    app = (
        AppDriver("digits-cnn")
        .press("V do:recipe")
        .type("epochs=2")
        .press("shift+tab i")
        .type("own")
    )
    for notation in ("dense 10", "relu | add y", "dense 10 as x | tanh | add x", ""):
        app.press("ctrl+u").type(notation)
    assert "(3 seeds)" in app.run_until_idle().normalized_text
    rows = re.findall(r"[AB] +650 +\S+ +([\d.]+)% \(([\d.]+)-([\d.]+)\)", app.text)
    assert len(rows) == 2 and all(
        float(low) < float(mean) < float(high) for mean, low, high in rows
    )


@pytest.mark.parametrize(
    ("keys", "old_text", "new_text"),
    [
        pytest.param("z z z", "781", "852", id="layer"),  # 71 * 11 and 71 * 12
        pytest.param("v", "781", "852", id="network"),
        pytest.param("v v", "781", "852", id="wiring"),
        pytest.param("v v v v", "-800", "-1000", id="shift"),  # the legend's lower limit
    ],
)
def test_stale_values_are_hidden_while_outputs_are_pending(keys, old_text, new_text):
    scene = Scene.build(
        "conv 1 k=1 bias=no | relu", np.full((400, 400), 71), {1: {"weight": [[11]]}}
    )
    app = AppDriver(scene, (160, 48)).set_frame_timeout(math.inf).press(keys)
    assert old_text in app.text
    assert new_text not in app.text

    editor = app.workspace.editor
    app.set_frame_timeout(0)
    app.workspace.notices.clear()
    editor.apply_edit(app.scene.with_params(1, weight=[[12]]))
    assert "computing..." in app.draw().text
    assert old_text not in app.text
    assert new_text not in app.text

    assert "computing..." not in app.set_frame_timeout(math.inf).draw().text
    assert editor.is_validated
    assert new_text in app.text
    assert old_text not in app.text


def test_edit_that_fails_deferred_validation_is_reverted():
    app = AppDriver(
        Scene.build("relu | conv 1 k=1 | geopool 2", np.ones((400, 400)), {2: {"weight": [[1]]}})
    )
    scene = app.set_frame_timeout(0).scene
    assert not app.press("y shift+tab shift+tab").type("-1").scene.is_equal_to(scene)
    assert "negative" in app.run_until_idle().normalized_text and app.scene.is_equal_to(scene)


def test_dependent_count_includes_every_branch():
    assert "feeds 18 outputs" in AppDriver("inception").text
    assert "feeds 5 outputs" in AppDriver("residual").text


def test_field_opens_on_the_largest_receptive_field():
    assert "receptive field 5x5" in AppDriver("inception").press("v v v").run_until_idle().text


def test_stride_in_a_residual_block_offers_a_projection():
    scene = AppDriver("residual").press("y e s y").scene
    assert scene.output.shape == (1, 3, 3) and "k=1 stride=2" in scene.notation


@pytest.mark.parametrize("size", [(80, 24), (160, 48), (240, 70)])
def test_small_rgb_input_is_drawn_beside_the_channel_mosaic(size):
    app = AppDriver("rgb", size).press("v z")
    assert re.match(r" *input ─*→ conv1", app.lines[1])
