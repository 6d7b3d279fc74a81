"""Run a program on a pty, send it keys, and read its screen through a terminal emulator."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyte

KEYS = {
    "up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D",
    "home": "\x1b[H", "end": "\x1b[F", "pageup": "\x1b[5~", "pagedown": "\x1b[6~",
    "tab": "\t", "shift+tab": "\x1b[Z", "enter": "\r", "escape": "\x1b",
    "space": " ", "backspace": "\x7f", "delete": "\x1b[3~",
}  # fmt: skip


class OutputMeasurement(NamedTuple):
    """The seconds until the last output byte arrived, and the number of bytes."""

    seconds: float
    byte_count: int


def _acquire_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup


class Terminal:
    """A program on a pty, with a temporary HOME unless `env` sets one."""

    def __init__(
        self,
        command: Sequence[str],
        size: tuple[int, int] = (80, 24),
        env: Mapping[str, str] | None = None,
        ready: str | None = None,
        reports_cursor_position: bool = False,  # reply to ESC[6n queries
    ) -> None:
        self.screen = pyte.Screen(*size)
        self._reports_cursor_position = reports_cursor_position
        self._stream = pyte.ByteStream(self.screen)
        self.received = b""
        self._home = tempfile.TemporaryDirectory()
        self._fd, child_fd = pty.openpty()
        self.resize(*size)
        excluded_prefixes = ("XDG_", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "LC_", "LANG")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(excluded_prefixes)}
        defaults = {"TERM": "xterm-256color", "LANG": "C.UTF-8", "HOME": self._home.name}
        start_time = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=child_fd,
            stdout=child_fd,
            stderr=child_fd,
            env={**inherited, **defaults, **(env or {})},
            start_new_session=True,
            preexec_fn=_acquire_terminal,
        )
        os.close(child_fd)
        select.select([self._fd], [], [], 20)
        if ready:
            self.wait_for(ready)
        else:
            self.startup_output = self.wait_until_idle(0.7, start_time)

    def wait_for(self, text: str, timeout: float = 30) -> None:
        deadline = time.monotonic() + timeout
        while text not in self.text:
            assert time.monotonic() < deadline, f"{text!r} never appeared in:\n{self.text}"
            self.wait_until_idle(0.01, timeout=0.2)
        self.wait_until_idle(0.01, timeout=0.2)

    def type(self, *keys: str) -> None:
        """Send `keys` in one write, without waiting for output."""
        self.write("".join(KEYS.get(key, key) for key in keys).encode())

    def write(self, data: bytes) -> None:
        os.write(self._fd, data)

    def fileno(self) -> int:
        return self._fd

    def discard_output(self) -> None:
        """Drop pending output, so that the program does not block on a full pty."""
        while select.select([self._fd], [], [], 0)[0] and os.read(self._fd, 1 << 20):
            pass

    def wait_for_exit(self, timeout: float = 30) -> int:
        deadline = time.monotonic() + timeout
        while self.is_alive:
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
            if self._fd >= 0:
                self.wait_until_idle(0.01, timeout=0.2)
            else:
                time.sleep(0.02)
        if self._fd >= 0:
            self.wait_until_idle(0.01)
        return self.process.returncode

    def wait_until_idle(
        self, idle_timeout: float = 0.15, start_time: float | None = None, timeout: float = 10
    ) -> OutputMeasurement:
        """Read until no output arrives for `idle_timeout` seconds, or `timeout` passes.

        The first byte may take four times `idle_timeout`.
        """
        last_byte_time = start_time = start_time or time.perf_counter()
        data = bytearray()
        while (
            last_byte_time - start_time < timeout
            and select.select([self._fd], [], [], idle_timeout * (1 if data else 4))[0]
        ):
            try:
                chunk = os.read(self._fd, 1 << 20)
            except OSError:
                break
            if not chunk:
                break
            data += chunk
            if self._reports_cursor_position:
                unscanned = data[max(len(data) - len(chunk) - 3, 0) :]
                self.write(b"\x1b[1;1R" * unscanned.count(b"\x1b[6n"))
            last_byte_time = time.perf_counter()
        self._stream.feed(bytes(data))
        self.received += data
        return OutputMeasurement(last_byte_time - start_time, len(data))

    def send(self, data: bytes, idle_timeout: float = 0.15) -> OutputMeasurement:
        start_time = time.perf_counter()
        os.write(self._fd, data)
        return self.wait_until_idle(
            idle_timeout, start_time, timeout=10 * idle_timeout
        )  # an animation never pauses

    def press(self, key: str, idle_timeout: float = 0.15) -> OutputMeasurement:
        """Press a key named in KEYS or as ctrl+LETTER; anything else is typed."""
        if key.startswith("ctrl+"):
            return self.send(bytes([ord(key[-1]) & 31]), idle_timeout)
        return self.send(KEYS.get(key, key).encode(), idle_timeout)

    def resize(self, columns: int, rows: int) -> None:
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def hang_up(self) -> None:
        """Close the pty, as a dropped SSH connection does."""
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def text(self) -> str:
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(self.screen.columns)) for row in rows)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.hang_up()
        self._home.cleanup()


def save_screenshot(screen: pyte.Screen, path: str) -> None:
    """Render `screen` to an image file at `path`."""
    from PIL import Image, ImageColor, ImageDraw, ImageFont
    from wcwidth import wcswidth

    def resolve_color(name: str, default: str) -> str:
        name = name.removeprefix("bright").replace("brown", "gold")
        if name == "default":
            return default
        return name if name in ImageColor.colormap else f"#{name}"

    width, height = 10, 20
    regular_font = ImageFont.truetype("DejaVuSansMono.ttf", 16)
    bold_font = ImageFont.truetype("DejaVuSansMono-Bold.ttf", 16)
    cjk_font = regular_font
    with contextlib.suppress(OSError):
        cjk_font = ImageFont.truetype("NotoSansCJK-Regular.ttc", 17)
    image = Image.new("RGB", (screen.columns * width, screen.lines * height))
    image_draw = ImageDraw.Draw(image)
    for y in range(screen.lines):
        for x in range(screen.columns):
            cell = screen.buffer[y][x]
            if not cell.data:
                continue
            foreground, background = (
                resolve_color(cell.fg, "#d0d0d0"),
                resolve_color(cell.bg, "#000000"),
            )
            if cell.reverse:
                foreground, background = background, foreground
            span = max(1, wcswidth(cell.data))
            left, top = x * width, y * height
            right, middle, bottom = left + span * width - 1, top + height // 2, top + height - 1
            image_draw.rectangle((left, top, right, bottom), background)
            blocks = {"▀": (top, middle - 1), "▄": (middle, bottom), "█": (top, bottom)}
            if cell.data in blocks:
                image_draw.rectangle(
                    (left, blocks[cell.data][0], right, blocks[cell.data][1]), foreground
                )
            else:
                font = cjk_font if span == 2 else bold_font if cell.bold else regular_font
                image_draw.text((left, bottom - 4), cell.data, foreground, font, anchor="ls")
            if cell.underscore:
                image_draw.line((left, bottom - 1, right, bottom - 1), foreground)
    image.save(path)
