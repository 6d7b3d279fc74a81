"""Run every lesson step at 80x24 in every language, and its training on additional seeds.

From the project's root: python -m tests.support.course. The pytest suite skips slow training.
"""

import json
import os
import re
import sys
from dataclasses import replace
from multiprocessing import Pool
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from convscope.engine.course.questions import is_correct_answer, parse_answer
from convscope.presets import course, glossary
from convscope.presets.languages import LANGUAGES, set_language
from convscope.presets.released_steps import FORMER_ANSWERS
from convscope.tui.app.lesson_check import SCREEN_SIZE, find_lesson_errors, get_max_line_count
from convscope.tui.course.panel import count_wrapped_lines
from convscope.tui.course.step_formatter import TEXT_WIDTH

EXTRA_SEEDS = (1, 2, 3)
# The title and correct answers of each built-in lesson at fee54ae.
RELEASED_LESSONS = json.loads(
    (Path(__file__).parents[1] / "fixtures" / "fee54ae" / "answers.json").read_text()
)


def is_training_step(step):
    return "train" in (*step.setup, *step.solution)


def strip_spaces_and_backticks(text):
    return re.sub(r"[\s`]", "", text)


def is_defined_on_short_path(term, lesson, index):
    """Return whether a short-path lesson defines `term` by step `index` of `lesson`."""
    for step_path in term.steps:
        lesson_id, step_id = step_path.split("/")
        defining_lesson = course.load_preset_lesson(lesson_id)
        defining_index = (
            course.get_lesson_number(defining_lesson),
            [step.id for step in defining_lesson.steps].index(step_id),
        )
        if defining_lesson.is_on_short_path and defining_index <= (
            course.get_lesson_number(lesson),
            index,
        ):
            return True
    return False


def find_undefined_terms(lines, lesson, index):
    """Return the glossary terms in `lines` that are undefined at step `index` of `lesson`.

    The header and any line with the lesson's title are ignored.
    """
    text = " ".join(line for line in lines[1:] if course.format_lesson_title(lesson) not in line)
    undefined_terms = glossary.find_unexplained_terms(text, lesson, index)
    if lesson.is_on_short_path and lesson.steps[index].visible_parts is not None:
        visible_terms = (term for term in glossary.load_glossary() if term.pattern.search(text))
        undefined_terms += [
            term for term in visible_terms if not is_defined_on_short_path(term, lesson, index)
        ]
    return [term.title for term in undefined_terms]


def check_released_answer(lesson, attempt):
    """Assert that a changed answer is in FORMER_ANSWERS, without which old work is graded wrong."""
    answers = RELEASED_LESSONS.get(lesson.id, {}).get("answers", {})
    if text := answers.get(attempt.step.id):
        expected = FORMER_ANSWERS.get((lesson.id, attempt.step.id), attempt.answer)
        assert is_correct_answer(parse_answer(text, expected), expected), attempt.step.id


def run_lesson(lesson, indices, languages=tuple(LANGUAGES)):
    """Check the steps at `indices` in `languages`, of which English is the first.

    Return all of the panel's English text.
    """
    panel_texts = []

    def check_screen(controller):
        panel = controller.navigator.panel
        for language in reversed(languages):  # English last, for the checks below
            set_language(language)
            lines = controller.draw(*SCREEN_SIZE).to_lines()
            text = " ".join(f"{p.prefix} {p.text}" for p in panel.get_paragraphs())
            assert count_wrapped_lines(panel.get_paragraphs(), TEXT_WIDTH) <= get_max_line_count(
                panel
            ), (language, text)
            assert strip_spaces_and_backticks(text) in strip_spaces_and_backticks("".join(lines))
            assert "…" not in text.replace("……", "") and not re.search(r"\{[a-z]", text), text
            assert (language == "en") == text.replace("·", "").isascii(), text
        assert not find_undefined_terms(lines, lesson, panel.step_index), (
            lesson.id,
            panel.step_index + 1,
        )
        assert "(part)" not in "".join(lines)
        panel_texts.append(text)
        if panel.attempt.is_done:
            check_released_answer(lesson, panel.attempt)

    assert list(find_lesson_errors(lesson, check_screen, indices)) == []
    return " ".join(panel_texts)


def reseed_lesson(lesson, seed):
    """Return `lesson` with `seed` for weight initialization and shuffling."""
    steps = tuple(
        replace(step, scene=(*step.scene, {"seed": seed}), setup=_build_seeded_setup(step, seed))
        if is_training_step(step)
        else step
        for step in lesson.steps
    )
    return replace(lesson, steps=steps)


def _build_seeded_setup(step, seed):
    seed_commands = (f"recipe: seed={seed}",)
    return (*seed_commands, *step.setup) if step.view == "train" else step.setup


def check_lesson(lesson_id):
    lesson = course.load_preset_lesson(lesson_id)
    run_lesson(lesson, range(len(lesson.steps)))
    # Comparisons already run on several seeds.
    training_indices = [
        index
        for index, step in enumerate(lesson.steps)
        if is_training_step(step) and "comparison" not in step.view_state
    ]
    return [
        f"{lesson_id}, seed {seed}: {error}"
        for seed in EXTRA_SEEDS
        for error in find_lesson_errors(reseed_lesson(lesson, seed), indices=training_indices)
    ]


if __name__ == "__main__":
    with Pool(2) as pool:
        errors = [
            error
            for lesson_errors in pool.imap(check_lesson, sys.argv[1:] or course.get_lesson_paths())
            for error in lesson_errors
        ]
    print("\n".join(errors) or "Every step passes.")
    sys.exit(bool(errors))
