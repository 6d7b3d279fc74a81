"""Running lessons, and persisting progress and edited scenes."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convscope import presets
from convscope.tui.course.panel import Paragraph, draw_paragraph
from convscope.tui.course.stores import get_progress_path
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import ColorDepth, get_palette
from convscope.tui.state.autosaver import get_default_autosaves
from tests.support.app_driver import AppDriver
from tests.support.sampling import select_cases


def reopen_course(app):
    app.workspace.close()
    return AppDriver.start_lesson()


def test_meeting_goal_updates_progress_indicator():
    app = AppDriver.start_lesson(1)
    assert "Try: Press the down arrow" in app.text
    assert "Done." not in app.press("down").text
    assert "Done." in app.press("down").text and "●○○○" in app.text
    assert "Done." in app.press("up").text


def test_goal_accepts_alternative_solution():
    app = AppDriver.start_lesson(2, 3).paste("0 0 2\n0 2 0\n2 0 0")
    assert "Now the top right gives 6, and the old diagonal only 2" in app.normalized_text


def test_explanation_is_hidden_when_its_claims_fail():
    app = AppDriver.start_lesson("without", 1).press("tab").type("8").press("tab tab e s")
    assert (
        "solution differs" in app.normalized_text
        and "exactly average pooling" not in app.normalized_text
    )


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("2", "Correct! The answer is 2."),
        ("２", "Correct!"),
        ("3-1", "Correct!"),
    ],
)
def test_value_is_hidden_until_answered(typed, expected):
    app = AppDriver.start_lesson(1, 3)
    assert app.read_grid("Feature map", 1, 22) == [">-2 < . . ."]
    assert expected in app.type(typed).normalized_text
    assert app.read_grid("Feature map", 1, 22) == ["-2 > 2 < . ."]


def test_first_screen_shows_one_image_and_one_task():
    app = AppDriver.start_lesson()
    assert "Draw here" in app.text and app.text.count("Try:") == 1
    assert not any(word in app.text for word in ("Layer", "conv ", "parameters"))


def test_wrong_answer_is_diagnosed_and_can_be_retried():
    app = AppDriver.start_lesson("colour", 4).type("32*9+32")
    assert "You answered 320. You may have ignored the input channels" in app.normalized_text
    assert "896" not in app.text and "○○○x○" in app.text
    assert "Correct!" in app.type("896").text and "○○○◐○" in reopen_course(app).text


def test_revealed_outcome_survives_step_reset():
    app = AppDriver.start_lesson(1, 3).press("do:show-me do:reset-step").type("2")
    assert "Correct!" in app.text and "○○◇○" in app.text


@pytest.mark.parametrize(("lesson", "step"), [(8, 1), ("myths", 1)])
def test_empty_answer_does_not_edit_scene(lesson, step):
    app = AppDriver.start_lesson(lesson, step)
    initial_scene = app.scene
    assert "Type your answer first" in app.press("enter").text
    assert app.type("7").scene.is_equal_to(initial_scene)


def test_choice_shape_and_literal_answers():
    Path("mine.toml").write_text(
        '[[step]]\nscene = "lecture"\nask = "Which?"\nchoices = ["red", "green"]\nanswer = 2\n'
        'replies.1 = "Red is for stop."\n[[step]]\nask = "Shape?"\nanswer = "shape 1"\n'
        '[[step]]\nask = "Year?"\nanswer = 2012\nreplies.1998 = "That is LeNet."\n'
        '[[step]]\nask = "Name?"\nanswer = "\'ReLU\'"'
    )
    app = AppDriver.start_lesson("mine.toml")
    assert "from 1 to 2" in app.type("3").text and "○○○○" in app.text
    assert "Red is for stop" in app.type("1").text and "Answer: green" in app.type("2").text
    assert "channels last" in app.press("n").type("4x4x2").text
    assert "Correct!" in app.type("2x4x4").text
    assert "That is LeNet" in app.press("n").type("1998").text
    assert "Correct!" in app.press("do:next-step enter").type("relu").text and "◐◐x●" in app.text


@pytest.mark.parametrize("id", ["", 'id = "last"'])
def test_inserting_step_preserves_outcomes(id):
    step = '[[step]]\n{}\nscene = "lecture"\nask = "{}?"\nanswer = "{}"\n'.format
    Path("mine.toml").write_text(step(id, "Wide", "width 1"))
    app = AppDriver.start_lesson("mine.toml").type("4")
    Path("mine.toml").write_text(step("", "Deep", "channels 1") + step(id, "Wide", "width 1"))
    assert "step 2 of 2 ○●" in reopen_course(app).text


def test_glossary_lists_current_step_terms_first():
    lines = AppDriver.start_lesson("stride", 1).press("do:glossary").lines
    assert "stride" in "".join(lines[4:10]) and "epoch" not in "".join(lines[4:10])


def test_short_path_skips_optional_lessons():
    assert "8. Fully connected layers" in AppDriver.start_lesson(5, 5).press("enter").text


def test_answer_uses_initial_scene_and_undo_restores_edits():
    app = AppDriver.start_lesson(4, 1).press("e s s enter")
    assert "Correct! The answer is 2." in app.type("2").normalized_text
    assert "stride=3" in app.press("do:undo do:undo").scene.notation


def test_large_fractional_and_boolean_answers():
    assert "Correct!" in AppDriver.start_lesson(8, 3).type("27,000,000").text
    assert "Correct!" in AppDriver.start_lesson(12, 3).type("17/4").text
    app = AppDriver.start_lesson(11, 2).type("3")
    assert "Type 1 for yes" in app.text and "Correct! The answer is no" in app.type("2").text
    assert "not a number" in AppDriver.start_lesson(1, 3).type("1x").text


@pytest.mark.parametrize("before", ["", "5", "/", "e", "tab 7", "space"])
def test_step_navigation_keys_work_in_every_input_state(before):
    for step in (2, 3):
        app = AppDriver.start_lesson(1, step).press(before + " n")
        assert f"step {step + 1} of 6" in app.text
        assert f"step {step} of 6" in app.press("p").text
    assert "2. Filters and ReLU" in AppDriver.start_lesson(1, 6).press("n").text
    assert "first step" in AppDriver.start_lesson(0, 1).press("p").text
    assert "last step" in AppDriver.start_lesson("pytorch", 6).press("n").text


def test_hint_and_solution_are_displayed():
    app = AppDriver.start_lesson(2, 3)
    assert "four corners" in app.press("do:hint").text
    assert "Keys pressed: g h enter" in app.press("do:show-me").text and "Shown." in app.text


def test_input_is_handled_during_experiment(monkeypatch):
    monkeypatch.setattr("convscope.presets.comparisons.SEED_COUNT", 1)
    entry = presets.get_catalog()["comparisons"]["little-data"]
    monkeypatch.setitem(entry, "recipe", "epochs=5 rate=0.005")
    app = AppDriver.start_lesson("bias", 2).type("2")
    assert "The experiment is running" in app.text
    assert "Correct!" in app.press("down").run_until_idle().text
    assert "Predict:" in AppDriver.start_lesson("bias", 2).type("2").press("escape").text


def test_edits_survive_step_change_and_restart():
    app = AppDriver.start_lesson(2, 3).type("7")
    edited = app.scene
    assert not app.press("n").scene.is_equal_to(edited)
    assert (
        app.press("do:previous-step").scene.is_equal_to(edited) and "your own changes" in app.text
    )
    reopened_app = reopen_course(app.press("n"))
    assert "step 4 of 7" in reopened_app.text and reopened_app.press(
        "do:previous-step"
    ).scene.is_equal_to(edited)


@pytest.mark.parametrize("key", ["do:reset-step", "do:show-me"])
def test_reset_and_show_solution_autosave_edits(key):
    app = AppDriver.start_lesson(2, 3).type("7")
    edited = app.scene
    assert not app.press(key).scene.is_equal_to(edited)
    app.press("n").workspace.close()
    autosaves = get_default_autosaves()
    assert [
        autosaves.load(entry.path).scene.is_equal_to(edited)
        for entry in autosaves.iterate_entries()
    ] == [True]


def test_undo_history_is_kept_per_step():
    app = AppDriver.start_lesson(2, 3).type("7")
    first = app.scene
    edited = app.press("right").type("8").scene
    assert app.press("do:next-step do:previous-step do:undo").scene.is_equal_to(first)
    assert (
        reopen_course(app.press("do:next-step do:previous-step"))
        .press("do:redo")
        .scene.is_equal_to(edited)
    )


def test_quitting_asks_about_an_earlier_step_that_could_not_be_stored():
    get_progress_path().parent.parent.mkdir(parents=True, exist_ok=True)
    get_progress_path().parent.write_text("in the way")
    app = AppDriver.start_lesson(2, 3).type("7").press("do:next-step do:next-step do:quit")
    assert "Unsaved changes" in app.text
    get_progress_path().parent.unlink()
    assert app.press("escape do:quit").controller.is_finished
    assert (
        reopen_course(app)
        .press("do:previous-step do:previous-step")
        .scene.params(1)["weight"]
        .max()
        == 7
    )


@pytest.mark.parametrize("worker", [0, 1])
def test_idle_instance_does_not_overwrite_newer_edits(worker):
    AppDriver.start_lesson(2, 3).type("7").workspace.close()
    instances = [AppDriver.start_lesson(), AppDriver.start_lesson()]
    edited = instances[worker].type("55").scene
    instances[worker].workspace.close()
    assert (
        reopen_course(instances[1 - worker].press("do:next-step do:previous-step do:next-step"))
        .press("do:previous-step")
        .scene.is_equal_to(edited)
    )


def test_a_lesson_whose_path_is_not_utf8_keeps_progress_and_work():
    path = Path(os.fsdecode(b"\xb1\xdf 100%.toml"))
    path.write_text('[[step]]\nscene = "lecture"\ntext = "Mine."')
    app = reopen_course(AppDriver.start_lesson(path).type("11"))
    assert "Mine." in app.text and app.scene.input.max() == 11


def test_stored_edits_are_ignored_when_step_scene_changes():
    step = '[[step]]\nscene = "{}"\ntext = "{}"'.format
    Path("mine.toml").write_text(step("lecture", "Old."))
    app = AppDriver.start_lesson("mine.toml").type("11")
    Path("mine.toml").write_text(step("pooling", "Old."))
    app = reopen_course(app)
    assert app.scene.is_equal_to(presets.load_preset_scene("pooling"))
    Path("mine.toml").write_text(step("lecture", "Reworded."))
    assert reopen_course(app).scene.input.max() == 11


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("25", "Correct!"),
        ("25%", "Correct!"),
        ("0.25", "Correct!"),
        ("0.25%", "0.2%"),
        ("30", "30.0%"),
    ],
)
def test_probability_accepts_percentage_or_fraction(typed, expected):
    Path("mine.toml").write_text(
        '[[step]]\nscene = { network = "flatten", input = [[0, 0, 0, 0]], target = 1 }\n'
        'text = "x_{{ij}}"\nask = "Its chance?"\nanswer = "chance"'
    )
    app = AppDriver.start_lesson("mine.toml")
    assert "x_{ij}" in app.text and expected in app.type(typed).text


def test_step_reset_is_persisted_and_undoable():
    app = AppDriver.start_lesson(2, 3)
    initial_scene = app.scene
    edited = app.type("7").scene
    assert app.press("do:reset-step do:undo").scene.is_equal_to(edited)
    assert reopen_course(app.press("do:reset-step")).scene.is_equal_to(initial_scene)


def test_entering_and_leaving_course_preserves_open_scene():
    app = AppDriver("lecture").type("9")
    edited_scene = app.scene
    assert "are autosaved" in app.press("do:contents enter").text and "step 1 of 3" in app.text
    assert app.press("do:recent enter").scene.is_equal_to(edited_scene) and "step 1" not in app.text
    assert app.press("n p").scene.is_equal_to(edited_scene) and not app.controller.navigator.panel


def test_the_contents_show_progress_and_jump_to_any_step():
    app = reopen_course(AppDriver.start_lesson(1).press("down down do:next-step do:show-me")).press(
        "do:contents"
    )
    assert "●◇○○" in app.text and "● 1 right ◐ 0 retried ◇ 1 shown" in app.normalized_text
    assert re.search(r"\b2 of \d+ steps done", app.text)
    assert "14. Strided convolution and" in app.text and "global average pooling" in app.text
    app.press("down down down right right enter")
    assert "4. Stride and padding" in app.text and "step 3 of 7" in app.text


def test_progress_of_two_instances_is_merged():
    first, second = AppDriver.start_lesson(1), AppDriver.start_lesson(2)
    first.press("do:show-me").workspace.close()
    contents = reopen_course(second.press("do:show-me")).press("do:contents").text
    assert re.search(r"\b2 of \d+ steps done", contents)


def test_corrupt_progress_is_quarantined_and_newer_format_is_not_modified():
    get_progress_path().parent.mkdir(parents=True)
    get_progress_path().write_text("done = [")
    assert "it is corrupt" in AppDriver.start_lesson().normalized_text
    assert get_progress_path().with_suffix(".damaged").read_text() == "done = ["
    get_progress_path().write_text("format = 3")
    app = AppDriver.start_lesson(1)
    assert "newer convscope" in app.normalized_text
    assert "Shown." in app.press("do:show-me").text
    assert not app.workspace.close()  # the answer could not be stored
    assert get_progress_path().read_text() == "format = 3"


def test_small_terminal_shows_hint_and_recovers_on_resize():
    app = AppDriver.start_lesson(1, 3, size=(40, 12))
    assert ": and fold" in app.normalized_text and "Input" in app.press("do:fold-text").text
    app.size = (80, 24)
    assert app.press("do:fold-text").text == AppDriver.start_lesson(1, 3).text


def test_lesson_panel_collapses_and_expands():
    app = AppDriver.start_lesson().press("do:fold-text")
    assert "Welcome" not in app.text and "Welcome" in app.press("do:fold-text").text


def test_invalid_step_is_reported_and_navigation_continues():
    step = '[[step]]\nscene = "{}"\ntext = "It is {{shape 0}}."\nkeys = "{}"\n'.format
    Path("mine.toml").write_text(step("lecture", "") + step("rgb", "s") + step("pooling", ""))
    app = AppDriver.start_lesson("mine.toml").press("n")
    assert "step 2: keys" in app.normalized_text and "It is 3x6x6." in app.text
    assert "It is 1x4x4." in app.press("n").text
    app.workspace.close()
    Path("mine.toml").write_text(step("lecture", "") * 2 + step("gone.toml", ""))
    app = AppDriver.start_lesson("mine.toml", 2)
    assert "step 3: scene" in app.press("n").normalized_text and "step 2 of 3" in app.text


def test_lesson_file_loads_relative_scene_and_escapes_text():
    Path("week").mkdir()
    Path("week/grid.csv").write_text("1,2\n3,4\n")
    Path("week/mine.toml").write_text(
        'title = "Pooling [bold]"\n[[step]]\nscene = { from = "grid.csv", network = "avgpool 2" }\n'
        'text = "[red]{value 1,1}\\u001b[2J { x"\n'
    )
    app = AppDriver.start_lesson("week/mine.toml")
    assert "Pooling [bold]" in app.text and "[red]2.5?[2J { x" in app.text
    assert "[red]2.5" in reopen_course(app).text
    Path("week/mine.toml").unlink()
    app = AppDriver.start_lesson()
    assert "no such file" in app.normalized_text and "Welcome" in app.text


@pytest.mark.parametrize(
    ("lesson", "step", "keys"),
    [
        (19, 1, "do:next-picture"),
        (11, 4, "do:stride-less"),
        (1, 2, "tab tab 5 enter"),
        (3, 4, "w e m b enter"),
        (14, 1, "do:kernel-more"),
        ("dense", 4, "do:input-size 8 enter"),
    ],
)
def test_unrelated_action_does_not_meet_goal(lesson, step, keys):
    assert "Try:" in AppDriver.start_lesson(lesson, step).press(keys).run_until_idle().text


def test_goal_requires_ten_output_classes():
    app = (
        AppDriver.start_lesson("reader", 1)
        .press("do:notation ctrl+u")
        .type("conv 8 | relu | conv 32 | gap | dense 2 | softmax")
    )
    assert app.scene.output.size == 2 and "Try:" in app.text


def test_edit_after_goal_marks_explanation_as_stale():
    app = AppDriver.start_lesson(4, 3).press("e p")
    assert "Press n" in app.text and "changed things since" in app.press("e p").text


@pytest.mark.parametrize(
    ("lesson", "step", "key"), select_cases([(16, 2, "y"), (19, 4, "m r")], [(16, 4, "space")])
)
def test_input_during_step_setup_does_not_change_text(lesson, step, key):
    idle_app, interrupted_app = (AppDriver.start_lesson(lesson, step) for _ in range(2))
    assert (
        interrupted_app.press(key).run_until_idle().lines[-6:-3]
        == idle_app.run_until_idle().lines[-6:-3]
    )


@given(st.text("a ` 名，（\t\u0301\x1b", max_size=60), st.integers(1, 30))
def test_paragraph_wrapping_drops_no_wide_characters(text, width):
    canvas = Canvas.create_blank(width + 2, 99, get_palette(ColorDepth.NONE))
    assert draw_paragraph(canvas, 0, Paragraph(text, "Try:")) >= 1
    assert "".join(canvas.to_lines()).count("名") == text.count("名")


def test_latest_network_is_carried_to_next_step():
    format_notation = "conv {} | relu | conv 8 stride=2 | maxpool 2 | dense 10 | softmax".format
    app = AppDriver.start_lesson("reader", 1).press("do:notation ctrl+u").type(format_notation(4))
    latest = app.press("do:notation ctrl+u").type(format_notation(6)).scene
    assert "Done." in app.text and f"{latest.network.parameter_count:,} parameters" in app.text
    assert app.press("n").scene.network == latest.network
