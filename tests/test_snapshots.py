import pytest

from tests.support.sampling import IS_FULL_RUN
from tests.support.snapshots import (
    SCREENS,
    SIZES,
    SNAPSHOT_DIRECTORY,
    get_snapshot_path,
    render_snapshot,
)

SMALL_CASES, LARGE_CASES = ([(name, size) for name in SCREENS] for size in SIZES)
CASES = SMALL_CASES + LARGE_CASES[:: 1 if IS_FULL_RUN else 4]


@pytest.mark.parametrize(("name", "size"), CASES, ids=str)
def test_screen_matches_snapshot(name, size):
    """After an intended change, run `python -m tests.support.snapshots`."""
    assert render_snapshot(name, size) == get_snapshot_path(name, size).read_text("utf-8")


def test_no_orphaned_snapshot_files():
    assert set(SNAPSHOT_DIRECTORY.rglob("*.txt")) == {
        get_snapshot_path(name, size) for name in SCREENS for size in SIZES
    }
