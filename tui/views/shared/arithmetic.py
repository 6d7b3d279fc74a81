"""Rendering of one element's arithmetic: window * kernel = products, and their sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import inf, prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, ElementIndex, Pair, Shape, as_3d
from convscope.engine.core.i18n import _, cache_per_language, ngettext
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.core.paging import get_page_range
from convscope.engine.graph.network import Network
from convscope.engine.layers.terms import Terms, format_sum_value, is_rounding_error
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.marks import CURSOR, PADDING, SELECTED, Region, RowsAndColumns
from convscope.tui.rendering.scales import MAX_DIGITS
from convscope.tui.rendering.zoom import (
    ZOOM_LARGE,
    ZOOM_MEDIUM,
    ZOOM_NARROW,
    ZOOM_NARROWEST,
    ZOOM_NORMAL,
    ZOOM_WIDE,
    Zoom,
)
from convscope.tui.views.shared.frame import Area

_MIN_CHANNEL_GAP, _MAX_CHANNEL_GAP = 2, 4  # terminal columns between the channels
_MIN_BLOCK_WIDTH = 20  # of one channel, so that its titles fit
_MAX_UNPAGED_CHANNELS = 3  # so many are all drawn, with fewer grids each if necessary


@dataclass(frozen=True)
class NumberStyle:
    """The color scale and digit count of a grid, reused for values taken from it."""

    scale: ColorScale
    digit_count: int


class TermGrid(NamedTuple):
    name: str
    values: Array  # (channels, rows, columns)
    style: NumberStyle
    operator: str = ""  # drawn before it


@dataclass(frozen=True)
class ElementArithmetic:
    """The terms of one element, and the grids to draw them in."""

    terms: Terms
    term_grids: Sequence[TermGrid]
    input_name: str
    input_shape: Shape
    term_index: ElementIndex  # the term to keep visible, as an index into `terms.values`
    is_term_selected: bool = False  # whether the cursor is on that term
    # Drawn instead of the first two of `term_grids`, if all three are too wide.
    compact_grids: Sequence[TermGrid] = ()


def count_term_rows(terms: Terms) -> int:
    """Return the fewest rows in which `draw_terms` shows a whole channel."""
    if terms.formula or not terms.values.size:
        return 1
    if terms.values.shape[1:] == (1, 1) and len(terms.values) > 1:
        return 2 + (terms.weights is not None) + (terms.products is not None)
    return int(terms.values.shape[1]) + 1


def draw_terms(canvas: Canvas, arithmetic: ElementArithmetic) -> int:
    """Draw the terms of `arithmetic`, and return the number of rows used."""
    terms = arithmetic.terms
    if terms.formula:
        canvas.draw_line(0, terms.formula, canvas.palette.muted)
        return 1
    if not terms.values.size:
        canvas.draw_line(0, _("No input contributes to this element."), canvas.palette.muted)
        return 1
    if terms.values.shape[1:] == (1, 1) and len(terms.values) > 1:
        return _draw_rows(canvas, arithmetic, arithmetic.term_grids)
    return _draw_channels(canvas, arithmetic, arithmetic.term_grids)


def build_term_grids(
    terms: Terms,
    input_shape: Shape,
    input_style: NumberStyle,
    weight_style: NumberStyle | None,
    output_style: NumberStyle,
    is_flipped: bool,
) -> list[TermGrid]:
    """Return the grids of the forward pass's `terms`: inputs, and any weights and products."""
    if terms.formula or not terms.values.size:
        return []
    is_sliding_window = terms.values.shape[1:] not in ((1, 1), as_3d(input_shape)[1:])
    term_grids = [
        TermGrid(
            _("window") if is_sliding_window else _("inputs"),
            terms.values,
            _widen_to_fit(input_style, terms.values),
        )
    ]
    if terms.weights is not None and terms.products is not None and weight_style:
        name = _("kernel") if is_sliding_window else _("weights")
        if is_flipped:
            name = _("flipped")
        digits = max(input_style.digit_count, weight_style.digit_count)
        product_style = _widen_to_fit(
            NumberStyle(replace(output_style.scale, noise_threshold=0), digits),
            terms.products,
        )
        term_grids += [
            TermGrid(name, terms.weights, weight_style, "*"),
            TermGrid(_("products"), terms.products, product_style, "="),
        ]
    elif terms.products is not None:
        term_grids.append(
            TermGrid("exp", terms.products, NumberStyle(ColorScale(terms.divisor or 1), MAX_DIGITS))
        )
    return term_grids


