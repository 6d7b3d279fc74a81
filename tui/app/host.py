"""The Textual app, which forwards input to the controller and displays the rendered canvas."""

import asyncio
import math
import signal
import sys
import time
import unicodedata
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.tasks import Task
from convscope.engine.ops.buffers import raise_mmap_threshold
from convscope.tui.app.chrome import draw_progress
from convscope.tui.app.controller import Controller
from convscope.tui.app.pixel_sender import PixelSender
from convscope.tui.app.preload import preload_resources
from convscope.tui.app.scheduler import FRAME_TIMEOUT
from convscope.tui.rendering import ansi, style
from convscope.tui.rendering.canvas import Canvas, MouseEvent
from convscope.tui.terminal.capabilities import CELL_SIZE_QUERY, TerminalCapabilities
from convscope.tui.terminal.connection import TerminalConnection, TerminalReply
from convscope.tui.terminal.progress_timer import ProgressTimer

_CAPABILITY_TIMEOUT = 0.6  # seconds
_POLL_INTERVAL = 0.005  # seconds between polls of a backlogged connection
_MAX_PAINT_DELAY = 0.1  # seconds, under continuous input
_PRELOAD_DELAY = 0.1  # seconds without a frame, after which preloading runs
_SCROLL_KEYS = {events.MouseScrollUp: "up", events.MouseScrollDown: "down"}


def _to_rich_color(color: int) -> Color | None:
    if color >= style.TRUE_COLOR:
        return Color.from_rgb(*style.split_rgb(color))
    return Color.from_ansi(color - 1) if color else None


@lru_cache(maxsize=4096)
def _to_rich_style(packed_style: int) -> Style:
    return Style(
        color=_to_rich_color(style.get_foreground(packed_style)),
        bgcolor=_to_rich_color(packed_style & style.BACKGROUND_MASK),
        bold=bool(packed_style & style.BOLD),
        dim=bool(packed_style & style.DIM),
        underline=bool(packed_style & style.UNDERLINE),
        reverse=bool(packed_style & style.REVERSE),
    )


def _get_key_name(event: events.Key) -> str:
    """Return a printable character, or a key name such as `enter`."""
    if event.character is None or "alt+" in event.key:
        return event.key
    if unicodedata.category(event.character) == "Zs":  # an input method's space is full-width
        return "space"
    return event.character if event.is_printable else event.key


