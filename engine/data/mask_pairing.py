"""Match the images in a directory tree with their masks, by file name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from convscope.engine.core.errors import ConvscopeError, format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.listing import walk_files
from convscope.engine.data.raw_dataset import SplitType, detect_split_type
from convscope.engine.files.disk import read_text
from convscope.engine.files.inputs import is_image_path

_MASK_WORDS = (
    r"masks?|label(?:s|ids|trainids)?|ann(?:ot(?:ation)?s?)?|gts?|gtfine|ground[ _-]?truths?"
    r"|seg(?:s|mentations?|mentationclass)?|trimaps?|targets?|manual\d?"
)
_IMAGE_WORDS = r"(?:jpeg)?images?|imgs?|leftimg8bit|inputs?|photos?|frames?|rgb|sat"
_MASK_DIRECTORY = re.compile(rf"(?<![a-z])(?:train|val|test)?(?:{_MASK_WORDS})(?![a-z])")
_IMAGE_DIRECTORY = re.compile(rf"(?<![a-z])(?:{_IMAGE_WORDS})(?![a-z])")
_MASK_AFFIX = re.compile(rf"(?:[ ._-](?:{_MASK_WORDS}))+$|^(?:{_MASK_WORDS})(?=[ ._\d-])")
_ROLE_WORDS = f"{_MASK_WORDS}|{_IMAGE_WORDS}"
_ROLE_AFFIX = re.compile(
    rf"(?:[ ._-](?:{_ROLE_WORDS}|training|test))+$|(?<=\d)_l$|^(?:{_ROLE_WORDS})[ ._-]*(?=\d)"
    rf"|^(?:{_ROLE_WORDS})[ ._-]+"
)
_INSTANCE_MASK = re.compile(r"segmentationobject|_gtfine_(?:color|instanceids)")
_VOC_VALIDATION_LIST = "ImageSets/Segmentation/val.txt"
_MAX_LISTED_FILES = 4


class FilePair(NamedTuple):
    image: Path
    mask: Path


def pair_files(root: Path, notify: Notify) -> list[FilePair]:
    """Return the pairs of the test split under `root`, or else of the validation split, or all.

    The paths are relative to `root`. `notify` receives the names of the files without a partner.
    """
    all_files = [file.relative_to(root) for file in walk_files(root) if file.name[0] != "."]
    files = [
        file
        for file in all_files
        if is_image_path(file) and not _INSTANCE_MASK.search(str(file).lower())
    ]
    masks = _find_masks(files)
    if not masks or len(masks) == len(files):
        raise ConvscopeError(
            _(
                "the task is segmentation, so it must hold both images and masks, such as "
                "images/1.jpg and masks/1.png, or 1.jpg and 1_mask.png."
            )
        )
    images = sorted(set(files) - set(masks))
    split_types = set(map(_get_split_type, masks)) & set(map(_get_split_type, images))
    if split_type := next((split for split in SplitType if split in split_types), None):
        images = [file for file in images if _get_split_type(file) is split_type]
        masks = [file for file in masks if _get_split_type(file) is split_type]
        if len(images) + len(masks) < len(files):
            directories = sorted({str(file.parent) for file in images})
            notify(_("Only {names} is evaluated.").format(names=_format_files(directories)))
    elif split_list := next((f for f in all_files if f.match(_VOC_VALIDATION_LIST)), None):
        stems = set(read_text(root / split_list).split())
        images = [file for file in images if file.stem in stems]
        masks = [file for file in masks if file.stem in stems]
        notify(_("Only {names} is evaluated.").format(names=split_list))
    return _match_by_stem(images, masks, notify)


def _find_masks(files: Sequence[Path]) -> list[Path]:
    """Return the files in mask directories, or if there are none, those named like masks."""
    in_mask_directory = {
        directory: _is_mask_directory(directory) for directory in {file.parent for file in files}
    }
    if len(set(in_mask_directory.values())) == 2:
        return [file for file in files if in_mask_directory[file.parent]]
    return [file for file in files if _MASK_AFFIX.search(file.stem.lower())]


def _is_mask_directory(directory: Path) -> bool:
    """The innermost name that says images or masks decides, and in that name the last word."""
    for name in map(str.lower, reversed(directory.parts)):
        mask_end, image_end = (
            max((match.end() for match in pattern.finditer(name)), default=0)
            for pattern in (_MASK_DIRECTORY, _IMAGE_DIRECTORY)
        )
        if mask_end or image_end:
            return mask_end > image_end or name.startswith(("mask", "label"))
    return False


def _get_split_type(file: Path) -> SplitType | None:
    names = (re.sub("(?i)annot$", "", name) for name in reversed(file.parent.parts))
    return next(filter(None, map(detect_split_type, names)), None)


def _strip_role_words(file: Path) -> str:
    return _ROLE_AFFIX.sub("", file.stem.lower())


def _match_by_stem(images: list[Path], masks: list[Path], notify: Notify) -> list[FilePair]:
    masks_by_stem = defaultdict(list)
    for mask in masks:
        masks_by_stem[_strip_role_words(mask)].append(mask)
    image_by_mask: dict[Path, Path] = {}
    for image in images:
        if candidates := masks_by_stem.get(_strip_role_words(image)):
            mask = _choose_counterpart(image, candidates)
            image_by_mask[mask] = _choose_counterpart(mask, [image, image_by_mask.get(mask, image)])
    if not image_by_mask:
        message = _("no mask has the name of an image. Images: {images}. Masks: {masks}.")
        raise ConvscopeError(
            message.format(images=_format_files(images), masks=_format_files(masks))
        )
    if unmatched := sorted(set(images) - set(image_by_mask.values())):
        message = _("These images have no mask, and were skipped: {names}.")
        notify(message.format(names=_format_files(unmatched)))
    if unmatched := sorted(set(masks) - image_by_mask.keys()):
        message = _("These masks have no image, and were skipped: {names}.")
        notify(message.format(names=_format_files(unmatched)))
    return sorted(FilePair(image, mask) for mask, image in image_by_mask.items())


def _choose_counterpart(file: Path, candidates: list[Path]) -> Path:
    """Return the candidate that shares the most directory names, and then the stem, with `file`."""
    similarities = {
        candidate: (
            len(set(candidate.parent.parts) & set(file.parent.parts)),
            candidate.stem == file.stem,
        )
        for candidate in candidates
    }
    max_similarity = max(similarities.values())
    closest = [other for other, similarity in similarities.items() if similarity == max_similarity]
    if len(closest) > 1:
        message = _("{name} matches several files: {names}. Keep one.")
        raise ConvscopeError(message.format(name=file, names=_format_files(closest)))
    return closest[0]


def _format_files(files: Sequence[object]) -> str:
    return format_name_list(files, _MAX_LISTED_FILES, max_length=120)
