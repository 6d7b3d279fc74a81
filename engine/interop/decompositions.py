"""Recognizes a layer that a model or an exporter has spelled out, such as GELU with `erf`.

One function can be written in many orders, so the layers are compared by value and not by
structure: they are run on probe values, and replaced if they give a multiple of a known layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.interop.finalization import BuiltLayer
from convscope.engine.layers import (
    GELU,
    Add,
    ChannelMean,
    ChannelScale,
    Layer,
    LayerNorm,
    Mish,
    Mul,
    Select,
)
from convscope.engine.layers.activations import Activation, HardSwish, SiLU
from convscope.engine.ops.buffers import Buffers

_ACTIVATIONS = SiLU(), HardSwish(), GELU(), GELU("tanh"), Mish()
_MAX_LAYER_COUNT = 16  # of one decomposition
_MAGNITUDES = np.concatenate([np.geomspace(1e-6, 1e30, 73), np.linspace(0.05, 10, 100)])


class Equivalent(NamedTuple):
    """`factor * layer(output of source_index)`."""

    source_index: int
    layer: Layer
    factor: float


def find_equivalent_layer(built: Sequence[BuiltLayer], output_index: int) -> Equivalent | None:
    """Return the single layer that the layers leading to `output_index` amount to, if any."""
    for source_index, indices in _iter_subgraphs(built, output_index):
        layers = [built[index] for index in indices]
        if any(isinstance(item.layer, ChannelMean | Select) for item in layers):
            channels = np.random.default_rng(0).normal(size=built[source_index].shape[0])
            probe = np.outer(channels, np.geomspace(1e-9, 1e9, 19))
            candidates: Sequence[Layer] = [
                LayerNorm(eps, train="none") for eps in _find_eps(layers)
            ]
        else:
            probe = np.concatenate([-_MAGNITUDES, _MAGNITUDES])[None]
            candidates = _ACTIVATIONS
        probe = probe[:, None, :, None]
        identity = {"weight": np.ones(len(probe)), "bias": np.zeros(len(probe))}
        with suppress(ConvscopeError), np.errstate(all="ignore"):  # a probe is outside a domain
            values = {source_index: probe}
            for index, item in zip(indices, layers, strict=True):
                params = {name: array[:1] for name, array in item.params.items()}
                inputs = [values[source] for source in item.input_indices]
                values[index] = item.layer.forward(inputs, params, Buffers())
            for layer in candidates:
                expected = layer.forward([probe], identity, Buffers())
                if factor := _find_factor(values[output_index], expected):
                    return Equivalent(source_index, layer, factor)
    return None


def _iter_subgraphs(
    built: Sequence[BuiltLayer], output_index: int
) -> Iterator[tuple[int, list[int]]]:
    """Yield each output that alone determines `output_index`, with the layers in between."""
    indices: list[int] = []
    pending = {output_index}
    while len(indices) < _MAX_LAYER_COUNT and _is_position_wise(built[index := max(pending)]):
        indices.insert(0, index)
        pending = pending - {index} | set(built[index].input_indices)
        if len(pending) == 1:
            yield max(pending), indices.copy()


def _is_position_wise(built: BuiltLayer) -> bool:
    """Return whether the layer has no parameters, and applies one function at every position."""
    if type(built.layer) is ChannelScale and not built.layer.parameter_names:
        return len(built.params) == 2 and not any(map(np.ptp, built.params.values()))
    return isinstance(built.layer, Activation | Add | Mul | ChannelMean | Select)


def _find_eps(layers: Sequence[BuiltLayer]) -> set[float]:
    """Return the added constants that could be a normalization's eps."""
    shifts = (item.params["bias"][0] for item in layers if item.params)
    return {float(str(np.float32(shift))) for shift in shifts if 1e-30 <= shift <= 1}


def _find_factor(actual: Array, expected: Array) -> float | None:
    """Return k if `actual` is k * `expected`, within the rounding of float32 constants."""
    if actual.shape != expected.shape:
        return None
    index = expected.argmax()
    factor = float(f"{actual.flat[index] / expected.flat[index]:.12g}")
    return factor if np.allclose(actual / factor, expected, rtol=1e-7, atol=1e-7) else None
