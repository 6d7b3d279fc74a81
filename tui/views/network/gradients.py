"""The backward pass in the Network view: the loss, the chart of norms and the status line."""

from collections.abc import Callable

from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import ElementIndex, as_chw
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.graph.gradient_notation import GradientNotation
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.graph.naming import INPUT_VARIABLE
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.views.network.tensors import LayerGradients
from convscope.tui.views.shared.norm_chart import draw_norm_chart

_MIN_MAP_ROWS = 7
_MIN_HEIGHT_FOR_TALL_CHART = 36
_CHART_HEIGHT = 9  # two decades to a row, the title, and two rows below the bars
_TALL_CHART_HEIGHT = 14  # one decade to a row


def get_chart_height(available_height: int, shows_maps: bool) -> int:
    """Return the chart's rows, which are all of `available_height` if no feature map would fit."""
    is_tall = available_height >= _MIN_HEIGHT_FOR_TALL_CHART
    height = _TALL_CHART_HEIGHT if is_tall else _CHART_HEIGHT
    return height if shows_maps and available_height - height >= _MIN_MAP_ROWS else available_height


def list_weight_keys(scene: Scene, layer_index: int) -> list[GradientKey]:
    """Return the key of the layer's weight gradient, or no key if it has no trainable weight."""
    has_weight = layer_index and "weight" in scene.layer(layer_index).parameter_names
    return [GradientKey(layer_index, "weight")] if has_weight else []


def format_gradient_name(scene: Scene, layer_index: int) -> str:
    return f"dL/d{scene.network.layer_names[layer_index] if layer_index else INPUT_VARIABLE}"


def describe_gradient_element(
    gradients: LayerGradients, layer_index: int, element_index: ElementIndex
) -> str:
    """Return the element's address, and its value once it is computed."""
    gradient = gradients[layer_index]
    name = format_gradient_name(gradients.scene, layer_index)
    address = format_address(name, element_index[: gradient.ndim])
    if not gradients.is_ready(layer_index):
        return address
    return f"{address} {format_equals(float(as_chw(gradient)[element_index]))}"


def describe_objective(scene: Scene) -> str:
    """Return L as an expression, with its value. The scene's output must be computed."""
    notation = GradientNotation(scene.backward_pass.objective, layer_index=0)
    return f"{notation.format_objective()} {format_equals(scene.loss)}"


def draw_gradient_norms(
    canvas: Canvas, gradients: LayerGradients, layer_index: int, on_click: Callable[[int], object]
) -> None:
    """Draw the chart under a title with the norms of layer `layer_index`."""
    scene = gradients.scene
    palette = canvas.palette
    title_width = canvas.draw_line(0, _("Gradient norm, log scale"), palette.strong)
    if GradientKey(0) not in gradients.norms:
        return
    names = {GradientKey(layer_index): format_gradient_name(scene, layer_index)}
    names |= dict.fromkeys(list_weight_keys(scene, layer_index), "dL/dW")
    summary = "   ".join(
        f"{name}: {format_number(gradients.norms[key])}"
        for key, name in names.items()
        if key in gradients.norms
    )
    x = max(canvas.width - get_text_width(summary), title_width + 2)
    canvas.get_region(x, 0).draw_line(0, summary)
    norms = {n: gradients.norms[GradientKey(n)] for n in gradients.comparable_indices}
    draw_norm_chart(canvas.get_region(0, 1), scene.network, norms, layer_index, on_click)
