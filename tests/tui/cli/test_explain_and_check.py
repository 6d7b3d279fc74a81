import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine import Scene
from convscope.engine.diagnostics.scene_check import check
from convscope.engine.files.scene_file import write_scene
from convscope.presets import datasets
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_photo_path
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only


def transform_parameter(layer_index, name, transform):
    scene = presets.load_preset_scene("mnist-cnn")
    return scene.with_params(layer_index, **{name: transform(scene.params(layer_index)[name])})


def replace_softmax(final_layers):
    scene = presets.load_preset_scene("mnist-cnn")
    return scene.with_layers(scene.notation.replace("softmax", final_layers))


def transform_input(transform):
    scene = presets.load_preset_scene("mnist-cnn")
    return scene.with_input(transform(scene.input))


def build_digits_scene(network, weight_scale=1):
    scene = Scene.build(network, datasets.load_preset_dataset("digits").validation.get_image(0))
    for layer_index in (
        layer_index for layer_index, params in enumerate(scene.all_params, 1) if params
    ):
        scene = scene.with_params(
            layer_index, weight=scene.params(layer_index)["weight"] * weight_scale
        )
    return scene


INJECTED_FAULTS = {
    "one channel": (
        lambda: transform_parameter(4, "bias", lambda b: b - 100 * (np.arange(32) == 7)),
        "dead",
        5,
    ),
    "the same without data": (
        lambda: replace(
            transform_parameter(1, "bias", lambda b: b - 100 * (np.arange(8) == 7)), data=None
        ),
        "dead",
        2,
    ),
    "a filter": (
        lambda: transform_parameter(
            1, "weight", lambda w: w * (np.arange(8) > 0)[:, None, None, None]
        ),
        "dead",
        1,
    ),
    "overflow": (lambda: transform_parameter(4, "weight", lambda w: w * 1e39), "not-finite", 4),
    "a relu": (lambda: replace_softmax("relu | softmax"), "clipped-scores", 8),
    "two softmaxes": (lambda: replace_softmax("softmax | softmax"), "clipped-scores", 8),
    "inverted": (lambda: transform_input(lambda x: 1 - x), "input-range", 0),
    "unscaled": (lambda: transform_input(lambda x: 255 * x), "input-range", 0),
    "shuffled": (
        lambda: transform_parameter(7, "weight", lambda w: np.roll(w, 1, 0)),
        "label-order",
        8,
    ),
    "sigmoids": (
        lambda: build_digits_scene("conv 4 pad=1 | sigmoid | " * 9 + "dense 10"),
        "vanishing",
        1,
    ),
    "large": (
        lambda: build_digits_scene("conv 4 pad=1 | relu | " * 6 + "dense 10", 20),
        "exploding",
        1,
    ),
    "first": (lambda: transform_parameter(1, "weight", lambda w: w * 1e6), "exploding", 1),
    "flat": (lambda: build_digits_scene("conv 4 | tanh | dense 10", 500), "saturated", 2),
}


@pytest.mark.parametrize("name", INJECTED_FAULTS)
def test_injected_fault_is_reported_at_its_layer(name):
    build_scene, kind, layer = INJECTED_FAULTS[name]
    assert (kind, layer) in [
        finding[:2] for finding in check(build_scene(), registry=get_dataset_registry()).findings
    ]


@pytest.mark.parametrize("name", [n for n in presets.get_catalog()["scenes"] if n != "new"])
def test_preset_scene_has_no_false_findings(name):
    """The pretrained ResNet-18 does have near-zero filters in its first layer."""
    expected = ["dead"] if name == "resnet18-conv1" else []
    assert [
        finding.kind
        for finding in check(
            presets.load_preset_scene(name), registry=get_dataset_registry()
        ).findings
    ] == expected


