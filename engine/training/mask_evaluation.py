"""A segmenter's IoU and pixel accuracy over images with masks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, groupby
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convscope.engine.analysis.segmentation import NO_CLASS, predict_mask
from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reports import Report, Table, format_ratio
from convscope.engine.graph.inference import InferenceNetwork
from convscope.engine.scene import Scene
from convscope.engine.training.class_counts import divide_counts
from convscope.engine.training.evaluation import check_confusion_matrix_size

IGNORE_VALUE = 255  # in a mask: the pixel has no label, as in Pascal VOC and Cityscapes
# The limits on the decoded images that are held at once.
_MAX_CHUNK_SIZE = 32
_MAX_CHUNK_ELEMENTS = 4_000_000


class _MaskedScene(NamedTuple):
    name: str
    scene: Scene  # with the sample's image as its input
    mask: Array


class ImageMetrics(NamedTuple):
    name: str
    pixel_accuracy: float | None  # None if no pixel has both a label and a prediction
    mean_iou: float | None


@dataclass(frozen=True, eq=False, repr=False)
class MaskEvaluation(Report):
    """Pixel counts that are summed over all images before any ratio is taken, as in Pascal VOC."""

    class_names: Sequence[str]
    confusion_matrix: Array  # (classes, classes) pixel counts, indexed by [label, prediction]
    per_image: Sequence[ImageMetrics]
    ignored_count: int  # pixels without a label
    uncovered_count: int  # labeled pixels outside a mask that is smaller than the image

    @property
    def iou(self) -> list[float | None]:
        """Each class's intersection over union. None if it is neither labeled nor predicted."""
        matrix = self.confusion_matrix
        return self._divide_correct_by(matrix.sum(axis=0) + matrix.sum(axis=1) - matrix.diagonal())

    @property
    def precision(self) -> list[float | None]:
        return self._divide_correct_by(self.confusion_matrix.sum(axis=0))

    @property
    def recall(self) -> list[float | None]:
        return self._divide_correct_by(self.confusion_matrix.sum(axis=1))

    def _divide_correct_by(self, totals: Array) -> list[float | None]:
        pairs = zip(self.confusion_matrix.diagonal().tolist(), totals.tolist(), strict=True)
        return [divide_counts(correct, total) for correct, total in pairs]

    @property
    def mean_iou(self) -> float:
        """The mean over the classes that have an IoU, the background included."""
        return float(np.mean([iou for iou in self.iou if iou is not None]))

    @property
    def pixel_accuracy(self) -> float:
        return float(self.confusion_matrix.trace() / self.confusion_matrix.sum())

    def _iterate_class_rows(
        self,
    ) -> Iterator[tuple[str, int, float | None, float | None, float | None]]:
        pixel_counts = self.confusion_matrix.sum(axis=1).tolist()
        return zip(
            self.class_names, pixel_counts, self.iou, self.precision, self.recall, strict=True
        )

    def to_json(self) -> dict[str, object]:
        """Return the fields that `convscope evaluate --json` prints."""
        keys = ("label", "count", "iou", "precision", "recall")
        return {
            "task": "segmentation",
            "samples": len(self.per_image),
            "mean_iou": self.mean_iou,
            "pixel_accuracy": self.pixel_accuracy,
            "accuracy": self.pixel_accuracy,
            "classes": list(self.class_names),
            "per_class": [dict(zip(keys, row, strict=True)) for row in self._iterate_class_rows()],
            "confusion_matrix": self.confusion_matrix.tolist(),
            "ignored_pixels": self.ignored_count,
            "uncovered_pixels": self.uncovered_count,
        }

    def build_blocks(self) -> list[str | Table]:
        header = [_("class"), _("IoU"), _("precision"), _("recall"), _("pixels")]
        rows = [
            [name, *map(format_ratio, ratios), f"{pixel_count:,}"]
            for name, pixel_count, *ratios in self._iterate_class_rows()
        ]
        summary = _(
            "Mean IoU {iou:.2%} and pixel accuracy {accuracy:.2%} on {count:,} images."
        ).format(iou=self.mean_iou, accuracy=self.pixel_accuracy, count=len(self.per_image))
        blocks: list[str | Table] = [Table(header, rows), summary]
        if None in self.iou:
            blocks.append(_("A class that is neither labeled nor predicted has no IoU."))
        if self.ignored_count:
            message = _("Not counted: {count:,} pixels that the masks mark as ignored.")
            blocks.append(message.format(count=self.ignored_count))
        if self.uncovered_count:
            message = _("Not counted: {count:,} pixels at the border, outside the predicted mask.")
            blocks.append(message.format(count=self.uncovered_count))
        return blocks


