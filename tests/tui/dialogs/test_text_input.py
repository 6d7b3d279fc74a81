import re
import sys

import pytest

from convscope.tui.dialogs.text_input import TextInput
from tests.support.app_driver import AppDriver
from tests.support.sampling import select_cases
from tests.support.terminal import Terminal


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("ctrl+w", "conv 2 k=3 | "),
        ("ctrl+w ctrl+backspace", "conv 2 k="),
        ("ctrl+left ctrl+left delete 5", "conv 2 k=5 | relu"),
        ("home ctrl+right ctrl+right ctrl+k", "conv 2"),
        ("ctrl+a alt+d x ctrl+e !", "x 2 k=3 | relu!"),
        ("alt+b ctrl+u", "relu"),
        ("home ctrl+left backspace end ctrl+right delete", "conv 2 k=3 | relu"),
    ],
)
def test_editing_keys(keys, text):
    text_input = TextInput("conv 2 k=3 | relu")
    for key in keys.split():
        text_input.handle_key(key)
    assert text_input.text == text


def test_history_is_separate_for_each_prompt():
    driver = (
        AppDriver()
        .press("m i")
        .type("8")
        .press("m i")
        .type("9")
        .press("g f")
        .type("2")
        .press("enter")
    )
    assert "earlier" in driver.press("m i").lines[-1]
    assert driver.press("up up up enter").scene.input.shape == (1, 8, 8)
    assert driver.press("m i 7 up down enter").scene.input.shape == (1, 7, 7)


def test_caret_movement_preserves_picker_selection():
    assert (
        AppDriver()
        .press("o down left home enter")
        .scene.is_equal_to(AppDriver().press("o down enter").scene)
    )


@pytest.mark.parametrize("word_left", select_cases(["\x1b\x1b[D"], ["\x1b[1;3D"]))
def test_editing_keys_from_raw_escape_sequences(word_left):
    with Terminal([sys.executable, "-m", "convscope.tui", "lecture"], ready="q quit") as terminal:
        terminal.type("N", word_left, "\x1b\x7f", "avgpool ", "\x05", " | relu x", "\x17", "enter")
        terminal.wait_for("> avgpool 2 > relu")
        assert "maxpool" not in terminal.text


def test_drafts_survive_history_navigation_and_cancel():
    driver = AppDriver().press("m i").type("8").press("m i 9 escape m i up 1 down up")
    assert driver.press("enter").scene.input.shape == (1, 91, 91)


@pytest.mark.parametrize("keys", ["N", "s", "enter", "m i", "m e", "m g", "g f", "tab g s"])
def test_typing_replaces_initial_text_of_every_prompt(keys):
    driver = AppDriver().press(keys)
    assert "a-z replace" in driver.lines[-1]
    assert re.search(r"│ 7 +│", driver.press("7").text)


def test_kill_word_and_yank_in_selected_text():
    text_input = TextInput("lecture.toml", is_selected=True)
    text_input.handle_key("ctrl+w")
    assert text_input.text == "lecture."
    text_input.handle_key("ctrl+y")
    assert text_input.text == "lecture.toml"


def test_paste_appends_to_input_and_rejected_paste_stays_editable():
    driver = AppDriver().press("do:paste 7 space 8 space / space").paste("3 4").press("enter")
    assert driver.scene.input[0, :2, :2].tolist() == [[7, 8], [3, 4]]
    driver = AppDriver().press("do:paste").paste("5 6\n3 x\n").press("backspace 9 enter")
    assert driver.scene.input[0, :2, :2].tolist() == [[5, 6], [3, 9]]


def test_full_width_space_separates_values():
    with Terminal([sys.executable, "-m", "convscope.tui", "lecture"], ready="q quit") as terminal:
        terminal.type("gp", "\uff17\u3000\uff18", "enter", "enter", "right")
        terminal.wait_for("x[0, 0, 1] = 8")
