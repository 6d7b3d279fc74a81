"""A comparison with a second model in the Network view: the tensors, and the chart of errors."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import _
from convscope.engine.scene import Scene
from convscope.tui.rendering.canvas import Canvas, get_text_width, wrap_text
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.scales import StableScales
from convscope.tui.views.network.tensors import LayerOutputs
from convscope.tui.views.shared.norm_chart import draw_norm_chart

if TYPE_CHECKING:
    from convscope.tui.views.shared.live_diff import LiveDiff

DIFFERENT_MARK = "!"  # before the error of a layer that itself differs


class LayerDifferences(LayerOutputs):
    """Maps a layer index of A to A - B, A or B, without computing any layer."""

    def __init__(self, scene: Scene, diff: LiveDiff) -> None:
        super().__init__(scene)
        self.diff = diff

    def is_ready(self, layer_index: int) -> bool:
        if self.diff.shows_own_output(layer_index):
            return super().is_ready(layer_index)
        return self.diff.get_displayed_output(layer_index) is not None

    def __getitem__(self, layer_index: int) -> Array:
        if self.diff.shows_own_output(layer_index):
            return super().__getitem__(layer_index)
        array = self.diff.get_displayed_output(layer_index)
        return (
            np.broadcast_to(0.0, self.scene.network.shapes[layer_index]) if array is None else array
        )

    @property
    def input_colors(self) -> Array | None:
        return super().input_colors if self.diff.shows_own_output(0) else None

    def choose_scale(self, layer_index: int, scales: StableScales) -> ColorScale:
        if self.diff.shows_own_output(layer_index):
            return super().choose_scale(layer_index, scales)
        return self.diff.choose_scale(self[layer_index], LayerOutputs(self.scene)[layer_index])

    def format_name(self, layer_index: int) -> str:
        name = super().format_name(layer_index)
        return name if self.diff.shows_own_output(layer_index) else f"{name} {self.diff.mode}"

    def select_prediction(self) -> tuple[Scene, str]:
        """Return the scene whose prediction is shown, and its name: B only in that mode."""
        scene_b = self.diff.scene_b
        has_same_outputs = len(scene_b.output_names) == len(self.scene.output_names)
        if self.diff.mode == "B" and self.diff.result and has_same_outputs:
            return scene_b, "B"
        return self.scene, "A"

    def format_error(self, layer_indices: range) -> str:
        """Return the last layer's max abs error, marked if any of `layer_indices` differs."""
        layers = [self.diff.layers[n] for n in layer_indices if n in self.diff.layers]
        if not layers:
            return ""
        layer = layers[-1]
        text = "-" if layer.max_abs_error is None else f"{layer.max_abs_error:.2g}"
        if layer.measured_at != layer.name:
            text = ""
        return f"{DIFFERENT_MARK} {text}".strip() if any(x.is_different for x in layers) else text

    def list_subtitles(self, layer_index: int) -> list[str]:
        """Return the candidate headings for a layer's feature maps, longest first."""
        layer = self.diff.layers.get(layer_index)
        mode = self.diff.mode
        if layer is None:
            return []
        if layer.measured_at != layer.name:
            return [_("compared at {layer}").format(layer=layer.measured_at), _("not in B")]
        if layer.max_abs_error is None:
            return [_("shape mismatch")]
        error = f"{layer.max_abs_error:.2g}"
        text = _("max abs error {error}").format(error=error)
        short_text = _("max {error}").format(error=error)
        return [f"{mode}, {text}", *[f"{mode}, {short_text}"] * (mode == "A-B"), str(mode)]


def draw_cause(canvas: Canvas, text: str) -> None:
    for y, line in enumerate(wrap_text(text, canvas.width)):
        canvas.draw_line(y, line, canvas.palette.muted)


def draw_errors(
    canvas: Canvas, diff: LiveDiff, layer_index: int, on_click: Callable[[int], object]
) -> None:
    """Draw a bar for each layer's error, under a title with those of layer `layer_index`."""
    palette = canvas.palette
    title_width = canvas.draw_line(0, _("Max abs error, log scale"), palette.strong)
    layer = diff.layers.get(layer_index)
    if layer and layer.max_abs_error is not None:
        summary = _("{layer}: {error:.3g}, cosine {cosine:.6f}").format(
            layer=layer.measured_at, error=layer.max_abs_error, cosine=layer.cosine_similarity
        )
        x = max(canvas.width - get_text_width(summary), title_width + 2)
        canvas.get_region(x, 0).draw_line(0, summary)
    differing_names = {x.measured_at for x in diff.layers.values() if x.is_different}
    measured_layers = [x for x in diff.layers.values() if x.name == x.measured_at]
    errors = {x.index: x.max_abs_error for x in measured_layers if x.max_abs_error is not None}
    marked_indices = [x.index for x in measured_layers if x.name in differing_names]
    chart = canvas.get_region(0, 1)
    draw_norm_chart(chart, diff.scene_a.network, errors, layer_index, on_click, marked_indices)
