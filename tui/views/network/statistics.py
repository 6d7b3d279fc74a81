"""The table of each layer's minimum, maximum, mean, standard deviation and share of zeros."""

from collections.abc import Callable

from convscope.engine.analysis.activation_statistics import (
    ActivationStatistics,
    measure_activations,
)
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import _, cache_per_language
from convscope.engine.core.number_format import format_number
from convscope.engine.core.tasks import Task
from convscope.engine.graph.network import Network
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text
from convscope.tui.rendering.table import align_columns, draw_table
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view import MenuPanel

_NUMBER_WIDTH = 7  # fixed, so that the columns do not move as the rows fill in


def _format_cells(row: ActivationStatistics | None) -> list[str]:
    if row is None:
        return ["…"] * len(ActivationStatistics._fields)
    percentage = f"{row.zero_fraction:.0%}"
    if 0 < row.zero_fraction < 1:
        percentage = {"0%": "<1%", "100%": ">99%"}.get(percentage, percentage)
    return [*map(format_number, (row.minimum, row.maximum, row.mean, row.std)), percentage]


@cache_per_language(1)
def _format_table(
    network: Network, rows: tuple[ActivationStatistics, ...], width: int
) -> list[str]:
    """`rows` has the layers that are computed so far, from the input on."""
    headings = (_("min"), _("max"), _("mean"), _("std"))
    table = [
        [
            "#",
            _("name"),
            _("output"),
            *(text.rjust(_NUMBER_WIDTH) for text in headings),
            _("zeros"),
        ]
    ]
    for index, name in enumerate(network.layer_names):
        cells = _format_cells(rows[index] if index < len(rows) else None)
        table.append([str(index), name, format_shape(network.shapes[index]), *cells])
    is_too_wide = get_text_width(align_columns(table, 2)[0]) > width
    return align_columns(table, 2, width, spacing=1 if is_too_wide else 2)


class StatisticsTable:
    """Its rows fill in, from the input on, while the layers are computed."""

    def __init__(self) -> None:
        self._cache = SingleEntryCache[tuple[Task[None], list[ActivationStatistics]]]()
        self._lines: list[str] = []

    def update(self, scene: Scene, frame: Frame) -> None:
        def start_measuring() -> tuple[Task[None], list[ActivationStatistics]]:
            rows: list[ActivationStatistics] = []
            return Task(measure_activations(scene, rows)), rows

        task, rows = self._cache.get(scene, start_measuring)
        frame.run(task)
        self._lines = _format_table(scene.network, tuple(rows), frame.width)

    def clear(self) -> None:
        self._cache.clear()

    def draw(
        self,
        canvas: Canvas,
        layer_index: int,
        menu: MenuPanel | None,
        on_click: Callable[[int], object],
    ) -> None:
        """Draw the table with `layer_index` selected. `on_click` receives a layer index."""
        note = _("Statistics of each layer's output on this input. std is the standard deviation.")
        panel_rows = menu.row_count if menu else len(wrap_text(note, canvas.width))
        height = min(max(canvas.height - panel_rows - 1, 2), len(self._lines))
        area = canvas.get_region(0, 0, height=height)
        draw_table(area, self._lines, layer_index, lambda index: on_click(max(index, 1)))
        if menu:
            menu.draw_over(canvas, height + 1)
        else:
            canvas.draw_paragraph(height + 1, note, canvas.palette.muted)
