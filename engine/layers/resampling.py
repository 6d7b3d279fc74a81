"""Layers that resize a feature map. Each output is a weighted mean of a few inputs.

The operation is separable: rows are resampled first, then columns. `dimension` is 0 for rows and 1
for columns, and `input_size` is the input's size along that dimension.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import ceil, floor
from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    IndexBlock,
    Pair,
    Params,
    Shape,
    as_3d,
    as_chw,
    format_shape,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import (
    Terms,
    build_mean_terms,
    format_abbreviated_sum,
    format_sum_result,
)
from convscope.engine.ops.banded import BandedMatrix
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import Connectivity, SeparableConnectivity
from convscope.engine.ops.window import (
    NO_SOURCE_INDEX,
    WindowAxis,
    create_window,
    join_axis_formulas,
    take_extremes,
)


class Resampling(Layer):
    """Y = R X C^T for each channel, where R is (H_out, H) and C is (W_out, W)."""

    category = LayerCategory.SHAPE

    @abstractmethod
    def get_output_size(self, dimension: int, input_size: int) -> int: ...

    @abstractmethod
    def get_input_range(self, dimension: int, input_size: int, output_index: int) -> range:
        """Return the coordinates that `output_index` reads. They may lie outside the input."""

    def get_coefficients(self, dimension: int, input_size: int, output_index: int) -> list[float]:
        """Return the coefficient of each coordinate in `get_input_range`. They sum to 1."""
        count = len(self.get_input_range(dimension, input_size, output_index))
        return [1 / count] * count

    def get_stride(self, dimension: int, input_size: int) -> Fraction:
        """Return the distance between adjacent outputs, measured in input elements."""
        return Fraction(input_size, self.get_output_size(dimension, input_size))

    def get_source_indices(self, input_size: int, coordinates: Array) -> Array:
        """Map `coordinates` to input indices. By default they are clamped to the input."""
        return np.clip(coordinates, 0, input_size - 1)

    def get_coefficient_matrix(self, dimension: int, input_size: int) -> BandedMatrix:
        """Return the (output size, input_size) matrix of coefficients along `dimension`."""
        return _build_coefficient_matrix(self, dimension, input_size)

    def get_output_shape(self, shape: Shape) -> Shape:
        channels, height, width = as_3d(shape)
        return channels, self.get_output_size(0, height), self.get_output_size(1, width)

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        for dimension in (0, 1):
            source_indices, coefficients = _build_interpolation_table(
                self, dimension, x.shape[dimension + 1]
            )
            coefficients = coefficients.astype(x.dtype).reshape(
                *coefficients.shape, *[1] * (2 - dimension)
            )
            products = (
                x.take(indices, dimension + 1) * coefficient
                for indices, coefficient in zip(source_indices, coefficients, strict=True)
            )
            x = sum(products, next(products))
        return x

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # Y = R X C^T, so dX = R^T dY C.
        rows, columns = self._get_coefficient_matrices(x.shape[:3])
        by_columns = columns.multiply_left(np.ascontiguousarray(np.moveaxis(grad, 3, 1)))
        dx = rows.multiply_left(by_columns.mT)  # (C, N, W, H)
        return [np.ascontiguousarray(dx.transpose(0, 3, 2, 1))]

    def _get_coefficient_matrices(self, shape: Shape) -> tuple[BandedMatrix, BandedMatrix]:
        _channel_count, height, width = as_3d(shape)
        return self.get_coefficient_matrix(0, height), self.get_coefficient_matrix(1, width)

    def get_connectivity(self, shape: Shape) -> Connectivity:
        rows, columns = self._get_coefficient_matrices(shape)
        return SeparableConnectivity(None, rows.nonzero_mask, columns.nonzero_mask)

    def get_spans_and_strides(self, shape: Shape) -> list[tuple[int, Fraction]]:
        return [
            (
                max(
                    len(self.get_input_range(dimension, input_size, output_index))
                    for output_index in range(64)
                ),
                self.get_stride(dimension, input_size),
            )
            for dimension, input_size in enumerate(as_3d(shape)[1:])
        ]

    def get_input_coordinates(self, dimension: int, outputs: set[int], shape: Shape) -> set[int]:
        input_size = as_3d(shape)[dimension + 1]
        return {
            coordinate
            for output_index in outputs
            for coordinate in take_extremes(
                self.get_input_range(dimension, input_size, output_index)
            )
        }

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        rows, columns = (
            matrix.get_row(output_index)
            for matrix, output_index in zip(
                self._get_coefficient_matrices(x.shape), index[1:], strict=True
            )
        )
        block = IndexBlock(np.array(index[:1]), np.flatnonzero(rows), np.flatnonzero(columns))
        values = as_chw(x)[np.ix_(*block)]
        if values.size < 2:
            equation = _("a copy {result}") if values.size else _("padding {result}")
            return Terms(block, values, result, equation.format(result=format_equals(result)))
        coefficients = np.outer(rows[block.rows], columns[block.columns])
        if self.category is LayerCategory.POOLING:
            return build_mean_terms(block, values, values.size, result)
        equation = format_abbreviated_sum(
            values.size,
            lambda flat_index: (
                f"{format_number(values.flat[flat_index])}*{format_number(coefficients.flat[flat_index])}"
            ),
        )
        return Terms(
            block, values, result, f"{equation} {format_sum_result(result, values * coefficients)}"
        )


@lru_cache(maxsize=32)
def _build_interpolation_table(
    layer: Resampling, dimension: int, input_size: int
) -> tuple[Array, Array]:
    """Return (source indices, coefficients), both (max inputs per output, output size).

    Column n describes output n. Unused entries have coefficient 0.
    """
    outputs = range(layer.get_output_size(dimension, input_size))
    max_input_count = max(
        len(layer.get_input_range(dimension, input_size, output_index)) for output_index in outputs
    )
    coordinates = np.zeros((max_input_count, len(outputs)), int)
    coefficients = np.zeros((max_input_count, len(outputs)))
    for output_index in outputs:
        input_range = layer.get_input_range(dimension, input_size, output_index)
        coordinates[: len(input_range), output_index] = input_range
        coefficients[: len(input_range), output_index] = layer.get_coefficients(
            dimension, input_size, output_index
        )
    source_indices = layer.get_source_indices(input_size, coordinates)
    return source_indices, np.where(source_indices == NO_SOURCE_INDEX, 0, coefficients)


@lru_cache(maxsize=8)
def _build_coefficient_matrix(layer: Resampling, dimension: int, input_size: int) -> BandedMatrix:
    source_indices, coefficients = _build_interpolation_table(layer, dimension, input_size)
    return BandedMatrix.from_rows(
        (source_indices.shape[1], input_size),
        lambda outputs: (source_indices[:, outputs].T, coefficients[:, outputs].T),
    )


def _compute_cubic_coefficient(distance: float) -> float:
    """Return Keys' cubic convolution kernel with a = -0.75, for a `distance` from 0 to 2."""
    if distance <= 1:
        return (1.25 * distance - 2.25) * distance**2 + 1
    return -0.75 * (distance - 1) * (distance - 2) ** 2


