"""Editing operations on (C, H, W) arrays. None modifies its argument."""

from decimal import Decimal

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, ElementIndex, Pair


def is_integer_valued(values: Array) -> bool:
    """Return whether every element of `values`, of any shape and dtype, is an integer."""
    return bool((values == np.rint(values)).all())


def add_decimal(value: float, step: float) -> float:
    """Return `value + step` in decimal arithmetic: 0.1 + 0.2 is 0.3, not 0.30000000000000004."""
    return float(Decimal(repr(float(value))) + Decimal(repr(step)))


def randomize_values(array: Array, is_signed: bool, generator: np.random.Generator) -> Array:
    """Return random values shaped like `array`: integers in its range if it is integer-valued."""
    max_value = max(float(abs(array).max()), 1.0)
    min_value = -max_value if is_signed or array.min() < 0 else 0.0
    if is_integer_valued(array) and max_value < 2**31:
        return generator.integers(
            int(min_value), int(max_value), array.shape, endpoint=True
        ).astype(float)
    return generator.uniform(min_value / max_value, 1, array.shape).round(2) + 0.0


def invert_values(array: Array, is_signed: bool) -> Array:
    """Negate signed values. For an image, swap dark and light: max(1, array.max()) - array."""
    if is_signed or array.min() < 0:
        return 0.0 - array
    return np.asarray(max(float(array.max()), 1.0) - array)


def shift_array(array: Array, row_shift: int, column_shift: int, wrap: bool = False) -> Array:
    """Translate down by `row_shift` and right by `column_shift`, filling with 0 unless `wrap`."""
    result = np.roll(array, (row_shift, column_shift), axis=(1, 2))
    if not wrap:
        result[:, slice(row_shift) if row_shift >= 0 else slice(row_shift, None)] = 0
        result[:, :, slice(column_shift) if column_shift >= 0 else slice(column_shift, None)] = 0
    return result


def rotate_clockwise(array: Array) -> Array:
    """Rotate each channel 90 degrees clockwise: (C, H, W) becomes (C, W, H)."""
    return np.rot90(array, -1, axes=(1, 2))


def crop_or_pad(array: Array, shape: ElementIndex) -> Array:
    """Crop or zero-pad the bottom and right to `shape`. New channels repeat the existing ones."""
    limits.check_input_shape(shape)
    channels, height, width = shape
    cropped = array[:, :height, :width][np.arange(channels) % len(array)]
    return np.pad(cropped, ((0, 0), (0, height - cropped.shape[1]), (0, width - cropped.shape[2])))


def resize_by_area(array: Array, shape: ElementIndex) -> Array:
    """Resize to `shape` by area interpolation: each output is the mean of the area it covers."""
    limits.check_input_shape(shape)
    if shape[0] != len(array):
        array = (
            array.mean(axis=0, keepdims=True)
            if shape[0] == 1
            else array[np.arange(shape[0]) % len(array)]
        )
    rows, columns = map(_compute_area_weights, shape[1:], array.shape[1:])
    means = rows @ array @ columns.T
    # Round so that a constant region keeps its exact value, unless that would corrupt very large or
    # very small values.
    return np.asarray(means.round(12) if 1e-3 < abs(means).max() < 1e6 else means)


def _compute_area_weights(new_size: int, old_size: int) -> Array:
    """Return a matrix whose [i, j] is the fraction of output i that input j covers."""
    # On an axis of length new_size * old_size, both sets of boundaries are integers.
    output_starts = np.arange(new_size)[:, None] * old_size
    input_starts = np.arange(old_size) * new_size
    overlap_ends = np.minimum(output_starts + old_size, input_starts + new_size)
    overlap_starts = np.maximum(output_starts, input_starts)
    return np.asarray((overlap_ends - overlap_starts).clip(0) / old_size)


def paste_block(array: Array, block: Array, corner: ElementIndex) -> Array:
    """Return `array` with the (C, H, W) `block` at index `corner`. The caller checks the bounds."""
    result = array.copy()
    result[
        tuple(
            slice(start, start + length) for start, length in zip(corner, block.shape, strict=True)
        )
    ] = block
    return result


def draw_brush_stroke(array: Array, start: Pair, end: Pair, is_erasing: bool = False) -> Array:
    """Return `array` with an antialiased stroke from `start` to `end`, both (row, column).

    The width scales with the image, to resemble a pen stroke in handwritten digits.
    """
    radius = 0.55 + min(array.shape[1:]) / 40
    offsets = np.indices(array.shape[1:]).transpose(1, 2, 0) - np.array(start)
    stroke = np.subtract(end, start)
    projection = (offsets @ stroke / max(stroke @ stroke, 1)).clip(0, 1)
    distance = np.linalg.norm(offsets - projection[..., None] * stroke, axis=-1)
    intensity = (radius + 0.5 - distance).clip(0, 1).round(2)
    return np.asarray(
        np.minimum(array, 1 - intensity) if is_erasing else np.maximum(array, intensity)
    )


def rasterize_line(start: Pair, end: Pair) -> tuple[Array, Array]:
    """Return the row and column indices of the line from `start` to `end`, inclusive."""
    point_count = max(abs(end[0] - start[0]), abs(end[1] - start[1])) + 1
    rows, columns = np.rint(np.linspace(start, end, point_count)).astype(int).T
    return rows, columns
