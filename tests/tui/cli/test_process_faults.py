"""Commands under signals, unwritable standard streams and high file descriptors."""

import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from convscope import presets
from convscope.engine.training import model
from convscope.engine.training.run import Run
from convscope.tui.cli import main
from tests.support.sampling import select_cases
from tests.support.terminal import Terminal

APP = [sys.executable, "-m", "convscope.tui"]
# Large enough for each batch to be split with the data-parallel worker.
PARALLEL_TRAINING = ["train", "--data", "digits", "--batch", "256", "--out", "out.toml"]
PARALLEL_TRAINING += ["--net", "conv 32 | relu | conv 32 | relu | dense 10"]


@pytest.mark.skipif(sys.platform != "linux", reason="The worker is forked only on Linux.")
def test_training_with_more_than_1024_open_files(monkeypatch):
    fork_calls = []
    monkeypatch.setattr(model, "can_fork", lambda: fork_calls.append(True) or True)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 2048:
        pytest.skip("The hard limit on open files is too low.")
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert main([*PARALLEL_TRAINING, "--epochs", "1"]) == 0
    assert fork_calls
    assert any(presets.open_scene("out.toml").explicit_params)


@pytest.mark.parametrize("delivers_sighup", select_cases([True], [False]))
def test_training_saves_after_the_terminal_hangs_up(delivers_sighup):
    """Without SIGHUP, as under nohup, training continues until SIGTERM."""
    ignore_sighup = [] if delivers_sighup else ["sh", "-c", 'trap "" HUP; exec "$@"', "sh"]
    command = [*ignore_sighup, *APP, *PARALLEL_TRAINING, "--epochs", "9999"]
    with Terminal(command, ready="epoch") as terminal:
        terminal.hang_up()
        if not delivers_sighup:
            with pytest.raises(subprocess.TimeoutExpired):
                terminal.process.wait(timeout=0.25)  # the progress bar is due every 0.1 s
            terminal.process.terminate()
        assert terminal.wait_for_exit() == 0
        with pytest.raises(ProcessLookupError):  # no worker remains in the process group
            os.killpg(terminal.process.pid, 0)
    assert any(presets.open_scene("out.toml").explicit_params)


def test_stop_signal_handler_acquires_no_lock(monkeypatch):
    run_steps = Run.steps
    acquired = []

    def record_lock_calls(frame, event, argument):
        if event == "call" and frame.f_code.co_filename == threading.__file__:
            acquired.append(frame.f_code.co_name)

    def interrupt_steps(self, **options):
        for step in run_steps(self, **options):
            sys.setprofile(record_lock_calls)
            signal.raise_signal(signal.SIGINT)
            sys.setprofile(None)
            yield step

    monkeypatch.setattr(Run, "steps", interrupt_steps)
    assert main("train --data digits --epochs 9999 --out out.toml".split()) == 0
    assert acquired == []
    assert Path("out.toml").exists()


@pytest.mark.parametrize("fault", select_cases(["broken pipe"], ["closed"]))
def test_training_saves_with_unwritable_standard_streams(fault):
    command = [*APP, *"train --data digits --epochs 1 --out out.toml".split()]
    if fault == "closed":
        command = ["sh", "-c", 'exec "$@" >&- 2>&-', "sh", *command]
    read_end, write_end = os.pipe()
    os.close(read_end)
    status = subprocess.call(command, stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert status == 0
    assert any(presets.open_scene("out.toml").explicit_params)
