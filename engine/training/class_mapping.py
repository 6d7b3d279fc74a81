"""Mapping a dataset's classes to a network's outputs by name, regardless of their order."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import ClassOrder, Dataset, Samples


def parse_class_number(name: str) -> int | None:
    """Return the integer in a class name such as `7`, `07` or `7.0`, or None."""
    match = re.fullmatch(r"([-+]?\d{1,15})([.,]0*(e\+?0+)?)?|(\d\.\d{1,20}e\+\d\d)", name.strip())
    if match is None or (match[4] and not float(match[4]).is_integer()):
        return None
    return int(match[1] or float(match[4]))


def normalize_class_name(name: str) -> str:
    """Return the canonical form of a class name. Single letters stay case-sensitive."""
    if (number := parse_class_number(name)) is not None:
        return str(number)
    key = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()) or name
    return key.casefold() if len(key) > 1 else key


def select_classes(data: Dataset, names: Sequence[str], notify: Notify) -> Dataset:
    """Return `data` with only the classes `names`, in that order.

    If the dataset's classes are just numbers, `names[i]` becomes the name of class i.
    """
    if len(set(map(normalize_class_name, names))) < len(names):
        raise ConvscopeError(_("--classes names a class twice."))
    if not data.classes:  # there are no class labels, so `names` only names the predictions
        return replace(data, classes=tuple(names))
    output_indices = _match_by_name(data.classes, names)
    if max(output_indices) < 0 and min(output_indices := _match_by_number(data.classes, names)) < 0:
        message = _("--classes does not name the classes of {data}: {names}.")
        raise ConvscopeError(message.format(data=data.name, names=format_name_list(data.classes)))
    if excluded := [
        name for name, index in zip(data.classes, output_indices, strict=True) if index < 0
    ]:
        notify(_("These classes were left out: {names}.").format(names=format_name_list(excluded)))
    return replace(_remap_labels(data, output_indices, names), order=ClassOrder.EXPLICIT)


def infer_binary_task(scene: Scene, data: Dataset, notify: Notify = lambda note: None) -> Scene:
    """A single output, evaluated on two classes, is a logit unless the task says otherwise."""
    is_undecided = scene.task is TaskType.REGRESSION and not scene.stated_task
    if not is_undecided or len(scene.output_names) != 1 or len(data.classes) != 2:
        return scene
    binary_scene = replace(scene, labels=data.classes)
    if binary_scene.task is TaskType.BINARY and not scene.has_random_weights:
        message = _("The data has two classes, so the one output was taken as the logit of {name}.")
        notify(message.format(name=data.classes[1]))
    return binary_scene


def reject_segmenter(scene: Scene) -> None:
    """Raise ConvscopeError if `scene` predicts a mask, where one label per image is needed."""
    if scene.task is TaskType.SEGMENTATION:
        raise ConvscopeError(
            _(
                "The task is segmentation, but train and check take one label for each image. "
                "`convscope evaluate` reads masks, and `check` runs without --data."
            )
        )


def align_classes(
    data: Dataset, scene: Scene, training: bool, notify: Notify = lambda note: None
) -> Dataset:
    """Return `data` relabeled so that class i corresponds to output i of `scene`.

    Raises ConvscopeError if the input shapes differ or the classes cannot be matched.
    """
    reject_segmenter(scene)
    if scene.input.shape != data.shape:
        raise ConvscopeError(
            _("The input shape is {shape}, but the images of {data} are {data_shape}.").format(
                shape=format_shape(scene.input.shape),
                data=data.name,
                data_shape=format_shape(data.shape),
            )
        )
    scene = infer_binary_task(scene, data)
    if data.validation.has_target_table:
        return data
    if not data.validation.is_labeled.any():
        return _align_unlabeled(data, scene)
    if scene.stated_task is TaskType.REGRESSION:
        message = _("task is regression, but {data} has classes. Regression cannot be trained.")
        raise ConvscopeError(message.format(data=data.name))
    outputs = tuple(scene.class_names)
    is_named = bool(outputs) and outputs == scene.labels
    has_same_count = len(outputs) == len(data.classes)
    if has_same_count and not is_named:
        if data.order is ClassOrder.EXPLICIT:
            return data
        if not scene.has_random_weights:
            _check_directory_order(data)
    if outputs == data.classes:
        return data
    output_indices = _match_by_name(data.classes, outputs)
    if min(output_indices) >= 0 and (is_named or has_same_count or not training):
        return _remap_labels(data, output_indices, outputs)
    is_numbered = data.order is ClassOrder.SORTED and max(output_indices) < 0
    if (
        is_named
        and is_numbered
        and min(numeric_indices := _match_by_number(data.classes, outputs)) >= 0
    ):
        message = _("The labels are numbers, so they are read as class indices: 0 is {name}.")
        notify(message.format(name=outputs[0]))
        return _remap_labels(data, numeric_indices, outputs)
    is_new_task = training and data.order is ClassOrder.STORED and max(output_indices) < 0
    if has_same_count and (data.order is ClassOrder.EXPLICIT or is_new_task or not is_named):
        if any(scene.explicit_params):
            message = _("The network's outputs were taken to be {names}, in that order.")
            notify(message.format(names=format_name_list(data.classes)))
        return data
    if not is_named or (training and len(outputs) < len(data.classes)):
        message = _(
            "The output shape is {shape}, but {data} has {count} classes: add `linear {count}`."
        )
        shape = format_shape(scene.network.shapes[-1])
        raise ConvscopeError(message.format(shape=shape, data=data.name, count=len(data.classes)))
    message = _(
        "The scene's classes are {scene_classes}, but those of {data} are {data_classes}. "
        "List the data set's class names in the order of the network's outputs."
    )
    message = message.format(
        scene_classes=format_name_list(outputs),
        data=data.name,
        data_classes=format_name_list(data.classes),
    )
    raise AmbiguousInputError(message, "classes", _("NAME,NAME,..."))


def _align_unlabeled(data: Dataset, scene: Scene) -> Dataset:
    if scene.task is None:
        message = _("The network's output is a feature map of {shape}, so it predicts no label.")
        raise ConvscopeError(message.format(shape=format_shape(scene.network.shapes[-1])))
    samples = data.validation
    if scene.task in (TaskType.REGRESSION, TaskType.MULTILABEL):
        return replace(data, validation=samples.with_missing_targets(len(scene.output_names)))
    has_class_names = len(data.classes) == len(scene.class_names)
    return data if has_class_names else replace(data, classes=tuple(scene.class_names))


def _check_directory_order(data: Dataset) -> None:
    """torchvision's ImageFolder and Keras sort directory names as text, so 10 comes before 2."""
    if data.directory_order in ((), data.classes):
        return
    message = _(
        "The model does not name its classes, and the directories of {data} can be ordered in two "
        "ways: as text, as ImageFolder and Keras do ({text_order}), or by number ({number_order})."
    ).format(
        data=data.name,
        text_order=format_name_list(data.directory_order),
        number_order=format_name_list(data.classes),
    )
    raise AmbiguousInputError(message, "classes", ",".join(data.directory_order))


def _match_by_name(classes: Sequence[str], outputs: Sequence[str]) -> list[int]:
    """Return each class's index in `outputs`, or -1 if it is absent."""
    index_by_name = {normalize_class_name(name): index for index, name in enumerate(outputs)}
    return [index_by_name.get(normalize_class_name(name), -1) for name in classes]


def _match_by_number(classes: Sequence[str], outputs: Sequence[str]) -> list[int]:
    return _match_by_name(classes, list(map(str, range(len(outputs)))))


def _remap_labels(data: Dataset, output_indices: list[int], names: Sequence[str]) -> Dataset:
    def remap(samples: Samples) -> Samples:
        samples = replace(samples, labels=np.array(output_indices)[samples.labels])
        return samples if min(output_indices) >= 0 else samples.select(samples.labels >= 0)

    result = replace(
        data, classes=tuple(names), train=remap(data.train), validation=remap(data.validation)
    )
    if not len(result.validation):
        raise ConvscopeError(_("The validation set has no image of those classes."))
    return result
