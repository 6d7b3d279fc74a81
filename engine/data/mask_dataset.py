"""Images with segmentation masks, from a directory or an `.npz`, read one sample at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Pair, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import MAX_UNIT_PIXEL
from convscope.engine.core.reporting import Notify
from convscope.engine.data.layout import convert_to_nchw
from convscope.engine.data.mask_pairing import pair_files
from convscope.engine.data.npz import MASK_KEYS, read_npz
from convscope.engine.data.raw_dataset import DataOptions, RawSplit
from convscope.engine.files import images, masks
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.scene import Scene
from convscope.engine.training.mask_evaluation import IGNORE_VALUE, find_ignored_values

_BINARY_THRESHOLD = 128
_EDGE_MARGIN = 32  # a gray level this close to 0 or 255 is compression noise
_MAX_EDGE_FRACTION = 0.25  # of a binary mask's nonzero pixels, those with other gray levels


class MaskSample(NamedTuple):
    """An image and its mask, neither of which is read yet."""

    name: str  # the image's file name, or its index
    mask_name: str
    size: Pair  # the image's (H, W)
    read_image: Callable[[Pair, int, float | None], Array]  # (size, channel count, crop) -> CxHxW
    read_mask: Callable[[], Array]


def list_mask_samples(path: Path, options: DataOptions, notify: Notify) -> list[MaskSample]:
    """Return the samples in the directory or `.npz` file `path`, or in its test split."""
    with prefix_errors_with_path(path):
        if path.is_dir():
            pairs = pair_files(path, notify)
        elif path.suffix.lower() == ".npz":
            split = read_npz(path, notify, MASK_KEYS).splits[0]
            return list_array_samples(split, options, notify)
        else:
            message = _(
                "the task is segmentation, so it must be a directory or an .npz with masks."
            )
            raise ConvscopeError(message)
    samples = []
    for image, mask in pairs:
        try:
            size = masks.read_image_size(path / image)
        except images.UnreadableImageError as error:
            notify(_("Skipped {error}").format(error=error))
            continue
        read_image = partial(_read_image_file, path / image, options.scale)
        read_mask = partial(masks.read_mask, path / mask)
        samples.append(MaskSample(image.as_posix(), str(mask), size, read_image, read_mask))
    if not samples:
        message = _("none of its images can be read. Save them as PNG or JPEG.")
        raise ConvscopeError(f"{path}: {message}")
    return samples


def _read_image_file(
    path: Path, scale: float | None, size: Pair, channel_count: int, crop: float | None
) -> Array:
    image = images.read_image(
        path, size, channel_count if channel_count in (1, 3) else None, crop=crop
    )
    return image.raw_pixels / np.float64(scale) if scale else image.values


def list_array_samples(split: RawSplit, options: DataOptions, notify: Notify) -> list[MaskSample]:
    """Return the samples of a split whose labels are masks of class indices, or one-hot masks."""
    pixels = convert_to_nchw(split, options.channels, notify)
    size = as_3d(pixels.shape[1:])[1:]
    labels = split.labels
    if labels.ndim == 4 and labels.shape[2:] != size:
        labels = labels.transpose(0, 3, 1, 2)
    if labels.ndim not in (3, 4) or len(labels) != len(pixels) or labels.dtype.kind not in "biuf":
        message = _("its masks are {shape} ({dtype}), but must be numbers shaped {expected}.")
        raise ConvscopeError(
            message.format(
                shape=format_shape(split.labels.shape or (1,)),
                dtype=labels.dtype,
                expected=format_shape((len(pixels), *size)),
            )
        )
    peak = pixels.max()
    scale = options.scale or (1 if peak <= MAX_UNIT_PIXEL else 255 if peak <= 255 else None)
    if scale is None:
        message = _("its pixel values reach {peak}. Give --scale, the value to divide them by.")
        raise ConvscopeError(message.format(peak=peak))
    return [
        MaskSample(
            str(index),
            _("mask {index}").format(index=index),
            size,
            partial(_resize_array, image, scale),
            partial(_decode_array_mask, mask, index),
        )
        for index, (image, mask) in enumerate(zip(pixels, labels, strict=True))
    ]


def _resize_array(
    image: Array, scale: float, size: Pair, channel_count: int, crop: float | None
) -> Array:
    from PIL import Image

    if size != image.shape[1:] or crop:
        bands = map(Image.fromarray, image.astype(np.float32))
        image = np.array([np.asarray(images.resize_band(band, size, crop)) for band in bands])
    return np.asarray(image.repeat(3 if (len(image), channel_count) == (1, 3) else 1, 0) / scale)


def _decode_array_mask(mask: Array, index: int) -> Array:
    if mask.ndim == 2 or len(mask) == 1:
        return mask.reshape(mask.shape[-2:])
    if not np.isin(mask, (0, 1)).all() or (mask.sum(axis=0) > 1).any():
        message = _("mask {index} has {count} channels, but is not one-hot. Save class indices.")
        raise ConvscopeError(message.format(index=index, count=len(mask)))
    return np.where(mask.any(axis=0), mask.argmax(axis=0), -1)


def iterate_pairs(
    samples: Sequence[MaskSample],
    scene: Scene,
    choose_size: Callable[[Pair], Pair],
    notify: Notify,
) -> Iterator[tuple[str, Array, Array]]:
    """Yield the name, (C, H, W) image and (H, W) mask of each sample, at `choose_size(its size)`.

    All masks are validated first, which also decides what their values mean.
    """
    is_binary = _validate_masks(samples, len(scene.class_names), notify)
    channel_count = len(scene.input)
    for sample in samples:
        size = choose_size(sample.size)
        try:
            image = sample.read_image(size, channel_count, scene.crop)
        except images.UnreadableImageError as error:
            notify(_("Skipped {error}").format(error=error))
            continue
        if len(image) != channel_count:
            message = _("The image of {name} is {shape}, but the network takes {expected}.")
            shapes = {
                "shape": format_shape(image.shape),
                "expected": format_shape(scene.input.shape),
            }
            raise ConvscopeError(message.format(name=sample.mask_name, **shapes))
        mask = sample.read_mask()
        mask = mask >= _BINARY_THRESHOLD if is_binary else mask
        image = scene.preprocessing.scale_to_input_range(image)
        yield sample.name, image, masks.resize_mask(mask, size, scene.crop)


def _validate_masks(samples: Sequence[MaskSample], class_count: int, notify: Notify) -> bool:
    """Return whether the masks are black and white images, in which white is class 1."""
    pixel_counts = Counter[float]()
    first_names: dict[float, str] = {}  # by value
    mismatches = []
    for sample in samples:
        mask = sample.read_mask()
        if mask.shape != sample.size:
            sizes = format_shape(mask.shape), format_shape(sample.size)
            mismatches.append(f"{sample.mask_name} ({' != '.join(sizes)})")
        values, counts = np.unique(mask, return_counts=True)
        if not np.isfinite(values).all() or (values % 1).any():
            message = _("{name} has values that are not integers. Save class indices.")
            raise ConvscopeError(message.format(name=sample.mask_name))
        pixel_counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        first_names = dict.fromkeys(values.tolist(), sample.mask_name) | first_names
    if mismatches:
        message = _("These masks differ in size from their images: {names}.")
        raise ConvscopeError(message.format(names=format_name_list(mismatches, 4, 140)))
    values = np.array(sorted(pixel_counts), float)
    invalid = values[(values >= class_count) & ~find_ignored_values(values, class_count)]
    is_black_and_white = IGNORE_VALUE in values and set(values) <= {0, IGNORE_VALUE}
    if class_count == 2 and (
        is_black_and_white or (invalid.size and _is_noisy_binary(pixel_counts))
    ):
        notify(_("The masks are black and white: a value of 128 or more is class 1."))
        return True
    if invalid.size:
        message = _(
            "{name} has the value {value}, but the network's classes are 0 to {last}, and 255 is "
            "ignored. The masks' values are {values}."
        )
        raise ConvscopeError(
            message.format(
                name=first_names[invalid[0]],
                value=int(invalid[0]),
                last=class_count - 1,
                values=format_name_list(list(map(int, values))),
            )
        )
    if is_black_and_white and class_count <= IGNORE_VALUE:
        message = _(
            "The masks hold only 0 and 255, but the network has {count} classes. Save class "
            "indices."
        )
        raise ConvscopeError(message.format(count=class_count))
    return False


def _is_noisy_binary(pixel_counts: Counter[float]) -> bool:
    """Return whether gray levels other than 0 and 255 come from compression or antialiasing."""
    if min(pixel_counts) < 0 or max(pixel_counts) > 255 or len(pixel_counts) < 8:
        return False
    white_count = sum(n for value, n in pixel_counts.items() if value > 255 - _EDGE_MARGIN)
    lit_count = sum(n for value, n in pixel_counts.items() if value >= _EDGE_MARGIN)
    return white_count > (1 - _MAX_EDGE_FRACTION) * lit_count
