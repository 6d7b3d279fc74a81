"""Testing whether a model does far better with other preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, as_3d
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.diagnostics.batch_statistics import Moments
from convscope.engine.diagnostics.class_search import fit_permutation
from convscope.engine.diagnostics.input_probe import InputProbe
from convscope.engine.diagnostics.preprocessing_candidates import Candidate, list_candidates
from convscope.engine.diagnostics.trials import Steps, Trial, compute_errors, compute_logits
from convscope.engine.graph.task_type import TaskType
from convscope.engine.training.dataset import rank_within_class
from convscope.engine.training.evaluation import Evaluation
from convscope.engine.training.model import create_evaluation_model

_MAX_PIXEL_COUNT = 4_000_000  # read for the data's mean and standard deviation
_FIRST_ROUND_OPERATIONS = 2_000_000_000  # for each candidate
_MIN_FIRST_ROUND_SIZE = 2
_MAX_FIRST_ROUND_SIZE = 32
_FINALIST_COUNT = 4
_MAX_PERMUTED_OPERATIONS = 100_000_000_000  # for all candidates, with permuted labels
_MIN_PERMUTED_CLASS_SIZE = 4  # samples of each class, from which a permutation is fitted
_MAX_PERMUTED_CLASS_SIZE = 24
_MIN_ERRORS_TO_DROP = 10  # a candidate with no net gain after this many errors is dropped
_MIN_ERRORS_AT_HIGHER_LOSS = 4
_AGREEMENT_MISMATCH = 0.05  # below it, the first batch norm agrees with the input
_EXPLAINED_FRACTION = 0.35  # a change explains a mismatch if it leaves at most this much
_CONFIRMED_FRACTION = 0.1
# A weak model often gains a little from more contrast, so accuracy alone must improve more.
_MIN_ERROR_REDUCTION = 0.35
_MIN_SUPPORTED_ERROR_REDUCTION = 0.15
_MAX_LOGIT_RANGE = 100
_MIN_LOSS = 0.1  # more contrast always makes a correct prediction more confident
_CHANGE_COST = 0.02  # added to the loss for each change, so that the simplest wins a tie


class PreprocessingFix(NamedTuple):
    candidate: Candidate
    trial: Trial
    is_confirmed: bool = True  # it is a convention, and the first batch norm clearly agrees with it
    needs_label_fix: bool = False  # its gain shows only once the labels are reordered too


def is_mismatch_explained(before: float, after: float) -> bool:
    return before > _AGREEMENT_MISMATCH and after <= _EXPLAINED_FRACTION * before


def _compute_gain(preprocessing: Preprocessing) -> float:
    """Return the difference between white and black in the network's input."""
    return preprocessing.max_pixel_value / float(np.mean(np.abs(preprocessing.std or 1)))


@dataclass(eq=False)
class _SearchEntry:
    """A candidate, with its logits on the samples that it has run on so far."""

    candidate: Candidate
    mismatch: float = 0  # at the first batch norm
    logits: list[Array] = field(default_factory=list)


