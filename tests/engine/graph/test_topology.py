"""Parse, edit and repair networks with named layers, skip connections and merges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convscope import presets
from convscope.engine import ConvscopeError, Scene, format_network, parse_network
from convscope.engine.analysis.receptive_field import (
    compute_receptive_field,
    compute_receptive_field_geometries,
    find_center_element,
    find_last_feature_map,
)
from convscope.engine.analysis.repair import suggest_repair
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import ReLU
from convscope.presets.registry import build_preset_network
from tests.support.networks import graph_strategy


def build_network(notation, shape=(2, 8, 8)):
    return Network(parse_network(notation), shape)


def test_repeated_name_resolves_to_latest_layer():
    input_indices = build_network(
        "relu as x | tanh | add x as x | from input tanh | mul x input"
    ).input_indices
    assert input_indices == ((), (0,), (1,), (2, 1), (0,), (4, 3, 0))


@pytest.mark.parametrize(
    ("notation", "message"),
    [
        ("relu | add x", "no earlier layer is named 'x'"),
        ("relu | from input tanh", "Layer 1 .* output is unused"),
        ("relu | add", "should be written like"),
        ("relu as input", "name of the network's input"),
        ("relu as a-b", "cannot be a name"),
        ("from x", "should be written like"),
        ("dropout 2", "from 0 to 1"),
        ("upsample 2 corners=yes", "needs mode=bilinear"),
        (
            "conv 4 stride=2 | add input",
            "Shapes up to conv1: 2x8x8 -> 4x3x3. Shapes up to input: 2x8x8",
        ),
    ],
)
def test_invalid_graph_raises_descriptive_error(notation, message):
    with pytest.raises(ConvscopeError, match=message):
        build_network(notation)


@pytest.mark.parametrize(
    ("notation", "hint"),
    [
        ("conv 2 | relu | conv 2 | add input", "pad=same"),
        ("conv 4 stride=2 pad=1 | add input", "conv 4 k=1 stride=2"),
        ("relu as x | maxpool 2 | concat x", "upsample 2"),
        ("relu as x | gap | dense 3 | mul x", "conv 2 k=1"),
        ("conv 3 k=2 stride=3 as x | maxpool 2 | concat x input", "adaptivepool"),
    ],
)
def test_merge_shape_mismatch_gets_valid_repair(notation, hint):
    with pytest.raises(ShapeMismatchError) as exception_info:
        build_network(notation)
    fix = suggest_repair(exception_info.value)
    assert hint in fix.description
    assert Network(fix.layers, (2, 8, 8)).shapes


@given(graph_strategy(), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9))
def test_any_graph_can_be_repaired_for_any_input_shape(scene, channels, height, width):
    try:
        Network(scene.layers, (channels, height, width))
    except ShapeMismatchError as mismatch:
        assert Network(suggest_repair(mismatch).layers, (channels, height, width)).shapes
    except LayerError as error:
        assert "is tied to" in error.reason


@given(graph_strategy())
def test_notation_and_graph_edits_preserve_edges(scene):
    assert parse_network(format_network(scene.layers)) == scene.layers
    for layer_index in range(len(scene.layers) + 1):
        graph = MutableGraph(scene.layers)
        new_node = graph.insert_after(graph.nodes[layer_index], ReLU())
        extended_graph = MutableGraph(graph.layers)
        extended_graph.remove(extended_graph.nodes[graph.get_layer_index(new_node)])
        assert (
            Network(extended_graph.layers, scene.input.shape).input_indices
            == scene.network.input_indices
        )


@pytest.mark.parametrize(
    ("name", "parameters", "field"),
    [
        ("resnet18", 11_689_512, 435),
        ("resnet50", 25_557_032, 427),
        ("mobilenetv3", 2_542_856, None),
    ],
)
def test_parameter_counts_and_receptive_fields_match_published_values(name, parameters, field):
    model = build_preset_network(name)
    assert (model.parameter_count, model.is_too_large) == (parameters, False)
    assert not field or compute_receptive_field_geometries(model)[
        find_last_feature_map(model)
    ].size == (
        field,
        field,
    )


def test_skip_connection_adds_paths_to_receptive_field():
    model = build_network("conv 1 pad=1 | conv 1 pad=1 | add input", (1, 9, 9))
    paths = compute_receptive_field(model, 3, (0, 4, 4)).path_counts[4, 2:7]
    assert paths.tolist() == [3, 6, 10, 6, 3]
    assert compute_receptive_field_geometries(model)[3].formula == "max(5, 1) = 5"


def test_path_counts_equal_gradient_with_unit_weights():
    notation = "conv 1 pad=1 as x | conv 1 stride=2 pad=1 | upsample 2 | add x input as x"
    scene = Scene.build(notation + " | conv 1 pad=2 dilation=2 | add x", np.ones((12, 12)))
    for layer_index, params in enumerate(scene.all_params, 1):
        scene = scene.with_params(
            layer_index, **{name: 0 * array + 1 for name, array in params.items()}
        )
    index = find_center_element(scene.network, 6)
    grad = np.zeros((1, 12, 12))
    grad[index] = 1
    paths = compute_receptive_field(scene.network, 6, index).path_counts
    assert paths.tolist() == scene.gradients(grad)[0]["input"][0].tolist()


def test_small_presets_match_manual_calculation():
    assert presets.load_preset_scene("residual").output[0, 1].tolist() == [0, 0, 0, 2, 0, 0]
    assert presets.load_preset_scene("inception").output[:, 1, 1].tolist() == [2, 3, 1, 1]
