"""Draw a predicted mask over its image, and the legend of its classes."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from convscope.engine.analysis.segmentation import BACKGROUND, NO_CLASS, PredictedMask, Rectangle
from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_percentage
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, get_text_width, truncate_text
from convscope.tui.rendering.colors import XTERM_RGB, ColorScale
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import PlacedGrid, TitledGrid, build_grid
from convscope.tui.rendering.heatmap import draw_heatmap
from convscope.tui.rendering.marks import LINKED, Region
from convscope.tui.rendering.style import ATTRIBUTE_MASK, FOREGROUND_SHIFT

# Entries of the 256-color palette, for classes from 1. None is gray, or the cursor's pink.
_CLASS_COLORS = XTERM_RGB[
    [208, 39, 226, 160, 93, 43, 118, 223, 27, 130, 159, 28, 125, 147, 142, 30, 217, 54, 157, 88]
]
_CLASS_SYMBOLS = string.digits[1:] + string.ascii_letters
_MAX_GRAY = 0.55  # of the background, so that the classes stand out
# Over a dark pixel, each channel is one palette level lower. Blending would change the hue.
_DARK_CLASS_COLORS = np.where(_CLASS_COLORS > 95, _CLASS_COLORS - 40, _CLASS_COLORS)
_DARK_THRESHOLD = 0.35
_UNCOVERED_BRIGHTNESS = 0.4
_MIN_LABELED_CELLS = 3
_MAX_NAME_WIDTH = 14
_MIN_WIDTH_WITH_INPUT = 120  # terminal columns, to show the input without its mask too
_LEGEND_EXTRA_WIDTH = len(" a >100%") + 1


@dataclass(frozen=True, eq=False)
class MaskOverlay:
    """A scene's predicted mask, and the grid that shows it over the input."""

    scene: Scene
    mask: PredictedMask
    grid: Grid

    @classmethod
    def build(cls, scene: Scene, mask: PredictedMask) -> MaskOverlay:
        return cls(scene, mask, _build_mask_grid(scene.input, mask))

    def with_marks(self, marks: Sequence[tuple[int, Region]]) -> MaskOverlay:
        return replace(self, grid=replace(self.grid, marks=marks))


def outline_region(region: Rectangle | None, size: Pair) -> list[tuple[int, Region]]:
    """Return a mark for the border pixels of `region`, in an image of `size`."""
    if region is None:
        return []
    top, left, bottom, right = region
    is_border = np.zeros(size, bool)
    is_border[top:bottom, left:right] = True
    is_border[top + 1 : bottom - 1, left + 1 : right - 1] = False
    return [(LINKED, is_border)]


def draw_segmentation(
    canvas: Canvas,
    overlay: MaskOverlay,
    heatmap: TitledGrid,
    selected_index: int,
    on_select: Callable[[int], object] | None = None,
) -> Pair:
    """Draw the mask, `heatmap` and the legend, after the input if there is room.

    `on_select` receives a class that is clicked. Returns the (rows, columns) used.
    """
    names = overlay.scene.class_names
    legend_width = _measure_legend_width(names, overlay.mask)
    grids = [TitledGrid(_("Predicted mask"), overlay.grid, False, heatmap.on_mouse)]
    if canvas.width >= _MIN_WIDTH_WITH_INPUT or overlay.mask.image_size[0] == 1:
        image = build_grid(overlay.scene.input, is_image=True, marks=heatmap.grid.marks)
        grids.insert(0, TitledGrid(_("Input"), image, False, heatmap.on_mouse))
    area = canvas.get_region(0, 0, canvas.width - legend_width)
    row = draw_heatmap(area, grids, heatmap._replace(allows_numbers=False))
    _label_classes(area, row.grids[-2], overlay.mask)
    legend = canvas.get_region(min(row.width, area.width), 0, legend_width)
    legend_rows = _draw_legend(legend, names, overlay.mask, selected_index, on_select)
    return max(row.height, legend_rows), min(row.width, area.width) + legend_width


def get_class_symbol(class_index: int) -> str:
    """Return the character that stands for a class, where its color is not enough."""
    if class_index <= BACKGROUND:
        return "." if class_index == BACKGROUND else " "
    return _CLASS_SYMBOLS[(class_index - 1) % len(_CLASS_SYMBOLS)]


def _colorize(classes: Array, brightness: Array) -> Array:
    """Return (3, H, W) colors: the background in gray, and each class shaded by the image."""
    indices = (classes - 1) % len(_CLASS_COLORS)
    is_dark = brightness[..., None] < _DARK_THRESHOLD
    colors = np.where(is_dark, _DARK_CLASS_COLORS[indices], _CLASS_COLORS[indices]) / 255
    gray = _MAX_GRAY * brightness * np.where(classes == NO_CLASS, _UNCOVERED_BRIGHTNESS, 1)
    return np.asarray(np.where(classes > BACKGROUND, np.moveaxis(colors, -1, 0), gray))


