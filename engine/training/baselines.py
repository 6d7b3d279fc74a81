"""Whether a model does better than a predictor that ignores its input."""

from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.task_type import TaskType
from convscope.engine.training.evaluation import Evaluation

_MIN_MARGIN = 0.02
_MAX_TESTABLE_BASELINE = 0.9


class BaselineComparison(NamedTuple):
    """`score` is the balanced accuracy (the mean recall over classes), or in regression R^2."""

    score: float
    baseline: float  # the expected score of predictions that ignore the input
    margin: float  # two standard errors of that score

    @property
    def is_conclusive(self) -> bool:
        """Whether there are enough samples for a good model to clear the margin."""
        return self.baseline + self.margin <= _MAX_TESTABLE_BASELINE

    @property
    def is_at_chance(self) -> bool:
        return self.is_conclusive and self.score <= self.baseline + self.margin


def compare_with_baseline(evaluation: Evaluation, class_count: int) -> BaselineComparison:
    labels = evaluation.labels
    if evaluation.task is TaskType.REGRESSION:
        variance = float(labels.var(axis=0).mean())
        if not variance:
            return BaselineComparison(0, 1, 0)
        return BaselineComparison(1 - evaluation.loss / variance, 0, _MIN_MARGIN)
    if labels.ndim == 1:
        return _compare_recalls(labels, evaluation.predictions, class_count)
    columns = zip(labels.T.astype(int), evaluation.predictions.T.astype(int), strict=True)
    by_label = [_compare_recalls(*column, 2) for column in columns if np.ptp(column[0])]
    if not by_label:
        return BaselineComparison(0, 1, 0)
    return BaselineComparison(*np.mean(by_label, axis=0).tolist())


def _compare_recalls(labels: Array, predictions: Array, class_count: int) -> BaselineComparison:
    """If predictions ignore the input, a class's recall is its share of all predictions."""
    label_counts = np.bincount(labels, minlength=class_count)
    is_present = label_counts > 0
    sample_counts = label_counts[is_present]
    correct_counts = np.bincount(labels[labels == predictions], minlength=class_count)
    recalls = correct_counts[is_present] / sample_counts
    prediction_fractions = np.bincount(predictions, minlength=class_count)[is_present] / len(labels)
    if len(sample_counts) == 1:
        prediction_fractions = np.array([1 / class_count])
    standard_error = np.sqrt(
        (prediction_fractions * (1 - prediction_fractions) / sample_counts).sum()
    ) / len(sample_counts)
    margin = max(2 * float(standard_error), _MIN_MARGIN)
    return BaselineComparison(float(recalls.mean()), float(prediction_fractions.mean()), margin)
