"""L, the number that the backward pass differentiates: a loss, or a weighted sum of the outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from convscope.engine.core.arrays import Array, format_shape, to_readonly_array
from convscope.engine.core.errors import ConvscopeError, check_choice
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.graph.loss import compute_loss, compute_probabilities
from convscope.engine.graph.network import Network
from convscope.engine.graph.task_type import TaskType, find_logits, get_last_operation
from convscope.engine.graph.weights import parse_finite_array

type Target = int | tuple[float, ...]  # a class index, or one value for each output


class OutputLookup(Protocol):
    def __getitem__(self, layer_index: int, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class OutputSum:
    """L = sum(upstream * output), so that dL/doutput = upstream."""

    network: Network
    upstream: Array  # with the output's shape
    is_default: bool = False  # `upstream` is all ones, because none was given

    @property
    def start_indices(self) -> set[int]:
        """The layers whose output gradient comes from L's own formula, not from the chain rule."""
        return {len(self.network.layers)}

    def compute_summands(self, outputs: OutputLookup) -> Array:
        """Return an array whose sum is L."""
        return np.asarray(self.upstream * outputs[len(self.network.layers)])

    def compute_gradient(self, outputs: OutputLookup, layer_index: int) -> Array:
        """Return the gradient for the output of `layer_index`, one of `start_indices`."""
        return self.upstream

    def describe_gradient(self, outputs: OutputLookup, layer_index: int, flat_index: int) -> str:
        """Return the formula for one element of `compute_gradient`, if it has one."""
        return ""


@dataclass(frozen=True, eq=False)
class Loss:
    """L = the task's loss, as in training. It has the methods of `OutputSum`.

    As in PyTorch's `cross_entropy`, the gradient for the logits is computed in one step, as p - y.
    The chain rule through a final softmax gives the same value, but divides by p, which can be 0.
    """

    network: Network
    task: TaskType
    target: Target

    @property
    def logits_index(self) -> int:
        return find_logits(self.network, self.task)

    @property
    def start_indices(self) -> set[int]:
        return {len(self.network.layers), self.logits_index} - self.network.detached_layers

    @property
    def target_values(self) -> Array:
        """y, the target of each output, (outputs,). For a class index it is one-hot."""
        if isinstance(self.target, tuple) or self.task is TaskType.BINARY:
            return np.array(self.target, float, ndmin=1)
        return (np.arange(self.network.shapes[-1][0]) == self.target).astype(float)

    def _compute_loss(self, outputs: OutputLookup) -> tuple[Array, Array]:
        logits = outputs[self.logits_index].reshape(-1, 1)
        return compute_loss(self.task, logits, np.array([self.target]))

    def compute_summands(self, outputs: OutputLookup) -> Array:
        return self._compute_loss(outputs)[0]

    def compute_predictions(self, outputs: OutputLookup) -> Array:
        """Return what the loss compares with `target_values`: probabilities, or else outputs."""
        logits = outputs[self.logits_index].ravel()
        if self.task is TaskType.REGRESSION:
            return logits
        return compute_probabilities(self.task, logits[:, None]).ravel()[-len(logits) :]

    def compute_gradient(self, outputs: OutputLookup, layer_index: int) -> Array:
        if layer_index == self.logits_index:
            return self._compute_loss(outputs)[1]
        y = self.target_values
        if get_last_operation(self.network) == "logsoftmax":
            return -y
        gradient = np.where(y != 0, -y / self.compute_predictions(outputs), 0)
        if self.task is TaskType.CLASSIFICATION:
            return gradient
        # 1 / (1 - p) = 1 + exp(logit), which stays exact where p rounds to 1.
        reciprocals = 1 + np.exp(outputs[self.logits_index].ravel())
        return np.asarray((gradient + np.where(y != 1, (1 - y) * reciprocals, 0)) / len(y))

    def describe_gradient(self, outputs: OutputLookup, layer_index: int, flat_index: int) -> str:
        predictions = self.compute_predictions(outputs)
        if self.task is TaskType.REGRESSION:
            formula = "2 * ({p} - {y})"
        elif layer_index == self.logits_index:
            formula = "{p} - {y}"
        elif get_last_operation(self.network) == "logsoftmax":
            formula = "-{y}"
        elif self.task is TaskType.CLASSIFICATION:
            formula = "-{y} / {p}"
        else:
            formula = "(1 - {y}) / (1 - {p}) - {y} / {p}"
        if self.task is not TaskType.CLASSIFICATION and len(predictions) > 1:  # a mean
            formula = formula if self.task is TaskType.REGRESSION else f"({formula})"
            formula += f" / {len(predictions)}"
        if self.task is TaskType.REGRESSION:
            symbols = formula.format(p="output", y="target")
        else:
            symbols = formula.format(p="p", y="y")
        numbers = formula.format(
            p=format_number(predictions[flat_index]),
            y=format_number(self.target_values[flat_index]),
        )
        numbers = re.sub(r"^-0(?![.\d])", "0", numbers).replace("- -", "+ ")
        return f"{symbols} = {numbers}"


