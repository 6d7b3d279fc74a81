"""A learner's score on each set of practice problems, and its file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    dict_of,
    satisfying,
)
from convscope.engine.course.problems import ALL_TOPICS, TOPICS
from convscope.engine.files.state_files import read_state, write_state

FORMAT = 1
_MAX_STORED_SETS = 20
_MAX_PROBLEMS = 10_000  # resuming a set regenerates all of its earlier problems


@dataclass(frozen=True)
class PracticeScore:
    seed: int
    topic: str | None = None
    index: int = 0  # of the current problem
    first_attempts: dict[int, bool] = field(default_factory=dict)
    submitted_answers: dict[int, str] = field(
        default_factory=dict
    )  # the latest for each problem, as typed


def _parse_problem_index(value: Any) -> int:
    index = int(value)
    if not 0 <= index < _MAX_PROBLEMS:
        raise ValueError(value)
    return index


_SCORE_SCHEMA = Schema(
    {
        "seed": convert(int),
        "topic": SchemaField(
            satisfying(lambda topic: topic in (ALL_TOPICS, *TOPICS)), default=None
        ),
        "index": convert(_parse_problem_index),
        "first_tries": dict_of(_parse_problem_index, bool),
        "guesses": dict_of(int, str),
    }
)


def _parse_score(table: dict[str, Any]) -> PracticeScore:
    values = _SCORE_SCHEMA.parse(table)
    return PracticeScore(
        seed=values["seed"],
        topic=values["topic"],
        index=values["index"],
        first_attempts=values["first_tries"],
        submitted_answers=values["guesses"],
    )


def read_scores(path: Path) -> list[PracticeScore]:
    """Return the scores stored at `path`, most recent first."""
    return read_state(path, FORMAT, lambda document: list(map(_parse_score, document["set"]))) or []


def merge_score(scores: list[PracticeScore], new_score: PracticeScore) -> list[PracticeScore]:
    others = [
        score for score in scores if (score.seed, score.topic) != (new_score.seed, new_score.topic)
    ]
    return [new_score, *others][:_MAX_STORED_SETS]


def save_score(new_score: PracticeScore, path: Path) -> None:
    """Merge `new_score` into the file, which another process may have written since it was read."""
    tables = [
        {
            "seed": str(score.seed),  # TOML's own integers end at 64 bits
            **({"topic": score.topic} if score.topic else {}),
            "index": score.index,
            "first_tries": {
                str(index): is_correct for index, is_correct in score.first_attempts.items()
            },
            "guesses": {str(index): answer for index, answer in score.submitted_answers.items()},
        }
        for score in merge_score(read_scores(path), new_score)
    ]
    write_state({"format": FORMAT, "set": tables}, path)
