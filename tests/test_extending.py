"""A new layer type needs only one class, and a new lesson only one file."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from convscope.engine.layers import LAYER_TYPES
from convscope.engine.layers.activations import Activation
from convscope.presets import course
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver


@pytest.fixture
def leaky():
    @dataclass(frozen=True)
    class Leaky(Activation):
        keyword, title, description = "leaky", "Leaky", "Keeps a tenth of each negative value."
        formula = "leaky({x})"

        def activate(self, x):
            return np.where(x > 0, x, x / 10)

        def compute_derivative(self, x, y):
            return np.where(x > 0, 1, 0.1).astype(x.dtype)

    yield
    del LAYER_TYPES["leaky"]


def test_new_layer_type_works_in_notation_menus_views_and_training(leaky, capsys):
    app = AppDriver().press("tab tab do:add-layer").type("leaky")
    assert app.scene.values[2][0, 0, :2].tolist() == [3, -0.1]
    assert "leaky(-1) = -0.1" in app.press("home right").normalized_text
    expected_texts = {
        "network": "leaky1[0, 0, 1]: sum = -1; leaky(-1) = -0.1",
        "wiring": "shared: a convolution 288 18",
        "field": "leaky1[0, 0, 1] = -0.1",
        "shift": "3.0 -0.1 -0.3 -0.1 3.0 -0.1 -0.3 -0.1 0 0 0 0",
        "why": "Gradient: attribution[",
        "train": "> leaky > maxpool 2",
    }
    for view, expected in expected_texts.items():
        assert expected in app.press(f"do:view-{view}").run_until_idle().normalized_text, view

    # This pooled element is leaky(-1), and its kernel sums to -3.
    upstream = np.zeros((2, 2, 2))
    upstream[1, 0, 0] = 1
    assert app.scene.gradients(upstream)[0]["input"].sum() == pytest.approx(0.1 * -3)

    assert "leaky" in AppDriver().press("do:previous-activation").scene.notation
    network = "conv 4 | leaky | maxpool 2 | dense 10"
    assert (
        main(["train", "--data", "digits", "--net", network, "--epochs", "5", "--out", "a.toml"])
        == 0
    )
    assert float(re.search(r"Accuracy ([\d.]+)%", capsys.readouterr().out)[1]) > 90
    assert main(["summary", "a.toml"]) == main(["export", "a.toml", "a.md"]) == 0


@pytest.mark.parametrize("file", ["a.onnx", "a.py"])
def test_export_of_unsupported_layer_fails(leaky, file, capsys):
    assert main(["export", "lecture", file, "--net", "leaky"]) == 2
    assert "leaky" in capsys.readouterr().err and not Path(file).exists()


def test_new_lesson_appears_in_contents_and_navigation(monkeypatch, request):
    shutil.copytree(course.LESSONS_DIRECTORY, "lessons")
    Path("lessons/99-more.toml").write_text(
        'part = "Extra"\ntitle = "More"\n[[step]]\nscene = "rgb"\ntext = "It is {shape 0}."'
    )
    monkeypatch.setattr(course, "LESSONS_DIRECTORY", Path("lessons").absolute())
    for cached in (course.get_lesson_paths, course.load_preset_lesson):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    app = AppDriver.start_lesson("pytorch", 6).press("do:next-step")
    assert "It is 3x6x6." in app.text and "37. More" in app.press("do:contents").text
