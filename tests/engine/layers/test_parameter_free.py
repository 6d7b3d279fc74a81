"""Clip, detach, channel dropout and channel selection."""

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene
from convscope.engine.layers import Dropout2d
from convscope.engine.layers.base import BatchShard
from convscope.engine.layers.indices import format_indices, parse_indices
from convscope.engine.ops.buffers import Buffers
from convscope.engine.training.model import TrainableNetwork


@pytest.mark.parametrize(
    "bounds",
    [{"min": -1}, {"max": 2}, {"min": -1, "max": 2}, {"min": 2, "max": 2}, {"min": 2, "max": -1}],
)
def test_clip_matches_clamp_at_its_bounds(bounds):
    torch = pytest.importorskip("torch")
    x = torch.tensor([[[-2.0, -1, 0, 2, 3]]], requires_grad=True)
    scene = Scene.build("clip " + " ".join(f"{name}={bound}" for name, bound in bounds.items()), x)
    expected = x.clamp(**bounds)
    expected.sum().backward()
    assert scene.output.tolist() == expected.tolist()
    assert scene.gradients()[0]["input"].tolist() == x.grad.tolist()


def test_layers_before_detach_get_no_gradient_and_no_weight_decay():
    scene = Scene.build("conv 1 k=1 | detach | dense 2", [[1.0]])
    assert scene.gradients()[0]["input"].item() == scene.gradients()[1]["weight"].item() == 0
    assert TrainableNetwork(scene).frozen_mask.tolist() == [True] * 2 + [False] * 4


def test_dropout2d_drops_whole_channels():
    layer = Dropout2d(0.5).to_train_mode(BatchShard((0,), 8))
    y = layer.forward([np.ones((16, 3, 3, 8))], {}, Buffers())
    assert (y == y[:, :1, :1]).all()
    assert set(y.ravel()) == {0, 2}
    assert (y != y[..., :1]).any()


@pytest.mark.parametrize(
    ("text", "indices"),
    [
        ("0:4,7", (0, 1, 2, 3, 7)),
        ("6:-1:-2", (6, 4, 2, 0)),
        ("5*3", (5, 5, 5)),
        ("0:3&3:6", (0, 3, 1, 4, 2, 5)),
    ],
)
def test_index_notation(text, indices):
    assert parse_indices(text) == indices
    assert format_indices(indices) == text


def test_random_indices_round_trip():
    generator = np.random.default_rng(0)
    for _ in range(300):
        indices = tuple(generator.integers(0, 4, generator.integers(1, 9)).tolist())
        assert parse_indices(format_indices(indices)) == indices


@pytest.mark.parametrize("text", ["2", "-1", "1:1", "0:2:0", "0*0", "0:2&0", "0:99999999", "a"])
def test_invalid_indices_are_rejected(text):
    with pytest.raises(ConvscopeError, match=r"indices cannot be|index 2 is out of range"):
        Scene.build(f"select {text}", np.ones((2, 1, 1)))
