"""Status messages, which stay in the status line until the next key press."""

from collections.abc import Callable
from typing import NamedTuple

from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import get_out_of_memory_message
from convscope.engine.core.i18n import _


class Notice(NamedTuple):
    text: str
    is_error: bool = False


class Notices:
    def __init__(self) -> None:
        self.current: Notice | None = None
        self.on_background_notice: Callable[[], object] = lambda: None

    def show_message(self, text: str) -> None:
        """Show `text`, appended to the current message if there is one."""
        previous = self.current
        self.current = (
            previous._replace(text=f"{previous.text} {text}") if previous else Notice(text)
        )

    def show_error(self, error: object) -> None:
        """Replace the current message with `error`, an exception or a string."""
        if isinstance(error, CancelledError | MemoryError):
            error = (
                _("Cancelled.")
                if isinstance(error, CancelledError)
                else get_out_of_memory_message()
            )
        self.current = Notice(
            " ".join([str(error), *getattr(error, "__notes__", ())]), is_error=True
        )

    def clear(self) -> None:
        self.current = None
