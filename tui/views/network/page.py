"""One frame of the Network view: the feature maps, and the rows below them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, Span, get_text_width
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.legend import draw_legend
from convscope.tui.views.network.differences import draw_cause, draw_errors
from convscope.tui.views.network.gradients import describe_objective, get_chart_height
from convscope.tui.views.network.painter import NetworkPainter
from convscope.tui.views.shared.cursor import VALUES, Pane
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.prediction_bars import format_loss_calculation
from convscope.tui.views.shared.view import MenuPanel

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

_CAUSE_ROWS = 2
_MIN_HEIGHT_FOR_ARITHMETIC = 38  # rows
_ARITHMETIC_ROWS = 6


@dataclass
class NetworkPage:
    """From top to bottom: the feature maps, the legend, the loss, and a panel or the menu."""

    map_rows: int  # 0 if the panel has the whole view
    panel_rows: int
    loss_text: str
    painter: NetworkPainter | None = None
    legend: tuple[str, ColorScale] | None = None
    mark_legend: list[Span] = field(default_factory=list)
    finding_count: Span | None = None
    draw_panel: Callable[[Canvas], object] | None = None

    def draw(self, canvas: Canvas, menu: MenuPanel | None) -> None:
        y = 0
        if self.painter:
            self.painter.draw(canvas.get_region(0, 0, height=self.map_rows))
            self._draw_legend(canvas.get_region(0, self.map_rows, height=1))
            y = self.map_rows + 1
        canvas.draw_line(y, self.loss_text, canvas.palette.key)
        if self.draw_panel and self.panel_rows:
            self.draw_panel(canvas.get_region(0, canvas.height - self.panel_rows))
        if menu:
            menu.draw_over(canvas)

    def _draw_legend(self, line: Canvas) -> None:
        if self.legend:
            draw_legend(line, [self.legend])
        if self.finding_count:
            text, style = self.finding_count
            line.draw_text(line.width - get_text_width(text) - 1, 0, text, style)


def _format_loss(frame: Frame, scene: Scene, is_backward: bool) -> str:
    """Return the line about the loss: "" if there is none, and a space while it is pending."""
    has_target = scene.valid_target is not None
    if not frame.is_part_visible("loss") or not (has_target or is_backward):
        return ""
    if not scene.has_output(len(scene.layers)):
        return " "
    return format_loss_calculation(scene, frame.width) if has_target else describe_objective(scene)


def create_forward_page(frame: Frame, scene: Scene, pane: Pane) -> NetworkPage:
    """Divide the rows between the feature maps and the arithmetic at the cursor, on `pane`."""
    loss_text = _format_loss(frame, scene, is_backward=False)
    available_rows = frame.height - 1 - bool(loss_text)
    if frame.menu_rows is not None:
        return NetworkPage(available_rows - frame.menu_rows, 0, loss_text)
    if not frame.is_part_visible("arithmetic"):
        has_spare_row = not (loss_text or frame.is_part_visible("legend"))
        return NetworkPage(available_rows + has_spare_row, 0, loss_text)
    if frame.height >= _MIN_HEIGHT_FOR_ARITHMETIC or (pane.kind != VALUES and frame.height > 18):
        return NetworkPage(available_rows - _ARITHMETIC_ROWS, _ARITHMETIC_ROWS, loss_text)
    return NetworkPage(available_rows - 1, 1 if pane.layer_index else 0, loss_text)


def create_backward_page(frame: Frame, scene: Scene) -> NetworkPage:
    return _create_chart_page(frame, _format_loss(frame, scene, is_backward=True))


def create_diff_page(
    frame: Frame,
    diff: LiveDiff,
    layer_index: int,
    has_outline: bool,
    on_click: Callable[[int], object],
) -> NetworkPage:
    """Divide the rows between the feature maps, the result, and the chart or the layer's cause."""
    result_text = diff.describe_result()
    cause = diff.describe_layer(layer_index)
    is_short = frame.height < _MIN_HEIGHT_FOR_ARITHMETIC
    if has_outline and is_short and not frame.menu_rows:  # the outline has the errors too
        page = NetworkPage(frame.height - 2 - _CAUSE_ROWS, _CAUSE_ROWS, result_text)
        page.draw_panel = partial(draw_cause, text=cause)
        return page
    can_fit_cause = get_text_width(f"{result_text} {cause}") <= frame.width
    page = _create_chart_page(frame, f"{result_text} {cause}" if can_fit_cause else result_text)
    page.draw_panel = partial(draw_errors, diff=diff, layer_index=layer_index, on_click=on_click)
    return page


def _create_chart_page(frame: Frame, loss_text: str) -> NetworkPage:
    """Divide the rows between the feature maps and a chart, which a menu replaces."""
    available_rows = frame.height - bool(loss_text)
    if frame.menu_rows:
        return NetworkPage(available_rows - frame.menu_rows - 1, 0, loss_text)
    chart_rows = get_chart_height(available_rows, frame.is_part_visible("maps"))
    return NetworkPage(max(available_rows - chart_rows - 1, 0), chart_rows, loss_text)
