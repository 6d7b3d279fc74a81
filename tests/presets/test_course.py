"""The built-in lessons. `tests/support/course.py` also runs their slow steps and translations."""

import re

import pytest

from convscope.presets import course, glossary
from convscope.presets.languages import LANGUAGES
from convscope.presets.released_steps import REMOVED_STEPS, get_format_1_step_keys
from tests.support.app_driver import AppDriver
from tests.support.course import find_undefined_terms, is_training_step, run_lesson

# Reference values, from the literature or by hand, that the lesson text must contain.
EXPECTED_TEXTS = {
    "window": ["9 products: 3.", "The answer is 2", "6x6 image gives a 4x4 feature map"],
    "stride": ["The answer is 112"],
    "colour": ["5*5*3 = 75", "3*3*64 = 576", "The answer is 896"],
    "dense": ["27,000,000", "30,000,000"],
    "neurons": ["3*3*3 = 27"],
    "stacking": ["cover 5 pixels", "212 of the 224", "a jump of 32"],
    "dilation": ["3, 7, 15", "120 holes"],
    "chain-rule": ["The answer is 10", "The answer is 30", "The answer is -24"],
    "backpropagation": ["The answer is 2", "The answer is 12", "The answer is -0.755"],
    "pytorch": ["The answer is 8x14x14", "(64x256 and 400x120)"],
    "debugging": ["accuracy is 13.0%", "It is 9.6%", "The accuracy is 86.9%"],
    "full-size": ["The answer is 4"],
}
TRANSLATED_SAMPLE = ("window", "chain-rule")
FAST_TRAINING_LESSONS = ("learning",)
SLOW_LESSONS = ("effective",)  # every step after the first averages over many samples
LESSONS = [course.load_preset_lesson(id) for id in course.get_lesson_paths()]


@pytest.mark.parametrize("lesson", LESSONS, ids=course.get_lesson_paths())
def test_lesson_goals_claims_and_term_order(lesson):
    fast_step_indices = [
        index
        for index, step in enumerate(lesson.steps)
        if lesson.id in FAST_TRAINING_LESSONS or not is_training_step(step)
    ]
    if lesson.id in SLOW_LESSONS:
        fast_step_indices = fast_step_indices[:1]
    languages = tuple(LANGUAGES) if lesson.id in TRANSLATED_SAMPLE else ("en",)
    lesson_text = run_lesson(lesson, fast_step_indices, languages)
    for expected in EXPECTED_TEXTS.get(lesson.id, []):
        assert expected in lesson_text


@pytest.mark.parametrize(("step", "answer"), [(1, "10"), (2, "30"), (3, "-24")])
def test_chain_rule_answer_is_hidden_until_it_is_predicted(step, answer):
    app = AppDriver.start_lesson("chain-rule", step - 1 or 1)
    if step > 1:
        assert answer not in app.press("do:show-me").text.split()
        app.press("do:next-step")
    assert answer not in app.text.split()
    assert answer in " ".join(app.type(answer).lines[:12]).split()


def test_pytorch_lesson_quotes_the_real_error_and_accepts_only_its_fix():
    torch = pytest.importorskip("torch")
    app = AppDriver.start_lesson("pytorch", 3)
    with pytest.raises(RuntimeError) as error:
        torch.nn.Linear(400, 120)(torch.zeros(64, app.scene.output.size))
    assert re.search("mat1 .*", str(error.value))[0] in app.normalized_text
    assert "Try:" in app.press("do:notation end").type("| nn.Linear(400, 120)").press("escape").text
    assert "Done." in app.press("do:notation end").type("| nn.Linear(256, 120)").text


def test_term_used_before_its_definition_is_detected():
    lesson = course.load_preset_lesson("window")
    driver = AppDriver.start_lesson(1).press("do:fold-text")
    assert {"bias", "parameter", "kernel"} <= set(find_undefined_terms(driver.lines, lesson, 0))
    assert find_undefined_terms(["", "an epoch"], course.load_preset_lesson("answer"), 0) == [
        "epoch"
    ]


def test_glossary_term_appears_in_its_defining_step():
    for term in glossary.load_glossary():
        for lesson_id, step_id in (step_path.split("/") for step_path in term.steps):
            (defining_step,) = (
                candidate
                for candidate in course.load_preset_lesson(lesson_id).steps
                if candidate.id == step_id
            )
            assert term.pattern.search(
                f"{defining_step.text} {defining_step.question_text} "
                f"{defining_step.completion_text}"
            ), term.title


def test_course_structure():
    assert (LESSONS[0].id, LESSONS[-1].id) == ("question", "pytorch")
    assert 10 <= sum(lesson.is_on_short_path for lesson in LESSONS) <= 14
    for lesson in LESSONS:
        *steps, last = lesson.steps
        assert last.is_recap and last.claims, lesson.id
        assert 2 <= len(steps) <= 8
        assert all(step.hint and step.completion_text for step in steps if step.is_graded)
        assert any(step.task for step in steps) or lesson.id in (
            "neurons",
            "learned",
            "bias",
            "myths",
        )


def test_every_format_1_step_maps_to_existing_step():
    steps = {(lesson.id, step.id) for lesson in LESSONS for step in lesson.steps}
    assert len(get_format_1_step_keys()) > 100
    assert set(get_format_1_step_keys().values()) <= steps | set(REMOVED_STEPS)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("dense", "linear layer"),
        ("fully connected", "linear layer"),
        ("logits", "logit"),
        ("gamma", "gamma and beta"),
        ("flops", "MAC"),
        ("test set", "test set"),
        ("skip connection", "residual connection"),
    ],
)
def test_glossary_search_finds_synonyms(text, title):
    picker = AppDriver("lecture").press("do:glossary").controller.dialog
    assert picker.filter_items(text)[0].title == title


def test_text_with_queries_is_withheld_until_the_setup_ends():
    app = AppDriver.start_lesson("window", 1).set_frame_timeout(0)
    app.controller.navigator.start_lesson(course.load_preset_lesson("failing"), 0)
    assert "Wait:" in app.draw().text
    assert "ends at" not in app.normalized_text
    assert re.search(r"ends at \d", app.run_until_idle().normalized_text)
