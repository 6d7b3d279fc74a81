import json
import subprocess
import sys
from pathlib import Path

import pytest

from convscope.tui.cli import main
from tests.support.app_driver import AppDriver


def run_cli(*arguments, stdin="", flags=()):
    command = [sys.executable, *flags, "-m", "convscope.tui", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)


def test_run_prints_json(capsys):
    assert main(["run", "lecture", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["input"][0][0] == [1, 0, 0, 0, 0, 1]
    assert result["layers"][1] == {
        "layer": "maxpool 2",
        "shape": [2, 2, 2],
        "output": [[[3, 0], [3, 1]], [[-1, 1], [0, 3]]],
    }


def test_piped_run_prints_plain_text_without_importing_textual():
    result = run_cli("run", "-", "--net", "avgpool 2", stdin="1 2\n3 4", flags=["-X", "importtime"])
    assert result.stdout == "x: input  (1x2x2)\n  1 2\n  3 4\n\npool1: avgpool 2  (1x1x1)\n  2.5\n"
    assert "textual" not in result.stderr and "numpy" in result.stderr


def test_app_without_a_tty_suggests_run_command():
    result = run_cli("lecture")
    assert result.returncode == 2 and "convscope run" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "lectrue"], "Did you mean 'lecture'"),
        (["run", "lecture", "--net", "conv 1 k=9"], "does not fit"),
        (["run", "lecture", "--net", "dense 99999999"], "limit"),
        (["run", "lecture", "--input", "\x1b[2J.csv"], "?[2J.csv: there is no such file"),
        (["run", "."], "directory"),
        (["recent", "3"], "there is no session 3"),
        (["recent", "--discard"], "--discard needs a session number"),
    ],
)
def test_invalid_input_exits_with_status_2(arguments, message, capsys):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out


def test_input_file_may_be_named_like_a_command(capsys):
    Path("recent").write_text("1 2")
    assert main(["run", "recent"]) == 0
    assert "1 2" in capsys.readouterr().out


def test_recent_lists_unsaved_autosave(capsys):
    AppDriver().type("5").workspace.close()
    main(["recent"])
    assert "lecture (unsaved)  1x6x6 > conv 2" in capsys.readouterr().out


def run_json_command(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_summary_reports_shapes_costs_and_shape_mismatch(capsys):
    result = run_json_command(capsys, "summary", "lenet5", "--shape", "1x28x28")
    assert result["layers"][6]["shape"] == [256]
    assert result["layers"][3] == {
        "layer": "conv 16 k=5",
        "shape": [16, 8, 8],
        "parameters": 16 * 151,
        "macs": 16 * 64 * 150,
        "field": [14, 14],
        "jump": [2, 2],
    }
    assert main(["summary", "conv 1 k=5", "--shape", "1x3x3"]) == 2
    assert "It fits if you change conv1 to `conv 1 k=5 pad=same`" in capsys.readouterr().err


def test_summary_prints_savings_only_on_request(capsys):
    main(["summary", "lenet5"])
    text = capsys.readouterr().out
    assert "246.8 kB" in text and "416.5 kMACs" in text
    assert "as linear" not in text and "global average pooling" not in text
    main(["summary", "lenet5", "--savings"])
    text = capsys.readouterr().out
    assert f"{32 * 32 * 6 * 28 * 28:,}" in text and f"save {(400 - 16) * 120:,} weights" in text


def test_field_reports_receptive_field_size_and_path_counts(capsys):
    result = run_json_command(
        capsys, "field", "conv 4 dilation=2 | " * 3 + "gap", "--shape", "1x31x31"
    )
    assert (result["size"], result["holes"]) == ([13, 13], 120)
    assert result["paths"][15][9:22:2] == [7 * n for n in (1, 3, 6, 7, 6, 3, 1)]
    main(["field", "conv 1 | conv 1", "--shape", "1x9x9"])
    assert "3 6 9 6 3" in capsys.readouterr().out
