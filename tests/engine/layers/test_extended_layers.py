"""What the random comparisons with PyTorch do not cover: precision, receptive fields, training."""

import math

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene
from convscope.engine.analysis.receptive_field import (
    compute_receptive_field,
    compute_receptive_field_geometries,
)
from convscope.engine.ops.normal_cdf import compute_normal_cdf
from tests.support.networks import randomize_weights


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-15), (np.float32, 2e-7)])
def test_normal_cdf_matches_erfc(dtype, tolerance):
    x = np.append(np.random.default_rng(0).uniform(-9, 9, 5000), [-1e30, -40, 0, 1e30]).astype(
        dtype
    )
    actual = compute_normal_cdf(x)
    assert actual.dtype == dtype
    expected = [math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
    assert np.isnan(compute_normal_cdf(np.array([np.nan], dtype)))


@pytest.mark.parametrize(
    ("network", "size"),
    [
        ("conv 4 | layernorm | conv 1", 5),
        ("conv 4 | groupnorm 2 | conv 1", 12),
        ("conv 4 | instancenorm", 12),
        ("conv 4 | pixelshuffle 2 | conv 1", 4),
        ("pixelunshuffle 2 | conv 1", 6),
        ("crop 1 stride=2 | conv 2 | channelmean", 5),
    ],
)
def test_receptive_field_is_where_the_gradient_is_nonzero(network, size):
    rng = np.random.default_rng(0)
    scene = randomize_weights(Scene.build(network, rng.normal(size=(1, 12, 12))), rng)
    upstream = np.zeros(scene.output.shape)
    upstream[0, 1, 1] = 1
    is_reached = scene.gradients(upstream)[0]["input"][0] != 0
    field = compute_receptive_field(scene.network, len(scene.layers), (0, 1, 1))
    assert np.array_equal(field.path_counts > 0, is_reached)
    assert field.size == compute_receptive_field_geometries(scene.network)[-1].size == (size, size)


def test_group_norm_of_a_large_image_is_not_tiled():
    image = np.arange(2 * 300 * 300).reshape(2, 300, 300)
    expected = (image - image.mean()) / image.std()
    np.testing.assert_allclose(Scene.build("groupnorm 1", image).output, expected)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("groupnorm 3", "num_groups=3 must divide the number of channels, 2"),
        ("gap | instancenorm", "one element per channel"),
        ("pixelshuffle 2", "a multiple of 4 channels"),
        ("pixelunshuffle 2", "must divide the height and width"),
        ("crop 2", "every row or column"),
        ("upsample 0.1", "turns the size 3 into 0"),
        ("pow 0.5", "undefined for -1"),
        ("relu | log", "undefined for 0"),
    ],
)
def test_invalid_layer_names_the_value(network, message):
    with pytest.raises(ConvscopeError, match=message):
        Scene.build(network, -np.ones((2, 3, 3))).output  # noqa: B018
