"""Fills the Layer view's tiles with values, colors, highlights and titles."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.colors import CHANNEL_COLORMAPS, ColorScale
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.marks import ALL_HIDDEN, CHANGED, CURSOR, HIDDEN, Region
from convscope.tui.rendering.scales import get_input_colors
from convscope.tui.state.change_highlights import ChangeHighlights
from convscope.tui.views.layer.diff_explanation import DiffExplanation
from convscope.tui.views.layer.gradient_explanation import GradientExplanation
from convscope.tui.views.layer.highlights import Highlights, get_unused_marks
from convscope.tui.views.layer.layout import get_scroll_offset
from convscope.tui.views.layer.painter import TileContent
from convscope.tui.views.layer.playback import Playback
from convscope.tui.views.layer.tiles import (
    GridTile,
    LayoutCache,
    Title,
    Viewport,
    get_stack,
    stacks_filters,
)
from convscope.tui.views.layer.titles import (
    get_rgb_index,
    has_color_input,
    list_gradient_titles,
    list_tile_titles,
)
from convscope.tui.views.shared.cursor import SCALAR_KINDS, VALUES, Cursor, Pane
from convscope.tui.views.shared.explanation import ArithmeticPanel
from convscope.tui.views.shared.gradients import get_gradient_key


@dataclass(frozen=True)
class TileSource(ABC):
    """Builds the contents of one frame's tiles. A subclass supplies the values."""

    cursor: Cursor
    changes: ChangeHighlights
    highlights: Highlights
    playback: Playback | None  # with None, the tiles show neither the sweep nor the cursor
    typed_text: str
    # Of stacked kernels, these are highlighted besides the cursor's.
    highlighted_filters: Container[int] = field(default=(), kw_only=True)

    @abstractmethod
    def _build_grid(self, tile: GridTile, filter_index: int, grid_index: int) -> Grid:
        """Return the tile's numbers and colors, and marks for the elements that have none."""

    @abstractmethod
    def _list_titles(self, tile: GridTile, filter_index: int) -> list[Title]: ...

    def _get_name(self, pane: Pane) -> str:
        """Return the part of the pane's titles that `LayoutCache`'s key does not determine."""
        return ""

    @abstractmethod
    def _get_change_mask(self, pane: Pane) -> Array | None:
        """Return where the last edit changed the pane's whole array, if that is known."""

    def build(self, tiles: Iterable[GridTile], viewport: Viewport) -> list[TileContent]:
        """Return what each tile shows, and scroll `viewport` so that the cursor is visible."""
        cache = viewport.get_layout_cache(self.cursor)
        return [self._build_tile(tile, viewport, cache) for tile in tiles]

    def _build_tile(self, tile: GridTile, viewport: Viewport, cache: LayoutCache) -> TileContent:
        cursor = self.cursor
        pane = tile.pane
        current_index = get_stack(cursor, pane)[1]
        if tile.is_composite:
            tile = tile._replace(stack_index=current_index)
        is_current = tile.stack_index == current_index
        filter_index = cursor.element_indices[cursor.stage.start][0]
        grid_index = tile.stack_index
        if stacks_filters(cursor, pane):
            filter_index = tile.stack_index
            grid_index = 0
        has_cursor = is_current and pane == cursor.pane and self.playback is not None
        grid = self._build_grid(tile, filter_index, grid_index)
        marks = [*grid.marks, *self._list_marks(tile, filter_index, grid_index, is_current)]
        if has_cursor:
            marks.append((CURSOR, cursor.layout.to_coordinates(cursor.element_index)))
        title_key = tile, self._get_name(pane)
        if title_key not in cache.titles:
            cache.titles[title_key] = self._list_titles(tile, filter_index)
        return TileContent(
            tile,
            cache.titles[title_key],
            replace(grid, marks=marks, typed_text=self.typed_text),
            self._scroll(tile, grid, viewport),
            cursor.layouts[pane],
            filter_index,
            grid_index,
            has_cursor,
            # A weight is connected to every pixel, which would tint the whole image.
            has_optional_marks=pane.kind == VALUES
            and not tile.zoom.shows_numbers
            and cursor.pane.kind != VALUES
            and not cursor.is_backward,
        )

    def _scroll(self, tile: GridTile, grid: Grid, viewport: Viewport) -> Pair:
        """Return the (row, column) of the tile's top left element."""
        capacity = tile.zoom.get_capacity(tile.height - 1, tile.width, grid.digit_count)
        if tile.pane.kind in SCALAR_KINDS or min(map(operator.sub, capacity, grid.shape)) >= 0:
            return 0, 0
        cursor = self.cursor
        coordinates = cursor.layouts[tile.pane].to_coordinates(cursor.get_element_index(tile.pane))
        old_origin = viewport.origins.get(tile.pane, (0, 0))
        top, left = map(get_scroll_offset, old_origin, coordinates, capacity, grid.shape)
        viewport.origins[tile.pane] = top, left
        return top, left

    def _list_marks(
        self, tile: GridTile, filter_index: int, grid_index: int, is_current: bool
    ) -> list[tuple[int, Region]]:
        cursor = self.cursor
        pane = tile.pane
        layout = cursor.layouts[pane]
        # A shared parameter's gradient has a term for every pixel.
        would_tint_image = (
            cursor.is_backward and cursor.pane.kind != VALUES and not tile.zoom.shows_numbers
        )
        marks = self.playback.get_hidden_marks(pane) if self.playback else []
        if layout.window:
            marks += get_unused_marks(layout.window)
        if (changes := self._get_change_mask(pane)) is not None:
            masks = layout.to_grids(cursor.slice_for_pane(pane, changes, filter_index), False)
            marks.append((CHANGED, masks[grid_index]))
        if (
            is_current
            or not stacks_filters(cursor, pane)
            or filter_index in self.highlighted_filters
        ):
            marks += [
                (mark, layout.get_block_region(block, grid_index))
                for mark, block in self.highlights.get(pane, ())
                if not (would_tint_image and len(block.rows) * len(block.columns) > 1)
            ]
        return marks


