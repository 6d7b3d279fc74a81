"""The table of contents: every lesson with its progress, and the practice topics."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_page_range
from convscope.engine.course.records import (
    CORRECT,
    INCORRECT,
    OPEN,
    OUTCOMES,
    RETRIED,
    SOLUTION_SHOWN,
)
from convscope.tui.course.panel import MAX_STEP_MARKERS, OUTCOME_MARKERS
from convscope.tui.dialogs.base import Dialog, KeyHints, as_next_dialog, draw_box
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text

_COLUMN_WIDTH = 38
_TITLE_INDENT = len("*12. ")


class ContentsEntry(NamedTuple):
    part: str
    title: str
    outcomes: Sequence[str]  # one per step; empty for a practice topic
    open_step: Callable[[int], object]  # takes a step index


class _Line(NamedTuple):
    text: str
    entry_index: int | None  # None for a part's heading
    outcomes: Sequence[str] = ()


class ContentsDialog(Dialog):
    def __init__(
        self, entries: Sequence[ContentsEntry], entry_index: int, step_index: int | None = None
    ) -> None:
        self._entries = entries
        self._select_entry(entry_index)
        if step_index is not None:
            self._step_index = step_index

    def _select_entry(self, index: int) -> None:
        """Select the entry at `index`, and its first unfinished step."""
        self._entry_index = index % len(self._entries)
        outcomes = self._entries[self._entry_index].outcomes
        self._step_index = outcomes.index(OPEN) if OPEN in outcomes else 0

    def handle_key(self, key: str) -> Dialog | None:
        entry = self._entries[self._entry_index]
        if key == "enter":
            return as_next_dialog(entry.open_step(self._step_index))
        if delta := {"down": 1, "j": 1, "up": -1, "k": -1}.get(key):
            self._select_entry(self._entry_index + delta)
        elif delta := {"right": 1, "l": 1, "left": -1, "h": -1}.get(key):
            self._step_index = (self._step_index + delta) % max(len(entry.outcomes), 1)
        elif key in ("tab", "shift+tab"):
            self._select_entry(self._entry_index + len(self._entries) // 2)
        return None if key in ("escape", ",", "q") else self

    def _handle_click(self, index: int) -> Dialog | None:
        if index == self._entry_index:
            return self.handle_key("enter")
        self._select_entry(index)
        return self

    def _list_lines(self) -> list[_Line]:
        """Return the part headings and entries. A long title continues on a second line."""
        lines = []
        for part, members in groupby(enumerate(self._entries), lambda pair: pair[1].part):
            lines.append(_Line(part, None))
            for index, entry in members:
                title = entry.title
                width = _COLUMN_WIDTH - 2 - min(len(entry.outcomes), MAX_STEP_MARKERS)
                first_line = wrap_text(title[_TITLE_INDENT:], width - _TITLE_INDENT)[:1]
                end = _TITLE_INDENT + len("".join(first_line))
                lines.append(_Line(title[:end], index, entry.outcomes))
                if remainder := title[end:].strip():
                    lines.append(_Line(" " * _TITLE_INDENT + remainder, index))
        return lines

    def draw(self, canvas: Canvas) -> None:
        lines = self._list_lines()
        column_count = 2 if canvas.width >= 2 * _COLUMN_WIDTH + 4 else 1
        row_count = -(-len(lines) // column_count)
        content = draw_box(canvas, _("Contents"), column_count * _COLUMN_WIDTH, row_count + 2)
        row_count = max(content.height - 2, 1)
        palette = canvas.palette
        selected_line = [line.entry_index for line in lines].index(self._entry_index)
        visible = get_page_range(selected_line, row_count * column_count, len(lines))
        for slot, line_index in enumerate(visible):
            row = content.get_region(
                slot // row_count * _COLUMN_WIDTH, slot % row_count, _COLUMN_WIDTH - 1, 1
            )
            line = lines[line_index]
            if line.entry_index is None:
                row.draw_line(0, line.text, palette.key)
            else:
                self._draw_entry(row, line.entry_index, line.text, line.outcomes)
        counts = Counter(outcome for entry in self._entries for outcome in entry.outcomes)
        x = content.draw_spans(
            0, row_count, [("* ", palette.key), (_("short path") + "  ", palette.muted)]
        )
        for outcome in (CORRECT, RETRIED, SOLUTION_SHOWN):
            symbol, role = OUTCOME_MARKERS[outcome]
            label = f" {counts[outcome]} {_(OUTCOMES[outcome])}  "
            x = content.draw_spans(
                x, row_count, [(symbol, palette.get_role_style(role)), (label, palette.muted)]
            )
        if len(visible) < len(lines):
            scroll_hint = _("more below") if visible.stop < len(lines) else _("more above")
            content.draw_text(
                content.width - get_text_width(scroll_hint) - 1, row_count, scroll_hint, palette.key
            )
        summary = _("{done} of {count} steps done")
        done_count = counts.total() - counts[OPEN] - counts[INCORRECT]
        content.draw_line(
            row_count + 1, summary.format(done=done_count, count=counts.total()), palette.muted
        )
        if step_count := len(self._entries[self._entry_index].outcomes):
            step_label = _("step {number} of {count}").format(
                number=self._step_index + 1, count=step_count
            )
            content.draw_text(
                content.width - get_text_width(step_label) - 5, row_count + 1, f"< {step_label} >"
            )

    def _draw_entry(self, row: Canvas, index: int, text: str, outcomes: Sequence[str]) -> None:
        palette = row.palette
        is_selected = index == self._entry_index
        style = palette.selection if is_selected else palette.text
        markers = [
            (OUTCOME_MARKERS[outcome][0], palette.get_role_style(OUTCOME_MARKERS[outcome][1]))
            for outcome in outcomes
        ]
        if len(outcomes) > MAX_STEP_MARKERS:
            done_count = len(outcomes) - outcomes.count(OPEN) - outcomes.count(INCORRECT)
            markers = [(f"{done_count}/{len(outcomes)}", palette.muted)]
        x = row.width - sum(len(marker) for marker, _style in markers)
        row.fill(style)
        row.get_region(0, 0, x - 1).draw_line(0, text, style)
        row.draw_spans(
            x,
            0,
            [(marker, style if is_selected else marker_style) for marker, marker_style in markers],
        )
        if is_selected and 0 < len(outcomes) <= MAX_STEP_MARKERS:
            marker_style = palette.cursor if palette.has_color else palette.text
            row.draw_text(x + self._step_index, 0, markers[self._step_index][0], marker_style)
        row.on_click(partial(self._handle_click, index))

    def get_key_hints(self) -> KeyHints:
        keys = [(_("up down"), _("choose")), (_("left right"), _("of a lesson::step"))]
        return [*keys, ("enter", _("open")), ("esc", _("close"))]
