"""Draw the Why view from a snapshot of its state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convscope.engine.analysis.attribution import AttributionMap
from convscope.engine.analysis.segmentation import Rectangle
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, Pair, as_3d, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_column, format_number
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row
from convscope.tui.rendering.heatmap import draw_heatmap
from convscope.tui.rendering.marks import CURSOR, LINKED
from convscope.tui.rendering.mask_overlay import MaskOverlay, draw_segmentation, outline_region
from convscope.tui.views.shared.prediction_bars import (
    describe_prediction,
    draw_prediction,
    measure_prediction_width,
)
from convscope.tui.views.why.methods import format_attribution_title

_MAX_BAR_COUNT = 10


@dataclass(frozen=True)
class AttributionSnapshot:
    """An attribution map, which may be unfinished, and what is selected in it."""

    scene: Scene
    target: int
    attribution_map: AttributionMap
    overlay: Grid
    cursor_pixel: Pair
    top_channels: Sequence[tuple[int, float]]  # (channel, contribution), for Grad-CAM
    selected_channel: int | None
    mask_overlay: MaskOverlay | None
    region: Rectangle | None  # the pixels whose logits are explained


def get_score_names(scene: Scene) -> Sequence[str]:
    """Return a name for each class, or in regression for each output."""
    return scene.class_names or scene.output_names


def _get_target_name(scene: Scene, index: int) -> str:
    if scene.task:
        return get_score_names(scene)[index]
    element_index = np.unravel_index(index, as_3d(scene.network.shapes[-1]))
    return format_address(scene.network.layer_names[-1], [int(n) for n in element_index])


def _get_bars_width(canvas: Canvas, scene: Scene) -> int:
    return measure_prediction_width(scene, canvas.width) if scene.output_names else 0


def draw_input(canvas: Canvas, scene: Scene) -> None:
    """Draw only the input, where `draw_attribution` will draw it."""
    width = (canvas.width - _get_bars_width(canvas, scene) - 3) // 2
    grid = TitledGrid(_("Input"), build_grid(scene.input, is_image=True))
    draw_grid_row(canvas.get_region(0, 0, width, canvas.height - 1), [grid])


def draw_attribution(
    canvas: Canvas,
    snapshot: AttributionSnapshot,
    on_pointer: Callable[[Pair, MouseEvent], object],
    on_select_target: Callable[[int], object],
) -> int:
    """Draw the input, the map and the prediction. Return the number of rows used."""
    scene = snapshot.scene
    marks = [(CURSOR, snapshot.cursor_pixel)]
    image = build_grid(scene.input, is_image=True, marks=marks)
    heatmap = TitledGrid(
        format_attribution_title(_get_target_name(scene, snapshot.target)),
        replace(snapshot.overlay, marks=marks),
        snapshot.attribution_map.values.shape == snapshot.overlay.shape,
        on_pointer,
    )
    if overlay := snapshot.mask_overlay:
        overlay = overlay.with_marks([*outline_region(snapshot.region, image.shape), *marks])
        return draw_segmentation(canvas, overlay, heatmap, snapshot.target, on_select_target)[0]
    bars_width = _get_bars_width(canvas, scene)
    row = draw_heatmap(
        canvas.get_region(0, 0, canvas.width - bars_width - 2),
        [TitledGrid(_("Input"), image, on_mouse=on_pointer)],
        heatmap,
    )
    if not scene.task:
        return row.height
    score_count = len(get_score_names(scene))
    bars = canvas.get_region(
        row.width + 1, 0, bars_width + 16, min(score_count, _MAX_BAR_COUNT) + 1
    )
    bars.draw_line(0, describe_prediction(scene, bars.width), canvas.palette.strong)
    highlight = LINKED, np.arange(score_count) == snapshot.target
    draw_prediction(bars.get_region(0, 1), scene, highlight, on_select_target)
    return max(row.height, bars.height)


def draw_top_channels(canvas: Canvas, snapshot: AttributionSnapshot) -> None:
    """List the channels that contribute most to the Grad-CAM element under the cursor."""
    if not snapshot.top_channels:
        return
    palette = canvas.palette
    attribution_map = snapshot.attribution_map
    heading = _("Top channels of {layer} ({size}):").format(
        layer=snapshot.scene.network.layer_names[attribution_map.layer_index],
        size=format_shape(attribution_map.values.shape),
    )
    x = canvas.draw_line(0, heading)
    contributions = format_column([value for _channel, value in snapshot.top_channels], 6)
    for (channel, _value), contribution in zip(snapshot.top_channels, contributions, strict=True):
        text = f"{channel}: {contribution}"
        if x + len(text) + 2 <= canvas.width:
            style = palette.linked if channel == snapshot.selected_channel else palette.muted
            x = canvas.draw_text(x + 2, 0, text, style)


def draw_maximization(canvas: Canvas, channel_address: str, image: Array, mean: float) -> int:
    """Draw the (C, H, W) result of activation maximization. Return the number of rows used."""
    title = _("The input that maximizes {channel}: mean activation {mean}").format(
        channel=channel_address, mean=format_number(mean)
    )
    return draw_grid_row(canvas, [TitledGrid(title, build_grid(image, is_image=True))])[0]
