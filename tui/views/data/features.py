"""The Top activations page: the patches of the data set that activate each channel most."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from convscope.engine.analysis.receptive_field import compute_field_box
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, as_3d
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.paging import get_page_range
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.network import Network
from convscope.engine.training.top_activations import (
    TOP_COUNT,
    TopActivation,
    TopActivationSearch,
    crop_receptive_field,
)
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.grid_row import build_grid
from convscope.tui.rendering.marks import LINKED, RowsAndColumns
from convscope.tui.rendering.zoom import ZOOM_PIXELS, find_fitting_zoom, iter_pixel_zooms
from convscope.tui.views.data.inspector import Inspector, SceneComputation
from convscope.tui.views.data.page import DataPage, Preview, read_image
from convscope.tui.views.shared.actions import ActionResult, OpenView
from convscope.tui.views.shared.cursor import Cursor, Pane
from convscope.tui.views.shared.data_selection import (
    SampleSequence,
    format_classes,
    format_sample_name,
)
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view_state import ViewState

_LABEL_WIDTH = 12
_VALUE_WIDTH = 5
_MIN_PREVIEW_PAGE_WIDTH = 70
_MIN_SPACIOUS_HEIGHT = 30


def _build_patch_grid(
    network: Network, layer_index: int, activation: TopActivation, image: Array
) -> Grid:
    """Return the activation's patch of `image`, on the color scale of the whole image."""
    grid = build_grid(image, is_image=True)
    channels = image[:1] if grid.rgb is None else np.concatenate([image[:1], grid.rgb])
    patch = crop_receptive_field(network, layer_index, activation.element_index, channels)
    return replace(grid, values=patch[0], rgb=None if grid.rgb is None else patch[1:])