@np.errstate(over="ignore", invalid="ignore")
def _build_mask_grid(image: Array, mask: PredictedMask) -> Grid:
    """Return an (H, W) grid that shows `mask` over `image` (C, H, W). Its values are classes."""
    gray = image.mean(axis=0)
    brightness = np.nan_to_num((gray - gray.min()) / (np.ptp(gray) or 1))
    classes = mask.pixel_classes
    scale = ColorScale(mask.class_count - 1, "gray")
    digit_count = len(str(mask.class_count - 1))
    return Grid(
        classes.clip(0).astype(float), scale, digit_count, rgb=_colorize(classes, brightness)
    )


def _label_classes(canvas: Canvas, placed: PlacedGrid, mask: PredictedMask) -> None:
    """Write each class's symbol on the drawn mask: once, or without color in every cell."""
    zoom = placed.zoom
    if zoom.shows_numbers or zoom.is_waveform:
        return
    height, width = zoom.get_extent(mask.image_size, 1)
    area = canvas.get_region(placed.x, 1, min(width - 1, placed.available_width), height)
    rows = (2 * np.arange(area.height) + 1) / zoom.height * zoom.downsample_factor
    columns = (np.arange(area.width) + 0.5) / zoom.width * zoom.downsample_factor
    row_indices = rows.astype(int).clip(max=mask.image_size[0] - 1)
    column_indices = columns.astype(int).clip(max=mask.image_size[1] - 1)
    cell_classes = mask.pixel_classes[np.ix_(row_indices, column_indices)]
    palette = canvas.palette
    if not palette.has_color:
        symbols = [ord(get_class_symbol(n)) for n in range(NO_CLASS, mask.class_count)]
        is_marked = area.styles & ATTRIBUTE_MASK > 0
        area.chars[...] = np.where(is_marked, ord("#"), np.array(symbols)[cell_classes + 1])
        return
    for class_index, (y, x) in _find_centers(cell_classes.tobytes(), cell_classes.shape).items():
        style = _get_class_style(canvas, class_index)
        if not _has_cursor(area, (y, x)):
            area.draw_text(x, y, get_class_symbol(class_index), style)


def _has_cursor(canvas: Canvas, cell: Pair) -> bool:
    palette = canvas.palette
    style = int(canvas.styles[cell])
    colors = palette.get_background_rgb(np.array([style, style >> FOREGROUND_SHIFT]))
    return palette.get_background_rgb(palette.cursor) in colors


@lru_cache(maxsize=4)
def _find_centers(class_bytes: bytes, shape: Pair) -> dict[int, Pair]:
    """Return the innermost cell of each class that is large enough for a label, by erosion."""
    classes = np.frombuffer(class_bytes, int).reshape(shape)
    centers = {}
    for class_index in np.unique(classes[classes > BACKGROUND]).tolist():
        interior = eroded = classes == class_index
        if interior.sum() < _MIN_LABELED_CELLS:
            continue
        while eroded.any():
            interior = eroded
            padded = np.pad(interior, ((1, 1), (2, 2)))  # a cell is twice as high as it is wide
            eroded = interior & padded[:-2, 2:-2] & padded[2:, 2:-2]
            eroded &= padded[1:-1, :-4] & padded[1:-1, 4:]
        cells = np.argwhere(interior).tolist()
        row, column = cells[len(cells) // 2]
        centers[class_index] = row, column
    return centers


def _get_class_style(canvas: Canvas, class_index: int) -> int:
    brightness = 0.5 if class_index == BACKGROUND else 1.0
    colors = _colorize(np.full((1, 1), class_index), np.full((1, 1), brightness))
    return int(canvas.palette.map_rgb(colors).item())


def _measure_legend_width(class_names: Sequence[str], mask: PredictedMask) -> int:
    name_width = max(get_text_width(class_names[index]) for index in mask.ranking)
    return min(max(name_width, 6), _MAX_NAME_WIDTH) + _LEGEND_EXTRA_WIDTH


def _draw_legend(
    canvas: Canvas,
    class_names: Sequence[str],
    mask: PredictedMask,
    selected_index: int,
    on_select: Callable[[int], object] | None = None,
) -> int:
    """List the predicted classes with their fractions of the pixels. Return the rows used."""
    palette = canvas.palette
    canvas.draw_line(0, _("Classes, % of pixels") if canvas.width > 20 else _("% of pixels"))
    indices = list(dict.fromkeys([*mask.ranking, selected_index]))
    listed = indices
    if len(indices) >= canvas.height:
        listed = indices[: max(canvas.height - 2, 1)]
        listed[-1] = listed[-1] if selected_index in listed else selected_index
        text = _("{count} more").format(count=len(indices) - len(listed))
        canvas.draw_text(4, len(listed) + 1, text, palette.muted)
    name_width = canvas.width - _LEGEND_EXTRA_WIDTH
    for y, index in enumerate(listed, 1):
        x = canvas.draw_text(0, y, f" {get_class_symbol(index)} ", _get_class_style(canvas, index))
        if index == selected_index and not palette.has_color:
            canvas.draw_text(x, y, ">")
        style = palette.selected_mark if index == selected_index else palette.text
        canvas.draw_text(x + 1, y, truncate_text(class_names[index], name_width), style)
        canvas.draw_text(canvas.width - 4, y, f"{format_percentage(mask.fractions[index]):>4}")
        if on_select:
            canvas.get_region(0, y, height=1).on_click(partial(on_select, index))
    return min(len(indices) + 1, canvas.height)
