"""Check every layer's gradients, terms, connectivity and formulas against its forward pass."""

import re
from math import ceil, floor

import numpy as np
import pytest
from hypothesis import given

from convscope.engine import ConvscopeError, Scene
from convscope.engine.analysis.rounding import estimate_rounding_error
from convscope.engine.core.arrays import as_3d, as_chw
from convscope.engine.layers import SampleNorm, WeightedLayer
from convscope.engine.layers.terms import MAX_DISPLAYED_TERMS
from convscope.engine.ops import pooling
from tests.support.networks import OP_TYPES, scene_strategy

LINEAR_KEYWORDS = [
    "conv",
    "convt",
    "local",
    "dense",
    "avgpool",
    "gap",
    "flatten",
    "reshape",
    "select",
    "crop",
    "channelmean",
]


@given(scene_strategy(2, [kind for kind in OP_TYPES if kind != "detach"]))
def test_gradients_match_finite_differences(scene):
    rng = np.random.default_rng(0)
    grad = rng.normal(size=scene.output.shape)
    step = 1e-6
    for layer_index, gradients in enumerate(scene.gradients(grad)):
        for name, gradient in gradients.items():
            direction = rng.normal(size=gradient.shape)
            current = scene.params(layer_index)[name] if layer_index else scene.input
            up, down = (
                scene.with_params(layer_index, **{name: perturbed})
                if layer_index
                else scene.with_input(perturbed)
                for perturbed in (current + step * direction, current - step * direction)
            )
            finite_difference = ((up.output - down.output) * grad).sum() / (2 * step)
            assert finite_difference == pytest.approx(
                (gradient * direction).sum(), rel=1e-6, abs=1e-7
            )