def _widen_to_fit(style: NumberStyle, values: Array) -> NumberStyle:
    """Return `style` with enough digits for the integer part of `values`."""
    sample = values.flat[:200].tolist()
    integer_width = max(
        len(format_number(value if abs(value) == inf else round(value), 8)) for value in sample
    )
    formatted_width = min(max(len(format_number(value)) for value in sample), MAX_DIGITS)
    return NumberStyle(style.scale, max(style.digit_count, integer_width, formatted_width))


def _draw_rows(
    canvas: Canvas, arithmetic: ElementArithmetic, term_grids: Sequence[TermGrid]
) -> int:
    """Draw one term per channel, with inputs, weights and products in separate rows."""
    term_count = len(arithmetic.terms.values)
    term_index = arithmetic.term_index[0]
    muted = canvas.palette.muted
    digits = max(grid.style.digit_count for grid in term_grids)
    label_width = max(get_text_width(grid.name) for grid in term_grids) + 1
    visible_count = min(
        ZOOM_WIDE.get_capacity(1, canvas.width - label_width, digits)[1], term_count
    )
    first_index = get_page_range(term_index, visible_count, term_count).start
    if visible_count < term_count:
        template = _("terms [{start}:{stop}] of {count}")
    else:
        template = ngettext("{count} term", "{count} terms", term_count)
    title = template.format(start=first_index, stop=first_index + visible_count, count=term_count)
    canvas.draw_line(0, title, muted)
    marks = [(CURSOR, (0, term_index))] if arithmetic.is_term_selected else []
    for y, (name, values, style, _operator) in enumerate(term_grids, 1):
        canvas.draw_text(0, y, name, muted)
        grid = Grid(values.reshape(1, -1), style.scale, digits, marks)
        draw_grid(canvas.get_region(label_width, y, height=1), grid, ZOOM_WIDE, (0, first_index))
    return len(term_grids) + 1


class _ChannelGrids(NamedTuple):
    """The grids that are drawn side by side for one channel, and their sizes."""

    grids: Sequence[TermGrid]
    zoom: Zoom
    digit_counts: Sequence[int]
    operator_width: int

    def get_width(self, column_count: int) -> int:
        cell_widths = sum(map(self.zoom.get_cell_width, self.digit_counts))
        operators_width = self.operator_width * (len(self.grids) - 1)
        return max(column_count * cell_widths + operators_width, _MIN_BLOCK_WIDTH)

    def count_fitting(self, canvas: Canvas, row_count: int, column_count: int) -> Pair:
        """Return how many (rows, columns) of such blocks fit on `canvas`."""
        return (
            (canvas.height + 1) // (row_count * self.zoom.height // 2 + 2),
            (canvas.width + _MIN_CHANNEL_GAP) // (self.get_width(column_count) + _MIN_CHANNEL_GAP),
        )


def _iter_narrow_blocks(grids: Sequence[TermGrid]) -> Iterator[_ChannelGrids]:
    """Yield blocks with one row of characters per element, from the widest to the narrowest."""
    digit_counts = [grid.style.digit_count for grid in grids]
    yield _ChannelGrids(grids, ZOOM_NARROW, digit_counts, 3)
    yield _ChannelGrids(grids, ZOOM_NARROW, digit_counts, 1)
    reduced_counts = [
        4 if count == MAX_DIGITS and 0.5 <= abs(grid.values).max() < 9.9 else count
        for count, grid in zip(digit_counts, grids, strict=True)
    ]
    yield _ChannelGrids(grids, ZOOM_NARROWEST, reduced_counts, 1)


