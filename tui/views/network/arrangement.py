"""Where each layer's feature maps go: side by side, as a mosaic, or beside an outline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from convscope.engine.core.arrays import as_3d
from convscope.tui.rendering.canvas import get_text_width
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.rendering.zoom import NumericGrids
from convscope.tui.views.network import layout
from convscope.tui.views.network.layout import COLUMN_GAP, MapColumn, OutputSpec
from convscope.tui.views.network.maps import HEADING_ROWS
from convscope.tui.views.network.outline import OutlineRow, get_outline_width
from convscope.tui.views.network.tensors import LayerOutputs
from convscope.tui.views.shared.prediction_bars import measure_prediction_width
from convscope.tui.views.shared.stages import split_into_stages

ARROW_WIDTH = 3  # the fewest columns between two titles
_MAX_UNGROUPED_LAYERS = 3
_MAX_REQUIRED_TITLE_WIDTH = 12  # longer names are elided rather than widening a column
_MAX_EXTRA_GAP = 6
_MAX_EXTRA_PREDICTION_WIDTH = 20


class CellRectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class PlacedColumn(NamedTuple):
    layer_index: int  # the displayed layer
    group: Sequence[int]  # the layers that share the column
    tiling: MapColumn
    area: CellRectangle  # including the heading


@dataclass
class Arrangement:
    columns: list[PlacedColumn] = field(default_factory=list)
    prediction_area: CellRectangle | None = None
    tab_stops: list[int] = field(default_factory=list)  # the last layer of each column or row
    first_column: int = 1  # the scroll offset: the column that follows the input's
    hidden_indices: list[int] = field(default_factory=list)  # the layers scrolled out of view
    outline_rows: Sequence[OutlineRow] = ()
    outline_width: int = 0


@dataclass
class Arranger:
    """Lays out `tensors` in an area of `width` by `height`, with the cursor on `current_index`."""

    tensors: LayerOutputs
    current_index: int
    width: int
    height: int
    has_color: bool
    numeric_grids: NumericGrids

    def __post_init__(self) -> None:
        self._scene = scene = self.tensors.scene
        self._last_index = len(scene.layers)
        self._row_count = max(self.height - HEADING_ROWS, 1)
        self._prediction_width = (
            measure_prediction_width(scene, self.width) + COLUMN_GAP if scene.output_names else 0
        )
        self._size_key = type(self.tensors).__name__, scene.network.shapes, self.width, self.height

    def _get_output_spec(self, layer_index: int) -> OutputSpec:
        """Return a layer's shape and digit count. An RGB input is one tile."""
        values = self.tensors[layer_index]
        is_photo = not layer_index and self.has_color and self.tensors.input_colors is not None
        shape = (1, *as_3d(values.shape)[1:]) if is_photo else values.shape
        return shape, get_value_range(values).digit_count

    def _measure_title(self, layer_indices: Sequence[int]) -> int:
        """Return the column width that fits the layers' names and the arrow after them."""
        names = (self._scene.network.layer_names[n] for n in layer_indices)
        return get_text_width(" ".join(names)) + ARROW_WIDTH - COLUMN_GAP

    def _place_prediction(self, x: int) -> CellRectangle:
        return CellRectangle(
            x, 0, self._prediction_width + _MAX_EXTRA_PREDICTION_WIDTH, self.height
        )

    def _fit_numeric_columns(self, count: int, available_width: int) -> list[MapColumn] | None:
        """Return a column of numbers for each of the first `count` layer indices, if possible.

        Layers that have shown numbers keep them, and scroll.
        """
        if count > 2 * _MAX_UNGROUPED_LAYERS + 2:
            return None
        arrays = (self.tensors[n] for n in range(count))
        outputs = tuple((array.shape, get_value_range(array).digit_count) for array in arrays)
        columns = layout.fit_numeric_columns(outputs, self._row_count, available_width)
        if columns is not None and self.tensors.is_ready(count - 1):
            self.numeric_grids.add(self._size_key)
        if columns is None and self._size_key in self.numeric_grids:
            return layout.tile_with_numbers(outputs, self._row_count - 1)
        return columns

    def _fit_pixel_columns(
        self, groups: Sequence[Sequence[int]], available_width: int
    ) -> list[MapColumn]:
        """Size each column by its group's last layer, so that it is stable as the cursor moves."""
        outputs = tuple(self._get_output_spec(group[-1]) for group in groups)
        min_widths = tuple(
            min(self._measure_title(sorted({group[0], group[-1]})), _MAX_REQUIRED_TITLE_WIDTH)
            for group in groups
        )
        columns = layout.fit_pixel_columns(outputs, min_widths, self._row_count, available_width)
        if layout.get_total_width(columns) <= available_width or self._row_count == 1:
            return columns
        # The list of hidden layers needs a row.
        return layout.fit_pixel_columns(outputs, min_widths, self._row_count - 1, available_width)

    def _group_by_stage(self, count: int) -> list[Sequence[int]]:
        """Group the first `count` layer indices by stage, with the input alone."""
        stages = split_into_stages(self._scene.network)
        groups = ([n for n in stage if n < count] for stage in stages)
        return [[0], *filter(None, groups)]

    def arrange_side_by_side(self, first_column: int) -> Arrangement:
        """Place the layers in columns that scroll from `first_column`, and pin the prediction."""
        available_width = self.width - self._prediction_width
        count = self._last_index if self._prediction_width else self._last_index + 1
        groups: list[Sequence[int]] = [[n] for n in range(count)]
        tilings = self._fit_numeric_columns(count, available_width)
        if tilings is None:
            groups = self._group_by_stage(count) if count > _MAX_UNGROUPED_LAYERS + 1 else groups
            tilings = self._fit_pixel_columns(groups, available_width)
        result = Arrangement(tab_stops=[group[-1] for group in groups], first_column=first_column)
        widths = [tiling.width + COLUMN_GAP for tiling in tilings]
        titled_widths = [
            max(width, self._measure_title(group) + COLUMN_GAP)
            for width, group in zip(widths, groups, strict=True)
        ]
        if sum(titled_widths) - COLUMN_GAP <= available_width:
            widths = titled_widths
        slots = list(range(len(groups)))
        row_count = self._row_count
        if layout.get_total_width(tilings) > available_width:
            current_slot = next((n for n in slots if self.current_index in groups[n]), slots[-1])
            slots = layout.list_visible_columns(widths, first_column, current_slot, available_width)
            result.first_column = slots[-1] - len(slots) + 2
            row_count = max(row_count - 1, 1)
        spare_width = max(available_width - sum(widths[slot] for slot in slots), 0)
        extra_gap = min(spare_width // len(slots), _MAX_EXTRA_GAP)
        x = 0
        for slot in slots:
            group = groups[slot]
            layer_index = self.current_index if self.current_index in group else group[-1]
            tiling = tilings[slot]
            if layer_index != group[-1]:
                output = self._get_output_spec(layer_index)
                tiling = layout.build_matching_column(tiling, output, row_count)
            width = min(widths[slot] + extra_gap - 1, available_width + COLUMN_GAP - 1 - x)
            area = CellRectangle(x, 0, min(width, self.width - x), HEADING_ROWS + row_count)
            result.columns.append(PlacedColumn(layer_index, group, tiling, area))
            x += widths[slot] + extra_gap
        if self._prediction_width:
            result.tab_stops.append(self._last_index)
            result.prediction_area = self._place_prediction(min(x, available_width + COLUMN_GAP))
        result.hidden_indices = [
            n for slot, group in enumerate(groups) if slot not in slots for n in group
        ]
        return result

    def _place_mosaic(self, layer_index: int, area: CellRectangle) -> PlacedColumn:
        tiling = layout.fit_channel_mosaic(
            self._get_output_spec(layer_index), max(area.height - HEADING_ROWS, 1), area.width
        )
        return PlacedColumn(layer_index, [layer_index], tiling, area)

    def _place_input(self, x: int, max_width: int, height: int) -> PlacedColumn:
        column = self._place_mosaic(0, CellRectangle(x, 0, max_width, height))
        return column._replace(area=column.area._replace(width=column.tiling.width + 1))

    def arrange_mosaic(self, left: int = 0) -> Arrangement:
        """Place the input, and the channels of the cursor's layer or else the last, from `left`."""
        right = left + self.width
        layer_index = self.current_index or self._last_index
        if self._prediction_width and layer_index == self._last_index:
            max_width = min(self.width - self._prediction_width, 60)
            source = self._place_input(left, max_width, self.height)
            x = left + source.tiling.width + COLUMN_GAP
            return Arrangement([source], self._place_prediction(x))
        max_width = min(self.width // (3 if self.current_index else 2), 40)
        source = self._place_input(left, max_width, self.height)
        x = left + source.tiling.width + COLUMN_GAP
        mosaic = self._place_mosaic(layer_index, CellRectangle(x, 0, right - x, self.height))
        key = layer_index, max_width, self._size_key
        shows_numbers = source.tiling.zoom.shows_numbers and mosaic.tiling.zoom.shows_numbers
        if shows_numbers and self.tensors.is_ready(layer_index):
            self.numeric_grids.add(key)
        if not shows_numbers and key in self.numeric_grids:
            # The numbers have become too long to fit side by side: put the input above.
            y = max(self.height // 2, HEADING_ROWS + 1)
            source = self._place_input(left, self.width, y)
            area = CellRectangle(left, y, self.width, self.height - y)
            mosaic = self._place_mosaic(layer_index, area)
        return Arrangement([source, mosaic], self._place_prediction_below(source))

    def _place_prediction_below(self, source: PlacedColumn) -> CellRectangle | None:
        tiling = source.tiling
        tile_height = tiling.zoom.get_extent(tiling.layout.grid_shape, tiling.digit_count)[0]
        y = HEADING_ROWS + tile_height * tiling.row_count + 1
        area = source.area._replace(y=y, height=source.area.height - y)
        is_wide_enough = tiling.width + COLUMN_GAP >= self._prediction_width - 6
        return area if self._prediction_width and is_wide_enough and area.height >= 4 else None

    def arrange_with_outline(self, rows: Sequence[OutlineRow]) -> Arrangement:
        outline_width = get_outline_width(self._scene.network, rows, self.width)
        left = outline_width + COLUMN_GAP
        return replace(
            replace(self, width=max(self.width - left, 1)).arrange_mosaic(left),
            tab_stops=[row.layer_indices[-1] for row in rows if row.layer_indices],
            outline_rows=rows,
            outline_width=outline_width,
        )
