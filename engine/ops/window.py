"""The sliding-window geometry shared by convolution and pooling.

Rows and columns are independent, so everything is computed per `WindowAxis`, and a `Window` is a
pair of them. A *kernel offset* is an index into the kernel. A *coordinate* counts from the first
input element, so padding has coordinates below 0 or from `input_size` on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from convscope.engine.core.arrays import Array, Pair, Shape, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.ops.banded import BandedMatrix

type Padding = tuple[int, int, int, int] | Literal["same"]  # top, left, bottom, right
NO_PADDING: Padding = (0, 0, 0, 0)
PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
NO_SOURCE_INDEX = -1  # the source index of constant padding


@dataclass(frozen=True)
class WindowAxis:
    """The geometry of a sliding window along the rows or along the columns."""

    input_size: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    ceil_mode: bool = False
    padding_mode: str = "zeros"

    @property
    def span(self) -> int:
        """The effective kernel size, including the gaps that dilation inserts."""
        return self.dilation * (self.kernel_size - 1) + 1

    @cached_property
    def output_size(self) -> int:
        """floor((input_size + padding - span) / stride) + 1.

        With `ceil_mode`, a partial last window counts, unless it starts after the input.
        """
        slack = self.pad_before + self.input_size + self.pad_after - self.span
        if not self.ceil_mode:
            return slack // self.stride + 1
        count = math.ceil(slack / self.stride) + 1
        return count - 1 if self._starts_outside(count - 1) else count

    def _starts_outside(self, output_index: int) -> bool:
        return output_index * self.stride >= self.pad_before + self.input_size

    @cached_property
    def padded_size(self) -> int:
        """The input size plus padding, plus any overhang of the last window in `ceil_mode`."""
        last_end = (self.output_size - 1) * self.stride + self.span
        return max(self.pad_before + self.input_size + max(self.pad_after, 0), last_end)

    @property
    def trailing_padding(self) -> int:
        """The number of elements after the input: `pad_after` plus any overhang."""
        return self.padded_size - self.input_size - self.pad_before

    @property
    def input_slice(self) -> slice:
        """The slice of the padded input that holds the input."""
        return slice(self.pad_before, self.pad_before + self.input_size)

    @property
    def offsets(self) -> range:
        """The coordinates that output index 0 reads."""
        return range(-self.pad_before, self.span - self.pad_before, self.dilation)

    @property
    def window_starts(self) -> Array:
        """The first coordinate of each window, shape (output_size,)."""
        return np.arange(self.output_size) * self.stride - self.pad_before

    def get_window_coordinates(self, output_indices: int | Array) -> Array:
        """Return the coordinates that `output_indices` read, shape (..., kernel_size)."""
        start = np.asarray(output_indices) * self.stride - self.pad_before
        return np.asarray(np.add.outer(start, np.arange(self.kernel_size) * self.dilation))

    def get_offset_coordinates(self, kernel_offset: int) -> Array:
        """Return the coordinate that `kernel_offset` reads in each window, (output_size,)."""
        return self.window_starts + kernel_offset * self.dilation

    def get_source_indices(self, coordinates: Array) -> Array:
        """Map `coordinates` to input indices. Constant padding maps to NO_SOURCE_INDEX."""
        last = self.input_size - 1
        if self.padding_mode == "reflect":
            mirrored_at_start = abs(coordinates)
            return np.asarray(np.minimum(mirrored_at_start, 2 * last - mirrored_at_start))
        if self.padding_mode == "replicate":
            return np.clip(coordinates, 0, last)
        if self.padding_mode == "circular":
            return coordinates % self.input_size
        return np.where((coordinates >= 0) & (coordinates <= last), coordinates, NO_SOURCE_INDEX)

    @cached_property
    def padding_copies(self) -> list[Pair]:
        """(padded index, input index) for each padding element that copies an input element."""
        if self.padding_mode == "zeros":
            return []
        padding = np.r_[: self.pad_before, self.input_slice.stop : self.padded_size]
        return list(
            zip(
                padding.tolist(),
                self.get_source_indices(padding - self.pad_before).tolist(),
                strict=True,
            )
        )

    @property
    def connection_counts(self) -> BandedMatrix:
        """A matrix whose [i, p] is the number of kernel offsets at which output i reads input p."""
        return _count_connections(self)

    @property
    def formula(self) -> str:
        """The output-size formula with this axis's values substituted."""
        is_symmetric = self.pad_before == self.pad_after
        padding = (
            f"2*{self.pad_before}" if is_symmetric else f"{self.pad_before} + {self.pad_after}"
        )
        span = (
            f"({self.dilation}*({self.kernel_size} - 1) + 1)"
            if self.dilation > 1
            else self.kernel_size
        )
        rounding = "ceil" if self.ceil_mode else "floor"
        text = f"{rounding}(({self.input_size} + {padding} - {span}) / {self.stride}) + 1"
        slack = self.pad_before + self.input_size + self.pad_after - self.span
        if self.ceil_mode and self._starts_outside(math.ceil(slack / self.stride)):
            text += " - 1 " + _("(starts outside)")
        return f"{text} = {self.output_size}"


