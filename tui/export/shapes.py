"""Convert a canvas to rectangles and text runs in cell units, for all image formats."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from convscope.tui.rendering import ansi, style
from convscope.tui.rendering.canvas import SPACE, BitmapRegion, Canvas, get_text_width
from convscope.tui.rendering.colors import XTERM_RGB

if TYPE_CHECKING:
    from PIL import Image

CELL_WIDTH, CELL_HEIGHT = 10, 20

_LEFT, _RIGHT = (0, 0.475, 0.55, 0.525), (0.45, 0.475, 1, 0.525)
_UP, _DOWN = (0.45, 0, 0.55, 0.525), (0.45, 0.475, 0.55, 1)
# Characters drawn as (left, top, right, bottom) rectangles, because font glyphs can leave gaps.
_GLYPH_RECTANGLES: dict[str, list[tuple[float, float, float, float]]] = {
    "▀": [(0, 0, 1, 0.5)],
    **{block: [(0, 1 - eighths / 8, 1, 1)] for eighths, block in enumerate("▁▂▃▄▅▆▇", 1)},
    "█": [(0, 0.1, 1, 0.9)],
    "·": [(0.4, 0.45, 0.6, 0.55)],
    "─": [_LEFT, _RIGHT],
    "│": [_UP, _DOWN],
    "╭": [_RIGHT, _DOWN],
    "╮": [_LEFT, _DOWN],
    "╰": [_RIGHT, _UP],
    "╯": [_LEFT, _UP],
    "┴": [_LEFT, _RIGHT, _UP],
    "┬": [_LEFT, _RIGHT, _DOWN],
    "├": [_RIGHT, _UP, _DOWN],
    "┤": [_LEFT, _UP, _DOWN],
    "┼": [_LEFT, _RIGHT, _UP, _DOWN],
}
# Braille, used for connection lines: the (column, row) of the dot for each bit of a character.
_BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
_GLYPH_RECTANGLES |= {
    chr(0x2800 + bits): [
        (x / 2 + 0.1, y / 4 + 0.05, x / 2 + 0.4, y / 4 + 0.2)
        for bit, (x, y) in enumerate(_BRAILLE_DOTS)
        if bits >> bit & 1
    ]
    for bits in range(256)
}
_SHAPE_GLYPHS = "".join(_GLYPH_RECTANGLES)
_TOKEN_PATTERN = re.compile(rf"[{_SHAPE_GLYPHS}]|[^ {_SHAPE_GLYPHS}]+(?: [^ {_SHAPE_GLYPHS}]+)*")


class BoxShape(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    color: str


class TextShape(NamedTuple):
    x: int
    y: int
    cell_count: int
    text: str
    color: str
    is_bold: bool


def to_hex_color(color: int) -> str:
    is_true_color = color >= style.TRUE_COLOR
    return (
        "#"
        + bytes(style.split_rgb(color) if is_true_color else XTERM_RGB[color - 1].tolist()).hex()
    )


def get_background_color(canvas: Canvas) -> str:
    return to_hex_color(canvas.palette.text & style.BACKGROUND_MASK)


def iter_shapes(canvas: Canvas) -> Iterator[BoxShape | TextShape]:
    """Yield the canvas's shapes from back to front, except in cells covered by bitmaps."""
    default_background = get_background_color(canvas)
    is_covered = canvas.styles & style.COVERED_BY_BITMAP > 0
    canvas = canvas.copy()
    canvas.chars[is_covered] = SPACE
    canvas.styles[is_covered] = canvas.palette.text
    for y in range(canvas.height):
        x = 0
        text_shapes = []
        for text, run_style in ansi.iter_style_runs(canvas, y):
            foreground = to_hex_color(style.get_foreground(run_style))
            background = to_hex_color(run_style & style.BACKGROUND_MASK)
            width = get_text_width(text)
            if background != default_background:
                yield BoxShape(x, y, x + width, y + 1, background)
            if run_style & style.UNDERLINE:
                yield BoxShape(x, y + 0.9, x + width, y + 0.95, foreground)
            for token in _TOKEN_PATTERN.finditer(text):
                token_x = x + get_text_width(text[: token.start()])
                for left, top, right, bottom in _GLYPH_RECTANGLES.get(token[0], ()):
                    yield BoxShape(token_x + left, y + top, token_x + right, y + bottom, foreground)
                if token[0] not in _GLYPH_RECTANGLES:
                    text_shapes.append(
                        TextShape(
                            token_x,
                            y,
                            get_text_width(token[0]),
                            token[0],
                            foreground,
                            bool(run_style & style.BOLD),
                        )
                    )
            x += width
        yield from text_shapes


def render_bitmap(bitmap: BitmapRegion, scale: int) -> Image.Image:
    """Render `bitmap` as an RGB image, with the cell size multiplied by `scale`."""
    from PIL import Image

    cell_width, cell_height = CELL_WIDTH * scale, CELL_HEIGHT * scale
    pixels = bitmap.render(cell_width, cell_height)[
        : bitmap.height * cell_height, : bitmap.width * cell_width
    ]
    return Image.fromarray(style.unpack_rgb(pixels))


def get_required_scale(canvas: Canvas, min_scale: int) -> int:
    """Return the scale, at least `min_scale`, that gives every grid element a pixel."""
    return max(
        [
            min_scale,
            *(-(-bitmap.min_cell_width // CELL_WIDTH) for bitmap in canvas.metadata.bitmaps),
        ]
    )
