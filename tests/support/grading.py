"""Solve lessons with random actions, and compare the app's outcomes with those of `report`.

For every built-in lesson and more seeds, from the project's root: python -m tests.support.grading
"""

import io
import json
import os
import random
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.course.query_language import format_query_value
from convscope.presets import course
from convscope.tui.cli import main
from convscope.tui.course.script import ScriptRunner
from tests.support.app_driver import AppDriver

RANDOM_KEYS = "left right up down tab c > < t u v V y R / z".split()
GRID = '{ network = "conv 2 | relu", input = "1 0 2 0 3 / 0 1 0 3 1 / 4 0 1 0 2 / 0 5 0 1 1" }'
# (step settings, goal, solution)
TASKS = [
    (f"scene = {GRID}", "channels 1 > start channels 1", "notation: conv 5 | relu"),
    ("carry_on = true", "parameters < start parameters", "notation: conv 1 k=2"),
    ("carry_on = true", "layers > start layers", "notation: conv 3 | relu | tanh"),
    ('carry_on = true\nsetup = "padding-more"', "pad 1 > start pad 1", "padding-more"),
    ("carry_on = true", "changed 0 = 1", "nudge-up"),
    ('scene = "lecture"\ncursor = "1,1,1,1"', "here = highest 1", "last-cell; first-cell"),
    ('scene = "lecture"', "view = 'wiring'", "view-wiring"),
    ('scene = "lecture"\nview = "shift"', "change 1 > 1%", "right; down"),
    (f'scene = {GRID}\nview = "field"', "pinned > 0", "wait; pin"),
]
QUESTIONS = [
    'scene = "lecture"\nask = "Width?"\nanswer = "width 1"\nsolution = "stride-more"',
    'scene = "lecture"\nask = "Which?"\nanswer = "parameters > 3"',
    'problem = "size"',
    'problem = "cell"',
]


def generate_lesson(rng, step_count):
    steps = []
    for index in range(step_count):
        if index and rng.random() < 0.25:
            steps.append(rng.choice(QUESTIONS))
            continue
        settings, goal, solution = rng.choice(TASKS) if index else TASKS[0]
        view = "" if "view =" in settings else 'view = "layer"\n'
        steps.append(f'{view}{settings}\ntask = "Do it."\ngoal = "{goal}"\nsolution = "{solution}"')
    return "hints = false\n" + "".join(f"[[step]]\n{step}\n" for step in steps)


def run_actions(app, actions):
    """Perform a solution as the student's own actions, as far as they are possible."""
    script = ScriptRunner(app.controller.switcher, actions)
    with suppress(ConvscopeError):
        while not script.play():
            app.run_until_idle()
    app.controller.navigator.update_panel()
    app.run_until_idle()


def press_random_keys(app, rng):
    for key in rng.choices(RANDOM_KEYS, k=rng.choice((0, 0, 1, 3))):
        app.press(key)
        if app.controller.dialog or app.controller.switcher.menu:
            app.press("escape")


def attempt_step(app, rng):
    panel = app.run_until_idle().controller.navigator.panel
    step = panel.attempt.step
    if rng.random() < 0.1:
        app.press(rng.choice(";/")).run_until_idle()
    elif step.question_text:
        for text in [*["1"] * rng.randrange(2), format_query_value(panel.answer_key.expected)]:
            if panel.is_asking:
                app.controller.run_handler(lambda text=text: panel.submit_answer(text))
    elif step.task:
        press_random_keys(app, rng)
        run_actions(app, step.solution)
        press_random_keys(app, rng)


def solve_randomly(source, rng):
    """Visit each step, then revisit two, with occasional relaunches. Returns the app's outcomes."""
    lesson = course.open_lesson(source)
    indices = range(len(lesson.steps))
    app = AppDriver(None)
    for index in [*indices, *rng.choices(indices, k=2)]:
        if rng.random() < 0.2:
            app.workspace.close()
            app = AppDriver(None)
        navigator = app.controller.navigator
        app.controller.run_handler(lambda n=navigator, i=index: n.start_lesson(lesson, i))
        attempt_step(app, rng)
    app.workspace.close()
    return app.controller.navigator.store.get_outcomes(lesson)


def run_report(source, directory="in"):
    with redirect_stdout(io.StringIO()) as output:
        assert main(["report", source, directory, "--json"]) == 0
    return json.loads(output.getvalue())


def submit_and_grade(source):
    Path("in").mkdir(exist_ok=True)
    assert main(["hand-in", source, "--name", "Student", "--out", "in/a.json", "--force"]) == 0
    return run_report(source)["students"][0]["steps"]


def list_disagreements(source, rng):
    """Return (step number, app's outcome, report's outcome) for each mismatch."""
    app_outcomes = solve_randomly(source, rng)
    pairs = zip(app_outcomes, submit_and_grade(source), strict=True)
    # A task with edits that do not meet its goal stays open in the app.
    equivalent = {("done", "right"), ("open", "wrong")}
    return [
        (number, *pair)
        for number, pair in enumerate(pairs, 1)
        if pair[0] != pair[1] and pair not in equivalent
    ]


def check_lesson(source, seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["XDG_STATE_HOME"] = directory
        if source == "generated.toml":
            Path(source).write_text(generate_lesson(rng, 6))
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            disagreements = list_disagreements(source, rng)
        AppDriver.close_all()
    print(source, seed, disagreements or "agrees", flush=True)
    return not disagreements


if __name__ == "__main__":
    runs = [("generated.toml", seed) for seed in range(30)]
    runs += [(source, 0) for source in sys.argv[1:] or course.get_lesson_paths()]
    results = [check_lesson(*run) for run in runs]
    sys.exit(not all(results))
