"""Validate explicit weights, initialize missing ones from a seed, and resize them after an edit.

A `shape` parameter is the shape of the layer's input.
"""

from collections.abc import Mapping
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convscope.engine.core.arrays import (
    MIN_COMPACT_ELEMENTS,
    Array,
    Params,
    Shape,
    format_shape,
    freeze_array,
    split_rows,
    to_readonly_array,
    to_weight_array,
)
from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.errors import ConvscopeError, quote_text, suggest_choice
from convscope.engine.core.i18n import _
from convscope.engine.core.pixel_formats import convert_image_to_array
from convscope.engine.layers import Layer, WeightedLayer
from convscope.engine.layers.convolution import ConvBase

# Avoids regenerating every layer's random weights when one layer is edited.
_array_cache: WeakValueDictionary[object, Array] = WeakValueDictionary()


class NotFiniteError(ConvscopeError):
    pass


def convert_to_array(values: Any) -> Array:
    """Convert a PyTorch tensor, a Pillow image or an array-like, importing neither library."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        is_compact = str(tensor.dtype) == "torch.float16" and tensor.numel() >= MIN_COMPACT_ELEMENTS
        tensor = tensor.float() if tensor.element_size() < 4 and not is_compact else tensor
        return freeze_array(np.array(tensor.numpy(), order="C"))
    if hasattr(values, "getbands"):
        return convert_image_to_array(values)
    return np.asarray(values)


def parse_finite_array(values: ArrayLike, name: str) -> Array:
    """Return `values` as a read-only float64 array. A large `weight` keeps a narrower float dtype.

    Raises ConvscopeError, which cites `name`, if it is ragged, empty, non-numeric or non-finite.
    """
    try:
        array = convert_to_array(values)
    except ConvscopeError:
        raise
    except ValueError:
        raise ConvscopeError(
            _("{name} is ragged: all of its rows must have the same length.").format(name=name)
        ) from None
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise ConvscopeError(_("{name} must be a non-empty array of numbers.").format(name=name))
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):  # needs no boolean array
        coordinates = ", ".join(str(index) for index in np.argwhere(~np.isfinite(array))[0])
        raise NotFiniteError(
            _("{name} contains NaN or infinity at index [{index}]. Use a finite number.").format(
                name=name, index=coordinates
            )
        )
    return to_weight_array(array) if name == "weight" else to_readonly_array(array)


def validate_params(layer: Layer, shape: Shape, explicit_params: Mapping[str, ArrayLike]) -> Params:
    """Return one layer's `explicit_params` in their full shapes, or raise ConvscopeError.

    Axes of size 1 may be omitted, apart from the last two.
    """
    expected_shapes = layer.get_all_array_shapes(shape)
    params = {}
    for name, values in explicit_params.items():
        if name not in expected_shapes:
            hint = (
                _("Remove it.")
                if name in ("weight", "bias")
                else suggest_choice(name, expected_shapes)
            )
            raise ConvscopeError(
                _("it has no {name}. {advice}").format(name=quote_text(name), advice=hint)
            )
        array = parse_finite_array(values, name)
        expected_shape = expected_shapes[name]
        # a per-filter bias is broadcast for `local`
        if name == "bias" and array.shape == expected_shape[:1]:
            array = to_readonly_array(
                np.broadcast_to(array.reshape(-1, *[1] * (len(expected_shape) - 1)), expected_shape)
            )
        has_same_kernel_size = array.ndim < 2 or array.shape[-2:] == expected_shape[-2:]
        if not has_same_kernel_size or [size for size in array.shape if size > 1] != [
            size for size in expected_shape if size > 1
        ]:
            raise ConvscopeError(
                _("{name} is {actual}, but on an input of {shape} it must be {expected}.").format(
                    name=name,
                    actual=format_shape(array.shape or (1,)),
                    shape=format_shape(shape),
                    expected=format_shape(expected_shape),
                )
            )
        if name == "var" and array.min() < 0:
            raise ConvscopeError(
                _("var contains {value:g}, but a variance cannot be negative.").format(
                    value=array.min()
                )
            )
        if name == "num_batches_tracked" and array.min() < 0:
            message = _("num_batches_tracked is {value:g}, but cannot be negative.")
            raise ConvscopeError(message.format(value=array.min()))
        params[name] = array.reshape(expected_shape)
    return params


def init_random_weight(
    layer: WeightedLayer, shape: Shape, seed: int, layer_index: int, dtype: DTypeLike = float
) -> Array:
    """Return PyTorch's default weight initialization: U(-1 / sqrt(fan_in), 1 / sqrt(fan_in))."""
    return sample_uniform(
        layer.get_fan_in(shape) ** -0.5, seed, layer_index, layer.get_weight_shape(shape), dtype
    )


def sample_uniform(
    bound: float, seed: int, layer_index: int, size: Shape, dtype: DTypeLike = float
) -> Array:
    """Return a read-only U(-bound, bound) array, determined by `seed` and `layer_index`.

    It is float64, or `dtype` if it is large.
    """
    dtype = np.dtype(dtype if prod(size) >= MIN_COMPACT_ELEMENTS else float)
    key = (bound, seed, layer_index, size, dtype)
    weight = _array_cache.get(key)
    if weight is None:
        # NumPy guarantees that RandomState's stream is stable, so stored seeds stay valid.
        generator = np.random.RandomState([seed, layer_index])
        weight = np.empty(size, dtype)
        for rows in split_rows(weight):
            if rows.start:
                check_cancellation(rows.start / len(weight))
            weight[rows] = generator.uniform(-bound, bound, weight[rows].shape)
        _array_cache[key] = freeze_array(weight)
    return weight


