"""Builds a `Dataset` from raw arrays, and records its checksums for a trained scene."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    ConvscopeError,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.preprocessing import MAX_UNIT_PIXEL
from convscope.engine.core.reporting import Notify
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.data.fingerprints import (
    build_fingerprint,
    compute_dataset_checksum,
    select_if_trained_on,
    watch_for_overlap,
)
from convscope.engine.data.labels import convert_labels_to_strings, encode_labels
from convscope.engine.data.layout import convert_to_nchw
from convscope.engine.data.raw_dataset import DataOptions, RawDataset, RawSplit, SplitType
from convscope.engine.data.scale import choose_scale
from convscope.engine.data.splits import (
    check_label_count,
    check_splits,
    concatenate_splits,
    select_validation_split,
)
from convscope.engine.data.targets import has_target_table, read_target_table
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import normalize_class_name
from convscope.engine.training.dataset import ClassOrder, Dataset, Samples
from convscope.engine.training.lazy_images import Images, LazyImages


def assemble_dataset(
    name: str, raw_dataset: RawDataset, options: DataOptions, notify: Notify
) -> Dataset:
    """Return the dataset for the splits in `raw_dataset`, with (N, C, H, W) images.

    If there is no test or validation split, one is taken from the training data. Warns through
    `notify` if the scene was trained on some of the validation images.
    """
    channels = raw_dataset.channels or options.channels
    splits = [
        split
        if isinstance(split.images, LazyImages)
        else replace(split, images=convert_to_nchw(split, channels, notify))
        for split in raw_dataset.splits
        if len(split.labels.flat)
    ]
    scene = options.scene if options.is_evaluation_only else None
    unlabeled = raw_dataset.unlabeled
    if unlabeled and not splits and options.is_evaluation_only:
        (samples,), _peak = _build_samples([unlabeled], raw_dataset, options, notify)
        return Dataset(name, (), samples.select(slice(0)), samples, name)
    if scene and splits and has_target_table(splits[0].labels, scene):
        dataset = _assemble_target_table(name, splits, raw_dataset, options, scene, notify)
    else:
        dataset = _assemble_classes(name, splits, raw_dataset, options, notify)
    dataset = replace(dataset, table_paths=raw_dataset.table_paths)
    if unlabeled is None:
        return dataset
    validation = dataset.validation
    samples = Samples(
        unlabeled.images, unlabeled.labels, validation.max_pixel_value, unlabeled.file_names
    )
    if validation.has_target_table:
        samples = samples.with_missing_targets(validation.labels.shape[1])
    return replace(dataset, unlabeled=samples)


def _assemble_classes(
    name: str, splits: list[RawSplit], raw_dataset: RawDataset, options: DataOptions, notify: Notify
) -> Dataset:
    scene = options.scene
    try:
        splits = [
            replace(split, labels=convert_labels_to_strings(split.labels)) for split in splits
        ]
    except ConvscopeError:
        if scene and has_target_table(splits[0].labels, scene):
            message = _("task is {task}. With these targets it can be evaluated, but not trained.")
            raise ConvscopeError(message.format(task=scene.task)) from None
        raise
    check_splits(splits)
    train = concatenate_splits(
        [split for split in splits if split.split_type is SplitType.TRAINING]
    )
    test = select_validation_split(splits, train, notify)
    used_splits = [split for split in (train, test) if split]
    classes, label_arrays = encode_labels(used_splits, raw_dataset.class_names, options, notify)
    encoded_splits = [
        replace(split, labels=labels)
        for split, labels in zip(used_splits, label_arrays, strict=True)
    ]
    samples, peak = _build_samples(encoded_splits, raw_dataset, options, notify)

    training_source = _get_training_source(used_splits[0], options)
    is_lazy = isinstance(samples[0].images, LazyImages)
    trained_samples = None
    if training_source and training_source.checksum and not (test and is_lazy):
        trained_samples = select_if_trained_on(samples[0], training_source)
    empty_samples = samples[0].select(slice(0))
    if test:
        dataset = Dataset(
            name, classes, samples[0] if train else empty_samples, samples[-1], test.name
        )
    elif options.is_evaluation_only and not trained_samples:
        dataset = Dataset(name, classes, empty_samples, samples[0], name)
    else:
        dataset = Dataset.from_samples(name, classes, trained_samples or samples[0])
        if options.is_evaluation_only:
            notify(_("The scene was trained on this data, so only its validation set is used."))
    previous_checksums = training_source.samples.split() if training_source else []
    if previous_checksums and not trained_samples:
        dataset = _warn_of_overlap(dataset, previous_checksums, notify)

    scale = samples[0].max_pixel_value
    if options.is_evaluation_only:  # evaluating must not mark these images as trained on
        checksum = training_source.checksum if training_source else ""
        fingerprint = " ".join(previous_checksums)
    else:
        checksum = compute_dataset_checksum(samples[0])
        fingerprint = build_fingerprint(dataset.train, previous_checksums)
    border_samples = dataset.validation
    if is_lazy and raw_dataset.probe is not None:
        border_samples = Samples(raw_dataset.probe, np.zeros(len(raw_dataset.probe)), scale)
    border_mean = round(border_samples.compute_border_mean(), 4)
    return replace(
        dataset,
        order=ClassOrder.STORED if raw_dataset.class_names else ClassOrder.SORTED,
        source_record=TrainingSource(scale, peak, checksum, fingerprint, border_mean),
        directory_order=(
            _sort_by_directory(used_splits, classes) if raw_dataset.has_directory_labels else ()
        ),
    )


def _warn_of_overlap(dataset: Dataset, checksums: list[str], notify: Notify) -> Dataset:
    note = _(
        "The scene was trained on some of the evaluation images, so its accuracy is overestimated."
    )
    is_lazy = isinstance(dataset.validation.images, LazyImages)
    report = partial(dataset.decoding_notes.add if is_lazy else notify, note)
    return replace(
        dataset, validation=watch_for_overlap(dataset.validation, set(checksums), report)
    )


def _assemble_target_table(
    name: str,
    splits: list[RawSplit],
    raw_dataset: RawDataset,
    options: DataOptions,
    scene: Scene,
    notify: Notify,
) -> Dataset:
    """Return an evaluation-only dataset from the split with the highest precedence."""
    split_type = min(
        (split.split_type for split in splits), key=lambda split_type: split_type.value
    )
    split = concatenate_splits([split for split in splits if split.split_type is split_type])
    assert split is not None
    for unused_split in splits:
        if unused_split.split_type is not split_type:
            message = _("{name} is not used, since {test} is the evaluation set.")
            notify(message.format(name=unused_split.name, test=split.name))
    targets = read_target_table(np.atleast_1d(split.labels), scene)
    check_label_count(split, len(targets))
    (samples,), _peak = _build_samples(
        [replace(split, labels=targets)], raw_dataset, options, notify
    )
    return Dataset(name, (), samples.select(slice(0)), samples, split.name)


def _get_training_source(split: RawSplit, options: DataOptions) -> TrainingSource | None:
    scene = options.scene
    return scene.trained_on if scene and scene.input.shape == split.images.shape[1:] else None


def _build_samples(
    splits: list[RawSplit], raw_dataset: RawDataset, options: DataOptions, notify: Notify
) -> tuple[list[Samples], float]:
    """Return the samples of each split on one scale, and a typical image's maximum raw value."""
    images: Sequence[Images] = [split.images for split in splits]
    arrays = [array for array in images if not isinstance(array, LazyImages)]
    if arrays:
        images = arrays = _undo_normalization(arrays, options, notify)
    elif raw_dataset.probe is not None:
        arrays = [raw_dataset.probe]
    training_source = _get_training_source(splits[0], options)
    scale, peak = _choose_divisor(arrays, raw_dataset, options, training_source, notify)
    samples = [
        Samples(split_images, split.labels, scale, split.file_names)
        for split_images, split in zip(images, splits, strict=True)
    ]
    return samples, peak


