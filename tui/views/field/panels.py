"""The grids, charts and tables of the Field view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convscope.engine.analysis.effective_receptive_field import compute_effective_size, fit_gaussian
from convscope.engine.analysis.receptive_field import ReceptiveField
from convscope.engine.analysis.summary import summarize_network
from convscope.engine.core.arrays import Array, Pair, format_shape
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact
from convscope.engine.graph.network import Network
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.chart import Series, draw_chart
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.grid import Grid, draw_grid
from convscope.tui.rendering.grid_row import TitledGrid, ZoomTarget, build_grid
from convscope.tui.rendering.marks import CURSOR, LINKED, UNUSED, Region
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.rendering.table import align_columns, draw_table
from convscope.tui.rendering.zoom import ZOOM_NARROW
from convscope.tui.views.shared.reports import abbreviate_count, format_operation, format_pair

_MAX_LISTED_COUNTS = 100


@dataclass(frozen=True, eq=False)
class CroppedReceptiveField:
    """A receptive field, cropped to the part of the image that it covers."""

    field: ReceptiveField

    @property
    def crop(self) -> tuple[slice, slice]:
        return self.field.image_slices or (slice(None), slice(None))

    @cached_property
    def center(self) -> Pair:
        """The pixel at the receptive field's center, clamped to the image."""
        row, column = (
            min(max(int(middle), 0), size - 1)
            for middle, size in zip(self.field.center, self.field.path_counts.shape, strict=True)
        )
        return row, column

    @cached_property
    def middle_row(self) -> int:
        """The row nearest the center that has a nonzero path count."""
        rows = np.flatnonzero((self.field.path_counts > 0).any(axis=1))
        return int(rows[abs(rows - self.center[0]).argmin()]) if len(rows) else self.center[0]

    def build_input_grid(self, image: Array) -> TitledGrid:
        """Return the (C, H, W) image as a grid with the receptive field highlighted."""
        highlights: list[tuple[int, Region]] = [
            (LINKED, self.field.path_counts > 0),
            (UNUSED, self.field.hole_mask),
            (CURSOR, self.center),
        ]
        grid = replace(build_grid(image, is_image=True, marks=highlights), has_essential_marks=True)
        # A crop must show at least half of the receptive field. Otherwise the whole image is more
        # informative.
        height, width = self.field.path_counts[self.crop].shape
        target = ZoomTarget(self.center, (height // 2, width // 2))
        return TitledGrid(
            _("Receptive field"), grid, zoom_target=target if self.field.hole_mask.any() else None
        )

    @cached_property
    def _zoom_target(self) -> ZoomTarget | None:
        """The center within `crop`, if the field has holes that shrinking would hide."""
        if not self.field.hole_mask.any():
            return None
        rows, columns = self.crop
        return ZoomTarget((self.center[0] - rows.start, self.center[1] - columns.start))

    @cached_property
    def path_count_grid(self) -> TitledGrid:
        """The path counts, divided by their maximum if they would overflow a float."""
        counts = self.field.path_counts[self.crop]
        peak = int(counts.max())
        values = (counts if peak < 10**300 else counts / peak).astype(float)
        highlights = [(UNUSED, self.field.hole_mask[self.crop])]
        scale = ColorScale(values.max() or 1)
        grid = Grid(
            values, scale, get_value_range(values).digit_count, highlights, shows_every_nonzero=True
        )
        title = _("Paths, max {count}") if peak < 10**300 else _("Paths / {count}")
        return TitledGrid(
            title.format(count=format_path_count(peak)), grid, zoom_target=self._zoom_target
        )

    def build_effective_grid(self, title: str, gradient_magnitude: Array) -> TitledGrid:
        """Return the (H, W) gradient magnitude as a grid, in percent of its maximum."""
        values = gradient_magnitude[self.crop]
        percent = _to_percent_of_max(values)
        grid = Grid(percent, ColorScale(100), 4 if (percent == percent.round()).all() else 5)
        return TitledGrid(title, grid, zoom_target=self._zoom_target)

    def get_cross_section(self, gradient_magnitude: Array) -> Array:
        """Return the middle row, in percent of the whole field's maximum."""
        return np.asarray(_to_percent_of_max(gradient_magnitude)[self.middle_row, self.crop[1]])

    def format_middle_row_counts(self) -> str:
        counts = self.field.path_counts[self.middle_row, self.crop[1]].tolist()
        text = " ".join(map(format_path_count, counts[:_MAX_LISTED_COUNTS]))
        if len(counts) > _MAX_LISTED_COUNTS:
            text += " …"
        return _("path counts in row {row}: {counts}").format(row=self.middle_row, counts=text)


def _to_percent_of_max(values: Array) -> Array:
    """Divide before multiplying, because `values` can be near 1e308."""
    return np.asarray(100 * (values / (values.max() or 1)))


def format_path_count(count: int) -> str:
    return str(count) if count < 10**6 else "≈" + abbreviate_count(count)


def draw_path_counts(canvas: Canvas, receptive_field: CroppedReceptiveField) -> None:
    """Draw as many path counts around the center as fit."""
    title, grid = receptive_field.path_count_grid[:2]
    capacity = ZOOM_NARROW.get_capacity(canvas.height - 1, canvas.width, grid.digit_count)
    top, left = (
        max((size - visible_size) // 2, 0)
        for size, visible_size in zip(grid.shape, capacity, strict=True)
    )
    canvas.draw_line(
        0,
        title + (" " + _("(cropped to the center)") if any(np.less(capacity, grid.shape)) else ""),
    )
    draw_grid(canvas.get_region(0, 1), grid, ZOOM_NARROW, (top, left))


def draw_cross_section(
    canvas: Canvas, receptive_field: CroppedReceptiveField, gradient_magnitude: Array
) -> None:
    section = receptive_field.get_cross_section(gradient_magnitude)
    columns = np.arange(gradient_magnitude.shape[1])[receptive_field.crop[1]]
    series = [Series("", columns, section, is_bar_chart=True)]
    if fit := fit_gaussian(section):
        name = _("Gaussian, R2 {fit:.2f}").format(fit=fit.r_squared)
        series.append(Series(name, columns, fit.curve))
    draw_chart(
        canvas,
        _("Row {row}, % of max").format(row=receptive_field.middle_row),
        series,
        _("column"),
        y_max=100,
    )


# (depth, theoretical width, effective width) per feature map
GrowthCurve = Sequence[tuple[int, int, int]]


def draw_growth_chart(canvas: Canvas, growth: GrowthCurve, pinned: GrowthCurve) -> None:
    def build_series(name: str, points: GrowthCurve, index: int) -> Series:
        return Series(
            name, [point[0] for point in points], [min(point[index], 1e300) for point in points]
        )

    series = [build_series(_("theoretical"), growth, 1), build_series(_("effective"), growth, 2)]
    series += [build_series(_("pinned"), pinned, 2)] if pinned else []
    draw_chart(canvas, _("Width"), series, _("depth"), y_min=0)


def format_effective_size(gradient_magnitude: Array) -> str:
    return format_shape(compute_effective_size(gradient_magnitude))


def draw_layer_table(
    canvas: Canvas, network: Network, layer_index: int, on_select: Callable[[int], object]
) -> None:
    table = [[_("name"), _("layer"), _("kernel"), _("jump"), _("params"), _("receptive field")]]
    table += [
        [
            network.layer_names[row.layer_index],
            format_operation(row.layer),
            format_pair(row.receptive_field.span),
            format_pair(row.receptive_field.jump),
            f"{row.parameter_count:,}",
            row.receptive_field.formula,
        ]
        for row in summarize_network(network)
    ]
    draw_table(
        canvas,
        align_columns(table, 2, canvas.width),
        layer_index - 1,
        lambda index: on_select(index + 1),
    )


def draw_compact_layer_table(
    canvas: Canvas, network: Network, layer_index: int, on_select: Callable[[int], object]
) -> None:
    """Draw a layer table that is narrow enough to fit beside the image."""
    table = [[_("name"), _("layer"), _("receptive field")]]
    table += [
        [
            network.layer_names[row.layer_index],
            format_operation(row.layer),
            format_pair(row.receptive_field.size),
        ]
        for row in summarize_network(network)
    ]
    draw_table(
        canvas, align_columns(table, 2, canvas.width), layer_index - 1, lambda n: on_select(n + 1)
    )


def format_effective_kernel(network: Network, layer_index: int) -> str:
    window = network.layers[layer_index - 1].get_window(network.get_input_shape(layer_index))
    formulas = (
        dict.fromkeys(
            f"{axis.dilation}*({axis.kernel_size} - 1) + 1 = {format_exact(axis.span)}"
            for axis in window.axes
        )
        if window
        else {}
    )
    return _("effective kernel: {formula}").format(formula="; ".join(formulas)) if formulas else ""
