"""Run the README's launch and test commands exactly as they are written.

Usage: python -m tests.support.readme_commands PROJECT_DIRECTORY PYTHON_VERSION
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.terminal import Terminal

INSTALL_TIMEOUT = 600  # seconds


def run_readme_commands(expected_version):
    readme = Path("README.md").read_text("utf-8")
    launch_command, test_command = re.findall(r"(?m)^python3 -m venv .*", readme)

    # Terminal replaces HOME by default, which would hide pip's configuration.
    with tempfile.TemporaryDirectory() as state_directory:
        env = {"HOME": os.environ["HOME"], "XDG_STATE_HOME": state_directory}
        with Terminal(["bash", "-c", launch_command], env=env) as terminal:
            terminal.wait_for("convscope  ", INSTALL_TIMEOUT)
            terminal.type("q")
            assert terminal.wait_for_exit() == 0, terminal.text

    version = subprocess.check_output([".venv/bin/python", "--version"], text=True)
    assert version.startswith(f"Python {expected_version}."), version
    # One full run is enough, and PyTorch's comparisons need to be in it.
    has_torch = any(Path(".venv/lib").glob("*/site-packages/torch"))
    env = os.environ | {"CONVSCOPE_FULL_TESTS": str(int(has_torch))}
    subprocess.run(["bash", "-c", test_command], check=True, env=env)


if __name__ == "__main__":
    project_directory, python_version = sys.argv[1:]
    os.chdir(project_directory)
    run_readme_commands(python_version)
