"""Actions that append a step to a deck and write a submission."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.paths import expand_path, get_toml_path
from convscope.presets import course, open_scene
from convscope.presets.registry import get_registry
from convscope.tui.bindings.commands import Command
from convscope.tui.course.navigator import CourseNavigator
from convscope.tui.dialogs import Dialog, Prompt
from convscope.tui.dialogs.file_picker import confirm_overwrite, parse_typed_path
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.switcher import ViewSwitcher

if TYPE_CHECKING:
    from convscope.engine.classroom.submission import Submission
    from convscope.engine.course.snapshot import Snapshot
    from convscope.tui.course.lesson_panel import LessonPanel


class ClassroomActions:
    def __init__(
        self, switcher: ViewSwitcher, workspace: Workspace, navigator: CourseNavigator
    ) -> None:
        self._switcher = switcher
        self._workspace = workspace
        self._navigator = navigator
        self._last_deck_path: Path | None = None

    def _get_lesson_panel(self) -> LessonPanel | None:
        from convscope.tui.classroom.deck_panel import DeckPanel
        from convscope.tui.course.lesson_panel import LessonPanel

        panel = self._navigator.panel
        if isinstance(panel, LessonPanel) and not isinstance(panel, DeckPanel):
            return panel
        return None

    def is_offered(self, command: Command) -> bool:
        """Return whether menus list `command`. A deck needs a presenter, a submission a lesson."""
        from convscope.tui.classroom.deck_panel import DeckPanel

        if command is Command.ADD_TO_DECK:
            return isinstance(self._navigator.panel, DeckPanel) or self._last_deck_path is not None
        return command is not Command.WRITE_SUBMISSION or self._get_lesson_panel() is not None

    @handles(Command.ADD_TO_DECK)
    def action_add_to_deck(self) -> Dialog:
        from convscope.tui.classroom.deck_panel import DeckPanel
        from convscope.tui.course.snapshots import capture_snapshot

        self._workspace.editor.validate_pending_edits()
        snapshot = capture_snapshot(self._switcher)
        panel = self._navigator.panel
        default_path = self._last_deck_path or Path("deck.toml")
        if isinstance(panel, DeckPanel) and not (
            self._last_deck_path or course.is_preset_lesson(panel.lesson)
        ):
            default_path = panel.lesson.path

        def prompt_for_text(name: str) -> Dialog:
            path = get_toml_path(parse_typed_path(name)) or expand_path(
                f"{parse_typed_path(name)}.toml"
            )
            text_help = _("It is shown below the view. Leave it empty for none.")
            return Prompt(
                _("The step's text"),
                partial(self._append_step, path, snapshot),
                help_text=text_help,
            )

        path_help = _(
            "The scene, view and cursor become its last step. A new file starts a new deck."
        )
        return Prompt(_("Add to the deck"), prompt_for_text, str(default_path), path_help)

    def _append_step(self, path: Path, snapshot: Snapshot, text: str) -> None:
        from convscope.engine.classroom.deck_file import append_step
        from convscope.tui.classroom.deck_panel import DeckPanel

        name = self._workspace.document.name
        panel = self._navigator.panel
        is_preset = name in get_registry().scenes and open_scene(name).is_equal_to(snapshot.scene)
        step_number = append_step(path, snapshot, text.strip(), name if is_preset else None)
        if isinstance(panel, DeckPanel) and path.resolve() == panel.lesson.path.resolve():
            panel.lesson = self._navigator.register_lesson(course.open_lesson(str(path.resolve())))
            panel.step_index = min(panel.step_index, step_number - 1)
        self._last_deck_path = path
        self._workspace.notices.show_message(
            _("It is step {number} of {path}.").format(number=step_number, path=path)
        )

    @handles(Command.WRITE_SUBMISSION)
    def action_write_submission(self) -> Dialog:
        from convscope.engine.classroom.submission import make_file_name, write_submission
        from convscope.tui.classroom.submission_builder import PATH_HINT, build_submission

        panel = self._get_lesson_panel()
        if panel is None:
            raise ConvscopeError(_("Open the lesson first, with `convscope learn FILE`."))

        def prompt_for_path(name: str) -> Dialog:
            messages: list[str] = []
            submission = build_submission(panel.store, panel.lesson, name, messages.append)
            if not submission.has_work:
                messages.append(_(PATH_HINT))
            default_name = make_file_name(submission, panel.lesson)
            messages.append(_("Enter a file name, or the directory that your lecturer collects."))
            return Prompt(
                _("Save the submission as"),
                partial(submit, submission),
                default_name,
                " ".join(messages),
            )

        def submit(submission: Submission, text: str) -> Dialog | None:
            path = parse_typed_path(text)
            path = path / make_file_name(submission, panel.lesson) if path.is_dir() else path
            if os.path.lexists(path):
                return confirm_overwrite(path, partial(write, submission))
            write(submission, path)
            return None

        def write(submission: Submission, path: Path) -> None:
            write_submission(submission, path)
            self._workspace.notices.show_message(
                _("Saved {path}. Give it to your lecturer.").format(path=path.absolute())
            )

        return Prompt(
            _("Your name"), prompt_for_path, help_text=_("As it appears on the class list.")
        )
