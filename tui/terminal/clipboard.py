"""Copies text to the clipboard of the user's terminal with OSC 52, which works over SSH."""

import base64
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress

_TMUX_TIMEOUT_SECONDS = 2


def copy_to_clipboard(text: str, send: Callable[[str], object]) -> None:
    """Ask the terminal to copy `text`. `send` writes escape codes to it. There is no reply."""
    data = text.encode()
    sequence = f"\x1b]52;c;{base64.b64encode(data).decode()}\a"
    send(sequence)
    if os.environ.get("TMUX"):
        # By default tmux ignores a program's OSC 52, but sends its own for this command.
        with suppress(OSError, subprocess.SubprocessError):
            command = ["tmux", "load-buffer", "-w", "-"]
            subprocess.run(
                command, input=data, capture_output=True, timeout=_TMUX_TIMEOUT_SECONDS, check=False
            )
    elif os.environ.get("TERM", "").startswith("tmux"):  # tmux runs on the SSH client
        send(f"\x1bPtmux;\x1b{sequence}\x1b\\")
