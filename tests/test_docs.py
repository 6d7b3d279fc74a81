"""Run the manual's examples, and check that its reference tables and links are complete."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from convscope import engine, presets
from convscope.engine.course.query_language import list_query_names
from convscope.engine.course.scene_queries import SceneQueries
from convscope.engine.files.scene_file import parse_scene
from convscope.engine.layers.base import LAYER_TYPES
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.cli import main
from convscope.tui.cli.parsing import COMMANDS
from convscope.tui.rendering.screen_parts import SCREEN_PARTS
from scripts.make_docs import build_keys_page
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only
from tests.support.terminal import Terminal

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
TEACHING_PAGE = DOCS / "teaching.md"
DEBUGGING_PAGE = DOCS / "debugging.md"


def read_page(name):
    return (DOCS / name).read_text("utf-8")


def read_section(page_name, heading):
    """Return the text under a second-level heading, including its subsections."""
    return read_page(page_name).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def extract_code_blocks(language, pages=PAGES):
    pattern = rf"(?s)```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text("utf-8"))]


def extract_commands(pages):
    """Return the arguments of each convscope command in a `console` block."""
    return re.findall(r"(?m)^convscope (.*)$", "".join(extract_code_blocks("console", pages)))


def extract_code_names(text):
    """Return the first word of each inline code span."""
    return {span.split()[0] for span in re.findall(r"`([^`\n]+)`", text)}


def list_anchors(page):
    """Return the fragment identifiers that GitHub generates for a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_example_script(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


PYTHON_BLOCKS = extract_code_blocks("python")


@pytest.mark.parametrize("code", PYTHON_BLOCKS, ids=range(len(PYTHON_BLOCKS)))
def test_python_block_prints_expected_output(code, capsys):
    exec(code, {})
    expected_lines = re.findall(r"(?m)^print\(.*\)  # (.*)$", code)
    assert capsys.readouterr().out.splitlines() == expected_lines


def test_toml_blocks_are_valid_scenes_or_lessons():
    blocks = extract_code_blocks("toml")
    assert {"[[step]]" in block for block in blocks} == {True, False}
    for block in blocks:
        if "[[step]]" in block:
            Path("lesson.toml").write_text(block, "utf-8")
            assert main(["learn", "lesson.toml", "--check"]) == 0
        else:
            assert parse_scene(block, presets.picture).output.size


def test_console_commands_succeed():
    commands = extract_commands(
        page for page in PAGES if page not in (TEACHING_PAGE, DEBUGGING_PAGE)
    )
    assert commands
    for command in commands:
        assert main(shlex.split(command, comments=True)) == 0, command


def replay_key_table(app, text):
    """Press the keys in the first column of each row of `text`, and expect the second on screen."""
    rows = re.findall(r"(?m)^\| `([^`]+)` \| `([^`]+)` \|", text)
    assert rows
    for keys, expected_text in rows:
        assert expected_text in app.press(keys).run_until_idle().normalized_text, keys


def test_tutorial_keys_produce_expected_screens():
    sessions = read_page("tutorial.md").split("```sh\nconvscope ")[1:]
    assert sessions
    for session in sessions:
        preset_name = session.split()[0]
        replay_key_table(AppDriver(preset_name), session)
        AppDriver.close_all()


def run_documented_command(command):
    """Run a `python SCRIPT` or `convscope` line, and return its exit status."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "convscope":
        return main(arguments)
    runpy.run_path(arguments[0], run_name="__main__")
    return 0


def replay_transcripts(section, capsys):
    """Compare the output of each `console` block with the `text` block after it."""
    transcripts = re.findall(r"```console\n([^`]*)```\n\n```text\n([^`]*)```", section)
    assert len(transcripts) == section.count("```console") > 0
    for commands, expected_output in transcripts:
        for command in commands.splitlines():
            expected_status = int(command.partition("# exit status ")[2] or 0)
            assert run_documented_command(command) == expected_status, command
        output = " ".join(capsys.readouterr().out.split())
        excerpts = (" ".join(excerpt.split()) for excerpt in expected_output.split("...\n"))
        assert re.fullmatch(".*".join(map(re.escape, excerpts)), output), output


def test_wrong_preprocessing_example_prints_documented_output(capsys):
    replay_transcripts(read_section("debugging.md", "Wrong preprocessing"), capsys)


def test_misclassified_image_example_shows_documented_screens():
    section = read_section("debugging.md", "A misclassified image")
    preset_name, dataset_name = re.search(r"(?m)^convscope (\S+) --data (\S+)$", section).groups()
    app = AppDriver(preset_name, view="Data").run_until_idle()
    assert app.scene.data == dataset_name
    replay_key_table(app, section)


def test_bad_export_example_prints_documented_output_until_it_is_fixed(capsys):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    shutil.copytree(ROOT / "examples", "examples")
    section = read_section("debugging.md", "A bad export")
    replay_transcripts(section, capsys)
    script = Path("examples/bad_export.py")
    script.write_text(re.sub(r".*# the bug.*\n", "", script.read_text()))
    commands = re.findall(r"(?m)^(?:python|convscope) .*", section)
    assert [run_documented_command(command) for command in commands] == [0, 0]


@full_run_only
def test_teaching_workflow_produces_expected_grades(home):
    (home / "in").mkdir()
    (homework,) = extract_code_blocks("toml", [TEACHING_PAGE])
    (home / "week3.toml").write_text(homework, "utf-8")
    # For each command that opens the app: the keys to press, and the text expected afterward.
    interactive_commands = {
        "present lecture": ("pagedown", "2/10"),
        "present lecture --share /srv/cnn/live": ("pagedown pagedown", "3/10"),
        "follow /srv/cnn/live": ("", "3/10"),
        "learn /srv/cnn/week3.toml": ("320 enter 896 enter n e p s", "Done."),
    }
    executable = [sys.executable, "-m", "convscope.tui"]
    env = {"XDG_STATE_HOME": str(home / "state")}
    for command in extract_commands([TEACHING_PAGE]):
        arguments = shlex.split(command.replace("/srv/cnn", str(home)))
        if command not in interactive_commands:
            assert main(arguments) == 0, command
            continue
        keys, expected_text = interactive_commands.pop(command)
        with Terminal([*executable, *arguments], env=env, ready="q quit") as terminal:
            terminal.type(*keys.split())
            terminal.wait_for(expected_text)
            terminal.type("q")
            assert terminal.wait_for_exit() == 0
    assert not interactive_commands
    assert (home / "figure-10.png").exists()
    student_row = Path("marks.csv").read_text("utf-8").splitlines()[1]
    assert student_row.startswith('"王小明"')
    assert student_row.endswith('"retried","right","open"')


def test_convolution_example_prints_matching_gradients(capsys):
    output = run_example_script("inspect_convolution.py", capsys)
    assert "Sum: 4.0\n" in output
    assert "0.5000 analytic, 0.5000 numerical" in output


def test_training_example_saves_accurate_classifier(capsys):
    output = run_example_script("train_digits.py", capsys)
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 90
    scene = presets.open_scene("digits.toml")
    assert scene.output.argmax() == scene.target


def test_torch_example_matches_pytorch_and_saves_preprocessing(capsys):
    pytest.importorskip("torch")
    assert "Matches PyTorch: True" in run_example_script("import_torch_model.py", capsys)
    assert presets.open_scene("model.toml").preprocessing.std == (0.25,)


def test_python_reference_lists_every_export():
    page = read_page("python.md")
    assert [name for name in engine.__all__ if name not in page] == []


def test_documented_scene_attributes_exist():
    scene = presets.open_scene("lecture")
    names = re.findall(r"(?m)^\| `([a-z_]+)", read_section("python.md", "Scene"))
    assert "gradients" in names
    assert [name for name in names if not hasattr(scene, name)] == []


def test_notation_reference_lists_every_layer():
    keywords = {
        keyword
        for keyword, layer_type in LAYER_TYPES.items()
        if layer_type.__module__.startswith("convscope.")  # other tests register layers too
    }
    assert keywords <= extract_code_names(read_section("notation.md", "Layers"))


def test_lesson_reference_lists_every_query():
    switcher = AppDriver().controller.switcher
    sources = [SceneQueries]
    for view_index in range(len(VIEW_NAMES)):
        switcher.switch_tab(view_index)
        sources += switcher.view.get_query_providers()
    query_names = {name for source in sources for name in list_query_names(source)}
    assert query_names <= extract_code_names(read_section("lessons.md", "Facts"))


def test_lesson_reference_lists_every_screen_part():
    assert extract_code_names(read_section("lessons.md", "Parts of the screen")) >= SCREEN_PARTS


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_command_has_help_and_reference_entry(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    help_text = capsys.readouterr().out
    option_without_help = re.search(r"(?m)^  \S+( \S+)?\n(?! {10})", help_text)
    assert option_without_help is None
    if not command:
        assert all(f"\n  {name} " in help_text for name in COMMANDS)
    assert f"convscope {command}" in read_page("commands.md")


def test_key_reference_is_up_to_date():
    assert read_page("keys.md") == build_keys_page()


def test_relative_links_resolve():
    for page in PAGES:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {path}#{anchor}"


def test_readme_has_the_two_commands_that_ci_runs():
    readme = (ROOT / "README.md").read_text("utf-8")
    launch_command, test_command = re.findall(r"(?m)^python3 -m venv .*", readme)
    assert launch_command.endswith(".venv/bin/convscope")
    assert test_command.endswith(".venv/bin/pytest")
    assert "tests.support.readme_commands" in (ROOT / ".ci" / "run").read_text("utf-8")
