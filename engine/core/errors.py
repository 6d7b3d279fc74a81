"""Errors for invalid user input. Each message states the cause and the fix."""

import reprlib
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from shlex import quote

from convscope.engine.core.i18n import _


class ConvscopeError(ValueError):
    """Invalid input. The message is shown to the user."""


class TooLargeError(ConvscopeError):
    """The input exceeds the memory budget, or a limit in `limits.py`."""


class AmbiguousInputError(ConvscopeError):
    """A file has several interpretations, and `option` selects one. The app prompts for it."""

    def __init__(self, message: str, option: str, example: str) -> None:
        self.reason = message
        self.option = option
        self.example = example
        short_example = example if len(example) < 120 else example[:117] + "..."
        hint = _("Specify {option}, for example {option} {example}")
        super().__init__(
            f"{message} {hint.format(option=f'--{option}', example=quote(short_example))}"
        )


def get_out_of_memory_message() -> str:
    return _("Out of memory. Close other programs, or use a smaller input or network.")


def format_name_list(names: Collection[object], max_count: int = 12, max_length: int = 40) -> str:
    """Join user-supplied `names` for a message, truncating long names and long lists."""
    joined_names = ", ".join(str(name)[:max_length] for name in islice(names, max_count))
    if len(names) <= max_count:
        return joined_names
    return _("{names} and {count:,} more").format(names=joined_names, count=len(names) - max_count)


def quote_text(text: object) -> str:
    """Quote user-supplied `text` for a message, truncated and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def format_value(value: object) -> str:
    """Format a user-supplied `value` of any type for a message. Only a string is quoted."""
    return quote_text(value) if isinstance(value, str) else reprlib.repr(value)


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a hint with the closest match to `value`, or all `choices` if none is close."""
    import difflib

    choices = list(choices)
    matches = difflib.get_close_matches(value[:40].lower(), choices, n=1, cutoff=0.55)
    if matches:
        return _("Did you mean {name}?").format(name=quote_text(matches[0]))
    return _("Choose from: {choices}.").format(choices=", ".join(choices))


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise _create_choice_error(
            _("{name} cannot be {value}. {advice}"), value, choices, name=name
        )


def check_settings(names: Iterable[str], choices: Collection[str]) -> None:
    for value in names:
        if value not in choices:
            raise _create_choice_error(_("{value} is not a setting. {advice}"), value, choices)


def check_built_in(value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise _create_choice_error(_("{value} is not built in. {advice}"), value, choices)


def require_writable_suffix(path: Path, choices: Collection[str]) -> str:
    """Return the lowercase suffix of `path`, or raise ConvscopeError if it is not in `choices`."""
    if (suffix := path.suffix.lower()) not in choices:
        raise _create_choice_error(
            _("{value} is not a supported output format. {advice}"), suffix, choices
        )
    return suffix


def _create_choice_error(
    message: str, value: str, choices: Iterable[str], **format_arguments: str
) -> ConvscopeError:
    return ConvscopeError(
        message.format(
            value=quote_text(value), advice=suggest_choice(value, choices), **format_arguments
        )
    )


def require_integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an int from `low` to `high` inclusive, or raise ConvscopeError."""
    if type(value) is not int or not low <= value <= high:
        message = _("{name} is {value}, but must be an integer from {min} to {max}.")
        raise ConvscopeError(
            message.format(name=name, min=low, max=high, value=format_value(value))
        )
    return value


def create_syntax_error(text: object, example: str) -> ConvscopeError:
    message = _("{value} should be written like `{example}`.")
    return ConvscopeError(message.format(value=quote_text(text), example=example))


def create_export_error(keyword: str) -> ConvscopeError:
    return ConvscopeError(_("{layer} cannot be exported in this format.").format(layer=keyword))
