"""Measure time and memory near and beyond the size limits, under `ulimit -v`."""

import contextlib
import tempfile

from tests.support.processes import measure_process
from tests.support.resource_limits import CASES, build_limited_command

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for case in CASES:
            command = ["sh", "-c", 'exec "$@" 2>&1', "sh", *build_limited_command(case)]
            seconds, megabytes, output = measure_process(command, case.status)
            assert case.expected_output in output, output
            print(f"{case.name:34}{seconds:6.2f} s {megabytes:5.0f} MB of {case.megabytes}")
