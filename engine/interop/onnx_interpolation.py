"""Whether ONNX's Resize samples the same coordinates as a layer, which follows PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Shape, as_3d
from convscope.engine.layers import Resize, Upsample

# The fields of `ResizeSampling` for each mode of the layers.
RESIZE_ATTRIBUTES = {
    "nearest": ("nearest", "asymmetric", "floor"),
    "nearest-exact": ("nearest", "half_pixel", "round_prefer_ceil"),
    "bilinear": ("linear", "half_pixel", "floor"),
    "bicubic": ("cubic", "half_pixel", "floor"),
}
COORDINATE_MODES = (
    *("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"),
    *("asymmetric", "align_corners", "tf_half_pixel_for_nn"),
)
ROUNDING_MODES: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class ResizeSampling(NamedTuple):
    """The attributes of a Resize node that choose its input coordinates."""

    mode: str
    coordinate_transformation_mode: str
    nearest_mode: str

    def _compute_coordinates(self, input_size: int, output_size: int, factor: float) -> Array:
        """Return the (output_size,) input coordinates along one axis, in float32 as runtimes do."""
        indices = np.arange(output_size, dtype=np.float32)
        scale = np.float32(factor)
        match self.coordinate_transformation_mode:
            case _ if scale == 1:  # runtimes skip an axis that is not resized
                return indices
            case "asymmetric":
                return indices / scale
            case "tf_half_pixel_for_nn":
                return (indices + 0.5) / scale
            case "align_corners":
                return indices * (input_size - 1) / max(output_size - 1, 1)
            case "pytorch_half_pixel" if output_size == 1:
                return indices
            case "half_pixel_symmetric":
                return (indices + 0.5 - output_size / 2) / scale + (input_size - 1) / 2
        return (indices + 0.5) / scale - 0.5

    def matches_layer(self, layer: Upsample | Resize, shape: Shape) -> bool:
        """Return whether the node, with the layer's factor or size, equals `layer` on `shape`."""
        for dimension, input_size in enumerate(as_3d(shape)[1:]):
            output_size = layer.get_output_size(dimension, input_size)
            factor = float(layer.get_scale_factor(dimension, input_size))
            scaled_size = int(np.float32(input_size) * np.float32(factor))
            if isinstance(layer, Upsample) and scaled_size != output_size:
                return False
            actual = self._compute_coordinates(input_size, output_size, factor)
            if self.mode == "nearest":
                actual = ROUNDING_MODES[self.nearest_mode](actual)
            expected = [
                float(layer.get_source_coordinate(dimension, input_size, output_index))
                for output_index in range(output_size)
            ]
            clipped = np.clip([actual, expected], 0, input_size - 1)
            if not np.allclose(clipped[0], clipped[1], rtol=1e-6, atol=1e-5):
                return False
        return True
