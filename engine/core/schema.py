"""Declarations of the TOML and JSON tables that convscope reads.

A `Schema` maps each stored key to a parser, so no Python identifier is part of a file format:

    schema = Schema({"seed": convert(int), "tries": SchemaField(integer(1, 99), default=None)})
    schema.parse({"seed": "7"})  # {"seed": 7, "tries": None}

The parsers for files that people write raise a ConvscopeError that names the key. `convert`,
`list_of` and `dict_of` are for files that convscope writes: they let built-in exceptions through,
and the reader reports those as a corrupt file.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from convscope.engine.core.errors import (
    ConvscopeError,
    create_syntax_error,
    format_value,
    require_integer,
)
from convscope.engine.core.i18n import _

type Parser[Value] = Callable[[Any, str], Value]  # takes a stored value and its key
type KeyCheck = Callable[[Iterable[str], Collection[str]], None]  # takes actual and declared keys

_REQUIRED = object()


class SchemaField(NamedTuple):
    """One key of a table. It is required unless it has a `default`."""

    parser: Parser[Any]
    default: Any = _REQUIRED  # returned unparsed if the key is absent or null
    missing_message: str = ""  # for an absent required key; without it, that raises KeyError

    def read(self, table: Mapping[str, Any], key: str) -> Any:
        """Return the parsed value of `table[key]`, or the default."""
        if table.get(key) is not None:
            return self.parser(table[key], key)
        if self.default is not _REQUIRED:
            return self.default
        raise ConvscopeError(_(self.missing_message)) if self.missing_message else KeyError(key)


class Schema:
    """The fields of a table, by key. A bare parser declares a required field.

    `check_keys` rejects undeclared keys. Without it they are ignored.
    """

    def __init__(
        self, fields: Mapping[str, SchemaField | Parser[Any]], check_keys: KeyCheck | None = None
    ) -> None:
        self.fields = {
            key: field if isinstance(field, SchemaField) else SchemaField(field)
            for key, field in fields.items()
        }
        self._check_keys = check_keys

    def parse(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parsed value or the default of every declared key."""
        if self._check_keys:
            self._check_keys(table, self.fields)
        return {key: field.read(table, key) for key, field in self.fields.items()}


def unchecked(value: Any, _key: str) -> Any:
    """The parser for a value that its consumer validates."""
    return value


def convert[Value](function: Callable[[Any], Value]) -> Parser[Value]:
    """Return a parser that calls `function` on the value."""
    return lambda value, _key: function(value)


def list_of[Item](convert_item: Callable[[Any], Item]) -> Parser[list[Item]]:
    """Return a parser that converts each item of a list."""
    return lambda items, _key: [convert_item(item) for item in items]


def dict_of[Key, Value](
    convert_key: Callable[[str], Key], convert_value: Callable[[Any], Value]
) -> Parser[dict[Key, Value]]:
    """Return a parser that converts each key and value of a table."""
    return lambda table, _key: {
        convert_key(key): convert_value(value) for key, value in table.items()
    }


def satisfying(predicate: Callable[[Any], bool], message: str = "") -> Parser[Any]:
    """Return a parser that accepts a value if `predicate` is true of it.

    Otherwise it raises ConvscopeError with `message`, a gettext id that may use {name} (the key)
    and {value}, or ValueError if there is no message.
    """

    def parse(value: Any, key: str) -> Any:
        if predicate(value):
            return value
        if not message:
            raise ValueError(key)
        raise ConvscopeError(_(message).format(name=key, value=format_value(value)))

    return parse


def instance_of[Value](value_type: type[Value], example: str) -> Parser[Value]:
    """Return a parser that accepts one type. Its error shows `key = example`."""

    def parse(value: Any, key: str) -> Value:
        if not isinstance(value, value_type):
            raise create_syntax_error(value, f"{key} = {example}")
        return value

    return parse


def integer(minimum: int, maximum: int) -> Parser[int]:
    """Return a parser that accepts an integer from `minimum` to `maximum`, inclusive."""
    return lambda value, key: require_integer(key, value, minimum, maximum)