@lru_cache(maxsize=32)
def _count_connections(axis: WindowAxis) -> BandedMatrix:
    def get_rows(output_indices: Array) -> tuple[Array, Array]:
        sources = axis.get_source_indices(axis.get_window_coordinates(output_indices))
        return sources, (sources != NO_SOURCE_INDEX).astype(np.uint32)

    return BandedMatrix.from_rows((axis.output_size, axis.input_size), get_rows)


@dataclass(frozen=True)
class Window:
    """The geometry of a 2-D sliding window over one input size."""

    rows: WindowAxis
    columns: WindowAxis

    @property
    def axes(self) -> tuple[WindowAxis, WindowAxis]:
        return self.rows, self.columns

    @cached_property
    def output_size(self) -> Pair:
        return self.rows.output_size, self.columns.output_size

    @cached_property
    def padded_size(self) -> Pair:
        return self.rows.padded_size, self.columns.padded_size

    @cached_property
    def is_padded(self) -> bool:
        return self.padded_size != (self.rows.input_size, self.columns.input_size)

    @cached_property
    def is_same_padded(self) -> bool:
        """Whether the stride is 1 and symmetric zero padding preserves the input size."""
        return all(
            (axis.stride, axis.padding_mode) == (1, "zeros")
            and 2 * axis.pad_before == 2 * axis.pad_after == axis.span - 1
            for axis in self.axes
        )

    @cached_property
    def has_overlap(self) -> bool:
        return any(axis.stride < axis.span for axis in self.axes)

    @property
    def formula(self) -> str:
        return join_axis_formulas(self.rows.formula, self.columns.formula)

    def count_workspace_elements(self, channels: int) -> int:
        """Return the element count of the padded input plus its im2col rows, for one sample."""
        unfolded = self.columns.kernel_size * self.columns.output_size
        return channels * self.rows.padded_size * (self.columns.padded_size + unfolded)


def take_extremes(coordinates: Sequence[int], count: int = 64) -> set[int]:
    """Return the first and last `count` sorted `coordinates`, which bound a receptive field."""
    return {*coordinates[:count], *coordinates[-count:]}


def join_axis_formulas(rows: str, columns: str) -> str:
    """Return one formula if the two are equal, otherwise both."""
    return rows if rows == columns else f"{rows}; {columns}"


@lru_cache(maxsize=256)
def create_window(
    shape: Shape,
    kernel: Pair,
    stride: Pair,
    pad: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    ceil: bool = False,
    fill: str = "zeros",
) -> Window:
    """Return the window geometry for an input of `shape`, (C, H, W) or (C,).

    With `pad="same"`, the output size is ceil(input size / stride), and an odd total padding puts
    the extra element last. Raises ConvscopeError if the window exceeds the padded input, or if the
    padding is too wide for its mode.
    """
    axes = []
    for dimension, size in enumerate(as_3d(shape)[1:]):
        if pad == "same":
            span = WindowAxis(size, kernel[dimension], dilation=dilation[dimension]).span
            output_size = math.ceil(size / stride[dimension])
            total_padding = max((output_size - 1) * stride[dimension] + span - size, 0)
            pad_before, pad_after = total_padding // 2, total_padding - total_padding // 2
        else:
            pad_before, pad_after = pad[dimension], pad[dimension + 2]
        axes.append(
            WindowAxis(
                size,
                kernel[dimension],
                stride[dimension],
                dilation[dimension],
                pad_before,
                pad_after,
                ceil,
                fill,
            )
        )
    if any(axis.output_size < 1 for axis in axes):
        raise ConvscopeError(
            _("its {window} window does not fit in the padded {size} input.").format(
                window=format_shape(tuple(axis.span for axis in axes)),
                size=format_shape(
                    tuple(axis.pad_before + axis.input_size + axis.pad_after for axis in axes)
                ),
            )
        )
    for axis in axes:
        max_padding = {"reflect": axis.input_size - 1, "circular": axis.input_size}.get(fill)
        padding = max(axis.pad_before, axis.pad_after)
        if max_padding is not None and padding > max_padding:
            raise ConvscopeError(
                _(
                    "fill={fill} can pad an axis of size {size} by at most {limit}, but pad is "
                    "{padding}."
                ).format(fill=fill, size=axis.input_size, limit=max_padding, padding=padding)
            )
    return Window(*axes)
