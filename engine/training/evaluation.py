"""A network's predictions, loss and metrics over a set of samples."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.number_format import format_number
from convscope.engine.core.reports import Report, Table, format_ratio
from convscope.engine.graph.loss import compute_loss, compute_probabilities, predict_classes
from convscope.engine.graph.task_type import TaskType
from convscope.engine.training.class_counts import ClassCounts
from convscope.engine.training.dataset import Samples, find_labeled
from convscope.engine.training.model import EvaluationModel

NO_PREDICTION = -1  # the predicted class of an unreadable image
_MAX_TABLE_ROWS = 20
_MAX_PREDICTION_ROWS = 10
_MAX_BATCH_COUNT = 256
_MAX_NAME_LENGTH = 40


class ClassMetrics(NamedTuple):
    label: str
    count: int  # type: ignore[assignment]  # the samples with this label
    precision: float | None  # None if the class is never predicted
    recall: float | None  # None if no sample has this label


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Report):
    """One row for each sample. The metrics leave out unlabeled and unreadable samples.

    `labels` and `predictions` are both (N,) class indices, or both (N, outputs).
    """

    task: TaskType
    labels: Array
    predictions: Array
    losses: Array  # (N,), NaN for an unlabeled or unreadable sample
    # (N,) The prediction's probability: with several labels the least certain, in regression NaN.
    confidences: Array
    class_names: Sequence[str]  # in regression, the names of the outputs
    names: Array  # (N,) file names, or indices
    read_errors: Mapping[int, str] = field(default_factory=dict)  # by row
    split: str = "all"  # as `Dataset.split_name`

    @classmethod
    @np.errstate(all="ignore")
    def from_logits(cls, task: TaskType, logits: Array, labels: Array) -> Evaluation:
        """Evaluate (outputs, N) `logits` against `labels`. Classes and rows are named by index."""
        if task is TaskType.REGRESSION:
            confidences = np.full(len(labels), np.nan)
        elif labels.ndim == 1:
            confidences = compute_probabilities(task, logits).max(axis=0)
        else:
            confidences = compute_probabilities(task, abs(logits)).min(axis=0)
        if labels.ndim == 1:
            predictions = predict_classes(task, logits)
        else:
            predictions = logits.T.copy() if task is TaskType.REGRESSION else logits.T > 0
        losses = np.where(find_labeled(labels), compute_loss(task, logits, labels)[0], np.nan)
        class_count = 2 if task is TaskType.BINARY else len(logits)
        class_names = _list_class_numbers(class_count)
        names = np.arange(len(labels))
        return cls(task, labels, predictions, losses, confidences, class_names, names)

    @classmethod
    def from_samples(cls, task: TaskType, logits: Array, samples: Samples) -> Evaluation:
        """Like `from_logits`, with the names and the read errors of `samples`."""
        evaluation = cls.from_logits(task, logits, samples.labels)
        read_errors = samples.read_errors
        evaluation.losses[list(read_errors)] = np.nan
        evaluation.confidences[list(read_errors)] = np.nan
        if samples.labels.ndim == 1:
            evaluation.predictions[list(read_errors)] = NO_PREDICTION
        elif task is TaskType.REGRESSION:
            evaluation.predictions[list(read_errors)] = np.nan
        else:
            evaluation.predictions[list(read_errors)] = False
        return replace(evaluation, names=samples.get_names(), read_errors=read_errors)

    @classmethod
    def concatenate(cls, parts: Sequence[Evaluation]) -> Evaluation:
        """Join the rows of `parts`, of which there is at least one."""
        starts = np.cumsum([0, *(len(part.labels) for part in parts)]).tolist()
        return replace(
            parts[0],
            labels=np.concatenate([part.labels for part in parts]),
            predictions=np.concatenate([part.predictions for part in parts]),
            losses=np.concatenate([part.losses for part in parts]),
            confidences=np.concatenate([part.confidences for part in parts]),
            names=np.concatenate([part.names.astype(object) for part in parts]),
            read_errors={
                start + row: message
                for start, part in zip(starts, parts, strict=False)
                for row, message in part.read_errors.items()
            },
        )

    @cached_property
    def is_readable(self) -> Array:
        """(N,), False for each sample in `read_errors`."""
        return ~np.isin(np.arange(len(self.labels)), list(self.read_errors))

    @cached_property
    def is_scored(self) -> Array:
        """(N,), True for each sample that has both a label and a prediction."""
        return np.asarray(find_labeled(self.labels) & self.is_readable)

    @property
    def scored_count(self) -> int:
        return int(self.is_scored.sum())

    @property
    def is_correct(self) -> Array:
        """(N,). With a table of labels, a sample is correct only if all of its labels are."""
        is_equal = self.predictions == self.labels
        is_correct = is_equal if is_equal.ndim == 1 else is_equal.all(axis=1)
        return np.asarray(is_correct & self.is_scored)

    @property
    def accuracy(self) -> float:
        """The fraction of scored samples that are correct, or NaN if there are none."""
        return self._average(self.is_correct)

    @property
    def loss(self) -> float:
        return self._average(self.losses)

    def _average(self, values: Array) -> float:
        return float(values[self.is_scored].mean(dtype=float)) if self.scored_count else np.nan

    @property
    def metrics(self) -> dict[str, float | None]:
        """By JSON key. Regression has no accuracy, and unlabeled images have no metrics."""
        if not self.scored_count:
            return {"accuracy": None, "loss": None}
        if self.task is TaskType.REGRESSION:
            mae = self._average(abs(self.predictions - self.labels))
            return {"accuracy": None, "loss": self.loss, "mae": mae, "rmse": self.loss**0.5}
        metrics: dict[str, float | None] = {"accuracy": self.accuracy, "loss": self.loss}
        if self.labels.ndim == 2:
            metrics["label_accuracy"] = self._average(self.predictions == self.labels)
        return metrics

    @cached_property
    def per_class(self) -> list[ClassMetrics]:
        """The metrics of every class, by class index. Regression has none."""
        if self.task is TaskType.REGRESSION:
            return []
        counts = ClassCounts.from_predictions(
            self.labels, self.predictions, self.is_readable, self.is_scored, len(self.class_names)
        )
        return [
            ClassMetrics(
                name,
                int(counts.labeled[index]),
                counts.get_precision(index),
                counts.get_recall(index),
            )
            for index, name in enumerate(self.class_names)
        ]

    @property
    def confusion_matrix(self) -> Array | None:
        """Sample counts indexed by [label, prediction]. None if the labels are a table."""
        if self.labels.ndim == 2:
            return None
        return self.compute_confusion_matrix(len(self.class_names))

    def compute_confusion_matrix(self, class_count: int) -> Array:
        """Return (class_count, class_count) sample counts, indexed by [label, prediction]."""
        check_confusion_matrix_size(class_count)
        flat_indices = (self.labels * class_count + self.predictions)[self.is_scored]
        return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, -1)

    def find_misclassified(self) -> Array:
        """Return the indices of the misclassified samples, highest loss first."""
        misclassified = np.flatnonzero(self.is_scored & ~self.is_correct)
        return np.asarray(misclassified[np.argsort(-self.losses[misclassified], kind="stable")])

    def describe(self, is_validation: bool = False) -> str:
        """Return one sentence with the metrics and the count of scored samples."""
        if not self.scored_count:
            return _("No image has a label, so there are no metrics.")
        values = self.metrics | {"count": self.scored_count, "loss": format_number(self.loss, 6)}
        if self.task is TaskType.REGRESSION:
            text = _("MAE {mae:.4g}, RMSE {rmse:.4g} and MSE loss {loss} on {count:,} images.")
        elif self.labels.ndim == 2:
            text = _(
                "Exact-match accuracy {accuracy:.2%}, per-label accuracy {label_accuracy:.2%} "
                "and loss {loss} on {count:,} images."
            )
        elif is_validation:
            text = _("Accuracy {accuracy:.2%} and loss {loss} on {count:,} validation images.")
        else:
            text = _("Accuracy {accuracy:.2%} and loss {loss} on {count:,} images.")
        return text.format(**values)

    def to_json(self) -> dict[str, object]:
        """Return the fields that `convscope evaluate --json` prints."""
        has_many_classes = len(self.class_names) > limits.MAX_DATASET_CLASSES
        matrix = None if has_many_classes or not self.scored_count else self.confusion_matrix
        return {
            **self.metrics,
            "task": self.task,
            "samples": int(self.is_readable.sum()),
            "split": self.split,
            "per_class": [metrics._asdict() for metrics in self.per_class],
            "confusion_matrix": None if matrix is None else matrix.tolist(),
            "predictions": self.list_unlabeled_predictions(),
            "unreadable": [str(self.names[row]) for row in self.read_errors],
        }

    def list_unlabeled_predictions(self) -> list[dict[str, object]]:
        """Return the file, prediction and confidence of each unlabeled image, for JSON."""

        def convert_prediction(prediction: Array) -> object:
            if self.task is TaskType.REGRESSION:
                return prediction.tolist()
            if np.ndim(prediction):
                return [self.class_names[index] for index in np.flatnonzero(prediction).tolist()]
            return self.class_names[int(prediction)]

        return [
            {
                "file": str(self.names[row]),
                "prediction": convert_prediction(self.predictions[row]),
                "confidence": self.get_confidence(row),
            }
            for row in self._unlabeled_rows
        ]

    @property
    def _unlabeled_rows(self) -> list[int]:
        return list(np.flatnonzero(self.is_readable & ~self.is_scored).tolist())

    @property
    def is_abbreviated(self) -> bool:
        """Whether the printed tables leave out classes or predictions."""
        class_count = sum(metrics.count > 0 for metrics in self.per_class)
        return class_count > _MAX_TABLE_ROWS or len(self._unlabeled_rows) > _MAX_PREDICTION_ROWS

    def build_blocks(self) -> list[str | Table]:
        blocks = self._build_class_table()
        blocks += self.build_prediction_table()
        blocks.append(self.describe(is_validation=self.split != "all"))
        if self.read_errors:
            message = _("Unreadable images, which are not counted: {count:,}.")
            blocks.append(message.format(count=len(self.read_errors)))
        return blocks

    def _build_class_table(self) -> list[str | Table]:
        """A class with no samples is listed only if it was predicted, and there is room."""
        classes = [row for row in self.per_class if row.count or row.precision is not None]
        if len(classes) > _MAX_TABLE_ROWS:
            classes = [metrics for metrics in classes if metrics.count]
        notes = []
        if len(classes) > _MAX_TABLE_ROWS:
            message = _("These are the {shown} of {count:,} classes with the lowest recall.")
            notes.append(message.format(shown=_MAX_TABLE_ROWS, count=len(classes)))
            classes.sort(key=lambda metrics: (metrics.recall, -metrics.count))
        rows = [
            [label[:_MAX_NAME_LENGTH], f"{count:,}", format_ratio(precision), format_ratio(recall)]
            for label, count, precision, recall in classes[:_MAX_TABLE_ROWS]
        ]
        header = [_("class"), _("count"), _("precision"), _("recall")]
        return [Table(header, rows), *notes, ""] if rows else []

    def build_prediction_table(self) -> list[str | Table]:
        """Return the first predictions for unlabeled images, with a line that counts them."""
        rows = self._unlabeled_rows
        if not rows:
            return []
        shown_rows = rows[:_MAX_PREDICTION_ROWS]
        if len(shown_rows) < len(rows):
            title = _("Predictions for {count:,} unlabeled images, of which the first {shown}:")
        else:
            title = _("Predictions for {count:,} unlabeled images:")
        cells = [
            [
                str(self.names[row])[-_MAX_NAME_LENGTH:],
                self.format_classes(self.predictions[row])[:_MAX_NAME_LENGTH],
                format_ratio(self.get_confidence(row)),
            ]
            for row in shown_rows
        ]
        table = Table([_("file"), _("prediction"), _("confidence")], cells, 2)
        return [title.format(count=len(rows), shown=len(shown_rows)), table, ""]

    def get_confidence(self, row: int) -> float | None:
        """Return None in regression, and for an unreadable image."""
        return None if np.isnan(self.confidences[row]) else float(self.confidences[row])

    def format_classes(self, value: Array) -> str:
        """Return one row of `labels` or `predictions` as text, which is empty if it is missing."""
        if np.ndim(value) == 0:
            return self.class_names[int(value)] if value >= 0 else ""
        if np.isnan(value).any():
            return ""
        if self.task is TaskType.REGRESSION:
            return ", ".join(f"{number:.6g}" for number in value.tolist())
        return ", ".join(self.class_names[index] for index in np.flatnonzero(value).tolist())


@lru_cache(maxsize=4)
def _list_class_numbers(class_count: int) -> tuple[str, ...]:
    return tuple(map(str, range(class_count)))


def check_confusion_matrix_size(class_count: int) -> None:
    problem = _("The confusion matrix of {count:,} classes is too large.").format(count=class_count)
    check_memory(24 * class_count**2, problem)  # as counts, as floats and as a list


def iterate_evaluations(model: EvaluationModel, samples: Samples) -> Iterator[Evaluation | None]:
    """Yield the evaluation of each successive batch of `samples`, and None while one runs."""
    start = 0
    for logits in model.iterate_logits(samples):
        if not logits.size:
            yield None
            continue
        end = start + logits.shape[1]
        yield Evaluation.from_samples(model.task, logits, samples.select(slice(start, end)))
        start = end


def append_batch(batches: list[Evaluation], batch: Evaluation) -> None:
    """Append `batch`, and merge the list once it is long: small arrays have much overhead."""
    batches.append(batch)
    if len(batches) > _MAX_BATCH_COUNT:
        batches[:] = [Evaluation.concatenate(batches)]


def evaluate_incrementally(
    model: EvaluationModel, samples: Samples
) -> Generator[None, None, Evaluation]:
    """Evaluate `model` on `samples` in eval mode, yielding after each batch."""
    batches: list[Evaluation] = []
    for batch in iterate_evaluations(model, samples):
        if batch is not None:
            append_batch(batches, batch)
        yield
    return Evaluation.concatenate(batches)


def check_finite(values: ArrayLike) -> None:
    """Raise ConvscopeError if `values`, computed from float32 logits, show an overflow."""
    if not np.isfinite(np.asarray(values)).all():
        raise ConvscopeError(_("The logits overflow float32. Use smaller weights."))
