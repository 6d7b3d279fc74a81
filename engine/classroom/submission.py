"""One student's record of one lesson, as a JSON file."""

import json
import os
import sys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_hex
from typing import Any

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Schema,
    convert,
    dict_of,
    unchecked,
)
from convscope.engine.course.lesson import Lesson
from convscope.engine.course.packed_scene import PACKED_KEY
from convscope.engine.course.records import StepRecord
from convscope.engine.files.disk import (
    atomic_write,
    convert_parser_errors,
    prefix_errors_with_path,
    read_regular_file,
)
from convscope.engine.files.toml_text import check_format

FORMAT = 2  # adds packed arrays; a submission without them is written in format 1
MAX_FILE_BYTES = 100_000_000
_KIND = "convscope hand-in"
_MAX_NAME_LENGTH = 80
# These bidirectional classes would reorder the rest of a line of the report.
_BIDI_CONTROLS = frozenset(("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"))


@dataclass(frozen=True)
class Submission:
    name: str
    account: str
    time: str  # in UTC, as ISO 8601
    title: str  # of the lesson
    version: str  # `Lesson.version`
    # The following are keyed by step id.
    questions: Mapping[str, str]  # `Step.checksums` of each graded step
    records: Mapping[str, StepRecord]
    task_snapshots: Mapping[str, Mapping[str, Any]]  # `Snapshot.to_table()` of each attempted task

    @property
    def has_work(self) -> bool:
        return bool(self.task_snapshots) or any(record.attempts for record in self.records.values())

    @property
    def student_key(self) -> tuple[str, str]:
        """The name, ignoring case, spaces and format characters, and the account."""
        name = unicodedata.normalize("NFKC", strip_format_characters(self.name)).casefold()
        return "".join(name.split()), self.account

    @property
    def question_records(self) -> dict[str, StepRecord]:
        """The record of each graded step, with that step's checksums."""
        return {
            step_id: replace(self.records.get(step_id, StepRecord()), checksums=checksums)
            for step_id, checksums in self.questions.items()
        }


def strip_format_characters(text: str) -> str:
    """Remove zero-width characters such as U+200C, which only affect how letters join."""
    return "".join(character for character in text if unicodedata.category(character) != "Cf")


def validate_name(text: str) -> str:
    """Return a student's name with its whitespace normalized, or raise ConvscopeError."""
    name = " ".join(text.split())
    for character in name:
        is_control = unicodedata.category(character) in ("Cc", "Cs")
        if is_control or unicodedata.bidirectional(character) in _BIDI_CONTROLS:
            message = _("The name contains the control character U+{code:04X}. Remove it.")
            raise ConvscopeError(message.format(code=ord(character)))
    if not strip_format_characters(name).strip() or len(name) > _MAX_NAME_LENGTH:
        message = _("A name must have from 1 to {count} visible characters.")
        raise ConvscopeError(message.format(count=_MAX_NAME_LENGTH))
    return name


def make_file_name(submission: Submission, lesson: Lesson) -> str:
    """The random suffix hides the file from classmates, who cannot list the directory."""
    letters = strip_format_characters(submission.name)[:30]
    slug = "".join(character if character.isalnum() else "-" for character in letters)
    return f"{lesson.path.stem[:30]}-{slug}-{token_hex(6)}.json"


def _is_owned_by_user(directory: Path) -> bool:
    return sys.platform == "win32" or directory.stat().st_uid == os.getuid()


def write_submission(submission: Submission, path: Path) -> None:
    steps = {step_id: record.to_table() for step_id, record in submission.records.items()}
    for step_id, table in submission.task_snapshots.items():
        steps[step_id]["work"] = table
    has_packed_arrays = any(
        PACKED_KEY in table["scene"] for table in submission.task_snapshots.values()
    )
    document = {
        "kind": _KIND,
        "format": FORMAT if has_packed_arrays else 1,
        "name": submission.name,
        "account": submission.account,
        "time": submission.time,
        "title": submission.title,
        "version": submission.version,
        "questions": submission.questions,
        "steps": steps,
    }
    text = json.dumps(document, ensure_ascii=False)
    # The owner of a drop directory must be able to read the file, whatever the student's umask.
    with (
        prefix_errors_with_path(path),
        atomic_write(path, public=not _is_owned_by_user(path.parent)) as file,
    ):
        file.write(f"{text}\n".encode(errors="replace"))


_TRUNCATED_TEXT = convert(lambda value: str(value)[:200])
_SCHEMA = Schema(
    {
        "name": convert(validate_name),
        "account": _TRUNCATED_TEXT,
        "time": _TRUNCATED_TEXT,
        "title": _TRUNCATED_TEXT,
        "version": _TRUNCATED_TEXT,
        "questions": dict_of(str, str),
        "steps": unchecked,
    }
)


def read_submission(path: Path) -> Submission:
    """Scenes are left undecoded, so that a corrupt one affects only its own step."""

    def make_error() -> ConvscopeError:
        return ConvscopeError(_("it is corrupt, or is not a submission."))

    with prefix_errors_with_path(path), convert_parser_errors(make_error):
        document = json.loads(read_regular_file(path, MAX_FILE_BYTES))
        if document["kind"] != _KIND:
            raise make_error()
        check_format(document, FORMAT)
        values = _SCHEMA.parse(document)
        steps = values["steps"]
        return Submission(
            name=values["name"],
            account=values["account"],
            time=values["time"],
            title=values["title"],
            version=values["version"],
            questions=values["questions"],
            records={key: StepRecord.from_table(table) for key, table in steps.items()},
            task_snapshots={
                key: dict(table["work"]) for key, table in steps.items() if "work" in table
            },
        )
