"""Choosing between the hypotheses that improve accuracy."""

from collections.abc import Collection

from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.diagnostics.batch_norm_search import (
    BatchNormFix,
    search_batch_norms,
    survey_batch_norms,
)
from convscope.engine.diagnostics.batch_statistics import has_initial_statistics
from convscope.engine.diagnostics.class_search import (
    BiasFix,
    LabelOrderFix,
    has_class_labels,
    search_bias,
    search_label_order,
)
from convscope.engine.diagnostics.preprocessing_candidates import INVERSION
from convscope.engine.diagnostics.preprocessing_search import (
    PreprocessingFix,
    PreprocessingSearch,
    is_mismatch_explained,
)
from convscope.engine.diagnostics.trials import MIN_GAIN, Steps, Trial, run_trial

type Cause = PreprocessingFix | BatchNormFix | LabelOrderFix | BiasFix

_MIN_PAIR_ERROR_REDUCTION = 0.35  # compared with the causes that are found one at a time


def find_causes(before: Trial, stated: Preprocessing | None = None) -> Steps[list[Cause]]:
    """Return the causes of low accuracy. Each one's trial includes the fixes before it.

    `stated` is a preprocessing to try besides the common ones.
    """
    causes = yield from _add_causes([], before, stated)
    best = causes[-1].trial if causes else before
    if best.is_accurate or not has_class_labels(before):
        return causes
    pair = yield from _find_preprocessing_and_label_order(before, stated)
    if pair and pair[-1].trial.improves_on(best, _MIN_PAIR_ERROR_REDUCTION):
        return (yield from _add_causes(pair, before, stated))
    return causes


def _add_causes(
    causes: list[Cause], before: Trial, stated: Preprocessing | None
) -> Steps[list[Cause]]:
    """Return `causes`, followed by those that are found one after another with their fixes."""
    while True:
        trial = causes[-1].trial if causes else before
        new_causes = yield from _find_next_causes(trial, stated, set(map(type, causes)))
        if not new_causes:
            return causes
        causes = [*causes, *new_causes]


def _find_preprocessing_and_label_order(
    before: Trial, stated: Preprocessing | None
) -> Steps[list[Cause]]:
    """Test the two together, since neither fix improves accuracy while the other is missing."""
    candidate = yield from PreprocessingSearch(before, stated).run_with_permuted_labels()
    if candidate is None:
        return []
    trial = yield from run_trial(candidate.apply(before.scene), before.samples)
    label_fix = yield from search_label_order(trial)
    if label_fix is None:
        return []
    return [PreprocessingFix(candidate, trial, needs_label_fix=True), label_fix]


def _find_next_causes(
    before: Trial, stated: Preprocessing | None, applied_fix_types: Collection[type]
) -> Steps[list[Cause]]:
    label_fix = None
    if has_class_labels(before):
        # An outlying bias comes first, since a large enough input would also hide it.
        if BiasFix not in applied_fix_types and (bias_fix := (yield from search_bias(before))):
            return [bias_fix]
        if LabelOrderFix not in applied_fix_types:
            label_fix = yield from search_label_order(before)
    causes: list[Cause] = []
    if before.score + MIN_GAIN <= 1:
        causes = yield from _find_distribution_causes(before, stated, applied_fix_types)
    if not (label_fix and causes):
        return [label_fix] if label_fix else causes
    # Wrong input can map classes to each other consistently, so it wins a tie with a permutation.
    # The exception is inversion: with a dark and a bright class, it is just a swap of labels.
    changes = causes[0].candidate.changes if isinstance(causes[0], PreprocessingFix) else ()
    margin = -MIN_GAIN if changes == (INVERSION,) else MIN_GAIN
    return [label_fix] if label_fix.trial.score >= causes[-1].trial.score + margin else causes


def _find_distribution_causes(
    before: Trial, stated: Preprocessing | None, applied_fix_types: Collection[type]
) -> Steps[list[Cause]]:
    """Test the preprocessing and the batch norm statistics, either of which can hide the other.

    Recomputed statistics undo wrong normalization, and other preprocessing can partly make up for
    stale statistics. Only the right preprocessing makes all the running statistics agree.
    """
    search = PreprocessingSearch(before, stated)
    preprocessing_fix = None
    if PreprocessingFix not in applied_fix_types:
        preprocessing_fix = yield from search.run()
    if BatchNormFix in applied_fix_types or (preprocessing_fix and preprocessing_fix.is_confirmed):
        return [preprocessing_fix] if preprocessing_fix else []
    survey = yield from survey_batch_norms(before)
    batch_norm_fix = yield from search_batch_norms(before, survey)
    if not batch_norm_fix:
        return [preprocessing_fix] if preprocessing_fix else []
    if preprocessing_fix:
        advantage = preprocessing_fix.trial.score - batch_norm_fix.trial.score
        if advantage > 2 * MIN_GAIN:
            return [preprocessing_fix]
        is_reset = has_initial_statistics(before.scene, survey.stale_indices[0])
        if advantage > -2 * MIN_GAIN and not is_reset:
            fixed_survey = yield from survey_batch_norms(preprocessing_fix.trial)
            if is_mismatch_explained(survey.max_mismatch, fixed_survey.max_mismatch):
                return [preprocessing_fix]
    if candidate := search.find_agreeing_normalization():
        trial = yield from run_trial(candidate.apply(before.scene), before.samples)
        remaining_survey = yield from survey_batch_norms(trial)
        if remaining_fix := (yield from search_batch_norms(trial, remaining_survey)):
            return [PreprocessingFix(candidate, trial), remaining_fix]
    return [batch_norm_fix]
