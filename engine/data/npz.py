"""Reader for datasets stored as a NumPy `.npz` archive."""

import re
import zipfile
from pathlib import Path

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.raw_dataset import (
    RawDataset,
    RawSplit,
    SplitType,
    detect_split_type,
    strip_split_words,
)
from convscope.engine.files.disk import check_byte_limit, convert_parser_errors

# Array names without the split (`train`, `test`), in order of precedence.
_IMAGE_KEYS = ("images", "image", "x", "data", "imgs", "pictures")
_LABEL_KEYS = ("labels", "label", "y", "target", "targets")
MASK_KEYS = ("masks", "mask", "segmentations", "segmentation", "seg", "gt", *_LABEL_KEYS)
_CLASS_NAME_KEYS = ("classes", "class names", "target names", "label names")


def read_npz(path: Path, notify: Notify, label_keys: tuple[str, ...] = _LABEL_KEYS) -> RawDataset:
    """Return the images and labels of each split in the archive, and any class names."""

    def build_corrupt_error() -> ConvscopeError:
        return ConvscopeError(
            _("it is corrupt, or contains Python objects. Save numeric arrays with numpy.savez.")
        )

    with convert_parser_errors(build_corrupt_error), zipfile.ZipFile(path) as archive:
        check_byte_limit(
            sum(member.file_size for member in archive.infolist()), limits.MAX_DATASET_BYTES
        )
        unused_keys = [name.removesuffix(".npy") for name in archive.namelist()]
        key_by_role = {_parse_key(key): key for key in unused_keys}

        def find_key(split_type: SplitType | None, candidates: tuple[str, ...]) -> str | None:
            return next(
                (
                    key_by_role[split_type, candidate]
                    for candidate in candidates
                    if (split_type, candidate) in key_by_role
                ),
                None,
            )

        def read_array(key: str) -> Array:
            unused_keys.remove(key)
            with archive.open(f"{key}.npy") as file:
                return np.asarray(np.lib.format.read_array(file, allow_pickle=False))

        splits: list[RawSplit] = []
        for split_type in (*SplitType, None):
            images_key = find_key(split_type, _IMAGE_KEYS)
            labels_key = find_key(split_type, label_keys)
            has_training = any(split.split_type is SplitType.TRAINING for split in splits)
            if images_key and labels_key and not has_training:
                splits.append(
                    RawSplit(
                        images_key,
                        split_type or SplitType.TRAINING,
                        read_array(images_key),
                        read_array(labels_key),
                    )
                )
        class_names = (
            read_array(key).astype(str).ravel().tolist()
            if (key := find_key(None, _CLASS_NAME_KEYS))
            else []
        )
    if not splits:
        message = _(
            "it needs arrays named images and {labels}, or x_train and y_train. It has {names}."
        )
        names = format_name_list(unused_keys)
        raise ConvscopeError(message.format(labels=label_keys[0], names=names))
    if unused_keys:
        notify(_("These arrays were skipped: {names}.").format(names=format_name_list(unused_keys)))
    return RawDataset(splits, class_names)


def _parse_key(key: str) -> tuple[SplitType | None, str]:
    """Return the split that `key` names, and the rest of the key."""
    key = re.sub(r"(?i)^([xy])(?=t|v)|(?<=[a-z]{3})([xy])$", r" \1\2 ", key)  # xtrain and testY
    return detect_split_type(key), strip_split_words(key)
