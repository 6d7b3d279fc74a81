"""Oversized inputs, each in a memory-limited subprocess. The benchmarks measure their time."""

import subprocess
import sys

import pytest

from convscope.engine import Scene
from tests.support.app_driver import AppDriver
from tests.support.resource_limits import CASES, build_limited_command
from tests.support.sampling import select_cases

FAST_CASES = [case for case in CASES if not case.is_slow]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
@pytest.mark.parametrize(
    "case",
    select_cases(FAST_CASES[::3], FAST_CASES[1::3] + FAST_CASES[2::3]),
    ids=lambda case: case.name,
)
def test_oversized_input_stays_within_memory_limit(case):
    result = subprocess.run(
        build_limited_command(case), capture_output=True, text=True, timeout=120
    )
    assert case.expected_output in result.stdout + result.stderr
    assert result.returncode == case.status


def test_infinite_loss_is_displayed():
    scene = Scene.build("flatten | softmax", [[1e308, -1e308]])
    assert "= inf" in AppDriver(scene).press("do:view-network do:target down enter").normalized_text


def test_rounding_error_is_marked_and_excluded_from_color_scale():
    scene = Scene.build("conv 1 k=1x3 bias=no", [[0.1, 0.2, 0.3]], {1: {"weight": [[1, 1, -1]]}})
    app = AppDriver(scene).press("tab tab")
    assert (
        "~0" in app.text and "≈ 0 (rounding leaves" in app.text and "to within rounding" in app.text
    )
    assert "output -1" in app.normalized_text