class Interpolation(Resampling):
    """`F.interpolate`: samples the input at evenly spaced coordinates.

    `nearest` copies the element at the start of the output's area, and `nearest-exact` the one at
    its center. `bilinear` interpolates between 2 elements along each axis, and `bicubic` between 4.
    `corners` is `align_corners`: the first and last outputs coincide with the first and last
    inputs.
    """

    if TYPE_CHECKING:

        @property
        def mode(self) -> str: ...

        @property
        def corners(self) -> bool: ...

    @abstractmethod
    def get_scale_factor(self, dimension: int, input_size: int) -> Fraction: ...

    def get_output_shape(self, shape: Shape) -> Shape:
        if self.corners and self.mode.startswith("nearest"):
            raise ConvscopeError(_("corners=yes needs mode=bilinear."))
        return super().get_output_shape(shape)

    def get_stride(self, dimension: int, input_size: int) -> Fraction:
        output_size = self.get_output_size(dimension, input_size)
        if self.corners and min(input_size, output_size) > 1:
            return Fraction(input_size - 1, output_size - 1)
        return 1 / self.get_scale_factor(dimension, input_size)

    def get_source_coordinate(self, dimension: int, input_size: int, output_index: int) -> Fraction:
        """Return the fractional input coordinate that `output_index` samples."""
        stride = self.get_stride(dimension, input_size)
        half = Fraction(1, 2)
        if not self.mode.startswith("nearest"):
            return output_index * stride if self.corners else (output_index + half) * stride - half
        offset = output_index if self.mode == "nearest" else output_index + half
        if stride.numerator == 1:
            return Fraction(floor(offset * stride))
        # PyTorch rounds to float32, which decides a coordinate that is exactly an integer.
        return Fraction(floor(np.float32(offset) * np.float32(stride)))

    def get_input_range(self, dimension: int, input_size: int, output_index: int) -> range:
        center = self.get_source_coordinate(dimension, input_size, output_index)
        margin = int(self.mode == "bicubic" and center.denominator > 1)
        return range(floor(center) - margin, ceil(center) + margin + 1)

    def get_coefficients(self, dimension: int, input_size: int, output_index: int) -> list[float]:
        center = self.get_source_coordinate(dimension, input_size, output_index)
        coordinates = self.get_input_range(dimension, input_size, output_index)
        distances = [abs(center - coordinate) for coordinate in coordinates]
        if self.mode == "bicubic":
            return [_compute_cubic_coefficient(float(distance)) for distance in distances]
        return [float(1 - distance) for distance in distances]


