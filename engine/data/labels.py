"""Converts raw labels to ordered class names and class indices."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import (
    AmbiguousInputError,
    ConvscopeError,
    format_name_list,
    quote_text,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import is_number
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import DataOptions, RawSplit
from convscope.engine.training.class_mapping import normalize_class_name, parse_class_number

# Next to classes with this many images, a class with one image is probably a mistyped label.
_MIN_REGULAR_CLASS_SIZE = 5


def convert_labels_to_strings(labels: Array) -> Array:
    """Return (N,) strings, given class indices, class names or one-hot rows."""
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "biuf":
        is_one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
        if not is_one_hot.all():
            message = _(
                "its labels are a matrix, and labels[{row}] is not one-hot. Give each image "
                "exactly one class, or evaluate with --task multilabel or regression."
            )
            raise ConvscopeError(message.format(row=is_one_hot.argmin()))
        labels = labels.argmax(axis=1)
    if labels.ndim == 1 and labels.dtype.kind in "biufUS":
        unique_labels, label_indices = np.unique(
            labels.astype(int) if labels.dtype == bool else labels, return_inverse=True
        )
        names = [
            label.decode(errors="replace") if isinstance(label, bytes) else str(label)
            for label in unique_labels.tolist()
        ]
        is_fraction = (is_number(name) and parse_class_number(name) is None for name in names)
        if not (any(is_fraction) or "nan" in names or "inf" in names):
            return np.take(names, label_indices)
    raise ConvscopeError(
        _(
            "its labels must be integers or names, one for each image. To evaluate other numbers, "
            "add --task regression."
        )
    )


def encode_labels(
    splits: list[RawSplit], names: Sequence[str], options: DataOptions, notify: Notify
) -> tuple[tuple[str, ...], list[Array]]:
    """Return the ordered class names, and each split's labels as indices into them."""
    label_statistics = [
        np.unique(split.labels, return_inverse=True, return_counts=True) for split in splits
    ]
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for unique_labels, _label_indices, counts in label_statistics:
        for label, count in zip(unique_labels.tolist(), counts.tolist(), strict=True):
            spellings[normalize_class_name(label)][label] += count
    min_class_count = 1 if options.is_evaluation_only else 2
    if not min_class_count <= len(spellings) <= limits.MAX_DATASET_CLASSES:
        message = _("it has {count:,} classes, and needs from 2 to {limit:,}.")
        raise ConvscopeError(message.format(count=len(spellings), limit=limits.MAX_DATASET_CLASSES))
    name_by_key = {}
    for key, counter in spellings.items():
        main_spelling, *other_spellings = (spelling for spelling, _count in counter.most_common())
        name_by_key[key] = key if parse_class_number(key) is not None else main_spelling.strip()
        if other_spellings:
            message = _("{others} and {name} were merged into one class.")
            notify(
                message.format(
                    others=format_name_list(list(map(quote_text, other_spellings))),
                    name=quote_text(main_spelling),
                )
            )
    name_by_key = _order_classes(name_by_key, names, notify)
    class_sizes = {name_by_key[key]: counter.total() for key, counter in spellings.items()}
    if not options.classes and not options.is_evaluation_only:
        _reject_singleton_classes(
            {class_name: class_sizes[class_name] for class_name in name_by_key.values()}
        )
    index_by_key = {key: index for index, key in enumerate(name_by_key)}
    label_arrays = [
        np.array([index_by_key[normalize_class_name(label)] for label in unique_labels.tolist()])[
            label_indices
        ]
        for unique_labels, label_indices, _counts in label_statistics
    ]
    return tuple(name_by_key.values()), label_arrays


def _order_classes(
    name_by_key: dict[str, str], names: Sequence[str], notify: Notify
) -> dict[str, str]:
    """Sort numeric labels by value, and others by their order in `names`, then alphabetically."""
    if any(parse_class_number(key) is None for key in name_by_key):
        order = {normalize_class_name(name): index for index, name in enumerate(names)}
        return dict(
            sorted(name_by_key.items(), key=lambda item: (order.get(item[0], len(order)), item[1]))
        )
    labels = sorted(map(int, name_by_key))
    if not names:
        return {str(label): str(label) for label in labels}
    first_label = 1 if labels[0] > 0 and labels[-1] == len(names) else 0
    if (
        labels[0] < first_label
        or labels[-1] >= len(names) + first_label
        or len(set(names)) < len(names)
    ):
        message = _(
            "its labels run from {low} to {high}, but it has {count} different class names."
        )
        raise ConvscopeError(message.format(low=labels[0], high=labels[-1], count=len(set(names))))
    if first_label:
        notify(_("Its labels count from 1, so label 1 is {name}.").format(name=names[0]))
    return {str(label): names[label - first_label] for label in labels}


def _reject_singleton_classes(class_sizes: dict[str, int]) -> None:
    singletons = [name for name, size in class_sizes.items() if size == 1]
    regular_classes = [
        name for name, size in class_sizes.items() if size >= _MIN_REGULAR_CLASS_SIZE
    ]
    if (
        singletons
        and len(regular_classes) > len(singletons)
        and len(singletons) + len(regular_classes) == len(class_sizes)
    ):
        message = _(
            "only one image has the class {names}, which may be a typo. List the classes to use."
        )
        raise AmbiguousInputError(
            message.format(names=format_name_list(list(map(quote_text, singletons)))),
            "classes",
            ",".join(regular_classes),
        )
