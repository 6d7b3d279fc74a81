"""Common errors, and the wrong answer that each one produces.

For a forward value, the engine evaluates the scene for which the wrong answer would be correct.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from convscope.engine.analysis.receptive_field import compute_receptive_field_geometries
from convscope.engine.core.arrays import Shape, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.course.gradient_queries import compute_query_terms
from convscope.engine.course.query_language import Query, QueryValue
from convscope.engine.course.questions import is_correct_answer
from convscope.engine.graph.network import Network
from convscope.engine.layers import (
    Add,
    AvgPool,
    BatchNorm,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    Layer,
    MaxPool,
)
from convscope.engine.scene import Scene

ERROR_MESSAGES = {
    "flip": N_("You may have flipped the kernel. A network applies it without flipping."),
    "bias": N_("You may have forgotten the bias."),
    "channels": N_("You may have ignored the input channels. A filter reads all of them."),
    "channels and bias": N_("You may have left out both the input channels and the bias."),
    "rounding": N_("You may not have rounded down. A window that does not fit is left out."),
    "one side": N_("You may have padded one side only. Padding goes on both."),
    "dilation": N_(
        "You may have used the dilation as a stride. It spaces out the kernel's weights."
    ),
    "no dilation": N_("You may have left out the dilation, which spreads the kernel."),
    "no padding": N_("You may have left out the padding."),
    "no stride": N_("You may have left out the stride."),
    "first": N_("You may have counted the steps, and forgotten to add 1 for the first window."),
    "one filter": N_("You may have counted one filter only."),
    "other pool": N_("You may have confused max pooling and average pooling."),
    "no division": N_("You may have summed the window without dividing."),
    "overlap": N_(
        "You may have summed the kernel sizes. Windows overlap, so each layer adds one less."
    ),
    "extra bias": N_("You may have counted the biases too. Only the weights are asked for."),
    "no groups": N_("You may have let each depthwise filter read every channel. It reads one."),
    "one layer": N_("You may have counted only one of the layers."),
    "stacked": N_("You may have concatenated the channels. add keeps their number."),
    "not stacked": N_("You may have kept the number of channels. concat adds their counts."),
    "order": N_("You may have put the channels last. In NCHW they come first."),
    "no depth": N_("You may have left out the channels, which come first."),
    "variance": N_("You may have divided by the variance, and not by its square root."),
    "no mean": N_("You may have forgotten to subtract the mean."),
    "no scale": N_("You may have left out gamma and beta."),
    "not transposed": N_(
        "You may have used an ordinary convolution's formula. A transposed one upsamples."
    ),
    "times stride": N_("You may have multiplied the width by the stride, and stopped there."),
    "pad added": N_("You may have added the padding. A transposed convolution crops it."),
    "no outpad": N_("You may have left out the output padding, which adds to one side."),
    "no upstream": N_("You may have left out the upstream gradient, which multiplies each term."),
    "no local": N_("You may have left out the local gradient, which multiplies each term."),
    "one term": N_("You may have used one output only. Sum over all that depend on this element."),
    "mean of terms": N_("You may have averaged the products. Gradients are summed."),
    "flipped upstream": N_("You may have flipped dL/dy. dL/dW is a cross-correlation."),
    "weight as local": N_(
        "You may have multiplied by the weight. A weight's local gradient is its input."
    ),
    "not argmax": N_("You may have passed the gradient to an element that is not the argmax."),
    "not divided": N_("You may not have divided by the number of elements in the window."),
    "input as local": N_(
        "You may have multiplied by the input. Pooling only routes or divides the gradient."
    ),
    "unchanged": N_("That is the current value. The question asks for the value after the change."),
}


class CommonError(NamedTuple):
    name: str
    value: QueryValue


ErrorCandidate = tuple[str, Callable[[], QueryValue]]


def find_common_errors(query: Query, scene: Scene, expected: QueryValue) -> tuple[CommonError, ...]:
    """Return the errors that change the answer to `query`, most likely first."""
    errors = []
    layer_index = query.arguments[0] if query.arguments else len(scene.layers)
    if query.name not in _ERROR_GENERATORS or query.uses_initial_scene:
        return ()
    if not layer_index and query.name != "output-gradient":
        return ()
    for name, compute_answer in _ERROR_GENERATORS[query.name](query, scene, layer_index):
        with suppress(ConvscopeError):  # the element may not exist under that error
            if not is_correct_answer(value := compute_answer(), expected):
                errors.append(CommonError(name, value))
    return tuple(dict.fromkeys(errors))


def match_common_errors(errors: Iterable[CommonError], submitted: QueryValue) -> list[str]:
    """Return the names of the one or two most likely errors that produce `submitted`."""
    return [
        *dict.fromkeys(error.name for error in errors if is_correct_answer(submitted, error.value))
    ][:2]


def format_diagnosis(names: Iterable[str]) -> str:
    return f" {_('Or:')} ".join(_(ERROR_MESSAGES[name]) for name in names)


def _get_erroneous_layers(layer: Layer) -> dict[str, Layer]:
    """Return, by error name, `layer` with that error in its window settings."""
    settings = layer.settings
    variants = {}
    if "stride" not in settings:
        return {}
    if any(pad := settings.get("pad", ())):
        if pad != "same":
            variants["one side"] = layer.with_settings(pad=(0, 0, *pad[2:]))
        variants["no padding"] = layer.with_settings(pad=(0, 0, 0, 0))
    if settings.get("dilation", (1, 1)) != (1, 1):
        if not isinstance(layer, ConvTranspose):
            variants["dilation"] = layer.with_settings(dilation=(1, 1), stride=settings["dilation"])
        variants["no dilation"] = layer.with_settings(dilation=(1, 1))
    if not any(settings.get("outpad", ())):
        variants["no stride"] = layer.with_settings(stride=(1, 1))
    return variants


def _build_erroneous_network(
    scene: Scene, layer_index: int, error_name: str, input_shape: Shape
) -> Network:
    layers = tuple(
        _get_erroneous_layers(layer).get(error_name, layer) for layer in scene.layers[:layer_index]
    )
    return Network(layers, input_shape)


def _iterate_value_errors(query: Query, scene: Scene, layer_index: int) -> Iterator[ErrorCandidate]:
    channel, row, column = (n - 1 for n in (*query.arguments[1:], 1, 1)[:3])
    layer = scene.layer(layer_index)
    params = scene.params(layer_index)
    element = (channel, row, column)

    def with_layer(other: Layer) -> float:
        return scene.with_layer(layer_index, other).terms(layer_index, element).result

    def with_params(**arrays: Any) -> float:
        return scene.with_params(layer_index, **arrays).terms(layer_index, element).result

    yield from (
        (name, partial(with_layer, other)) for name, other in _get_erroneous_layers(layer).items()
    )
    if isinstance(layer, Conv):
        yield "flip", partial(with_layer, layer.with_settings(flip=True))
        if "bias" in params:
            yield "bias", partial(with_params, bias=0 * params["bias"])
        is_first = (np.arange(params["weight"].shape[1]) == 0)[:, None, None]
        yield "channels", partial(with_params, weight=params["weight"] * is_first)
    elif isinstance(layer, MaxPool | AvgPool):
        other = (AvgPool if isinstance(layer, MaxPool) else MaxPool)(layer.size, layer.stride)
        yield "other pool", partial(with_layer, other)
        terms = scene.terms(layer_index, element)
        yield "no division", lambda: terms.result * (terms.divisor or 1)
    elif isinstance(layer, BatchNorm):
        zeros = 0 * params["mean"]
        yield "variance", partial(with_params, var=params["var"] ** 2)
        yield "no mean", partial(with_params, mean=zeros)
        yield "no scale", partial(with_params, weight=zeros + 1, bias=zeros)
        yield "bias", partial(with_params, bias=zeros)


_SHAPE_QUERIES: dict[str, Callable[[Shape], QueryValue]] = {
    "width": lambda shape: as_3d(shape)[2],
    "height": lambda shape: as_3d(shape)[1],
    "size": lambda shape: format_shape(as_3d(shape)[1:]),
    "shape": format_shape,
    "channels": lambda shape: shape[0],
    "cells": prod,
}


def _iterate_shape_errors(query: Query, scene: Scene, layer_index: int) -> Iterator[ErrorCandidate]:
    network = scene.network
    layer = scene.layer(layer_index)
    extract_answer = _SHAPE_QUERIES[query.name]
    input_shape = network.get_input_shape(layer_index)
    channels, *size = network.shapes[layer_index]

    def with_size(*sides: Any) -> Callable[[], QueryValue]:
        return partial(extract_answer, (channels, *sides))

    def compute_erroneous(error_name: str) -> QueryValue:
        return extract_answer(
            _build_erroneous_network(scene, layer_index, error_name, network.input_shape).shapes[-1]
        )

    window = None if isinstance(layer, ConvTranspose) else layer.get_window(input_shape)
    if window and size:
        unrounded = [(axis.padded_size - axis.span) / axis.stride + 1 for axis in window.axes]
        yield "rounding", with_size(*map(ceil, unrounded))
        if query.name in ("width", "height"):
            yield "rounding", with_size(*unrounded)
    if isinstance(layer, ConvTranspose):
        conv_settings = {name: layer.settings[name] for name in ("k", "stride", "pad", "dilation")}
        yield (
            "not transposed",
            lambda: extract_answer(Conv(channels, **conv_settings).get_output_shape(input_shape)),
        )
        yield "times stride", with_size(*np.multiply(input_shape[1:], layer.stride).tolist())
        if not isinstance(layer.pad, str):
            cropped = np.reshape(layer.pad, (2, 2)).sum(axis=0)
            yield "pad added", with_size(*(size + 2 * cropped).tolist())
        yield "no outpad", with_size(*np.subtract(size, layer.outpad).tolist())
    for error_name in ("one side", "no padding", "dilation", "no dilation", "no stride"):
        yield error_name, partial(compute_erroneous, error_name)
    if window and size:
        yield "first", with_size(*(side - 1 for side in size))
    channel_counts = [network.shapes[n][0] for n in network.sources(layer_index)]
    if isinstance(layer, Add):
        yield "stacked", partial(extract_answer, (sum(channel_counts), *size))
    for channel_count in channel_counts if isinstance(layer, Concat) else ():
        yield "not stacked", partial(extract_answer, (channel_count, *size))
    if query.name == "shape" and size:
        yield "order", partial(extract_answer, (*size, channels))
        yield "no depth", partial(extract_answer, tuple(size))


def _iterate_count_errors(query: Query, scene: Scene, layer_index: int) -> Iterator[ErrorCandidate]:
    weighted_layers = [(scene.layer(layer_index), scene.network.get_input_shape(layer_index))]
    weighted_layers = weighted_layers if query.arguments else list(scene.network)
    weighted_layers = [
        (layer, shape) for layer, shape in weighted_layers if layer.count_parameters(shape)
    ]
    if not weighted_layers or not all(
        isinstance(layer, Conv | Dense) for layer, _shape in weighted_layers
    ):
        return
    base_settings: dict[str, Any] = {} if query.name == "parameters" else {"bias": False}
    single_filter: dict[str, Any] = (
        {"filters": 1} if all(isinstance(x, Conv) for x, _shape in weighted_layers) else {}
    )
    base_settings |= single_filter if query.name == "terms" else {}

    def count_parameters(in_channels: int = 0, only: slice = slice(None), **settings: Any) -> float:
        return sum(
            layer.with_settings(**base_settings | settings).count_parameters(
                (in_channels or s[0], *s[1:])
            )
            for layer, s in weighted_layers[only]
        )

    if any(layer.settings.get("groups", 1) > 1 for layer, _shape in weighted_layers):
        if single_filter:
            yield "no groups", partial(count_parameters, groups=1)
        yield "one layer", partial(count_parameters, only=slice(1))
        yield "one layer", partial(count_parameters, only=slice(-1, None))
        return
    if base_settings:
        yield "extra bias", partial(count_parameters, bias=True)
    else:
        yield "bias", partial(count_parameters, bias=False)
    yield "channels", partial(count_parameters, in_channels=1)
    yield "one filter", partial(count_parameters, **single_filter)
    if not base_settings and count_parameters(in_channels=1) != count_parameters():
        yield "channels and bias", partial(count_parameters, in_channels=1, bias=False)


def _iterate_field_errors(query: Query, scene: Scene, layer_index: int) -> Iterator[ErrorCandidate]:
    def compute_erroneous(error_name: str) -> float:
        large_shape = (len(scene.input), 999, 999)
        return compute_receptive_field_geometries(
            _build_erroneous_network(scene, layer_index, error_name, large_shape)
        )[-1].size[1]

    for error_name in ("dilation", "no dilation", "no stride"):
        yield error_name, partial(compute_erroneous, error_name)
    geometries = compute_receptive_field_geometries(scene.network)[1 : layer_index + 1]
    yield "overlap", lambda: sum(geometry.span[1] for geometry in geometries)


def _iterate_gradient_errors(
    query: Query, scene: Scene, layer_index: int
) -> Iterator[ErrorCandidate]:
    """These errors combine the chain rule's terms wrongly, so they have no scene of their own."""
    try:
        paths = compute_query_terms(query, scene).paths
    except ConvscopeError:
        return
    if len(paths) != 1:
        return
    (path,) = paths
    consumer = scene.layer(path.layer_index)
    indices = tuple(index - 1 for index in query.arguments[1:])
    gradient = float(path.products.sum())
    upstream_sum = float(path.upstream.sum())
    answers = {}
    if isinstance(consumer, MaxPool | AvgPool):
        answers["not argmax" if isinstance(consumer, MaxPool) else "not divided"] = upstream_sum
        if isinstance(consumer, MaxPool):
            answers["other pool"] = upstream_sum / prod(consumer.size)
        answers["input as local"] = gradient * float(scene.values[layer_index][indices])
    else:
        answers["no local"] = upstream_sum
    if query.name == "weight-gradient" and isinstance(consumer, Conv):
        weight = float(scene.params(layer_index)["weight"][indices])
        answers["weight as local"] = weight * upstream_sum
        answers["flipped upstream"] = float((path.local * path.upstream[:, ::-1, ::-1]).sum())
        answers["mean of terms"] = gradient / path.products.size
    answers["no upstream"] = float(path.local.sum())
    if gradient:
        answers["one term"] = float(path.products[path.products != 0][0])
    yield from ((name, partial(float, answer + 0.0)) for name, answer in answers.items())


_ERROR_GENERATORS: dict[str, Callable[[Query, Scene, int], Iterator[ErrorCandidate]]] = {
    "value": _iterate_value_errors,
    "field": _iterate_field_errors,
    **dict.fromkeys(("output-gradient", "weight-gradient"), _iterate_gradient_errors),
    **dict.fromkeys(_SHAPE_QUERIES, _iterate_shape_errors),
    **dict.fromkeys(("parameters", "weights", "terms"), _iterate_count_errors),
}
