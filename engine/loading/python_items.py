"""Split the items of a Python iterable, which may be batches, into (image, label) pairs.

PyTorch is never imported: tensors, datasets and loaders are recognized by their attributes.
"""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import Any, NamedTuple

from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _

_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x")
_LABEL_KEYS = ("label", "labels", "target", "targets", "mask", "y")


class Item(NamedTuple):
    image: Any
    label: Any  # None if the image has no label
    name: int | str  # a file name, or else the index in the data


def is_path(value: object) -> bool:
    return isinstance(value, str | PathLike)


def is_pillow_image(value: object) -> bool:
    return hasattr(value, "getbands")


def is_image(value: object) -> bool:
    """Return whether `value` is a Pillow image, an array or a tensor, rather than a collection."""
    return is_pillow_image(value) or (hasattr(value, "ndim") and hasattr(value, "dtype"))


def get_length(data: Any) -> int | None:
    """Return the number of samples in `data`, if that is known without reading them."""
    if is_image(data) or is_path(data) or _is_array_pair(data):
        return None
    if _is_batch_loader(data):
        data = data.sampler
    try:
        return len(data)
    except TypeError:
        return None


def get_class_names(data: Any) -> Sequence[str]:
    """Return the names that a torchvision dataset, or its loader, gives to its label indices."""
    dataset = data
    while hasattr(dataset, "dataset"):  # a DataLoader or a Subset
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    is_valid = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    return (
        classes if classes and is_valid and not getattr(dataset, "target_transform", None) else ()
    )


def iterate_items(data: Any, input_shape: Shape, max_count: int | None = None) -> Iterator[Item]:
    """Yield each sample of `data`, for a network that takes (C, H, W) `input_shape`.

    Of an indexable dataset with more than `max_count` entries, only a seeded sample of that many
    is read. Other data is always read in full.
    """
    data = _wrap_single_entry(data)
    if not _is_map_style(data):
        return _unbatch_entries(data, enumerate(data), input_shape)
    positions: Sequence[int] = range(len(data))
    if max_count and len(data) > max_count:
        positions = sorted(random.Random(0).sample(positions, max_count))
    entries = ((position, data[position]) for position in positions)
    return _unbatch_entries(data, entries, input_shape)


def get_item(data: Any, input_shape: Shape, index: int) -> Item | None:
    """Return sample `index` of `data`, or None. A dataset's earlier samples are not read."""
    data = _wrap_single_entry(data)
    if index < 0:
        return None
    if _is_map_style(data) and index < len(data):
        entry = data[index]
        if not _is_batch(_split_entry(entry, index)[0], input_shape):
            return next(_unbatch_entries(data, [(index, entry)], input_shape))
    return next(islice(iterate_items(data, input_shape), index, None), None)


def _wrap_single_entry(data: Any) -> Any:
    """Put one image, sample or batch in a list."""
    if isinstance(data, Mapping) or is_image(data) or is_path(data) or _is_array_pair(data):
        return [data]
    if not isinstance(data, Iterable) and not _is_map_style(data):
        message = _(
            "data has the type {type}, but must be a path or an iterable of (image, label)."
        )
        raise ConvscopeError(message.format(type=type(data).__name__))
    return data


def _unbatch_entries(
    data: Any, entries: Iterable[tuple[int, Any]], input_shape: Shape
) -> Iterator[Item]:
    image_files = _get_image_files(data)
    index = 0
    previous_position = -1
    for position, entry in entries:
        index += position - previous_position - 1  # skipped entries count as one sample each
        previous_position = position
        images, labels = _split_entry(entry, index)
        is_batch = _is_batch_loader(data) or _is_batch(images, input_shape)
        for image, label in _split_batch(images, labels, index) if is_batch else [(images, labels)]:
            name = str(image_files[index][0]) if index < len(image_files) else index
            yield Item(image, label, str(image) if is_path(image) else name)
            index += 1


def _is_map_style(data: Any) -> bool:
    """An IterableDataset inherits a `__getitem__` that raises, so `__iter__` takes precedence."""
    is_indexable = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return isinstance(data, list | tuple) or (is_indexable and not hasattr(data, "__iter__"))


def _is_batch_loader(data: Any) -> bool:
    return getattr(data, "batch_sampler", None) is not None


def _is_array_pair(data: Any) -> bool:
    """Return whether `data` is (images, labels), or one (image, label)."""
    if not isinstance(data, tuple | list) or len(data) != 2 or not is_image(data[0]):
        return False
    has_same_rank = getattr(data[0], "ndim", 0) == getattr(data[1], "ndim", None)
    return not (has_same_rank or is_pillow_image(data[1]))


def _get_image_files(data: Any) -> Sequence[tuple[str, int]]:
    """Return the (path, label) pairs of an ImageFolder, if `data` yields its samples in order."""
    if type(getattr(data, "sampler", None)).__name__ == "SequentialSampler":
        is_in_order = data.batch_size is not None and getattr(data, "in_order", True)
        data = data.dataset if is_in_order else None
    entries = getattr(data, "samples", None) if hasattr(data, "class_to_idx") else None
    return entries if isinstance(entries, list) else ()


def _split_entry(entry: Any, index: int) -> tuple[Any, Any]:
    if is_image(entry) or is_path(entry):
        return entry, None
    if isinstance(entry, Mapping):
        if image_keys := [key for key in _IMAGE_KEYS if key in entry]:
            label = next((entry[key] for key in _LABEL_KEYS if key in entry), None)
            return entry[image_keys[0]], label
        message = _("data[{index}] has the keys {keys}, and needs the keys image and label.")
        raise ConvscopeError(message.format(index=index, keys=format_name_list(entry)))
    if isinstance(entry, tuple | list) and entry:
        return entry[0], entry[1] if len(entry) > 1 else None
    message = _("data[{index}] has the type {type}, but must be an image or (image, label).")
    raise ConvscopeError(message.format(index=index, type=type(entry).__name__))


def _is_batch(images: Any, input_shape: Shape) -> bool:
    if isinstance(images, list | tuple):
        return bool(images) and all(is_image(image) or is_path(image) for image in images)
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) != 3 or shape == input_shape or (*shape[2:], *shape[:2]) == input_shape:
        return len(shape) == 4
    # A batch of grayscale images or of signals may lack the axis of size 1.
    channel_count, height, width = input_shape
    return shape[1:] == (channel_count * height, width) and 1 in (channel_count, height)


def _split_batch(images: Any, labels: Any, index: int) -> Iterable[tuple[Any, Any]]:
    if labels is None:
        return ((image, None) for image in images)
    is_scalar = not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) == 0
    labels = [labels] if is_scalar or isinstance(labels, str) else labels
    if len(labels) != len(images):
        message = _("{name} has {image_count:,} images but {label_count:,} labels.")
        counts = {"image_count": len(images), "label_count": len(labels)}
        raise ConvscopeError(message.format(name=f"data[{index}]", **counts))
    return zip(images, labels, strict=True)
