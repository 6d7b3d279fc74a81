"""The comparison of the open scene, A, with a second model, B, which follows every edit of A."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum

from convscope.engine.comparison.blocks import Block
from convscope.engine.comparison.causes import ModelComparison, compare_models
from convscope.engine.comparison.measurement import create_statistics, measure_errors
from convscope.engine.comparison.result import LayerComparison, ModelDiff
from convscope.engine.comparison.scene_pairs import get_unit_image, share_input
from convscope.engine.comparison.weights import FoldedArray, fold_arrays
from convscope.engine.core.arrays import Array, freeze_array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import NO_DEADLINE, Task
from convscope.engine.graph.activation_cache import ActivationCache
from convscope.engine.scene import Scene
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.scales import choose_scale, get_value_range, round_up_limit
from convscope.tui.state.editor import MAX_SYNCHRONOUS_OPERATIONS
from convscope.tui.views.shared.frame import Frame

_MAX_CACHED_ARRAYS = 24
_BEFORE_FIRST_LAYER = -1


class DiffMode(StrEnum):
    """What the grids show."""

    DIFFERENCE = "A-B"
    A = "A"
    B = "B"

    @property
    def successor(self) -> DiffMode:
        modes = list(DiffMode)
        return modes[(modes.index(self) + 1) % len(modes)]

    def combine(self, a: Array, b: Array) -> Array:
        """Return what this mode shows for two arrays of one shape."""
        return a - b if self is DiffMode.DIFFERENCE else a if self is DiffMode.A else b


class LiveDiff:
    def __init__(self, scene_a: Scene, scene_b: Scene, name_b: str) -> None:
        self.name_b = name_b
        self.mode = DiffMode.DIFFERENCE
        # While not None, the cursor waits to move to the differing layer after this layer index.
        self.seek_origin: int | None = _BEFORE_FIRST_LAYER
        self.scene_a = scene_a
        self.scene_b = scene_b
        self._activations = ActivationCache()
        self._comparison: ModelComparison | None = None
        self._block_by_index: dict[int, Block] = {}
        self._restart()

    def _restart(self) -> None:
        self.result: ModelDiff | None = None
        self.layers: dict[int, LayerComparison] = {}  # those of `result`, by index
        self._arrays: dict[tuple[int, DiffMode], Array] = {}
        self._has_same_input = False
        self._task = Task(self._compare_incrementally())

    def _compare_incrementally(self) -> Iterator[object]:
        a = self.scene_a
        a.network.check_size()
        b = share_input(a, self.scene_b, can_resize_a=False)[1]
        b.network.check_size()
        self.scene_b = b.reuse_outputs_from(self.scene_b)
        self._activations.retain(b)
        self._has_same_input = True
        if self._comparison is None:
            self._comparison = yield from compare_models(a, b)
            blocks = [compared.block for compared in self._comparison.blocks]
            # B's extra layers end a block with no node of A, which matters only at the output.
            self._block_by_index = {
                block.a.output: block for block in blocks if block.a.nodes or block is blocks[-1]
            }
        statistics = create_statistics(self._comparison)
        passes = a.outputs, b.outputs
        yield from measure_errors(self._comparison, get_unit_image(a), statistics, passes)
        self.result = ModelDiff.from_statistics(self._comparison, statistics)
        self.layers = {layer.index: layer for layer in self.result.layers}

    def update(self, scene: Scene, frame: Frame) -> None:
        """Follow the edits that led to `scene`. A large network is compared between key presses."""
        if scene is not self.scene_a:
            is_same_model = scene.preprocessing == self.scene_a.preprocessing and all(
                old is new
                for old, new in zip(
                    scene.explicit_params, self.scene_a.explicit_params, strict=False
                )
            )
            if not is_same_model or (scene.network, scene.seed) != (
                self.scene_a.network,
                self.scene_a.seed,
            ):
                self._comparison = None
                self._block_by_index = {}
            self.scene_a = scene
            self._restart()
        if self._task.is_done:
            return
        networks = scene.network, self.scene_b.network
        is_small = all(x.operation_count <= MAX_SYNCHRONOUS_OPERATIONS for x in networks)
        if is_small or frame.deadline == NO_DEADLINE:
            with suppress(ConvscopeError):  # `describe_result` reports it
                self._task.wait()
        else:
            frame.pending.append(self._task)

    def _find_counterpart(self, layer_index: int) -> int | None:
        """Return the index of B's tensor for A's `layer_index`, if it has one of that shape."""
        block = self._block_by_index.get(layer_index)
        is_comparable = self._has_same_input and block and block.has_comparable_outputs
        return block.b.output if block and is_comparable else None

    def request_output(self, layer_index: int, frame: Frame) -> None:
        """Keep B's tensor for `layer_index` in memory, and recompute it if it was freed."""
        if self.result and (index_b := self._find_counterpart(layer_index)) is not None:
            frame.compute_output(self.scene_b, index_b)

    def get_outputs(self, layer_index: int) -> tuple[Array, Array] | None:
        """Return the tensors of A and B in A's shape, or None unless both are available."""
        index_b = self._find_counterpart(layer_index)
        is_ready = index_b is not None and self.scene_b.has_output(index_b)
        is_ready = is_ready and self.scene_a.has_output(layer_index)
        return self.compute_outputs(layer_index) if is_ready else None

    def get_displayed_output(self, layer_index: int) -> Array | None:
        """Return the array that `mode` shows for a layer's output, if it is available."""
        key = layer_index, self.mode
        if key not in self._arrays and (outputs := self.get_outputs(layer_index)):
            if len(self._arrays) >= _MAX_CACHED_ARRAYS:
                del self._arrays[next(iter(self._arrays))]
            self._arrays[key] = freeze_array(self.mode.combine(*outputs))
        return self._arrays.get(key)

    def shows_own_output(self, layer_index: int) -> bool:
        """Return whether the grid is A's own: in that mode, or for an input that both share."""
        return self.shows_only_a or (not layer_index and 0 not in self.layers)

    @property
    def shows_only_a(self) -> bool:
        return self.mode is DiffMode.A

    def get_parameters(self, layer_index: int, name: str) -> tuple[FoldedArray, FoldedArray] | None:
        """Return a layer's array in A and in B, with any batch norm that only one has folded in."""
        for block in self._block_by_index.values():
            sides = block.a, block.b
            if block.a.operations[:1] == [layer_index] and block.has_same_operation:
                a, b = (fold_arrays(side.model, side.operations)[name] for side in sides)
                return (a, b) if a.values.shape == b.values.shape else None
        return None

    def is_folded(self, layer_index: int) -> bool:
        """Return whether `get_parameters` folds later layers of A into this one."""
        blocks = self._block_by_index.values()
        operations = (block.a.operations for block in blocks)
        return any(indices[0] == layer_index for indices in operations if indices[1:])

    def choose_scale(self, displayed: Array, values_a: Array) -> ColorScale:
        """Return the scale for `displayed`, on which rounding error is close to zero."""
        scale = choose_scale(displayed)
        if self.mode is not DiffMode.DIFFERENCE or self._comparison is None:
            return scale
        min_limit = self._comparison.tolerance * get_value_range(values_a).peak
        return ColorScale(max(scale.limit, round_up_limit(min_limit) if min_limit else 0))

    def pop_next_difference(self) -> int | None:
        """Return the differing layer that follows `seek_origin`, once the result is known."""
        layer_index = self.seek_origin
        if layer_index is None or self.result is None:
            return None
        self.seek_origin = None
        # A folded layer has no tensor in B, so the cursor goes to the one that it is compared at.
        get_index = self.scene_a.network.get_index
        indices = [get_index(self.layers[x.index].measured_at) for x in self.result.differences]
        indices = list(dict.fromkeys(indices))
        position = indices.index(layer_index) + 1 if layer_index in indices else 0
        return indices[position % len(indices)] if indices else None

    def compute_outputs(self, layer_index: int) -> tuple[Array, Array] | None:
        """Like `get_outputs`, but recompute any tensor that a large network has freed."""
        if (index_b := self._find_counterpart(layer_index)) is None:
            return None
        a = self.scene_a.outputs[layer_index]
        return a, self.scene_b.outputs[index_b].reshape(a.shape)

    def describe_result(self) -> str:
        if self.result:
            return self.result.describe_verdict()
        return self._task.error_message or _("Comparing with {name}...").format(name=self.name_b)

    def describe_layer(self, layer_index: int) -> str:
        """Return why a layer differs, or else why B has no tensor for it; "" if neither applies."""
        layer = self.layers.get(layer_index)
        if layer is None or self.result is None:
            return ""
        causes = [
            cause
            for difference in self.result.differences
            if self.layers[difference.index].measured_at == layer.measured_at
            for cause in difference.causes
        ]
        if layer.measured_at != layer.name:
            message = _("B has no tensor for {layer}, so it is compared at {later}.")
            causes.insert(0, message.format(layer=layer.name, later=layer.measured_at))
        elif layer.max_abs_error is None:
            causes.append(_("The outputs have different shapes."))
        elif not causes and layer.max_abs_error and not self.result.is_equal:
            causes.append(
                _("{layer} is the same in A and B. Its input differs.").format(layer=layer.name)
            )
        return " ".join(causes)
