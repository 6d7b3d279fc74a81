"""Map ids and numbers to the built-in lessons."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.paths import get_toml_path, require_existing_path
from convscope.engine.scene import Scene
from convscope.presets.registry import PRESETS_DIRECTORY, get_registry

if TYPE_CHECKING:
    from convscope.engine.course.lesson import Lesson, Step

LESSONS_DIRECTORY = PRESETS_DIRECTORY / "lessons"
FIRST_LESSON = "0"
EXAMPLE_DECK = "lecture"


@cache
def get_lesson_paths() -> dict[str, Path]:
    """Return the built-in lessons' paths by id, in order. `04-stride.toml` has the id `stride`."""
    return {path.stem.partition("-")[2]: path for path in sorted(LESSONS_DIRECTORY.glob("*.toml"))}


@cache
def load_preset_lesson(lesson_id: str) -> Lesson:
    """Return the built-in lesson `lesson_id`, which is read only once."""
    from convscope.engine.course.lesson_file import read_lesson

    return read_lesson(get_lesson_paths()[lesson_id], lesson_id)


def open_lesson(source: str) -> Lesson:
    """Return the lesson whose id, number or path is `source`, or raise ConvscopeError."""
    from convscope.engine.course.lesson_file import read_lesson

    lesson_ids = list(get_lesson_paths())
    ids_by_number = {str(number): lesson_id for number, lesson_id in enumerate(lesson_ids)}
    unpadded_name = source[:-1].lstrip("0") + source[-1:]
    lesson_id = ids_by_number.get(unpadded_name, unpadded_name)
    if lesson_id in lesson_ids:
        return load_preset_lesson(lesson_id)
    if source == EXAMPLE_DECK:
        return read_lesson(PRESETS_DIRECTORY / "decks" / f"{source}.toml", source)
    if source.isdigit():
        message = _("The lessons run from 0 to {last}.")
        raise ConvscopeError(message.format(last=len(lesson_ids) - 1))
    path = require_existing_path(source, [*lesson_ids, EXAMPLE_DECK])
    if not get_toml_path(path):
        raise ConvscopeError(_("{path}: a lesson's name ends in .toml.").format(path=path))
    return read_lesson(path, str(path.resolve()))


def get_adjacent_lesson(lesson: Lesson, offset: int) -> Lesson | None:
    """Return the built-in lesson `offset` after `lesson`, or None. A user's lesson has none."""
    lesson_ids = list(get_lesson_paths())
    if lesson.id not in lesson_ids:
        return None
    number = get_lesson_number(lesson) + offset
    return load_preset_lesson(lesson_ids[number]) if 0 <= number < len(lesson_ids) else None


def is_preset_lesson(lesson: Lesson) -> bool:
    """Return whether `lesson` is a built-in lesson or the example deck."""
    return lesson.id in get_lesson_paths() or lesson.id == EXAMPLE_DECK


def translate_lesson_text(lesson: Lesson, text: str) -> str:
    """Return `text` in the current language if `lesson` is built in, and otherwise unchanged."""
    return _(text) if is_preset_lesson(lesson) else text


def get_lesson_number(lesson: Lesson) -> int:
    """Return the number of a built-in lesson, from 0."""
    return list(get_lesson_paths()).index(lesson.id)


def format_lesson_title(lesson: Lesson) -> str:
    """Return the translated title, prefixed with the number if it is a built-in lesson."""
    title = translate_lesson_text(lesson, lesson.title)
    return f"{get_lesson_number(lesson)}. {title}" if lesson.id in get_lesson_paths() else title


def build_step_scene(lesson: Lesson, step: Step) -> Scene:
    """Return the scene of `step`, which may name presets, and files in the lesson's directory."""
    from convscope.engine.course.step_scene import StepSceneBuilder
    from convscope.presets.datasets import get_dataset_registry

    builder = StepSceneBuilder(get_registry(), get_dataset_registry(), lesson.path.parent)
    return builder.build(step.scene)
