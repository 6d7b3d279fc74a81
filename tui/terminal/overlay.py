"""Track which bitmaps the terminal displays over the character grid, and send the stale ones."""

import time

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.style import COVERED_BY_BITMAP
from convscope.tui.terminal.kitty import KittyProtocol
from convscope.tui.terminal.sixel import SixelProtocol

_MAX_ENCODE_TIME = 0.005  # seconds per chunk


class BitmapOverlay:
    def __init__(
        self, protocol: KittyProtocol | SixelProtocol, cell_size: Pair, columns: int, rows: int
    ) -> None:
        self.protocol = protocol
        self.cell_size = cell_size
        self._is_displayed = np.zeros((rows, columns), bool)  # cells currently under a bitmap
        self._sent_pixels = np.zeros((rows * cell_size[1], columns * cell_size[0]), np.uint32)
        self._target_pixels = np.zeros_like(self._sent_pixels)
        self._is_stale = np.zeros_like(self._is_displayed)
        self._canvas: Canvas | None = None

    def erase_outdated(self, old: Canvas, new: Canvas, hide_changed: bool) -> str:
        """Return the sequence that erases bitmaps from cells that are now text.

        Call it after sending the characters of `new`. With `hide_changed`, changed bitmaps are
        erased too, because their replacements will be slow to arrive.
        """
        self._canvas = None
        is_outdated = new.styles & COVERED_BY_BITMAP == 0
        if hide_changed or self.protocol.is_erased_by_text:
            is_outdated |= (old.chars != new.chars) | (old.styles != new.styles)
        return self.protocol.erase(is_outdated, self._is_displayed)

    def encode_next_chunk(self, canvas: Canvas, byte_budget: float) -> str:
        """Return about `byte_budget` bytes of pending updates, or "" if there are none."""
        is_covered = canvas.styles & COVERED_BY_BITMAP > 0
        start_time = time.monotonic()
        sequence = ""
        if canvas is not self._canvas:
            self._canvas = canvas
            self._is_stale = is_covered & self._update_target_pixels(canvas)
        while self._is_stale.any() and (
            not sequence
            or (
                2 * len(sequence) < byte_budget and time.monotonic() < start_time + _MAX_ENCODE_TIME
            )
        ):
            chunk, cells = self.protocol.draw(
                self._target_pixels, is_covered, self._is_stale, self.cell_size, byte_budget
            )
            sequence += chunk
            self._is_displayed[cells] = is_covered[cells]
            self._is_stale[cells] = False
            self._sent_pixels[self._to_pixel_slices(cells)] = self._target_pixels[
                self._to_pixel_slices(cells)
            ]
        return sequence

    def _to_pixel_slices(self, cells: tuple[slice, slice]) -> tuple[slice, slice]:
        rows, columns = (
            slice(span.start * size, span.stop * size)
            for span, size in zip(cells, self.cell_size[::-1], strict=True)
        )
        return rows, columns

    def _update_target_pixels(self, canvas: Canvas) -> Array:
        """Render the canvas's bitmaps, and return a mask of the cells to resend."""
        is_stale = ~self._is_displayed
        for x, y, width, height, render, _min_cell_width in canvas.metadata.bitmaps:
            cells = slice(y, y + height), slice(x, x + width)
            target = self._target_pixels[self._to_pixel_slices(cells)]
            target[...] = render(*self.cell_size)[: len(target), : target.shape[1]]
            is_changed = (target != self._sent_pixels[self._to_pixel_slices(cells)]).reshape(
                height, self.cell_size[1], -1
            )
            is_changed = np.asarray(is_changed.any(axis=1)).reshape(height, width, -1)
            is_stale[cells] = ~self._is_displayed[cells] | is_changed.any(axis=2)
        return is_stale
