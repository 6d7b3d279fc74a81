"""Downloading pretrained weights, against a mock hub on loopback."""

import re
import sys
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from convscope import presets
from convscope.engine.core.cancellation import CancelledError, use_progress_listener
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.interop.download import fetch_latest_weights, fetch_weights
from tests.support.mock_hub import MockHub
from tests.support.terminal import Terminal

REPOSITORY = "example/tiny"
REVISION = "a" * 40
# Replaces a preset's architecture and checksum with those of the mock hub's file.
LAUNCH_SCRIPT = """
import sys
from convscope.presets.registry import get_catalog
from convscope.tui.cli import main
get_catalog()["networks"]["mobilenetv3"].update(
    network="gap | dense 1000 as fc", revision=sys.argv[1], sha256=sys.argv[2]
)
sys.exit(main(["lecture"]))
"""


@pytest.fixture
def hub(home, monkeypatch):
    bias = np.zeros(1000)
    bias[1] = 50  # ImageNet's goldfish
    tensors = {"fc.weight": np.zeros((1000, 3)), "fc.bias": bias, "unused": np.zeros(400_000)}
    with MockHub(safetensors.numpy.save(tensors), REVISION) as server:
        url_template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
        yield server


def test_every_pretrained_preset_pins_a_commit_and_a_checksum():
    entries = [entry for entry in presets.get_catalog()["networks"].values() if "weights" in entry]
    assert entries
    for entry in entries:
        assert re.fullmatch("[0-9a-f]{40}", entry["revision"])
        assert re.fullmatch("[0-9a-f]{64}", entry["sha256"])


@pytest.mark.parametrize("corruption", ["truncated", "modified", "unlinked blob"])
def test_corrupt_cached_file_is_downloaded_again(hub, corruption):
    path = fetch_weights(REPOSITORY, REVISION, hub.sha256)
    assert fetch_weights(REPOSITORY, REVISION, hub.sha256) == path
    assert hub.download_count == 1
    path.write_bytes(hub.content[:-1] + (b"" if corruption == "truncated" else b"x"))
    if corruption == "unlinked blob":
        path.unlink()
    assert fetch_weights(REPOSITORY, REVISION, hub.sha256).read_bytes() == hub.content
    assert hub.download_count == 2


def test_latest_weights_are_cached_and_replaced_if_truncated(hub):
    fractions = []
    with use_progress_listener(fractions.append):
        path = fetch_latest_weights(REPOSITORY)
    assert fractions
    assert (fetch_latest_weights(REPOSITORY), hub.download_count) == (path, 1)
    path.write_bytes(hub.content[:-1])
    assert fetch_latest_weights(REPOSITORY).read_bytes() == hub.content


def test_download_with_wrong_checksum_is_rejected(hub):
    with pytest.raises(ConvscopeError, match="SHA-256 mismatch"):
        fetch_weights(REPOSITORY, REVISION, "0" * 64)


def test_file_cached_from_main_branch_is_used_offline(hub, home, monkeypatch):
    repository_cache = home / "hub" / "models--example--tiny"
    path = repository_cache / "snapshots" / ("b" * 40) / "model.safetensors"
    path.parent.mkdir(parents=True)
    path.write_bytes(hub.content)
    (repository_cache / "refs").mkdir()
    (repository_cache / "refs" / "main").write_text("b" * 40)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_weights(REPOSITORY, REVISION, hub.sha256) == path


def test_progress_and_cancel_with_callbacks_on_another_thread(hub, monkeypatch):
    finished = threading.Event()

    def download_like_xet(*arguments, tqdm_class, **options):
        threading.Thread(target=tqdm_class(total=200).update, args=(50,)).start()
        finished.wait(10)

    def cancel_on_progress(fraction):
        if fraction:
            raise CancelledError(fraction)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_like_xet)
    with use_progress_listener(cancel_on_progress), pytest.raises(CancelledError) as cancellation:
        fetch_weights(REPOSITORY, REVISION, hub.sha256)
    finished.set()
    assert cancellation.value.args == (0.25,)


def test_app_cancels_stalled_download_and_then_completes_it(hub, home):
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-c", LAUNCH_SCRIPT, REVISION, hub.sha256]
    hub.resume.clear()
    with Terminal(command, env=env, ready="q quit") as terminal:
        terminal.type("o", "mobilenetv3", "enter")
        terminal.wait_for("49%")
        terminal.type("escape")
        terminal.wait_for("enter accept")
        hub.resume.set()
        terminal.type("enter")
        terminal.wait_for("goldfish")
    assert hub.download_count == 2
    assert not list(home.rglob("*.incomplete"))
