"""Summaries, shape repairs, dependency masks and layer conversions."""

from math import prod

import numpy as np
import pytest
from hypothesis import given

from convscope import presets
from convscope.engine import Scene, parse_network
from convscope.engine.analysis import conversions, neurons
from convscope.engine.analysis.dependencies import create_dependency_task
from convscope.engine.analysis.repair import suggest_repair
from convscope.engine.analysis.summary import find_classifier_head, summarize_network
from convscope.engine.core.arrays import as_3d, as_chw
from convscope.engine.graph.loss import compute_loss, compute_probabilities
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers import Dense
from tests.support.networks import graph_strategy, scene_strategy

WEIGHTED_LAYER_TYPES = ["conv", "convt", "local", "dense"]


def build_network(notation, *shape):
    return Network(parse_network(notation), shape)


@pytest.mark.parametrize(
    ("name", "count"),
    [("lenet5", 61_706), ("alexnet", 61_100_840), ("vgg16", 138_357_544), ("allcnn-c", 1_369_738)],
)
def test_published_parameter_counts(name, count):
    assert presets.build_preset_network(name).parameter_count == count


def test_vgg16_receptive_field_and_mac_count():
    rows = summarize_network(presets.build_preset_network("vgg16"))
    geometry = [row.receptive_field for row in rows if row.layer.keyword == "maxpool"][-1]
    assert (geometry.size, geometry.jump) == ((212, 212), (32, 32))
    assert rows[-1].receptive_field.size == (212 + 6 * 32,) * 2
    assert sum(row.mac_count for row in rows) == 15_470_264_320


def test_dense_weight_count_and_global_pooling_saving():
    assert summarize_network(build_network("dense 100", 3, 300, 300))[0].dense_weights == 27_000_000
    flat, pooled = (
        build_network("flatten | dense 10", 8, 5, 5),
        build_network("gap | dense 10", 8, 5, 5),
    )
    saving = flat.parameter_count - pooled.parameter_count
    assert (
        find_classifier_head(flat).saved_weights
        == find_classifier_head(pooled).saved_weights
        == saving
    )


@pytest.mark.parametrize(
    ("notation", "layer_index", "hint"),
    [
        ("conv 1 | maxpool 2 | " * 4, 7, "change conv4 to `conv 1 k=3 pad=same`"),
        ("conv 3 groups=2", 1, "`conv 3 k=3`"),
        ("relu | reshape 3x3x3", 2, "remove reshape1"),
        ("conv 4 k=1 | reshape 1x28x28", 2, "`reshape 4x28x28`"),
        ("geopool 40", 1, "`geopool 28 "),
    ],
)
def test_shape_mismatch_names_layer_and_has_valid_repair(notation, layer_index, hint):
    with pytest.raises(ShapeMismatchError) as raised:
        build_network(notation, 1, 28, 28)
    fix = suggest_repair(raised.value)
    assert raised.value.layer_index == layer_index
    assert hint in fix.description.replace("`.", " ") + fix.description
    assert Network(fix.layers, (1, 28, 28)).shapes


LINEAR_LAYER_TYPES = [
    *WEIGHTED_LAYER_TYPES,
    "avgpool",
    "gap",
    "flatten",
    "reshape",
    "batchnorm",
    "upsample",
    "pad",
]


