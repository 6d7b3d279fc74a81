"""Drive the app without a terminal: send input events and read the canvas."""

import re
import time
from functools import partial
from pathlib import Path

import numpy as np

from convscope.engine.files.autosave_file import Document
from convscope.engine.loading.request import SceneRequest
from convscope.presets.course import open_lesson
from convscope.tui.app.controller import Controller
from convscope.tui.app.scheduler import FRAME_TIMEOUT
from convscope.tui.classroom.deck_panel import DeckPanel
from convscope.tui.classroom.follow_panel import FollowPanel
from convscope.tui.course.script import find_action
from convscope.tui.dialogs import Picker
from convscope.tui.dialogs.progress import ProgressDialog
from convscope.tui.rendering.canvas import MouseEvent, decode_cells
from convscope.tui.rendering.style import BACKGROUND_MASK, FOREGROUND_SHIFT, UNDERLINE
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.preferences import Preferences
from convscope.tui.state.workspace import Workspace, load_document

OPEN_WORKSPACES = []  # closed after each test


class AppDriver:
    """The app's controller with an in-memory canvas. Input methods redraw and return `self`."""

    def __init__(self, scene="lecture", size=(80, 24), autosave=True, view="", **preferences):
        is_name = scene is None or isinstance(scene, str)
        document = (
            load_document(SceneRequest(scene or "lecture"), print)
            if is_name
            else Document(scene, "test")
        )
        self.workspace = Workspace(
            get_default_autosaves() if autosave else None, document, is_lesson_scene=scene is None
        )
        self.controller = Controller(self.workspace, Preferences(**preferences))
        if view:
            self.controller.switcher.reset(view)
        self.size = size
        self.set_frame_timeout(FRAME_TIMEOUT, waits_for_tasks=True)
        if autosave:
            OPEN_WORKSPACES.append(self.workspace)
        self.draw()

    @classmethod
    def start_lesson(cls, lesson=None, step=None, **options):
        """Start as `convscope learn` does. `step` is 1-based."""
        app = cls(None, **options)
        app.controller.run_handler(
            lambda: app.controller.navigator.start_lesson(
                None if lesson is None else open_lesson(str(lesson)), step and step - 1
            )
        )
        return app.draw()

    @classmethod
    def start_practice(cls, seed=3, topic=None, **options):
        app = cls(None, **options)
        app.controller.run_handler(lambda: app.controller.navigator.start_practice(seed, topic))
        return app.draw()

    @classmethod
    def start_presentation(cls, deck="lecture", share=None, **options):
        app = cls(None, **options)
        app.controller.navigator.start_presentation(open_lesson(str(deck)), DeckPanel)
        if share:
            app.controller.start_sharing(Path(share).absolute())
        return app.draw()

    @classmethod
    def start_follower(cls, share, **options):
        app = cls(None, **options)
        create_panel = partial(FollowPanel, app.controller.switcher, app.workspace, Path(share))
        app.controller.navigator.open_panel(create_panel)
        return app.draw()

    def sync_with(self, lecturer):
        """Flush the share file of `lecturer`, and poll it once."""
        lecturer.draw().controller.share_publisher.writer.flush()
        self.controller.tick()
        return self.draw()

    @staticmethod
    def close_all():
        while OPEN_WORKSPACES:
            OPEN_WORKSPACES.pop().close()

    def set_frame_timeout(self, seconds, waits_for_tasks=False):
        """With `waits_for_tasks`, `draw` also runs the tasks that miss a frame's deadline."""
        self.workspace.editor.timeout = seconds
        self._waits_for_tasks = waits_for_tasks
        return self

    @property
    def _has_pending_task(self):
        """Whether a frame, a preview or an action continues in the background."""
        controller = self.controller
        if controller.scheduler.is_busy:
            return True
        if isinstance(controller.dialog, ProgressDialog):
            return True
        if controller.dialog:
            return isinstance(controller.dialog, Picker) and controller.tick_interval == 0
        return bool(controller.switcher.view.action_runner.task)

    def draw(self):
        self.canvas = self.controller.draw(*self.size)
        while self._waits_for_tasks and self._has_pending_task:
            if self.controller.tick():
                self.canvas = self.controller.draw(*self.size)
        return self

    def press(self, keys):
        """Send space-separated `keys`. `do:NAME` runs the action NAME through the palette."""
        for key in keys.split():
            if key.startswith("do:"):
                self.controller.handle_key(":")
                self.controller.handle_paste(
                    find_action(key[3:], self.controller.switcher.view.title).title
                )
            self.controller.handle_key("enter" if key.startswith("do:") else key)
            self.draw()
        return self

    def type(self, text):
        """Type `text` in one burst, with no frame between its keys, and press Enter."""
        for key in text:
            self.controller.handle_key("space" if key == " " else key)
        return self.draw().press("enter")

    def paste(self, text):
        self.controller.handle_paste(text)
        return self.draw()

    def send_pointer(self, x, y, **pointer_options):
        self.controller.handle_pointer(MouseEvent(x, y, **pointer_options))
        return self.draw()

    def find_text(self, text):
        """Return the (column, row) of the first occurrence of `text`."""
        return next((line.index(text), y) for y, line in enumerate(self.lines) if text in line)

    def run_until_idle(self):
        """Tick until no playback, training or background task remains."""
        for _ in range(100_000):
            if (
                self.controller.tick_interval is None
                and self.draw().controller.tick_interval is None
            ):
                return self
            if self.controller.dialog:
                time.sleep(0.005)
            self.controller.tick()
        raise AssertionError("The app is still busy after 100,000 ticks.")

    @property
    def scene(self):
        return self.workspace.editor.scene

    @property
    def lines(self):
        return self.canvas.to_lines()

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def marked_lines(self):
        """The screen, with the cursor's color spelled as `>3<` and outlines as `[3]`."""
        palette = self.canvas.palette
        chars = self.canvas.chars.copy()
        styles = self.canvas.styles
        is_outline = np.isin(chars, [ord("▌"), ord("▐")]) & (
            styles >> FOREGROUND_SHIFT == palette.linked & BACKGROUND_MASK
        )
        is_closing = is_outline.cumsum(axis=1) % 2 == 0
        chars[is_outline] = np.where(is_closing[is_outline], ord("]"), ord("["))
        is_cursor = (styles & ~UNDERLINE == palette.cursor) & palette.has_color
        edges = np.argwhere(np.diff(is_cursor, axis=1, prepend=False, append=False))
        for (y, start), (_y, stop) in zip(edges[0::2], edges[1::2], strict=True):
            if (chars[y, start:stop] != ord(" ")).any():
                chars[y, start if chars[y, start] == ord(" ") else start - 1] = ord(">")
                chars[y, stop - 1 if chars[y, stop - 1] == ord(" ") else stop] = ord("<")
        return [decode_cells(row) for row in chars]

    @property
    def marked_text(self):
        return "\n".join(self.marked_lines)

    @property
    def normalized_text(self):
        """The screen text, with each run of whitespace and vertical borders replaced by a space."""
        return re.sub(r"[\s│]+", " ", self.text)

    def read_grid(self, title, row_count, width):
        """Return `row_count` marked lines of `width` columns below `title`, spaces collapsed."""
        x, y = self.find_text(title)
        return [
            " ".join(line[x : x + width].split())
            for line in self.marked_lines[y + 1 : y + 1 + row_count]
        ]

    def get_styled_words(self, predicate):
        """Return the words on the screen whose style satisfies `predicate`."""
        rows = zip(self.canvas.chars.tolist(), self.canvas.styles.tolist(), strict=True)
        return " ".join(
            "".join(chr(c) if predicate(s) else " " for c, s in zip(*row, strict=True))
            for row in rows
        ).split()
