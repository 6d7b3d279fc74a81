import numpy as np

from tests.support.app_driver import AppDriver


def open_wiring_view(scene="lecture"):
    return AppDriver(scene).press("v v")


def test_shared_weights_keep_their_tags_as_the_window_moves():
    app, styles = open_wiring_view(), []
    for keys, column in (("", 0), ("right", 1)):
        _x, y = app.press(keys).find_text("flattened input")
        letters = app.lines[y + 2]
        assert letters.split() == list("abcdefghi")
        assert [letters.index(c) // 2 - 1 for c in "adg"] == [column, 6 + column, 12 + column]
        styles.append([app.canvas.styles[y + 2, letters.index(c)] for c in "abcdefghi"])
    assert styles[0] == styles[1] and len(set(styles[0])) == 9
    assert app.read_grid("Input", 1, 25) == ["1 a 0 b 0 c 0 0 1"]


def test_costs_of_full_local_and_shared_connectivity():
    app = open_wiring_view()
    assert "fully connected 1,152 1,152 locally connected 288 288" in app.normalized_text
    assert "shared: a convolution 288 18" in app.normalized_text
    assert "the sum of 36 products = 3" in app.press("space").text
    assert "9 in this neuron's receptive field" in app.press("space").text
    assert "+" not in app.text  # a marked window must not read as a sum


def test_sparse_weight_matrix_reproduces_the_feature_map():
    app = open_wiring_view().press("z")
    assert "·abc···def···ghi····················" in app.text
    assert "equals the output y in all 16 rows" in app.text


def test_conversions_preserve_the_output():
    app = open_wiring_view()
    output = app.scene.output
    assert app.press("m c enter").scene.notation == "dense 32 bias=no | reshape 2x4x4 | maxpool 2"
    assert "Largest change in the output: 0." in app.normalized_text
    assert app.press("m c enter").scene.notation.startswith("conv 32 k=6 bias=no")
    assert np.array_equal(app.scene.output, output)


def test_fully_convolutional_lenet_accepts_a_larger_image():
    app = open_wiring_view("lenet5").press("y y y m c enter m i").type("64")
    assert app.scene.output.shape == (10, 9, 9)


def test_layer_without_weights_shows_a_message():
    assert "has no weights" in open_wiring_view("pooling").text