@given(
    scene_strategy(4, LINEAR_LAYER_TYPES)
    | graph_strategy(LINEAR_LAYER_TYPES).filter(lambda scene: "mul" not in scene.notation)
)
def test_dependency_masks_match_perturbation_and_gradient(scene):
    element = tuple(size // 2 for size in scene.input.shape)
    perturbed = scene.input.copy()
    perturbed[element] += 1
    after = scene.with_input(perturbed).values
    for mask, old, new in zip(
        create_dependency_task(scene.network, 0, element).wait(), scene.values, after, strict=True
    ):
        assert (mask == as_chw(abs(new - old) > 1e-12)).all()
    grad = np.zeros(scene.output.shape)
    grad.flat[0] = 1
    reached = scene.gradients(grad)[0]["input"] != 0
    assert (
        create_dependency_task(scene.network, len(scene.layers), (0, 0, 0)).wait()[0] == reached
    ).all()


def assert_same_output(before, after):
    np.testing.assert_allclose(after.output.ravel(), before.output.ravel(), atol=1e-10)


@given(scene_strategy(3, ["conv", "convt", "local", "tanh", "maxpool"]))
def test_conv_to_dense_preserves_output(scene):
    for layer_index, layer in enumerate(scene.layers, 1):
        if layer.keyword in WEIGHTED_LAYER_TYPES and prod(scene.values[layer_index].shape) < 400:
            converted = conversions.convert_to_dense(scene, layer_index)
            assert isinstance(converted.layer(layer_index), Dense)
            assert converted.output.shape == scene.output.shape
            assert_same_output(scene, converted)


@given(
    scene_strategy(6, ["conv", "dense", "dense", "flatten", "relu", "gap", "softmax", "reshape"])
)
def test_dense_to_conv_conversions_preserve_output(scene):
    for layer_index, layer in enumerate(scene.layers, 1):
        if isinstance(layer, Dense):
            for convert in (
                conversions.convert_to_1x1_conv,
                conversions.convert_to_fully_convolutional,
            ):
                converted = convert(scene, layer_index)
                assert converted.notation.count("dense") < scene.notation.count("dense")
                assert_same_output(scene, converted)


def test_fully_convolutional_network_outputs_logit_map():
    lenet, image = presets.load_preset_scene("lenet5"), presets.picture("camera")[:, :48, :48]
    converted = conversions.convert_to_fully_convolutional(lenet, 8)
    assert "flatten" not in converted.notation and "dense" not in converted.notation
    logits = converted.with_input(image).output
    assert logits.shape == (10, 5, 5)
    np.testing.assert_allclose(logits[:, 1, 2], lenet.with_input(image[:, 4:36, 8:40]).output)


@given(scene_strategy(1, WEIGHTED_LAYER_TYPES))
def test_neuron_reproduces_output_and_indexes_kernel(scene):
    layer, shape = scene.layer(1), scene.input.shape
    element = tuple(size - 1 for size in as_3d(scene.output.shape))
    neuron = neurons.build_neuron(scene, 1, element)
    product = neuron.to_matrix_row(scene.input.size) @ scene.input.ravel() + neuron.bias
    assert product == pytest.approx(as_chw(scene.output)[element], abs=1e-12)
    assert (
        layer.get_kernel(scene.params(1)["weight"], element, shape).flat[neuron.kernel_indices]
        == neuron.weights
    ).all()


def test_connection_costs_match_dense_local_and_conv():
    shape = (3, 9, 9)
    layers = parse_network("dense 196 | local 4 | conv 4")
    expected = [(layer.count_macs(shape), layer.count_parameters(shape)) for layer in layers]
    assert list(neurons.compare_connection_costs(layers[2], shape)) == expected


def test_cross_entropy_is_stable_for_large_logits():
    logits = np.array([[0.0, 0.0], [np.log(3), 2000]])
    losses, _gradient = compute_loss(TaskType.CLASSIFICATION, logits, np.array([0, 0]))
    probabilities = compute_probabilities(TaskType.CLASSIFICATION, logits)
    assert losses == pytest.approx([np.log(4), 2000])
    assert probabilities[:, 0] == pytest.approx([0.25, 0.75])


def test_input_size_is_fixed_only_by_dense_layer_on_feature_map():
    assert presets.build_preset_network("lenet5").has_fixed_size
    assert not presets.build_preset_network("allcnn-c").has_fixed_size
    assert not Scene.build("conv 1 | gap | dense 3", np.ones((5, 5))).network.has_fixed_size
