"""Theoretical receptive fields: the input pixels that an element can depend on."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from convscope.engine.analysis.path_counts import count_paths
from convscope.engine.core.arrays import Array, ElementIndex, Pair, Shape, as_3d
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.network import Network
from convscope.engine.layers import Concat, Layer, Merge
from convscope.engine.layers.reshaping import ReshapeBase
from convscope.engine.ops.window import join_axis_formulas, take_extremes

_MAX_SAMPLED_CHANNELS = 16
BoundingBox = tuple[range, range]  # rows and columns of the input
Jumps = tuple[Fraction, Fraction]
_UNIT_JUMP: Jumps = (Fraction(1), Fraction(1))


@dataclass(frozen=True)
class ReceptiveFieldGeometry:
    """One layer's receptive field size and jump, each as (rows, columns)."""

    size: Pair  # in input pixels
    jump: Jumps  # pixels between the receptive fields of adjacent elements
    span: Pair  # the layer's dilated kernel size
    formula: str
    is_map: bool = True  # whether its spatial axes still correspond to the image's
    largest_jump: Jumps = _UNIT_JUMP  # on any path from the input


@dataclass(frozen=True)
class _FieldState:
    """The state that the receptive field recurrence passes to the next layer."""

    geometry: ReceptiveFieldGeometry
    start: Pair = (0, 0)  # of element (0, 0)'s field, excluding `broadcast_box`
    size: Pair = (1, 1)  # likewise
    flattened_size: Pair = (1, 1)  # of a flattened map whose elements are not yet mixed
    broadcast_box: BoundingBox | None = None  # seen by all elements, through a broadcast input
    is_irregular: bool = False  # field sizes vary by element, so no formula holds
    is_misaligned: bool = False  # the paths disagree on an element's location

    def get_box(self, row: int, column: int) -> BoundingBox:
        axes = zip(self.start, (row, column), self.geometry.jump, self.size, strict=True)
        rows, columns = (
            range(s + int(index * j), s + int(index * j) + size) for s, index, j, size in axes
        )
        return _unite_boxes(
            [(rows, columns), *([self.broadcast_box] if self.broadcast_box else [])]
        )


def _unite_boxes(boxes: Sequence[BoundingBox]) -> BoundingBox:
    rows, columns = (
        range(
            min(extent.start for extent in axis_ranges), max(extent.stop for extent in axis_ranges)
        )
        for axis_ranges in zip(*boxes, strict=True)
    )
    return rows, columns


def _get_box_size(box: BoundingBox) -> Pair:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


@lru_cache(maxsize=8)
def compute_receptive_field_geometries(network: Network) -> list[ReceptiveFieldGeometry]:
    """Return the geometry for each layer index, starting with the input.

        size = previous size + (span - 1) * previous jump
        jump = previous jump * stride

    `span` is the dilated kernel size. A merge's field is the union of its inputs' fields.
    """
    states = [_FieldState(ReceptiveFieldGeometry((1, 1), _UNIT_JUMP, (1, 1), "1"))]
    for layer_index, layer in enumerate(network.layers, 1):
        inputs = [states[source] for source in network.sources(layer_index)]
        is_merge = isinstance(layer, Merge)
        state = (
            _propagate_merge(network, layer_index, inputs)
            if is_merge
            else _propagate_layer(network, layer_index, inputs[0])
        )
        has_grown = (
            is_merge
            or layer.reads_whole_map
            or state.geometry.span != (1, 1)
            or (state.is_misaligned and layer.can_mix_elements)
        )
        size = None
        if state.is_irregular and has_grown:
            size = _measure_largest_field(network, layer_index, state.is_misaligned)
            state = replace(state, size=size, broadcast_box=None)
        elif state.broadcast_box:
            size = _get_box_size(
                state.get_box(
                    *find_center_element(network, layer_index)[1:]
                    if state.geometry.is_map
                    else (0, 0)
                )
            )
        if size:
            formula = join_axis_formulas(*map(str, size))
            state = replace(state, geometry=replace(state.geometry, size=size, formula=formula))
        states.append(state)
    return [state.geometry for state in states]


