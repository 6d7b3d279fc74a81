"""Files stored by a release must open in every later one. Never regenerate these fixtures."""

import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.course.progress import read_progress
from convscope.engine.files.autosave import AutosaveDirectory
from convscope.engine.files.scene_file import build_scene_header
from convscope.presets import course
from convscope.presets.released_steps import get_format_1_step_keys
from convscope.tui.app.lesson_check import find_lesson_errors
from convscope.tui.course.stores import get_progress_path
from convscope.tui.state.preferences import get_state_directory
from tests.support.app_driver import AppDriver

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format-1"
# A scene file can name a built-in image as its input, so those must not change either.
BUILT_IN_IMAGE_SUMS = {
    "shapes": 636618.0,
    "camera": 18867706.4,
    "chelsea": 147047424.9,
    "coffee": 93537990.6,
    "brick": 18519543.5,
    "dot": 27.0,
    "edge": 1072.0,
    "cross": 441.0,
    "diagonal": 252.0,
    "square": 504.0,
    "chequers": 1008.0,
    "ramp": 739.2,
    "colours": 2178.0,
    "blank": 0.0,
}


def assert_scene_is_intact(scene):
    assert scene.notation == "conv 1 k=2 | relu | dense 2 | softmax"
    assert (scene.labels, scene.target, scene.data) == (("cat", "dog"), 1, "digits")
    assert scene.values[2].tolist() == [[[0, 0], [0, 3]]]
    drawn = np.random.RandomState([3, 3]).uniform(-0.5, 0.5, (2, 4))
    assert scene.values[3] == pytest.approx(3 * drawn[:, 3])


def test_format_1_scene_opens():
    assert_scene_is_intact(presets.open_scene(FORMAT_1 / "scene.toml"))


def test_format_1_autosave_opens(home):
    shutil.copy(FORMAT_1 / "autosave.npz", home)
    document, _path = AutosaveDirectory(home, presets.picture).load_latest()
    assert_scene_is_intact(document.scene)
    assert (document.name, document.unsaved) == ("mine.toml", True)


def test_format_1_progress_is_migrated_to_the_same_steps():
    stored = read_progress(FORMAT_1 / "progress.toml").rename_steps(get_format_1_step_keys())
    assert stored.last_step == ("pattern", "design") and stored.autosave_names == {
        stored.last_step: "autosave.npz"
    }
    assert set(stored.records) == {
        ("window", "slide"),
        ("window", "sweep"),
        ("notes/week 1.toml", "2"),
    }
    get_progress_path().parent.mkdir(parents=True)
    shutil.copy(FORMAT_1 / "progress.toml", get_progress_path())
    app = AppDriver.start_lesson()
    assert "2. Filters and ReLU" in app.text and "step 3 of" in app.text
    assert "●○○○●○" in app.press(",").text  # a step was inserted between the two
    app.press("escape n").workspace.close()
    assert set(read_progress(get_progress_path()).records) >= set(stored.records)


def test_newer_format_is_rejected_and_left_unchanged(home):
    for name, read in (("scene.toml", presets.open_scene), ("progress.toml", read_progress)):
        text = (FORMAT_1 / name).read_text("utf-8").replace("format = 1", "format = 99")
        (home / name).write_text(text)
        with pytest.raises(ConvscopeError, match="newer convscope"):
            read(home / name)
        assert (home / name).read_text() == text
    np.savez(home / "new.npz", about='{"scene": {"format": 99}}')
    autosaves = AutosaveDirectory(home, presets.picture)
    assert autosaves.load_latest() is None and "newer convscope" in autosaves.errors[0]
    autosaves.prune()
    assert (home / "new.npz").exists()


@pytest.mark.parametrize(("name", "moment"), BUILT_IN_IMAGE_SUMS.items())
def test_built_in_images_are_unchanged(name, moment):
    values = presets.picture(name).ravel()
    assert values @ np.arange(len(values)) == pytest.approx(moment, abs=0.06)


def test_format_1_lesson_opens():
    lesson = course.open_lesson(str(FORMAT_1 / "lesson.toml"))
    assert (lesson.title, lesson.part, len(lesson.steps)) == ("Edges", "Week 1", 3)
    assert [press.key for press in lesson.steps[1].solution] == ["g", "i", "enter"]
    assert list(find_lesson_errors(lesson)) == []


def test_format_1_lesson_step_autosave_is_restored(home):
    shutil.copytree(FORMAT_1 / "course-state", get_state_directory())
    shutil.copy(FORMAT_1 / "lesson.toml", home)
    progress = get_state_directory() / "progress.toml"
    progress.write_text(progress.read_text().replace("FOLDER", quote(str(home))))
    for app, title, weight in (
        (AppDriver.start_lesson(), "Edges", 9),
        (AppDriver.start_lesson(2, 3), "2. ", 7),
    ):
        assert title in app.text and "These are your own changes" in app.normalized_text
        assert app.scene.params(1)["weight"].flat[0] == weight


def test_a_new_format_is_written_only_for_content_that_needs_it():
    scene = presets.load_preset_scene("lecture")
    assert [build_scene_header(s)["format"] for s in (scene, replace(scene, fixed_size=True))] == [
        1,
        2,
    ]
