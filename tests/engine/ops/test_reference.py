"""Compare the optimized operations with their reference implementations."""

from statistics import geometric_mean, mean

import numpy as np
from hypothesis import given

from convscope.engine import Scene
from convscope.engine.ops import reference
from tests.support.networks import scene_strategy

NUMPY_PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def pad_input(scene, **pad_options):
    pad_widths = [
        (axis.pad_before, axis.trailing_padding)
        for axis in scene.layer(1).get_window(scene.input.shape).axes
    ]
    return np.pad(scene.input, [(0, 0), *pad_widths], **pad_options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_reference_convolution_matches_published_example():
    x, w = np.arange(9).reshape(1, 3, 3), np.arange(4).reshape(1, 1, 2, 2)
    assert reference.convolve(x, w, [0]).tolist() == [[[19, 25], [37, 43]]]


@given(scene_strategy(1, ["conv"]))
def test_conv_forward_matches_reference(scene):
    layer = scene.layer(1)
    params = scene.params(1)
    weight = params["weight"][:, :, ::-1, ::-1] if layer.flip else params["weight"]
    parts = (
        pad_input(scene, mode=NUMPY_PADDING_MODES[layer.fill]),
        weight,
        params.get("bias", np.zeros(len(weight))),
    )
    groups = zip(*(np.split(part, layer.groups) for part in parts), strict=True)
    expected = [reference.convolve(*group, layer.stride, layer.dilation) for group in groups]
    assert_close(scene.output, np.concatenate(expected))


@given(scene_strategy(1, ["conv"]))
def test_conv_gradients_match_reference(scene):
    layer = scene.layer(1).with_settings(pad=(0, 0, 0, 0), groups=1, flip=False, bias=True)
    scene = Scene.build([layer], pad_input(scene))
    dy = np.random.default_rng(0).normal(size=scene.output.shape)
    x, weight = scene.input, scene.params(1)["weight"]
    dx, dw, db = reference.convolve_backward(dy, x, weight, layer.stride, layer.dilation)
    input_grads, layer_grads = scene.gradients(dy)
    for actual, expected in (
        (input_grads["input"], dx),
        (layer_grads["weight"], dw),
        (layer_grads["bias"], db),
    ):
        assert_close(actual, expected)


@given(scene_strategy(1, ["maxpool"]))
def test_max_pool_and_gradient_match_reference_with_ties(scene):
    scene = scene.with_input(scene.input.round())
    layer = scene.layer(1)
    x = pad_input(scene, constant_values=-np.inf)
    geometry = (layer.size, layer.stride or layer.size, layer.dilation)
    assert_close(scene.output, reference.pool(max, x, *geometry))
    dy = scene.output + 0.5
    rows, columns = layer.get_window(scene.input.shape).axes
    dx = reference.max_pool_backward(dy, x, *geometry)[:, rows.input_slice, columns.input_slice]
    assert_close(scene.gradients(dy)[0]["input"], dx)


@given(scene_strategy(1, ["avgpool"]))
def test_mean_pooling_matches_reference(scene):
    size = scene.layer(1).size
    stride = scene.layer(1).stride or size
    settings = "{}x{} stride={}x{}".format(*size, *stride)
    x = abs(pad_input(scene)) + 1
    assert_close(
        Scene.build(f"geopool {settings}", x).output,
        reference.pool(geometric_mean, x, size, stride),
    )
    scene = Scene.build(f"avgpool {settings}", x)
    assert_close(scene.output, reference.pool(mean, x, size, stride))
    dx = reference.average_pool_backward(scene.output, x, size, stride)
    assert_close(scene.gradients(scene.output)[0]["input"], dx)
