"""Undo and redo.

Each step stores only its difference from the adjacent scene, so editing one pixel of a large image
stores one element. The oldest steps are evicted when the total exceeds the undo limit in
`limits.py`.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, split_rows
from convscope.engine.graph.lazy_arrays import copy_for_edit
from convscope.engine.scene import Scene

_CHANGE_OVERHEAD_BYTES = 1000  # approximate size of a Change without its arrays


def get_settings(scene: Scene) -> dict[str, Any]:
    """Return every field of `scene` except its arrays. Autosave files store these keys."""
    return {
        "network": scene.network,
        "seed": scene.seed,
        "picture": scene.image_name,
        "labels": scene.labels,
        "target": scene.target,
        "data": scene.data,
        "trained_on": scene.trained_on,
        "fixed_size": scene.fixed_size,
        "crop": scene.crop,
        "preprocessing": scene.preprocessing,
        "task": scene.explicit_task,
        "module_state": scene.module_state,
    }


def get_arrays(scene: Scene) -> dict[str, Array]:
    """Return every array of `scene`. Autosave files store these keys."""
    return scene.arrays | ({} if scene.upstream is None else {"upstream": scene.upstream})


class Patch(NamedTuple):
    """New values for some elements of an array, addressed by row-major flat index."""

    flat_indices: Array
    values: Array


@dataclass(frozen=True, slots=True)
class Change:
    """The difference that transforms one scene into an adjacent one in the history.

    Each entry of `arrays` is a replacement array, a Patch, None if the array is removed, or its
    previous key if only its layer index changed.
    """

    settings: dict[str, Any]
    arrays: dict[str, Array | Patch | str | None]

    @classmethod
    def from_scenes(cls, start: Scene, end: Scene) -> Change:
        """Return the change that transforms `start` into `end`."""
        old_settings = get_settings(start)
        settings = {
            key: value for key, value in get_settings(end).items() if value != old_settings[key]
        }
        old_arrays = get_arrays(start)
        new_arrays = get_arrays(end)
        old_name_by_id = {id(array): name for name, array in old_arrays.items()}
        arrays = {
            name: old_name_by_id.get(id(new_arrays.get(name)))
            or _diff_arrays(old_arrays.get(name), new_arrays.get(name))
            for name in old_arrays | new_arrays
            if old_arrays.get(name) is not new_arrays.get(name)
        }
        return cls(settings, arrays)

    def apply_to(self, scene: Scene) -> Scene:
        old_arrays = get_arrays(scene)
        arrays = dict(old_arrays)
        for name, part in self.arrays.items():
            if part is None:
                del arrays[name]
            elif isinstance(part, str):
                arrays[name] = old_arrays[part]
            else:
                arrays[name] = apply_patch(arrays[name], part) if isinstance(part, Patch) else part
        input_array = arrays.pop("input")
        upstream = arrays.pop("upstream", None)
        settings = get_settings(scene) | self.settings
        explicit_params: list[dict[str, Array]] = [{} for _layer in settings["network"]]
        for key, array in arrays.items():
            layer_index, name = key.split(".")
            explicit_params[int(layer_index) - 1][name] = array
        return replace(
            scene,
            input=input_array,
            upstream=upstream,
            explicit_params=tuple(explicit_params),
            network=settings["network"],
            seed=settings["seed"],
            image_name=settings["picture"],
            labels=settings["labels"],
            target=settings["target"],
            data=settings["data"],
            trained_on=settings["trained_on"],
            fixed_size=settings["fixed_size"],
            crop=settings["crop"],
            preprocessing=settings["preprocessing"],
            explicit_task=settings["task"],
            module_state=settings["module_state"],
        )

    @property
    def byte_count(self) -> int:
        """The approximate memory usage."""
        parts = (part for part in self.arrays.values() if not isinstance(part, str | None))
        return _CHANGE_OVERHEAD_BYTES + sum(
            2 * part.values.nbytes if isinstance(part, Patch) else part.nbytes for part in parts
        )


def _diff_arrays(old: Array | None, new: Array | None) -> Array | Patch | None:
    if old is None or new is None:
        return new
    return create_patch(old, new, new.size // 2) or new


def create_patch(old: Array, new: Array, max_elements: int) -> Patch | None:
    """Return the patch from `old` to `new`, or None if their shapes or dtypes differ or it
    would have more than `max_elements` elements.
    """
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return None
    old_elements = old.reshape(-1)
    new_elements = new.reshape(-1)
    index_blocks = [np.empty(0, np.intp)]
    index_count = 0
    for block in split_rows(new_elements):  # a mask of a whole large array would be large too
        index_blocks.append(
            np.flatnonzero(old_elements[block] != new_elements[block]) + block.start
        )
        index_count += len(index_blocks[-1])
        if index_count > max_elements:
            return None
    flat_indices = np.concatenate(index_blocks)
    return Patch(flat_indices, new.flat[flat_indices])


def apply_patch(array: Array, patch: Patch) -> Array:
    """Return `array` with `patch` applied. The argument is not modified."""
    if len(patch.flat_indices):
        array = copy_for_edit(array)
        array.flat[patch.flat_indices] = patch.values
        array.flags.writeable = False
    return array


class RecentChanges(NamedTuple):
    """The undo (`past`) and redo (`future`) steps of a scene, nearest first."""

    past: Sequence[Change] = ()
    future: Sequence[Change] = ()


class History:
    def __init__(self, scene: Scene, changes: RecentChanges | None = None) -> None:
        self.scene = scene
        self._undo_stack, self._redo_stack = map(deque[Change], changes or RecentChanges())
        self._byte_count = sum(
            change.byte_count for change in (*self._undo_stack, *self._redo_stack)
        )
        self.has_evicted_steps = False

    def get_recent_changes(self, count: int | None = 100) -> RecentChanges:
        return RecentChanges(
            tuple(islice(self._undo_stack, count)), tuple(islice(self._redo_stack, count))
        )

    def push(self, scene: Scene, amend: bool = False) -> None:
        """Make `scene` current and clear the redo stack. With `amend`, replace the last step."""
        if amend:
            self.discard_last_step()
        self._byte_count -= sum(change.byte_count for change in self._redo_stack)
        self._redo_stack.clear()
        self._set_scene(scene, self._undo_stack)
        while self._byte_count > limits.MAX_UNDO_BYTES and len(self._undo_stack) > 1:
            self._byte_count -= self._undo_stack.pop().byte_count
            self.has_evicted_steps = True

    def undo(self) -> bool:
        return self._apply_next_change(self._undo_stack, self._redo_stack)

    def redo(self) -> bool:
        return self._apply_next_change(self._redo_stack, self._undo_stack)

    def discard_last_step(self) -> bool:
        """Undo the last step without making it redoable. Return whether there was one."""
        return self._apply_next_change(self._undo_stack, None)

    def _apply_next_change(
        self, source: deque[Change], inverse_stack: deque[Change] | None
    ) -> bool:
        if not source:
            return False
        self._set_scene(source[0].apply_to(self.scene), inverse_stack)
        self._byte_count -= source.popleft().byte_count
        return True

    def _set_scene(self, scene: Scene, inverse_stack: deque[Change] | None) -> None:
        if inverse_stack is not None:
            inverse_stack.appendleft(Change.from_scenes(scene, self.scene))
            self._byte_count += inverse_stack[0].byte_count
        self.scene = scene
