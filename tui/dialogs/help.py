"""The help dialog: the current view's keys, then the other keys and the marks."""

from collections.abc import Sequence

from convscope.engine.core.i18n import _
from convscope.tui.bindings.actions import Keymap
from convscope.tui.dialogs.base import Dialog, KeyHints, draw_box
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width
from convscope.tui.rendering.legend import list_mark_samples

_MAX_WIDTH = 74
_MAX_HEIGHT = 80
_SECTION_GAPS = ((1, 1, 1), (0, 1, 0), (0, 0, 0))  # the first layout that fits is used
_SCROLL_STEPS = {"down": 1, "j": 1, "up": -1, "k": -1, "pagedown": 8, "space": 8, "pageup": -8}


class HelpDialog(Dialog):
    def __init__(
        self, description: str, view_keymap: Keymap, other_keymaps: Sequence[Keymap]
    ) -> None:
        self._description = description
        self._view_keymap = view_keymap
        self._other_keymaps = other_keymaps
        self._scroll_offset = 0
        self._is_scrollable = False

    def handle_key(self, key: str) -> Dialog | None:
        self._scroll_offset += _SCROLL_STEPS.get(key, 0)
        return None if key in ("escape", "enter", "?", "q") else self

    def _draw_page(self, page: Canvas, gaps: tuple[int, int, int]) -> int:
        """Draw the four sections with `gaps` blank rows between them. Return the row count."""
        palette = page.palette
        y = page.draw_paragraph(0, self._description) + gaps[0]
        for action in filter(lambda action: action.keys, self._view_keymap.actions):
            title = _(action.title)
            if action.menu and not action.menu.is_form:
                title = _("More: view options, export, save as, theme and language")
            page.draw_text(0, y, action.keys, palette.key)
            page.get_region(7, y).draw_line(0, title, palette.strong)
            y += 1
        keys = [
            ((action.keys.replace(" shift+tab", ""), palette.key), _(action.hint))
            for keymap in self._other_keymaps
            for action in keymap.actions
            if action.hint
        ]
        y = _draw_columns(page, y + gaps[1], keys)
        return _draw_columns(page, y + gaps[2], list_mark_samples(palette), 3)

    def draw(self, canvas: Canvas) -> None:
        width = min(_MAX_WIDTH, canvas.width - 4)
        for gaps in _SECTION_GAPS:
            page = Canvas.create_blank(width, _MAX_HEIGHT, canvas.palette)
            row_count = self._draw_page(page, gaps)
            if row_count + 2 <= canvas.height:
                break
        content = draw_box(
            canvas, f"{_('Help')}: {_(self._view_keymap.title)}", page.width, row_count
        )
        self._scroll_offset = max(min(self._scroll_offset, row_count - content.height), 0)
        self._is_scrollable = row_count > content.height
        content.paste(page.chars[self._scroll_offset :], page.styles[self._scroll_offset :])

    def get_key_hints(self) -> KeyHints:
        return (
            [(_("up down"), _("scroll")), ("esc", _("close"))]
            if self._is_scrollable
            else [("esc", _("close"))]
        )


def _draw_columns(
    page: Canvas, top: int, entries: Sequence[tuple[Span, str]], max_columns: int = 4
) -> int:
    """Draw `entries` in as many columns as fit, and return the next free row."""
    for column_count in range(max_columns, 0, -1):
        row_count = -(-len(entries) // column_count)
        columns = [
            entries[start : start + row_count] for start in range(0, len(entries), row_count)
        ]
        indents = [
            max(get_text_width(sample[0]) for sample, _label in column) + 1 for column in columns
        ]
        widths = [max(get_text_width(label) for _sample, label in column) + 2 for column in columns]
        if (spare_width := page.width + 2 - sum(indents) - sum(widths)) >= 0:
            break
    x = 0
    for column, indent, width in zip(columns, indents, widths, strict=True):
        for y, (sample, label) in enumerate(column, top):
            page.draw_text(x, y, *sample)
            page.draw_text(x + indent, y, label)
        x += indent + width + spare_width // len(columns)
    return top + row_count
