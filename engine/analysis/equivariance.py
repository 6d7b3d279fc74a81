"""Testing equivariance, f(T(x)) == T(f(x)), and invariance, f(T(x)) == f(x)."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache
from math import cos, radians, sin
from operator import mod
from typing import cast

import numpy as np

from convscope.engine.analysis.receptive_field import (
    compute_field_box,
    compute_receptive_field_geometries,
)
from convscope.engine.analysis.rounding import (
    ErrorBound,
    estimate_rounding_error,
    subtract_with_tolerance,
)
from convscope.engine.core.arrays import Array, Pair, split_rows, to_readonly_array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.tasks import StepProgress, poll_future, start_thread
from convscope.engine.graph.network import Network
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import AvgPool, GeoPool, Layer, MaxPool
from convscope.engine.scene import Scene

_LARGE_ARRAY_ELEMENTS = 100_000


@dataclass(frozen=True)
class SpatialTransform:
    """A flip, scaling and rotation about the center, then a translation. The size is kept."""

    row_shift: int = 0
    column_shift: int = 0
    degrees: int = 0  # clockwise
    is_flipped: bool = False
    scale: float = 1
    wrap: bool = False  # circular padding instead of zero padding

    @property
    def is_shift(self) -> bool:
        return not self.degrees and not self.is_flipped and self.scale == 1

    @property
    def is_identity(self) -> bool:
        return self.is_shift and not self.row_shift and not self.column_shift

    def compute_source_coordinates(self, size: Pair) -> tuple[Array, Array, Array]:
        """Return each output element's nearest source row and column, and an in-bounds mask."""
        height, width = size
        y, x = np.indices(size, float, sparse=True)
        y, x = y - self.row_shift - (height - 1) / 2, x - self.column_shift - (width - 1) / 2
        cosine, sine = (round(f(radians(self.degrees)), 12) / self.scale for f in (cos, sin))
        y, x = cosine * y - sine * x, (sine * y + cosine * x) * (-1 if self.is_flipped else 1)
        rows, columns = np.floor(y + height / 2).astype(int), np.floor(x + width / 2).astype(int)
        is_in_bounds = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return rows % height, columns % width, is_in_bounds

    def apply(self, values: Array) -> Array:
        """Transform (C, H, W) `values` with nearest-neighbor sampling."""
        rows, columns, is_in_bounds = self.compute_source_coordinates(values.shape[1:])
        transformed = values.reshape(len(values), -1).take(rows * values.shape[2] + columns, axis=1)
        if not self.wrap:
            transformed[:, ~is_in_bounds] = 0
        return transformed


class EquivarianceResult(Enum):
    """The values are those of the lesson query `verdict`."""

    INPUT_UNCHANGED = "still"  # T(x) == x, so nothing is tested
    INVARIANT = "invariant"  # f(T(x)) == f(x)
    EQUAL = "equal"  # f(T(x)) == T(f(x))
    EQUAL_INSIDE = "equal-inside"  # equal except near the border
    ALL_BORDER = "all-border"  # unequal, but every element is near the border
    DIFFERENT = "different"


