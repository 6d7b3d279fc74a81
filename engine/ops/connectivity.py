"""Which input elements of a layer are connected to which output elements, for any values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock
from convscope.engine.ops.banded import BandedMatrix


class Connectivity(Protocol):
    def get_connected_outputs(self, element_index: ElementIndex) -> IndexBlock:
        """Return the output elements that read the input element at `element_index`."""

    def get_connected_inputs(self, element_index: ElementIndex) -> IndexBlock:
        """Return the input elements that the output element at `element_index` reads."""

    def forward(self, inputs: Array) -> Array:
        """Map a boolean (C, H, W) mask of inputs to the mask of the outputs that read them."""

    def backward(self, outputs: Array) -> Array:
        """Map a boolean (C, H, W) mask of outputs to the mask of the inputs that they read."""


class ChannelGroups(NamedTuple):
    """Channels in `group_count` equal groups, each fully connected, as in a grouped convolution.

    It is not stored as a matrix, which would be as large as a wide linear layer's weight.
    """

    out_channels: int
    in_channels: int
    group_count: int = 1

    def reversed(self) -> ChannelGroups:
        return ChannelGroups(self.in_channels, self.out_channels, self.group_count)

    def get_output_channels(self, channel: int) -> Array:
        """Return the output channels that read input channel `channel`."""
        group = channel // (self.in_channels // self.group_count)
        outputs_per_group = self.out_channels // self.group_count
        return np.arange(group * outputs_per_group, (group + 1) * outputs_per_group)

    def get_output_range(self, channels: range) -> range:
        """Return the output channels that read any of the input `channels`."""
        inputs_per_group = self.in_channels // self.group_count
        outputs_per_group = self.out_channels // self.group_count
        first_group = channels[0] // inputs_per_group
        last_group = channels[-1] // inputs_per_group
        return range(first_group * outputs_per_group, (last_group + 1) * outputs_per_group)

    def forward(self, inputs: Array) -> Array:
        """Map a boolean (in_channels, ...) mask to an (out_channels, ...) mask."""
        reached = inputs.reshape(
            self.group_count, self.in_channels // self.group_count, *inputs.shape[1:]
        )
        return np.asarray(reached.any(axis=1)).repeat(self.out_channels // self.group_count, axis=0)


class ChannelShift(NamedTuple):
    """Input channel c is connected to output channel c + `shift`, if that is in range."""

    out_channels: int
    in_channels: int
    shift: int

    def reversed(self) -> ChannelShift:
        return ChannelShift(self.in_channels, self.out_channels, -self.shift)

    def get_output_range(self, channels: range) -> range:
        return range(
            max(channels.start + self.shift, 0), min(channels.stop + self.shift, self.out_channels)
        )

    def get_output_channels(self, channel: int) -> Array:
        """Return the indices of the output channels that read input `channel`: (1,) or empty."""
        return np.array(self.get_output_range(range(channel, channel + 1)), int)

    def forward(self, inputs: Array) -> Array:
        """Map a boolean (in_channels, ...) mask to an (out_channels, ...) mask."""
        connected = self.get_output_range(range(self.in_channels))
        outputs = np.zeros((self.out_channels, *inputs.shape[1:]), inputs.dtype)
        outputs[connected.start : connected.stop] = inputs[
            connected.start - self.shift : connected.stop - self.shift
        ]
        return outputs


class ChannelPairs(NamedTuple):
    """Input channel `input_indices[n]` is connected to output channel `output_indices[n]`."""

    out_channels: int
    in_channels: int
    output_indices: Array
    input_indices: Array

    def reversed(self) -> ChannelPairs:
        return ChannelPairs(
            self.in_channels, self.out_channels, self.input_indices, self.output_indices
        )

    def get_output_channels(self, channel: int) -> Array:
        """Return the 1-D indices of the output channels that read input `channel`."""
        return np.asarray(self.output_indices[self.input_indices == channel])

    def get_output_range(self, channels: range) -> range:
        """Return the smallest range that contains every output connected to `channels`."""
        is_connected = (self.input_indices >= channels.start) & (self.input_indices < channels.stop)
        connected = self.output_indices[is_connected]
        return range(connected.min(), connected.max() + 1) if connected.size else range(0)

    def forward(self, inputs: Array) -> Array:
        """Map a boolean (in_channels, ...) mask to an (out_channels, ...) mask."""
        outputs = np.zeros((self.out_channels, *inputs.shape[1:]), inputs.dtype)
        for output_index, input_index in zip(self.output_indices, self.input_indices, strict=True):
            outputs[output_index] |= inputs[input_index]
        return outputs


type ChannelConnectivity = ChannelGroups | ChannelShift | ChannelPairs


@dataclass(frozen=True, eq=False)
class SeparableConnectivity:
    """Connectivity that is independent along channels, rows and columns, as in most layers.

    `rows` and `columns` are (output size, input size) matrices of connection counts. None is the
    identity.
    """

    channels: ChannelConnectivity | None = None
    rows: BandedMatrix | None = None
    columns: BandedMatrix | None = None

    def reversed(self) -> SeparableConnectivity:
        rows, columns = (
            None if matrix is None else matrix.T for matrix in (self.rows, self.columns)
        )
        return SeparableConnectivity(self.channels and self.channels.reversed(), rows, columns)

    def get_connected_outputs(self, element_index: ElementIndex) -> IndexBlock:
        rows, columns = (
            np.array([index]) if matrix is None else matrix.T.get_row(index).nonzero()[0]
            for matrix, index in zip((self.rows, self.columns), element_index[1:], strict=True)
        )
        channels = (
            self.channels.get_output_channels(element_index[0])
            if self.channels
            else np.array(element_index[:1])
        )
        return IndexBlock(channels, rows, columns)

    def get_connected_inputs(self, element_index: ElementIndex) -> IndexBlock:
        return self.reversed().get_connected_outputs(element_index)

    def forward(self, inputs: Array) -> Array:
        if self.channels is None:
            return _propagate_spatial_mask(inputs, self.rows, self.columns)
        if not isinstance(self.channels, ChannelGroups):
            return self.channels.forward(_propagate_spatial_mask(inputs, self.rows, self.columns))
        out_channels, in_channels, group_count = self.channels
        # The channels of a group share one mask.
        by_group = ChannelGroups(group_count, in_channels, group_count).forward(inputs)
        return _propagate_spatial_mask(by_group, self.rows, self.columns).repeat(
            out_channels // group_count, axis=0
        )

    def backward(self, outputs: Array) -> Array:
        return self.reversed().forward(outputs)


def _propagate_spatial_mask(
    mask: Array, rows: BandedMatrix | None, columns: BandedMatrix | None
) -> Array:
    """Apply `rows` and `columns` to a (C, H, W) mask. It is sparse, so skip its empty slices."""
    if rows is None and columns is None:
        return mask
    active_indices = [
        np.flatnonzero(mask.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))
    ]
    submask = mask[np.ix_(*active_indices)]
    shape = list(mask.shape)
    for axis, matrix in ((1, rows), (2, columns)):
        if matrix is not None:
            counts, active_indices[axis] = matrix.T.multiply_sparse_left(
                submask.swapaxes(axis, 2).astype(np.float32), active_indices[axis]
            )
            submask = counts.swapaxes(axis, 2) > 0
            shape[axis] = matrix.shape[0]
    result = np.zeros(shape, bool)
    result[np.ix_(*active_indices)] = submask
    return result


@dataclass(frozen=True)
class ReshapeConnectivity:
    """Connectivity of a reshape, which keeps every element in row-major order."""

    input_shape: ElementIndex
    output_shape: ElementIndex

    def map_index(self, element_index: ElementIndex) -> ElementIndex:
        """Return the output index of the input element at `element_index`."""
        channel, row, column = np.unravel_index(
            np.ravel_multi_index(element_index, self.input_shape), self.output_shape
        )
        return int(channel), int(row), int(column)

    def get_connected_outputs(self, element_index: ElementIndex) -> IndexBlock:
        return IndexBlock.from_index(self.map_index(element_index))

    def get_connected_inputs(self, element_index: ElementIndex) -> IndexBlock:
        return ReshapeConnectivity(self.output_shape, self.input_shape).get_connected_outputs(
            element_index
        )

    def forward(self, inputs: Array) -> Array:
        return inputs.reshape(self.output_shape)

    def backward(self, outputs: Array) -> Array:
        return outputs.reshape(self.input_shape)


@dataclass(frozen=True)
class PermutationConnectivity:
    """Connectivity of a layer that only moves elements. `invert` undoes `permute`."""

    input_shape: ElementIndex
    output_shape: ElementIndex
    permute: Callable[[Array], Array]
    invert: Callable[[Array], Array]

    def get_connected_outputs(self, element_index: ElementIndex) -> IndexBlock:
        return _move_element(element_index, self.input_shape, self.permute)

    def get_connected_inputs(self, element_index: ElementIndex) -> IndexBlock:
        return _move_element(element_index, self.output_shape, self.invert)

    def forward(self, inputs: Array) -> Array:
        return self.permute(inputs)

    def backward(self, outputs: Array) -> Array:
        return self.invert(outputs)


def _move_element(
    element_index: ElementIndex, shape: ElementIndex, permute: Callable[[Array], Array]
) -> IndexBlock:
    mask = np.zeros(shape, bool)
    mask[element_index] = True
    moved = permute(mask)
    return IndexBlock(*np.unravel_index([moved.argmax()], moved.shape))


def connect_all_to_all(size: int) -> BandedMatrix:
    """Return the (size, size) connection matrix of an axis whose outputs all read every input."""
    return BandedMatrix.create_ones((size, size))


def connect_all_to_one(input_count: int) -> BandedMatrix:
    """Return the (1, input_count) connection matrix of a global reduction along one axis."""
    return BandedMatrix.create_ones((1, input_count))
