"""Scratch memory that is reused across training steps. It affects only speed."""

import ctypes
import sys
from collections.abc import Callable, Hashable
from functools import wraps
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convscope.engine.core.arrays import Array, Shape

type WeightCache = dict[str, Array]

_M_ARENA_MAX = -8  # from malloc.h


class Buffers:
    """One layer's scratch arrays.

    For a small network, allocation costs more than the arithmetic. A training run therefore creates
    one `Buffers` per layer and reuses it. A layer only passes it on to the operations.
    """

    def __init__(
        self, weight_cache: WeightCache | None = None, shared: Buffers | None = None
    ) -> None:
        """Pass `weight_cache` if the layer's weights are constant. Threads may share it."""
        self._entries: dict[object, Any] = {}
        self._weight_cache = weight_cache
        self._shared = shared

    @property
    def shared(self) -> Buffers:
        """Entries that other layers may overwrite. Reusing them keeps a step in the CPU cache."""
        return self._shared or self

    @property
    def has_constant_weights(self) -> bool:
        return self._weight_cache is not None

    def derive_from_weights(self, name: str, compute: Callable[[], Array]) -> Array:
        """Return `compute()`, a rearrangement of the weights. It is cached if they are constant."""
        if self._weight_cache is None:
            return compute()
        if name not in self._weight_cache:
            self._weight_cache[name] = compute()
        return self._weight_cache[name]

    def get_or_create[T](self, key: Hashable, factory: Callable[[], T]) -> T:
        """Return the entry for `key`, calling `factory` to create it on first use."""
        entry: T | None = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = factory()
        return entry

    def get_array(self, name: str, shape: Shape, dtype: DTypeLike, fill: float | None = 0) -> Array:
        """Return the array for (`name`, `shape`, `dtype`).

        It is set to `fill` only on first use. With None, it is left uninitialized.
        """
        array: Array | None = self._entries.get((name, shape, dtype))
        if array is None:
            array = self._entries[name, shape, dtype] = allocate_aligned(shape, dtype)
            if fill is not None:
                array.fill(fill)
        return array

    def make_contiguous(self, name: str, values: Array) -> Array:
        """Return `values` as a C-contiguous array, which strided views require."""
        if values.flags.c_contiguous:
            return values
        copy = self.get_array(name, values.shape, values.dtype, None)
        copy[...] = values
        return copy


def allocate_aligned(shape: Shape, dtype: DTypeLike) -> Array:
    """Like `np.empty`, but a large array is aligned to 64 bytes, where SIMD is fastest."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    if byte_count < 16_000:
        return np.empty(shape, dtype)
    memory = np.empty(byte_count + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def view_batch_axis_as_item(batch: Array) -> Array:
    """View (..., N) as (..., 1) opaque items of N values, which NumPy copies twice as fast."""
    return batch.view(f"V{batch.shape[-1] * batch.itemsize}")


class StridedCopier:
    """Copies the elements of a strided view from any batch with the same memory layout."""

    def __init__(self, view: Array, offset: int = 0, output: Array | None = None) -> None:
        self.output = allocate_aligned(view.shape, view.dtype) if output is None else output
        self._target = view_batch_axis_as_item(self.output)
        source = view_batch_axis_as_item(view)
        self._layout = source.shape, source.dtype, offset, source.strides

    def copy_from(self, batch: Array) -> None:
        """Overwrite `self.output` with the view's elements in `batch`."""
        shape, dtype, offset, strides = self._layout
        self._target[...] = np.ndarray(shape, dtype, batch, offset, strides)


def raise_mmap_threshold() -> None:
    """Stop glibc from unmapping the memory that each training step frees and reallocates.

    glibc raises its mmap threshold to the size of the largest block freed so far.
    """
    np.empty(30_000_000, np.uint8)


def with_batch_settings[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run `function` without NumPy's overflow warnings, and with a small ufunc buffer.

    With the default buffer, NumPy copies a per-channel operand before broadcasting it, which takes
    as long as the arithmetic.
    """

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with np.errstate(all="ignore"):  # leaving it also restores the buffer size
            np.setbufsize(512)
            return function(*args, **kwargs)

    return wrapper


def release_free_memory() -> None:
    """Make glibc return the memory of freed arrays below its mmap threshold to the system."""
    _call_glibc("malloc_trim", 0)


def use_single_heap() -> None:
    """Make all threads allocate from one heap. This affects the whole process.

    glibc unmaps a thread's own heap whenever it empties, which a batch does after every layer.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _call_glibc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)
