"""Finds the parameter-free layers that rearrange an output as a `TensorView`'s indices do."""

from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.tensor_view import make_flat_indices
from convscope.engine.layers import (
    Crop,
    Layer,
    Pad,
    PixelShuffle,
    PixelUnshuffle,
    Reshape,
    Select,
    Upsample,
)
from convscope.engine.layers.indices import MAX_INDEX_COUNT
from convscope.engine.layers.pixel_shuffle import unshuffle_pixels


def create_select(indices: Array) -> Select:
    """Return the layer that selects the 1-D `indices`, or raise ConvscopeError for too many."""
    if len(indices) > MAX_INDEX_COUNT:
        message = _("selects {count:,} elements, but the limit is {limit:,}.")
        raise ConvscopeError(message.format(count=len(indices), limit=MAX_INDEX_COUNT))
    return Select(tuple(indices.tolist()))


def find_whole_channels(element_indices: Array, shape: Shape) -> Array | None:
    """Return the channels of `shape` that `element_indices` lists whole and in order, or None."""
    area = prod(shape[1:])
    if element_indices.size % area:
        return None
    rows = element_indices.reshape(-1, area)
    channel_indices = rows[:, :1] // area
    is_whole = np.array_equal(rows, channel_indices * area + make_flat_indices(area))
    return channel_indices.ravel() if is_whole else None


def factorize_indices(indices: Array, shape: ElementIndex) -> IndexBlock | None:
    """Return the channels, rows and columns of `shape` whose product is `indices`, or None.

    `indices` is a (C, H, W) array of flat indices.
    """
    _channels, height, width = shape
    channels = indices[:, 0, 0] // (height * width)
    rows = indices[0, :, 0] // width % height
    columns = indices[0, 0] % width
    expected = (channels[:, None, None] * height + rows[:, None]) * width + columns
    return IndexBlock(channels, rows, columns) if np.array_equal(indices, expected) else None


def find_layout_layers(indices: Array, shape: ElementIndex) -> list[Layer] | None:
    """Return the layers that turn an output of `shape` into its elements at `indices`, or None.

    `indices` is a (C, H, W) array of flat indices.
    """
    if block := factorize_indices(indices, shape):
        layers = _find_slicing_layers(block, shape)
        return _find_roll_layers(block, shape) if layers is None else layers
    channel_count, height, width = indices.shape
    if 1 in (height, width) and (block := factorize_indices(indices.swapaxes(1, 2), shape)):
        layers = _find_slicing_layers(block, shape)  # transposing one row or column is a reshape
        return None if layers is None else [*layers, Reshape((channel_count, height, width))]
    factor = height // shape[1]
    if factor > 1 and (height, width) == (shape[1] * factor, shape[2] * factor):
        channels = find_whole_channels(unshuffle_pixels(indices, factor), shape)
        if channels is not None:
            return [*_select_channels(channels, shape[0]), PixelShuffle(factor)]
    factor = shape[1] // height
    if factor > 1 and shape[1:] == (height * factor, width * factor):
        unshuffled = unshuffle_pixels(make_flat_indices(prod(shape)).reshape(shape), factor)
        channels = find_whole_channels(unshuffled.argsort(axis=None)[indices], unshuffled.shape)
        if channels is not None:
            return [PixelUnshuffle(factor), *_select_channels(channels, len(unshuffled))]
    return None


def _select_channels(channels: Array, channel_count: int) -> list[Layer]:
    return [] if np.array_equal(channels, np.arange(channel_count)) else [create_select(channels)]


def _find_roll_layers(block: IndexBlock, shape: ElementIndex) -> list[Layer] | None:
    """`torch.roll` is circular padding before the rows and columns, and cropping after them."""
    shifts = []
    for coordinates, size in zip((block.rows, block.columns), shape[1:], strict=True):
        shifts.append(-int(coordinates[0]) % size)
        if not np.array_equal(coordinates, np.roll(np.arange(size), shifts[-1])):
            return None
    row_shift, column_shift = shifts
    return [
        *_select_channels(block.channels, shape[0]),
        Pad((row_shift, column_shift, 0, 0), "circular"),
        Crop((0, 0, row_shift, column_shift)),
    ]


def _find_slicing_layers(block: IndexBlock, shape: ElementIndex) -> list[Layer] | None:
    """Along each spatial axis the coordinates must be a slice, with each equally often repeated."""
    slices = []
    repeats = []
    for coordinates in (block.rows, block.columns):
        distinct = np.unique(coordinates).tolist()
        step = distinct[1] - distinct[0] if len(distinct) > 1 else 1
        slices.append(range(distinct[0], distinct[-1] + 1, step))
        repeats.append(len(coordinates) // len(distinct))
        if not np.array_equal(coordinates, np.repeat(slices[-1], repeats[-1])):
            return None
    rows, columns = slices
    layers = _select_channels(block.channels, shape[0])
    if (len(rows), len(columns)) != shape[1:]:
        sides = rows.start, columns.start, shape[1] - rows.stop, shape[2] - columns.stop
        layers.append(Crop(sides, (rows.step, columns.step)))
    if repeats != [1, 1]:
        layers.append(Upsample((repeats[0], repeats[1])))
    return layers
