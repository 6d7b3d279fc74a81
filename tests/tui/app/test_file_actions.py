import os
from pathlib import Path

from convscope import presets
from convscope.tui.state.preferences import Preferences
from tests.support.app_driver import AppDriver


def test_second_save_reuses_path():
    app = AppDriver().type("5").press("do:save enter")
    assert presets.open_scene("lecture.toml").is_equal_to(app.scene)
    assert "*" not in app.lines[0]
    app.type("6").press("do:save")
    assert presets.open_scene("lecture.toml").input[0, 0, 0] == 6


def test_overwriting_existing_file_requires_confirmation():
    Path("mine.toml").write_text("precious")
    app = AppDriver().press("do:save").type("mine")
    assert "exists already" in app.normalized_text
    app.press("enter n")
    assert Path("mine.toml").read_text() == "precious"
    app.press("do:save").type("mine").press("y")
    assert presets.open_scene("mine.toml").is_equal_to(app.scene)


def test_externally_modified_file_requires_confirmation():
    app = AppDriver().press("do:save enter")
    os.utime("lecture.toml", (1, 1))
    assert "has changed since" in app.type("5").press("do:save").normalized_text


def test_failed_open_or_save_preserves_scene():
    Path("bad.toml").write_text("network = 3")
    app = AppDriver().type("5")
    assert "needs a network" in app.press("do:open-file").type("bad.toml").normalized_text
    assert "No such file" in app.press("escape do:save").type("no/where").normalized_text
    assert app.press("escape").scene.input[0, 0, 0] == 5


def test_opening_another_scene_preserves_unsaved_edits():
    app = AppDriver().type("5").press("do:open").type("pooling")
    assert "6x6 example (unsaved)" in app.press("do:recent").text
    assert app.press("enter").scene.input[0, 0, 0] == 5


def test_autosave_failure_is_reported_once_and_quit_requires_confirmation(home):
    (home / "state").write_text("not a directory")
    app = AppDriver().type("5").press("do:quit")
    assert "Autosave failed" in app.normalized_text and "Unsaved changes" in app.text
    assert not app.controller.is_finished
    app.press("n").type("6").workspace.autosaver.writer.flush()
    assert "Autosave failed" not in app.draw().normalized_text
    assert app.press("do:save enter do:quit").controller.is_finished


def test_control_characters_and_markup_in_filename_are_escaped():
    Path("\x1b[31m[red]名\u202e.csv").write_text("1,2\n3,4")
    assert "?[31m[red]名?.csv" in AppDriver("\x1b[31m[red]名\u202e.csv", (90, 24)).lines[0]


def test_theme_is_persisted():
    dark_style = AppDriver().canvas.styles[1, 0]
    assert AppDriver().press("do:theme").canvas.styles[1, 0] != dark_style
    assert Preferences.load("256", None, False, None).is_light
