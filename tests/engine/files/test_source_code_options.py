"""Pasted code in `Scene.build` and in the command line's options."""

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.networks import load_network
from convscope.engine.loading.request import SceneRequest
from convscope.presets.registry import get_registry


def test_scene_keeps_the_factor_of_rescaling():
    scene = Scene.build("Sequential([Rescaling(0.5, 1)])", [[2, 4]])
    assert scene.output.tolist() == [[[2, 3]]]
    assert scene.with_layers("Sequential([Rescaling(2)])").output.tolist() == [[[4, 8]]]


def test_summary_reports_notes():
    notes = []
    source = "Sequential([Input((16, 16, 1)), RandomFlip(), Rescaling(1 / 255), Conv2D(4, 3)])"
    assert load_network(get_registry(), SceneRequest(source), notes.append).parameter_count == 40
    assert notes == ["RandomFlip is left out: it is the identity outside training."]


def test_weights_for_keras_code_are_read_channels_last():
    safetensors = pytest.importorskip("safetensors.numpy")
    rng = np.random.default_rng(0)
    image = rng.random((2, 5, 6))
    weight = rng.normal(size=(4, 60))
    np.save("x.npy", image)
    safetensors.save_file({"head.weight": weight}, "w.safetensors")
    source = "Sequential([Rescaling(0.5), Flatten(), Dense(4, use_bias=False, name='head')])"
    scene = load_scene(
        get_registry(), SceneRequest("x.npy", net=source, weights="w.safetensors"), print
    )
    np.testing.assert_allclose(scene.output, weight @ np.moveaxis(image / 2, 0, -1).ravel())
