"""Pooling layers: each window of each channel is reduced to one value. They have no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Floats,
    IndexBlock,
    Pair,
    Params,
    Shape,
    as_3d,
    as_chw,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import SIGNIFICANT_DIGITS, format_equals, format_number
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import MAX_DISPLAYED_TERMS, Terms, build_mean_terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import (
    Connectivity,
    SeparableConnectivity,
    connect_all_to_one,
)
from convscope.engine.ops.pooling import (
    reduce_windows,
    scatter_grad_to_argmax,
    scatter_grad_to_window,
)
from convscope.engine.ops.window import NO_PADDING, Padding, Window, WindowAxis, create_window


@dataclass(frozen=True)
class Pool(Layer):
    """Maps (C, H, W) to (C, H_out, W_out). `size` is PyTorch's `kernel_size`."""

    category = LayerCategory.POOLING

    size: Pair
    stride: Pair | None = None  # None means `size`: non-overlapping windows

    def __post_init__(self) -> None:
        if self.stride == self.size:
            object.__setattr__(self, "stride", None)

    def get_window(self, shape: Shape) -> Window:
        return create_window(shape, self.size, self.stride or self.size)

    def get_output_shape(self, shape: Shape) -> Shape:
        window = self.get_window(shape)
        for axis in window.axes:
            padding = max(axis.pad_before, axis.pad_after)
            if padding > axis.span // 2:
                raise ConvscopeError(
                    _(
                        "pad={padding} is more than half of the window size {size}. Use less "
                        "padding."
                    ).format(padding=padding, size=axis.span)
                )
            if _has_padding_only_window(axis):
                raise ConvscopeError(
                    _(
                        "with dilation={dilation}, a window contains only padding. Use less "
                        "dilation or padding."
                    ).format(dilation=axis.dilation)
                )
        return (shape[0], *window.output_size)

    def count_workspace_elements(self, shape: Shape) -> int:
        return 2 * shape[0] * prod(self.get_window(shape).padded_size)

    def _extract_channel_window(self, index: ElementIndex, x: Array) -> tuple[IndexBlock, Array]:
        return self.extract_window(index, x, range(index[0], index[0] + 1))


def _has_padding_only_window(axis: WindowAxis) -> bool:
    """Return whether dilation makes a window that starts in the padding skip the whole input."""
    starts = range(-axis.pad_before, 0, axis.stride)[
        : min(axis.output_size, limits.MAX_KERNEL_SIZE)
    ]
    return axis.dilation > axis.input_size and any(
        start % axis.dilation >= axis.input_size for start in starts
    )


@dataclass(frozen=True)
class MaxPool(Pool):
    """`nn.MaxPool2d`: the maximum of each window. Padding is -inf, and `ceil` is `ceil_mode`."""

    keyword = "maxpool"
    description = N_("Keeps the largest value of each window.")
    title = N_("Max pool")
    padding_value = -np.inf

    pad: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    ceil: bool = False

    def get_window(self, shape: Shape) -> Window:
        return create_window(
            shape, self.size, self.stride or self.size, self.pad, self.dilation, self.ceil
        )

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return reduce_windows(np.maximum, x, self.get_window(x.shape[:3]), buffers, padding=-np.inf)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # Each window's gradient goes to its argmax, which in a tie is the first maximum.
        return [scatter_grad_to_argmax(grad, x, y, self.get_window(x.shape[:3]), buffers)]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        return describe_maximum(*self._extract_channel_window(index, x), result)


def describe_maximum(block: IndexBlock, values: Array, result: float) -> Terms:
    """Return the Terms of max(values). `values` is (channels, rows, columns) over `block`."""
    # Values that differ only by floating-point rounding count as tied.
    is_max = values >= result - abs(result) * 10.0 ** -(SIGNIFICANT_DIGITS + 2)
    value_texts = [format_number(value) for value in values.ravel()[:MAX_DISPLAYED_TERMS].tolist()]
    if values.size > MAX_DISPLAYED_TERMS:
        value_texts.append("...")
    equation = f"max({', '.join(value_texts)}) {format_equals(result)}"
    if (tie_count := int(is_max.sum())) > 1:
        equation += "  " + _("({count} elements tie)").format(count=tie_count)
    return Terms(block, values, result, equation, winners=is_max)


@dataclass(frozen=True)
class AvgPool(Pool):
    """`nn.AvgPool2d`: the mean of each window.

    `ceil` is `ceil_mode`. `countpad` is `count_include_pad`: whether padding counts in the divisor.
    """

    keyword = "avgpool"
    description = N_("Takes the mean of each window.")
    title = N_("Average pool")
    is_summation = True

    pad: Padding = NO_PADDING
    ceil: bool = False
    countpad: bool = True

    def get_window(self, shape: Shape) -> Window:
        return create_window(shape, self.size, self.stride or self.size, self.pad, ceil=self.ceil)

    def get_divisors(self, shape: Shape) -> tuple[Array, Array]:
        """Return (H_out,) and (W_out,) element counts, whose outer product is the divisor."""
        window = self.get_window(shape)
        return _count_window_elements(window.rows, self.countpad), _count_window_elements(
            window.columns, self.countpad
        )

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        sums = reduce_windows(np.add, x, self.get_window(x.shape[:3]), buffers)
        return sums / _get_divisor_array(self, x.shape[:3], x.dtype)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dy/dx = 1 / divisor for every element of the window.
        element_grad = grad / _get_divisor_array(self, x.shape[:3], x.dtype)
        return [scatter_grad_to_window(element_grad, x, self.get_window(x.shape[:3]), buffers)]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        rows, columns = self.get_divisors(x.shape)
        return build_mean_terms(
            *self._extract_channel_window(index, x), int(rows[index[1]] * columns[index[2]]), result
        )


