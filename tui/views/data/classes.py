"""The Classes page: each class's precision and recall, lowest recall first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.reports import format_ratio
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.views.data.inspector import Inspector
from convscope.tui.views.data.page import (
    COLUMN_GAP,
    Column,
    DataPage,
    Row,
    draw_rows,
    get_table_width,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view_state import ViewState

_NUMBER_WIDTH = 7
_MAX_NAME_WIDTH = 30
_MIN_NAME_WIDTH = 6


class ClassesPage(DataPage):
    name = "classes"
    title = N_("Classes")
    accept_hint = N_("list the samples")

    def __init__(
        self, inspector: Inspector, list_samples: Callable[[int | None, int | None], None]
    ) -> None:
        super().__init__(inspector)
        self._list_samples = list_samples
        self._class_index: int | None = None  # None selects the first row
        self._classes_cache = SingleEntryCache[list[int]]()
        self._confusions_cache = SingleEntryCache[dict[int, str]]()

    @property
    def is_available(self) -> bool:
        return self.inspector.predicts_classes

    @property
    def _classes(self) -> list[int]:
        """The classes that are labeled or predicted. Those without a recall are last."""

        def sort_classes() -> list[int]:
            counts = self.inspector.class_counts
            with np.errstate(invalid="ignore"):
                order = np.lexsort((-counts.predicted, counts.true_positives / counts.labeled))
            return list(order[(counts.labeled + counts.predicted)[order] > 0].tolist())

        return self._classes_cache.get(self.inspector.results_version, sort_classes)

    @property
    def _selected_row(self) -> int:
        classes = self._classes
        return classes.index(self._class_index) if self._class_index in classes else 0

    def _select_row(self, row: int) -> None:
        if classes := self._classes:
            self._class_index = classes[min(max(row, 0), len(classes) - 1)]

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        self._select_row(self._selected_row + row_delta)

    def accept(self) -> None:
        """List the samples with this label or, if there is none, with this prediction."""
        if classes := self._classes:
            class_index = classes[self._selected_row]
            if self.inspector.class_counts.labeled[class_index]:
                self._list_samples(class_index, None)
            else:
                self._list_samples(None, class_index)

    def get_view_state(self) -> dict[str, Any]:
        return {"class": 0 if self._class_index is None else self._class_index + 1}

    def restore_view_state(self, state: ViewState) -> None:
        self._class_index = state.get_int("class") - 1 if state.get_int("class") else None

    def get_status(self) -> str:
        if not (self._classes and self.inspector.has_labels):
            return ""
        class_index = self._classes[self._selected_row]
        counts = self.inspector.class_counts
        correct = counts.true_positives[class_index]
        return _(
            "{name}: precision = {correct:,}/{predicted:,}, recall = {correct:,}/{labeled:,}"
        ).format(
            name=self.inspector.class_names[class_index],
            correct=correct,
            predicted=correct + counts.false_positives[class_index],
            labeled=counts.labeled[class_index],
        )

    def update(self, frame: Frame) -> None:
        pass

    def _describe_confusions(self) -> dict[int, str]:
        """Return each label's most frequent wrong prediction, with its count."""
        if self.inspector.samples.has_target_table:
            return {}
        names = self.inspector.class_names
        return {
            label: f"{names[prediction]} ({count:,})"
            for (label, prediction), count in reversed(self.inspector.pair_counts.items())
            if label != prediction
        }

    def render(self, canvas: Canvas) -> None:
        inspector = self.inspector
        names = inspector.class_names
        counts = inspector.class_counts
        classes = self._classes
        has_labels = inspector.has_labels
        titles = [_("samples"), _("precision"), _("recall")] if has_labels else [_("predicted")]
        columns = [
            Column(title, max(get_text_width(title), _NUMBER_WIDTH), True) for title in titles
        ]
        confusions = (
            self._confusions_cache.get(inspector.results_version, self._describe_confusions)
            if has_labels
            else {}
        )
        free_width = canvas.width - 1 - get_table_width(columns) - COLUMN_GAP
        name_width = max(map(get_text_width, [_("class"), *(names[index] for index in classes)]))
        name_width = min(name_width, _MAX_NAME_WIDTH, free_width // (2 if confusions else 1))
        columns.insert(0, Column(_("class"), max(name_width, _MIN_NAME_WIDTH)))
        if confusions:
            title = _("mistaken for")
            width = max(map(get_text_width, [title, *confusions.values()]))
            columns.append(Column(title, min(width, free_width - columns[0].width - COLUMN_GAP)))

        def format_row(row: int) -> Row:
            index = classes[row]
            if not has_labels:
                return Row([names[index], f"{counts.predicted[index]:,}"])
            cells = [
                names[index],
                f"{counts.labeled[index]:,}",
                format_ratio(counts.get_precision(index)),
                format_ratio(counts.get_recall(index)),
            ]
            return Row([*cells, confusions.get(index, "")] if confusions else cells)

        draw_rows(canvas, columns, len(classes), format_row, self._selected_row, self._select_row)
