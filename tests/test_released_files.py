"""Files written by release fee54ae load without loss. Never regenerate the fixtures."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine.course.lesson_file import read_lesson
from convscope.engine.course.scores import PracticeScore, read_scores
from convscope.tui.cli import main
from convscope.tui.course.snapshots import capture_snapshot
from convscope.tui.state.preferences import Preferences, get_default_language, get_state_directory
from tests.support.app_driver import AppDriver

FIXTURES = Path(__file__).parent / "fixtures" / "fee54ae"
CHECKSUMS = json.loads((FIXTURES / "checksums.json").read_text())
HOMEWORK_ID = "/srv/cnn/homework.toml"  # progress is keyed by the lesson's path
HOMEWORK_OUTCOMES = "done retried right wrong right right shown right right right right right done"


def load_homework():
    return read_lesson(FIXTURES / "homework.toml", HOMEWORK_ID)


def install_state():
    shutil.copytree(FIXTURES / "state", get_state_directory())


def run_report(lesson, submission, capsys):
    Path("in").mkdir()
    shutil.copy(FIXTURES / "submissions" / submission, "in")
    assert main(["report", str(lesson), "in", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_scene_with_normalization_layer():
    scene = presets.open_scene(FIXTURES / "normalized.toml")
    normalized = (np.arange(16).reshape(4, 4) / 16 - 0.5) / 0.25
    kernels = [2 * np.eye(3) - 1, np.tile([-1, 1, -1], (3, 1))]
    windows = np.lib.stride_tricks.sliding_window_view(normalized, (3, 3))
    expected = [(windows * kernel).sum(axis=(2, 3)).max() for kernel in kernels]
    assert scene.output.ravel() == pytest.approx(expected)


def test_scene_with_skip_connection():
    scene = presets.open_scene(FIXTURES / "residual.toml")
    assert [layer.keyword for layer in scene.layers] == ["conv", "relu", "conv", "add", "relu"]
    assert scene.input.sum() == 12
    assert np.array_equal(scene.output, np.maximum(scene.values[3] + scene.input, 0))


def test_lesson_with_every_kind_of_step(capsys):
    assert main(["learn", str(FIXTURES / "homework.toml"), "--check"]) == 0
    output = capsys.readouterr().out
    for number, answer in enumerate(["3", "yes", "2", "2x4x4", "relu", "25.0%"], 2):
        assert f"step {number}: The answer is {answer}." in output


def test_step_ids_and_checksums_are_unchanged():
    lesson = load_homework()
    assert {step.id: step.checksums for step in lesson.steps} == CHECKSUMS["homework"]["steps"]
    assert lesson.version == CHECKSUMS["homework"]["version"]


def test_deck_restores_the_saved_state_of_every_view():
    slides = tomllib.loads((FIXTURES / "deck.toml").read_text())["step"]
    assert len({slide["view"] for slide in slides}) == 7
    app = AppDriver.start_presentation(FIXTURES / "deck.toml", size=(120, 34))
    for slide in slides:
        snapshot = capture_snapshot(app.controller.switcher)
        view = slide["view"]
        look = slide["look"]
        if look.get("page") in ("mistakes", "features"):  # they moved from Train to Data
            view = "data"
            look["opens"] = "network"
            del look["recipe"]
        assert (snapshot.view, snapshot.cursor) == (view, slide["cursor"])
        assert snapshot.view_state == look
        assert "Slide." in app.text
        app.press("pagedown")


def test_progress_keeps_outcomes_and_position():
    install_state()
    app = AppDriver.start_lesson()
    navigator = app.controller.navigator
    assert (navigator.panel.lesson.id, navigator.panel.step_index) == ("stride", 6)
    assert navigator.store.get_outcomes(navigator.panel.lesson) == [
        "retried",
        *["right"] * 5,
        "done",
    ]
    homework = navigator.register_lesson(load_homework())
    assert navigator.store.get_outcomes(homework) == HOMEWORK_OUTCOMES.split()


def test_progress_restores_edited_and_carried_scenes():
    install_state()
    app = AppDriver.start_lesson("stride", 3)
    assert app.scene.output.shape[1:] == app.scene.input.shape[1:]
    app.controller.run_handler(lambda: app.controller.navigator.start_lesson(load_homework(), 8))
    assert app.scene.notation == "conv 2 k=3"
    assert app.press("do:reset-step").scene.notation == "conv 4 k=3"


def test_submission_for_built_in_lesson(capsys):
    (student,) = run_report("stride", "stride.json", capsys)["students"]
    assert (student["name"], student["account"]) == ("Student 1", "student")
    assert student["steps"] == ["retried", *["right"] * 6]
    assert student["tries"] == [2, 1, 1, 1, 1, 1, 0]


def test_submission_for_lesson_file(capsys):
    (student,) = run_report(FIXTURES / "homework.toml", "homework.json", capsys)["students"]
    expected = HOMEWORK_OUTCOMES.replace("done", "right").split()
    expected[9] = "ungraded"  # that release omitted the scene of a 512-pixel photo
    assert student["steps"] == expected
    assert student["hints"] == [0, 1, *[0] * 11]


def test_share_file():
    follower = AppDriver.start_follower(FIXTURES / "share")
    assert "Following" in follower.text
    assert "2/10" in follower.text
    assert max(array.max() for array in follower.scene.arrays.values()) == 7


def test_practice_scores():
    install_state()
    expected = PracticeScore(3, "size", 1, {0: True, 1: False}, {0: "10", 1: "99"})
    assert read_scores(get_state_directory() / "practice.toml") == [expected]
    app = AppDriver.start_practice(3, "size")
    assert "1 of 2 correct" in app.text
    assert "The answer is 10." in app.press("do:previous-step").text


def test_preferences():
    install_state()
    preferences = Preferences.load(None, None, False, None)
    assert preferences.is_light
    assert preferences.ascii_only
    assert get_default_language() == "zh-Hans"
