"""A 2-D buffer of terminal cells, stored as one array of code points and one of styles."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, chop_cells

from convscope.engine.core.arrays import Array
from convscope.engine.core.text import sanitize_text
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.style import COVERED_BY_BITMAP

SPACE = ord(" ")
WIDE_CONTINUATION = 0  # the cell to the right of a wide character
_LAST_DRAWING_CHARACTER = 0x25FF  # the end of the box, block and geometric shape ranges
_ASCII_FALLBACKS = str.maketrans("─│╭╮╰╯┴┬├┤┼≈·…█●◐◇○→", "-|+++++++++~.~##+o.>")

# Chinese has no spaces, so a line may break after any character, except next to its punctuation.
_CJK_RANGES = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uff60"
_WORD_PATTERN = re.compile(
    f"( ?)([（「『“《]*(?:[{_CJK_RANGES}]|[^ {_CJK_RANGES}]+)[，。、；：？！）」』”》]*)"
)

Span = tuple[str, int]  # text and its style


class MouseEvent(NamedTuple):
    """A mouse press or drag, in coordinates relative to the region that handles it."""

    x: int
    y: int
    is_drag: bool = False
    is_right_button: bool = False


class ClickRegion(NamedTuple):
    x: int
    y: int
    width: int
    height: int
    handler: Callable[[MouseEvent], object]

    def contains(self, event: MouseEvent) -> bool:
        return 0 <= event.x - self.x < self.width and 0 <= event.y - self.y < self.height


class BitmapRegion(NamedTuple):
    """A bitmap that covers a rectangle of cells, for outputs that support graphics."""

    x: int
    y: int
    width: int
    height: int
    render: Callable[[int, int], Array]  # (cell width, cell height) -> 0xRRGGBB pixels
    min_cell_width: int  # the cell width in pixels at which every element gets a pixel


@dataclass
class CanvasMetadata:
    """State that a canvas shares with all of its regions, besides characters and styles."""

    click_regions: list[ClickRegion] = field(default_factory=list)
    bitmaps: list[BitmapRegion] = field(default_factory=list)
    hidden_parts: Container[str] = ()  # screen part names, or "cursor" for a figure
    has_merged_marks: bool = False  # downsampling removed a gap between marks


@lru_cache(maxsize=2048)
def _encode_cells(text: str, ascii_only: bool) -> Array:
    """Return one code point per terminal cell of `text`."""
    text = sanitize_text(
        text.replace(" · ", " | ").translate(_ASCII_FALLBACKS) if ascii_only else text
    )
    if not text.isascii():
        cells = []
        for character in unicodedata.normalize("NFC", text):
            width = cell_len(character)
            cells.append(character + chr(WIDE_CONTINUATION) * (width - 1) if width else "")
        text = "".join(cells)
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def get_text_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    return len(_encode_cells(text, False))


def truncate_text(text: str, width: int) -> str:
    """Return `text` cut to `width` cells, ending in … if it was too long."""
    if get_text_width(text) <= width:
        return text
    return chop_cells(sanitize_text(text), max(width - 1, 2))[0] + "…" if width > 1 else ""


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap `text` to lines of `width` cells, at spaces and between CJK characters.

    A word is split only if it is longer than a line.
    """
    lines = [""]
    for space, word in _WORD_PATTERN.findall(sanitize_text(text)):
        for fragment in chop_cells(word, max(width, 2)) if 2 * len(word) > width else [word]:
            if lines[-1] and cell_len(lines[-1]) + len(space) + cell_len(fragment) > width:
                lines.append("")
            lines[-1] += space + fragment if lines[-1] else fragment
    return lines


