"""Validates and concatenates splits, and selects the one to evaluate on."""

import numpy as np

from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import (
    ConvscopeError,
    format_name_list,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import RawSplit, SplitType
from convscope.engine.training.class_mapping import normalize_class_name
from convscope.engine.training.lazy_images import concatenate_images


def check_splits(splits: list[RawSplit]) -> None:
    """Raise ConvscopeError unless each image has a label, and all images have the same shape."""
    if not splits:
        raise ConvscopeError(_("it has no labeled images."))
    expected_shape = splits[0].images.shape[1:]
    for split in splits:
        check_label_count(split, len(split.labels))
        if split.images.shape[1:] != expected_shape:
            message = _("the images of {name} are {actual}, but those of {other} are {expected}.")
            raise ConvscopeError(
                message.format(
                    name=split.name,
                    actual=format_shape(split.images.shape[1:]),
                    other=splits[0].name,
                    expected=format_shape(expected_shape),
                )
            )


def check_label_count(split: RawSplit, label_count: int) -> None:
    if len(split.images) != label_count:
        message = _("{name} has {image_count:,} images but {label_count:,} labels.")
        raise ConvscopeError(
            message.format(name=split.name, image_count=len(split.images), label_count=label_count)
        )


def concatenate_splits(splits: list[RawSplit]) -> RawSplit | None:
    """Return `splits` as one split, or None if there are none."""
    if len(splits) < 2:
        return splits[0] if splits else None
    check_splits(splits)
    images = concatenate_images([split.images for split in splits])
    file_names = [split.file_names for split in splits if split.file_names is not None]
    labels = np.concatenate([split.labels for split in splits])
    name = format_name_list([split.name for split in splits])
    all_names = np.concatenate(file_names) if file_names else None
    return RawSplit(name, splits[0].split_type, images, labels, all_names)


def select_validation_split(
    splits: list[RawSplit], train: RawSplit | None, notify: Notify
) -> RawSplit | None:
    """Return the test split, or else the validation split, limited to the training classes."""
    train_classes = (
        set(map(normalize_class_name, np.unique(train.labels).tolist())) if train else None
    )
    selected = None
    for split_type in (SplitType.TEST, SplitType.VALIDATION):
        if (
            split := concatenate_splits(
                [split for split in splits if split.split_type is split_type]
            )
        ) is None:
            continue
        if selected:
            message = _("{name} is not used, since {test} is the evaluation set.")
            notify(message.format(name=split.name, test=selected.name))
            continue
        unknown_classes = [
            label
            for label in np.unique(split.labels).tolist()
            if train_classes and normalize_class_name(label) not in train_classes
        ]
        is_known = ~np.isin(split.labels, unknown_classes)
        if unknown_classes:
            message = _(
                "{count:,} images of {name} were skipped: the training set has no class {names}."
            )
            notify(
                message.format(
                    count=(~is_known).sum(),
                    name=split.name,
                    names=format_name_list(unknown_classes),
                )
            )
            split = split.select(is_known)
        selected = split if is_known.any() else None
    return selected
