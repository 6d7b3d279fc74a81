"""Mirrors the lecturer's share file in the views, until the student changes something."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from convscope.engine.classroom.share_file import Caption, ShareReader, Slide, is_abandoned
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.problem_generation import regenerate_problem
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.presets import picture
from convscope.presets.languages import get_language
from convscope.tui.bindings.commands import Command
from convscope.tui.course.panel import CoursePanel, Paragraph
from convscope.tui.course.problem_diagram import draw_problem
from convscope.tui.course.snapshots import capture_snapshot, restore_snapshot
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.screen_parts import SCREEN_PARTS
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher

_POLL_INTERVAL = 0.1  # seconds
_ROLES = ("text", "key", "success", "error")


class FollowPanel(CoursePanel):
    min_line_count = 0
    is_asking = False

    def __init__(self, switcher: ViewSwitcher, workspace: Workspace, path: Path) -> None:
        super().__init__(switcher, workspace)
        self._reader = ShareReader(path)
        self._lecturer = ""
        self._slide: Slide | None = None
        self._file_signature: object = None
        self._drawn_placement: object = None
        self._is_detached = False
        self.is_covering_view = True
        self._is_disconnected = False
        self._poll_share_file()
        self._check_connection()

    @property
    def tick_interval(self) -> float | None:
        view_interval = self.switcher.view.tick_interval
        return view_interval if self._is_detached or view_interval == 0 else _POLL_INTERVAL

    def tick(self) -> bool:
        view = self.switcher.view
        needs_redraw = view.tick_interval is not None and view.tick()
        has_pending_input = (
            self.switcher.menu or view.typed_text
        )  # input in progress must keep its target
        if self._is_detached or has_pending_input:
            return needs_redraw
        has_new_slide = self._poll_share_file()
        return self._check_connection() or has_new_slide or needs_redraw

    def _check_connection(self) -> bool:
        """Detect a lecturer whose process was killed. Returns True if the state has changed."""
        was_disconnected = self._is_disconnected
        is_locked = self._slide is not None and self._slide.is_locked
        self._is_disconnected = is_locked and is_abandoned(self._reader.path)
        return self._is_disconnected != was_disconnected

    def _poll_share_file(self) -> bool:
        """Load the share file if it changed, and return whether it did. It may be missing."""
        try:
            file_stat = self._reader.path.stat()
        except OSError:
            return False
        if (
            signature := (file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size)
        ) == self._file_signature:
            return False
        self._file_signature = signature
        self.workspace.notices.clear()
        try:
            slide = self._reader.read(picture)
            with prefix_errors_with_path(self._reader.path):
                self._apply_slide(slide)
        except ConvscopeError as error:
            self.workspace.notices.show_error(error)
        with suppress(KeyError, OSError, NotImplementedError):
            self._lecturer = self._reader.path.owner()
        self.on_frame_drawn()
        return True

    def _apply_slide(self, slide: Slide) -> None:
        workspace = self.workspace
        scene = slide.snapshot.scene
        previous_slide = self._slide
        self.problem = regenerate_problem(slide.problem_origin) if slide.problem_origin else None
        if (
            previous_slide is None
            or previous_slide.name != slide.name
            or not workspace.is_lesson_scene
        ):
            workspace.open_lesson_scene(scene, slide.name)
            self.switcher.reset()
        elif scene is not previous_slide.snapshot.scene:
            with workspace.use_scripted_edits():
                workspace.editor.apply_edit(scene, allow_oversized=True)
        if not slide.highlights_changes:
            workspace.editor.change_highlights.clear()
        self._slide = slide
        self.is_covering_view = self.problem is not None
        restore_snapshot(self.switcher, slide.snapshot)

    def on_frame_drawn(self) -> None:
        self._drawn_placement = capture_snapshot(self.switcher).view_table

    def update_state(self) -> None:
        """Detach on any local change, even a cursor move, so the next slide cannot undo it."""
        has_local_changes = (
            not self.workspace.is_lesson_scene
            or capture_snapshot(self.switcher).view_table != self._drawn_placement
        )
        self._is_detached |= has_local_changes and not self.is_covering_view

    def get_resume_factory(self) -> Callable[[], FollowPanel]:
        return partial(FollowPanel, self.switcher, self.workspace, self._reader.path)

    def submit_answer(self, text: str) -> None:
        pass

    # Actions

    @handles(Command.RESTART_STEP)
    def action_restart_step(self) -> None:
        closed_document = self.workspace.document
        self._is_detached = False
        self._file_signature = None
        if self._slide:  # the file may have been deleted
            self._apply_slide(self._slide)
        self._poll_share_file()
        self._check_connection()
        self.on_frame_drawn()
        self.workspace.notify_changes_autosaved(closed_document)

    @handles(Command.ADVANCE_STEP)
    def action_advance_step(self, offset: int) -> None:
        raise ConvscopeError(_("The lecturer chooses the step. R follows them."))

    @handles(Command.SHOW_HINT)
    def action_show_hint(self) -> None:
        self.action_advance_step(0)

    @handles(Command.SHOW_SOLUTION)
    def action_show_solution(self) -> None:
        self.action_advance_step(0)

    # Rendering

    @property
    def _caption(self) -> Caption:
        return self._slide.captions.get(get_language(), Caption()) if self._slide else Caption()

    @property
    def hidden_parts(self) -> Collection[str]:
        """The UI parts to hide. As in a lesson, nothing is hidden in another view."""
        slide = self._slide
        view_name = self.switcher.view.title.lower()
        if slide is None or self.is_collapsed or view_name != slide.snapshot.view:
            return ()
        # The gradients beside the curves would come from a local batch, not the lecturer's.
        local_parts = (
            {"gradients"}
            if view_name == "train" and "page" not in slide.snapshot.view_state
            else set()
        )
        return SCREEN_PARTS.intersection(slide.hidden_parts) | local_parts

    def draw_cover(self, canvas: Canvas) -> None:
        if self.problem:
            draw_problem(canvas, self.problem)
        else:
            message = _("The lecture will be here as soon as {path} is shared.")
            canvas.draw_paragraph(1, message.format(path=self._reader.path))

    def get_heading(self) -> tuple[str, str]:
        if self._slide is None:
            return _("Waiting for the lecturer"), ""
        if self._is_detached:
            return _("This is your own copy. R rejoins the lecture."), ""
        has_left = self._slide.has_ended or self._is_disconnected
        state = _("{name} has left") if has_left else _("Following {name}")
        parts = state.format(name=self._lecturer or "?"), self._caption.title
        return ": ".join(filter(None, parts)), self._caption.progress_text

    def get_paragraphs(self) -> list[Paragraph]:
        return [
            Paragraph(text, prefix, role if role in _ROLES else "text")
            for text, prefix, role in self._caption.paragraphs
        ]

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("R", _("rejoin"))] if self._is_detached else []
