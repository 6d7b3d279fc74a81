"""`report` agrees with the app, also after the lesson has been edited."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from convscope import presets
from convscope.engine import ConvscopeError
from convscope.engine.course import packed_scene, snapshot
from convscope.engine.course.query_language import format_query_value
from convscope.presets import course
from convscope.tui.cli import main
from tests.support.app_driver import AppDriver
from tests.support.grading import (
    generate_lesson,
    list_disagreements,
    run_actions,
    run_report,
    submit_and_grade,
)
from tests.support.sampling import get_sample_count

FIXTURES = Path(__file__).parents[2] / "fixtures" / "fee54ae"
LESSON = "week.toml"
COMPUTED_QUESTION = 'scene = "lecture"\nask = "How many parameters?"\nanswer = "parameters"'
LITERAL_QUESTION = 'scene = "lecture"\nask = "How many filters?"\nanswer = 2'
TASK = 'scene = "residual"\ntask = "Use more filters."\ngoal = "channels 1 > 2"'
PROBLEM = 'problem = "size"'
# has the same generated id as the literal question
NEW_QUESTION = 'scene = "lecture"\nask = "How many layers?"\nanswer = 2'
TEXT = 'scene = "lecture"\ntext = "Read this."'


def write_lesson(*steps, title="Week"):
    header = f'title = "{title}"\nhints = false\nshow_me = false\n'
    Path(LESSON).write_text(header + "".join(f"[[step]]\n{step}\n" for step in steps))


def get_app_outcomes():
    app = AppDriver(None)
    lesson = app.controller.navigator.register_lesson(course.open_lesson(LESSON))
    app.workspace.close()
    return app.controller.navigator.store.get_outcomes(lesson)


def get_report_outcomes():
    return run_report(LESSON)["students"][0]["steps"]


def solve_task(*actions):
    app = AppDriver.start_lesson(LESSON)
    run_actions(app, actions)
    assert "Done." in app.text
    app.workspace.close()


@pytest.mark.parametrize("seed", range(get_sample_count(4)))
def test_report_agrees_with_app_on_generated_lessons(seed):
    rng = random.Random(seed)
    Path(LESSON).write_text(generate_lesson(rng, 5))
    assert list_disagreements(LESSON, rng) == []


@pytest.mark.parametrize("lesson_id", ["window", "pooling"])
def test_report_agrees_with_app_on_built_in_lessons(lesson_id):
    assert list_disagreements(lesson_id, random.Random(1)) == []


def test_grading_uses_the_carried_initial_scene():
    write_lesson(TASK, 'carry_on = true\ntask = "Fewer."\ngoal = "parameters < start parameters"')
    app = AppDriver.start_lesson(LESSON)
    run_actions(app, ["notation: conv 9"])
    run_actions(app.press("do:next-step"), ["notation: conv 6"])
    run_actions(app.press("do:previous-step"), ["notation: conv 3"])
    app.workspace.close()
    assert submit_and_grade(LESSON) == ["right", "right"]


def test_task_on_a_512_pixel_photo():
    scene = 'scene = { network = "maxpool 2", input = "coffee", size = "512" }'
    write_lesson(
        f'{scene}\ncursor = "0,1,1,1"\ntask = "Edit."\ngoal = ["changed 0 = 1", "row > 1"]'
    )
    solve_task("nudge-up", "down")
    assert submit_and_grade(LESSON) == ["right"]


def test_scene_above_the_storage_limit_refers_to_the_lessons_arrays(monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ELEMENTS", 3)
    monkeypatch.setattr(packed_scene, "_MAX_TEXT_ELEMENTS", 3)
    Path("grid.csv").write_text("1,2,3\n4,5,6\n7,8,9")
    scene = 'scene = { network = "conv 1", input = "grid.csv" }'
    write_lesson(f'{scene}\ntask = "Pad."\ngoal = "pad 1 = 1"')
    solve_task("padding-more")
    assert submit_and_grade(LESSON) == ["right"]
    Path("grid.csv").write_text("0,2,3\n4,5,6\n7,8,9")
    assert get_report_outcomes() == ["ungraded"]


def test_training_goal_is_decided_on_the_weights_that_are_submitted():
    scene = 'scene = { network = "dense 10", data = "digits" }\nview = "train"'
    write_lesson(f'{scene}\nsetup = "recipe: epochs=2"\ntask = "Train."\ngoal = "accuracy > 50%"')
    solve_task("train", "wait")
    assert submit_and_grade(LESSON) == ["right"]
    document = json.loads(Path("in/a.json").read_text())
    (step,) = document["steps"].values()
    del step["work"]["scene"]["weights"]
    Path("in/a.json").write_text(json.dumps(document))
    assert get_report_outcomes() == ["ungraded"]


def test_corrupt_scene_leaves_only_its_step_ungraded(capsys):
    write_lesson(TASK, COMPUTED_QUESTION)
    solve_task("notation: conv 3")
    AppDriver.start_lesson(LESSON, 2).type("18").workspace.close()
    submit_and_grade(LESSON)
    Path("in/a.json").write_text(Path("in/a.json").read_text().replace("conv 3", "unknown 3"))
    assert main(["report", LESSON, "in", "--out", "grades.csv"]) == 0
    output, errors = capsys.readouterr()
    assert "?#" in output
    assert "step 1 is ungraded" in errors
    assert Path("grades.csv").read_text("utf-8-sig").strip().endswith('"ungraded","right"')


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [COMPUTED_QUESTION, LITERAL_QUESTION, TASK, PROBLEM, NEW_QUESTION],
            "retried right right right open",
        ),
        (
            [NEW_QUESTION, COMPUTED_QUESTION, LITERAL_QUESTION, TASK, PROBLEM],
            "open retried right right right",
        ),
        ([PROBLEM, TASK, LITERAL_QUESTION, COMPUTED_QUESTION], "right right right retried"),
        ([COMPUTED_QUESTION, PROBLEM], "retried right"),
        ([f'{COMPUTED_QUESTION}\nview = "network"', TASK], "retried right"),
        ([COMPUTED_QUESTION.replace('"parameters"', '"weights 1"'), TASK], "retried right"),
        ([COMPUTED_QUESTION.replace('"parameters"', '"terms 1"'), TASK], "right right"),
        ([LITERAL_QUESTION.replace("= 2", "= 3"), TASK.replace("> 2", ">= 3")], "wrong right"),
    ],
    ids="appended inserted reordered removed new-view same-answer now-right now-wrong".split(),
)
def test_edited_lesson_keeps_old_answers_in_report_and_progress(steps, expected):
    write_lesson(COMPUTED_QUESTION, LITERAL_QUESTION, TASK, PROBLEM)
    app = (
        AppDriver.start_lesson(LESSON)
        .type("9")
        .type("18")
        .press("do:next-step")
        .type("2")
        .press("do:next-step")
    )
    run_actions(app, ["notation: conv 3"])
    app.press("do:next-step").type(
        format_query_value(app.controller.navigator.panel.problem.answer)
    )
    app.workspace.close()
    submit_and_grade(LESSON)
    write_lesson(*steps)
    assert get_report_outcomes() == expected.split()
    assert get_app_outcomes() == expected.split()
    assert submit_and_grade(LESSON) == expected.split()


def test_progress_follows_a_lesson_file_that_is_renamed():
    write_lesson(TASK, COMPUTED_QUESTION)
    solve_task("notation: conv 3")
    Path(LESSON).rename("renamed.toml")
    assert submit_and_grade("renamed.toml") == ["right", "open"]
    assert AppDriver.start_lesson("renamed.toml", 1).scene.notation == "conv 3 k=3"


def test_stricter_goal_reopens_the_task():
    write_lesson(TASK)
    solve_task("notation: conv 3")
    submit_and_grade(LESSON)
    write_lesson(TASK.replace("> 2", "> 3"))
    assert get_report_outcomes() == ["wrong"]
    assert get_app_outcomes() == ["open"]
    solve_task("notation: conv 4")
    assert submit_and_grade(LESSON) == ["right"]


def test_released_submission_is_graded_after_steps_are_inserted():
    Path("in").mkdir()
    shutil.copy(FIXTURES / "submissions" / "homework.json", "in")
    text = (FIXTURES / "homework.toml").read_text()
    Path(LESSON).write_text(text.replace(PROBLEM, f"{NEW_QUESTION}\n[[step]]\n{PROBLEM}"))
    report = run_report(LESSON)
    assert report["students"][0]["steps"][7:13] == "right right ungraded right open right".split()
    assert "are open: 12." in report["problems"][0]


@pytest.mark.parametrize("other_steps", [[TEXT, COMPUTED_QUESTION], [TEXT.replace("this", "that")]])
def test_lesson_without_questions_reports_submissions_for_other_lessons(other_steps):
    write_lesson(TEXT)
    submit_and_grade(LESSON)
    write_lesson(*other_steps, title="Other")
    assert main(["hand-in", LESSON, "--name", "Second", "--out", "in/b.json"]) == 0
    write_lesson(TEXT)
    report = run_report(LESSON)
    assert [student["name"] for student in report["students"]] == ["Student"]
    assert "b.json: Second's is for another lesson" in report["problems"][0]


@pytest.mark.parametrize("name", ["a\u200cb", "a\u200db", "a\u200fb", "a\u180eb", "a\u00adb"])
def test_name_keeps_format_characters(name, capsys):
    write_lesson(COMPUTED_QUESTION)
    Path("in").mkdir()
    assert main(["hand-in", LESSON, "--name", name, "--out", "in"]) == 0
    assert run_report(LESSON)["students"][0]["name"] == name
    assert main(["report", LESSON, "in", "--out", "grades.csv"]) == 0
    assert f'"{name}"' in Path("grades.csv").read_text("utf-8-sig")
    assert "\nab " in capsys.readouterr().out


def test_formula_behind_a_format_character_is_escaped():
    write_lesson(COMPUTED_QUESTION)
    Path("in").mkdir()
    assert main(["hand-in", LESSON, "--name", "\u200c=1+1", "--out", "in"]) == 0
    assert main(["report", LESSON, "in", "--out", "grades.csv"]) == 0
    assert '"\'\u200c=1+1"' in Path("grades.csv").read_text("utf-8-sig")


@pytest.mark.parametrize("name", ["a\x1b[2J", "a\x9b2J", "a\u202eb", "a\u2066b", "\u200c", " "])
def test_name_with_control_characters_or_nothing_visible_is_rejected(name):
    write_lesson(COMPUTED_QUESTION)
    assert main(["hand-in", LESSON, "--name", name, "--out", "a.json"]) == 2


def test_submission_reports_full_disk(monkeypatch, capsys):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_lesson(COMPUTED_QUESTION)
    monkeypatch.setattr(os, "fsync", fail_fsync)
    assert main(["hand-in", LESSON, "--name", "Student", "--out", "a.json"]) == 2
    errors = capsys.readouterr().err
    assert "No space left on device. Answers cannot be saved" in errors
    assert "lesson's path" not in errors


def test_goal_on_session_state_is_graded_from_the_stored_value():
    write_lesson('scene = "lecture"\nview = "field"\ntask = "Pin it."\ngoal = "pinned = 3"')
    solve_task("wait", "pin")
    assert submit_and_grade(LESSON) == ["right"]


def test_truncated_snapshot_is_reported_as_corrupt():
    Path("snapshot.json").write_text('{"scene": ')
    with pytest.raises(ConvscopeError, match=r"snapshot\.json: it is corrupt"):
        snapshot.read_snapshot(Path("snapshot.json"), presets.picture)
