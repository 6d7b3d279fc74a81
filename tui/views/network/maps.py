"""Rendering of one layer's feature maps as tiles, under a heading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Pair, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column
from convscope.engine.core.paging import get_page_range
from convscope.engine.layers import BatchNorm
from convscope.engine.scene import Scene
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.canvas import Canvas, MouseEvent, get_text_width
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.marks import ALL_HIDDEN, CURSOR
from convscope.tui.rendering.mosaic import build_mosaic, get_tile_pitch, normalize_tiles
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.views.network.differences import LayerDifferences
from convscope.tui.views.network.layout import MapColumn
from convscope.tui.views.network.tensors import LayerGradients, LayerOutputs

HEADING_ROWS = 2


class Highlight(NamedTuple):
    """The traced or changed elements of one layer."""

    mark: int
    mask: Array  # C x H x W


@cache_per_array
def sort_channels_by_energy(maps: Array) -> list[int]:
    """Return the channel indices of C x H x W `maps`, by descending sum of squares."""
    flat = maps.reshape(len(maps), -1)
    with np.errstate(over="ignore"):
        return list(np.argsort(-np.vecdot(flat, flat), kind="stable").tolist())


@cache_per_array
def _tile_channels(
    values: Array,
    column: MapColumn,
    visible_channels: tuple[int, ...],
    is_scaled_per_map: bool = False,
) -> Array:
    is_mask = values.dtype == bool
    layout = column.layout
    tiles = layout.to_grids(values.reshape(layout.shape), False if is_mask else None)[
        list(visible_channels)
    ]
    tiles = normalize_tiles(tiles, values) if is_scaled_per_map else tiles
    if len(tiles) == 1:
        return np.asarray(tiles[0])
    gap_value = False if is_mask else np.nan
    factor = column.zoom.downsample_factor
    padding = round((column.gap - 1) * factor)  # `build_mosaic` adds the rest of the gap
    return build_mosaic(tiles, column.column_count, gap_value, factor, padding)


@cache_per_array
def _format_statistics(values: Array) -> str:
    with np.errstate(all="ignore"):
        statistics = values.mean(), values.std()
    mean, std = format_column(statistics, 5, is_grid=True)
    return _("mean {mean}, std {std}").format(mean=mean, std=std)


def _is_untrained_batch_norm(scene: Scene, layer_index: int) -> bool:
    """Return whether the layer's statistics and parameters make it the identity, up to eps."""
    if not isinstance(scene.layer(layer_index), BatchNorm):
        return False
    params = scene.params(layer_index).items()
    return all((array == (name in ("weight", "var"))).all() for name, array in params)


