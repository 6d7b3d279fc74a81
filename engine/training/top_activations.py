"""The samples, and the patches of them, that activate each channel of a layer most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.receptive_field import compute_field_box
from convscope.engine.core.arrays import Array, ElementIndex, as_3d
from convscope.engine.graph.network import Network
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples
from convscope.engine.training.model import create_evaluation_model

TOP_COUNT = 16


class TopActivation(NamedTuple):
    value: float
    sample_index: int
    element_index: ElementIndex  # in the layer's output


class TopActivationSearch:
    """Keeps each channel's `TOP_COUNT` largest activations, at most one for each sample."""

    def __init__(self, scene: Scene, layer_index: int, samples: Samples) -> None:
        self._scene = scene
        self.layer_index = layer_index
        self.samples = samples
        self.processed_count = 0
        channel_count, _height, self._width = as_3d(scene.network.shapes[layer_index])
        # Each is (C, up to TOP_COUNT), in descending order of value.
        self._values = np.empty((channel_count, 0), np.float32)
        self._sample_indices = np.empty((channel_count, 0), int)
        self._flat_indices = np.empty((channel_count, 0), int)

    def search(self) -> Iterator[None]:
        """Run the network up to the layer on all samples, yielding between steps."""
        yield
        model = create_evaluation_model(self._scene, self.layer_index)
        for outputs in model.iterate_outputs(self.samples):
            if outputs.size:
                self._add_batch(outputs.reshape(len(outputs), -1, outputs.shape[3]))
            yield

    def _add_batch(self, outputs: Array) -> None:
        """Merge (C, H * W, N) `outputs` into the top activations. NaN sorts last."""
        peaks = outputs.max(axis=1)
        sample_indices = self.processed_count + np.arange(outputs.shape[2])
        values = np.hstack([self._values, peaks])
        order = np.argsort(-values, axis=1, kind="stable")[:, :TOP_COUNT]

        def merge(old: Array, new: Array) -> Array:
            return np.take_along_axis(np.hstack([old, new]), order, axis=1)

        self._values = merge(self._values, peaks)
        self._flat_indices = merge(self._flat_indices, outputs.argmax(axis=1))
        self._sample_indices = merge(
            self._sample_indices, np.broadcast_to(sample_indices, peaks.shape)
        )
        self.processed_count += outputs.shape[2]

    def get_top_activations(self, channel: int) -> list[TopActivation]:
        """Return the largest finite activations of `channel` so far, in descending order."""
        entries: Iterator[tuple[float, int, int]] = zip(
            self._values[channel].tolist(),
            self._sample_indices[channel].tolist(),
            self._flat_indices[channel].tolist(),
            strict=True,
        )
        return [
            TopActivation(value, sample_index, (channel, *divmod(flat_index, self._width)))
            for value, sample_index, flat_index in entries
            if np.isfinite(value)
        ]


def crop_receptive_field(
    network: Network, layer_index: int, element_index: ElementIndex, image: Array
) -> Array:
    """Return the (C, h, w) part of `image` that an element depends on, zero outside the image.

    An axis along which the receptive field is at least as long as the image is not cropped.
    """
    patch = image
    for axis, field_range in enumerate(compute_field_box(network, layer_index, element_index), 1):
        size = patch.shape[axis]
        if len(field_range) < size:
            coordinates = np.array(field_range or [0])
            is_inside = ((coordinates >= 0) & (coordinates < size)).reshape(-1, *[1] * (2 - axis))
            patch = patch.take(coordinates, axis, mode="clip") * is_inside
    return patch
