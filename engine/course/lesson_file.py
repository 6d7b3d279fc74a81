"""Reading a lesson file into a `Lesson`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from convscope.engine.core.errors import ConvscopeError, quote_text, require_integer
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.course.lesson import (
    Lesson,
    LessonRules,
    Step,
    compute_checksum,
    step_error_context,
)
from convscope.engine.course.lesson_migration import detect_format, migrate_step
from convscope.engine.course.lesson_schema import LESSON_SCHEMA, STEP_SCHEMAS, parse_line
from convscope.engine.course.page_migration import migrate_moved_pages
from convscope.engine.course.query_language import Condition, parse_statement, parse_value
from convscope.engine.course.questions import NO, YES, YES_OR_NO, Question, is_shape
from convscope.engine.files.disk import (
    UNICODE_ENCODINGS,
    check_byte_limit,
    prefix_errors_with_path,
    read_text,
)
from convscope.engine.files.toml_text import check_format, parse_toml

FORMAT = 2
MAX_LESSON_BYTES = 2_000_000
_MAX_CHOICE_COUNT = 6
_DEPENDENCIES = (  # the first key requires the second
    ("goal", "task"),
    ("task", "goal"),
    ("ask", "answer"),
    ("answer", "ask"),
    ("choices", "ask"),
    ("replies", "ask"),
)
_CONFLICTS = (
    ("task", "ask"),
    ("text", "recap"),
    ("carry_on", "ask"),
    *(("problem", key) for key in ("task", "ask", "scene", "carry_on", "setup", "then")),
)
_BOOLEAN_ANSWERS = {"yes": YES, "true": YES, "no": NO, "false": NO}


def read_lesson(path: Path, id: str) -> Lesson:
    """Return the lesson in the file at `path`. Progress is stored under `id`."""
    with prefix_errors_with_path(path):
        check_byte_limit(path.stat().st_size, MAX_LESSON_BYTES)
        if not path.is_file():
            raise ConvscopeError(_("it is not a regular file."))
        return parse_lesson(read_text(path, UNICODE_ENCODINGS), path, id)


def parse_lesson(text: str, path: Path, id: str) -> Lesson:
    """Return the lesson in the TOML `text`, migrated to the current format.

    `path` gives the default title and the directory of the lesson's other files. Raises a
    ConvscopeError that names the step and the key that is invalid.
    """
    document = parse_toml(text)
    check_format(document, FORMAT)
    values = LESSON_SCHEMA.parse({"step": [], **document})
    format_version = detect_format(document)
    rules = LessonRules(
        allows_hints=values["hints"],
        allows_solution=values["show_me"],
        max_attempts=values["tries"],
    )
    steps: list[Step] = []
    for index, table in enumerate(values["step"]):
        with step_error_context(index):
            steps.append(_parse_step(table, steps, format_version, rules))
    if format_version == 1:
        steps = [migrate_step(step) for step in steps]
    return Lesson(
        id=id,
        title=values["title"] or path.stem,
        part=values["part"],
        steps=tuple(migrate_moved_pages(steps)),
        path=path.absolute(),
        rules=rules,
        is_on_short_path=values["short_path"],
    )


def _parse_step(
    table: Mapping[str, Any], earlier_steps: Sequence[Step], format_version: int, rules: LessonRules
) -> Step:
    _check_misplaced_keys(table, format_version)
    values = STEP_SCHEMAS[format_version].parse(table)
    _check_key_combinations(table, rules)
    previous = earlier_steps[-1] if earlier_steps else None
    visible_parts = values["show"]
    if visible_parts is None and previous:
        visible_parts = previous.visible_parts
    step = Step(
        id=values["id"] or "",
        scene=_resolve_scene(values, previous.scene if previous else ()),
        continues_scene=values["carry_on"],
        view=values["view"].lower() or (previous.view if previous else "layer"),
        cursor=values["cursor"],
        view_state=values["look"],
        setup=values["keys" if format_version == 1 else "setup"],
        visible_parts=None if "all" in (visible_parts or ()) else visible_parts,
        revealed_parts=values["reveal"],
        text=values["text"] or values["recap"],
        is_recap=bool(values["recap"]),
        task=values["task"],
        goal=values["goal"],
        question_text=values["ask"],
        question=_build_question(values) if values["ask"] else None,
        problem=values["problem"] or "",
        hint=values["hint"],
        solution=values["solution"],
        completion_text=values["then"],
        claims=values["claims"],
    )
    used_ids = {earlier_step.id for earlier_step in earlier_steps}
    if step.id in used_ids:
        message = _("an earlier step has the id {word} too.")
        raise ConvscopeError(message.format(word=quote_text(step.id)))
    return step if step.id else replace(step, id=_generate_id(step, used_ids))


def _generate_id(step: Step, used_ids: set[str]) -> str:
    """The checksum omits the step's text, so that rewording it keeps users' progress."""
    answer = step.question and step.question.source
    prefix = compute_checksum((step.scene, step.view, step.cursor, step.goal, answer, step.problem))
    candidates = (f"{prefix}-{suffix}" for suffix in count(1))
    return next(step_id for step_id in candidates if step_id not in used_ids)


def _check_misplaced_keys(table: Mapping[str, Any], format_version: int) -> None:
    if "keys" in table and format_version != 1:
        raise ConvscopeError(_("keys belongs to format 1. Name the actions in setup instead."))
    for key in ("hints", "show_me", "tries"):
        if key in table:
            message = _("{name} is for the whole lesson. Put it above the first [[step]].")
            raise ConvscopeError(message.format(name=key))


def _check_key_combinations(table: Mapping[str, Any], rules: LessonRules) -> None:
    keys = {key for key, value in table.items() if value not in ("", [])}
    for key, conflicting_key in _CONFLICTS:
        if {key, conflicting_key} <= keys:
            message = _("it has both {name} and {other}. Make two steps of it.")
            raise ConvscopeError(message.format(name=key, other=conflicting_key))
    for key in ("then", "solution", "reveal"):
        if key in keys and keys.isdisjoint(("task", "ask")):
            raise ConvscopeError(_("it has {name}, so it needs a task or an ask.").format(name=key))
    dependencies = list(_DEPENDENCIES)
    if rules.allows_hints:
        dependencies.append(("task", "hint"))
    if rules.allows_solution:
        dependencies.append(("task", "solution"))
    for key, required_key in dependencies:
        if key in keys and required_key not in keys:
            message = _("it has {name}, so it needs {other} too.")
            raise ConvscopeError(message.format(name=key, other=required_key))


def _resolve_scene(
    values: Mapping[str, Any], inherited: tuple[Mapping[str, Any], ...]
) -> tuple[Mapping[str, Any], ...]:
    """Return the table of a complete scene, followed by the tables that modify it."""
    scene = values["scene"]
    if "from" in scene or ("network" in scene and ("input" in scene or "data" in scene)):
        return (scene,)
    if values["problem"] is not None:
        return inherited
    if inherited:
        return (*inherited, scene) if scene else inherited
    if "network" in scene:
        raise ConvscopeError(_('its scene needs an input too, such as: input = "shapes"'))
    raise ConvscopeError(_('the first step needs a scene, such as: scene = "lecture"'))


def _build_question(values: Mapping[str, Any]) -> Question:
    if values["choices"] is not None:
        return _build_multiple_choice(values["answer"], values["choices"], values["replies"])
    with prefix_errors_with_path("answer"):
        return _build_open_question(values["answer"], values["replies"])


def _build_multiple_choice(
    answer: object, choices: tuple[str, ...], replies: Mapping[str, str]
) -> Question:
    require_integer("choices", len(choices), 2, _MAX_CHOICE_COUNT)
    correct_number = require_integer("answer", answer, 1, len(choices))
    for number in range(1, len(choices) + 1):
        if number != correct_number and not replies.get(str(number)):
            message = _("choice {number} is wrong, so it needs a reply: replies.{number}")
            raise ConvscopeError(message.format(number=number))
    return Question(correct_number, choices, replies)


def _build_open_question(answer: object, replies: Mapping[str, str]) -> Question:
    """`answer` is yes or no, a quoted word, a shape, a number, a query or a condition."""
    text = str(answer) if isinstance(answer, int | float) else parse_line(answer, "answer")
    boolean_replies = {str(_BOOLEAN_ANSWERS.get(key, key)): reply for key, reply in replies.items()}
    if text.lower() in _BOOLEAN_ANSWERS:
        return Question(_BOOLEAN_ANSWERS[text.lower()], YES_OR_NO, boolean_replies)
    if match := re.fullmatch("['\"‘“](.+)['\"’”]", text):
        return Question(normalize_to_ascii(match[1]).strip(), (), replies)
    shape = normalize_to_ascii(text).lower().replace(" ", "")
    if is_shape(shape) and "x" in shape:
        return Question(shape, (), replies)
    source = parse_statement(text) if text[:1].isalpha() else parse_value(text)
    if isinstance(source, Condition):
        return Question(source, YES_OR_NO, boolean_replies)
    return Question(source, (), replies)
