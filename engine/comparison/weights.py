"""Fold batch norms into a layer's weights, and compare arrays within their rounding error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.comparison.model import FOLDABLE_TYPES, Model, Steps
from convscope.engine.core.arrays import Array, split_rows
from convscope.engine.layers import ChannelScale, ConvTranspose

_MIN_ELEMENTS_FOR_PRECISION = 16  # fewer may fit a short format by chance
# Relative to a filter's largest weight. Weight standardization subtracts its mean in float32.
_FILTER_ERROR = 2e-7
_FOLDING_ROUNDING_COUNT = 6  # the weight, gamma, the variance, and the operations on them


class Precision(NamedTuple):
    """A floating-point format that weights were rounded to."""

    name: str
    relative_error: float
    absolute_error: float  # of subnormal numbers


# Folding rounds several times, so float32 has a margin of 32 roundings.
FLOAT32 = Precision("float32", 2e-6, 1e-37)
FLOAT16 = Precision("float16", 1.01 * 2**-11, 2**-24)
BFLOAT16 = Precision("bfloat16", 1.01 * 2**-8, 1e-37)


def detect_precision(model: Model) -> Steps[Precision]:
    """Return float16 or bfloat16 if all weights fit that format and some need its last bit."""
    used_bits = 0  # the union of all float32 bit patterns
    element_count = 0
    for index in range(1, model.output_index + 1):
        if not isinstance(model.get_layer(index), FOLDABLE_TYPES):
            continue
        weight = model.get_params(index)["weight"]
        element_count += weight.size
        for rows in split_rows(weight):
            yield None
            with np.errstate(over="ignore"):
                bits = weight[rows].astype(np.float32).view(np.uint32)
            used_bits |= int(np.bitwise_or.reduce(bits, axis=None))
            if used_bits % 2**13:
                return FLOAT32
    last_bit = used_bits & -used_bits
    if element_count < _MIN_ELEMENTS_FOR_PRECISION:
        return FLOAT32
    return {2**13: FLOAT16, 2**16: BFLOAT16}.get(last_bit, FLOAT32)


def select_precision(first: Precision, second: Precision, is_folded: bool) -> Precision:
    """Return the rounding error to allow between two arrays."""
    coarser = max(first, second, key=lambda precision: precision.relative_error)
    if is_folded and coarser != FLOAT32:
        return coarser._replace(relative_error=_FOLDING_ROUNDING_COUNT * coarser.relative_error)
    return FLOAT32 if first == second else coarser


class FoldedArray(NamedTuple):
    """The array `values * gain`, which is multiplied out only a few rows at a time."""

    values: Array
    gain: Array  # it broadcasts to `values`, and has the same length
    term_magnitude: Array | None = None  # if each element is a sum, the sum of its |terms|

    @classmethod
    def from_array(cls, values: Array) -> FoldedArray:
        return cls(values, np.ones((len(values), *[1] * (values.ndim - 1))))

    def __call__(self, rows: slice = slice(None)) -> Array:
        return np.asarray(self.values[rows] * self.gain[rows])


def fold_affine_layers(
    model: Model, bias: Array, indices: Sequence[int]
) -> tuple[Array, FoldedArray]:
    """Return the (C,) gain and bias of adding `bias` and then applying the layers `indices`."""
    gain = np.ones(len(bias))
    magnitude = abs(bias)
    for index in indices:
        layer = model.get_layer(index)
        assert isinstance(layer, ChannelScale)
        params = model.get_params(index)
        layer_gain = layer.compute_gain(params)
        mean = params.get("mean", np.zeros(1))
        gain = gain * layer_gain
        bias = (bias - mean) * layer_gain + params["bias"]
        magnitude = (magnitude + abs(mean)) * abs(layer_gain) + abs(params["bias"])
    return gain, FoldedArray(bias, np.ones(len(bias)), magnitude)


def fold_arrays(model: Model, indices: Sequence[int]) -> dict[str, FoldedArray]:
    """Return the arrays of the first of the layers `indices`, with the others folded into them."""
    index, *affine_indices = indices
    layer = model.get_layer(index)
    params = model.get_params(index)
    if not isinstance(layer, FOLDABLE_TYPES):
        names = (name for name in params if name != "num_batches_tracked")
        return {name: FoldedArray.from_array(params[name]) for name in names}
    weight = params["weight"]
    bias = params.get("bias", np.zeros(model.get_shape(index)[0]))
    gain, folded_bias = fold_affine_layers(model, bias, affine_indices)
    if isinstance(layer, ConvTranspose):  # its weight is (in, out / groups, kH, kW)
        gain = np.repeat(gain.reshape(layer.groups, -1), len(weight) // layer.groups, axis=0)
    gain = gain.reshape(*gain.shape, *[1] * (weight.ndim - gain.ndim))
    return {"weight": FoldedArray(weight, gain), "bias": folded_bias}


class ArrayDifference(NamedTuple):
    differing_count: int
    element_count: int
    element_index: tuple[int, ...]  # of the largest difference
    value_a: float
    value_b: float


def compare_arrays(
    a: FoldedArray, b: FoldedArray, precision: Precision
) -> Steps[ArrayDifference | None]:
    """Compare two arrays of one shape. Return None if they differ only by rounding."""
    if a.values is b.values and np.array_equal(a.gain, b.gain):
        return None
    differing_count = 0
    max_error = 0.0
    largest = None
    for rows in split_rows(a.values):
        yield None
        if np.array_equal(a.values[rows], b.values[rows]) and np.array_equal(a.gain, b.gain):
            continue
        values_a = a(rows)
        values_b = b(rows)
        magnitude = np.maximum(abs(values_a), abs(values_b))
        underflow_factor: Array | float = 1.0
        for array in (a, b):
            underflow_factor = underflow_factor + abs(array.gain[rows])
            if array.term_magnitude is not None:
                magnitude = np.maximum(magnitude, array.term_magnitude[rows])
        filter_peaks = magnitude.max(axis=tuple(range(1, magnitude.ndim)), keepdims=True)
        tolerance = precision.relative_error * magnitude
        tolerance += precision.absolute_error * underflow_factor + _FILTER_ERROR * filter_peaks
        errors = abs(values_a - values_b)
        errors *= errors > tolerance
        differing_count += int(np.count_nonzero(errors))
        if errors.max() > max_error:
            max_error = errors.max()
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            full_index = (index[0] + rows.start, *index[1:])
            largest = full_index, float(values_a[index]), float(values_b[index])
    return ArrayDifference(differing_count, a.values.size, *largest) if largest else None


def is_rescaled_by_channel(a: FoldedArray, b: FoldedArray, precision: Precision) -> bool:
    """Return whether the first few filters of two weights differ only by a factor each."""
    rows = next(split_rows(a.values))
    if a.gain.shape[1] > 1:  # a transposed convolution's filters are along axis 1
        rows = slice(1)
    axes = tuple(axis for axis in range(1, a.values.ndim) if a.gain.shape[axis] == 1)
    filters = [abs(array(rows)) for array in (a, b)]
    scaled_a = filters[0] * filters[1].sum(axes, keepdims=True)
    scaled_b = filters[1] * filters[0].sum(axes, keepdims=True)
    return np.allclose(scaled_a, scaled_b, 4 * precision.relative_error, precision.absolute_error)
