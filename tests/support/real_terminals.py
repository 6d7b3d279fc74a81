"""Check pixel graphics in real xterm and kitty, using screenshots.

xvfb-run -a -s "-screen 0 1400x900x24" python -m tests.support.real_terminals
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import ImageGrab

from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from tests.support.graphics import count_stripes

TERMINALS = {
    "xterm": "xterm -ti vt340 -tn xterm-256color -bg black -fg white -fa Mono -fs 12 -e",
    "kitty": "kitty -o font_size=12 -o remember_window_size=no -o initial_window_width=80c "
    "-o initial_window_height=24c",
}
# (xdotool command, whether the image's 64 stripes are visible afterwards)
STEPS = [
    ("sleep 0", True),
    ("key question", False),
    ("key Escape", True),
    ("key ctrl+z", False),
    ("key Return", True),
    ("key m e sleep 0.3 key Escape sleep 0.3 getwindowfocus windowsize 1200 800", True),
    ("key v sleep 0.3 key space", False),
    ("key b", True),
    ("key q", False),
]


def run_xdotool(arguments):
    return subprocess.check_output(["xdotool", *arguments.split()], timeout=60, text=True)


def wait_for_stripes(name, step, is_visible):
    deadline = time.monotonic() + 40
    while True:
        screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).convert("RGB")
        # Text has such edges too, so count only pixels that are constant over 16 rows.
        pixels = np.array(screen, np.int16)
        is_constant = (pixels[:-16] == pixels[16:]) & (pixels[:-16] == pixels[8:-8])
        count = count_stripes(np.where(is_constant, pixels[:-16], 128))
        if count >= 63 if is_visible else count < 8:
            return
        if time.monotonic() > deadline:
            screenshot_path = Path(tempfile.gettempdir(), f"{name}.png")
            screen.save(screenshot_path)
            sys.exit(f"{name}, after {step}: {count} stripes. See {screenshot_path}")
        time.sleep(0.2)


def check_terminal(name, home):
    env = {**os.environ, "HOME": home, "XDG_STATE_HOME": f"{home}/{name}", "LANG": "C.UTF-8"}
    script = f"{sys.executable} -m convscope.tui stripes.toml; read line; fg; sleep 99"
    command = [*TERMINALS[name].split(), "bash", "-mc", script]
    env |= {"LIBGL_ALWAYS_SOFTWARE": "1"}
    with subprocess.Popen(command, cwd=home, env=env, stderr=subprocess.DEVNULL) as terminal:
        try:
            window = run_xdotool(f"search --sync --onlyvisible --class {name}").split()[-1]
            run_xdotool(f"windowfocus --sync {window}")
            for step, is_visible in STEPS:
                run_xdotool(step)
                wait_for_stripes(name, step, is_visible)
        finally:
            terminal.kill()
    print(f"{name}: all stripes are drawn, and no stale pixels remain")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        stripes = Scene.build("maxpool 2", np.tile([1.0, 0], (128, 64)))
        write_scene(stripes, Path(directory, "stripes.toml"))
        for terminal_name in TERMINALS:
            check_terminal(terminal_name, directory)
