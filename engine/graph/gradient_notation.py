"""Gradients as text: `dL/dW[0, 0, 1, 1] = (x[0, 1:5, 1:5] * dL/dy[0]).sum() = 3`.

An expression is PyTorch code, once each `dL/d...` is read as one name. Where an operand is not a
slice of a tensor, it is called `local` or `upstream`, like the fields of its `GradientPath`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convscope.engine import layers
from convscope.engine.core.addresses import Subscript, format_address
from convscope.engine.core.arrays import Array, IndexBlock, Shape, as_3d
from convscope.engine.core.number_format import format_number
from convscope.engine.graph.default_objective import PredictedClassLoss, PredictedProbabilitySum
from convscope.engine.graph.lazy_backward import GradientKey, GradientPath, GradientTerms
from convscope.engine.graph.naming import INPUT_VARIABLE
from convscope.engine.graph.network import Network
from convscope.engine.graph.objective import Loss, Objective
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers.local_gradients import find_kernel_offsets
from convscope.engine.layers.terms import (
    format_abbreviated_sum,
    format_sum_result,
    format_sum_value,
)

_ALL = slice(None)
_LOSS_FUNCTIONS = {
    TaskType.CLASSIFICATION: "cross_entropy",
    TaskType.BINARY: "binary_cross_entropy_with_logits",
    TaskType.MULTILABEL: "binary_cross_entropy_with_logits",
    TaskType.REGRESSION: "mse_loss",
}
_ACTIVATION_DERIVATIVES = {
    "relu": "({x} > 0)",
    "sigmoid": "{y} * (1 - {y})",
    "tanh": "(1 - {y}**2)",
    "softplus": "{x}.sigmoid()",
    "abs": "{x}.sign()",
    "exp": "{y}",
    "log": "1 / {x}",
}


@dataclass(frozen=True)
class GradientNotation:
    """If layer `layer_index` has weights, they are W and b, and its output is y, as in textbooks.

    Everything else has the name that it has in an address.
    """

    objective: Objective
    layer_index: int

    @property
    def network(self) -> Network:
        return self.objective.network

    def get_name(self, key: GradientKey) -> str:
        """Return the name of the output or parameter of `key`."""
        if not key.layer_index:
            return INPUT_VARIABLE
        layer = self.network.layers[key.layer_index - 1]
        name = self.network.layer_names[key.layer_index]
        if key.layer_index != self.layer_index or not isinstance(layer, layers.WeightedLayer):
            return f"{name}.{key.parameter}" if key.parameter else name
        if key.parameter:
            symbols = ("gamma", "beta") if isinstance(layer, layers.Normalization) else ("W", "b")
            return symbols[key.parameter == "bias"]
        # Beside a loss, y is the target. A layer may also have been named y.
        is_near_loss = isinstance(self.objective, Loss) and (
            key.layer_index >= self.objective.logits_index - 1
        )
        return name if is_near_loss or "y" in self.network.layer_names else "y"

    def get_gradient_name(self, key: GradientKey) -> str:
        return f"dL/d{self.get_name(key)}"

    def format_objective(self) -> str:
        """Return the definition of L, such as `L = pool1.sum()`."""
        objective = self.objective
        if isinstance(objective, Loss):
            logits = self.get_name(GradientKey(objective.logits_index))
            if isinstance(objective, PredictedClassLoss):
                return f"L = cross_entropy({logits}, target={logits}.argmax())"
            values = ", ".join(map(format_number, np.ravel(objective.target)[:4].tolist()))
            if np.size(objective.target) > 1:
                values = f"[{values}{', ...' if np.size(objective.target) > 4 else ''}]"
            return f"L = {_LOSS_FUNCTIONS[objective.task]}({logits}, target={values})"
        if isinstance(objective, PredictedProbabilitySum):
            return f"L = {self.get_name(GradientKey(objective.softmax_index))}.amax(0).sum()"
        output = self.get_name(GradientKey(len(self.network.layers)))
        return f"L = {output}.sum()" if objective.is_default else f"L = (upstream * {output}).sum()"

    def format_expression(
        self, key: GradientKey, index: Sequence[int], terms: GradientTerms
    ) -> str:
        """Return the code for the element `index` of the gradient, or "" if it has no terms."""
        paths = (path for path in terms.paths if path.local.size)
        return " + ".join(self.format_path(key, index, path) for path in paths)

    def format_calculation(self, terms: GradientTerms) -> str:
        """Return what follows the expression: its numbers and the result, as in `= 1 + 2 = 3`."""
        paths = [path for path in terms.paths if path.local.size]
        numbers = _format_numbers(paths) if paths else terms.formula
        products = np.concatenate([[], *(path.products.ravel() for path in paths)])
        result = format_sum_result(terms.result, products)
        return f"= {numbers} {result}" if numbers else result

    def format_path(self, key: GradientKey, index: Sequence[int], path: GradientPath) -> str:
        """Return the sum of the path's products: local gradient times upstream gradient."""
        upstream_name = self.get_gradient_name(GradientKey(path.layer_index))
        shape = self.network.shapes[path.layer_index]
        upstream = _format_block(upstream_name, shape, path.outputs) or "upstream"
        reduction = ".sum()" if path.local.size > 1 else ""
        if key.parameter == "bias":
            return upstream + reduction
        if key.parameter:
            local = self._format_weight_operand(path)
        else:
            local = self._format_input_operand(key, index, path)
        if not local and (path.local == path.local.flat[0]).all():
            factor = "" if path.local.flat[0] == 1 else f"{format_number(path.local.flat[0])} * "
            return f"{factor}{upstream}{reduction}"
        product = f"{local or 'local'} * {upstream}"
        return f"({product}){reduction}" if reduction else product

    def _format_weight_operand(self, path: GradientPath) -> str | None:
        """Return dy/dw, which is the input that the weight multiplies."""
        assert path.inputs is not None
        layer = self.network.layers[path.layer_index - 1]
        source = self.network.get_first_source(path.layer_index)
        name = self.get_name(GradientKey(source))
        shape = self.network.shapes[source]
        block = path.inputs
        if isinstance(layer, layers.PReLU):
            return f"{_format_block(name, shape, block)}.clamp(max=0)"
        if isinstance(layer, layers.Normalization):
            name = "normalized"
        elif (window := layer.get_window(shape)) and window.is_padded:
            rows, columns = window.axes
            sides = columns.pad_before, columns.pad_after, rows.pad_before, rows.pad_after
            mode = "" if rows.padding_mode == "zeros" else f', "{rows.padding_mode}"'
            name = name if len(shape) == 3 else f"{name}.view(-1, 1, 1)"
            name = f"F.pad({name}, {sides}{mode})"
            shape = shape[0], *window.padded_size
            block = block._replace(rows=block.rows + sides[2], columns=block.columns + sides[0])
        return _format_block(name, shape, block)

    def _format_input_operand(
        self, key: GradientKey, index: Sequence[int], path: GradientPath
    ) -> str | None:
        """Return dy/dx for the element `index` of x, or None if it has no short expression."""
        layer = self.network.layers[path.layer_index - 1]
        shape = self.network.shapes[key.layer_index]
        weight = self.get_name(GradientKey(path.layer_index, "weight"))
        match layer:
            case layers.BatchNorm():
                variance = f"{self.network.layer_names[path.layer_index]}.running_var[{index[0]}]"
                return f"{weight}[{index[0]}] / ({variance} + {layer.eps}).sqrt()"
            case layers.SampleNorm():
                return None
            case layers.PReLU():
                slope = f"{weight}[{layer.get_weight_index(index[0])}]"
                return f"(1 if {format_address(self.get_name(key), index)} > 0 else {slope})"
            case layers.ChannelScale():
                return f"{weight}[{index[0]}]"
            case layers.Dense():
                column = np.ravel_multi_index(tuple(index), shape)
                return format_address(weight, (_ALL if layer.units > 1 else 0, column))
            case layers.Conv() | layers.ConvTranspose():
                return _format_kernel_slice(weight, layer, shape, index, path.outputs)
        return _ACTIVATION_DERIVATIVES.get(layer.keyword, "").format(
            x=format_address(self.get_name(key), index),
            y=format_address(self.get_name(GradientKey(path.layer_index)), index),
        )


