"""Recovery from SIGKILL, disk errors, corrupt files, slow computation and internal errors."""

import math
import sys

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.core.cancellation import CancelledError, use_progress_listener
from convscope.engine.files.scene_file import write_scene
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.views.shared.frame import Frame
from tests.support.app_driver import AppDriver
from tests.support.kills import run_and_kill
from tests.support.sampling import get_sample_count, select_cases
from tests.support.terminal import Terminal

MAIN_SCRIPT = "from convscope.tui.cli import main; raise SystemExit(main())"
EXIT_ALTERNATE_SCREEN = b"\x1b[?1049l"


def launch_app(home, *arguments, patch_code="", ready="q quit"):
    """Run the app on a pty, after executing `patch_code` to inject a fault."""
    command = [sys.executable, "-c", f"{patch_code}\n{MAIN_SCRIPT}", *arguments]
    return Terminal(command, env={"XDG_STATE_HOME": str(home / "state")}, ready=ready)


@pytest.mark.parametrize("seed", range(get_sample_count(4)))
def test_autosave_is_valid_after_sigkill(seed):
    assert run_and_kill(seed).errors == []


FULL_DISK_PATCH = """
import errno, os
def fsync(file): raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
os.fsync = fsync
"""
READ_ONLY_PATCH = """
import errno, os, pathlib
def mkdir(*args, **options): raise OSError(errno.EROFS, os.strerror(errno.EROFS))
os.mkdir = mkdir
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    select_cases(
        [pytest.param(FULL_DISK_PATCH, "No space", id="full")],
        [pytest.param(READ_ONLY_PATCH, "Read-only", id="read-only")],
    ),
)
def test_disk_error_is_reported_once_and_lesson_continues(home, fault, cause):
    with launch_app(home, "learn", "2", patch_code=fault, ready="Autosave failed") as terminal:
        assert cause in " ".join(terminal.text.split())
        terminal.type("n", "n", "7", "enter", "mT", "n", "p")
        terminal.wait_for("your own changes")
        terminal.wait_until_idle(0.1)
        assert " 7 " in terminal.text and "Autosave failed" not in terminal.text
        terminal.type("q")
        terminal.wait_for("Unsaved changes")
        terminal.type("y")
        assert terminal.wait_for_exit() == 0
    assert not list(home.rglob("*.draft")) and not list(home.rglob("*.npz"))


def test_corrupt_autosave_is_quarantined_at_startup(home):
    directory = get_default_autosaves().path
    directory.mkdir(parents=True)
    (directory / "work.npz").write_bytes(b"PK half")
    with launch_app(home, ready="Take the course") as terminal:
        assert "corrupt" in terminal.text
    assert (directory / "work.damaged").read_bytes() == b"PK half"


def test_corrupt_preferences_are_quarantined(home):
    path = get_default_autosaves().path.with_name("preferences.toml")
    path.parent.mkdir(parents=True)
    path.write_text("ascii = yes")
    with launch_app(home, "lecture", ready="corrupt"):
        assert path.with_suffix(".damaged").read_text() == "ascii = yes"


def test_latin1_terminal_rejects_chinese_option_and_ignores_chinese_locale():
    command = [sys.executable, "-c", MAIN_SCRIPT, "--help"]
    latin1_env = {"PYTHONIOENCODING": "latin-1"}
    with Terminal(
        [*command, "--lang", "zh-Hans"], env=latin1_env, ready="cannot show zh-Hans"
    ) as terminal:
        assert terminal.wait_for_exit() == 2
    with Terminal(
        command, env=latin1_env | {"LANGUAGE": "zh_CN"}, ready="autosaved sessions"
    ) as terminal:
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize(
    "faulty_code",
    select_cases(
        ["HelpDialog.draw = lambda self, canvas: 1 / 0"],
        [
            "HelpDialog.__init__ = lambda *arguments: 1 / 0",
            "HelpDialog.tick_interval = property(lambda self: 1 / 0)",
        ],
    ),
)
def test_internal_error_autosaves_restores_terminal_and_writes_report(home, faulty_code):
    imports = "from convscope.tui.app.controller import HelpDialog"
    with launch_app(home, "lecture", patch_code=f"{imports}\n{faulty_code}") as terminal:
        terminal.type("7", "enter", "?")
        assert terminal.wait_for_exit() == 1
        output = terminal.received.partition(EXIT_ALTERNATE_SCREEN)[2].decode()
    report = home / "state" / "convscope" / "crash.txt"
    assert str(report) in output and "Your work is saved" in output and "Traceback" not in output
    assert "ZeroDivisionError" in report.read_text()
    assert get_default_autosaves().load_latest()[0].scene.input[0, 0, 0] == 7


INFINITE_FORWARD_PATCH = """
import itertools, time
from convscope.engine.core import cancellation
from convscope.engine import layers
original = layers.ReLU.forward
def forward(self, x, *others):
    while x[0].max() > 100:
        cancellation.check_cancellation(0.25)
        time.sleep(0.01)
    return original(self, x, *others)