def _choose_block(canvas: Canvas, term_grids: Sequence[TermGrid]) -> _ChannelGrids:
    """Return the largest block that shows all channels, or else one that shows a whole channel."""
    channel_count, height, width = term_grids[0].values.shape
    digit_counts = [grid.style.digit_count for grid in term_grids]
    large_blocks = (
        _ChannelGrids(term_grids, zoom, digit_counts, operator_width)
        for zoom, operator_width in ((ZOOM_LARGE, 5), (ZOOM_MEDIUM, 3), (ZOOM_NORMAL, 4))
    )
    subsets = [term_grids, term_grids[:2]]
    can_omit_grids = 1 < channel_count <= _MAX_UNPAGED_CHANNELS
    for block in chain(large_blocks, *map(_iter_narrow_blocks, subsets if can_omit_grids else ())):
        if prod(block.count_fitting(canvas, height, width)) >= channel_count:
            return block
    for block in _iter_narrow_blocks(term_grids):
        if block.get_width(width) <= canvas.width:
            break
    return block


def _draw_channels(
    canvas: Canvas, arithmetic: ElementArithmetic, term_grids: Sequence[TermGrid]
) -> int:
    """Draw window, kernel and products side by side, for the channels that fit."""
    channel_count, height, width = arithmetic.terms.values.shape
    block = _choose_block(canvas, term_grids)
    if block.get_width(width) > canvas.width and len(term_grids) == 3:
        # The whole window and kernel say more than a part of all three grids.
        candidates = _iter_narrow_blocks(arithmetic.compact_grids or term_grids[:2])
        block = next((c for c in candidates if c.get_width(width) <= canvas.width), block)
    cell_widths = sum(map(block.zoom.get_cell_width, block.digit_counts))
    grids_width = canvas.width - block.operator_width * (len(block.grids) - 1)
    column_count = max(min(grids_width // cell_widths, width), 1)
    row_count = max(min((canvas.height - 1) * 2 // block.zoom.height, height), 1)
    block_height = row_count * block.zoom.height // 2
    block_width = block.get_width(column_count)
    block_rows, blocks_per_row = (
        max(count, 1) for count in block.count_fitting(canvas, row_count, column_count)
    )
    gap = (canvas.width - blocks_per_row * block_width) // max(blocks_per_row - 1, 1)
    visible_count = min(block_rows * blocks_per_row, channel_count)
    channels = get_page_range(arithmetic.term_index[0], visible_count, channel_count)
    for slot, channel in enumerate(channels):
        block_row, block_column = divmod(slot, blocks_per_row)
        area = canvas.get_region(
            block_column * (block_width + min(gap, _MAX_CHANNEL_GAP)),
            block_row * (block_height + 2),
            height=block_height + 1,
        )
        x = _draw_block(area, arithmetic, block, channel, (row_count, column_count))
    note_area = area.get_region(x, (block_height + 1) // 2, height=1)
    _draw_note(note_area, arithmetic.terms, channel_count - visible_count)
    return -(-visible_count // blocks_per_row) * (block_height + 2) - 1


def _draw_block(
    canvas: Canvas,
    arithmetic: ElementArithmetic,
    block: _ChannelGrids,
    channel: int,
    visible_shape: Pair,
) -> int:
    """Draw `visible_shape` (rows, columns) of one channel's grids. Return the next free column."""
    terms = arithmetic.terms
    top, left = (
        get_page_range(index, count, size).start
        for index, count, size in zip(
            arithmetic.term_index[1:], visible_shape, terms.values.shape[1:], strict=True
        )
    )
    titles = [grid.name for grid in block.grids]
    if len(terms.values) > 1 and terms.subtotals is not None and terms.products is not None:
        subtotal = format_sum_value(terms.subtotals[channel], terms.products[channel])
        address = format_address(arithmetic.input_name, [terms.source.channels[channel]])
        sum_title = _("sum {value}").format(value=subtotal)
        if len(titles) == 3:
            titles = [address, titles[1], sum_title]
        else:  # an operator already says what the second grid is
            titles = [
                f"{address}: {sum_title}",
                *(g.name for g in block.grids[1:] if not g.operator),
            ]
    if visible_shape != terms.values.shape[1:]:
        titles[0] += " " + _("(part)")
    x = title_x = 0
    grid_offsets = []
    for grid, digit_count in zip(block.grids, block.digit_counts, strict=True):
        if x:
            operator_x = x - (block.operator_width + 1) // 2
            canvas.draw_text(operator_x, canvas.height // 2, grid.operator, canvas.palette.strong)
        grid_offsets.append(x)
        width = visible_shape[1] * block.zoom.get_cell_width(digit_count)
        marks = _get_term_marks(arithmetic, channel, is_window=grid.values is terms.values)
        draw_grid(
            canvas.get_region(x, 1, width + 1),
            Grid(grid.values[channel], grid.style.scale, digit_count, marks),
            block.zoom,
            (top, left),
        )
        x += width + block.operator_width
    for title, offset in zip(titles, grid_offsets, strict=False):
        title_x = canvas.draw_text(max(offset, title_x), 0, title, canvas.palette.muted) + 1
    return max(x, x - block.operator_width + 2)


def _draw_note(canvas: Canvas, terms: Terms, hidden_count: int) -> None:
    """Draw the number of hidden channels, or the sum of a single channel."""
    if hidden_count:
        text = ngettext("{count} more channel", "{count} more channels", hidden_count)
        texts = [text.format(count=hidden_count), f"+{hidden_count}"]
        fitting_text = next((text for text in texts if get_text_width(text) <= canvas.width), "…")
        canvas.draw_text(0, 0, fitting_text, canvas.palette.muted)
    elif len(terms.values) == 1 and terms.subtotals is not None and terms.products is not None:
        is_noise = is_rounding_error(terms.subtotals[0], terms.products)
        text = f"{_('sum')} {'≈ 0' if is_noise else format_equals(terms.subtotals[0])}"
        if get_text_width(text) <= canvas.width:
            canvas.draw_text(0, 0, text, canvas.palette.strong)


def _get_term_marks(
    arithmetic: ElementArithmetic, channel: int, is_window: bool
) -> list[tuple[int, Region]]:
    terms = arithmetic.terms
    marks: list[tuple[int, Region]] = []
    if is_window:
        axes = zip(terms.source[1:], as_3d(arithmetic.input_shape)[1:], strict=True)
        rows, columns = (
            [i for i, coordinate in enumerate(indices.tolist()) if 0 <= coordinate < size]
            for indices, size in axes
        )
        if (len(rows), len(columns)) != terms.values.shape[1:]:
            marks.append((PADDING, RowsAndColumns(rows, columns, is_inverted=True)))
        if terms.winners is not None:
            marks.append((SELECTED, np.asarray(terms.winners[channel])))
    if arithmetic.is_term_selected and channel == arithmetic.term_index[0]:
        coordinates: Pair = arithmetic.term_index[1:]
        marks.append((SELECTED, coordinates))
    return marks


def get_formula_lines(area: Area, network: Network, layer_index: int) -> list[str]:
    """Return the output size and parameter count formulas, on one line if they fit."""
    formula_names = tuple(filter(area.is_part_visible, ("size", "parameters")))
    return (
        _format_formulas(network, layer_index, area.width, formula_names) if formula_names else []
    )


@cache_per_language(32)
def _format_formulas(
    network: Network, layer_index: int, width: int, formula_names: tuple[str, ...]
) -> list[str]:
    layer = network.layers[layer_index - 1]
    shape = network.get_input_shape(layer_index)
    size_text = _("size: {formula}").format(formula=network.format_size_formula(layer_index))
    count_text = _("parameters: {formula}").format(formula=layer.format_parameter_formula(shape))
    if formula_names == ("parameters",) and not layer.count_parameters(shape):
        return [_("{layer} has no parameters").format(layer=layer.display_keyword)]
    if len(formula_names) == 1:
        return wrap_text(size_text if "size" in formula_names else count_text, width)
    if get_text_width(size_text + count_text) + 2 <= width:
        return [
            size_text + " " * min(width - get_text_width(size_text + count_text), 6) + count_text
        ]
    if get_text_width(size_text) <= width:
        return [size_text, count_text]
    return wrap_text(f"{size_text}; {count_text}", width)