def _undo_normalization(images: list[Array], options: DataOptions, notify: Notify) -> list[Array]:
    """Convert arrays that already have the scene's normalization back to pixels from 0 to 1."""
    scene = options.scene
    if scene is None or options.scale or images[0].shape[1] != len(scene.input):
        return images
    preprocessing = scene.preprocessing
    if images[0].dtype.kind != "f":
        return images
    channels_first = [split.swapaxes(0, 1) for split in images]
    if not all(map(preprocessing.is_already_applied, channels_first)):
        return images
    restored = [
        preprocessing.invert(split).swapaxes(0, 1) / preprocessing.max_pixel_value
        for split in channels_first
    ]
    message = _(
        "Assumed: the arrays are already normalized, since they run from {low} to {high}. "
        "If they are pixels, add --scale 1."
    )
    notify(
        message.format(
            low=format_number(float(images[0].min())), high=format_number(float(images[0].max()))
        )
    )
    return [np.ascontiguousarray(split, np.float32) for split in restored]


def _choose_divisor(
    images: list[Array],
    raw_dataset: RawDataset,
    options: DataOptions,
    training_source: TrainingSource | None,
    notify: Notify,
) -> tuple[float, float]:
    """Like `choose_scale`. Pixels that `--scale` leaves as bytes are not multiplied by 255."""
    scale, peak = choose_scale(
        images, options.scale, raw_dataset.max_pixel_value, training_source, notify
    )
    if options.scene and peak / scale > MAX_UNIT_PIXEL:
        scale *= options.scene.preprocessing.max_pixel_value
    return scale, peak


def _sort_by_directory(splits: list[RawSplit], classes: Sequence[str]) -> tuple[str, ...]:
    class_by_key = {normalize_class_name(name): name for name in classes}
    directory_names = sorted(
        {name for split in splits for name in np.unique(split.labels).tolist()}
    )
    return tuple(
        dict.fromkeys(class_by_key[normalize_class_name(name)] for name in directory_names)
    )
