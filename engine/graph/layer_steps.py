"""One layer's backward pass for one sample, in short steps that need little scratch memory."""

from collections.abc import Generator, Iterator
from math import ceil

import numpy as np

from convscope.engine.core.arrays import Array, Params, as_batch, split_rows
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.lazy_arrays import Steps
from convscope.engine.graph.lazy_forward import LazyForwardPass, convert_params
from convscope.engine.graph.tiling import split_into_tiles
from convscope.engine.layers import Add, Concat, Conv, Dense, Layer, Merge
from convscope.engine.layers.convolution import ConvBase
from convscope.engine.ops.buffers import Buffers

_MAX_STEP_MACS = 20_000_000  # a larger convolution is split into tiles, or by input channel
_SLOW_STEP_OPERATIONS = 500_000  # a step with more can take several milliseconds


def backpropagate(
    outputs: LazyForwardPass, start_index: int, grad: Array
) -> Iterator[tuple[int, Array]]:
    """Like `passes.backward` for one sample, but fetch each activation only when it is needed.

    `grad` is the gradient for the output of `start_index`. Yields (layer index, (C, H, W) output
    gradient) for that layer and each of its ancestors.
    """
    return filter(None, _iterate_gradients(outputs, start_index, grad))


def backpropagate_incrementally(
    outputs: LazyForwardPass, start_index: int, grad: Array, stop_index: int
) -> Generator[StepProgress, None, Array]:
    """Return the gradient that `backpropagate` yields for `stop_index`, yielding between steps."""
    layer_index = start_index
    for result in _iterate_gradients(outputs, start_index, grad):
        if result:
            layer_index = result[0]
            if layer_index == stop_index:
                return result[1]
        yield StepProgress((start_index - layer_index) / (start_index - stop_index))
    raise AssertionError(f"layer {start_index} does not depend on layer {stop_index}")


def _iterate_gradients(
    outputs: LazyForwardPass, start_index: int, grad: Array
) -> Iterator[tuple[int, Array] | None]:
    """Yield what `backpropagate` does, and None between the steps of a layer."""
    network = outputs.network
    grads = {start_index: as_batch(grad.reshape(network.shapes[start_index]))}
    for layer_index in range(start_index, 0, -1):
        if layer_index in grads:
            yield layer_index, grads[layer_index][..., 0]
            task = Task(backpropagate_layer(outputs, layer_index, grads.pop(layer_index)))
            while not task.is_done:
                with np.errstate(all="ignore"):
                    task.run_step()
                yield None
            for source, input_grad in zip(network.sources(layer_index), task.result, strict=True):
                with np.errstate(all="ignore"):
                    grads[source] = grads[source] + input_grad if source in grads else input_grad
    yield 0, grads[0][..., 0]


def backpropagate_layer(
    outputs: LazyForwardPass, layer_index: int, grad: Array, parameter: str = ""
) -> Steps[list[Array]]:
    """Return a layer's gradient for each of its inputs, (C, H, W, 1), or for its `parameter`.

    `grad` is the gradient for its output, (C, H, W, 1).
    """
    network = outputs.network
    layer = network.layers[layer_index - 1]
    is_slow = network.estimate_layer_operations(layer_index) > _SLOW_STEP_OPERATIONS
    # A linear function's derivative does not depend on the values, so none is recomputed for it.
    is_linear = isinstance(layer, ConvBase | Dense | Add | Concat)
    inputs = []
    for source in network.sources(layer_index):
        inputs.append((yield from _fetch(outputs, source, parameter == "weight" or not is_linear)))
    y = yield from _fetch(outputs, layer_index, not (parameter or is_linear))
    yield is_slow
    params = convert_params(layer, outputs.params[layer_index - 1], grad.dtype)
    x = inputs[0]
    if isinstance(layer, Dense) and parameter == "weight" and network.is_large:
        return [_compute_linear_weight_gradient(grad, x, params["weight"])]
    if isinstance(layer, ConvBase | Dense) and parameter == "bias":  # it is the same for any input
        return [grad.sum(axis=(1, 2, 3))]
    is_long_convolution = isinstance(layer, Conv) and layer.count_macs(x.shape[:3]) > _MAX_STEP_MACS
    tiles = split_into_tiles(layer, x.shape[:3], network.shapes[layer_index])
    if tiles and not isinstance(layer, Merge):
        total = np.zeros(params[parameter].shape if parameter else x.shape, grad.dtype)
        for rows, input_rows, tile_layer in tiles:
            (part,) = _differentiate(
                tile_layer, grad[:, rows], [x[:, input_rows]], y[:, rows], params, parameter
            )
            with np.errstate(all="ignore"):
                if parameter or isinstance(input_rows, slice):
                    total[... if parameter else np.s_[:, input_rows]] += part
                else:  # the padding may repeat a row
                    for offset, row in enumerate(input_rows):
                        total[:, row] += part[:, offset]
            yield is_slow
        return [total]
    if not (is_long_convolution and layer.settings["groups"] == 1):
        return _differentiate(layer, grad, inputs, y, params, parameter)
    step_count = min(ceil(layer.count_macs(x.shape[:3]) / _MAX_STEP_MACS), len(x))
    parts = []
    for channels in np.array_split(np.arange(len(x)), step_count):
        weight = params["weight"][:, channels]
        parts += _differentiate(layer, grad, [x[channels]], y, {"weight": weight}, parameter)
        yield is_slow
    return [np.concatenate(parts, axis=1 if parameter else 0)]


def _fetch(outputs: LazyForwardPass, layer_index: int, needs_values: bool) -> Steps[Array]:
    """Return a layer's output as a batch, or without `needs_values` any array of its shape."""
    if layer_index not in outputs:
        if not needs_values:
            zero = outputs[0].dtype.type(0)
            return as_batch(np.broadcast_to(zero, outputs.network.shapes[layer_index]))
        for progress in outputs.compute_incrementally(layer_index):
            yield progress.is_long
    return as_batch(outputs[layer_index])


@np.errstate(all="ignore")
def _differentiate(
    layer: Layer, grad: Array, inputs: list[Array], y: Array, params: Params, parameter: str
) -> list[Array]:
    if not parameter:
        return layer.backward(grad, inputs, y, params, Buffers())
    return [layer.compute_parameter_gradients(grad, inputs[0], params, Buffers())[parameter]]


@np.errstate(all="ignore")
def _compute_linear_weight_gradient(grad: Array, x: Array, weight: Array) -> Array:
    """Return dW = dy x^T, in float32 unless `weight` is float64."""
    gradient = np.empty(weight.shape, np.promote_types(weight.dtype, np.float32))
    for rows in split_rows(gradient):
        gradient[rows] = np.outer(grad[rows], x)
    return gradient
