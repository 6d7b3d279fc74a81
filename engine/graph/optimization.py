"""Graph optimizations that reduce the cost of training and inference, with the same result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Params, Shape
from convscope.engine.graph.naming import INPUT_NAME
from convscope.engine.graph.network import Network, ShapeMismatchError
from convscope.engine.graph.ties import set_ties
from convscope.engine.graph.topology import find_ancestors
from convscope.engine.layers import (
    Add,
    BatchNorm,
    ChannelScale,
    Conv,
    Dense,
    Dropout,
    Layer,
    MaxPool,
    Merge,
    ReLU,
    Reshape,
)
from convscope.engine.layers.pixel_shuffle import PixelPermutation
from convscope.engine.layers.pooling import Pool
from convscope.engine.layers.terms import Terms
from convscope.engine.layers.weighted import compute_bias_gradient, reshape_for_broadcast
from convscope.engine.ops.buffers import Buffers


@dataclass(frozen=True)
class DeferredBias(Layer):
    """A convolution's bias, added after the pooling."""

    can_mix_elements = False

    @property
    def array_names(self) -> tuple[str, ...]:
        return ("bias",)

    def get_parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"bias": shape[:1]}

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return x + reshape_for_broadcast(params["bias"])

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        return [grad]

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        return {"bias": compute_bias_gradient(grad, 1)}

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        raise TypeError("This layer is only in optimized networks, which are never shown.")


@dataclass(frozen=True)
class _InPlaceReLU(ReLU):
    """A ReLU that overwrites its input, whose sign is all that the backward pass needs."""

    def activate(self, x: Array) -> Array:
        return x.clip(0, np.inf, out=x)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        dx = (y > 0).astype(grad.dtype)  # NumPy is slow to multiply by booleans
        dx *= grad
        return [dx]


def make_relus_in_place(network: Network) -> list[Layer]:
    """Return the layers, with each ReLU in place if nothing else needs its input."""
    layers = list(network.layers)
    for index, layer in enumerate(layers[1:], 2):
        # The backward pass of these types does not read their output.
        has_new_input = type(layers[index - 2]) in (Conv, Dense, Add, DeferredBias, BatchNorm)
        if type(layer) is ReLU and has_new_input and network.is_sequential_at(index):
            layers[index - 1] = _InPlaceReLU(name=layer.name)
    return layers


class PlannedLayer(NamedTuple):
    layer_index: int  # of the scene's layer that it comes from
    layer: Layer


def move_pooling_earlier(network: Network) -> list[PlannedLayer]:
    """Return the layers with max pooling moved before a preceding ReLU and bias.

    Neither changes a window's argmax, and after pooling they process fewer elements. This is valid
    only if the pooling is the sole consumer of its input.
    """
    plan: list[PlannedLayer] = []
    for layer_index, layer in enumerate(network.layers, 1):
        layer = set_ties(layer, {})  # the caller passes each layer its arrays
        deferred: list[PlannedLayer] = []
        first_index = layer_index
        source = layer.source
        if isinstance(layer, MaxPool) and plan and network.is_sequential_at(layer_index):
            if isinstance(plan[-1].layer, ReLU):
                first_index = plan[-1].layer_index
                source = plan[-1].layer.source
                deferred.append(PlannedLayer(plan.pop().layer_index, ReLU()))
            last = plan[-1].layer if plan and network.is_sequential_at(first_index) else None
            if isinstance(last, Conv) and last.bias:
                plan[-1] = plan[-1]._replace(layer=last.with_settings(bias=False))
                deferred.insert(0, PlannedLayer(plan[-1].layer_index, DeferredBias()))
        if deferred:
            deferred[-1] = deferred[-1]._replace(layer=replace(deferred[-1].layer, name=layer.name))
            layer = replace(layer, name="", source=source)
        plan += [PlannedLayer(layer_index, layer), *deferred]
    return plan


