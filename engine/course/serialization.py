"""The canonical text from which step ids and checksums are computed.

Progress files and submissions store those checksums, so every string in this module is part of a
file format. It must not change when a class or a field is renamed.
"""

from dataclasses import dataclass

from convscope.engine.course.query_language import Condition, Query
from convscope.engine.course.questions import Question


@dataclass(frozen=True, repr=False)
class SerializedRecord:
    """Named fields, which `ascii` formats as `type_name(key=value, ...)`."""

    type_name: str
    fields: dict[str, object]

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={serialize(value)}" for key, value in self.fields.items())
        return f"{self.type_name}({fields})"


def serialize(value: object) -> str:
    """Return ASCII text for TOML data, queries, conditions, questions, and tuples of them."""
    return ascii(_to_records(value))


def _to_records(value: object) -> object:
    match value:
        case Query():
            return SerializedRecord(
                "Fact",
                {
                    "name": value.name,
                    "numbers": value.arguments,
                    "at_start": value.uses_initial_scene,
                },
            )
        case Condition():
            return SerializedRecord(
                "Condition", {"left": value.left, "sign": value.comparison, "right": value.right}
            )
        case Question():
            return SerializedRecord(
                "Question",
                {"source": value.source, "choices": value.choices, "replies": value.replies},
            )
        case tuple():
            return tuple(map(_to_records, value))
    return value
