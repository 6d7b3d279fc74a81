"""Tiles, the rectangles in which the Layer view draws its grids, and their default arrangement."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from convscope.engine.core.arrays import Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import get_catalog
from convscope.engine.core.paging import get_page_range
from convscope.engine.layers import ChannelScale, Merge
from convscope.tui.rendering.scales import get_input_colors
from convscope.tui.rendering.zoom import ZOOM_NORMAL, NumericGrids, Zoom
from convscope.tui.views.layer.layout import GridColumn, Placement
from convscope.tui.views.layer.rows import RowLayout
from convscope.tui.views.shared.cursor import VALUES, WEIGHT, Cursor, Pane

type Title = tuple[str, str]  # a name, and a muted subtitle


@dataclass
class LayoutCache:
    """The parts of a frame that depend on no element's value."""

    titles: dict[Hashable, list[Title]] = field(default_factory=dict)
    columns: dict[Hashable, GridColumn] = field(default_factory=dict)
    tiles: SingleEntryCache[tuple[RowLayout, list[GridTile]]] = field(
        default_factory=SingleEntryCache
    )


@dataclass
class Viewport:
    """The zoom and scroll state of the grids."""

    numeric_grids: NumericGrids
    zoom: Zoom | None = None  # None is automatic
    is_maximized: bool = False  # show only the cursor's grid
    origins: dict[Pane, Pair] = field(default_factory=dict)
    drawn_zooms: dict[Pane, Zoom] = field(default_factory=dict)  # in the latest frame
    layout_cache: SingleEntryCache[LayoutCache] = field(default_factory=SingleEntryCache)

    def get_layout_cache(self, cursor: Cursor) -> LayoutCache:
        """Return the cache for the cursor's position. A move discards it."""
        scene = cursor.scene
        key = (
            scene.network,
            scene.preprocessing,
            get_input_colors(scene) is None,
            cursor.stage,
            cursor.pane,
            cursor.is_backward,
            cursor.kernel_index,
            dict(cursor.element_indices),
            get_catalog(),
        )
        return self.layout_cache.get(key, LayoutCache)


class GridTile(NamedTuple):
    """The rectangle of one grid, including its title."""

    pane: Pane
    stack_index: int  # its channel, or its filter if the pane stacks filters
    x: int
    y: int
    width: int
    height: int
    zoom: Zoom
    has_hidden_siblings: bool = False  # some of the pane's grids have no tile
    is_composite: bool = False  # it shows all channels, as a color image
    is_color_channel: bool = False  # it is titled by its color: the other two are beside it


def stacks_filters(cursor: Cursor, pane: Pane) -> bool:
    """Return whether `pane` has one grid per filter: a one-channel kernel, or a bias."""
    if pane.kind == VALUES:
        return False
    kernel = cursor.layouts[Pane(pane.layer_index, WEIGHT)]
    return kernel.grid_count == 1 and not cursor.layouts[Pane(pane.layer_index)].is_vector


def get_stack(cursor: Cursor, pane: Pane) -> tuple[int, int]:
    """Return the number of grids in a pane, and the index of the cursor's."""
    pane = Pane(pane.layer_index) if stacks_filters(cursor, pane) else pane
    layout = cursor.layouts[pane]
    return layout.grid_count, layout.get_grid_index(cursor.get_element_index(pane))


def has_grid_per_filter(cursor: Cursor, pane: Pane) -> bool:
    return pane.layer_index in cursor.stage and (
        pane.kind == VALUES or stacks_filters(cursor, pane)
    )


def place_scalars(cursor: Cursor, stack_index: int, x: int, y: int, width: int) -> list[GridTile]:
    """Return one row for the bias, and for each of a batch norm's statistics."""
    return [
        GridTile(pane, stack_index, x, row, width, 1, ZOOM_NORMAL)
        for row, pane in enumerate(cursor.scalar_panes, y)
    ]


def stack_tiles(
    cursor: Cursor, placements: Mapping[Pane, Placement], row_count: int
) -> list[GridTile]:
    """Return tiles for as many of each pane's grids as fit, one below the other."""
    is_per_filter = {
        pane: isinstance(cursor.first_layer, Merge | ChannelScale)
        or has_grid_per_filter(cursor, pane)
        for pane in placements
    }
    is_wrapped = any(placement.y for placement in placements.values())
    tiles = []
    for pane, (x, width, height, zoom, top) in placements.items():
        # Grids that belong to the same filter, or to the same input channel, line up.
        max_height = max(
            placement.height
            for other_pane, placement in placements.items()
            if is_per_filter[other_pane] == is_per_filter[pane]
        )
        gap = int(max_height * 2 + 3 <= row_count)
        pitch = max_height + 1 + gap
        count, current_index = get_stack(cursor, pane)
        visible_count = 1 if is_wrapped else max(min((row_count + gap) // pitch, count), 1)
        scalar_count = len(cursor.scalar_panes) if pane.kind == WEIGHT else 0
        for slot, index in enumerate(get_page_range(current_index, visible_count, count)):
            y = top + slot * pitch
            tile_height = max(height + 1 - scalar_count, 1)
            tiles.append(
                GridTile(pane, index, x, y, width, tile_height, zoom, visible_count < count)
            )
            if scalar_count and stacks_filters(cursor, pane):
                tiles += place_scalars(cursor, index, x, y + tile_height, width)
        if scalar_count and not stacks_filters(cursor, pane):
            tiles += place_scalars(cursor, 0, x, y + tile_height, width)
    return tiles
