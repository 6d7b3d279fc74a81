"""Decks: presenting, appending steps and exporting figures."""

import json
from pathlib import Path

import pytest
from PIL import Image

from convscope.presets import course
from convscope.tui.cli import main
from convscope.tui.course.snapshots import capture_snapshot
from convscope.tui.course.stores import get_progress_path
from tests.support.app_driver import AppDriver

PROJECTOR_SIZE = (120, 34)


def add_to_deck(app, text="", deck="deck.toml"):
    return app.press("do:add-to-deck ctrl+u").type(deck).paste(text).press("enter")


def test_example_deck_validates_and_shows_expected_values():
    assert main(["learn", str(course.open_lesson("lecture").path), "--check"]) == 0
    app = AppDriver.start_presentation(size=PROJECTOR_SIZE)
    assert "Filter" not in app.text and "1/10" in app.text
    assert "sum: 3." in app.press("pagedown").text
    assert "The answer is -1" in app.press("pagedown do:show-me").text
    assert "2/10" in app.press("pageup").text
    assert "That was the last step." in app.press("pagedown " * 9).text


def test_presenting_neither_reads_nor_writes_progress():
    learner = AppDriver.start_lesson(1, 2).press("tab").type("7")
    learner.workspace.close()
    original_progress = get_progress_path().read_bytes()
    initial_screen = AppDriver.start_presentation(1).press("do:next-step").text
    presenter = (
        AppDriver.start_presentation(1)
        .press("do:next-step tab")
        .type("9")
        .press("do:next-step do:show-me do:next-step do:previous-step do:previous-step")
    )
    assert presenter.scene.input.max() == 9  # edits persist within one presentation
    presenter.workspace.close()
    assert AppDriver.start_presentation(1).press("do:next-step").text == initial_screen
    assert get_progress_path().read_bytes() == original_progress
    assert AppDriver.start_lesson().scene.input.max() == 7


def test_slide_without_text_uses_full_height():
    Path("deck.toml").write_text('format = 2\n[[step]]\nscene = "photo"')
    assert "1/1" in AppDriver.start_presentation("deck.toml", size=PROJECTOR_SIZE).lines[-2]


@pytest.mark.parametrize(
    ("scene", "keys"),
    [
        ("lecture", "tab 5 enter tab tab space space"),
        ("lecture", "do:stride-more tab tab down"),
        ("photo", "do:zoom-in do:far-down do:far-right"),
        ("mnist-cnn", "do:view-network do:next-layer do:next-layer right"),
        ("mnist-cnn", "do:view-network do:nudge-up right"),
        ("lecture", "do:view-wiring do:matrix down"),
        ("shapes", "do:view-field right"),
        ("shapes", "do:view-shift right down"),
        ("digits-cnn", "do:view-why"),
        ("digits-cnn", "do:view-train tab tab"),
        ("residual", "do:view-network down"),
    ],
)
def test_added_step_restores_scene_and_view_state(scene, keys):
    explorer = AppDriver(scene, PROJECTOR_SIZE).press(keys).run_until_idle()
    assert (
        "It is step 1 of deck.toml"
        in add_to_deck(explorer, 'A {brace}, "quotes" and 名').normalized_text
    )
    presenter = AppDriver.start_presentation("deck.toml", size=PROJECTOR_SIZE).run_until_idle()
    assert (
        presenter.scene.is_equal_to(explorer.scene)
        and 'A {brace}, "quotes" and 名' in presenter.text
    )
    view_states = [
        capture_snapshot(driver.controller.switcher).view_table for driver in (presenter, explorer)
    ]
    assert view_states[0] == view_states[1]


def test_appending_step_preserves_existing_bytes():
    original_text = (
        '# My notes\r\n[[step]]\r\nscene = "lecture"\r\nkeys = "down"\r\ntext = "One."\r\n'
    )
    Path("deck.toml").write_bytes(original_text.encode())
    app = AppDriver.start_presentation("deck.toml").press("right do:add-to-deck enter").type("Two.")
    assert "1/2" in app.text and "Two." in app.press("pagedown").text
    assert original_text.encode() in Path("deck.toml").read_bytes()


def test_non_deck_file_is_not_modified():
    Path("deck.toml").write_text("network = 'relu'")
    assert (
        "deck.toml" in add_to_deck(AppDriver()).normalized_text
        and "It is step" not in add_to_deck(AppDriver()).normalized_text
    )
    assert Path("deck.toml").read_text() == "network = 'relu'"


def test_deck_exports_numbered_figures(capsys):
    add_to_deck(add_to_deck(AppDriver()).press("do:view-network"))
    assert main(["present", "deck.toml", "--out", "fig.png", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"files": ["fig-01.png", "fig-02.png"]}
    assert Image.open("fig-01.png").tobytes() != Image.open("fig-02.png").tobytes()
    assert main(["present", "deck.toml", "--out", "fig.png"]) == 2
    assert main(["present", "deck.toml", "--out", "fig.gif"]) == 2
