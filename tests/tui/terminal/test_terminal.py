"""Tests on a real pty, for failures that Textual's Pilot cannot detect."""

import re
import signal
import sys
import time

import psutil
import pytest
from PIL import Image

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.sampling import full_run_only, select_cases
from tests.support.terminal import Terminal

APP_COMMAND = [sys.executable, "-m", "convscope.tui"]


@pytest.fixture
def start(home):
    def start(*arguments, command=APP_COMMAND, ready="q quit", **env):
        env = {"XDG_STATE_HOME": str(home / "state"), **env}
        return Terminal([*command, *arguments], env=env, ready=ready)

    return start


def edit_first_element(terminal, number="7"):
    terminal.type(number, "enter", "right")
    terminal.wait_for("x[0, 0, 1] =")


def get_autosaved_values():
    autosaves = get_default_autosaves()
    return sorted(
        autosaves.load(entry.path).scene.input[0, 0, 0] for entry in autosaves.iterate_entries()
    )


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "ending", select_cases(["hang up", signal.SIGTERM, signal.SIGKILL], ["q", "\x03"])
)
def test_edits_are_restored_after_any_termination(start, ending):
    with start("lecture") as terminal:
        edit_first_element(terminal)
        if ending == "hang up":
            terminal.hang_up()
        elif isinstance(ending, str):
            terminal.type(ending)
        else:
            wait_until(lambda: ending != signal.SIGKILL or get_autosaved_values() == [7])
            terminal.process.send_signal(ending)
        status = terminal.wait_for_exit()
        if ending not in ("hang up", signal.SIGKILL):
            assert status == 0 and b"\x1b[?1049l" in terminal.received
    assert get_autosaved_values() == [7]
    if ending == signal.SIGKILL:  # the only ending that skips the app's cleanup
        with start() as terminal:
            assert "conv1.weight[0, 0]).sum() = 9" in terminal.text  # 3 before the edit