@dataclass(frozen=True, eq=False)
class EquivarianceCheck:
    """Compares f(T(x)) with T(f(x)) at one layer. T is not applied to a vector output."""

    scene: Scene
    layer_index: int
    transform: SpatialTransform

    @cached_property
    def transformed_input(self) -> Array:
        """T(x), with the input's shape (C, H, W)."""
        return self.transform.apply(self.scene.input)

    @property
    def original_output(self) -> Array:
        """f(x), with the layer's output shape, (C, H, W) or (C,)."""
        return self.scene.outputs[self.layer_index]

    @cached_property
    def transformed_scene(self) -> Scene:
        if self.transform.is_identity:
            return self.scene
        return replace(self.scene, input=to_readonly_array(self.transformed_input))

    def compute_incrementally(self) -> Iterator[StepProgress]:
        """Fill the cached properties, yielding before each step."""
        original = yield from self.scene.outputs.compute_incrementally(self.layer_index)
        if not self._is_cached(EquivarianceCheck.transformed_scene):
            yield StepProgress(0, self.scene.input.size > _LARGE_ARRAY_ELEMENTS)
        yield from self.transformed_scene.outputs.compute_incrementally(self.layer_index)
        if original.size > _LARGE_ARRAY_ELEMENTS:
            yield from poll_future(self._comparison)
        elif not self._is_cached(EquivarianceCheck.result):
            yield StepProgress(1)
            self._compare_outputs()

    def _compare_outputs(self) -> None:
        for name in ("difference", "invariance_error", "equivariance_error", "result"):
            getattr(self, name)

    @cached_property
    def _comparison(self) -> Future[None]:
        """Compares large outputs on a thread, since each pass over them would delay a key."""
        # The thread must not run a layer, so `inputs` keeps what it reads cached.
        inputs = [self.original_output, self.output_of_transformed, self._error_bound]

        def compare_outputs() -> None:
            self._compare_outputs()
            inputs.clear()

        return start_thread(compare_outputs)

    def _is_cached(self, attribute: object) -> bool:
        return cast("cached_property[object]", attribute).attrname in vars(self)

    @property
    def output_of_transformed(self) -> Array:
        """f(T(x))."""
        return self.transformed_scene.outputs[self.layer_index]

    @property
    def is_map(self) -> bool:
        return compute_receptive_field_geometries(self.scene.network)[self.layer_index].is_map

    @property
    def jump(self) -> tuple[Fraction, Fraction]:
        return compute_receptive_field_geometries(self.scene.network)[self.layer_index].jump

    @property
    def output_shift(self) -> tuple[Fraction, Fraction]:
        """The translation in this layer's elements: pixels / jump."""
        return self.transform.row_shift / self.jump[0], self.transform.column_shift / self.jump[1]

    @property
    def largest_jump(self) -> tuple[Fraction, Fraction]:
        """The largest jump on any path to this layer. In a U-Net it exceeds `jump`."""
        return compute_receptive_field_geometries(self.scene.network)[self.layer_index].largest_jump

    @property
    def is_multiple_of_jump(self) -> bool:
        shifts = (self.transform.row_shift, self.transform.column_shift) * 2
        return not any(map(mod, shifts, (*self.jump, *self.largest_jump)))

    @cached_property
    def output_transform(self) -> SpatialTransform:
        """The transform of the feature map, with its shift truncated to whole elements."""
        return replace(
            self.transform,
            row_shift=int(self.output_shift[0]),
            column_shift=int(self.output_shift[1]),
        )

    @cached_property
    def transformed_output(self) -> Array:
        """T(f(x))."""
        return (
            self.output_transform.apply(self.original_output)
            if self.is_map
            else self.original_output
        )

    @cached_property
    def _error_bound(self) -> ErrorBound:
        return estimate_rounding_error(self.scene, self.layer_index)

    @cached_property
    def difference(self) -> Array:
        """f(T(x)) - T(f(x)), with the layer's output shape. Rounding errors are set to 0."""
        return subtract_with_tolerance(
            self.output_of_transformed, self.transformed_output, self._error_bound
        )

    @cached_property
    def interior_mask(self) -> Array:
        """An (H, W) mask of the elements whose receptive fields avoid padding on both sides of the
        comparison.
        """
        interior = _compute_interior_mask(self.scene.network, self.layer_index)
        rows, columns, is_in_bounds = self.output_transform.compute_source_coordinates(
            interior.shape
        )
        return np.asarray(interior & is_in_bounds & interior[rows, columns])

    @cached_property
    def result(self) -> EquivarianceResult:
        if np.array_equal(self.transformed_input, self.scene.input):
            return EquivarianceResult.INPUT_UNCHANGED
        if not self.invariance_error:
            return EquivarianceResult.INVARIANT
        if not self.difference.any():
            return EquivarianceResult.EQUAL
        if (
            self.is_map
            and self.interior_mask.any()
            and not self.difference[:, self.interior_mask].any()
        ):
            return EquivarianceResult.EQUAL_INSIDE
        if (
            self.is_map
            and self.transform.is_shift
            and self.is_multiple_of_jump
            and not self.interior_mask.any()
        ):
            return EquivarianceResult.ALL_BORDER
        return EquivarianceResult.DIFFERENT

    @cached_property
    def invariance_error(self) -> float:
        """The relative distance between f(T(x)) and f(x), from 0 to 1."""
        return _compute_relative_distance(
            self.output_of_transformed, self.original_output, self._error_bound
        )

    @cached_property
    def equivariance_error(self) -> float:
        """The relative distance between f(T(x)) and T(f(x)) in the interior. NaN if they differ and
        the interior is empty.
        """
        if self.is_map and not self.interior_mask.any():
            return np.nan if self.difference.any() else 0.0
        return _compute_relative_distance(
            self.output_of_transformed,
            self.transformed_output,
            self._error_bound,
            self.interior_mask if self.is_map else None,
        )


