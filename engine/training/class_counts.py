"""The counts from which each class's precision and recall are computed."""

from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array


class ClassCounts(NamedTuple):
    """Sample counts by class, each (classes,). Only `predicted` includes unlabeled samples."""

    labeled: Array
    predicted: Array
    true_positives: Array
    false_positives: Array

    @classmethod
    def from_predictions(
        cls,
        labels: Array,
        predictions: Array,
        has_prediction: Array,
        is_scored: Array,
        class_count: int,
    ) -> ClassCounts:
        """Count `labels` and `predictions`: (N,) class indices, or (N, classes) tables of 0 and 1.

        `has_prediction` and `is_scored` are (N,) masks. A scored sample also has a label.
        """

        def count(classes: Array) -> Array:
            if classes.ndim == 2:
                return np.asarray(classes.sum(axis=0), int)
            return np.bincount(classes, minlength=class_count)

        predicted = count(predictions[has_prediction])
        if not is_scored.any():
            zeros = np.zeros(class_count, int)
            return cls(zeros, predicted, zeros, zeros)
        labels = labels[is_scored]
        predictions = predictions[is_scored]
        is_table = labels.ndim == 2
        true_positives = count(labels * predictions if is_table else labels[labels == predictions])
        return cls(count(labels), predicted, true_positives, count(predictions) - true_positives)

    def get_precision(self, class_index: int) -> float | None:
        correct_count = int(self.true_positives[class_index])
        return divide_counts(correct_count, correct_count + int(self.false_positives[class_index]))

    def get_recall(self, class_index: int) -> float | None:
        return divide_counts(int(self.true_positives[class_index]), int(self.labeled[class_index]))


def divide_counts(count: int, total: int) -> float | None:
    return count / total if total else None
