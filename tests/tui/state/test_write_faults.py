"""Write failures, injected at each system call of each writer in turn."""

import errno
import os
import shlex
import shutil
import tomllib
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.course.progress import read_progress
from convscope.engine.course.scores import read_scores
from convscope.engine.files import scene_file, weights_file
from convscope.engine.files.autosave import AutosaveDirectory, AutosaveFile
from convscope.engine.files.autosave_file import Document
from convscope.presets import course
from convscope.tui.cli import main, train
from convscope.tui.course.stores import get_progress_path, get_scores_path
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.preferences import get_state_directory
from tests.support.app_driver import AppDriver

ERROR_NUMBERS = [errno.ENOSPC, errno.EDQUOT, errno.EROFS]


@contextmanager
def intercept_writes(on_write):
    """Call `on_write` before each system call that creates, syncs or renames a file."""

    def wrap(function):
        def wrapper(*arguments, **options):
            if function.__name__ != "open" or arguments[1] & (os.O_WRONLY | os.O_RDWR):
                on_write()
            return function(*arguments, **options)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "mkdir", "fsync", "replace"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield


def fail_writes(error_number, first_failing_call=0):
    call_indices = count()

    def on_write():
        if next(call_indices) >= first_failing_call:
            raise OSError(error_number, os.strerror(error_number))

    return intercept_writes(on_write)


def build_scene(seed):
    weight = np.random.default_rng(seed).standard_normal((300, 225))
    return Scene.build("dense 300", np.full((15, 15), seed), {1: {"weight": weight}})


@pytest.mark.parametrize(
    "command",
    [
        "export lecture out.toml",
        "export lecture out.md",
        "export lecture out.py",
        "practice --count 1 --out out.md",
        "hand-in 2 --name Ada --out out.json",
        "train --data digits --net 'dense 10' --epochs 1 --batch 512 --out out.toml",
    ],
)
def test_failed_write_preserves_old_file_and_reports_errno(command, capsys, home):
    arguments = shlex.split(command)
    path = Path(arguments[-1])
    path.write_text("# old")
    for call_index in count():
        error_number = ERROR_NUMBERS[call_index % len(ERROR_NUMBERS)]
        with fail_writes(error_number, call_index):
            status = main([*arguments, "--force"])
        if status == 0:
            break
        assert status == 2
        assert os.strerror(error_number) in capsys.readouterr().err
        assert path.read_text() == "# old"
        assert not list(home.rglob("*.draft"))
    assert call_index >= 3 and path.read_text() != "# old"


@pytest.mark.parametrize("kind", ["scene file", "autosave"])
def test_old_version_loads_until_the_new_one_is_complete(kind, monkeypatch):
    """This covers a hang-up or a kill before any system call, for work in several files."""
    monkeypatch.setattr(weights_file, "MAX_INLINE_WEIGHTS", 1000)
    autosaves = get_default_autosaves()
    autosave = AutosaveFile(autosaves)

    def write(scene):
        if kind == "autosave":
            autosave.write(Document(scene, "a"))
        else:
            scene_file.write_scene(scene, Path("work/a.toml"))

    def load(directory):
        if kind == "autosave":
            return AutosaveDirectory(directory, presets.picture).load_latest()[0].scene
        return presets.open_scene(directory / "a.toml")

    directory = autosaves.path if kind == "autosave" else Path("work")
    directory.mkdir(parents=True)
    old_scene = build_scene(0)
    new_scene = build_scene(1)
    write(old_scene)
    snapshots = []

    def take_snapshot():
        files = [path for path in directory.rglob("*") if path.is_file()]
        snapshots.append({path.relative_to(directory): path.read_bytes() for path in files})

    with intercept_writes(take_snapshot):
        write(new_scene)
    assert len(snapshots) >= 6 and load(directory).is_equal_to(new_scene)
    for snapshot in snapshots:
        for name, data in snapshot.items():
            ("snapshot" / name).parent.mkdir(parents=True, exist_ok=True)
            ("snapshot" / name).write_bytes(data)
        scene = load(Path("snapshot"))
        assert scene.is_equal_to(old_scene) or scene.is_equal_to(new_scene)
        shutil.rmtree("snapshot")


def open_first_question():
    steps = course.open_lesson("2").steps
    return AppDriver.start_lesson(2, next(n for n, step in enumerate(steps, 1) if step.question))


def is_answer_stored():
    return any(record.events for record in read_progress(get_progress_path()).records.values())


def is_edit_stored():
    return get_default_autosaves().load_latest()[0].scene.input[0, 0, 0] == 99


@pytest.mark.parametrize(
    ("launch", "is_stored"),
    [
        (AppDriver, is_edit_stored),
        (lambda: AppDriver(build_scene(0)).press("home"), is_edit_stored),
        (open_first_question, is_answer_stored),
        (
            AppDriver.start_practice,
            lambda: bool(read_scores(get_scores_path())[0].submitted_answers),
        ),
    ],
    ids=["edit", "large edit", "answer", "practice"],
)
def test_quitting_asks_until_the_input_is_stored(launch, is_stored):
    app = launch()
    assert app.workspace.flush_all()
    with fail_writes(errno.ENOSPC):
        app.type("99")
        assert not app.workspace.flush_all()
    for call_index in count():
        error_number = ERROR_NUMBERS[call_index % len(ERROR_NUMBERS)]
        with fail_writes(error_number, call_index):
            app.press("do:quit")
        if app.controller.is_finished:
            break
        assert os.strerror(error_number) in app.controller.dialog.question
        assert not is_stored()
        app.press("n")
    assert call_index >= 3 and is_stored()


def test_quitting_does_not_ask_when_only_the_position_is_unstored():
    with fail_writes(errno.ENOSPC):
        assert AppDriver.start_lesson(2).press("n q").controller.is_finished


def test_quitting_asks_when_the_progress_file_cannot_be_updated():
    get_state_directory().mkdir(parents=True)
    get_progress_path().write_text("format = 99")
    app = open_first_question().type("99").press("do:quit")
    assert "newer convscope" in app.controller.dialog.question
    assert get_progress_path().read_text() == "format = 99"


def test_quitting_asks_about_earlier_work_that_is_only_in_memory():
    with fail_writes(errno.ENOSPC):
        app = AppDriver().type("99").press("do:open").type("pooling").press("y do:quit")
        assert not app.controller.is_finished
    assert app.press("n q").controller.is_finished
    assert [
        entry.name
        for entry in get_default_autosaves().iterate_entries()
        if entry.has_unsaved_changes
    ] == ["lecture"]


def test_a_preference_that_cannot_be_stored_is_reported_and_still_applies():
    app = AppDriver().press("do:theme")
    with fail_writes(errno.EDQUOT):
        app.controller.run_handler(app.controller.preference_actions.action_toggle_theme)
    assert os.strerror(errno.EDQUOT) in app.draw().normalized_text
    assert not app.controller.preferences.is_light
    assert tomllib.loads((get_state_directory() / "preferences.toml").read_text()) == {
        "theme": "light"
    }


def test_trained_weights_are_autosaved_when_the_output_file_fails(monkeypatch, capsys):
    trained_scenes = []

    def fail_to_write(scene, *_arguments):
        trained_scenes.append(scene)
        raise ConvscopeError("No space left on device.")

    monkeypatch.setattr(train, "write_scene", fail_to_write)
    assert main("train --data digits --epochs 1 --out out.toml".split()) == 2
    assert "convscope recent" in capsys.readouterr().err
    document, _path = get_default_autosaves().load_latest()
    assert document.unsaved and document.scene.is_equal_to(trained_scenes[0])