type Objective = OutputSum | Loss


def create_objective(
    network: Network, task: TaskType | None, target: Target | None, upstream: Array | None
) -> Objective:
    """Return the loss if `target` suits the network. `upstream` defaults to all ones."""
    if task and target is not None and not _find_target_conflict(network, task, target):
        return Loss(network, task, target)
    if upstream is None or upstream.shape != network.shapes[-1]:
        return OutputSum(network, np.broadcast_to(1.0, network.shapes[-1]), is_default=True)
    return OutputSum(network, upstream)


def _find_target_conflict(network: Network, task: TaskType, target: Target) -> str | None:
    """Return why the task's loss cannot be computed for `target`, or None if it can."""
    if task is TaskType.SEGMENTATION:
        return _("A target is for a vector of outputs. For a mask, edit the upstream gradient.")
    count = network.shapes[-1][0]
    has_softmax = get_last_operation(network).endswith("softmax")
    if has_softmax and network.shapes[find_logits(network, task)][0] != count:
        return _("target needs a softmax over all outputs. Flatten before the softmax.")
    if not isinstance(target, tuple) and task is not TaskType.REGRESSION:
        class_count = 2 if task is TaskType.BINARY else count
        is_valid = 0 <= target < class_count
    else:
        is_valid = isinstance(target, tuple) and len(target) == count
        is_valid = is_valid and task is not TaskType.CLASSIFICATION
    if not is_valid:
        if task in (TaskType.CLASSIFICATION, TaskType.BINARY):
            message = _("target is {target}, but must be a class index from 0 to {last}.")
        else:
            message = _("target is {target}, but must be a list of length {count}.")
        shown_target = list(target) if isinstance(target, tuple) else target
        return message.format(target=shown_target, count=count, last=max(count - 1, 1))
    has_probabilities = task is not TaskType.REGRESSION
    if has_probabilities and isinstance(target, tuple) and not 0 <= min(target) <= max(target) <= 1:
        message = _("target is {target}, but for the task {task} each value is from 0 to 1.")
        return message.format(target=list(target), task=task)
    return None


def validate_target(
    network: Network, task: TaskType | None, class_names: Sequence[str], target: ArrayLike
) -> Target:
    """Convert a class name or index, or a value for each output. Raises ConvscopeError."""
    if task is None:
        message = _("A target needs a vector of outputs, but the output is {shape}. Add `linear`.")
        raise ConvscopeError(message.format(shape=format_shape(network.shapes[-1])))
    parsed: Target
    if isinstance(target, str) and class_names:
        check_choice("target", target, class_names)
        parsed = class_names.index(target)
    elif isinstance(target, Integral) and class_names:
        parsed = int(target)
    else:
        parsed = tuple(parse_finite_array(target, "target").ravel().tolist())
    if conflict := _find_target_conflict(network, task, parsed):
        raise ConvscopeError(conflict)
    return parsed


def validate_upstream(network: Network, values: ArrayLike, name: str) -> Array:
    """Return `values` in the output's shape. An error calls them `name`."""
    array = parse_finite_array(values, name)
    shape = network.shapes[-1]
    if array.shape not in ((), shape) and (1, *array.shape) != shape:
        message = _("{name} is {actual}, but must be one number, or {shape} like the output.")
        raise ConvscopeError(
            message.format(name=name, actual=format_shape(array.shape), shape=format_shape(shape))
        )
    return to_readonly_array(np.broadcast_to(array, shape).copy())
