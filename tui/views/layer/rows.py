"""Divides the Layer view's rows among the grids, the legend, the arithmetic and the formulas."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from convscope.engine.core.arrays import as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.layers import format_layer_line
from convscope.engine.layers import Conv, LayerCategory, Merge, Normalization, WeightedLayer
from convscope.tui.rendering.canvas import get_text_width, wrap_text
from convscope.tui.views.shared.arithmetic import get_formula_lines
from convscope.tui.views.shared.cursor import Cursor, Pane
from convscope.tui.views.shared.frame import Frame

_MIN_GRID_ROWS = 10  # with the legend
_MAX_GRADIENT_TERM_ROWS = 4
_RIGHT_MARGIN = 1
_COMPACT_HEIGHT = 18  # rows; a lesson's text leaves fewer than this


class RowLayout(NamedTuple):
    """From top to bottom: the grids, the legend, the panel, the code and the formulas."""

    code_lines: list[str]
    formula_lines: list[str]
    code_rows: int  # reserved for the longest code in the stage
    available_rows: int  # above the code
    arithmetic_rows: int  # that the terms and one line of their equation need
    panel_rows: int  # reserved for the arithmetic or the menu
    legend_rows: int
    is_compact: bool  # the panel has too few rows for a partial sum to be worth drawing

    @property
    def grid_rows(self) -> int:
        return self.available_rows - self.panel_rows - self.legend_rows

    def list_reductions(self) -> list[RowLayout]:
        """Return layouts in which the grids take the rows of the legend, the code or the terms."""
        without_legend = self._replace(legend_rows=0)
        without_code = without_legend._replace(
            code_lines=[],
            available_rows=self.available_rows + self.code_rows,
            panel_rows=min(self.panel_rows, self.arithmetic_rows),
        )
        without_terms = self._replace(panel_rows=min(self.panel_rows, 1), is_compact=True)
        return [without_legend, without_code, without_terms]


@lru_cache(maxsize=32)
def _format_code_lines(network: Network, layer_index: int, width: int) -> list[str]:
    """Return a layer's PyTorch line and its NCHW shapes, on one row if they fit."""
    try:
        line = format_layer_line(network, layer_index)
    except ConvscopeError:  # a layer type without PyTorch code
        line = network.layers[layer_index - 1].display_text
    *input_shapes, output_shape = (
        f"(N, {', '.join(map(str, network.shapes[index]))})"
        for index in (*network.sources(layer_index), layer_index)
    )
    shapes = f"{', '.join(input_shapes)} -> {output_shape}"
    compact_shapes = shapes.replace(", ", ",").replace("->", "→")
    call = line.partition(" = ")[2] if line.startswith("self.") else line
    for code, shape_text in ((line, shapes), (line, compact_shapes), (call, compact_shapes)):
        gap = width - get_text_width(code + shape_text)
        if gap >= 2:
            return [code + " " * min(gap, 6) + shape_text]
    if get_text_width(line) <= width:
        return [line, shapes]
    lines = wrap_text(line, width)
    if get_text_width(lines[-1] + shapes) + 2 <= width:
        return [*lines[:-1], f"{lines[-1]}  {shapes}"]
    return [*lines, shapes]


def _count_term_rows(cursor: Cursor) -> int:
    """Return the rows that the terms of any element in the stage need, with their titles."""
    if cursor.scalar_panes[1:] or isinstance(cursor.first_layer, Merge):
        return 1
    window = cursor.layouts[Pane(cursor.source_index)].window
    if window:
        return max(window.rows.kernel_size, 3) + 1
    return min(max(len(cursor.get_source_block(cursor.source_index).rows), 3), 5) + 1


def _count_equation_rows(cursor: Cursor) -> int:
    """Return the rows for the code and calculation of any element in the stage."""
    layer = cursor.first_layer
    if isinstance(layer, Normalization):
        return 3
    window = cursor.layouts[Pane(cursor.source_index)].window
    is_plain_sum = (
        isinstance(layer, Conv)
        and not (layer.bias or layer.flip or (window and window.is_padded))
        and cursor.input_shape[0] == 1
    )
    categories = {cursor.scene.layer(n).category for n in cursor.stage}
    return 1 if is_plain_sum and LayerCategory.ACTIVATION not in categories else 2


