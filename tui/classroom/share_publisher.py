"""Publishes the lecturer's screen state to a share file."""

from functools import partial
from pathlib import Path

from convscope.engine.classroom.share_file import Caption, ShareWriter, Slide
from convscope.engine.core.i18n import _
from convscope.presets.languages import LANGUAGES, override_language
from convscope.tui.course.navigator import CourseNavigator
from convscope.tui.course.snapshots import capture_snapshot
from convscope.tui.state.background_writer import BackgroundWriter
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.switcher import ViewSwitcher

_DEBOUNCE_SECONDS = 0.03  # seconds


class SharePublisher:
    def __init__(
        self, path: Path, switcher: ViewSwitcher, workspace: Workspace, navigator: CourseNavigator
    ) -> None:
        """Write the first slide now, so that an unwritable `path` fails before the lecture."""
        self._switcher = switcher
        self._workspace = workspace
        self._navigator = navigator
        self._share_writer = ShareWriter(path)
        self.writer = BackgroundWriter(self._on_write_failed, _DEBOUNCE_SECONDS)
        self._captions: dict[str, Caption] = {}
        self._has_ended = False
        self._last_slide = self._build_slide()
        self._share_writer.write(self._last_slide)

    @property
    def label(self) -> str:
        """The header text that tells the lecturer whether the screen is being shared."""
        return _("(NOT shared)") if self.writer.is_failing else _("(shared)")

    def _build_caption(self) -> Caption:
        panel = self._navigator.panel
        if panel is None:
            return Caption()
        return Caption(*panel.get_heading(), [] if panel.is_collapsed else panel.get_paragraphs())

    def _build_slide(self) -> Slide:
        panel = self._navigator.panel
        workspace = self._workspace
        if self._build_caption() not in self._captions.values():
            self._captions = {}
            for language in LANGUAGES:
                with override_language(language):
                    self._captions[language] = self._build_caption()
        problem = panel.problem if panel and panel.is_covering_view else None
        return Slide(
            capture_snapshot(self._switcher),
            workspace.document.name,
            sorted(panel.hidden_parts) if panel else [],
            bool(workspace.editor.change_highlights),
            problem.origin if problem else (),
            self._captions,
        )

    def publish_if_changed(self) -> None:
        """Schedule a write if the slide changed. Scenes are compared by identity."""
        if self._has_ended:
            return
        if (
            self._workspace.editor.is_validated
            and (slide := self._build_slide()) != self._last_slide
        ):
            self._last_slide = slide
            self.writer.schedule(None, partial(self._share_writer.write, slide))

    def close(self) -> None:
        self._has_ended = True
        self.writer.schedule(None, partial(self._share_writer.close, self._last_slide))
        self.writer.flush()

    def _on_write_failed(self, error: str) -> None:
        self._workspace.notices.show_error(_("Sharing failed: {problem}").format(problem=error))
        self._workspace.notices.on_background_notice()
