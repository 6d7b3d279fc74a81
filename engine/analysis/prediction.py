"""A scene's outputs, read according to its task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.loss import compute_loss, compute_probabilities
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene


class Prediction(NamedTuple):
    """One entry for each class, or in regression for each output."""

    names: Sequence[str]
    scores: Array
    probabilities: Array | None  # None in regression

    @property
    def best_index(self) -> int:
        return int(self.scores.argmax())

    @property
    def best_name(self) -> str:
        return self.names[self.best_index]


def predict(scene: Scene) -> Prediction:
    """Return the prediction of a scene whose network ends in a vector."""
    assert scene.task is not None
    if scene.task is TaskType.REGRESSION:
        return Prediction(scene.output_names, get_scores(scene), None)
    with np.errstate(over="ignore"):
        probabilities = compute_probabilities(scene.task, _get_logits(scene))
    return Prediction(scene.class_names, get_scores(scene), probabilities.ravel())


def get_scores(scene: Scene) -> Array:
    """Return the flat logits. A binary logit z scores its two classes as -z and z."""
    logits = _get_logits(scene).ravel()
    return np.concatenate([-logits, logits]) if scene.task is TaskType.BINARY else logits


def rank_scores(scene: Scene, count: int) -> list[int]:
    """Return the indices of the `count` highest scores. Regression outputs keep their order."""
    scores = get_scores(scene)
    count = min(count, len(scores))
    if scene.task is TaskType.REGRESSION:
        return list(range(count))
    # A large feature map has too many scores to sort.
    candidates = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return list(candidates[np.argsort(-scores[candidates], kind="stable")[:count]].tolist())


def backpropagate_scores(scene: Scene, grad: Array) -> Array:
    """Convert a gradient for `get_scores(scene)` into the gradient for the logits."""
    return np.asarray(np.diff(grad)) if scene.task is TaskType.BINARY else grad


def compute_scene_loss(scene: Scene, target: int) -> tuple[float, Array]:
    """Return the loss for the class `target`, and its gradient for the logits, (outputs, 1)."""
    assert scene.task is not None
    with np.errstate(over="ignore"):
        losses, gradient = compute_loss(scene.task, _get_logits(scene), np.array([target]))
    return losses.item(), gradient


def _get_logits(scene: Scene) -> Array:
    return scene.outputs[scene.logits_index].reshape(-1, 1)