@lru_cache(maxsize=16)
def _get_divisor_array(layer: AvgPool, shape: Shape, dtype: np.dtype[np.floating]) -> Array:
    """Return each window's divisor as (H_out, W_out, 1), or (1, 1, 1) if all are equal."""
    divisors = np.outer(*layer.get_divisors(shape)).astype(dtype)[..., None]
    return divisors[:1, :1] if (divisors == divisors[0, 0]).all() else divisors


def _count_window_elements(axis: WindowAxis, include_padding: bool) -> Array:
    """Return each window's element count along `axis`, excluding any `ceil_mode` overhang."""
    first, end = (
        (-axis.pad_before, axis.input_size + axis.pad_after)
        if include_padding
        else (0, axis.input_size)
    )
    return np.asarray(
        (axis.window_starts + axis.kernel_size).clip(first, end)
        - axis.window_starts.clip(first, end)
    )


class GeoPool(Pool):
    """The geometric mean of each window's n values: y = prod(x)^(1/n) = exp(mean(ln x))."""

    keyword = "geopool"
    description = N_("Takes the geometric mean of each window. No value may be negative.")
    title = N_("Geometric pool")

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        window = self.get_window(x.shape[:3])
        min_value = float(reduce_windows(np.minimum, x, window, buffers).min())
        if min_value < 0:
            raise ConvscopeError(
                _(
                    "the geometric mean is undefined for negative values, and the input has "
                    "{value}. Add a relu before this layer."
                ).format(value=format_number(min_value))
            )
        # log(0) = -inf and exp(-inf) = 0, so a window that contains 0 gives 0.
        mean_logarithm = reduce_windows(np.add, np.log(x), window, buffers) / prod(self.size)
        y: Floats = np.exp(mean_logarithm)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # dy/dx = y / (n * x). At x = 0 the derivative is not finite, and 0 is used.
        scattered_grad = scatter_grad_to_window(
            grad * y / prod(self.size), x, self.get_window(x.shape[:3]), buffers
        )
        dx: Floats = scattered_grad / np.where(x > 0, x, np.inf)
        return [dx]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block, values = self._extract_channel_window(index, x)
        factors = " * ".join(
            format_number(value) for value in values.ravel()[:MAX_DISPLAYED_TERMS].tolist()
        )
        if values.size > MAX_DISPLAYED_TERMS:
            factors += " * ..."
        return Terms(
            block, values, result, f"({factors})^(1/{values.size}) {format_equals(result)}"
        )


class GlobalPool(Layer):
    """Reduces each whole channel to one value: (C, H, W) becomes (C,)."""

    category = LayerCategory.POOLING

    def get_output_shape(self, shape: Shape) -> Shape:
        return shape[:1]

    def get_connectivity(self, shape: Shape) -> Connectivity:
        height, width = as_3d(shape)[1:]
        return SeparableConnectivity(None, connect_all_to_one(height), connect_all_to_one(width))

    def _get_channel(self, index: ElementIndex, x: Array) -> tuple[IndexBlock, Array]:
        values = as_chw(x)[index[0] : index[0] + 1]
        return IndexBlock(np.array(index[:1]), *map(np.arange, values.shape[1:])), values


class GlobalAvgPool(GlobalPool):
    """Global average pooling, as `nn.AdaptiveAvgPool2d(1)` then flatten: y[c] = mean(x[c])."""

    keyword = "gap"
    description = N_("Global average pooling: one number for each channel.")
    title = N_("Global average")
    is_summation = True

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        elements = x.reshape(len(x), -1, x.shape[3])
        sums = np.ones(elements.shape[1], x.dtype) @ elements  # ten times faster than `sum`
        means: Floats = sums[:, None, None] / elements.shape[1]
        return means

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [np.full(x.shape, grad / (x.shape[1] * x.shape[2]))]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block, values = self._get_channel(index, x)
        return build_mean_terms(block, values, values.size, result)


class GlobalMaxPool(GlobalPool):
    """Global max pooling, as `nn.AdaptiveMaxPool2d(1)` then flatten: y[c] = max(x[c])."""

    keyword = "gmp"
    description = N_("Global max pooling: the largest value of each channel.")
    title = N_("Global max")

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y: Floats = x.max(axis=(1, 2), keepdims=True)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # As in max pooling, the first maximum takes the whole gradient.
        elements = x.reshape(len(x), -1, x.shape[3])
        dx = np.zeros(elements.shape, grad.dtype)
        np.put_along_axis(dx, elements.argmax(axis=1, keepdims=True), grad[:, 0], axis=1)
        return [dx.reshape(x.shape)]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        return describe_maximum(*self._get_channel(index, x), result)
