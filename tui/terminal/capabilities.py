"""Detect terminal capabilities with queries, which work over SSH unlike environment variables.

Nothing blocks on the replies. They are filtered out of the input when they arrive.
"""

import os
import re
from dataclasses import dataclass

from convscope.engine.core.arrays import Pair

CELL_SIZE_QUERY = "\x1b[16t"
_BACKGROUND_QUERY = "\x1b]11;?\x1b\\"
_KITTY_QUERY = "\x1b_Gi=31,s=1,v=1,a=q,t=d,f=24;AAAA\x1b\\"
_TRUE_COLOR_QUERY = "\x1b[48;2;1;2;3m\x1bP$qm\x1b\\\x1b[m"  # set a color, then read it back
_SIXEL_COLORS_QUERY = "\x1b[?1;1;0S"
_DEVICE_ATTRIBUTES_QUERY = "\x1b[c"  # every terminal replies to this, so it is sent last

_STRING_TERMINATOR = r"(?:\x07|\x1b\\|\x9c)"
_REPLY = re.compile(
    rf"\x1b(?:\[\?[\d;]*[cS]|\[[468];\d+;\d+t"
    rf"|(?:\]\d+;|_G|P[01>!][$+|])[ -~]{{0,500}}{_STRING_TERMINATOR})"
)
_PARTIAL_REPLY = re.compile(
    r"\x1b(?:\[\?[\d;]*|\[[468];[\d;]*|(?:\]\d|_G|P[01>!])[ -~]{0,500}\x1b?)\Z"
)
_AMBIGUOUS_PREFIX = re.compile(r"\x1b(?:[\]_P]|\[[468]?)?\Z")


def is_multiplexed() -> bool:
    """Return whether the app runs in tmux or screen.

    These redraw from characters only, and misread some queries as a window title.
    """
    session = os.environ.get("TMUX") or os.environ.get("STY")
    return bool(session) or os.environ.get("TERM", "").startswith(("screen", "tmux"))


def build_capability_queries() -> str:
    """Return the query sequences for this terminal type.

    They start at the top left, so the first frame covers any that the terminal prints as text.
    """
    if os.environ.get("TERM", "").startswith(("linux", "dumb", "vt1", "vt2")):
        return ""
    skips_graphics = is_multiplexed() or os.environ.get("NO_COLOR")
    graphics_queries = (
        "" if skips_graphics else _KITTY_QUERY + _TRUE_COLOR_QUERY + _SIXEL_COLORS_QUERY
    )
    return f"\x1b[H{graphics_queries}{CELL_SIZE_QUERY}{_BACKGROUND_QUERY}{_DEVICE_ATTRIBUTES_QUERY}"


@dataclass
class TerminalCapabilities:
    """The capabilities that the terminal has reported so far."""

    has_replied: bool = False
    has_kitty: bool = False
    has_sixel: bool = False
    sixel_color_count: int = 256
    has_true_color: bool = False
    is_light: bool | None = None
    cell_size: Pair | None = None  # a character's width and height in pixels

    def parse_reply(self, reply: str) -> None:
        """Update the fields from one complete `reply`. An unknown reply is ignored."""
        numbers = [int(digits) for digits in re.findall(r"\d{1,9}", reply)]
        if reply.startswith("\x1b[?") and reply.endswith("c"):
            self.has_replied = True
            self.has_sixel = 4 in numbers[1:] and not is_multiplexed()
        elif reply.startswith("\x1b[?1;0;") and len(numbers) == 3:
            self.sixel_color_count = max(numbers[2], 2)
        elif reply.startswith("\x1b[6;") and all(2 <= length <= 200 for length in numbers[1:]):
            self.cell_size = numbers[2], numbers[1]
        elif reply.startswith("\x1b_Gi=31;OK"):
            self.has_kitty = True
        elif reply.startswith("\x1bP1$r") and re.search(r"48[:;]2[:;\d]*[:;]1[:;]2[:;]3", reply):
            self.has_true_color = True
        elif match := re.match(r"(?i)\x1b\]11;rgba?:([\da-f]+)/([\da-f]+)/([\da-f]+)", reply):
            red, green, blue = (int(part, 16) / (16 ** len(part) - 1) for part in match.groups())
            self.is_light = 0.3 * red + 0.59 * green + 0.11 * blue > 0.5


class ReplyFilter:
    """Separates terminal replies from key input, however the stream is chunked."""

    def __init__(self) -> None:
        self.pending_text = ""  # a possible prefix of a reply
        self._flushed_text = ""

    def feed(self, text: str) -> tuple[str, list[str]]:
        """Consume `text`, and return (key input, complete replies)."""
        text = self.pending_text + text
        with_flushed = self._flushed_text + text
        # the prefix was flushed by a timeout
        if _REPLY.match(with_flushed) or _PARTIAL_REPLY.match(with_flushed):
            text = with_flushed
        replies = _REPLY.findall(text)
        text = _REPLY.sub("", text)
        self._flushed_text = ""
        partial_match = _PARTIAL_REPLY.search(text) or _AMBIGUOUS_PREFIX.search(text)
        self.pending_text = partial_match[0] if partial_match else ""
        return text.removesuffix(self.pending_text), replies

    @property
    def has_partial_reply(self) -> bool:
        """Whether the pending text is certainly part of a reply, and not a key."""
        return bool(_PARTIAL_REPLY.match(self.pending_text))

    def flush(self) -> bool:
        """Clear the pending text after a timeout. Return whether it was the Escape key."""
        self._flushed_text = "" if self.has_partial_reply else self.pending_text
        self.pending_text = ""
        return self._flushed_text == "\x1b"
