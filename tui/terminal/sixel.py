"""The sixel graphics protocol, which draws pixels into the terminal's cells.

The encoder is implemented here because the maintained ones need a C library that pip cannot
install.
"""

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.style import unpack_rgb

_MAX_COLORS = 128
_MAX_WIDTH = 960  # pixels; xterm clips an image at 1,000
_BYTES_PER_PIXEL = 1.2  # an estimate for photos
_MAX_PIXELS = 50_000  # per chunk, so that encoding does not delay key input


class SixelProtocol:
    exit_sequence = ""  # clearing the screen is enough
    is_erased_by_text = True

    def __init__(self, color_count: int) -> None:
        self._color_count = min(color_count, _MAX_COLORS)

    def erase(self, cells: Array, is_displayed: Array) -> str:
        """Clear the mask `cells` in `is_displayed`. No escape sequence is needed."""
        is_displayed &= ~cells  # the characters just sent have erased the pixels
        return ""

    def draw(
        self, frame: Array, is_covered: Array, is_stale: Array, cell_size: Pair, byte_budget: float
    ) -> tuple[str, tuple[slice, slice]]:
        """Encode a rectangle from the first stale cell. Return the sequence and its cell slices.

        `frame` holds the screen's 0xRRGGBB pixels, and both masks are (rows, columns).
        """
        max_cells = max(
            int(min(byte_budget / _BYTES_PER_PIXEL, _MAX_PIXELS)) // (cell_size[0] * cell_size[1]),
            8,
        )
        top, left = map(int, np.argwhere(is_stale)[0])
        # Extend right to this bitmap's last stale cell, then down while rows have stale cells.
        run = is_covered[top, left : left + min(max_cells, _MAX_WIDTH // cell_size[0])]
        run = run[: len(run) if run.all() else run.argmin()]
        width = int(np.flatnonzero(is_stale[top, left : left + len(run)])[-1]) + 1
        columns = slice(left, left + width)
        candidate_area = slice(top, top + max_cells // width), columns
        is_row_included = np.asarray(
            is_covered[candidate_area].all(axis=1) & is_stale[candidate_area].any(axis=1)
        )
        rows = slice(
            top,
            top
            + (len(is_row_included) if is_row_included.all() else int(is_row_included.argmin())),
        )
        pixels = frame[
            rows.start * cell_size[1] : rows.stop * cell_size[1],
            left * cell_size[0] : columns.stop * cell_size[0],
        ]
        return f"\x1b[{top + 1};{left + 1}H{encode_sixel(pixels, self._color_count)}", (
            rows,
            columns,
        )


def encode_sixel(pixels: Array, color_count: int) -> str:
    """Return the sixel sequence for 0xRRGGBB `pixels` (H, W), quantized to `color_count` colors.

    A band is six pixel rows. It is drawn in one run-length encoded pass per color.
    """
    from PIL import Image

    height, width = pixels.shape
    image = Image.fromarray(unpack_rgb(pixels)).quantize(color_count, Image.Quantize.MAXCOVERAGE)
    indices = np.asarray(image).astype(np.intp)
    color_table = np.rint(np.reshape(image.getpalette() or [], (-1, 3)) / 2.55).astype(int).tolist()
    color_definitions = [
        f"#{n};2;{color_table[n][0]};{color_table[n][1]};{color_table[n][2]}"
        for n in np.unique(indices).tolist()
    ]
    passes, pass_indices = np.unique(
        np.arange(height)[:, None] // 6 * 256 + indices, return_inverse=True
    )
    sixel_bits = np.zeros((len(passes), width), np.uint8)
    for row in range(6):
        sixel_bits[pass_indices[row::6], np.arange(width)] |= 1 << row
    is_start = np.ones(sixel_bits.shape, bool)
    is_start[:, 1:] = sixel_bits[:, 1:] != sixel_bits[:, :-1]
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=sixel_bits.size)
    run_bits = sixel_bits.ravel()[starts]
    lengths[((starts + lengths) % width == 0) & (run_bits == 0)] = 0  # a pass ends at its last dot
    unique_runs, run_indices = np.unique(lengths * 64 + run_bits, return_inverse=True)
    tokens = np.array(
        [_encode_run(*divmod(run_key, 64)) for run_key in unique_runs.tolist()], object
    )[run_indices]
    bands, pass_colors = np.divmod(passes, 256)
    separators = np.where(np.diff(bands, prepend=0) > 0, "-", "$").tolist()
    pass_prefixes = [
        f"{separator}#{color}"
        for separator, color in zip(separators, pass_colors.tolist(), strict=True)
    ]
    tokens[starts % width == 0] = np.array(pass_prefixes, object) + tokens[starts % width == 0]
    return f'\x1bP0;1;0q"1;1;{width};{height}{"".join(color_definitions)}{"".join(tokens)}\x1b\\'


def _encode_run(length: int, sixel_bits: int) -> str:
    return chr(63 + sixel_bits) * length if length < 4 else f"!{length}{chr(63 + sixel_bits)}"
