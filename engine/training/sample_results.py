"""Per-sample results that can be read while an evaluation is still running."""

from collections.abc import Iterator

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.class_counts import ClassCounts
from convscope.engine.training.dataset import Samples
from convscope.engine.training.evaluation import Evaluation
from convscope.engine.training.model import create_evaluation_model


class SampleResults:
    """The arrays have a row for each of the N samples, and change only in `publish`."""

    def __init__(self, scene: Scene, samples: Samples) -> None:
        self._scene = scene
        self.samples = samples
        self.is_labeled = samples.is_labeled
        self.processed_count = 0
        self.has_prediction = np.zeros(len(samples), bool)  # False if pending, unreadable or NaN
        self.is_error = np.zeros(len(samples), bool)
        self.predictions: Array = np.zeros_like(samples.labels)
        self.confidences = np.full(len(samples), np.nan)
        self.losses = np.full(len(samples), np.nan)
        self._unpublished_logits: list[Array] = []

    def evaluate(self) -> Iterator[None]:
        """Run the network on the samples in order, yielding between steps."""
        yield
        for logits in create_evaluation_model(self._scene).iterate_logits(self.samples):
            if logits.size:
                self._unpublished_logits.append(logits)
            yield

    def publish(self) -> None:
        """Add the results that `evaluate` has computed since the last call."""
        task = self._scene.task
        if task is None or not self._unpublished_logits:
            return
        logits = np.concatenate(self._unpublished_logits, axis=1)
        self._unpublished_logits.clear()
        rows = slice(self.processed_count, self.processed_count + logits.shape[1])
        labels = self.samples.labels[rows]
        evaluation = Evaluation.from_logits(task, logits, labels)
        if not self.processed_count:
            first = evaluation.predictions
            self.predictions = np.zeros((len(self.samples), *first.shape[1:]), first.dtype)
        is_finite = np.isfinite(logits).all(axis=0)
        is_scored = is_finite & self.is_labeled[rows]
        self.has_prediction[rows] = is_finite
        self.predictions[rows] = evaluation.predictions
        self.losses[rows] = np.where(is_scored, evaluation.losses, np.nan)
        if task is not TaskType.REGRESSION:
            self.confidences[rows] = np.where(is_finite, evaluation.confidences, np.nan)
            if is_scored.any():
                self.is_error[rows] = is_scored & ~evaluation.is_correct
        self.processed_count = rows.stop

    @property
    def is_scored(self) -> Array:
        """(N,), True for each sample that has both a label and a prediction."""
        return np.asarray(self.has_prediction & self.is_labeled)

    @property
    def accuracy(self) -> float | None:
        """Over the scored samples, or None if there is none."""
        is_scored = self.is_scored
        return float((~self.is_error[is_scored]).mean()) if is_scored.any() else None

    def count_classes(self, class_count: int) -> ClassCounts:
        """Count over the samples that have a prediction."""
        return ClassCounts.from_predictions(
            self.samples.labels, self.predictions, self.has_prediction, self.is_scored, class_count
        )

    def count_pairs(self) -> dict[tuple[int, int], int]:
        """Return the nonzero entries of the confusion matrix by (label, prediction), largest first.

        The labels must be class indices.
        """
        labels = self.samples.labels[self.is_scored]
        predictions = self.predictions[self.is_scored]
        base = int(predictions.max(initial=0)) + 1
        codes, counts = np.unique(labels * base + predictions, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        pairs = (divmod(code, base) for code in codes[order].tolist())
        return dict(zip(pairs, counts[order].tolist(), strict=True))