class Canvas:
    """A drawing surface that clips to its bounds. `chars` and `styles` are (height, width)."""

    def __init__(
        self,
        chars: Array,
        styles: Array,
        palette: Palette,
        metadata: CanvasMetadata,
        origin: tuple[int, int] = (0, 0),
    ) -> None:
        self.chars = chars
        self.styles = styles
        self.palette = palette
        self.metadata = metadata
        self._origin = origin
        self.height: int = chars.shape[0]
        self.width: int = chars.shape[1]

    @classmethod
    def create_blank(cls, width: int, height: int, palette: Palette) -> Canvas:
        chars = np.full((height, width), SPACE, np.uint32)
        return cls(
            chars, np.full((height, width), palette.text, np.int64), palette, CanvasMetadata()
        )

    def is_part_visible(self, part_name: str) -> bool:
        return part_name not in self.metadata.hidden_parts

    def copy(self) -> Canvas:
        return Canvas(self.chars.copy(), self.styles.copy(), self.palette, CanvasMetadata())

    def get_region(
        self, x: int, y: int, width: int | None = None, height: int | None = None
    ) -> Canvas:
        """Return a canvas for a rectangle of this one, sharing its arrays.

        Without `width` or `height`, it extends to the right or bottom edge.
        """
        x, y = max(x, 0), max(y, 0)
        rows = slice(y, None if height is None else y + max(height, 0))
        columns = slice(x, None if width is None else x + max(width, 0))
        origin = (self._origin[0] + x, self._origin[1] + y)
        chars = self.chars[rows, columns]
        styles = self.styles[rows, columns]
        return Canvas(chars, styles, self.palette, self.metadata, origin)

    def fill(self, style: int, character: str = " ") -> None:
        self.chars[...] = _encode_cells(character, self.palette.is_ascii_only)[0]
        self.styles[...] = style

    def draw_text(self, x: int, y: int, text: str, style: int | None = None) -> int:
        """Draw `text` at (x, y) on one line, and return the column after it."""
        code_points = _encode_cells(text, self.palette.is_ascii_only)
        if 0 <= y < self.height and 0 <= x < self.width:
            end = min(x + len(code_points), self.width)
            self.chars[y, x:end] = code_points[: end - x]
            self.styles[y, x:end] = self.palette.text if style is None else style
        return x + len(code_points)

    def draw_spans(self, x: int, y: int, spans: Iterable[Span]) -> int:
        """Draw (text, style) spans from (x, y), and return the column after them."""
        for text, style in spans:
            x = self.draw_text(x, y, text, style)
        return x

    def draw_line(self, y: int, text: str, style: int | None = None) -> int:
        """Draw `text` in row `y`, truncated with … if necessary. Return the column after it."""
        return self.draw_text(0, y, truncate_text(text, self.width), style)

    def draw_paragraph(self, y: int, text: str, style: int | None = None) -> int:
        """Draw wrapped `text` from row `y`, and return the row after it."""
        lines = wrap_text(text, self.width)
        for offset, line in enumerate(lines):
            self.draw_text(0, y + offset, line, style)
        return y + len(lines)

    def paste(self, chars: Array, styles: Array) -> None:
        """Copy 2-D `chars` and `styles` to the top left corner, clipped to the canvas."""
        height = min(self.height, chars.shape[0])
        width = min(self.width, chars.shape[1])
        self.chars[:height, :width] = chars[:height, :width]
        self.styles[:height, :width] = styles[:height, :width]

    def add_bitmap(self, render: Callable[[int, int], Array], min_cell_width: int) -> None:
        """Cover the canvas with a bitmap. Drawing on a cell afterward uncovers that cell."""
        if not self.styles.size:
            return
        self.styles |= COVERED_BY_BITMAP
        self.metadata.bitmaps.append(
            BitmapRegion(*self._origin, self.width, self.height, render, min_cell_width)
        )

    def on_mouse(self, handler: Callable[[MouseEvent], object]) -> None:
        self.metadata.click_regions.append(
            ClickRegion(*self._origin, self.width, self.height, handler)
        )

    def on_click(self, handler: Callable[[], object]) -> None:
        self.on_mouse(lambda event: None if event.is_drag else handler())

    def clear_split_wide_characters(self) -> None:
        """Replace each partly overwritten wide character with a space."""
        is_wide = self.chars > _LAST_DRAWING_CHARACTER
        is_continuation = self.chars == WIDE_CONTINUATION
        if not (is_wide.any() or is_continuation.any()):
            return
        code_points, indices = np.unique(self.chars, return_inverse=True)
        widths = np.array([cell_len(chr(code_point)) for code_point in code_points.tolist()])
        starts_pair = widths[indices] == 2
        is_split = (is_wide & starts_pair) | is_continuation
        is_intact = starts_pair[:, :-1] & is_continuation[:, 1:]
        is_split[:, :-1] &= ~is_intact
        is_split[:, 1:] &= ~is_intact
        self.chars[is_split] = SPACE

    def to_lines(self) -> list[str]:
        return [decode_cells(row) for row in self.chars]


def decode_cells(code_points: Array) -> str:
    return code_points.tobytes().decode("utf-32-le").replace(chr(WIDE_CONTINUATION), "")
