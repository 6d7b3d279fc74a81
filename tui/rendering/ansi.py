"""Encode a canvas, or its difference from the previous frame, as ANSI escape sequences."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.canvas import WIDE_CONTINUATION, Canvas
from convscope.tui.rendering.style import (
    ATTRIBUTE_MASK,
    BACKGROUND_MASK,
    BOLD,
    COVERED_BY_BITMAP,
    DIM,
    FOREGROUND_MASK,
    REVERSE,
    TRUE_COLOR,
    UNDERLINE,
    get_foreground,
    split_rgb,
)

RESET = "\x1b[m"
_ATTRIBUTE_CODES = {BOLD: "1", DIM: "2", UNDERLINE: "4", REVERSE: "7"}


def _encode_color(color: int, base: int) -> str:
    """Return the SGR parameters of `color`. `base` is 30 for foreground, 40 for background."""
    if color >= TRUE_COLOR:
        return "{};2;{};{};{}".format(base + 8, *split_rgb(color))
    if color > 16:
        return f"{base + 8};5;{color - 1}"
    if color == 0:  # the terminal's default
        return str(base + 9)
    if color <= 8:
        return str(base + color - 1)
    return str(base + color + 51)  # the bright colors start at base + 60


@lru_cache(maxsize=4096)
def _encode_style_change(old_style: int, new_style: int) -> str:
    """Return the shortest SGR sequence that changes `old_style` to `new_style`."""
    codes = []
    if old_style & ~new_style & ATTRIBUTE_MASK == UNDERLINE:
        codes.append("24")
    elif old_style & ~new_style & ATTRIBUTE_MASK:
        codes = ["0"]
        old_style = 0
    codes += [code for bit, code in _ATTRIBUTE_CODES.items() if new_style & ~old_style & bit]
    if (old_style ^ new_style) & FOREGROUND_MASK:
        codes.append(_encode_color(get_foreground(new_style), 30))
    if (old_style ^ new_style) & BACKGROUND_MASK:
        codes.append(_encode_color(new_style & BACKGROUND_MASK, 40))
    return f"\x1b[{';'.join(codes)}m" if codes else ""


def iter_style_runs(canvas: Canvas, y: int) -> Iterator[tuple[str, int]]:
    """Yield (text, style) for each run of equally styled cells in row `y`."""
    chars = canvas.chars[y]
    styles = canvas.styles[y] & ~COVERED_BY_BITMAP
    run_starts = [0, *(np.flatnonzero(styles[1:] != styles[:-1]) + 1).tolist()]
    text = chars.tobytes().decode("utf-32-le")
    for start, end, style in zip(
        run_starts, [*run_starts[1:], None], styles[run_starts].tolist(), strict=True
    ):
        yield text[start:end].replace(chr(WIDE_CONTINUATION), ""), style


def encode_canvas(canvas: Canvas) -> str:
    """Return the canvas as ANSI text for printing. Default colors become the terminal's own."""
    default_style = canvas.palette.text
    default_foregrounds = (default_style & FOREGROUND_MASK, canvas.palette.strong & FOREGROUND_MASK)
    lines = []
    for y in range(canvas.height):
        line = ""
        current_style = 0
        for text, style in iter_style_runs(canvas, y):
            if (
                style & BACKGROUND_MASK == default_style & BACKGROUND_MASK
                and style & FOREGROUND_MASK in default_foregrounds
            ):
                style &= ATTRIBUTE_MASK
            line += _encode_style_change(current_style, style) + text
            current_style = style
        lines.append(line + RESET if current_style else line.rstrip())
    return "\n".join(lines)


def encode_partial_diff(
    old: Canvas, new: Canvas, fraction: float, start_row: int
) -> tuple[str, Canvas, int]:
    """Encode about `fraction` of the changes from `old` to `new`, in whole rows.

    The last two rows are always sent first, because they show the response to most keys. The others
    are sent round-robin from `start_row`, so that none starves during an animation.

    Returns:
        The escape sequences, the canvas that they produce, and the next call's `start_row`.
    """
    with_status_rows = _copy_rows(old, new, np.arange(new.height)[-2:])
    is_changed = (with_status_rows.chars != new.chars) | (with_status_rows.styles != new.styles)
    # A color change takes about ten times as many bytes as a character.
    is_color_change = is_changed & (new.styles != np.roll(new.styles, 1, axis=1))
    row_costs = is_changed.sum(axis=1) + 10 * is_color_change.sum(axis=1)
    rows = np.flatnonzero(row_costs)
    rows = rows[np.argsort((rows - start_row) % new.height)]
    rows = rows[: np.searchsorted(row_costs[rows].cumsum(), fraction * row_costs.sum()) or 1]
    merged = _copy_rows(with_status_rows, new, rows)
    next_row = int(rows[-1]) + 1 if len(rows) else start_row
    return (
        encode_diff(old, with_status_rows) + encode_diff(with_status_rows, merged),
        merged,
        next_row,
    )


def _copy_rows(old: Canvas, new: Canvas, rows: Array) -> Canvas:
    """Return a copy of `old` with `rows` taken from `new`."""
    merged = old.copy()
    merged.chars[rows] = new.chars[rows]
    merged.styles[rows] = new.styles[rows]
    return merged


def encode_diff(old: Canvas, new: Canvas) -> str:
    """Return the escape sequences that update the screen from `old` to `new` (equal sizes)."""
    is_changed = (old.chars != new.chars) | (old.styles != new.styles)
    if not new.chars.all():  # both cells of a wide character are sent together
        is_continuation = new.chars[:, 1:] == WIDE_CONTINUATION
        is_changed[:, 1:] |= is_changed[:, :-1] & is_continuation
        is_changed[:, :-1] |= is_changed[:, 1:] & is_continuation
    flat_indices = np.flatnonzero(is_changed)
    if not len(flat_indices):
        return ""
    chars = new.chars.ravel()[flat_indices]
    styles = new.styles.ravel()[flat_indices] & ~COVERED_BY_BITMAP
    cursor_moves = np.ones(len(flat_indices), bool)
    cursor_moves[1:] = (flat_indices[1:] != flat_indices[:-1] + 1) | (
        flat_indices[1:] % new.width == 0
    )
    is_run_start = cursor_moves.copy()
    is_run_start[1:] |= styles[1:] != styles[:-1]
    starts = np.flatnonzero(is_run_start)
    text = chars.tobytes().decode("utf-32-le")
    chunks = [RESET]
    current_style = 0
    cursor_index = -new.width
    ends = [*starts[1:].tolist(), len(flat_indices)]
    for start, end, flat_index, needs_cursor_move, style in zip(
        starts.tolist(),
        ends,
        flat_indices[starts].tolist(),
        cursor_moves[starts].tolist(),
        styles[starts].tolist(),
        strict=True,
    ):
        if needs_cursor_move:
            y, x = divmod(flat_index, new.width)
            is_same_row = (cursor_index - 1) // new.width == y
            chunks.append(
                f"\x1b[{flat_index - cursor_index}C" if is_same_row else f"\x1b[{y + 1};{x + 1}H"
            )
        run_text = text[start:end]
        # the foreground of a space is invisible
        if not style & ATTRIBUTE_MASK and run_text.isspace():
            style = style & BACKGROUND_MASK | current_style & FOREGROUND_MASK
        chunks.append(_encode_style_change(current_style, style) + run_text)
        current_style = style
        cursor_index = flat_index + end - start
    return "".join(chunks).replace(chr(WIDE_CONTINUATION), "") + RESET