def allocate_rows(frame: Frame, cursor: Cursor) -> RowLayout:
    """Return a layout that stays the same while the cursor moves within its stage."""
    network = cursor.scene.network
    formula_lines = {n: get_formula_lines(frame, network, n) for n in cursor.stage}
    code_lines = {
        n: _format_code_lines(network, n, frame.width - _RIGHT_MARGIN) for n in cursor.stage
    }
    equation_rows = _count_equation_rows(cursor) if frame.is_part_visible("code") else 1
    return _divide_rows(
        frame, cursor, formula_lines, code_lines, _count_term_rows(cursor), equation_rows
    )


def allocate_backward_rows(frame: Frame, cursor: Cursor, objective_line: str) -> RowLayout:
    """Like `allocate_rows`, with the definition of L in place of the code and the formulas."""
    term_rows = 2  # a sentence, or a vector's rows
    if isinstance(cursor.first_layer, WeightedLayer) or len(cursor.stage) > 1:
        # A weight's gradient has a term for each element of the feature map.
        height = as_3d(cursor.layouts[Pane(cursor.stage.start)].shape)[1]
        term_rows = max(min(height, _MAX_GRADIENT_TERM_ROWS), 3) + 1
    formula_lines = [objective_line] if frame.is_part_visible("loss") else []
    return _divide_rows(
        frame,
        cursor,
        dict.fromkeys(cursor.stage, formula_lines),
        {n: [] for n in cursor.stage},
        term_rows,
        equation_rows=2,
    )


def allocate_diff_rows(frame: Frame, cursor: Cursor, verdict: str) -> RowLayout:
    """Like `allocate_rows`, with the comparison's result in place of the code and the formulas."""
    formula_lines = dict.fromkeys(cursor.stage, [verdict])  # noqa: RUF024
    code_lines: dict[int, list[str]] = {n: [] for n in cursor.stage}
    return _divide_rows(frame, cursor, formula_lines, code_lines, term_rows=4, equation_rows=2)


def _divide_rows(
    frame: Frame,
    cursor: Cursor,
    formula_lines: Mapping[int, list[str]],
    code_lines: Mapping[int, list[str]],
    term_rows: int,
    equation_rows: int,
) -> RowLayout:
    """`formula_lines` and `code_lines` have the lines for each layer index of the stage."""
    arithmetic_rows = term_rows + 1
    min_grid_rows = 1 + max(layout.grid_shape[0] for layout in cursor.layouts.values())
    is_compact = frame.height < _COMPACT_HEIGHT
    available_rows = frame.height - max(map(len, formula_lines.values()))
    code_rows = max(map(len, code_lines.values()))
    # In a compact view the code has the lowest priority, unless the parts were chosen.
    is_crowded = is_compact and available_rows - code_rows <= min_grid_rows + arithmetic_rows
    shows_code = frame.is_part_visible("code") and bool(frame.hidden_parts or not is_crowded)
    if shows_code:
        available_rows -= code_rows
    legend_rows = int(frame.is_part_visible("legend"))
    if frame.menu_rows is not None or not frame.is_part_visible("arithmetic"):
        panel_rows = frame.menu_rows or 0
    elif is_compact:  # the arithmetic shrinks to its equation before the legend is dropped
        spare_rows = available_rows - min_grid_rows
        panel_rows = arithmetic_rows if spare_rows >= arithmetic_rows else int(spare_rows > 0)
        legend_rows *= spare_rows > panel_rows
    else:  # the grids take priority, and the arithmetic gets the remaining rows
        panel_rows = min(term_rows + equation_rows, max(available_rows - _MIN_GRID_ROWS, 5))
    return RowLayout(
        code_lines[cursor.layer_index] if shows_code else [],
        formula_lines[cursor.layer_index],
        code_rows if shows_code else 0,
        available_rows,
        arithmetic_rows,
        panel_rows,
        legend_rows,
        is_compact,
    )
