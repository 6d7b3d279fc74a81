"""The first launch's options beneath the 6x6 example: the course, the examples, and own input."""

from collections.abc import Callable
from functools import partial

from convscope.engine.core.i18n import _
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.views.switcher import ViewSwitcher

_MIN_HEIGHT = 14
_MIN_DETAILED_HEIGHT = 30  # for the view to keep its legend and formulas
_MIN_TALL_HEIGHT = 38  # for each option to have its own line and a description


class StartOptions:
    def __init__(self, switcher: ViewSwitcher) -> None:
        self._switcher = switcher
        self._initial_network = switcher.editor.scene.network
        self.is_enabled = False

    @property
    def is_visible(self) -> bool:
        switcher = self._switcher
        is_covered = bool(switcher.menu or switcher.code_panel)
        is_example = switcher.editor.scene.network == self._initial_network
        return self.is_enabled and is_example and switcher.view.title == "Layer" and not is_covered

    def get_hidden_parts(self, screen_height: int) -> tuple[str, ...]:
        """Return the parts of the view that the options replace on a short screen."""
        if not self.is_visible or screen_height >= _MIN_DETAILED_HEIGHT:
            return ()
        return ("legend", "size", "parameters")

    def draw(self, canvas: Canvas, on_key: Callable[[str], object]) -> int:
        """Draw the options at the bottom of `canvas`, if they are visible. Return their height."""
        return (
            _draw_options(canvas, on_key) if self.is_visible and canvas.height >= _MIN_HEIGHT else 0
        )


def _draw_options(canvas: Canvas, on_key: Callable[[str], object]) -> int:
    palette = canvas.palette
    options = (
        (",", _("Take the course"), _("Short lessons, from one convolution to a trained network.")),
        ("n", _("Next example"), _("Color, pooling, trained classifiers, ResNet. o lists them.")),
        ("t", _("Type your own input"), _("Enter or paste an input and a kernel.")),
    )
    is_tall = canvas.height >= _MIN_TALL_HEIGHT
    height = len(options) + 2 if is_tall else 2
    area = canvas.get_region(0, canvas.height - height, canvas.width - 1)
    area.draw_text(0, 0, "─" * area.width, palette.border)
    title_width = max(get_text_width(title) for _key, title, _description in options)
    x = 0
    for index, (key, title, description) in enumerate(options):
        width = get_text_width(title) + 4
        option = area.get_region(*((0, 1 + index) if is_tall else (x, 1)), width, 1)
        option.draw_spans(0, 0, [(f" {key} ", palette.selection), (f" {title}", palette.strong)])
        option.on_click(partial(on_key, key))
        x += width + 4
        if is_tall:
            area.get_region(title_width + 7, 1 + index).draw_line(0, description, palette.muted)
    return height
