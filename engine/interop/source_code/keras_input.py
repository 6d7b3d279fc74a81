"""The input of a pasted Keras model: as it is declared, or as its first layers imply."""

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from convscope.engine.core.arrays import Shape, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.source_code.arguments import Arguments
from convscope.engine.interop.source_code.converter import (
    PLACEHOLDER_SIZE,
    convert_to_sequence_shape,
)

INPUT_LAYERS = ("Input", "InputLayer")
_SHAPED_LAYER = re.compile("[12]D|Dense|Flatten|Reshape")  # those that depend on the input's rank


class KerasInput(NamedTuple):
    tensor_shape: Shape  # channels first, without the batch
    stated_shape: Shape | None = None  # (C, H, W), if the code declares it
    is_matrix: bool = False  # Keras' (rows, columns), stored as one channel: (1, rows, columns)


def has_1d_layers(layers: Sequence[Arguments]) -> bool:
    return any("1D" in arguments.layer_type for arguments in layers)


def read_declared_shape(arguments: Arguments) -> tuple[int | None, ...] | None:
    """Return the input shape that a layer declares, channels last and without the batch."""
    is_input = arguments.layer_type in INPUT_LAYERS
    names = ("shape", "batch_shape") if is_input else ("input_dim",)
    for name in (*names, "input_shape", "batch_input_shape"):
        value = arguments.get_value(name)
        if value is None:
            continue
        sizes = value if isinstance(value, tuple) else (value,)
        sizes = sizes[1:] if name.startswith("batch") else sizes
        arguments.convert_ints(name, [1 if size is None else size for size in sizes], 1, (1, 2, 3))
        return sizes
    return None


def resolve_input(layers: Sequence[Arguments], input_shape: Shape | None) -> KerasInput:
    """Return the model's input. A declared size of None takes its value from `input_shape`."""
    declared_shape = read_declared_shape(layers[0])
    if not declared_shape:
        return KerasInput(_infer_tensor_shape(layers, input_shape))
    is_matrix = len(declared_shape) == 2 and not has_1d_layers(layers)
    *sizes, channel_count = (*declared_shape, 1) if is_matrix else declared_shape
    chw = (channel_count, *[1] * (2 - len(sizes)), *sizes)
    defaults = input_shape or (1, PLACEHOLDER_SIZE, PLACEHOLDER_SIZE)
    shape = tuple(size or default for size, default in zip(chw, defaults, strict=True))
    stated_shape = shape if input_shape or None not in chw else None
    return KerasInput((shape[0], *shape[3 - len(sizes) :]), stated_shape, is_matrix)


def _infer_tensor_shape(layers: Sequence[Arguments], input_shape: Shape | None) -> Shape:
    layer_types = (arguments.layer_type for arguments in layers)
    if next(filter(_SHAPED_LAYER.search, layer_types), "") == "Dense":
        if input_shape and prod(input_shape[1:]) > 1:
            message = _(
                "Dense works along the last axis, and the code does not give its input's "
                "shape. Start with Input(shape), or with Flatten() to read all of {shape}."
            )
            raise ConvscopeError(message.format(shape=format_shape(input_shape)))
        return input_shape[:1] if input_shape else (1,)
    if has_1d_layers(layers):
        return convert_to_sequence_shape(input_shape or (1, 1, PLACEHOLDER_SIZE), "Conv1D")
    return input_shape or (1, PLACEHOLDER_SIZE, PLACEHOLDER_SIZE)