def sample_indices(shape, count=12):
    indices = list(np.ndindex(as_3d(shape)))
    return [indices[0], *indices[:: -(-len(indices) // count)], indices[-1]]


def assert_equation_evaluates_to_result(terms):
    """Evaluate the last displayed expression, whose operands are rounded to a few digits."""
    expression = re.split(" [=≈] ", terms.working)[-2]
    tolerance = 1e-3 * (1 + abs(terms.values).max())
    assert eval(expression) == pytest.approx(terms.result, abs=tolerance), terms.working


@pytest.mark.parametrize(
    ("network", "index", "expected"),
    [
        ("upsample 2", (0, 0, 2), "a copy = 5"),
        ("upsample 2 mode=bilinear", (0, 0, 1), "1*0.75 + 5*0.25 = 2"),
        ("pad 1", (0, 0, 0), "padding = 0"),
        ("pad 1 fill=circular", (0, 1, 0), "a copy = 5"),
        ("flatten | logsoftmax", (0, 0, 0), "logit - ln(sum(exp(logits))) = 1 - 5.01815 ≈ -4.0181"),
    ],
)
def test_resampling_and_logsoftmax_equations(network, index, expected):
    scene = Scene.build(network, [[1, 5]])
    assert scene.terms(len(scene.layers), index).working == expected


@given(scene_strategy())
def test_terms_reproduce_output_element(scene):
    for layer_index, values in enumerate(scene.values[1:], 1):
        for index in sample_indices(values.shape):
            terms = scene.terms(layer_index, index)
            value = pytest.approx(as_chw(values)[index], abs=1e-12)
            assert terms.result == value
            keyword = scene.layer(layer_index).keyword
            if terms.winners is not None:
                assert terms.values.max() == terms.values[terms.winners].min() == value
            elif keyword in ("avgpool", "gap", "channelmean") or (
                keyword == "adaptivepool" and terms.divisor
            ):
                assert terms.values.sum() / terms.divisor == value
            elif keyword == "softmax":
                assert terms.products[index[0]].item() / terms.divisor == value
            elif keyword == "geopool":
                assert terms.values.prod() ** (1 / terms.values.size) == value
            elif keyword == "logsoftmax":
                logits = terms.values.ravel()
                assert logits[index[0]] - np.logaddexp.reduce(logits) == value
                assert_equation_evaluates_to_result(terms)
            elif isinstance(scene.layer(layer_index), SampleNorm):
                layer_input = as_chw(scene.values[layer_index - 1])
                assert np.array_equal(terms.values, layer_input[np.ix_(*terms.source)])
                assert_equation_evaluates_to_result(terms)
            elif keyword in ("upsample", "resize", "pad", "crop"):
                layer_input = as_chw(scene.values[layer_index - 1])
                assert np.array_equal(terms.values, layer_input[np.ix_(*terms.source)])
                if 1 < terms.values.size <= MAX_DISPLAYED_TERMS:
                    assert_equation_evaluates_to_result(terms)
                elif terms.values.size < 2:  # one copied element, or none for zero padding
                    assert terms.values.sum() == value
            elif terms.weights is None:
                assert (
                    terms.values.item()
                    == as_chw(scene.values[layer_index - 1])[terms.source.list_indices()[0]]
                )
            if terms.weights is not None:
                assert (terms.values * terms.weights).sum() + (terms.bias or 0) == value
                assert terms.subtotals.sum() + (terms.bias or 0) == value


@given(scene_strategy(1, LINEAR_KEYWORDS))
def test_forward_connectivity_matches_perturbed_outputs(scene):
    connectivity = scene.layer(1).get_connectivity(scene.input.shape)
    for index in sample_indices(scene.input.shape):
        perturbed = scene.input.copy()
        perturbed[index] += 1
        changed = as_chw(abs(scene.with_input(perturbed).output - scene.output) > 1e-12)
        assert scene.feeds(0, index) == list(map(tuple, np.argwhere(changed).tolist()))
        assert (connectivity.forward(perturbed != scene.input) == changed).all()


@given(scene_strategy(1, LINEAR_KEYWORDS))
def test_backward_connectivity_matches_nonzero_gradients(scene):
    connectivity = scene.layer(1).get_connectivity(scene.input.shape)
    for index in sample_indices(scene.output.shape):
        grad = np.zeros(scene.output.shape)
        as_chw(grad)[index] = 1
        reached = scene.gradients(grad)[0]["input"] != 0
        assert connectivity.get_connected_inputs(index).list_indices() == list(
            map(tuple, np.argwhere(reached).tolist())
        )
        assert (connectivity.backward(as_chw(grad) > 0) == reached).all()


@given(scene_strategy(1, ["conv", "convt", "local", "dense"]))
def test_weight_gradient_equals_sum_of_multiplied_inputs(scene):
    layer = scene.layer(1)
    shape = scene.input.shape
    assert isinstance(layer, WeightedLayer)
    index = sample_indices(scene.output.shape)[-1]
    kernel = layer.get_kernel(scene.gradients()[1]["weight"], index, shape)
    assert kernel.shape == layer.get_kernel_shape(shape)
    window = layer.get_window(shape)
    for channel, *kernel_offset in sample_indices(kernel.shape):
        rows, columns = layer.get_weight_input_coordinates(tuple(kernel_offset), index, shape)
        if window:
            rows, columns = (
                window.rows.get_source_indices(rows),
                window.columns.get_source_indices(columns),
            )
        multiplied_rows = scene.input[layer.get_input_channels(index[0], shape)[channel]][
            rows[rows >= 0]
        ]
        assert kernel[channel, *kernel_offset] == pytest.approx(
            multiplied_rows[:, columns[columns >= 0]].sum(), abs=1e-12
        )


@given(scene_strategy(1, OP_TYPES))
def test_size_and_parameter_formulas_evaluate_to_stated_result(scene):
    for layer, shape in scene.network:
        text = f"{layer.format_size_formula(shape)}; {layer.format_parameter_formula(shape)}"
        for formula in re.sub(r"\(starts outside\)|,", "", text).split(";"):
            if " = " in formula:
                left, right = formula.split(" = ")
                assert eval(left, {"floor": floor, "ceil": ceil}) == int(right), formula


def test_sums_keep_float64_value_and_report_rounding_error():
    scene = Scene.build("conv 1 k=1x3", [[0.1, 0.2, 0.3]], {1: {"weight": [[1, 1, -1]]}})
    terms = scene.terms(1, (0, 0, 0))
    assert 0 < scene.output.item() == terms.result < 1e-16
    assert "≈ 0 (rounding leaves" in terms.working
    cancelling = scene.with_input([[1e15 + 1, 0, 1e15]])
    assert cancelling.output.item() == 1 and cancelling.terms(1, (0, 0, 0)).working.endswith("= 1")
    tiny = scene.with_input([[1e-30, 2e-30, 1e-30]])
    assert tiny.output.item() == pytest.approx(2e-30, abs=0)
    assert "rounding" not in tiny.terms(1, (0, 0, 0)).working


@pytest.mark.parametrize("scale", [2.0**-300, 1, 2.0**8])
@pytest.mark.parametrize(
    "network", ["conv 1 k=1x3", "local 1 k=1x3", "dense 1", "avgpool 1x3", "gap"]
)
def test_rounding_error_bound_covers_sums_at_every_scale(network, scale):
    scene = Scene.build(network, np.array([[0.1, 0.2, -0.3]]) * scale)
    if weights := scene.params(1):
        scene = scene.with_params(1, weight=np.full(weights["weight"].shape, scale))
    assert 0 < abs(scene.output.item()) <= estimate_rounding_error(scene, 1).zero_threshold


@pytest.mark.parametrize(
    ("network", "image", "message"),
    [
        ("geopool 2", [[1, -1], [1, 1]], "Add a relu before"),
        ("conv 1 k=1", [[1e308]], "overflows float64"),
        ("conv 3 groups=2", np.ones((2, 3, 3)), "groups=2 must divide"),
        ("conv 1 pad=3 fill=reflect", np.ones((3, 3)), "at most 2"),
        ("convt 1 outpad=1", [[1]], "outpad=1 must be smaller"),
        ("maxpool 2 pad=2", [[1]], "pad=2 is more than half"),
        ("reshape 1x2x2", [[1]], "has 4 elements, but its input has 1"),
    ],
)
def test_invalid_layer_raises_descriptive_error(network, image, message):
    weights = {1: {"weight": [[9]]}} if "k=1" in network else None
    with pytest.raises(ConvscopeError, match=message):
        Scene.build(network, image, weights).output  # noqa: B018


def test_geopool_of_zero_is_zero_with_finite_gradient():
    scene = Scene.build("geopool 2", [[0, 4, 1, 4, -1], [2, 8, 2, 2, -1]])
    assert scene.output.ravel() == pytest.approx([0, 16 ** (1 / 4)])
    assert np.isfinite(scene.gradients()[0]["input"]).all()


@pytest.mark.parametrize(
    "layer",
    [
        "maxpool 20 stride=7 pad=9",
        "maxpool 17 dilation=2 pad=8 ceil=yes",
        "avgpool 19x30 stride=9 pad=4",
    ],
)
def test_per_window_pooling_matches_per_offset_pooling(layer, monkeypatch):
    image = np.random.default_rng(0).integers(0, 30, (2, 33, 35))  # with ties
    per_window = Scene.build(layer, image)
    output = per_window.output
    gradient = per_window.gradients(output)[0]["input"]
    monkeypatch.setattr(pooling, "_LARGE_KERNEL_ELEMENTS", 10**6)
    per_offset = Scene.build(layer, image)
    assert output == pytest.approx(per_offset.output)
    assert gradient == pytest.approx(per_offset.gradients(output)[0]["input"])


def test_mul_terms_list_both_factors():
    terms = Scene.build("conv 1 k=1 bias=no | mul input", [[3]], {1: {"weight": [[2]]}}).terms(
        2, (0, 0, 0)
    )
    assert terms.working == "6 * 3 = 18"
