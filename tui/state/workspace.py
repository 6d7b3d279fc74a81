"""The open document: its scene, its file and whether it has unsaved changes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.autosave import AutosaveDirectory, is_course_name
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import get_mtime_ns
from convscope.engine.files.paths import expand_path, get_toml_path
from convscope.engine.files.scene_file import write_scene
from convscope.engine.history import RecentChanges
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene
from convscope.presets import course
from convscope.presets.registry import get_example_entries, get_registry
from convscope.tui.state.autosaver import Autosaver
from convscope.tui.state.editor import SceneEditor, validate_forward_pass
from convscope.tui.state.notices import Notices


def load_document(request: SceneRequest, notify: Notify) -> Document:
    """Load and validate the scene of `request`, passing loader messages to `notify`.

    The document is bound to a file only if the request opens that file with no other option.
    """
    is_module = detect_source(get_registry(), request.source).kind.is_module
    is_name = is_module or request.source in ("-", *get_registry().source_names)
    file = expand_path(request.source) if request.has_only_source and not is_name else None
    mtime_ns = get_mtime_ns(file) if file else None
    scene = load_scene(get_registry(), request, notify)
    validate_forward_pass(scene)
    is_from_stdin = "-" in (request.source, request.input, request.kernel)
    name = get_document_name(request.source)
    return Document(scene, name, is_from_stdin, file and file.absolute(), mtime_ns)


def get_document_name(source: str) -> str:
    """Return the file name of `source`, without a constructor's arguments, or its timm name."""
    if not detect_source(get_registry(), source).kind.is_module:
        return Path(source).name
    return source if source.startswith("timm/") else Path(re.sub(r"\([^/]*\)$", "", source)).name


def format_document_title(name: str, file: Path | None) -> str:
    """Return the document's file name, or else the title of its example or lesson step."""
    if file:
        return name
    if entry := get_example_entries().get(name):
        return _(entry["title"])
    if not is_course_name(name):
        return name
    lesson_id, _separator, step_number = name.rpartition("-")
    if not lesson_id:
        return _("Practice")
    if lesson_id in course.get_lesson_paths():
        lesson_id = course.format_lesson_title(course.load_preset_lesson(lesson_id))
    return _("{lesson}, step {number}").format(lesson=lesson_id, number=step_number)


class Workspace:
    def __init__(
        self,
        autosaves: AutosaveDirectory | None,
        document: Document,
        resumed_path: Path | None = None,
        is_lesson_scene: bool = False,
    ) -> None:
        """If `autosaves` is None, autosave is disabled."""
        self.notices = Notices()
        self.autosaver = Autosaver(autosaves, self.notices)
        self.editor = SceneEditor(document.scene, self.notices, self._on_scene_changed)
        self._is_scripted_edit = False
        self._set_document(document, resumed_path, is_lesson_scene)

    def _set_document(
        self, document: Document, resumed_path: Path | None, is_lesson_scene: bool
    ) -> None:
        # the editor owns the undo history
        self.document = replace(document, changes=RecentChanges())
        self.is_lesson_scene = is_lesson_scene  # not autosaved until the learner edits it
        self._saved_scene = None if document.unsaved else document.scene
        self.editor.reset(document.scene, document.changes)
        self.editor.learning_rate = document.learning_rate
        self.autosaver.switch_file(resumed_path)
        self._autosave()

    def get_document_with_history(self) -> Document:
        editor = self.editor
        return replace(
            self.document, changes=editor.recent_changes, learning_rate=editor.learning_rate
        )

    def _autosave(self) -> None:
        if not self.is_lesson_scene:
            self.autosaver.schedule_autosave(self.get_document_with_history())

    def _on_scene_changed(self) -> None:
        scene = self.editor.scene
        self.is_lesson_scene = self.is_lesson_scene and self._is_scripted_edit
        if self.is_lesson_scene:
            self._saved_scene = scene
        is_saved = self._saved_scene is not None and scene.is_equal_to(self._saved_scene)
        self.document = replace(self.document, scene=scene, unsaved=not is_saved)
        self._autosave()

    def open_document(
        self, document: Document, resumed_path: Path | None = None, defers_autosave: bool = False
    ) -> None:
        """With `defers_autosave`, `document` is not autosaved until it is edited."""
        self.close()
        self._set_document(document, resumed_path, is_lesson_scene=defers_autosave)

    def close(self) -> bool:
        """Release the autosave file. Return whether all user data is on disk."""
        is_persisted = self.flush_all()
        self.autosaver.file.release()
        return is_persisted

    def flush_all(self) -> bool:
        """Flush, and return whether all documents, answers and scores are on disk."""
        self.flush_document()
        return not self.autosaver.writer.unwritten_keys

    def flush_document(self) -> bool:
        """Flush, and return whether the open scene's changes are on disk."""
        self.editor.validate_pending_edits()
        self.autosaver.writer.flush()
        return self.autosaver.file.path not in self.autosaver.writer.unwritten_keys

    def notify_changes_autosaved(self, closed_document: Document) -> None:
        if closed_document.unsaved and not self.autosaver.writer.is_failing:
            message = _("Your changes to {name} are autosaved: r lists recent work.")
            title = format_document_title(closed_document.name, closed_document.file)
            self.notices.show_message(message.format(name=title))

    # Saving

    def would_overwrite(self, path: Path) -> bool:
        """Return whether `path` exists and is not this document's file with its known mtime."""
        mtime_ns = get_mtime_ns(path)
        is_unchanged_file = (
            path.absolute() == self.document.file and mtime_ns == self.document.file_mtime_ns
        )
        return mtime_ns is not None and not is_unchanged_file

    def save(self, path: Path) -> None:
        self.editor.validate_pending_edits()
        scene = self.editor.scene
        write_scene(scene, path, self.document.file and get_toml_path(self.document.file))
        self._saved_scene = scene
        self.is_lesson_scene = False
        self.document = Document(scene, path.name, False, path.absolute(), get_mtime_ns(path))
        self._autosave()
        self.notices.show_message(_("Saved {path}.").format(path=path))

    # Lesson scenes

    def open_lesson_scene(
        self, scene: Scene, name: str, resumed_path: Path | None = None, is_undoable: bool = False
    ) -> None:
        """Open a lesson's scene. If `is_undoable`, undo returns to the previous document."""
        validate_forward_pass(scene)
        changes = RecentChanges()
        if not self.is_lesson_scene:
            self.flush_document()
            if is_undoable:
                changes = self.editor.get_changes_after(scene)
        self._set_document(
            Document(scene, name, changes=changes), resumed_path, is_lesson_scene=True
        )

    def restore_document(self, document: Document) -> None:
        """Restore `document` with its own undo history.

        This is not an edit: a single undo would otherwise overwrite the whole autosaved document.
        """
        validate_forward_pass(document.scene)
        self.editor.reset(document.scene, document.changes)
        self._on_scene_changed()

    @contextmanager
    def use_scripted_edits(self) -> Iterator[None]:
        """Attribute the edits made in this context to the lesson, not to the learner."""
        self._is_scripted_edit = True
        try:
            yield
            self.editor.validate_pending_edits()
        finally:
            self._is_scripted_edit = False
