"""Estimating floating-point rounding error.

In float64, 0.1 + 0.2 - 0.3 is 6e-17, and the engine returns that, as any framework does. These
bounds let a view or a lesson treat such a value as 0.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, split_rows
from convscope.engine.graph.topology import find_ancestors
from convscope.engine.layers import (
    ChannelScale,
    Concat,
    GeoPool,
    LogSoftmax,
    Merge,
    Mul,
    Sigmoid,
    Softmax,
    WeightedLayer,
)
from convscope.engine.layers.terms import MAX_ROUNDING_ERROR, RELATIVE_ROUNDING_TOLERANCE
from convscope.engine.scene import Scene

_MAX_TRACKED_LAYERS = 20


class ErrorBound(NamedTuple):
    """The rounding error of an output y is at most absolute + relative * |y|."""

    absolute: float = 0
    relative: float = RELATIVE_ROUNDING_TOLERANCE

    @property
    def zero_threshold(self) -> float:
        """The largest magnitude that is treated as approximately 0."""
        return min(self.absolute, MAX_ROUNDING_ERROR)


def _get_max_abs(values: Array) -> float:
    return max(-float(values.min()), float(values.max()))


def estimate_rounding_error(
    scene: Scene, layer_index: int, get_max_abs: Callable[[Array], float] = _get_max_abs
) -> ErrorBound:
    """Return the error bound for a layer's output.

    A sum's error is proportional to the magnitude of its terms, even if they cancel.
    """

    def get_peak(index: int) -> float:
        peak = scene.outputs.peaks.get(index)
        return get_max_abs(scene.outputs[index]) if peak is None else peak

    bounds: dict[int, ErrorBound] = defaultdict(ErrorBound)
    # Each summation resets the bound, so distant layers do not matter.
    for index in sorted(find_ancestors(scene.network.input_indices, layer_index) - {0})[
        -_MAX_TRACKED_LAYERS:
    ]:
        layer = scene.layer(index)
        sources = scene.network.sources(index)
        bound = bounds[sources[0]]
        if isinstance(layer, Sigmoid | Softmax):  # exp makes an absolute error relative
            bound = ErrorBound(0, bound.relative + 2 * min(bound.absolute, MAX_ROUNDING_ERROR))
        elif isinstance(layer, GeoPool):  # computed as exp(mean(log(x)))
            bound = ErrorBound(bound.absolute, bound.relative + 64 * RELATIVE_ROUNDING_TOLERANCE)
        elif isinstance(layer, Concat):
            bound = ErrorBound(*map(max, *(bounds[source] for source in sources)))
        # These layers propagate their inputs' errors.
        elif isinstance(layer, Merge | ChannelScale | LogSoftmax):
            peaks = [get_peak(source) for source in sources]
            errors = (
                bounds[s].absolute + bounds[s].relative * p
                for s, p in zip(sources, peaks, strict=True)
            )
            gain = max(peaks) if isinstance(layer, Mul) else 1
            if isinstance(layer, ChannelScale):
                gain = _get_max_abs(layer.compute_gain(scene.params(index)))
            bound = ErrorBound(gain * sum(errors))
        elif layer.is_summation:
            largest = get_peak(sources[0])
            gain = 1.0
            if isinstance(layer, WeightedLayer):
                gain = layer.get_fan_in(scene.network.get_input_shape(index)) * get_max_abs(
                    scene.params(index)["weight"]
                )
            is_all_rounding_error = largest <= bound.zero_threshold
            bound = ErrorBound(
                gain * (bound.absolute if is_all_rounding_error else bound.relative * largest)
            )
        bounds[index] = bound
    return bounds[layer_index]


def subtract_with_tolerance(a: Array, b: Array, bound: ErrorBound) -> Array:
    """Return a - b, with 0 where it is within `bound`. Integers are compared exactly."""
    difference = np.empty(a.shape)
    for rows in split_rows(a):
        difference[rows] = _subtract_block(a[rows], b[rows], bound)
    return difference


def _subtract_block(a: Array, b: Array, bound: ErrorBound) -> Array:
    with np.errstate(over="ignore"):
        difference = np.asarray(a - b)
    magnitude = np.maximum(abs(a), abs(b))
    is_small = (abs(difference) <= bound.absolute + bound.relative * magnitude) & (difference != 0)
    close_a, close_b = a[is_small], b[is_small]
    is_exact = (
        (close_a == np.rint(close_a))
        & (close_b == np.rint(close_b))
        & (magnitude[is_small] < 2**53)
    )
    difference[is_small] = np.where(is_exact, difference[is_small], 0)
    return difference.clip(-1.6e308, 1.6e308, out=difference)
