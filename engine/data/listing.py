"""Lists the files under a directory, without opening any."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from convscope.engine.core import limits
from convscope.engine.core.errors import TooLargeError
from convscope.engine.core.i18n import _
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.images import IMAGE_SUFFIXES

_IGNORED_DIRECTORIES = ("__MACOSX", "__pycache__", "@eaDir")

# Image names by directory. A key holds the directory's path components, and a name is the whole
# path from the root. Strings take a fraction of the memory of Path objects.
type ImageTree = dict[tuple[str, ...], list[str]]


@dataclass
class Listing:
    root: Path
    image_tree: ImageTree = field(default_factory=dict)
    other_files: list[Path] = field(default_factory=list)  # hidden images are among them


def list_directory(root: Path, skip_unreadable: bool = False) -> Listing:
    listing = Listing(root)
    for directory, file_names in _walk_directories(root, skip_unreadable):
        components = directory.relative_to(root).parts
        for name in file_names:
            if has_image_suffix(name) and name[0] != ".":
                listing.image_tree.setdefault(components, []).append("/".join((*components, name)))
            else:
                listing.other_files.append(directory / name)
    return listing


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(tree: ImageTree) -> list[str]:
    return [name for names in tree.values() for name in names]


def count_images(tree: ImageTree) -> int:
    return sum(map(len, tree.values()))


def walk_files(root: Path) -> Iterator[Path]:
    for directory, file_names in _walk_directories(root, skip_unreadable=False):
        yield from map(directory.joinpath, file_names)


def _walk_directories(root: Path, skip_unreadable: bool) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory that is not hidden, and its sorted files. Follows a symlink once."""
    visited = {os.path.realpath(root)}
    entry_count = 0

    # Ignoring the error could silently drop a whole class.
    def raise_error(error: OSError) -> None:
        with prefix_errors_with_path(Path(error.filename).name):
            raise error

    for directory, subdirectories, file_names in os.walk(
        root, onerror=None if skip_unreadable else raise_error, followlinks=True
    ):
        visible = sorted(
            name for name in subdirectories if name[0] != "." and name not in _IGNORED_DIRECTORIES
        )
        name_by_real_path = {
            os.path.realpath(Path(directory, name)): name for name in reversed(visible)
        }
        subdirectories[:] = sorted(
            name for real_path, name in name_by_real_path.items() if real_path not in visited
        )
        visited.update(name_by_real_path)
        entry_count += len(file_names) + len(subdirectories)
        if entry_count > limits.MAX_DATASET_FILES:
            message = _("it is too large: the limit is {count:,} files.")
            raise TooLargeError(message.format(count=limits.MAX_DATASET_FILES))
        yield Path(directory), sorted(file_names)
