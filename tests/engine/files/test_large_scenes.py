"""Saving, exporting and autosaving scenes whose weights are too large to store as text."""

import os
import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.files.scene_file import write_scene
from convscope.presets.registry import get_registry
from convscope.tui.cli import main
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only


def build_large_scene(seed=0):
    scene = Scene.build(
        "dense 900 as x | batchnorm | dense 900 | add x", np.ones((3, 3)), seed=seed
    )
    for layer_index in (1, 2, 3):
        scene = scene.with_params(layer_index, **scene.params(layer_index))
    return scene


def list_archives():
    return sorted(Path().glob("*.npz"))


def test_large_weights_round_trip_through_an_archive():
    write_scene(build_large_scene(), Path("a.toml"))
    assert Path("a.toml").stat().st_size < 50_000 and len(list_archives()) == 1
    assert presets.open_scene("a.toml").is_equal_to(build_large_scene())


def test_old_archive_is_deleted_unless_still_referenced():
    for seed in (0, 1):
        write_scene(build_large_scene(seed), Path("a.toml"))
    assert len(list_archives()) == 1
    shutil.copy("a.toml", "backup.toml")
    write_scene(build_large_scene(2), Path("a.toml"))
    assert presets.open_scene("backup.toml").is_equal_to(build_large_scene(1))
    assert presets.open_scene("a.toml").is_equal_to(build_large_scene(2))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "must be a regular file in the same directory"),
        (lambda path: path.write_bytes(path.read_bytes()[:9999]), "corrupt"),
        (lambda path: path.symlink_to(path.rename("elsewhere")), "must be a regular file"),
        (lambda path: np.savez(path, **{"1.weight": np.array([None])}), "corrupt"),
        (lambda path: np.savez(path, **{"1.bias": np.ones(900)}), "both in the scene file and"),
        (lambda path: np.savez(path, w=np.ones(3)), "should be written like"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "corrupt"),
    ],
)
def test_invalid_weights_file_is_rejected(harm, message):
    write_scene(build_large_scene(), Path("a.toml"))
    harm(list_archives()[0])
    with pytest.raises(ConvscopeError, match=message):
        presets.open_scene("a.toml")


def test_weights_file_outside_the_scene_directory_is_rejected():
    Path("a.toml").write_text('network = "relu"\ninput = [[1]]\nweights_file = "../w.npz"')
    with pytest.raises(ConvscopeError, match="should be written like"):
        presets.open_scene("a.toml")


@full_run_only
def test_mobilenet_is_exported_as_a_script_a_model_and_a_handout():
    pytest.importorskip("torch", reason="needs PyTorch as the reference: pip install torch")
    scene = get_registry().load_scene("mobilenetv3", pretrained=False)
    Path("m.toml").write_text(f'network = "{scene.notation}"\ninput = "chelsea"')
    for name in ("m.py", "m.onnx", "m.md"):
        assert main(["export", "m.toml", name]) == 0
    runpy.run_path("m.py", run_name="__main__")
    assert presets.open_scene("m.onnx").network.parameter_count == 2_542_856
    assert "mul blocks.0.0.act1" in Path("m.md").read_text().replace("\\", "")


def measure_bytes_written(app, keys):
    def get_file_sizes():
        assert app.workspace.flush_all()
        return {
            (path, path.stat().st_ino): path.stat().st_size for path in Path("state").rglob("*.npz")
        }

    before = get_file_sizes()
    app.press(keys)
    return sum(
        size
        for key, size in get_file_sizes().items()
        if key not in before or "arrays" not in str(key)
    )


def test_resnet18_autosave_is_incremental_and_self_contained():
    scene = get_registry().load_scene("resnet18", pretrained=False)
    scene = scene.with_input(scene.input[:, :33, :33])
    for index, params in enumerate(scene.all_params, 1):  # explicit, as pretrained weights are
        if params:
            scene = scene.with_params(index, **{k: np.float32(v) for k, v in params.items()})
    write_scene(scene, Path("model.toml"))
    app = AppDriver("model.toml").press("do:view-layer")
    app.controller.switcher.cursor.go_to_layer(63)
    edits = [
        "shift+tab >",
        "g r enter",
        "Y Y shift+tab >",
        "tab a t a n h enter",
        "Y Y shift+tab >",
    ]
    for keys in [*edits, "u u", "U"]:
        before = app.scene
        assert 0 < measure_bytes_written(app, keys) < 1_000_000 and not app.scene.is_equal_to(
            before
        )
    app.workspace.close()
    for path in (*list_archives(), "model.toml"):
        os.unlink(path)  # noqa: PTH108
    directory = get_default_autosaves()
    document, _path = directory.load_latest()
    assert document.scene.is_equal_to(app.scene)
    for change in document.changes.past:
        document = type(document)(change.apply_to(document.scene), "")
    assert document.scene.is_equal_to(scene)
    directory.discard(next(directory.iterate_entries()))
    assert not list(directory.path.iterdir())
