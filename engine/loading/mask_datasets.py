"""Load images with masks by name, at a size that a segmenter can take."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, Pair, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data import mask_dataset
from convscope.engine.data.mask_dataset import MaskSample
from convscope.engine.data.raw_dataset import DataOptions
from convscope.engine.files import masks
from convscope.engine.files.images import MAX_IMAGE_SIZE
from convscope.engine.files.paths import require_existing_path
from convscope.engine.graph.network import Network
from convscope.engine.graph.weights import convert_to_array
from convscope.engine.loading import python_items
from convscope.engine.loading.assumptions import describe_missing_normalization
from convscope.engine.loading.datasets import DatasetRegistry
from convscope.engine.loading.samples import SampleConverter, scale_to_unit_range
from convscope.engine.scene import Scene


def load_mask_samples(
    registry: DatasetRegistry, name: str, options: DataOptions, notify: Notify
) -> list[MaskSample]:
    """Return the samples of the built-in dataset, directory or file `name`."""
    if options.label or options.classes:
        raise ConvscopeError(_("--label and --classes do not apply to masks. Use --labels."))
    if name not in registry:
        path = require_existing_path(name, registry)
        return mask_dataset.list_mask_samples(path, options, notify)
    if load_masks := registry[name].load_masks:
        return mask_dataset.list_array_samples(load_masks(), options, notify)
    message = _("The task is segmentation, but {data} has no masks. Try --data figures.")
    raise ConvscopeError(message.format(data=name))


def find_import_size(scene: Scene, samples: Sequence[MaskSample]) -> Pair | None:
    """Return the images' most frequent size, if the model must be imported again to take it.

    A side above `MAX_IMAGE_SIZE` is scaled down to it, and the aspect ratio is kept.
    """
    height, width = mode(sample.size for sample in samples)
    scale = min(MAX_IMAGE_SIZE / max(height, width), 1)
    size = max(round(height * scale), 1), max(round(width * scale), 1)
    is_resizable = not (scene.fixed_size or scene.crop)
    is_needed = size != scene.input.shape[1:] and (scene.preprocessing.size_locked or scale < 1)
    return size if is_resizable and is_needed else None


def iterate_masked_images(
    scene: Scene,
    data: Any,
    notify: Notify,
    report_progress: ReportProgress,
    preprocessed: bool | None = None,
) -> Iterator[tuple[str, Array, Array]]:
    """Yield (name, image, mask), as `evaluate_masks` takes them.

    `data` is what `load_mask_samples` returns, or any iterable of (image, mask).
    """
    if isinstance(data, list) and data and isinstance(data[0], MaskSample):
        yield from _iterate_stored_pairs(data, scene, notify, report_progress)
        return
    total_count = python_items.get_length(data)
    converter = SampleConverter(scene, data, notify, preprocessed)
    for index, item in enumerate(python_items.iterate_items(data, scene.input.shape)):
        if item.label is None:
            message = _("The task is segmentation, but data[{index}] has no mask.")
            raise ConvscopeError(message.format(index=index))
        mask = _convert_mask(item.label)
        size = as_3d((1, 1, *mask.shape)[-3:])[1:]
        pixels, is_resized = converter.convert_image(
            item, size if _can_keep_size(scene, size) else None
        )
        if is_resized:
            mask = masks.resize_mask(mask.reshape(size), as_3d(pixels.shape)[1:], scene.crop)
        report_progress(index / total_count if total_count else 0)
        image = scene.preprocessing.scale_to_input_range(scale_to_unit_range(pixels).astype(float))
        yield str(item.name), image, mask


def _convert_mask(mask: Any) -> Array:
    if python_items.is_path(mask):
        return masks.read_mask(Path(mask))
    return np.asarray(mask) if python_items.is_pillow_image(mask) else convert_to_array(mask)


def _iterate_stored_pairs(
    samples: Sequence[MaskSample], scene: Scene, notify: Notify, report_progress: ReportProgress
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each readable sample's (name, image, mask).

    An image keeps its size, as with --input, if the scene can take it. Otherwise it gets the
    scene's input size.
    """

    @cache
    def choose_size(size: Pair) -> Pair:
        return size if _can_keep_size(scene, size) else as_3d(scene.input.shape)[1:]

    if resized_count := sum(choose_size(sample.size) != sample.size for sample in samples):
        message = _("Resized to {size}, with their masks: {count:,} of {total:,} images.")
        size = format_shape(scene.input.shape[1:])
        notify(message.format(size=size, count=resized_count, total=len(samples)))
    pairs = mask_dataset.iterate_pairs(samples, scene, choose_size, notify)
    for index, (name, image, mask) in enumerate(pairs):
        if not index and (note := describe_missing_normalization(scene, image)):
            notify(note)
        report_progress(index / len(samples))
        yield name, image, mask


def _can_keep_size(scene: Scene, size: Pair) -> bool:
    if scene.requires_input_size or max(size) > MAX_IMAGE_SIZE:
        return False
    try:
        Network(scene.layers, (len(scene.input), *size)).check_size()
    except ConvscopeError:
        return False
    return True