def crop_unused_input(network: Network) -> Network:
    """Return `network` without the last input rows and columns, if no window reads them."""
    prefix_length = 0
    for layer, shape in network:
        window = layer.get_window(shape)
        if layer.has_train_mode or not network.is_sequential_at(prefix_length + 1):
            break  # batch statistics, or another branch, would use those rows
        if layer.can_mix_elements and not (
            isinstance(layer, Conv | Pool) and window and not window.is_padded
        ):
            break
        if len(network.shapes[prefix_length + 1]) == 1 or isinstance(
            layer, Reshape | PixelPermutation
        ):
            break
        prefix_length += 1
    sizes = list(network.shapes[prefix_length][1:])
    for layer, shape in reversed(list(network)[:prefix_length]):
        if window := layer.get_window(shape):
            sizes = [
                (size - 1) * axis.stride + axis.span
                for size, axis in zip(sizes, window.axes, strict=True)
            ]
    try:
        cropped = Network(network.layers, (network.input_shape[0], *sizes))
    except ShapeMismatchError:
        return network
    windows = (layer.get_window(shape) for layer, shape in list(cropped)[:prefix_length])
    has_same_shape = cropped.shapes[prefix_length] == network.shapes[prefix_length]
    return (
        cropped
        if has_same_shape
        and not any(window_geometry and window_geometry.is_padded for window_geometry in windows)
        else network
    )


def optimize_for_inference(
    network: Network,
    params: Sequence[Params],
    layer_index: int,
    dtype: np.dtype,
    can_copy_weights: bool,
) -> tuple[Network, list[Params]]:
    """Return a faster network whose output is that of `layer_index`, and each layer's arrays."""
    network, params = _extract_ancestors(network, params, layer_index)
    if can_copy_weights:
        network, params = _fold_channel_scales(network, params, dtype)
    plan = move_pooling_earlier(network)
    network = Network(tuple(step.layer for step in plan), network.input_shape)
    arrays: list[Params] = [
        {name: params[step.layer_index - 1][name] for name in step.layer.array_names}
        for step in plan
    ]
    return Network(tuple(make_relus_in_place(network)), network.input_shape), arrays


def _extract_ancestors(
    network: Network, params: Sequence[Params], last_index: int
) -> tuple[Network, list[Params]]:
    """Return the network of the layers that `last_index` depends on, and their arrays."""
    if not last_index:
        return Network((Dropout(0),), network.input_shape), [{}]  # the identity
    indices = sorted(find_ancestors(network.input_indices, last_index) - {0})
    names = [INPUT_NAME, *map(str, range(1, len(network.shapes)))]
    layers = []
    for index in indices:
        source, *others = (names[source] for source in network.sources(index))
        layer = replace(set_ties(network.layers[index - 1], {}), name=names[index], source=source)
        layers.append(replace(layer, others=tuple(others)) if isinstance(layer, Merge) else layer)
    return Network(tuple(layers), network.input_shape), [params[index - 1] for index in indices]


def _fold_channel_scales(
    network: Network, params: Sequence[Params], dtype: np.dtype
) -> tuple[Network, list[Params]]:
    """Fold each batch norm or scale layer into the convolution or linear layer before it."""
    layers: list[Layer] = []
    arrays: list[Params] = []
    for index, (layer, layer_params) in enumerate(zip(network.layers, params, strict=True), 1):
        if not (
            isinstance(layer, ChannelScale)
            and type(layer) in (BatchNorm, ChannelScale)
            and layers
            and type(layers[-1]) in (Conv, Dense)
            and network.is_sequential_at(index)
        ):
            layers.append(layer)
            arrays.append(layer_params)
            continue
        # gain * (W x + b) + offset = (gain * W) x + layer(b)
        weight = arrays[-1]["weight"]
        gain = layer.compute_gain(layer_params).reshape(-1, *[1] * (weight.ndim - 1))
        bias = reshape_for_broadcast(arrays[-1].get("bias", np.zeros(len(weight))))
        arrays[-1] = {
            "weight": np.multiply(weight, gain, dtype=dtype),
            "bias": layer.forward([bias], layer_params, Buffers()).ravel(),
        }
        layers[-1] = replace(layers[-1].with_settings(bias=True), name=layer.name)
    return Network(tuple(layers), network.input_shape), arrays
