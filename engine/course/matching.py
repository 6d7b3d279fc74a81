"""Finding the stored record of each question after its lesson has been edited.

A step's id is not enough. A generated id changes with the step's answer or inherited view, and its
numeric suffix shifts when a similar step is inserted.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.course.lesson import Lesson, Step
from convscope.engine.course.problem_generation import generate_problems
from convscope.engine.course.questions import is_correct_answer, parse_answer
from convscope.engine.course.records import CORRECT, StepRecord


def match_records(lesson: Lesson, records: Mapping[str, StepRecord]) -> dict[str, str]:
    """Map the id of each graded step to the key in `records` that answers it, if there is one.

    Each record is used at most once, and stronger evidence takes precedence.
    """
    unmatched = {key: record for key, record in records.items() if record.checksums}
    steps = [step for step in lesson.steps if step.is_graded]
    checksums = {step.id: step.checksums for step in steps}
    rules: list[Callable[[Step, str, StepRecord], bool]] = [
        lambda step, key, record: key == step.id and record.checksums == checksums[step.id],
        lambda step, key, record: record.checksums == checksums[step.id],
        lambda step, key, record: key == step.id and step.matches_checksums(record.checksums),
        # The first checksum covers the wording, so this is a corrected answer or goal.
        lambda step, key, record: record.checksums.split()[:1] == checksums[step.id].split()[:1],
        lambda step, key, record: _is_moved_problem(lesson, step, record),
    ]
    matches: dict[str, str] = {}
    for rule in rules:
        for step in steps:
            if step.id in matches:
                continue
            key = next((key for key, record in unmatched.items() if rule(step, key, record)), None)
            if key is not None:
                matches[step.id] = key
                del unmatched[key]
    return matches


def _is_moved_problem(lesson: Lesson, step: Step, record: StepRecord) -> bool:
    """A problem's checksum covers the previous step's scene, although it never uses that scene."""
    if not (step.problem and record.seed):
        return False
    scenes = [(), *(other.scene for other in lesson.steps)]
    if any(replace(step, scene=scene).matches_checksums(record.checksums) for scene in scenes):
        return True
    # That scene has been removed. A correct answer still identifies the topic.
    for event in record.events:
        if event.kind == CORRECT:
            answer = next(generate_problems(record.seed, step.problem)).answer
            with suppress(ConvscopeError):
                return is_correct_answer(parse_answer(event.submitted_text, answer), answer)
    return False
