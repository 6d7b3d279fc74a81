"""Check one element of a gradient by finite differences: change it by h, and measure L."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import log10

import numpy as np

from convscope.engine.core.arrays import Array, Params, Shape, as_batch
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.lazy_backward import GradientKey, LazyBackwardPass
from convscope.engine.graph.lazy_forward import LazyForwardPass, convert_params
from convscope.engine.graph.objective import Loss
from convscope.engine.graph.tiling import split_into_tiles
from convscope.engine.layers import Conv, Dense, Detach, Layer
from convscope.engine.ops.buffers import Buffers

_RELATIVE_STEP = 1e-6  # h, for a value of magnitude below 10
_RELATIVE_TOLERANCE = 1e-4
_ROUNDING_ERROR = 32 * 2.0**-52  # of L, relative to the numbers that it is computed from
_SLOW_STEP_OPERATIONS = 500_000


class CheckStatus(StrEnum):
    MATCH = "match"
    KINK = "kink"  # L has no derivative here: a ReLU is at 0, or a max pooling has a tie
    DETACHED = "detached"  # L changes through a `detach`, which backpropagation ignores
    IMPRECISE = "imprecise"  # the change in L is too small for float64 to measure
    MISMATCH = "mismatch"


@dataclass(frozen=True)
class GradientCheck:
    """A gradient from backpropagation, and the slopes of L around the element's value v."""

    gradient: float
    left_slope: float  # (L(v) - L(v - h)) / h
    right_slope: float  # (L(v + h) - L(v)) / h
    step: float  # h
    status: CheckStatus

    @property
    def slope(self) -> float:
        """The central difference, (L(v + h) - L(v - h)) / 2h."""
        return (self.left_slope + self.right_slope) / 2


def check_gradient(
    backward: LazyBackwardPass, key: GradientKey, index: Sequence[int]
) -> Generator[StepProgress, None, GradientCheck]:
    """Compare `backward[key][index]` with the slope of L, yielding before each layer."""
    yield from backward.compute_incrementally(key)
    element = backward.validate_index(key, index)
    gradient = float(backward[key][element])
    value = float(backward.get_value(key)[element])
    magnitude = float(abs(backward.objective.compute_summands(backward.outputs)).sum())
    if isinstance(backward.objective, Loss):
        magnitude += 1 + float(abs(backward.outputs[backward.objective.logits_index]).max())
    step = _RELATIVE_STEP * 10.0 ** int(log10(max(abs(value), 1)))
    previous_gap = 0.0
    while True:
        below = yield from compute_loss_with(backward, key, element, value - step)
        above = yield from compute_loss_with(backward, key, element, value + step)
        left_slope = (backward.loss - below) / step
        right_slope = (above - backward.loss) / step
        noise = _ROUNDING_ERROR * magnitude / step
        tolerance = _RELATIVE_TOLERANCE * max(abs(left_slope), abs(right_slope)) + noise
        gap = abs(right_slope - left_slope)
        if previous_gap or not gap > tolerance:
            break
        # Curvature separates the two slopes too, but only a kink does so at every step size.
        previous_gap = gap
        step /= 10
    if gap > max(tolerance, previous_gap / 2):
        status = CheckStatus.KINK
    elif abs((left_slope + right_slope) / 2 - gradient) <= tolerance:
        status = CheckStatus.IMPRECISE if 0 < abs(gradient) < noise else CheckStatus.MATCH
    elif any(isinstance(layer, Detach) for layer in backward.network.layers):
        status = CheckStatus.DETACHED
    else:
        status = CheckStatus.MISMATCH
    if not gradient and status is CheckStatus.MATCH and gap <= tolerance:
        left_slope = right_slope = 0.0  # what remains is rounding error
    return GradientCheck(gradient, left_slope, right_slope, step, status)


def compute_loss_with(
    backward: LazyBackwardPass, key: GradientKey, element: tuple[int, ...], value: float
) -> Generator[StepProgress, None, float]:
    """Return L with `value` at `element` of the output or parameter of `key`."""
    network = backward.network
    original = backward.get_value(key)
    if not key.parameter and key.layer_index > min(backward.objective.start_indices):
        message = _("The loss is computed from the logits. Check the gradient for a logit.")
        raise ConvscopeError(message)
    users = network.find_tied_layers(*key) if key.parameter else []
    outputs = _ChangedOutputs(backward.outputs)
    if not key.parameter:
        outputs[key.layer_index] = _replace_element(original, element, value)
    for index in range(min(users, default=key.layer_index + 1), len(network.shapes)):
        is_long = network.estimate_layer_operations(index) > _SLOW_STEP_OPERATIONS
        yield StepProgress(index / len(network.shapes), is_long)
        layer = network.layers[index - 1]
        params = dict(backward.params[index - 1])
        inputs = [outputs[source] for source in network.sources(index)]
        # A linear layer's weight can be too large to copy, so its one output is corrected instead.
        is_corrected = index in users and isinstance(layer, Dense) and network.is_large
        is_corrected = is_corrected and key.parameter == "weight"
        if index in users and not is_corrected:
            shape = params[key.parameter].shape
            params[key.parameter] = _replace_element(original, element, value).reshape(shape)
        with np.errstate(all="ignore"):
            outputs[index] = _run_in_tiles(layer, inputs, params, network.shapes[index])
            if is_corrected:
                flat_index = int(np.ravel_multi_index(element, original.shape))
                unit, feature = divmod(flat_index, inputs[0].size)
                outputs[index][unit] += (value - float(original[element])) * inputs[0].flat[feature]
        for source in network.sources(index):
            if (
                network.readers(source)[-1] == index
                and source not in backward.objective.start_indices
            ):
                outputs.pop(source, None)
    with np.errstate(all="ignore"):
        return float(backward.objective.compute_summands(outputs).sum())


class _ChangedOutputs(dict[int, Array]):
    """The outputs that a change affects. Any other is read from the unchanged forward pass."""

    def __init__(self, unchanged: LazyForwardPass) -> None:
        self._unchanged = unchanged

    def __missing__(self, layer_index: int) -> Array:
        return self._unchanged[layer_index]


def _replace_element(array: Array, element: tuple[int, ...], value: float) -> Array:
    """Return a float64 copy of `array`, with `value` at `element`."""
    changed = array.astype(float)
    changed[element] = value
    return changed


def _run_in_tiles(layer: Layer, inputs: list[Array], params: Params, shape: Shape) -> Array:
    """Return the layer's output, of `shape`. Tiles limit the scratch memory of a convolution."""
    params = convert_params(layer, params, inputs[0].dtype)
    batches = [as_batch(x) for x in inputs]
    tiles = split_into_tiles(layer, inputs[0].shape, shape) if isinstance(layer, Conv) else []
    if not tiles:
        return layer.forward(batches, params, Buffers()).reshape(shape)
    y = np.empty(shape)
    for rows, input_rows, tile_layer in tiles:
        y[:, rows] = tile_layer.forward([batches[0][:, input_rows]], params, Buffers())[..., 0]
    return y
