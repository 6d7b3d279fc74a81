"""Files, undo history and practice progress survive overwriting commands, SIGHUP and I/O errors."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.core import limits
from convscope.engine.files.scene_file import write_scene
from convscope.presets import course, datasets
from convscope.tui.cli import main
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.preferences import get_state_directory
from tests.support.app_driver import AppDriver
from tests.support.data import load_digits, write_image_directories
from tests.support.sampling import select_cases
from tests.support.terminal import Terminal

APP = [sys.executable, "-m", "convscope.tui"]


@pytest.fixture
def start(home):
    def start(*arguments, ready="Layer"):
        return Terminal(
            [*APP, *arguments],
            env={"HOME": str(home), "XDG_STATE_HOME": str(home / "state")},
            ready=ready,
        )

    return start


@pytest.mark.parametrize(
    "command",
    [
        "export lecture mine.md",
        "practice --out mine.md",
        "train --data digits --epochs 1 --out mine.toml",
    ],
)
def test_command_requires_force_to_overwrite(command, capsys):
    path = Path(command.split()[-1])
    path.write_text("precious")
    assert main(command.split()) == 2
    assert "--force" in capsys.readouterr().err and path.read_text() == "precious"
    assert main([*command.split(), "--force"]) == 0 and path.read_text() != "precious"


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 2)])
def test_overwrite_prompts_on_a_tty(answer, status, start):
    Path("mine.md").write_text("precious")
    with start("export", "lecture", "mine.md", ready="[y/N]") as terminal:
        terminal.type(answer, "enter")
        assert terminal.wait_for_exit() == status
    assert (Path("mine.md").read_text() == "precious") == bool(status)


def test_interrupted_training_does_not_overwrite_existing_output(start):
    Path("good.toml").write_text("finished")
    with start(
        *"train --data digits --epochs 9999 --out good.toml --force".split(), ready="epoch"
    ) as terminal:
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait_for_exit() == 0 and "good.unfinished.toml" in terminal.text
    assert Path("good.toml").read_text() == "finished"
    assert presets.open_scene("good.unfinished.toml").data == "digits"


def test_undo_history_and_practice_survive_sighup(start):
    with start("lecture") as terminal:
        terminal.type("7", "enter", "g", "c")
        terminal.wait_for("x[0, 0, 0] = 0")
        terminal.hang_up()
        terminal.wait_for_exit()
    with start() as terminal:
        terminal.type("u")
        terminal.wait_for("x[0, 0, 0] = 7")
    with start("practice", "--seed", "7", ready="Problem 1") as terminal:
        terminal.type(*["9", "9", "9", "enter", "n"] * 3)
        terminal.wait_for("Problem 4")
        terminal.hang_up()
        terminal.wait_for_exit()
    for arguments in select_cases([("practice",)], [()]):
        with start(*arguments, ready="Problem 4 of set 7") as terminal:
            assert "0 of 3 correct" in terminal.text


@pytest.mark.parametrize("name", ["lecture", "photo", "digits-cnn"])
def test_autosave_restores_every_kind_of_undo_step(name):
    app = AppDriver(name)
    scenes = []
    edits = ["5 enter", "do:randomise", "tab do:nudge-up", "do:filters-more"]
    edits += ["do:add-layer r e l u enter", "do:remove-layer"]
    for keys in edits:
        scenes.append(app.scene)
        assert not app.press(keys).scene.is_equal_to(scenes[-1]), keys
    final_scene = app.scene
    app.press("do:undo").workspace.close()
    reopened_app = AppDriver("pooling").press("do:recent enter do:redo")
    assert reopened_app.scene.is_equal_to(final_scene)
    for scene in reversed(scenes):
        assert reopened_app.press("do:undo").scene.is_equal_to(scene)


def write_photo(seed=0):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (200, 200, 3), np.uint8)).save(
        "a.png"
    )
    return "a.png"


def test_undo_size_limit_is_reported(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNDO_BYTES", 3_000_000)
    app = AppDriver(write_photo()).press("g" + " right" * 9 + " enter u u u")
    assert "limited to 3 MB" not in app.normalized_text
    assert "limited to 3 MB" in app.press("do:undo").normalized_text


def test_size_limit_evicts_saved_work_but_never_refuses_unsaved_work(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUTOSAVE_BYTES", 300_000)
    assert AppDriver(write_photo(seed=0)).workspace.close()
    for seed in (1, 2):
        assert AppDriver(write_photo(seed)).type("5").workspace.close()
    assert [entry.has_unsaved_changes for entry in get_default_autosaves().iterate_entries()] == [
        True,
        True,
    ]
    app = AppDriver(write_photo(seed=3)).type("7")
    assert app.workspace.flush_all() and "Delete discards" in app.draw().normalized_text
    assert get_default_autosaves().load_latest()[0].scene.is_equal_to(app.scene)
    assert "Discard the work on a.png" in app.press("do:recent down delete").normalized_text
    app.press("y")
    assert len(list(get_default_autosaves().iterate_entries())) == 2


def test_recent_discard_requires_force(capsys):
    AppDriver().type("5").workspace.close()
    assert main(["recent", "1", "--discard"]) == 2 and list(
        get_default_autosaves().iterate_entries()
    )
    assert main(["recent", "1", "--discard", "--force"]) == 0
    assert not list(get_state_directory().glob("work/*"))


def test_opening_file_offers_its_autosave(start):
    write_scene(presets.load_preset_scene("lecture"), Path("hand.toml"))
    AppDriver("hand.toml").type("7").workspace.close()
    with start("hand.toml", ready="Restore those changes?") as terminal:
        terminal.type("y")
        terminal.wait_for("x[0, 0, 0] = 7")
        terminal.type("q")
        terminal.wait_for_exit()
    write_scene(presets.load_preset_scene("pooling"), Path("hand.toml"))
    with start(ready="has changed on disk") as terminal:
        terminal.type("y")
        terminal.wait_for("> maxpool 2")
    os.utime("hand.toml", (2**32, 2**32))
    assert (
        "on an earlier version of this file"
        in AppDriver().press("do:open-file").type("hand.toml").normalized_text
    )


def test_image_file_offers_its_autosave_and_is_not_the_save_target():
    app = AppDriver(write_photo()).press("home").type("7")
    assert "a.toml" in app.press("do:save").normalized_text
    app.press("escape do:open").type("pooling").press("do:open-file").type("a.png")
    assert app.press("y").scene.input[0, 0, 0] == 7


@pytest.mark.parametrize(
    "failure", [MemoryError(), OSError(5, "Input/output error"), ImportError()]
)
def test_transient_error_does_not_quarantine_autosave(failure, monkeypatch):
    AppDriver().type("5").workspace.close()
    autosaves = get_default_autosaves()

    def fail(*_arguments, **_options):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(np, "load", fail)
        with pytest.raises((ConvscopeError, ImportError)):
            autosaves.load(next(autosaves.path.glob("*.npz")))
    assert autosaves.load_latest()[0].scene.input[0, 0, 0] == 5


def test_state_permissions_are_restricted_to_owner(home):
    original_umask = os.umask(0o022)
    try:
        get_state_directory().mkdir(parents=True)
        (get_state_directory() / "crash.txt").touch()
        AppDriver().press(
            "do:theme do:toggle do:contents enter do:contents up enter do:next-step"
        ).workspace.close()
    finally:
        os.umask(original_umask)
    state_paths = [get_state_directory(), *get_state_directory().rglob("*")]
    assert {path.suffix for path in state_paths} == {"", ".txt", ".toml", ".npz", ".lock"}
    assert [path for path in state_paths if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("key", ["input", "from"])
@pytest.mark.parametrize("name", ["../grades.csv", "{home}/grades.csv", "link.csv", "pipe.csv"])
def test_lesson_reads_only_regular_files_in_its_directory(key, name, home):
    Path("grades.csv").write_text("secret,1\n2,3")
    Path("week").mkdir()
    Path("week/link.csv").symlink_to("../grades.csv")
    os.mkfifo("week/pipe.csv")
    table = f'{{ network = "relu", {key} = "{name.format(home=home)}" }}'
    Path("week/a.toml").write_text(f'[[step]]\ntext = "a"\nscene = {table}')
    lesson = course.open_lesson("week/a.toml")
    with pytest.raises(ConvscopeError, match="not a regular file in the lesson's directory"):
        course.build_step_scene(lesson, lesson.steps[0])


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_unwritable_stdout_is_reported(redirection):
    command = ["sh", "-c", f'"$@" run lecture {redirection}', "sh", *APP]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("convscope: the output cannot be")


def select_dataset_file(app, name):
    return app.press("do:view-train do:input").type("file").type(name).run_until_idle()


def test_dataset_import_shows_summary_and_matches_classes_by_name():
    fashion = datasets.load_preset_dataset("fashion")
    subset = fashion.validation.select(slice(None, None, 10))
    write_image_directories(
        "set", fashion.classes, images=(subset.images[:, 0], subset.labels), size=56
    )
    app = select_dataset_file(AppDriver("fashion-cnn"), "set/").press("down enter").run_until_idle()
    assert "100 images of 1x28x28, divided by 255. 10 classes: T-shirt (" in app.normalized_text
    assert app.scene.labels == fashion.classes
    text = app.press("do:view-data").run_until_idle().normalized_text
    assert float(text.partition("accuracy ")[2].partition("%")[0]) > 70


def test_dataset_import_prompts_for_ambiguous_pixel_scale():
    images, labels = load_digits()
    np.savez("set.npz", x=images / 5, y=labels)
    app = select_dataset_file(AppDriver(), "set.npz")
    assert "no standard range" in app.normalized_text
    assert "divided by 50" in app.type("50").run_until_idle().press("enter").normalized_text


def test_selecting_dataset_keeps_weights_or_reports_replacement():
    images, labels = load_digits()
    np.savez("set.npz", x=images, y=labels)
    assert main("train --data set.npz --epochs 1 --out a.toml".split()) == 0
    app = select_dataset_file(AppDriver("a.toml"), "set.npz").press("enter").run_until_idle()
    assert app.scene.has_same_weights_as(presets.open_scene("a.toml"))
    assert "u restores yours" in app.press("do:input enter down enter").normalized_text
