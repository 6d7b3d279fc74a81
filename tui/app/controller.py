"""The UI as a state machine that takes input events and renders a canvas.

It does not depend on Textual or on a terminal; `host.py` connects it to them.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii
from convscope.tui.app import chrome
from convscope.tui.app.diff_actions import DiffActions
from convscope.tui.app.examples import ExampleActions
from convscope.tui.app.file_actions import FileActions
from convscope.tui.app.preference_actions import PreferenceActions
from convscope.tui.app.scheduler import FrameScheduler
from convscope.tui.app.start_options import StartOptions
from convscope.tui.bindings import keymaps as key_table
from convscope.tui.bindings.actions import (
    Action,
    Keymap,
    expand_menus,
    find_action_by_key,
    iter_actions,
)
from convscope.tui.bindings.commands import Command
from convscope.tui.bindings.keymaps import VIEW_NAMES
from convscope.tui.classroom.actions import ClassroomActions
from convscope.tui.course.navigator import CourseNavigator
from convscope.tui.dialogs import Dialog, Picker, PickerItem, Prompt
from convscope.tui.dialogs.base import KeyHints, as_next_dialog, draw_key_hints
from convscope.tui.dialogs.help import HelpDialog
from convscope.tui.dialogs.progress import ProgressDialog
from convscope.tui.rendering.canvas import Canvas, ClickRegion, MouseEvent
from convscope.tui.state.notices import Notice
from convscope.tui.state.preferences import Preferences
from convscope.tui.state.workspace import Workspace, format_document_title
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.frame import Frame
from convscope.tui.views.shared.view import MenuPanel
from convscope.tui.views.switcher import Handlers, ViewSwitcher

if TYPE_CHECKING:
    from convscope.tui.classroom.share_publisher import SharePublisher

MIN_SCREEN_SIZE = (40, 12)
_MIN_VIEW_HEIGHT = 8  # for a view above a lesson panel
_MAX_TYPED_LENGTH = 40
_RESUME_LECTURE_KEYS = ("R", "pagedown", "pageup")


class Controller:
    def __init__(self, workspace: Workspace, preferences: Preferences) -> None:
        self.workspace = workspace
        self.preferences = preferences
        self.switcher = ViewSwitcher(workspace.editor, workspace.notices)
        self.file_actions = FileActions(workspace, self._reset_views)
        self.navigator = CourseNavigator(self.switcher, workspace, self.file_actions.confirm_leave)
        self._classroom = ClassroomActions(self.switcher, workspace, self.navigator)
        self._examples = ExampleActions(self.switcher, workspace, self.file_actions)
        self.diff_actions = DiffActions(self.switcher, self.file_actions)
        self.switcher.is_action_hidden = self._is_action_hidden
        self.start_options = StartOptions(self.switcher)
        self.preference_actions = PreferenceActions(preferences, workspace.notices)
        self.share_publisher: SharePublisher | None = None
        self.scheduler = FrameScheduler(workspace.editor)
        self._is_cancel_offered = False
        self.dialog: Dialog | None = None
        self.is_finished = False
        self.copy_to_clipboard: Callable[[str], object] = lambda text: None  # set by the host
        self._prompt_histories: dict[str, list[str]] = defaultdict(list)  # by the prompt's title
        self._click_regions: list[ClickRegion] = []
        self._pressed_region: ClickRegion | None = None

    def start_sharing(self, path: Path) -> None:
        from convscope.tui.classroom.share_publisher import SharePublisher

        self.share_publisher = SharePublisher(path, self.switcher, self.workspace, self.navigator)

    def flush_and_stop_sharing(self) -> None:
        """Flush pending writes and end the shared session. Safe to call from any thread."""
        self.workspace.autosaver.writer.flush()
        if self.share_publisher:
            self.share_publisher.close()

    def _reset_views(self) -> None:
        self.start_options.is_enabled = False
        self.navigator.close_panel()
        is_code_visible = self.switcher.code_panel is not None
        self.switcher.reset()
        self.switcher.show_code(is_code_visible)

    def _is_action_hidden(self, action: Action) -> bool:
        """Return whether menus omit `action`. Its keys and the palette still run it."""
        panel = self.navigator.panel
        is_hidden_by_lesson = panel is not None and panel.is_menu_entry_hidden(action.title)
        return is_hidden_by_lesson or not self._classroom.is_offered(action.command)

    @property
    def _app_keymaps(self) -> tuple[Keymap, ...]:
        """The keymaps that do not belong to the view."""
        is_in_course = self.navigator.panel is not None
        return (key_table.COURSE if is_in_course else key_table.EXAMPLES, key_table.GENERAL)

    @property
    def handlers(self) -> Handlers:
        return [
            self.navigator.panel,
            self.navigator,
            self._classroom,
            self._examples,
            self.file_actions,
            self.diff_actions,
            self.preference_actions,
            self,
        ]

    @property
    def _is_view_hidden(self) -> bool:
        """Whether a practice problem hides the view, which would reveal the answer."""
        return self.navigator.panel is not None and self.navigator.panel.is_covering_view

    @property
    def _has_cancellable_input(self) -> bool:
        """Whether a dialog or a menu is open, or a number or an answer is being typed."""
        panel = self.navigator.panel
        is_answering = panel and panel.is_asking and panel.answer_text
        return bool(
            self.dialog or self.switcher.menu or self.switcher.view.typed_text or is_answering
        )

    # Input

    def run_handler(self, handler: Callable[[], object]) -> None:
        """Call an input `handler`, and show the dialog it returns or the error it raises."""
        self.workspace.notices.clear()
        try:
            self.dialog = as_next_dialog(handler())
        except (ConvscopeError, MemoryError) as error:
            self.dialog = None
            self.workspace.notices.show_error(error)
        if isinstance(self.dialog, Prompt):
            self.dialog.history = self._prompt_histories[self.dialog.title]
        self.navigator.update_panel()

    def handle_key(self, key: str) -> None:
        """Handle `key`, a printable character or a key name such as `enter`."""
        self._clear_click_regions()
        if key == "ctrl+c" and self._has_cancellable_input:
            self.handle_key("escape")
        elif key == "ctrl+c":
            self.run_handler(self.action_quit)
        elif key == "escape" and self._is_cancel_offered and not self.workspace.editor.is_validated:
            self.workspace.editor.revert_pending_edit(CancelledError())
        elif dialog := self.dialog:
            self.run_handler(partial(dialog.handle_key, key))
            self._handle_deferred_input(dialog)
        else:
            # Input methods send full-width characters; normalize them to ASCII.
            self.run_handler(partial(self._dispatch_key, normalize_to_ascii(key)))

    def _dispatch_key(self, key: str) -> object:
        panel = self.navigator.panel
        switcher = self.switcher
        if (
            panel
            and not (switcher.menu or switcher.view.typed_text)
            and (panel_result := panel.handle_key(key))
        ):
            return panel_result
        if (
            not (panel or switcher.menu)
            and self.navigator.resume_factory
            and key in _RESUME_LECTURE_KEYS
        ):
            return self.navigator.open_panel(self.navigator.resume_factory)
        if self._is_view_hidden and not find_action_by_key(self._app_keymaps, key):
            return None
        return switcher.handle_key(
            key, lambda key: find_action_by_key(self._get_active_keymaps(), key), self.handlers
        )

    def handle_paste(self, text: str) -> None:
        self._clear_click_regions()
        view = self.switcher.view
        if self.dialog:
            self.run_handler(partial(self.dialog.handle_paste, text))
        elif (panel := self.navigator.panel) and panel.is_asking and "\n" not in text.strip():
            self.run_handler(partial(panel.handle_paste, text))
        elif not self._is_view_hidden:
            view.grid_editor.typed_text = ""
            self.run_handler(partial(view.grid_editor.paste, text))

    def handle_pointer(self, pointer: MouseEvent) -> None:
        """Handle a mouse press or drag. A drag goes to the region where it started."""
        if not pointer.is_drag:
            self._pressed_region = next(
                (
                    candidate
                    for candidate in reversed(self._click_regions)
                    if candidate.contains(pointer)
                ),
                None,
            )
        if (region := self._pressed_region) and not (pointer.is_drag and self.dialog):
            if self.switcher.view.typed_text:
                self.run_handler(partial(self._dispatch_key, "enter"))
            if region.y:  # below the header
                self.switcher.commit_cursor()
            local_pointer = pointer._replace(x=pointer.x - region.x, y=pointer.y - region.y)
            self.run_handler(partial(region.handler, local_pointer))

    def handle_scroll(self, key: str) -> None:
        """Handle the mouse wheel as the arrow `key`, unless that would edit something."""
        view = self.switcher.view
        if self.dialog or not (
            self.switcher.menu or view.typed_text or view.grid_editor.is_pen_down
        ):
            self.handle_key(key)

    def _clear_click_regions(self) -> None:
        """The last frame's click regions may be stale after any input."""
        self._click_regions = []
        self._pressed_region = None

    @property
    def tick_interval(self) -> float | None:
        """Seconds until the next `tick`, or None if there is no background work."""
        if self.scheduler.is_busy:
            return 0
        return (self.dialog or self.navigator.panel or self.switcher.view).tick_interval

    def tick(self) -> bool:
        """Advance background work by one step. Return whether a redraw is needed."""
        if self.scheduler.is_busy:
            needs_redraw = self.scheduler.tick()
            if self.share_publisher and not self.scheduler.is_busy:
                self.share_publisher.publish_if_changed()
            return needs_redraw
        if self.dialog:
            self._tick_dialog(self.dialog)
            return True
        try:
            has_changed = (self.navigator.panel or self.switcher.view).tick()
        except ConvscopeError as error:
            self.switcher.view.cancel()
            self.workspace.notices.show_error(error)
            has_changed = True
        if has_changed:
            self.navigator.update_panel()
        return has_changed

    def _tick_dialog(self, dialog: Dialog) -> None:
        notice = self.workspace.notices.current
        self.run_handler(dialog.tick)
        self.workspace.notices.current = self.workspace.notices.current or notice
        self._handle_deferred_input(dialog)

    def _handle_deferred_input(self, dialog: Dialog) -> None:
        """If `dialog` is a progress dialog that has closed, handle the input that it kept."""
        if isinstance(dialog, ProgressDialog) and self.dialog is not dialog:
            for text, is_paste in dialog.deferred_inputs:
                (self.handle_paste if is_paste else self.handle_key)(text)

    # Actions

    @handles(Command.EXPORT)
    def action_export(self) -> Dialog:
        view = self.switcher.view
        cursor = self.switcher.cursor
        view.end_interaction()
        return self.file_actions.prompt_export(
            view, cursor.pane.layer_index, cursor.element_indices[cursor.pane.layer_index]
        )

    @handles(Command.EXPORT_CODE)
    def action_export_code(self) -> Dialog:
        return self.file_actions.prompt_export(self.switcher.view, 0, (0, 0, 0), ".py")

    @handles(Command.COPY_CODE)
    def action_copy_code(self) -> None:
        from convscope.tui.views.shared.code_panel import format_code

        self.copy_to_clipboard(format_code(self.workspace.editor.scene))
        self.workspace.notices.show_message(
            _("Sent the code to the terminal's clipboard (OSC 52). S exports it with weights.")
        )

    def _get_active_keymaps(self) -> list[Keymap]:
        *course_keymaps, general_keymap = self._app_keymaps
        view_keymaps = () if self._is_view_hidden else self.switcher.view.keymaps
        return [*view_keymaps, *course_keymaps, general_keymap]

    @handles(Command.SHOW_HELP)
    def action_show_help(self) -> Dialog:
        first_keymap, *other_keymaps = self._get_active_keymaps()
        if self._is_view_hidden:
            return HelpDialog("", first_keymap, other_keymaps)
        view = self.switcher.view
        return HelpDialog(_(view.description), view.help_keymap, other_keymaps)

    @handles(Command.OPEN_PALETTE)
    def action_open_palette(self) -> Dialog:
        """List the view's actions first, and the cursor's movements last."""
        keymaps = expand_menus(self._get_active_keymaps())
        keymaps.sort(key=lambda keymap: keymap is key_table.NAVIGATION)
        items = [
            PickerItem(
                choice.title,
                partial(self.switcher.run_action, choice, self.handlers),
                _(choice.keymap.title),
                choice.keys if choice.variant.keys else "",
                search_name=f"{choice.action.title} {choice.variant.name.replace('-', ' ')}",
            )
            for choice in iter_actions(keymaps)
        ]
        return Picker(_("Commands"), items)

    @handles(Command.QUIT)
    def action_quit(self) -> Dialog | None:
        def finish() -> None:
            self.is_finished = True

        return self.file_actions.confirm_quit(finish)

    # Output

    def draw(self, width: int, height: int) -> Canvas:
        """Render the whole screen to a new canvas of `width` x `height` cells."""
        self.scheduler.validate_scene()
        canvas = Canvas.create_blank(width, height, self.preferences.palette)
        if width < MIN_SCREEN_SIZE[0] or height < MIN_SCREEN_SIZE[1]:
            canvas.draw_paragraph(0, _("The window is too small. 80x24 is best. q quits."))
            self._clear_click_regions()
            return canvas
        panel = self.navigator.panel
        margin = 2 if width > 100 else 1
        tab_index = None if self._is_view_hidden else self.switcher.tab_index
        canvas.metadata.hidden_parts = (
            panel.hidden_parts if panel else self.start_options.get_hidden_parts(height)
        )
        tabs = VIEW_NAMES if canvas.is_part_visible("tabs") else ()
        chrome.draw_header(
            canvas.get_region(0, 0, height=1),
            tabs,
            tab_index,
            self._format_title(),
            self.switcher.switch_tab,
        )
        content = canvas.get_region(margin, 1, width - 2 * margin + 1, height - 2)
        if panel:
            content = content.get_region(0, 0, height=content.height - panel.draw_panel(content))
        else:
            options_height = self.start_options.draw(content, self._dispatch_key)
            content = content.get_region(0, 0, height=content.height - options_height)
        try:
            self._draw_view(content, self.scheduler.begin_frame())
            self.scheduler.end_frame()
        except CancelledError:
            content.fill(canvas.palette.text)
            content.draw_paragraph(
                1, _("Drawing was cancelled. u undoes, and v goes to another view.")
            )
        has_status = canvas.is_part_visible("status")
        canvas.metadata.hidden_parts = ()
        if self.dialog:
            canvas.metadata.click_regions.clear()
            with suppress(CancelledError):  # a preview may run the network
                self.dialog.draw(canvas.get_region(0, 1, height=height - 2))
        hints = self._get_hints(has_status)  # a dialog's hints depend on its layout
        draw_key_hints(canvas.get_region(margin, height - 1), hints, required_count=2)
        wait_seconds = self.scheduler.wait_seconds
        has_modal_input = self.dialog or self.switcher.menu or self.switcher.view.typed_text
        self._is_cancel_offered = bool(
            wait_seconds and not has_modal_input and not self.workspace.editor.is_validated
        )
        if self._is_cancel_offered:
            chrome.draw_progress(canvas, self.scheduler.progress, wait_seconds)
        canvas.clear_split_wide_characters()
        self._click_regions = canvas.metadata.click_regions
        if panel:
            panel.on_frame_drawn()
        if self.share_publisher:
            self.share_publisher.publish_if_changed()
        return canvas

    def _format_title(self) -> str:
        """Return the header's right side. A lesson, a slide or a problem has its own heading."""
        document = self.workspace.document
        parts = [self.share_publisher.label] if self.share_publisher else []
        if self.workspace.autosaver.writer.is_failing:
            parts.append(_("(no autosave)"))
        if document.file or not self.navigator.panel:
            title = format_document_title(document.name, document.file)
            parts.append(f"{title} *" if document.unsaved else title)
        if diff := self.switcher.cursor.diff:  # first, since a narrow header cuts off the rest
            parts[-1:-1] = [f"B: {diff.name_b}  A:"]
        return " ".join(parts)

    def _draw_view(self, canvas: Canvas, frame: Frame) -> None:
        """Update and render the view, with its status line below it."""
        switcher = self.switcher
        view = switcher.view
        panel = self.navigator.panel
        has_status = canvas.is_part_visible("status")
        sample_text = switcher.data.describe_input() if has_status and view.title != "Data" else ""
        top = int(bool(sample_text))
        canvas.get_region(0, 0, canvas.width - 1, top).draw_line(0, sample_text, canvas.palette.key)
        body = canvas.get_region(0, top, height=canvas.height - has_status - top)
        status = ""
        menu = None
        try:
            menu = chrome.build_menu_panel(switcher, canvas.width)
        except ConvscopeError:  # the menu's target is no longer under the cursor
            switcher.menu = None
        view_area = body if self._is_view_hidden else self._draw_code_panel(body, menu)
        body = view_area or body
        try:
            if view_area is None:
                view.update(frame.fit_to(body))
                status = view.get_status()
                if menu:
                    menu.draw_over(body)
            elif panel and body.height < _MIN_VIEW_HEIGHT:
                resize_hint = _("Enlarge the window, or type : and fold")
                canvas.draw_paragraph(0, resize_hint, canvas.palette.muted)
                if menu:
                    menu.draw_over(body)
            elif panel and panel.is_covering_view:
                panel.draw_cover(body)
            else:
                view.update(frame.fit_to(body, menu.row_count if menu else None))
                view.render(body, menu)
                status = view.get_status()
        except ConvscopeError as error:
            body.fill(canvas.palette.text)
            body.get_region(0, 1, min(body.width - 1, 76)).draw_paragraph(
                0, str(error), canvas.palette.error
            )
            if menu:
                menu.draw_over(body)
        notice = self.workspace.notices.current
        if view.typed_text:
            notice = Notice(
                f"{re.split(' [=≈] ', status)[0]} = {view.typed_text[-_MAX_TYPED_LENGTH:]}_"
            )
        status = status if has_status else ""
        legend = view.mark_legend if status else []
        if self.scheduler.is_view_waiting:
            legend = [(_("computing..."), canvas.palette.key)]
        chrome.draw_status(canvas.get_region(0, 0, canvas.width - 1), notice, status, legend)

    def _draw_code_panel(self, body: Canvas, menu: MenuPanel | None) -> Canvas | None:
        """Draw the code panel if it is open. Return the region left for the view, if any is."""
        code_panel = self.switcher.code_panel
        if code_panel is None:
            return body
        view_area, code_area = code_panel.split_canvas(body, menu.row_count if menu else 0)
        cursor = self.switcher.cursor
        layer_index = cursor.pane.layer_index or cursor.layer_index
        code_panel.update(self.switcher.view.scene, layer_index, code_area.width, code_area.height)
        code_panel.render(code_area)
        return view_area

    def _get_hints(self, show_view_keys: bool) -> KeyHints:
        if self.dialog:
            return self.dialog.get_key_hints()
        panel = self.navigator.panel
        hints = self.switcher.get_hints()
        if self.switcher.menu or self.switcher.view.typed_text:
            return hints
        if panel is None and self.navigator.resume_factory:
            return [("R", _("resume the lecture")), *hints]
        if panel is None:
            if self.switcher.view.steps_through_samples:
                if self.switcher.view.title != "Data":
                    hints.insert(0, ("n p", _("sample")))
            elif self._examples.current_name and not self.start_options.is_visible:
                hints.insert(0 if self._examples.has_stepped else -2, ("n", _("next example")))
            return hints
        view_hints = [hint for hint in hints if not (panel.is_asking and hint[0] == "0-9")]
        return (
            panel.get_key_hints()
            + view_hints[0 if show_view_keys and not panel.is_covering_view else -2 :]
        )
