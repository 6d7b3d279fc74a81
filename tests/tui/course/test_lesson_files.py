"""`convscope learn --list` and `--check`."""

import json
import sys
from pathlib import Path

import pytest

from convscope.tui.cli import main
from tests.support.app_driver import AppDriver

VALID_STEP = '[[step]]\nscene = "lecture"\ntext = "Look."\n'
TASK = 'task = "Do."\nhint = "So."\n'


def check_lesson(text, capsys):
    Path("mine.toml").write_text(text)
    return main(["learn", "mine.toml", "--check"]), capsys.readouterr().err


def test_parser_accepts_spaces_full_width_commas_and_indented_text(capsys):
    Path("my grid.csv").write_text("1,2,3\n4,5,6\n")
    step = 'scene = { network = "relu", input = "my grid.csv" }\ncursor = "0，1，2，3"\n'
    step += 'keys = "g esc"\ntext = """\n\tIt is\n\tso."""\nclaims = ["here = 6", "height 1 = 2"]'
    assert check_lesson(f"[[step]]\n{step}", capsys) == (0, "")
    assert main(["run", "mine.toml"]) == 2 and "convscope learn" in capsys.readouterr().err


def test_list_option_prints_every_lesson(capsys):
    assert main(["learn", "--list", "--json"]) == 0
    lessons = json.loads(capsys.readouterr().out)["lessons"]
    assert lessons[1] == {"id": "window", "title": "Kernel and feature map", "steps": 6}
    assert main(["learn", "--list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(lessons) + 1 == 38


@pytest.mark.parametrize(
    ("name", "hint"), [("37", "from 0 to 36"), ("poling", "'pooling'"), ("x.toml", "no such file")]
)
def test_unknown_lesson_error_includes_hint(name, hint, capsys):
    assert main(["learn", name]) == 2
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('txet = "a"', "Did you mean 'text'"),
        ("text = 3", "must be text"),
        ('show = "legnd"', "Did you mean 'legend'"),
        ("look.swep = true", "Did you mean 'sweep'"),
        ('id = "1"', "first-edge"),
        ("tries = 2", "above the first"),
        ('problem = "sizes"', "Did you mean 'size'"),
        ('text = "{widht 1}"', "Did you mean 'width'"),
        ('text = "{width}"', "like `width LAYER`"),
        ('text = "{value 1,1,9,9}"', "1,9,9 are out of range"),
        ('text = "{width 7}"', "no layer 7"),
        ('text = "{scene.__class__}"', "should be written like"),
        ('text = "{verdict}"', "not a fact of this view"),
        (f'text = "{"word " * 90}"', "takes 6 lines"),
        ('text = "a"\nview = "feild"', "Did you mean 'field'"),
        ('text = "a"\ncursor = "1,1,5,5"', "shape is 2x4x4"),
        ('text = "a"\nscene = "lectrue"', "lectrue"),
        ('text = "a"\nscene.network = "conv 1 k=9"', "does not fit"),
        ('text = "a"\nscene.size = 3', "size must be text"),
        ('text = "a"\nscene.weights = 3', "weights go under"),
        ('text = "a"\nscene = { data = "iris", network = "dense 3" }', "not built in"),
        ('text = "a"\ntask = "b"', "needs goal"),
        ('text = "a"\nask = "b"\nanswer = "kind 1"', "is a word"),
        ('text = "a"\nclaims = "width 1 = 5"', "width 1 = 4"),
        ('text = "a"\nclaims = "width 1"', "like `width 1 = 4`"),
        ('text = "a"\nclaims = "shape 1 > 2"', "words can only"),
        ('text = "a"\nclaims = "width 1 = __import__(1)"', "is not a number"),
        (f'text = "a"\n{TASK}goal = "width 1 = 4"\nsolution = "e s"', "met before"),
        (f'text = "a"\n{TASK}goal = "width 1 = 3"\nsolution = "e s"', "width 1 = 2"),
        ('text = "{size 1."', "closing brace"),
        ('ask = "b"\nchoices = ["c", "d"]\nanswer = 1', "needs a reply"),
        ('ask = "b"\nchoices = ["c", "d"]\nanswer = 3', "from 1 to 2"),
        ('ask = "b"\nanswer = 4\nreplies.4 = "No."', "is the correct answer"),
        ('text = "a"\nclaims = "width 1 ≥ 5"', "width 1 = 4"),
        ('text = "a"\nclaims = "size 1 = 5x5"', "size 1 = 4x4"),
        ('text = "a"\nclaims = "pad 1 = 0 and width 1 = 4"', "in a list"),
        (
            'text = "{accuracy}"\nview = "train"\nscene = {network = "dense 10", data = "digits"}',
            "afresh",
        ),
        ('text = "a"\nkeys = "e s Enter entre"', "'entre'"),
        ('text = "3 \\times 3"', "not LaTeX"),
        ('text = "a"\nthen = "b"', "needs a task or an ask"),
        ('text = "a"\nscene.input = "my pic.png"', "no such file"),
        ('text = "a"\nkeys = "N"', "leaves a dialog open"),
        ('text = "a"\nkeys = "N x enter"', "cannot be"),
    ],
)
def test_step_error_includes_step_number(step, message, capsys):
    status, stderr = check_lesson(f"{VALID_STEP}[[step]]\n{step}\n", capsys)
    assert status == 2 and "mine.toml: step 2: " in stderr and message in stderr


