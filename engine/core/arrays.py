"""Array types, and the memory layout that all layers compute in.

Users see PyTorch's shapes: (C, H, W) for an image and (C,) for a vector. Layers compute on batches
of shape (C, H, W, N), with the batch axis *last*, so that code indexed for one sample applies to
all N. In a batch, a vector is (C, 1, 1, N).
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Shape = tuple[int, ...]
type Pair = tuple[int, int]
type ElementIndex = tuple[int, int, int]  # channel, row, column
type Params = Mapping[str, Array]  # "weight" and "bias"

# From this size, float32 and float16 weights keep their dtype. Arithmetic is float64 regardless.
MIN_COMPACT_ELEMENTS = 2**18
_BLOCK_ELEMENTS = 2**17


class IndexBlock(NamedTuple):
    """A set of element indices: the Cartesian product of `channels`, `rows` and `columns`."""

    channels: Array
    rows: Array
    columns: Array

    @classmethod
    def from_index(cls, element_index: ElementIndex) -> IndexBlock:
        return cls(*(np.array([index]) for index in element_index))

    def list_indices(self) -> list[ElementIndex]:
        channels, rows, columns = (axis.tolist() for axis in self)
        return [(c, y, x) for c in channels for y in rows for x in columns]


def as_3d(shape: Shape) -> ElementIndex:
    """Return `shape` as (C, H, W). A vector's (C,) becomes (C, 1, 1)."""
    channels, height, width = shape if len(shape) == 3 else (shape[0], 1, 1)
    return channels, height, width


def as_chw(values: Array) -> Array:
    """Reshape an image or a vector to (C, H, W), so that an `ElementIndex` indexes it."""
    return values.reshape(as_3d(values.shape))


def as_batch(values: Array) -> Array:
    """Reshape an image or a vector to a batch of one sample, (C, H, W, 1)."""
    return values.reshape(*as_3d(values.shape), 1)


def to_readonly_array(values: ArrayLike, dtype: DTypeLike = float) -> Array:
    """Return a read-only copy of `values` in `dtype`, or `values` itself if it already is one."""
    if isinstance(values, np.ndarray) and values.dtype == dtype and not values.flags.writeable:
        base = values.base
        if isinstance(base, bytes | None) or (
            isinstance(base, np.ndarray) and not base.flags.writeable
        ):
            return values
    array = np.array(values, dtype=dtype, order="C")
    array.flags.writeable = False
    return array


def to_weight_array(values: Array) -> Array:
    """Like `to_readonly_array`, but a large float32 or float16 array keeps its dtype."""
    is_compact = values.size >= MIN_COMPACT_ELEMENTS and values.dtype in (np.float32, np.float16)
    return to_readonly_array(values, values.dtype if is_compact else float)


def freeze_array(array: Array) -> Array:
    """Make `array` and its base read-only, so that a scene can hold it without a copy.

    Nothing else may have a writable view of it.
    """
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False
    array.flags.writeable = False
    return array


def split_rows(array: Array) -> Iterator[slice]:
    """Yield slices of the first axis of `array` that each fit in the CPU cache as float64."""
    row_count = max(_BLOCK_ELEMENTS * len(array) // max(array.size, 1), 1)
    return (slice(start, start + row_count) for start in range(0, len(array), row_count))


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def is_likely_channels_last(shape: Shape) -> bool:
    """Return whether `shape` resembles (H, W, C), the layout of Pillow, OpenCV and Keras."""
    return len(shape) == 3 and shape[2] <= 4 and min(shape[:2]) > max(shape[2], 3)


def are_arrays_equal(a: Array, b: Array) -> bool:
    """Return whether `a` and `b` are the same object, or have equal shapes and elements."""
    return a is b or np.array_equal(a, b)


def are_params_equal(a: Params, b: Params) -> bool:
    return a.keys() == b.keys() and all(are_arrays_equal(a[name], b[name]) for name in a)


def downcast_losslessly(values: Array) -> Array:
    """Return float64 `values` as float32 if that is exact, as for imported weights."""
    if values.dtype != float:
        return values
    with np.errstate(over="ignore"):
        as_float32 = values.astype(np.float32)
    return as_float32 if np.array_equal(as_float32, values) else values


def hash_array(values: Array) -> str:
    """Return a 16-digit hexadecimal hash of the shape, dtype and contents of `values`."""
    from hashlib import blake2b

    hasher = blake2b(repr((values.shape, values.dtype.str)).encode(), digest_size=8)
    hasher.update(np.ascontiguousarray(values).data)
    return hasher.hexdigest()
