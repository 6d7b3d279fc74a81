"""The gradients of L and their terms, compared with PyTorch's autograd."""

import re

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene
from convscope.engine.graph import layer_steps
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.layers import LAYER_TYPES, SampleNorm
from tests.support import pytorch
from tests.support.networks import MERGE_OP_TYPES, build_random_graph, build_random_scene
from tests.support.pytorch import F, torch
from tests.support.sampling import get_sample_count


def evaluate_expression(scene, key, index, path):
    """Run the displayed expression of one path, with PyTorch tensors for its names."""
    notation = GradientNotation(scene.backward_pass.objective, path.layer_index)
    layer_index = path.layer_index
    params = scene.params(layer_index)
    source = scene.network.get_first_source(layer_index)
    arrays = {name: getattr(path, name).squeeze() for name in ("local", "upstream")}
    arrays["grad"] = scene.get_gradient(layer_index)
    keys = [GradientKey(n) for n in (*scene.network.sources(layer_index), layer_index)]
    keys += [GradientKey(layer_index, "weight")] if params else []
    arrays |= {notation.get_name(k): scene.backward_pass.get_value(k) for k in keys}
    if "var" in params:
        arrays["var"] = params["var"]
        centered = scene.values[source].T - params["mean"]
        arrays["normalized"] = (centered / np.sqrt(params["var"] + scene.layer(layer_index).eps)).T
    if isinstance(layer := scene.layer(layer_index), SampleNorm):
        x = torch.tensor(scene.values[source][None])
        identity = torch.ones(x.shape[1]).double(), torch.zeros(x.shape[1]).double()
        arrays["normalized"] = pytorch.OPERATIONS[layer.keyword](layer, x, *identity)[0].numpy()
    code = re.sub(r"dL/d\w+", "grad", notation.format_path(key, index, path))
    if "local" in code or "upstream" in code:  # these grids have three axes
        code = re.sub(r"\b(grad|W)(\[.*?\])?", r"\g<0>.squeeze()", code)
    names = {name: torch.tensor(array.copy()) for name, array in arrays.items()}
    return float(eval(re.sub(r"\w+\.running_var", "var", code), {"F": F} | names))


def assert_terms_match_autograd(scene, compute_loss):
    params = pytorch.convert_params_to_tensors(scene)
    x = torch.tensor(scene.input[None], requires_grad=True)
    values = pytorch.forward(scene.layers, x, params)
    tensors = {GradientKey(index): value for index, value in enumerate(values)}
    for index, layer in enumerate(scene.layers, 1):
        tensors |= {GradientKey(index, n): params[index - 1][n] for n in layer.parameter_names}
    loss = compute_loss(values[-1])
    assert scene.loss == pytest.approx(loss.item())
    rng = np.random.default_rng(0)
    for key, tensor in tensors.items():
        # An identity layer of the reference returns its input, so both have one gradient.
        if not key.parameter and any(tensor is value for value in values[: key.layer_index]):
            continue
        (expected,) = torch.autograd.grad(loss, tensor, retain_graph=True, materialize_grads=True)
        actual = scene.get_gradient(*key)
        expected = expected.numpy().reshape(actual.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)
        for flat_index in (0, abs(actual).argmax(), rng.integers(actual.size)):
            index = np.unravel_index(flat_index, actual.shape)
            terms = scene.get_gradient_terms(key.layer_index, index, key.parameter)
            if terms.paths:
                total = sum(path.products.sum() for path in terms.paths)
                assert total == pytest.approx(expected[index], 1e-12, 1e-10), (scene.notation, key)
                for path in (path for path in terms.paths if path.local.size):
                    value = evaluate_expression(scene, key, index, path)
                    # A local gradient that is written as a number is rounded.
                    assert value == pytest.approx(path.products.sum(), rel=0.05, abs=1e-10)
            elif terms.formula:
                assert eval(terms.formula.split(" = ")[1]) == pytest.approx(
                    terms.result, rel=0.01, abs=1e-4
                )


def assert_output_sum_matches_autograd(scene):
    upstream = np.random.default_rng(0).normal(size=scene.output.shape)
    assert_terms_match_autograd(
        scene.with_upstream(upstream), lambda y: (y * torch.tensor(upstream)).sum()
    )


