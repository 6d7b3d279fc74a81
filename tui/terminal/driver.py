"""A subclass of Textual's Linux and macOS driver that reads input on the event loop."""

import asyncio
import codecs
import fcntl
import os
import re
import selectors
import signal
import struct
import termios
from collections.abc import Iterable
from functools import cached_property

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from convscope.engine.core.arrays import Pair
from convscope.tui.terminal.capabilities import ReplyFilter, build_capability_queries
from convscope.tui.terminal.connection import TerminalReply

_PARTIAL_REPLY_TIMEOUT = 5.0  # seconds to wait for the rest of a reply
_ALT_MODIFIER = re.compile(r"(?<=\x1b\[\d;)[34789](?=[A-H~]$)")
_PUTTY_ALT_SEQUENCES = {
    "\x1b\x1b[C": "\x1b[1;5C",
    "\x1b\x1b[D": "\x1b[1;5D",
    "\x1b\x1b[3~": "\x1b[3;5~",
}


class _KeyParser(XTermParser):
    """Parses Alt+arrow as Ctrl+arrow.

    Textual parses it as Escape followed by the arrow, which would close a prompt and lose its text.
    """

    def feed(self, data: str) -> Iterable[Message]:
        for putty_sequence, ctrl_sequence in _PUTTY_ALT_SEQUENCES.items():
            data = data.replace(putty_sequence, ctrl_sequence)
        return super().feed(data)

    def _sequence_to_key_events(self, sequence: str, alt: bool = False) -> Iterable[events.Key]:
        return super()._sequence_to_key_events(_ALT_MODIFIER.sub("5", sequence), alt)


class EventLoopDriver(LinuxDriver):
    """Reads input on the event loop instead of Textual's input thread.

    That thread crashes on invalid UTF-8 (GBK text, a legacy mouse report), busy-loops after a
    hangup, and polls ten times per second. It also delivers a burst of keys one at a time, which
    would cause one repaint per key.
    """

    _escape_timer: asyncio.TimerHandle | None = None
    _input_buffer = b""
    _is_screen_restored = False
    exit_sequence = ""  # sent just before the screen is restored

    def run_input_thread(self) -> None:
        self._parser = _KeyParser()
        self._reply_filter = ReplyFilter()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._loop.call_soon_threadsafe(self._loop.add_reader, self.fileno, self._process_input)

    @cached_property
    def _input_selector(self) -> selectors.BaseSelector:
        selector = selectors.DefaultSelector()
        selector.register(self.fileno, selectors.EVENT_READ)
        return selector

    def _fill_input_buffer(self) -> bool:
        """Buffer the available input. Return False if the terminal has been closed."""
        try:
            if self._input_selector.select(timeout=0):
                data = os.read(self.fileno, 1 << 16)
                self._input_buffer += data
                return bool(data)
        except OSError:
            return False
        return True

    def _process_input(self) -> None:
        if not self._fill_input_buffer():
            self._loop.remove_reader(self.fileno)
            signal.raise_signal(signal.SIGHUP)
        data = self._input_buffer
        self._input_buffer = b""
        if text := self._decoder.decode(data):
            keys, replies = self._reply_filter.feed(text)
            for reply in replies:
                self.send_message(TerminalReply(reply))
            for message in self._parser.feed(keys) if keys else ():
                self.process_message(message)
            if self._escape_timer:
                self._escape_timer.cancel()
            delay = (
                _PARTIAL_REPLY_TIMEOUT
                if self._reply_filter.has_partial_reply
                else constants.ESCAPE_DELAY * 1.1
            )
            self._escape_timer = self._loop.call_later(delay, self._handle_escape_timeout)

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        # Textual's handler locks the output queue, so it must not interrupt a write to that queue.
        self._loop.add_signal_handler(signal.SIGTSTP, self._sigtstp_application)
        self.write(build_capability_queries())
        self.flush()

    def read_cell_size(self) -> Pair | None:
        """Return a cell's (width, height) in pixels from the pty, or None.

        SSH forwards this size.
        """
        window_size = fcntl.ioctl(self.fileno, termios.TIOCGWINSZ, bytes(8))
        rows, columns, width, height = struct.unpack("HHHH", window_size)
        cell_size = width // max(columns, 1), height // max(rows, 1)
        return cell_size if min(cell_size) >= 2 and max(cell_size) <= 200 else None

    def poll_cancel_key(self) -> bool:
        """Return whether Escape or Ctrl-C has arrived while the event loop is blocked.

        Other keys stay buffered. ESC counts as the Escape key if no byte has followed it since the
        previous call.
        """
        previous_input = self._input_buffer
        self._fill_input_buffer()
        if self._input_buffer != previous_input:
            self._loop.call_soon(self._process_input)
        elif previous_input.endswith(b"\x1b"):
            self._input_buffer = previous_input[:-1]
            return True
        return b"\x03" in self._input_buffer

    def _handle_escape_timeout(self) -> None:
        """Emit the Escape key for an ESC byte that no other byte has followed."""
        for message in self._parser.tick():
            self.process_message(message)
        if self._reply_filter.flush():
            self.process_message(events.Key("escape", "\x1b"))

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)

    def leave_screen(self) -> None:
        """Leave the alternate screen. May precede shutdown, which can block on a slow link."""
        if not self._is_screen_restored:
            # Clear first: GNU screen has no alternate screen by default, so the shell would write
            # over the last frame.
            self.write(f"{self.exit_sequence}\x1b[m\x1b[H\x1b[J\x1b[?1049l")
            self.flush()
        self._is_screen_restored = True

    def stop_application_mode(self) -> None:
        self.leave_screen()
        self._is_screen_restored = False  # the app may resume after a suspend
        super().stop_application_mode()

    def disable_input(self) -> None:
        self._loop.remove_reader(self.fileno)
        super().disable_input()
