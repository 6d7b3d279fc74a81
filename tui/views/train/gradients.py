"""A bar chart of each layer's gradient norm, which reveals vanishing gradients."""

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.views.shared.norm_chart import draw_norm_chart


def draw_gradient_norms(
    canvas: Canvas, scene: Scene, norms: dict[int, float], selected_layer: int
) -> None:
    """Draw `norms`, which is keyed by layer index, under a title and the selected layer's norm."""
    canvas.draw_line(0, _("Gradient norm by layer (log scale)"))
    if selected_layer in norms:
        name = scene.network.layer_names[selected_layer]
        canvas.draw_line(1, f"{name}: {format_number(norms[selected_layer])}", canvas.palette.muted)
    chart = canvas.get_region(0, 2)
    draw_norm_chart(chart, scene.network, dict(sorted(norms.items())), selected_layer)
