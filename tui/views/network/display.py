"""The Network view's display options, and what they decide: highlights and color scales."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from convscope.engine.core.arrays import Array, as_chw
from convscope.engine.core.i18n import _
from convscope.engine.layers import BatchNorm
from convscope.tui.rendering.canvas import Span
from convscope.tui.rendering.colors import ColorScale, Palette
from convscope.tui.rendering.marks import CHANGED, LINKED
from convscope.tui.rendering.scales import StableScales
from convscope.tui.state.change_highlights import ChangeHighlights
from convscope.tui.views.network.gradients import format_gradient_name
from convscope.tui.views.network.maps import Highlight
from convscope.tui.views.network.tensors import LayerGradients, LayerOutputs
from convscope.tui.views.shared.cursor import Cursor

SCALINGS = PER_LAYER, PER_MAP, ALL_LAYERS = range(3)


@dataclass
class DisplayOptions:
    is_tracing: bool = True
    was_just_edited: bool = False
    # the cursor's first location; images have no trace until it moves
    initial_location: object = None
    scaling: int = PER_LAYER
    shows_mosaic: bool = False

    def shows_trace(self, cursor: Cursor) -> bool:
        return self.is_tracing and (cursor.pane, cursor.element_index) != self.initial_location


def highlight_changes(
    changes: ChangeHighlights, layer_indices: Iterable[int]
) -> dict[int, Highlight]:
    """Return a highlight for each of the layers whose output the last edit changed."""
    masks = {n: changes.get_mask(n) for n in layer_indices}
    return {n: Highlight(CHANGED, as_chw(mask)) for n, mask in masks.items() if mask is not None}


def highlight_trace(trace: list[Array], layer_indices: Iterable[int]) -> dict[int, Highlight]:
    return {n: Highlight(LINKED, trace[n]) for n in layer_indices}


def get_highlight_legend(highlights: Mapping[int, Highlight], palette: Palette) -> list[Span]:
    """Return a sample of the highlights' mark, and its description."""
    if not highlights:
        return []
    if any(highlight.mark == CHANGED for highlight in highlights.values()):
        symbol, style, text = "*", int(palette.get_colormap("changed")[-1]), _("changed")
    else:
        symbol, style, text = "[]", palette.linked, _("connected to the cursor")
    return [("  " if palette.has_color else symbol, style), (f" {text}", palette.muted)]


def choose_scales(
    tensors: LayerOutputs, layer_indices: Iterable[int], scaling: int, stable_scales: StableScales
) -> dict[int, ColorScale]:
    """Return each layer's color scale. A batch norm shares one with its input if both are shown,
    because separate scales would hide what it does.
    """
    scene = tensors.scene
    scales = {n: tensors.choose_scale(n, stable_scales) for n in layer_indices}
    if scaling == ALL_LAYERS:
        all_indices = tensors.comparable_indices
        limit = max(tensors.choose_scale(n, stable_scales).limit for n in all_indices)
        return {
            n: replace(scale, limit=limit, colormap="signed") if n in all_indices else scale
            for n, scale in scales.items()
        }
    for layer_index in filter(None, scales):
        source = scene.network.get_first_source(layer_index)
        if source and source in scales and isinstance(scene.layer(layer_index), BatchNorm):
            limit = max(scales[source].limit, scales[layer_index].limit)
            for n in (source, layer_index):
                scales[n] = replace(scales[n], limit=limit)
    return scales


def label_scale(
    tensors: LayerOutputs, layer_index: int, scale: ColorScale, scaling: int
) -> tuple[str, ColorScale]:
    """Return the legend entry for the `scale` of one layer."""
    if scaling == PER_MAP and scale.colormap == "signed":
        return _("fraction of each feature map's maximum"), ColorScale(1)
    if scaling == ALL_LAYERS:
        return _("all layers"), scale
    if isinstance(tensors, LayerGradients):
        return format_gradient_name(tensors.scene, layer_index), scale
    return tensors.format_name(layer_index), scale
