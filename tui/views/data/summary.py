"""The Data view's summary lines."""

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.number_format import format_number
from convscope.engine.core.reports import format_ratio
from convscope.engine.graph.task_type import TaskType
from convscope.tui.views.data.features import FeaturesPage
from convscope.tui.views.data.inspector import Inspector


def get_split_title(inspector: Inspector) -> str:
    if inspector.is_train_split:
        return _("training set")
    if len(inspector.dataset.train):
        return _("validation set")
    return _("test set") if inspector.has_labels else _("no labels")


def _describe_progress(processed_count: int, sample_count: int, is_paused: bool) -> str:
    if processed_count == sample_count:
        return ngettext("{count:,} sample", "{count:,} samples", sample_count).format(
            count=sample_count
        )
    text = (
        _("Paused at {done:,} of {count:,}") if is_paused else _("Running: {done:,} of {count:,}")
    )
    return text.format(done=processed_count, count=sample_count)


def describe_results(inspector: Inspector, is_paused: bool) -> str:
    """Return the progress, and the metrics of the samples that are evaluated so far."""
    results = inspector.results
    sample_count = len(results.samples)
    if inspector.scene.task is TaskType.SEGMENTATION:
        return _("The task is segmentation. `convscope evaluate` computes its IoU from masks.")
    if not inspector.has_predictions:
        return _("The output is a feature map, so there are no predictions.")
    parts = [_describe_progress(results.processed_count, sample_count, is_paused)]
    is_scored = results.is_scored
    if is_scored.any():
        if inspector.predicts_classes:
            error_count = int(np.count_nonzero(results.is_error))
            is_table = results.samples.has_target_table
            text = _("exact match {accuracy}") if is_table else _("accuracy {accuracy}")
            parts.append(text.format(accuracy=format_ratio(results.accuracy)))
            errors = ngettext("{count:,} error", "{count:,} errors", error_count)
            parts.append(errors.format(count=error_count))
        else:
            differences = results.predictions[is_scored] - results.samples.labels[is_scored]
            parts.append(f"MAE {abs(differences).mean():.4g}")
        parts.append(f"{_('loss')} {format_number(float(results.losses[is_scored].mean()), 5)}")
    if failed_count := results.processed_count - int(np.count_nonzero(results.has_prediction)):
        read_errors = results.samples.read_errors
        unreadable_count = sum(index < results.processed_count for index in read_errors)
        if overflow_count := failed_count - unreadable_count:
            parts.insert(1, _("{count:,} overflow float32").format(count=overflow_count))
        if unreadable_count:
            parts.insert(1, _("{count:,} unreadable").format(count=unreadable_count))
    unlabeled_count = sample_count - int(np.count_nonzero(results.is_labeled))
    if 0 < unlabeled_count < sample_count:
        parts.append(_("{count:,} unlabeled").format(count=unlabeled_count))
    return " · ".join(parts)


def describe_search(page: FeaturesPage, is_paused: bool) -> str:
    search = page.search
    title = _("Top activating {size} patches for each channel of {layer}").format(
        size=format_shape(page.patch_size),
        layer=page.inspector.scene.network.layer_names[search.layer_index],
    )
    progress = _describe_progress(search.processed_count, len(search.samples), is_paused)
    return f"{progress} · {title}"


def describe_listing(inspector: Inspector, listed_count: int) -> str:
    """Return the sort order and the filter."""
    listing = inspector.listing
    names = inspector.class_names
    is_descending = listing.is_descending(inspector.sort_key)
    order = (
        _("sorted by {column}, descending") if is_descending else _("sorted by {column}, ascending")
    )
    parts = [_("{count:,} listed").format(count=listed_count)]
    if listing.label is not None:
        parts.append(_("label: {label}").format(label=names[listing.label]))
    if listing.prediction is not None:
        parts.append(_("prediction: {prediction}").format(prediction=names[listing.prediction]))
    return " · ".join([*parts, order.format(column=_(inspector.sort_key))])
