"""Following a lecture through its share file."""

import json
import os
import re
import shutil
import site
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from convscope.presets.languages import set_language
from convscope.tui.cli import main
from convscope.tui.course.snapshots import capture_snapshot
from tests.support.app_driver import AppDriver
from tests.support.sampling import full_run_only
from tests.support.terminal import Terminal


def start_lecturer_and_follower(deck="lecture", **follower_options):
    return AppDriver.start_presentation(deck, "share"), AppDriver.start_follower(
        "share", **follower_options
    )


def is_synchronized(follower, lecturer):
    follower.sync_with(lecturer)
    actual, expected = (
        capture_snapshot(driver.controller.switcher) for driver in (follower, lecturer)
    )
    return actual.scene.is_equal_to(expected.scene) and actual.view_table == expected.view_table


def test_follower_mirrors_every_slide_and_view():
    lecturer, follower = start_lecturer_and_follower()
    keys = "n right n ; n space space n tab 7 enter tab n n n z n n y right v v v v tab v v"
    for key in keys.split():
        lecturer.press(key).run_until_idle()
        assert is_synchronized(follower, lecturer), key
        if key == "n":
            assert follower.lines[1:12] == lecturer.lines[1:12]


def test_follower_uses_its_own_language():
    lecturer, follower = start_lecturer_and_follower(size=(160, 48), is_light=True)
    lecturer.press("do:next-step " * 4).controller.share_publisher.writer.flush()
    set_language("zh-Hans")
    follower.controller.tick()
    assert (
        "特征图" in follower.draw().normalized_text
        and "The feature map" not in follower.normalized_text
    )


def test_edit_detaches_follower_and_survives_rejoining():
    lecturer, follower = start_lecturer_and_follower()
    original_bytes = Path("share").read_bytes()
    edited_scene = follower.type("9").scene
    assert Path("share").read_bytes() == original_bytes
    assert "your own copy" in follower.sync_with(lecturer.press("do:next-step do:next-step")).text
    assert follower.scene.is_equal_to(edited_scene)
    assert "3/10" in follower.press("R").text and is_synchronized(follower, lecturer)
    assert follower.press("do:recent enter enter").scene.is_equal_to(edited_scene)


def test_follower_synchronizes_after_late_start_and_lecturer_restart():
    early_follower = AppDriver.start_follower("share")
    assert "Waiting for the lecturer" in early_follower.text
    lecturer = AppDriver.start_presentation("lecture", "share").press("do:next-step " * 4)
    assert (
        is_synchronized(early_follower, lecturer)
        and "5/10" in AppDriver.start_follower("share").text
    )
    lecturer.controller.flush_and_stop_sharing()
    assert "has left" in early_follower.sync_with(lecturer).text
    Path("share").unlink()
    assert "5/10" in early_follower.sync_with(lecturer).text
    assert (
        is_synchronized(early_follower, AppDriver.start_presentation(12, "share"))
        and "Following" in early_follower.text
    )


@pytest.mark.parametrize("new_session_ends_first", [False, True])
def test_old_connection_does_not_overwrite_a_reconnected_lecturer(new_session_ends_first):
    old_session, follower = start_lecturer_and_follower()
    new_session = AppDriver.start_presentation("lecture", "share").press("do:next-step " * 4)
    assert "5/10" in follower.sync_with(new_session).text
    assert "5/10" in follower.sync_with(old_session.press("do:next-step")).text
    assert "(NOT shared)" in old_session.draw().text
    if new_session_ends_first:
        new_session.controller.flush_and_stop_sharing()
    old_session.controller.flush_and_stop_sharing()
    assert "5/10" in follower.sync_with(old_session).text
    assert ("has left" in follower.text) == new_session_ends_first


def test_shared_problem_hides_answer_until_revealed():
    Path("quiz.toml").write_text('[[step]]\nproblem = "cell"')
    lecturer, follower = start_lecturer_and_follower("quiz.toml")
    assert follower.lines[1:15] == lecturer.lines[1:15] and "Feature map" not in follower.text
    assert "Feature map" in follower.sync_with(lecturer.press("do:show-me")).text


@pytest.mark.parametrize(
    "corrupt_fields",
    [
        {"view": "nowhere"},
        {"cursor": "9,9,9,9"},
        {"look": {"sweep": "yes"}},
        {"look": 3},
        {"captions": 3},
        {"problem": [1, "cell", 10**9]},
        {"format": 99},
    ],
    ids=str,
)
def test_corrupt_share_file_is_reported_and_follower_recovers(corrupt_fields):
    lecturer, follower = start_lecturer_and_follower()
    header, body = Path("share").read_bytes().split(b"\n", 1)
    Path("share").write_bytes(
        json.dumps(json.loads(header) | corrupt_fields).encode() + b"\n" + body
    )
    follower.controller.tick()
    assert follower.workspace.notices.current.text.startswith("share: ")
    assert is_synchronized(follower.draw(), lecturer.press("do:next-step"))


