import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.analysis.equivariance import (
    EquivarianceCheck,
    EquivarianceResult,
    SpatialTransform,
    compare_pooling_modes,
)

NOISE = np.random.default_rng(0).random((1, 24, 24))
CIRCULAR = "conv 2 pad=1 fill=circular | relu"


def test_spatial_transforms_match_numpy():
    assert (
        SpatialTransform(2, -3, wrap=True).apply(NOISE) == np.roll(NOISE, (2, -3), (1, 2))
    ).all()
    assert (SpatialTransform(degrees=90).apply(NOISE) == np.rot90(NOISE, -1, (1, 2))).all()
    assert (SpatialTransform(is_flipped=True).apply(NOISE) == NOISE[:, :, ::-1]).all()
    assert (
        SpatialTransform(scale=2).apply(NOISE) == NOISE[:, 6:18, 6:18].repeat(2, 1).repeat(2, 2)
    ).all()
    assert not SpatialTransform(column_shift=2).apply(NOISE)[:, :, :2].any()


@pytest.mark.parametrize(
    ("network", "move", "expected"),
    [
        ("conv 2", SpatialTransform(), EquivarianceResult.INPUT_UNCHANGED),
        (
            "conv 2 | relu | conv 2 pad=1 dilation=2",
            SpatialTransform(1, -2),
            EquivarianceResult.EQUAL_INSIDE,
        ),
        ("conv 2 pad=1", SpatialTransform(0, 3, wrap=True), EquivarianceResult.EQUAL_INSIDE),
        (CIRCULAR, SpatialTransform(5, 3, wrap=True), EquivarianceResult.EQUAL),
        ("conv 2", SpatialTransform(degrees=90), EquivarianceResult.DIFFERENT),
        ("conv 2", SpatialTransform(is_flipped=True), EquivarianceResult.DIFFERENT),
        ("conv 2", SpatialTransform(scale=2), EquivarianceResult.DIFFERENT),
        ("avgpool 3 stride=1", SpatialTransform(degrees=90), EquivarianceResult.EQUAL),
        ("conv 2 stride=2", SpatialTransform(0, 1), EquivarianceResult.DIFFERENT),
        ("conv 2 stride=2", SpatialTransform(0, 2), EquivarianceResult.EQUAL_INSIDE),
        ("conv 2 | maxpool 2 | maxpool 2", SpatialTransform(2, 0), EquivarianceResult.DIFFERENT),
        ("conv 2 | maxpool 2 | maxpool 2", SpatialTransform(4, 0), EquivarianceResult.EQUAL_INSIDE),
        ("conv 2 | convt 2 stride=2", SpatialTransform(1, 1), EquivarianceResult.EQUAL_INSIDE),
        ("conv 2", SpatialTransform(0, 22), EquivarianceResult.ALL_BORDER),
        ("local 2", SpatialTransform(0, 1), EquivarianceResult.DIFFERENT),
        (
            f"{CIRCULAR} | gap | dense 3",
            SpatialTransform(5, 3, wrap=True),
            EquivarianceResult.INVARIANT,
        ),
        (f"{CIRCULAR} | dense 3", SpatialTransform(5, 3, wrap=True), EquivarianceResult.DIFFERENT),
    ],
)
def test_equivariance_result_for_network_and_transform(network, move, expected):
    scene = Scene.build(network, NOISE)
    check = EquivarianceCheck(scene, len(scene.layers), move)
    assert check.result is expected
    assert (check.equivariance_error > 0) == (expected is EquivarianceResult.DIFFERENT)
    assert (check.invariance_error == 0) == (
        expected in (EquivarianceResult.INPUT_UNCHANGED, EquivarianceResult.INVARIANT)
    )


@pytest.mark.parametrize(("right", "changed"), [(1, 0), (2, 2)])
def test_pooling_is_invariant_only_to_shifts_within_a_window(right, changed):
    original = np.ones((1, 4, 4))
    original[0, 0, 0] = 9
    results = compare_pooling_modes(
        original, SpatialTransform(0, right, wrap=True).apply(original), (2, 2), None
    )
    assert [pooled.changed_mask.sum() for pooled in results] == [changed] * 3
    assert [pooled.output.max() for pooled in results] == pytest.approx([9, 12 / 4, 9 ** (1 / 4)])


@pytest.mark.parametrize(("bias", "dot"), [(2e9, 1), (2e9, 0.001), (1e15, 1)])
def test_large_bias_does_not_cause_false_invariance(bias, dot):
    weights = {1: {"weight": [[1]], "bias": [bias]}}
    scene = Scene.build("conv 1 k=1", dot * (NOISE[0, 9, 9] == NOISE), weights)
    assert (
        EquivarianceCheck(scene, 1, SpatialTransform(column_shift=1, wrap=True)).result
        is EquivarianceResult.EQUAL
    )