layers.ReLU.forward = forward
"""


def test_escape_cancels_long_computation_without_dropping_keys(home):
    with launch_app(home, "rgb", patch_code=INFINITE_FORWARD_PATCH) as terminal:
        terminal.type("down", "right", "999", "enter")
        terminal.wait_for("Working: 25%")
        terminal.type("right", "escape")
        terminal.wait_for("x[0, 1, 2] = 1")
        assert "999" not in terminal.text and "Working" not in terminal.text


SLOW_FORWARD_PATCH = """
import time
from convscope.engine import layers
original = layers.Conv.forward
def compute_slowly(layer, inputs, *others):
    time.sleep(0.05 if abs(inputs[0]).max() > 100 else 0)
    return original(layer, inputs, *others)
layers.Conv.forward = compute_slowly
"""


def test_forward_pass_does_not_block_input_and_escape_reverts_edit(home):
    scene = Scene.build("conv 1 k=1 | " * 400, np.ones((30, 30)))
    for layer_index in range(1, 401):
        scene = scene.with_params(layer_index, weight=[[1]])
    write_scene(scene, home / "deep.toml")
    with launch_app(home, "deep.toml", patch_code=SLOW_FORWARD_PATCH) as terminal:
        terminal.type("home", "999", "enter", "right")
        terminal.wait_for("[0, 0, 1] = 1")
        terminal.type("v", "Y")
        terminal.wait_for("Working: ")
        terminal.type("escape")
        terminal.wait_for("Cancelled")
        terminal.type("y")
        terminal.wait_for("x[0, ")
        assert "deep.toml *" not in terminal.text


def raise_cancelled(fraction):
    raise CancelledError


def test_cancelled_edit_undo_or_render_leaves_scene_unchanged():
    app = AppDriver(Scene.build("conv 4 | relu | maxpool 2", np.ones((99, 99))))
    app.set_frame_timeout(math.inf)  # so that the frame itself reaches a cancellation point
    edited = app.type("5").scene
    for keys in (">", "u"):
        with use_progress_listener(raise_cancelled):
            assert "Cancelled" in app.press(keys).text
        assert app.draw().scene.is_equal_to(edited)
    app.press("do:view-shift")
    with use_progress_listener(raise_cancelled):
        assert "Drawing was cancelled" in app.press("right").text
    assert "Equivariant" in app.draw().text
    assert app.press("u").scene.input.max() == 1


def test_cancelled_measurement_is_not_treated_as_complete():
    app = AppDriver("lecture").press("do:view-field").run_until_idle()
    app.controller.handle_key("space")
    app.controller.switcher.view.update(Frame())
    with use_progress_listener(raise_cancelled):
        app.controller.tick()
    assert "64 of 64" in app.run_until_idle().normalized_text
