"""The data set that Data and Train share, and the sample of it that is the scene's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, are_arrays_equal, format_shape
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import UNLABELED, Dataset, Samples
from convscope.presets.registry import get_catalog
from convscope.tui.state.editor import SceneEditor

if TYPE_CHECKING:
    from convscope.engine.data.raw_dataset import DataOptions

_MAX_LISTED_OUTPUTS = 20


class DatasetSource(NamedTuple):
    name: str  # a built-in name or a path
    options: DataOptions


def _is_built_in(name: str) -> bool:
    return name in get_catalog()["data"]


def format_classes(task: TaskType | None, names: Sequence[str], value: Array) -> str:
    """Format one label or prediction: a class index, or a row with a value for each output."""
    if not np.ndim(value):
        return "" if value == UNLABELED else names[int(value)]
    if np.isnan(value).any():
        return ""
    if task is TaskType.REGRESSION:
        return ", ".join(map(format_number, value[:_MAX_LISTED_OUTPUTS].tolist()))
    class_indices = np.flatnonzero(value)[:_MAX_LISTED_OUTPUTS].tolist()
    return ", ".join(names[index] for index in class_indices) or _("(none)")


@dataclass
class SampleSequence:
    """Samples in the order in which the user steps through them."""

    samples: Samples
    class_names: Sequence[str]
    indices: Array  # into `samples`
    position: int  # into `indices`
    on_show: Callable[[int], object]  # receives the position


class OpenSample(NamedTuple):
    samples: Samples
    sample_index: int
    input: Array
    description: str


class DataSelection:
    """The scene's built-in data set is selected whenever that changes."""

    def __init__(self, editor: SceneEditor) -> None:
        self._editor = editor
        self._dataset: Dataset | None = None
        self._scene_data_name: str | None = None  # `scene.data` at the last synchronization
        self.source: DatasetSource | None = None  # set if the user chose the data set in Data
        self.sequence: SampleSequence | None = None
        self.open_sample: OpenSample | None = None
        self._sample_scene: Scene | None = None  # the result of the last `show_sample`
        self._matched_caches = {training: SingleEntryCache[Dataset]() for training in (False, True)}

    @property
    def dataset(self) -> Dataset | None:
        """The selected data set, whether or not it matches the scene."""
        name = self._editor.scene.data
        if name != self._scene_data_name and name and _is_built_in(name):
            from convscope.presets.datasets import load_preset_dataset  # not needed at start-up

            self.select(load_preset_dataset(name))
        self._scene_data_name = name
        return self._dataset

    def match_dataset(self, training: bool) -> Dataset:
        """Return the data set with the scene's class order. Raises ConvscopeError on a mismatch."""
        from convscope.engine.training.class_mapping import align_classes

        scene = self._editor.scene
        if (dataset := self.dataset) is None:
            raise ConvscopeError(_("No data set is selected."))
        if not (training or scene.output_names) and dataset.shape == scene.input.shape:
            return dataset  # a feature map has no classes to match
        key = dataset, scene.network, scene.labels, scene.task
        return self._matched_caches[training].get(
            key, partial(align_classes, dataset, scene, training)
        )

    @property
    def untrainable_source(self) -> DatasetSource | None:
        """The user's data set if it was read for evaluation, and so must be split for training."""
        source = self.source if self.dataset else None
        return source if source and not _is_built_in(source.name) else None

    def select(self, dataset: Dataset, source: DatasetSource | None = None) -> None:
        self._scene_data_name = self._editor.scene.data
        if dataset is not self._dataset:
            self.sequence = self.open_sample = None
        self._dataset = dataset
        self.source = source

    @property
    def is_inspecting(self) -> bool:
        """Whether the user has chosen a data set in Data, or has opened a sample."""
        return bool(self.source or self.open_sample)

    def describe_input(self) -> str:
        """Return the name and label of the open sample, or "" if it is no longer the input."""
        sample = self.open_sample
        is_input = sample and are_arrays_equal(sample.input, self._editor.scene.input)
        return sample.description if sample and is_input else ""

    def step_sample(self, step: int) -> None:
        """Show the adjacent sample of `sequence`, or its current one if that was never shown."""
        sequence = self.sequence
        if sequence is None:
            raise ConvscopeError(_("No samples are listed. The Data view lists them."))
        sample = self.open_sample
        is_shown = (
            sample
            and sample.samples is sequence.samples
            and sample.sample_index == sequence.indices[sequence.position]
        )
        position = sequence.position + (step if is_shown else 0)
        if position not in range(len(sequence.indices)):
            raise ConvscopeError(_("There are no more samples in that direction."))
        sequence.position = position
        self.show_sample(sequence)

    def show_sample(self, sequence: SampleSequence) -> None:
        """Make the current sample of `sequence` the input, and its label the target.

        Consecutive calls share one undo step.
        """
        self.sequence = sequence
        samples = sequence.samples
        sample_index = int(sequence.indices[sequence.position])
        scene = self._editor.scene
        try:
            image = samples.get_image(sample_index)
        except ConvscopeError:  # the next step must pass this sample
            self.open_sample = OpenSample(samples, sample_index, scene.input, "")
            raise
        if image.shape != scene.input.shape:
            message = _("The input shape is {shape}, but the sample is {sample_shape}.")
            raise ConvscopeError(
                message.format(
                    shape=format_shape(scene.input.shape), sample_shape=format_shape(image.shape)
                )
            )
        label = samples.labels[sample_index]
        label_text = format_classes(scene.task, sequence.class_names, label)
        sample_scene = replace(scene.with_image(image), target=None)
        has_same_classes = tuple(sequence.class_names) == tuple(scene.class_names)
        if label_text and scene.output_names and (label.ndim or has_same_classes):
            sample_scene = sample_scene.with_target(label.tolist())
        if self._editor.apply_edit(sample_scene, amend=scene is self._sample_scene):
            self._sample_scene = self._editor.scene
        self._editor.change_highlights.clear()
        parts = [
            _("Sample {number:,} of {count:,}").format(
                number=sequence.position + 1, count=len(sequence.indices)
            ),
            _("label: {label}").format(label=label_text) if label_text else _("no label"),
            format_sample_name(samples, sample_index),
        ]
        self.open_sample = OpenSample(samples, sample_index, sample_scene.input, " · ".join(parts))
        sequence.on_show(sequence.position)


def has_file_names(samples: Samples) -> bool:
    return samples.names is not None and len(samples) > 0 and isinstance(samples.names[0], str)


def format_sample_name(samples: Samples, sample_index: int) -> str:
    name = samples.get_name(sample_index)
    return name if has_file_names(samples) else _("index {index}").format(index=name)
