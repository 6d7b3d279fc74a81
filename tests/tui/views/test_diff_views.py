"""Network and Layer while the scene is compared with a second model."""

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.engine.loading.request import SceneRequest
from convscope.presets import open_scene
from tests.support.app_driver import AppDriver


def start_diff(a, b, **options):
    app = AppDriver(a, autosave=False, **options)
    app.controller.diff_actions.start_diff(b, SceneRequest("b.toml"))
    return app.draw()


def change_weight(scene, layer, index, value):
    weight = scene.params(layer)["weight"].copy()
    weight[index] = value
    return scene.with_params(layer, weight=weight)


def test_layer_gives_both_values_and_follows_an_input_edit():
    lecture = open_scene("lecture")
    app = start_diff(lecture, change_weight(lecture, "conv1", (0, 0, 1, 1), 3))
    assert "First divergence: conv1." in app.text
    assert "conv1.weight[0, 0, 1, 1]: A - B = 1 - 3 = -2" in app.text
    assert "conv1[0, 0, 0]: A - B = 3 - 5 = -2" in app.text
    app.controller.switcher.cursor.go_to_layer(0, (0, 1, 1))
    app.type("10")
    assert "conv1[0, 0, 0]: A - B = 12 - 32 = -20" in app.text
    assert "conv1[0, 0, 0]: A - B = 3 - 5 = -2" in app.press("do:undo").text


def test_diff_replaces_the_network_table_with_the_errors():
    lecture = open_scene("lecture")
    app = AppDriver(lecture, autosave=False).press("do:view-network do:table")
    scene_b = change_weight(lecture, "conv1", (0, 0, 1, 1), 3)
    app.controller.diff_actions.start_diff(scene_b, SceneRequest("b.toml"))
    assert "First divergence: conv1." in app.draw().text


def test_modes_cycle_and_only_the_weights_of_a_are_editable():
    lecture = open_scene("lecture")
    app = start_diff(lecture, change_weight(lecture, "conv1", (0, 0, 1, 1), 3))
    assert "A-B: Filter 1/2" in app.text
    assert "Only the weights of A" in app.press("do:previous-part 3").text
    app.press("do:diff").type("3")
    assert "B: Filter 1/2" in app.press("do:diff").text
    assert "A and B are equal" in app.text
    assert "B:" not in app.press("do:end-diff").text


def test_prompt_opens_a_file_and_network_marks_each_differing_layer(tmp_path):
    image = np.random.default_rng(0).random((1, 12, 12))
    a = Scene.build("conv 2 | tanh | conv 2 | tanh | conv 2 | gap | dense 3", image)
    b = change_weight(change_weight(a, "conv2", (1, 0, 0, 0), 5), "fc1", (2, 1), 5)
    write_scene(b, tmp_path / "b.toml")
    app = AppDriver(a, size=(160, 48), autosave=False)
    app.press("do:view-network do:diff").type(str(tmp_path / "b.toml"))
    error = abs(a.values["conv2"] - b.values["conv2"]).max()
    assert "!conv2" in app.text
    assert "!conv3" not in app.text
    assert f"conv2: {error:.3g}, cosine" in app.text
    assert "fc1[2]: A - B" in app.press("do:next-difference").text


def test_folded_layer_shows_folded_weights_and_names_its_tensor():
    a = Scene.build("conv 1 k=1 bias=no | batchnorm eps=1", [[1, 2]], {1: {"weight": [[3]]}})
    a = a.with_params("bn1", weight=[4], var=[3])
    b = Scene.build("conv 1 k=1", [[0, 0]], {1: {"weight": [[7]]}})
    app = start_diff(a, b)
    assert "bn1[0, 0, 1]: A - B = 12 - 14 = -2" in app.text
    app.press("do:previous-layer")
    assert "conv1.weight[0, 0, 0, 0] (folded): A - B = 6 - 7 = -1" in app.text
    assert "B has no tensor for conv1, so it is compared at bn1." in app.text


@pytest.mark.parametrize("view", ["layer", "network"])
def test_every_layer_draws_when_the_architectures_differ(view):
    a = open_scene("residual")
    app = start_diff(a, open_scene("lecture")).press(f"do:view-{view}")
    for _step in range(3):
        app.press("do:diff do:next-layer do:next-part")
    assert "conv1" in app.text


def test_resized_input_that_b_cannot_take_is_reported():
    a = Scene.build("conv 1 | gap", np.ones((4, 4)))
    app = start_diff(a, Scene.build("conv 1 | dense 1", np.ones((4, 4))))
    app.controller.switcher.view.apply_scene(a.with_input(np.ones((5, 5))))
    assert "A takes an input of 1x5x5, and B of 1x4x4" in app.draw().text