def _compute_relative_distance(
    a: Array, b: Array, error_bound: ErrorBound, mask: Array | None = None
) -> float:
    """sum |a - b| / (sum |a| + sum |b|), over the positions in the (H, W) `mask` if it is given."""

    def iterate_blocks() -> Iterator[tuple[Array, Array]]:
        for channels in split_rows(a):
            selection = channels if mask is None else (channels, mask)
            yield a[selection], b[selection]

    # Dividing by the peak keeps the sums finite.
    peak = max(abs(array).max() for block in iterate_blocks() for array in block)
    if not peak:
        return 0.0
    sums = np.zeros(3)
    for block in iterate_blocks():
        arrays = (subtract_with_tolerance(*block, error_bound), *block)
        sums += [(abs(array) / peak).sum() for array in arrays]
    distance, norm_a, norm_b = sums
    return float(distance / (norm_a + norm_b))


@lru_cache(maxsize=4)
def _compute_interior_mask(network: Network, layer_index: int) -> Array:
    geometry = compute_receptive_field_geometries(network)[layer_index]
    first_box = compute_field_box(network, layer_index, (0, 0, 0))
    interior = []
    for axis in (0, 1):
        # Receptive fields are evenly spaced, to within a pixel after a transposed convolution.
        margin = int(geometry.jump[axis].denominator > 1)
        numerator, denominator = geometry.jump[axis].as_integer_ratio()
        starts = [
            first_box[axis].start + index * numerator // denominator
            for index in range(network.shapes[layer_index][axis + 1])
        ]
        last_start = network.input_shape[axis + 1] - geometry.size[axis] - margin
        interior.append([0 <= start <= last_start for start in starts])
    return np.outer(interior[0], interior[1])


@dataclass(frozen=True, eq=False)
class PoolingResult:
    """One pooling layer's output on a transformed input, or the reason that it failed."""

    layer: Layer
    output: Array | None = None
    changed_mask: Array | None = None
    error_message: str = ""


def compare_pooling_modes(
    original: Array, transformed: Array, size: Pair, stride: Pair | None
) -> list[PoolingResult]:
    """Apply max, average and geometric pooling to both arrays, and compare the outputs."""
    results = []
    for pool_type in (MaxPool, AvgPool, GeoPool):
        layer = pool_type(size, stride)
        try:
            before, after = (Scene.build([layer], array) for array in (original, transformed))
            changed = (
                subtract_with_tolerance(
                    after.output, before.output, estimate_rounding_error(before, 1)
                )
                != 0
            )
            results.append(PoolingResult(layer, after.output, changed))
        except LayerError as error:
            results.append(PoolingResult(layer, error_message=error.reason))
        except ConvscopeError as error:
            results.append(PoolingResult(layer, error_message=str(error)))
    return results
