"""Checksums by which a trained scene recognizes its training images."""

import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.training.dataset import Samples, find_validation_mask
from convscope.engine.training.lazy_images import LazyImages

_FINGERPRINT_COUNT = 16  # images per dataset whose checksums a trained scene stores


def compute_dataset_checksum(samples: Samples) -> str:
    """Return one checksum of all readable images and their labels."""
    checksum = 0
    indices = []
    for index, image in _iterate_images(samples):
        check_cancellation(0)
        checksum = zlib.crc32(image.data, checksum)
        indices.append(index)
    return f"{zlib.crc32(samples.labels[indices].astype('<i4').data, checksum):08x}"


def build_fingerprint(train: Samples, previous_checksums: list[str]) -> str:
    """Return the checksums of a few training images, followed by those of earlier datasets."""
    checksums = sorted(_compute_sampled_checksums(train)) + previous_checksums
    return " ".join(list(dict.fromkeys(checksums))[: 4 * _FINGERPRINT_COUNT])


def select_if_trained_on(samples: Samples, source: TrainingSource) -> Samples | None:
    """Return the readable `samples` if they are the data that `source` records, or else None.

    Lazy images are all decoded only if a few of them leave that undecided.
    """
    if isinstance(samples.images, LazyImages):
        known_checksums = set(source.samples.split())
        checksums = _compute_sampled_checksums(
            samples.select(~find_validation_mask(samples.labels))
        )
        if checksums and checksums <= known_checksums and not samples.read_errors:
            return samples
        # An unreadable file shifts the later images, but training always began with the first.
        checksums.add(_compute_checksum(samples.images[samples.find_first_readable()]))
        if checksums.isdisjoint(known_checksums):
            return None
    if compute_dataset_checksum(samples) != source.checksum:
        return None
    if read_errors := samples.read_errors:
        return samples.select(np.delete(np.arange(len(samples)), list(read_errors)))
    return samples


def watch_for_overlap(
    samples: Samples, checksums: Collection[str], on_overlap: Callable[[], object]
) -> Samples:
    """Call `on_overlap` for an image that has one of `checksums`: if it is lazy, once decoded."""
    images = samples.images
    if not isinstance(images, LazyImages):
        if any(_compute_checksum(image) in checksums for image in images):
            on_overlap()
        return samples

    def read_image(key: int) -> Array:
        image = images.read_image(key)
        if _compute_checksum(image) in checksums:
            on_overlap()
        return image

    return replace(samples, images=replace(images, read_image=read_image))


def _compute_sampled_checksums(train: Samples) -> set[str]:
    selected = train.select(slice(None, None, len(train) // _FINGERPRINT_COUNT + 1))
    return {_compute_checksum(image) for _index, image in _iterate_images(selected)}


def _compute_checksum(image: Array) -> str:
    return f"{zlib.crc32(image.data):08x}"


def _iterate_images(samples: Samples) -> Iterator[tuple[int, Array]]:
    images = samples.images
    return images.iterate_readable() if isinstance(images, LazyImages) else enumerate(images)
