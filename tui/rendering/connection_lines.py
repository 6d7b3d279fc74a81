"""Straight lines from rows on the left to rows on the right."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.plot_area import BRAILLE_BITS
from convscope.tui.rendering.style import get_foreground, pack_rgb

_ASCII_DOTS = np.array(list(map(ord, "'-.")))  # high, middle and low in a character


class ConnectionLine(NamedTuple):
    start_row: int
    end_row: int
    style: int  # only the foreground is used
    is_faint: bool = False


def draw_connection_lines(canvas: Canvas, lines: Sequence[ConnectionLine]) -> None:
    """Draw `lines` in order. In character output, a faint line is only a short stub."""
    palette = canvas.palette
    dot_count = 2 * canvas.width
    lines = [line for line in lines if max(line.start_row, line.end_row) < canvas.height]
    if not dot_count or not lines:
        return
    xs = np.arange(dot_count)
    braille_bits = np.zeros(canvas.chars.shape, np.intp)
    for line in lines:
        if line.is_faint:
            canvas.draw_text(max(canvas.width - 3, 0), line.end_row, "───", line.style)
    for line in (line for line in lines if not line.is_faint):
        ys = line.start_row + 0.5 + (line.end_row - line.start_row) * xs / (dot_count - 1)
        cells = ys.astype(int), xs // 2
        if palette.has_quadrants:
            np.bitwise_or.at(braille_bits, cells, BRAILLE_BITS[(ys % 1 * 4).astype(int), xs % 2])
            canvas.chars[cells] = ord("\N{BRAILLE PATTERN BLANK}") + braille_bits[cells]
        else:
            canvas.chars[cells] = _ASCII_DOTS[(ys % 1 * 3).astype(int)]
        canvas.styles[cells] = line.style
    if palette.has_color:
        canvas.add_bitmap(partial(_render_bitmap, tuple(lines), canvas.chars.shape, palette), 1)


@lru_cache(maxsize=2)
def _render_bitmap(
    lines: Sequence[ConnectionLine],
    shape: Sequence[int],
    palette: Palette,
    cell_width: int,
    cell_height: int,
) -> Array:
    from PIL import Image, ImageDraw

    def to_hex(color: int) -> str:
        return f"#{int(palette.get_background_rgb(color)):06x}"

    image = Image.new("RGB", (shape[1] * cell_width, shape[0] * cell_height), to_hex(palette.text))
    image_draw = ImageDraw.Draw(image)
    for start, end, style, is_faint in lines:
        endpoints = 0, (start + 0.5) * cell_height, image.width, (end + 0.5) * cell_height
        image_draw.line(
            endpoints, to_hex(get_foreground(style)), 1 if is_faint else max(cell_width // 4, 2)
        )
    return pack_rgb(np.asarray(image))
