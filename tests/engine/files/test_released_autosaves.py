"""Autosaves written by fee54ae open whole. Never regenerate these fixtures."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files.autosave import AutosaveDirectory, AutosaveFile
from convscope.engine.history import History
from convscope.engine.layers import ReLU

FIXTURES = Path(__file__).parents[2] / "fixtures" / "fee54ae" / "autosaves"
REDO_STEP_COUNT = 2


def set_element(array, flat_index, value):
    result = array.copy()
    result.flat[flat_index] = value
    return result


def build_settings_history():
    """Return scenes whose consecutive differences cover every setting."""
    kernel = [[1, -1], [2, 0.5]]
    scenes = [
        Scene.build("conv 1 k=2 | dense 2", np.arange(9).reshape(3, 3), {1: {"weight": kernel}})
    ]
    scenes.append(scenes[-1].with_input(set_element(scenes[-1].input, 4, -7.25)))
    scenes.append(replace(scenes[-1], labels=("cat", "狗"), target=1, data="digits"))
    scenes.append(replace(scenes[-1], trained_on=TrainingSource(16, 16), crop=0.5))
    source = TrainingSource(255, 250, "0a1b", "2c3d", 0.125)
    scenes.append(replace(scenes[-1], trained_on=source, crop=0.875, fixed_size=True, seed=5))
    scenes.append(scenes[-1].spliced(1, 0, ReLU()))
    scenes.append(scenes[-1].with_params(2, weight=[[3, 4], [5, 6]]))
    scenes.append(replace(scenes[-1], labels=(), target=None, trained_on=None, crop=None))
    return scenes


def build_large_history():
    """Return scenes with an 8-bit image, explicit weights and edited random weights."""
    image = (np.arange(10_000).reshape(100, 100) % 256) / 255
    weight = np.arange(1400).reshape(200, 7) / 8
    scenes = [Scene.build("dense 7 | dense 200", image, {2: {"weight": weight}}, seed=3)]
    scenes.append(
        scenes[-1].with_params(1, weight=set_element(scenes[-1].params(1)["weight"], 9, 2))
    )
    scenes.append(scenes[-1].with_params(2, weight=set_element(weight, 11, -0.1)))
    scenes.append(scenes[-1].with_input(set_element(image, 5, 0.3)))
    scenes.append(scenes[-1].spliced(1, 0, ReLU()))
    scenes.append(scenes[-1].with_params(3, weight=-weight))
    scenes.append(scenes[-1].with_params(3, bias=np.ones(200)))
    return scenes


def assert_history_equals(document, expected_scenes):
    history = History(document.scene, document.changes)
    assert history.scene.is_equal_to(expected_scenes[-1 - REDO_STEP_COUNT])
    for expected in expected_scenes[-REDO_STEP_COUNT:]:
        assert history.redo() and history.scene.is_equal_to(expected)
    assert not history.redo()
    for expected in reversed(expected_scenes[:-1]):
        assert history.undo() and history.scene.is_equal_to(expected)
    assert not history.undo()


@pytest.mark.parametrize(
    ("name", "build_history"),
    [("settings", build_settings_history), ("large", build_large_history)],
)
def test_released_autosave_opens_with_its_history_and_survives_rewriting(name, build_history, home):
    autosaves = AutosaveDirectory(shutil.copytree(FIXTURES, home / "work"), presets.picture)
    path = autosaves.path / f"{name}.npz"
    autosaves.prune()
    for _ in range(2):
        document = autosaves.load(path)
        assert (document.name, document.unsaved) == (f"{name}.toml", True)
        assert (document.file, document.file_mtime_ns) == (Path(f"/course/{name}.toml"), 1234)
        assert_history_equals(document, build_history())
        autosave = AutosaveFile(autosaves, path)
        autosave.write(document)
        autosave.release()
    assert autosaves.errors == []
