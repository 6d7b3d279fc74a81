"""The app through a real OpenSSH server on loopback, tmux and screen."""

import os
import shutil
import subprocess
import time

import pytest

from tests.support.sampling import full_run_only
from tests.support.ssh import (
    SSHD,
    SshdStartupError,
    build_app_command,
    build_client_command,
    run_relay,
    run_server,
)
from tests.support.terminal import Terminal


def require_program(program, is_installed):
    # In CI a missing program is a failure, not a reason to skip.
    return pytest.mark.skipif(
        not is_installed and not os.environ.get("CI"), reason=f"needs {program}"
    )


@pytest.fixture
def port(home):
    try:
        with run_server(home) as port:
            yield port
    except SshdStartupError as error:
        if "privilege separation" in str(error) and not os.environ.get("CI"):
            pytest.skip("as root, sshd needs /run/sshd")
        raise


@require_program("OpenSSH's sshd", SSHD and shutil.which("ssh"))
@full_run_only
def test_ssh_session_resumes_after_disconnect(port, home):
    ssh = build_client_command(home, port)
    with Terminal([*ssh, build_app_command(home, "lecture")], ready="sum = 3") as terminal:
        terminal.type("5", "enter")
        terminal.wait_for("sum = 7")
        terminal.process.kill()
    for _ in range(600):
        if b"unsaved" in subprocess.check_output(build_app_command(home, "recent"), shell=True):
            break
        time.sleep(0.05)
    with Terminal([*ssh, build_app_command(home)], ready="sum = 7") as terminal:
        terminal.type("o", "photo", "enter", "J")
        terminal.wait_for("x[0, 8, ")
        backgrounds = {terminal.screen.buffer[y][x].bg for y in range(3, 15) for x in range(1, 25)}
        assert "▀" in terminal.text and len(backgrounds) > 10
        terminal.type("q")
        assert terminal.wait_for_exit() == 0


@require_program("tmux", shutil.which("tmux"))
def test_tmux_session_leaks_no_replies_to_shell(home):
    tmux = ["tmux", "-S", "socket", "-f", os.devnull]
    # tmux replies to cursor position queries, and no reply may reach the shell.
    script = (
        build_app_command(home, "lecture") + '; echo left; read line; echo "[$line]"; read line'
    )
    try:
        with Terminal(
            [*tmux, "new-session", script], (80, 25), {"TMUX": ""}, "sum = 3"
        ) as terminal:
            terminal.type("5", "enter", "tab", "tab", "right")
            terminal.wait_for("conv1[0, 0, 1] = -1")
            assert "7 -1 -3 -1" in " ".join(terminal.text.split())
            terminal.press("mT", 0.001)
            terminal.type("q")
            terminal.wait_for("left")
            terminal.type("clean", "enter")
            terminal.wait_for("[clean]")
    finally:
        subprocess.run([*tmux, "kill-server"], check=False)


@require_program("OpenSSH's sshd", SSHD and shutil.which("ssh"))
def test_playback_pauses_and_quits_on_slow_link(port, home):
    with run_relay(port) as slow_port:
        command = [*build_client_command(home, slow_port), build_app_command(home, "photo")]
        with Terminal(command, ready="q quit", reports_cursor_position=True) as terminal:
            terminal.type(*"mfmfmf", "space")
            terminal.wait_for("space pause")
            terminal.type("space")
            terminal.wait_for("space play  [ ] step")
            terminal.type("q")
            assert terminal.wait_for_exit() == 0


@require_program("GNU screen", shutil.which("screen"))
def test_gnu_screen_session_leaks_no_replies_to_shell(home):
    (home / "sockets").mkdir(0o700)
    script = (
        build_app_command(home, "learn", "1") + '; echo left; read line; echo "[$line]"; read line'
    )
    command = ["screen", "-U", "-c", os.devnull, "sh", "-c", script]
    env = {"SCREENDIR": str(home / "sockets"), "STY": ""}
    with Terminal(command, env=env, ready="step 1 of") as terminal:
        terminal.type("down", "down", "n", "n", "2", "enter")
        terminal.wait_for("Correct! The answer is 2.")
        terminal.type("q")
        terminal.wait_for("left")
        terminal.type("clean", "enter")
        terminal.wait_for("[clean]")
        terminal.type("enter")
        terminal.wait_for_exit()
