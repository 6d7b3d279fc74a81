"""Long actions continue between keys, and give the results of an uninterrupted run."""

import threading
import weakref

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.analysis.equivariance import EquivarianceCheck, SpatialTransform
from convscope.engine.core.arrays import as_batch, freeze_array
from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.tasks import Task
from convscope.engine.files.autosave_arrays import ArrayEncoder
from convscope.engine.graph import weights
from convscope.engine.graph.tiling import split_into_tiles
from convscope.engine.ops.buffers import Buffers
from convscope.tui.rendering import downsampling
from convscope.tui.rendering.colors import ColorScale
from tests.support.app_driver import AppDriver


def create_app(view):
    """Return an app whose keys get no time for their tasks."""
    image = np.random.default_rng(0).random((48, 48))
    scene = Scene.build("conv 8 | relu | conv 8 | relu | gap | dense 3 | softmax", image)
    return AppDriver(scene, autosave=False, view=view).run_until_idle().set_frame_timeout(0)


def test_fgsm_steps_are_queued_and_can_be_cancelled():
    app = create_app("Why")
    original = app.scene
    assert "Computing" in app.press("do:fool").text
    assert app.press("escape").run_until_idle().scene is original
    assert "FGSM steps: 2." in app.press("do:fool do:fool").run_until_idle().text
    assert abs(app.scene.input - original.input).max() == pytest.approx(0.08)


def test_pin_keeps_the_field_from_before_an_edit():
    app = create_app("Field")
    view = app.controller.switcher.view
    view.show_layer(3, (0, 20, 20))
    app.press("do:pin")
    app.workspace.editor.apply_edit(app.scene.with_params(3, weight=np.zeros((8, 8, 3, 3))))
    app.run_until_idle()
    assert view.query_pinned() == 5
    assert view.query_effective() == 0


def test_kernel_preview_appears_after_its_task():
    app = create_app("Layer").press("do:kernel")
    assert app.controller.tick_interval == 0
    assert app.run_until_idle().controller.dialog
    assert "Feature map" in app.text


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_tiles_equal_the_whole_layer_for_each_padding_mode(mode):
    rng = np.random.default_rng(0)
    notation = f"nn.Conv2d(2, 12, 5, padding=2, padding_mode='{mode}')"
    scene = Scene.build(notation, rng.random((2, 101, 130)))
    layer = scene.layer(1)
    assert len(split_into_tiles(layer, *scene.network.shapes)) > 2
    inputs = [as_batch(scene.input)]
    y = layer.forward(inputs, scene.params(1), Buffers())
    grad = rng.random(y.shape)
    (expected_grad,) = layer.backward(grad, inputs, y, scene.params(1), Buffers())
    expected_params = layer.compute_parameter_gradients(grad, inputs[0], scene.params(1), Buffers())
    gradients = scene.gradients(grad[..., 0])
    np.testing.assert_allclose(scene.output, y[..., 0], atol=1e-12)
    np.testing.assert_allclose(gradients[0]["input"], expected_grad[..., 0], atol=1e-12)
    np.testing.assert_allclose(gradients[1]["weight"], expected_params["weight"])


def test_threaded_comparison_equals_direct_comparison():
    scene = Scene.build("conv 8 | maxpool 2 | relu", np.random.default_rng(0).random((240, 240)))
    threaded, direct = (EquivarianceCheck(scene, 3, SpatialTransform(1, 0)) for _index in range(2))
    Task(threaded.compute_incrementally()).wait()
    assert vars(threaded)["equivariance_error"] == direct.equivariance_error > 0


def test_long_rows_are_averaged_by_area():
    rgb = np.random.default_rng(0).random((3, 1, 2400))
    expected = rgb.repeat(2, axis=2).reshape(3, 1, -1, 15).mean(axis=3)
    np.testing.assert_allclose(downsampling.downsample_rgb(rgb, 7.5), expected, atol=1e-6)


def test_downsampling_in_bands_matches_the_mean_cube_of_each_area():
    values = np.random.default_rng(0).uniform(-1, 1, (600, 150))
    values[100:103] = np.nan
    cubes = (values**3).repeat(2, axis=0).repeat(2, axis=1).reshape(80, 15, 20, 15)
    actual = downsampling.downsample(values, 7.5, ColorScale(1)) ** 3
    np.testing.assert_allclose(actual, np.nanmean(cubes, axis=(1, 3)), atol=1e-6)


def test_autosave_encoder_does_not_keep_an_edited_array():
    original = freeze_array(np.zeros(100_000))
    first_encoder = ArrayEncoder(original.nbytes, None)
    first_encoder.encode(original, "weight")
    edited = np.concatenate([[1.0], original[1:]])
    second_encoder = ArrayEncoder(original.nbytes, first_encoder)
    assert "patch" in second_encoder.encode(edited, "weight")
    reference = weakref.ref(edited)
    del edited
    assert reference() is None


@pytest.fixture
def paused_initialization(monkeypatch):
    """Return an event that large weights wait for, after they report their first progress."""
    is_resumed = threading.Event()

    def report_and_wait(fraction):
        check_cancellation(fraction)
        assert is_resumed.wait(30)

    monkeypatch.setattr(weights, "check_cancellation", report_and_wait)
    yield is_resumed
    is_resumed.set()


def create_app_before_large_edit():
    """Return an app in which `e o` replaces the pooling, and so resizes the linear layer."""
    scene = Scene.build("conv 8 | relu | gap | dense 100", np.ones((32, 32)))
    app = AppDriver(scene.with_params(4, weight=np.ones((100, 8))), autosave=False)
    return app.set_frame_timeout(0)


def test_large_weights_are_initialized_between_keys_that_then_apply_in_order(paused_initialization):
    app = create_app_before_large_edit()
    original = app.scene
    assert "Initializing weights" in app.press("e o").text
    assert app.press("enter v").scene is original
    paused_initialization.set()
    app.run_until_idle()
    assert app.scene.network.parameter_count > 100_000
    assert app.controller.switcher.view.title == "Network"
    assert app.press("u").scene.is_equal_to(original)


def test_a_paste_during_weight_initialization_keeps_its_order(paused_initialization):
    app = create_app_before_large_edit().press("e o enter N").paste("conv 5 | relu").press("enter")
    paused_initialization.set()
    assert app.run_until_idle().scene.notation == "conv 5 k=3 | relu"


def test_quit_does_not_wait_for_weight_initialization(paused_initialization):
    app = create_app_before_large_edit()
    original = app.scene
    app.press("e o q")
    assert app.scene is original
    assert app.controller.is_finished


def test_field_cursor_finds_an_active_element_after_a_deferred_forward_pass():
    scene = Scene.build("conv 8 pad=1 | relu", np.ones((64, 64)))
    app = AppDriver(scene, autosave=False, view="Field").set_frame_timeout(0)
    inactive_first = np.array([-1, 1, 1, 1, 1, 1, 1, 1]) * 100.0
    app.workspace.editor.apply_edit(scene.with_params(1, bias=inactive_first))
    app.press("do:next-layer do:next-layer").run_until_idle()
    assert app.controller.switcher.cursor.element_index[0] == 1


def test_escape_cancels_weight_initialization_and_the_keys_after_it(paused_initialization):
    app = create_app_before_large_edit()
    original = app.scene
    app.press("e o enter v escape")
    paused_initialization.set()
    assert app.run_until_idle().scene is original
    assert app.controller.switcher.view.title == "Layer"
