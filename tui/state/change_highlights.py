"""Tracks which array elements the last edit changed."""

from convscope.engine.core.arrays import Array
from convscope.engine.graph.lazy_arrays import LARGE_EDIT_BYTES
from convscope.engine.scene import Scene


def is_large_edit(before: Scene, after: Scene) -> bool:
    """Return whether keeping both scenes would keep a second copy of a large weight."""
    if not after.network.is_large:
        return False
    kept_ids = set(map(id, before.arrays.values()))
    new_arrays = (array for array in after.arrays.values() if id(array) not in kept_ids)
    return sum(array.nbytes for array in new_arrays) > LARGE_EDIT_BYTES


class ChangeHighlights:
    def __init__(self) -> None:
        self._scenes: tuple[Scene, Scene] | None = None
        self._masks: dict[tuple[int, str], Array | None] = {}

    def record_edit(self, before: Scene, after: Scene, amend: bool = False) -> None:
        """Record an edit. If `amend` is true, merge it into the previous edit."""
        if is_large_edit(before, after):
            self._scenes = None
        elif not amend:
            self._scenes = before, after
        elif self._scenes:
            self._scenes = self._scenes[0], after
        self._masks.clear()

    @property
    def scenes(self) -> tuple[Scene, ...]:
        """The scenes before and after the edit, or an empty tuple if cleared."""
        return self._scenes or ()

    def __bool__(self) -> bool:
        return self._scenes is not None

    def clear(self) -> None:
        self._scenes = None

    def get_mask(self, layer_index: int, name: str = "values") -> Array | None:
        """Return a boolean mask of a layer's changed elements, or None if none changed.

        `name` is "values" for the layer's output, or a parameter name. The mask has that array's
        shape.
        """
        if self._scenes is None or self._scenes[0].network != self._scenes[1].network:
            return None
        if name == "values" and not all(scene.has_output(layer_index) for scene in self._scenes):
            return None
        if (layer_index, name) not in self._masks:
            old, new = (
                scene.outputs[layer_index] if name == "values" else scene.params(layer_index)[name]
                for scene in self._scenes
            )
            mask = None if old is new else old != new
            self._masks[layer_index, name] = mask if mask is not None and mask.any() else None
        return self._masks[layer_index, name]
