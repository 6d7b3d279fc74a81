"""Compare activations and gradients with PyTorch's."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings

from convscope.engine import ConvscopeError, Scene
from convscope.engine.graph import passes
from convscope.engine.ops import im2col
from convscope.engine.ops.buffers import Buffers
from tests.support import pytorch
from tests.support.networks import build_random_scene, graph_strategy, scene_strategy
from tests.support.pytorch import F, torch
from tests.support.sampling import get_sample_count


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=1e-9, atol=1e-11)


def assert_close_in_float32(actual, expected):
    np.testing.assert_allclose(actual, expected, 2e-3, 2e-3 + 1e-5 * float(expected.abs().max()))


def assert_matches_pytorch(scene):
    x = torch.tensor(scene.input[None], requires_grad=True)
    params = pytorch.convert_params_to_tensors(scene)
    values = pytorch.forward(scene.layers, x, params)
    for actual, expected in zip(scene.values, values, strict=True):
        assert_close(actual, expected[0])
    grad = np.random.default_rng(0).normal(size=scene.output.shape)
    (values[-1][0] * torch.tensor(grad)).sum().backward()
    for actual, expected in zip(scene.gradients(grad), [{"input": x}, *params], strict=True):
        assert actual.keys() == {name for name, tensor in expected.items() if tensor.requires_grad}
        for name in actual:
            assert_close(
                actual[name], expected[name].grad[0] if name == "input" else expected[name].grad
            )


@settings(max_examples=get_sample_count(300))
@given(scene_strategy())
def test_sequential_activations_and_gradients_match_pytorch(scene):
    assert_matches_pytorch(scene)


@settings(max_examples=get_sample_count(300))
@given(graph_strategy())
def test_graph_activations_and_gradients_match_pytorch(scene):
    assert_matches_pytorch(scene)


def test_chunked_weight_gradient_matches_pytorch(monkeypatch):
    monkeypatch.setattr(im2col, "_MAX_PARTIAL_SUM_ELEMENTS", 1)
    for seed in range(get_sample_count(60)):
        assert_matches_pytorch(build_random_scene(seed, op_types=["conv", "convt"]))


def test_max_pool_tie_gradient_matches_pytorch():
    ties = np.random.default_rng(0).integers(0, 2, (2, 7, 7))
    for network in ("maxpool 2", "maxpool 3 stride=1 pad=1", "maxpool 3 stride=2 ceil=yes"):
        assert_matches_pytorch(Scene.build(network, ties))


@given(scene_strategy() | graph_strategy())
@np.errstate(over="ignore")
def test_float32_batches_match_pytorch_with_reused_buffers(scene):
    buffers = [Buffers() for _ in scene.layers]
    params = [
        {name: array.astype(np.float32) for name, array in arrays.items()}
        for arrays in scene.all_params
    ]
    for seed in (0, 1):
        batch = np.random.default_rng(seed).normal(size=(5, *scene.input.shape))
        x = torch.tensor(batch, requires_grad=True)
        torch_params = pytorch.convert_params_to_tensors(scene)
        output = pytorch.forward(scene.layers, x, torch_params)[-1]
        (output**2 / 2).sum().backward()
        layers = scene.layers
        input_indices = scene.network.input_indices
        network_input = np.ascontiguousarray(batch.transpose(1, 2, 3, 0), np.float32)
        values = passes.forward(layers, input_indices, params, network_input, buffers)
        totals = defaultdict(float)  # by tensor, so that the gradients of tied layers add up
        for layer_index, grad in passes.backward(
            layers, input_indices, params, values, values[len(layers)].copy(), buffers
        ):
            assert grad.dtype == np.float32
            if layer_index:
                gradients = scene.layer(layer_index).compute_parameter_gradients(
                    grad,
                    values[input_indices[layer_index][0]],
                    params[layer_index - 1],
                    buffers[layer_index - 1],
                )
                for name in scene.layer(layer_index).parameter_names:
                    totals[torch_params[layer_index - 1][name]] += gradients[name]
        for tensor, total in totals.items():
            assert_close_in_float32(total, tensor.grad)
        assert_close_in_float32(grad.transpose(3, 0, 1, 2), x.grad)


@pytest.mark.parametrize("ceil", [False, True])
def test_max_pool_accepts_same_settings_as_pytorch(ceil):
    accepted_count = 0
    for size, k, stride, pad, dilation in itertools.product(
        range(1, 7), range(1, 6), (1, 2, 3), (0, 1, 2), (1, 2, 3)
    ):
        x = np.arange(size * size, dtype=float).reshape(1, size, size)
        try:
            expected = F.max_pool2d(torch.tensor(x), k, stride, pad, dilation, ceil)
        except RuntimeError:
            continue
        ceil_text = "yes" if ceil else "no"
        network = f"maxpool {k} stride={stride} pad={pad} dilation={dilation} ceil={ceil_text}"
        if expected.isinf().any():
            with pytest.raises(ConvscopeError, match="only padding"):
                Scene.build(network, x)
        else:
            assert_close(Scene.build(network, x).output, expected)
            accepted_count += 1
    assert accepted_count > 200
