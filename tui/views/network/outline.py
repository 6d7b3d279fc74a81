"""A deep or branching network as a list, with a lane for each edge and foldable blocks."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_centered_range
from convscope.engine.graph.network import Network
from convscope.engine.layers import Layer, Merge
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.views.network.lanes import format_lanes

_MAX_CHAIN_LENGTH = 24  # a longer sequential network is also shown as an outline
_MIN_BLOCK_LENGTH = 3
_MAX_LANES_WIDTH = 13  # columns


class Fold(NamedTuple):
    """Consecutive layers with a common name prefix, such as `layer1.0.conv1` and `layer1.0.bn1`."""

    name: str
    layer_indices: range


class OutlineRow(NamedTuple):
    title: str
    layer_indices: range  # empty for the heading of an unfolded block
    lanes: str


def needs_outline(network: Network) -> bool:
    return not network.is_sequential or len(network.layers) > _MAX_CHAIN_LENGTH


@lru_cache(maxsize=4)
def find_folds(network: Network) -> list[Fold]:
    """Return the foldable blocks, outer before inner. A layer with no name, or a one-letter name,
    does not end a block.
    """
    folds: list[Fold] = []
    open_folds: dict[str, int] = {}  # the index in `folds` of each open prefix
    for layer_index, layer in enumerate(network.layers, 1):
        if len(layer.name) > 1:
            parts = layer.name.split(".")
            names = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            open_folds = {name: open_folds[name] for name in names if name in open_folds}
            for name in names:
                if name not in open_folds:
                    open_folds[name] = len(folds)
                    folds.append(Fold(name, range(layer_index, layer_index + 1)))
                start = folds[open_folds[name]].layer_indices.start
                folds[open_folds[name]] = Fold(name, range(start, layer_index + 1))
    # A name that is merely reused, as `x` often is, does not form a block.
    name_prefixes = {
        layer.name[:n]
        for layer in network.layers
        for n, character in enumerate(layer.name)
        if character == "."
    }
    blocks = (
        f for f in folds if len(f.layer_indices) >= _MIN_BLOCK_LENGTH and f.name in name_prefixes
    )
    return list({fold.layer_indices: fold for fold in blocks}.values())


class FoldState:
    """A block is unfolded while the cursor is in it, or permanently if the user toggles it."""

    def __init__(self) -> None:
        self._auto_unfolded: set[str] = set()
        self.user_unfolded: set[str] = set()

    def follow_cursor(self, network: Network, layer_index: int) -> None:
        """Unfold the blocks around `layer_index`. A folded block represents its last layer, so that
        layer does not unfold it.
        """
        self._auto_unfolded = {
            fold.name
            for fold in find_folds(network)
            if layer_index
            in (fold.layer_indices if fold.name in self._auto_unfolded else fold.layer_indices[:-1])
        }

    def get_rows(self, network: Network) -> list[OutlineRow]:
        return _build_rows(network, frozenset(self._auto_unfolded | self.user_unfolded))

    def toggle(self, network: Network, layer_index: int) -> int | None:
        """Toggle a block, and return the cursor's new layer index; None outside any block."""
        enclosing_folds = [
            fold for fold in find_folds(network) if layer_index in fold.layer_indices
        ]
        for fold in enclosing_folds:
            if fold.name not in self._auto_unfolded | self.user_unfolded:
                self.user_unfolded.add(fold.name)
                rows = (
                    row
                    for row in self.get_rows(network)
                    if fold.layer_indices[0] in row.layer_indices
                )
                return next(rows).layer_indices[-1]
        if not enclosing_folds:
            return None
        self._auto_unfolded.discard(enclosing_folds[-1].name)
        self.user_unfolded.discard(enclosing_folds[-1].name)
        return enclosing_folds[-1].layer_indices[-1]


def _format_row_title(layer: Layer, name: str) -> str:
    """Return `name` with the settings that it and the output shape do not already state."""
    settings = layer.settings
    tokens = [token for token in layer.operation.split() if "=" not in token]
    if isinstance(layer, Merge) or "k" in settings:
        tokens = [layer.keyword]
    if name.startswith(layer.keyword):
        tokens = tokens[1:]
    if "k" in settings:
        tokens.append(format_shape(settings["k"]))
    if (stride := settings.get("stride")) not in (None, (1, 1)):
        tokens.append(f"/{stride[0]}" if stride[0] == stride[1] else f"/{format_shape(stride)}")
    return " ".join([name, *tokens])


