"""Clicks, pastes and keys in dialogs and in the views' lists."""

import threading
from pathlib import Path

import numpy as np

from convscope.tui.app.scheduler import FRAME_TIMEOUT
from convscope.tui.dialogs.progress import ProgressDialog
from tests.support.app_driver import AppDriver


def click(app, text):
    return app.send_pointer(*app.find_text(text))


def test_picker_selects_on_the_first_click_and_accepts_on_the_second():
    app = click(AppDriver().press("do:kernel"), "Identity")
    assert app.scene.params(1)["weight"][0].sum() == -3
    assert click(app, "Identity").scene.params(1)["weight"][0].sum() == 1


def test_contents_select_on_the_first_click_and_open_on_the_second():
    app = click(AppDriver().press("do:contents"), "Stride and padding")
    assert app.controller.navigator.panel is None
    assert click(app, "Stride and padding").controller.navigator.panel.lesson.id == "stride"


def test_click_opens_a_train_page():
    assert "First-layer weights: 1 to" in click(AppDriver("digits-cnn").press("V"), "Weights").text


def test_click_and_arrows_select_a_class_in_network():
    app = click(AppDriver("digits-cnn").press("do:view-network"), ">99%")
    cursor = app.controller.switcher.cursor
    assert (cursor.pane.layer_index, cursor.element_index) == (len(app.scene.layers), (5, 0, 0))
    app.press("up")
    assert cursor.element_index == (4, 0, 0)


def test_file_picker_accepts_a_dropped_path_in_quotes():
    Path("my grid.csv").write_text("1,2,3\n4,5,6\n7,8,9")
    app = AppDriver().press("do:open-file").paste(f"'{Path('my grid.csv').absolute()}' ")
    assert np.array_equal(app.press("enter").scene.input.ravel(), range(1, 10))


def test_paste_into_the_help_changes_nothing():
    app = AppDriver().press("do:help")
    assert app.text == app.paste("9 9").text and app.scene.input.max() == 1


def test_only_escape_cancels_the_progress_dialog():
    app = AppDriver().set_frame_timeout(FRAME_TIMEOUT)
    is_released = threading.Event()
    results = []
    app.controller.dialog = ProgressDialog(
        "Reading", lambda report: is_released.wait(30), results.append
    )
    assert "Reading" in app.press("enter").text
    assert "Reading" not in app.press("escape").text
    is_released.set()
    assert app.run_until_idle() and results == []
