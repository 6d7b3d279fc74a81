"""Lazy, tiled and incremental computation of activations."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from convscope.engine import ConvscopeError, Scene
from convscope.engine.core.tasks import Task
from convscope.engine.graph import lazy_forward, tiling
from tests.support.networks import graph_strategy, scene_strategy
from tests.support.sampling import get_sample_count


@contextmanager
def override_tile_size(element_count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_TILE_ELEMENTS", element_count)
        patch.setattr(tiling, "_MIN_CONV_TILE_AREA", 1)
        tiling.split_into_tiles.cache_clear()
        try:
            yield
        finally:
            tiling.split_into_tiles.cache_clear()


def increment_input(scene, index):
    values = scene.input.copy()
    values[index] += 1
    return scene.with_input(values)


@settings(max_examples=get_sample_count(150))
@given(scene_strategy() | graph_strategy())
def test_tiled_output_matches_untiled_and_incremental_update_is_exact(scene):
    with override_tile_size(np.inf):
        untiled_values = replace(scene).values
    with override_tile_size(4):
        for tiled, expected in zip(scene.values, untiled_values, strict=True):
            np.testing.assert_allclose(tiled, expected, 1e-9, 1e-9)
        partly_computed = increment_input(scene, (0, 0, 0)).reuse_outputs_from(scene)
        assert partly_computed.outputs[len(scene.layers) // 2].size
        edited = increment_input(partly_computed, (0, -1, -1)).reuse_outputs_from(partly_computed)
        for updated, recomputed in zip(edited.values, replace(edited).values, strict=True):
            assert np.array_equal(updated, recomputed)


def test_editing_one_pixel_recomputes_few_rows(monkeypatch):
    scene = Scene.build("conv 4 pad=1 | relu | maxpool 2", np.ones((3, 512, 512)))
    output_sizes = []
    run_layer = lazy_forward._run_layer
    assert scene.values

    def record_output_size(*arguments):
        y = run_layer(*arguments)
        output_sizes.append(y.size)
        return y

    monkeypatch.setattr(lazy_forward, "_run_layer", record_output_size)
    edited = increment_input(scene, (0, 260, 260)).reuse_outputs_from(scene)
    assert edited.outputs[1].size and not edited.has_output(2)
    assert sum(output_sizes) < sum(y.size for y in edited.values[1:]) / 10


def test_interrupted_computation_resumes():
    scene = Scene.build("conv 4 | relu", np.ones((3, 200, 200)))
    tasks = [Task(scene.outputs.compute_incrementally(2)) for _attempt in range(50)]
    assert not any(task.run_until(0) for task in tasks)
    assert not scene.has_output(1) and not scene.outputs.get_placeholder(2).any()
    tasks[0].wait()
    assert np.array_equal(scene.outputs.get_placeholder(2), replace(scene).output)


def test_layer_error_repeats_and_leaves_earlier_layers_valid():
    scene = Scene.build("tanh | geopool 2", -np.ones((4, 4)))
    for _attempt in range(2):
        with pytest.raises(ConvscopeError, match="Layer 2"):
            scene.outputs[2]
    assert scene.outputs[1].max() < 0
