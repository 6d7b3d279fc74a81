"""Labels from directory names, as in torchvision's `ImageFolder`."""

from collections import defaultdict

import numpy as np

from convscope.engine.core.errors import AmbiguousInputError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.image_files import FileSplit, LabeledFiles
from convscope.engine.data.listing import ImageTree, Listing, count_images, list_images
from convscope.engine.data.raw_dataset import DataOptions, SplitType, detect_split_type
from convscope.engine.training.class_mapping import normalize_class_name, parse_class_number

type _SplitTree = tuple[str, SplitType, ImageTree]


def label_by_directory(listing: Listing, options: DataOptions, notify: Notify) -> LabeledFiles:
    """Return the images of `listing`. Those of a flat directory or test split are unlabeled."""
    files = LabeledFiles(listing.root)
    tree = _strip_wrapper_directories(listing.image_tree)
    if _is_unlabeled(tree, options):
        files.unlabeled = list_images(tree)
        return files
    split_trees = _find_splits(listing.root.name, tree, options.label == "folders", notify)
    training_classes = {
        normalize_class_name(label)
        for _name, split_type, subtree in split_trees
        if split_type is not SplitType.TEST
        for label in _group_by_directory(subtree)
    }
    for name, split_type, subtree in split_trees:
        directories = _group_by_directory(subtree)
        has_known_class = not training_classes.isdisjoint(map(normalize_class_name, directories))
        has_no_classes = len(directories) < 2 and training_classes and not has_known_class
        if split_type is SplitType.TEST and (has_no_classes or not _is_mostly_nested(subtree)):
            files.unlabeled += list_images(subtree)
            continue
        names = [image for images in directories.values() for image in list_images(images)]
        labels = np.repeat(list(directories), list(map(count_images, directories.values())))
        files.splits.append(FileSplit(name, split_type, names, labels))
    used_count = len(files.unlabeled) + sum(len(split.files) for split in files.splits)
    if skipped_count := len(listing.other_files) + count_images(listing.image_tree) - used_count:
        message = _("Skipped {count:,} files that are not images in a class directory.")
        notify(message.format(count=skipped_count))
    return files


def has_class_directories(tree: ImageTree) -> bool:
    """Whether two directories with one parent hold images, and are not named as splits."""
    children: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for components in tree:
        for depth, name in enumerate(components):
            if not detect_split_type(name):
                children[components[:depth]].add(name)
    return any(len(names) > 1 for names in children.values())


def _is_unlabeled(tree: ImageTree, options: DataOptions) -> bool:
    """A single directory is a class only if the scene or `--classes` has that class."""
    directories = _group_by_directory(tree)
    if len(directories) > 1 or (directories and options.label == "folders"):
        return False
    class_names = [*options.classes, *(options.scene.class_names if options.scene else ())]
    class_keys = set(map(normalize_class_name, class_names))
    return not any(
        normalize_class_name(name) in class_keys or parse_class_number(name) is not None
        for name in directories
    )


def _group_by_directory(tree: ImageTree) -> dict[str, ImageTree]:
    directories: dict[str, ImageTree] = defaultdict(dict)
    for components, names in tree.items():
        if components:
            directories[components[0]][components[1:]] = names
    return directories


def _is_mostly_nested(tree: ImageTree) -> bool:
    """Whether most images are in subdirectories, so that one stray file has no effect."""
    return 2 * len(tree.get((), ())) < count_images(tree)


def _strip_wrapper_directories(tree: ImageTree) -> ImageTree:
    """Descend through directories that contain only another, as extracting an archive leaves."""
    while len(directories := _group_by_directory(tree)) == 1:
        (subtree,) = directories.values()
        if not _is_mostly_nested(subtree):
            break
        tree = subtree
    return tree


def _find_splits(
    name: str, tree: ImageTree, force_classes: bool, notify: Notify
) -> list[_SplitTree]:
    """Return the name, type and images of each split.

    A directory is a split only if it has a split's name and contains class directories, so a class
    may be named `train`. Beside such a split, a test directory needs no classes.
    """
    tree = _strip_wrapper_directories(tree)
    directories = _group_by_directory(tree)
    nested = {
        key: _strip_wrapper_directories(subtree)
        for key, subtree in directories.items()
        if _is_mostly_nested(subtree)
    }
    if duplicates := [
        key
        for key, subtree in nested.items()
        if not detect_split_type(key)
        and len(_group_by_directory(subtree).keys() & (directories.keys() - nested.keys())) > 1
    ]:
        message = _("These directories duplicate the classes, and were skipped: {names}.")
        notify(message.format(names=format_name_list(duplicates)))
        remaining_tree = {
            components: names
            for components, names in tree.items()
            if not components or components[0] not in duplicates
        }
        return _find_splits(name, remaining_tree, force_classes, notify)
    splits = [
        (key, split_type, nested[key]) for key in nested if (split_type := detect_split_type(key))
    ]
    other_directories = [
        key for key in directories if not (key in nested and detect_split_type(key))
    ]
    class_sets = [set(_group_by_directory(subtree)) for subtree in nested.values()]
    has_shared_classes = len(class_sets) > 1 and len(set.intersection(*class_sets)) > 1
    if force_classes or not (
        splits or has_shared_classes or all(map(detect_split_type, directories))
    ):
        return [(name, SplitType.TRAINING, tree)]
    has_training = any(split_type is SplitType.TRAINING for _key, split_type, _subtree in splits)
    if splits and (
        all(map(detect_split_type, other_directories)) or (has_training and len(splits) > 1)
    ):
        flat_tests = [key for key in other_directories if detect_split_type(key) is SplitType.TEST]
        if skipped := [key for key in other_directories if key not in flat_tests]:
            message = _("These directories contain no classes, and were skipped: {names}.")
            notify(message.format(names=format_name_list(skipped)))
        return splits + [(key, SplitType.TEST, directories[key]) for key in flat_tests]
    message = _(
        "its directories ({names}) could be classes or splits. For splits, name them train and "
        "test, each with a directory for each class, or give the path of one. For classes:"
    )
    raise AmbiguousInputError(
        message.format(names=format_name_list(directories)), "label", "folders"
    )