def test_hangup_without_sighup_saves_and_exits(start):
    # In a new session the app has no controlling terminal, so it receives no SIGHUP.
    detach = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"
    with start("lecture", command=[sys.executable, "-c", detach, *APP_COMMAND]) as terminal:
        edit_first_element(terminal)
        (app,) = psutil.Process(terminal.process.pid).children()
        terminal.hang_up()
        try:
            wait_until(lambda: not app.is_running() or app.status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            pass
        except AssertionError:
            app.kill()
            raise
    assert get_autosaved_values() == [7]


def test_concurrent_instances_keep_separate_autosaves(start):
    with start("lecture") as first:
        edit_first_element(first)
        wait_until(lambda: get_autosaved_values() == [7])
        with start() as second:
            edit_first_element(second, "8")
            for terminal in (second, first):
                terminal.type("q")
                terminal.wait_for_exit()
    assert get_autosaved_values() == [7, 8]


def test_key_burst_is_processed_in_order_across_dialogs(start):
    with start("lecture") as terminal:
        terminal.type(
            "w", "ident", "enter", "N", " | relu", "enter", *[">"] * 40, "s", "out", "enter"
        )
        terminal.wait_for("Saved out.toml")
        assert "relu" in terminal.text and " 41 " in terminal.text


def test_paste_mouse_and_resize(start):
    with start("lecture") as terminal:
        terminal.write(b"\x1b[<0;7;5M\x1b[<32;11;5M\x1b[<0;11;5m\x1b[200~8\t9\r\n\x1b[201~")
        terminal.wait_for("The 1x2 block covers only part")
        terminal.type("right")
        terminal.wait_for("x[0, 1, 3] = 9")
        terminal.resize(30, 8)
        terminal.wait_for("too small")
        terminal.resize(160, 48)
        terminal.wait_for("Feature map 2/2")


def find_color_codes(terminal):
    sgr_parameters = re.findall(rb"\x1b\[([\d;]*)m", terminal.received)
    return {
        kind
        for code in sgr_parameters
        for kind in re.findall(
            rb"[34]8;[25]|\b(?:[349]|10)[0-7]\b",
            re.sub(rb"(8;5);\d+|(8;2)(;\d+){3}", rb"\1\2", code),
        )
    }


@pytest.mark.parametrize(
    ("env", "allowed"),
    select_cases(
        [({"TERM": "xterm-256color"}, rb"[34]8;5"), ({"NO_COLOR": "1"}, None)],
        [
            ({"COLORTERM": "truecolor"}, rb"[34]8;[25]"),
            ({"TERM": "xterm"}, rb"\d+"),
            ({"TERM": "screen"}, rb"\d+"),
        ],
    ),
)
def test_color_codes_match_terminal_color_depth(start, env, allowed):
    with start("lecture", **env) as terminal:
        edit_first_element(terminal)
        # skip the capability queries
        terminal.received = terminal.received.rpartition(b"\x1b[c")[2]
        codes = find_color_codes(terminal)
    assert bool(codes) == bool(allowed)
    assert all(re.fullmatch(allowed, code) for code in codes)
    assert (b"48;2" in codes) == ("COLORTERM" in env)


def test_c_locale_uses_ascii_without_kitty_keyboard_protocol(start):
    with start("photo", LANG="C") as terminal:
        terminal.type("?")
        terminal.wait_for("Help")
        assert terminal.received.isascii()
        assert not re.search(rb"\x1b\[>\d+u", terminal.received)  # the kitty keyboard protocol


def test_invalid_utf8_is_ignored_and_nothing_is_sent_while_idle(start):
    with start("lecture") as terminal:
        terminal.write(b"\xff\xc4\xe3\x1b[M\x20\xe0\xe0")
        edit_first_element(terminal, "－７")
        assert "-7" in terminal.text
        terminal.wait_until_idle(0.1)
        terminal.write(b"\x1b[O\x1b[I\x1b[<35;20;6M")  # focus out, focus in, mouse move
        assert terminal.wait_until_idle(0.2).byte_count == 0


def test_slow_link_drops_frames_instead_of_queueing(start):
    with start("photo") as terminal:
        terminal.write(b"\x1b[1;1R")  # a reply enables flow control
        terminal.type("mT")
        wait_until(lambda: terminal.wait_until_idle(0.05) and b"\x1b[6n" in terminal.received)
        sent_byte_count = len(terminal.received)
        terminal.type("mT")
        terminal.wait_until_idle(0.02)
        terminal.type("mT", "J")
        terminal.wait_until_idle(0.02)
        assert len(terminal.received) == sent_byte_count
        terminal.write(b"\x1b[1;1R")
        terminal.wait_for(", 45, ")
        assert len(terminal.received) - sent_byte_count < 3000


def test_suspend_and_resume(start):
    with start("lecture") as terminal:
        app = psutil.Process(terminal.process.pid)
        terminal.type("\x1a")
        wait_until(lambda: terminal.wait_until_idle(0.02) and app.status() == psutil.STATUS_STOPPED)
        terminal.screen.reset()
        app.resume()
        terminal.wait_for("Feature map")
        edit_first_element(terminal)


@full_run_only
def test_later_launches_resume_the_last_lesson_or_scene(start):
    for arguments, keys, expected_text in select_cases(
        [
            (("learn", "learning"), "n n n", "step 4 of"),
            ((), "", "epoch 10.00/10"),  # the step's setup trains without a key press
        ],
        [(("pooling",), "", "maxpool"), ((), "", "Resumed")],
    ):
        with start(*arguments) as terminal:
            terminal.type(*keys.split())
            terminal.wait_for(expected_text)
            terminal.type("q")
            assert terminal.wait_for_exit() == 0


def test_run_command_uses_color_on_tty(start):
    with start("run", "lecture", ready="maxpool") as terminal:
        assert terminal.wait_for_exit() == 0
        assert b"48;5" in find_color_codes(terminal)
        assert "3 -1 -3 -1 -1 -1 -1 -1" in " ".join(terminal.text.split())


def test_data_view_applies_a_fix_and_opens_the_misclassified_image(start, tmp_path):
    """The model predicts `light` above a mean of 0.5, and --std 0.1 breaks that."""
    weights = {1: {"weight": [[0.5] * 16], "bias": [-4]}}
    scene = Scene.build("linear 1 | sigmoid", [[0] * 4] * 4, weights)
    write_scene(scene.with_labels(["dark", "light"]), tmp_path / "model.toml")
    samples = [("dark", 40 + index) for index in range(20)]
    samples += [("light", 200 + index) for index in range(19)] + [("light", 100)]
    (tmp_path / "data").mkdir()
    for _label, brightness in samples:
        Image.new("L", (4, 4), brightness).save(tmp_path / f"data/{brightness}.png")
    rows = [f"{brightness},{label}" for label, brightness in samples]
    (tmp_path / "data/labels.csv").write_text("\n".join(["id,label", *rows]))
    arguments = str(tmp_path / "model.toml"), "--data", str(tmp_path / "data"), "--std", "0.1"
    with start(*arguments, ready="accuracy 50.00% · 20 errors") as terminal:
        for keys, expected_text in [
            (["!"], "the preprocessing looks wrong"),
            (["f"], "accuracy 97.50%"),
            (["tab", "enter"], "Sample 1 of 1 · label: light · 100.png"),
            ([], "Prediction: dark"),
            (["b"], "Confusion matrix"),
        ]:
            terminal.type(*keys)
            terminal.wait_for(expected_text)
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
