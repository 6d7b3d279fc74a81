"""Appending a step to a lesson file, preserving the existing text."""

import json
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from convscope.engine.course.lesson import Lesson
from convscope.engine.course.lesson_file import FORMAT, MAX_LESSON_BYTES, parse_lesson
from convscope.engine.course.lesson_migration import detect_format
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.files.disk import (
    UNICODE_ENCODINGS,
    atomic_write,
    check_byte_limit,
    find_unused_path,
    prefix_errors_with_path,
    read_text,
)
from convscope.engine.files.scene_file import build_scene_header, format_nested_lists, write_scene
from convscope.engine.files.toml_text import parse_toml
from convscope.engine.scene import Scene

_MAX_INLINE_ELEMENTS = 200  # a larger scene is written to a separate file


def append_step(path: Path, snapshot: Snapshot, text: str, preset: str | None = None) -> int:
    """Append `snapshot` to the lesson at `path`, and return the new step's number.

    `preset` names a built-in scene that equals the snapshot's scene.
    """
    with prefix_errors_with_path(path):
        old_text = ""
        if path.exists():
            check_byte_limit(path.stat().st_size, MAX_LESSON_BYTES)
            old_text = read_text(path, UNICODE_ENCODINGS)
        old_lesson = parse_lesson(old_text, path, "") if old_text.strip() else None
        is_small = (
            sum(array.size for array in _get_inline_arrays(snapshot.scene).values())
            <= _MAX_INLINE_ELEMENTS
        )
        scene_path = None if preset or is_small else find_unused_path(path, ".scene{}.toml")
        new_text = _append_step_text(
            old_text,
            old_lesson,
            _format_step(snapshot, text, scene_path.name if scene_path else preset, old_lesson),
        )
        check_byte_limit(len(new_text.encode()), MAX_LESSON_BYTES)
        new_lesson = parse_lesson(new_text, path, "")
        if old_lesson and detect_format(parse_toml(old_text)) < detect_format(parse_toml(new_text)):
            new_text = f"format = 1\n{new_text}"
        with atomic_write(path) as file:
            if scene_path:
                write_scene(snapshot.scene, scene_path)
            file.write(new_text.encode())
    return len(new_lesson.steps)


def _append_step_text(old_text: str, old_lesson: Lesson | None, step: str) -> str:
    start = old_text.rstrip("\r\n") if old_lesson else f"format = {FORMAT}"
    return start + f"\n\n{step}".replace("\n", "\r\n" if "\r\n" in old_text else "\n")


def _get_inline_arrays(scene: Scene) -> dict[str, Any]:
    """Return the arrays by their keys in a scene table."""
    arrays = {f"weights.{name}": array for name, array in scene.arrays.items() if name != "input"}
    if scene.upstream is not None:
        arrays["upstream"] = scene.upstream
    image = scene.input[0] if len(scene.input) == 1 else scene.input
    return arrays if scene.image_name else {"input": image, **arrays}


def _format_step(
    snapshot: Snapshot, text: str, source: str | None, old_lesson: Lesson | None
) -> str:
    used_ids = {step.id for step in old_lesson.steps} if old_lesson else set()
    step_id = next(
        step_id for n in count(len(used_ids) + 1) if (step_id := f"slide-{n}") not in used_ids
    )
    text_entry = {"text": text.replace("{", "{{").replace("}", "}}")} if text else {}
    inherits_parts = old_lesson and old_lesson.steps[-1].visible_parts is not None
    table = {
        "id": step_id,
        **text_entry,
        **snapshot.view_table,
        **({"show": "all"} if inherits_parts else {}),
    }
    settings = {
        key: value for key, value in build_scene_header(snapshot.scene).items() if key != "format"
    }
    lines = list(_format_dotted_keys(table | {"scene": source or settings}))
    for key, array in () if source else _get_inline_arrays(snapshot.scene).items():
        lines.append(f"scene.{key} = {format_nested_lists(array)}\n")
    return "[[step]]\n" + "".join(lines)


def _format_dotted_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield TOML lines with dotted keys, so that a step needs only one table header."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _format_dotted_keys(value, f"{prefix}{key}.")
        elif isinstance(value, list) and not any(isinstance(item, str) for item in value):
            yield f"{prefix}{key} = {json.dumps(value)}\n"
        else:
            yield prefix + tomli_w.dumps({key: value})
