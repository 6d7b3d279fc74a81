import compileall
import gc
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the same as in the app
os.environ["HF_HUB_OFFLINE"] = "1"  # download tests override this
os.environ["CONVSCOPE_MEMORY"] = "2GB"  # no outcome depends on the machine

import pytest
from hypothesis import HealthCheck, settings

from convscope.presets.languages import set_language
from tests.support.app_driver import AppDriver
from tests.support.sampling import get_sample_count

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=get_sample_count(120),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Cache bytecode even with PYTHONDONTWRITEBYTECODE, so that each process starts fast."""
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):  # only the xdist controller
        for package in ("engine", "presets", "tui"):
            compileall.compile_dir(config.rootpath / package, quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the imported modules and the collected tests from garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Isolate each test in a temporary home, state and working directory."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("CONVSCOPE_MEMORY", "2GB")  # undoes --memory afterwards
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.chdir(tmp_path)
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LANG", "C.UTF-8")
    yield tmp_path
    AppDriver.close_all()
    set_language("en")
