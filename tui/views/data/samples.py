"""The Samples and Errors pages: a table of samples, beside the selected image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number, format_percentage
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.views.data.inspector import Inspector
from convscope.tui.views.data.matrix_layout import ConfusionMatrix
from convscope.tui.views.data.page import (
    COLUMN_GAP,
    Column,
    DataPage,
    Preview,
    Row,
    draw_rows,
    get_table_width,
    truncate_start,
)
from convscope.tui.views.shared.actions import ActionResult
from convscope.tui.views.shared.data_selection import (
    SampleSequence,
    format_classes,
    format_sample_name,
    has_file_names,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view_state import ViewState

_TEXT_COLUMNS = ("name", "label", "prediction")
_MAX_TEXT_WIDTHS = {"name": 48, "label": 24, "prediction": 24}
_MEASURED_SAMPLE_COUNT = 100  # the samples from which column widths are estimated
_LOSS_WIDTH = 6
_MIN_TEXT_WIDTH = 6
_MIN_PREVIEW_WIDTH = 16
_MIN_PREVIEW_HEIGHT = 12  # above the confusion matrix
_MAX_FIXED_LOSS = 100
_MAX_ROW = 10**9


class SamplesPage(DataPage):
    name = "samples"
    title = N_("Samples")
    accept_hint = N_("open")
    _has_only_errors = False

    def __init__(
        self, inspector: Inspector, open_sample: Callable[[SampleSequence], ActionResult]
    ) -> None:
        super().__init__(inspector)
        self._open_sample = open_sample
        self._row = 0
        self._followed_sample: int | None = None  # stays selected while the order changes
        self._listing_key: object = None
        self._indices_cache = SingleEntryCache[Array]()
        self._width_cache = SingleEntryCache[dict[str, int]]()
        self._preview = Preview()
        self._matrix = ConfusionMatrix(inspector)

    @property
    def indices(self) -> Array:
        """The sample index of each row."""
        inspector = self.inspector
        listing_key = inspector.listing, inspector.samples

        def list_samples() -> Array:
            if self._listing_key not in (None, listing_key):
                self._row = 0
                self._followed_sample = None
            self._listing_key = listing_key
            indices = inspector.list_samples(inspector.listing, self._has_only_errors)
            if len(rows := np.flatnonzero(indices == self._followed_sample)):
                self._row = int(rows[0])
            return indices

        return self._indices_cache.get((listing_key, inspector.results_version), list_samples)

    @property
    def selected_row(self) -> int:
        last_row = len(self.indices) - 1
        return max(min(self._row, last_row), 0)

    @property
    def selected_sample(self) -> int | None:
        return int(self.indices[self.selected_row]) if len(self.indices) else None

    def _select_row(self, row: int) -> None:
        if len(indices := self.indices):
            self._row = min(max(row, 0), len(indices) - 1)
            self._followed_sample = int(indices[self._row])

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        if row_delta:
            self._select_row(self.selected_row + row_delta)
        elif column_delta:
            self.cycle_sort_key(1 if column_delta > 0 else -1)

    def cycle_sort_key(self, step: int) -> None:
        keys = self.inspector.sort_keys
        key = keys[(keys.index(self.inspector.sort_key) + step) % len(keys)]
        self.inspector.listing = replace(self.inspector.listing, sort_key=key, is_reversed=False)

    def _sort_by(self, key: str) -> None:
        listing = self.inspector.listing
        is_reversed = key == self.inspector.sort_key and not listing.is_reversed
        self.inspector.listing = replace(listing, sort_key=key, is_reversed=is_reversed)

    def build_sequence(self) -> SampleSequence | None:
        indices = self.indices

        def follow_sample(position: int) -> None:
            self._followed_sample = int(indices[position])
            self._indices_cache.clear()

        if not len(indices):
            return None
        inspector = self.inspector
        return SampleSequence(
            inspector.samples, inspector.class_names, indices, self.selected_row, follow_sample
        )

    def accept(self) -> ActionResult:
        sequence = self.build_sequence()
        return self._open_sample(sequence) if sequence else None

    def get_view_state(self) -> dict[str, Any]:
        return {"row": self._row}

    def restore_view_state(self, state: ViewState) -> None:
        self._row = state.get_int("row", high=_MAX_ROW)
        self._followed_sample = self._listing_key = None
        self._indices_cache.clear()

    def get_hints(self) -> list[tuple[str, str]]:
        return [("e", _("sort and filter"))]

    def format_cell(self, key: str, sample_index: int) -> str:
        """Return the text of the column `key` for one sample."""
        inspector = self.inspector
        results = inspector.results
        format_value = partial(format_classes, inspector.scene.task, inspector.class_names)
        if key == "name":
            return results.samples.get_name(sample_index)
        if key == "label":
            return format_value(results.samples.labels[sample_index])
        if not results.has_prediction[sample_index]:
            if key != "prediction" or sample_index >= results.processed_count:
                return ""
            return _("unreadable") if sample_index in results.samples.read_errors else "NaN"
        if key == "prediction":
            return format_value(results.predictions[sample_index])
        if key == "confidence":
            return format_percentage(float(results.confidences[sample_index]))
        loss = float(results.losses[sample_index])
        if np.isnan(loss):
            return ""
        is_fixed = inspector.predicts_classes and loss < _MAX_FIXED_LOSS
        return f"{abs(loss):.3f}" if is_fixed else format_number(loss, _LOSS_WIDTH)

    def get_status(self) -> str:
        sample_index = self.selected_sample
        if sample_index is None:
            return ""
        parts = [format_sample_name(self.inspector.samples, sample_index)]
        if label := self.format_cell("label", sample_index):
            parts.append(_("label: {label}").format(label=label))
        if prediction := self.format_cell("prediction", sample_index):
            parts.append(_("prediction: {prediction}").format(prediction=prediction))
        return " · ".join(parts)

    def update(self, frame: Frame) -> None:
        self._preview.update(frame, self.inspector.samples, self.selected_sample)

    # Layout

    def _measure_text_widths(self) -> dict[str, int]:
        """Return the width of each text column. It does not change as the table scrolls."""
        inspector = self.inspector
        samples = inspector.samples
        indices = np.linspace(0, len(samples) - 1, _MEASURED_SAMPLE_COUNT).astype(int).tolist()
        texts = {key: {self.format_cell(key, index) for index in indices} for key in _TEXT_COLUMNS}
        if inspector.results.predictions.ndim == 1 and inspector.predicts_classes:
            predicted_classes = np.flatnonzero(inspector.class_counts.predicted).tolist()
            texts["prediction"] |= {inspector.class_names[index] for index in predicted_classes}
        texts["label"] |= texts["prediction"] if inspector.predicts_classes else set()
        texts["prediction"] |= texts["label"]
        return {
            key: min(max(map(get_text_width, texts[key])), _MAX_TEXT_WIDTHS[key])
            for key in _TEXT_COLUMNS
        }

    def _build_columns(self, keys: Sequence[str], max_width: int) -> list[Column]:
        inspector = self.inspector
        widths = self._width_cache.get(inspector.results_version, self._measure_text_widths)
        columns = []
        for key in keys:
            title = _(key)
            if key == "name":
                title = _("file") if has_file_names(inspector.samples) else _("index")
            width = max(widths.get(key, _LOSS_WIDTH), get_text_width(title))
            is_sort_key = key == inspector.sort_key
            on_click = partial(self._sort_by, key)
            columns.append(Column(title, width, key not in widths, is_sort_key, on_click))
        while get_table_width(columns) > max_width:
            widest = max(range(len(columns)), key=lambda index: columns[index].width)
            if columns[widest].width <= _MIN_TEXT_WIDTH:
                break
            columns[widest] = columns[widest]._replace(width=columns[widest].width - 1)
        return columns

    def render(self, canvas: Canvas) -> None:
        """The matrix goes beneath the preview, or on the Errors page beside it, where it fits."""
        keys = self.inspector.sort_keys
        preview_width = max(canvas.width // 4, _MIN_PREVIEW_WIDTH)
        columns = self._build_columns(keys, canvas.width - preview_width - COLUMN_GAP - 1)
        table_area = canvas.get_region(0, 0, get_table_width(columns))
        preview_area = canvas.get_region(table_area.width + COLUMN_GAP + 1, 0)
        matrix_height, matrix_width = self._matrix.size
        if self._matrix.is_available and matrix_height <= canvas.height:
            preview_height = canvas.height - matrix_height - 1
            compact_keys = [key for key in keys if key != "confidence"]
            compact_columns = self._build_columns(compact_keys, canvas.width)
            compact_x = matrix_width + COLUMN_GAP
            if matrix_width <= preview_area.width and preview_height >= _MIN_PREVIEW_HEIGHT:
                self._draw_matrix(preview_area.get_region(0, preview_height + 1))
                preview_area = preview_area.get_region(0, 0, height=preview_height)
            elif (
                self._has_only_errors
                and compact_x + get_table_width(compact_columns) < canvas.width
            ):
                self._draw_matrix(canvas.get_region(0, 0, matrix_width))
                keys = compact_keys
                columns = compact_columns
                preview_area = canvas.get_region(compact_x, 0, height=(canvas.height + 1) // 2)
                table_area = canvas.get_region(compact_x, preview_area.height)
        self._draw_table(table_area, keys, columns)
        if (sample_index := self.selected_sample) is not None:
            name = format_sample_name(self.inspector.samples, sample_index)
            self._preview.render(preview_area, name)

    def _draw_matrix(self, canvas: Canvas) -> None:
        results = self.inspector.results
        index = self.selected_sample
        pair = None
        if index is not None and results.is_scored[index]:
            pair = int(results.samples.labels[index]), int(results.predictions[index])
        self._matrix.render(canvas, pair)

    def _draw_table(self, canvas: Canvas, keys: list[str], columns: list[Column]) -> None:
        indices = self.indices
        is_error = self.inspector.results.is_error

        def format_row(row: int) -> Row:
            sample_index = int(indices[row])
            cells = [self.format_cell(key, sample_index) for key in keys]
            cells[0] = truncate_start(cells[0], columns[0].width)
            is_marked = is_error[sample_index] and not self._has_only_errors
            return Row(cells, keys.index("prediction") if is_marked else None)

        draw_rows(canvas, columns, len(indices), format_row, self.selected_row, self._select_row)
        if not len(indices) and self.inspector.task.is_done:
            is_filtered = self.inspector.listing.is_filtered
            text = _("No sample matches.") if is_filtered else _("No image is misclassified.")
            canvas.draw_paragraph(2, text, canvas.palette.muted)


class ErrorsPage(SamplesPage):
    name = "mistakes"
    title = N_("Errors")
    _has_only_errors = True

    @property
    def is_available(self) -> bool:
        return self.inspector.predicts_classes and self.inspector.has_labels
