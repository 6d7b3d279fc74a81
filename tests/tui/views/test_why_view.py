"""The Why view shows the engine's attribution maps, and edits the input to test them."""

import re

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.analysis import attribution, gradient_ascent
from convscope.engine.analysis.prediction import get_scores, rank_scores
from convscope.engine.core.tasks import Task
from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.support.app_driver import AppDriver

_STATUS = re.compile(r"(\w[\w -]+): attribution\[(\d+), (\d+)\] [=≈] (\S+)")


def open_why_view(scene="mnist-cnn"):
    app = AppDriver(scene, (120, 36), autosave=False)
    app.controller.switcher.switch_tab(VIEW_NAMES.index("Why"))
    return app.draw().run_until_idle()


def compute_map(scene, method="gradcam", target=None, layer_index=None):
    """Return the engine's finished map. The defaults are the view's."""
    if target is None:
        target = rank_scores(scene, 1)[0]
    if layer_index is None:
        layer_index = attribution.list_grad_cam_layers(scene)[-1]
    *_partial_maps, final_map = attribution.compute_attribution(scene, method, target, layer_index)
    return final_map


def read_status(app):
    """Return the method's title, the cursor's 0-based (row, column) and the value there."""
    title, row, column, value = _STATUS.search(app.run_until_idle().text).groups()
    return title, (int(row), int(column)), float(value)


def assert_cursor_on_peak(app, expected_map):
    _title, index, value = read_status(app)
    assert expected_map.values.max() > 0
    assert expected_map.values[index] == expected_map.values.max()
    assert value == pytest.approx(expected_map.values.max(), rel=2e-3)


@pytest.mark.parametrize(
    ("tab_count", "method", "title"),
    [
        (0, "gradcam", "Grad-CAM"),
        (1, "gradient", "Gradient"),
        (2, "integrated", "Integrated Gradients"),
        (3, "occlusion", "Occlusion"),
    ],
)
def test_attribution_map_matches_the_engine(tab_count, method, title):
    app = open_why_view().press("tab " * tab_count)
    expected_map = compute_map(app.scene, method)
    assert read_status(app)[0] == title
    assert_cursor_on_peak(app, expected_map)
    for key in ("left", "up", "right"):
        _title, index, value = read_status(app.press(key))
        assert value == pytest.approx(expected_map.values[index], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("name", ["digits-cnn", "fashion-cnn"])
def test_default_grad_cam_uses_the_last_convolution_if_the_last_map_is_all_zero(name):
    app = open_why_view(name)
    assert not compute_map(app.scene).values.any()
    assert "Top channels of conv2" in app.text
    assert_cursor_on_peak(
        app, compute_map(app.scene, layer_index=app.scene.network.get_index("conv2"))
    )


def test_activation_maximization_matches_the_engine():
    app = open_why_view("digits-cnn").press("shift+tab").run_until_idle()
    channel, mean = re.search(r"maximizes pool1\[(\d+)\]: mean activation (\S+)", app.text).groups()
    layer_index = attribution.list_grad_cam_layers(app.scene)[-1]
    *_steps, (_image, expected_mean) = gradient_ascent.maximize_activation(
        app.scene, layer_index, int(channel)
    )
    assert float(mean) == pytest.approx(expected_mean, rel=2e-3)


def test_next_class_follows_the_ranking_and_wraps_after_five():
    app = open_why_view().press("tab")
    ranking = rank_scores(app.scene, 10)
    for target in (*ranking[1:5], ranking[0]):
        assert f"Attribution: {app.scene.class_names[target]}" in app.press("do:next-class").text
        assert_cursor_on_peak(app, compute_map(app.scene, "gradient", target))


def test_class_picker_selects_any_class():
    app = open_why_view().press("tab")
    target = rank_scores(app.scene, 10)[-1]
    app.press("do:class").type(app.scene.class_names[target])
    assert_cursor_on_peak(app, compute_map(app.scene, "gradient", target))


def test_next_layer_cycles_through_the_grad_cam_layers():
    app = open_why_view()
    for layer_index in attribution.list_grad_cam_layers(app.scene):
        app.press("do:next-layer")
        assert_cursor_on_peak(app, compute_map(app.scene, layer_index=layer_index))
    assert "This map is of the input." in app.press("tab do:next-layer").normalized_text


def test_cursor_moves_by_one_grad_cam_element():
    app = open_why_view(Scene.build("conv 2 k=2 stride=2 | dense 3 | softmax", np.eye(8)))
    app.press("left up " * 4)
    indices = [read_status(app.press(key))[1] for key in ("right", "right", "down", "left")]
    assert indices == [(0, 1), (0, 2), (1, 2), (1, 1)]


def test_open_cell_selects_the_channel_with_the_largest_contribution():
    app = open_why_view()
    _title, index, _value = read_status(app)
    channel = abs(compute_map(app.scene).channel_contributions[:, *index]).argmax()
    assert f"(4x4): {channel}:" in app.normalized_text
    view = app.press("do:open-cell").controller.switcher.view
    assert view.title == "Layer"
    assert view.cursor.element_index == (channel, *index)


def test_occlusion_fills_a_patch_with_the_median_and_can_be_undone():
    image = np.random.default_rng(0).random((1, 12, 12))
    app = open_why_view(Scene.build("conv 2 | dense 3 | softmax", image)).press("tab")
    app.press("left up " * 12 + "right right right down down")
    expected = image.copy()
    expected[:, 1:4, 2:5] = np.median(image)
    np.testing.assert_allclose(app.press("x").scene.input, expected)
    np.testing.assert_array_equal(app.press("do:undo").scene.input, image)


def test_fgsm_steps_match_the_engine_and_are_reversible():
    app = open_why_view()
    original = app.scene
    target = rank_scores(original, 1)[0]
    first_step = app.press("]").scene
    np.testing.assert_allclose(
        first_step.input, Task(gradient_ascent.compute_fgsm_step(original, target)).wait()
    )
    assert get_scores(first_step)[target] < get_scores(original)[target]
    assert "FGSM steps: 2." in app.press("]").normalized_text
    np.testing.assert_array_equal(app.press("[").scene.input, first_step.input)
    np.testing.assert_array_equal(app.press("[ [").scene.input, original.input)
    assert "FGSM steps: 0." in app.normalized_text


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "all zero after Grad-CAM's ReLU"), (0, "all zero, so it shows nothing"), (1, None)],
)
def test_all_zero_map_shows_a_notice(weight, message):
    params = {1: {"weight": np.ones((1, 1, 1, 1))}, 2: {"weight": np.full((2, 16), weight)}}
    app = open_why_view(Scene.build("conv 1 k=1 | dense 2 | softmax", np.ones((4, 4)), params))
    if message:
        assert message in app.normalized_text
    else:
        assert "all zero" not in app.normalized_text


def test_escape_leaves_an_unfinished_method_but_not_a_finished_one():
    app = open_why_view()
    view = app.controller.switcher.view
    app.set_frame_timeout(0)
    for key in ("tab", "tab", "tab"):
        app.controller.handle_key(key)
    assert "Computing" in app.draw().text
    assert "Cancelled." in app.press("escape").text
    assert view.method.title == "Grad-CAM"
    assert (
        "Occlusion: attribution" in app.press("tab tab tab").run_until_idle().press("escape").text
    )
