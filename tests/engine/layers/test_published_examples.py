"""Expected values published in courses, books and bug reports."""

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene, parse_network
from convscope.engine.graph.network import Network

INPUT_3X3 = [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
KERNEL = {1: {"weight": [[0, 1], [2, 3]]}}


def infer_shapes(notation, *shape):
    return Network(parse_network(notation), shape).shapes


def test_lecture_feature_maps_and_pooled_output():
    _, feature_maps, pooled = presets.load_preset_scene("lecture").values
    assert feature_maps.tolist() == [
        [[3, -1, -3, -1], [-3, 1, 0, -3], [-3, -3, 0, 1], [3, -2, -2, -1]],
        [[-1, -1, -1, -1], [-1, -1, -2, 1], [-1, -1, -2, 1], [-1, 0, -4, 3]],
    ]
    assert pooled.tolist() == [[[3, 0], [3, 1]], [[-1, 1], [0, 3]]]


def test_lecture_max_pool_reports_four_way_tie():
    assert presets.load_preset_scene("lecture").terms(2, (1, 0, 0)).winners.all()


@pytest.mark.parametrize(
    ("network", "image", "expected"),
    [
        ("conv 1 k=2", INPUT_3X3, [[19, 25], [37, 43]]),
        ("conv 1 k=2 pad=1 stride=3x2", INPUT_3X3, [[0, 8], [6, 8]]),
        ("convt 1 k=2", [[0, 1], [2, 3]], [[0, 0, 1], [0, 4, 6], [4, 12, 9]]),
        ("conv 1 k=2 flip=yes", INPUT_3X3, [[0 * 3 + 1 * 2 + 3 * 1, 11], [23, 29]]),
    ],
)
def test_outputs_match_dive_into_deep_learning(network, image, expected):
    assert Scene.build(network, image, KERNEL).output.tolist() == [expected]


@pytest.mark.parametrize(
    ("network", "size", "expected"),
    [
        ("maxpool 2", 25, 12),
        ("maxpool 2 ceil=yes", 25, 13),
        ("maxpool 1 stride=2 ceil=yes", 32, 16),
        ("maxpool 3 ceil=yes", 2, 1),
        ("conv 1 k=7 stride=2 pad=same", 224, 112),
        ("conv 1 k=3 stride=2 pad=1 | convt 1 k=3 stride=2 pad=1", 64, 63),
        ("conv 1 k=3 stride=2 pad=1 | convt 1 k=3 stride=2 pad=1 outpad=1", 64, 64),
    ],
)
def test_output_size_edge_cases(network, size, expected):
    assert infer_shapes(network, 1, size, size)[-1] == (1, expected, expected)


def test_max_pool_ignores_last_row_and_column_of_odd_input():
    scene = Scene.build("maxpool 2", np.ones((25, 25)))
    assert scene.feeds(0, (0, 24, 3)) == scene.feeds(0, (0, 3, 24)) == []
    assert scene.feeds(0, (0, 23, 23)) == [(0, 11, 11)]


def test_same_padding_puts_extra_element_last():
    rows = parse_network("conv 1 k=7 stride=2 pad=same")[0].get_window((1, 224, 224)).rows
    assert (rows.pad_before, rows.pad_after) == (2, 3)


def test_max_pool_never_selects_padding():
    assert (Scene.build("maxpool 3 stride=1 pad=1", np.full((3, 3), -5)).output == -5).all()


@pytest.mark.parametrize(("countpad", "divisor"), [("yes", 9), ("no", 4)])
def test_countpad_sets_corner_divisor(countpad, divisor):
    scene = Scene.build(f"avgpool 3 pad=1 countpad={countpad}", [[1, 2], [3, 4]])
    assert scene.output.item() == 10 / divisor
    assert scene.terms(1, (0, 0, 0)).divisor == divisor


def test_parameter_count_of_32_filters_on_rgb():
    assert Network(parse_network("conv 32 k=3"), (3, 9, 9)).parameter_count == 896


def test_kernel_larger_than_feature_map_reports_layer_and_shapes():
    block = "conv 1 k=3 | maxpool 2 | "
    assert [shape[1] for shape in infer_shapes(block * 3, 1, 28, 28)[1:]] == [26, 13, 11, 5, 3, 1]
    with pytest.raises(ConvscopeError, match=r"Layer 7 \(conv4: conv 1 k=3\).*1x3x3 -> 1x1x1"):
        infer_shapes(block * 4, 1, 28, 28)


@pytest.mark.parametrize(("size", "length"), [(32, 400), (28, 256)])
def test_lenet_flattened_length(size, length):
    network = "conv 6 k=5 | avgpool 2 | conv 16 k=5 | avgpool 2 | flatten"
    assert infer_shapes(network, 1, size, size)[-1] == (length,)
