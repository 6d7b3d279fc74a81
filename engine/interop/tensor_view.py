"""A tensor of an imported model, represented as a lazy view of one layer's output.

Frameworks transpose, reshape and slice tensors, whereas a scene's activations are always (C, H, W).
A view stores, in the tensor's own shape, each element's flat index in the layer's output.
Transforming the tensor transforms those indices, and the builder converts them to layers only when
an operation needs the values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from convscope.engine.core.arrays import Array, Shape, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory

INDEXING_BYTES = 32  # for each element that is rearranged: its index, and temporary arrays


def make_flat_indices(count: int) -> Array:
    """Return `arange(count)`. Raises ConvscopeError if that exceeds the memory budget."""
    problem = _("rearranges too many elements ({count:,}).").format(count=count)
    check_memory(INDEXING_BYTES * count, problem)
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def can_broadcast(shape: Shape, target_shape: Shape) -> bool:
    """Return whether an array of `shape` broadcasts to exactly `target_shape`."""
    sizes = zip(reversed(shape), reversed(target_shape), strict=False)
    return len(shape) <= len(target_shape) and all(size in (1, target) for size, target in sizes)


@dataclass(eq=False)
class TensorView:
    layer_index: int
    shape: Shape  # the first axis is the batch, of size 1
    explicit_indices: Array | None = None  # None means 0, 1, 2, ...
    pending_affine: tuple[Array, Array] | None = None  # scale and shift, not yet applied

    @classmethod
    def from_layer(cls, layer_index: int, shape: Shape) -> TensorView:
        """Return a view of a layer's whole output. `shape` excludes the batch axis."""
        return cls(layer_index, (1, *shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def flat_indices(self) -> Array:
        """The flat index of each element in the layer's output, in this view's shape."""
        return (
            make_flat_indices(self.size).reshape(self.shape)
            if self.explicit_indices is None
            else self.explicit_indices
        )

    def rearrange(self, transform: Callable[[Array], Array]) -> TensorView:
        """Return the view after `transform`, which moves or selects an array's elements."""
        indices = transform(self.flat_indices)
        if indices.ndim < 2 or len(indices) != 1 or not indices.size:
            message = _(
                "turns shape {shape} into {result}. The result must have the batch axis first, "
                "at least one more axis, and no axis of size 0."
            )
            raise ConvscopeError(message.format(shape=self.shape, result=indices.shape))
        affine = self.pending_affine and (
            transform(self.pending_affine[0]),
            transform(self.pending_affine[1]),
        )
        return TensorView(self.layer_index, indices.shape, indices, affine)

    def move_axis(self, source: int, destination: int) -> TensorView:
        """Return the view after `np.moveaxis`, or this view if the two axes are the same."""
        if (source - destination) % self.rank == 0:
            return self
        return self.rearrange(lambda indices: np.moveaxis(indices, source, destination))

    def reshape(self, sizes: Sequence[int]) -> TensorView:
        """Return the view with shape `sizes`, which may contain -1. The batch size must stay 1."""
        sample_size = -1 if -1 in sizes[1:] else prod(sizes[1:])
        known_size = prod(size for size in sizes[1:] if size != -1)
        is_malformed = not sizes or min(sizes) < -1 or list(sizes[1:]).count(-1) > 1
        if is_malformed or (sample_size == -1 and (not known_size or self.size % known_size)):
            message = _("has shape={sizes}, which does not fit a tensor of shape {shape}.")
            raise ConvscopeError(message.format(sizes=tuple(sizes), shape=self.shape))
        if sizes[0] not in (1, -1) or sample_size not in (-1, self.size):
            message = _(
                "has shape={sizes}, but each sample is {shape}, which is {count} elements. "
                "Use {count} in place of {size}."
            )
            shape = format_shape(self.shape[1:])
            raise ConvscopeError(
                message.format(sizes=tuple(sizes), size=sample_size, shape=shape, count=self.size)
            )
        if self.explicit_indices is None and self.pending_affine is None and len(sizes) > 1:
            return TensorView(
                self.layer_index, np.broadcast_to(0, self.shape).reshape(1, *sizes[1:]).shape
            )
        return self.rearrange(lambda indices: indices.reshape(1, *sizes[1:]))

    def scale_and_shift(self, factor: Array | float = 1, shift: Array | float = 0) -> TensorView:
        """Return a view of `self * factor + shift`. Both must broadcast to this view's shape."""
        for constant_shape in (np.shape(factor), np.shape(shift)):
            if not can_broadcast(constant_shape, self.shape):
                message = _(
                    "has a constant of shape {constant}, which does not broadcast to its input's "
                    "shape {shape}."
                )
                raise ConvscopeError(message.format(constant=constant_shape, shape=self.shape))
        old_affine = self.pending_affine or (np.ones(()), np.zeros(()))
        with np.errstate(all="ignore"):
            new_affine = old_affine[0] * factor, old_affine[1] * factor + shift
        affine = (
            np.broadcast_to(new_affine[0], self.shape),
            np.broadcast_to(new_affine[1], self.shape),
        )
        return TensorView(self.layer_index, self.shape, self.explicit_indices, affine)

    def is_contiguous(self, shape: Shape) -> bool:
        """Whether the view has every element of an output of `shape`, in the original order."""
        return self.size == prod(shape) and (
            self.explicit_indices is None
            or np.array_equal(self.explicit_indices.ravel(), make_flat_indices(self.size))
        )


def concatenate_views(views: Sequence[TensorView], axis: int) -> TensorView:
    """Concatenate views of the same layer's output along `axis`."""
    if len({(*view.shape[:axis], *view.shape[axis + 1 :]) for view in views}) > 1:
        message = _("has inputs of shapes {shapes}, which may differ only along axis {axis}.")
        shapes = ", ".join(str(view.shape) for view in views)
        raise ConvscopeError(message.format(shapes=shapes, axis=axis))
    indices = np.concatenate([view.flat_indices for view in views], axis)
    if not any(view.pending_affine for view in views):
        return TensorView(views[0].layer_index, indices.shape, indices)
    scales_and_shifts = zip(
        *(view.scale_and_shift().pending_affine or () for view in views), strict=True
    )
    factor, shift = (np.concatenate(parts, axis) for parts in scales_and_shifts)
    return TensorView(views[0].layer_index, indices.shape, indices, (factor, shift))
