"""Writes an evaluation as a CSV file with one row for each sample."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from convscope.engine.files.disk import atomic_write, prefix_errors_with_path
from convscope.engine.graph.task_type import TaskType
from convscope.engine.training.evaluation import Evaluation
from convscope.engine.training.mask_evaluation import MaskEvaluation

type _Row = list[str | float | None]

# Text that a spreadsheet would run. A negative number, such as the class -1, is harmless.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)([\t\r\n]|\s*[=+\-@])")


def write_predictions(evaluation: Evaluation | MaskEvaluation, path: Path) -> None:
    """Write UTF-8, with an apostrophe before any text that would otherwise be a formula."""
    if isinstance(evaluation, MaskEvaluation):
        rows = _iterate_mask_rows(evaluation)
    else:
        rows = _iterate_rows(evaluation)
    with prefix_errors_with_path(path), atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        csv.writer(text).writerow(next(rows))
        # Quoting keeps text whole in locales where Excel also splits at semicolons.
        writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
        writer.writerows(map(_format_cell, row) for row in rows)
        text.detach()


def _format_cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        is_formula = _FORMULA.match(unicodedata.normalize("NFKC", value))
        return f"'{value}" if is_formula else value or None
    return None if value is None or np.isnan(value) else float(f"{value:.7g}")


def _iterate_rows(evaluation: Evaluation) -> Iterator[_Row]:
    """In regression, each output has its own label and prediction columns."""
    is_regression = evaluation.task is TaskType.REGRESSION
    output_count = len(evaluation.class_names) if is_regression else 1
    suffixes = [f"_{index}" for index in range(output_count)] if output_count > 1 else [""]
    value_names = [name + suffix for name in ("label", "prediction") for suffix in suffixes]
    yield ["file", *value_names, "confidence", "loss"]
    for row, name in enumerate(evaluation.names.tolist()):
        label = evaluation.labels[row]
        prediction = evaluation.predictions[row]
        values: _Row
        if is_regression:
            values = [*label.tolist(), *prediction.tolist()]
        else:
            values = [evaluation.format_classes(label), evaluation.format_classes(prediction)]
        yield [str(name), *values, evaluation.get_confidence(row), float(evaluation.losses[row])]


def _iterate_mask_rows(evaluation: MaskEvaluation) -> Iterator[_Row]:
    yield ["file", "pixel_accuracy", "mean_iou"]
    for name, pixel_accuracy, mean_iou in evaluation.per_image:
        yield [name, pixel_accuracy, mean_iou]