class PreprocessingSearch:
    def __init__(self, before: Trial, stated: Preprocessing | None) -> None:
        self._stated = stated
        self._before = before
        self._entries: list[_SearchEntry] = []
        self._current_mismatch = 0.0

    def run(self) -> Steps[PreprocessingFix | None]:
        """Return the best candidate, or None if no gain is significant."""
        yield from self._create_entries()
        trials = yield from self._run_successive_halving()
        trials = {entry: trial for entry, trial in trials.items() if self._is_fix(entry, trial)}
        if not trials:
            return None
        best_score = max(trial.score for trial in trials.values())
        standard_error = (best_score * (1 - best_score) / len(self._before.samples)) ** 0.5
        tied_entries = [
            entry for entry, trial in trials.items() if trial.score >= best_score - standard_error
        ]
        best = min(
            tied_entries, key=lambda entry: self._compute_cost(entry, trials[entry].evaluation)
        )
        is_confirmed = (
            best.mismatch < _CONFIRMED_FRACTION * self._current_mismatch
            and not best.candidate.is_fitted
        )
        return PreprocessingFix(best.candidate, trials[best], is_confirmed)

    def run_with_permuted_labels(self) -> Steps[Candidate | None]:
        """Return the best candidate if each may reorder the labels, or None if untestable."""
        scene = self._before.scene
        samples = self._before.samples
        class_count = len(scene.class_names)
        if len(np.unique(samples.labels)) < class_count:  # unused outputs would fit by chance
            return None
        min_operation_count = _MIN_PERMUTED_CLASS_SIZE * class_count * scene.network.operation_count
        if min_operation_count * _FINALIST_COUNT > _MAX_PERMUTED_OPERATIONS:
            return None
        yield from self._create_entries()
        round_count = _MAX_PERMUTED_OPERATIONS // (min_operation_count * len(self._entries) or 1)
        class_size = min(round_count * _MIN_PERMUTED_CLASS_SIZE, _MAX_PERMUTED_CLASS_SIZE)
        if not (class_size and self._entries):
            return None
        samples = samples.select(rank_within_class(samples.labels) < class_size)
        model = create_evaluation_model(scene)
        costs = {}
        for entry in self._entries:
            model.preprocessing = entry.candidate.preprocessing
            logits = yield from compute_logits(model, samples)
            predictions = Evaluation.from_logits(model.task, logits, samples.labels).predictions
            permutation = fit_permutation(samples.labels, predictions, class_count)
            evaluation = Evaluation.from_logits(model.task, logits, permutation[samples.labels])
            costs[entry] = self._compute_cost(entry, evaluation)
        return min(costs, key=costs.__getitem__).candidate

    def find_agreeing_normalization(self) -> Candidate | None:
        """After `run`, return a convention that the first batch norm agrees with, if it disagrees
        with the current one. Accuracy cannot show it while a later layer is broken."""
        entries = [
            entry
            for entry in self._entries
            if len(entry.candidate.changes) == 1
            and not entry.candidate.is_fitted
            and entry.mismatch < _AGREEMENT_MISMATCH
            and is_mismatch_explained(self._current_mismatch, entry.mismatch)
        ]
        return min(entries, key=lambda entry: entry.mismatch).candidate if entries else None

    def _is_fix(self, entry: _SearchEntry, trial: Trial) -> bool:
        if is_mismatch_explained(self._current_mismatch, entry.mismatch):
            return trial.improves_on(self._before, _MIN_SUPPORTED_ERROR_REDUCTION)
        is_improvement = trial.improves_on(self._before, _MIN_ERROR_REDUCTION)
        return is_improvement and not self._outweighs_biases(entry)

    def _outweighs_biases(self, entry: _SearchEntry) -> bool:
        """Whether a candidate only makes the input so large that a wrong bias no longer matters.

        Its logits are then implausibly large. A model whose input really is too small differs:
        before the fix it is uncertain, instead of confidently wrong.
        """
        current_gain = _compute_gain(self._before.scene.preprocessing)
        is_amplified = _compute_gain(entry.candidate.preprocessing) > 2 * current_gain
        logit_range = np.median(np.ptp(np.concatenate(entry.logits, axis=1), axis=0))
        has_large_logits = bool(logit_range > _MAX_LOGIT_RANGE)
        return self._before.is_confidently_wrong and is_amplified and has_large_logits

    def _create_entries(self) -> Steps[None]:
        """List the candidates, without those that the first batch norm contradicts."""
        scene = self._before.scene
        samples = self._before.samples
        count = min(max(_MAX_PIXEL_COUNT // scene.input.size, 1), len(samples))
        pixels = samples.build_batches(np.arange(count)[None], as_3d(scene.input.shape)[1:])[0]
        yield None
        entries = list(
            map(_SearchEntry, list_candidates(scene.preprocessing, pixels, self._stated))
        )
        if probe := InputProbe.create(scene, samples):
            self._current_mismatch = yield from probe.measure_mismatch(scene.preprocessing)
            for entry in entries:
                entry.mismatch = yield from probe.measure_mismatch(entry.candidate.preprocessing)
            max_mismatch = 1.5 * self._current_mismatch + 0.1
            entries = [entry for entry in entries if entry.mismatch <= max_mismatch]
            if self._current_mismatch > _AGREEMENT_MISMATCH:
                entries += yield from self._fit_entries(probe, pixels)
        self._entries = entries

    def _fit_entries(self, probe: InputProbe, pixels: Array) -> Steps[list[_SearchEntry]]:
        data = Moments.from_batch(pixels)
        value_range = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
        current = Candidate(probe.scene.preprocessing, ())
        variants = [current, current.invert()]
        if len(data.mean) == 3:
            variants.append(current.swap_channels())
        entries = []
        for variant in variants:
            if candidate := (yield from probe.fit_normalization(variant, data, value_range)):
                mismatch = yield from probe.measure_mismatch(candidate.preprocessing)
                entries.append(_SearchEntry(candidate, mismatch))
        return entries

    def _run_successive_halving(self) -> Steps[dict[_SearchEntry, Trial]]:
        """Each round doubles the samples, and keeps the better half of the candidates."""
        scene = self._before.scene
        samples = self._before.samples
        order = np.arange(len(samples))
        if not samples.has_target_table:  # every class is in the first rounds
            order = np.argsort(rank_within_class(samples.labels), kind="stable")
        model = create_evaluation_model(scene)
        entries = self._entries
        affordable_count = _FIRST_ROUND_OPERATIONS // scene.network.operation_count
        start = 0
        stop = min(max(affordable_count, _MIN_FIRST_ROUND_SIZE), _MAX_FIRST_ROUND_SIZE)
        while entries:
            round_samples = samples.select(order[start:stop])
            for entry in entries:
                model.preprocessing = entry.candidate.preprocessing
                entry.logits.append((yield from compute_logits(model, round_samples)))
            if stop >= len(samples):
                break
            entries = self._select_survivors(entries, order[:stop])
            start = stop
            stop *= 2
        trials = {}
        for entry in entries:
            logits = np.concatenate(entry.logits, axis=1)[:, np.argsort(order)]
            evaluation = Evaluation.from_logits(model.task, logits, samples.labels)
            trials[entry] = Trial(entry.candidate.apply(scene), samples, evaluation)
        return trials

    def _select_survivors(
        self, entries: Sequence[_SearchEntry], indices: Array
    ) -> list[_SearchEntry]:
        before = self._before.evaluation
        errors_before = compute_errors(before)[indices]
        error_count = np.count_nonzero(errors_before)
        loss_before = self._compute_robust_loss(before.losses[indices])
        costs = {}
        for entry in entries:
            logits = np.concatenate(entry.logits, axis=1)
            evaluation = Evaluation.from_logits(before.task, logits, before.labels[indices])
            changes = np.sign(compute_errors(evaluation) - errors_before)
            has_higher_loss = self._compute_robust_loss(evaluation.losses) >= loss_before
            min_error_count = _MIN_ERRORS_AT_HIGHER_LOSS if has_higher_loss else _MIN_ERRORS_TO_DROP
            is_no_better = error_count >= min_error_count and changes.sum() >= 0
            is_far_worse = changes.sum() > 2 * np.sqrt(np.count_nonzero(changes))
            if not (is_no_better or is_far_worse):
                costs[entry] = self._compute_cost(entry, evaluation)
        return sorted(costs, key=costs.__getitem__)[: max(len(entries) // 2, _FINALIST_COUNT)]

    def _compute_cost(self, entry: _SearchEntry, evaluation: Evaluation) -> float:
        """Return the loss, plus penalties for complexity and for the batch norm's mismatch."""
        change_count = len(entry.candidate.changes) + entry.candidate.is_rare
        loss = self._compute_robust_loss(evaluation.losses)
        return loss + _CHANGE_COST * change_count + entry.mismatch

    def _compute_robust_loss(self, losses: Array) -> float:
        """Return a mean of (N,) `losses` in which one large error cannot outweigh the rest."""
        losses = np.nan_to_num(losses.astype(float), nan=np.inf)
        if self._before.evaluation.task is TaskType.REGRESSION:
            variance = self._before.evaluation.labels.var(axis=0).mean()
            return float(np.log1p(losses / variance).mean())
        return float(losses.clip(_MIN_LOSS, log(len(self._before.scene.class_names)) + 2).mean())
