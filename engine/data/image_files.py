"""Turns lists of image files into splits whose images are decoded on access."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Pair, Shape, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data.listing import list_directory, list_images
from convscope.engine.data.raw_dataset import DataOptions, RawDataset, RawSplit, SplitType
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.images import DecodedImage, read_image
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import UNLABELED
from convscope.engine.training.lazy_images import LazyImages, SampleReadError

_MAX_IMAGE_SIZE = 64  # without a scene, larger images are downscaled to this height or width
_SHAPE_SAMPLE_COUNT = 31  # images that are read to find the median size
_PROBE_COUNT = 8  # images that are read to find the pixel format


class FileSplit(NamedTuple):
    name: str
    split_type: SplitType
    files: list[str]
    labels: Array  # (N,) names, or an (N, outputs) table


@dataclass
class LabeledFiles:
    """Image files, by their paths from `root`."""

    root: Path
    splits: list[FileSplit] = field(default_factory=list)
    unlabeled: list[str] = field(default_factory=list)
    class_names: Sequence[str] = ()  # indexed by label
    table_paths: Sequence[Path] = ()  # empty if the labels are directory names


def open_image_files(
    files: LabeledFiles, options: DataOptions, notify: Notify, progress: ReportProgress
) -> RawDataset:
    """Return (N, C, H, W) splits. Only labeled images that are for training are decoded now."""
    if not files.splits and not options.is_evaluation_only:
        raise ConvscopeError(
            _(
                "its images have no labels. Put each class's images in its own directory, or add "
                "a CSV file with the columns file and label."
            )
        )
    labeled_names = [name for split in files.splits for name in split.files]
    names = np.array(labeled_names + files.unlabeled, object)
    shape = _choose_image_shape(files.root, labeled_names or files.unlabeled, options.scene)
    reader = _ImageReader(files.root, names, shape, options.scene)
    images = LazyImages(reader.read_pixels, np.arange(len(names)), shape)
    splits = []
    start = 0
    for name, split_type, _files, labels in files.splits:
        rows = slice(start, start + len(labels))
        splits.append(RawSplit(name, split_type, images[rows], labels, names[rows]))
        start = rows.stop
    labels = np.full(len(files.unlabeled), UNLABELED)
    unlabeled = RawSplit("", SplitType.TEST, images[start:], labels, names[start:])
    if not options.is_evaluation_only:
        # The training and validation splits are copies.
        check_memory(2 * start * reader.probe[0].nbytes, _("The training set is too large."))
        splits = [_load_split(split, start, progress) for split in splits]
        if unreadable_names := names[list(images.read_errors)].tolist():
            message = _("Skipped unreadable images ({count:,}): {names}.")
            name_list = format_name_list(unreadable_names, 5, 120)
            notify(message.format(count=len(unreadable_names), names=name_list))
    if reader.has_converted_images:
        message = _("Images are resized or converted to {shape}.")
        notify(message.format(shape=format_shape(shape)))
    return RawDataset(
        splits,
        files.class_names,
        reader.max_pixel_value,
        channels="first",
        has_directory_labels=not files.table_paths,
        unlabeled=unlabeled if files.unlabeled else None,
        probe=reader.probe,
        table_paths=files.table_paths,
    )


def _load_split(split: RawSplit, total_count: int, progress: ReportProgress) -> RawSplit:
    assert isinstance(split.images, LazyImages)
    start = int(split.images.keys[0])
    images, indices = split.images.load(lambda index: progress((start + index) / total_count))
    return replace(split.select(indices), images=images)


def find_common_image_size(path: Path) -> Pair | None:
    """Return the (H, W) of the images under a directory or beside a CSV file, if a sample of them
    all have the same. Errors are left for the dataset's reader to report."""
    root = path.parent if path.suffix.lower() == ".csv" else path
    sizes = set()
    with suppress(ConvscopeError):
        names = list_images(list_directory(root, skip_unreadable=True).image_tree)
        for _channel_count, height, width in _iterate_sample_shapes(root, names):
            sizes.add((height, width))
            if len(sizes) > 1:
                return None
    return next(iter(sizes), None)


