"""The chrome around a view: header, status line, footer and menu panel."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

from convscope.engine.core.i18n import _
from convscope.tui.dialogs.base import draw_key_hints
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width, truncate_text, wrap_text
from convscope.tui.rendering.merged_marks import MERGED_SYMBOL
from convscope.tui.rendering.tabs import draw_tabs
from convscope.tui.state.notices import Notice
from convscope.tui.views.shared.menu import MenuEntry, MenuSelection
from convscope.tui.views.shared.view import MenuPanel
from convscope.tui.views.switcher import ViewSwitcher

_MENU_COLUMN_WIDTH = 26
_MIN_MENU_COLUMN_WIDTH = 19
_MAX_TYPED_LENGTH = 12
_MIN_SPACIOUS_HEADER_WIDTH = 100


def draw_header(
    canvas: Canvas,
    tabs: Sequence[str],
    active_index: int | None,
    name: str,
    on_select: Callable[[int], object],
) -> None:
    palette = canvas.palette
    canvas.fill(palette.bar)
    x = canvas.draw_text(1, 0, "convscope  ", palette.bar)
    is_compact = canvas.width < _MIN_SPACIOUS_HEADER_WIDTH
    x += draw_tabs(
        canvas.get_region(x, 0),
        list(map(_, tabs)),
        active_index,
        palette.bar,
        on_select,
        is_compact,
    )
    name = truncate_text(name, canvas.width - x - 2)
    canvas.draw_text(canvas.width - get_text_width(name) - 1, 0, name, palette.bar)


def draw_status(canvas: Canvas, notice: Notice | None, status: str, legend: Sequence[Span]) -> None:
    """Draw `notice`, or else `status` and `legend`, on the last row. A long notice grows upward."""
    palette = canvas.palette
    if notice:
        area = canvas.get_region(0, canvas.height - len(wrap_text(notice.text, canvas.width)))
        area.fill(palette.text)
        area.draw_paragraph(0, notice.text, palette.error if notice.is_error else palette.key)
        return
    if status and canvas.metadata.has_merged_marks:
        gap_legend = [(MERGED_SYMBOL, palette.linked), (f" {_('gaps merged')}", palette.muted)]
        gap_legend_x = canvas.width - sum(get_text_width(text) for text, _style in gap_legend)
        canvas.draw_spans(gap_legend_x, canvas.height - 1, gap_legend)
        canvas = canvas.get_region(0, 0, gap_legend_x - 2)
    x = canvas.draw_line(canvas.height - 1, status)
    legend_x = canvas.width - sum(get_text_width(text) for text, _style in legend)
    if legend_x >= x:
        canvas.draw_spans(legend_x, canvas.height - 1, legend)


def draw_progress(canvas: Canvas, fraction: float, seconds: float) -> None:
    """Draw the completed `fraction` and elapsed `seconds` of a task in the footer."""
    footer = canvas.get_region(0, canvas.height - 1)
    footer.fill(canvas.palette.text)
    text = _("Working: {share:.0%}, {seconds:.1f} s").format(share=fraction, seconds=seconds)
    draw_key_hints(footer.get_region(footer.draw_text(1, 0, text) + 2, 0), [("esc", _("cancel"))])


def build_menu_panel(switcher: ViewSwitcher, width: int) -> MenuPanel | None:
    """Return a panel of the open menu, laid out for `width` columns, or None if there is none."""
    entries = switcher.list_menu_entries()
    if switcher.menu is None:
        return None
    subject = switcher.view.get_menu_subject(switcher.menu)
    title = ": ".join(filter(None, (_(switcher.menu.title), subject)))
    column_count = max(min(width // _MENU_COLUMN_WIDTH, 4), 1)
    row_count = ceil(len(entries) / column_count)
    draw = partial(_draw_menu, title, entries, switcher.menu_selection, column_count)
    return MenuPanel(row_count + 1, draw)


def _draw_menu(
    title: str,
    entries: list[MenuEntry],
    selection: MenuSelection,
    column_count: int,
    canvas: Canvas,
) -> None:
    """A short canvas gets more, narrower columns. If the entries still do not fit, it shows the
    selected entry's page and a count of the others."""
    palette = canvas.palette
    selected = selection.get_entry(entries)
    max_row_count = max(canvas.height - 1, 1)
    if len(entries) > column_count * max_row_count:
        max_column_count = max(canvas.width // _MIN_MENU_COLUMN_WIDTH, column_count)
        column_count = min(ceil(len(entries) / max_row_count), max_column_count)
    row_count = min(ceil(len(entries) / column_count), max_row_count)
    page_size = row_count * column_count
    start = (entries.index(selected) if selected else 0) // page_size * page_size
    page = entries[start : start + page_size]
    canvas.get_region(0, 0, height=row_count + 1).fill(palette.text)
    canvas.draw_text(0, 0, "─" * canvas.width, palette.border)
    x = canvas.draw_text(2, 0, f" {title} ", palette.strong)
    if len(page) < len(entries):
        note = _("+{count} more").format(count=len(entries) - len(page))
        canvas.draw_text(x + 2, 0, f" {note} ", palette.key)
    elif selected and selected.label.replace("_", " ").lower() != _(selected.action.title).lower():
        canvas.draw_text(x + 2, 0, f" {_(selected.action.title)} ", palette.muted)
    column_width = min(canvas.width // column_count, _MENU_COLUMN_WIDTH + 4)
    for index, entry in enumerate(page):
        column, row = divmod(index, row_count)
        is_last_column = column == column_count - 1
        area = canvas.get_region(
            column * column_width, row + 1, None if is_last_column else column_width, 1
        )
        is_selected = entry is selected
        if is_selected and selection.typed_text:
            entry = entry._replace(value=f"{selection.typed_text[-_MAX_TYPED_LENGTH:]}_")
        _draw_menu_entry(area, entry, is_selected)
        area.on_click(partial(selection.select, entry.action))


def _draw_menu_entry(canvas: Canvas, entry: MenuEntry, is_selected: bool) -> None:
    palette = canvas.palette
    x = canvas.draw_text(0, 0, f"{entry.action.keys:<3} ", palette.key)
    value = f" {entry.value}" if entry.value else ""
    label = truncate_text(entry.label, canvas.width - x - 1 - get_text_width(value))
    if is_selected:
        canvas.draw_text(x, 0, label + value, palette.selection)
    else:
        canvas.draw_spans(x, 0, [(label, palette.text), (value, palette.strong)])
