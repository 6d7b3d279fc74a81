"""Render grid elements to characters and styles, either as numbers or as pixels."""

from functools import lru_cache
from math import isfinite, isnan
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.number_format import APPROXIMATE_ZERO, format_column
from convscope.tui.rendering.canvas import SPACE
from convscope.tui.rendering.colors import ColorScale, Palette
from convscope.tui.rendering.marks import CHANGED, CURSOR, HIDDEN, LINKED, PADDING, SELECTED, UNUSED
from convscope.tui.rendering.style import (
    BACKGROUND_MASK,
    BOLD,
    FOREGROUND_SHIFT,
    REVERSE,
    UNDERLINE,
)
from convscope.tui.rendering.zoom import Zoom

UPPER_HALF, LOWER_HALF, LEFT_HALF, RIGHT_HALF = map(ord, "▀▄▌▐")


class VisibleCells(NamedTuple):
    """The visible part of a grid. `values`, `styles` and `marks` are (rows, columns)."""

    values: Array
    styles: Array
    marks: Array
    present_marks: int  # bitwise OR of `marks`
    zoom: Zoom
    palette: Palette


def _align_label(value: float, text: str, width: int, label_width: int) -> str:
    """Return `text`, the label of `value`, padded to exactly `width` characters."""
    if not isfinite(value):
        if value > 0 or isnan(value):
            text = ""
        elif width > 4:
            text = "-inf"
        else:
            text = "-oo" if width > 3 else "-"
        return text.center(width) if width > 5 else text.rjust(width)
    # A single margin character goes on the left.
    text = text.rjust(label_width)
    return text.ljust(min((width + len(text) + 1) // 2, width - 1)).rjust(width)


@lru_cache(maxsize=8192)
def _format_integer_label(value: float, width: int, digit_count: int) -> bytes:
    """Return the label of `value`, or nothing unless it is an integer of `digit_count` digits."""
    if not float(value).is_integer() or len(text := str(int(value))) > digit_count:
        return b""
    return _align_label(value, text, width, max(digit_count, min(width - 1, 2))).encode()


def _format_labels(
    values: list[float], width: int, digit_count: int, noise_threshold: float
) -> bytes:
    """Return the labels of `values`, in one number format and `width` characters each."""
    if noise_threshold < 1:  # fast path: integers that fit need no shared format
        labels = b"".join([_format_integer_label(value, width, digit_count) for value in values])
        if len(labels) == width * len(values):
            return labels
    numbers = [0 if abs(value) <= noise_threshold else value for value in values]
    max_length = max(digit_count, min(width - 2, 7))  # a wide cell fits more digits
    texts = format_column(numbers, max_length, is_grid=True)
    finite_lengths = map(len, set(texts) - {"nan", "inf", "-inf"})
    label_width = max(digit_count, min(width - 1, 2), *finite_lengths)
    return "".join(
        [
            _align_label(
                value, text if number or not value else APPROXIMATE_ZERO, width, label_width
            )
            for value, number, text in zip(values, numbers, texts, strict=True)
        ]
    ).encode()


def render_numbers(
    cells: VisibleCells, digit_count: int, typed_text: str, noise_threshold: float
) -> tuple[Array, Array]:
    """Render each element as a numeric label, and return (chars, styles) in terminal cells.

    `typed_text` replaces the label under the cursor. Nonzero values up to `noise_threshold` in
    magnitude are written as ~0.
    """
    values, element_styles, marks, present_marks, zoom, palette = cells
    rows, columns = values.shape
    width = zoom.get_cell_width(digit_count)
    height = zoom.height // 2
    # Indexed [row, line within the cell, column, character within the cell]. The extra column holds
    # the right edge of an outline.
    chars = np.full((rows, height, columns + 1, width), SPACE, np.uint32)
    styles = np.full(chars.shape, palette.text, np.int64)
    styles[:, :, :-1] = element_styles[:, None, :, None]
    middle_line = (height - 1) // 2
    labels = chars[:, middle_line, :-1]
    label_styles = styles[:, middle_line, :-1]
    cell_styles = styles.transpose(0, 2, 1, 3)[:, :-1]
    text = _format_labels(values.ravel().tolist(), width, digit_count, noise_threshold)
    labels[...] = np.frombuffer(text, np.uint8).reshape(labels.shape)

    for mark, symbol in ((PADDING, ":"), (UNUSED, "x")):
        if present_marks & mark and not palette.has_fill_colors:
            labels[marks & mark > 0, 0] = ord(symbol)
    if present_marks & HIDDEN:
        labels[marks & HIDDEN > 0] = list(".".center(width).encode())
    if present_marks & SELECTED:
        cell_styles[marks & SELECTED > 0] = palette.selected_mark
    if present_marks & CURSOR and typed_text:
        labels[marks & CURSOR > 0] = list(
            f"{typed_text}_"[min(2 - width, -2) :].center(width).encode("ascii", "replace")
        )
    if present_marks & CURSOR and height < 3:
        cell_styles[marks & CURSOR > 0] = palette.cursor
    if present_marks & CHANGED:
        is_changed = (marks & (CHANGED | HIDDEN) == CHANGED)[..., None] & (labels != SPACE)
        label_styles[is_changed] |= UNDERLINE | (BOLD if height > 1 else 0)
    for mark, brackets, style in ((LINKED, "[]", palette.linked), (CURSOR, "><", palette.cursor)):
        is_filled = mark == CURSOR and palette.has_color and height < 3
        if present_marks & mark and not is_filled:
            _draw_outline(
                chars,
                styles,
                marks & mark > 0,
                brackets,
                style,
                width >= max(digit_count, 2) + 2,
                palette,
            )
    shape = (rows * height, -1)
    end = columns * width + 1
    return chars.reshape(shape)[:, :end], styles.reshape(shape)[:, :end]


def _draw_outline(
    chars: Array,
    styles: Array,
    mask: Array,
    brackets: str,
    style: int,
    has_right_margin: bool,
    palette: Palette,
) -> None:
    """Outline the cells in `mask`, in place: with colored bars, or in monochrome with `brackets`.

    Without `has_right_margin`, the right edge uses the left margin of the next cell.
    """
    top, bottom, left, right = _find_edges(mask.tobytes(), mask.shape)
    foreground = (style & BACKGROUND_MASK) << FOREGROUND_SHIFT
    has_box = chars.shape[1] >= 3 and palette.has_half_blocks
    if has_box:
        for line, block, (rows, columns) in ((0, UPPER_HALF, top), (-1, LOWER_HALF, bottom)):
            chars[rows, line, columns] = block
            styles[rows, line, columns] = styles[rows, line, columns] & BACKGROUND_MASK | foreground
    for bracket, bar, (rows, columns), char_index in (
        (brackets[0], LEFT_HALF, left, 0),
        (brackets[1], RIGHT_HALF, right, -1)
        if has_right_margin
        else (brackets[1], LEFT_HALF, (right[0], right[1] + 1), 0),
    ):
        edge = rows, slice(None), columns, char_index
        if palette.has_half_blocks and not has_box:
            chars[edge] = bar
            styles[edge] = styles[edge] & BACKGROUND_MASK | foreground
        else:
            chars[edge] = SPACE if palette.has_color else ord(bracket)
            styles[edge] = style


@lru_cache(maxsize=32)  # an edit leaves every outline where it was
def _find_edges(mask_bytes: bytes, shape: Shape) -> list[tuple[Array, ...]]:
    """Return the (rows, columns) of the cells on a mask's top, bottom, left and right edges."""
    mask = np.frombuffer(mask_bytes, bool).reshape(shape)
    padded = np.zeros((shape[0] + 2, shape[1] + 2), bool)
    padded[1:-1, 1:-1] = mask
    neighbors = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return [np.nonzero(mask > neighbor) for neighbor in neighbors]


def render_pixels(cells: VisibleCells, scale: ColorScale) -> tuple[Array, Array]:
    """Render each element as a color block, and return (chars, styles) in terminal cells.

    The result includes a right margin of one column. The styles in `cells` are modified in place.
    """
    values, element_styles, marks, present_marks, zoom, palette = cells
    for mark, ramp, attribute in ((CHANGED, "changed", UNDERLINE), (LINKED, "linked", REVERSE)):
        is_tinted = marks & mark > 0
        # If most visible elements changed, a tint would only hide their values.
        if present_marks & mark and (
            mark == LINKED or 2 * is_tinted.sum() < np.count_nonzero(values)
        ):
            element_styles[is_tinted] = palette.map_values(
                abs(values[is_tinted]), ColorScale(scale.limit, ramp)
            )
            element_styles[is_tinted] |= 0 if palette.has_color else attribute
    if present_marks & SELECTED:
        element_styles[marks & SELECTED > 0] = (
            palette.get_colormap("linked")[-1] if palette.has_color else palette.selected_mark
        )
    element_styles[marks & CURSOR > 0] = palette.cursor

    def split_half_rows(array: Array, fill_value: int | float) -> tuple[Array, Array]:
        pixels = array.repeat(zoom.height, axis=0).repeat(zoom.width, axis=1)
        if len(pixels) % 2:
            pixels = np.concatenate(
                [pixels, np.full((1, pixels.shape[1]), fill_value, pixels.dtype)]
            )
        return pixels[0::2], pixels[1::2]

    upper_styles, lower_styles = split_half_rows(element_styles, palette.text)
    upper_marks, lower_marks = split_half_rows(marks, 0)
    combined_marks = upper_marks | lower_marks
    if palette.has_half_blocks:
        chars = np.where(upper_styles == lower_styles, SPACE, UPPER_HALF)
        styles = (
            upper_styles & BACKGROUND_MASK
        ) << FOREGROUND_SHIFT | lower_styles & BACKGROUND_MASK
    else:
        # Without half blocks, a character shows one of its two pixels. The priority is: the marked
        # one, a gap between tiles, the larger magnitude.
        visible_values = np.where(np.isfinite(values) & (marks & HIDDEN == 0), values, 0)
        upper_values, lower_values = split_half_rows(visible_values, 0)
        is_upper_gap, is_lower_gap = split_half_rows(
            np.asarray(np.isnan(values).all(axis=1))[:, None], 0
        )
        is_gap = is_upper_gap[:, :1] | is_lower_gap[:, :1]
        priority_marks = CURSOR | LINKED | SELECTED
        uses_lower = np.where(
            combined_marks & np.where(is_gap, CURSOR, priority_marks),
            (lower_marks & CURSOR > 0) | (upper_marks & priority_marks == 0),
            np.where(is_gap, is_lower_gap[:, :1], abs(lower_values) > abs(upper_values)),
        )
        styles = np.where(uses_lower, lower_styles, upper_styles)
        chars = np.full(styles.shape, SPACE)
        if not palette.has_color:
            chars = palette.map_to_glyphs(np.where(uses_lower, lower_values, upper_values), scale)
            chars[(upper_marks & lower_marks & UNUSED > 0) & (combined_marks & LINKED == 0)] = ord(
                "x"
            )
            chars[upper_marks & lower_marks & PADDING > 0] = ord("'")
            chars[combined_marks & CURSOR > 0] = ord("@")
    margin = np.full(len(chars), SPACE)
    margin_styles = np.full(len(chars), palette.text)
    if not palette.has_color:  # one glyph is hard to find, so the margin flags its row
        row_marks = np.bitwise_or.reduce(combined_marks, axis=1)
        margin[row_marks & CHANGED > 0] = ord("*")
        margin[row_marks & CURSOR > 0] = ord("<")
        margin_styles[row_marks & CURSOR > 0] = palette.cursor
    return np.column_stack([chars, margin]), np.column_stack([styles, margin_styles])
