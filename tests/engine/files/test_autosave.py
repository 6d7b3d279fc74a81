import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.files import autosave
from convscope.engine.files.autosave import AutosaveDirectory, AutosaveFile
from convscope.engine.files.autosave_file import SETTING_CODECS, Document
from convscope.engine.files.scene_file import format_scene, parse_scene
from convscope.engine.history import History, get_settings
from tests.support.networks import build_random_scene


@pytest.fixture
def autosaves(home):
    return AutosaveDirectory(home / "work", presets.picture)


def write_autosave(autosaves, document, mtime):
    autosave_file = AutosaveFile(autosaves)
    autosave_file.write(document)
    autosave_file.release()
    os.utime(autosave_file.path, (mtime, mtime))
    return autosave_file.path


def test_autosave_round_trips(autosaves, home):
    for time, scene in enumerate(
        [presets.load_preset_scene("photo"), *map(build_random_scene, range(10))]
    ):
        write_autosave(autosaves, Document(scene, "名字", True, home / "a.toml", 5), time)
        document, _path = autosaves.load_latest()
        assert document.scene.is_equal_to(scene)
        assert (document.name, document.unsaved, document.file, document.file_mtime_ns) == (
            "名字",
            True,
            home / "a.toml",
            5,
        )


def test_two_instances_never_share_a_file(autosaves):
    path = write_autosave(autosaves, Document(build_random_scene(0), "a"), 1)
    first, second = AutosaveFile(autosaves, path), AutosaveFile(autosaves, path)
    assert first.path == path != second.path


def test_corrupt_autosave_is_quarantined(autosaves):
    write_autosave(autosaves, Document(build_random_scene(0), "older"), 1)
    path = write_autosave(autosaves, Document(build_random_scene(1), "newer"), 2)
    path.write_bytes(path.read_bytes()[:200])
    assert autosaves.load_latest()[0].name == "older"
    assert "damaged" in autosaves.errors[0]
    assert path.with_suffix(".damaged").stat().st_size == 200


def test_pruning_keeps_unsaved_work(autosaves):
    scene = presets.load_preset_scene("pooling")
    for time in range(30):
        write_autosave(autosaves, Document(scene, str(time), unsaved=time < 12), time)
    autosaves.prune()
    retained = sorted(int(entry.name) for entry in autosaves.iterate_entries())
    assert retained == [*range(12), *range(30 - autosave.MAX_UNMODIFIED_AUTOSAVES, 30)]


def build_large_document(seed=0, name="large"):
    weight = np.random.default_rng(seed).standard_normal((300, 225))
    scene = Scene.build("dense 300", np.ones((15, 15)), {1: {"weight": weight}})
    return Document(scene, name, unsaved=True)


def list_stored_arrays(autosaves):
    return sorted(autosaves.store.directory.glob("*"))


def test_every_scene_setting_has_a_codec_and_survives_undo(autosaves):
    plain = build_large_document().scene
    assert SETTING_CODECS.keys() == get_settings(plain).keys()
    array_field_count = 3  # the input, the explicit parameters and the upstream gradient
    assert len(SETTING_CODECS) == sum(field.init for field in fields(Scene)) - array_field_count
    configured = plain.with_task("multilabel").with_preprocessing(mean=(0.5,), std=(0.25,))
    history = History(plain)
    history.push(configured)
    history.push(plain)
    path = write_autosave(autosaves, Document(plain, "a", changes=history.get_recent_changes()), 1)
    document = autosaves.load(path)
    history = History(document.scene, document.changes)
    for expected in (configured, plain):
        assert history.undo() and history.scene.is_equal_to(expected)


def test_upstream_gradient_and_target_values_survive_files_and_undo(autosaves):
    plain = Scene.build("dense 2", [[1, 2]]).with_task("regression")
    scenes = [plain.with_target([0.5, -1]), plain.with_upstream([3, 1]), plain.with_upstream(2)]
    history = History(plain)
    for scene in scenes:
        assert parse_scene(format_scene(scene), presets.picture).is_equal_to(scene)
        history.push(scene)
    document = Document(history.scene, "a", changes=history.get_recent_changes())
    document = autosaves.load(write_autosave(autosaves, document, 1))
    history = History(document.scene, document.changes)
    for expected in reversed(scenes):
        assert history.scene.is_equal_to(expected) and not expected.is_equal_to(plain)
        history.undo()
    assert history.scene.is_equal_to(plain)


def test_equal_arrays_are_stored_once_until_their_last_autosave_is_discarded(autosaves):
    for time in (1, 2):
        write_autosave(autosaves, build_large_document(name=str(time)), time)
    assert len(list_stored_arrays(autosaves)) == 1
    autosaves.discard(next(autosaves.iterate_entries()))
    assert autosaves.load_latest()[0].scene.is_equal_to(build_large_document().scene)
    autosaves.discard(next(autosaves.iterate_entries()))
    assert list(autosaves.path.iterdir()) == []


def test_garbage_collection_during_a_write_keeps_the_new_array(autosaves, monkeypatch):
    other_instance = AutosaveDirectory(autosaves.path, presets.picture)
    write_array = autosaves.store.write

    def write_then_collect(*arguments):
        write_array(*arguments)
        with ThreadPoolExecutor() as executor:
            executor.submit(other_instance.collect_garbage).result()

    monkeypatch.setattr(autosaves.store, "write", write_then_collect)
    path = write_autosave(autosaves, build_large_document(), 1)
    assert autosaves.load(path).scene.is_equal_to(build_large_document().scene)


def test_concurrent_instances_never_delete_a_referenced_array(autosaves):
    def write_versions(seeds):
        directory = AutosaveDirectory(autosaves.path, presets.picture)
        file = AutosaveFile(directory)
        for seed in seeds:
            document = build_large_document(seed)
            file.write(document)
            assert directory.load(file.path).scene.is_equal_to(document.scene)

    with ThreadPoolExecutor() as executor:
        list(executor.map(write_versions, [[0, 1, 2, 0], [1, 0, 2, 1], [2, 1, 0, 1]]))
    autosaves.prune()
    assert len(list_stored_arrays(autosaves)) == 2


def test_no_array_is_collected_while_an_autosave_has_a_newer_format(autosaves):
    path = write_autosave(autosaves, build_large_document(), 1)
    np.savez(path, about='{"format": 99}')
    autosaves.prune()
    assert len(list_stored_arrays(autosaves)) == 1


def test_a_corrupt_stored_array_is_reported_and_repaired_by_the_next_writer(autosaves):
    path = write_autosave(autosaves, build_large_document(), 1)
    (array_path,) = list_stored_arrays(autosaves)
    data = bytearray(array_path.read_bytes())
    data[5000] ^= 1
    array_path.write_bytes(data)
    with pytest.raises(ConvscopeError, match="stored array is corrupt"):
        autosaves.load(path)
    write_autosave(autosaves, build_large_document(), 2)
    assert autosaves.load(path).scene.is_equal_to(build_large_document().scene)
