"""The first screen, the examples, and a homework exercise from a fresh start."""

import re

import numpy as np
import pytest

from convscope.presets.registry import get_example_entries
from convscope.tui.app import launch
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver

INPUT = "1 2 0 3 1\n0 1 2 1 0\n4 0 1 0 2\n2 1 0 1 3\n0 3 1 2 1"
KERNEL = "1 0 -1\n2 0 -2\n1 0 -1"
FEATURE_MAP = [[-5, -2, 7], [-2, 0, 2], [-7, 2, 5]]  # with stride 2 and padding 1


def launch_command(monkeypatch, *arguments):
    """Return a driver for the app that `convscope` starts with `arguments`."""
    app = AppDriver(autosave=False)

    def run_app(workspace, preferences, on_start):
        app.workspace = workspace
        app.controller = launch.Controller(workspace, preferences)
        on_start(app.controller)

    monkeypatch.setattr(launch, "_require_terminal", lambda: None)
    monkeypatch.setattr(launch, "run_app", run_app)
    main(list(arguments))
    return app.draw()


@pytest.fixture
def app(monkeypatch):
    app = launch_command(monkeypatch)
    yield app
    app.workspace.close()


def press_offered_keys(app, steps):
    """Press the key of each (key, hint) pair, after checking that the hint is on the screen."""
    for key, hint in steps:
        assert hint in app.normalized_text and (key in hint.split() or key.isdigit()), key
        app.press(key)
    return len(steps)


def set_stride_padding_and_pooling(app):
    steps = [
        ("2", "0-9 type"),
        ("down", "up down set and move"),
        ("1", "0-9 type"),
        ("o", "o O pooling"),
        ("enter", "enter close"),
    ]
    key_count = press_offered_keys(app, steps)
    assert app.scene.values[1].tolist() == [FEATURE_MAP]
    assert app.scene.output.tolist() == [[[0]]]
    return key_count


def test_first_launch_opens_editable_example_with_three_options(app):
    assert "6x6 example" in app.lines[0] and "lecture" not in app.text
    assert ", Take the course n Next example t Type your own input" in app.normalized_text
    assert app.press("5 enter").scene.values[1][0, 0, 0] == 7
    assert app.press(", enter").controller.navigator.panel.step_index == 0
    assert "Take the course" not in app.text and app.lines[0].rstrip()[-1].isalpha()


def test_start_options_yield_to_the_code_panel_and_to_an_edited_network(app):
    assert "Take the course" not in app.press("P").text
    assert "Take the course" in app.press("P").text
    assert "Take the course" not in app.press("e s enter").text
    assert "Take the course" in app.press("u").text


def test_launch_after_starting_course_resumes_it(app, monkeypatch):
    app.press(", enter n").workspace.close()
    resumed = launch_command(monkeypatch)
    assert resumed.controller.navigator.panel.step_index == 1
    resumed.workspace.close()


def test_launch_after_practice_resumes_it(monkeypatch):
    practice = AppDriver.start_practice(5, "size")
    answer = practice.controller.navigator.panel.problem.answer
    practice.type(str(answer)).workspace.close()
    resumed = launch_command(monkeypatch)
    resumed.workspace.close()
    assert resumed.controller.navigator.panel.problem.topic == "size"
    assert "1 of 1 correct" in resumed.text


def test_recent_reopens_the_numbered_session(monkeypatch):
    for number in "56":
        AppDriver().type(number).workspace.close()
    reopened = launch_command(monkeypatch, "recent", "2")
    reopened.workspace.close()
    assert reopened.scene.input[0, 0, 0] == 5


def test_typed_homework_takes_the_numbers_and_eight_keys(app):
    key_count = press_offered_keys(app, [("t", "t Type your own input")])
    for matrix in (INPUT, KERNEL):
        assert "Type each row, such as 1 0 -1, and press Enter" in app.normalized_text
        for row in matrix.splitlines():
            app.type(row)
        key_count += press_offered_keys(app, [("enter", "enter finish")])
    assert key_count + set_stride_padding_and_pooling(app) == 8


@pytest.mark.parametrize(
    "format_matrix", [str, repr, lambda array: "\n".join("\t".join(map(str, row)) for row in array)]
)
def test_pasted_homework_gives_the_same_result(app, format_matrix):
    app.press("t")
    for matrix in (INPUT, KERNEL):
        app.paste(format_matrix(np.loadtxt(matrix.splitlines(), dtype=int))).press("enter")
    set_stride_padding_and_pooling(app)


def test_typed_rows_survive_an_error_and_escape():
    app = AppDriver().press("t").type("1 2").type("3").press("enter")
    assert "column 2" in app.text
    app.press("escape t up space 4 enter enter").type("1 0 0").press("enter")
    assert app.scene.input.tolist() == [[[1, 2], [3, 4]]] and "padding=1" in app.normalized_text


def test_kernel_with_wrong_channel_count_is_rejected():
    app = AppDriver().press("t").paste("[[[1, 2]],\n[[3, 4]]]").press("enter")
    assert "in_channels=2" in app.paste("[[[1]],\n[[2]],\n[[3]]]").press("enter").normalized_text
    assert app.paste("[[[1]],\n[[2]]]").press("enter").scene.output.tolist() == [[[7, 10]]]


def test_stepping_through_examples_retains_edits_and_undo_history():
    app = AppDriver().press("7 enter n")
    assert "Line detectors" in app.lines[0]
    assert app.press("n p p").scene.input[0, 0, 0] == 7
    assert app.press("u").scene.input[0, 0, 0] == 1
    assert len(list(app.workspace.autosaver.directory.iterate_entries())) == 1


def test_own_scene_joins_the_cycle_of_examples():
    app = AppDriver().press("t").type("9").press("enter").type("2").press("enter enter n")
    assert "p returns to it" in app.normalized_text
    assert app.press("n p p").scene.output.tolist() == [[[18]]]


def test_example_titles_fit_the_header():
    assert max(len(entry["title"]) for entry in get_example_entries().values()) <= 14


def test_menu_lists_classroom_actions_only_where_they_apply():
    def list_classroom_actions(app):
        return re.findall("deck|submission", app.press("m").text)

    assert list_classroom_actions(AppDriver()) == []
    assert list_classroom_actions(AppDriver.start_presentation(size=(120, 40))) == ["deck"]
    assert list_classroom_actions(AppDriver.start_lesson("stride", size=(120, 40))) == [
        "submission"
    ]
    assert "Add to the deck" in AppDriver().press("do:add-to-deck").text
