import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.presets.comparisons import Comparison
from convscope.tui.cli import main
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, get_palette
from convscope.tui.views.train.gradients import draw_gradient_norms
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only
from tests.support.terminal import Terminal


def open_digits_training(recipe="epochs=3"):
    return AppDriver().press("V space enter enter do:recipe").type(recipe)


def test_training_is_one_undo_step_and_updates_the_scene():
    app = open_digits_training()
    before = app.scene
    app.press("]").run_until_idle().press("m o").run_until_idle()
    assert "epoch 1.00/3, step 46" in app.text
    app.press("space").run_until_idle()
    assert float(re.search(r"validation accuracy ([\d.]+)%", app.text)[1]) > 90
    trained = app.scene
    assert trained.output.argmax() == trained.target
    app.workspace.autosaver.writer.flush()
    assert app.workspace.autosaver.directory.load_latest()[0].scene.is_equal_to(trained)
    assert app.press("u").scene.is_equal_to(before)
    assert "softmax" in app.press("U v v").text and app.scene.is_equal_to(trained)


def test_pause_rewind_reset_and_learning_rate_change():
    app = open_digits_training()
    start = app.scene.params(1)["weight"]
    app.press("m o").run_until_idle()
    first = app.scene
    assert app.press("m o").run_until_idle().press("[").scene.is_equal_to(first)
    assert (app.press("m r").scene.params(1)["weight"] == start).all()
    assert "lr=0.02" in app.press("space e l enter").text and app.controller.tick_interval == 0
    assert app.press("space").controller.tick_interval is None


def test_text_matches_a_run_paused_within_an_epoch():
    app = open_digits_training()
    assert "before this run" in app.text
    assert "before this run" not in app.press("]").run_until_idle().text
    assert "· validation accuracy" in app.press("m o").run_until_idle().text
    next(app.controller.switcher.view.trainer.run.steps())  # one batch, without validation
    assert "· last validation accuracy" in app.press("tab").text


def test_frozen_explicit_filters_do_not_change():
    app = AppDriver().press("V i enter down enter m f m o").run_until_idle()
    assert app.scene.notation == "conv 2 k=3 bias=no | maxpool 2 | dense 10 | softmax"
    assert (
        app.scene.params(1)["weight"] == presets.load_preset_scene("lecture").params(1)["weight"]
    ).all()
    assert "frozen: conv1" in app.text and "step 46" in app.text


def test_divergence_is_explained_and_no_nan_is_shown():
    app = open_digits_training("optimiser=sgd rate=1e9").press("space").run_until_idle()
    assert "diverged" in app.normalized_text and np.isfinite(app.scene.output).all()


def test_a_dead_run_recovers_after_the_offered_restart():
    keys = "V space enter enter e 0 . 1 enter enter m o".split()
    app = AppDriver().press(" ".join(keys)).run_until_idle()
    assert "channels are dead" in app.normalized_text and "m r restarts" in app.normalized_text
    recovery_keys = "e 0 . 0 0 1 enter enter space enter".split()
    app.press(" ".join(recovery_keys[:-2]))
    assert "m r restart" in app.lines[-1] and "the network is dead" in app.text
    assert "Restart from the initial weights (m r)" in app.press("space").text
    app.press("enter space m o").run_until_idle().press("m o").run_until_idle()
    assert float(re.search(r"validation accuracy ([\d.]+)%", app.text)[1]) > 80
    assert "dead" not in app.text and len(keys) + len(recovery_keys) == 22


def test_draw_opens_blank_and_changes_the_input_only_with_a_stroke():
    app = AppDriver("mnist-cnn")
    sample = app.scene
    assert app.press("V tab tab shift+tab").scene.is_equal_to(sample)
    drawing = app.press("d").scene.input
    assert 0 < np.count_nonzero(drawing) < 30 and app.scene.target is None
    assert (app.press("tab shift+tab d down").scene.input >= drawing).all()
    assert app.press("u u").scene.is_equal_to(sample)