def _iterate_sample_shapes(root: Path, names: list[str]) -> Iterator[Shape]:
    """Yield the (C, H, W) of evenly spaced images, without those that cannot be read."""
    for name in names[:: max(math.ceil(len(names) / _SHAPE_SAMPLE_COUNT), 1)]:
        with suppress(ConvscopeError):
            _check_regular_file(root / name)
            yield read_image(root / name).raw_pixels.shape


def _choose_image_shape(root: Path, names: list[str], scene: Scene | None) -> ElementIndex:
    """Return the scene's input shape, or else the median (C, H, W) of a sample of images."""
    if scene and len(scene.input) in (1, 3):
        return as_3d(scene.input.shape)
    shapes = list(_iterate_sample_shapes(root, names))
    if not shapes:
        raise ConvscopeError(_("none of its images can be read. Save them as PNG or JPEG."))
    height, width = (median_low(shape[axis] for shape in shapes) for axis in (1, 2))
    downscale_factor = max(1, height / _MAX_IMAGE_SIZE, width / _MAX_IMAGE_SIZE)
    is_rgb = sum(shape[0] == 3 for shape in shapes) >= min(max(len(shapes) / 10, 2), len(shapes))
    channel_count = 3 if is_rgb else 1
    return (
        channel_count,
        max(round(height / downscale_factor), 1),
        max(round(width / downscale_factor), 1),
    )


def _check_regular_file(path: Path) -> None:
    """Opening a named pipe would block."""
    with prefix_errors_with_path(path):
        if not path.is_file() and path.stat():
            raise ConvscopeError(_("it is not a regular file."))


class _ImageReader:
    """Decodes files at one shape and on one scale, with the same pixels as `--input` gives."""

    def __init__(self, root: Path, names: Array, shape: ElementIndex, scene: Scene | None) -> None:
        self._root = root
        self._names = names
        self._shape = shape
        self._crop = scene.crop if scene else None
        self._preprocessing = scene.preprocessing if scene else None
        self.has_converted_images = False
        images = self._read_probe_images()
        max_pixel_values = [image.max_pixel_value for image in images]
        is_raw = 2 * max_pixel_values.count(None) > len(images)
        # The value of a white pixel. With mixed bit depths, the largest.
        self.max_pixel_value = None if is_raw else max(filter(None, max_pixel_values))
        self.probe = np.array(
            [self._rescale(image) for image in images if (image.max_pixel_value is None) == is_raw]
        )

    def _read_probe_images(self) -> list[DecodedImage]:
        """Read a few evenly spaced images, or others if none of those can be read."""
        step = math.ceil(len(self._names) / _PROBE_COUNT)
        errors = []
        for offset in range(step):
            images = []
            for index in range(offset, len(self._names), step):
                try:
                    images.append(self._decode_file(index))
                except ConvscopeError as error:
                    errors.append(str(error))
            if images:
                return images
        message = _("none of its images can be read. Save them as PNG or JPEG.")
        raise ConvscopeError(f"{message} {errors[0]}")

    def _decode_file(self, index: int) -> DecodedImage:
        path = self._root / self._names[index]
        _check_regular_file(path)
        notes: list[str] = []
        size = self._shape[1:]
        image = read_image(
            path, size, self._shape[0], notes.append, self._crop, self._preprocessing
        )
        if len(notes) > (0 if image.max_pixel_value else 1):
            self.has_converted_images = True
        return image

    def _rescale(self, image: DecodedImage) -> Array:
        if image.max_pixel_value == self.max_pixel_value:
            return np.ascontiguousarray(image.raw_pixels)
        return np.ascontiguousarray(image.values * (self.max_pixel_value or 1), np.float32)

    def read_pixels(self, index: int) -> Array:
        """Return (C, H, W) pixels up to `max_pixel_value`, or raise SampleReadError."""
        try:
            image = self._decode_file(index)
        except ConvscopeError as error:
            raise SampleReadError(str(error)) from None
        if (image.max_pixel_value is None) != (self.max_pixel_value is None):
            message = _(
                "{name} has a different pixel format from the other images: only some contain "
                "raw measurements. Save them all in one format."
            )
        elif image.max_pixel_value is None and not np.isfinite(image.raw_pixels).all():
            message = _("{name} contains NaN or infinity. Use finite numbers.")
        else:
            return self._rescale(image)
        raise SampleReadError(message.format(name=self._root / self._names[index]))
