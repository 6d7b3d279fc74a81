"""The memory budget, compact weights, freed activations and long signals."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene, get_memory_budget, set_memory_budget
from convscope.engine.analysis.receptive_field import compute_receptive_field
from convscope.engine.core.errors import TooLargeError
from convscope.engine.core.memory import read_cgroup_limits
from convscope.engine.diagnostics.layer_statistics import LayerStatistics
from convscope.engine.files.scene_file import write_scene
from convscope.engine.graph import lazy_arrays, network
from convscope.engine.history import History
from convscope.engine.interop.onnx_writer import serialize_onnx
from convscope.engine.training.dataset import Samples
from convscope.engine.training.model import create_evaluation_model
from convscope.tui.cli import main
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.app_driver import AppDriver

SKIP_NETWORK = (
    "conv 8 pad=1 | batchnorm | relu as skip | maxpool 2 | conv 8 pad=1 as left | tanh | add left"
    " | convt 4 k=2 stride=2 | concat skip | conv 8 pad=1 | relu | gap | dense 3"
)


def build_skip_scene(size):
    return Scene.build(SKIP_NETWORK, np.random.RandomState(0).rand(2, size, size)).with_target(1)


def build_compact_scene(dtype):
    weight = np.random.RandomState(0).normal(size=(512, 1024)).astype(dtype)
    image = np.random.RandomState(1).rand(32, 32)
    return Scene.build("dense 512 | relu | dense 2", image, {1: {"weight": weight}})


def disable_cache(monkeypatch):
    """Make every network large, and free each array as soon as nothing refers to it."""
    monkeypatch.setattr(network, "_MAX_RETAINED_BYTES", 0)
    monkeypatch.setattr(lazy_arrays, "get_cache_capacity", lambda _network: 0)


def test_budget_is_set_by_variable_option_and_function(monkeypatch, capsys):
    monkeypatch.setenv("CONVSCOPE_MEMORY", "1.5GB")
    assert get_memory_budget() == 1_500_000_000
    assert main(["run", "vgg16", "--memory", "300"]) == 2
    message = capsys.readouterr().err
    assert "needs 661 MB" in message and "limit is 300 MB" in message and "--memory" in message
    assert main(["run", "lecture", "--memory", "much"]) == 2
    assert "--memory is 'much'" in capsys.readouterr().err
    vgg16 = presets.build_preset_network("vgg16")
    assert vgg16.is_too_large
    set_memory_budget("1GiB")
    try:
        assert get_memory_budget() == 2**30 and not vgg16.is_too_large
    finally:
        set_memory_budget(None)


def test_cgroup_limits_include_ancestors(tmp_path):
    for name, text in {
        "proc/self/cgroup": "5:cpu:/a\n4:memory:/old\n0::/user/session\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "100\n",
        "sys/fs/cgroup/user/session/memory.max": "max\n",
        "sys/fs/cgroup/user/memory.max": "200\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(read_cgroup_limits(tmp_path)) == [100, 200]


def test_absurd_arithmetic_is_refused_on_any_machine(monkeypatch):
    monkeypatch.delenv("CONVSCOPE_MEMORY")
    monkeypatch.setattr("convscope.engine.core.memory._get_default_budget", lambda: 10**13)
    with pytest.raises(TooLargeError, match=r"GMACs.*limit is 4,000 MB"):
        Scene.build("conv 1 k=300", np.zeros((1000, 1000))).output  # noqa: B018


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_compact_weights_keep_their_dtype_and_compute_in_float64(dtype):
    scene = build_compact_scene(dtype)
    weight = scene.params(1)["weight"]
    assert weight.dtype == dtype
    expected = scene.with_params(1, weight=weight.astype(float))
    assert np.allclose(scene.output, expected.output, rtol=1e-12, atol=0)
    assert np.allclose(scene.get_gradient(0), expected.get_gradient(0), rtol=1e-9, atol=0)
    terms = scene.terms(1, (7,))
    assert terms.products.sum() == pytest.approx(terms.result, rel=1e-12)
    assert scene.check_gradient(1, (int(scene.values[1].argmax()), 5), "weight").status == "match"
    write_scene(scene, Path("a.toml"))
    assert presets.open_scene("a.toml").params(1)["weight"].dtype == dtype
    # A step that changes the dtype must be redone exactly.
    edited = weight.astype(float)
    edited[0, 0] = 0.1
    history = History(scene)
    history.push(scene.with_params(1, weight=edited))
    assert history.undo() and history.scene.params(1)["weight"].dtype == dtype
    assert history.redo() and history.scene.params(1)["weight"][0, 0].item() == 0.1


def test_edit_of_a_compact_weight_is_autosaved_with_its_undo_step():
    scene = build_compact_scene(np.float32)
    app = AppDriver(scene)
    cursor = app.controller.switcher.cursor
    cursor.pane = cursor.pane._replace(layer_index=1, kind="weight")
    edited = app.press("9 enter").scene
    assert edited.params(1)["weight"].max() == 9
    AppDriver.close_all()
    autosaves = get_default_autosaves()
    document, _path = autosaves.load_latest()
    assert document.scene.params(1)["weight"].dtype == np.float32
    assert document.scene.is_equal_to(edited)
    assert document.changes.past[0].apply_to(document.scene).is_equal_to(scene)


def test_large_onnx_weights_round_trip_and_are_refused_past_the_budget(monkeypatch):
    scene = build_compact_scene(np.float32)
    Path("a.onnx").write_bytes(serialize_onnx(scene))
    model = onnx.load("a.onnx")
    onnx.checker.check_model(model)
    model.producer_name = "other"
    onnx.save(model, "b.onnx")
    onnx.save(model, "c.onnx", save_as_external_data=True)
    for name in ("a.onnx", "b.onnx", "c.onnx"):
        imported = presets.open_scene(name)
        weight = imported.params(len(imported.layers) - 2)["weight"]
        assert weight.dtype == np.float32 and (weight == scene.params(1)["weight"]).all()
    assert presets.open_scene("a.onnx").notation == scene.notation
    Path("d.onnx").write_bytes(Path("b.onnx").read_bytes()[:-100_000])
    with pytest.raises(ConvscopeError, match="corrupt"):
        presets.open_scene("d.onnx")
    monkeypatch.setenv("CONVSCOPE_MEMORY", "1")
    with pytest.raises(TooLargeError, match="needs 3 MB of memory, and the limit is 1 MB"):
        presets.open_scene("b.onnx")


def test_freed_arrays_are_recomputed_with_the_same_values(monkeypatch):
    expected = build_skip_scene(120)
    keys = expected.backward_pass.all_keys
    gradients = [expected.backward_pass[key] for key in keys]
    values = expected.values
    disable_cache(monkeypatch)
    scene = build_skip_scene(120)
    assert (scene.values[-1] == values[-1]).all() and not scene.has_output(3)
    assert (scene.values["skip"] == values["skip"]).all()
    for key, gradient in zip(keys, gradients, strict=True):
        assert np.allclose(scene.backward_pass[key], gradient, rtol=1e-9, atol=1e-18), key
    assert scene.check_gradient(13, (1, 2), "weight").status == "match"
    edited = scene.with_params(13, bias=[1, 2, 3]).reuse_outputs_from(scene)
    assert np.allclose(edited.output, values[-1] + [1, 2, 3])


def test_logits_are_never_freed(monkeypatch):
    monkeypatch.setattr(network, "_MAX_RETAINED_BYTES", 0)
    scene = Scene.build("conv 8 | relu | gap | dense 3 | softmax", np.ones((40, 40)))
    assert scene.output.shape == (3,)
    lazy_arrays.shrink_cache()
    assert scene.has_output(scene.logits_index)
    assert not scene.has_output(1)


def test_peak_memory_does_not_grow_with_depth(monkeypatch):
    disable_cache(monkeypatch)
    scene = Scene.build(" | ".join(["tanh"] * 40), np.ones((250, 500)))  # 1 MB for each layer
    gc.collect()
    tracemalloc.start()
    assert scene.output.shape == (1, 250, 500)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6


def test_large_network_is_evaluated_and_checked_like_a_small_one(monkeypatch):
    samples = Samples(np.random.RandomState(0).rand(1, 2, 8, 8), np.zeros(1, int), 1)

    def measure_network():
        scene = build_skip_scene(8)
        statistics = LayerStatistics(scene, samples)
        list(statistics.measure())
        logits = np.concatenate(list(create_evaluation_model(scene).iterate_logits(samples)), 1)
        return [*logits.ravel(), *statistics.gradient_norms.values(), *statistics.channel_max[3]]

    expected = measure_network()
    disable_cache(monkeypatch)
    assert measure_network() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "keys", ["do:next-layer", "do:backward", "do:view-network", "do:view-network do:backward"]
)
def test_views_keep_what_they_show(keys, monkeypatch):
    expected = AppDriver(build_skip_scene(8), autosave=False).press(keys).text
    disable_cache(monkeypatch)
    app = AppDriver(build_skip_scene(8), autosave=False).set_frame_timeout(0, waits_for_tasks=True)
    assert app.press(keys).text == expected


def test_one_second_of_audio_needs_no_quadratic_matrix(capsys):
    signal = np.random.RandomState(0).rand(1, 44_100)
    scene = Scene.build("conv 2 k=1x9 | instancenorm | avgpool 1x64 | upsample 1x2", signal)
    assert scene.check_gradient(0, (0, 0, 30_000)).status == "match"
    assert scene.feeds(0, (0, 0, 30_000))[:9] == [(0, 0, n) for n in range(29_992, 30_001)]
    counts = compute_receptive_field(scene.network, 1, (0, 0, 30_000)).path_counts
    assert counts.sum() == 9
    assert compute_receptive_field(scene.network, 4, (0, 0, 0)).path_counts.all()
    np.save("a.npy", signal)
    assert main(["run", "a.npy", "--net", "maxpool 1x44100", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"][0]["output"] == [[[signal.max()]]]
