"""The lesson queries of the Data view. Each waits for the evaluation to finish."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.errors import ConvscopeError, require_integer
from convscope.engine.core.i18n import _
from convscope.engine.course.query_language import Percentage, query
from convscope.engine.training.class_counts import ClassCounts
from convscope.engine.training.sample_results import SampleResults
from convscope.tui.views.data.inspector import Inspector
from convscope.tui.views.data.samples import SamplesPage


def _require_value[Value](value: Value | None) -> Value:
    if value is None:
        raise ConvscopeError(_("No sample matches."))
    return value


@dataclass(frozen=True)
class DataQueries:
    inspector: Inspector
    table: SamplesPage

    def _wait_for_results(self, is_train_split: bool = False) -> SampleResults:
        results, task = self.inspector.get_evaluation(
            is_train_split or self.inspector.is_train_split
        )
        task.wait()
        results.publish()
        return results

    def _wait_for_accuracy(self, is_train_split: bool) -> Percentage:
        accuracy = self._wait_for_results(is_train_split).accuracy
        return Percentage(_require_value(accuracy if self.inspector.predicts_classes else None))

    @query("accuracy")
    def query_accuracy(self) -> Percentage:
        return self._wait_for_accuracy(False)

    @query("train-accuracy")
    def query_train_accuracy(self) -> Percentage:
        return self._wait_for_accuracy(True)

    @query("samples")
    def query_samples(self) -> int:
        return len(self.inspector.samples)

    @query("errors")
    def query_errors(self) -> int:
        return int(np.count_nonzero(self._wait_for_results().is_error))

    @query("listed")
    def query_listed(self) -> int:
        self._wait_for_results()
        return len(self.table.indices)

    def _wait_for_selected_sample(self) -> int:
        self._wait_for_results()
        return _require_value(self.table.selected_sample)

    @query("sample")
    def query_sample(self) -> str:
        return self.table.format_cell("name", self._wait_for_selected_sample())

    @query("sample-label")
    def query_sample_label(self) -> str:
        return self.table.format_cell("label", self._wait_for_selected_sample())

    @query("sample-prediction")
    def query_sample_prediction(self) -> str:
        return self.table.format_cell("prediction", self._wait_for_selected_sample())

    def _to_class_index(self, number: int) -> int:
        return require_integer("class", number, 1, len(self.inspector.class_names)) - 1

    def _wait_for_metric(
        self, get_metric: Callable[[ClassCounts, int], float | None], number: int
    ) -> Percentage:
        class_index = self._to_class_index(number)
        self._wait_for_results()
        return Percentage(_require_value(get_metric(self.inspector.class_counts, class_index)))

    @query("precision")
    def query_precision(self, number: int) -> Percentage:
        return self._wait_for_metric(ClassCounts.get_precision, number)

    @query("recall")
    def query_recall(self, number: int) -> Percentage:
        return self._wait_for_metric(ClassCounts.get_recall, number)

    @query("confusion")
    def query_confusion(self, label: int, prediction: int) -> int:
        pair = self._to_class_index(label), self._to_class_index(prediction)
        has_matrix = not self._wait_for_results().samples.has_target_table
        return _require_value(self.inspector.pair_counts.get(pair, 0) if has_matrix else None)