def _format_numbers(paths: Sequence[GradientPath]) -> str:
    """Return one summand for each path, or for a single path one for each channel."""
    parts: list[tuple[Array, Array]] = [(path.local, path.upstream) for path in paths]
    if len(paths) == 1:
        parts = list(zip(*parts[0], strict=True))

    shows_factors = len(parts) <= 3 and all(local.size == 1 for local, _upstream in parts)

    def format_part(part_index: int) -> str:
        local, upstream = parts[part_index]
        if shows_factors:
            return f"{format_number(local.item())} * {format_number(upstream.item())}"
        with np.errstate(all="ignore"):
            products = local * upstream
        return format_sum_value(float(products.sum()), products)

    if len(parts) == 1 and parts[0][0].size > 1:
        return ""
    return format_abbreviated_sum(len(parts), format_part)


def _to_range(indices: Array) -> range | None:
    """Return `indices` as a range, or None unless they ascend in equal steps."""
    values = indices.tolist()
    step = values[1] - values[0] if len(values) > 1 else 1
    candidate = range(values[0], values[-1] + 1, max(step, 1))
    return candidate if list(candidate) == values else None


def _format_slices(name: str, shape: Shape, axes: Sequence[Array]) -> str | None:
    """Return `name` indexed by one list of indices for each axis, if slices can express them.

    An axis with one index is dropped, except that rows and columns are kept or dropped together.
    """
    subscripts: list[Subscript] = []
    is_one_position = len(shape) < 3 or len(axes[-2]) == len(axes[-1]) == 1
    for axis, size in enumerate(shape):
        indices = _to_range(axes[axis])
        if indices is None:
            return None
        if len(indices) == 1 and (is_one_position or axis < len(shape) - 2):
            subscripts.append(indices[0])
        else:
            subscripts.append(_ALL if len(indices) == size else indices)
    while subscripts and subscripts[-1] is _ALL:
        subscripts.pop()
    return format_address(name, subscripts)


