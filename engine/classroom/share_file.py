"""The share file, which a lecturer's process writes and followers only read.

It has two lines of JSON: the view state, and the scene. A follower parses the second only if the
scene token in the first has changed. Large weights go in an archive in the same directory.

Each writer has a session number, which is larger than that of the file it first replaces, and never
replaces a newer session that is still running. It holds an exclusive `flock` on the file, which the
kernel releases however the process ends, and which any account that can read the file can test.
"""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path
from typing import Any, BinaryIO

from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    dict_of,
    list_of,
    unchecked,
)
from convscope.engine.course.snapshot import Snapshot
from convscope.engine.files.disk import (
    atomic_write,
    convert_parser_errors,
    prefix_errors_with_path,
    read_regular_file,
)
from convscope.engine.files.scene_file import (
    ImageLookup,
    build_scene_document,
    parse_scene_document,
)
from convscope.engine.files.toml_text import check_format
from convscope.engine.files.weights_file import WeightsFile
from convscope.engine.scene import Scene

FORMAT = 1
_KIND = "convscope lecture"
_MAX_FILE_BYTES = 60_000_000
_MAX_INPUT_ELEMENTS = 1_000_000
_MAX_CAPTION_LENGTH = 20_000


@dataclass(frozen=True)
class Caption:
    """The text below the lecturer's view."""

    title: str = ""
    progress_text: str = ""
    paragraphs: Sequence[Sequence[str]] = ()  # each with its text, lead and role


@dataclass(frozen=True)
class Slide:
    snapshot: Snapshot
    name: str  # of the document; it changes with each step
    hidden_parts: Sequence[str] = ()
    highlights_changes: bool = False  # whether the last edit's elements are highlighted
    problem_origin: Sequence[Any] = ()  # `Problem.origin`, if a problem is displayed
    captions: Mapping[str, Caption] = field(default_factory=dict)  # by language
    has_ended: bool = False
    is_locked: bool = False  # set by the reader: its writer holds a lock for as long as it runs


def is_share_file(path: Path) -> bool:
    with suppress(ConvscopeError, OSError):
        return bool(ShareReader(path).read_header_and_body())
    return False


def _read_session(path: Path) -> int:
    """Return the session number in a share file, or 0 if it has none."""
    with suppress(ConvscopeError, OSError):
        session = ShareReader(path).read_header_and_body()[0].get("session")
        return session if isinstance(session, int) else 0
    return 0


def is_abandoned(path: Path) -> bool:
    """Return True if no running writer holds the lock on the share file at `path`."""
    import fcntl

    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        # A running writer also unlocks each file that it has just replaced.
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    return False


class ShareWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._scene: Scene | None = None
        self._token = ""
        self._scene_json = b""
        self._archive = ""
        self._session = max(time.time_ns(), _read_session(path) + 1)
        self._locked_file: BinaryIO | None = None

    def write(self, slide: Slide) -> None:
        with prefix_errors_with_path(self._path):
            self._check_not_superseded()
            if self._scene is None or not slide.snapshot.scene.is_equal_to(self._scene):
                self._serialize_scene(slide.snapshot.scene)
            metadata = {
                "kind": _KIND,
                "format": FORMAT,
                "session": self._session,
                "scene": self._token,
                **slide.snapshot.view_table,
                "name": slide.name,
                "left_out": slide.hidden_parts,
                "marks_changes": slide.highlights_changes,
                "problem": slide.problem_origin,
                "captions": {
                    code: _caption_to_table(caption) for code, caption in slide.captions.items()
                },
                "has_ended": slide.has_ended,
            }
            self._publish(json.dumps(metadata).encode() + b"\n" + self._scene_json)

    def close(self, last_slide: Slide) -> None:
        """Mark the lecture as ended, unless the file belongs to another session by now."""
        try:
            if not self._is_replaced:
                self.write(replace(last_slide, has_ended=True))
        finally:
            self._release_lock()

    @property
    def _is_replaced(self) -> bool:
        """Whether the file at the path differs from the one that this writer last published."""
        if self._locked_file is None:
            return True
        with suppress(OSError):
            return not os.path.samestat(self._path.stat(), os.fstat(self._locked_file.fileno()))
        return False

    def _check_not_superseded(self) -> None:
        is_older = self._is_replaced and _read_session(self._path) > self._session
        if is_older and not is_abandoned(self._path):
            raise ConvscopeError(_("a newer `convscope present` is using it."))

    def _publish(self, content: bytes) -> None:
        import fcntl

        with ExitStack() as cleanup:
            with atomic_write(self._path, public=True) as file:
                # The duplicate descriptor keeps the lock after `file` is closed and renamed.
                locked_file = cleanup.enter_context(os.fdopen(os.dup(file.fileno()), "wb"))
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(locked_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                self._check_not_superseded()  # again, because the write may have been slow
            cleanup.pop_all()
        self._release_lock()
        self._locked_file = locked_file

    def _release_lock(self) -> None:
        if self._locked_file:
            self._locked_file.close()
        self._locked_file = None

    def _serialize_scene(self, scene: Scene) -> None:
        if not scene.image_name and scene.input.size > _MAX_INPUT_ELEMENTS:
            message = _("an input of over {count:,} elements is too large to share.")
            raise ConvscopeError(message.format(count=_MAX_INPUT_ELEMENTS))
        stem = f"{self._path.name[:80]}.shared"
        weights = {name: array for name, array in scene.arrays.items() if name != "input"}
        weights_file = WeightsFile(self._path.with_name(f"{stem}.json"), weights)
        if weights_file.name != self._archive:
            weights_file.write_archive(public=True)
            for old_archive in self._path.parent.glob(f"{escape(stem)}.{'[0-9a-f]' * 8}.npz"):
                with suppress(OSError):
                    if old_archive.name != weights_file.name:
                        old_archive.unlink()
        self._scene_json = json.dumps(build_scene_document(scene, weights_file)).encode()
        self._scene = scene
        self._token = os.urandom(8).hex()
        self._archive = weights_file.name


class ShareReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._scene = SingleEntryCache[Scene]()

    def read_header_and_body(self) -> tuple[dict[str, Any], bytes]:
        header_line, _break, body = read_regular_file(self.path, _MAX_FILE_BYTES).partition(b"\n")
        with convert_parser_errors(self._create_format_error):
            metadata: dict[str, Any] = json.loads(header_line)
            if metadata["kind"] != _KIND:
                raise self._create_format_error()
        check_format(metadata, FORMAT)
        return metadata, body

    @staticmethod
    def _create_format_error() -> ConvscopeError:
        return ConvscopeError(_("it is not a share file from `convscope present --share`."))

    def read(self, load_image: ImageLookup) -> Slide:
        with prefix_errors_with_path(self.path), convert_parser_errors(self._create_format_error):
            metadata, body = self.read_header_and_body()
            values = _SLIDE_SCHEMA.parse(metadata)
            scene = self._scene.get(
                values["scene"],
                lambda: parse_scene_document(json.loads(body), load_image, self.path),
            )
            return Slide(
                snapshot=Snapshot.from_view_table(scene, metadata),
                name=values["name"],
                hidden_parts=values["left_out"],
                highlights_changes=values["marks_changes"],
                problem_origin=values["problem"],
                captions=values["captions"],
                has_ended=values["has_ended"],
                is_locked=values["session"] is not None,
            )


def _caption_to_table(caption: Caption) -> dict[str, Any]:
    return {
        "title": caption.title,
        "place": caption.progress_text,
        "paragraphs": caption.paragraphs,
    }


def _parse_paragraph(items: Sequence[object]) -> tuple[str, str, str]:
    text, lead, role = map(str, items)
    return text, lead, role


def _parse_caption(table: dict[str, Any]) -> Caption:
    if len(json.dumps(table, ensure_ascii=False)) > _MAX_CAPTION_LENGTH:
        raise ValueError(table)
    values = _CAPTION_SCHEMA.parse(table)
    return Caption(
        title=values["title"], progress_text=values["place"], paragraphs=values["paragraphs"]
    )


_CAPTION_SCHEMA = Schema(
    {"title": convert(str), "place": convert(str), "paragraphs": list_of(_parse_paragraph)}
)
_SLIDE_SCHEMA = Schema(
    {
        "session": SchemaField(unchecked, default=None),
        "scene": unchecked,  # a token that changes with the scene
        "name": convert(lambda name: str(name)[:100]),
        "left_out": list_of(str),
        "marks_changes": convert(bool),
        "problem": convert(list),
        "captions": dict_of(str, _parse_caption),
        "has_ended": convert(bool),
    }
)
