"""A list of channel indices in the notation. Indices count from 0, and slices are Python's.

0:4,7      0, 1, 2, 3, 7
6:-1:-2    6, 4, 2, 0
5*3        5, 5, 5
0:2&4:6    0, 4, 1, 5, which interleaves the slices as a channel shuffle does
"""

import re
from collections.abc import Sequence

MAX_INDEX_COUNT = 100_000
_MAX_INTERLEAVED_SLICES = 16
_TERM = re.compile(r"([0-9]{1,8})(?:\*([0-9]{1,8})|:(-1|[0-9]{1,8})(?::(-?[0-9]{1,8}))?)?")


def parse_indices(text: str) -> tuple[int, ...]:
    """Raise ValueError if `text` is malformed, empty, or has over MAX_INDEX_COUNT indices."""
    indices: list[int] = []
    for group in text.split(","):
        terms = group.split("&")
        if len(terms) > _MAX_INTERLEAVED_SLICES:
            raise ValueError(text)
        for interleaved in zip(*map(_parse_term, terms), strict=True):
            indices.extend(interleaved)
        if len(indices) > MAX_INDEX_COUNT:
            raise ValueError(text)
    return tuple(indices)


def _parse_term(text: str) -> Sequence[int]:
    match = _TERM.fullmatch(text)
    if not match:
        raise ValueError(text)
    start, repeat_count, stop, step = match.groups()
    indices = (
        range(int(start), int(stop), int(step or 1)) if stop else range(int(repeat_count or 1))
    )
    if not 1 <= len(indices) <= MAX_INDEX_COUNT:
        raise ValueError(text)
    return indices if stop else [int(start)] * len(indices)


def format_indices(indices: Sequence[int]) -> str:
    """Return a short text that `parse_indices` reads as `indices`."""
    candidates = [",".join(_format_terms(indices))]
    for slice_count in range(2, _MAX_INTERLEAVED_SLICES + 1):
        if "," in candidates[-1] and len(indices) % slice_count == 0:
            slices = [_format_terms(indices[start::slice_count]) for start in range(slice_count)]
            if all(len(terms) == 1 for terms in slices):
                candidates.append("&".join(terms[0] for terms in slices))
    return min(candidates, key=len)


def _format_terms(indices: Sequence[int]) -> list[str]:
    """Return one term for each maximal run of indices with a constant step."""
    terms = []
    offset = 0
    while offset < len(indices):
        start = indices[offset]
        step = indices[offset + 1] - start if offset + 1 < len(indices) else 0
        length = 1
        while offset + length < len(indices) and indices[offset + length] == start + length * step:
            length += 1
        if length == 2 and step not in (0, 1):
            length = 1
        last = indices[offset + length - 1]
        if length == 1:
            terms.append(str(start))
        elif step == 0:
            terms.append(f"{start}*{length}")
        else:
            stop = last + 1 if step > 0 else last - 1
            terms.append(f"{start}:{stop}" if step == 1 else f"{start}:{stop}:{step}")
        offset += length
    return terms
