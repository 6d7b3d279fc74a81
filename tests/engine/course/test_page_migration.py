"""Lessons and snapshots that name Train's former Mistakes and Features pages keep working."""

from pathlib import Path

import pytest

from convscope import presets
from convscope.engine.course.lesson_file import read_lesson
from convscope.engine.course.snapshot import Snapshot
from convscope.tui.course.attempt import StepInstance
from convscope.tui.course.headless_runner import HeadlessRunner

MISTAKES = 'look = { page = "mistakes", row = 1, recipe = "epochs=1" }'
IS_MISCLASSIFIED = ["view = 'network'", "answer != target"]


def read_train_step(keys, format_version=2):
    path = Path("lesson.toml")
    path.write_text(
        f'format = {format_version}\n[[step]]\nscene = "digits-cnn"\nview = "train"\n'
        f'text = "Text."\ntask = "Task."\nhint = "Hint."\n{keys}'
    )
    return read_lesson(path, "lesson")


@pytest.mark.parametrize(
    ("keys", "solution", "goal"),
    [
        (MISTAKES, "wait; right; accept", IS_MISCLASSIFIED),
        ("", "page-mistakes; wait; accept", IS_MISCLASSIFIED),
        ("", "next-part 4", ["page = 'features'", "view = 'train'"]),
        ("", "next-part 2", ["page = 'draw'"]),
        ("", "previous-view", ["view = 'why'"]),
        (MISTAKES, "page-weights", ["page = 'weights'"]),
        (MISTAKES, "train; wait", ["epochs-left = 0", "page = 'mistakes'"]),
        ('setup = "page-mistakes; one-batch; wait"', "page-features", ["accuracy > 0.5"]),
    ],
)
def test_solution_meets_the_goal(keys, solution, goal):
    lesson = read_train_step(f'{keys}\nsolution = "{solution}"\ngoal = {goal}')
    runner = HeadlessRunner(StepInstance.from_lesson(lesson, 0))
    runner.run_solution()
    assert runner.attempt.is_goal_met()


def test_format_1_keys_reach_the_moved_page():
    keys = f'solution = ["tab", "wait", "down", "enter"]\ngoal = {IS_MISCLASSIFIED}'
    runner = HeadlessRunner(StepInstance.from_lesson(read_train_step(keys, 1), 0))
    runner.run_solution()
    assert runner.attempt.is_goal_met()


def test_migration_keeps_the_checksums():
    keys = 'setup = "page-features"\nsolution = "down"\ngoal = "channel = 2"'
    (step,) = read_train_step(keys).steps
    assert step.setup == ("view-data", "page-features")
    assert step.original.setup == ("page-features",) and step.checksums == step.original.checksums


def test_stored_snapshot_opens_in_data():
    look = {"page": "mistakes", "row": 2, "recipe": "epochs=3", "frozen": [1]}
    table = {"view": "train", "cursor": "1,1,1,1", "look": look}
    snapshot = Snapshot.from_view_table(presets.open_scene("digits-cnn"), table)
    assert snapshot.view == "data"
    assert snapshot.view_state == {"page": "mistakes", "row": 2, "opens": "network"}