def test_gradient_norms_share_one_logarithmic_axis():
    scene = Scene.build("dense 2 | dense 2 | dense 2 | dense 2", np.eye(2))
    for norm, expected_label in (1e-5, "1e-5"), (10, "1e1"):
        canvas = Canvas.create_blank(60, 15, get_palette(ColorDepth.EIGHT_BIT))
        draw_gradient_norms(canvas, scene, {1: norm, 2: 0}, 1)
        rows = canvas.to_lines()[2:13]
        assert rows[0].startswith(" 1e2┤") and rows[-1].startswith("1e-8┤")
        assert f"{expected_label}┤▄" in "".join(rows)


def test_a_pinned_run_stays_on_the_charts():
    app = open_digits_training("epochs=1").press("space").run_until_idle()
    assert "pinned" in app.press("m p m r").text


@pytest.mark.parametrize(
    ("strokes", "digit"),
    [
        ("d " + "down " * 8, "1"),
        ("left left left d " + "right " * 6 + "down down left " * 3 + "down", "7"),
    ],
)
def test_digit_drawn_by_keyboard_is_classified(strokes, digit):
    assert f"Prediction: {digit}" in AppDriver("mnist-cnn").press(f"V tab {strokes}").text


def test_mouse_stroke_is_one_undo_step():
    app = AppDriver("mnist-cnn").press("V tab x")
    x, y = app.find_text("Draw here")
    app.send_pointer(x + 14, y + 3).send_pointer(x + 14, y + 7, is_drag=True).send_pointer(
        x + 14, y + 12, is_drag=True
    )
    assert "Prediction: 1" in app.text
    assert not app.press("u").scene.input.any()


def test_backprop_page_matches_finite_differences_and_applies_sgd():
    app = open_digits_training().press("shift+tab shift+tab")
    gradient, check = (
        float(re.search(rf"{word} = (\S+)", app.text)[1]) for word in ("products", "2h")
    )
    assert gradient == pytest.approx(check, rel=1e-4) and gradient
    before = app.scene.params(1)["weight"]
    step = app.press("enter").scene.params(1)["weight"] - before
    assert np.count_nonzero(step) == 1 and step.sum() == pytest.approx(-0.01 * gradient, rel=1e-3)


@full_run_only
def test_comparison_ranks_conv_above_dense_and_keeps_the_scene(monkeypatch):
    monkeypatch.setattr("convscope.presets.comparisons.SEED_COUNT", 2)
    entry = presets.get_catalog()["comparisons"]["little-data"]
    monkeypatch.setitem(entry, "recipe", "epochs=12 rate=0.005")
    app = AppDriver().press("V shift+tab i").type("mlp, local").run_until_idle()
    scores = {
        name: [float(s) for s in rest]
        for name, *rest in re.findall(
            r"(\w+) [\d,]+ (\S+)% (\S+)% \(.*?\) (\S+)%", app.normalized_text
        )
    }
    assert set(scores) == {"MLP", "local", "CNN"}
    assert scores["CNN"][1] > scores["MLP"][1] > scores["MLP"][2]
    assert app.scene.is_equal_to(presets.load_preset_scene("lecture"))


@full_run_only
def test_pixel_permutation_lowers_only_cnn_accuracy(monkeypatch):
    monkeypatch.setattr("convscope.presets.comparisons.SEED_COUNT", 1)
    comparison = Comparison.from_preset("shuffled")
    list(comparison.train())
    dense, dense_shuffled, conv, conv_shuffled = (
        r.runs[0].evaluation.accuracy for r in comparison.networks
    )
    assert abs(dense - dense_shuffled) < 0.03 and conv - conv_shuffled > 0.08


@pytest.mark.parametrize("name", presets.get_catalog()["comparisons"])
def test_every_comparison_starts(name):
    comparison = Comparison.from_preset(name)
    assert any(comparison.networks[0].runs[0].step for _pause in comparison.train())
    assert {len(network.runs) for network in comparison.networks} == {3}


