"""f(T(x)), T(f(x)) and their difference, above the input and a description of the result."""

from convscope.engine.analysis.equivariance import EquivarianceCheck, EquivarianceResult
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import ElementIndex
from convscope.engine.core.i18n import _
from convscope.tui.rendering.canvas import Canvas, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import Grid
from convscope.tui.rendering.grid_row import TitledGrid, draw_placed_grids, place_grids
from convscope.tui.rendering.legend import draw_legend
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.rendering.zoom import NumericGrids
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shift.descriptions import describe_equivariance
from convscope.tui.views.shift.sweep import SWEEP_RADIUS, ShiftSweep, draw_sweep


class EquivariancePanel:
    """The constructor lays out one frame, and `draw` only draws it."""

    def __init__(
        self,
        frame: Frame,
        check: EquivarianceCheck,
        element_index: ElementIndex,
        scale: ColorScale,
        input_grid: TitledGrid,
        sweep: ShiftSweep | None,
        numeric_grids: NumericGrids,
    ) -> None:
        self._check = check
        self._sweep = sweep
        layout = FlatLayout(check.original_output.shape)
        channel = layout.get_grid_index(element_index)
        name = format_address(
            check.scene.network.layer_names[check.layer_index],
            [channel] if layout.grid_count > 1 else [],
        )
        self._legend = [(f"f(x) = {name}", scale)]
        results = {
            _("f(T(x)): transform first"): check.output_of_transformed,
            _("T(f(x)): transform last") if check.is_map else "f(x)": check.transformed_output,
            _("Difference"): check.difference,
        }
        digit_count = max(get_value_range(values).digit_count for values in results.values())
        grids = [
            TitledGrid(
                title,
                Grid(
                    layout.to_grids(values)[channel],
                    scale,
                    digit_count,
                    shows_every_nonzero=values is check.difference,
                ),
            )
            for title, values in results.items()
        ]
        footer_height = max(frame.height // 3, 6)
        size = frame.height - footer_height - 1, frame.width
        self._results = place_grids(grids, size, fill_width=True, numeric_grids=numeric_grids)
        has_margin = frame.height - self._results.height - footer_height > 2
        self._footer_y = self._results.height + 1 + has_margin
        size = frame.height - self._footer_y, frame.width // 3
        self._input = place_grids([input_grid], size, numeric_grids=numeric_grids)

    def draw(self, canvas: Canvas) -> None:
        draw_placed_grids(canvas, self._results)
        draw_legend(canvas.get_region(0, self._results.height, height=1), self._legend)
        footer = canvas.get_region(0, self._footer_y)
        draw_placed_grids(footer, self._input)
        sweep_width = 0
        if self._sweep:
            sweep_width = min(canvas.width // 3, 4 * footer.height + 6)
            draw_sweep(footer.get_region(canvas.width - sweep_width, 0), self._sweep, self._check)
        text_width = canvas.width - sweep_width - self._input.width - 1
        self._draw_description(footer.get_region(self._input.width, 0, text_width))

    def _draw_description(self, canvas: Canvas) -> None:
        check = self._check
        headline, evidence = describe_equivariance(check)
        y = canvas.draw_paragraph(0, headline, canvas.palette.strong)
        y = canvas.draw_paragraph(y, evidence)
        has_changed = check.result is not EquivarianceResult.INPUT_UNCHANGED
        if has_changed and canvas.is_part_visible("change"):
            change = _("The output changed by {change:.1%}.").format(change=check.invariance_error)
            if y + len(wrap_text(change, canvas.width)) <= canvas.height:
                y = canvas.draw_paragraph(y, change)
        caption = _("Right: every shift up to {radius} pixels. The center is no shift.")
        caption = caption.format(radius=SWEEP_RADIUS)
        if self._sweep and y + len(wrap_text(caption, canvas.width)) < canvas.height:
            canvas.draw_paragraph(y + 1, caption, canvas.palette.muted)
