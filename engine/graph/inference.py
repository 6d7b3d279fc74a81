"""A network with constant weights, run over many inputs in batches and on several threads.

Evaluation, `check`, occlusion and Integrated Gradients all use this. The explorer does not: it
needs every layer's exact output for one input, which `lazy_forward.py` computes.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, repeat
from math import ceil, prod

import numpy as np
from numpy.typing import DTypeLike

from convscope.engine.core import memory
from convscope.engine.core.arrays import Array, Params, as_3d
from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.limits import BYTES_PER_ELEMENT
from convscope.engine.core.threads import count_threads, iterate_in_threads
from convscope.engine.graph import passes
from convscope.engine.graph.lazy_forward import convert_params
from convscope.engine.graph.network import Network
from convscope.engine.graph.optimization import optimize_for_inference
from convscope.engine.graph.resources import estimate_inference_bytes
from convscope.engine.graph.topology import find_output_dominators
from convscope.engine.layers import Conv
from convscope.engine.ops.buffers import (
    Buffers,
    WeightCache,
    raise_mmap_threshold,
    release_free_memory,
    with_batch_settings,
)
from convscope.engine.ops.winograd import MAX_WEIGHT_GROWTH

type LoadBatch = Callable[[Array], Array]  # from (N,) sample indices to (C, H, W, N) inputs

_MIN_BATCH_SIZE = 4  # if memory allows
_MAX_BATCH_SIZE = 128
_CACHED_ELEMENTS = 400_000  # larger batches are used while the largest activation is below this
_MAX_THREAD_BYTES = 120_000_000
# Late layers have small maps and large weights, which are slow to read for only a few samples.
_LATE_BATCH_SIZE = 16
_LATE_SIZE_RATIO = 8  # a late layer's maps are at least this much smaller than the largest
_MAX_WEIGHT_CACHE_BYTES = 300_000_000
_MAX_INSPECTED_ELEMENTS = 1_000_000  # in one activation that is passed to the caller's thread


class InferenceNetwork:
    """The layers that `layer_index` depends on. Overflow gives infinities or NaN, not an error.

    Each iterator yields None while it waits for its threads, and stops them when it is closed.
    """

    def __init__(
        self,
        network: Network,
        params: Sequence[Params],
        layer_index: int,
        dtype: DTypeLike = np.float32,
    ) -> None:
        raise_mmap_threshold()
        self._source_network = network
        self._source_params = params
        self._layer_index = layer_index
        self._dtype = np.dtype(dtype)
        self._lock = threading.Lock()
        # For rearranged weights and the threads' batches, half each.
        self._spare_bytes = max(memory.get_memory_budget() - network.required_bytes, 0) // 2

    @cached_property
    def _plan(self) -> _InferencePlan:
        network = self._source_network
        can_copy_weights = self._dtype.itemsize * network.parameter_count <= self._spare_bytes // 2
        optimized = optimize_for_inference(
            network, self._source_params, self._layer_index, self._dtype, can_copy_weights
        )
        return _InferencePlan(*optimized, self._dtype, self._spare_bytes // 2)

    def _get_plan(self) -> _InferencePlan:
        with self._lock:  # the first thread builds it, since that reads every weight
            return self._plan

    def _map_batches(
        self,
        function: Callable[[_InferencePlan, Iterator[Array], threading.Event], Array],
        load_batch: LoadBatch,
        sample_count: int,
        sample_bytes: int,
        min_group_size: int = 1,
    ) -> Iterator[Array | None]:
        """Yield `function` of each group of batches, of about `min_group_size` samples or more.

        `sample_bytes` is the memory that `function` needs for each float64 sample in a batch.
        """
        sample_bytes = sample_bytes * self._dtype.itemsize // BYTES_PER_ELEMENT
        thread_count = max(min(count_threads(), self._spare_bytes // sample_bytes), 1)
        largest_size = max(map(prod, self._source_network.shapes[: self._layer_index + 1]))
        batch_size = _round_down_to_power_of_two(
            min(
                max(_CACHED_ELEMENTS // largest_size, _MIN_BATCH_SIZE),
                min(_MAX_THREAD_BYTES, self._spare_bytes // thread_count) // sample_bytes,
                _MAX_BATCH_SIZE,
            )
        )
        group_size = max(batch_size, min(min_group_size, batch_size * _LATE_SIZE_RATIO // 2))
        group_size = min(group_size, ceil(sample_count / 2) or 1)  # a few samples use two cores
        is_closed = threading.Event()

        @with_batch_settings
        def run_group(start: int) -> Array:
            indices = np.arange(start, min(start + group_size, sample_count))
            batches = (
                load_batch(indices[offset : offset + batch_size]).astype(self._dtype, copy=False)
                for offset in range(0, len(indices), batch_size)
            )
            return function(self._get_plan(), batches, is_closed)

        functions = (partial(run_group, start) for start in range(0, sample_count, group_size))
        try:
            yield from iterate_in_threads(functions, thread_count)
        finally:
            is_closed.set()
            if self._source_network.is_large:  # other threads cannot reuse what these have freed
                release_free_memory()

    def iterate_outputs(self, load_batch: LoadBatch, sample_count: int) -> Iterator[Array | None]:
        """Yield the layer's (C, H, W, N) output for each successive batch."""
        sample_bytes = estimate_inference_bytes(self._source_network)
        output_size = prod(self._source_network.shapes[self._layer_index])
        group_size = _LATE_BATCH_SIZE if output_size < _CACHED_ELEMENTS // _LATE_BATCH_SIZE else 1
        return self._map_batches(
            _InferencePlan.compute_output, load_batch, sample_count, sample_bytes, group_size
        )

    def iterate_input_gradients(
        self, load_batch: LoadBatch, sample_count: int, grad: Array
    ) -> Iterator[Array | None]:
        """Yield the (C, H, W, N) input gradient of each batch, for the output gradient `grad`."""
        function = partial(_InferencePlan.compute_input_gradient, grad=grad)
        sample_bytes = self._source_network.activation_bytes // 2  # fused layers keep one output
        return self._map_batches(function, load_batch, sample_count, sample_bytes)

    def iterate_activations(
        self, load_batch: LoadBatch, sample_count: int
    ) -> Iterator[tuple[int, Array] | None]:
        """Yield (layer index, (C, H, W, N) output) from index 0 to the layer, batch by batch.

        No layers are fused. The caller must not modify the arrays.
        """
        network = self._source_network
        largest_size = max(map(prod, network.shapes))
        batch_size = min(
            _round_down_to_power_of_two(_MAX_INSPECTED_ELEMENTS // largest_size), _MAX_BATCH_SIZE
        )

        def iterate_all() -> Iterator[tuple[int, Array]]:
            plan = _InferencePlan(network, self._source_params, self._dtype, self._spare_bytes // 2)
            for start in range(0, sample_count, batch_size):
                x = load_batch(np.arange(start, min(start + batch_size, sample_count)))
                activations = plan.iterate_activations(x.astype(self._dtype, copy=False))
                yield from islice(activations, self._layer_index + 1)

        compute_next = with_batch_settings(iterate_all().__next__)
        item_count = ceil(sample_count / batch_size) * (self._layer_index + 1)
        return iterate_in_threads(repeat(compute_next, item_count), 1)


def _round_down_to_power_of_two(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


class _TemporaryBuffers:
    """Gives each layer new buffers, so that its scratch memory is freed when it returns."""

    def __init__(self, weight_caches: Sequence[WeightCache | None]) -> None:
        self._weight_caches = weight_caches

    def __getitem__(self, index: int) -> Buffers:
        return Buffers(self._weight_caches[index])


class _InferencePlan:
    """A network's weights in one dtype, and their rearrangements, which all threads share."""

    def __init__(
        self, network: Network, params: Sequence[Params], dtype: np.dtype, cache_bytes: int
    ) -> None:
        self._network = network
        self._params = [
            convert_params(layer, arrays, dtype)
            for layer, arrays in zip(network.layers, params, strict=True)
        ]
        weight_caches: list[WeightCache | None] = []
        cache_bytes = min(cache_bytes, _MAX_WEIGHT_CACHE_BYTES)
        for layer, arrays in zip(network.layers, self._params, strict=True):
            byte_count = 0
            if isinstance(layer, Conv) and layer.k != (1, 1):
                growth = MAX_WEIGHT_GROWTH if layer.stride == (1, 1) else 1
                byte_count = growth * arrays["weight"].nbytes
            is_cached = byte_count <= cache_bytes
            weight_caches.append({} if is_cached else None)
            cache_bytes -= byte_count if is_cached else 0
        self._buffers = _TemporaryBuffers(weight_caches)

    @cached_property
    def _late_index(self) -> int:
        """The first layer that all paths pass through and that only small maps follow."""
        sizes = list(map(prod, self._network.shapes))
        return min(
            index
            for index in find_output_dominators(self._network.input_indices)
            if max(sizes[index:]) * _LATE_SIZE_RATIO <= max(sizes) or index == len(sizes) - 1
        )

    def iterate_activations(self, x: Array, start_index: int = 0) -> Iterator[tuple[int, Array]]:
        network = self._network
        return passes.iterate_forward(
            network.layers, network.input_indices, self._params, x, self._buffers, start_index
        )

    def compute_output(self, batches: Iterator[Array], is_closed: threading.Event) -> Array:
        """Run the early layers on each of `batches`, and the late layers on all at once."""
        early_count = self._late_index + 1
        early_outputs = [
            _run_to_last(islice(self.iterate_activations(x), early_count), is_closed)
            for x in batches
        ]
        x = np.concatenate(early_outputs, axis=3) if early_outputs[1:] else early_outputs[0]
        return _run_to_last(self.iterate_activations(x, self._late_index), is_closed)

    def compute_input_gradient(
        self, batches: Iterator[Array], is_closed: threading.Event, grad: Array
    ) -> Array:
        (x,) = batches
        network = self._network
        activations = dict(_stop_when(is_closed, self.iterate_activations(x)))
        grad = grad.reshape(*as_3d(network.shapes[-1]), 1).astype(x.dtype).repeat(x.shape[3], 3)
        gradients = passes.backward(
            network.layers,
            network.input_indices,
            self._params,
            activations,
            grad,
            self._buffers,
        )
        return _run_to_last(gradients, is_closed)


def _run_to_last(steps: Iterator[tuple[int, Array]], is_closed: threading.Event) -> Array:
    _layer_index, array = deque(_stop_when(is_closed, steps), maxlen=1).pop()
    return array


def _stop_when[Item](is_closed: threading.Event, items: Iterator[Item]) -> Iterator[Item]:
    for item in items:
        if is_closed.is_set():
            raise CancelledError
        yield item