@dataclass(frozen=True)
class Upsample(Interpolation):
    """`nn.Upsample(scale_factor)`: (C, H, W) becomes (C, H * factor[0], W * factor[1]), rounded
    down.
    """

    keyword = "upsample"
    description = N_("Enlarges each feature map by nearest-neighbor or bilinear interpolation.")
    title = N_("Upsampled")

    factor: tuple[float, float]
    mode: str = "nearest"
    corners: bool = False

    def get_output_size(self, dimension: int, input_size: int) -> int:
        factor = self.factor[dimension]
        output_size = floor(input_size * factor)
        # If the size does not change, PyTorch's kernels disagree on whether the factor applies.
        if not output_size or (output_size == input_size > 1 and factor != 1):
            message = _(
                "scale_factor={factor} turns the size {size} into {result}. Use a larger factor, "
                "or resize."
            )
            raise ConvscopeError(message.format(factor=factor, size=input_size, result=output_size))
        return output_size

    def get_scale_factor(self, dimension: int, input_size: int) -> Fraction:
        return Fraction(self.factor[dimension]).limit_denominator(10**9)  # 1.1 is 11/10

    def format_size_formula(self, shape: Shape) -> str:
        formulas = []
        for dimension, input_size in enumerate(as_3d(shape)[1:]):
            factor = self.factor[dimension]
            product = (
                f"floor({input_size}*{factor})" if factor % 1 else f"{input_size}*{factor:.0f}"
            )
            formulas.append(f"{product} = {self.get_output_size(dimension, input_size)}")
        return join_axis_formulas(*formulas)


@dataclass(frozen=True)
class Resize(Interpolation):
    """`nn.Upsample(size)`: (C, H, W) becomes (C, grid[0], grid[1]), for any H and W."""

    keyword = "resize"
    description = N_("Resizes a feature map of any size to this size, by interpolation.")
    title = N_("Resized")

    grid: Pair
    mode: str = "nearest"
    corners: bool = False

    def get_output_size(self, dimension: int, input_size: int) -> int:
        return self.grid[dimension]

    def get_scale_factor(self, dimension: int, input_size: int) -> Fraction:
        return Fraction(self.grid[dimension], input_size)


