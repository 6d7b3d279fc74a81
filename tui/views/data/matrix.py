"""The Confusion matrix page: a cursor on the matrix, beside the most confused pairs."""

from collections.abc import Callable
from typing import Any

from convscope.engine.core.arrays import Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _, ngettext
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.views.data.inspector import Inspector, SampleListing
from convscope.tui.views.data.matrix_layout import ConfusionMatrix
from convscope.tui.views.data.page import COLUMN_GAP, Column, DataPage, Preview, Row, draw_rows
from convscope.tui.views.shared.frame import Area, Frame
from convscope.tui.views.shared.view_state import ViewState, serialize_coordinates

_MIN_LIST_WIDTH = 29
_MAX_NAME_WIDTH = 24
_MEASURED_PAIR_COUNT = 100
_MIN_IMAGE_ROWS = 6
_MAX_IMAGE_ROWS = 14
_MAX_IMAGE_COUNT = 8


class MatrixPage(DataPage):
    name = "matrix"
    title = N_("Confusion matrix")
    accept_hint = N_("list the samples")

    def __init__(
        self, inspector: Inspector, list_samples: Callable[[int | None, int | None], None]
    ) -> None:
        super().__init__(inspector)
        self._list_samples = list_samples
        self._matrix = ConfusionMatrix(inspector)
        self._pair: Pair | None = None  # None selects the most confused pair
        self._confused_pairs_cache = SingleEntryCache[list[Pair]]()
        self._indices_cache = SingleEntryCache[list[int]]()
        self._previews = [Preview() for _slot in range(_MAX_IMAGE_COUNT)]
        self._previewed_samples: list[int] = []

    @property
    def is_available(self) -> bool:
        return self._matrix.is_available

    @property
    def _confused_pairs(self) -> list[Pair]:
        """The (label, prediction) pairs off the diagonal, most frequent first."""
        return self._confused_pairs_cache.get(
            self.inspector.results_version,
            lambda: [pair for pair in self.inspector.pair_counts if pair[0] != pair[1]],
        )

    @property
    def _selected_pair(self) -> Pair:
        classes = self._matrix.classes
        if self._pair and all(map(classes.__contains__, self._pair)):
            return self._pair
        return next(iter(self._confused_pairs), (classes[0], classes[0]))

    def _select_pair(self, pair: Pair) -> None:
        self._pair = pair

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        classes = self._matrix.classes
        label, prediction = (
            classes[min(max(classes.index(class_index) + delta, 0), len(classes) - 1)]
            for class_index, delta in zip(
                self._selected_pair, (row_delta, column_delta), strict=True
            )
        )
        self._pair = label, prediction

    def step(self, step: int) -> None:
        if pairs := self._confused_pairs:
            pair = self._selected_pair
            self._pair = pairs[(pairs.index(pair) + step) % len(pairs) if pair in pairs else 0]

    def accept(self) -> None:
        self._list_samples(*self._selected_pair)

    def get_view_state(self) -> dict[str, Any]:
        return {"pair": serialize_coordinates(self._pair)}

    def restore_view_state(self, state: ViewState) -> None:
        self._pair = state.get_coordinates("pair")

    def get_hints(self) -> list[tuple[str, str]]:
        return [("]", _("next pair"))]

    def get_status(self) -> str:
        label, prediction = self._selected_pair
        names = self.inspector.class_names
        count = self.inspector.pair_counts.get((label, prediction), 0)
        parts = [
            ngettext("{count:,} sample", "{count:,} samples", count).format(count=count),
            _("label: {label}").format(label=names[label]),
            _("prediction: {prediction}").format(prediction=names[prediction]),
        ]
        return " · ".join(parts)

    def _get_image_rows(self, area: Area) -> int:
        """Return the height of the selected entry's images, or 0 if the matrix leaves no room."""
        rows = min(area.height - self._matrix.size[0] - 1, _MAX_IMAGE_ROWS)
        return rows if rows >= _MIN_IMAGE_ROWS else 0

    def _list_selected_samples(self) -> list[int]:
        label, prediction = self._selected_pair
        listing = SampleListing(label=label, prediction=prediction)
        return list(self.inspector.list_samples(listing)[:_MAX_IMAGE_COUNT].tolist())

    def update(self, frame: Frame) -> None:
        image_rows = self._get_image_rows(frame)
        key = self.inspector.results_version, self._selected_pair
        indices = self._indices_cache.get(key, self._list_selected_samples)
        self._previewed_samples = indices[: frame.width // (2 * image_rows)] if image_rows else []
        for preview, sample_index in zip(self._previews, self._previewed_samples, strict=False):
            preview.update(frame, self.inspector.samples, sample_index)

    def render(self, canvas: Canvas) -> None:
        if image_rows := self._get_image_rows(canvas):
            pair_rows = min(len(self._confused_pairs) + 2, canvas.height - image_rows - 1)
            top = max(self._matrix.size[0], pair_rows) + 1
            for slot, sample_index in enumerate(self._previewed_samples):
                area = canvas.get_region(slot * 2 * image_rows, top, 2 * image_rows - 1, image_rows)
                self._previews[slot].render(area, self.inspector.samples.get_name(sample_index))
            canvas = canvas.get_region(0, 0, height=top - 1)
        pairs = self._confused_pairs
        list_width = max(canvas.width // 3, _MIN_LIST_WIDTH) if pairs else 0
        matrix_area = canvas.get_region(0, 0, max(canvas.width - list_width - 1, canvas.width // 2))
        used_width = self._matrix.render(matrix_area, self._selected_pair, self._select_pair)
        if pairs:
            self._draw_pairs(canvas.get_region(used_width + COLUMN_GAP + 1, 0), pairs)

    def _draw_pairs(self, canvas: Canvas, pairs: list[Pair]) -> None:
        names = self.inspector.class_names
        counts = self.inspector.pair_counts
        count_width = max(get_text_width(_("count")), len(str(counts[pairs[0]])))
        max_width = min((canvas.width - 1 - count_width) // 2 - COLUMN_GAP, _MAX_NAME_WIDTH)
        if max_width < 2:
            return
        name_width = max(
            get_text_width(names[index]) for pair in pairs[:_MEASURED_PAIR_COUNT] for index in pair
        )
        columns = [
            Column(title, min(max(name_width, get_text_width(title)), max_width))
            for title in (_("label"), _("prediction"))
        ]
        columns.append(Column(_("count"), count_width, is_numeric=True))

        def format_row(row: int) -> Row:
            return Row([*(names[index] for index in pairs[row]), str(counts[pairs[row]])])

        pair = self._selected_pair
        canvas.draw_line(0, _("Most confused"), canvas.palette.muted)
        draw_rows(
            canvas.get_region(0, 1),
            columns,
            len(pairs),
            format_row,
            pairs.index(pair) if pair in counts and pair[0] != pair[1] else None,
            lambda row: self._select_pair(pairs[row]),
        )
