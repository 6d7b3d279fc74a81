import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from convscope.engine.core.cancellation import CancelledError, use_progress_listener
from convscope.engine.course.problem_generation import generate_problems
from convscope.engine.course.problems import TOPICS
from convscope.engine.course.query_language import format_query_value
from convscope.presets.languages import set_language
from convscope.tui.cli import main
from convscope.tui.course.practice_panel import TOPIC_HINTS
from tests.support.app_driver import AppDriver
from tests.support.sampling import get_sample_count, select_cases


def get_problem(seed, index, topic=None):
    return next(islice(generate_problems(seed, topic), index, None))


def test_common_error_is_diagnosed_and_only_first_attempt_scores():
    app = AppDriver.start_practice()
    first = get_problem(3, 0)
    assert (
        "forgotten the bias"
        in app.type(format_query_value(dict(first.common_errors)["bias"])).normalized_text
    )
    assert "Try again" in app.type("999").text
    assert (
        "Correct!" in app.type(format_query_value(first.answer)).text
        and "0 of 1 correct" in app.text
    )
    assert (
        "1 of 2 correct"
        in app.press("do:next-step").type(format_query_value(get_problem(3, 1).answer)).text
    )
    assert "Correct!" in app.press("do:previous-step").text


@pytest.mark.parametrize("topic", TOPICS)
def test_show_solution_opens_problem_in_explorer(topic):
    app = AppDriver.start_practice(topic=topic)
    current_problem = get_problem(3, 0, topic)
    assert "input " not in app.lines[1]
    assert app.press("x > g c tab").paste("5").scene.is_equal_to(current_problem.scene)
    view = " ".join(app.press(";").lines[:17])
    assert re.search(
        rf"(?<![\d.]){format_query_value(current_problem.answer)}(?![\d.])", view.replace(",", "")
    )
    assert "Question:" in app.press("do:reset-step").text


@pytest.mark.parametrize("language", select_cases(["en", "zh-Hant"], ["zh-Hans"]))
def test_every_number_and_every_diagnosis_fits_at_80x24(language):
    set_language(language)
    app = AppDriver.start_practice(7)
    for index, current_problem in enumerate(islice(generate_problems(7), get_sample_count(60))):
        numbers = re.findall(r"-?\d+", " ".join(app.lines[1:17]))
        assert len(numbers) >= sum(grid.size for _name, grid in current_problem.grids)
        for value in (
            *(common_error.value for common_error in current_problem.common_errors),
            current_problem.answer,
        ):
            app.type(format_query_value(value))
            assert re.search(rf"Problem {index + 1} of|第 {index + 1} [题題]", app.lines[17])
        app.press("do:next-step")


@pytest.mark.parametrize("suffix", [".md", ".tex"])
def test_worksheet_and_answer_key_are_deterministic(suffix, capsys):
    assert main(["practice", "--seed", "5", "--out", f"a{suffix}", "--count", "12", "--json"]) == 0
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert main(["practice", "--seed", "5", "--out", f"b{suffix}", "--count", "12"]) == 0
    worksheet, answer_key = (
        Path(f"a{name_suffix}{suffix}").read_text() for name_suffix in ("", "-answers")
    )
    assert worksheet == Path(f"b{suffix}").read_text() and "Answer" not in worksheet
    answers = re.findall(r"Answer: (\S+)", answer_key.replace("{-}", "-"))
    assert (
        answers == [format_query_value(entry["answer"]) for entry in problems]
        and len(answers) == 12
    )
    assert worksheet.count("What is") + worksheet.count("How many") == 12


@pytest.mark.parametrize("topic", TOPICS)
def test_worksheet_has_no_duplicate_problems(topic):
    for seed in range(get_sample_count(4)):
        problems = list(islice(generate_problems(seed, topic), 30))
        assert (
            len({(entry.statement, entry.question, str(entry.grids)) for entry in problems}) == 30
        )


def test_answer_key_records_command_and_both_files_are_written_or_neither(capsys):
    for seed in "78":
        assert (
            main(["practice", "--out", "a.md", "--seed", seed, "--topic", "size", "--force"]) == 0
        )
    assert "convscope practice --seed 8 --topic size" in Path("a-answers.md").read_text()
    assert Path("a.md").read_text().startswith("# Worksheet: Output size")
    Path("b-answers.md").write_text("My own notes")
    Path("c-answers.md").mkdir()
    assert (
        main(["practice", "--out", "b.md"]) == main(["practice", "--out", "c.md", "--force"]) == 2
    )
    assert "b-answers.md exists already" in capsys.readouterr().err
    assert Path("b-answers.md").read_text() == "My own notes" and not list(Path().glob("[bc].md"))


def test_random_seed_is_large_and_omitted_from_worksheet(capsys):
    assert main(["practice", "--out", "a.md", "--json"]) == 0
    seed = json.loads(capsys.readouterr().out)["seed"]
    assert seed > 10**9 and str(seed) not in Path("a.md").read_text()
    assert f"--seed {seed}" in Path("a-answers.md").read_text()


def test_chinese_latex_worksheet_uses_ctexart():
    assert main(["practice", "--out", "a.tex", "--lang", "zh-Hans"]) == 0
    assert Path("a.tex").read_text("utf-8").startswith("\\documentclass{ctexart}")


@pytest.mark.parametrize("options", ["--out a.pdf", "--out a.md --count 0", "--out no/a.md", ""])
def test_invalid_arguments_exit_with_status_2(options, capsys):
    assert main(["practice", *options.split()]) == 2
    assert capsys.readouterr().err.startswith("convscope: ")


def test_terminal_with_many_rows_lists_previous_problems():
    app = AppDriver.start_practice()
    first, second = islice(generate_problems(3), 2)
    app.size = (160, 48)
    app.type(format_query_value(first.answer)).press("do:next-step").type(
        format_query_value(second.answer + 1)
    ).press("do:next-step")
    assert f"● 1. {TOPICS[first.topic]}: {first.scene.notation}" in app.text
    assert f"○ 2. {TOPICS[second.topic]}: {second.scene.notation}" in app.text


def test_cancellation_does_not_exhaust_problem_generator():
    def cancel(_fraction):
        raise CancelledError

    app = AppDriver.start_practice(topic="pooling")
    with suppress(CancelledError), use_progress_listener(cancel):
        app.controller.handle_key("n")
    assert "Problem 1 " not in app.press("do:next-step").text


def test_practice_action_opens_a_problem_with_its_topics_hint():
    app = AppDriver().press("do:practice do:hint")
    assert TOPIC_HINTS[app.controller.navigator.panel.problem.topic] in app.normalized_text