def _propagate_layer(network: Network, layer_index: int, previous: _FieldState) -> _FieldState:
    layer = network.layers[layer_index - 1]
    shape = network.get_input_shape(layer_index)
    previous_geometry = previous.geometry
    spans_and_strides = layer.get_spans_and_strides(shape)
    flattened_size = previous.flattened_size
    start = previous.start
    strides = _UNIT_JUMP
    input_size = as_3d(shape)[1:]
    output_size = as_3d(network.shapes[layer_index])[1:]
    is_map = previous_geometry.is_map and (
        spans_and_strides is not None or input_size == output_size
    )
    if not previous_geometry.is_map:
        span, flattened_size = (
            (flattened_size, (1, 1)) if layer.can_mix_elements else ((1, 1), flattened_size)
        )
    elif spans_and_strides:
        span, strides = zip(*spans_and_strides, strict=True)
        top, left = (
            min(layer.get_input_coordinates(axis, {0}, shape), default=0)
            * previous_geometry.jump[axis]
            for axis in (0, 1)
        )
        start = start[0] + int(top), start[1] + int(left)
    elif is_map or layer.can_mix_elements:
        span = (1, 1) if is_map else input_size
    else:
        span = (1, 1)
        flattened_size = input_size
    axes = list(zip(previous.size, span, previous_geometry.jump, strict=True))
    height, width = (int(size + (window_span - 1) * jump) for size, window_span, jump in axes)
    formula = join_axis_formulas(
        *(f"{s} + ({k} - 1)*{j} = {int(s + (k - 1) * j)}" for s, k, j in axes)
    )
    jump = (previous_geometry.jump[0] * strides[0], previous_geometry.jump[1] * strides[1])
    is_map = is_map and len(network.shapes[layer_index]) == 3
    geometry = ReceptiveFieldGeometry(
        (height, width),
        jump,
        span,
        formula,
        is_map,
        _get_max_jump([jump, previous_geometry.largest_jump]),
    )
    is_irregular = previous.is_irregular or any(stride.denominator > 1 for stride in strides)
    broadcast_box = previous.broadcast_box
    if layer.reads_whole_map and previous_geometry.is_map:
        corners = previous.get_box(0, 0), previous.get_box(input_size[0] - 1, input_size[1] - 1)
        broadcast_box = _unite_boxes(corners)
    return replace(
        previous,
        broadcast_box=broadcast_box,
        geometry=geometry,
        start=start,
        size=geometry.size,
        flattened_size=flattened_size,
        is_irregular=is_irregular,
    )


def _get_max_jump(jumps: Sequence[Jumps]) -> Jumps:
    return max(jump[0] for jump in jumps), max(jump[1] for jump in jumps)


def _propagate_merge(
    network: Network, layer_index: int, inputs: Sequence[_FieldState]
) -> _FieldState:
    maps: list[_FieldState] = []
    broadcast_boxes = [state.broadcast_box for state in inputs if state.broadcast_box]
    for state, source in zip(inputs, network.sources(layer_index), strict=True):
        if state.geometry.is_map and network.shapes[source][1:] == network.shapes[layer_index][1:]:
            maps.append(state)
        else:
            broadcast_boxes.append(state.get_box(0, 0))
    is_map = len({state.geometry.jump for state in maps}) == 1
    is_misaligned = not is_map or any(r.is_misaligned or r.flattened_size != (1, 1) for r in inputs)
    union = _unite_boxes(
        [replace(state, broadcast_box=None).get_box(0, 0) for state in maps or inputs]
    )
    formulas = []
    for axis, size in enumerate(_get_box_size(union)):
        sizes = [state.size[axis] for state in maps or inputs]
        formulas.append(
            f"max({', '.join(map(str, sizes))}) = {size}" if size in sizes else str(size)
        )
    largest_jump = _get_max_jump([state.geometry.largest_jump for state in inputs])
    jump = (maps or inputs)[0].geometry.jump
    return _FieldState(
        ReceptiveFieldGeometry(
            _get_box_size(union), jump, (1, 1), join_axis_formulas(*formulas), is_map, largest_jump
        ),
        (union[0].start, union[1].start),
        _get_box_size(union),
        broadcast_box=_unite_boxes(broadcast_boxes) if broadcast_boxes else None,
        is_irregular=is_misaligned or any(state.is_irregular for state in inputs),
        is_misaligned=is_misaligned,
    )


def _measure_largest_field(network: Network, layer_index: int, center_only: bool) -> Pair:
    coordinates = (
        [find_center_element(network, layer_index)[1:]]
        if center_only
        else [(index, index) for index in range(16)]
    )
    channels = range(network.shapes[layer_index][0])
    sizes = [
        _get_box_size(_trace_box(network, layer_index, channels, *coordinate))
        for coordinate in coordinates
    ]
    return max(size[0] for size in sizes), max(size[1] for size in sizes)


def compute_field_box(network: Network, layer_index: int, element: ElementIndex) -> BoundingBox:
    """Return the input rows and columns that `element` depends on. They may include padding."""
    # Step back through the layers that map one input element to one output element.
    while layer_index and not network.layers[layer_index - 1].can_mix_elements:
        (element,) = (
            network.get_connectivity(layer_index).get_connected_inputs(element).list_indices()
        )
        layer_index = network.get_first_source(layer_index)
    return _trace_box(network, layer_index, range(element[0], element[0] + 1), *element[1:])


