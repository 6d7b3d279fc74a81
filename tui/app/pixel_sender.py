"""Schedules Kitty and Sixel images: after a frame's text, and on a slow link only when idle."""

import asyncio
from collections.abc import Callable

from convscope.tui.rendering.canvas import Canvas
from convscope.tui.state.preferences import Preferences
from convscope.tui.terminal.capabilities import TerminalCapabilities
from convscope.tui.terminal.connection import TerminalConnection
from convscope.tui.terminal.kitty import KittyProtocol
from convscope.tui.terminal.overlay import BitmapOverlay
from convscope.tui.terminal.sixel import SixelProtocol

_IDLE_DELAY = 0.2  # seconds without a frame, on a slow link
_REPAINT_DELAY = 0.05
_POLL_INTERVAL = 0.005
_DEFAULT_CELL_SIZE = 10, 20


class PixelSender:
    def __init__(self, connection: TerminalConnection, is_busy: Callable[[], object]) -> None:
        self._connection = connection
        self._is_busy = is_busy
        self._overlay: BitmapOverlay | None = None
        self._timer: asyncio.Handle | None = None

    def restart(
        self, canvas: Canvas, preferences: Preferences, capabilities: TerminalCapabilities
    ) -> None:
        """Select a graphics protocol and resend, after a repaint or a capability change."""
        if self._overlay:
            self._connection.send(self._overlay.protocol.exit_sequence)
        self.stop()
        cell_size = capabilities.cell_size or self._connection.get_cell_size()
        pixel_mode = preferences.pixel_mode
        protocol: KittyProtocol | SixelProtocol
        if pixel_mode == "kitty" or (capabilities.has_kitty and preferences.can_detect_graphics):
            protocol = KittyProtocol()
        elif pixel_mode == "sixel" or (
            capabilities.has_sixel and cell_size and preferences.can_detect_graphics
        ):
            protocol = SixelProtocol(capabilities.sixel_color_count)
        else:
            return
        self._overlay = BitmapOverlay(
            protocol, cell_size or _DEFAULT_CELL_SIZE, canvas.width, canvas.height
        )
        self._connection.set_exit_sequence(protocol.exit_sequence)
        self._schedule_send(canvas, _REPAINT_DELAY)

    def stop(self) -> None:
        self._schedule_send(None, 0)
        self._overlay = None

    def handle_frame(self, old_canvas: Canvas, new_canvas: Canvas) -> str:
        """Schedule the images of `new_canvas`. Return the escape codes to send with its text."""
        if self._overlay is None:
            return ""
        self._schedule_send(new_canvas, _IDLE_DELAY if self._connection.is_slow else 0)
        return self._overlay.erase_outdated(old_canvas, new_canvas, self._connection.is_slow)

    def _schedule_send(self, canvas: Canvas | None, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        if canvas and canvas.metadata.bitmaps:
            self._timer = asyncio.get_running_loop().call_later(delay, self._send, canvas)

    def _send(self, canvas: Canvas) -> None:
        if self._is_busy() or self._connection.is_congested:
            self._schedule_send(canvas, _POLL_INTERVAL)
        elif self._overlay and (
            escape_codes := self._overlay.encode_next_chunk(canvas, self._connection.byte_budget)
        ):
            self._connection.send(escape_codes)
            self._schedule_send(canvas, 0)
