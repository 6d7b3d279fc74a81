"""A segmenter's predicted mask, and the score that is explained: a class's logits over a region."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.alignment import Alignment, AxisAlignment, align_feature_maps
from convscope.engine.core.arrays import Array, Pair, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene

NO_CLASS = -1  # in a mask: a pixel that has no prediction, or no label
BACKGROUND = 0


class Rectangle(NamedTuple):
    """The input pixels [top:bottom, left:right]."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_corners(cls, first: Pair, second: Pair) -> Rectangle:
        """Return the smallest rectangle that contains two (row, column) pixels."""
        top, bottom = sorted((first[0], second[0]))
        left, right = sorted((first[1], second[1]))
        return cls(top, left, bottom + 1, right + 1)

    @property
    def is_pixel(self) -> bool:
        return self.bottom - self.top == self.right - self.left == 1

    def __str__(self) -> str:
        if self.is_pixel:
            return f"[{self.top}, {self.left}]"
        return f"[{self.top}:{self.bottom}, {self.left}:{self.right}]"


@dataclass(frozen=True, eq=False)
class PredictedMask:
    """The most probable class of each element of the output, and where it lies on the image."""

    classes: Array  # (H', W') class indices, at the output's size
    channel_count: int  # of the logits
    alignment: Alignment
    image_size: Pair

    @property
    def class_count(self) -> int:
        return max(self.channel_count, 2)

    @cached_property
    def _element_indices(self) -> list[Array]:
        """For each axis, the index of each pixel's element, or -1 if it has none."""
        return list(map(_map_pixels_to_elements, self.alignment, self.image_size))

    @cached_property
    def pixel_classes(self) -> Array:
        """The (H, W) class index of each input pixel, or NO_CLASS outside the mask."""
        rows, columns = self._element_indices
        is_covered = (rows >= 0)[:, None] & (columns >= 0)
        return np.where(is_covered, self.classes[np.ix_(rows, columns)], NO_CLASS)

    @cached_property
    def fractions(self) -> Array:
        """Each class's fraction of the pixels that have a prediction, (classes,)."""
        predicted = self.pixel_classes[self.pixel_classes != NO_CLASS]
        return np.bincount(predicted, minlength=self.class_count) / max(predicted.size, 1)

    @cached_property
    def ranking(self) -> list[int]:
        """The predicted classes, largest first, but with the background last."""
        indices = np.flatnonzero(self.fractions).tolist()
        ranking = sorted(indices, key=lambda index: (index == BACKGROUND, -self.fractions[index]))
        return ranking or [BACKGROUND]

    def select_elements(self, class_index: int, region: Rectangle | None) -> Array:
        """Return an (H', W') boolean mask of the output elements that predict `region`.

        Without `region`, they are those predicted as `class_index`, or all if there are none.
        """
        if region is None:
            is_predicted = self.classes == class_index
            return np.asarray(is_predicted | ~is_predicted.any())
        height, width = self.image_size
        top, left, bottom, right = region
        if not (0 <= top < bottom <= height and 0 <= left < right <= width):
            message = _("The region {region} is empty, or not inside the {size} input.")
            raise ConvscopeError(message.format(region=region, size=format_shape(self.image_size)))
        rows = self._element_indices[0][top:bottom]
        columns = self._element_indices[1][left:right]
        is_selected = np.zeros(self.classes.shape, bool)
        is_selected[np.ix_(rows[rows >= 0], columns[columns >= 0])] = True
        if not is_selected.any():
            message = _("The region {region} has no prediction: the mask covers {covered}.")
            raise ConvscopeError(message.format(region=region, covered=self.covered_region))
        return is_selected

    @property
    def covered_region(self) -> Rectangle:
        """The pixels that have a prediction."""
        rows, columns = (
            np.flatnonzero(axis >= 0).tolist() or [0] for axis in self._element_indices
        )
        return Rectangle.from_corners((rows[0], columns[0]), (rows[-1], columns[-1]))

    def choose_class(self, region: Rectangle | None) -> int:
        """Return the most frequent class in `region`, or the background if there is no other."""
        if region is None:
            return self.ranking[0]
        counts = np.bincount(self.classes[self.select_elements(BACKGROUND, region)])
        counts[BACKGROUND] = 0
        return int(counts.argmax())

    def build_score_weights(self, class_index: int, region: Rectangle | None) -> Array:
        """Return flat weights w, such that w @ logits sums one class's logits over a region.

        A single logit z scores its two classes as -z and z.
        """
        is_selected = self.select_elements(class_index, region)
        return np.multiply.outer(self._get_channel_weights(class_index), is_selected).ravel()

    def _get_channel_weights(self, class_index: int) -> Array:
        if self.channel_count == 1:
            return np.array([2.0 * class_index - 1])
        return (np.arange(self.class_count) == class_index).astype(float)


def predict_mask(scene: Scene, logits: Array | None = None) -> PredictedMask:
    """Return the argmax over channels of a segmenter's logits. One logit predicts 1 if above 0.

    A mask of the image's size or larger is stretched over the image, as its training targets were.
    A smaller one has each element over the center of its receptive field.
    `logits` are the scene's (C, H', W') logits, if the caller has already computed them.
    """
    if scene.task is not TaskType.SEGMENTATION:
        message = _("A mask needs the task segmentation, but the task is {task}.")
        raise ConvscopeError(message.format(task=scene.task))
    if logits is None:
        logits = scene.outputs[scene.logits_index]
    classes = (logits[0] > 0).astype(int) if len(logits) == 1 else logits.argmax(axis=0)
    image_size = as_3d(scene.input.shape)[1:]
    stretched = Alignment.stretch(as_3d(logits.shape)[1:], image_size)
    centered = align_feature_maps(scene.network)[scene.logits_index] or stretched
    axes = (
        centered[axis] if classes.shape[axis] < image_size[axis] else stretched[axis]
        for axis in range(2)
    )
    return PredictedMask(classes, len(logits), Alignment(*axes), image_size)


def _map_pixels_to_elements(axis: AxisAlignment, pixel_count: int) -> Array:
    """Return each pixel's nearest element, or -1 if that is a whole jump away or more."""
    offsets = np.arange(pixel_count) - axis.first_center
    indices = np.floor(offsets / axis.jump + 0.5).clip(0, axis.size - 1).astype(int)
    distances = offsets - indices * axis.jump
    reach = max(axis.jump - 0.5, 0.5)
    return np.where((-reach <= distances) & (distances < reach), indices, -1)
