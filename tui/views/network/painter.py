"""Rendering of an `Arrangement`: the feature maps, their headings and the flow between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from convscope.engine.core.arrays import ElementIndex, format_shape
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.number_format import format_column
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.graph.task_type import TaskType
from convscope.tui.rendering.canvas import Canvas, MouseEvent, Span, get_text_width
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.marks import LINKED
from convscope.tui.views.network.arrangement import ARROW_WIDTH, Arrangement, PlacedColumn
from convscope.tui.views.network.differences import DIFFERENT_MARK, LayerDifferences
from convscope.tui.views.network.maps import HEADING_ROWS, Highlight, LayerMaps
from convscope.tui.views.network.outline import draw_outline
from convscope.tui.views.network.tensors import LayerGradients, LayerOutputs
from convscope.tui.views.shared.prediction_bars import (
    describe_outputs,
    draw_output_bars,
    draw_prediction,
)

_SIGMOID_TASKS = (TaskType.BINARY, TaskType.MULTILABEL)


@dataclass(frozen=True, eq=False)
class NetworkPainter:
    """Draws one frame of the Network view."""

    tensors: LayerOutputs
    arrangement: Arrangement
    maps: Mapping[int, LayerMaps]  # by layer index, for each of the arrangement's columns
    highlights: Mapping[int, Highlight]
    mark_style: int  # of the highlighted nodes in the outline
    current_index: int
    element_index: ElementIndex
    on_mouse: Callable[[int, ElementIndex, MouseEvent], object]
    on_layer_click: Callable[[int], object]

    def draw(self, canvas: Canvas) -> None:
        arrangement = self.arrangement
        for column in arrangement.columns:
            area = canvas.get_region(*column.area)
            maps = self.maps[column.layer_index]
            if canvas.is_part_visible("names"):
                self._draw_title(canvas.get_region(0, column.area.y, height=1), column)
            if canvas.is_part_visible("shapes"):
                area.draw_line(1, maps.describe(area.width), canvas.palette.muted)
            maps.draw(area.get_region(0, HEADING_ROWS), self.on_mouse)
        if arrangement.prediction_area:
            self._draw_prediction(canvas.get_region(*arrangement.prediction_area))
        if arrangement.hidden_indices and canvas.is_part_visible("names"):
            width = arrangement.prediction_area.x - 1 if arrangement.prediction_area else None
            self._draw_hidden_layers(canvas.get_region(0, canvas.height - 1, width))
        if arrangement.outline_rows:
            self._draw_outline(canvas.get_region(0, 0, arrangement.outline_width))

    def _get_name(self, layer_index: int) -> str:
        return self.tensors.scene.network.layer_names[layer_index] if layer_index else _("input")

    def _is_different(self, layer_index: int) -> bool:
        """Return whether a comparison is shown, in which this layer itself differs."""
        layers = self.tensors.diff.layers if isinstance(self.tensors, LayerDifferences) else {}
        return layer_index in layers and layers[layer_index].is_different

    def _find_next_title(self, column: PlacedColumn) -> tuple[int, int] | None:
        """Return the x and the first layer index of the title to the right of `column`, if any."""
        titles = [(other.area, other.group[0]) for other in self.arrangement.columns]
        if self.arrangement.prediction_area:
            titles.append((self.arrangement.prediction_area, len(self.tensors.scene.layers)))
        return next(
            (
                (area.x, layer_index)
                for area, layer_index in titles
                if area.y == column.area.y and area.x > column.area.x
            ),
            None,
        )

    def _draw_title(self, line: Canvas, column: PlacedColumn) -> None:
        """Draw the names of the column's layers, and an arrow to or from the next title."""
        next_title = self._find_next_title(column)
        available_width = (
            next_title[0] - ARROW_WIDTH if next_title else line.width
        ) - column.area.x
        title = self._format_title(column, available_width, line.palette)
        end = line.get_region(0, 0, column.area.x + available_width).draw_spans(
            column.area.x, 0, title
        )
        if next_title:
            next_x, next_index = next_title
            start = min(end, next_x - ARROW_WIDTH) + 1
            is_direct = self.tensors.scene.network.sources(next_index) == (column.group[-1],)
            self._draw_arrow(line.get_region(start, 0, next_x - start - 1), is_direct)

    def _draw_arrow(self, line: Canvas, is_direct: bool) -> None:
        """Fill `line` with an arrow. It is dotted if it passes through hidden layers."""
        palette = line.palette
        left_head, right_head = "<>" if palette.is_ascii_only else "←→"
        line.fill(palette.muted, "─" if is_direct else "·")
        if isinstance(self.tensors, LayerGradients):
            line.draw_text(0, 0, left_head, palette.key)
        else:
            line.draw_text(line.width - 1, 0, right_head, palette.key)

    def _format_title(
        self, column: PlacedColumn, available_width: int, palette: Palette
    ) -> list[Span]:
        """Return the names of a column's layers, with the displayed one emphasized. An ellipsis
        replaces the names that do not fit.
        """
        displayed_index, group = column[:2]
        style = palette.selection if displayed_index == self.current_index else palette.text
        for layer_indices in (group, sorted({group[0], displayed_index}), [displayed_index]):
            spans: list[Span] = []
            previous = group[0] - 1
            for layer_index in layer_indices:
                separator = "…" if layer_index > previous + 1 else " " if spans else ""
                name_style = style if layer_index == displayed_index else palette.muted
                mark = (DIFFERENT_MARK * self._is_different(layer_index), palette.error)
                spans += [
                    (separator, palette.muted),
                    mark,
                    (self._get_name(layer_index), name_style),
                ]
                previous = layer_index
            spans.append(("…" if previous < group[-1] else "", palette.muted))
            if sum(get_text_width(text) for text, _style in spans) <= available_width:
                break
        return spans

    def _draw_hidden_layers(self, line: Canvas) -> None:
        """List the layers that are scrolled out of view, such as `conv1 to pool1, fc2`."""
        layer_indices = self.arrangement.hidden_indices
        runs = [
            [self._get_name(layer_index) for _order, layer_index in run]
            for _offset, run in groupby(enumerate(layer_indices), lambda pair: pair[1] - pair[0])
        ]
        names = ", ".join(f"{run[0]}…{run[-1]}" if run[1:] else run[0] for run in runs)
        count = len(layer_indices)
        text = ngettext("{count} layer hidden: {names}", "{count} layers hidden: {names}", count)
        line.draw_line(0, text.format(count=count, names=names), line.palette.muted)

    def _draw_outline(self, canvas: Canvas) -> None:
        """Draw the outline, with each row's output shape, gradient norm or error."""
        network = self.tensors.scene.network
        layer_indices = self.arrangement.tab_stops
        labels = {n: format_shape(network.shapes[n]) for n in layer_indices}
        if isinstance(self.tensors, LayerGradients):
            norms = self.tensors.norms
            layer_indices = [n for n in layer_indices if self.tensors.has_finite_norm(n)]
            texts = format_column(norms[GradientKey(n)] for n in layer_indices)
            labels = dict(zip(layer_indices, texts, strict=True))
        marked_indices = {n for n, highlight in self.highlights.items() if highlight.mask.any()}
        mark_style = self.mark_style
        if isinstance(self.tensors, LayerDifferences):
            rows = [row.layer_indices for row in self.arrangement.outline_rows if row.layer_indices]
            labels = {row[-1]: self.tensors.format_error(row) for row in rows}
            marked_indices = {row[-1] for row in rows if any(map(self._is_different, row))}
            mark_style = canvas.palette.error
        draw_outline(
            canvas,
            self.arrangement.outline_rows,
            labels,
            self.current_index,
            marked_indices,
            mark_style,
            self.on_layer_click,
        )

    def _draw_prediction(self, canvas: Canvas) -> None:
        scene = self.tensors.scene
        last_index = len(scene.layers)
        highlight = self.highlights.get(last_index)
        palette = canvas.palette
        is_current = self.current_index == last_index
        title = _("prediction")
        if isinstance(self.tensors, LayerDifferences):
            scene, model_name = self.tensors.select_prediction()
            title = _("prediction of {model}").format(model=model_name)
        canvas.draw_line(0, title, palette.selection if is_current else None)
        # One logit is easily misread, so probabilities stand in until the cursor is on it.
        shows_probabilities = not is_current and scene.task in _SIGMOID_TASKS
        if canvas.height > 8 and canvas.is_part_visible("softmax"):
            subtitle = "sigmoid" if shows_probabilities else describe_outputs(scene)
            canvas.draw_line(1, subtitle, palette.muted)
        if not scene.has_output(len(scene.layers)):
            return
        on_click = partial(self._select_class, last_index)
        area = canvas.get_region(0, HEADING_ROWS if canvas.height > 8 else 1)
        if shows_probabilities:
            last_output = scene.output.size - 1
            draw_prediction(area, scene, None, lambda row: on_click(min(row, last_output)))
            return
        is_all_linked = highlight and highlight.mark == LINKED and highlight.mask.all()
        selected_index = self.element_index[0] if is_current else None
        draw_output_bars(
            area, scene, selected_index, None if is_all_linked else highlight, on_click
        )

    def _select_class(self, layer_index: int, index: int) -> None:
        self.on_mouse(layer_index, (index, 0, 0), MouseEvent(0, 0))