def test_share_file_is_escaped_and_cannot_reference_other_files():
    Path("secret.csv").write_text("4242,1\n1,1")
    _lecturer, follower = start_lecturer_and_follower()
    header, scene = map(json.loads, Path("share").read_bytes().split(b"\n", 1))
    header["captions"]["en"]["paragraphs"] = [["[red]\x1b[2J{value 1}", "", "__class__"]]
    Path("share").write_text(f"{json.dumps(header)}\n{json.dumps(scene)}")
    follower.controller.tick()
    assert "[red]?[2J{value 1}" in follower.draw().text
    header["scene"] = "new"
    scene["input"] = "secret.csv"
    Path("share").write_text(f"{json.dumps(header)}\n{json.dumps(scene)}")
    follower.controller.tick()
    assert follower.workspace.notices.current.is_error and follower.scene.input.max() == 1


def test_unrelated_file_is_neither_followed_nor_overwritten(capsys):
    Path("notes.txt").write_text("mine")
    assert main(["follow", "notes.txt"]) == main(["follow", "no/share"]) == 2
    assert main(["present", "lecture", "--share", "notes.txt"]) == 2
    stderr = capsys.readouterr().err
    assert "not a share file" in stderr and "exists already" in stderr
    assert Path("notes.txt").read_text() == "mine"


@full_run_only
def test_follower_detects_killed_lecturer():
    command = [sys.executable, "-m", "convscope.tui", "present", "lecture", "--share", "share"]
    with Terminal(command, ready="1/10") as lecturer:
        follower = AppDriver.start_follower("share")
        assert "Following" in follower.text
        lecturer.process.kill()
        lecturer.process.wait()
    assert follower.controller.tick()
    assert "has left" in follower.draw().text
    assert "has left" in AppDriver.start_follower("share").text
    assert "Following" in follower.sync_with(AppDriver.start_presentation("lecture", "share")).text


def build_command_for_uid(uid, home):
    """Return the command that runs the app as user `uid`, without symlinks through /root."""
    home.mkdir()
    os.chown(home, uid, uid)
    paths = os.pathsep.join([str(Path(__file__).parents[3] / ".dev"), site.getsitepackages()[0]])
    setpriv_prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    env_prefix = [
        "sh",
        "-c",
        'umask 077; exec "$@"',
        "sh",
        "env",
        f"HOME={home}",
        f"PYTHONPATH={paths}",
    ]
    command = [
        *setpriv_prefix,
        *env_prefix,
        str(Path(sys.executable).resolve()),
        "-m",
        "convscope.tui",
    ]
    if subprocess.run([*command, "--version"], cwd="/", capture_output=True).returncode:
        pytest.skip("other accounts cannot run this Python or this checkout")
    return command


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="it needs root and setpriv")
@pytest.mark.parametrize("is_killed", [False, True])
def test_sharing_between_two_unix_users(is_killed, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        monkeypatch.chdir(directory)
        directory.chmod(0o755)
        share = directory / "lecturer" / "share"
        present_command = [
            *build_command_for_uid(61001, share.parent),
            "present",
            "lecture",
            "--share",
            str(share),
        ]
        follow_command = [
            *build_command_for_uid(61002, directory / "student"),
            "follow",
            str(share),
        ]
        with (
            Terminal(present_command, ready="1/10") as lecturer,
            Terminal(follow_command, ready="1/10") as student,
        ):
            assert (share.stat().st_uid, stat.S_IMODE(share.stat().st_mode)) == (61001, 0o644)
            lecturer.type("pagedown", "tab", "7", "enter")
            student.wait_for("sum: 3")
            student.wait_for(" 7 ")
            if is_killed:
                lecturer.process.kill()
                student.wait_for("has left")
                return
            student.type("8", "enter")
            student.wait_for("your own copy")
            lecturer.hang_up()
            lecturer.wait_for_exit()
            student.type("R")
            student.wait_for("has left")


def test_lecturer_and_follower_rejoin_after_opening_other_scenes():
    lecturer, follower = start_lecturer_and_follower()
    assert "R resume the lecture" in lecturer.press("do:next-step do:open").type("photo").text
    assert is_synchronized(follower, lecturer)
    assert "R resume the lecture" in follower.press("do:open").type("pooling").text
    assert "2/10" in lecturer.press("pagedown").text
    assert is_synchronized(follower.press("R"), lecturer)


def test_follower_shows_training_accuracy():
    lecturer, follower = start_lecturer_and_follower()
    lecturer.press("do:open").type("digits-cnn").press(
        "do:view-train do:new-weights do:recipe"
    ).type("epochs=1")
    (accuracy_text,) = re.findall(
        r"validation accuracy [\d.]+%", lecturer.press("space").run_until_idle().text
    )
    assert is_synchronized(follower, lecturer) and accuracy_text in follower.text


def test_follower_cannot_change_or_solve_the_step():
    lecturer, follower = start_lecturer_and_follower()
    follower.sync_with(lecturer)
    for key in "n/;":
        assert "The lecturer chooses the step" in follower.press(key).text
    assert "1/10" in follower.text
