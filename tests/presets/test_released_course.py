"""Progress and submissions for the built-in lessons of release fee54ae carry over."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from convscope import presets
from convscope.engine.course.progress import CourseProgress, read_progress, update_progress
from convscope.engine.course.records import CORRECT, StepEvent, StepRecord
from convscope.engine.course.snapshot import Snapshot
from convscope.presets import course
from convscope.presets.released_steps import FORMER_ANSWERS, FORMER_TITLES, REMOVED_STEPS
from convscope.tui.classroom.report import grade_directory
from convscope.tui.course.grader import Grader, TaskSolution
from convscope.tui.course.stores import get_progress_path
from tests.support.app_driver import AppDriver
from tests.support.course import RELEASED_LESSONS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "fee54ae"
CHECKSUMS = json.loads((FIXTURES / "checksums.json").read_text())
RELEASED_STEPS = [
    (lesson_id, step_id)
    for lesson_id in RELEASED_LESSONS
    for step_id in CHECKSUMS[lesson_id]["steps"]
]


def list_step_ids(lesson_id):
    return [step.id for step in course.load_preset_lesson(lesson_id).steps]


def grade_released_submission(lesson_id, events, graded_lesson_id=None):
    """Grade a submission as fee54ae wrote it, with `events` by step id. Return the report."""
    steps = CHECKSUMS[lesson_id]["steps"]
    document = json.loads((FIXTURES / "submissions" / "stride.json").read_text()) | {
        "title": RELEASED_LESSONS[lesson_id]["title"],
        "version": CHECKSUMS[lesson_id]["version"],
        "questions": {key: value for key, value in steps.items() if key != "recap"},
        "steps": {step_id: {"events": events.get(step_id, [])} for step_id in steps},
    }
    Path("in").mkdir()
    Path("in/student.json").write_text(json.dumps(document))
    return grade_directory(course.load_preset_lesson(graded_lesson_id or lesson_id), Path("in"), [])


def test_every_released_step_and_title_is_current_or_listed():
    missing_steps = {key for key in RELEASED_STEPS if key[1] not in list_step_ids(key[0])}
    assert missing_steps == set(REMOVED_STEPS)
    for (lesson_id, _step_id), successor in REMOVED_STEPS.items():
        assert successor in list_step_ids(lesson_id)
    for lesson_id, released in RELEASED_LESSONS.items():
        title = course.load_preset_lesson(lesson_id).title
        assert released["title"] == FORMER_TITLES.get(lesson_id, title)


def test_completed_steps_stay_completed_and_removed_step_resumes_at_its_successor():
    records = dict.fromkeys(RELEASED_STEPS, StepRecord((StepEvent(CORRECT),)))
    update_progress(CourseProgress(("stacking", "strides"), records), {}, get_progress_path())
    app = AppDriver.start_lesson()
    navigator = app.controller.navigator
    assert (navigator.panel.lesson.id, navigator.panel.attempt.step.id) == ("stacking", "vgg")
    for lesson_id in RELEASED_LESSONS:
        assert set(navigator.store.get_outcomes(course.load_preset_lesson(lesson_id))) == {CORRECT}
    app.workspace.close()
    assert read_progress(get_progress_path()).records == records


@pytest.mark.parametrize(("lesson_id", "step_id"), FORMER_ANSWERS)
def test_answer_to_a_changed_question_keeps_its_result(lesson_id, step_id):
    answer = RELEASED_LESSONS[lesson_id]["answers"][step_id]
    # 2 and 4 were wrong then, and one of them is correct now.
    events = {step_id: ["wrong::2", "wrong::4", f"right::{answer}"]}
    (student,) = grade_released_submission(lesson_id, events).students
    grade = student.grades[list_step_ids(lesson_id).index(step_id)]
    assert (grade.outcome, grade.attempt_count) == ("retried", 3)


def test_retitled_lesson_with_removed_steps_is_graded():
    answers = RELEASED_LESSONS["both-ways"]["answers"]
    events = {step_id: [f"right::{answer}"] for step_id, answer in answers.items()}
    report = grade_released_submission("both-ways", events | {"search": ["right::99"]})
    (student,) = report.students
    assert [grade.outcome for grade in student.grades] == "right open wrong right open".split()
    assert report.warnings == [
        "in/student.json: steps that the lesson no longer has are not graded: same, work."
    ]


def test_submission_for_another_built_in_lesson_is_skipped():
    report = grade_released_submission("pattern", {}, graded_lesson_id="window")
    assert (report.students, report.skipped_count) == ([], 1)


def test_task_on_a_former_scene_keeps_its_result():
    grader = Grader(course.load_preset_lesson("why"))
    unsolved = presets.open_scene("figures-cnn")
    solved = replace(unsolved, input=np.zeros_like(unsolved.input))
    for scene, is_solved in ((unsolved, False), (solved, True)):
        solution = TaskSolution(Snapshot(scene, "why", "0,1,1,1"), is_solved, False, lambda _: None)
        assert grader.is_goal_met(0, solution) == is_solved