def init_array(
    layer: WeightedLayer,
    shape: Shape,
    name: str,
    seed: int,
    layer_index: int,
    dtype: DTypeLike = float,
) -> Array:
    """Return the initial value of the layer's array `name`: a constant, or random weights."""
    value = layer.get_initial_value(name)
    if value is None:
        return init_random_weight(layer, shape, seed, layer_index, dtype)
    return _get_constant_array(layer.get_array_shapes(shape)[name], value)


def _get_constant_array(size: Shape, value: float) -> Array:
    array = _array_cache.get((size, value))
    if array is None:
        array = _array_cache[size, value] = to_readonly_array(np.full(size, value))
    return array


def fill_missing_params(
    layer: Layer,
    shape: Shape,
    explicit_params: Params,
    seed: int,
    layer_index: int,
    dtype: DTypeLike = float,
) -> Params:
    """Return all arrays that `layer` owns: `explicit_params`, plus initial values for the rest."""
    if not isinstance(layer, WeightedLayer):
        return explicit_params
    return {
        name: explicit_params[name]
        if name in explicit_params
        else init_array(layer, shape, name, seed, layer_index, dtype)
        for name in layer.get_array_shapes(shape)
    }


def resize_params(
    explicit_params: Params,
    old: tuple[Layer, Shape],
    new: tuple[Layer, Shape],
    seed: int,
    layer_index: int,
    dtype: DTypeLike = float,
) -> Params:
    """Resize `explicit_params` from `old` to `new`, each a (layer, input shape) pair.

    Values are kept where the old and new shapes overlap. A kernel is zero-padded or cropped about
    its center, and other new elements are initialized.
    """
    layer, shape = new
    expected_shapes = layer.get_array_shapes(shape)
    params = {name: array for name, array in explicit_params.items() if name in expected_shapes}
    for name, array in params.items():
        if array.shape == expected_shapes[name]:
            continue
        assert isinstance(layer, WeightedLayer)
        weight = array
        resized_dtype = np.promote_types(dtype, array.dtype)
        resized = init_array(layer, shape, name, seed, layer_index, resized_dtype).copy()
        if layer.get_initial_value(name) is not None:
            params[name] = to_readonly_array(_copy_overlap(resized, array))
            continue
        # Integer weights are extended with -1, 0 or 1.
        if all((weight[rows] == np.rint(weight[rows])).all() for rows in split_rows(weight)):
            resized = np.rint(resized * 1.49 * layer.get_fan_in(shape) ** 0.5) + 0.0
        if weight.ndim > 2:
            weight = _resize_kernels(weight, resized.shape[-2:])
        if isinstance(layer, ConvBase) and isinstance(old[0], ConvBase):
            _copy_kernels_by_channel(resized, layer, shape, weight, old[0], old[1])
        else:
            _copy_overlap(resized, weight)
        params["weight"] = freeze_array(resized)
    return params


def _copy_overlap(target: Array, source: Array) -> Array:
    """Copy `source` into `target` where their shapes overlap, and return `target`."""
    overlap = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
    target[overlap] = source[overlap]
    return target


def _resize_kernels(weight: Array, kernel_size: Shape) -> Array:
    """Zero-pad or crop the last two axes of `weight` to `kernel_size`, about their centers."""
    margins = [
        (new_size - 1) // 2 - (old_size - 1) // 2
        for new_size, old_size in zip(kernel_size, weight.shape[-2:], strict=True)
    ]
    result = np.zeros(weight.shape[:-2] + kernel_size)
    top, left = (max(margin, 0) for margin in margins)
    crop_top, crop_left = (max(-margin, 0) for margin in margins)
    _copy_overlap(result[..., top:, left:], weight[..., crop_top:, crop_left:])
    return result


def _copy_kernels_by_channel(
    resized: Array,
    layer: ConvBase,
    shape: Shape,
    old_weight: Array,
    old_layer: ConvBase,
    old_shape: Shape,
) -> None:
    """Copy into `resized` each filter's kernel for every input channel that it still reads."""
    for filter_index in range(min(layer.filters, old_layer.filters)):
        output_index = (filter_index, 0, 0)
        target = layer.get_kernel(resized, output_index, shape)
        source = old_layer.get_kernel(old_weight, output_index, old_shape)
        new_channels = layer.get_input_channels(filter_index, shape)
        old_channels = old_layer.get_input_channels(filter_index, old_shape)
        start = max(new_channels.start, old_channels.start)
        stop = min(new_channels.stop, old_channels.stop)
        if len(old_channels) == 1:  # A single-channel kernel is copied to every input channel.
            target[...] = source
        elif start < stop:
            shared = source[start - old_channels.start : stop - old_channels.start]
            target[start - new_channels.start : stop - new_channels.start] = shared
