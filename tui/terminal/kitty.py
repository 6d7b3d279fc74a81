"""The kitty graphics protocol, whose images overlay the text until they are deleted.

The screen is divided into tiles, each a separate image, so that one can be replaced independently.
"""

import io
from base64 import b64encode

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.tui.rendering.style import unpack_rgb

_TILE_ROWS = 3
_TILE_COLUMNS = 6
_FIRST_IMAGE_ID = 0x5C0000
_CHUNK_SIZE = 4096


def _locate_tile(row: int, column: int) -> tuple[int, tuple[slice, slice]]:
    """Return the image id and the cell slices of the tile that contains cell (row, column)."""
    tile_row, tile_column = row // _TILE_ROWS, column // _TILE_COLUMNS
    cells = (
        slice(tile_row * _TILE_ROWS, (tile_row + 1) * _TILE_ROWS),
        slice(tile_column * _TILE_COLUMNS, (tile_column + 1) * _TILE_COLUMNS),
    )
    return _FIRST_IMAGE_ID + 256 * tile_row + tile_column, cells


class KittyProtocol:
    exit_sequence = "\x1b_Ga=d,d=A,q=2\x1b\\"
    is_erased_by_text = False

    def erase(self, cells: Array, is_displayed: Array) -> str:
        """Return the sequence that deletes the tiles under the mask `cells`.

        Clears those tiles in the mask `is_displayed`. Both masks are (rows, columns).
        """
        sequence = ""
        while len(remaining_cells := np.argwhere(cells & is_displayed)):
            image_id, tile = _locate_tile(*remaining_cells[0].tolist())
            sequence += f"\x1b_Ga=d,d=I,i={image_id},q=2\x1b\\"
            is_displayed[tile] = False
        return sequence

    def draw(
        self, frame: Array, is_covered: Array, is_stale: Array, cell_size: Pair, byte_budget: float
    ) -> tuple[str, tuple[slice, slice]]:
        """Encode the tile of the first stale cell. Return the sequence and the tile's slices.

        `frame` holds the screen's 0xRRGGBB pixels. Cells outside `is_covered` are transparent.
        """
        from PIL import Image

        image_id, (rows, columns) = _locate_tile(*np.argwhere(is_stale)[0].tolist())
        tile_mask = is_covered[rows, columns]
        buffer = io.BytesIO()
        pixels = frame[rows.start * cell_size[1] :, columns.start * cell_size[0] :]
        is_opaque = tile_mask.repeat(cell_size[1], axis=0).repeat(cell_size[0], axis=1)
        colors = unpack_rgb(pixels[: len(is_opaque), : is_opaque.shape[1]] * is_opaque)
        if not tile_mask.all():
            colors = np.dstack([colors, is_opaque * np.uint8(255)])
        Image.fromarray(colors).save(buffer, "PNG", compress_level=3)
        data = b64encode(buffer.getvalue()).decode()
        control_data = f"a=T,f=100,i={image_id},p=1,c={tile_mask.shape[1]},r={len(tile_mask)},C=1,"
        sequence = f"\x1b[{rows.start + 1};{columns.start + 1}H"
        for start in range(0, len(data), _CHUNK_SIZE):
            has_more = 1 if start + _CHUNK_SIZE < len(data) else 0
            chunk = data[start : start + _CHUNK_SIZE]
            sequence += f"\x1b_G{'' if start else control_data}q=2,m={has_more};{chunk}\x1b\\"
        return sequence, (rows, columns)