class FeaturesPage(DataPage):
    name = "features"
    title = N_("Top activations")
    accept_hint = N_("open")

    def __init__(self, inspector: Inspector, cursor: Cursor) -> None:
        super().__init__(inspector)
        self._cursor = cursor
        self._rank = 0
        self._computation = SceneComputation[TopActivationSearch]()
        self._patch_cache = SingleEntryCache[dict[TopActivation, Grid | None]]()
        self._shape_cache = SingleEntryCache[tuple[int, int]]()
        self._preview = Preview()
        self._rows: dict[
            int, dict[int, TopActivation]
        ] = {}  # the visible tiles by channel and rank
        self._zoom = ZOOM_PIXELS
        self._tile_size = (1, 1)  # in terminal rows and columns

    def _get_search(self) -> tuple[TopActivationSearch, Task[None]]:
        scene = self.inspector.scene
        subject = self._cursor.layer_index, self.inspector.samples
        create = partial(TopActivationSearch, scene, *subject)
        return self._computation.get(scene, subject, create, TopActivationSearch.search)

    @property
    def search(self) -> TopActivationSearch:
        return self._get_search()[0]

    @property
    def task(self) -> Task[None]:
        return self._get_search()[1]

    @property
    def _channel(self) -> int:
        return self._cursor.element_indices[self._cursor.layer_index][0]

    @property
    def _selected_activation(self) -> TopActivation | None:
        activations = self.search.get_top_activations(self._channel)
        return activations[min(self._rank, len(activations) - 1)] if activations else None

    def _select_tile(self, channel: int, rank: int) -> None:
        self._cursor.move_to((channel, 0, 0), Pane(self._cursor.layer_index))
        self._rank = max(min(rank, TOP_COUNT - 1, len(self.inspector.samples) - 1), 0)

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        self._select_tile(self._channel + row_delta, self._rank + column_delta)

    def step(self, step: int) -> None:
        self._cursor.go_to_layer(max(self._cursor.layer_index + step, 1))

    def build_sequence(self) -> SampleSequence | None:
        search = self.search
        activations = search.get_top_activations(self._channel)

        def go_to_element(rank: int) -> None:
            self._rank = rank
            self._cursor.sync(self.inspector.scene)
            self._cursor.go_to_layer(search.layer_index, activations[rank].element_index)

        if not activations:
            return None
        indices = np.array([activation.sample_index for activation in activations])
        position = min(self._rank, len(activations) - 1)
        class_names = self.inspector.class_names
        return SampleSequence(search.samples, class_names, indices, position, go_to_element)

    def accept(self) -> ActionResult:
        if (sequence := self.build_sequence()) is None:
            return None
        self.inspector.selection.show_sample(sequence)
        return OpenView("Layer")

    def get_view_state(self) -> dict[str, Any]:
        return {"rank": self._rank}

    def restore_view_state(self, state: ViewState) -> None:
        self._rank = state.get_int("rank", high=TOP_COUNT - 1)

    def get_hints(self) -> list[tuple[str, str]]:
        return [(_("arrows"), _("move")), ("y ]", _("layer"))]

    def get_status(self) -> str:
        activation = self._selected_activation
        if activation is None:
            return ""
        inspector = self.inspector
        network = inspector.scene.network
        layer_index = self._cursor.layer_index
        subscripts = activation.element_index[: len(network.shapes[layer_index])]
        address = format_address(network.layer_names[layer_index], subscripts)
        parts = [f"{address} ≈ {activation.value:.4g}"]
        label = inspector.samples.labels[activation.sample_index]
        if label_text := format_classes(inspector.scene.task, inspector.class_names, label):
            parts.append(_("label: {label}").format(label=label_text))
        return " · ".join([*parts, format_sample_name(inspector.samples, activation.sample_index)])

    @property
    def patch_size(self) -> tuple[int, int]:
        """The (height, width) of the central element's patch."""
        network = self.inspector.scene.network
        layer_index = self._cursor.layer_index

        def measure_patch() -> tuple[int, int]:
            _channels, height, width = as_3d(network.shapes[layer_index])
            rows, columns = compute_field_box(network, layer_index, (0, height // 2, width // 2))
            _channels, max_height, max_width = as_3d(network.input_shape)
            return min(len(rows) or 1, max_height), min(len(columns) or 1, max_width)

        return self._shape_cache.get((network, layer_index), measure_patch)

    def _get_preview_width(self, page_width: int) -> int:
        """There is no preview on a narrow screen, or if each patch is the whole image."""
        is_whole_image = self.patch_size == as_3d(self.inspector.scene.input.shape)[1:]
        return 0 if is_whole_image or page_width < _MIN_PREVIEW_PAGE_WIDTH else page_width // 5 + 1

    def update(self, frame: Frame) -> None:
        search = self.search
        tiles_width = frame.width - _LABEL_WIDTH - self._get_preview_width(frame.width) - 1
        is_spacious = frame.height > _MIN_SPACIOUS_HEIGHT
        max_rows = 12 if is_spacious else max(min(frame.height // 2 - 1, 8), 1)
        min_rows = 5 if is_spacious else 3
        size = self.patch_size
        rows = min(max(ceil(size[0] / 2), min_rows), max_rows)
        self._zoom = find_fitting_zoom(size, 1, rows, tiles_width // 3, iter_pixel_zooms())
        tile_rows, tile_columns = self._zoom.get_extent(size, 1)
        self._tile_size = tile_rows, max(tile_columns - 1, _VALUE_WIDTH)
        channel_count = self.inspector.scene.network.shapes[search.layer_index][0]
        row_count = max(frame.height // (tile_rows + 1), 1)
        column_count = max(tiles_width // (self._tile_size[1] + 1), 1)
        self._rows = {}
        for channel in get_page_range(self._channel, row_count, channel_count):
            activations = search.get_top_activations(channel)
            ranks = get_page_range(self._rank, column_count, len(activations))
            self._rows[channel] = {rank: activations[rank] for rank in ranks}
        activation = self._selected_activation
        self._preview.update(frame, search.samples, activation.sample_index if activation else None)
        frame.run(Task(self._load_patches(search)))

    def _load_patches(self, search: TopActivationSearch) -> Generator[StepProgress]:
        """Crop the visible patches that are not cached, and discard all others."""
        patches = self._patch_cache.get(search, dict)
        visible = [activation for row in self._rows.values() for activation in row.values()]
        for activation in patches.keys() - set(visible):
            del patches[activation]
        network = self.inspector.scene.network
        for activation in visible:
            if activation not in patches:
                yield StepProgress(len(patches) / len(visible))
                image = yield from read_image(search.samples, activation.sample_index)
                patches[activation] = (
                    None
                    if isinstance(image, str)
                    else _build_patch_grid(network, search.layer_index, activation, image)
                )

    def render(self, canvas: Canvas) -> None:
        palette = canvas.palette
        tile_rows, tile_columns = self._tile_size
        patches = self._patch_cache.value or {}
        selected_activation = self._selected_activation
        for slot, (channel, activations) in enumerate(self._rows.items()):
            area = canvas.get_region(0, slot * (tile_rows + 1), height=tile_rows + 1)
            style = palette.key if channel == self._channel else palette.muted
            area.draw_text(0, 0, _("channel {index}").format(index=channel), style)
            for offset, (rank, activation) in enumerate(activations.items()):
                tile = area.get_region(_LABEL_WIDTH + offset * (tile_columns + 1), 0, tile_columns)
                tile.on_click(partial(self._select_tile, channel, rank))
                if (patch := patches.get(activation)) is not None:
                    draw_grid(tile.get_region(0, 0, height=tile_rows), patch, self._zoom)
                style = palette.selection if activation == selected_activation else palette.muted
                text = format_number(activation.value, _VALUE_WIDTH).ljust(tile_columns)
                tile.draw_text(0, tile_rows, text, style)
        preview_width = self._get_preview_width(canvas.width)
        if selected_activation and preview_width:
            self._draw_preview(
                canvas.get_region(canvas.width - preview_width, 0), selected_activation
            )

    def _draw_preview(self, canvas: Canvas, activation: TopActivation) -> None:
        if (grid := self._preview.grid) is None:
            return
        network = self.inspector.scene.network
        box = compute_field_box(network, self._cursor.layer_index, activation.element_index)
        rows, columns = (
            range(max(axis.start, 0), min(axis.stop, size))
            for axis, size in zip(box, grid.shape, strict=True)
        )
        marked_grid = replace(grid, marks=[(LINKED, RowsAndColumns(rows, columns))])
        self._preview.render(canvas, _("Receptive field"), marked_grid)
