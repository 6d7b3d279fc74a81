"""The visible layers, and the cursor's index in each of their grids.

Each grid has its own index. The indices are synchronized to form one dependency path from an input
element to a pooled element, so Tab always moves to an element connected to the current one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Shape,
    as_3d,
    as_chw,
    format_shape,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.lazy_arrays import copy_for_edit
from convscope.engine.graph.network import Network
from convscope.engine.layers import Layer, WeightedLayer
from convscope.engine.ops.connectivity import Connectivity
from convscope.engine.scene import Scene
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.views.shared.element_selection import (
    choose_downstream_element,
    choose_upstream_element,
    find_peak,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.stages import find_stage

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

VALUES, WEIGHT, BIAS = "values", "weight", "bias"
SCALAR_KINDS = (BIAS, "mean", "var")  # pane kinds with one scalar per filter


class Pane(NamedTuple):
    """A column of the view: a layer's output (the input at index 0), kernel or bias."""

    layer_index: int
    kind: str = VALUES


@dataclass(frozen=True)
class EditableGrid:
    """An editable array: the input, one filter's kernel, or a bias."""

    grids: Array  # C x H x W
    element_index: ElementIndex
    write: Callable[[Array], Scene]  # raises ConvscopeError for an incompatible shape
    is_input: bool = False

    @property
    def value(self) -> float:
        return float(self.grids[self.element_index])


class CursorState(NamedTuple):
    """A saved cursor location."""

    layer_index: int
    pane: Pane
    element_indices: dict[int, ElementIndex]
    kernel_index: ElementIndex


def get_display_output(scene: Scene, layer_index: int) -> Array:
    """Return a layer's output without computing it. If it is not computed yet, the array is a
    placeholder of the same shape, and none of its values may be displayed.
    """
    outputs = scene.outputs
    return outputs[layer_index] if layer_index in outputs else outputs.get_placeholder(layer_index)


