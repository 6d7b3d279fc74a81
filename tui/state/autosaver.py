"""Schedules background writes of the open document and of other state that must survive SIGHUP."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from convscope import presets
from convscope.engine.core import limits
from convscope.engine.core.i18n import _
from convscope.engine.files.autosave import AutosaveDirectory, AutosaveFile
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import restrict_to_owner
from convscope.tui.state.background_writer import BackgroundWriter
from convscope.tui.state.notices import Notices
from convscope.tui.state.preferences import get_state_directory


def get_default_autosaves() -> AutosaveDirectory:
    """Return the user's autosave directory, after making the state directory private."""
    restrict_to_owner(get_state_directory())
    return AutosaveDirectory(get_state_directory() / "work", presets.picture)


class Autosaver:
    def __init__(self, directory: AutosaveDirectory | None, notices: Notices) -> None:
        """If `directory` is None, autosave is disabled."""
        self.directory = directory or get_default_autosaves()
        self.is_enabled = directory is not None
        self.writer = BackgroundWriter(self._on_write_failed)
        self._notices = notices
        self.file = AutosaveFile(self.directory)

    def switch_file(self, resumed_path: Path | None) -> None:
        """Release the current autosave file and use `resumed_path`, or a new file if None."""
        self.file.release()
        self.file = AutosaveFile(self.directory, resumed_path)

    def schedule_write(
        self, key: object, write: Callable[[], object], holds_user_data: bool = True
    ) -> None:
        """Schedule `write`, replacing any pending write for `key`, if autosave is enabled."""
        if self.is_enabled:
            self.writer.schedule(key, write, holds_user_data)

    def schedule_autosave(self, document: Document) -> None:
        self.schedule_write(
            self.file.path, partial(self._write_document, self.file, document), document.unsaved
        )

    def _write_document(self, file: AutosaveFile, document: Document) -> None:
        is_new = not file.path.exists()
        file.write(document)
        if is_new and not self.directory.enforce_size_limit():
            message = _("Autosaves take over {size} MB. In r, Delete discards some.")
            self._notices.show_message(message.format(size=limits.MAX_AUTOSAVE_BYTES // 10**6))
            self._notices.on_background_notice()

    def queue_error(self, error: object) -> None:
        """Queue an error about a stored file, to show after the current key is handled."""
        self.directory.errors.append(str(error))

    def report_errors(self) -> None:
        """Show the last queued error and clear the queue."""
        if self.directory.errors:
            self._notices.show_error(self.directory.errors[-1])
            self.directory.errors.clear()

    def _on_write_failed(self, error: str) -> None:
        message = _("Autosave failed: {problem} Press s to save elsewhere.")
        self._notices.show_error(message.format(problem=error))
        self._notices.on_background_notice()
