import re

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.tui.course.snapshots import apply_view_state
from tests.support.app_driver import AppDriver


def open_field_view(scene="lecture"):
    return AppDriver(scene).press("v v v")


def open_stack(name):
    return open_field_view().press("m s").type(name).run_until_idle()


@pytest.mark.parametrize(("key", "conv_count"), [("[", 1), ("]", 3)])
def test_changing_the_depth_keeps_the_global_pooling(key, conv_count):
    scene = Scene.build("conv 2 | relu | conv 2 | relu | gap | dense 3", np.ones((12, 12)))
    keywords = [layer.keyword for layer in open_field_view(scene).press(key).scene.layers]
    assert keywords == ["conv", "relu"] * conv_count + ["gap", "dense"]


def test_two_3x3_kernels_show_path_counts_and_formula():
    app = open_stack("3x3 twice")
    assert "receptive field 5x5, center (24, 24)" in app.text
    assert "3 6 9 6 3" in app.normalized_text
    assert "3 + (3 - 1)*1 = 5" in app.press("tab").text


def test_holes_are_counted():
    assert "holes: 120 of 169" in open_stack("dilations 2, 2, 2").text
    assert "holes" not in open_stack("dilations 1, 2, 5").text


@pytest.mark.parametrize(
    ("key", "size"), [("]", 7), ("[", 3), ("e k", 6), ("e d", 7), ("Y e s enter y", 7), ("e a", 5)]
)
def test_layer_edits_update_the_receptive_field_size(key, size):
    assert f"receptive field {size}x{size}" in open_stack("3x3 twice").press(key).text


def test_averaging_runs_in_the_background_and_ends_near_a_gaussian():
    app = open_stack("ten layers").press("m p space space")
    assert "over 0 of 64 random weights (measuring...)" in app.text
    assert "center (24, 25)" in app.press("right").text
    assert "Pinned" in app.run_until_idle().text and "R2" not in app.text
    app.press("tab tab").run_until_idle()
    assert float(re.search(r"R2 (\S+)", app.text)[1]) > 0.95
    assert "pinned" in app.text


def test_dead_relu_shows_zero_gradient_message():
    scene = Scene.build("conv 1 | relu", np.ones((9, 9)), {1: {"bias": [-99]}})
    assert "The gradient is 0" in open_field_view(scene).run_until_idle().text


def test_huge_counts_are_marked_as_approximate():
    assert (
        "≈" in open_field_view(Scene.build("conv 1 k=5 pad=2 | " * 240, np.ones((9, 9)))).lines[3]
    )


def test_repeated_layer_copies_explicit_weights():
    scene = AppDriver("shapes").press("v v v Y ]").scene
    first, second = (n for n, layer in enumerate(scene.layers, 1) if layer.keyword == "conv")
    assert (scene.params(second)["weight"][:, :1] == scene.params(first)["weight"]).all()


def test_cursor_stays_centered_when_stride_shrinks_the_feature_map():
    assert "partly outside" not in open_stack("3x3 twice").press("e s enter").text


def test_field_opens_on_the_last_feature_map_without_charts():
    app = AppDriver("mnist-cnn", (120, 34)).press("do:view-field").run_until_idle()
    assert "receptive field 16x16" in app.text and "theoretical" not in app.text
    apply_view_state(app.controller.switcher, {"average": 0})  # a stored view that names no page
    assert "theoretical" in app.run_until_idle().text and "Paths, max 100" in app.text


def test_escape_stops_averaging():
    app = AppDriver("shapes").press("do:view-field do:average")
    assert "of 64 random inputs (measuring...)" in app.normalized_text
    text = app.press("escape").run_until_idle().normalized_text
    assert "Cancelled." in text and "for this input" in text
