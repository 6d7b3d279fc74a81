"""Comparing preprocessing with the first batch norm, whose running statistics record the input
that the model was trained on."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import N_
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.diagnostics.batch_statistics import (
    Moments,
    compare_moments,
    compute_mismatch,
    find_batch_norms,
    has_initial_statistics,
    measure_batch_norm_inputs,
)
from convscope.engine.diagnostics.preprocessing_candidates import Candidate, round_statistic
from convscope.engine.diagnostics.trials import Steps
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples

_MAX_LAYER_INDEX = 5  # a later batch norm is too indirect, and too slow to measure
_MAX_ELEMENTS = 1_000_000
_MIN_SAMPLES = 8
_MAX_SAMPLES = 128
_FIT_ITERATIONS = 3
_MAX_FITTED_MISMATCH = 0.03
_MAX_NORMALIZED_STD = 2.5  # no normalization leaves a larger standard deviation


@dataclass(frozen=True)
class InputProbe:
    scene: Scene
    samples: Samples
    layer_index: int

    @classmethod
    def create(cls, scene: Scene, samples: Samples) -> InputProbe | None:
        """Return None unless one of the first layers is a batch norm that has seen data."""
        layer_index = min(find_batch_norms(scene), default=0)
        if not 0 < layer_index <= _MAX_LAYER_INDEX or has_initial_statistics(scene, layer_index):
            return None
        affordable_count = _MAX_ELEMENTS // prod(scene.network.shapes[layer_index])
        count = min(max(affordable_count, _MIN_SAMPLES), _MAX_SAMPLES)
        return cls(scene, samples.select(slice(count)), layer_index)

    def _measure(self, preprocessing: Preprocessing) -> Steps[Moments]:
        moments = yield from measure_batch_norm_inputs(
            self.scene, preprocessing, self.samples, [self.layer_index]
        )
        return moments[self.layer_index]

    def measure_mismatch(self, preprocessing: Preprocessing) -> Steps[float]:
        moments = yield from self._measure(preprocessing)
        return compute_mismatch(self.scene, self.layer_index, moments)

    def fit_normalization(
        self, variant: Candidate, data: Moments, value_range: tuple[float, float]
    ) -> Steps[Candidate | None]:
        """Return the mean and std that reproduce the running statistics, if a plausible pair does.

        The input is written as gain * (pixel - data.mean) + offsets. A convolution is linear, so
        the gain scales the standard deviation of its output, and the offsets shift the mean.
        `variant` gives the channel order, and the sign of its std the sign of the gain.
        `value_range` is (0, 1) for pixels, and wider for tensors that are already scaled.
        """
        data_std = float(np.sqrt(data.var.mean()))
        if not data_std:
            return None
        gain = float(np.sign((variant.preprocessing.std or (1,))[0])) / data_std
        offsets = np.zeros(len(data.mean))

        def build_preprocessing(extra_offsets: Array | float = 0) -> Preprocessing:
            mean = data.mean - (offsets + extra_offsets) / gain
            return replace(variant.preprocessing, input_range=1, mean=tuple(mean), std=(1 / gain,))

        moments = yield from self._measure(build_preprocessing())
        slopes = []  # of the measured means, for each offset
        for unit_offset in np.eye(len(offsets)):
            shifted = yield from self._measure(build_preprocessing(unit_offset))
            slopes.append(shifted.mean - moments.mean)
        params = self.scene.params(self.layer_index)
        weights = (params["var"].astype(float) + 1e-5) ** -0.5
        matrix = (np.array(slopes) * weights).T
        for _iteration in range(_FIT_ITERATIONS):
            residuals = (params["mean"] - moments.mean) * weights
            if not (np.isfinite(matrix).all() and moments.is_finite):
                return None
            offsets += np.linalg.lstsq(matrix, residuals, rcond=0.05)[0]
            _offsets, log_ratios = compare_moments(self.scene, self.layer_index, moments)
            gain /= float(np.exp(np.median(log_ratios).clip(-5, 5)))
            moments = yield from self._measure(build_preprocessing())
        fitted = build_preprocessing()
        low, high = value_range
        is_plausible = (
            1 / (high - low) <= abs(gain) <= _MAX_NORMALIZED_STD / data_std
            and low <= min(fitted.mean) <= max(fitted.mean) <= high
            and compute_mismatch(self.scene, self.layer_index, moments) < _MAX_FITTED_MISMATCH
        )
        if not is_plausible:
            return None
        rounded = replace(
            fitted, mean=round_statistic(fitted.mean), std=round_statistic(fitted.std)
        )
        change = N_("a normalization that was estimated from its first batch norm")
        return Candidate(rounded, (change, *variant.changes), is_fitted=True, is_rare=True)
