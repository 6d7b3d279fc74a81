"""Editing of the grid under the cursor, in any view."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convscope.engine import array_edits
from convscope.engine.core.arrays import Array, ElementIndex, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact, parse_number
from convscope.engine.files.inputs import to_channels_first
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import ConfirmDialog, Dialog, Prompt
from convscope.tui.dialogs.matrix_prompt import MatrixPrompt
from convscope.tui.rendering.scales import get_value_range
from convscope.tui.views.shared.actions import handles
from convscope.tui.views.shared.cursor import EditableGrid

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View


class GridEditor:
    def __init__(self, view: View) -> None:
        self._view = view
        self.typed_text = ""  # the number being typed into the cursor's element
        self.is_pen_down = False
        self._pen_value: float | None = None  # the last number typed, other than zero
        self._edits_all_channels = True
        self._is_stroke_started = False

    @property
    def channel_scope_label(self) -> str | None:
        """The channels that the grid menu edits; None if there is only one."""
        if len(self._view.get_editable_grid().grids) == 1:
            return None
        return _("all") if self._edits_all_channels else _("this one")

    def _write_value(
        self, value: float, index: tuple[object, ...] | None = None, amend: bool = False
    ) -> bool:
        grid = self._view.get_editable_grid()
        grids = grid.grids.copy()
        grids[index or grid.element_index] = value  # type: ignore[index]
        grids.flags.writeable = False
        return self._view.editor.apply_edit(grid.write(grids), amend)

    def set_number(self, text: str) -> None:
        value = parse_number(text)
        self._write_value(value)
        self._pen_value = value or self._pen_value

    def _get_pen_value(self, grid: EditableGrid) -> float:
        return self._pen_value or (max(get_value_range(grid.grids).high, 1) if grid.is_input else 1)

    @handles(Command.PROMPT_VALUE)
    def action_prompt_value(self) -> Dialog:
        help_text = _("Such as -2, 0.5 or 1/9. On a grid, you can also just start typing.")
        return Prompt(
            _("New value"),
            self.set_number,
            format_exact(self._view.get_editable_grid().value),
            help_text,
        )

    @handles(Command.INCREMENT_VALUE)
    def action_increment_value(self, direction: int) -> None:
        grid = self._view.get_editable_grid()
        value_range = get_value_range(grid.grids)
        step = 1 if value_range.is_integral or value_range.peak > 10 else 0.1
        self._write_value(array_edits.add_decimal(grid.value, direction * step))

    @handles(Command.TOGGLE_VALUE)
    def action_toggle_value(self) -> None:
        grid = self._view.get_editable_grid()
        self._write_value(0 if grid.value else self._get_pen_value(grid))

    def clear_element(self) -> None:
        self._write_value(0)

    def toggle_pen(self) -> None:
        if self.is_pen_down:
            self.is_pen_down = False
            return
        grid = self._view.get_editable_grid()
        self._pen_value = self._get_pen_value(grid)
        self.draw_line(grid.element_index)
        self.is_pen_down = True
        self._view.notices.show_message(
            _("The pen is down: moving draws {value}, the last number typed.").format(
                value=format_exact(self._pen_value)
            )
        )

    def draw_line(
        self, start: ElementIndex, is_erasing: bool = False, is_continuation: bool = False
    ) -> None:
        """Write the pen value from `start` to the cursor. A drag is one undo step."""
        grid = self._view.get_editable_grid()
        rows, columns = array_edits.rasterize_line(start[1:], grid.element_index[1:])
        value = 0 if is_erasing else self._get_pen_value(grid)
        amend = is_continuation and self._is_stroke_started
        self._is_stroke_started = (
            self._write_value(value, (grid.element_index[0], rows, columns), amend) or amend
        )

    def _transform(
        self, transform: Callable[[Array], Array], force_all_channels: bool = False
    ) -> None:
        grid = self._view.get_editable_grid()
        if self._edits_all_channels or force_all_channels:
            grids = transform(grid.grids)
        else:
            channel = grid.element_index[0]
            grids = array_edits.paste_block(
                grid.grids, transform(grid.grids[[channel]]), (channel, 0, 0)
            )
        grids = np.ascontiguousarray(grids)
        grids.flags.writeable = False  # the scene does not copy a read-only array
        self._view.apply_scene(grid.write(grids))

    @handles(Command.TOGGLE_ALL_CHANNELS)
    def action_toggle_all_channels(self) -> None:
        self._edits_all_channels = not self._edits_all_channels

    @handles(Command.FILL_GRID)
    def action_fill_grid(self) -> Dialog:
        def fill(text: str) -> None:
            self._transform(partial(np.full_like, fill_value=parse_number(text)))

        help_text = _("Such as -2, 0.5 or 1/9.")
        return Prompt(
            _("Fill the grid with"),
            fill,
            format_exact(self._view.get_editable_grid().value),
            help_text,
        )

    @handles(Command.CLEAR_GRID)
    def action_clear_grid(self) -> None:
        self._transform(np.zeros_like)

    @handles(Command.RANDOMIZE_GRID)
    def action_randomize_grid(self) -> None:
        is_signed = not self._view.get_editable_grid().is_input
        self._transform(
            lambda grids: array_edits.randomize_values(grids, is_signed, np.random.default_rng())
        )

    @handles(Command.INVERT_GRID)
    def action_invert_grid(self) -> None:
        self._transform(
            partial(
                array_edits.invert_values, is_signed=not self._view.get_editable_grid().is_input
            )
        )

    @handles(Command.SHIFT_GRID)
    def action_shift_grid(self, row_offset: int, column_offset: int) -> None:
        self._transform(
            partial(array_edits.shift_array, row_shift=row_offset, column_shift=column_offset)
        )

    @handles(Command.FLIP_GRID)
    def action_flip_grid(self, axis: int) -> None:
        self._transform(partial(np.flip, axis=axis))

    @handles(Command.ROTATE_GRID)
    def action_rotate_grid(self) -> None:
        height, width = self._view.get_editable_grid().grids.shape[1:]
        self._transform(array_edits.rotate_clockwise, force_all_channels=height != width)

    @handles(Command.PROMPT_BLOCK)
    def action_prompt_block(self) -> Dialog:
        self._view.get_editable_grid()
        help_text = _("Rows such as 1 0 -1 / 2 0 -2, or lists such as [[1, 0], [0, 1]].")
        return Prompt(
            _("Paste at the cursor"),
            self.paste,
            "",
            help_text,
            line_break=" / ",
            submits_paste=True,
        )

    @handles(Command.PROMPT_MATRIX)
    def action_prompt_matrix(self) -> Dialog:
        def replace_grid(text: str) -> None:
            grid = self._view.get_editable_grid()
            block = self._parse_block(text, grid)
            if len(block) == 1 and block.shape[1:] == grid.grids.shape[1:]:
                self._transform(lambda grids: np.broadcast_to(block, grids.shape))
            else:
                self._view.apply_scene(grid.write(block))

        self._view.get_editable_grid()
        return MatrixPrompt(_("Replace the grid with a matrix of any size"), replace_grid)

    def _parse_block(self, text: str, grid: EditableGrid) -> Array:
        """Return the array in `text` as C x H x W, with its axes arranged for `grid`."""
        from convscope.engine.files.grid_text import parse_grid

        show_message = self._view.notices.show_message
        block = to_channels_first(parse_grid(text, show_message), show_message, grid.grids.shape)
        if block.size > np.prod(block.shape[-3:]):
            message = _("The array has shape {shape}. Enter one filter or image at a time.")
            raise ConvscopeError(message.format(shape=format_shape(block.shape)))
        return block.reshape((1, *block.shape)[-3:])

    def paste(self, text: str) -> Dialog | None:
        """Paste the array in `text` at the cursor, or replace the grid if it does not fit there.
        For a smaller array at the origin, return a dialog that offers to replace the grid.
        """
        grid = self._view.get_editable_grid()
        block = self._parse_block(text, grid)
        origin = grid.element_index if len(block) == 1 else (0, *grid.element_index[1:])
        available_shape = np.subtract(grid.grids.shape, origin)
        if (block.shape <= available_shape).all():
            return self._paste_at(grid, block, origin)
        if len(block) == 1 and block.shape[1:] == grid.grids.shape[1:]:
            return self._paste_at(grid, block, (origin[0], 0, 0))
        shape = _format_shape(block)
        try:
            self._view.apply_scene(grid.write(block))
        except ConvscopeError as error:
            message = _(
                "The {shape} block does not fit at the cursor, nor can it replace the grid."
            )
            raise ConvscopeError(f"{message.format(shape=shape)} {error}") from None
        message = _("The {shape} block does not fit at the cursor, so it replaced the grid.")
        self._view.notices.show_message(message.format(shape=shape))
        return None

    def _paste_at(self, grid: EditableGrid, block: Array, origin: ElementIndex) -> Dialog | None:
        """Paste a C x H x W `block` that fits at `origin`; report partial coverage."""
        replacement = None
        is_smaller = block.shape[1:] != grid.grids.shape[1:]
        if is_smaller and block.size > 1 and origin[1:] == (0, 0):
            with suppress(ConvscopeError):  # the network rejects that grid size
                replacement = grid.write(block)
        self._view.apply_scene(grid.write(array_edits.paste_block(grid.grids, block, origin)))
        if block.size in (1, grid.grids.size):
            return None
        shapes = {"block": _format_shape(block), "grid": _format_shape(grid.grids)}
        message = _(
            "The {block} block covers only part of the {grid} grid. The rest keeps its old values."
        ).format(**shapes)
        self._view.notices.show_message(message)
        if replacement is None:
            return None
        question = _("Replace the whole grid, so that it becomes {block}?").format(**shapes)
        return ConfirmDialog(
            _("Pasted"), f"{message} {question}", partial(self._view.apply_scene, replacement)
        )


def _format_shape(grids: Array) -> str:
    """Format the shape of a C x H x W array, without C if it is 1."""
    return format_shape(grids.shape[1:] if len(grids) == 1 else grids.shape)
