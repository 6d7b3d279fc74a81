"""A view's state other than its scene and cursor, as stored in a lesson, scene or share file."""

from collections.abc import Mapping, Sequence
from typing import Any

from convscope.engine.core.errors import check_choice, create_syntax_error
from convscope.engine.core.schema import (
    Parser,
    instance_of,
    integer,
)

_MAX_INTEGER = 100_000


def _parse_numbers(value: object, key: str) -> list[float]:
    if not isinstance(value, list) or not all(
        type(item) in (int, float) and abs(item) < 1e300 for item in value
    ):
        raise create_syntax_error(value, f"{key} = [1, 2]")
    return value


class ViewState:
    """Validating accessors for untrusted settings. A missing key is false, zero or empty."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def _read[Value](self, key: str, parser: Parser[Value], default: Value) -> Value:
        return parser(self._settings.get(key, default), key)

    def get_bool(self, name: str) -> bool:
        return self._read(name, instance_of(bool, "true"), default=False)

    def get_int(self, name: str, low: int = 0, high: int = _MAX_INTEGER) -> int:
        return self._read(name, integer(low, high), default=0)

    def get_string(self, name: str) -> str:
        return self._read(name, instance_of(str, '"..."'), default="")

    def get_choice[Choice](self, name: str, choices: Mapping[str, Choice]) -> Choice:
        """Return the value in `choices` that the setting names; by default, the first."""
        choice_name = self.get_string(name) or next(iter(choices))
        check_choice(name, choice_name, choices)
        return choices[choice_name]

    def get_number(self, name: str) -> float:
        value = self._settings.get(name, 0)
        if type(value) not in (int, float) or not abs(value) < 1e300:
            raise create_syntax_error(value, f"{name} = 0.1")
        return float(value)

    def get_numbers(self, name: str) -> Sequence[float]:
        return self._read(name, _parse_numbers, default=[])

    def get_coordinates(self, name: str) -> tuple[int, int] | None:
        """Return a 0-based (row, column) from the stored 1-based pair, or None if absent."""
        values = [
            min(max(int(coordinate) - 1, 0), _MAX_INTEGER) for coordinate in self.get_numbers(name)
        ]
        return (values[0], values[-1]) if values else None


def serialize_coordinates(coordinates: tuple[int, int] | None) -> list[int]:
    """Return a 0-based (row, column) as a 1-based list, which is empty for None."""
    return [coordinate + 1 for coordinate in coordinates or ()]
