"""A row of tabs that scrolls to keep the selected one visible."""

from collections.abc import Callable, Sequence
from functools import partial

from convscope.tui.rendering.canvas import Canvas, get_text_width


def draw_tabs(
    canvas: Canvas,
    titles: Sequence[str],
    selected_index: int | None,
    style: int,
    on_select: Callable[[int], object],
    is_compact: bool = False,
) -> int:
    """Draw on the first line, with … for hidden tabs. Return the column after the last one.

    With `is_compact`, adjacent tabs share the space between them.
    """
    labels = [f" {title} " for title in titles]
    overlap = int(is_compact)
    widths = [get_text_width(label) - overlap for label in labels]
    available_width = canvas.width - overlap
    available_width -= 0 if sum(widths) <= available_width else 2
    selected_stop = (selected_index or 0) + 1
    first_visible = 0
    while (
        first_visible < selected_stop - 1
        and sum(widths[first_visible:selected_stop]) > available_width
    ):
        first_visible += 1
    x = canvas.draw_text(0, 0, "…" if first_visible else "", style)
    for index in range(first_visible, len(labels)):
        if sum(widths[first_visible : index + 1]) > available_width:
            return canvas.draw_text(x + overlap, 0, "…", style)
        canvas.get_region(x, 0, widths[index], 1).on_click(partial(on_select, index))
        if index == selected_index:
            canvas.draw_text(x, 0, labels[index], canvas.palette.selection)
        else:
            canvas.draw_text(x + overlap, 0, labels[index][overlap:], style)
        x += widths[index]
    return x + overlap