@dataclass(frozen=True, eq=False)
class LayerMaps:
    """One layer's column, ready to draw."""

    tensors: LayerOutputs
    layer_index: int
    sort_index: int  # the layer whose channel norms decide the order, if not all channels fit
    required_channel: int | None  # selects the page of tiles; None for the first
    column: MapColumn
    scale: ColorScale
    is_scaled_per_map: bool
    highlight: Highlight | None
    element_index: ElementIndex | None  # the cursor's index, if it is on this layer
    typed_text: str

    @cached_property
    def _layout(self) -> FlatLayout:
        """The column's layout. An RGB input was fitted as one tile, but has three channels."""
        layout = self.column.layout
        shape = self.tensors.scene.input.shape
        is_photo = not self.layer_index and layout.grid_count < shape[0]
        return replace(layout, shape=shape) if is_photo else layout

    @property
    def channel_order(self) -> Sequence[int]:
        """The channels in display order: by descending energy, unless all fit."""
        if self.column.shows_all_channels or not self.sort_index:
            return range(self._layout.grid_count)
        return sort_channels_by_energy(self.tensors[self.sort_index])

    @cached_property
    def _pitch(self) -> Pair:
        """The distance from one tile to the next, in rows and in columns of elements."""
        factor = self.column.zoom.downsample_factor
        height, width = (get_tile_pitch(size, factor) for size in self._layout.grid_shape)
        return height, width + round((self.column.gap - 1) * factor)

    def draw(
        self, canvas: Canvas, on_mouse: Callable[[int, ElementIndex, MouseEvent], object]
    ) -> None:
        layout = self._layout
        zoom = self.column.zoom
        tile_columns = self.column.column_count
        order = self.channel_order
        channel = self.required_channel
        index = 0 if channel is None else order.index(layout.get_grid_index((channel, 0, 0)))
        page = get_page_range(index, tile_columns * self.column.row_count, len(order))
        visible_channels = tuple(order[n] for n in page)
        if zoom.is_waveform:
            self._draw_waveforms(canvas, visible_channels, on_mouse)
            return

        def handle_pointer(coordinates: Pair, pointer: MouseEvent) -> object:
            clamped = (max(n, 0) for n in coordinates)  # a drag may leave the grid
            (tile_row, row), (tile_column, column) = map(divmod, clamped, self._pitch)
            tile = min(tile_row * tile_columns + tile_column, len(visible_channels) - 1)
            return on_mouse(
                self.layer_index,
                layout.to_element_index(visible_channels[tile], (row, column)),
                pointer,
            )

        in_color = not self.layer_index and canvas.palette.has_color and not zoom.shows_numbers
        grid = self._build_grid(visible_channels, self.tensors.input_colors if in_color else None)
        if self.element_index:
            tile = divmod(index - page.start, tile_columns)
            row, column = (
                n * step + offset
                for n, step, offset in zip(
                    tile, self._pitch, layout.to_coordinates(self.element_index), strict=True
                )
            )
            grid = replace(
                grid, marks=[*grid.marks, (CURSOR, (row, column))], typed_text=self.typed_text
            )
        area = canvas.get_region(self.column.label_width, 0)
        draw_grid(area, grid, zoom, on_mouse=handle_pointer)
        if self.column.label_width and canvas.is_part_visible("names"):
            self._draw_channel_labels(canvas, visible_channels, index - page.start)
        hidden_count = len(order) - len(visible_channels) if grid.rgb is None else 0
        _draw_overflow(area, zoom.get_extent(grid.shape, grid.digit_count), hidden_count)

    def _draw_waveforms(
        self,
        canvas: Canvas,
        channels: Sequence[int],
        on_mouse: Callable[[int, ElementIndex, MouseEvent], object],
    ) -> None:
        """Draw `channels` of a 1-D signal from top to bottom, each after its index."""
        column = self.column
        height = column.zoom.height // 2

        def handle_pointer(channel: int, coordinates: Pair, pointer: MouseEvent) -> object:
            element_index = self._layout.to_element_index(channel, coordinates)
            return on_mouse(self.layer_index, element_index, pointer)

        for slot, channel in enumerate(channels):
            grid = self._build_grid((channel,), None)
            style = canvas.palette.muted
            if self.element_index and self.element_index[0] == channel:
                grid = replace(grid, marks=[*grid.marks, (CURSOR, self.element_index[1:])])
                style = canvas.palette.strong
            if grid.color_values is not None:
                grid = replace(grid, values=grid.color_values)
            area = canvas.get_region(0, slot * height, column.width, height)
            if column.label_width and canvas.is_part_visible("names"):
                area.draw_text(0, (height - 1) // 2, str(channel), style)
            plot = area.get_region(column.label_width, 0)
            draw_grid(plot, grid, column.zoom, on_mouse=partial(handle_pointer, channel))
        hidden_count = self._layout.grid_count - len(channels)
        _draw_overflow(canvas, (height * len(channels), column.width), hidden_count)

    def _draw_channel_labels(
        self, canvas: Canvas, visible_channels: Sequence[int], current_tile: int
    ) -> None:
        """Draw each tile's channel index to the left of its first row."""
        palette = canvas.palette
        column = self.column
        zoom = column.zoom
        row_pitch, column_pitch = (round(n / zoom.downsample_factor) for n in self._pitch)
        for tile, channel in enumerate(visible_channels):
            tile_row, tile_column = divmod(tile, column.column_count)
            is_current = self.element_index and tile == current_tile
            canvas.draw_text(
                tile_column * column_pitch * zoom.get_cell_width(column.digit_count),
                tile_row * row_pitch * zoom.height // 2,
                str(channel).rjust(column.label_width - zoom.shows_numbers),
                palette.strong if is_current else palette.muted,
            )

    def _build_grid(self, visible_channels: tuple[int, ...], rgb: Array | None) -> Grid:
        values = self.tensors[self.layer_index]
        column = self.column._replace(layout=self._layout)
        highlight = self.highlight
        grid = Grid(
            _tile_channels(values, column, visible_channels),
            self.scale,
            column.digit_count,
            rgb=rgb,
        )
        if not self.tensors.is_ready(self.layer_index):
            return replace(grid, marks=[ALL_HIDDEN])
        if (
            self.is_scaled_per_map
            and self.scale.colormap == "signed"
            and get_value_range(values).peak > self.scale.noise_threshold
        ):
            grid = replace(
                grid,
                scale=replace(self.scale, limit=1),
                color_values=_tile_channels(values, column, visible_channels, True),
            )
        # Tinting every pixel would only hide the values.
        if highlight and (column.zoom.shows_numbers or not highlight.mask.all()):
            mask = (
                _tile_channels(highlight.mask, column, visible_channels)
                if rgb is None
                else _reduce_channel_mask(highlight.mask)
            )
            grid = replace(grid, marks=[(highlight.mark, mask)])
        return grid

    def _describe_normalization(self) -> str:
        """Return the statistics of a batch norm's input or output, and "" for any other layer."""
        scene = self.tensors.scene
        layer_index = self.layer_index
        if isinstance(self.tensors, LayerGradients) or not scene.has_output(layer_index):
            return ""
        if layer_index and _is_untrained_batch_norm(scene, layer_index):
            return _("untrained: y ≈ x")
        neighbors = (layer_index, *scene.network.readers(layer_index))
        is_normalized = any(n and isinstance(scene.layer(n), BatchNorm) for n in neighbors)
        return _format_statistics(scene.outputs[layer_index]) if is_normalized else ""

    def describe(self, available_width: int) -> str:
        """Return the shape, followed by as many details as fit. Statistics may replace it."""
        network = self.tensors.scene.network
        text = format_shape(network.shapes[self.layer_index])
        if isinstance(self.tensors, LayerDifferences):
            subtitles = self.tensors.list_subtitles(self.layer_index)
            return next((x for x in subtitles if get_text_width(x) <= available_width), text)
        layer = network.layers[self.layer_index - 1]
        has_custom_name = self.layer_index and layer.name and layer.keyword not in layer.name
        is_sorted = self.sort_index == self.layer_index > 0 and not self.column.shows_all_channels
        statistics = self._describe_normalization()
        statistics_width = get_text_width(statistics)
        if statistics and available_width - len(text) - 2 < statistics_width <= available_width:
            return statistics
        for detail in (
            statistics,
            layer.keyword if has_custom_name else "",
            _("largest norm first") if is_sorted else "",
        ):
            if detail and get_text_width(f"{text} {detail}") < available_width:
                text += f", {detail}"
        return text


def _draw_overflow(canvas: Canvas, grid_size: Pair, hidden_count: int) -> None:
    """State how many channels are hidden, or flag a grid of `grid_size` that is clipped."""
    height, width = grid_size
    if hidden_count and height < canvas.height:
        note = _("+{count} more").format(count=hidden_count)
        note = note if get_text_width(note) <= canvas.width else f"+{hidden_count}"
        canvas.draw_line(height, note, canvas.palette.muted)
    elif hidden_count or height > canvas.height or width - 1 > canvas.width:
        x = min(width, canvas.width) - 1
        canvas.draw_text(x, min(height, canvas.height) - 1, "…", canvas.palette.key)


@cache_per_array
def _reduce_channel_mask(mask: Array) -> Array:
    return np.asarray(mask.any(axis=0))
