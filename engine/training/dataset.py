"""Labeled images, their training and validation splits, and batching."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convscope.engine.array_edits import shift_array
from convscope.engine.core.arrays import Array, ElementIndex, Pair, format_shape
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.number_format import format_exact, format_number
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.training.lazy_images import Images, LazyImages, concatenate_images

VALIDATION_INTERVAL = 5
UNLABELED = -1  # the label of an image that has none; in a table of targets, its row is NaN
_BORDER_SAMPLE_COUNT = 200


class ClassOrder(Enum):
    """The origin of a dataset's class order."""

    SORTED = auto()  # no order was given: sorted numerically or alphabetically
    STORED = auto()  # stored in the dataset with the class names
    EXPLICIT = auto()  # given by the user


@dataclass(frozen=True, eq=False)
class Samples:
    images: Images  # (N, C, H, W), usually uint8
    labels: Array  # (N,) class indices, or an (N, outputs) table of targets
    max_pixel_value: float = 255  # the stored value that is scaled to 1
    names: Array | None = None  # (N,) file names, or indices in the source; None is 0 to N - 1

    @classmethod
    def concatenate(cls, parts: Sequence[Samples]) -> Samples:
        """Join `parts`, which have the same image shape and `max_pixel_value`."""
        return cls(
            concatenate_images([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].max_pixel_value,
            np.concatenate([part.get_names().astype(object) for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_target_table(self) -> bool:
        return self.labels.ndim == 2

    @property
    def is_labeled(self) -> Array:
        """(N,), True for each sample that has a label."""
        return find_labeled(self.labels)

    @property
    def read_errors(self) -> dict[int, str]:
        """The error message of each image that has failed to decode so far, by index."""
        return self.images.read_errors if isinstance(self.images, LazyImages) else {}

    def get_name(self, index: int) -> str:
        """Return a sample's file name, or else its index in the data that it was selected from."""
        return str(index if self.names is None else self.names[index])

    def get_names(self) -> Array:
        return np.arange(len(self)) if self.names is None else self.names

    def load(self) -> Samples:
        """Return the samples with `images` as an array in memory, without unreadable images."""
        if not isinstance(self.images, LazyImages):
            return self
        check_memory(prod(self.images.shape), _("The data set is too large."))
        images, indices = self.images.load()
        return replace(self.select(indices), images=images)

    def find_first_readable(self) -> int:
        """Return the index of the first image that can be read, or else 0."""
        if not isinstance(self.images, LazyImages):
            return 0
        return next((index for index, _image in self.images.iterate_readable()), 0)

    def get_pixels(self) -> Array:
        """Return all (N, C, H, W) images as an array, unscaled. An unreadable image is NaN."""
        return self.images.decode() if isinstance(self.images, LazyImages) else self.images

    def with_missing_targets(self, output_count: int) -> Samples:
        """Return the samples as unlabeled, for a task whose labels are an (N, outputs) table."""
        return replace(self, labels=np.full((len(self), output_count), np.nan))

    def select(self, indices: Array | slice) -> Samples:
        """Return the samples at `indices`, which index the first axis of `images` and `labels`."""
        names = self.get_names()[indices]
        return Samples(self.images[indices], self.labels[indices], self.max_pixel_value, names)

    def get_image(self, index: int) -> Array:
        """Return one (C, H, W) float64 image, divided by `max_pixel_value`.

        Raises SampleReadError if its file cannot be read.
        """
        return np.asarray(self.images[index] / np.float64(self.max_pixel_value))

    def compute_border_mean(self) -> float:
        """Return the mean of the outermost pixels, an estimate of the background level."""
        step = len(self) // _BORDER_SAMPLE_COUNT + 1
        images = self.select(slice(None, None, step)).load().get_pixels()
        edges = images[:, :, [0, -1]], images[..., [0, -1]]
        return float(np.mean([edge.mean(dtype=float) for edge in edges]) / self.max_pixel_value)

    def subsample(self, count: int) -> Samples:
        """Return at most `count` evenly spaced samples."""
        return self.select(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))

    def build_batches(
        self,
        indices: Array,
        size: Pair,
        offsets: Array | None = None,
        flip_mask: Array | None = None,
    ) -> Array:
        """Return B float32 batches as (B, C, H, W, N), divided by `max_pixel_value`.

        An unreadable image is NaN, and is added to `read_errors`. This method is thread-safe.

        Args:
            indices: (B, N) sample indices.
            size: (H, W). Images are cropped to it at the bottom and right.
            offsets: (B * N, 2) row and column translations, with zero padding.
            flip_mask: (B * N,), True for each image to flip horizontally.
        """
        selected = self.images[indices.ravel()]
        images = selected.decode() if isinstance(selected, LazyImages) else selected
        if flip_mask is not None:
            images[flip_mask] = images[flip_mask, :, :, ::-1]
        if offsets is not None:
            max_offset = int(abs(offsets).max())
            padded = np.pad(
                images, [(0, 0), (0, 0), (max_offset, max_offset), (max_offset, max_offset)]
            )
            rows, columns = (max_offset - offsets).reshape(-1, 2).T
            images = sliding_window_view(padded, size, (2, 3))[
                np.arange(len(images)), :, rows, columns
            ]
        images = images[..., : size[0], : size[1]].reshape(*indices.shape, -1, *size)
        batches = np.ascontiguousarray(images.transpose(0, 2, 3, 4, 1)).astype(np.float32)
        batches /= self.max_pixel_value
        return batches

    def translate_images(self, row_shift: int, column_shift: int) -> Samples:
        """Return the samples with every image shifted down and right, zero-padded."""
        channels_2d = self.get_pixels().reshape(-1, *self.images.shape[2:])
        return replace(
            self,
            images=shift_array(channels_2d, row_shift, column_shift).reshape(self.images.shape),
        )

    def permute_pixels(self) -> Samples:
        """Return the samples with one fixed pixel permutation applied to every image."""
        flat = self.get_pixels().reshape(*self.images.shape[:2], -1)
        order = np.random.RandomState(0).permutation(flat.shape[2])
        return replace(self, images=flat[:, :, order].reshape(self.images.shape))


def find_labeled(labels: Array) -> Array:
    """Return an (N,) mask of the class indices or target rows that are present."""
    return np.asarray(labels != UNLABELED if labels.ndim == 1 else ~np.isnan(labels).any(axis=1))


def rank_within_class(labels: Array) -> Array:
    """Return, for each of the (N,) labels, the number of earlier samples of its class."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def find_validation_mask(labels: Array) -> Array:
    """Return an (N,) mask of every fifth sample of each class."""
    return np.asarray(rank_within_class(labels) % VALIDATION_INTERVAL == VALIDATION_INTERVAL - 1)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Samples
    validation: Samples
    test_split_name: str | None = None  # None if every fifth image is used for validation
    order: ClassOrder = ClassOrder.STORED
    source_record: TrainingSource | None = None  # saved in scenes; None for built-in datasets
    directory_order: tuple[str, ...] = ()  # the classes by directory name, if they are directories
    # Further images to predict. If no image has a label, they are all in `validation` instead.
    unlabeled: Samples | None = None
    table_paths: Sequence[Path] = ()  # the CSV files that it was read from
    decoding_notes: set[str] = field(default_factory=set)  # grows as lazy images are decoded

    @classmethod
    def from_samples(cls, name: str, classes: Sequence[str], samples: Samples) -> Dataset:
        """Split deterministically: every fifth sample of each class is for validation."""
        is_validation = find_validation_mask(samples.labels)
        if not is_validation.any():
            raise ConvscopeError(
                _(
                    "it needs at least {count} images of one class, to split off a validation set."
                ).format(count=VALIDATION_INTERVAL)
            )
        return cls(
            name, tuple(classes), samples.select(~is_validation), samples.select(is_validation)
        )

    @cached_property
    def evaluation_samples(self) -> Samples:
        """The validation samples, followed by any unlabeled ones."""
        if self.unlabeled is None:
            return self.validation
        return Samples.concatenate([self.validation, self.unlabeled])

    @property
    def shape(self) -> ElementIndex:
        channels, height, width = self.validation.images.shape[1:]
        return channels, height, width

    @property
    def class_counts(self) -> dict[str, int]:
        """The sample count of each non-empty class, by name."""
        if self.validation.has_target_table:
            return {}
        labels = np.concatenate([self.train.labels, self.validation.labels])
        return {
            self.classes[class_index]: count
            for class_index, count in enumerate(np.bincount(labels[labels >= 0]).tolist())
            if count
        }

    @property
    def description(self) -> list[str]:
        """Lines that summarize the loaded data, for the user to verify."""
        count = len(self.train) + len(self.evaluation_samples)
        scale = self.validation.max_pixel_value
        summary = _("{name}: {count:,} images of {shape}, {scale}.").format(
            name=self.name,
            count=count,
            shape=format_shape(self.shape),
            scale=_("not rescaled")
            if scale == 1
            else _("divided by {scale}").format(scale=format_exact(scale)),
        )
        if not self.validation.is_labeled.any():
            return [summary]
        if self.validation.has_target_table:
            targets = _("Targets: {shape}, from {low} to {high}.").format(
                shape=format_shape(self.validation.labels.shape),
                low=format_number(self.validation.labels.min()),
                high=format_number(self.validation.labels.max()),
            )
            return [summary, targets, self.describe_split()]
        sizes = format_name_list(
            [f"{name[:30]} ({size:,})" for name, size in self.class_counts.items()], 20
        )
        classes = _("{count:,} classes: {sizes}.").format(count=len(self.class_counts), sizes=sizes)
        return [summary, classes, self.describe_split()]

    @property
    def split_name(self) -> str:
        """Which labeled images are evaluated: `all`, `validation`, or a split's own name."""
        return (self.test_split_name or "validation") if len(self.train) else "all"

    def describe_split(self) -> str:
        """Return a sentence that says which labeled images are evaluated."""
        if self.test_split_name is None:
            split_text = _("Validation set: every fifth image of each class, {count:,} in all.")
        elif len(self.train):
            split_text = _("Validation set: the {count:,} images of {part}.")
        elif self.unlabeled:
            split_text = _("Test set: all {count:,} labeled images.")
        else:
            split_text = _("Test set: all {count:,} images.")
        return split_text.format(count=len(self.validation), part=self.test_split_name)

    def limit_training_samples(self, count: int) -> Dataset:
        """Return the dataset with at most `count` training samples, balanced by class."""
        is_selected = rank_within_class(self.train.labels) < count // len(self.classes)
        return replace(self, train=self.train.select(is_selected))