@pytest.mark.parametrize("op_type", sorted(LAYER_TYPES.keys() - set(MERGE_OP_TYPES)))
def test_terms_of_each_layer_add_up_to_autograd(op_type):
    for seed in range(get_sample_count(32 if op_type in ("conv", "convt", "maxpool") else 4)):
        scene = build_random_scene(seed, 1, [op_type])
        # Integers produce ties in max pooling, and zeros at the kinks of activations.
        assert_output_sum_matches_autograd(scene.with_input(scene.input.round()))


@pytest.mark.parametrize("seed", range(get_sample_count(28)))
def test_terms_of_random_graphs_add_up_to_autograd(seed):
    assert_output_sum_matches_autograd(build_random_graph(seed))


@pytest.mark.parametrize(
    ("head", "target", "compute_loss"),
    [
        ("dense 3", 1, lambda y: F.cross_entropy(y, torch.tensor([1]))),
        ("dense 3 | softmax", 2, lambda y: -y[0, 2].log()),
        ("dense 3 | logsoftmax", 0, lambda y: -y[0, 0]),
        ("dense 1 | sigmoid", 0, lambda y: F.binary_cross_entropy(y, torch.zeros_like(y))),
        ("dense 2 | sigmoid", [1, 0], lambda y: F.binary_cross_entropy(y, y.new_tensor([[1, 0]]))),
        ("dense 1", -2.5, lambda y: F.mse_loss(y, torch.full_like(y, -2.5))),
    ],
)
def test_loss_gradients_match_autograd(head, target, compute_loss):
    scene = Scene.build(f"conv 2 k=2 | tanh | {head}", np.eye(3)).with_target(target)
    assert_terms_match_autograd(scene, compute_loss)


def test_logit_gradient_is_exact_where_the_probability_underflows():
    scene = Scene.build("flatten | softmax", [[1000, 0]]).with_target(1)
    assert scene.loss == 1000
    assert scene.get_gradient("input").tolist() == [[[1, -1]]]
    assert scene.get_gradient_terms(1, (1,)).formula == "p - y = 0 - 1"


def test_convolution_split_into_steps_has_the_same_gradients(monkeypatch):
    def compute_gradients():
        scene = Scene.build("conv 2 pad=1 flip=yes", np.arange(80).reshape(5, 4, 4))
        return [scene.get_gradient(*key) for key in ((0,), (1, "weight"), (1, "bias"))]

    expected = compute_gradients()
    monkeypatch.setattr(layer_steps, "_MAX_STEP_MACS", 500)
    for actual, unsplit in zip(compute_gradients(), expected, strict=True):
        assert actual == pytest.approx(unsplit)


@pytest.mark.parametrize(
    ("network", "image", "status", "slopes"),
    [
        ("relu", [[2, 0]], "match", (1, 1)),
        ("relu", [[0, 2]], "kink", (0, 1)),
        ("maxpool 1x2", [[3, 3]], "kink", (0, 1)),
        ("mul input", [[0, 1]], "match", (0, 0)),
        ("detach", [[1, 1]], "detached", (1, 1)),
        ("sigmoid", [[30, 0]], "imprecise", (0, 0)),
    ],
)
def test_finite_difference_check(network, image, status, slopes):
    check = Scene.build(network, image).check_gradient(0, (0, 0, 0))
    assert check.status == status
    assert (check.left_slope, check.right_slope) == pytest.approx(slopes, abs=1e-5)


def test_sgd_step_updates_a_tied_weight_once():
    network = "conv 1 k=1 bias=no as a | conv 1 k=1 bias=no tie=a"
    scene = Scene.build(network, [[2]], {"a": {"weight": [[3]]}})
    assert scene.check_gradient(2, (0, 0, 0, 0), "weight").slope == pytest.approx(12)
    assert scene.with_sgd_step(0.125).loss == 2 * 1.5**2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scene: scene.with_target(3), "from 0 to 2"),
        (lambda scene: scene.with_upstream([1, 2]), "upstream is 2"),
        (lambda scene: scene.get_gradient(1, "mean"), "parameter"),
        (lambda scene: scene.get_gradient(-1), "no layer -1"),
        (lambda scene: scene.get_gradient_terms(1, (0, 9), "weight"), "out of range"),
        (lambda scene: scene.with_sgd_step(float("nan")), "learning_rate"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ConvscopeError, match=message):
        call(Scene.build("dense 3", [[1, 2]]))
