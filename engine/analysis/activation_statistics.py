"""Summary statistics of each layer's output."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.scene import Scene


class ActivationStatistics(NamedTuple):
    minimum: float
    maximum: float
    mean: float
    std: float  # of the population, as `Tensor.std(correction=0)`
    zero_fraction: float

    @classmethod
    def from_array(cls, values: Array) -> ActivationStatistics:
        minimum = float(values.min())
        maximum = float(values.max())
        scale = max(maximum, -minimum) or 1  # squaring a large value would overflow
        scaled = values / scale
        zero_fraction = 1 - np.count_nonzero(values) / values.size
        std = float(scaled.std()) * scale
        mean = float(scaled.mean()) * scale
        # Rounding error, where the values cancel exactly, must not show as a tiny number.
        mean = mean if abs(mean) > 1e-14 * scale else 0
        return cls(minimum, maximum, mean, std, float(zero_fraction))


def measure_activations(scene: Scene, rows: list[ActivationStatistics]) -> Iterator[object]:
    """Append the statistics of the input and of each layer's output to `rows`, in steps."""
    rows.append(ActivationStatistics.from_array(scene.network_input))
    for layer_index in range(1, len(scene.layers) + 1):
        yield from scene.outputs.compute_incrementally(layer_index)
        output = scene.outputs[layer_index]  # the reference keeps it in memory for the next layer
        rows.append(ActivationStatistics.from_array(output))
        yield None
