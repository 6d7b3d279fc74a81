"""The query language of lessons: `width 1` is a query, and `width 1 < width 0` a condition.

A query is a name with integer arguments, and is looked up in a registry. Lesson text is never
executed as code.
"""

import inspect
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    quote_text,
    suggest_choice,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact, format_number, normalize_to_ascii
from convscope.engine.core.registry import MethodRegistry


class Percentage(float):
    """A number from 0 to 1 that is written as a percentage."""


QueryValue = float | str


class QueryPendingError(ConvscopeError):
    """Raised when a query's value is still being computed."""


_QUERY_PATTERN = re.compile(r"(start )?([a-z][a-z-]*)((?:[ ,]+[0-9]{1,9})*)")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([a-z][^{}]*)\}")  # doubled braces are plain ones
_KEY = re.compile(r"key +([a-z-]+)")  # a placeholder for an action's key bindings
_TYPOGRAPHIC = str.maketrans(
    {"≥": ">=", "≤": "<=", "≠": "!=", "‘": "'", "’": "'", "“": '"', "”": '"'}
)
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}


_QUERIES = MethodRegistry[str, QueryValue]()


def query[Method: Callable[..., QueryValue]](keyword: str) -> Callable[[Method], Method]:
    """Register a method as the query `keyword` of lesson files.

    Its parameters are integers, and their names appear in error messages.
    """
    return lambda method: _QUERIES.add(keyword, method)


@dataclass(frozen=True)
class Query:
    name: str
    arguments: tuple[int, ...] = ()
    uses_initial_scene: bool = False  # evaluate on the scene before the learner's edits

    def __str__(self) -> str:
        text = f"{self.name} {','.join(map(str, self.arguments))}".strip()
        return f"start {text}" if self.uses_initial_scene else text

    def evaluate(self, sources: Iterable[object]) -> QueryValue:
        """Call the method registered with `@query(name)` on the first of `sources` that has one."""
        from difflib import get_close_matches

        sources = list(sources)
        name = self.name.replace("_", "-")
        evaluate_query = next(
            filter(None, (_QUERIES.find(source, name) for source in sources)), None
        )
        if evaluate_query is None:
            known_names = [
                name for source_object in sources for name in list_query_names(source_object)
            ]
            close_matches = get_close_matches(self.name, known_names, 1, 0.7)
            hint = _(
                "docs/lessons.md lists the facts, and the view that each needs. A plain word needs "
                "quotes of its own: \"'relu'\"."
            )
            raise ConvscopeError(
                _("{word} is not a fact of this view. {advice}").format(
                    word=quote_text(self.name),
                    advice=suggest_choice(self.name, close_matches) if close_matches else hint,
                )
            )
        try:
            inspect.signature(evaluate_query).bind(*self.arguments)
        except TypeError:
            usage = " ".join(
                [self.name, ",".join(inspect.signature(evaluate_query).parameters).upper()]
            )
            raise create_syntax_error(self, usage.strip()) from None
        with np.errstate(all="ignore"):  # a learner may type 1e308
            value: QueryValue = evaluate_query(*self.arguments)
        return value


QueryEvaluator = Callable[[Query], QueryValue]


def list_query_names(source: object) -> list[str]:
    return sorted(_QUERIES.list_keys(source if isinstance(source, type) else type(source)))


@dataclass(frozen=True)
class Condition:
    left: Query
    comparison: str
    right: Query | QueryValue

    def __str__(self) -> str:
        right = self.right
        right_text = right if isinstance(right, Query) else format_query_value(right)
        return f"{self.left} {self.comparison} {right_text}"

    def evaluate(self, evaluate_query: QueryEvaluator) -> bool:
        left = evaluate_query(self.left)
        right = evaluate_query(self.right) if isinstance(self.right, Query) else self.right
        if not isinstance(left, str) and not isinstance(right, str):
            return _COMPARISONS[self.comparison](left, left if is_close(left, right) else right)
        if self.comparison not in ("=", "!="):
            raise ConvscopeError(_("words can only be compared with = and !=."))
        return _COMPARISONS[self.comparison](format_query_value(left), format_query_value(right))


def is_close(a: float, b: float) -> bool:
    """Return whether `a` and `b` are equal up to floating-point rounding."""
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12)


def parse_query(text: str) -> Query:
    match = _QUERY_PATTERN.fullmatch(" ".join(normalize_to_ascii(text).lower().split()))
    if not match:
        raise create_syntax_error(text, "value 1,1,2,3")
    return Query(match[2], tuple(map(int, re.findall("[0-9]+", match[3]))), bool(match[1]))


def parse_statement(text: str) -> Query | Condition:
    """Parse a query, or a comparison of a query with a number, a 'string' or another query."""
    text = normalize_to_ascii(text).translate(_TYPOGRAPHIC)
    left, *rest = re.split(f"({'|'.join(_COMPARISONS)})=?", text)
    if not rest:
        return parse_query(left)
    comparison = rest[0]
    right = "".join(rest[1:]).strip()
    if word := re.fullmatch(r"['\"]([^'\"]*)['\"]|(\d+(?:x\d+)+)", right):
        return Condition(parse_query(left), comparison, word[1] or word[2] or "")
    if len(rest) > 2:
        raise ConvscopeError(_("Write one condition at a time, and put several in a list."))
    value = parse_query(right) if right[:1].isalpha() else parse_value(right)
    return Condition(parse_query(left), comparison, value)


def find_template_queries(text: str) -> list[Query]:
    if unclosed := re.search(r"\{[a-z].*", _PLACEHOLDER.sub("", text)):
        raise ConvscopeError(
            _("{word} needs its closing brace.").format(word=quote_text(unclosed[0]))
        )
    return [
        parse_query(placeholder)
        for placeholder in _PLACEHOLDER.findall(text)
        if placeholder and not _KEY.fullmatch(placeholder)
    ]


def substitute_keys(text: str, format_keys: Callable[[str], str]) -> str:
    """Return `text` with each {key ACTION} replaced by that action's keys."""

    def substitute(match: re.Match[str]) -> str:
        key = _KEY.fullmatch(match[1] or "")
        return f"`{format_keys(key[1])}`" if key else match[0]

    return _PLACEHOLDER.sub(substitute, text)


def fill_template(text: str, values: Mapping[Query, QueryValue]) -> str:
    """Return `text` with each {query} replaced by its value, or by an ellipsis if it has none."""

    def substitute(match: re.Match[str]) -> str:
        return (
            format_query_value(values.get(parse_query(match[1]), "…")) if match[1] else match[0][0]
        )

    return _PLACEHOLDER.sub(substitute, text)


def format_query_value(value: QueryValue) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Percentage):
        text = f"{value:.1%}"  # do not round up to 100%
        return ">99.9%" if text == "100.0%" and value < 1 else text
    if float(value).is_integer() and abs(value) < 1e15:
        return f"{int(value):,}"
    return format_exact(value) if len(format_exact(value)) < 8 else format_number(value, 6)


def parse_value(text: str) -> float:
    """Parse a number, an arithmetic expression or a percentage."""
    from convscope.engine.course.arithmetic import evaluate_arithmetic

    text = normalize_to_ascii(text).strip()
    return (
        Percentage(evaluate_arithmetic(text[:-1]) / 100)
        if text.endswith("%")
        else evaluate_arithmetic(text)
    )
