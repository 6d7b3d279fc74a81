"""Homework: attempt and hint rules, submission and grading."""

import csv
import json
import os
from pathlib import Path

import pytest

from convscope.engine.course.query_language import format_query_value
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver

HOMEWORK = """
title = "Week 3"
tries = 2

[[step]]
scene = "lecture"
text = "Read this."

[[step]]
scene = { network = "conv 32", input = "coffee", size = "8" }
ask = "How many parameters?"
answer = "parameters"
hint = "Count the channels."

[[step]]
scene = "lecture"
task = "Keep the map as wide as the input."
goal = "width 1 = 6"
hint = "Pad."
solution = "padding-more"

[[step]]
problem = "size"
"""


@pytest.fixture(autouse=True)
def homework():
    Path("week.toml").write_text(HOMEWORK)
    Path("in").mkdir()


@pytest.fixture
def student(monkeypatch):
    """Return a function that does the homework in a separate state directory and submits it."""

    def submit(name, *answers, keys="", solves=False, file=None):
        file = Path("in", file or f"{name}.json")
        monkeypatch.setenv("XDG_STATE_HOME", str(Path(f"state-{file.stem}").absolute()))
        app = AppDriver.start_lesson("week.toml").press("do:next-step")
        for answer in answers:
            if answer.startswith("do:"):
                app.press(answer)
            else:
                app.type(answer)
        app.press(f"do:next-step {keys} do:next-step")
        if solves:
            app.type(format_query_value(app.controller.navigator.panel.problem.answer))
        app.workspace.close()
        assert main(["hand-in", "week.toml", "--name", name, "--out", str(file)]) == 0
        return file

    return submit


