import numpy as np
import pytest

from convscope.engine import Scene
from tests.support.app_driver import AppDriver


def open_shift_view(scene):
    return AppDriver(scene).press("v v v v")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", "Shift the image with the arrows."),
        ("L", "The same: equivariant."),
        ("e w enter L", "Equivariant, except at the border."),
        ("e t enter", "Different: not equivariant."),
        ("e m enter", "Different: not equivariant."),
        ("e s enter", "Different: not equivariant."),
        ("y right", "of the jump, 2."),
        ("y right right", "The same: equivariant."),
        ("N ctrl+u c o n v 2 | g a p enter y right", "Unchanged: invariant."),
    ],
)
def test_equivariance_result_for_each_transform(keys, expected):
    app = AppDriver("shapes", (160, 48)).press("v v v v " + keys)
    assert expected in app.normalized_text


def test_transform_keeps_the_scene_and_completes_the_sweep():
    app = open_shift_view("lecture")
    scene = app.scene
    assert "measuring" in app.press("right e t enter").text
    assert "measuring" not in app.run_until_idle().text and app.scene is scene


def test_pooling_is_invariant_only_within_a_window():
    app = open_shift_view("pooling").press("m b right")
    assert app.text.count("invariant") == 3 and "1.732" in app.text
    assert app.press("right").text.count("2 of 4 changed") == 3


def test_negative_input_shows_geometric_pooling_message():
    app = open_shift_view("pooling").press("tab right").type("-3")
    assert app.scene.input[0, 0, 1] == -3
    assert "negative" in app.text and "2.75" in app.text


@pytest.mark.parametrize("size", [(80, 24), (70, 16)])
def test_sweep_results_are_drawn_on_completion(size):
    app = AppDriver("shapes", size).press("v v v v y").run_until_idle()
    x, y = app.find_text("Change")
    assert len(np.unique(app.canvas.styles[y + 1 : y + 4, x : x + 5])) > 4


def test_transform_that_changes_no_pixel_is_inconclusive():
    assert "invariant" not in open_shift_view("pooling").press("m b").text
    app = AppDriver(Scene.build("conv 1 k=2", np.eye(5))).press("V V V V e t enter e t enter")
    assert "T leaves the image" in app.normalized_text
    assert "invariant" not in app.normalized_text and "changed by" not in app.normalized_text
