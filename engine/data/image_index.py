"""Finds the image file that a cell of a label table refers to: by path, file name or stem."""

import operator
import os
import unicodedata
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from convscope.engine.data.listing import Listing, has_image_suffix
from convscope.engine.data.raw_dataset import SplitType, detect_split_type
from convscope.engine.training.class_mapping import parse_class_number


def _normalize_path(text: str) -> list[str]:
    """Return the components of a POSIX or Windows path, without regard to case."""
    text = unicodedata.normalize("NFC", text.strip()).casefold().replace("\\", "/")
    return [component for component in text.split("/") if component not in ("", ".")] or [""]


def _get_stem_key(file_name: str) -> str:
    """A spreadsheet turns the id 007 into 7, so a numeric stem is compared by value."""
    stem = file_name.rpartition(".")[0] if has_image_suffix(file_name) else file_name
    number = parse_class_number(stem)
    return stem if number is None else str(number)


class ImageIndex:
    def __init__(self, listing: Listing) -> None:
        self.root = listing.root
        self._names_by_stem: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._split_type_by_directory: dict[str, SplitType | None] = {}
        self._directory_names: set[str] = set()
        for components, names in listing.image_tree.items():
            split_types = filter(None, map(detect_split_type, components))
            self._split_type_by_directory["/".join(components)] = next(split_types, None)
            self._directory_names.update(_normalize_path("/".join(components)))
            for name in names:
                self._names_by_stem[_get_stem_key(_normalize_path(name)[-1])] += (name,)
        self._split_types = set(self._split_type_by_directory.values())
        self._has_reused_stems = any(
            len(set(map(self.get_split_type, names))) > 1 for names in self._names_by_stem.values()
        )

    def get_split_type(self, name: str) -> SplitType | None:
        """Return the split that the directories of the image `name` indicate."""
        return self._split_type_by_directory.get(name.rpartition("/")[0])

    def find_images(self, cell: str, table_path: Path, split_type: SplitType | None) -> list[str]:
        """Return the best matches for `cell`, as paths from the root. Two or more are ambiguous.

        `split_type` is that of the cell's row, if the table states it.
        """
        components = _normalize_path(cell)
        candidates = list(self._names_by_stem.get(_get_stem_key(components[-1]), ()))
        if len(components) > 1 and has_image_suffix(components[-1]):
            path = table_path.parent / cell.strip().replace("\\", "/")
            if os.path.isfile(path):  # noqa: PTH113 (the root may be in an unreadable directory)
                return [Path(os.path.relpath(path, self.root)).as_posix()]
        if len(components) > 1 and components[-2] in self._directory_names:
            candidates = [name for name in candidates if components[-2] in _normalize_path(name)]
        elif split_type or self._has_reused_stems:
            # A row of train.csv whose image is missing must not get test/ with the same id.
            expected_type = split_type if split_type in self._split_types else SplitType.TRAINING
            if expected_type in self._split_types:
                allowed_types = expected_type, None
                candidates = [
                    name for name in candidates if self.get_split_type(name) in allowed_types
                ]
        if len(candidates) < 2:
            return candidates
        ranks = [self._rank_match(name, cell, table_path, split_type) for name in candidates]
        best_rank = max(ranks)
        return [name for name, rank in zip(candidates, ranks, strict=True) if rank == best_rank]

    def _rank_match(
        self, name: str, cell: str, table_path: Path, split_type: SplitType | None
    ) -> tuple[int, ...]:
        actual = _normalize_path(name)
        expected = _normalize_path(cell)
        shared_directories = takewhile(bool, map(operator.eq, actual[-2::-1], expected[-2::-1]))
        return (
            sum(shared_directories),
            self.get_split_type(name) is (split_type or SplitType.TRAINING),
            table_path.stem.casefold() in actual[:-1],
            (self.root / name).is_relative_to(table_path.parent),
            expected[-1] in (actual[-1], actual[-1].rpartition(".")[0]),
            cell.strip() in name,
        )