class CanvasWidget(Widget):
    """Displays a canvas through Textual's Line API on each full repaint."""

    DEFAULT_CSS = "CanvasWidget { width: 100%; height: 100% }"

    def __init__(
        self, draw: Callable[[int, int], Canvas], on_repaint: Callable[[], object]
    ) -> None:
        super().__init__()
        self._draw = draw
        self._on_repaint = on_repaint
        self.canvas: Canvas | None = None
        self._next_row = 0  # the row at which a partially sent frame resumes

    def update_canvas(self, canvas: Canvas, max_bytes: float = math.inf) -> str:
        """Return the escape codes that update the terminal to `canvas`, up to about `max_bytes`."""
        previous_canvas = self.canvas
        escape_codes = ansi.encode_diff(previous_canvas, canvas) if previous_canvas else ""
        if previous_canvas and (byte_count := len(escape_codes.encode())) > max_bytes:
            escape_codes, canvas, self._next_row = ansi.encode_partial_diff(
                previous_canvas, canvas, max_bytes / byte_count, self._next_row
            )
        self.canvas = canvas
        return escape_codes

    def render_lines(self, crop: Region) -> list[Strip]:
        # The base method caches lines, and its NO_COLOR filter makes positive and negative values
        # the same gray.
        if self.canvas is None or (self.canvas.width, self.canvas.height) != self.size:
            self.canvas = self._draw(*self.size)
        self._on_repaint()
        return [self.render_line(y).crop(*crop.column_span) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        if self.canvas is None or y >= self.canvas.height:
            return Strip.blank(self.size.width, Style())
        segments = [
            Segment(text, _to_rich_style(packed_style))
            for text, packed_style in ansi.iter_style_runs(self.canvas, y)
        ]
        return Strip(segments, self.canvas.width)


class ConvscopeApp(App[None]):
    """Handles input immediately and in order.

    Painting waits until the input queue is empty, so frames may be dropped but keys never are.
    """

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, controller: Controller) -> None:
        super().__init__(ansi_color=True)
        raise_mmap_threshold()
        self.controller = controller
        controller.copy_to_clipboard = self._copy_text
        controller.workspace.editor.timeout = FRAME_TIMEOUT
        self.fatal_error: Exception | None = None
        self.display_widget = CanvasWidget(self._draw_for_repaint, self._restart_pixels)
        self._connection = TerminalConnection(self)
        self._progress_timer = ProgressTimer(self, self._show_progress)
        self._paint_handle: asyncio.Handle | None = None
        self._tick_handle: asyncio.Handle | None = None
        self._preload_handle: asyncio.Handle | None = None
        self._preload_task = Task(preload_resources())
        self._last_paint_time = 0.0
        self._start_time = time.monotonic()
        self._capabilities = TerminalCapabilities()
        self._pixel_sender = PixelSender(
            self._connection, lambda: self.message_queue_size or self._paint_handle
        )

    def get_driver_class(self) -> type[Driver]:
        if sys.platform == "win32":
            return super().get_driver_class()
        from convscope.tui.terminal import driver

        return driver.EventLoopDriver

    def compose(self) -> ComposeResult:
        yield self.display_widget

    def on_mount(self) -> None:
        loop = asyncio.get_running_loop()

        def request_paint_threadsafe() -> None:
            with suppress(RuntimeError):  # the app may have closed
                loop.call_soon_threadsafe(self._request_paint)

        self.controller.workspace.notices.on_background_notice = request_paint_threadsafe
        if not self.is_headless:
            loop.set_exception_handler(self._on_loop_error)
            with suppress(NotImplementedError):
                loop.add_signal_handler(signal.SIGTERM, self.exit)
        self.app_resume_signal.subscribe(self, lambda _app: self.display_widget.refresh())
        self._preload_handle = loop.call_later(_PRELOAD_DELAY, self._preload_next)

    def _preload_next(self) -> None:
        """Run one step of preloading if the app is idle, and schedule the next."""
        is_idle = (
            self.display_widget.canvas is not None
            and not (self.message_queue_size or self._paint_handle)
            and time.monotonic() - self._last_paint_time >= _PRELOAD_DELAY
        )
        if is_idle:
            self._preload_task.run_step()
        if not self._preload_task.is_done:
            self._preload_handle = asyncio.get_running_loop().call_later(
                0 if is_idle else _PRELOAD_DELAY, self._preload_next
            )

    def _on_loop_error(self, _loop: object, context: dict[str, Any]) -> None:
        """Abort on an error in a callback. asyncio would print it over the UI and continue."""
        if isinstance(error := context.get("exception"), Exception):
            self._abort(error)

    def on_unmount(self) -> None:
        self._pixel_sender.stop()
        for handle in (self._paint_handle, self._tick_handle, self._preload_handle):
            if handle:
                handle.cancel()

    async def on_event(self, event: events.Event) -> None:
        controller = self.controller
        if isinstance(event, events.Key):
            if event.key == "ctrl+z":
                self._pixel_sender.stop()
                # A stopped process can be killed, and must not hold the autosave lock.
                controller.workspace.autosaver.writer.flush()
                self.action_suspend_process()
            elif event.key == "ctrl+l":
                self.display_widget.refresh()
            else:
                self._run_handler(partial(controller.handle_key, _get_key_name(event)))
        elif isinstance(event, events.Paste):
            self._run_handler(partial(controller.handle_paste, event.text))
        elif isinstance(event, events.MouseEvent):
            self._handle_mouse(event)
        elif isinstance(event, TerminalReply):
            self._handle_terminal_reply(event.text)
        elif isinstance(event, events.CursorPosition):
            self._connection.record_reply()
        elif not isinstance(event, events.AppFocus | events.AppBlur):  # they repaint everything
            # the font size may have changed
            if isinstance(event, events.Resize) and self._capabilities.cell_size:
                self._connection.send(CELL_SIZE_QUERY)
            await super().on_event(event)

    def _copy_text(self, text: str) -> None:
        from convscope.tui.terminal.clipboard import copy_to_clipboard

        copy_to_clipboard(text, self._connection.send)

    def _handle_terminal_reply(self, reply: str) -> None:
        previous_capabilities = replace(self._capabilities)
        self._capabilities.parse_reply(reply)
        if self._capabilities != previous_capabilities and self._capabilities.has_replied:
            self.controller.preferences.apply_terminal_capabilities(
                self._capabilities.has_true_color, self._capabilities.is_light
            )
            self._restart_pixels()
            self._request_paint()

    def _restart_pixels(self) -> None:
        if (canvas := self.display_widget.canvas) and not self.controller.is_finished:
            self._pixel_sender.restart(canvas, self.controller.preferences, self._capabilities)

    def _send_frame(self, canvas: Canvas, max_bytes: float = math.inf) -> None:
        display = self.display_widget
        previous_canvas = display.canvas
        escape_codes = display.update_canvas(canvas, max_bytes)
        if previous_canvas and display.canvas:
            escape_codes = (
                self._pixel_sender.handle_frame(previous_canvas, display.canvas) + escape_codes
            )
        self._connection.send(escape_codes)

    def _handle_mouse(self, event: events.MouseEvent) -> None:
        if type(event) in _SCROLL_KEYS:
            self._run_handler(partial(self.controller.handle_scroll, _SCROLL_KEYS[type(event)]))
        elif event.button in (1, 3) and isinstance(event, events.MouseDown | events.MouseMove):
            is_dragging = isinstance(event, events.MouseMove)
            pointer = MouseEvent(
                event.screen_x, event.screen_y, is_dragging, is_right_button=event.button == 3
            )
            self._run_handler(partial(self.controller.handle_pointer, pointer))

    def _run_handler(self, handler: Callable[[], object], is_cancellable: bool = True) -> None:
        if self.controller.is_finished or self.fatal_error:
            return
        try:
            with self._progress_timer.monitor_progress() if is_cancellable else nullcontext():
                if handler() is False:  # no redraw is needed
                    return
        except CancelledError as cancelled:
            self.controller.workspace.notices.show_error(cancelled)
        except Exception as error:
            self._abort(error)
        self._request_paint()

    def _draw(self, width: int, height: int) -> Canvas:
        try:
            with self._progress_timer.monitor_progress():
                return self.controller.draw(width, height)
        except Exception as error:
            self._abort(error)
            return Canvas.create_blank(width, height, self.controller.preferences.palette)

    def _draw_for_repaint(self, width: int, height: int) -> Canvas:
        """Draw for a Textual repaint. A view may start a task in its first update."""
        asyncio.get_running_loop().call_soon(self._schedule_tick)
        canvas = self._draw(width, height)
        self.controller.workspace.autosaver.writer.start_timer()  # `run_app` stopped it
        self._last_paint_time = time.monotonic()
        return canvas

    def _show_progress(self, fraction: float, seconds: float) -> None:
        current_canvas = self.display_widget.canvas
        if (
            current_canvas
            and (current_canvas.width, current_canvas.height) == self.size
            and not self._connection.is_congested
        ):
            canvas = current_canvas.copy()
            draw_progress(canvas, fraction, seconds)
            canvas.clear_split_wide_characters()
            self._send_frame(canvas)

    def _abort(self, error: Exception) -> None:
        """Exit cleanly. The launcher then saves the document and writes a crash report."""
        self.fatal_error = self.fatal_error or error
        self.exit()

    def _request_paint(self) -> None:
        if self._paint_handle is None:
            self._paint_handle = asyncio.get_running_loop().call_soon(self._paint)

    def _paint(self) -> None:
        loop = asyncio.get_running_loop()
        is_finished = self.controller.is_finished
        has_pending_input = (
            self.message_queue_size and time.monotonic() - self._last_paint_time < _MAX_PAINT_DELAY
        )
        if is_finished:
            self._pixel_sender.stop()
            self._connection.restore_screen()
        # A terminal reply that arrives after exit would be typed into the user's shell.
        is_early = (
            time.monotonic() < self._start_time + _CAPABILITY_TIMEOUT and not self.is_headless
        )
        is_awaiting_reply = self._connection.is_awaiting_reply or (
            is_early and not self._capabilities.has_replied
        )
        should_wait = (
            is_awaiting_reply
            if is_finished
            else (has_pending_input or self._connection.is_congested)
        )
        if should_wait:
            self._paint_handle = loop.call_later(
                0 if has_pending_input else _POLL_INTERVAL, self._paint
            )
            return
        self._paint_handle = None
        if is_finished or self.fatal_error:
            self.exit()
            return
        if current_canvas := self.display_widget.canvas:
            canvas = self._draw(current_canvas.width, current_canvas.height)
            self._send_frame(canvas, self._connection.byte_budget)
            # the frame was only partially sent
            if self.display_widget.canvas is not canvas:
                self._request_paint()
        self._last_paint_time = time.monotonic()
        self._schedule_tick()

    def _schedule_tick(self) -> None:
        interval = (
            None
            if self.fatal_error or self.controller.is_finished
            else self.controller.tick_interval
        )
        if interval == 0 and self._tick_handle:  # it may have a long animation delay
            self._tick_handle.cancel()
            self._tick_handle = None
        if interval is not None and self._tick_handle is None:
            self._tick_handle = asyncio.get_running_loop().call_later(interval, self._tick)

    def _tick(self) -> None:
        self._tick_handle = None
        if self.controller.tick_interval is not None:
            # Pending input and painting take priority over background work.
            if not self.message_queue_size and (
                self._paint_handle is None or self._connection.is_congested
            ):
                self._run_handler(self.controller.tick, is_cancellable=False)
            self._schedule_tick()