def test_train_and_evaluate_agree(capsys):
    options = ["--data", "digits", "--json"]
    assert main(["train", *options, "--net", "dense 10", "--epochs", "2", "--out", "a.toml"]) == 0
    trained = json.loads(capsys.readouterr().out)
    main(["evaluate", "a.toml", *options])
    scored = json.loads(capsys.readouterr().out)
    assert trained["accuracy"] == scored["accuracy"] > 0.8
    assert (trained["samples"], scored["samples"]) == (1442, 355)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data digts", "Did you mean 'digits'"),
        ("train --data digits --net conv4", "add `linear 10`"),
        ("train --data digits --epochs 0", "epochs is 0"),
        ("train --data digits --out no/where.toml", "cannot be written"),
        ("train --data digits --net dense9|dense10 --optimiser sgd --rate 1e9", "diverged"),
        ("evaluate digits-cnn --data mnist", "weights are for an input of 1x8x8"),
    ],
)
def test_invalid_arguments_exit_with_status_2(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_sigint_saves_the_trained_weights():
    options = "train --data digits --epochs 9999 --out a.toml".split()
    with Terminal(
        [sys.executable, "-m", "convscope.tui", *options], ready="validation accuracy"
    ) as terminal:
        terminal.type("\x03")
        assert terminal.wait_for_exit() == 0
        assert "stopped early" in terminal.text
    scene = presets.open_scene("a.toml")
    assert scene.output.argmax() == scene.target


def test_a_finished_run_is_not_restarted_and_a_reset_can_be_undone():
    app = open_digits_training("epochs=1").press("space").run_until_idle()
    trained = app.scene
    assert "The run is finished" in app.press("]").text
    assert app.press("m r u").scene.is_equal_to(trained)


def test_reset_restores_initial_weights_after_optimizer_change():
    app = open_digits_training("epochs=1")
    start = app.scene
    assert (
        app.press("space")
        .run_until_idle()
        .press("m p do:recipe")
        .type("optimiser=sgd")
        .press("m r")
        .scene.is_equal_to(start)
    )
    assert not app.press("m n").scene.has_same_weights_as(start)


def test_divergence_does_not_overwrite_the_output_file(capsys):
    Path("a.toml").write_text("good")
    assert main("train --data digits --epochs 2 --rate 1 --out a.toml --force".split()) == 2
    assert "diverged" in capsys.readouterr().err and Path("a.toml").read_text() == "good"


def test_dataset_loads_from_npz():
    np.savez(
        "mine.npz", images=np.random.default_rng(0).random((20, 9, 9)), labels=np.arange(20) % 2
    )
    app = (
        AppDriver()
        .press("V i")
        .type("a file")
        .type("mine")
        .run_until_idle()
        .press("enter ]")
        .run_until_idle()
    )
    assert app.scene.labels == ("0", "1") and "step 1" in app.text


def test_weights_page_scrolls():
    app = AppDriver(Scene.build("dense 60", np.eye(28))).press("V tab tab")
    assert "1 to " in app.text and " of 60" in app.text
    assert "to 60 of 60" in app.press("down " * 9).text and "1 to " in app.press("up " * 9).text


def test_loss_curve_is_drawn_with_zero_frame_timeout():
    app = AppDriver.start_lesson("downhill", 2)
    app.set_frame_timeout(0)
    assert "Loss" in app.press("p").run_until_idle().text


def test_new_preprocessing_discards_the_run_and_the_cached_accuracy():
    app = open_digits_training("epochs=1").press("space").run_until_idle()
    trainer = app.controller.switcher.view.trainer
    samples = trainer.data.validation
    assert trainer.compute_accuracy(samples) > 0.7
    app.workspace.editor.apply_edit(app.scene.with_preprocessing(mean=1, std=-1))
    trainer.sync()
    assert trainer.compute_accuracy(samples) < 0.5
    assert trainer.get_or_create_run().model.preprocessing == app.scene.preprocessing


def test_new_class_order_discards_the_run():
    app = open_digits_training("epochs=1").press("space").run_until_idle()
    app.workspace.editor.apply_edit(app.scene.with_labels(reversed(app.scene.labels)))
    app.controller.switcher.view.trainer.sync()
    assert app.controller.switcher.view.trainer.get_or_create_run().data.classes == tuple(
        "9876543210"
    )
