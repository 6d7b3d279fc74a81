"""Per-layer activation and gradient statistics over a set of samples."""

from collections.abc import Iterator
from math import hypot

import numpy as np

from convscope.engine.analysis.gradient_norms import compute_norm
from convscope.engine.core.arrays import Array
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples
from convscope.engine.training.model import create_evaluation_model

SATURATION_BOUNDS = {"sigmoid": (0, 1), "tanh": (-1, 1), "relu6": (-np.inf, 6)}
_MAX_GRADIENT_SAMPLES = 8
_MAX_GRADIENT_OPERATIONS = 500_000_000


class LayerStatistics:
    """Statistics by layer index. Activations are computed in float32, as in PyTorch."""

    def __init__(self, scene: Scene, samples: Samples) -> None:
        self._scene = scene
        self.samples = samples
        self.channel_max: dict[int, Array] = {}  # (C,): of a ReLU's input
        self.channel_min: dict[int, Array] = {}
        self.max_magnitudes: dict[int, float] = {}
        self.saturated_fractions: dict[int, float] = {}  # of outputs near a bound
        # For a logit gradient of norm 1: the root mean square over the first few samples.
        self.gradient_norms: dict[int, float] = {}
        self.first_nonfinite_layer: int | None = None

    def measure(self) -> Iterator[object]:
        """Run all samples forward and a few backward, yielding after each layer."""
        for item in create_evaluation_model(self._scene).iterate_activations(self.samples):
            if item:
                self._record_activations(*item)
                if not np.isfinite(self.max_magnitudes[item[0]]):
                    self.first_nonfinite_layer = item[0]
                    return
            yield None
        affordable_count = _MAX_GRADIENT_OPERATIONS // self._scene.network.operation_count
        sample_count = min(max(affordable_count, 1), _MAX_GRADIENT_SAMPLES, len(self.samples))
        rng = np.random.RandomState(0)
        logits_index = self._scene.logits_index
        for sample_index in range(sample_count):
            scene = self._scene.with_image(self.samples.get_image(sample_index))
            yield from scene.outputs.compute_incrementally(logits_index)
            logit_gradient = rng.normal(size=scene.network.shapes[logits_index])
            logit_gradient /= np.linalg.norm(logit_gradient) * sample_count**0.5
            for layer_index, gradient in scene.backward(logits_index, logit_gradient):
                previous_norm = self.gradient_norms.get(layer_index, 0)
                self.gradient_norms[layer_index] = hypot(previous_norm, compute_norm(gradient))
                yield None

    def _record_activations(self, layer_index: int, output: Array) -> None:
        """`output` is a (C, H, W, N) batch."""
        scene = self._scene
        channel_max = output.max(axis=(1, 2, 3))
        channel_min = output.min(axis=(1, 2, 3))
        previous_magnitude = self.max_magnitudes.get(layer_index, 0)
        self.max_magnitudes[layer_index] = float(
            np.max([previous_magnitude, channel_max.max(), -channel_min.min()])
        )
        for index in scene.network.readers(layer_index):
            if index <= scene.logits_index and scene.layer(index).keyword in ("relu", "relu6"):
                self.channel_max[index] = np.maximum(
                    self.channel_max.get(index, -np.inf), channel_max
                )
                self.channel_min[index] = np.minimum(
                    self.channel_min.get(index, np.inf), channel_min
                )
        if layer_index and (bounds := SATURATION_BOUNDS.get(scene.layer(layer_index).keyword)):
            low, high = bounds
            saturated_count = np.count_nonzero((output < low + 0.01) | (output > high - 0.01))
            fraction = saturated_count / (output[..., 0].size * len(self.samples))
            self.saturated_fractions[layer_index] = (
                self.saturated_fractions.get(layer_index, 0) + fraction
            )