def evaluate_masks(scene: Scene, samples: Iterable[tuple[str, Array, Array]]) -> MaskEvaluation:
    """Evaluate a segmenter on (name, image, mask) triples, in float32.

    An image is (C, H, W), as `Scene.with_input` takes it. Its mask is (H, W) or (1, H, W) class
    indices. Negative values are ignored, and so is 255 unless it is a class.
    """
    class_count = len(scene.class_names)
    check_confusion_matrix_size(class_count)
    counts = np.zeros(class_count**2, np.int64)
    per_image = []
    ignored_count = uncovered_count = 0
    scenes = (_MaskedScene(name, scene.with_input(image), mask) for name, image, mask in samples)
    for index, (sample, logits) in enumerate(_iterate_logits(scenes)):
        if not np.isfinite(logits).all():
            message = _("The logits of image {index} are NaN or infinite. Run `convscope check`.")
            raise ConvscopeError(message.format(index=index))
        predictions = predict_mask(sample.scene, logits).pixel_classes
        labels = _validate_labels(sample.mask, predictions.shape, class_count, index)
        is_labeled = labels != NO_CLASS
        is_counted = is_labeled & (predictions != NO_CLASS)
        pair_indices = labels[is_counted] * class_count + predictions[is_counted]
        image_counts = np.bincount(pair_indices, minlength=counts.size)
        counts += image_counts
        per_image.append(
            _summarize_image(sample.name, image_counts.reshape(class_count, class_count))
        )
        ignored_count += int(np.count_nonzero(~is_labeled))
        uncovered_count += int(np.count_nonzero(is_labeled & ~is_counted))
    if not counts.any():
        raise ConvscopeError(_("No pixel has both a label and a prediction."))
    matrix = counts.reshape(class_count, class_count)
    return MaskEvaluation(scene.class_names, matrix, per_image, ignored_count, uncovered_count)


def _iterate_logits(samples: Iterable[_MaskedScene]) -> Iterator[tuple[_MaskedScene, Array]]:
    """Yield each sample with its (C, H', W') logits. Successive images of one size are batched."""
    for shape, group in groupby(samples, lambda sample: sample.scene.input.shape):
        network = None
        chunk_size = min(max(_MAX_CHUNK_ELEMENTS // prod(shape), 2), _MAX_CHUNK_SIZE)
        for chunk in batched(group, chunk_size, strict=False):
            scene = chunk[0].scene
            network = network or InferenceNetwork(
                scene.network, scene.all_params, scene.logits_index
            )
            batches = network.iterate_outputs(partial(_stack_inputs, chunk), len(chunk))
            logits = (np.unstack(batch, axis=3) for batch in batches if batch is not None)
            yield from zip(chunk, chain.from_iterable(logits), strict=True)


def _stack_inputs(samples: Sequence[_MaskedScene], indices: Array) -> Array:
    """Return the preprocessed (C, H, W, N) batch of the `samples` at `indices`."""
    images = np.stack([samples[int(index)].scene.input for index in indices], axis=3)
    return samples[0].scene.preprocessing.apply(images)


def _summarize_image(name: str, confusion_matrix: Array) -> ImageMetrics:
    if not confusion_matrix.any():
        return ImageMetrics(name, None, None)
    evaluation = MaskEvaluation((), confusion_matrix, (), 0, 0)
    return ImageMetrics(name, evaluation.pixel_accuracy, evaluation.mean_iou)


def find_ignored_values(values: Array, class_count: int) -> Array:
    """Return which of a mask's `values` mean that the pixel has no label."""
    return np.asarray((values < 0) | ((values == IGNORE_VALUE) & (values >= class_count)))


def _validate_labels(mask: ArrayLike, size: Sequence[int], class_count: int, index: int) -> Array:
    values = np.asarray(mask, float)
    if values.shape not in (size, (1, *size)):
        message = _("Mask {index} is {shape}, but its image is {size}.")
        shapes = {"shape": format_shape(values.shape or (1,)), "size": format_shape(tuple(size))}
        raise ConvscopeError(message.format(index=index, **shapes))
    labels = np.where(find_ignored_values(values, class_count), NO_CLASS, values).reshape(size)
    is_invalid = (labels != labels.round()) | (labels >= class_count)
    if is_invalid.any():
        message = _("Mask {index} has the value {value:g}, but the classes are 0 to {last}.")
        value = labels[is_invalid][0]
        raise ConvscopeError(message.format(index=index, value=value, last=class_count - 1))
    return labels.astype(np.int64)