def test_check_command_exit_status_and_json(capsys):
    assert main(["check", "digits-cnn", "--data", "digits"]) == 0
    write_scene(Scene.build("conv 1 as c | relu | dense 2 as d", np.eye(4)), Path("a.toml"))
    save_file({"c.weight": np.full((1, 1, 3, 3), np.nan), "c.bias": np.ones(1)}, "w.safetensors")
    capsys.readouterr()
    assert main(["check", "a.toml", "--weights", "w.safetensors", "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["layer"]) == ("not-finite", 1)
    assert main(["check", "nothing.toml"]) == 2


def test_chance_level_training_reports_high_learning_rate(capsys):
    assert main(["train", "--data", "mnist", "--rate", "0.1", "--epochs", "2"]) == 0
    assert "a high learning rate" in capsys.readouterr().err


def test_network_view_counts_findings_and_navigates_to_them():
    app = AppDriver(INJECTED_FAULTS["one channel"][0]()).press("do:view-network").run_until_idle()
    assert "m k: 1 finding" in app.text
    cursor = app.press("do:check").run_until_idle().press("enter").controller.switcher.cursor
    assert (cursor.pane.layer_index, cursor.element_index[0]) == (5, 7)


def test_why_view_reverts_fgsm_steps_to_the_occluded_image():
    app = AppDriver("fashion-cnn").press("do:view-why").run_until_idle()
    initial_scene = app.scene
    assert (app.press("do:pen down right do:pen").scene.output != initial_scene.output).all()
    painted_scene = app.scene
    assert "FGSM steps: 2" in app.press("do:fool do:fool").text
    assert app.press("do:unfool do:unfool").scene.is_equal_to(painted_scene)


def test_explain_prints_predictions_and_writes_image(capsys):
    assert main(["explain", "mnist-cnn", "--class", "6", "--json", "--out", "a.png"]) == 0
    result = json.loads(capsys.readouterr().out)
    output = presets.load_preset_scene("mnist-cnn").output
    assert [prediction["probability"] for prediction in result["answers"]] == pytest.approx(
        sorted(output)[:-6:-1]
    )
    assert np.shape(result["map"]) == (4, 4) and Image.open("a.png").width > 500
    assert main(["explain", "mnist-cnn", "--out", "a.png"]) == 2
    assert main(["explain", "lecture"]) == 2


def test_offline_pretrained_model_error_suggests_weights_option(capsys, home):
    command = [sys.executable, "-m", "convscope.tui", "explain", "resnet18"]
    env = os.environ | {"HF_HOME": str(home)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "--weights model.safetensors" in result.stderr
    assert main(["summary", "resnet18"]) == 0 and "11,689,512" in capsys.readouterr().out


@full_run_only
def test_pretrained_prediction_and_grad_cam_match_timm():
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors.torch")
    if not find_spec("timm"):
        pytest.skip("needs timm")
    from safetensors.torch import load_file

    timm = pytest.importorskip("timm")

    hub_cache = Path(tempfile.gettempdir(), f"convscope-test-hub-{os.getuid()}")
    env = os.environ | {"HF_HOME": str(hub_cache), "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-m", "convscope.tui", "explain", "mobilenetv3", "--json"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if "could not be fetched" in result.stderr:
        pytest.skip("Hugging Face cannot be reached")
    actual = json.loads(result.stdout)
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k").eval()
    model.load_state_dict(load_file(next(hub_cache.rglob("model.safetensors"))))
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    features = model.forward_features(preprocess(Image.open(get_photo_path("cat")))[None])
    logits = model.forward_head(features)[0]
    (gradient,) = torch.autograd.grad(logits.max(), features)
    expected_map = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu()[0].detach()
    assert actual["answers"][0]["index"] == logits.argmax()
    assert actual["answers"][0]["probability"] == pytest.approx(
        logits.softmax(0).max().item(), 2e-3
    )
    np.testing.assert_allclose(actual["map"], expected_map, atol=2e-3 * expected_map.max())


@pytest.mark.parametrize("ending", ["dense 3 | sigmoid", "dense 1 | sigmoid", "dense 3 | softmax"])
def test_explain_probabilities_match_network_output(ending, capsys):
    scene = build_digits_scene(f"conv 2 | {ending}", 5)
    write_scene(scene, Path("a.toml"))
    assert main(["explain", "a.toml", "--json"]) == 0
    predictions = json.loads(capsys.readouterr().out)["answers"]
    assert len(predictions) == (2 if scene.task == "binary" else 3)
    for prediction in predictions:
        expected = (
            [1 - scene.output[0], scene.output[0]] if scene.task == "binary" else scene.output
        )
        assert prediction["probability"] == pytest.approx(expected[prediction["index"]])


def test_pasted_pytorch_code_replaces_notation():
    app = (
        AppDriver()
        .press("do:notation")
        .paste("nn.Sequential(\n  nn.Conv2d(1, 3, 2),\n)")
        .press("enter")
    )
    assert app.scene.output.shape == (3, 5, 5)
