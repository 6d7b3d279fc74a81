"""Probabilities, losses and their gradients, for each task.

`logits` are shaped (outputs, N). `targets` are N class indices, or an (N, outputs) table of 0 and 1
for multi-label data, or of values for regression.
"""

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.task_type import TaskType


def compute_loss(task: TaskType, logits: Array, targets: Array) -> tuple[Array, Array]:
    """Return each sample's loss, (N,), and its gradient with respect to `logits`, (outputs, N).

    The loss is PyTorch's `cross_entropy` for classification, `mse_loss` for regression, and
    `binary_cross_entropy_with_logits` otherwise. The last two are averaged over the outputs.
    """
    if task is TaskType.CLASSIFICATION:
        return _compute_cross_entropy(logits, targets)
    expected = _to_dense_targets(task, logits, targets)
    output_count = len(logits)
    if task is TaskType.REGRESSION:  # mean squared error
        errors = logits - expected
        return (errors**2).mean(axis=0), 2 * errors / output_count
    # Binary cross-entropy, -y ln p - (1 - y) ln (1 - p), with p = sigmoid(logit).
    losses = expected * np.logaddexp(0, -logits) + (1 - expected) * np.logaddexp(0, logits)
    return losses.mean(axis=0), (_compute_sigmoid(logits) - expected) / output_count


def compute_probabilities(task: TaskType, logits: Array) -> Array:
    """Return (classes, N). A binary task has two classes for its one logit."""
    if task is TaskType.CLASSIFICATION:
        exponentials = np.exp(logits - logits.max(axis=0))
        return np.asarray(exponentials / exponentials.sum(axis=0))
    if task is TaskType.BINARY:
        return _compute_sigmoid(np.concatenate([-logits, logits]))
    return _compute_sigmoid(logits)


def predict_classes(task: TaskType, logits: Array) -> Array:
    """Return the index of each sample's most probable class, (N,)."""
    if task is TaskType.BINARY:
        return np.asarray(logits[0] > 0, int)
    return np.asarray(logits.argmax(axis=0))


def _compute_cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """The loss is -ln p[target], and its gradient is p minus the one-hot target.

    The loss is computed from the logits, because p can round to 0 and have no logarithm.
    """
    target_entries = targets, np.arange(len(targets))
    shifted = logits - logits.max(axis=0)
    exponentials = np.exp(shifted)
    sums = exponentials.sum(axis=0)
    gradient = exponentials / sums
    gradient[target_entries] -= 1
    return np.log(sums) - shifted[target_entries], gradient


def _compute_sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def _to_dense_targets(task: TaskType, logits: Array, targets: Array) -> Array:
    """Return the targets in the shape and dtype of the logits."""
    if targets.ndim == 2:
        return targets.T.astype(logits.dtype)
    if task is TaskType.MULTILABEL:
        return np.equal.outer(np.arange(len(logits)), targets).astype(logits.dtype)
    return targets[None].astype(logits.dtype)
