"""The layout of the Field view's pages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, Span
from convscope.tui.rendering.grid_row import TitledGrid, draw_grid_row
from convscope.tui.rendering.marks import HIDDEN, UNUSED
from convscope.tui.views.field import panels
from convscope.tui.views.field.panels import CroppedReceptiveField, GrowthCurve
from convscope.tui.views.shared.reports import describe_receptive_field
from convscope.tui.views.shared.view import MenuPanel

_MIN_CHART_HEIGHT = 6  # rows
_MIN_HEIGHT_FOR_GRIDS_ABOVE_CHARTS = 26
_MAX_NUMERIC_SIZE = 10  # the most input rows or columns displayed as numbers


class FieldPage(IntEnum):
    """The values are stored in files, as `detail`."""

    GRIDS_AND_CHARTS = 0  # for a stored view that names no page; the charts need spare rows
    LAYERS = 1
    CHARTS = 2
    COUNTS = 3
    GRIDS = 4


CHART_PAGES = (FieldPage.GRIDS_AND_CHARTS, FieldPage.CHARTS)


class PinnedField(NamedTuple):
    grid: TitledGrid
    growth: GrowthCurve
    width: int


def _replace_hole_mark(titled_grid: TitledGrid, hole_mark: int) -> TitledGrid:
    grid = titled_grid.grid
    marks = [(hole_mark if mark == UNUSED else mark, region) for mark, region in grid.marks]
    return titled_grid._replace(grid=replace(grid, marks=marks))


@dataclass(frozen=True, eq=False)
class FieldPainter:
    """Draws one frame of the Field view."""

    scene: Scene
    layer_index: int
    page: FieldPage
    receptive_field: CroppedReceptiveField
    gradient_magnitude: Array | None  # (H, W); None until the first sample is measured
    measurement_note: str
    has_failed: bool  # whether `measurement_note` is an error
    growth: GrowthCurve
    pinned: PinnedField | None
    on_layer_click: Callable[[int], object]

    @property
    def _is_small(self) -> bool:
        return max(self.scene.network.input_shape[1:]) <= _MAX_NUMERIC_SIZE

    def draw(self, canvas: Canvas, top: int, menu: MenuPanel | None) -> None:
        """Draw the page from row `top`."""
        network = self.scene.network
        headline = describe_receptive_field(self.receptive_field.field, network, self.layer_index)
        canvas.draw_line(top, headline, canvas.palette.strong)
        body = canvas.get_region(0, top + (2 if canvas.height > 30 else 1))
        if self.page is FieldPage.COUNTS and not menu:
            panels.draw_path_counts(body, self.receptive_field)
            return
        notes = self._list_notes(canvas)
        footer_height = menu.row_count if menu else self._get_footer_height(body)
        grid_area = body.get_region(0, 0, height=body.height - footer_height - len(notes))
        used_height = used_width = 0
        if grid_area.height > 1:
            used_height, used_width = draw_grid_row(
                grid_area, self._build_grids(canvas), match_zoom=self._is_small and not self.pinned
            )
        if grid_area.height > used_height + 1:
            used_height += 1
        for y, note in enumerate(notes, used_height):
            body.draw_line(y, *note)
        has_margin = body.height - used_height - max(footer_height, _MIN_CHART_HEIGHT) > 3
        footer = body.get_region(0, used_height + len(notes) + has_margin)
        if menu:
            menu.draw_over(canvas, canvas.height - footer.height)
        elif not notes:  # The image is the only grid, so the table fits beside it.
            panels.draw_compact_layer_table(
                body.get_region(used_width + 1, 0), network, self.layer_index, self.on_layer_click
            )
        elif self.page is FieldPage.LAYERS:
            self._draw_layer_table(footer)
        elif footer_height:
            self._draw_charts(footer)

    def _build_grids(self, canvas: Canvas) -> list[TitledGrid]:
        receptive_field = self.receptive_field
        input_grid = receptive_field.build_input_grid(self.scene.input)
        path_grid = receptive_field.path_count_grid
        if canvas.palette.has_fill_colors:  # filled holes would join the lattice into a solid block
            path_grid = _replace_hole_mark(path_grid, 0)
            input_grid = input_grid if self._is_small else _replace_hole_mark(input_grid, HIDDEN)
        grids = [input_grid, path_grid] if canvas.is_part_visible("paths") else [input_grid]
        if canvas.is_part_visible("effective") and self.gradient_magnitude is not None:
            size = panels.format_effective_size(self.gradient_magnitude)
            title = _("Effective {size}, % of max").format(size=size)
            grids.append(receptive_field.build_effective_grid(title, self.gradient_magnitude))
        return [*grids, self.pinned.grid] if self.pinned else grids

    def _list_notes(self, canvas: Canvas) -> list[Span]:
        palette = canvas.palette
        notes = {
            "paths": (self.receptive_field.format_middle_row_counts(), palette.muted),
            "effective": (
                self.measurement_note,
                palette.error if self.has_failed else palette.muted,
            ),
        }
        return [note for part, note in notes.items() if canvas.is_part_visible(part)]

    def _get_footer_height(self, canvas: Canvas) -> int:
        """Return the rows reserved below the grids for the table or the charts."""
        height = canvas.height
        if self.page is FieldPage.LAYERS:
            return max(height // 3, min(len(self.scene.layers) + 2, 5))
        if self.page not in CHART_PAGES or not canvas.is_part_visible("effective"):
            return 0
        if self.page is FieldPage.CHARTS:
            return height // 2 if height >= _MIN_HEIGHT_FOR_GRIDS_ABOVE_CHARTS else height - 2
        return height // 3 if height // 3 >= _MIN_CHART_HEIGHT else 0

    def _draw_layer_table(self, canvas: Canvas) -> None:
        network = self.scene.network
        table = canvas.get_region(0, 0, height=min(canvas.height - 1, len(network.layers) + 1))
        panels.draw_layer_table(table, network, self.layer_index, self.on_layer_click)
        formula = panels.format_effective_kernel(network, self.layer_index)
        canvas.draw_line(table.height, formula, canvas.palette.muted)

    def _draw_charts(self, canvas: Canvas) -> None:
        half = canvas.width // 2
        if self.gradient_magnitude is not None:
            panels.draw_cross_section(
                canvas.get_region(0, 0, half - 2), self.receptive_field, self.gradient_magnitude
            )
        pinned_growth = self.pinned.growth if self.pinned else []
        panels.draw_growth_chart(canvas.get_region(half, 0), self.growth, pinned_growth)
