"""Ctrl-C, and the list of recent work."""

import json

import pytest

from convscope.tui.cli import main
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.app_driver import AppDriver


@pytest.mark.parametrize("keys", ["s x", "o", "?", ":", ",", "m", "e", "4 2"])
def test_ctrl_c_cancels_the_open_input_and_only_then_quits(keys):
    app = AppDriver()
    initial_screen = app.text
    assert app.press(keys).text != initial_screen
    assert app.press("ctrl+c").text == initial_screen
    assert not app.controller.is_finished
    assert app.press("ctrl+c").controller.is_finished


def test_ctrl_c_clears_partial_answer():
    app = AppDriver.start_practice().press("4 2 ctrl+c")
    assert app.controller.navigator.panel.answer_text == ""
    assert not app.controller.is_finished


def list_recent_work(capsys):
    assert main(["recent", "--json"]) == 0
    return [(row["name"], row["unsaved"]) for row in json.loads(capsys.readouterr().out)["work"]]


@pytest.mark.parametrize("keys", ["", "5 enter"])
def test_identical_autosaves_are_deduplicated(keys, capsys):
    for _ in range(4):
        AppDriver().press(keys).workspace.close()
    assert list_recent_work(capsys) == [("lecture", bool(keys))]
    assert AppDriver("pooling").press("do:recent").text.count("6x6 example") == 1
    AppDriver.close_all()
    assert main(["recent", "2", "--discard", "--force"]) == 0
    assert list_recent_work(capsys) == [("pooling", False)]


def test_different_edits_are_separate_rows(capsys):
    for number in "56":
        AppDriver().type(number).workspace.close()
    assert list_recent_work(capsys) == [("lecture", True)] * 2


def test_repeated_launches_neither_evict_other_work_nor_hide_undo_history():
    AppDriver("pooling").workspace.close()
    AppDriver().type("5").press("do:undo").workspace.close()
    for _ in range(11):
        AppDriver().workspace.close()
    get_default_autosaves().prune()
    names = [entry.name for entry in get_default_autosaves().iterate_entries()]
    assert sorted(names) == ["lecture", "lecture", "pooling"]
    assert (
        AppDriver("rgb").press("do:recent").type("lecture").press("do:redo").scene.input[0, 0, 0]
        == 5
    )
