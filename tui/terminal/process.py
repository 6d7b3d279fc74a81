"""Process-wide setup that must precede the app's start."""

import gc
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Run no collection within this context. Imports create many objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves all objects to the oldest generation without traversing them.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def configure_textual() -> None:
    """Set the environment variables that Textual reads on import. Call it before that."""
    # The kitty keyboard protocol stops input methods from working in iTerm2.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # Colors are already quantized for the terminal, and Textual must not quantize them again.
    os.environ["TEXTUAL_COLOR_SYSTEM"] = "truecolor"
    # Pixel-level mouse coordinates are not needed on a character grid.
    os.environ["TEXTUAL_SMOOTH_SCROLL"] = "0"


@contextmanager
def handle_hangup(callback: Callable[[], object]) -> Iterator[None]:
    """Within this context, a terminal hangup calls `callback` and exits the process.

    A hangup kills a Textual app without running `finally` blocks, and under nohup SIGHUP never
    arrives. So a thread polls the terminal, since the main thread may be blocked writing to it.
    """
    if sys.platform == "win32":
        yield
        return
    read_fd, write_fd = os.pipe()
    stop_event = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_args: os.write(write_fd, b"!"))

    def wait_for_hangup() -> None:
        poller = select.poll()
        poller.register(read_fd, select.POLLIN)
        if sys.platform != "darwin":  # on macOS, poll does not support terminals
            poller.register(sys.stdin.fileno(), select.POLLHUP)
        poller.poll()
        if stop_event.is_set():
            return
        try:
            callback()
        finally:
            os._exit(128 + signal.SIGHUP)

    threading.Thread(target=wait_for_hangup, name="hang-up", daemon=True).start()
    try:
        yield
    finally:  # the calling program may continue after the app exits
        stop_event.set()
        os.write(write_fd, b"!")
