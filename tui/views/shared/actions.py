"""Registration of the methods that handle the commands of the key table."""

from collections.abc import Callable
from typing import NamedTuple

from convscope.engine.core.registry import MethodRegistry
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog


class OpenView(NamedTuple):
    """The result of an action that requests a switch to the view named `title`."""

    title: str


type ActionResult = Dialog | OpenView | None

ACTIONS = MethodRegistry[Command, ActionResult]()


def handles[Method: Callable[..., ActionResult]](command: Command) -> Callable[[Method], Method]:
    """Register a method for `command`. It reports bad input by raising ConvscopeError."""
    return lambda method: ACTIONS.add(command, method)
