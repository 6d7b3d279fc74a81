"""The keys of a lesson file, and the type of each. `lesson_file.py` checks how they combine."""

import re
from collections.abc import Mapping
from typing import Any

from convscope.engine.core.errors import (
    ConvscopeError,
    check_choice,
    check_settings,
    create_syntax_error,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Parser,
    Schema,
    SchemaField,
    instance_of,
    integer,
    unchecked,
)
from convscope.engine.course.problems import TOPICS
from convscope.engine.course.query_language import Condition, find_template_queries, parse_statement
from convscope.engine.files.disk import prefix_errors_with_path

MAX_STEP_COUNT = 100
MAX_SCRIPT_LENGTH = 500
MAX_TEXT_LENGTH = 2000
_LATEX_ESCAPE = re.compile(r"[\b\f]|[^\n\t]\t[a-z]")  # what TOML makes of \beta, \frac and \times
_STEP_ID = re.compile(r"[^\W\d][\w.-]{0,39}")


def _parse_string(value: object, key: str) -> str:
    if not isinstance(value, str) or len(value) > MAX_TEXT_LENGTH:
        message = _("{name} must be text in quotes, of at most {count:,} characters.")
        raise ConvscopeError(message.format(name=key, count=MAX_TEXT_LENGTH))
    return value


def _parse_strings(value: object, key: str) -> tuple[str, ...]:
    """Accept one string or a list of strings."""
    items = value if isinstance(value, list) else [value]
    return tuple(_parse_string(item, key) for item in items)


def parse_line(value: object, key: str) -> str:
    """Return the string `value` with each run of whitespace replaced by one space."""
    return " ".join(_parse_string(value, key).split())


def _parse_template(value: object, key: str) -> str:
    """Accept a line of text that may have {query} placeholders."""
    text = parse_line(value, key)
    with prefix_errors_with_path(key):
        find_template_queries(text)
        if _LATEX_ESCAPE.search(str(value)):
            raise ConvscopeError(
                _("TOML read a backslash as an escape sequence. The text is plain, and not LaTeX.")
            )
    return text


def _parse_choices(value: object, key: str) -> tuple[str, ...]:
    return tuple(_parse_template(text, key) for text in _parse_strings(value, key))


def _parse_replies(value: object, key: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise create_syntax_error(value, 'replies.2 = "Look again."')
    return {answer: _parse_template(text, key) for answer, text in value.items()}


def _parse_conditions(value: object, key: str) -> tuple[Condition, ...]:
    conditions = []
    for text in _parse_strings(value, key):
        with prefix_errors_with_path(key):
            statement = parse_statement(text)
            if not isinstance(statement, Condition):
                raise create_syntax_error(text, "width 1 = 4")
        conditions.append(statement)
    return tuple(conditions)


def _parse_step_id(value: object, key: str) -> str:
    step_id = parse_line(value, key)
    if not _STEP_ID.fullmatch(step_id):
        raise create_syntax_error(step_id, 'id = "first-edge"')
    return step_id


def _parse_scene(value: object, _key: str) -> dict[str, Any]:
    if isinstance(value, str):
        return {"from": value}
    if not isinstance(value, dict):
        raise ConvscopeError(_("scene must be a name in quotes, or a table."))
    return value


def _parse_screen_parts(value: object, key: str) -> frozenset[str]:
    text = " ".join(_parse_strings(value, key))
    return frozenset(text.replace(",", " ").lower().split())


def _parse_topic(value: object, key: str) -> str:
    topic = parse_line(value, key)
    if topic:
        check_choice(key, topic, TOPICS)
    return topic


def _parse_step_tables(value: object, _key: str) -> list[Mapping[str, Any]]:
    tables = value if isinstance(value, list) else []
    are_tables = all(isinstance(table, dict) for table in tables)
    if not are_tables or not 1 <= len(tables) <= MAX_STEP_COUNT:
        message = _("a lesson needs from 1 to {count} steps, each under [[step]].")
        raise ConvscopeError(message.format(count=MAX_STEP_COUNT))
    return tables


def _build_script_parser(separator: str | None) -> Parser[tuple[str, ...]]:
    """A script is a list of commands, or one string that is split at `separator`."""

    def parse_script(value: object, key: str) -> tuple[str, ...]:
        commands = _parse_strings(value, key)
        if sum(map(len, commands)) > MAX_SCRIPT_LENGTH:
            message = _("{name} has more than {count} characters.")
            raise ConvscopeError(message.format(name=key, count=MAX_SCRIPT_LENGTH))
        if isinstance(value, str):
            return tuple(filter(None, map(str.strip, value.split(separator))))
        return commands

    return parse_script


def _build_step_schema(setup_key: str, separator: str | None) -> Schema:
    script = SchemaField(_build_script_parser(separator), default=())
    template = SchemaField(_parse_template, default="")
    return Schema(
        {
            "id": SchemaField(_parse_step_id, default=None),
            "text": template,
            "recap": template,
            "task": template,
            "ask": template,
            "hint": template,
            "then": template,
            "scene": SchemaField(_parse_scene, default={}),
            "carry_on": SchemaField(instance_of(bool, "true"), default=False),
            "view": SchemaField(parse_line, default=""),
            "cursor": SchemaField(parse_line, default=""),
            "look": SchemaField(instance_of(dict, "{ sweep = true }"), default={}),
            "show": SchemaField(_parse_screen_parts, default=None),
            "reveal": SchemaField(_parse_screen_parts, default=frozenset()),
            "goal": SchemaField(_parse_conditions, default=()),
            "answer": SchemaField(unchecked, default=""),
            "choices": SchemaField(_parse_choices, default=None),
            "replies": SchemaField(_parse_replies, default={}),
            "problem": SchemaField(_parse_topic, default=None),
            "solution": script,
            "claims": SchemaField(_parse_conditions, default=()),
            setup_key: script,
        },
        check_keys=check_settings,
    )


LESSON_SCHEMA = Schema(
    {
        "format": SchemaField(unchecked, default=None),
        "title": SchemaField(parse_line, default=""),
        "part": SchemaField(parse_line, default=""),
        "short_path": SchemaField(instance_of(bool, "true"), default=False),
        "hints": SchemaField(instance_of(bool, "false"), default=True),
        "show_me": SchemaField(instance_of(bool, "false"), default=True),
        "tries": SchemaField(integer(1, 99), default=None),
        "step": _parse_step_tables,
    },
    check_keys=check_settings,
)
STEP_SCHEMAS = {1: _build_step_schema("keys", None), 2: _build_step_schema("setup", ";")}
