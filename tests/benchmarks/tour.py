"""Peak resident memory of the app on a real pty, over a tour of every view of a pretrained preset.

Run it from the project's root: python -m tests.benchmarks.tour [PRESET]
"""

import os
import re
import sys
from pathlib import Path

from convscope.presets.registry import get_hub_weights
from convscope.tui.bindings.keymaps import VIEW_NAMES
from tests.benchmarks.interface import launch_app

# Pressed after a view opens: the backward pass, Field's charts and averages, and Why's methods.
KEYS_BY_VIEW = {"Network": "B B", "Field": "tab space space", "Why": "tab tab tab tab tab"}
IDLE_SECONDS = 4
MAX_SECONDS_PER_KEY = 20


def read_peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 // 10**6


def print_peak_memory_by_view(preset):
    os.environ["HF_HUB_CACHE"] = str(get_hub_weights(preset).fetch().parents[3])
    first_index = VIEW_NAMES.index("Why") + 1  # a pretrained preset opens in Why
    with launch_app(preset) as terminal:
        for view_name in (*VIEW_NAMES[first_index:], *VIEW_NAMES[:first_index]):
            for key in ("v", *KEYS_BY_VIEW.get(view_name, "").split()):
                terminal.type(key)
                terminal.wait_until_idle(IDLE_SECONDS, timeout=MAX_SECONDS_PER_KEY)
            print(f"{view_name}: {read_peak_megabytes(terminal.process.pid)} MB", flush=True)


if __name__ == "__main__":
    print_peak_memory_by_view(sys.argv[1] if sys.argv[1:] else "resnet50")