@pytest.mark.parametrize(
    "keys",
    ["s enter", "S enter", "! enter", "O", "I", "W", "&", ": enter", "q", "T", "V E file enter"],
)
def test_lesson_cannot_access_files_or_preferences(keys, capsys):
    status, stderr = check_lesson(f'{VALID_STEP}keys = "{keys}"\n', capsys)
    assert status == 2 and "A lesson cannot" in stderr
    assert list(Path().iterdir()) == [Path("mine.toml")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "[[step]]"),
        ("title = “Mine”", "straight quotes"),
        ("[[step]", "not valid TOML"),
        ("format = 3\n" + VALID_STEP, "newer convscope"),
        ('[[step]]\ntext = "a"', "first step needs a scene"),
        ('[[step]]\ntext = "a"\nscene.network = "conv 1"', "needs an input"),
        pytest.param(
            '[[step]]\nscene = { network = "relu",\ninput = "disc" }',
            "on one line",
            marks=pytest.mark.skipif(sys.version_info >= (3, 15), reason="TOML 1.1 allows it"),
        ),
        ('title = "\\sigma"', "backslash twice"),
        (VALID_STEP * 101, "1 to 100 steps"),
        ("#" * 3_000_000, "too large"),
    ],
    ids=range(10),
)
def test_file_level_error_is_reported(text, message, capsys):
    status, stderr = check_lesson(text, capsys)
    assert status == 2 and message in stderr


@pytest.mark.parametrize("name", ["10-both-ways", "13-invariance", "17-dilation"])
def test_format_1_lesson_is_migrated_to_current_bindings(name, capsys):
    path = Path(__file__).parents[2] / f"fixtures/format-1/lessons/{name}.toml"
    assert check_lesson(path.read_text(), capsys)[0] == 0
    if name == "10-both-ways":
        assert "Press z to see its matrix" in AppDriver.start_lesson(path).normalized_text


def test_paste_action_submits_its_block_once(capsys):
    step = 'scene = "lecture"\ncursor = "0,1,1,1"\ntext = "a"\nsetup = "paste: 5 6 / 7 8"\n'
    step += 'claims = ["value 0,1,1,1 = 5", "value 0,1,2,2 = 8"]'
    assert check_lesson(f"[[step]]\n{step}", capsys) == (0, "")


def test_format_1_space_commits_a_number_and_moves_right(capsys):
    step = 'scene = "lecture"\ncursor = "0,1,1,1"\ntext = "a"\nkeys = "5 space 6 enter"\n'
    step += 'claims = ["value 0,1,1,1 = 5", "value 0,1,1,2 = 6"]'
    assert check_lesson(f"[[step]]\n{step}", capsys) == (0, "")


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("stride-mor", "stride-more"),
        ("save", "A lesson cannot"),
        ("input-file: a.png", "cannot open files"),
        ("kernel", "leaves a dialog open"),
        ("down: 3", "nothing asks"),
    ],
)
def test_setup_error_is_reported(setup, message, capsys):
    status, stderr = check_lesson(f'{VALID_STEP}setup = "{setup}"\n', capsys)
    assert status == 2 and message in stderr
