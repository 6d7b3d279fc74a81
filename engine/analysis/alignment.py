"""Where a feature map lies on the input: each element over the center of its receptive field."""

import math
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair, as_3d
from convscope.engine.graph.network import Network


class AxisAlignment(NamedTuple):
    """Along one axis, element i is centered on pixel `first_center + i * jump`."""

    first_center: float
    jump: float
    size: int  # elements

    @property
    def edges(self) -> tuple[float, float]:
        """Where the map starts and stops, with pixel p running from p to p + 1."""
        start = self.first_center + 0.5 - self.jump / 2
        return start, start + self.size * self.jump

    def find_pixel(self, index: int) -> int:
        return math.ceil(self.first_center + index * self.jump - 0.5)

    def find_element(self, pixel: int) -> int:
        """Return the element that covers a pixel, or the nearest if none does."""
        index = int((pixel + 0.5 - self.edges[0]) // self.jump)
        return min(max(index, 0), self.size - 1)

    def interpolate(self, values: Array, pixel_count: int) -> Array:
        """Interpolate (elements, N) `values` linearly to (pixels, N), with 0 outside the edges."""
        coordinates = (np.arange(pixel_count) - self.first_center) / self.jump
        is_covered = (coordinates >= -0.5) & (coordinates < self.size - 0.5)
        fractions, floors = np.modf(coordinates.clip(0, self.size - 1))
        indices = floors.astype(int)
        result: Array = values[indices] * ((1 - fractions) * is_covered)[:, None]
        result += values[np.minimum(indices + 1, self.size - 1)] * (fractions * is_covered)[:, None]
        return result + 0.0  # turns -0.0 into 0.0


class Alignment(NamedTuple):
    rows: AxisAlignment
    columns: AxisAlignment

    @classmethod
    def stretch(cls, map_size: Pair, image_size: Pair) -> Alignment:
        """Return the alignment of a map that covers exactly the whole image."""
        return cls(
            *(
                AxisAlignment((pixel_count / size - 1) / 2, pixel_count / size, size)
                for size, pixel_count in zip(map_size, image_size, strict=True)
            )
        )

    @property
    def extent(self) -> list[float]:
        """[top, left, bottom, right] in pixels. Padding can put an edge outside the image."""
        top, bottom = self.rows.edges
        left, right = self.columns.edges
        edges = (round(edge, 6) for edge in (top, left, bottom, right))
        return [int(edge) if edge.is_integer() else edge for edge in edges]

    def resample(self, values: Array, image_size: Pair) -> Array:
        """Interpolate an (H', W') map onto the image's (H, W) pixels."""
        if values.shape == image_size and self == Alignment.stretch(image_size, image_size):
            return values
        widened = self.columns.interpolate(values.T, image_size[1]).T
        return self.rows.interpolate(np.ascontiguousarray(widened), image_size[0])


@lru_cache(maxsize=8)
def align_feature_maps(network: Network) -> list[Alignment | None]:
    """Return each layer's alignment, or None where its axes are not the image's."""
    image_size = as_3d(network.input_shape)[1:]
    alignments: list[Alignment | None] = [Alignment.stretch(image_size, image_size)]
    for layer_index in range(1, len(network.shapes)):
        alignments.append(_align_layer(network, layer_index, alignments))
    return alignments


def _align_layer(
    network: Network, layer_index: int, alignments: list[Alignment | None]
) -> Alignment | None:
    layer = network.layers[layer_index - 1]
    sources = network.sources(layer_index)
    output_size = as_3d(network.shapes[layer_index])[1:]
    spans_and_strides = (
        layer.get_spans_and_strides(network.get_input_shape(layer_index))
        if len(sources) == 1
        else None
    )
    if (
        not spans_and_strides
    ):  # element-wise, a merge or a reshape: an input of the same size decides
        same_size = (
            source_index
            for source_index in sources
            if as_3d(network.shapes[source_index])[1:] == output_size
        )
        return next(filter(None, (alignments[source_index] for source_index in same_size)), None)
    source = alignments[sources[0]]
    if source is None:
        return None
    axes = []
    for axis, (_span, stride) in enumerate(spans_and_strides):
        offset = _find_window_offset(network, layer_index, axis, float(stride))
        first_center = source[axis].first_center + offset * source[axis].jump
        axes.append(AxisAlignment(first_center, source[axis].jump * stride, output_size[axis]))
    return Alignment(*axes)


def _find_window_offset(network: Network, layer_index: int, axis: int, stride: float) -> float:
    """Return the input coordinate of the center of output 0's window.

    In upsampling, neighboring outputs read the same inputs, so it is the mean over all outputs.
    """
    layer = network.layers[layer_index - 1]
    input_shape = network.get_input_shape(layer_index)
    output_count = 1 if stride.is_integer() else as_3d(network.shapes[layer_index])[axis + 1]
    offsets = [
        (min(inputs) + max(inputs)) / 2 - index * stride
        for index in range(output_count)
        if (inputs := layer.get_input_coordinates(axis, {index}, input_shape))
    ]
    return fmean(offsets or [0])
