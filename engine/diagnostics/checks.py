"""The order of the checks: first the causes of low accuracy, then the problems that remain."""

from dataclasses import replace

from convscope.engine.core.i18n import _
from convscope.engine.diagnostics import symptoms
from convscope.engine.diagnostics.batch_statistics import find_batch_norms
from convscope.engine.diagnostics.cause_findings import CauseDescriber, find_low_recall
from convscope.engine.diagnostics.cause_search import Cause, find_causes
from convscope.engine.diagnostics.check_data import (
    CheckData,
    build_fallback_samples,
    load_random_samples,
    select_labeled,
)
from convscope.engine.diagnostics.class_search import LabelOrderFix, has_class_labels
from convscope.engine.diagnostics.input_range import InputStatistics, find_input_problems
from convscope.engine.diagnostics.layer_statistics import LayerStatistics
from convscope.engine.diagnostics.module_findings import find_missing_gradients, find_training_mode
from convscope.engine.diagnostics.preprocessing_search import PreprocessingFix
from convscope.engine.diagnostics.report import CAUSE_KINDS, LAYER_KINDS, CheckReport, Finding
from convscope.engine.diagnostics.trials import Steps, Trial, run_trial
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples

_ACCURACY_KINDS = (*CAUSE_KINDS, "class-recall", "chance")
_MAX_STATISTICS_OPERATIONS = 15_000_000_000
_MIN_STATISTICS_SAMPLES = 4
_MAX_VERIFIED_SAMPLES = 20_000
_MAX_VERIFIED_OPERATIONS = 400_000_000_000


