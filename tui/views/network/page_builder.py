"""Computes what one frame of the Network view shows, and lays it out."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from convscope.engine.analysis.dependencies import create_dependency_task
from convscope.engine.core.arrays import Array, ElementIndex
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.tasks import Task
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.graph.network import Network
from convscope.engine.layers import ChannelScale
from convscope.engine.layers.activations import Activation
from convscope.engine.layers.pooling import Pool
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import MouseEvent
from convscope.tui.rendering.style import REVERSE
from convscope.tui.state.editor import MAX_SYNCHRONOUS_OPERATIONS
from convscope.tui.views.network.arrangement import Arrangement, Arranger
from convscope.tui.views.network.differences import LayerDifferences
from convscope.tui.views.network.display import (
    ALL_LAYERS,
    PER_MAP,
    DisplayOptions,
    choose_scales,
    get_highlight_legend,
    highlight_changes,
    highlight_trace,
    label_scale,
)
from convscope.tui.views.network.gradients import (
    draw_gradient_norms,
    list_weight_keys,
)
from convscope.tui.views.network.maps import (
    Highlight,
    LayerMaps,
)
from convscope.tui.views.network.outline import (
    OutlineRow,
)
from convscope.tui.views.network.page import (
    NetworkPage,
    create_backward_page,
    create_diff_page,
    create_forward_page,
)
from convscope.tui.views.network.painter import NetworkPainter
from convscope.tui.views.network.tensors import LayerGradients, LayerOutputs
from convscope.tui.views.shared.action_runner import finish_if_small
from convscope.tui.views.shared.cursor import VALUES
from convscope.tui.views.shared.explanation import ArithmeticPanel
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.stages import split_into_stages
from convscope.tui.views.shared.view import View


class PageBuilder:
    """Owns the state that outlives a frame: the gradients, the trace and the scroll offset."""

    def __init__(
        self,
        view: View,
        options: DisplayOptions,
        on_mouse: Callable[[int, ElementIndex, MouseEvent], object],
        on_layer_click: Callable[[int], object],
    ) -> None:
        self.cursor = view.cursor
        self._view = view
        self._options = options
        self._on_mouse = on_mouse
        self._on_layer_click = on_layer_click
        self._trace_task = SingleEntryCache[Task[list[Array]]]()
        self._gradients = SingleEntryCache[LayerGradients](operator.is_)
        self._arrangement = Arrangement()
        self._outline_rows: Sequence[OutlineRow] = ()

    @property
    def scene(self) -> Scene:
        return self._view.scene

    def get_gradients(self) -> LayerGradients:
        return self._gradients.get(self.scene, partial(LayerGradients, self.scene))

    def build(self, frame: Frame, outline_rows: Sequence[OutlineRow]) -> NetworkPage:
        """Compute until the frame's deadline. Without `outline_rows`, there is no outline."""
        self._outline_rows = outline_rows
        page = (self._build_backward if self.cursor.is_backward else self._build_forward)(frame)
        if page.map_rows > 0:
            self._add_maps(frame, page)
        return page

    def _build_forward(self, frame: Frame) -> NetworkPage:
        for layer_index in self._list_visible_outputs():
            frame.compute_output(self.scene, layer_index)
        self.cursor.compute_outputs(frame)
        if diff := self.cursor.visible_diff:
            has_outline = bool(self._outline_rows)
            layer_index = self.cursor.pane.layer_index
            return create_diff_page(frame, diff, layer_index, has_outline, self._on_layer_click)
        page = create_forward_page(frame, self.scene, self.cursor.pane)
        if page.panel_rows:
            page.draw_panel = ArithmeticPanel(self.cursor, self._view.scales).draw
        return page

    def _build_backward(self, frame: Frame) -> NetworkPage:
        gradients = self.get_gradients()
        layer_index = self.cursor.pane.layer_index
        task = Task(gradients.compute_incrementally(*list_weight_keys(self.scene, layer_index)))
        frame.run(finish_if_small(self.scene, task))
        page = create_backward_page(frame, self.scene)
        page.draw_panel = partial(
            draw_gradient_norms,
            gradients=gradients,
            layer_index=layer_index,
            on_click=self._on_layer_click,
        )
        return page

    def _retain_tensors(self, frame: Frame, layer_indices: Sequence[int]) -> None:
        """Keep the displayed arrays of a large network in memory, and recompute any freed one."""
        if self.cursor.is_backward:
            keys = [GradientKey(layer_index) for layer_index in sorted(layer_indices, reverse=True)]
            frame.run(Task(self.scene.backward_pass.compute_incrementally(*keys)))
            frame.retain_gradients(self.scene, keys)
        else:
            for layer_index in layer_indices:
                frame.compute_output(self.scene, layer_index)
                if self.cursor.diff:
                    self.cursor.diff.request_output(layer_index, frame)

    def _list_visible_outputs(self) -> list[int]:
        """Return the layer indices to compute, in order of appearance."""
        scene = self.scene
        if not (self._outline_rows or self._options.shows_mosaic):
            return [stage[-1] for stage in split_into_stages(scene.network)]
        layer_index = self.cursor.pane.layer_index
        needs_last = not layer_index or scene.output_names or self._options.scaling == ALL_LAYERS
        return [layer_index, len(scene.layers)] if needs_last else [layer_index]

    def _compute_trace(self, frame: Frame) -> list[Array] | None:
        """Return a mask for each layer index; None if tracing is off or pending."""
        if not self._options.shows_trace(self.cursor):
            return None
        layer_index = self.cursor.pane.layer_index
        key = self.scene.network, layer_index, self.cursor.element_indices[layer_index]
        task = self._trace_task.get(key, partial(create_dependency_task, *key))
        return task.result if frame.run(task) else None

    def _compute_highlights(self, frame: Frame) -> dict[int, Highlight]:
        """Highlight what the last edit changed, or else the trace."""
        if not frame.is_part_visible("trace") or self.cursor.visible_diff:
            return {}
        arrangement = self._arrangement
        layer_indices = {len(self.scene.layers), *(c.layer_index for c in arrangement.columns)}
        was_just_edited = self._options.was_just_edited and not self.cursor.is_backward
        # After an edit of a large network, comparing every layer is too slow.
        is_large = self.scene.network.operation_count > MAX_SYNCHRONOUS_OPERATIONS
        if arrangement.outline_rows and not (was_just_edited and is_large):
            layer_indices.update(arrangement.tab_stops)
        trace = self._compute_trace(frame)
        changes = self._view.editor.change_highlights
        if was_just_edited and (highlights := highlight_changes(changes, layer_indices)):
            return highlights
        layer_indices.discard(self.cursor.pane.layer_index)
        return highlight_trace(trace, layer_indices) if trace else {}

    def _arrange(self, frame: Frame, tensors: LayerOutputs, height: int) -> Arrangement:
        current_index = self.cursor.pane.layer_index
        has_color = frame.palette.has_color
        arranger = Arranger(
            tensors, current_index, frame.width, height, has_color, self._view.numeric_grids
        )
        if self._outline_rows:
            return arranger.arrange_with_outline(self._outline_rows)
        if self._options.shows_mosaic:
            return arranger.arrange_mosaic()
        return arranger.arrange_side_by_side(self._arrangement.first_column)

    def _add_maps(self, frame: Frame, page: NetworkPage) -> None:
        """Give `page` its painter and its legend."""
        cursor = self.cursor
        current_index = cursor.pane.layer_index
        element_index = cursor.element_indices[current_index]
        scaling = self._options.scaling
        tensors = self.get_gradients() if cursor.is_backward else LayerOutputs(self.scene)
        if cursor.visible_diff:
            tensors = LayerDifferences(self.scene, cursor.visible_diff)
        self._arrangement = arrangement = self._arrange(frame, tensors, page.map_rows)
        highlights = self._compute_highlights(frame)
        page.mark_legend = get_highlight_legend(highlights, frame.palette)
        layer_indices = [column.layer_index for column in arrangement.columns]
        if self.scene.network.is_large:
            self._retain_tensors(frame, layer_indices)
        scales = choose_scales(tensors, layer_indices, scaling, self._view.scales)
        sort_indices = {
            n: _find_sort_index(self.scene.network, n, layer_indices) for n in layer_indices
        }
        maps = {
            n: LayerMaps(
                tensors,
                n,
                sort_indices[n],
                element_index[0] if sort_indices[n] == sort_indices.get(current_index) else None,
                tiling,
                scales[n],
                scaling == PER_MAP,
                highlights.get(n),
                element_index if n == current_index else None,
                self._view.typed_text if cursor.pane.kind == VALUES else "",
            )
            for n, _group, tiling, _area in arrangement.columns
        }
        # The input's gray scale needs no legend, so the next layer's is shown.
        legend_index = (
            current_index if current_index or cursor.is_backward else layer_indices[:2][-1] or None
        )
        if legend_index is not None and legend_index in scales:
            page.legend = label_scale(tensors, legend_index, scales[legend_index], scaling)
        page.painter = NetworkPainter(
            tensors,
            arrangement,
            maps,
            highlights,
            _get_node_style(page, frame),
            current_index,
            element_index,
            self._on_mouse,
            self._on_layer_click,
        )


def _find_sort_index(network: Network, layer_index: int, visible_indices: Sequence[int]) -> int:
    """Return the first visible layer that has the same channels, so that their tiles line up."""
    while layer_index:
        layer = network.layers[layer_index - 1]
        source = network.get_first_source(layer_index)
        keeps_channels = isinstance(layer, Activation | ChannelScale | Pool)
        if not (keeps_channels and source and source in visible_indices):
            break
        layer_index = source
    return layer_index


def _get_node_style(page: NetworkPage, frame: Frame) -> int:
    """Return the style of a highlighted node in the outline: the mark's color, as text."""
    if not page.mark_legend:
        return frame.palette.strong
    _symbol, style = page.mark_legend[0]
    return frame.palette.to_foreground_style(style) if frame.palette.has_color else REVERSE
