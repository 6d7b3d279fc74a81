"""Convert a path, or any iterable of (image, label), to samples for a scene.

The scene's preprocessing is applied exactly once. Pillow images, file names and uint8 arrays are
raw pixels, and get it. Other arrays and tensors are what the module receives, as a DataLoader
yields them, and do not get it again. The argument `preprocessed` overrides that for arrays.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import batched, groupby, islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Pair, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list, format_value
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import MAX_UNIT_PIXEL
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files.images import convert_pillow_image
from convscope.engine.files.inputs import is_image_path, read_input, to_channels_first
from convscope.engine.files.paths import expand_path
from convscope.engine.graph.task_type import TaskType
from convscope.engine.graph.weights import convert_to_array, parse_finite_array
from convscope.engine.loading import python_items
from convscope.engine.loading.assumptions import (
    describe_missing_normalization,
    describe_unnormalized_samples,
)
from convscope.engine.loading.datasets import load_dataset, match_dataset
from convscope.engine.loading.inputs import replace_input
from convscope.engine.loading.python_items import Item, is_path, is_pillow_image
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import (
    normalize_class_name,
    parse_class_number,
    reject_segmenter,
)
from convscope.engine.training.dataset import UNLABELED, Dataset, Samples

_CHUNK_ELEMENTS = 4_000_000  # pixel values that are held at a time
_MAX_CHUNK_SIZE = 256
_MAX_SCAN_FACTOR = 200  # a stream is read up to this many times `max_count`, as it may be endless


def load_samples(
    scene: Scene,
    data: Any,
    max_count: int,
    notify: Notify = lambda note: None,
    preprocessed: bool | None = None,
) -> tuple[Scene, Samples]:
    """Return the scene to run, and at most `max_count` samples from all over `data`, in memory.

    `data` is a path, a `Dataset` of this package, or any iterable of (image, label). The returned
    scene has the size of the images. The labels index its outputs, or are UNLABELED.
    """
    if is_stored_dataset(data):
        scene, dataset = open_matched_dataset(scene, data, notify)
        samples = dataset.validation.subsample(max_count)
        loaded_samples = samples.load()
        for message in samples.read_errors.values():
            notify(message)
        return scene, loaded_samples
    reject_segmenter(scene)
    items = python_items.iterate_items(data, scene.input.shape, max_count)
    selected_items = _select_randomly(islice(items, _MAX_SCAN_FACTOR * max_count), max_count)
    converter = SampleConverter(scene, data, notify, preprocessed)
    chunks = converter.iterate_chunks(selected_items, max_count)
    return next(chunks)  # images of other sizes are in later chunks


def load_sample(
    scene: Scene, data: Any, index: int, notify: Notify, preprocessed: bool | None = None
) -> tuple[Scene, str]:
    """Return `scene` on sample `index` of `data`, with its label as the target, and its name."""
    index = operator.index(index)
    if is_stored_dataset(data):
        scene, dataset = open_matched_dataset(scene, data, notify)
        samples = dataset.evaluation_samples
        samples = samples.select(slice(index, index + 1) if index >= 0 else slice(0))
    elif (item := python_items.get_item(data, scene.input.shape, index)) is not None:
        converter = SampleConverter(scene, data, notify, preprocessed)
        if scene.task is TaskType.SEGMENTATION:
            item = item._replace(label=None)
        scene, samples = next(converter.iterate_chunks([item], 1))
    else:
        samples = None
    if not samples:
        raise ConvscopeError(
            _("index is {index}, but data has no such sample.").format(index=index)
        )
    has_class = samples.is_labeled[0] and not samples.has_target_table
    target = int(samples.labels[0]) if has_class else None
    return replace(scene.with_image(samples.get_image(0)), target=target), samples.get_name(0)


def iterate_sample_chunks(
    scene: Scene, data: Any, notify: Notify, preprocessed: bool | None = None
) -> Iterator[tuple[Scene, Samples]]:
    """Like `load_samples`, but yield all samples of the iterable `data`, a few at a time."""
    chunk_size = min(_CHUNK_ELEMENTS // prod(scene.input.shape) + 1, _MAX_CHUNK_SIZE)
    items = python_items.iterate_items(data, scene.input.shape)
    return SampleConverter(scene, data, notify, preprocessed).iterate_chunks(items, chunk_size)


def is_stored_dataset(data: Any) -> bool:
    """The path of one image is not a dataset, but a sample."""
    return isinstance(data, Dataset) or (is_path(data) and not is_image_path(Path(data)))


def open_matched_dataset(
    scene: Scene, data: str | Path | Dataset, notify: Notify
) -> tuple[Scene, Dataset]:
    """Read `data`, and match it to the scene."""
    return match_dataset(scene, read_stored_dataset(scene, data, notify), notify, training=False)


def read_stored_dataset(scene: Scene, data: str | Path | Dataset, notify: Notify) -> Dataset:
    """Read `data` as `--data` does for evaluation."""
    if isinstance(data, Dataset):
        return data
    options = DataOptions(scene=scene, is_evaluation_only=True)
    dataset = load_dataset({}, str(data), notify, lambda fraction: None, options)
    if note := describe_unnormalized_samples(scene, dataset.validation):
        notify(note)
    return dataset


def _select_randomly(items: Iterable[Item], max_count: int) -> list[Item]:
    """Select from a stream of unknown length by seeded reservoir sampling, keeping the order."""
    generator = np.random.default_rng(0)
    item_by_slot: dict[int, tuple[int, Item]] = {}
    for index, item in enumerate(items):
        slot = index if index < max_count else int(generator.integers(index + 1))
        if slot < max_count:
            item_by_slot[slot] = index, Item(*map(_copy_array, item))
    return [item for _index, item in sorted(item_by_slot.values())]


def _copy_array(value: Any) -> Any:
    """Copy an array or a tensor: a view keeps its batch alive, and a generator may reuse it."""
    if not hasattr(value, "dtype"):
        return value
    return np.array(convert_to_array(value), np.uint8 if _is_uint8(value) else None)


def _is_uint8(values: Any) -> bool:
    return str(getattr(values, "dtype", "")) in ("uint8", "torch.uint8")


class SampleConverter:
    """Converts Python images and labels for one scene. `data` may name its classes."""

    def __init__(self, scene: Scene, data: Any, notify: Notify, preprocessed: bool | None) -> None:
        self._scene = scene
        self._notify = cache(notify)
        self._preprocessed = preprocessed
        self._data_classes = python_items.get_class_names(data)
        self._output_indices: list[int] = []  # by the data's label, if the two orders differ
        self._index_by_name: dict[str, int] = {}
        self._has_checked_range = False

    def iterate_chunks(
        self, items: Iterable[Item], chunk_size: int
    ) -> Iterator[tuple[Scene, Samples]]:
        """Yield at most `chunk_size` samples of one shape, with the scene at that shape."""
        is_first_chunk = True
        for shape, group in groupby(map(self._convert_item, items), lambda item: item.image.shape):
            for chunk in batched(group, chunk_size, strict=False):
                if is_first_chunk:
                    self._match_classes([item.label for item in chunk])
                    is_first_chunk = False
                if shape != self._scene.input.shape:
                    name = f"data[{chunk[0].name}]"
                    self._scene = replace_input(self._scene, np.zeros(shape), name)
                yield self._scene, self._build_samples(chunk)
        if is_first_chunk:
            raise ConvscopeError(_("data has no samples. A generator can be read only once."))

    def _convert_item(self, item: Item) -> Item:
        pixels, _is_resized = self.convert_image(item)
        return Item(pixels, _copy_array(item.label), item.name)

    def _build_samples(self, items: tuple[Item, ...]) -> Samples:
        is_uint8 = all(item.image.dtype == np.uint8 for item in items)
        images = [item.image if is_uint8 else scale_to_unit_range(item.image) for item in items]
        labels = np.array([self.convert_label(item) for item in items])
        names = np.array([item.name for item in items], object)
        return Samples(np.stack(images), labels, 255 if is_uint8 else 1, names)

    def convert_image(self, item: Item, size: Pair | None = None) -> tuple[Array, bool]:
        """Return (C, H, W) pixels before preprocessing, and whether they went through resizing.

        They are uint8, or floats in which 1 is white. Raw images get `size`, or the scene's.
        """
        shape = (len(self._scene.input), *(size or as_3d(self._scene.input.shape)[1:]))
        if is_path(item.image) or is_pillow_image(item.image):
            return self._resize_image(item.image, shape), True
        name = f"data[{item.name}]"
        is_uint8 = _is_uint8(item.image)
        array = self._arrange_channels(parse_finite_array(item.image, name), name)
        preprocessing = self._scene.preprocessing
        if not is_uint8 if self._preprocessed is None else self._preprocessed:
            self._report_pixel_range(array)
            if len(array) == shape[0]:  # otherwise the scene rejects it, with both shapes
                array = preprocessing.invert(array) / preprocessing.max_pixel_value
            return array.astype(np.float32), False
        if is_uint8 and array.shape != shape and len(array) in (1, 3, 4):
            from PIL import Image

            channels_last = array[0] if len(array) == 1 else array.transpose(1, 2, 0)
            return self._resize_image(Image.fromarray(channels_last.astype(np.uint8)), shape), True
        self._report_missing_normalization(array)
        if is_uint8:
            return array.astype(np.uint8), False
        self._check_input_range(array, name)
        return (array / preprocessing.max_pixel_value).astype(np.float32), False

    def _check_input_range(self, pixels: Array, name: str) -> None:
        max_pixel_value = self._scene.preprocessing.max_pixel_value
        if pixels.max() > MAX_UNIT_PIXEL * max_pixel_value:
            message = _(
                "{name} has values up to {value:g}, but the scene takes pixels from 0 to {limit}. "
                "Convert it to uint8, or rescale it."
            )
            raise ConvscopeError(
                message.format(name=name, value=pixels.max(), limit=max_pixel_value)
            )

    def _arrange_channels(self, array: Array, name: str) -> Array:
        if array.ndim not in (1, 2, 3):
            message = _("{name} is {shape}, but an image must be HxW, CxHxW or HxWxC.")
            raise ConvscopeError(message.format(name=name, shape=format_shape(array.shape or (1,))))
        input_shape = self._scene.input.shape
        if array.ndim == 1 and array.size == prod(input_shape):
            return array.reshape(input_shape)
        array = to_channels_first(array, lambda note: None, input_shape)
        return array.reshape((1, 1, *array.shape)[-3:])

    def _resize_image(self, image: Any, shape: ElementIndex) -> Array:
        """Convert a file or a Pillow image to `shape`, as those of an image directory are."""
        scene = self._scene
        channel_count, height, width = shape
        channels = channel_count if channel_count in (1, 3) else None
        settings = scene.crop, scene.preprocessing
        if is_pillow_image(image):
            decoded = convert_pillow_image(image, (height, width), channels, *settings)
            pixels = decoded.raw_pixels if decoded.max_pixel_value == 255 else decoded.values
        else:
            size = height, width
            pixels = read_input(
                expand_path(image),
                lambda note: None,
                size,
                channels,
                shape,
                scene.trained_on,
                *settings,
            )
        self._report_missing_normalization(pixels)
        return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)

    def _report_missing_normalization(self, pixels: Array) -> None:
        if note := describe_missing_normalization(self._scene, pixels):
            self._notify(note)

    def _report_pixel_range(self, array: Array) -> None:
        """Warn if the first array is taken as normalized, but has the range of raw pixels."""
        if self._has_checked_range or self._preprocessed:
            return
        self._has_checked_range = True
        preprocessing = self._scene.preprocessing
        has_negative_black = max(preprocessing.mean, default=0) > 0
        is_too_dark = preprocessing.max_pixel_value == 255 and array.max() <= 1
        if array.min() >= 0 and (has_negative_black or is_too_dark):
            self._notify(
                _(
                    "Assumed: float arrays are what the module receives, so the scene's "
                    "preprocessing was not applied. If they are pixels, pass preprocessed=False."
                )
            )

    def _match_classes(self, labels: list[Any]) -> None:
        """Decide from the first labels whether one output is a logit, and name the classes."""
        scene = self._scene
        if scene.task is None:
            raise ConvscopeError(
                _(
                    "The network's output is a feature map. If it is a mask, set the task "
                    "segmentation."
                )
            )
        has_one_output = len(scene.output_names) == 1 and not scene.stated_task
        if scene.task is TaskType.REGRESSION and has_one_output:
            values = [np.ravel(label).tolist() for label in labels if label is not None]
            if values and all(value in ([0], [1]) for value in values):
                scene = scene.with_task(TaskType.BINARY)
                message = _(
                    "The data has two classes, so the one output was taken as the logit of {name}."
                )
                self._notify(message.format(name=1))
        data_classes = self._data_classes
        is_named = bool(scene.labels) and tuple(scene.class_names) == scene.labels
        if not is_named and len(data_classes) == len(scene.class_names):
            scene = replace(scene, labels=tuple(data_classes))
        self._scene = scene
        self._index_by_name = {
            normalize_class_name(name): index for index, name in enumerate(scene.class_names)
        }
        indices = [self._index_by_name.get(normalize_class_name(name), -1) for name in data_classes]
        if is_named and indices != list(range(len(indices))) and min(indices) >= 0:
            self._output_indices = indices
            message = _("The data orders its classes as {names}. They were matched by name.")
            self._notify(message.format(names=format_name_list(data_classes)))
        elif is_named and min(indices, default=0) < 0:
            message = _(
                "The data's classes ({names}) are not the scene's, so its labels are read as "
                "output indices: 0 is {name}."
            )
            names = format_name_list(data_classes, 5)
            self._notify(message.format(names=names, name=scene.class_names[0]))

    def convert_label(self, item: Item) -> int | Array:
        """Return a class index, or (outputs,) targets for regression and multi-label tasks."""
        scene = self._scene
        output_count = len(scene.output_names)
        has_table = scene.task in (TaskType.REGRESSION, TaskType.MULTILABEL)
        if item.label is None:
            return np.full(output_count, np.nan) if has_table else UNLABELED
        label = item.label
        values = np.ravel(label if isinstance(label, str) else convert_to_array(label))
        is_numeric = values.dtype.kind in "biuf"
        if has_table and is_numeric and values.size == output_count:
            is_multilabel = scene.task is TaskType.MULTILABEL
            if (np.isin(values, (0, 1)) if is_multilabel else np.isfinite(values)).all():
                return values.astype(float)
        elif scene.task is not TaskType.REGRESSION:
            index = self._find_class_index(values)
            if index == UNLABELED:
                return self.convert_label(item._replace(label=None))
            if index is not None:
                return np.eye(1, output_count, index)[0] if has_table else index
        if scene.task is TaskType.REGRESSION:
            expected = _("{count} finite numbers").format(count=output_count)
        else:
            expected = _("an index from 0 to {last}, or one of the scene's labels").format(
                last=len(scene.class_names) - 1
            )
        message = _("The label of data[{index}] is {value}, but the task {task} needs {expected}.")
        value = format_value(values.item() if values.size == 1 else values.tolist())
        raise ConvscopeError(
            message.format(index=item.name, value=value, task=scene.task, expected=expected)
        )

    def _find_class_index(self, values: Array) -> int | None:
        """Return the class for an index, a name or a one-hot vector, or None if it is invalid."""
        class_count = len(self._scene.class_names)
        if values.size != 1:
            is_one_hot = values.size == class_count and values[values != 0].tolist() == [1]
            return int(values.argmax()) if is_one_hot else None
        value = values.item()
        if isinstance(value, str) and normalize_class_name(value) in self._index_by_name:
            return self._index_by_name[normalize_class_name(value)]
        index = parse_class_number(str(int(value) if isinstance(value, bool) else value))
        if index is not None and 0 <= index < len(self._output_indices):
            return self._output_indices[index]
        return index if index in range(UNLABELED, class_count) else None


def scale_to_unit_range(pixels: Array) -> Array:
    """Return what `SampleConverter.convert_image` gave as floats in which 1 is white."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