class CheckRun:
    """Fills in `report`. Without `data`, it has only the scene's input and noise."""

    def __init__(
        self, scene: Scene, data: CheckData | None, training_statistics: InputStatistics | None
    ) -> None:
        self.report = CheckReport()
        self._scene = scene
        self._data = data
        self._training_statistics = training_statistics
        self._trial: Trial | None = None  # with every fix; None if accuracy cannot be tested
        self._has_preprocessing_fix = False

    def run_steps(self) -> Steps[None]:
        self._scene.network.check_size()
        if self._data is None:
            samples = build_fallback_samples(self._scene)
        else:
            samples = yield from load_random_samples(
                self._scene, select_labeled(self._data.samples)
            )
        if self._scene.task is TaskType.SEGMENTATION:
            self.report.skip(_("the task is segmentation; use evaluate"), *_ACCURACY_KINDS)
        elif self._data and self._scene.task and samples.is_labeled.all():
            yield from self._check_accuracy(self._data, samples)
        else:
            self.report.skip(_("there is no labeled data; pass --data"), *_ACCURACY_KINDS)
        cause_count = len(self.report.findings)
        self._check_input_range(samples)
        yield from self._check_layers(samples)
        self._check_predictions()
        findings = self.report.findings
        findings[cause_count:] = sorted(findings[cause_count:], key=_get_sort_key)

    def _check_accuracy(self, data: CheckData, samples: Samples) -> Steps[None]:
        scene = self._scene
        report = self.report
        trial = yield from run_trial(scene, samples)
        report.evaluation = trial.evaluation
        if not trial.comparison.is_conclusive:
            report.skip(_("there are too few images"), *_ACCURACY_KINDS)
            return
        self._trial = trial
        if scene.has_random_weights or not scene.network.parameter_count:
            report.skip(_("the weights are random"), *CAUSE_KINDS, "class-recall")
            return
        if not has_class_labels(trial):
            report.skip(_("the labels are not class indices"), "label-order", "class-recall")
        if not find_batch_norms(scene):
            report.skip(_("the network has no batch norm"), "batchnorm-statistics")
        if data.is_training_data:
            report.skip(_("the network was just trained on this data"), *CAUSE_KINDS)
            return
        causes = yield from find_causes(trial, data.stated_preprocessing)
        if not causes:
            return
        self._trial = causes[-1].trial
        self._has_preprocessing_fix = any(isinstance(cause, PreprocessingFix) for cause in causes)
        all_samples = select_labeled(data.samples)
        max_count = _MAX_VERIFIED_OPERATIONS // scene.network.operation_count
        if len(samples) < len(all_samples) <= min(max_count, _MAX_VERIFIED_SAMPLES):
            trial, causes = yield from _repeat_trials(scene, causes, all_samples)
            report.evaluation = trial.evaluation
        report.findings += map(CauseDescriber(trial, data).describe, causes)

    def _check_input_range(self, samples: Samples) -> None:
        if self._training_statistics is None:
            self.report.skip(_("the training images' range is not known"), "input-range")
        elif self._data and not self._has_preprocessing_fix:
            findings = find_input_problems(self._scene, samples, self._training_statistics)
            self.report.findings += (
                finding._replace(is_severe=not self._is_accurate) for finding in findings
            )

    @property
    def _is_accurate(self) -> bool:
        """If so, symptoms are only warnings."""
        return self._trial is not None and self._trial.is_accurate

    @property
    def _is_above_chance(self) -> bool:
        return self._trial is not None and not self._trial.is_at_chance

    def _check_layers(self, samples: Samples) -> Steps[None]:
        """Check the scene with its fixes, so that the symptoms of a known cause are gone."""
        scene = self._trial.scene if self._trial else self._scene
        report = self.report
        if scene.module_state is None:
            report.skip(_("the scene was not read from a PyTorch module"), "training-mode")
        report.findings += find_training_mode(scene)
        affordable_count = _MAX_STATISTICS_OPERATIONS // scene.network.operation_count
        samples = samples.select(slice(max(affordable_count, _MIN_STATISTICS_SAMPLES)))
        statistics = LayerStatistics(scene, samples)
        yield from statistics.measure()
        if statistics.first_nonfinite_layer is not None:
            report.skip(_("the forward pass overflows"), *LAYER_KINDS, "no-gradient", "chance")
            report.findings += symptoms.find_overflow(scene, statistics.first_nonfinite_layer)
            report.evaluation = None
            self._trial = None
            return
        has_input_finding = any(finding.kind == "input-range" for finding in report.findings)
        is_trained_here = bool(scene.data or scene.trained_on) and not has_input_finding
        is_input_tested = "preprocessing" not in report.skipped and self._is_above_chance
        is_input_correct = is_input_tested or is_trained_here or scene.has_random_weights
        findings = yield from symptoms.find_layer_problems(scene, statistics, is_input_correct)
        report.findings += (
            finding._replace(is_severe=False)
            if self._is_accurate and finding.kind in symptoms.TRAINING_KINDS
            else finding
            for finding in findings
        )
        report.findings += find_missing_gradients(scene, statistics, findings)

    def _check_predictions(self) -> None:
        trial = self._trial
        if trial is None:
            return
        if trial.is_at_chance:
            self.report.findings.append(symptoms.describe_chance(trial.scene, trial.evaluation))
        elif "class-recall" not in self.report.skipped:
            has_fix = any(finding.fix for finding in self.report.findings)
            self.report.findings += find_low_recall(trial, has_fix)


def _get_sort_key(finding: Finding) -> tuple[bool, bool]:
    """Errors come first. Last are the warnings that most trained networks have."""
    is_common = not finding.is_severe and finding.kind in symptoms.TRAINING_KINDS
    return not finding.is_severe, is_common


def _repeat_trials(
    scene: Scene, causes: list[Cause], samples: Samples
) -> Steps[tuple[Trial, list[Cause]]]:
    """Measure `scene` and each fix on all of `samples`, so the figures are those of `evaluate`."""
    before = yield from run_trial(scene, samples)
    if samples.read_errors:
        samples = samples.select(before.evaluation.is_readable)
        before = yield from run_trial(scene, samples)
    repeated_causes: list[Cause] = []
    for cause in causes:
        if isinstance(cause, LabelOrderFix):
            samples = replace(samples, labels=cause.output_indices[samples.labels])
        trial = yield from run_trial(cause.trial.scene, samples)
        repeated_causes.append(cause._replace(trial=trial))
    return before, repeated_causes