def _format_block(name: str, shape: Shape, block: IndexBlock) -> str | None:
    return _format_slices(name, shape, block[: len(shape)])


def _format_kernel_slice(
    name: str,
    layer: layers.Conv | layers.ConvTranspose,
    input_shape: Shape,
    index: Sequence[int],
    outputs: IndexBlock,
) -> str | None:
    """Return the weights that multiply the input at `index`, in the order of `outputs`."""
    channel, row, column = (*index, 0, 0)[:3]
    offsets = find_kernel_offsets(layer, input_shape, (channel, row, column), outputs)
    if [len(axis) for axis in offsets] != [len(outputs.rows), len(outputs.columns)]:
        return None  # a copy in the padding makes one output read the input twice
    weight_shape = layer.get_weight_shape(as_3d(input_shape))
    if isinstance(layer, layers.ConvTranspose):
        channel_axes = np.array([channel]), outputs.channels % weight_shape[1]
    else:
        channel_axes = outputs.channels, np.array([channel % weight_shape[1]])
    is_flipped = any(axis[0] > axis[-1] for axis in offsets)
    step = -1 if is_flipped else 1
    kernel = _format_slices(name, weight_shape, (*channel_axes, *(a[::step] for a in offsets)))
    return kernel and kernel + (".flip(-2, -1)" if is_flipped else "")