@dataclass(frozen=True)
class AdaptivePool(Resampling):
    """`nn.AdaptiveAvgPool2d`: average pooling to the output size `grid`.

    Output row i averages input rows floor(i * H / H_out) up to, but excluding, ceil((i + 1) * H /
    H_out), and likewise for columns.
    """

    keyword = "adaptivepool"
    description = N_("Adaptive average pooling: reduces a feature map of any size to this size.")
    title = N_("Average pool")
    category = LayerCategory.POOLING
    is_summation = True

    grid: Pair

    def get_output_size(self, dimension: int, input_size: int) -> int:
        return self.grid[dimension]

    def get_input_range(self, dimension: int, input_size: int, output_index: int) -> range:
        stride = self.get_stride(dimension, input_size)
        return range(floor(output_index * stride), ceil((output_index + 1) * stride))


@dataclass(frozen=True)
class Pad(Resampling):
    """`F.pad`: (C, H, W) becomes (C, top + H + bottom, left + W + right). `fill` is the mode."""

    keyword = "pad"
    description = N_("Adds padding around each feature map.")
    title = N_("Padded")

    sides: tuple[int, int, int, int]  # top, left, bottom, right
    fill: str = "zeros"

    def get_output_shape(self, shape: Shape) -> Shape:
        return shape[0], *create_window(
            shape, (1, 1), (1, 1), self.sides, fill=self.fill
        ).output_size

    def get_output_size(self, dimension: int, input_size: int) -> int:
        return self.sides[dimension] + input_size + self.sides[dimension + 2]

    def get_stride(self, dimension: int, input_size: int) -> Fraction:
        return Fraction(1)

    def get_input_range(self, dimension: int, input_size: int, output_index: int) -> range:
        return range(output_index - self.sides[dimension], output_index - self.sides[dimension] + 1)

    def get_source_indices(self, input_size: int, coordinates: Array) -> Array:
        return WindowAxis(input_size, 1, padding_mode=self.fill).get_source_indices(coordinates)

    def format_size_formula(self, shape: Shape) -> str:
        formulas = []
        for dimension, input_size in enumerate(as_3d(shape)[1:]):
            pad_before, pad_after = self.sides[dimension::2]
            output_size = self.get_output_size(dimension, input_size)
            formulas.append(f"{pad_before} + {input_size} + {pad_after} = {output_size}")
        return join_axis_formulas(*formulas)


@dataclass(frozen=True)
class Crop(Resampling):
    """`x[:, :, top : H - bottom : stride[0], left : W - right : stride[1]]`."""

    keyword = "crop"
    description = N_("Removes rows and columns from the borders of each feature map.")
    title = N_("Cropped")

    sides: tuple[int, int, int, int]  # top, left, bottom, right
    stride: Pair = (1, 1)

    def get_kept_indices(self, dimension: int, input_size: int) -> range:
        """Return the input rows or columns that the output has."""
        start, trailing_count = self.sides[dimension::2]
        return range(start, input_size - trailing_count, self.stride[dimension])

    def get_output_shape(self, shape: Shape) -> Shape:
        output_shape = super().get_output_shape(shape)
        if not all(output_shape):
            message = _("it removes every row or column of {shape}. Crop less.")
            raise ConvscopeError(message.format(shape=format_shape(as_3d(shape))))
        return output_shape

    def get_output_size(self, dimension: int, input_size: int) -> int:
        return len(self.get_kept_indices(dimension, input_size))

    def get_stride(self, dimension: int, input_size: int) -> Fraction:
        return Fraction(self.stride[dimension])

    def get_input_range(self, dimension: int, input_size: int, output_index: int) -> range:
        coordinate = self.sides[dimension] + output_index * self.stride[dimension]
        return range(coordinate, coordinate + 1)

    def format_size_formula(self, shape: Shape) -> str:
        formulas = []
        for dimension, input_size in enumerate(as_3d(shape)[1:]):
            formula = " - ".join(map(str, (input_size, *self.sides[dimension::2])))
            if (stride := self.stride[dimension]) > 1:
                formula = f"ceil(({formula}) / {stride})"
            formulas.append(f"{formula} = {self.get_output_size(dimension, input_size)}")
        return join_axis_formulas(*formulas)
