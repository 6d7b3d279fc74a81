"""The arrays that the Network view displays: each layer's output, or the gradient for it."""

from collections.abc import Iterator
from math import isfinite

from convscope.engine.analysis.gradient_norms import compute_norm
from convscope.engine.core.arrays import Array
from convscope.engine.graph.lazy_backward import GradientKey
from convscope.engine.scene import Scene
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.scales import StableScales, get_input_colors
from convscope.tui.views.shared.explanation import get_output_scale, get_photo_scale


class LayerOutputs:
    """Maps a layer index to its output, without computing it."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def is_ready(self, layer_index: int) -> bool:
        return self.scene.has_output(layer_index)

    def __getitem__(self, layer_index: int) -> Array:
        """Return the array, or a placeholder of its shape unless `is_ready(layer_index)`."""
        if self.is_ready(layer_index):
            return self._get_computed(layer_index)
        return self.scene.outputs.get_placeholder(layer_index)

    def _get_computed(self, layer_index: int) -> Array:
        return self.scene.outputs[layer_index]

    @property
    def input_colors(self) -> Array | None:
        """The (3, H, W) colors to draw the input with, or None to use its color scale."""
        return get_input_colors(self.scene)

    @property
    def comparable_indices(self) -> range:
        """The layers whose values can share one scale."""
        return range(1, len(self.scene.layers) + 1)

    def format_name(self, layer_index: int) -> str:
        """Return the array's name, for the legend."""
        return self.scene.network.layer_names[layer_index]

    def choose_scale(self, layer_index: int, scales: StableScales) -> ColorScale:
        scale = get_output_scale(self.scene, layer_index, scales)
        has_one_channel = self.scene.network.shapes[layer_index][0] == 1
        return (has_one_channel and get_photo_scale(self.scene, layer_index, 0)) or scale


class LayerGradients(LayerOutputs):
    """Maps a layer index to the gradient of L for its output, without computing it."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.norms: dict[GradientKey, float] = {}  # of the gradients computed so far

    def compute_incrementally(self, *keys: GradientKey) -> Iterator[object]:
        """Compute every output's gradient and those of `keys`, with their norms."""
        backward_pass = self.scene.backward_pass
        output_keys = map(GradientKey, range(len(self.scene.layers), -1, -1))
        for key in (*output_keys, *keys):
            if key not in self.norms:
                yield from backward_pass.compute_incrementally(key)
                self.norms[key] = compute_norm(backward_pass[key])
                yield None

    def has_finite_norm(self, layer_index: int) -> bool:
        norm = self.norms.get(GradientKey(layer_index))
        return norm is not None and isfinite(norm)

    def is_ready(self, layer_index: int) -> bool:
        """An infinite gradient, which is possible after the logits, is never ready to draw."""
        key = GradientKey(layer_index)
        return self.has_finite_norm(layer_index) and key in self.scene.backward_pass

    def _get_computed(self, layer_index: int) -> Array:
        return self.scene.backward_pass[GradientKey(layer_index)]

    @property
    def input_colors(self) -> None:
        return None

    @property
    def comparable_indices(self) -> range:
        """With a loss these end at the logits, because the backward pass starts there."""
        start_indices = self.scene.backward_pass.objective.start_indices
        return range(min(start_indices, default=len(self.scene.layers)) + 1)

    def choose_scale(self, layer_index: int, scales: StableScales) -> ColorScale:
        return scales.get_scale(("gradient", layer_index), self[layer_index])
