"""Layers without parameters, and tied layers, in the views."""

import numpy as np
import pytest

from convscope.engine import Scene
from tests.support.app_driver import AppDriver


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ("clip min=-1 max=2", "min(max(-1, 5), 2) = 2"),
        ("select 1,0", "select1[1, 0, 0] = x[0, 0, 0] = 5"),
        ("detach", "only the gradient is stopped"),
        ("dropout2d 0.5", "only training drops channels"),
        ("gmp", "max(5, 6) = 6"),
        ("channelmax", "x[:, 0, 0].max() = max(5, 7) = 7"),
        ("instancenorm", "(5 - 5.5) / sqrt(0.25 + 1e-5)"),
        ("crop 0,1,0,0", "crop1[0, 0, 0] = x[0, 0, 1] = 6"),
    ],
)
def test_layer_view_shows_the_arithmetic(network, expected):
    assert expected in AppDriver(Scene.build(network, [[[5, 6]], [[7, 8]]])).normalized_text


def test_tied_layer_names_the_owner_of_its_parameters():
    scene = Scene.build("conv 1 pad=1 as a | conv 1 pad=1 tie=a", np.eye(4))
    assert "0 (tied weights count in a)" in AppDriver(scene, (160, 48)).press("y").normalized_text
