"""Binary, multi-label and regression models in the engine, the commands and the views."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.engine.graph.loss import compute_loss
from convscope.engine.graph.task_type import TaskType
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver


def build_brightness_model(weights, biases, activation=""):
    """Output k is weights[k] * (the mean of an 8x8 image) + biases[k]."""
    notation = f"avgpool 2 | gap | dense {len(weights)} {activation}"
    params = {3: {"weight": np.array(weights, float)[:, None], "bias": biases}}
    return Scene.build(notation, np.full((8, 8), 0.8), params)


def save_model(*arguments):
    write_scene(replace(build_brightness_model(*arguments), fixed_size=True), Path("model.toml"))


def save_image_directories(brightness_by_class):
    for name, brightness in brightness_by_class.items():
        Path(f"data/{name}").mkdir(parents=True)
        for index in range(10):
            Image.new("L", (8, 8), brightness + index).save(f"data/{name}/{index}.png")


def run_json(capsys, *arguments, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task", TaskType)
def test_losses_and_gradients_equal_pytorch(task):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 30, (1 if task is TaskType.BINARY else 4, 6))
    tensor = torch.tensor(logits.T, requires_grad=True)
    if task is TaskType.CLASSIFICATION:
        targets = generator.integers(0, 4, 6)
        expected = functional.cross_entropy(tensor, torch.tensor(targets))
    elif task is TaskType.REGRESSION:
        targets = generator.normal(size=(6, 4))
        expected = functional.mse_loss(tensor, torch.tensor(targets))
    else:
        targets = generator.integers(0, 2, 6 if task is TaskType.BINARY else (6, 4))
        dense_targets = torch.tensor(targets).reshape(tensor.shape).double()
        expected = functional.binary_cross_entropy_with_logits(tensor, dense_targets)
    expected.backward()
    losses, gradient = compute_loss(task, logits, targets)
    assert losses.mean() == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient.T / 6, tensor.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("notation", "task"),
    [
        ("dense 3", "classification"),
        ("dense 3 | logsoftmax", "classification"),
        ("dense 3 | sigmoid", "multilabel"),
        ("conv 1 k=4 | sigmoid | flatten", "binary"),
        ("dense 1 | sigmoid | detach", "binary"),
        ("dense 1", "regression"),
        ("conv 2", None),
    ],
)
def test_task_is_inferred_from_the_last_layers(notation, task):
    assert Scene.build(notation, np.ones((4, 4))).task == task


def test_regression_shows_values_and_is_evaluated_by_error(capsys):
    save_model([50], [17.2])
    assert main(["explain", "model.toml"]) == 0
    output = capsys.readouterr()
    assert output.out.startswith("y[0] = 57.2\n")
    assert "--task binary" in output.err
    images = np.linspace(0, 1, 20)[:, None, None] * np.ones((8, 8))
    np.savez("ages.npz", images=images, labels=50 * images[:, 0, 0] + 19.2)
    metrics = run_json(capsys, "evaluate", "model.toml", "--data", "ages.npz")
    assert metrics["accuracy"] is None
    assert [metrics[key] for key in ("mae", "rmse", "loss")] == pytest.approx([2, 2, 4], 1e-4)
    assert run_json(capsys, "check", "model.toml", "--data", "ages.npz")["findings"] == []


@pytest.mark.parametrize("activation", ["", "| sigmoid"])
def test_binary_model_has_two_classes(activation, capsys):
    save_model([-10], [5], activation)
    save_image_directories({"cat": 200, "dog": 20})
    assert run_json(capsys, "evaluate", "model.toml", "--data", "data")["accuracy"] == 1
    Path("labels.txt").write_text("cat\ndog\n")
    document = run_json(capsys, "explain", "model.toml", "--labels", "labels.txt")
    probabilities = {answer["label"]: answer["probability"] for answer in document["answers"]}
    assert probabilities == pytest.approx({"cat": 1 / (1 + np.exp(-3)), "dog": 1 / (1 + np.exp(3))})
    assert np.min(document["map"]) > 0  # brightness raises the negative class's score


@pytest.mark.parametrize("activation", ["", "| sigmoid"])
def test_binary_model_trains(activation, capsys):
    save_image_directories({"cat": 200, "dog": 20})
    options = ["--net", f"gap | dense 1 {activation}", "--rate", "0.3", "--out", "out.toml"]
    assert run_json(capsys, "train", "--data", "data", *options)["loss"] < 0.1
    assert run_json(capsys, "explain", "out.toml")["answers"][0]["label"] == "cat"


def test_multilabel_probabilities_are_independent(capsys):
    save_model([-20, -30], [10, 15])
    assert main(["explain", "model.toml"]) == 0
    assert "--task multilabel" in capsys.readouterr().err
    answers = run_json(capsys, "explain", "model.toml", "--task", "multilabel")["answers"]
    expected = 1 / (1 + np.exp([6, 9]))
    assert [answer["probability"] for answer in answers] == pytest.approx(expected)
    images = np.array([0.1, 0.9, 0.1, 0.9])[:, None, None] * np.ones((8, 8))
    np.savez("tags.npz", images=images, labels=[[1, 1], [0, 0], [1, 0], [0, 0]])
    options = ["model.toml", "--data", "tags.npz"]
    metrics = run_json(capsys, "evaluate", *options, "--task", "multilabel")
    assert metrics["accuracy"] == 3 / 4
    assert metrics["label_accuracy"] == 7 / 8
    assert main(["evaluate", *options]) == 2
    assert "--task multilabel" in capsys.readouterr().err


def test_numbered_directories_name_both_orders(capsys):
    text_order = sorted(map(str, range(12)))
    save_image_directories({name: 20 * index for index, name in enumerate(text_order)})
    centers = (20 * np.arange(12) + 4.5) / 255
    save_model(2 * centers, -(centers**2))
    assert main(["evaluate", "model.toml", "--data", "data"]) == 2
    assert f"--classes {','.join(text_order)}" in capsys.readouterr().err
    options = ["model.toml", "--data", "data", "--classes"]
    assert run_json(capsys, "evaluate", *options, ",".join(text_order))["accuracy"] == 1
    number_order = ",".join(map(str, range(12)))
    assert run_json(capsys, "evaluate", *options, number_order)["accuracy"] == pytest.approx(2 / 12)


def test_check_reports_a_majority_class_predictor(capsys):
    save_model([0.01, 0], [1, 0])
    images = np.random.default_rng(0).integers(0, 256, (200, 8, 8), np.uint8)
    np.savez("rare.npz", images=images, labels=np.arange(200) % 50 == 0)
    report = run_json(capsys, "check", "model.toml", "--data", "rare.npz", status=1)
    assert [finding["kind"] for finding in report["findings"]] == ["chance"]
    assert report["accuracy"] == 0.98


def test_check_reports_preprocessing_before_weights(capsys):
    """The model expects (x - 0.5) / 0.5, and its ReLU is dead on pixels from 0 to 1."""
    params = {1: {"weight": [[-9]]}, 4: {"weight": [[0], [1]], "bias": [0.5, 0]}}
    scene = Scene.build("conv 1 k=1 | relu | gap | dense 2", np.ones((8, 8)), params)
    write_scene(scene, Path("model.toml"))
    save_image_directories({"bright": 200, "dark": 20})
    options = ["check", "model.toml", "--data", "data"]
    findings = run_json(capsys, *options, status=1)["findings"]
    assert [finding["kind"] for finding in findings] == ["preprocessing"]
    fix_options = findings[0]["fix"]["options"]
    assert f"50%; with {fix_options}, it is 100%" in findings[0]["text"]
    assert main([*options, *fix_options.split()]) == 0
    assert "Accuracy 100.00%" in capsys.readouterr().out
    report = run_json(capsys, "check", "model.toml", status=1)
    assert "preprocessing" in report["findings"][0]["text"]
    assert "leakyrelu" not in json.dumps(report)
    assert {"chance", "preprocessing"} <= set(report["checks"]["skipped"])


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (build_brightness_model([50], [17.2]), ["Regression", "y[0] 57.2"]),
        (build_brightness_model([-10], [5]).with_labels(["cat", "dog"]), ["cat 95%", "dog 5%"]),
        (build_brightness_model([9, 8], [0, 0], "| sigmoid"), ["0 >99%", "1 >99%"]),
    ],
)
def test_every_view_shows_each_task(scene, expected):
    app = AppDriver(scene)
    for view in VIEW_NAMES:
        assert "100%" not in app.text
        if view == "Why":
            for text in expected:
                assert text in app.normalized_text
            app.press("space tab ] tab tab").run_until_idle()
        app.press("v")


def test_logit_bar_direction_matches_sign():
    app = AppDriver(build_brightness_model([0, 0, 0], [-9, 6, -3]).with_labels(["aa", "bb", "cc"]))
    rows = [line for line in app.press("v").lines if "│" in line and "█" in line][-3:]
    left, right = zip(*(row.rsplit("│", 1) for row in rows), strict=True)
    assert [part.endswith("█") for part in left] == [True, False, True]
    assert [part.startswith("█") for part in right] == [False, True, False]
