"""Only a name that the user typed runs a Python file, or opens a timm model."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

from convscope.engine import ConvscopeError, Scene
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.files.autosave import AutosaveFile
from convscope.engine.files.autosave_file import Document
from convscope.engine.loading import modules
from convscope.presets import open_scene, picture
from convscope.tui.cli import main
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.app_driver import AppDriver

REPOSITORY = Path(__file__).parents[3]
NAMES = ["model.py", "model.py:Net", "timm/resnet18"]


@pytest.fixture(autouse=True)
def module_reads(monkeypatch):
    """Record the calls of the two readers that run code. No test may leave any."""
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return Scene.build("relu", np.eye(3))

    monkeypatch.setattr(modules, "read_python_module", record_call)
    monkeypatch.setattr(modules, "read_timm_model", record_call)
    for filename in ("model.py", "model.py:Net"):
        Path(filename).write_text("open('marker', 'w')")
    yield calls
    assert not calls
    assert not Path("marker").exists()


def test_only_the_command_line_and_the_file_dialogs_grant_trust():
    granting_paths = {
        path.relative_to(REPOSITORY).as_posix()
        for package in ("engine", "presets", "tui")
        for path in (REPOSITORY / package).rglob("*.py")
        if "is_trusted" in (text := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.keyword)
        and node.arg == "is_trusted"
        and ast.unparse(node.value) != "request.is_trusted"
    }
    assert granting_paths == {
        "tui/cli/options.py",
        "tui/app/file_actions.py",
        "tui/app/diff_actions.py",
    }


@pytest.mark.parametrize("name", NAMES)
def test_typed_name_is_read(name, module_reads):
    assert main(["run", name]) == 0
    AppDriver().press("do:open").paste(name).press("enter")
    assert len(module_reads) == 2
    module_reads.clear()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "step",
    [
        'scene = "NAME"',
        'scene = { from = "NAME" }',
        'scene = { network = "NAME", input = [[1]] }',
        'scene = "lecture"\nsetup = "open: NAME"',
        'scene = "lecture"\nsetup = "open-file: NAME"',
        'scene = "lecture"\nsetup = "diff: NAME"',
        'scene = "lecture"\nsetup = "diff-with: NAME"',
        'scene = "lecture"\nkeys = "o KEYS enter"',
        'scene = "lecture"\nkeys = "O KEYS enter"',
    ],
)
def test_lesson_or_deck_runs_no_code(step, name):
    step = step.replace("KEYS", " ".join(name)).replace("NAME", name)
    Path("lesson.toml").write_text(f'[[step]]\ntext = "Look."\n{step}\n')
    assert main(["learn", "lesson.toml", "--check"]) == 2
    assert main(["present", "lesson.toml", "--out", "slide.svg"]) == 2


@pytest.mark.parametrize("name", NAMES)
def test_prompt_that_a_lesson_can_reach_runs_no_code(name):
    app = AppDriver().press("do:view-train escape do:compare").type("own")
    app.press("enter ctrl+u")
    assert "runs Python code" in app.paste(name).press("enter").normalized_text


@pytest.mark.parametrize("name", NAMES)
def test_scene_file_runs_no_code(name):
    for text in (
        f'network = "{name}"\ninput = [[1]]',
        f'network = "relu"\ninput = "{name}"',
        f'network = "relu"\ninput = [[1]]\nweights_file = "{name}"',
    ):
        Path("scene.toml").write_text(text)
        assert main(["run", "scene.toml"]) == 2
    with pytest.raises(ConvscopeError, match="runs Python code"):
        open_scene(name)


def test_recent_entry_that_names_a_python_file_runs_no_code():
    autosave = AutosaveFile(get_default_autosaves())
    path = Path("model.py").absolute()
    autosave.write(Document(Scene.build("relu", np.eye(3)), path.name, True, path, 0))
    autosave.release()
    app = AppDriver().press("do:recent enter")
    assert "changed on disk" in app.normalized_text
    assert "runs Python code" in app.press("y").normalized_text


@pytest.mark.parametrize("name", NAMES)
def test_share_file_runs_no_code(name):
    lecturer = AppDriver.start_presentation("lecture", "share")
    lecturer.controller.share_publisher.writer.flush()
    header, _newline, body = Path("share").read_bytes().partition(b"\n")
    header = json.dumps(json.loads(header) | {"name": name}).encode()
    Path("copy").write_bytes(header + b"\n" + body)
    follower = AppDriver.start_follower("copy")
    follower.controller.tick()
    assert follower.scene.is_equal_to(lecturer.scene)


@pytest.mark.parametrize("name", NAMES)
def test_submitted_scene_runs_no_code(name):
    table = Snapshot(Scene.build("relu", np.eye(3)), "Layer", "").to_table()
    forged_table = json.loads(json.dumps(table).replace("relu", name))
    for document in (forged_table, table | {"scene": name}):
        with pytest.raises(ConvscopeError):
            Snapshot.from_table(document, picture)