@dataclass(frozen=True)
class ValueTiles(TileSource):
    """The forward pass: the inputs, the weights and the outputs."""

    explanation: ArithmeticPanel

    def _build_grid(self, tile: GridTile, filter_index: int, grid_index: int) -> Grid:
        cursor = self.cursor
        pane = tile.pane
        style = self.explanation.number_styles[pane]
        array = cursor.slice_for_pane(pane, cursor.get_display_array(pane), filter_index)
        grid = Grid(
            cursor.layouts[pane].to_grids(array)[grid_index],
            self.explanation.get_feature_map_scale(pane, grid_index)
            if pane.kind == VALUES
            else style.scale,
            style.digit_count,
            [*cursor.layouts[pane].padding_marks, *([] if cursor.is_ready(pane) else [ALL_HIDDEN])],
        )
        return self._apply_input_colors(grid, tile) if pane == Pane(0) else grid

    def _list_titles(self, tile: GridTile, filter_index: int) -> list[Title]:
        return list_tile_titles(self.cursor, tile)

    def _get_change_mask(self, pane: Pane) -> Array | None:
        return self.changes.get_mask(*pane)

    def _apply_input_colors(self, grid: Grid, tile: GridTile) -> Grid:
        """Color `grid` as the RGB image before preprocessing, or as one of its channels."""
        cursor = self.cursor
        image = get_input_colors(cursor.scene)
        if image is None or not has_color_input(cursor):
            return grid
        rgb = cursor.layouts[tile.pane].to_grids(image, 0)
        if tile.is_composite:
            return replace(grid, rgb=rgb)
        rgb_index = get_rgb_index(cursor, tile.stack_index)
        return replace(
            grid, color_values=rgb[rgb_index], scale=ColorScale(1, CHANNEL_COLORMAPS[rgb_index])
        )


@dataclass(frozen=True)
class DiffTiles(ValueTiles):
    """A comparison: A - B, or B, for each of those. An input that both share is shown as it is."""

    comparison: DiffExplanation

    def _build_grid(self, tile: GridTile, filter_index: int, grid_index: int) -> Grid:
        pane = tile.pane
        if self.comparison.shows_own_values(pane):
            return super()._build_grid(tile, filter_index, grid_index)
        layout = self.cursor.layouts[pane]
        style = self.comparison.number_styles[pane]
        array = self.comparison.get_array(pane, filter_index)
        # The padding is that of A's layer, which B's need not have.
        marks = [(HIDDEN, region) for _mark, region in layout.padding_marks]
        values = np.zeros(layout.shape) if array is None else array
        return Grid(
            layout.to_grids(values, 0 if layout.window else None)[grid_index],
            style.scale,
            style.digit_count,
            [ALL_HIDDEN] if array is None else marks,
        )

    def _get_name(self, pane: Pane) -> str:
        return "" if self.comparison.shows_own_values(pane) else self.comparison.diff.mode

    def _list_titles(self, tile: GridTile, filter_index: int) -> list[Title]:
        titles = super()._list_titles(tile, filter_index)
        mode = self._get_name(tile.pane)
        if not mode or tile.pane.kind in SCALAR_KINDS:
            return titles
        return [*((f"{mode}: {name}", subtitle) for name, subtitle in titles), (mode, "")]

    def _get_change_mask(self, pane: Pane) -> Array | None:
        return super()._get_change_mask(pane) if self.comparison.shows_own_values(pane) else None


@dataclass(frozen=True)
class GradientTiles(TileSource):
    """The backward pass: the gradient of L for each of those."""

    explanation: GradientExplanation

    def _build_grid(self, tile: GridTile, filter_index: int, grid_index: int) -> Grid:
        pane = tile.pane
        layout = self.cursor.layouts[pane]
        style = self.explanation.number_styles[pane]
        gradient = self.explanation.get_display_array(pane)
        array = self.cursor.slice_for_pane(pane, gradient, filter_index)
        # Padding is not a variable, so it has no gradient.
        marks = [(HIDDEN, region) for _mark, region in layout.padding_marks]
        return Grid(
            layout.to_grids(array, 0 if layout.window else None)[grid_index],
            style.scale,
            style.digit_count,
            marks if self.explanation.is_ready(pane) else [ALL_HIDDEN],
        )

    def _get_name(self, pane: Pane) -> str:
        return self.explanation.titles[pane]

    def _list_titles(self, tile: GridTile, filter_index: int) -> list[Title]:
        return list_gradient_titles(self.cursor, tile, filter_index, self._get_name(tile.pane))

    def _get_change_mask(self, pane: Pane) -> Array | None:
        scene = self.cursor.scene
        key = get_gradient_key(pane)
        for previous in self.changes.scenes:
            is_comparable = previous is not scene and previous.network == scene.network
            if is_comparable and key in previous.backward_pass and key in scene.backward_pass:
                return np.asarray(previous.backward_pass[key] != scene.backward_pass[key])
        return None
