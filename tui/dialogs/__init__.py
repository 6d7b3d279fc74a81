"""Modal dialogs, drawn on the same canvas as the view beneath them."""

from convscope.tui.dialogs.base import ConfirmDialog, Dialog
from convscope.tui.dialogs.picker import Picker, PickerItem
from convscope.tui.dialogs.prompt import Prompt

__all__ = ["ConfirmDialog", "Dialog", "Picker", "PickerItem", "Prompt"]
