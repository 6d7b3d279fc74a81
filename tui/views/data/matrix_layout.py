"""Draws a confusion matrix of any size, which scrolls to the selected entry."""

from collections.abc import Callable
from functools import partial

import numpy as np

from convscope.engine.core.arrays import Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import _
from convscope.engine.core.paging import get_centered_range
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.views.data.inspector import Inspector

_HEADER_ROWS = 2
_MAX_NAME_WIDTH = 14
_MAX_COMPLETE_CLASS_COUNT = 20  # with more, classes that do not occur are omitted
_MIN_SHADE = 0.2
_DIAGONAL_SHADE = 0.25
_MIN_ERROR_SCALE = 4  # so that a single error is never drawn at full intensity


class ConfusionMatrix:
    """Rows are labels, and columns are predictions. The diagonal is brown, and errors are blue."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._classes_cache = SingleEntryCache[list[int]]()
        self._name_width_cache = SingleEntryCache[int]()

    @property
    def is_available(self) -> bool:
        inspector = self._inspector
        has_indices = inspector.has_labels and not inspector.samples.has_target_table
        return inspector.predicts_classes and has_indices

    @property
    def classes(self) -> list[int]:
        """The class index of each row and column."""
        inspector = self._inspector

        def list_classes() -> list[int]:
            if len(inspector.class_names) <= _MAX_COMPLETE_CLASS_COUNT:
                return list(range(len(inspector.class_names)))
            results = inspector.results
            labels = results.samples.labels[results.is_labeled]
            return list(np.union1d(labels, results.predictions[results.is_scored]).tolist())

        return self._classes_cache.get(inspector.results_version, list_classes)

    @property
    def _name_width(self) -> int:
        names = self._inspector.class_names
        return self._name_width_cache.get(
            (self.classes, names), lambda: max(get_text_width(names[n]) for n in self.classes)
        )

    @property
    def _count_width(self) -> int:
        return max(len(str(next(iter(self._inspector.pair_counts.values()), 0))), 2)

    def _get_widths(self, canvas_width: int) -> tuple[int, int, int]:
        """Return the widths of the row headers' class index and name, and of a cell.

        Columns are headed by names if those fit. Otherwise rows and columns have class indices.
        """
        name_width = min(max(self._name_width, 2), _MAX_NAME_WIDTH)
        named_cell_width = max(name_width, self._count_width) + 1
        fits_names = name_width + 1 + named_cell_width * len(self.classes) <= canvas_width
        if fits_names or self._name_width <= self._count_width:
            return 0, name_width, named_cell_width
        index_width = len(str(self.classes[-1]))
        return index_width + 1, name_width, max(index_width, self._count_width) + 1

    @property
    def size(self) -> Pair:
        """The smallest (rows, columns) that show every entry, or zeros if there is no matrix."""
        if not self.is_available:
            return 0, 0
        index_width, name_width, cell_width = self._get_widths(0)
        width = index_width + name_width + 1 + cell_width * len(self.classes)
        return _HEADER_ROWS + len(self.classes), max(width, get_text_width(self._caption))

    @property
    def _caption(self) -> str:
        return _("Rows: label. Columns: prediction.")

    def render(
        self,
        canvas: Canvas,
        selected_pair: Pair | None,
        on_select: Callable[[Pair], object] | None = None,
    ) -> int:
        """Draw the entries around `selected_pair`, (label, prediction). Return the width used."""
        palette = canvas.palette
        names = self._inspector.class_names
        classes = self.classes
        index_width, name_width, cell_width = self._get_widths(canvas.width)
        left = index_width + name_width + 1
        row, column = map(classes.index, selected_pair) if selected_pair else (0, 0)
        column_count = max((canvas.width - left) // cell_width, 1)
        is_clipped = len(classes) > min(column_count, canvas.height - _HEADER_ROWS)
        row_count = max(canvas.height - _HEADER_ROWS - is_clipped, 1)
        labels = [classes[n] for n in get_centered_range(row, row_count, len(classes))]
        predictions = [classes[n] for n in get_centered_range(column, column_count, len(classes))]
        selected_label, selected_prediction = selected_pair or (None, None)
        caption_width = canvas.draw_line(0, self._caption, palette.muted)
        for offset, prediction in enumerate(predictions):
            header = truncate_text(
                str(prediction) if index_width else names[prediction], cell_width - 1
            )
            x = left + (offset + 1) * cell_width - get_text_width(header)
            style = palette.key if prediction == selected_prediction else palette.muted
            canvas.draw_text(x, 1, header, style)
        styles = self._get_styles(canvas, labels, predictions)
        counts = self._inspector.pair_counts
        for row_offset, label in enumerate(labels):
            y = _HEADER_ROWS + row_offset
            header = f"{label:>{index_width - 1}} " if index_width else ""
            header += truncate_text(names[label], name_width)
            canvas.draw_text(
                0, y, header, palette.key if label == selected_label else palette.muted
            )
            for offset, prediction in enumerate(predictions):
                pair = label, prediction
                style = styles[row_offset][offset] if pair in counts else palette.border
                x = left + offset * cell_width
                text = str(counts.get(pair, "·")).rjust(cell_width)
                canvas.draw_text(x, y, text, palette.cursor if pair == selected_pair else style)
                if on_select:
                    canvas.get_region(x, y, cell_width, 1).on_click(partial(on_select, pair))
        if is_clipped:
            note = _("… {rows} rows and {columns} columns of {count:,}").format(
                rows=len(labels), columns=len(predictions), count=len(classes)
            )
            caption_width = max(
                canvas.draw_line(_HEADER_ROWS + len(labels), note, palette.muted), caption_width
            )
        return max(left + len(predictions) * cell_width, caption_width)

    def _get_styles(
        self, canvas: Canvas, labels: list[int], predictions: list[int]
    ) -> list[list[int]]:
        """The diagonal has one color. Errors are shaded by count, and the rarest not at all."""
        palette = canvas.palette
        counts = self._inspector.pair_counts
        max_error = next((count for pair, count in counts.items() if pair[0] != pair[1]), 0)
        values = np.array([[counts.get((n, m), 0) for m in predictions] for n in labels])
        is_diagonal = np.equal.outer(labels, predictions)
        shades = np.where(is_diagonal, _DIAGONAL_SHADE, -values / max(max_error, _MIN_ERROR_SCALE))
        styles = palette.map_values(shades * abs(shades), ColorScale(1))
        return list(np.where(abs(shades) < _MIN_SHADE, palette.text, styles).tolist())
