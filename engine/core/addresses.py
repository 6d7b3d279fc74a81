"""Addresses: a tensor's name and Python indices from 0, without a batch axis, as `x[0, 1:4, 2]`."""

import re
from collections.abc import Iterable
from typing import SupportsIndex

from convscope.engine.core.number_format import normalize_to_ascii

type Subscript = SupportsIndex | slice | range

_ADDRESS = re.compile(r"([^\[\]]*)\[([^\[\]]*)\]")
_INTEGER = re.compile(r"-?[0-9]{1,9}")


def _format_subscript(subscript: Subscript) -> str:
    if not isinstance(subscript, slice | range):
        return str(int(subscript))
    start, stop = ("" if bound is None else bound for bound in (subscript.start, subscript.stop))
    return f"{start}:{stop}" if subscript.step in (None, 1) else f"{start}:{stop}:{subscript.step}"


def format_address(name: str, subscripts: Iterable[Subscript]) -> str:
    """Return `name[i, j, ...]`, or `name` without subscripts. A range is written as a slice."""
    text = ", ".join(map(_format_subscript, subscripts))
    return f"{name}[{text}]" if text else name


def _parse_subscript(text: str) -> int | slice:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) > 3 or not all(_INTEGER.fullmatch(part) for part in parts if part):
        raise ValueError(text)
    if len(parts) == 1:
        return int(text)
    return slice(*(int(part) if part else None for part in parts))


def parse_address(text: str) -> tuple[str, tuple[int | slice, ...]]:
    """Return the name, which may be empty, and the subscripts. Raises ValueError if malformed."""
    match = _ADDRESS.fullmatch(normalize_to_ascii(text).strip())
    if not match:
        raise ValueError(text)
    return match[1].strip(), tuple(map(_parse_subscript, match[2].split(",")))
