"""Sample sizes of the slow sweeps. `CONVSCOPE_FULL_TESTS=1` runs them in full, as CI does."""

import math
import os

import pytest

IS_FULL_RUN = os.environ.get("CONVSCOPE_FULL_TESTS") == "1"
full_run_only = pytest.mark.skipif(not IS_FULL_RUN, reason="slow: set CONVSCOPE_FULL_TESTS=1")


def get_sample_count(full_count):
    """Return `full_count` in a full run, and otherwise a quarter of it."""
    return full_count if IS_FULL_RUN else math.ceil(full_count / 4)


def select_cases(cases, full_run_cases):
    """Return `cases`, followed in a full run by `full_run_cases`."""
    return [*cases, *full_run_cases] if IS_FULL_RUN else list(cases)
