"""Text tables, for the screen and the command line."""

from collections.abc import Callable, Sequence
from functools import partial

from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_centered_range
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text


def align_columns(
    rows: Sequence[Sequence[str]],
    left_aligned_count: int = 1,
    max_width: int | None = None,
    spacing: int = 2,
) -> list[str]:
    """Return one line per row, with the columns aligned and `spacing` spaces apart.

    The first `left_aligned_count` columns are left-aligned, and the others right-aligned. If the
    lines would exceed `max_width`, the last left-aligned column is truncated.
    """
    widths = [max(map(get_text_width, column)) for column in zip(*rows, strict=True)]
    if max_width is not None:
        excess = sum(widths) + spacing * (len(widths) - 1) - max_width
        widths[left_aligned_count - 1] = max(
            widths[left_aligned_count - 1] - max(excess, 0), min(widths[left_aligned_count - 1], 9)
        )

    def format_cell(index: int, text: str) -> str:
        text = truncate_text(text, widths[index])
        padding = " " * (widths[index] - get_text_width(text))
        return text + padding if index < left_aligned_count else padding + text

    return [
        (" " * spacing).join(format_cell(index, text) for index, text in enumerate(row))
        for row in rows
    ]


def draw_table(
    canvas: Canvas,
    lines: Sequence[str],
    selected_index: int | None,
    on_select: Callable[[int], object] | None = None,
) -> range:
    """Draw the header `lines[0]` and the rows that fit around `selected_index`.

    Return the indices of the visible rows. If some are hidden, the last line states that range.
    """
    palette = canvas.palette
    heading, *rows = lines
    is_clipped = len(rows) >= canvas.height
    row_count = max(canvas.height - 2, 1) if is_clipped else len(rows)
    visible_rows = get_centered_range(selected_index or 0, row_count, len(rows))
    canvas.draw_line(0, heading, palette.muted)
    if is_clipped:
        note = _("… rows {first} to {last} of {count}").format(
            first=visible_rows.start + 1, last=visible_rows.stop, count=len(rows)
        )
        note_line = canvas.get_region(0, canvas.height - 1 if canvas.height > 2 else 0, height=1)
        note_line.fill(palette.text)
        note_line.draw_line(0, note, palette.muted)
    for y, index in enumerate(visible_rows, 1):
        canvas.draw_line(y, rows[index], palette.selection if index == selected_index else None)
        if on_select:
            canvas.get_region(0, y, height=1).on_click(partial(on_select, index))
    return visible_rows


def format_bar(fraction: float, width: int) -> str:
    """Return a bar for `fraction` (0 to 1) of `width`. A nonzero bar under half a cell is a dot."""
    cell_count = round(fraction * width)
    return "█" * cell_count if cell_count or not fraction else "·"
