"""Encode figures as PNG, and animations as GIF."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from convscope.engine.core.cancellation import iter_with_progress
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.presets.registry import PRESETS_DIRECTORY
from convscope.tui.export.shapes import (
    CELL_HEIGHT,
    CELL_WIDTH,
    BoxShape,
    get_background_color,
    get_required_scale,
    iter_shapes,
    render_bitmap,
)
from convscope.tui.rendering.canvas import Canvas, get_text_width

if TYPE_CHECKING:
    from PIL import Image, ImageFont

_MAX_SCALE = 6
_FRAME_MS = 450
_LAST_FRAME_MS = 2000


@lru_cache(maxsize=4)
def _load_font(name: str, scale: int) -> ImageFont.FreeTypeFont:
    from PIL import ImageFont

    return ImageFont.truetype(PRESETS_DIRECTORY / "fonts" / name, 16.6 * scale)


@lru_cache(maxsize=2048)
def _find_font(character: str) -> str:
    name = "NotoSansCJK-subset.otf" if get_text_width(character) > 1 else "DejaVuSansMono.ttf"
    if not character.isascii():
        glyph, missing_glyph = (
            bytes(_load_font(name, 1).getmask(candidate)) for candidate in (character, "\U0010ffff")
        )
        if glyph == missing_glyph:
            message = _("convscope's fonts cannot draw {character}. An .svg can hold any text.")
            raise ConvscopeError(message.format(character=quote_text(character)))
    return name


@lru_cache(maxsize=2048)
def _render_text_mask(text: str, cell_count: int, is_bold: bool, scale: int) -> Image.Image:
    from PIL import Image, ImageDraw

    mask = Image.new("L", (cell_count * CELL_WIDTH * scale, CELL_HEIGHT * scale))
    image_draw = ImageDraw.Draw(mask)
    for index, character in enumerate(text):
        anchor = get_text_width(text[:index]) * CELL_WIDTH * scale, 15.5 * scale
        name = _find_font(character)
        image_draw.text(
            anchor,
            character,
            255,
            _load_font(name, scale),
            "ls",
            stroke_width=0.3 * scale if is_bold else 0,
        )
    return mask


def _rasterize(canvas: Canvas, scale: int) -> Image.Image:
    from PIL import Image

    cell_width, cell_height = CELL_WIDTH * scale, CELL_HEIGHT * scale
    image = Image.new(
        "RGB",
        (canvas.width * cell_width, canvas.height * cell_height),
        get_background_color(canvas),
    )
    for bitmap in canvas.metadata.bitmaps:  # first, so that labels are drawn over them
        image.paste(render_bitmap(bitmap, scale), (bitmap.x * cell_width, bitmap.y * cell_height))
    for shape in iter_shapes(canvas):
        if isinstance(shape, BoxShape):
            left, top, right, bottom = (
                round(edge * size)
                for edge, size in zip(shape[:4], (cell_width, cell_height) * 2, strict=True)
            )
            image.paste(shape.color, (left, top, max(right, left + 1), max(bottom, top + 1)))
        else:
            mask = _render_text_mask(shape.text, shape.cell_count, shape.is_bold, scale)
            image.paste(shape.color, (shape.x * cell_width, shape.y * cell_height), mask)
    return image


def encode_png(canvas: Canvas) -> bytes:
    """Return `canvas` as PNG data."""
    buffer = io.BytesIO()
    _rasterize(canvas, min(get_required_scale(canvas, 2), _MAX_SCALE)).save(buffer, "PNG")
    return buffer.getvalue()


def encode_gif(frames: Sequence[Canvas], durations_ms: Sequence[int] = ()) -> bytes:
    """Return `frames` as a looping GIF. Without `durations_ms`, it pauses on the last frame."""
    from PIL import Image

    buffer = io.BytesIO()
    scale = min(get_required_scale(frames[-1], 1), 2)
    # All frames use one palette, from three of them, so that colors do not flicker.
    samples = frames[0], frames[len(frames) // 2], frames[-1]
    pixels = np.concatenate([np.asarray(_rasterize(frame, scale)) for frame in samples])
    palette_image = Image.fromarray(pixels).quantize(256, Image.Quantize.MAXCOVERAGE)
    first, *rest = (
        _rasterize(frame, scale).quantize(palette=palette_image, dither=Image.Dither.NONE)
        for frame in iter_with_progress(frames)
    )
    durations = list(durations_ms) or [*[_FRAME_MS] * len(rest), _LAST_FRAME_MS]
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()
