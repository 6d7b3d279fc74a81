"""Highlights for the elements of the other grids that are connected to the cursor's element."""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from convscope.engine.core.arrays import IndexBlock, as_3d
from convscope.engine.layers import Merge, WeightedLayer
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.window import Window
from convscope.tui.rendering.marks import LINKED, SELECTED, UNUSED, Region, RowsAndColumns
from convscope.tui.views.shared.cursor import SCALAR_KINDS, VALUES, WEIGHT, Cursor, Pane
from convscope.tui.views.shared.explanation import find_focused_term

Highlights = dict[Pane, list[tuple[int, IndexBlock]]]


def _get_argmax_blocks(terms: Terms) -> list[IndexBlock]:
    """Return one block for each row of the window that contains an argmax."""
    if terms.winners is None:
        return []
    channels, rows, columns = terms.source
    argmax_mask = terms.winners[0]
    return [
        IndexBlock(channels, rows[[y]], columns[argmax_mask[y]])
        for y in np.flatnonzero(argmax_mask.any(axis=1))
    ]


def _get_merge_input_block(cursor: Cursor, source: int, merged_block: IndexBlock) -> IndexBlock:
    """Return the elements of input `source` that contribute to `merged_block`."""
    block = cursor.get_source_block(source)
    has_output_size = (
        cursor.layouts[Pane(source)].shape[1:]
        == cursor.scene.network.shapes[cursor.stage.start][1:]
    )
    if has_output_size and cursor.pane.layer_index >= cursor.stage.start:
        return IndexBlock(block.channels, merged_block.rows, merged_block.columns)
    return block


def compute_highlights(cursor: Cursor, terms: dict[int, Terms]) -> Highlights:
    """Return the (mark, block) pairs of each pane. `terms` maps each layer index, up to the current
    layer, to the terms of its selected element.
    """
    result: Highlights = defaultdict(list)
    if not terms:
        return result
    pane = cursor.pane
    first_index = cursor.stage.start
    first_layer = cursor.first_layer
    source = Pane(cursor.source_index)
    output_index = cursor.element_indices[first_index]
    term = find_focused_term(cursor, terms[first_index], first_index)
    if pane.kind in SCALAR_KINDS and isinstance(first_layer, WeightedLayer):
        whole_channel = IndexBlock(
            np.array(output_index[:1]),
            *map(np.arange, as_3d(cursor.layouts[Pane(first_index)].shape)[1:]),
        )
        is_bias_shared = len(first_layer.get_bias_index(output_index)) == 1
        result[Pane(first_index)].append(
            (LINKED, whole_channel if is_bias_shared else IndexBlock.from_index(output_index))
        )
        result[Pane(first_index)].append((SELECTED, IndexBlock.from_index(output_index)))
    elif pane.kind == WEIGHT and isinstance(first_layer, WeightedLayer):
        channel = np.array([cursor.get_input_channels()[cursor.element_index[0]]])
        input_coordinates = first_layer.get_weight_input_coordinates(
            cursor.element_index[1:], output_index, cursor.input_shape
        )
        result[source].append((LINKED, IndexBlock(channel, *input_coordinates)))
        result[Pane(first_index)].append((LINKED, IndexBlock.from_index(output_index)))
        if term:
            coordinates = (
                axis[[index]] for axis, index in zip(terms[first_index].source, term, strict=True)
            )
            result[source].append((SELECTED, IndexBlock(*coordinates)))
    if pane.kind != VALUES:
        return result
    traced_block = IndexBlock.from_index(cursor.element_index)
    for layer_index in range(pane.layer_index, first_index - 1, -1):
        if layer_index == first_index and isinstance(first_layer, Merge):
            break
        input_pane = Pane(cursor.get_input_index(layer_index))
        layer_terms = terms[layer_index]
        window = cursor.layouts[input_pane].window
        if len(traced_block.rows) * len(traced_block.columns) == 1:
            traced_block = layer_terms.source
        # an average reads several elements, so take the union of their windows
        elif window:
            output_indices = (
                indices[(indices >= 0) & (indices < axis.output_size)]
                for axis, indices in zip(window.axes, traced_block[1:], strict=True)
            )
            traced_block = IndexBlock(
                layer_terms.source.channels,
                *(
                    np.unique(a.get_window_coordinates(indices))
                    for a, indices in zip(window.axes, output_indices, strict=True)
                ),
            )
        elif cursor.scene.layer(layer_index).can_mix_elements:
            traced_block = layer_terms.source
        result[input_pane].append((LINKED, traced_block))
        result[input_pane] += [(SELECTED, block) for block in _get_argmax_blocks(layer_terms)]
        if layer_terms.winners is not None:
            traced_block = IndexBlock.from_index(cursor.element_indices[input_pane.layer_index])
    if isinstance(first_layer, Merge):
        for source_index in set(cursor.source_indices) - {pane.layer_index}:
            result[Pane(source_index)].append(
                (LINKED, _get_merge_input_block(cursor, source_index, traced_block))
            )
    for layer_index in (
        pane.layer_index,
        *range(cursor.get_consumer_index(pane.layer_index), cursor.stage[-1]),
    ):
        if layer_index == cursor.stage[-1]:
            break
        dependents = cursor.get_dependent_block(layer_index)
        consumer_index = cursor.get_consumer_index(layer_index)
        result[Pane(consumer_index)].append((LINKED, dependents))
        if len(dependents.rows) * len(dependents.columns) != 1 or (
            len(dependents.channels) > 1 and cursor.layouts[Pane(consumer_index)].is_vector
        ):
            if pane == source and len(dependents.rows) and len(dependents.columns):
                result[Pane(consumer_index)].append(
                    (SELECTED, IndexBlock.from_index(cursor.element_indices[consumer_index]))
                )
            break
    if pane == source and term and (kernel_offsets := terms[first_index].taps):
        weight_block = IndexBlock(
            np.array(term[:1]), kernel_offsets[0][[term[1]]], kernel_offsets[1][[term[2]]]
        )
        result[Pane(first_index, WEIGHT)].append((LINKED, weight_block))
    return result


@lru_cache(maxsize=8)
def get_unused_marks(window: Window) -> list[tuple[int, Region]]:
    """Return marks, on the padded grid, for the input elements outside every window."""
    axes = window.axes
    rows, columns = (np.arange(axis.input_size) + axis.pad_before for axis in axes)
    unused_rows, unused_columns = (
        np.flatnonzero(~a.connection_counts.find_nonzero_columns()) + a.pad_before for a in axes
    )
    regions = (RowsAndColumns(unused_rows, columns), RowsAndColumns(rows, unused_columns))
    return [(UNUSED, region) for region in regions if len(region.rows) and len(region.columns)]
