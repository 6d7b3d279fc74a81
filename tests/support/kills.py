"""Send SIGKILL to the app at random times, and check its autosave.

For a long run: python -m tests.support.kills COUNT
"""

import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from convscope import presets
from convscope.engine.files.autosave import AutosaveDirectory
from tests.support.terminal import Terminal

# None, the backward pass, the code panel, and the Train, Data and Why views.
FINAL_KEYS = ["", "", "B", "P", "V", "VV", "VVV"]


class KillResult(NamedTuple):
    errors: list[str]
    lost_seconds: float  # age of the oldest unsaved edit


def run_and_kill(seed):
    """Type 2, 3, 4... into one element, kill the app, and return the autosave's errors."""
    rng = random.Random(seed)
    scene = rng.choice(["lecture", "photo", "mnist-cnn"])
    with tempfile.TemporaryDirectory() as state_directory:
        command = [sys.executable, "-m", "convscope.tui", scene]
        with Terminal(command, env={"XDG_STATE_HOME": state_directory}, ready="q quit") as terminal:
            typed_at = {}
            deadline = time.monotonic() + rng.uniform(0.05, 1.6)
            while time.monotonic() < deadline:
                number = len(typed_at) + 2
                terminal.type(str(number), "enter")
                typed_at[number] = time.monotonic()
                time.sleep(rng.uniform(0, 0.04))
                terminal.discard_output()
            if keys := rng.choice(FINAL_KEYS):
                terminal.type(*keys)
                time.sleep(rng.uniform(0, 0.5))
            terminal.process.kill()
            killed_at = time.monotonic()
        autosaves = AutosaveDirectory(Path(state_directory) / "convscope" / "work", presets.picture)
        latest = autosaves.load_latest()
        saved_value = latest[0].scene.input.max().item() if latest else 0
        value_errors = (
            [f"{saved_value} was never typed"]
            if saved_value > 1 and saved_value not in typed_at
            else []
        )
        first_lost = min(
            (timestamp for value, timestamp in typed_at.items() if value > saved_value),
            default=killed_at,
        )
        return KillResult(autosaves.errors + value_errors, killed_at - first_lost)


if __name__ == "__main__":
    kills = list(map(run_and_kill, range(int(sys.argv[1]))))
    lost_seconds = sorted(kill.lost_seconds for kill in kills)
    print(f"{len(kills)} kills. Errors: {[text for kill in kills for text in kill.errors]}")
    print(f"Seconds of work lost: median {median(lost_seconds):.2f}, max {lost_seconds[-1]:.2f}")
