"""Hypotheses about classes: their order is permuted, or a bias suppresses one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.diagnostics.trials import Steps, Trial, is_significant_gain, run_trial
from convscope.engine.graph.task_type import TaskType, find_last_operation
from convscope.engine.layers import Conv, Dense
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import rank_within_class
from convscope.engine.training.evaluation import Evaluation

_FOLD_COUNT = 4
_MIN_CYCLE_Z_SCORE = 1.5
_MIN_KAPPA = 0.5  # of the moved classes' recall: 0 is chance, and 1 is perfect
_MIN_CLASS_SAMPLES = 5
_MIN_UNPREDICTED_SAMPLES = 10
_LOW_RECALL_RATIO = 0.5
_MAX_TYPICAL_RECALL = 0.95
_MAX_P_VALUE = 0.001
_MIN_BIAS_DEFICIT = 1  # in logits; and at least this many times the range of the other biases:
_MIN_BIAS_DEFICIT_RATIO = 2


class LabelOrderFix(NamedTuple):
    output_indices: Array  # (classes,): the output that stands for each label
    trial: Trial


class BiasFix(NamedTuple):
    layer_index: int
    class_indices: Array
    typical_bias: float
    trial: Trial


def has_class_labels(trial: Trial) -> bool:
    return trial.evaluation.task is not TaskType.REGRESSION and not trial.samples.has_target_table


def search_label_order(before: Trial) -> Steps[LabelOrderFix | None]:
    """Return the permutation of the labels that best fits the predictions, if it generalizes.

    Some permutation always fits a small sample well, so each sample is scored with a permutation
    that was fitted to the other folds.
    """
    labels = before.evaluation.labels
    predictions = before.evaluation.predictions
    class_count = len(before.scene.class_names)
    folds = rank_within_class(labels) % _FOLD_COUNT
    held_out_labels = labels.copy()
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        permutation = fit_permutation(labels[~is_held_out], predictions[~is_held_out], class_count)
        held_out_labels[is_held_out] = permutation[labels[is_held_out]]
        yield None
    permutation = fit_permutation(labels, predictions, class_count)
    is_moved = permutation[labels] != labels
    if not is_significant_gain(predictions != labels, predictions != held_out_labels):
        return None
    moved_classes = np.unique(labels[is_moved])
    is_correct = predictions == held_out_labels
    recall = np.mean([is_correct[labels == label].mean() for label in moved_classes] or [0])
    chance = 1 / max(len(np.unique(labels)), 2)
    if len(moved_classes) < 2 or recall < chance + _MIN_KAPPA * (1 - chance):
        return None
    samples = replace(before.samples, labels=permutation[labels])
    trial = yield from run_trial(
        reorder_labels(before.scene, before.scene.class_names, permutation), samples
    )
    return LabelOrderFix(permutation, trial)


def fit_permutation(labels: Array, predictions: Array, class_count: int) -> Array:
    """Return the (class_count,) output index for each label.

    The largest counts of the confusion matrix are matched first. A cycle of the permutation is kept
    only if it is clearly better than leaving its classes alone.
    """
    pairs, counts = np.unique(labels * class_count + predictions, return_counts=True)
    output_by_label: dict[int, int] = {}
    label_by_output: dict[int, int] = {}
    is_off_diagonal = pairs // class_count != pairs % class_count
    for pair in pairs[np.lexsort((is_off_diagonal, -counts))].tolist():
        label, output = divmod(pair, class_count)
        if label not in output_by_label and output not in label_by_output:
            output_by_label[label] = output
            label_by_output[output] = label
    permutation = np.arange(class_count)
    visited: set[int] = set()
    # A chain starts at a label whose own output is unmatched, and is closed into a cycle.
    for start in sorted(output_by_label, key=label_by_output.__contains__):
        cycle = []
        current: int | None = start
        while current is not None and current not in visited:
            visited.add(current)
            cycle.append(current)
            current = output_by_label.get(current)
        if len(cycle) < 2:
            continue
        candidate = permutation.copy()
        candidate[cycle] = np.roll(cycle, -1)
        changes = (predictions == candidate[labels]).astype(int) - (
            predictions == permutation[labels]
        )
        if changes.sum() > _MIN_CYCLE_Z_SCORE * np.sqrt(np.count_nonzero(changes)):
            permutation = candidate
    return permutation


def reorder_labels(scene: Scene, names: Sequence[str], output_indices: Array) -> Scene:
    """Return the scene in which output `output_indices[i]` is called `names[i]`."""
    labels = tuple(names[index] for index in np.argsort(output_indices))
    target = scene.valid_target
    target = None if target is None else int(output_indices[target])
    return replace(scene, labels=labels, target=target)


def find_missed_classes(evaluation: Evaluation) -> Array:
    """Return the classes that are never predicted, or whose recall is far below the median."""
    labels = evaluation.labels
    classes, counts = np.unique(labels, return_counts=True)
    recalls = np.bincount(labels, evaluation.predictions == labels)[classes] / counts
    median = min(float(np.quantile(recalls, 0.5, method="higher")), _MAX_TYPICAL_RECALL)
    is_low = (recalls < _LOW_RECALL_RATIO * median) & (counts >= _MIN_CLASS_SAMPLES)
    is_never_predicted = ~np.isin(classes, evaluation.predictions) & (
        counts >= _MIN_UNPREDICTED_SAMPLES
    )
    if not is_low.any():
        return np.asarray(classes[is_never_predicted])
    # The Chernoff bound on the probability of so few correct predictions at the median recall.
    recalls = recalls.clip(1e-9, median)
    divergences = recalls * np.log(recalls / median)
    divergences += (1 - recalls) * np.log((1 - recalls) / (1 - median))
    is_significant = np.exp(-counts * divergences) < _MAX_P_VALUE
    return np.asarray(classes[is_never_predicted | (is_low & is_significant)])


def search_bias(before: Trial) -> Steps[BiasFix | None]:
    """Test whether a missed class recovers when its outlying bias is set to the others' median."""
    scene = before.scene
    layer_index = find_last_operation(scene.network, scene.logits_index)
    if not layer_index or not isinstance(scene.layer(layer_index), Dense | Conv):
        return None
    bias = scene.params(layer_index).get("bias", np.zeros(0))
    missed_classes = find_missed_classes(before.evaluation)
    if len(bias) != len(scene.class_names) or not 0 < len(missed_classes) < len(bias):
        return None
    other_biases = np.delete(bias, missed_classes)
    typical_bias = float(np.median(other_biases))
    min_deficit = max(_MIN_BIAS_DEFICIT, _MIN_BIAS_DEFICIT_RATIO * np.ptp(other_biases))
    class_indices = missed_classes[bias[missed_classes] < typical_bias - min_deficit]
    if not len(class_indices):
        return None
    fixed_scene = replace_bias(scene, layer_index, class_indices, typical_bias)
    trial = yield from run_trial(fixed_scene, before.samples)
    if trial.score <= before.score:  # the missed class and the outlier are evidence already
        return None
    return BiasFix(layer_index, class_indices, typical_bias, trial)


def replace_bias(scene: Scene, layer_index: int, class_indices: Array, value: float) -> Scene:
    bias = np.array(scene.params(layer_index)["bias"])
    bias[class_indices] = value
    return scene.with_params(layer_index, bias=bias)
