"""Legends for color scales and marks."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact
from convscope.tui.rendering.canvas import SPACE, Canvas, Span, get_text_width
from convscope.tui.rendering.colors import ColorScale, Palette
from convscope.tui.rendering.marks import CHANGED, PADDING, UNUSED
from convscope.tui.rendering.style import UNDERLINE


def draw_legend(canvas: Canvas, scales: Sequence[tuple[str, ColorScale]]) -> None:
    """Draw one line with a labeled color bar for each (name, scale)."""
    if not canvas.is_part_visible("legend"):
        return
    palette = canvas.palette
    end_labels = [
        (
            f"{name} {format_exact(-scale.limit) if scale.colormap == 'signed' else 0} ",
            f" {format_exact(scale.limit)}",
        )
        for name, scale in scales
    ]
    if sum(get_text_width(low + high) + 6 for low, high in end_labels) > canvas.width + 3:
        end_labels = [
            (f"{name} ", high)
            for (name, _scale), (_low, high) in zip(scales, end_labels, strict=True)
        ]
    label_width = sum(get_text_width(low + high) + 3 for low, high in end_labels) - 3
    bar_width = min(max((canvas.width - label_width) // max(len(scales), 1), 3), 15)
    bar_width -= 1 - bar_width % 2  # odd, so that zero has a cell of its own
    x = 0
    for (low, high), (_name, scale) in zip(end_labels, scales, strict=True):
        if x and x + get_text_width(low + high) + bar_width > canvas.width:
            canvas.draw_text(x - 2, 0, "…", palette.muted)
            break
        x = canvas.draw_text(x, 0, low, palette.muted)
        canvas.get_region(x, 0).paste(*_render_color_bar(scale, bar_width, palette))
        x = canvas.draw_text(x + bar_width, 0, high, palette.muted) + 3


@lru_cache(maxsize=64)
def _render_color_bar(scale: ColorScale, width: int, palette: Palette) -> tuple[Array, Array]:
    """Return the (chars, styles) of a color bar, each with shape (1, width)."""
    is_signed = scale.colormap == "signed"
    values = np.linspace(-1 if is_signed else 0, 1, width)[None] * scale.limit
    chars = (
        np.full(values.shape, SPACE) if palette.has_color else palette.map_to_glyphs(values, scale)
    )
    if is_signed:
        chars[0, width // 2] = ord("0")
    return chars, palette.map_values(values, scale)


def get_mark_legend(marks: int, palette: Palette, shows_numbers: bool) -> list[Span]:
    """Return legend spans for those of CHANGED, PADDING and UNUSED that are set in `marks`."""
    if shows_numbers:
        changed_sample = "_", palette.text
    elif palette.has_color:
        changed_sample = "  ", int(palette.get_colormap("changed")[-1])
    else:
        changed_sample = "*", palette.text
    padding_symbol = ":" if shows_numbers or palette.has_color else "'"
    entries = (
        (CHANGED, changed_sample, _("changed")),
        (
            PADDING,
            ("  " if palette.has_fill_colors else padding_symbol, palette.padding),
            _("padding"),
        ),
        (UNUSED, ("  " if palette.has_fill_colors else "x", palette.unused), _("unused")),
    )
    spans: list[Span] = []
    for mark, sample, description in entries:
        if marks & mark:
            spans += [("  ", palette.text), sample, (f" {description}", palette.muted)]
    return spans


def list_mark_samples(palette: Palette) -> list[tuple[Span, str]]:
    """Return a sample and a description of each mark, for the help screen."""
    if palette.has_half_blocks:
        linked_sample = "▌3▐", palette.to_foreground_style(palette.linked)
    else:
        linked_sample = " 3 " if palette.has_color else "[3]", palette.linked
    return [
        ((" 3 " if palette.has_color else ">3<", palette.cursor), _("the cursor")),
        (linked_sample, _("connected to it")),
        ((" 3 ", palette.selected_mark), _("argmax")),
        (("3", palette.text | UNDERLINE), _("just changed")),
        ((" 0 " if palette.has_fill_colors else ": 0", palette.padding), _("padding")),
        ((" 3 " if palette.has_fill_colors else "x 3", palette.unused), _("in no window")),
    ]