class Cursor:
    def __init__(self, scene: Scene, should_seek_peak: bool = False) -> None:
        """With `should_seek_peak`, start at the peak of a grid too large for numbers."""
        self.scene = scene
        self.should_seek_peak = should_seek_peak
        self.is_placed = not should_seek_peak  # whether an element has been selected yet
        self.pane = Pane(0)
        self.stage = range(1, 2)
        self.element_indices: dict[int, ElementIndex] = {}
        self.kernel_index: ElementIndex = (0, 0, 0)  # (channel, row, column) in the kernel
        self._network: Network | None = None
        self._is_backward = False
        self.diff: LiveDiff | None = None  # the comparison with a second model
        self.sync(scene)

    @property
    def visible_diff(self) -> LiveDiff | None:
        """The comparison that Layer and Network show. The backward pass hides it."""
        return None if self._is_backward else self.diff

    @property
    def is_backward(self) -> bool:
        """Whether Layer and Network show gradients. Running statistics then have no pane."""
        return self._is_backward

    @is_backward.setter
    def is_backward(self, value: bool) -> None:
        if value != self._is_backward:
            self._is_backward = value
            self._build_layouts(self.stage.start, self.pane)

    def sync(self, scene: Scene) -> None:
        """Switch to `scene`, rebuilding the layouts if its network differs."""
        self.scene = scene
        if scene.network != self._network:
            self._network = scene.network
            self.show_stage(self.stage.start, self.pane)

    def show_stage(self, layer_index: int, pane: Pane) -> None:
        """Show the stage containing `layer_index`, with the cursor on or near `pane`."""
        self._build_layouts(layer_index, pane)
        self.move_to(self.element_index)

    def _build_layouts(self, layer_index: int, pane: Pane) -> None:
        network = self.scene.network
        self.stage = stage = find_stage(network, layer_index)
        self.source_indices = tuple(dict.fromkeys(network.sources(stage.start)))
        self.layouts: dict[Pane, FlatLayout] = {}
        consumer_indices = [*[stage.start] * len(self.source_indices), *stage[1:], 0]
        for output_index, consumer_index in zip(
            (*self.source_indices, *stage), consumer_indices, strict=True
        ):
            shape = network.shapes[output_index]
            consumer = network.layers[consumer_index - 1] if consumer_index else None
            window = consumer.get_window(shape) if consumer else None
            layout = (
                FlatLayout(as_3d(shape), window, consumer.padding_value)
                if consumer and window
                else FlatLayout(shape)
            )
            self.layouts[Pane(output_index)] = layout
            self.element_indices[output_index] = layout.clamp(
                self.element_indices.get(output_index, (0, 0, 0))
            )
            if consumer_index == stage.start and isinstance(consumer, WeightedLayer):
                self.layouts[Pane(consumer_index, WEIGHT)] = FlatLayout(
                    consumer.get_kernel_shape(shape)
                )
                kinds = (BIAS,) if self._is_backward else SCALAR_KINDS
                for name in filter(consumer.get_all_array_shapes(shape).__contains__, kinds):
                    self.layouts[Pane(consumer_index, name)] = FlatLayout((1, 1, 1))
        nearest_index = (
            min(pane.layer_index, stage[-1])
            if pane.layer_index >= stage.start
            else self.source_indices[0]
        )
        self.pane = pane if pane in self.layouts else Pane(nearest_index)

    def get_state(self) -> CursorState:
        return CursorState(
            self.stage.start, self.pane, dict(self.element_indices), self.kernel_index
        )

    def restore_state(self, state: CursorState) -> None:
        self.element_indices = dict(state.element_indices)
        self.kernel_index = state.kernel_index
        self._build_layouts(state.layer_index, state.pane)

    def go_to_layer(self, layer_index: int, element_index: ElementIndex | None = None) -> None:
        """Move the cursor to a layer's output, or to the input if `layer_index` is 0."""
        layer_index = min(layer_index, len(self.scene.layers))
        if element_index:
            self.element_indices[layer_index] = element_index
            self.is_placed = True
        elif layer_index and layer_index not in self.element_indices:
            self.element_indices[layer_index] = self._find_peak(layer_index)
        self.show_stage(layer_index, Pane(layer_index))

    def _find_peak(self, layer_index: int) -> ElementIndex:
        return find_peak(self.scene, layer_index) if self.should_seek_peak else (0, 0, 0)

    def move_to_peak(self) -> None:
        """Move to the peak of the stage's first layer, and to an input in its window."""
        first_index = self.stage.start
        self.is_placed = True
        self.element_indices[self.source_index] = (0, -9999, -9999)  # outside every window
        try:
            self.move_to(self._find_peak(first_index), Pane(first_index))
        finally:  # restore a valid index even after cancellation
            self.element_indices[self.source_index] = self.layouts[Pane(self.source_index)].clamp(
                self.element_indices[self.source_index]
            )

    @property
    def first_layer(self) -> Layer:
        return self.scene.layer(self.stage.start)

    @property
    def input_shape(self) -> Shape:
        return self.scene.network.shapes[self.source_index]

    @property
    def source_index(self) -> int:
        """The layer index of the stage's input. For a merge layer, the input under the cursor, or
        else the first.
        """
        return (
            self.pane.layer_index
            if self.pane.layer_index in self.source_indices
            else self.source_indices[0]
        )

    def get_input_index(self, layer_index: int) -> int:
        """Return the index of the input of `layer_index`, a layer in the stage."""
        return self.source_index if layer_index == self.stage.start else layer_index - 1

    def get_consumer_index(self, layer_index: int) -> int:
        """Return the index of the layer in the stage that consumes `layer_index`."""
        return max(layer_index + 1, self.stage.start)

    @property
    def scalar_panes(self) -> list[Pane]:
        return [pane for pane in self.layouts if pane.kind in SCALAR_KINDS]

    @property
    def layer_index(self) -> int:
        """The index of the layer whose arithmetic is displayed."""
        return max(self.pane.layer_index, self.stage.start)

    @property
    def layout(self) -> FlatLayout:
        return self.layouts[self.pane]

    @property
    def element_index(self) -> ElementIndex:
        return self.get_element_index(self.pane)

    @property
    def value(self) -> float:
        return float(
            as_chw(self.slice_for_pane(self.pane, self.get_array(self.pane)))[self.element_index]
        )

    def get_output_layout(self, layer_index: int) -> FlatLayout:
        return self.layouts[Pane(layer_index)]

    def get_element_index(self, pane: Pane) -> ElementIndex:
        if pane.kind == VALUES:
            return self.element_indices[pane.layer_index]
        return self.layouts[pane].clamp(self.kernel_index)

    def get_connectivity(self, source: int, consumer_index: int) -> Connectivity:
        network = self.scene.network
        return network.get_connectivity(
            consumer_index, network.sources(consumer_index).index(source)
        )

    def get_dependent_block(self, layer_index: int) -> IndexBlock:
        """Return the consumer's elements that depend on the selected one of `layer_index`."""
        return self.get_connectivity(
            layer_index, self.get_consumer_index(layer_index)
        ).get_connected_outputs(self.element_indices[layer_index])

    def get_source_block(self, source: int) -> IndexBlock:
        """Return the elements of `source` that the first layer's selected one reads."""
        return self.get_connectivity(source, self.stage.start).get_connected_inputs(
            self.element_indices[self.stage.start]
        )

    def get_input_channels(self) -> range:
        first_layer = self.first_layer
        assert isinstance(first_layer, WeightedLayer)
        return first_layer.get_input_channels(
            self.element_indices[self.stage.start][0], self.input_shape
        )

    def move_to(self, element_index: ElementIndex, pane: Pane | None = None) -> None:
        """Select `element_index` in `pane`, and synchronize the other panes."""
        pane = pane or self.pane
        first_index = self.stage.start
        source = self.source_index
        element_index = self.layouts[pane].clamp(element_index)
        if pane.kind == VALUES:
            self.element_indices[pane.layer_index] = element_index
        elif pane.kind == WEIGHT:
            self.kernel_index = element_index
            self.element_indices[source] = (
                self.get_input_channels()[element_index[0]],
                *self.element_indices[source][1:],
            )
        if self.scene.network.is_too_large:  # no outputs are computed
            return
        layer_index = pane.layer_index
        while layer_index < self.stage[-1]:
            self.element_indices[self.get_consumer_index(layer_index)] = choose_downstream_element(
                self, layer_index
            )
            layer_index = self.get_consumer_index(layer_index)
        for layer_index in range(pane.layer_index, first_index, -1):
            self.element_indices[layer_index - 1] = choose_upstream_element(
                self, layer_index, layer_index - 1
            )
        for source_index in self.source_indices:
            if source_index != pane.layer_index:
                self.element_indices[source_index] = choose_upstream_element(
                    self, first_index, source_index
                )
        if Pane(first_index, WEIGHT) in self.layouts:
            input_channels = self.get_input_channels()
            kernel_channel = min(
                max(self.element_indices[source][0] - input_channels.start, 0),
                len(input_channels) - 1,
            )
            self.kernel_index = (kernel_channel, *self.kernel_index[1:])

    def slice_for_pane(
        self,
        pane: Pane,
        array: Array,
        channel: int | None = None,
        element_index: ElementIndex | None = None,
    ) -> Array:
        """Return a NumPy view of `array` for `pane`: all of an output, or one filter's C x H x W
        weights or 1 x 1 x 1 bias.
        """
        if pane.kind == VALUES:
            return array
        first_layer = self.first_layer
        element_index = element_index or self.element_indices[self.stage.start]
        assert isinstance(first_layer, WeightedLayer)
        element_index = element_index if channel is None else (channel, *element_index[1:])
        if pane.kind == WEIGHT:
            return first_layer.get_kernel(array, element_index, self.input_shape)
        return np.asarray(array[(*first_layer.get_bias_index(element_index), None, None, None)])

    def get_array(self, pane: Pane) -> Array:
        if pane.kind == VALUES:
            return self.scene.outputs[pane.layer_index]
        return self.scene.params(pane.layer_index)[pane.kind]

    def get_display_array(self, pane: Pane) -> Array:
        """Return the pane's array, or a placeholder unless `is_ready(pane)`."""
        return (
            get_display_output(self.scene, pane.layer_index)
            if pane.kind == VALUES
            else self.get_array(pane)
        )

    def compute_outputs(self, frame: Frame) -> bool:
        """Compute the outputs that the stage reads and writes. Return whether all are ready."""
        layer_indices = [pane.layer_index for pane in self.layouts if pane.kind == VALUES]
        are_ready = [frame.compute_output(self.scene, layer_index) for layer_index in layer_indices]
        return all(are_ready)

    def is_ready(self, pane: Pane) -> bool:
        return pane.kind != VALUES or self.scene.has_output(pane.layer_index)

    def get_editable_grid(self, pane: Pane | None = None) -> EditableGrid:
        """Return the grid of `pane`. Raises ConvscopeError for a layer's output."""
        pane = pane or self.pane
        if pane == Pane(0):
            return EditableGrid(
                self.scene.network_input,
                self.element_indices[0],
                self.scene.with_network_input,
                is_input=True,
            )
        if pane.kind == VALUES:
            raise ConvscopeError(
                _("An output cannot be edited. Tab goes to the input and the weights.")
            )

        def write(grids: Array) -> Scene:
            scene = self.scene
            current = self.slice_for_pane(pane, self.get_array(pane))
            if (
                grids.shape[1:] != current.shape[1:]
                and pane.kind == WEIGHT
                and "k" in self.first_layer.settings
            ):
                scene = scene.with_layer(
                    pane.layer_index, self.first_layer.with_settings(k=grids.shape[1:])
                )
            array = copy_for_edit(scene.params(pane.layer_index)[pane.kind])
            element_index = FlatLayout(scene.network.shapes[pane.layer_index]).clamp(
                self.element_indices[pane.layer_index]
            )
            destination = self.slice_for_pane(pane, array, element_index=element_index)
            if grids.shape[1:] != destination.shape[1:] or len(grids) not in (1, len(destination)):
                raise ConvscopeError(
                    _(
                        "The grid has shape {expected}, but the new values have shape {actual}."
                    ).format(
                        expected=format_shape(destination.shape), actual=format_shape(grids.shape)
                    )
                )
            with np.errstate(over="ignore"):  # in a float16 weight; the scene rejects infinity
                destination[...] = grids
            array.flags.writeable = False
            return scene.with_params(pane.layer_index, **{pane.kind: array})

        return EditableGrid(
            self.slice_for_pane(pane, self.get_array(pane)), self.get_element_index(pane), write
        )
