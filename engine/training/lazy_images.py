"""An array of images that are decoded on access, so that none is kept in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import overload

import numpy as np

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError


class SampleReadError(ConvscopeError):
    """One image cannot be read. The others are unaffected."""


@dataclass(frozen=True, eq=False)
class LazyImages:
    """(N, C, H, W) images. An integer index decodes one, and any other index gives a lazy view.

    Several threads may read at once.
    """

    read_image: Callable[[int], Array]  # takes a key, and may raise SampleReadError
    keys: Array  # (N,)
    image_shape: Shape
    error_by_key: dict[int, str] = field(default_factory=dict)  # shared by all views

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def shape(self) -> Shape:
        return len(self), *self.image_shape

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: Array | slice) -> LazyImages: ...
    def __getitem__(self, index: int | Array | slice) -> Array | LazyImages:
        if not isinstance(index, int | np.integer):
            return replace(self, keys=self.keys[index])
        key = int(self.keys[index])
        try:
            image = self.read_image(key)
        except SampleReadError as error:
            self.error_by_key[key] = str(error)
            raise
        self.error_by_key.pop(key, None)
        return image

    def iterate_readable(self) -> Iterator[tuple[int, Array]]:
        """Yield the index and the (C, H, W) pixels of each image that can be read."""
        for index in range(len(self)):
            with suppress(SampleReadError):
                yield index, self[index]

    def decode(self) -> Array:
        """Return all images as one array. An unreadable image is NaN, which no model can score."""
        images = [np.broadcast_to(np.float32("nan"), self.image_shape)] * len(self)
        for index, image in self.iterate_readable():
            images[index] = image
        return np.stack(images) if images else np.empty(self.shape, np.uint8)

    def load(self, on_image: Callable[[int], object] = lambda index: None) -> tuple[Array, Array]:
        """Return the readable images, and their indices. `on_image` receives each index."""
        images = np.empty(self.shape, np.uint8)
        indices: list[int] = []
        for index, image in self.iterate_readable():
            images = images.astype(np.result_type(images, image), copy=False)
            images[len(indices)] = image
            indices.append(index)
            on_image(index)
        return images[: len(indices)], np.array(indices, int)

    @property
    def read_errors(self) -> dict[int, str]:
        """The error message of each image that has failed so far, by index."""
        if not (error_by_key := self.error_by_key.copy()):
            return {}
        indices = np.flatnonzero(np.isin(self.keys, list(error_by_key))).tolist()
        return {index: error_by_key[int(self.keys[index])] for index in indices}


type Images = Array | LazyImages


def concatenate_images(parts: Sequence[Images]) -> Images:
    """Join (N, C, H, W) parts along the first axis. The result is lazy if any part is."""
    arrays = [part for part in parts if not isinstance(part, LazyImages)]
    if len(arrays) == len(parts):
        return np.concatenate(arrays)
    starts = np.cumsum([0, *map(len, parts)])

    def read_image(key: int) -> Array:
        part_index = int(np.searchsorted(starts, key, side="right")) - 1
        return np.asarray(parts[part_index][key - int(starts[part_index])])

    return LazyImages(read_image, np.arange(starts[-1]), parts[0].shape[1:])
