import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convscope.engine import Scene
from convscope.engine.graph.inference import InferenceNetwork
from tests.support.networks import graph_strategy, scene_strategy

RESIDUAL = (
    "conv 48 pad=1 bias=no | batchnorm | relu | maxpool 3 stride=2 pad=1 as x"
    " | conv 48 pad=1 | batchnorm | relu | conv 48 pad=1 | scale | add x | relu"
    " | conv 8 stride=2 | relu | gap | linear 5 | batchnorm"
)


def join_batches(batches):
    return np.concatenate([batch for batch in batches if batch is not None], axis=3)


def assert_matches_explorer(scene, layer_index, sample_count, dtype, tolerance):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(*scene.input.shape, sample_count))
    grad = generator.normal(size=scene.network.shapes[layer_index])
    network = InferenceNetwork(scene.network, scene.all_params, layer_index, dtype)

    def load_batch(indices):
        return inputs[..., indices]

    outputs = join_batches(network.iterate_outputs(load_batch, sample_count))
    gradients = join_batches(network.iterate_input_gradients(load_batch, sample_count, grad))
    assert outputs.dtype == gradients.dtype == dtype
    for index in (0, sample_count - 1):
        sample = scene.with_input(inputs[..., index])
        expected_gradient = dict(sample.backward(layer_index, grad))[0]
        for actual, expected in (
            (outputs, sample.values[layer_index]),
            (gradients, expected_gradient),
        ):
            atol = tolerance * (1 + abs(expected).max())
            np.testing.assert_allclose(actual[..., index].ravel(), expected.ravel(), 0, atol)


@settings(max_examples=60)
@given(scene_strategy() | graph_strategy(), st.data())
def test_optimized_network_matches_the_explorer_at_any_layer(scene, data):
    layer_index = data.draw(st.integers(0, len(scene.layers)))
    assert_matches_explorer(scene, layer_index, 3, np.float64, 1e-8)


def build_residual_scene():
    generator = np.random.default_rng(1)
    scene = Scene.build(RESIDUAL, np.zeros((3, 48, 48)))
    for index in (2, 6, 9, 16):
        arrays = scene.params(index).items()
        scene = scene.with_params(
            index, **{name: generator.uniform(0.5, 1.5, array.shape) for name, array in arrays}
        )
    return scene


def test_folded_float32_network_matches_the_explorer():
    scene = build_residual_scene()
    assert_matches_explorer(scene, len(scene.layers), 13, np.float32, 1e-4)


def test_activations_are_those_of_every_unfused_layer():
    scene = build_residual_scene()
    network = InferenceNetwork(scene.network, scene.all_params, 7)
    steps = network.iterate_activations(lambda indices: scene.input[..., None], 1)
    activations = dict(filter(None, steps))
    assert list(activations) == list(range(8))
    for index, activation in activations.items():
        np.testing.assert_allclose(activation[..., 0], scene.values[index], 1e-4, 1e-4)


def test_a_thread_s_exception_reaches_the_caller():
    scene = Scene.build("relu", np.zeros((1, 2, 2)))
    with pytest.raises(ZeroDivisionError):
        list(
            InferenceNetwork(scene.network, scene.all_params, 1).iterate_outputs(lambda _: 1 / 0, 9)
        )


def test_closing_the_iterator_stops_loading():
    scene = Scene.build("relu", np.zeros((1, 2, 2)))
    threads = []

    def load_batch(indices):
        threads.append(threading.current_thread())
        return np.zeros((1, 2, 2, len(indices)))

    outputs = InferenceNetwork(scene.network, scene.all_params, 1).iterate_outputs(
        load_batch, 10**6
    )
    next(batch for batch in outputs if batch is not None)
    outputs.close()
    for thread in threads:
        thread.join()
    assert len(threads) < 10
