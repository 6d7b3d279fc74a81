import numpy as np
import pytest
from hypothesis import assume, given

from convscope import presets
from convscope.engine import Scene, parse_network
from convscope.engine.analysis import effective_receptive_field
from convscope.engine.analysis.dependencies import create_dependency_task
from convscope.engine.analysis.receptive_field import (
    compute_receptive_field,
    compute_receptive_field_geometries,
    find_center_element,
)
from convscope.engine.graph.network import Network
from tests.support.networks import graph_strategy, scene_strategy

SLIDING = ["conv", "conv", "convt", "local", "avgpool", "maxpool", "relu"]


def compute_center_field(notation, size=31):
    network = Network(parse_network(notation), (1, size, size))
    last = len(network.layers)
    return compute_receptive_field(network, last, find_center_element(network, last))


def measure_gradient_magnitude(scenes, layer_index, element):
    measurement = effective_receptive_field.EffectiveFieldEstimate([(layer_index, element)])
    list(measurement.accumulate(scenes))
    return measurement.gradient_magnitudes[0]


@pytest.mark.parametrize(("depth", "counts"), [(2, [1, 2, 3, 2, 1]), (3, [1, 3, 6, 7, 6, 3, 1])])
def test_published_path_counts(depth, counts):
    field = compute_center_field("conv 5 | " * depth)
    assert field.path_counts[field.box_mask].tolist() == np.outer(counts, counts).ravel().tolist()


@pytest.mark.parametrize(
    ("stack", "size", "holes"),
    [("dilated-124", 15, 0), ("dilated-222", 13, 120), ("dilated-125", 17, 0)],
)
def test_dilated_stack_hole_count(stack, size, holes):
    field = compute_center_field(presets.get_catalog()["stacks"][stack]["network"])
    assert (field.size, field.hole_mask.sum()) == ((size, size), holes)


def test_counts_stay_exact_in_a_very_deep_stack():
    assert (
        compute_center_field("conv 1 k=5 pad=2 fill=circular | " * 250, 9).path_counts.sum()
        == 25**250
    )


@given(scene_strategy(4, SLIDING))
def test_path_counts_match_pytorch_gradient_with_unit_weights(scene):
    from tests.support import pytorch

    layers = []
    for layer in scene.layers:
        settings = {name: 1 for name in ("filters", "groups") if name in layer.settings}
        if layer.keyword in ("maxpool", "avgpool"):  # as a sum over the same window
            window = layer.get_window(scene.network.shapes[len(layers)])
            paddings = [
                (a.pad_before, a.padded_size - a.input_size - a.pad_before) for a in window.axes
            ]
            pad = (paddings[0][0], paddings[1][0], paddings[0][1], paddings[1][1])
            dilation = layer.settings.get("dilation", (1, 1))
            layer = parse_network("conv 1")[0].with_settings(
                k=layer.size, stride=layer.stride or layer.size, pad=pad, dilation=dilation
            )
        layers.append(layer.with_settings(**settings))
    ones = Scene.build(layers, np.ones(scene.input.shape[1:]))
    params = [
        {name: p * 0 + 1 for name, p in layer_params.items()}
        for layer_params in pytorch.convert_params_to_tensors(ones)
    ]
    x = pytorch.torch.tensor(ones.input[None], requires_grad=True)
    element = find_center_element(scene.network, len(layers))
    pytorch.forward(layers, x, params)[-1][0][element].backward()
    assert (
        compute_receptive_field(scene.network, len(layers), element).path_counts.tolist()
        == x.grad[0, 0].tolist()
    )


@given(scene_strategy(4) | graph_strategy())
def test_nonzero_path_counts_match_dependency_mask(scene):
    last = len(scene.layers)
    element = find_center_element(scene.network, last)
    field, reached = (
        compute_receptive_field(scene.network, last, element),
        create_dependency_task(scene.network, last, element).wait()[0].any(axis=0),
    )
    if "reshape" not in scene.notation and (
        scene.network.is_sequential or "flatten" not in scene.notation
    ):
        assert ((field.path_counts > 0) == reached).all()
    assert (field.path_counts > 0)[reached].all()
    if "fill" not in scene.notation:
        assert field.box_mask[reached].all()


@given(scene_strategy(3, ["conv", "convt", "avgpool"]))
def test_bounding_box_matches_gradient_support(small):
    layers = [
        layer.with_settings(pad=(1, 0, 0, 1)) if "k" in layer.settings else layer
        for layer in small.layers
    ]
    scene = Scene.build(layers, np.ones((len(small.input), 130, 130)))
    assume(not scene.network.is_too_large and scene.output.size < 300_000)
    last, element = len(layers), find_center_element(scene.network, len(layers))
    field, support = (
        compute_receptive_field(scene.network, last, element),
        measure_gradient_magnitude([scene], last, element) > 0,
    )
    assume(support.any() and field.box_mask.sum() == np.prod(field.size))
    rows, columns = np.nonzero(support)
    assert (field.rows, field.columns) == (
        range(min(rows), max(rows) + 1),
        range(min(columns), max(columns) + 1),
    )
    if "convt" not in scene.notation:
        assert compute_receptive_field_geometries(scene.network)[last].size == field.size


def test_receptive_field_may_exceed_image():
    field = compute_center_field("conv 1 k=3x5 pad=same | " * 3, 4)
    assert (field.size, field.center, field.box_mask.sum()) == ((7, 13), (2, 2), 16)


def test_jump_is_fractional_after_transposed_convolution():
    geometry = compute_receptive_field_geometries(
        Network(parse_network("convt 1 k=3 stride=2 | conv 1"), (1, 9, 9))
    )[-1]
    assert (geometry.size, geometry.jump) == ((3, 3), (0.5, 0.5))


@given(scene_strategy(3))
def test_effective_field_matches_pytorch_gradient(scene):
    from tests.support import pytorch

    x = pytorch.torch.tensor(scene.input[None], requires_grad=True)
    pytorch.forward(scene.layers, x, pytorch.convert_params_to_tensors(scene))[-1].flatten()[
        0
    ].backward()
    actual = measure_gradient_magnitude([scene], len(scene.layers), (0, 0, 0))
    np.testing.assert_allclose(actual, x.grad[0].abs().sum(0), atol=1e-11)


def test_mean_effective_field_is_gaussian_and_smaller_than_theoretical():
    scene = Scene.build("conv 1 pad=1 | " * 10, np.ones((31, 31)))
    field = measure_gradient_magnitude(
        effective_receptive_field.sample_random_weights(scene, 64), 10, (0, 15, 15)
    )
    assert effective_receptive_field.fit_gaussian(field[15, 5:26]).r_squared > 0.95
    assert max(effective_receptive_field.compute_effective_size(field)) < 17


def test_gaussian_fit_recovers_sigma():
    fit = effective_receptive_field.fit_gaussian(3 * np.exp(-0.5 * ((np.arange(41) - 20) / 4) ** 2))
    assert (fit.sigma, fit.r_squared) == (pytest.approx(4, rel=0.02), pytest.approx(1, abs=1e-3))
    assert effective_receptive_field.fit_gaussian(np.ones(5)) is None
