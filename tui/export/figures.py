"""Render a view without the app's header and footer, cropped to its content."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import ElementIndex, Pair
from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.graph.lazy_backward import GradientElement
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import SPACE, Canvas, CanvasMetadata
from convscope.tui.rendering.colors import Palette
from convscope.tui.rendering.screen_parts import CHROME_PARTS
from convscope.tui.rendering.style import BACKGROUND_MASK, COVERED_BY_BITMAP
from convscope.tui.state.editor import SceneEditor
from convscope.tui.state.notices import Notices
from convscope.tui.views import load_view_class
from convscope.tui.views.layer.view import LayerView
from convscope.tui.views.shared.cursor import Cursor
from convscope.tui.views.shared.data_selection import DataSelection
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.gradients import move_to_gradient
from convscope.tui.views.shared.view import MenuPanel, View, ViewContext

MAX_FRAMES = 40  # per grid in the sweep


class Selection(NamedTuple):
    """Where a figure's cursor is. With `gradient`, the figure shows the backward pass."""

    layer_index: int | None = None
    element_index: ElementIndex = (0, 0, 0)
    gradient: GradientElement | None = None


def _create_view(
    scene: Scene,
    view_name: str,
    selection: Selection,
) -> View:
    layer_index, element_index, gradient = selection
    if layer_index is None and not scene.network.is_too_large:
        # so that the cursor starts on an active element
        Task(scene.outputs.compute_incrementally(len(scene.layers))).wait()
    cursor = Cursor(scene, should_seek_peak=layer_index is None)
    notices = Notices()
    if layer_index is not None:
        cursor.go_to_layer(layer_index, element_index)
    elif view_name == "Layer":
        cursor.go_to_layer(1)
    if gradient:
        move_to_gradient(cursor, gradient)
        cursor.is_placed = True
    editor = SceneEditor(scene, notices)
    view = load_view_class(view_name)(ViewContext(editor, notices, cursor, DataSelection(editor)))
    view.sync()
    if layer_index is not None and not gradient and cursor.pane.layer_index != layer_index:
        message = _("the {view} view cannot put its cursor on layer {position}. Choose another.")
        raise ConvscopeError(message.format(view=_(view_name), position=layer_index))
    return view


def _render_view(view: View, canvas: Canvas) -> None:
    """Draw `view`. If chrome is hidden, an empty menu replaces its explanatory text."""
    menu = None if canvas.is_part_visible("chrome") else MenuPanel(0, lambda canvas: None)
    view.update(Frame().fit_to(canvas, menu.row_count if menu else None))
    view.render(canvas, menu)


def make_view_renderer(view: View) -> Callable[[Canvas], object]:
    """Return a function that completes the view's background work, then draws it."""

    def draw(canvas: Canvas) -> None:
        view.update(Frame().fit_to(canvas))
        while view.tick_interval == 0:
            check_cancellation(0)
            view.tick()
        _render_view(view, canvas)

    return draw


def make_scene_renderer(
    scene: Scene,
    view_name: str,
    selection: Selection,
) -> Callable[[Canvas], object]:
    """Return a function that draws `scene` in a new view, with the cursor on the given element."""
    return make_view_renderer(_create_view(scene, view_name, selection))


def render_to_canvas(
    draw: Callable[[Canvas], object], size: Pair, palette: Palette, hidden_parts: Collection[str]
) -> Canvas:
    """Return a canvas of `size` (rows, columns), plus a one-cell margin, filled by `draw`."""
    canvas = Canvas.create_blank(size[1] + 2, size[0] + 2, palette)
    canvas.metadata.hidden_parts = {
        *hidden_parts,
        *(CHROME_PARTS if "chrome" in hidden_parts else ()),
    }
    draw(canvas.get_region(1, 1, size[1], size[0]))
    canvas.clear_split_wide_characters()
    return canvas


def iter_sweep_frames(
    scene: Scene,
    selection: Selection,
    size: Pair,
    palette: Palette,
    hidden_parts: Collection[str],
) -> Iterator[Canvas]:
    """Yield the frames of the Layer view's playback."""
    view = _create_view(scene, "Layer", selection)
    assert isinstance(view, LayerView)
    view.playback.step(1)
    while view.playback.is_sweeping:
        check_cancellation(0)
        yield render_to_canvas(partial(_render_view, view), size, palette, hidden_parts)
        view.playback.step(-(-view.playback.get_step_count(view.cursor.pane) // MAX_FRAMES))


def crop_frames(*frames: Canvas) -> list[Canvas]:
    """Crop all `frames` alike: drop empty columns on the right, and collapse empty rows to one."""
    background = frames[0].palette.text & BACKGROUND_MASK
    is_used = np.any(
        [
            (frame.chars != SPACE)
            | (frame.styles & (BACKGROUND_MASK | COVERED_BY_BITMAP) != background)
            for frame in frames
        ],
        axis=0,
    )
    rows = [
        0,
        *(
            y
            for y, (is_previous_used, is_row_used) in enumerate(pairwise(is_used.any(axis=1)), 1)
            if is_previous_used or is_row_used
        ),
    ]
    width = int(np.flatnonzero(is_used.any(axis=0)).max(initial=0)) + 2
    figures = []
    for frame in frames:
        bitmaps = [bitmap._replace(y=rows.index(bitmap.y)) for bitmap in frame.metadata.bitmaps]
        chars = frame.chars[rows, :width]
        styles = frame.styles[rows, :width]
        figures.append(Canvas(chars, styles, frame.palette, CanvasMetadata(bitmaps=bitmaps)))
    return figures
