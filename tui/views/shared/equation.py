"""Fit an element's equation, such as `conv1[0, 0, 1] = ... = -1`, into a few lines."""

import re

from convscope.tui.rendering.canvas import get_text_width, truncate_text

_TAIL_TOKEN_COUNT = 3  # an abbreviation keeps so many, as in `- 1 (bias) = 2`


def _split_tokens(text: str) -> list[str]:
    """Split at spaces, except after an operator, in brackets, and in tuples of integers."""
    return re.findall(r"(?:[-+*/@=≈] )?(?:\[[^\]]*\]|\((?:\d+, ){3}\d+\)|\S)+", text)


def _wrap_tokens(tokens: list[str], width: int, indent: str = "") -> list[str]:
    lines = [indent + tokens[0]]
    for token in tokens[1:]:
        if get_text_width(lines[-1]) + 1 + get_text_width(token) <= width:
            lines[-1] += f" {token}"
        else:
            lines.append(f"  {token}")
    return [truncate_text(line, width) for line in lines]


def wrap_equation(head: str, calculation: str, width: int, max_rows: int) -> list[str]:
    """Return `head` and `calculation` as lines of `width` columns.

    To fit `max_rows`, the middle of `calculation` is elided. `head` and the result never are, so
    there may be more lines.
    """
    if get_text_width(line := f"{head} {calculation}") <= width:
        return [line]
    head_tokens = _split_tokens(head)
    tokens = _split_tokens(calculation)
    lines = _wrap_tokens([*head_tokens, *tokens], width)
    if len(lines) > 1:
        separate_lines = _wrap_tokens(head_tokens, width) + _wrap_tokens(tokens, width, "  ")
        if len(separate_lines) <= max_rows:
            return separate_lines
    result_start = max((n for n, token in enumerate(tokens) if token[0] in "=≈"), default=0)
    tail_start = min(max(len(tokens) - _TAIL_TOKEN_COUNT, 0), result_start)
    for kept_count in range(tail_start - 1, 0, -1):
        if len(lines) <= max_rows:
            break
        if tokens[kept_count - 1].endswith("..."):  # one ellipsis would follow another
            continue
        lines = _wrap_tokens([*head_tokens, *tokens[:kept_count], "…", *tokens[tail_start:]], width)
    if len(lines) > max_rows:
        return _wrap_tokens([*head_tokens, *tokens[result_start:]], width)
    return lines
