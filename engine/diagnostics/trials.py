"""Running a scene on labeled samples, and deciding whether a change to it is an improvement."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.baselines import BaselineComparison, compare_with_baseline
from convscope.engine.training.dataset import Samples
from convscope.engine.training.evaluation import Evaluation, evaluate_incrementally
from convscope.engine.training.model import EvaluationModel, create_evaluation_model

type Steps[Result] = Generator[object, None, Result]  # the body of a `Task`

MIN_GAIN = 0.03  # in `Trial.score`
_MAX_P_VALUE = 0.005
_NEAR_CHANCE_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class Trial:
    """A scene, and its results on `samples`."""

    scene: Scene
    samples: Samples
    evaluation: Evaluation

    @cached_property
    def comparison(self) -> BaselineComparison:
        return compare_with_baseline(self.evaluation, len(self.scene.class_names))

    @property
    def score(self) -> float:
        """The balanced accuracy, or in regression R^2. It is 0 if negative or NaN."""
        return self.comparison.score if self.comparison.score > 0 else 0

    @property
    def is_accurate(self) -> bool:
        """Whether the score is nearer to 1 than to chance."""
        return 2 * self.score >= 1 + self.comparison.baseline

    @property
    def is_confidently_wrong(self) -> bool:
        """Whether a classifier's loss is well above that of equal probabilities for all classes."""
        if self.evaluation.task is not TaskType.CLASSIFICATION:
            return False
        return self.evaluation.loss > math.log(len(self.scene.class_names)) + 1

    @property
    def is_at_chance(self) -> bool:
        """A few correct predictions do not count if the rest are confidently wrong."""
        is_near_chance = self.score < self.comparison.baseline + _NEAR_CHANCE_MARGIN
        return self.comparison.is_at_chance or (is_near_chance and self.is_confidently_wrong)

    def improves_on(self, before: Trial, min_error_reduction: float) -> bool:
        """Whether this trial is significantly better than `before`, on the same samples.

        `min_error_reduction` is the fraction of `1 - before.score` that it must remove.
        """
        min_gain = max(MIN_GAIN, min_error_reduction * (1 - before.score))
        return (
            self.score - before.score >= min_gain
            and not self.is_at_chance
            and is_significant_gain(
                compute_errors(before.evaluation), compute_errors(self.evaluation)
            )
        )


def compute_errors(evaluation: Evaluation) -> Array:
    """Return (N,) errors: each sample's fraction of wrong labels, or in regression its loss."""
    if evaluation.task is TaskType.REGRESSION:
        return np.asarray(np.nan_to_num(evaluation.losses.astype(float), nan=np.inf))
    is_wrong = evaluation.predictions != evaluation.labels
    return np.asarray(is_wrong.reshape(len(is_wrong), -1).mean(axis=1))


def is_significant_gain(errors_before: Array, errors_after: Array) -> bool:
    """Run a one-sided exact sign test (McNemar's test) on paired (N,) errors."""
    improved_count = int(np.count_nonzero(errors_after < errors_before))
    worsened_count = int(np.count_nonzero(errors_after > errors_before))
    changed_count = improved_count + worsened_count
    tail_count = sum(math.comb(changed_count, count) for count in range(worsened_count + 1))
    return bool(tail_count / 2**changed_count < _MAX_P_VALUE)


def ignore_overflow[Result](steps: Steps[Result]) -> Steps[Result]:
    """Run `steps` without NumPy's warnings. `np.errstate` must not stay entered across a yield."""
    while True:
        try:
            with np.errstate(all="ignore"):
                progress = next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        yield progress


def compute_logits(model: EvaluationModel, samples: Samples) -> Steps[Array]:
    """Return the (outputs, N) logits of `samples`."""
    batches = []
    for logits in model.iterate_logits(samples):
        if logits.size:
            batches.append(logits)
        yield None
    return np.concatenate(batches, axis=1)


def run_trial(scene: Scene, samples: Samples) -> Steps[Trial]:
    model = create_evaluation_model(scene)
    return Trial(scene, samples, (yield from evaluate_incrementally(model, samples)))
