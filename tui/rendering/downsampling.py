"""Downsample arrays for display, preserving thin lines without adding noise."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import ceil

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.tui.rendering.array_cache import cache_per_array
from convscope.tui.rendering.colors import ColorScale
from convscope.tui.rendering.zoom import get_downsampled_length

_MAX_MATRIX_WIDTH = 1000  # elements; a larger matrix of area weights is slow to build
_BAND_ELEMENTS = 30_000
_FAINT_THRESHOLD = 0.16
_SKEW_WEIGHT = 0.35  # how far a gray pixel moves from its mean toward its outliers


def _list_intervals(element_count: int, factor: float, subpixel_count: int) -> tuple[Array, Array]:
    """Return where each subpixel starts and stops, in elements."""
    length = factor / subpixel_count
    starts = np.arange(get_downsampled_length(element_count, factor) * subpixel_count) * length
    starts = np.minimum(starts, element_count - 1 / 64)
    return starts, np.minimum(starts + length, element_count)


@lru_cache(maxsize=64)
def _get_area_weights(element_count: int, factor: float, subpixel_count: int) -> Array:
    """Return a matrix whose [i, j] is the weight of element j in subpixel i."""
    starts, stops = (
        edges[:, None] for edges in _list_intervals(element_count, factor, subpixel_count)
    )
    indices = np.arange(element_count)
    overlap = (np.minimum(stops, indices + 1) - np.maximum(starts, indices)).clip(0)
    return np.asarray(overlap / overlap.sum(axis=1, keepdims=True), np.float32)


def _average_long_rows(values: Array, factor: float, subpixel_count: int) -> Array:
    """Return `values @ _get_area_weights(...).T` from cumulative sums, without that matrix."""
    width = values.shape[-1]
    sums = np.cumulative_sum(values, axis=-1, dtype=float, include_initial=True)

    def integrate_to(edges: Array) -> Array:
        indices = np.minimum(edges.astype(int), width - 1)
        return np.asarray(sums[..., indices] + (edges - indices) * values[..., indices])

    starts, stops = _list_intervals(width, factor, subpixel_count)
    return np.asarray((integrate_to(stops) - integrate_to(starts)) / (stops - starts), np.float32)


def _average_rows(values: Array, factor: float, transform: Callable[[Array], Array]) -> Array:
    """Downsample the rows of `transform(values)`, which is float32 and (..., H, W).

    One band of rows is transformed at a time, so that the intermediate arrays fit the CPU cache.
    """
    height, width = values.shape[-2:]
    row_weights = _get_area_weights(height, factor, 1)
    band_height = ceil(_BAND_ELEMENTS / (factor * width))  # in pixels
    bands = []
    for top in range(0, len(row_weights), band_height):
        rows = slice(int(top * factor), ceil((top + band_height) * factor))
        bands.append(row_weights[top : top + band_height, rows] @ transform(values[..., rows, :]))
    return np.concatenate(bands, axis=-2)


def _average_columns(values: Array, factor: float, subpixel_count: int) -> Array:
    width = values.shape[-1]
    if width > _MAX_MATRIX_WIDTH:
        return _average_long_rows(values, factor, subpixel_count)
    return np.asarray(values @ _get_area_weights(width, factor, subpixel_count).T)


@cache_per_array
def _average_rgb_rows(rgb: Array, factor: float) -> Array:
    return _average_rows(rgb, factor, partial(np.asarray, dtype=np.float32))


@cache_per_array
def downsample_rgb(rgb: Array, factor: float, subpixel_count: int = 1) -> Array:
    """Downsample `rgb` (3, H, W) by area averaging, to about (3, H / factor, W / factor).

    Each pixel is split horizontally into `subpixel_count` columns.
    """
    return _average_columns(_average_rgb_rows(rgb, factor), factor, subpixel_count)


@cache_per_array
def downsample(values: Array, factor: float, scale: ColorScale, subpixel_count: int = 1) -> Array:
    """Downsample `values` (H, W) by `factor`, and return fractions of `scale.limit`.

    Each pixel is split horizontally into `subpixel_count` columns, and is NaN if it covers only
    NaN.

    A plain mean fades thin lines and cancels the two sides of an edge. The cube root of the mean of
    cubes keeps the sign and favors large magnitudes.
    """
    is_signed = scale.colormap == "signed"
    has_gaps = bool(np.isnan(values.min()))

    def compute_powers(band: Array) -> Array:
        """Stack the powers that the scale needs and then, if there are gaps, a mask of the rest."""
        fractions = np.empty(band.shape, np.float32)
        with np.errstate(over="ignore"):
            np.divide(band, scale.limit, out=fractions).clip(-1, 1, out=fractions)
        masks = []
        if has_gaps:
            is_gap = np.isnan(fractions)
            fractions[is_gap] = 0
            masks.append(~is_gap)
        squares = fractions * fractions
        lower_powers = [] if is_signed else [squares, fractions]
        return np.stack([squares * fractions, *lower_powers, *masks])

    means = _average_columns(_average_rows(values, factor, compute_powers), factor, subpixel_count)
    if has_gaps:
        means = means[:-1] / np.where(means[-1] > 0.01, means[-1], np.nan)
    if is_signed:
        return np.asarray(np.cbrt(means[0]))
    mean_cube, mean_square, mean = means
    skew = mean_cube - 3 * mean * mean_square + 2 * mean**3
    return np.asarray(mean + _SKEW_WEIGHT * np.cbrt(np.where(abs(skew) > 1e-4, skew, 0)))


@cache_per_array
def suppress_faint_values(normalized: Array) -> Array:
    """Zero the small magnitudes in `normalized`.

    The 256-color palette has no faint orange or blue, so weak texture would look as strong as
    edges.
    """
    magnitudes = abs(normalized)
    return np.where(
        magnitudes < min(_FAINT_THRESHOLD, np.fmax.reduce(magnitudes, axis=None) / 3), 0, normalized
    )


@cache_per_array
def downsample_mask(mask: Array, factor: float) -> Array:
    """Downsample a 2-D `mask` by `factor`. A pixel is True if any of its elements is."""
    for _axis in range(2):
        starts = np.ceil(np.arange(get_downsampled_length(len(mask), factor)) * factor).astype(int)
        mask = np.logical_or.reduceat(mask, starts, axis=0).T
    return mask
