"""Smoke-test an installed convscope: python -m tests.support.installed BIN_DIRECTORY"""

import json
import os
import subprocess
import sys

from tests.support.terminal import Terminal

os.environ.pop("PYTHONPATH", None)
convscope, python = (f"{sys.argv[1]}/{name}" for name in ("convscope", "python"))
result = json.loads(subprocess.check_output([convscope, "run", "lecture", "--json"]))
assert result["layers"][1]["output"] == [[[3, 0], [3, 1]], [[-1, 1], [0, 3]]]
subprocess.run(
    [
        convscope,
        "export",
        "digits-cnn",
        "figure.png",
        "--force",
        "--view",
        "train",
        "--lang",
        "zh-Hans",
    ],
    check=True,
)
lessons_json = subprocess.check_output([convscope, "learn", "--json", "--lang", "zh-Hant"])
assert json.loads(lessons_json)["lessons"][12]["title"] == "池化"
for name in ("engine", "presets", "tui"):
    assert subprocess.run([python, "-c", f"import {name}"], capture_output=True).returncode
with Terminal([convscope, "lecture"], ready="sum = 3") as terminal:
    terminal.type("o", "photo", "enter")
    terminal.wait_for("Input 3x96x96")
    terminal.type("q")
    assert terminal.wait_for_exit() == 0
with Terminal([convscope, "present", "lecture"], ready="1/10") as terminal:
    terminal.type("q")
    assert terminal.wait_for_exit() == 0
print("The installed convscope runs.")
