"""Testing whether a model does better with recomputed batch norm statistics."""

from typing import NamedTuple

from convscope.engine.diagnostics.batch_statistics import (
    Moments,
    compute_mismatch,
    find_batch_norms,
    measure_batch_norm_inputs,
    replace_running_statistics,
)
from convscope.engine.diagnostics.trials import MIN_GAIN, Steps, Trial, run_trial

_MAX_SAMPLES = 512
_MAX_OPERATIONS = 30_000_000_000
_MIN_SAMPLES = 16
_MIN_MISMATCH = 0.02  # below it, running statistics agree with the data
_STALE_FRACTION = 0.2  # of the largest mismatch; a layer with less is not reported
_MIN_ERROR_REDUCTION = 0.2


class BatchNormSurvey(NamedTuple):
    """By layer index: each batch norm's measured input, and its mismatch."""

    moments: dict[int, Moments]
    mismatches: dict[int, float]

    @property
    def max_mismatch(self) -> float:
        return max(self.mismatches.values(), default=0)

    @property
    def stale_indices(self) -> list[int]:
        threshold = max(_STALE_FRACTION * self.max_mismatch, _MIN_MISMATCH)
        return [index for index, mismatch in self.mismatches.items() if mismatch >= threshold]


class BatchNormFix(NamedTuple):
    survey: BatchNormSurvey
    replaced_moments: dict[int, Moments]
    trial: Trial


def survey_batch_norms(trial: Trial) -> Steps[BatchNormSurvey]:
    scene = trial.scene
    layer_indices = find_batch_norms(scene)
    if not layer_indices:
        return BatchNormSurvey({}, {})
    affordable_count = _MAX_OPERATIONS // scene.network.operation_count
    samples = trial.samples.select(slice(min(max(affordable_count, _MIN_SAMPLES), _MAX_SAMPLES)))
    moments = yield from measure_batch_norm_inputs(
        scene, scene.preprocessing, samples, layer_indices
    )
    mismatches = {index: compute_mismatch(scene, index, moments[index]) for index in moments}
    return BatchNormSurvey(moments, mismatches)


def search_batch_norms(before: Trial, survey: BatchNormSurvey) -> Steps[BatchNormFix | None]:
    """Recompute only the layers that disagree with the data, or all if that is clearly better.

    Return None unless the gain is significant.
    """
    is_finite = all(moments.is_finite for moments in survey.moments.values())
    if not (survey.stale_indices and is_finite):
        return None
    best: BatchNormFix | None = None
    for layer_indices in dict.fromkeys([tuple(survey.stale_indices), tuple(survey.moments)]):
        # It is pointless if accuracy is restored, or if the data is too unusual to recompute from.
        if best and not before.score - MIN_GAIN < best.trial.score < 1 - MIN_GAIN:
            break
        moments = {index: survey.moments[index] for index in layer_indices}
        scene = replace_running_statistics(before.scene, moments)
        trial = yield from run_trial(scene, before.samples)
        if best is None or trial.score > best.trial.score + MIN_GAIN:
            best = BatchNormFix(survey, moments, trial)
    return best if best and best.trial.improves_on(before, _MIN_ERROR_REDUCTION) else None
