"""Measure the wall time and peak memory of a subprocess."""

import subprocess
import sys

# A child inherits its parent's peak RSS, so a small launcher process starts it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
child = subprocess.run(sys.argv[1:], stdout=sys.stderr, stderr=subprocess.PIPE, text=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
if child.returncode:
    sys.stderr.write(child.stderr)
sys.exit(child.returncode)
"""


def measure_process(command, status=0):
    """Run `command`, assert its exit `status`, and return (seconds, peak MB, output).

    The output is stdout, followed by stderr if the status is nonzero.
    """
    result = subprocess.run(
        [sys.executable, "-c", _LAUNCHER_SCRIPT, *command], capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    seconds, kibibytes = map(float, result.stdout.split())
    return seconds, kibibytes * 1024 / 1e6, result.stderr
