"""A dialog that selects one item from a searchable list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.tui.dialogs.base import Dialog, KeyHints, as_next_dialog, draw_box
from convscope.tui.dialogs.text_input import TextInput
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text

_SELECTION_STEPS = {"down": 1, "up": -1, "tab": 1, "shift+tab": -1, "pagedown": 10, "pageup": -10}
_MAX_SURROUNDING_ROW_COUNT = 7  # the search box, the description and the gaps


@dataclass(frozen=True)
class PickerItem:
    title: str
    on_select: Callable[[], object]
    description: str = ""
    detail: str = ""  # right-aligned in the item's row
    # It may return an unfinished Task, which the picker advances between keys.
    draw_preview: Callable[[Canvas], object] | None = None
    search_name: str = ""  # untranslated, so that searching needs no input method
    on_discard: Callable[[], object] | None = None


class Picker(Dialog):
    def __init__(self, title: str, items: Sequence[PickerItem], text: str = "") -> None:
        self._title = title
        self._all_items = items
        self._text_input = TextInput(text)
        self._preview_task: Task[object] | None = None
        self._has_previews = any(item.draw_preview for item in items)
        self._refresh()

    def tick(self) -> Dialog:
        if self._preview_task:
            self._preview_task.advance()
        self._preview_task = self.tick_interval = None  # the next frame returns it if unfinished
        return self

    @property
    def placeholder(self) -> str:
        return _("Type to search") if self._all_items else ""

    def filter_items(self, text: str) -> Sequence[PickerItem]:
        """Return the items that contain every word of `text`.

        The order is: exact title or name, prefix, other title or name matches, description matches.
        """
        text = text.lower()

        def has_words(source: str) -> bool:
            return all(word in source.lower() for word in text.split())

        def get_sort_key(item: PickerItem) -> tuple[bool, ...]:
            names = item.title.lower(), item.search_name.lower()
            is_prefix = any(name.startswith(text) for name in names)
            return bool(text) and text not in names, not is_prefix, not has_words(" ".join(names))

        matches = (
            item
            for item in self._all_items
            if has_words(f"{item.title} {item.search_name} {item.description}")
        )
        return sorted(matches, key=get_sort_key)

    def _refresh(self) -> None:
        self._items = self.filter_items(self._text_input.text)
        self._selected_index = 0
        self._scroll_offset = 0
        self.error = ""

    def handle_key(self, key: str) -> Dialog | None:
        if key == "escape":
            return None
        if key == "enter":
            return self._select_item(self._selected_index) if self._items else self
        on_discard = self._items[self._selected_index].on_discard if self._items else None
        if key == "delete" and on_discard and self._text_input.is_at_end:
            return as_next_dialog(on_discard())
        if key in _SELECTION_STEPS:
            self._selected_index = max(
                min(self._selected_index + _SELECTION_STEPS[key], len(self._items) - 1), 0
            )
            self.error = ""
        else:
            previous_text = self._text_input.text
            self._text_input.handle_key(key)
            if self._text_input.text != previous_text:
                self._refresh()
        return self

    def handle_paste(self, text: str) -> Dialog | None:
        self._text_input.paste(text[:4096])
        self._refresh()
        return self

    def _select_item(self, index: int) -> Dialog | None:
        try:
            return as_next_dialog(self._items[index].on_select())
        except ConvscopeError as error:
            self.error = str(error)
            return self

    def _handle_click(self, index: int) -> Dialog | None:
        if index == self._selected_index:
            return self._select_item(index)
        self._selected_index = index
        return self

    def draw(self, canvas: Canvas) -> None:
        palette = canvas.palette
        width, height = (130, 32) if self._has_previews else (74, 20)
        if self._all_items and not self._has_previews:
            height = min(height, len(self._all_items) + _MAX_SURROUNDING_ROW_COUNT)
        content = draw_box(canvas, self._title, min(width, canvas.width - 6), height)
        self._text_input.draw(content.get_region(0, 0, height=1), self.placeholder)
        selected_item = self._items[self._selected_index] if self._items else None
        note = self.error or (selected_item.description if selected_item else _("Nothing matches."))
        note_rows = max(len(wrap_text(note, content.width)), 2)
        content.draw_paragraph(
            content.height - note_rows, note, palette.error if self.error else None
        )
        body = content.get_region(0, 2, height=content.height - 3 - note_rows)
        list_width = body.width
        if self._has_previews:
            max_item_width = max(
                get_text_width(item.title + item.detail) for item in self._all_items
            )
            list_width = min(max_item_width + 4, body.width // 2)
            if selected_item and selected_item.draw_preview:
                preview = body.get_region(list_width + 2, 0)
                try:
                    result = selected_item.draw_preview(preview)
                    if isinstance(result, Task):
                        self._preview_task = result
                        self.tick_interval = 0
                except ConvscopeError as error:
                    preview.draw_paragraph(0, str(error), palette.muted)
        self._scroll_offset = max(
            min(self._scroll_offset, self._selected_index), self._selected_index - body.height + 1
        )
        for y, item in enumerate(
            self._items[self._scroll_offset : self._scroll_offset + body.height]
        ):
            row = body.get_region(0, y, list_width, 1)
            is_selected = item is selected_item
            row.fill(palette.selection if is_selected else palette.text)
            title = row.get_region(1, 0, list_width - get_text_width(item.detail) - 2)
            title.draw_line(0, item.title, palette.selection if is_selected else None)
            x = list_width - get_text_width(item.detail) - 1
            row.draw_text(x, 0, item.detail, palette.selection if is_selected else palette.key)
            row.on_click(partial(self._handle_click, self._scroll_offset + y))
        if (
            hidden_count := len(self._items) - self._scroll_offset - body.height
        ) > 0 and body.height:
            content.draw_text(
                1, 2 + body.height, _("{count} more").format(count=hidden_count), palette.muted
            )

    def get_key_hints(self) -> KeyHints:
        keys = [(_("up down"), _("choose")), ("a-z", _("search"))]
        if self._items and self._items[self._selected_index].on_discard:
            keys.append(("delete", _("discard")))
        return [*keys, ("enter", _("accept")), ("esc", _("cancel"))]