def _trace_box(
    network: Network, layer_index: int, channels: range, row: int, column: int
) -> BoundingBox:
    pending = {layer_index: (channels, [{row}, {column}])}
    for index in range(layer_index, 0, -1):
        if index not in pending:
            continue
        layer = network.layers[index - 1]
        channels, output_coordinates = pending.pop(index)
        for input_index, source in enumerate(network.sources(index)):
            shape = network.shapes[source]
            input_channels = _get_input_channels(network, index, input_index, channels)
            input_coordinates = output_coordinates
            if not input_channels:
                continue
            if _has_sliding_window(layer, shape):
                input_coordinates = [
                    take_extremes(
                        sorted(layer.get_input_coordinates(axis, output_coordinates[axis], shape))
                    )
                    for axis in (0, 1)
                ]
            elif layer.reads_whole_map or as_3d(shape)[1:] != as_3d(network.shapes[index])[1:]:
                input_coordinates = [take_extremes(range(size)) for size in as_3d(shape)[1:]]
            if source in pending:
                other, (rows, columns) = pending[source]
                input_channels = range(
                    min(input_channels.start, other.start), max(input_channels.stop, other.stop)
                )
                input_coordinates = [input_coordinates[0] | rows, input_coordinates[1] | columns]
            pending[source] = input_channels, input_coordinates
    ranges = (
        range(min(extent), max(extent) + 1) if extent else range(0) for extent in pending[0][1]
    )
    return next(ranges), next(ranges)


@lru_cache(maxsize=1024)
def _has_sliding_window(layer: Layer, shape: Shape) -> bool:
    return layer.get_spans_and_strides(shape) is not None


def _get_input_channels(
    network: Network, layer_index: int, input_index: int, channels: range
) -> range:
    """Return the channels of input `input_index` that the output `channels` depend on."""
    layer = network.layers[layer_index - 1]
    shape = network.shapes[network.sources(layer_index)[input_index]]
    connectivity = layer.get_channel_connectivity(shape)
    if isinstance(layer, Concat):
        connectivity = layer.get_input_connectivity(
            [network.shapes[index] for index in network.sources(layer_index)], input_index
        ).channels
    if connectivity:
        return connectivity.reversed().get_output_range(channels)
    return range(shape[0]) if isinstance(layer, ReshapeBase) else channels


@dataclass(frozen=True, eq=False)
class ReceptiveField:
    rows: range
    columns: range
    path_counts: Array  # (H, W): paths from each pixel, as arbitrary-precision integers

    @property
    def size(self) -> Pair:
        return _get_box_size((self.rows, self.columns))

    @property
    def center(self) -> tuple[float, float]:
        row = (self.rows.start + self.rows.stop - 1) / 2
        column = (self.columns.start + self.columns.stop - 1) / 2
        return row, column

    @cached_property
    def box_mask(self) -> Array:
        """An (H, W) mask of the part of the bounding box that is inside the image."""
        mask = np.zeros(self.path_counts.shape, bool)
        top, bottom, left, right = (
            min(max(edge, 0), max(mask.shape))
            for edge in (self.rows.start, self.rows.stop, self.columns.start, self.columns.stop)
        )
        mask[top:bottom, left:right] = True
        return mask

    @cached_property
    def hole_mask(self) -> Array:
        """A mask of the pixels inside the box that no path reaches."""
        return np.asarray(self.box_mask & (self.path_counts == 0))

    @cached_property
    def image_slices(self) -> tuple[slice, slice] | None:
        """The image region that contains the box and every path. None if it is all padding."""
        mask = self.box_mask | (self.path_counts > 0)
        if not mask.any():
            return None
        rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def compute_receptive_field(
    network: Network, layer_index: int, element: ElementIndex
) -> ReceptiveField:
    """Return the receptive field of `element`, (channel, row, column), in a layer."""
    return create_receptive_field_task(network, layer_index, element).wait()


def create_receptive_field_task(
    network: Network, layer_index: int, element: ElementIndex
) -> Task[ReceptiveField]:
    def compute() -> Generator[StepProgress, None, ReceptiveField]:
        paths = yield from count_paths(network, layer_index, element)
        yield StepProgress(1)
        return ReceptiveField(*compute_field_box(network, layer_index, element), paths)

    return Task(compute())


def find_last_feature_map(network: Network) -> int:
    """Return the layer index of the last feature map, or 0 if there is none."""
    return max(index for index, shape in enumerate(network.shapes) if len(shape) == 3)


def find_center_element(network: Network, layer_index: int) -> ElementIndex:
    """Return the index of the central element. After a concat, it is in the channel with the
    largest receptive field.
    """
    channels, height, width = as_3d(network.shapes[layer_index])
    if not any(isinstance(layer, Concat) for layer in network.layers[:layer_index]):
        return 0, height // 2, width // 2
    sampled_channels = np.unique(
        np.linspace(0, channels - 1, _MAX_SAMPLED_CHANNELS).astype(int)
    ).tolist()
    candidates = [(channel, height // 2, width // 2) for channel in sampled_channels]
    return max(
        candidates,
        key=lambda element: prod(_get_box_size(compute_field_box(network, layer_index, element))),
    )