@pytest.fixture
def report(capsys):
    def run_report():
        capsys.readouterr()
        assert main(["report", "week.toml", "in", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_report


def get_outcomes_by_student(result):
    return {entry["name"]: " ".join(entry["steps"]) for entry in result["students"]}


def test_report_distinguishes_every_outcome(student, report, capsys):
    student("a", "896", keys="do:padding-more", solves=True)
    student("b", "320", "do:hint", "3*3*3*32+32", keys="do:stride-more")
    student("c", "do:show-me", keys="do:show-me")
    student("d", "320", "864")
    result = report()
    assert get_outcomes_by_student(result) == {
        "a": "right right right right",
        "b": "right retried wrong open",
        "c": "right shown shown open",
        "d": "right wrong open open",
    }
    assert result["students"][1]["hints"] == [0, 1, 0, 0] and result["problems"] == []
    assert result["questions"][0]["slips"] == {"channels": 2, "bias": 1}
    assert main(["report", "week.toml", "in"]) == 0
    table = " ".join(capsys.readouterr().out.split())
    assert "b +x. 0 1 0 1 1 1" in table and "step 2 2 You may have ignored the input" in table


def test_rules_persist_across_reset_and_relaunch():
    Path("week.toml").write_text("hints = false\nshow_me = false\n" + HOMEWORK)
    app = AppDriver.start_lesson("week.toml", 2)
    assert "no hints" in app.press("/").text and "does not show" in app.press(";").text
    assert "Attempts left: 2" in app.press("escape").type("1x").press("escape").text
    assert "Attempts left: 1" in app.type("320").text and "channels" not in app.normalized_text
    app.press("do:reset-step").type("1").workspace.close()
    app = AppDriver.start_lesson("week.toml")
    assert "Attempts left: 0" in app.text and not app.controller.navigator.panel.is_asking


def test_problem_seed_is_stable_and_differs_between_students(monkeypatch):
    screens = []
    for name in "aabcd":
        monkeypatch.setenv("XDG_STATE_HOME", str(Path(name).absolute()))
        app = AppDriver.start_lesson("week.toml", 4)
        screens.append(app.text)
        app.workspace.close()
    assert screens[0] == screens[1] and len(set(screens)) > 2


def test_report_regrades_instead_of_trusting_stored_results(student, report):
    file = student("a", "320", "1", keys="do:stride-more")
    forged = json.loads(file.read_text().replace("wrong:", "right:"))
    for step in forged["steps"].values():
        step["events"] = [*step.get("events", []), "right"]
    file.write_text(json.dumps(forged))
    assert get_outcomes_by_student(report()) == {"a": "right wrong wrong wrong"}


def test_later_actions_change_neither_met_goal_nor_revealed_answer(student, report):
    student("a", "do:show-me", "do:reset-step", keys="do:padding-more do:stride-more")
    assert get_outcomes_by_student(report()) == {"a": "right shown right open"}
    app = AppDriver.start_lesson("week.toml", 2).press("do:reset-step")
    assert not app.controller.navigator.panel.is_asking


def test_corrupt_duplicate_and_outdated_submissions_are_reported(student, report):
    Path("week.toml").write_text(HOMEWORK.replace("conv 32", "conv 16"))
    student("old", "448")
    Path("week.toml").write_text(HOMEWORK)
    student("Li Ming", "1", file="first.json")
    valid_json = student("li  ming", "896", file="second.json").read_text()
    Path("in/cut.json").write_text(valid_json[:200])
    Path("in/odd.json").write_text(valid_json.replace('"events": [', '"events": [7, '))
    Path("in/photo.jpg").write_bytes(bytes(range(256)))
    result = report()
    assert get_outcomes_by_student(result) == {
        "li ming": "right right open open",
        "old": "right open open open",
    }
    problems_by_file = {Path(text.split(":")[0]).stem: text for text in result["problems"]}
    assert set(problems_by_file) == {"old", "first", "cut", "odd", "photo"}
    assert "outdated" in problems_by_file["old"] and "duplicate" in problems_by_file["first"]


def test_copied_submission_is_flagged(student, report):
    text = student("a", solves=True).read_text()
    Path("in/b.json").write_text(text.replace('"name": "a"', '"name": "b"'))
    assert "a copy or a second name" in report()["problems"][0]


def test_gradebook_has_bom_and_escapes_formulas(student):
    names = ["王小明", "=1+1", "@SUM(A1)", "007", "May 5", 'O"Neil, A;B']
    for index, name in enumerate(names):
        student(name, "896", file=f"{index}.json")
    assert main(["report", "week.toml", "in", "--out", "marks.csv"]) == 0
    assert Path("marks.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with Path("marks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected_names = {"王小明", "'=1+1", "'@SUM(A1)", "'007", "'May 5", 'O"Neil, A;B'}
    assert {row["name"] for row in rows} == expected_names
    assert {(row["solved"], row["step 2"]) for row in rows} == {("1", "right")}


def test_submission_from_app(report):
    app = AppDriver.start_lesson("week.toml", 2).type("896").press("do:hand-in").type("王 五")
    assert "tried 1 of its 3" in app.normalized_text
    assert "Give it to your lecturer" in app.press("ctrl+u").type("in/w.json").normalized_text
    assert get_outcomes_by_student(report()) == {"王 五": "open right open open"}


@pytest.mark.parametrize(
    "command",
    [
        "hand-in week.toml --name a --out week.toml --force",
        "hand-in week.toml --name \x1b[2J --out a.json",
        "report week.toml in",
        "report week.toml nowhere",
        "report week.toml in --out marks.xlsx",
    ],
)
def test_invalid_arguments_exit_with_status_2(command, capsys):
    assert main(command.split()) == 2 and "convscope: " in capsys.readouterr().err
    assert Path("week.toml").read_text() == HOMEWORK


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({"How many": "How  very many"}, "right right open open"),
        ({'"parameters"': '"weights 1"'}, "right wrong open open"),
        ({"How many": "Which", '"parameters"': '"weights 1"'}, "right open open open"),
    ],
)
def test_step_is_reopened_only_if_question_and_answer_both_change(
    replacements, expected, student, report
):
    text = HOMEWORK.replace("\nask =", '\nid = "count"\nask =')
    Path("week.toml").write_text(text)
    student("a", "896")
    for old, new in replacements.items():
        text = text.replace(old, new)
    Path("week.toml").write_text(text)
    app = AppDriver.start_lesson("week.toml", 2)
    is_reopened = expected == "right open open open"
    assert ("Do it again" in app.text) == is_reopened
    assert ("●○○○" in app.text) == is_reopened
    student("b")
    result = report()
    assert (
        get_outcomes_by_student(result).get("a") == expected and "a.json" in result["problems"][0]
    )


def test_empty_submission_does_not_supersede_earlier_one(student, report):
    student("a", "896", file="full.json")
    student("a", file="empty.json")
    assert get_outcomes_by_student(report()) == {"a": "right right open open"}


@pytest.mark.skipif(os.geteuid(), reason="chown requires root")
def test_directory_owner_can_read_submission_regardless_of_umask():
    os.chown("in", 61001, 61001)
    original_umask = os.umask(0o077)
    try:
        for out in ("in", "mine.json"):
            assert main(["hand-in", "week.toml", "--name", "a/b", "--out", out]) == 0
    finally:
        os.umask(original_umask)
    files = *Path("in").glob("week-a-b-*.json"), Path("mine.json")
    assert [file.stat().st_mode & 0o777 for file in files] == [0o644, 0o600]


def test_keys_after_closed_question_do_not_edit_scene():
    app = AppDriver.start_lesson("week.toml", 2)
    initial_scene = app.scene
    assert "no more attempts" in app.type("1").type("2").press("3").text
    app = AppDriver.start_lesson("week.toml", 4)
    app.type(format_query_value(app.controller.navigator.panel.problem.answer)).press("enter")
    assert app.controller.dialog is None and app.press(
        "do:previous-step do:previous-step"
    ).scene.is_equal_to(initial_scene)


def test_check_option_prints_answers(capsys):
    assert main(["learn", "week.toml", "--check"]) == 0
    assert "step 2: The answer is 896." in capsys.readouterr().out
