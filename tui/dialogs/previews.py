"""Previews for picker items."""

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas

_MAX_PREVIEW_PARAMETERS = 2_000_000  # larger networks take too long to initialize


def draw_scene_preview(scene: Scene, canvas: Canvas) -> None:
    """Draw the notation, the input and, for a small network, the first layer's output."""
    from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row

    canvas.draw_line(0, scene.network.display_text, canvas.palette.strong)
    title = f"{_('Input')} {format_shape(scene.input.shape)}"
    grids = [TitledGrid(title, build_grid(scene.input, is_image=True))]
    if not scene.network.is_too_large and scene.network.parameter_count < _MAX_PREVIEW_PARAMETERS:
        grids.append(TitledGrid(_(scene.layers[0].title), build_grid(scene.outputs[1])))
    draw_grid_row(canvas.get_region(0, 2), grids)
