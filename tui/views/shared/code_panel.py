"""The panel that shows the network as PyTorch code, beside or below any view."""

import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache

from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.module import (
    CodeLine,
    format_torch_imports,
    generate_module,
)
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.style import BOLD

_SIDE_WIDTHS = range(72, 101)
_MIN_VIEW_WIDTH = 79  # beside the panel
_MIN_VIEW_HEIGHT = 11  # above the panel
_MIN_HEIGHT = 8
_MIN_HEIGHT_WITH_MENU = 4
_GUTTER_WIDTH = 2
# Each group is named after the palette's style for it.
_TOKEN_PATTERN = re.compile(
    r'(?P<muted>#.*|""".*)|(?P<key>\b(?:class|def|del|else|for|from|if|import|in|as|return)\b)'
    r'|(?P<strong>\b(?:nn|F|torch)\.\w+)|(?P<success>"[^"]*"|\b(?:True|False|None|\d[\d.e-]*)\b)'
    r"|\w+|\s+|."
)


@lru_cache(maxsize=2)
def _generate_lines(network: Network, preprocessing: Preprocessing) -> tuple[CodeLine, ...]:
    lines = generate_module(network, preprocessing)
    imports = format_torch_imports("\n".join(line.text for line in lines))
    return (*map(CodeLine, f"{imports}\n".split("\n")), *lines)


def format_code(scene: Scene) -> str:
    """Return the text of the panel, which runs as it is and defines `Net`."""
    return "".join(f"{line.text}\n" for line in _generate_lines(scene.network, scene.preprocessing))


def _wrap_line(line: CodeLine, width: int) -> Iterator[CodeLine]:
    """Yield the rows of `line`. A comment that does not fit is left to be cut off."""
    code = line.text.partition("  # ")[0]
    if len(code) <= width or code.lstrip().startswith('"""'):
        yield line
        return
    indent = " " * (len(code) - len(code.lstrip()) + 4)
    for text in textwrap.wrap(code, width, subsequent_indent=indent, max_lines=8):
        yield CodeLine(text, line.layer_index)


def _highlight_syntax(text: str, palette: Palette) -> list[Span]:
    styles = {
        "muted": palette.muted,
        "key": palette.key,
        "strong": palette.strong,
        "success": palette.success,
    }
    return [
        (match[0], styles.get(match.lastgroup or "", palette.text))
        for match in _TOKEN_PATTERN.finditer(text)
    ]


class CodePanel:
    """It scrolls to the current layer whenever that layer, the code or the panel's size changes."""

    def __init__(self) -> None:
        self._rows: list[CodeLine] = []
        self._layout_key: object = None
        self._layer_index = 0
        self._first_row = 0
        self._page_size = 1
        self._is_beside_view = False

    def split_canvas(self, canvas: Canvas, menu_rows: int) -> tuple[Canvas | None, Canvas]:
        """Return the regions of the view, or None if it has no room, and of the panel.

        The view draws an open menu, so it gets up to `menu_rows` more rows.
        """
        width = min(canvas.width - _MIN_VIEW_WIDTH, max(canvas.width * 9 // 20, _SIDE_WIDTHS[0]))
        self._is_beside_view = width >= _SIDE_WIDTHS[0]
        if self._is_beside_view:
            x = canvas.width - min(width, _SIDE_WIDTHS[-1])
            return canvas.get_region(0, 0, x), canvas.get_region(x, 0)
        if canvas.height < _MIN_VIEW_HEIGHT + _MIN_HEIGHT:
            return None, canvas
        y = max(canvas.height // 2, _MIN_VIEW_HEIGHT + menu_rows)
        y = min(y, canvas.height - _MIN_HEIGHT_WITH_MENU)
        return canvas.get_region(0, 0, height=y), canvas.get_region(0, y)

    def update(self, scene: Scene, layer_index: int, width: int, height: int) -> None:
        """Lay out the code of `scene` for a panel of `width` x `height` cells."""
        lines = _generate_lines(scene.network, scene.preprocessing)
        layout_key = (lines, layer_index, width, height)
        if layout_key == self._layout_key:
            return
        self._layout_key = layout_key
        self._layer_index = layer_index
        self._page_size = max(height - 1, 1)
        text_width = max(width - _GUTTER_WIDTH - 1 - self._is_beside_view, 24)
        self._rows = [row for line in lines for row in _wrap_line(line, text_width)]
        indices = [index for index, row in enumerate(self._rows) if self._is_current(row)] or [0]
        # Show both the layer's definition and its call if they fit, and otherwise the definition.
        last_index = indices[-1] if indices[-1] - indices[0] < self._page_size else indices[0]
        self._scroll_to((indices[0] + last_index + 1 - self._page_size) // 2)

    def scroll(self, direction: int) -> None:
        """Scroll by most of a page: down if `direction` is 1, and up if it is -1."""
        self._scroll_to(self._first_row + direction * max(self._page_size - 2, 1))

    def _scroll_to(self, row: int) -> None:
        self._first_row = max(min(row, len(self._rows) - self._page_size), 0)

    def _is_current(self, row: CodeLine) -> bool:
        return row.layer_index == self._layer_index and bool(row.text)

    def render(self, canvas: Canvas) -> None:
        palette = canvas.palette
        canvas.fill(palette.text)
        if self._is_beside_view:
            canvas.get_region(0, 0, 1).fill(palette.border, "│")
            canvas = canvas.get_region(1, 0)
        canvas = canvas.get_region(0, 0, canvas.width - 1)
        rows = self._rows[self._first_row : self._first_row + self._page_size]
        canvas.get_region(0, 0, height=1).fill(palette.border, "─")
        canvas.draw_text(2, 0, " PyTorch ", palette.strong)
        if len(rows) < len(self._rows):
            position = _("lines {first}-{last} of {count}").format(
                first=self._first_row + 1, last=self._first_row + len(rows), count=len(self._rows)
            )
            x = canvas.width - get_text_width(position) - 4
            canvas.draw_text(max(x, 12), 0, f" {position} ", palette.muted)
        for y, row in enumerate(rows, 1):
            if self._is_current(row):
                canvas.get_region(0, y, height=1).fill(palette.selection)
                canvas.draw_text(0, y, f"> {row.text}", palette.selection | BOLD)
            else:
                canvas.draw_spans(_GUTTER_WIDTH, y, _highlight_syntax(row.text, palette))
