"""Builds a student's submission from their progress."""

import getpass
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from convscope.engine.classroom.submission import MAX_FILE_BYTES, Submission, validate_name
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.reporting import Notify
from convscope.engine.course.lesson import Lesson, Step
from convscope.engine.course.records import CORRECT, DONE, OPEN
from convscope.engine.course.snapshot import Snapshot
from convscope.presets.course import build_step_scene
from convscope.tui.course.grader import UNKNOWN_CURSOR
from convscope.tui.course.stores import ProgressStore

PATH_HINT = N_("Progress is stored by the lesson's path. Use the same file that you worked on.")
_MAX_SNAPSHOT_BYTES = MAX_FILE_BYTES * 9 // 10  # the rest is reserved for the records


def _get_account() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return ""


def _serialize_snapshot(store: ProgressStore, lesson: Lesson, step: Step) -> dict[str, Any] | None:
    """Return the snapshot that met the goal, or else the student's latest scene."""
    outcome = store.get_record(lesson, step).get_outcome()
    snapshot = store.get_solution(lesson, step) if outcome != OPEN else None
    if snapshot is None and (latest := store.load_step_document(lesson, step)):
        snapshot = Snapshot(latest[0].scene, step.view, UNKNOWN_CURSOR)
    if snapshot is None:
        return None
    table = snapshot.to_table(None if snapshot.can_be_stored else build_step_scene(lesson, step))
    if outcome not in (CORRECT, DONE):
        table["is_unsolved"] = True
    return table


def build_submission(store: ProgressStore, lesson: Lesson, name: str, notify: Notify) -> Submission:
    """Return the submission of student `name` for `lesson`.

    `notify` receives the number of attempted questions, and a warning for each omitted scene.
    """
    name = validate_name(name)
    store.sync_lesson(lesson)
    snapshots = {}
    available_bytes = _MAX_SNAPSHOT_BYTES
    for number, step in enumerate(lesson.steps, 1):
        if step.task and (table := _serialize_snapshot(store, lesson, step)):
            byte_count = len(json.dumps(table))
            if byte_count <= available_bytes:
                snapshots[step.id] = table
                available_bytes -= byte_count
            else:
                message = _("Step {number}'s scene is too large to include, and will be ungraded.")
                notify(message.format(number=number))
    outcomes = zip(lesson.steps, store.get_outcomes(lesson), strict=True)
    attempted = [
        outcome != OPEN or step.id in snapshots for step, outcome in outcomes if step.is_graded
    ]
    message = _("You have tried {tried} of its {count} questions.")
    notify(message.format(tried=sum(attempted), count=len(attempted)))
    return Submission(
        name=name,
        account=_get_account(),
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        title=lesson.title,
        version=lesson.version,
        questions={step.id: step.checksums for step in lesson.steps if step.is_graded},
        records={step.id: store.get_record(lesson, step) for step in lesson.steps},
        task_snapshots=snapshots,
    )
