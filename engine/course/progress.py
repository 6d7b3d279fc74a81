"""A learner's progress through the course, and its file.

Format 1 identified steps by number. Those numbers are read as ids, which no step can have, and
`rename_steps` converts them once their lesson is loaded.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from convscope.engine.core.schema import (
    Schema,
    convert,
    dict_of,
)
from convscope.engine.course.records import DONE, StepRecord
from convscope.engine.files.state_files import read_state, write_state

FORMAT = 2
StepKey = tuple[str, str]  # the ids of a lesson and of one of its steps


@dataclass(frozen=True)
class CourseProgress:
    last_step: StepKey | None = None
    records: dict[StepKey, StepRecord] = field(default_factory=dict)
    # The autosave with the learner's edits to each step, or "" after a reset.
    autosave_names: dict[StepKey, str] = field(default_factory=dict)

    def merge(self, update: CourseProgress) -> CourseProgress:
        """Merge `update` in. Of two records of one question, the longer event list is kept."""
        records = dict(self.records)
        for step_key, record in update.records.items():
            old = records.get(step_key, record)
            is_longer = old.checksums == record.checksums and len(old.events) > len(record.events)
            records[step_key] = old if is_longer else record
        return CourseProgress(
            update.last_step or self.last_step, records, self.autosave_names | update.autosave_names
        )

    def rename_steps(self, new_keys: Mapping[StepKey, StepKey]) -> CourseProgress:
        return CourseProgress(
            self.last_step and new_keys.get(self.last_step, self.last_step),
            {new_keys.get(step_key, step_key): record for step_key, record in self.records.items()},
            {
                new_keys.get(step_key, step_key): file_name
                for step_key, file_name in self.autosave_names.items()
            },
        )


def _format_step_key(step_key: StepKey) -> str:
    """Percent-encode the lesson id, which may be a path with bytes that TOML cannot store."""
    return f"{quote(step_key[0], errors='surrogateescape')}/{step_key[1]}"


def _parse_step_key(name: str) -> StepKey:
    lesson, _slash, step = name.rpartition("/")
    return unquote(lesson, errors="surrogateescape"), step


_SCHEMA = Schema(
    {
        "place": convert(_parse_step_key),
        "work": dict_of(_parse_step_key, lambda file_name: Path(file_name).name),
        "steps": dict_of(_parse_step_key, StepRecord.from_table),
    }
)


def _parse_progress(document: dict[str, Any]) -> CourseProgress:
    if document.get("format", 1) == 1:  # it lists the completed steps, without their events
        document = document | {"steps": {name: {"events": [DONE]} for name in document["done"]}}
    values = _SCHEMA.parse(document)
    return CourseProgress(
        last_step=values["place"], records=values["steps"], autosave_names=values["work"]
    )


def read_progress(path: Path) -> CourseProgress:
    """Return the progress stored at `path`, or empty progress if there is no file."""
    return read_state(path, FORMAT, _parse_progress) or CourseProgress()


def update_progress(
    update: CourseProgress, new_keys: Mapping[StepKey, StepKey], path: Path
) -> None:
    """Merge `update` into the file, which another process may have written since it was read."""
    stored = read_progress(path)
    progress = stored.rename_steps(new_keys).merge(update)
    if progress == stored or progress.last_step is None:
        return
    document = {
        "format": FORMAT,
        "place": _format_step_key(progress.last_step),
        "work": {
            _format_step_key(step_key): file_name
            for step_key, file_name in progress.autosave_names.items()
            if file_name
        },
        "steps": {
            _format_step_key(step_key): record.to_table()
            for step_key, record in progress.records.items()
        },
    }
    write_state(document, path)
