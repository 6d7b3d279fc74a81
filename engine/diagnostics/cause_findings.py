"""The text and the fix for each cause of low accuracy."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from convscope.engine.core.errors import format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.diagnostics.batch_norm_search import BatchNormFix
from convscope.engine.diagnostics.batch_statistics import (
    compare_moments,
    has_initial_statistics,
    replace_running_statistics,
)
from convscope.engine.diagnostics.cause_search import Cause
from convscope.engine.diagnostics.check_data import CheckData, ClassMatching
from convscope.engine.diagnostics.class_search import (
    BiasFix,
    LabelOrderFix,
    find_missed_classes,
    reorder_labels,
    replace_bias,
)
from convscope.engine.diagnostics.preprocessing_candidates import format_options, format_transform
from convscope.engine.diagnostics.preprocessing_search import PreprocessingFix
from convscope.engine.diagnostics.report import Finding, Fix, create_finding
from convscope.engine.diagnostics.trials import Trial
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene

_MAX_LISTED_NAMES = 5
# Beyond these limits, a missed class is part of a generally low accuracy, and only a warning.
_MIN_OTHER_RECALL = 0.8
_MAX_MISSED_FRACTION = 0.2


class CauseDescriber:
    """Describes the causes in order. Each fix is added to those before it."""

    def __init__(self, before: Trial, data: CheckData) -> None:
        self._before = before
        self._data = data
        self._fix: Fix | None = None

    def describe(self, cause: Cause) -> Finding:
        match cause:
            case PreprocessingFix():
                finding = self._describe_preprocessing(cause)
            case BatchNormFix():
                finding = self._describe_batch_norms(cause)
            case LabelOrderFix():
                finding = self._describe_label_order(cause)
            case BiasFix():
                finding = self._describe_bias(cause)
        self._before = cause.trial
        self._fix = finding.fix
        return finding

    def _add_fix(
        self, cause: Cause, description: str, apply: Callable[[Scene], Scene], *options: str
    ) -> Fix:
        previous = self._fix
        if previous is None:
            return Fix(description, apply, options, cause.trial.evaluation)
        return Fix(
            f"{previous.description}, {description}",
            lambda scene: apply(previous.apply(scene)),
            previous.options + options,
            cause.trial.evaluation,
        )

    def _format_evidence(self, cause: Cause, change: str) -> str:
        before = self._before.evaluation
        after = cause.trial.evaluation
        if before.task is TaskType.REGRESSION:
            text = _("MSE is {before}; with {options}, it is {after}.")
            values = [format_number(evaluation.loss) for evaluation in (before, after)]
        else:
            text = _("Accuracy is {before}; with {options}, it is {after}.")
            digit_count = int(abs(after.accuracy - before.accuracy) < 0.02)
            values = [f"{item.accuracy:.{digit_count}%}" for item in (before, after)]
        text = text.format(before=values[0], options=change, after=values[1])
        return f"{_('This is measured after the fix above.')} {text}" if self._fix else text

    def _describe_preprocessing(self, cause: PreprocessingFix) -> Finding:
        scene = self._before.scene
        options = format_options(cause.candidate.preprocessing, scene.preprocessing)
        fix = self._add_fix(cause, _("set the preprocessing"), cause.candidate.apply, *options)
        sentences = [
            _("the preprocessing looks wrong."),
            self._format_evidence(cause, shlex.join(fix.options)),
            cause.candidate.describe(),
        ]
        if cause.needs_label_fix:
            text = _("The label order is wrong too, so accuracy recovers only with the next fix.")
            sentences.insert(1, text)
        if self._data.stated_preprocessing:
            text = _("In torchvision, append this to the data's transforms: {code}")
            sentences.append(text.format(code=format_transform(cause.candidate.preprocessing)))
        return create_finding(scene, "preprocessing", 0, " ".join(sentences))._replace(fix=fix)

    def _describe_batch_norms(self, cause: BatchNormFix) -> Finding:
        scene = self._before.scene
        layer_index, *other_indices = cause.survey.stale_indices
        moments = cause.survey.moments[layer_index]
        offsets, log_ratios = compare_moments(scene, layer_index, moments)
        channel = int(np.argmax(offsets**2 / 2 + log_ratios**2))
        params = scene.params(layer_index)
        sentences = [
            _("its running statistics do not match the data."),
            self._format_evidence(cause, _("recomputed statistics")),
            _(
                "running_mean[{channel}] is {running_mean} and running_var[{channel}] is "
                "{running_var}, but the data gives {mean} and {var}."
            ).format(
                channel=channel,
                running_mean=format_number(float(params["mean"][channel])),
                running_var=format_number(float(params["var"][channel])),
                mean=format_number(float(moments.mean[channel])),
                var=format_number(float(moments.var[channel])),
            ),
        ]
        if has_initial_statistics(scene, layer_index):
            sentences.append(
                _("These are the initial values, as when a checkpoint is saved without buffers.")
            )
        if other_indices:
            names = [scene.network.layer_names[index] for index in other_indices]
            text = _("Other batch norms that do not match: {names}.")
            sentences.append(text.format(names=format_name_list(names, _MAX_LISTED_NAMES)))
        elif layer_index == min(cause.survey.moments):
            sentences.append(_("An unusual normalization of the input has the same effect."))
        sentences.append(
            _("In PyTorch, run {code} on the training data.").format(
                code="`torch.optim.swa_utils.update_bn(loader, model)`"
            )
        )
        apply = partial(replace_running_statistics, moments=cause.replaced_moments)
        fix = self._add_fix(cause, _("recompute the batch norm statistics"), apply)
        text = " ".join(sentences)
        finding = create_finding(scene, "batchnorm-statistics", layer_index, text, channel)
        return finding._replace(fix=fix)

    def _describe_label_order(self, cause: LabelOrderFix) -> Finding:
        scene = self._before.scene
        names = scene.class_names
        output_indices = cause.output_indices.tolist()
        options = self._data.class_matching.format_options(names, output_indices)
        is_numbered = self._data.class_matching is ClassMatching.BY_NUMBER
        data_names = list(map(str, range(len(names)))) if is_numbered else names
        apply = partial(reorder_labels, names=data_names, output_indices=cause.output_indices)
        fix = self._add_fix(cause, _("reorder the class names"), apply, *options)
        pairs = [
            _("{label} as {prediction}").format(
                label=names[label], prediction=names[output_indices[label]]
            )
            for label in np.unique(self._before.samples.labels).tolist()
            if output_indices[label] != label
        ]
        sentences = [
            _("its outputs and the labels are in different orders."),
            self._format_evidence(cause, shlex.join(fix.options)),
            _("It predicts {pairs}.").format(pairs=format_name_list(pairs, _MAX_LISTED_NAMES)),
        ]
        if self._data.is_iterable:
            text = _("In the data set, use {code}")
            sentences.append(text.format(code=f"target_transform=lambda i: {output_indices}[i]"))
        finding = create_finding(scene, "label-order", len(scene.layers), " ".join(sentences))
        return finding._replace(fix=fix)

    def _describe_bias(self, cause: BiasFix) -> Finding:
        scene = self._before.scene
        class_index = int(cause.class_indices[0])
        typical_bias = format_number(cause.typical_bias)
        sentences = [
            _describe_missed_classes(self._before, cause.class_indices.tolist()),
            _("bias[{index}] is {bias}, and the median of the other biases is {median}.").format(
                index=class_index,
                bias=format_number(float(scene.params(cause.layer_index)["bias"][class_index])),
                median=typical_bias,
            ),
            self._format_evidence(cause, _("a bias of {bias}").format(bias=typical_bias)),
        ]
        apply = partial(
            replace_bias,
            layer_index=cause.layer_index,
            class_indices=cause.class_indices,
            value=cause.typical_bias,
        )
        text = " ".join(sentences)
        finding = create_finding(scene, "class-recall", cause.layer_index, text, class_index)
        return finding._replace(fix=self._add_fix(cause, _("reset the bias"), apply))


def find_low_recall(trial: Trial, has_fix: bool) -> list[Finding]:
    """Report the classes that are predicted correctly far less often than the others.

    `has_fix` says that `trial` includes the fix of an earlier finding.
    """
    missed_classes = find_missed_classes(trial.evaluation)
    if not len(missed_classes):
        return []
    labels = trial.evaluation.labels
    predictions = trial.evaluation.predictions
    is_other = ~np.isin(labels, missed_classes)
    if not is_other.any():
        return []
    other_accuracy = np.mean((predictions == labels)[is_other])
    hint = _(
        "Accuracy on the other classes is {accuracy:.0%}. Check that training had enough images "
        "of every class, with the right labels."
    ).format(accuracy=other_accuracy)
    text = f"{_describe_missed_classes(trial, missed_classes.tolist())} {hint}"
    if has_fix:
        text += f" {_('This is measured after the fix above.')}"
    is_never_predicted = not np.isin(missed_classes, predictions).all()
    scene = trial.scene
    class_count = len(np.unique(labels))
    is_exception = (
        other_accuracy >= _MIN_OTHER_RECALL
        and len(missed_classes) <= max(_MAX_MISSED_FRACTION * class_count, 1)
        and 2 * class_count > len(scene.class_names)
    )
    is_severe = bool(is_never_predicted and is_exception)
    channel = min(int(missed_classes[0]), scene.network.shapes[-1][0] - 1)
    return [create_finding(scene, "class-recall", len(scene.layers), text, channel, is_severe)]


def _describe_missed_classes(trial: Trial, class_indices: Sequence[int]) -> str:
    names = trial.scene.class_names
    labels = trial.evaluation.labels
    predictions = trial.evaluation.predictions
    class_index, *other_indices = sorted(class_indices, key=lambda index: index in predictions)
    class_predictions = predictions[labels == class_index]
    if class_index in predictions:
        text = _("the recall of {name} is {recall:.0%}, on {count:,} images.")
    else:
        text = _("it never predicts {name}, which is the label of {count:,} images.")
    recall = np.mean(class_predictions == class_index)
    sentences = [
        text.format(name=names[class_index], recall=recall, count=len(class_predictions)),
        _("Their most frequent prediction is {name}.").format(
            name=names[int(np.bincount(class_predictions).argmax())]
        ),
    ]
    if other_indices:
        other_names = format_name_list([names[n] for n in other_indices], _MAX_LISTED_NAMES)
        sentences.append(_("Recall is also low for {names}.").format(names=other_names))
    return " ".join(sentences)
