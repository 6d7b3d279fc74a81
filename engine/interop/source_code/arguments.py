"""The arguments of one layer call. Each is validated when it is read, and none may stay unread."""

import reprlib
from collections.abc import Collection, Sequence
from typing import Any

from convscope.engine.core import limits
from convscope.engine.core.arrays import Pair
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.source_code.values import Call, Unresolved, format_code

REQUIRED: Any = object()  # the default of a parameter that has none


class UnsupportedError(ConvscopeError):
    """The code is valid, but no layer has its meaning. The importer adds the way to export it."""


class _ValueFormatter(reprlib.Repr):
    def repr_instance(self, value: object, level: int) -> str:
        return (format_code(value.node) if isinstance(value, Unresolved) else repr(value))[:40]


class Arguments:
    def __init__(self, call: Call, parameter_names: Sequence[str]) -> None:
        """`parameter_names` are the names of the positional parameters, in order."""
        self.layer_type = call.short_name
        self._values = dict(zip(parameter_names, call.args, strict=False))
        self._consumed: set[str] = set()
        if len(call.args) > len(parameter_names):
            message = _("positional argument {index}, {value}, is not supported. Give its name.")
            value = _format_value(call.args[len(parameter_names)])
            raise ConvscopeError(message.format(index=len(parameter_names) + 1, value=value))
        for name, value in call.kwargs.items():
            if name in self._values:
                raise ConvscopeError(_("{name} is given twice. Keep one.").format(name=name))
            self._values[name] = value

    @property
    def names(self) -> list[str]:
        return list(self._values)

    def describe(self, name: str) -> str:
        """Return `name=value`, for a message."""
        return f"{name.encode('unicode_escape').decode()}={_format_value(self._values.get(name))}"

    def ignore(self, *names: str) -> None:
        """Consume arguments that cannot change the output."""
        self._consumed.update(names)

    def check_consumed(self) -> None:
        for name in self._values:
            if name not in self._consumed:
                message = _("{argument} is not a supported argument.")
                raise UnsupportedError(message.format(argument=self.describe(name)))

    def make_unsupported_error(self, name: str, expected: str) -> UnsupportedError:
        message = _("{argument} is not supported. Expected: {expected}.")
        return UnsupportedError(message.format(argument=self.describe(name), expected=expected))

    def _make_invalid_error(self, name: str, expected: str) -> ConvscopeError:
        message = _("{argument} is invalid. Expected: {expected}.")
        return ConvscopeError(message.format(argument=self.describe(name), expected=expected))

    def get_expression(self, name: str, default: Any = None) -> Any:
        """Return the argument, which may be `Unresolved`."""
        self._consumed.add(name)
        value = self._values.get(name, default)
        if value is REQUIRED:
            raise ConvscopeError(_("the argument {name} is missing.").format(name=name))
        return value

    def get_value(self, name: str, default: Any = None) -> Any:
        """Return the argument, with a list as a tuple."""
        value = self.get_expression(name, default)
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, Unresolved) for item in items):
            message = _("{argument} is not a literal. Replace it with its value.")
            raise ConvscopeError(message.format(argument=self.describe(name)))
        return tuple(value) if isinstance(value, list) else value

    def get_choice[T](self, name: str, default: Any, choices: Collection[T]) -> T:
        value = self.get_value(name, default)
        for choice in choices:
            if value == choice:
                return choice
        raise self.make_unsupported_error(name, ", ".join(map(repr, choices)))

    def require_default(self, name: str, default: object) -> None:
        self.get_choice(name, default, [default])

    def get_bool(self, name: str, default: bool) -> bool:
        return bool(self.get_choice(name, default, (True, False, None)))

    def get_float(
        self, name: str, default: Any = REQUIRED, minimum: float = -1e30, maximum: float = 1e30
    ) -> float:
        value = self.get_value(name, default)
        if type(value) not in (int, float) or not minimum <= value <= maximum:
            expected = _("a number from {minimum:g} to {maximum:g}")
            raise self._make_invalid_error(name, expected.format(minimum=minimum, maximum=maximum))
        return float(value)

    def get_int(self, name: str, default: Any = REQUIRED, minimum: int = 1) -> int:
        value = self.get_value(name, default)
        return self.convert_ints(name, (value,), minimum, lengths=[1])[0]

    def convert_ints(
        self, name: str, values: object, minimum: int, lengths: Collection[int]
    ) -> tuple[int, ...]:
        """Validate `values`, which is part or all of argument `name`, as a tuple of integers."""
        items = tuple(values) if isinstance(values, list | tuple) else (values,)
        if len(items) not in lengths:
            expected = _("{counts} values").format(counts=" / ".join(map(str, sorted(lengths))))
            raise self._make_invalid_error(name, expected)
        if not all(
            type(item) is int and minimum <= item <= limits.MAX_SETTING_VALUE for item in items
        ):
            expected = _("integers from {minimum} to {maximum:,}")
            expected = expected.format(minimum=minimum, maximum=limits.MAX_SETTING_VALUE)
            raise self._make_invalid_error(name, expected)
        return items

    def get_pair(
        self, name: str, spatial_rank: int, default: Any = REQUIRED, minimum: int = 1
    ) -> Pair:
        """Return (height, width). A 1-D layer works along the width, so its height is `minimum`."""
        value = self.get_value(name, default)
        sizes = self.convert_ints(name, value, minimum, lengths={1, spatial_rank})
        return sizes[0] if spatial_rank == 2 else minimum, sizes[-1]


def _format_value(value: object) -> str:
    return _ValueFormatter(maxlevel=2).repr(value)
