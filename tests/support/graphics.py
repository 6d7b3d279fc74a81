"""Reference decoders for sixel and kitty graphics, written from their specifications."""

import io
import re
from base64 import b64decode

import numpy as np
from PIL import Image

_IMAGE_PLACEMENT = re.compile(r"\x1b\[(\d+);(\d+)H((?:\x1b[P_][^\x1b]*\x1b\\)+)")


def decode_sixel(codes):
    width, height, data = re.search(r'q"1;1;(\d+);(\d+)([^\x1b]*)', codes).groups()
    image = np.full((int(height) + 6, int(width), 3), -1)
    colors = {}
    x = y = color = 0
    for number, color_definition, repeat_count, character in re.findall(
        r"#(\d+)(;[\d;]+)?|(?:!(\d+))?(.)", data
    ):
        if color_definition:
            colors[number] = np.rint(np.array(color_definition.split(";")[2:], int) * 2.55)
        elif number:
            color = colors[number]
        elif character in "$-":
            x = 0
            if character == "-":
                y += 6
        else:
            rows = [y + bit for bit in range(6) if (ord(character) - 63) >> bit & 1]
            run_length = int(repeat_count or 1)
            image[rows, x : x + run_length] = color
            x += run_length
    return image[: int(height)]


def render_graphics(codes, cell_size=(10, 20), size=(80, 24)):
    """Return the screen as an (H, W, 3) array, with -1 where `codes` draws no pixel."""
    screen = np.full((size[1] * cell_size[1], size[0] * cell_size[0], 3), -1)
    for row, column, payload in _IMAGE_PLACEMENT.findall(codes):
        if payload.startswith("\x1bP"):
            image = decode_sixel(payload)
        elif "a=T" in payload:
            data = b64decode("".join(re.findall(r";([^\x1b]*)", payload)))
            rgba = np.array(Image.open(io.BytesIO(data)).convert("RGBA"), int)
            image = np.where(rgba[..., 3:], rgba[..., :3], -1)
        else:
            continue
        region = screen[(int(row) - 1) * cell_size[1] :, (int(column) - 1) * cell_size[0] :]
        np.copyto(region[: len(image), : image.shape[1]], image, where=image >= 0)
    return screen


def count_stripes(pixels):
    """Return the maximum number of white-to-black transitions in any row of `pixels`."""
    is_white = (pixels > 235).all(axis=2)
    is_black = ((pixels >= 0) & (pixels < 20)).all(axis=2)
    return (is_white[:, :-1] & is_black[:, 1:]).sum(axis=1).max()
