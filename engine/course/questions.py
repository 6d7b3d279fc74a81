"""A step's question, and the parsing and grading of a typed answer."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.engine.course.query_language import (
    Condition,
    Percentage,
    Query,
    QueryEvaluator,
    QueryValue,
    format_query_value,
    parse_value,
)

YES_OR_NO = (N_("yes"), N_("no"))
YES, NO = 1, 2  # as they are typed


@dataclass(frozen=True)
class Question:
    source: Query | Condition | QueryValue  # a query or condition to evaluate, or a literal
    choices: tuple[str, ...] = ()  # if there are any, the answer is the number of one
    replies: Mapping[str, str] = field(default_factory=dict)  # feedback, by wrong answer

    @property
    def literal_answer(self) -> QueryValue | None:
        return None if isinstance(self.source, Query | Condition) else self.source

    @property
    def has_text_answer(self) -> bool:
        return isinstance(self.source, str) and not is_shape(self.source)

    def compute_answer(self, evaluate: QueryEvaluator) -> QueryValue:
        if isinstance(self.source, Condition):
            return YES if self.source.evaluate(evaluate) else NO
        return evaluate(self.source) if isinstance(self.source, Query) else self.source

    def parse_submitted(self, text: str, expected: QueryValue) -> QueryValue:
        """Parse `text` as a value of the same type as `expected`."""
        if not self.choices:
            return parse_answer(text, expected)
        if normalize_to_ascii(text).strip() in map(str, range(1, len(self.choices) + 1)):
            return int(normalize_to_ascii(text))
        if self.choices == YES_OR_NO:
            raise ConvscopeError(_("Type 1 for yes or 2 for no."))
        message = _("Type the number of a choice, from 1 to {count}.")
        raise ConvscopeError(message.format(count=len(self.choices)))

    def get_feedback(self, submitted: QueryValue, expected: QueryValue) -> str:
        for text, reply in self.replies.items():
            with suppress(ConvscopeError):  # the lesson validator reports this
                if is_correct_answer(submitted, self.parse_submitted(text, expected)):
                    return reply
        return ""

    def format_answer(self, value: QueryValue) -> str:
        return (
            _(YES_OR_NO[int(value) - 1]) if self.choices == YES_OR_NO else format_query_value(value)
        )


def is_shape(text: str) -> bool:
    return bool(re.fullmatch("[0-9]+(x[0-9]+)*", text))


def parse_answer(text: str, expected: QueryValue) -> QueryValue:
    """Parse `text` like `expected`: `3x3` is a shape if `expected` is one, and otherwise 9."""
    if isinstance(expected, str):
        text = " ".join(normalize_to_ascii(text).casefold().split())
        if not is_shape(expected):
            return text
        if not is_shape(shape := "x".join(re.split(r" *[x*, ] *", text.strip("()[] ")))):
            raise ConvscopeError(_("The answer is a shape. Write it like 2x4x4."))
        return shape
    value = parse_value(text)
    if not isinstance(expected, Percentage) or isinstance(value, Percentage):
        return value
    is_percent = value > 1 or is_correct_answer(
        value / 100, expected
    )  # both 0.25 and 25 can stand for 25%
    return Percentage(value / 100 if is_percent else value)


def is_correct_answer(submitted: QueryValue, expected: QueryValue) -> bool:
    """An integer must match exactly. Any other number must be within 0.005 and within 5%."""
    if isinstance(submitted, str) or isinstance(expected, str):
        return submitted == str(expected).casefold()
    if float(expected).is_integer():
        return submitted == expected
    return abs(submitted - expected) <= min(0.005, abs(expected) / 20) * (1 + 1e-9)
