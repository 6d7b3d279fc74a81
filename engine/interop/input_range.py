"""Inferring a model's input range from the arithmetic at its start."""

import numpy as np

from convscope.engine.layers import BatchNorm, ChannelScale
from convscope.engine.scene import Scene

# Bytes are scaled by 1 / 255, 1 / 127.5 or 1 / (255 * std), or have a mean such as 124 subtracted.
_BYTE_FACTORS = (1 / 300, 1 / 25)
_BYTE_MEANS = (16, 255)
_SKIPPED_LAYERS = ("select", "reshape", "flatten", "pad", "upsample")


def expects_bytes(scene: Scene) -> bool:
    """Whether the first arithmetic on the input only makes sense for pixels from 0 to 255."""
    layer_index = _find_first_arithmetic(scene)
    layer = scene.layer(layer_index)
    params = scene.explicit_params[layer_index - 1]
    if not isinstance(layer, ChannelScale) or "weight" not in params:
        return False
    if isinstance(layer, BatchNorm):
        return _is_within(params.get("mean", np.zeros(1)), _BYTE_MEANS)
    with np.errstate(all="ignore"):
        subtracted_mean = -params.get("bias", 0) / params["weight"]
    return _is_within(params["weight"], _BYTE_FACTORS) or _is_within(subtracted_mean, _BYTE_MEANS)


def normalizes_input(scene: Scene) -> bool:
    """Whether the first arithmetic on the input subtracts a constant."""
    layer_index = _find_first_arithmetic(scene)
    layer = scene.layer(layer_index)
    is_constant = type(layer) is ChannelScale and layer.train == "none"
    return is_constant and bool(np.any(scene.explicit_params[layer_index - 1].get("bias", 0)))


def _find_first_arithmetic(scene: Scene) -> int:
    layer_index = scene.network.readers(0)[0]
    while scene.layer(layer_index).keyword in _SKIPPED_LAYERS and layer_index < len(scene.layers):
        layer_index = scene.network.readers(layer_index)[0]
    return layer_index


def _is_within(values: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(((bounds[0] <= values) & (values <= bounds[1])).all())
