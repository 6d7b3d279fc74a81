"""A lazy, incremental forward pass for one input.

Each activation is computed on first access. Results from a previous scene are reused wherever the
layer, its parameters and its inputs are unchanged.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Params, are_arrays_equal, are_params_equal, as_batch
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.lazy_arrays import LazyArrays, Steps
from convscope.engine.graph.network import Network
from convscope.engine.graph.resources import estimate_layer_cost
from convscope.engine.graph.tiling import Tile, split_into_tiles
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import Dense, Layer
from convscope.engine.ops.buffers import Buffers

# A step that exceeds either threshold takes several milliseconds.
_SLOW_STEP_OPERATIONS = 30_000_000
_SLOW_STEP_ELEMENTS = 400_000


class _LayerResult(NamedTuple):
    layer: Layer
    params: Params
    inputs: list[Array]
    output: Array


class LazyForwardPass(LazyArrays[int]):
    """Maps a layer index to its read-only output, (C, H, W) or (C,). Index 0 is the input.

    The arithmetic has the dtype of `input`, whatever the dtype of `params`.
    """

    def __init__(self, network: Network, params: Sequence[Params], input: Array) -> None:
        super().__init__(network)
        self.params = params
        self.peaks: dict[int, float] = {}  # in a large network, max |y|, which outlives y
        self._permanent_arrays[0] = input
        # By layer index. An entry is from a previous scene until this scene replaces it. A large
        # network has none, because they would keep its arrays in memory.
        self._latest_results: dict[int, _LayerResult] = {}
        # By layer index: the previous output, and a mask of the rows that differ from it.
        self._row_changes: dict[int, tuple[Array, Array]] = {}

    def reuse_results_from(self, previous: LazyForwardPass) -> None:
        """Keep the results of `previous`, to reuse those that are still valid."""
        if self._cache_capacity is None:
            self._latest_results = previous._latest_results | self._latest_results
            return
        previous._latest_plan = None
        unchanged = {0} if are_arrays_equal(self[0], previous[0]) else set()
        for index, layer in enumerate(self.network.layers[: len(previous.network.layers)], 1):
            sources = self.network.sources(index)
            if (
                unchanged.issuperset(sources)
                and sources == previous.network.sources(index)
                and layer == previous.network.layers[index - 1]
                and are_params_equal(self.params[index - 1], previous.params[index - 1])
            ):
                unchanged.add(index)
                if index in previous._entries and index not in self:
                    self._entries[index] = previous._entries[index]
                    self.peaks[index] = previous.peaks[index]

    def get_placeholder(self, layer_index: int) -> Array:
        """Return the latest output, which may be stale, or zeros. Nothing is computed."""
        shape = self.network.shapes[layer_index]
        result = self._latest_results.get(layer_index)
        if result and result.output.shape == shape:
            return result.output
        return np.broadcast_to(0.0, shape)

    def compute_incrementally(self, layer_index: int) -> Generator[StepProgress, None, Array]:
        """Return the output of `layer_index`, yielding before each step.

        The iterator may be abandoned at any yield: a later call resumes from the same step.
        """
        return self._evaluate(layer_index)

    def _get_dependencies(self, key: int) -> Sequence[int]:
        return self.network.input_indices[key]

    def _get_order(self, key: int) -> int:
        return key

    def _estimate_size_and_cost(self, key: int) -> tuple[int, int]:
        byte_count = self[0].itemsize * prod(self.network.shapes[key])
        return byte_count, estimate_layer_cost(self.network, key)

    def _store(self, key: int, array: Array) -> None:
        if self._cache_capacity is not None:
            self.peaks[key] = max(-float(array.min()), float(array.max()))
        if key == len(self.network.layers):  # its presence shows that the scene can run
            self._permanent_arrays[key] = array
        else:
            super()._store(key, array)

    def _compute_array(self, key: int) -> Steps[Array]:
        layer_index = key
        network = self.network
        layer = network.layers[layer_index - 1]
        params = self.params[layer_index - 1]
        inputs = [self[source] for source in network.sources(layer_index)]
        cached = self._latest_results.get(layer_index)
        if cached and not (
            cached.layer == layer
            and [x.shape for x in cached.inputs] == [x.shape for x in inputs]
            and are_params_equal(cached.params, params)
        ):
            cached = None
        try:
            if cached and all(
                old_input is new_input
                for old_input, new_input in zip(cached.inputs, inputs, strict=True)
            ):
                y = cached.output
            elif tiles := split_into_tiles(layer, inputs[0].shape, network.shapes[layer_index]):
                y = yield from self._compute_tiled(layer_index, tiles, inputs, cached)
            else:
                is_large = layer.can_mix_elements and inputs[0].size > _SLOW_STEP_ELEMENTS
                yield (
                    is_large
                    or network.estimate_layer_operations(layer_index) > _SLOW_STEP_OPERATIONS
                )
                y = np.ascontiguousarray(_run_layer(layer, inputs, params, Buffers()))
                if y.flags.writeable:  # otherwise it is a view of an earlier output
                    y += 0.0  # turns -0.0 into 0.0
                    y.flags.writeable = False
                y = y.reshape(network.shapes[layer_index])
        except ConvscopeError as error:
            raise LayerError(
                layer_index, layer, str(error), network.layer_names[layer_index]
            ) from None
        if self._cache_capacity is None:
            self._latest_results[layer_index] = _LayerResult(layer, params, inputs, y)
        if layer_index == len(network.layers):  # release the previous scenes' arrays
            self._row_changes.clear()
            self._latest_results = {
                index: result
                for index, result in self._latest_results.items()
                if index <= layer_index
            }
        return y

    def _compute_tiled(
        self, layer_index: int, tiles: list[Tile], inputs: list[Array], cached: _LayerResult | None
    ) -> Generator[bool, None, Array]:
        yield False
        sources = self.network.sources(layer_index)
        changed_input_rows = (
            list(map(self._find_changed_rows, sources, cached.inputs)) if cached else []
        )
        if cached and not any(mask.any() for mask in changed_input_rows):
            return cached.output
        y = np.empty(self.network.shapes[layer_index], inputs[0].dtype)
        params = convert_params(tiles[0].layer, self.params[layer_index - 1], y.dtype)
        buffers = defaultdict[Layer, Buffers](Buffers)
        changed_output_rows = np.zeros(y.shape[1], bool)
        is_slow = self.network.estimate_layer_operations(
            layer_index
        ) > 2 * _SLOW_STEP_OPERATIONS * len(tiles)
        for rows, input_rows, layer in tiles:
            # A merge broadcasts an input of height 1 to all rows.
            if cached and not any(
                mask[input_rows if len(mask) > 1 else ...].any() for mask in changed_input_rows
            ):
                yield False
                y[:, rows] = cached.output[:, rows]
                continue
            yield is_slow
            tile_inputs = [x[:, input_rows] if as_batch(x).shape[1] > 1 else x for x in inputs]
            tile_output = _run_layer(layer, tile_inputs, params, buffers[layer])[..., 0]
            np.add(tile_output, 0.0, out=y[:, rows])
            if cached:
                changed_output_rows[rows] = (tile_output != cached.output[:, rows]).any(axis=(0, 2))
        if cached:
            self._row_changes[layer_index] = cached.output, changed_output_rows
        y.flags.writeable = False
        return y

    def _find_changed_rows(self, layer_index: int, previous: Array) -> Array:
        """Return an (H,) mask of the rows where a layer's output differs from `previous`."""
        if layer_index in self._row_changes and self._row_changes[layer_index][0] is previous:
            return self._row_changes[layer_index][1]
        old_input = as_batch(previous)
        new_input = as_batch(self[layer_index])
        if previous is self[layer_index]:
            return np.zeros(new_input.shape[1], bool)
        return np.asarray((old_input != new_input).any(axis=(0, 2, 3)))


def convert_params(layer: Layer, params: Params, dtype: np.dtype) -> Params:
    """Return `params` in `dtype`. A linear layer converts a narrower weight itself, in blocks."""
    converted = dict(params)
    for name, array in params.items():
        if array.dtype != dtype and (array.dtype > dtype or not isinstance(layer, Dense)):
            with np.errstate(over="ignore"):
                converted[name] = array.astype(dtype)
    return converted


def _run_layer(layer: Layer, inputs: list[Array], params: Params, buffers: Buffers) -> Array:
    """Run `forward` on one sample, and raise ConvscopeError if the output is not finite."""
    with np.errstate(all="ignore"):
        y = layer.forward(
            [as_batch(x) for x in inputs], convert_params(layer, params, inputs[0].dtype), buffers
        )
    if not np.isfinite(y).all():
        raise ConvscopeError(
            _("its output overflows float64 (above 1e308). Use smaller inputs or weights.")
        )
    return y
