"""Tied weights count once, and stay tied through edits, undo, training and files."""

from dataclasses import replace

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.analysis.summary import summarize_network
from convscope.engine.files.scene_file import format_scene, parse_scene
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.history import History
from convscope.engine.interop.onnx_writer import build_onnx_model, serialize_onnx
from convscope.engine.layers import ReLU, requires_format_3
from convscope.engine.training.model import TrainableNetwork

NETWORK = "conv 4 | conv 4 pad=1 as a | tanh | conv 4 pad=1 tie=a | tanh | conv 4 pad=1 tie=a"
IMAGE = np.random.default_rng(0).normal(size=(1, 6, 6))


@pytest.fixture
def scene():
    return Scene.build(NETWORK, IMAGE)


def test_tied_weights_count_once(scene):
    assert scene.network.parameter_count == 188
    assert [row.parameter_count for row in summarize_network(scene.network)] == [
        40,
        148,
        0,
        0,
        0,
        0,
    ]
    assert requires_format_3(scene.layers)
    assert not requires_format_3(scene.layers[:3])


def test_setting_a_tied_array_sets_it_in_every_layer_and_can_be_undone(scene):
    history = History(scene)
    history.push(scene.with_params(4, bias=[1, 2, 3, 4]))
    assert [history.scene.params(layer_index)["bias"].tolist() for layer_index in (2, 4, 6)] == [
        [1, 2, 3, 4]
    ] * 3
    reopened = parse_scene(format_scene(history.scene), presets.picture)
    assert reopened.is_equal_to(history.scene)
    assert list(reopened.arrays) == ["input", "2.bias"]
    history.undo()
    assert history.scene.params(6)["bias"].tolist() == [0] * 4


def test_removing_the_owner_transfers_its_arrays(scene):
    edited = scene.spliced("a", 1)
    assert (
        edited.notation
        == "conv 4 k=3 | tanh | conv 4 k=3 pad=1 as x | tanh | conv 4 k=3 pad=1 tie=x"
    )
    assert np.array_equal(edited.params(5)["weight"], scene.params(2)["weight"])


def test_inserting_a_layer_or_untying_keeps_the_values(scene):
    assert np.array_equal(
        scene.spliced(2, 0, ReLU()).params(7)["weight"], scene.params(2)["weight"]
    )
    untied = scene.with_layer(4, replace(scene.layer(4), tie=()))
    assert untied.network.parameter_count == 188 + 148
    assert np.array_equal(untied.output, scene.output)


def test_removing_the_owners_bias_leaves_the_other_biases_tied(scene):
    edited = scene.with_layer(2, scene.layer(2).with_settings(bias=False))
    assert edited.network.owners[4] == {"weight": 2}
    assert edited.network.owners[6] == {"weight": 2, "bias": 4}


def test_repeated_layers_are_tied_only_to_each_other(scene):
    graph = MutableGraph(scene.layers)
    graph.duplicate_layers(range(2, 7))
    assert (
        scene.with_layers(graph.layers, graph.original_indices).network.parameter_count == 188 + 148
    )


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("conv 1 tie=a", "no earlier layer is named 'a'"),
        ("relu as a | conv 1 tie=a", "do not both have 'weight'"),
        ("conv 1 bias=no as a | conv 1 tie=a", "do not both have 'bias'"),
        ("conv 1 as a | conv 1 k=2 tie=a", "weight must be 1x1x2x2, .* which is 1x1x3x3"),
        ("conv 1 as a | conv 1 tie=a,a:bias", "tie cannot be 'a,a:bias'"),
    ],
)
def test_invalid_tie_is_rejected(network, message):
    with pytest.raises(ConvscopeError, match=message):
        Scene.build(network, IMAGE)


def test_conflicting_tied_values_are_rejected():
    with pytest.raises(ConvscopeError, match="bias is given twice"):
        Scene.build(NETWORK, IMAGE, {"a": {"bias": [1] * 4}, 4: {"bias": [2] * 4}})


def test_freezing_one_tied_layer_freezes_the_array():
    model = TrainableNetwork(Scene.build(f"{NETWORK} | gap", IMAGE), frozen_layers={4})
    assert model.frozen_mask.tolist() == [False] * 40 + [True] * 148


def test_exports_store_a_tied_array_once(scene):
    pytest.importorskip("onnx")
    names = [tensor.name for tensor in build_onnx_model(scene)[0].graph.initializer]
    assert names == ["weight_1", "bias_1", "weight_2", "bias_2"]


@pytest.mark.parametrize(
    "network",
    [
        "conv 2 | conv 2 as a | conv 2 k=3 pad=1 flip=yes tie=a",
        "conv 2 | conv 2 k=1 as a | gap | dense 2 tie=a",
        "conv 2 bias=no as a | convt 1 tie=a:weight",
    ],
)
def test_layers_of_different_types_or_flips_can_be_tied(network):
    onnxruntime = pytest.importorskip("onnxruntime")
    scene = Scene.build(network, IMAGE)
    session = onnxruntime.InferenceSession(serialize_onnx(scene))
    (output,) = session.run(None, {"input": IMAGE[None].astype(np.float32)})
    np.testing.assert_allclose(output[0], scene.output, atol=1e-5)
