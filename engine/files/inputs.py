"""Reads an input or a kernel from an image, a `.npy` array, a WAV file or a text grid."""

import sys
from contextlib import nullcontext
from math import prod
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, Pair, Shape, format_shape, is_likely_channels_last
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.number_format import format_exact
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.reporting import Notify
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files import images
from convscope.engine.files.disk import (
    NUMERIC_ENCODINGS,
    UNICODE_ENCODINGS,
    check_byte_limit,
    convert_parser_errors,
    prefix_errors_with_path,
    read_stream,
)
from convscope.engine.files.foreign_formats import reject_foreign_format
from convscope.engine.scene import convert_to_input

STANDARD_INPUT = Path("-")
# A table with few columns, and this many times more rows, is a signal with a column per channel.
_MIN_TABLE_ASPECT = 32
_MAX_SIGNAL_CHANNELS = 16


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in images.IMAGE_SUFFIXES


def read_input(
    path: Path,
    notify: Notify,
    size: Pair | None = None,
    channels: int | None = None,
    expected_shape: Shape | None = None,
    trained_on: TrainingSource | None = None,
    crop: float | None = None,
    preprocessing: Preprocessing | None = None,
) -> Array:
    """Return the file's contents as a (C, H, W) array.

    `size`, `channels`, `crop`, `preprocessing` and `trained_on` apply only to images. Other files
    keep their values, and `expected_shape` decides whether their channels come first or last.
    """
    if not is_image_path(path):
        with prefix_errors_with_path(path):
            return convert_to_input(
                to_channels_first(read_grid(path, notify), notify, expected_shape)
            )
    image = images.read_image(path, size, channels, notify, crop, preprocessing)
    scale = trained_on and trained_on.get_compatible_scale(
        float(image.raw_pixels.max()), image.max_pixel_value
    )
    if scale and scale != (image.max_pixel_value or 1):
        notify(
            _("Its pixels were divided by {scale}, as in training.").format(
                scale=format_exact(scale)
            )
        )
    with prefix_errors_with_path(path):
        return convert_to_input(image.raw_pixels / np.float64(scale) if scale else image.values)


def to_channels_first(grid: Array, notify: Notify, expected_shape: Shape | None = None) -> Array:
    """Transpose a channels-last `grid` to (C, H, W), unless it already has `expected_shape`."""
    shape = grid.shape[-3:]
    is_matrix = grid.ndim >= 2 and grid.size == prod(shape[-2:])
    if is_matrix and expected_shape and _is_signal(expected_shape):
        return _arrange_as_signal(grid, expected_shape[0], notify)
    is_long_table = grid.ndim == 2 and len(grid) > _MIN_TABLE_ASPECT * max(shape[-1], 2)
    if is_long_table and not expected_shape and shape[-1] <= _MAX_SIGNAL_CHANNELS:
        return _arrange_as_signal(grid, shape[-1], notify)
    if len(shape) < 3 or shape == expected_shape or grid.size != prod(shape):
        return grid
    transposed_shape = (*shape[2:], *shape[:2])
    if transposed_shape != expected_shape and not is_likely_channels_last(shape):
        return grid
    note = _("The array is {stored}, with its channels last. It was read as {shape}.")
    notify(note.format(stored=format_shape(shape), shape=format_shape(transposed_shape)))
    return grid.reshape(shape).transpose(2, 0, 1)


def _is_signal(shape: Shape) -> bool:
    """Return whether `shape` is C x 1 x L with L above 1, as a Conv1d model's input is."""
    return len(shape) == 3 and shape[1] == 1 and shape[2] > 1


def _arrange_as_signal(matrix: Array, channel_count: int, notify: Notify) -> Array:
    """Return a C x L or L x C matrix as C x 1 x L, and any other matrix unchanged."""
    row_count, column_count = matrix.shape[-2:]
    if row_count == channel_count:
        return matrix.reshape(channel_count, 1, column_count)
    if column_count != channel_count or row_count == 1:
        return matrix
    signal = matrix.reshape(row_count, 1, channel_count).T
    note = _("The array is {stored}, with its channels last. It was read as {shape}.")
    notify(note.format(stored=format_shape(matrix.shape), shape=format_shape(signal.shape)))
    return signal


def read_grid(path: Path, notify: Notify) -> Array:
    """Return the array in a `.npy` or text file, or in standard input if `path` is "-"."""
    from convscope.engine.files.audio import read_wav
    from convscope.engine.files.grid_text import parse_grid

    reject_foreign_format(path)
    if path.suffix.lower() in (".safetensors", ".onnx"):
        raise ConvscopeError(
            _("it is a model, not an input. Open it as the scene, or save a tensor as .npy.")
        )
    if path.suffix.lower() == ".npz":
        raise ConvscopeError(
            _("it contains several arrays. Use it as --data, or save one as .npy.")
        )
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    if path.suffix.lower() == ".wav":
        return read_wav(path, notify)
    if path == STANDARD_INPUT and sys.stdin is None:
        raise ConvscopeError(_("There are no numbers in it."))
    if path != STANDARD_INPUT:
        check_byte_limit(path.stat().st_size, limits.MAX_TEXT_BYTES)
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as file:
        decoded = read_stream(file, NUMERIC_ENCODINGS)
    text = str(decoded)
    try:
        return parse_grid(text, notify)
    except ConvscopeError as error:
        if decoded.encoding not in UNICODE_ENCODINGS and "\0" not in text:
            hint = _(
                "Its text encoding is not UTF-8, and was read as {encoding}. Save it as UTF-8."
            )
            error.args = (f"{error} {hint.format(encoding=decoded.encoding)}",)
        raise


def _read_array(path: Path) -> Array:
    corrupt_error = ConvscopeError(
        _("it is corrupt, or not a numeric array. Save it again with numpy.save.")
    )
    with convert_parser_errors(lambda: corrupt_error):
        # Memory-map the file, to check its size before reading it.
        mapped = np.lib.format.open_memmap(path, "r")
    limits.check_input_shape(mapped.shape)
    check_memory(mapped.nbytes, _("the array is too large."))
    return np.array(mapped, ndmin=2)
