"""The network on one line: input 1x6x6 > conv 2 k=3 > maxpool 2."""

from collections.abc import Callable, Container
from functools import lru_cache, partial

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.i18n import _
from convscope.engine.graph.network import Network
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.style import BOLD


@lru_cache(maxsize=4)
def _format_layer_names(network: Network) -> tuple[str, ...]:
    return tuple(layer.display_text for layer in network.layers)


def draw_pipeline(
    canvas: Canvas,
    network: Network,
    current_index: int,
    visible_indices: Container[int],
    on_click: Callable[[int], object],
) -> int:
    """Draw the layers, with `current_index` highlighted. Return the row count used."""
    if not canvas.is_part_visible("layers"):
        return 0
    palette = canvas.palette
    names = [f"{_('input')} {format_shape(network.input_shape)}", *_format_layer_names(network)]
    if not palette.has_color:
        names[current_index] = f"[{names[current_index]}]"
    widths = [get_text_width(name) + 3 for name in names]
    first_index = 0
    while (
        first_index < current_index
        and sum(widths[first_index : current_index + 3]) + (1 if first_index else 0) > canvas.width
    ):
        first_index += 1
    x = canvas.draw_text(0, 0, "… > " if first_index else "", palette.muted)
    for layer_index in range(first_index, len(names)):
        style = palette.text if layer_index in visible_indices else palette.muted
        canvas.get_region(x, 0, widths[layer_index] - 3, 1).on_click(partial(on_click, layer_index))
        x = canvas.draw_text(
            x, 0, names[layer_index], palette.key | BOLD if layer_index == current_index else style
        )
        x = canvas.draw_text(x, 0, " > " if layer_index < len(names) - 1 else "", palette.muted)
        if x > canvas.width:
            canvas.draw_text(canvas.width - 1, 0, "…", palette.muted)
            break
    return 1
