"""The part of a segmenter's output that the Why view explains."""

from typing import Any

import numpy as np

from convscope.engine.analysis.segmentation import NO_CLASS, PredictedMask, Rectangle, predict_mask
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Pair
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.i18n import N_, _
from convscope.engine.scene import Scene
from convscope.tui.rendering.mask_overlay import MaskOverlay
from convscope.tui.views.shared.view_state import ViewState, serialize_coordinates

_MODES = _MASK, _PIXEL, _RECTANGLE = N_("mask"), N_("pixel"), N_("rectangle")


class MaskSelection:
    """The class's predicted mask, the cursor's pixel, or a rectangle up to the cursor."""

    def __init__(self) -> None:
        self._mode = _MASK
        self._corner: Pair | None = None
        self._overlay_cache = SingleEntryCache[MaskOverlay]()
        self._peak_cache = SingleEntryCache[Pair]()

    def get_view_state(self) -> dict[str, Any]:
        return {
            "region": "" if self._mode == _MASK else self._mode,
            "corner": serialize_coordinates(self._corner),
        }

    def restore_view_state(self, state: ViewState) -> None:
        self._mode = state.get_choice("region", {mode: mode for mode in _MODES})
        self._corner = state.get_coordinates("corner") if self._mode == _RECTANGLE else None

    @property
    def _next_mode(self) -> str:
        return _MODES[(_MODES.index(self._mode) + 1) % len(_MODES)]

    @property
    def next_mode_name(self) -> str:
        return _(self._next_mode)

    def select_next_mode(self, cursor_pixel: Pair) -> None:
        self._mode = self._next_mode
        self._corner = cursor_pixel if self._mode == _RECTANGLE else None

    def get_overlay(self, scene: Scene) -> MaskOverlay:
        return self._overlay_cache.get(scene, lambda: MaskOverlay.build(scene, predict_mask(scene)))

    def get_mask(self, scene: Scene) -> PredictedMask:
        return self.get_overlay(scene).mask

    def get_region(self, scene: Scene, cursor_pixel: Pair | None) -> Rectangle | None:
        """Return the selected pixels, moved inside the mask, or None for the predicted mask."""
        if self._mode == _MASK or cursor_pixel is None:
            return None
        top, left, bottom, right = self.get_mask(scene).covered_region
        corners = np.array([cursor_pixel, self._corner or cursor_pixel])
        return Rectangle.from_corners(*corners.clip((top, left), (bottom - 1, right - 1)).tolist())

    def find_peak_pixel(self, scene: Scene, class_index: int) -> Pair:
        """Return the pixel of a class's predicted mask at which its logit is largest."""
        key = scene, class_index
        return self._peak_cache.get(key, lambda: self._compute_peak_pixel(*key))

    def _compute_peak_pixel(self, scene: Scene, class_index: int) -> Pair:
        mask = self.get_mask(scene)
        logits = scene.outputs[scene.logits_index]
        weights = mask.build_score_weights(class_index, None).reshape(logits.shape)
        scores = np.where(weights.any(axis=0), (weights * logits).sum(axis=0), -np.inf)
        axes = zip(mask.alignment, divmod(int(scores.argmax()), scores.shape[1]), strict=True)
        pixel = np.array([axis.find_pixel(index) for axis, index in axes])
        row, column = pixel.clip(0, np.array(mask.image_size) - 1).tolist()
        return row, column

    def describe_pixel(self, scene: Scene, pixel: Pair) -> str:
        """Return a suffix for the status line that names the class predicted at `pixel`."""
        class_index = int(self.get_mask(scene).pixel_classes[pixel])
        if class_index == NO_CLASS:
            return ""
        return f" · {format_address('mask', pixel)} = {scene.class_names[class_index]}"
