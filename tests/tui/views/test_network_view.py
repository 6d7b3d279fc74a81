import re
import tracemalloc

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.engine.core.number_format import format_equals, format_number
from convscope.tui.rendering.style import UNDERLINE
from tests.support.app_driver import AppDriver


def open_network_view(scene="lenet5", size=(160, 48)):
    return AppDriver(scene, size).press("v")


@pytest.mark.parametrize("size", [(80, 24), (120, 34), (200, 55)])
def test_every_layer_of_a_small_cnn_is_visible(size):
    app = open_network_view("mnist-cnn", size)
    stages = [title.split() for title in re.split("─*→", app.lines[1].replace("…", " "))]
    assert [stage[0] for stage in stages] == ["input", "conv1", "conv2", "fc1", "prediction"]
    assert re.findall(r"\d+x\d+x\d+", app.lines[2]) == ["1x28x28", "8x12x12", "32x4x4"]
    assert app.text.count("<1%") == 9 and "0 >99%" in app.text
    assert "e-" not in "".join(app.lines[:14]) and app.controller.switcher.cursor.value > 0


def test_mosaic_sorts_channels_by_energy():
    scene = Scene.build("conv 200 k=1", presets.picture("camera")[:, :64, :64])
    app = open_network_view(scene, (80, 24)).press("z")
    assert "largest norm first" in app.text
    energy = (scene.output**2).sum(axis=(1, 2))
    cursor = app.controller.switcher.cursor
    ranks = []
    for _ in range(3):
        app.press("c")
        ranks.append(np.count_nonzero(energy > energy[cursor.element_index[0]]))
    assert (np.diff(ranks) % 200 == 1).all()


@pytest.mark.parametrize("size", [(80, 24), (131, 37)])
def test_click_beside_a_tile_label_selects_that_channel(size):
    scene = Scene.build("conv 120 k=1", presets.picture("camera")[:, :33, :33])
    app = open_network_view(scene, size).press("z")
    left = app.find_text("120x33x33")[0]
    labels = [
        (match, y)
        for y in range(3, size[1] - 4)
        for match in re.finditer(r"(?<![+\d])\d+", app.lines[y])
        if match.start() >= left
    ]
    assert len(labels) >= 6
    for match, y in labels[:: len(labels) // 4]:
        app.send_pointer(match.end(), y + 1)
        assert app.controller.switcher.cursor.element_index[0] == int(match[0])


def test_batch_norm_and_its_input_show_their_statistics():
    scene = Scene.build("conv 1 k=1 | batchnorm", [[10, 30]], {1: {"weight": [[1]], "bias": [0]}})
    assert "untrained: y ≈ x" in open_network_view(scene).text
    text = open_network_view(scene.with_params(2, mean=[20], var=[100])).text
    assert re.search(r"mean 20, std 10 .*mean 0\.000, std 1\.000", text)


def test_trace_highlights_upstream_and_downstream():
    app = open_network_view("lecture", (80, 24)).press("y")
    # the window's rows, and the pooled element
    assert "".join(app.marked_lines[3:12]).count("[") == 3 + 1
    assert "connected" not in app.press("m t").text


def test_enter_opens_the_element_in_layer_view_and_b_returns():
    app = open_network_view(size=(80, 24)).press("m g").type("4,2,1,1").press("right enter")
    assert "conv2[1, 0, 1]" in app.text and "size: floor" in app.text
    assert "b back to Network" in app.text
    assert "conv2 -" in app.press("b").text


@pytest.mark.parametrize(
    ("layer_index", "expected"), [(7, "= index "), (8, "terms [0:"), (13, "/ sum(exp(logits")]
)
def test_flatten_dense_and_softmax_show_their_arithmetic(layer_index, expected):
    assert expected in open_network_view().press("y " * layer_index).normalized_text


def test_edit_highlights_changes_through_to_the_prediction():
    app = open_network_view().press("L J")
    previous_scene = app.scene
    app.type("-9")
    assert (previous_scene.output != app.scene.output).all() and " changed" in app.text
    assert (
        sum(word.endswith("%") for word in app.get_styled_words(lambda style: style & UNDERLINE))
        == 10
    )


def test_weight_is_editable_in_network_view():
    app = open_network_view("lecture").press("y c m w right").type("7")
    assert app.scene.params(1)["weight"][1, 0, 0, 1] == 7


def test_target_shows_one_hot_vector_and_loss():
    scene = Scene.build("dense 10 | softmax", np.eye(4))  # with a data set the line is shorter
    app = open_network_view(scene).press("m r").type("3")
    assert "one-hot [0 0 0 1 0 0 0 0 0 0]" in app.text
    assert f"≈ {format_number(-np.log(app.scene.output[3]))}" in app.text


def test_color_scaling_cycles_through_three_modes():
    app = open_network_view()
    assert len({app.press("m c").canvas.styles[4:30].tobytes() for _ in range(3)}) == 3


def test_many_layers_and_channels_scroll_with_the_cursor():
    scene = Scene.build("conv 64 k=1 | relu | " * 10, np.eye(12))
    app = open_network_view(scene, (80, 24)).press("m g").type("20,64,1,1")
    assert f"relu10[63, 0, 0] {format_equals(scene.output[63, 0, 0])}" in app.text
    assert re.match(r" input ·+→ conv8", app.lines[1])


def test_adding_moving_and_removing_layers_keeps_weights_and_can_be_undone():
    app = open_network_view()
    initial_scene = app.scene
    app.press("y a").type("tanh").press("m l")
    assert app.scene.notation.startswith("conv 6 k=5 | relu | tanh | maxpool 2")
    assert (app.scene.params(5)["weight"] == initial_scene.params(4)["weight"]).all()
    assert (app.press("m x").scene.output == initial_scene.output).all()
    assert app.press("u u u").scene.is_equal_to(initial_scene)


def test_shape_mismatch_offers_a_repair():
    app = open_network_view("lecture", (80, 24)).press("N end").type(" | conv 1")
    assert "Layer 3 (conv2: conv 1 k=3): its 3x3 window does not fit in the" in app.normalized_text
    assert "1x6x6 -> 2x4x4 -> 2x2x2" in app.normalized_text
    assert "maxpool 2 | conv 1" in app.press("n").text
    assert app.press("enter y").scene.notation.endswith("conv 1 k=3 pad=same")


def test_cost_table_updates_with_the_input_size():
    app = (
        open_network_view("lecture", (80, 24))
        .press("space N ctrl+u")
        .type("dense 100")
        .press("m i")
        .type("3x300x300")
    )
    assert "3*300*300 in * 100 out = 27,000,000 weights" in app.text
    assert "would save" not in app.text  # no pooling advice for the raw input
    app.press("N ctrl+u").type("conv 3 k=1 | dense 100")
    assert "pooling would save 26,999,700 weights" in app.text


def test_network_beyond_the_budget_opens_as_a_table_without_weights(monkeypatch):
    monkeypatch.setenv("CONVSCOPE_MEMORY", "500MB")
    presets.picture("chelsea")
    tracemalloc.start()
    app = AppDriver("vgg16").press("down " * 30)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "138,357,544" in app.text and "196 + (2 - 1)*16 = 212" in app.text
    assert peak_bytes < 20e6
    for keys in ("v", "v", "v", "v", "v v"):  # skip Data, which first asks for a data set
        assert "too large to run" in app.press(keys).normalized_text
