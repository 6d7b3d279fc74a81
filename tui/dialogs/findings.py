"""The dialog that runs `check` in the background, lists its findings and applies a fix."""

import time
from collections.abc import Callable
from functools import partial

from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.diagnostics.report import CheckReport, Finding, Fix
from convscope.tui.dialogs.base import Dialog, KeyHints, draw_box
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width, wrap_text

_MAX_WIDTH = 96
_MAX_LIST_HEIGHT = 5
_TICK_SECONDS = 0.02
_SELECTION_STEPS = {"down": 1, "up": -1, "tab": 1, "shift+tab": -1}
_FIX_KEY = "f"


class FindingsDialog(Dialog):
    def __init__(
        self,
        task: Task[CheckReport],
        on_open: Callable[[Finding], object],
        on_fix: Callable[[Fix], object],
    ) -> None:
        self._task = task
        self._on_open = on_open
        self._on_fix = on_fix
        self._selected_index = 0
        self._start_time = time.monotonic()
        self.tick_interval = 0

    def tick(self) -> Dialog | None:
        self._task.advance(_TICK_SECONDS)
        if self._task.error:
            raise self._task.error
        if self._task.is_done:
            self.tick_interval = None
        return self

    @property
    def _findings(self) -> list[Finding]:
        return self._task.result.findings if self._task.is_done else []

    @property
    def _selected_finding(self) -> Finding | None:
        return self._findings[self._selected_index] if self._findings else None

    def handle_key(self, key: str) -> Dialog | None:
        finding = self._selected_finding
        if key in ("escape", "q") or (key == "enter" and self._task.is_done and not finding):
            self._task.cancel()
            return None
        if finding is None:
            return self
        if key == "enter":
            self._on_open(finding)
            return None
        if key == _FIX_KEY and finding.fix:
            self._on_fix(finding.fix)
            return None
        index = self._selected_index + _SELECTION_STEPS.get(key, 0)
        return self._select_finding(min(max(index, 0), len(self._findings) - 1))

    def _select_finding(self, index: int) -> Dialog:
        self._selected_index = index
        return self

    def draw(self, canvas: Canvas) -> None:
        if not self._task.is_done:
            text = _("Testing hypotheses... {seconds:.0f} s")
            content = draw_box(canvas, _("Findings"), 40, 1)
            content.draw_text(0, 0, text.format(seconds=time.monotonic() - self._start_time))
            return
        width = min(_MAX_WIDTH, canvas.width - 6)
        list_height = min(len(self._findings), _MAX_LIST_HEIGHT)
        top = list_height + bool(list_height)
        # The box fits the longest finding, so that it stays in position as the selection moves.
        line_count = max(
            len(self._wrap_details(canvas, finding, width))
            for finding in (self._selected_finding, *self._findings)
        )
        content = draw_box(canvas, self._format_title(), width, top + line_count)
        self._draw_list(content.get_region(0, 0, height=list_height))
        lines = self._wrap_details(canvas, self._selected_finding, width)
        for y, (text, style) in enumerate(lines[: max(content.height - top, 0)], top):
            content.draw_text(0, y, text, style)

    def _format_title(self) -> str:
        if len(self._findings) <= _MAX_LIST_HEIGHT:
            return _("Findings")
        return f"{_('Findings')} {self._selected_index + 1}/{len(self._findings)}"

    def _wrap_details(self, canvas: Canvas, finding: Finding | None, width: int) -> list[Span]:
        """Return the lines under the list: the finding, its fix, and what was checked."""
        palette = canvas.palette
        paragraphs: list[Span] = [(finding.text if finding else _("No findings."), palette.text)]
        if finding and finding.fix:
            text = _("Press {key} to {fix}.").format(key=_FIX_KEY, fix=finding.fix.description)
            paragraphs.append((text, palette.key))
        paragraphs.append((" ", palette.text))
        paragraphs += ((line, palette.muted) for line in self._task.result.describe())
        return [
            (line, style) for text, style in paragraphs for line in wrap_text(text, width) or [""]
        ]

    def _draw_list(self, canvas: Canvas) -> None:
        palette = canvas.palette
        start = max(self._selected_index - canvas.height + 1, 0)
        severity_width = max(get_text_width(_("error")), get_text_width(_("warning")))
        for y, finding in enumerate(self._findings[start : start + canvas.height]):
            is_selected = start + y == self._selected_index
            style = palette.selection if is_selected else palette.text
            severity_style = palette.error if finding.is_severe else palette.muted
            row = canvas.get_region(0, y, height=1)
            row.fill(style)
            row.draw_text(
                1, 0, finding.describe_severity(), style if is_selected else severity_style
            )
            title = f"{finding.kind:22}{finding.text.partition(':')[0]}"
            row.get_region(severity_width + 3, 0).draw_line(0, title, style)
            row.on_click(partial(self._select_finding, start + y))

    def get_key_hints(self) -> KeyHints:
        finding = self._selected_finding
        if finding is None:
            return [("esc", _("close") if self._task.is_done else _("cancel"))]
        hints = [(_("up down"), _("choose"))] if len(self._findings) > 1 else []
        if finding.fix:
            hints.append((_FIX_KEY, _("apply the fix")))
        return [*hints, ("enter", _("go to the layer")), ("esc", _("close"))]
