"""`export model.py` and the code panel, which share one generator."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.engine.interop.pytorch_code.layers import format_layer_line
from convscope.engine.interop.pytorch_code.script import write_script
from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import Run
from convscope.tui.cli import main
from convscope.tui.course.snapshots import capture_snapshot, restore_snapshot
from convscope.tui.terminal.clipboard import copy_to_clipboard
from tests.support.app_driver import AppDriver
from tests.support.networks import build_random_graph, build_random_scene, randomize_weights
from tests.support.sampling import get_sample_count

IMAGE = np.random.default_rng(0).random((3, 6, 6))


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.set_default_dtype(torch.float32)


def assert_script_matches(scene, torch):
    """Compare the exported model's output and parameter count with the scene's."""
    write_script(scene, Path("model.py"))
    script = runpy.run_path("model.py", run_name="__main__")
    torch.set_default_dtype(torch.float64)
    model = script["load_model"]()
    output = model(torch.tensor(np.stack([scene.input] * 2))).detach()
    np.testing.assert_allclose(output[1], scene.output, 1e-7, 1e-9, err_msg=scene.notation)
    assert sum(p.numel() for p in model.parameters()) == scene.network.parameter_count
    assert not model.training


@pytest.mark.parametrize("build_scene", [build_random_scene, build_random_graph])
def test_script_matches_random_networks(build_scene, torch):
    for seed in range(get_sample_count(60)):
        assert_script_matches(build_scene(seed), torch)


@pytest.mark.parametrize(
    "network",
    [
        "conv 3 pad=1 as a | relu | conv 3 pad=1 tie=a | conv 3 flip=yes tie=a",
        "conv 3 k=1 as a | gap | dense 3 tie=a",
        "conv 2 bias=no as a | convt 3 tie=a:weight",
        "batchnorm momentum=none as a | batchnorm momentum=none tie=a | batchnorm tie=a:var",
        "batchnorm train=bias | scale train=none | gap | scale train=weight",
        "relu as forward | tanh as class | conv 3 k=1 as a.0 | relu as a_0 | relu as 1a "
        "| relu as __b | relu as torch | relu as x | relu as identity | relu as 卷积 | add x torch",
    ],
)
def test_script_handles_ties_constants_and_reserved_names(network, torch):
    scene = randomize_weights(Scene.build(network, IMAGE), np.random.default_rng(0))
    assert_script_matches(
        scene.with_preprocessing(mean=0.4, std=(0.1, 0.2, 0.3), channel_order="bgr"), torch
    )


def test_few_hand_set_weights_stay_in_the_script_which_checks_them(torch):
    assert main(["export", "lecture", "model.py"]) == 0
    assert not list(Path().glob("*.npz"))
    text = Path("model.py").read_text()
    exec(text, {"__name__": "__main__"})
    with pytest.raises(AssertionError):
        exec(text.replace('weight"] = ', 'weight"] = 1.001 * '), {"__name__": "__main__"})


def test_lenet_fits_on_a_page_and_other_files_are_kept():
    Path("model.npz").write_text("mine")
    lenet = presets.load_preset_scene("lenet5")
    for scene in (Scene.build(lenet.layers, lenet.input), lenet):
        write_script(scene, Path("model.py"))
    assert len(Path("model.py").read_text().splitlines()) <= 70
    assert Path("model.npz").read_text() == "mine"
    assert len(list(Path().glob("model.*.npz"))) == 1


def test_projection_shortcut_reads_as_in_torchvision():
    network = "conv 4 stride=2 pad=1 as a | from input conv 4 k=1 stride=2 | add a"
    scene = Scene.build(network, IMAGE)
    write_script(scene, Path("model.py"))
    lines = [line.partition("#")[0].strip() for line in Path("model.py").read_text().splitlines()]
    assert lines[lines.index("identity = x") :][1:5] == [
        "x = self.a(x)",
        "identity = self.conv2(identity)",
        "x = x + identity",
        "return x",
    ]
    assert format_layer_line(scene.network, 3) == "add1 = conv2 + a"


def test_layer_line_shows_the_flatten_that_its_shapes_include():
    network = Scene.build("gap | linear 2", np.ones((3, 4, 4))).network
    assert format_layer_line(network, 1).endswith("  # self.pool1(x).flatten(1)")
    assert format_layer_line(network, 2) == "self.fc1 = nn.Linear(3, 2)"


@pytest.mark.parametrize(
    ("head", "task", "optimizer"),
    [
        ("dense 2 | softmax", "classification", "adam"),
        ("dense 1 | sigmoid", "binary", "momentum"),
        ("dense 2 | sigmoid", "multilabel", "sgd"),
    ],
)
def test_training_loop_gives_the_same_weights_as_run(head, task, optimizer, torch):
    images = np.random.default_rng(0).integers(0, 256, (8, 3, 6, 6), np.uint8)
    labels = np.arange(8) % 2
    samples = Samples(images, labels)
    scene = Scene.build(f"conv 2 | batchnorm | tanh | {head}", IMAGE).with_task(task)
    scene = scene.with_preprocessing(input_range=255, mean=100, std=50)
    recipe = Recipe(optimizer, rate=0.05, epochs=3, batch=8, decay=0.01)  # one batch: no shuffling
    run = Run(scene, Dataset("data", ("a", "b"), samples, samples), recipe, [2])
    list(run.steps())
    write_script(scene, Path("model.py"), TrainingSetup(run.data, recipe, [2]))
    script = runpy.run_path("model.py")
    model = script["load_model"]()
    script["train"](model)
    expected = run.model.scene().params(1)["weight"]
    np.testing.assert_allclose(model.conv1.weight.detach(), expected, atol=1e-4)


def test_data_option_adds_a_loop_that_prints_the_accuracy(torch, capsys):
    command = "export digits-cnn model.py --epochs 1 --batch-size 256 --lr 0.002 --freeze conv1"
    assert main([*command.split(), "--data", "digits"]) == 0
    code = Path("model.py").read_text()
    assert "EPOCHS = 1\nBATCH_SIZE = 256\nLEARNING_RATE = 0.002\n" in code
    assert "model.conv1.requires_grad_(False)" in code
    exec(code, {"__name__": "__main__", "__file__": "model.py"})
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 80


def test_hyperparameter_option_needs_data(capsys):
    assert main(["export", "digits-cnn", "model.py", "--lr", "0.1"]) == 2
    assert "--lr needs --data" in capsys.readouterr().err


def test_export_from_train_view_has_its_hyperparameters_and_frozen_layers():
    app = AppDriver("digits-cnn").press("do:view-train")
    trainer = app.controller.switcher.view.trainer
    trainer.recipe = replace(trainer.recipe, rate=0.125)
    trainer.frozen_layers = {1}
    app.press("do:save-code enter")
    code = Path("digits-cnn.py").read_text()
    assert "LEARNING_RATE = 0.125" in code and "model.conv1.requires_grad_(False)" in code


def test_code_panel_follows_edits_and_the_cursor():
    app = AppDriver("lecture").press("do:code")
    assert "> self.conv1 = nn.Conv2d(1, 2, kernel_size=3, bias=False)" in app.normalized_text
    app.press("do:add-layer t a n h enter")
    assert "> self.tanh1 = nn.Tanh()" in app.normalized_text
    assert "tanh1" not in app.press("do:undo").text
    assert "import torch" in app.press("do:code-up do:code-up").text
    snapshot = capture_snapshot(app.controller.switcher)
    assert "import torch" not in app.press("do:code").text
    restore_snapshot(app.controller.switcher, snapshot)
    assert "nn.Conv2d" in app.text and app.controller.switcher.code_panel


def test_code_is_copied_and_exported_from_the_app(monkeypatch):
    app = AppDriver("lecture")
    copied = []
    app.controller.copy_to_clipboard = copied.append
    app.press("do:copy-code do:save-code enter")
    assert copied[0].startswith("import torch\n")
    assert copied[0].partition("class Net")[2] in Path("lecture.py").read_text()
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    copy_to_clipboard("abc", copied.append)
    assert copied[1:] == ["\x1b]52;c;YWJj\a"]