@lru_cache(maxsize=8)
def _build_rows(network: Network, unfolded: frozenset[str]) -> list[OutlineRow]:
    entries = [(_("input"), range(1), "o")]
    folds_by_start: dict[int, list[Fold]] = {}
    for fold in find_folds(network):
        folds_by_start.setdefault(fold.layer_indices.start, []).append(fold)
    layer_index = 1
    open_folds: list[Fold] = []  # the enclosing unfolded blocks
    while layer_index <= len(network.layers):
        open_folds = [fold for fold in open_folds if layer_index in fold.layer_indices]
        for fold in folds_by_start.get(layer_index, ()):
            title = " " * len(open_folds) + fold.name
            if fold.name not in unfolded:
                entries.append((title, fold.layer_indices, "+"))
                break
            entries.append((title, range(0), ""))
            open_folds.append(fold)
        else:
            prefix = f"{open_folds[-1].name}." if open_folds else ""
            name = network.layer_names[layer_index].removeprefix(prefix)
            title = _format_row_title(network.layers[layer_index - 1], name)
            entries.append(
                (" " * len(open_folds) + title, range(layer_index, layer_index + 1), "o")
            )
        layer_index = entries[-1][1].stop
    row_by_layer = {n: row for row, entry in enumerate(entries) for n in entry[1]}
    input_rows = [
        {row_by_layer[source] for n in layer_indices for source in network.sources(n)} - {row}
        for row, (_title, layer_indices, _symbol) in enumerate(entries)
    ]
    lane_text = format_lanes(input_rows, [entry[2] for entry in entries])
    return [
        OutlineRow(title, layer_indices, line)
        for (title, layer_indices, _symbol), line in zip(entries, lane_text, strict=True)
    ]


def get_outline_width(network: Network, rows: Sequence[OutlineRow], available_width: int) -> int:
    """Return a width that barely depends on folding, so that the maps do not shift."""
    lanes_width = min(max(len(row.lanes) for row in rows), _MAX_LANES_WIDTH)
    return min(
        max(lanes_width, 3) + _get_max_shape_width(network) + (21 if find_folds(network) else 18),
        available_width // 2,
    )


@lru_cache(maxsize=4)
def _get_max_shape_width(network: Network) -> int:
    return max(len(format_shape(shape)) for shape in network.shapes)


def draw_outline(
    canvas: Canvas,
    rows: Sequence[OutlineRow],
    labels: Mapping[int, str],
    current_index: int,
    marked_indices: Container[int],
    mark_style: int,
    on_click: Callable[[int], object],
) -> None:
    """Draw `rows`, with the nodes of `marked_indices` in `mark_style`.

    `labels` has the text at the end of a row, keyed by its last layer index.
    """
    palette = canvas.palette
    index = next(n for n, row in enumerate(rows) if current_index in row.layer_indices)
    left = min(max(3, *(len(row.lanes) for row in rows)), _MAX_LANES_WIDTH) + 1
    visible_rows = get_centered_range(index, canvas.height, len(rows))
    for y, n in enumerate(visible_rows):
        title, layer_indices, lane_text = rows[n]
        line = canvas.get_region(0, y, height=1)
        if n in (visible_rows[0], visible_rows[-1]) and n not in (0, len(rows) - 1, index):
            title = "…"
            layer_indices = range(0)
            lane_text = ""
        line.draw_text(0, 0, truncate_text(lane_text, left - 1), palette.muted)
        label = labels.get(layer_indices[-1], "") if layer_indices else ""
        style = (
            palette.selection if n == index else palette.text if layer_indices else palette.muted
        )
        line.get_region(left, 0).fill(style)
        line.get_region(left, 0, line.width - left - get_text_width(label) - 1).draw_line(
            0, title, style
        )
        line.draw_text(line.width - len(label), 0, label, style if n == index else palette.muted)
        if layer_indices:
            x = max(lane_text.find("o"), lane_text.find("+"))
            if x < left - 1:
                line.draw_text(
                    x,
                    0,
                    lane_text[x],
                    mark_style if layer_indices[-1] in marked_indices else palette.strong,
                )
            line.on_click(partial(on_click, layer_indices[-1]))
